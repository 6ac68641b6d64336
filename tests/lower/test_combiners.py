"""Assertions and prints inside a combiner, where each thread has scalars of its own."""

import numpy as np
import pytest

import wavetile.language as tl
from wavetile import KernelFault, jit


@jit
def add_positive(a, b):
    tl.device_assert((a > 0) & (b > 0), "not positive")
    return a + b


@jit
def add_and_show(a, b):
    if a < 0:
        tl.device_print("negative", a)
    return tl.abs(a) + tl.abs(b)


@jit
def total(x, COMBINE: tl.constexpr):
    tl.store(x, tl.reduce(tl.load(x + tl.arange(0, 256)), 0, COMBINE))


@pytest.mark.parametrize("place", [0, 37, 200])
def test_an_assertion_fails_with_its_message_in_any_thread(place):
    x = np.ones(256, np.int32)
    x[place] = 0
    with pytest.raises(KernelFault, match=r"assertion failed .*: not positive"):
        total[(1,)](x, add_positive, debug=True)


def test_any_thread_may_print(capsys):
    x = np.ones(256, np.int32)
    x[200] = -7
    total[(1,)](x, add_and_show)
    assert x[0] == 262
    assert set(capsys.readouterr().out.splitlines()) == {"pid (0, 0, 0) idx () negative: -7"}


@jit
def join_neighbours(first, last, next_first, next_last):
    tl.device_assert(last + 1 == next_first, "not neighbours")
    return first, next_last


@pytest.mark.parametrize("size", [16, 256, 2048])
def test_a_scan_shows_its_combiner_only_neighbouring_stretches(size):
    @jit
    def stretches(x, SIZE: tl.constexpr):
        places = x + tl.arange(0, SIZE)
        numbers = tl.load(places)
        first, last = tl.associative_scan((numbers, numbers), 0, join_neighbours)
        tl.store(places, last - first)

    x = np.arange(size, dtype=np.int32) + 5
    stretches[(1,)](x, size, debug=True)
    assert x.tolist() == list(range(size))
