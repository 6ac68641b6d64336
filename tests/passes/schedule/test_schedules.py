"""Which way each load takes, and that the results stay those of the plain loop. `tests/gpu` runs them."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wavetile
import wavetile.language as tl


def integers(*shape, dtype=np.float16):
    return np.random.default_rng(sum(shape)).integers(-2, 3, shape).astype(dtype)


def schedule(compiled):
    return " ".join(note.message for note in compiled.binary.notes if note.kind in ("loop", "declined"))


@wavetile.jit(do_not_specialize=["steps"])
def running_peak(x, out, steps, width):
    column, peak = tl.arange(0, 1024), tl.full((1024,), -9.0, tl.float32)
    for i in range(steps):
        tile = tl.load(x + i.to(tl.int64) * 1024 + column, mask=column < width, other=-5.0)
        peak = tl.maximum(peak - 1, tile)
        tl.store(out + i.to(tl.int64) * 1024 + column, peak)


def peaks(steps):
    x, expected = integers(steps, 1024, dtype=np.float32), [np.full(1024, -9.0)]
    for row in x:
        expected.append(np.maximum(expected[-1] - 1, np.where(np.arange(1024) < 1008, row, -5)))
    return running_peak, (x, np.zeros_like(x), steps, 1008), np.reshape(expected[1:], x.shape)


@wavetile.jit(do_not_specialize=["steps"])
def weights(a, out, w, pages, steps, length, HOW: tl.constexpr):
    row, col, depth = tl.arange(0, 16)[:, None], tl.arange(0, 64)[None, :], tl.arange(0, 64)
    acc = tl.zeros((16, 64), tl.float32)
    for i in range(steps):
        at = w + i.to(tl.int64) * 4096 + col * 64 + depth[:, None]
        if HOW == "paged":
            right = tl.load(w + tl.load(pages + i * 64 + col).to(tl.int64) * 64 + depth[:, None])
        elif HOW == "branches" and i * 64 + 64 > length:
            right = tl.load(at, mask=i * 64 + depth[:, None] < length, other=1)
        else:
            right = tl.load(at)
        acc = tl.dot(tl.load(a + i.to(tl.int64) * 1024 + row * 64 + depth), (right * 2).to(tl.float16), acc)
    tl.store(out + row * 64 + col, acc)


def products(steps, how):
    a, w, length = integers(steps, 16, 64), integers(steps * 64, 64, dtype=np.int8), steps * 64 - 11
    pages = np.arange(steps * 64, dtype=np.int32)[::-1].copy()
    right = (w[pages] if how == "paged" else w).reshape(steps, 64, 64).transpose(0, 2, 1).astype(np.float32)
    if how == "branches":
        right[-1:, -11:] = 1
    return (
        weights,
        (a, np.zeros((16, 64), np.float32), w, pages, steps, length, how),
        (a @ (2 * right)).sum(0),
    )


@wavetile.jit(do_not_specialize=["steps"])
def persistent(a, out, b, tiles, steps):
    row, col = tl.arange(0, 128)[:, None], tl.arange(0, 64)[None, :]
    for tile in range(tiles):
        acc = tl.zeros((128, 64), tl.float32)
        for i in range(tl.minimum(steps, tile * 2)):
            left = tl.load(a + (tile * steps + i).to(tl.int64) * 8192 + row * 64 + col)
            acc = tl.dot(left, tl.load(b + i.to(tl.int64) * 4096 + tl.arange(0, 64)[:, None] * 64 + col), acc)
        tl.store(out + tile.to(tl.int64) * 8192 + row * 64 + col, acc)


def tiles(steps):
    a, b = integers(4, steps, 128, 64), integers(steps, 64, 64)
    expected = [(a[n].astype(np.float32) @ b)[: 2 * n].sum(0) for n in range(4)]
    return persistent, (a, np.ones((4, 128, 64), np.float32), b, 4, steps), np.stack(expected)


@wavetile.jit(do_not_specialize=["steps"])
def recurrence(k, out, v, gates, steps, FIXED: tl.constexpr):
    row, col = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    state, tile = tl.zeros((64, 64), tl.float32), row * 64 + col
    for i in range(FIXED or steps):
        at, small = i.to(tl.int64) * 4096 + tile, tl.clamp(state, -2, 2).to(tl.float16)
        tl.store(out + at, small)
        keys, gate = tl.load(k + at), gates + i.to(tl.int64) * 64
        news = (tl.load(v + at) - tl.dot(keys, small)) * tl.load(gate + row, row < 50, 1.0)
        state = tl.dot(tl.trans(keys), news.to(tl.float16), small.to(tl.float32) * tl.load(gate + 63))


def states(steps, is_fixed=False):
    k, v, gates = integers(steps, 64, 64), integers(steps + 1, 64, 64), integers(steps, 64, dtype=np.float32)
    expected = [np.zeros((64, 64))]
    for keys, values, gate in zip(k[:-1], v, gates, strict=False):
        news = (values - keys @ expected[-1]) * np.where(np.arange(64) < 50, gate, 1)[:, None]
        expected.append(np.clip(keys.T @ news + expected[-1] * gate[63], -2, 2))
    return recurrence, (k, np.ones_like(k), v, gates, steps, steps * is_fixed), np.stack(expected)


# Each gives a kernel, its arguments, of which the second is the output, and what that should become.
CASES = {
    "no dot": peaks,
    **{how: lambda steps, how=how: products(steps, how) for how in ("cast", "paged", "branches")},
    "persistent": tiles,
    "recurrence": states,
    "fixed steps": lambda steps: states(max(steps, 2), is_fixed=True),
}


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
@pytest.mark.parametrize("case", CASES)
def test_results_for_loops_shorter_and_longer_than_the_pipeline(monkeypatch, case, target):
    monkeypatch.setenv("WAVETILE_TARGET", target)
    monkeypatch.setenv("WAVETILE_SANITIZE", "1")
    for steps in (1, 2, 11):
        kernel, arguments, expected = CASES[case](steps)
        assert "pipelined loads" in schedule(kernel[(1,)](*arguments, num_stages=1))
        assert_array_equal(arguments[1], expected)


def compiled(case, **options):
    kernel, arguments, _ = CASES[case](11)
    return kernel.compile(*arguments, target="sm_90", **options)


def test_a_loop_without_dots_keeps_several_loads_in_flight_and_needs_no_barrier():
    ptx = compiled("no dot").asm["ptx"]
    assert re.search("cp.async.wait_group [2-7]", ptx) and "ld.global" not in ptx


def test_a_load_that_may_not_pass_a_store_is_fetched_into_the_cache():
    @wavetile.jit
    def centre(x, steps):
        for i in range(steps):
            at = x + i.to(tl.int64) * 1024 + tl.arange(0, 1024)
            tile = tl.load(at)
            tl.store(at, tile - tl.sum(tile))

    ptx = centre.compile(np.zeros((11, 1024), np.float32), 11, target="sm_90").asm["ptx"]
    assert "prefetch.global.L2" in ptx and "cp.async" not in ptx


@pytest.mark.parametrize("case", ["cast", "paged"])
def test_weights_are_buffered_as_they_were_loaded(case):
    text = compiled(case).asm["ttgir"]
    assert "x64x64xi8" in text and "memdesc<64x64xf16" not in text


def test_a_recurrence_reads_its_gates_and_what_it_converts_from_buffers():
    kernel = compiled("recurrence")
    assert "ld.global" not in kernel.asm["ptx"]
    assert not re.search(r"convert_layout.*-> tensor<64x64xf16, #(blocked|mma)", kernel.asm["ttgir"])


def test_a_short_loop_starts_all_its_copies_at_once_and_without_tma():
    kernel, arguments, _ = states(2, is_fixed=True)
    short = kernel.compile(*arguments, target="sm_90")
    assert "all before the first step" in schedule(short) and "cp.async.bulk" not in short.asm["ptx"]
    assert "memdesc<2x64x64" in short.asm["ttgir"]


def test_mma_sync_has_as_many_tiles_in_flight_as_in_triton():
    assert "2 ahead" in schedule(compiled("recurrence", num_warps=2, num_stages=3))


def test_a_branch_between_loads_gets_a_ring():
    assert "cp.async" in compiled("branches").asm["ptx"]


@pytest.mark.parametrize(("warps", "way"), [(4, "from one tile into the next"), (8, "by a producer warp")])
def test_a_persistent_loop_fetches_its_next_tile_before_it_stores(warps, way):
    assert way in schedule(compiled("persistent", num_warps=warps))
    kernel, (a, _, *others), _ = tiles(11)
    assert way not in schedule(kernel.compile(a, a, *others, target="sm_90", num_warps=warps))


@wavetile.jit
def row_total(x, out, width):
    total = tl.zeros((1024,), tl.float32)
    for start in range(0, width, 1024):
        total = total * 0.5 + tl.load(x + start + tl.arange(0, 1024))
    tl.store(out, tl.sum(total))


@pytest.mark.parametrize("steps", [4, 5])
def test_a_loop_of_few_steps_is_left_alone(steps):
    x = np.zeros(steps * 1024, np.float32)
    assert ("pipelined loads" in schedule(row_total.compile(x, x, len(x), target="sm_90"))) == (steps > 4)


def test_hints_that_bind_keep_a_loop_as_it_is():
    assert "cp.async" not in compiled("no dot", binding_hints=True).asm["ptx"]
    assert "because num_stages is 1" in schedule(compiled("cast", num_stages=1, binding_hints=True))
