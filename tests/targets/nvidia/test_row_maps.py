"""Row maps that a kernel writes itself, and stores through row maps. `tests/gpu` checks their results."""

import numpy as np
import pytest

import wavetile
import wavetile.language as tl


@wavetile.jit
def strided_groups(a, b, out, strides, groups, steps, CHECKS: tl.constexpr = False):
    """Each product takes its rows of A and of B at a stride of its own."""
    side = tl.arange(0, 64)
    for group in range(tl.program_id(0), groups, tl.num_programs(0)):
        stride = tl.load(strides + group) * 8
        if CHECKS:
            tl.device_assert(stride < 4096)
        acc = tl.zeros((64, 64), tl.float32)
        for step in range(steps):
            tile = side[:, None] * stride + (step * 64 + side)
            acc = tl.dot(tl.load(a + tile), tl.load(b + tile).T, acc)
        tl.store(out + group * 4096 + side[:, None] * 64 + side, acc)


@pytest.mark.parametrize("checks", [False, True])
def test_loaded_strides_are_written_to_maps_unless_a_thread_may_leave_early(checks):
    a, b, out = (np.zeros(4096, dtype) for dtype in (np.float16, np.float16, np.float32))
    compiled = strided_groups.compile(
        a, b, out, np.zeros(4, np.int32), 4, 4, checks, target="sm_90", debug=checks
    )
    assert compiled.asm["ptx"].count("tensormap.replace") == (0 if checks else 2)


@wavetile.jit
def one_tile(a, out, strides, steps):
    side, acc, stride = tl.arange(0, 64), tl.zeros((64, 64), tl.float32), tl.load(strides) * 8
    for step in range(steps):
        tile = tl.load(a + side[:, None] * stride + (step * 64 + side))
        acc = tl.dot(tile, tile, acc)
    tl.store(out + side[:, None] * 64 + side, acc)


def test_one_tile_is_not_worth_a_map():
    a, out, strides = (np.zeros(4096, dtype) for dtype in (np.float16, np.float32, np.int32))
    ptx = one_tile.compile(a, out, strides, 8, target="sm_90").asm["ptx"]
    assert "cp.async.c" in ptx and "tensormap" not in ptx


@wavetile.jit
def described_groups(
    table, groups, BM: tl.constexpr, READS_BACK: tl.constexpr = False, MEETS: tl.constexpr = False
):
    """A row of the table has M, N and K, and then the address and the stride of A, of B and of C."""
    for group in range(groups):
        row = table + group * 9
        m, n, k = tl.load(row).to(tl.int32), tl.load(row + 1).to(tl.int32), tl.load(row + 2).to(tl.int32)
        a, b = describe(row + 3, m, k, BM, 64), describe(row + 5, n, k, BM, 64)
        c, tile = describe(row + 7, m, n, BM, BM), tl.program_id(0)
        while tile < tl.cdiv(m, BM) * tl.cdiv(n, BM):
            i, j = tile // tl.cdiv(n, BM) * BM, tile % tl.cdiv(n, BM) * BM
            acc = tl.zeros((BM, BM), tl.float32)
            for step in range(tl.cdiv(k, 64)):
                acc = tl.dot(a.load([i, step * 64]), b.load([j, step * 64]).T, acc)
            if MEETS:
                acc -= tl.max(acc)
            c.store([i, j], acc.to(tl.float16))
            if READS_BACK:
                c.store([i, j], c.load([i, j]) * 2)
            tile += tl.num_programs(0)


@wavetile.jit
def describe(fields, rows, columns, BM: tl.constexpr, BN: tl.constexpr):
    base = tl.load(fields).to(tl.pointer_type(tl.float16))
    return tl.make_tensor_descriptor(base, [rows, columns], [tl.load(fields + 1), 1], [BM, BN])


@pytest.mark.parametrize(("reads_back", "maps"), [(False, 3), (True, 2)])
def test_a_loaded_descriptor_is_stored_by_tma_unless_the_step_goes_on_to_load(reads_back, maps):
    compiled = described_groups.compile(np.zeros(9, np.int64), 4, 64, reads_back, target="sm_90")
    assert compiled.asm["ptx"].count("tensormap.replace") == maps


def test_threads_store_what_the_next_step_is_sure_to_see():
    compiled = described_groups.compile(np.zeros(9, np.int64), 4, 64, MEETS=True, target="sm_90")
    assert not is_stored_by_tma(compiled)


def test_a_store_through_a_row_map_waits_for_the_one_before():
    ttgir = described_groups.compile(np.zeros(9, np.int64), 4, 64, target="sm_90").asm["ttgir"]
    before_store = ttgir.partition("ttng.async_tma_copy_local_to_global")[0].splitlines()[-2]
    assert '"ttng.async_tma_store_wait"()' in before_store


@wavetile.jit
def persistent(a, b, out, M, N, K, down, across, MODE: tl.constexpr = "", BM: tl.constexpr = 64):
    side, depth = tl.arange(0, BM), tl.arange(0, 64)
    for tile in range(tl.program_id(0), tl.cdiv(M, BM) * tl.cdiv(N, BM), tl.num_programs(0)):
        row, column = tile // tl.cdiv(N, BM) * BM + side, tile % tl.cdiv(N, BM) * BM + side
        acc = tl.zeros((BM, BM), tl.float32)
        left, right = a + (row % M)[:, None] * K + depth, b + (column % N)[:, None] * K + depth
        for start in range(0, K, 64):
            acc = tl.dot(tl.load(left + start), tl.load(right + start).T, acc)
        at, inside = out + row[:, None] * down + column * across, (row < M)[:, None] & (column < N)
        if MODE == "adds":
            acc += tl.load(at, inside)
        if MODE == "twice":
            tl.store(at, -acc, inside)
        tl.store(at, acc, inside)
        if MODE == "signals":
            tl.atomic_add(a + M * K, 1.0)


def is_stored_by_tma(compiled):
    return "bulk_group" in compiled.asm["ptx"]


@pytest.mark.parametrize(
    ("mode", "columns", "by_tma"),
    [("", 256, True), ("", 255, False), ("adds", 256, False), ("signals", 256, False)],
)
def test_tma_stores_whole_vectors_that_nothing_in_the_kernel_waits_for(mode, columns, by_tma):
    a, b, out = (np.zeros((257, 256), np.float16) for _ in range(3))
    compiled = persistent.compile(a, b, out, 256, columns, 256, 256, 1, mode, target="sm_90")
    assert is_stored_by_tma(compiled) == by_tma


def test_a_dump_keeps_the_maps_that_it_writes(tmp_path):
    compiled = described_groups.compile(np.zeros(9, np.int64), 4, 64, target="sm_90")
    (path := tmp_path / "groups.ttgir").write_text(compiled.asm["ttgir"])
    assert wavetile.compile(str(path), target="sm_90").asm["ptx"].count("tensormap.replace") == 3
