"""Code that leaves ptxas room in its registers, and lets it use them."""

import re

import numpy as np
import pytest

import wavetile
import wavetile.language as tl


@wavetile.jit
def all_but_one(x, skipped, out, n):
    sums, skip = tl.zeros((2048,), tl.int32), tl.load(skipped)
    for start in range(0, n, 2048):
        i = start + tl.arange(0, 2048)
        sums += tl.where(i != skip, tl.load(x + i), 0)
    tl.store(out, tl.sum(sums, 0))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_indices_are_compared_with_a_scalar_by_their_distance(dtype):
    x, out = np.arange(4096, dtype=np.int32), np.zeros(1, np.int32)
    for skip in (5, 2048, 4095, -1, np.iinfo(dtype).min + 5):
        all_but_one[(1,)](x, np.array([skip], dtype), out, 4096)
        assert out[0] == x[x != np.int64(skip)].sum()
    text = all_but_one.compile(x, np.zeros(1, dtype), out, 4096, target="sm_90").asm["llir"]
    compared = re.findall(r"icmp ne i\d+ (\S+), -?\d+\b", text)
    assert len(compared) == 16 and len(set(compared)) == 1


@wavetile.jit
def column_sums(x, out, n, ROWS: tl.constexpr):
    rows, cols = tl.arange(0, ROWS)[:, None], tl.arange(0, 128)
    sums = tl.zeros((ROWS, 128), tl.float32)
    for start in range(0, n, ROWS):
        sums += tl.load(x + (start + rows) * 128 + cols[None, :])
    tl.store(out + cols, tl.sum(sums, 0))


@pytest.mark.parametrize(("rows", "is_crowded"), [(8, False), (64, True)])
def test_a_loop_that_carries_much_may_spend_registers_on_its_loads(rows, is_crowded):
    x = np.zeros(128, np.float16)
    ptx = column_sums.compile(x, x, 256, rows, target="sm_90", skip_passes=("retile",)).asm["ptx"]
    assert (".minnctapersm 1" in ptx) == is_crowded


@pytest.mark.parametrize(("n", "is_masked"), [(16384, False), (16000, True)])
def test_a_kernel_that_may_spill_gets_all_the_registers(n, is_masked):
    @wavetile.jit
    def doubled(x, n):
        for start in range(0, n, 16384):
            at = start + tl.arange(0, 16384)
            tl.store(x + at, 2 * tl.load(x + at, at < n), at < n)

    ptx = doubled.compile(np.zeros(8, np.float16), n, target="sm_90").asm["ptx"]
    assert (".minnctapersm 1" in ptx) == is_masked
