"""Packed weights are loaded once, and unpacked in the layout in which the dot takes them."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wavetile
import wavetile.language as tl

N, K = 64, 128


@wavetile.jit
def matmul(a, w, zeros, scales, out, group, M: tl.constexpr, BITS: tl.constexpr, ALONG_K: tl.constexpr):
    count: tl.constexpr = w.dtype.element_ty.primitive_bitwidth // BITS
    rows, columns = tl.arange(0, M)[:, None], tl.arange(0, 64)[None, :]
    acc = tl.zeros((M, 64), tl.float32)
    for start in range(0, 128, 64):
        k = start + tl.arange(0, 64)
        packed, other = (k[:, None], columns) if ALONG_K else (columns, k[:, None])
        b = tl.load(w + other * 128 + packed // count)
        if count > 1:
            b = b >> packed % count * BITS & (1 << BITS) - 1
        at = k[:, None] // group * 64 + columns
        zero = 8 if zeros is None else tl.load(zeros + at).to(tl.float32)
        b = (b.to(tl.float32) - zero) * tl.load(scales + at).to(tl.float32)
        acc = tl.dot(tl.load(a + rows * 128 + k[None, :]), b.to(a.dtype.element_ty), acc)
    tl.store(out + rows * 64 + columns, acc)


def arguments(storage, bits, along_k, group, has_zeros, m):
    """A launch's, and the weights before they are scaled. The identity's rows show each one's rounding."""
    rng, count = np.random.default_rng(0), 8 * np.dtype(storage).itemsize // bits
    w = np.frombuffer(rng.bytes(128 * 128 * np.dtype(storage).itemsize), storage).reshape(128, 128).copy()
    index = np.arange(128)
    values = w if count == 1 else w[:, index // count] >> index % count * bits & (1 << bits) - 1
    values = values[:N].T if along_k else values[:, :N]
    zeros, scales = rng.integers(0, 16, (K, N), np.uint8), rng.normal(size=(K, N)).astype(np.float16)
    zero = zeros[index // group] if has_zeros else 8
    a, out = np.eye(K, dtype=np.float16)[rng.permutation(K)[:m]], np.zeros((m, N), np.float32)
    return (a, w, zeros if has_zeros else None, scales, out, group, m, bits, along_k), values.astype(
        np.float32
    ) - zero


@pytest.mark.parametrize(
    ("target", "case"),
    [
        ("gfx942", (np.uint8, 4, True, 128, False, 16)),
        ("gfx950", (np.uint8, 4, True, 32, True, 16)),
        ("gfx942", (np.uint8, 2, False, 48, True, 32)),
        ("gfx950", (np.int8, 8, True, 64, False, 16)),
        ("gfx942", (np.uint8, 8, True, 7, False, 64)),
        ("gfx942", (np.int32, 4, True, 16, True, 16)),
        ("gfx950", (np.int32, 4, False, 128, False, 64)),
    ],
)
def test_every_weight_has_the_bits_that_were_written(target, case, monkeypatch):
    monkeypatch.setenv("WAVETILE_TARGET", target)
    monkeypatch.setenv("WAVETILE_SANITIZE", "1")
    args, whole = arguments(*case)
    matmul[(1,)](*args)
    weights = (whole * args[3][np.arange(K) // args[5]]).astype(np.float16)
    assert_array_equal(args[4], args[0].astype(np.float32) @ weights)


def loop_of(*case):
    kernel = matmul.compile(*arguments(*case)[0], target="sm_90", skip_passes=("retile",))
    return kernel.asm["ttgir"].partition("scf.for")[2], kernel.asm["ptx"]


@pytest.mark.parametrize(("storage", "shape"), [(np.uint8, "32x64xi8"), (np.int32, "8x64xi32")])
@pytest.mark.parametrize("rows", [16, 64])
def test_only_packed_weights_and_one_row_of_scales_move(storage, shape, rows):
    loop, ptx = loop_of(storage, 4, True, 128, False, rows)
    assert re.search(f"ttg.local_load .* -> tensor<{shape}", loop)
    assert "1x64xf16" in loop and "ttg.local_alloc" not in loop
    assert ("wgmma" in ptx) == (rows == 64) and not re.search(r"cvt\.rn\.f(16|32)", ptx)


@wavetile.jit
def convert(src, dst, OFFSET: tl.constexpr, SHIFT: tl.constexpr):
    i = tl.arange(0, 2048)
    x = tl.load(src + i) >> SHIFT
    tl.store(dst + i, (x.to(tl.int32) + OFFSET if OFFSET else x).to(tl.float16))


@pytest.mark.parametrize(
    ("storage", "offset", "shift"),
    [
        (np.int8, 0, 0),
        (np.uint8, 0, 0),
        (np.int8, 77, 3),
        (np.uint8, -3000, 0),
        (np.uint16, -8, 11),
        (np.int64, 0, 57),
    ],
)
def test_small_integers_convert_exactly(storage, offset, shift):
    src = np.frombuffer(np.random.default_rng(0).bytes(2048 * np.dtype(storage).itemsize), storage).copy()
    convert[(1,)](src, dst := np.zeros(2048, np.float16), offset, shift)
    assert_array_equal(dst, ((src >> shift).astype(np.int32) + offset).astype(np.float16))


@wavetile.jit
def decode_fp4(src, dst, WIDE: tl.constexpr):
    i = tl.arange(0, 2048)
    x = (tl.load(src + i // 2) >> i % 2 * 4).to(WIDE)
    tl.store(dst + i, ((x & 8) << 12 | (x & 7) << 9 | 1).to(tl.uint16).to(tl.float16, bitcast=True))


@pytest.mark.parametrize("wide", [tl.int16, tl.uint32])
def test_floats_are_built_from_bits_in_pairs(wide):
    src = np.random.default_rng(0).integers(0, 256, 1024, np.uint8)
    decode_fp4[(1,)](src, dst := np.zeros(2048, np.float16), wide)
    x = np.stack([src & 15, src >> 4], 1).ravel().astype(np.uint16)
    assert_array_equal(dst.view(np.uint16), (x & 8) << 12 | (x & 7) << 9 | 1)


@wavetile.jit
def packed_columns(a, w, zeros, out):
    """Each word has 8 columns, in an order that a table gives."""
    rows, k, words = tl.arange(0, 16)[:, None], tl.arange(0, 32), tl.program_id(0) * 4 + tl.arange(0, 4)
    order = tl.reshape(tl.arange(0, 4)[:, None] + tl.arange(0, 2) * 4, (1, 8))
    shifts, acc = tl.reshape(tl.broadcast_to(order * 4, (128, 8)), (32, 32)), tl.zeros((16, 32), tl.float32)
    for start in range(0, 256, 32):
        at = (start + k[:, None]) * 32 + words
        b, zero = tl.load(w + at), tl.load(zeros + at)
        for _ in tl.static_range(3):
            b, zero = tl.interleave(b, b), tl.interleave(zero, zero)
        b = (b >> shifts & 15) - (zero >> shifts & 15)
        acc = tl.dot(tl.load(a + rows * 256 + start + k), b.to(tl.float16), acc)
    tl.store(out + rows * 256 + tl.program_id(0) * 32 + k, acc)


def check_packed_columns(place=lambda array: array, fetch=lambda array: array):
    rng = np.random.default_rng(0)
    a, out = rng.integers(-2, 3, (16, 256)).astype(np.float16), place(np.zeros((16, 256), np.float32))
    w, zeros = rng.integers(-(2**31), 2**31, (2, 256, 32), np.int32)
    compiled = packed_columns[(7,)](place(a), place(w), place(zeros), out, units=1)
    b, zero = (
        (x[..., None] >> np.array([0, 16, 4, 20, 8, 24, 12, 28]) & 15).reshape(256, 256) for x in (w, zeros)
    )
    assert_array_equal(fetch(out), a.astype(np.float32) @ (b - zero) * (np.arange(256) < 224))
    assert compiled.binary.programs_per_block == 4


def test_programs_with_few_rows_merge_along_their_packed_columns():
    check_packed_columns()
