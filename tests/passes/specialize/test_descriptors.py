"""Descriptors that are made in the kernel: TMA where it can serve, and else whole vectors."""

import re

import ml_dtypes
import numpy as np
import pytest

import wavetile
import wavetile.language as tl
from wavetile.tools.tensor_descriptor import TensorDescriptor


@wavetile.jit
def grouped(table, sizes, reachable):
    m, n, k = tl.load(sizes), tl.load(sizes + 1), tl.load(sizes + 2)
    lda, ldc = tl.load(sizes + 3), tl.load(sizes + 4)
    a = tl.make_tensor_descriptor(tl.load(table).to(tl.pointer_type(tl.float16)), [m, k], [lda, 1], [64, 64])
    b = tl.make_tensor_descriptor(
        tl.load(table + 1).to(tl.pointer_type(tl.float16)), [n, k], [lda, 1], [64, 64]
    )
    c = tl.make_tensor_descriptor(
        tl.load(table + 2).to(tl.pointer_type(tl.float32)), [m, n], [ldc, 1], [64, 64]
    )
    tile = 0
    while tile < tl.cdiv(m, 64):
        acc = tl.zeros((64, 64), tl.float32)
        for step in range(tl.cdiv(k, 64)):
            acc = tl.dot(a.load([tile * 64, step * 64]), b.load([0, step * 64]).T, acc)
        c.store([tile * 64, 0], acc)
        tile += 1


def test_loaded_descriptors_get_a_ring_of_whole_vectors_where_no_map_can_be_written():
    tables = np.zeros(3, np.int64), np.zeros(5, np.int32)
    ptx = grouped.compile(*tables, (), target="sm_90", writes_maps=False).asm["ptx"]
    assert re.search(r"cp.async.c..shared.global .*, 16", ptx) and "st.global.v4" in ptx


def test_the_slow_path_has_few_accesses_however_large_the_tile():
    ptx = grouped.compile(np.zeros(3, np.int64), np.zeros(5, np.int32), (), num_warps=1, target="sm_90").asm[
        "ptx"
    ]
    assert 0 < ptx.count("ld.global.b16") <= 64 and 0 < ptx.count("st.global.b32") <= 40


@pytest.mark.parametrize(
    ("n", "k", "lda", "skew"), [(56, 72, 80, 0), (56, 70, 80, 0), (55, 72, 80, 0), (56, 72, 73, 1)]
)
@pytest.mark.parametrize("warps", [1, 4])  # on one, the narrow accesses are done in parts
def test_rows_that_are_not_whole_vectors_are_right_too(n, k, lda, skew, warps):
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, (rows, lda)).astype(np.float16)[:, skew:] for rows in (70, n))
    c = np.zeros((70, 64), np.float32)
    table = np.array([each.ctypes.data for each in (a, b, c)], np.int64)
    grouped[(1,)](table, np.array([70, n, k, lda, 64], np.int32), (a, b, c), num_warps=warps)
    np.testing.assert_array_equal(c[:, :n], a[:, :k].astype(np.float32) @ b[:, :k].T)
    assert not c[:, n:].any()


@wavetile.jit
def batched(a, b, c, B, M, K):
    left = tl.make_tensor_descriptor(a, [B, M, K], [M * K, K, 1], [1, 64, 64])
    right = tl.make_tensor_descriptor(b, [K, 64], [64, 1], [64, 64])
    acc = tl.zeros((64, 64), tl.float32)
    for k in range(0, K, 64):
        acc = tl.dot(left.load([tl.program_id(0) - 1, 0, k]).reshape(64, 64), right.load([k, 0]), acc)
    tl.store(c + tl.program_id(0) * 4096 + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64), acc)


def test_descriptors_of_any_rank_made_in_the_kernel_get_tma():
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(np.float16) for shape in ((2, 50, 80), (80, 64)))
    c, expected = np.ones((2, 4, 64, 64), np.float32)
    notes = batched.compile(a, b, c, 2, 50, 80, target="sm_90").binary.notes
    assert sum("TMA fetches" in note.message for note in notes) == 2
    batched[(4,)](a, b, c, 2, 50, 80)
    expected[:] = 0
    expected[1:3, :50] = a.astype(np.float32) @ b
    np.testing.assert_array_equal(c, expected)


