"""Buffer ops are used wherever they are right, and nowhere else."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wavetile
import wavetile.language as tl


def buffer_ops(compiled):
    return [note.details["buffer_op"] for note in compiled.binary.notes if "buffer_op" in note.details]


@wavetile.jit
def gather(src, indices, out):
    at = tl.arange(0, 64)
    tl.store(out + at, tl.load(src + tl.load(indices + at)))


def test_loaded_offsets_may_be_negative():
    data, out = np.arange(256, dtype=np.int32), np.empty(64, np.int32)
    indices = np.arange(64, dtype=np.int32)
    compiled = gather[(1,)](data[128:], indices - 100, out)
    assert_array_equal(out, indices + 28)
    assert buffer_ops(compiled) == [True, False, True]
    assert any("offsets may be negative" in note.message for note in compiled.binary.notes)


@wavetile.jit
def strided_sum(src, out, start, row_stride, step, steps):
    at = src + start + tl.arange(0, 64)[:, None] * row_stride + tl.arange(0, 16)[None, :]
    total = tl.zeros((64, 16), tl.int32)
    for _ in range(steps):
        total += tl.load(at)
        at += step
    tl.store(out + tl.arange(0, 1024).reshape(64, 16), total)


@pytest.mark.parametrize(
    ("view", "start", "row_stride", "step"),
    [(0, 0, 48, 16), (0, 4096, -48, 16), (0, 160, 48, -16), (4096, -16, -48, -16), (4096, -4000, 48, 16)],
)
def test_strides_and_steps_of_either_sign(view, start, row_stride, step):
    data, out = np.arange(8192, dtype=np.int32) ** 2, np.empty((64, 16), np.int32)
    strided_sum[(1,)](data[view:], out, start, row_stride, step, 3, num_warps=1, binding_hints=True)
    at = view + start + np.arange(64)[:, None] * row_stride + np.arange(16)
    assert_array_equal(out, sum(data[at + i * step] for i in range(3)))


def test_a_load_that_runs_ahead_still_gives_its_other():
    @wavetile.jit
    def running_max(src, out, count):
        best = tl.full((256,), -99, tl.int32)
        for start in tl.range(0, count, 256, num_stages=2):
            at = start + tl.arange(0, 256)
            best = tl.maximum(best, tl.load(src + at, at < count, -50))
        tl.store(out + tl.arange(0, 256), best)

    data, out = -np.arange(600, 0, -1, dtype=np.int32), np.empty(256, np.int32)
    compiled = running_max[(1,)](data, out, 600)
    assert [note.details["stages"] for note in compiled.binary.notes if note.kind == "loop"] == [2]
    assert_array_equal(out, [*range(-88, 0), *[-50] * 168])


def test_offsets_past_2_gib():
    data, out = np.zeros(1 << 30, np.int32), np.empty(64, np.int32)  # only the pages touched take memory
    indices = np.arange(64, dtype=np.int32) << 24
    data[indices] = indices
    assert buffer_ops(gather[(1,)](data, indices, out)) == [True, False, True]
    assert_array_equal(out, indices)


def test_a_mask_that_all_lanes_share():
    @wavetile.jit
    def copy_if(src, out, flag, count):
        at = tl.arange(0, 128)
        tl.store(out + at, tl.load(src + at, (flag > 5) & (at < count), -1), flag > 3)

    for flag, expected in ((2, [9] * 128), (4, [-1] * 128), (6, [*range(99), *[-1] * 29])):
        out = np.full(128, 9, np.int32)
        copy_if[(1,)](np.arange(99, dtype=np.int32), out, flag, 99)
        assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("dtype", "scope", "is_buffer_op"),
    [
        (np.int64, "gpu", True),
        (np.float16, "cta", True),
        (np.float64, "gpu", True),
        (np.float32, "sys", False),
        (ml_dtypes.bfloat16, "gpu", False),  # gfx950 has it
    ],
)
def test_atomics(dtype, scope, is_buffer_op):
    @wavetile.jit
    def add(sums, old, SCOPE: tl.constexpr):
        at = tl.arange(0, 512)
        tl.store(old + at, tl.atomic_add(sums + at, at % 7, at < 496, scope=SCOPE), at < 496)

    sums, old = np.ones(496, dtype), np.zeros(496, dtype)
    assert buffer_ops(add[(1,)](sums, old, scope))[0] == is_buffer_op
    assert_array_equal(old, 1)
    assert_array_equal(sums, 1 + np.arange(496) % 7)


@wavetile.jit
def larger_made_odd(a, b):
    if a > b:
        return a | 1
    return b | 1


@wavetile.jit
def gather_by_reduction(src, indices, out):
    at = tl.arange(0, 64)
    chosen = tl.reduce(tl.load(indices + tl.arange(0, 2)[:, None] * 64 + at), 0, larger_made_odd)
    tl.store(out + at, tl.load(src + (chosen & 1023)))


def test_the_result_of_a_branch_in_a_combiner_differs_between_lanes():
    indices = np.random.default_rng(0).integers(0, 1024, 129, np.int32)[1:].reshape(2, 64)  # unaligned
    src, out = np.arange(1024, dtype=np.int32), np.zeros(64, np.int32)
    gather_by_reduction[(1,)](src, indices, out, num_warps=1)
    assert_array_equal(out, indices.max(0) | 1)


@wavetile.jit
def exchange(at, out, new, SIGNED: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    old = tl.load(at + i)
    tl.store(at + i, new)
    tl.store(out + i, old.to(SIGNED, bitcast=True).to(tl.float32))


@pytest.mark.parametrize("block", [4, 64, 128])
@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.float16])
def test_a_sign_extended_load_stays_before_the_store_that_overwrites_it(dtype, block):
    data, out = np.arange(-block // 2, block // 2).astype(dtype), np.empty(block, np.float32)
    signed = f"int{8 * data.itemsize}"
    expected = data.view(signed).copy()
    exchange[(1,)](data, out, 5, getattr(tl, signed), block, num_warps=1, binding_hints=True)
    assert_array_equal(out, expected)
    assert_array_equal(data, 5)


@pytest.mark.parametrize("writes", [False, True])
def test_a_tile_is_loaded_again_only_after_a_store(writes):
    @wavetile.jit
    def twice(x, y, out, WRITES: tl.constexpr):
        at = tl.arange(0, 256)
        first = tl.load(x + at)
        if WRITES:
            tl.store(y + at, first + 1)
        tl.store(out + at, tl.sum(first) + tl.load(x + at))

    x, out = np.arange(256, dtype=np.int32), np.empty(256, np.int32)
    compiled = twice[(1,)](x, x, out, writes, binding_hints=True)
    assert_array_equal(out, 255 * 128 + np.arange(256) + writes)
    assert compiled.asm["amdgcn"].count("buffer_load") == 1 + writes


@pytest.mark.parametrize("overlaps", [False, True])
def test_a_scalar_load_uses_the_scalar_cache_unless_a_store_can_reach_it(overlaps):
    @wavetile.jit
    def last_entry(table, other, x, out, steps):
        entry = 0
        for at in range(steps):
            entry = tl.load(table + at) + tl.max(tl.load(x + at * 256 + tl.arange(0, 256)))
            tl.store(other + at + 1, 0)
        tl.store(out, entry)

    table, x, out = np.arange(1, 9, dtype=np.int32), np.zeros(2048, np.int32), np.empty(1, np.int32)
    compiled = last_entry[(1,)](table, table if overlaps else table.copy(), x, out, 2, binding_hints=True)
    assert out[0] == (0 if overlaps else 2)
    assert ("global_load_dword " in compiled.asm["amdgcn"]) == overlaps


@wavetile.jit
def merge(logits, parts, out):
    at = tl.arange(0, 128)
    weights = tl.exp2(tl.load(logits + at))
    rows = tl.load(parts + at[:, None] * 128 + at[None, :])
    tl.store(out + at, tl.sum(rows * weights[:, None], 0) / tl.sum(weights))


def test_weights_of_many_rows_are_computed_once():
    """In the big tile's layout, each thread would hold 32 of them."""
    logits, parts = (
        np.arange(128, dtype=np.float32) % 4,
        np.arange(1 << 14, dtype=np.float32).reshape(128, 128),
    )
    out = np.empty(128, np.float32)
    assert (
        merge[(1,)](logits, parts, out, num_warps=2, binding_hints=True).asm["amdgcn"].count("v_exp_f32") == 1
    )
    np.testing.assert_allclose(out, np.average(parts, 0, np.exp2(logits)), rtol=1e-6)
