import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from wavetile.emulator import Kernel

from .harness import LANE, compile_ir, elementwise, launch, on_registers

N = LANE.astype(int)
OLD = np.uint32(99)


@pytest.mark.parametrize(
    ("control", "expected"),
    [
        ("quad_perm:[1,0,3,2] row_mask:0xf bank_mask:0xf", N ^ 1),
        ("row_shr:3 row_mask:0xf bank_mask:0xf", np.where(N % 16 < 3, OLD, N - 3)),
        ("row_shl:3 row_mask:0xf bank_mask:0xf bound_ctrl:1", np.where(N % 16 < 13, N + 3, 0)),
        ("row_ror:8 row_mask:0x5 bank_mask:0xf", np.where(N & 16, OLD, N ^ 8)),
        ("row_half_mirror row_mask:0xf bank_mask:0x3", np.where(N & 8, OLD, N ^ 7)),
        ("wave_shr:1 row_mask:0xf bank_mask:0xf", [OLD, *range(63)]),
        ("row_bcast:15 row_mask:0xa bank_mask:0xf", np.repeat([OLD, 15, OLD, 47], 16)),
        ("row_bcast:31 row_mask:0xc bank_mask:0xf", np.repeat([OLD, 31], 32)),
        ("row_newbcast:2 row_mask:0xf bank_mask:0xf", np.repeat([2, 18, 34, 50], 16)),
    ],
)
def test_dpp(control, expected):
    assert_array_equal(on_registers(f"v_mov_b32_dpp v1, v0 {control}", [OLD])[1], expected)


@pytest.mark.parametrize("offset", [0x401F, 0x1C1F, 0x0078, 0x0A5B, 0x7FFF, 0x80B1])
def test_swizzles_in_each_of_llvms_spellings(offset):
    body = f"%r = call i32 @llvm.amdgcn.ds.swizzle(i32 %a, i32 {offset})"
    out = np.zeros_like(LANE)
    launch(Kernel(elementwise("i32", "i32", body)), LANE, LANE, LANE, out)
    by_masks = N & 32 | (N & offset & 31 | offset >> 5 & 31) ^ offset >> 10 & 31
    assert_array_equal(out, N & ~3 | offset >> N % 4 * 2 & 3 if offset >> 15 else by_masks)


def test_permutes_pull_and_push():
    partners = (LANE * 5 + 3) % 64
    after = on_registers("ds_bpermute_b32 v2, v1, v0\nds_permute_b32 v3, v1, v0", [4 * partners])
    assert_array_equal(after[2:4], [partners, np.argsort(partners)])


def test_permlane_swaps_odd_rows_with_even_ones():
    after = on_registers("v_permlane16_swap_b32 v1, v2", [LANE, LANE + 100], "gfx950")
    assert after[1:3, ::16].tolist() == [[0, 100, 32, 132], [16, 116, 48, 148]]


