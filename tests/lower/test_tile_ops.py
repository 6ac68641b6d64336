"""Corners of reductions, scans, histograms and FMA dots that the fuzzer doesn't reach."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wavetile
import wavetile.language as tl
from wavetile.targets import get_target


@pytest.fixture(autouse=True)
def sanitize(monkeypatch):
    monkeypatch.setenv("WAVETILE_SANITIZE", "1")


def numbers(*shape, dtype=np.int32, low=-9, high=9):
    return np.random.default_rng(0).integers(low, high, shape).astype(dtype)


@wavetile.jit
def restart(total, starts, value, start):
    if start:
        total = 0
    return total + value, starts | start


def test_a_segmented_scan_has_a_branch_and_booleans():
    @wavetile.jit
    def kernel(src, dst):
        at = tl.arange(0, 2048)
        x = tl.load(src + at)
        tl.store(dst + at, tl.associative_scan((x, x == 0), 0, restart)[0])

    x, out = numbers(2048, low=0, high=99), np.zeros(2048, np.int32)
    kernel[(1,)](x, out)
    assert_array_equal(out, np.concatenate([part.cumsum() for part in np.split(x, np.flatnonzero(x == 0))]))


@wavetile.jit
def either(a, b):
    return a | b


def test_a_reduction_of_booleans():
    @wavetile.jit
    def kernel(src, dst):
        found = tl.load(src + tl.program_id(0) * 1024 + tl.arange(0, 1024)) == 7
        tl.store(dst + tl.program_id(0), tl.reduce(found, 0, either))

    x, out = numbers(8, 1024, low=0, high=1500), np.zeros(8, bool)
    kernel[(8,)](x, out, num_warps=16)
    assert_array_equal(out, (x == 7).any(1))


def test_a_scan_keeps_a_negative_zero():
    @wavetile.jit
    def kernel(data):
        tl.store(data + tl.arange(0, 1024), tl.cumsum(tl.load(data + tl.arange(0, 1024)), 0))

    data = np.full(1024, -0.0, np.float32)
    kernel[(1,)](data)
    assert np.signbit(data).all()


def test_a_histogram_ignores_values_with_no_bin():
    @wavetile.jit
    def kernel(src, dst):
        tl.store(dst + tl.arange(0, 4), tl.histogram(tl.load(src + tl.arange(0, 32)), 4))

    x, out = numbers(32, low=-3, high=7), np.zeros(4, np.int32)
    kernel[(1,)](x, out)
    assert_array_equal(out, [np.sum(x == bin) for bin in range(4)])


def test_concatenation_keeps_every_element():
    @wavetile.jit
    def kernel(src, dst):
        at = tl.arange(0, 16)
        tl.store(dst + tl.arange(0, 32), tl.cat(tl.load(src + at), at, can_reorder=True))

    x, out = numbers(16), np.zeros(32, np.int32)
    kernel[(1,)](x, out)
    assert sorted(out) == sorted([*x, *range(16)])


def test_every_warp_sees_what_a_scalar_atomic_returned():
    @wavetile.jit
    def kernel(counter, dst):
        for _ in range(3):
            ticket = tl.atomic_add(counter, 1)
            tl.store(dst + ticket * 256 + tl.arange(0, 256), ticket)

    out = np.full((6, 256), -1, np.int32)
    kernel[(2,)](np.zeros(1, np.int32), out)
    assert_array_equal(out, np.arange(6)[:, None].repeat(256, 1))


@pytest.mark.parametrize(
    ("dtype", "batch", "rows", "columns"),
    [(np.float16, 1, 64, 64), (np.float32, 4, 16, 32), (np.float64, 1, 2, 128), (np.int8, 2, 4, 4)],
)
def test_a_dot_that_the_target_refuses(monkeypatch, dtype, batch, rows, columns):
    @wavetile.jit
    def kernel(a, b, dst, B: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
        x = tl.load(a + tl.arange(0, B * M * 8)).reshape(B, M, 8)
        y = tl.load(b + tl.arange(0, B * 8 * N)).reshape(B, 8, N)
        tl.store(dst + tl.arange(0, B * M * N), tl.dot(x, y).reshape(B * M * N))

    monkeypatch.setattr(get_target("gfx942"), "choose_matrix", lambda *_: "no such instruction")
    a, b = numbers(batch, rows, 8, dtype=dtype), numbers(batch, 8, columns, dtype=dtype)
    out = np.zeros((batch, rows, columns))
    notes = kernel[(1,)](a, b, out, batch, rows, columns).binary.notes
    assert [note.details["instruction"] for note in notes if note.kind == "dot"] == ["fma"]
    assert_array_equal(out, a.astype(float) @ b)
