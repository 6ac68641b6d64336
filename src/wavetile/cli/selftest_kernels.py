"""The checks of `wavetile selftest`. Each leans on one thing that a card could do unlike our emulator.

A check gets `put`, which moves a NumPy array to the device, and `get`, which brings it back. Inputs are small
integers wherever they can be, so that the right answer is exact.
"""

# mypy: ignore-errors
# Kernels are compiled, not run by Python, and their annotations are Triton's.

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import wavetile.language as tl
from wavetile.runtime.jit import jit


def _integers(shape, dtype):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)


@jit
def _scale(x, out, small: tl.int8, factor, large, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    result = tl.load(x + index, index < n) * factor + small + (large >> 32) + tl.num_programs(0)
    tl.store(out + index, result, index < n)


def arguments_and_masks(put, get):
    x, out = _integers(5000, np.float32), put(np.zeros(5120, np.float32))
    kernel = _scale[(5,)](put(x), out, -3, 0.5, 7 << 32, 5000, BLOCK=1024)
    assert_array_equal(get(out), np.pad(x * 0.5 + 9, (0, 120)))
    return kernel


@jit
def _transpose(x, out, SIZE: tl.constexpr):
    index = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    tl.store(out + index, tl.trans(tl.load(x + index)))


def shared_memory(put, get):
    x, out = _integers((128, 128), np.float16), put(np.zeros((128, 128), np.float16))
    kernel = _transpose[(1,)](put(x), out, SIZE=128)
    assert_array_equal(get(out), x.T)
    return kernel


@jit
def _softmax(x, out, WIDTH: tl.constexpr):
    index = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + index)
    weight = tl.exp(row - tl.max(row))
    tl.store(out + index, weight / tl.sum(weight))


def reductions_and_maths(put, get):
    x, out = _integers((8, 2048), np.float32), put(np.zeros((8, 2048), np.float32))
    kernel = _softmax[(8,)](put(x), out, WIDTH=2048)
    assert_allclose(get(out), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    return kernel


@jit
def _running_totals(x, out, WIDTH: tl.constexpr):
    index = tl.arange(0, WIDTH)
    tl.atomic_add(out + index, tl.cumsum(tl.load(x + tl.program_id(0) * WIDTH + index)))


def scans_and_atomics(put, get):
    x, out = _integers((16, 1024), np.float32), put(np.zeros(1024, np.float32))
    kernel = _running_totals[(16,)](put(x), out, WIDTH=1024)
    assert_array_equal(get(out), x.cumsum(1).sum(0))
    return kernel


@jit
def _matmul(a, b, out, K, SIZE: tl.constexpr, TYPE: tl.constexpr):
    rows, columns = tl.arange(0, SIZE)[:, None], tl.arange(0, SIZE)[None, :]
    total = tl.zeros((SIZE, SIZE), tl.float32)
    for k in range(0, K, SIZE):
        left, right = tl.load(a + rows * K + k + columns), tl.load(b + (k + rows) * SIZE + columns)
        total = tl.dot(left.to(TYPE), right.to(TYPE), total)
    tl.store(out + rows * SIZE + columns, total)


def _check_matmul(put, get, dtype):
    a, b = _integers((64, 512), np.float16), _integers((512, 64), np.float16)
    out = put(np.zeros((64, 64), np.float32))
    kernel = _matmul[(1,)](put(a), put(b), out, 512, SIZE=64, TYPE=dtype)
    assert_array_equal(get(out), a.astype(np.float32) @ b.astype(np.float32))
    return kernel


def pipelined_fp16_dot(put, get):
    return _check_matmul(put, get, tl.float16)


def bf16_dot(put, get):
    return _check_matmul(put, get, tl.bfloat16)


def fp8_dot(put, get):
    return _check_matmul(put, get, tl.float8e5)


CHECKS = (
    arguments_and_masks,
    shared_memory,
    reductions_and_maths,
    scans_and_atomics,
    pipelined_fp16_dot,
    bf16_dot,
    fp8_dot,
)