@wavetile.jit
def extremes(x, low, high):
    tile = tl.load(x + tl.program_id(0) * 256 + tl.arange(0, 8)[:, None] * 32 + tl.arange(0, 32))
    tl.make_tensor_descriptor(low, [7, 32], [32, 1], [8, 32]).atomic_min([0, 0], tile)
    tl.make_tensor_descriptor(high, [7, 32], [32, 1], [8, 32]).atomic_max([0, 0], tile)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_descriptor_orders_16_bit_floats(dtype):
    x = np.random.default_rng(0).normal(size=(3, 8, 32)).astype(dtype)
    low, high = x[0].copy(), x[0].copy()
    extremes[(3,)](x, low, high)
    np.testing.assert_array_equal(low, [*x.min(0)[:7], x[0, 7]])
    np.testing.assert_array_equal(high, [*x.max(0)[:7], x[0, 7]])
    for target in ("sm_80", "sm_90"):
        assert "atom" in extremes.compile(x, low, high, target=target).asm["ptx"]


@wavetile.jit
def add_into_slice(a, b, out, slices, K):
    start, width = tl.load(slices), tl.load(slices + 1)
    rows, columns = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    acc = tl.zeros((64, 64), tl.float32)
    for k in range(0, K, 64):
        acc += tl.dot(tl.load(a + rows * K + k + columns), tl.load(b + (k + rows) * 64 + columns))
    at, live = out + rows * 128 + start + columns, columns < width
    tl.store(at, tl.load(at, live) + acc, live)


def add_into_slices(place):
    a, b = (np.random.default_rng(0).integers(-3, 4, s).astype(np.float16) for s in [(64, 128), (128, 64)])
    for start, width in (16, 48), (3, 48), (16, 45):
        expected = np.ones((64, 128), np.float32)
        arguments = *map(place, (a, b, expected.copy(), np.int32([start, width]))), 128
        add_into_slice[(1,)](*arguments)
        expected[:, start : start + width] += (a @ b)[:, :width]
        assert arguments[2].tolist() == expected.tolist()
    return add_into_slice.compile(*arguments, target="sm_90").asm["ptx"]


def test_an_epilogue_at_a_loaded_place_has_a_path_with_whole_vectors():
    assert "st.global.v4" in add_into_slices(np.asarray)


@wavetile.jit
def reduces(x, out, KIND: tl.constexpr):
    tile = tl.load(x + tl.program_id(0) * 256 + tl.arange(0, 8)[:, None] * 32 + tl.arange(0, 32))
    getattr(out, KIND)([0, 0], tile)


@pytest.mark.parametrize(
    ("kind", "dtype", "by_tma"),
    [
        ("add", np.float32, True),
        ("max", np.float16, True),
        ("min", np.uint32, True),
        ("min", np.int32, False),
    ],
)
def test_tma_reduces_into_a_descriptor_from_the_host(kind, dtype, by_tma):
    x = np.zeros((8, 32), dtype)
    ptx = reduces.compile(x, TensorDescriptor.from_tensor(x, [8, 32]), f"atomic_{kind}", target="sm_90").asm[
        "ptx"
    ]
    assert (f"cp.reduce.async.bulk.tensor.2d.global.shared::cta.{kind}" in ptx) == by_tma


def test_a_slow_path_reads_back_what_it_has_stored(monkeypatch):
    monkeypatch.setenv("WAVETILE_SANITIZE", "1")

    @wavetile.jit
    def kernel(a, out, echo, start):
        rows, columns, k = tl.arange(0, 128)[:, None], tl.arange(0, 128)[None, :], tl.arange(0, 16)
        acc = tl.zeros((128, 128), tl.float32)
        for step in range(0, 32, 16):
            acc += tl.dot(tl.load(a + rows * 32 + step + k), tl.load(a + columns * 32 + step + k[:, None]))
        at = out + rows * 144 + tl.load(start) + columns
        tl.store(at, acc)
        tl.store(echo + rows * 144 + tl.load(start) + columns, tl.load(at))

    a = np.random.default_rng(0).integers(-3, 4, (128, 32)).astype(np.float16)
    out, echo = np.zeros((2, 128, 144), np.float32)
    ir = kernel[(1,)](a, out, echo, np.int32([3])).asm["ttgir"]
    assert ir.count("tt.gather") == 1  # only `echo`, whose pointers serve nothing else, is stored in parts
    np.testing.assert_array_equal(echo[:, 3:131], a @ a.T)