@pytest.mark.parametrize(("bits", "dtype"), [(16, "u2"), (8, "u1")])
def test_transposing_reads_give_each_lane_a_column(bits, dtype):
    matrices = np.random.default_rng(0).integers(0, 1 << bits, (4, 64 // bits, 16)).astype(dtype)
    body = f"v_lshlrev_b32 v3, 3, v0\nds_write_b64 v3, v[1:2]\nds_read_b64_tr_b{bits} v[4:5], v3"
    after = on_registers(body, matrices.view("u4").reshape(64, 2).T.copy(), "gfx950", lds=512)
    assert_array_equal(after[4:6].T.copy().view(dtype).reshape(4, 16, -1), matrices.transpose(0, 2, 1))


@pytest.mark.parametrize("uniform", [False, True])
def test_a_register_chosen_at_run_time(uniform):
    body = """%place = extractelement <32 x i32> %b, i32 0
              %v = insertelement <32 x i32> %a, i32 77, i32 %place
              %other = xor i32 %place, 1
              %r = extractelement <32 x i32> %v, i32 %other"""
    a, out = np.arange(64 * 32, dtype="u4").reshape(64, 32), np.zeros_like(LANE)
    b = np.repeat(LANE * 7 % 32, 32)
    launch(
        Kernel(elementwise("<32 x i32>", "i32", body, uniform=uniform)),
        a,
        b,
        a,
        out,
        programs=64 if uniform else 1,
    )
    assert_array_equal(out, a[LANE, LANE * 7 % 32 ^ 1])


def spread(matrix, dtype):
    """Rows across the lanes and K down the registers, as an MFMA takes A, and the transpose of B."""
    size = len(matrix)
    lanes = matrix.astype(dtype).reshape(size, 64 // size, -1).transpose(1, 0, 2).reshape(64, -1)
    return list(lanes.copy().view("u4").T.copy())


def gather(registers, size):
    return registers.reshape(-1, 4, 64 // size, size).transpose(0, 2, 1, 3).reshape(size, size)


@pytest.mark.parametrize(
    ("opcode", "size", "k", "dtype", "target"),
    [
        ("f32_32x32x8_f16", 32, 8, "f2", "gfx942"),
        ("f32_16x16x4_f32", 16, 4, "f4", "gfx942"),
        ("f32_16x16x32_fp8_fp8", 16, 32, ml_dtypes.float8_e4m3fnuz, "gfx942"),
        ("f32_16x16x32_bf16", 16, 32, ml_dtypes.bfloat16, "gfx950"),
        ("i32_32x32x32_i8", 32, 32, "i1", "gfx950"),
    ],
)
def test_mfma(opcode, size, k, dtype, target):
    a, b = np.random.default_rng(0).integers(-8, 8, (2, size, k))
    rows, last = len(spread(a, dtype)), 32 + size * size // 64 - 1
    factors = f"v[1:{rows}], v[{rows + 1}:{2 * rows}]"
    body = (
        f"v_mfma_{opcode} v[32:{last}], {factors}, 0\nv_mfma_{opcode} v[32:{last}], {factors}, v[32:{last}]"
    )
    after = on_registers(body, spread(a, dtype) + spread(b, dtype), target)
    assert_array_equal(gather(after[32 : last + 1].view(f"{opcode[0]}4"), size), 2 * a @ b.T)


def test_scaled_mfma_applies_a_scale_to_each_32_of_k():
    rng = np.random.default_rng(0)
    a, b = rng.integers(-4, 4, (2, 16, 128))
    powers = rng.integers(-3, 3, (2, 16, 4))
    halves = [
        row for x in (a, b) for half in np.hsplit(x, 2) for row in spread(half, ml_dtypes.float8_e4m3fn)
    ]
    scales = [(power.T.ravel() + 127 << 8).astype("u4") for power in powers]
    body = "v_mfma_scale_f32_16x16x128_f8f6f4 v[32:35], v[1:8], v[9:16], 0, v17, v18 op_sel:[1,1,0]"
    after = on_registers(body, halves + scales, "gfx950")
    a, b = (x * 2.0 ** np.repeat(power, 32, 1) for x, power in zip((a, b), powers, strict=True))
    assert_array_equal(gather(after[32:36].view("f4"), 16), a @ b.T)


def test_calls_constant_tables_and_the_stack():
    text = """
    @table = internal addrspace(4) constant [4 x i32] [i32 5, i32 -6, i32 7, i32 800]
    define internal i32 @look_up(i32 %i) noinline {
        %stack = alloca [8 x i32], addrspace(5)
        %at = getelementptr i32, ptr addrspace(4) @table, i32 %i
        %x = load i32, ptr addrspace(4) %at
        %mine = getelementptr i32, ptr addrspace(5) %stack, i32 %i
        store volatile i32 %x, ptr addrspace(5) %mine
        %y = load volatile i32, ptr addrspace(5) %mine
        ret i32 %y
    }
    define amdgpu_kernel void @k(ptr addrspace(1) %out) {
        %thread = call i32 @llvm.amdgcn.workitem.id.x()
        %i = and i32 %thread, 3
        %x = call i32 @look_up(i32 %i)
        %to = getelementptr i32, ptr addrspace(1) %out, i32 %thread
        store i32 %x, ptr addrspace(1) %to
        ret void
    }"""
    out = np.zeros(64, np.int32)
    launch(Kernel(compile_ir(text), sanitize=True), out)
    assert out.tolist() == [5, -6, 7, 800] * 16
