"""Packing programs and changing warps keep the order of accesses that a kernel had as written."""

import numpy as np
import pytest

import wavetile as triton
import wavetile.language as tl

eq = np.testing.assert_array_equal


@pytest.fixture(params=[("gfx942", "0", "1"), ("gfx950", "1", "2")], ids=["plain", "sanitised"])
def emulated(request, monkeypatch):
    for name, value in zip(("TARGET", "SANITIZE", "SHUFFLE_WAVES"), request.param, strict=True):
        monkeypatch.setenv(f"WAVETILE_{name}", value)


def barriers(kernel):
    return kernel.asm["ttgir"].count("whole_block = true")


@triton.jit
def one_hot(labels, zeros, ones, B: tl.constexpr):
    p = tl.program_id(0)
    at = tl.load(labels + p)
    tl.store(zeros + p * B + tl.arange(0, B), 0.0)
    tl.store(ones + p * B + at, 1.0)


@pytest.mark.parametrize(("size", "warps"), [(8, 4), (32, 4), (128, 4), (256, 1)])
def test_a_packed_store_overwrites_an_earlier_one(emulated, size, warps):
    labels = np.random.default_rng(0).integers(0, size, 203).astype(np.int32)
    out = np.full((203, size), 9, np.float32)
    kernel = one_hot[(203,)](labels, out, out, size, num_warps=warps, units=1)
    assert kernel.binary.programs_per_block > 1
    eq(out, np.eye(size)[labels])


@triton.jit
def permute_rows(src, dst, order, B: tl.constexpr):
    i, row = tl.arange(0, B), tl.program_id(0) * B
    tl.store(dst + row + i, tl.load(src + row + tl.load(order + i)))


@pytest.mark.parametrize(("size", "is_packed"), [(32, True), (256, True), (512, False)])
def test_one_warp_permutes_in_place_through_two_arguments(emulated, size, is_packed):
    rng = np.random.default_rng(0)
    order, x = rng.permutation(size).astype(np.int32), rng.random((37, size), np.float32)
    want = x[:, order]
    compiled = permute_rows[(37,)](x, x, order, size, num_warps=1, units=1)
    assert (compiled.binary.programs_per_block > 1) == is_packed
    eq(x, want)


@triton.jit
def write_then_mark(src, marks, dst, B: tl.constexpr):
    i = tl.arange(0, B)
    v, at = tl.load(src + i), tl.load(marks + i)
    tl.store(dst + i, v + tl.sum(v))
    tl.atomic_xchg(dst + at, -1.0, mask=i < 64, sem="relaxed")


def test_added_warps_keep_an_atomic_behind_a_store(emulated):
    marks, out = np.random.default_rng(3).permutation(8192).astype(np.int32), np.zeros(8192, np.float32)
    kernel = write_then_mark[(1,)](np.ones(8192, np.float32), marks, out, 8192, num_warps=1)
    assert kernel.metadata.num_warps > 1
    eq(out[marks[:64]], -1)


@triton.jit
def rotate(x, steps, B: tl.constexpr):
    i = tl.arange(0, B)
    for _ in range(steps):
        tl.store(x + (i + 1) % B, tl.load(x + i))


def test_added_warps_keep_iterations_in_order(emulated):
    x = np.arange(32768, dtype=np.int32)
    assert rotate[(1,)](x, 3, 32768, num_warps=1).metadata.num_warps > 1
    eq(x, np.roll(np.arange(32768), 3))


@triton.jit
def centre_and_shift(src, dst, B: tl.constexpr):
    i = tl.program_id(0) * (B + 1) + tl.arange(0, B)
    x = tl.load(src + i)
    tl.store(dst + i + 1, x - tl.min(x))


def test_a_reduction_still_parts_a_load_from_a_store(emulated):
    x = np.random.default_rng(0).integers(0, 99, (21, 513)).astype(np.int32)
    want = x[:, :-1] - x[:, :-1].min(1, keepdims=True)
    centre_and_shift[(21,)](x, x, 512, units=1)
    eq(x[:, 1:], want)


@triton.jit
def follow_then_spoil(places, src, dst):
    p = tl.program_id(0)
    at = tl.load(places + p)
    tl.store(places + p, 1 << 28)
    tl.store(dst + p * 64 + tl.arange(0, 64), tl.load(src + at + tl.arange(0, 64)))


