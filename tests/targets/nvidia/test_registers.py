"""Code that leaves ptxas room in its registers, and lets it use them."""

import re

import numpy as np
import pytest

import wavetile
import wavetile.language as tl
from wavetile.runtime.devices.ptx import with_all_registers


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


@pytest.mark.parametrize(
    ("options", "spilled", "used", "is_redone"),
    [
        ({}, 29752, 32, True),
        ({}, 4812, 168, True),
        ({}, 16, 168, False),
        ({}, 4812, 255, False),
        ({"num_warps": 16}, 4812, 128, False),
        ({"maxnreg": 32}, 29752, 32, False),
    ],
)
def test_a_kernel_that_spills_with_registers_to_spare_gets_them_all(options, spilled, used, is_redone):
    x = np.zeros(128, np.float16)
    ptx = column_sums.compile(x, x, 256, 8, target="sm_90", skip_passes=("retile",), **options).asm["ptx"]
    report = f"8 bytes stack frame, {spilled} bytes spill stores, 8 bytes spill loads\nUsed {used} registers"
    expected = ptx.replace(".reqntid 128\n", ".reqntid 128\n.minnctapersm 1\n") if is_redone else None
    assert with_all_registers(ptx, report) == expected != ptx


@wavetile.jit
def attend(q, k, v, out, steps, M: tl.constexpr, N: tl.constexpr, D: tl.constexpr):
    at, tile = (
        tl.arange(0, M)[:, None] * D + tl.arange(0, D),
        tl.arange(0, N)[:, None] * D + tl.arange(0, D),
    )
    queries, acc = tl.load(q + at), tl.zeros((M, D), tl.float32)
    for step in range(steps):
        keys, values = tl.load(k + step * N * D + tile), tl.load(v + step * N * D + tile)
        scores = tl.dot(queries, tl.trans(keys), input_precision="ieee")
        acc = tl.dot(scores.to(values.dtype), values, acc, input_precision="ieee")
    tl.store(out + at, acc)


# The rows of a tile, the launch options, and the widest `wgmma` that the registers at the start allow.
WIDE_HEADS = [
    (64, {}, 128),  # with a producer, and two blocks to a multiprocessor
    (64, {"skip_passes": ("split_producer",)}, 256),
    (64, {"maxnreg": 80}, 64),
    (256, {"num_warps": 16}, 128),
]


def wide_head(rows, options):
    x = np.zeros(8, np.float16)
    return attend.compile(x, x, x, x, 8, rows, 32, 256, target="sm_90", **options).asm["ptx"]


@pytest.mark.parametrize(("rows", "options", "width"), WIDE_HEADS)
def test_a_wgmma_fits_the_registers_that_a_thread_starts_with(rows, options, width):
    assert max(map(int, re.findall(r"aligned\.m64n(\d+)k", wide_head(rows, options)))) == width


@pytest.mark.parametrize(("head", "reads"), [(16, 3), (128, 4)])
def test_an_operand_too_big_for_registers_is_read_in_its_loop(head, reads):
    x = np.zeros(8, np.float32)
    text = attend.compile(x, x, x, x, 8, 32, 64, head, target="sm_90").asm["ttgir"]
    assert text.partition("scf.for")[2].count("ttg.local_load") == reads
