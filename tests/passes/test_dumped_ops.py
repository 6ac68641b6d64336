"""Ops that only Triton's dumps hold give the right numbers on the emulator."""

import numpy as np
import pytest

import wavetile

TEXT = """
#b = #ttg.blocked<{sizePerThread = [1], threadsPerWarp = [64], warpsPerCTA = [1], order = [0]}>
#s = #ttg.swizzled_shared<{vec = 1, perPhase = 1, maxPhase = 1, order = [0]}>
!half = tensor<64xi32, #b>
!whole = tensor<128xi32, #b>
!buffer = !ttg.memdesc<128xi32, #s, #ttg.shared_memory>
module attributes {"ttg.num-warps" = 1 : i32, "ttg.threads-per-warp" = 64 : i32} {
  tt.func @swap_halves(%p: !tt.ptr<i32>, %swap: i32, %shift: i32) {
    %zero = arith.constant 0 : i32
    %at = tt.make_range {start = 0 : i32, end = 128 : i32} : !whole
    %x = amdg.buffer_load %p[%at] : !tt.ptr<i32> -> !whole
    %low = amdg.extract_slice %x [0] : !whole to !half
    %high = amdg.extract_slice %x [64] : !whole to !half
    %swapped = amdg.concat %high, %low : !half, !half -> !whole
    %first = ttg.local_alloc %x : (!whole) -> !buffer
    %second = ttg.local_alloc %swapped : (!whole) -> !buffer
    %wanted = arith.cmpi ne, %swap, %zero : i32
    %chosen = arith.select %wanted, %second, %first : !buffer
    %y = ttg.local_load %chosen : !buffer -> !whole
    %index = arith.index_cast %shift : i32 to index
    %wide = arith.index_cast %index : index to i64
    %out = tt.addptr %p, %wide : !tt.ptr<i32>, i64
    amdg.buffer_store %y, %out[%at] : !tt.ptr<i32> -> !whole
    tt.return
  }
}"""


@pytest.mark.parametrize("swap", [0, 1])
def test_slices_chosen_buffers_and_indices(swap, tmp_path):
    (tmp_path / "k.ttgir").write_text(TEXT)
    data = np.arange(256, dtype=np.int32)
    wavetile.compile(tmp_path / "k.ttgir", target="gfx942")[(1,)](data[128:], swap, -128)
    np.testing.assert_array_equal(data[:128], np.roll(np.arange(128, 256), 64 * swap))


def test_a_slice_cannot_take_elements_from_other_threads(tmp_path):
    (tmp_path / "k.ttgir").write_text(TEXT.replace("sizePerThread = [1]", "sizePerThread = [2]"))
    with pytest.raises(wavetile.CompilationError, match="between threads"):
        wavetile.compile(tmp_path / "k.ttgir", target="gfx942")