def test_spare_programs_load_nothing(emulated):
    src, out = np.arange(70, dtype=np.float32), np.zeros((1, 64), np.float32)
    follow_then_spoil[(1,)](np.int32([5]), src, out)
    eq(out[0], src[5:69])


def test_a_program_that_stays_in_its_warp_needs_no_barrier():
    for target in ("gfx942", "sm_90"):
        kernel = centre_and_shift.compile(np.int32, np.int32, 16, target=target)
        assert kernel.binary.programs_per_block > 1 and not barriers(kernel)


def test_a_conversion_that_ends_up_as_shuffles_is_no_barrier():
    @triton.jit
    def overwrite(x, out):
        row = out + tl.program_id(0) * 401
        values = tl.load(x + tl.program_id(0) * 401 + tl.arange(0, 128))
        tl.store(row + tl.arange(0, 128), values)
        tl.store(row + 127, 110)
        tl.store(row + tl.arange(0, 4)[:, None] + tl.arange(0, 32)[None, :] * 4, tl.reshape(values, (4, 32)))

    ptx = overwrite.compile(np.int32, np.int32, num_warps=1, target="sm_90").asm["ptx"]
    assert "shfl" in ptx and ptx.count("bar.sync") == 2  # on both sides of the scalar's store


def test_the_assembler_is_told_of_an_order_within_one_warp():
    assert "bar.warp.sync" in rotate.compile(np.int32, 3, 128, num_warps=1, target="sm_90").asm["ptx"]


@triton.jit
def count_labels(labels, counts, N: tl.constexpr, E: tl.constexpr):
    e = tl.arange(0, E)
    tl.store(counts + e, tl.sum((tl.load(labels + tl.arange(0, N))[:, None] == e).to(tl.int32), 0))


@pytest.mark.parametrize(("given", "chosen"), [(16, 16), (1, 8)])
def test_a_computed_tile_counts_towards_the_warps(given, chosen):
    labels, counts = np.random.default_rng(0).integers(0, 512, 256).astype(np.int32), np.zeros(512, np.int32)
    assert count_labels[(1,)](labels, counts, 256, 512, num_warps=given).metadata.num_warps == chosen
    eq(counts, np.bincount(labels, minlength=512))


@pytest.mark.parametrize(("size", "count"), [(1024, 0), (64, 1)])
def test_an_update_in_place_waits_only_for_warps_with_copies(size, count):
    @triton.jit
    def kernel(data, N: tl.constexpr):
        at = data + tl.arange(0, N)
        tl.store(at, tl.load(at) + 1)

    assert barriers(kernel.compile(np.float32, size, target="gfx942")) == count


def test_a_store_waits_for_a_load_in_an_earlier_branch(emulated):
    @triton.jit
    def kernel(data, out, wanted):
        i = tl.arange(0, 16)
        at = data + i
        if wanted > 0:
            tl.store(out + tl.arange(0, 64)[:, None] * 16 + i, tl.load(at)[None, :].broadcast_to(64, 16))
        tl.store(at, i)

    data, out = np.full(16, -1, np.int32), np.zeros((64, 16), np.int32)
    assert barriers(kernel[(1,)](data, out, 2)) == 1
    eq(out, -1)


@pytest.mark.parametrize("repeats", [True, False])
def test_the_slow_path_waits_for_the_fast_one_only_where_it_can_follow_it(repeats):
    @triton.jit
    def kernel(x, sums, n, REPEATS: tl.constexpr):
        i = tl.arange(0, 1024)
        at = sums + tl.program_id(0) * 1024 + i
        if REPEATS:
            for start in range(0, n, 1024):
                inside = start + i < n
                tl.store(at, tl.load(at) + tl.load(x + start + i, inside), inside)
        else:
            inside = tl.program_id(0) * 1024 + i < n
            tl.store(at, tl.load(at, inside) + 1, inside)

    compiled = kernel.compile(np.float32, np.float32, 2049, repeats, target="gfx942")
    assert "scf.if" in compiled.asm["ttgir"] and bool(barriers(compiled)) == repeats
