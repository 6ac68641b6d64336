"""Affine forms, and that other spellings of one kernel get the same transformations."""

import numpy as np
import pytest

import wavetile
import wavetile.language as tl
from wavetile.abi.questions import evaluate
from wavetile.analysis import Facts, affine
from wavetile.ir.dialects import scf, tt
from wavetile.ir.text.parser import parse_module

HALVES = np.zeros((256, 256), np.float16)

LOOP = """
tt.func @walk(%a: !tt.ptr<f16>, %stride: i32, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c8 = arith.constant 8 : i32
  %pid = tt.get_program_id x : i32
  %range = tt.make_range {start = 0 : i32, end = 8 : i32} : tensor<8xi32>
  %base = tt.addptr %a, %pid : !tt.ptr<f16>, i32
  scf.for %k = %c0 to %n step %c8 : i32 {
    %ks = tt.splat %k : i32 -> tensor<8xi32>
    %rows = arith.addi %ks, %range : tensor<8xi32>
    %strides = tt.splat %stride : i32 -> tensor<8xi32>
    %offsets = arith.muli %rows, %strides : tensor<8xi32>
    %bases = tt.splat %base : !tt.ptr<f16> -> tensor<8x!tt.ptr<f16>>
    %pointers = tt.addptr %bases, %offsets : tensor<8x!tt.ptr<f16>>, tensor<8xi32>
    %ns = tt.splat %n : i32 -> tensor<8xi32>
    %mask = arith.cmpi sge, %ns, %rows : tensor<8xi32>
    %x = tt.load %pointers, %mask : tensor<8x!tt.ptr<f16>>
  }
  tt.return
}
"""


def test_strides_along_an_axis_a_loop_and_the_grid():
    function = parse_module(LOOP, "walk.ttir").kernel
    a, stride, n = function.body.args
    loop, load = (next(op for op in function.walk() if isinstance(op, kind)) for kind in (scf.For, tt.Load))
    proved, hopeful = affine.Affine(Facts(function)), affine.Affine(Facts(function), lambda op: False)
    assert affine.stride(proved.form(load.ptr).terms, 0) is None  # the product may wrap

    form = hopeful.opened(hopeful.form(load.ptr))
    assert form.base is a and form.conditions == {load.ptr.op.offset.op}
    assert affine.stride(form.terms, 0) == (affine.Term(None, (stride,)),)
    assert hopeful.loop_stride(form, loop) == (affine.Term(None, (stride,), 8),)
    assert hopeful.program_stride(form, 0) == affine.number(1) and hopeful.program_stride(form, 1) == ()

    (bound,) = affine.bounds(load.mask)
    assert affine.corner(proved.excess(bound).terms) == (
        affine.Term(None, (loop.index,)),
        affine.Term(None, (), -1),
        affine.Term(None, (n,), -1),
    )


@wavetile.jit
def matmul(a, b, c, M, K, G, STRIDE: tl.constexpr):
    row, col, depth = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 64), tl.arange(0, 32)
    row = tl.max_contiguous(tl.multiple_of(row % M, 64), 64)
    if STRIDE == "K * G":
        rows = row * (K * G)
    elif STRIDE == "row * K * G":
        rows = row * K * G
    elif STRIDE == "K + 16":
        rows = row * (K + 16)
    elif STRIDE == "int64":
        rows = row * K.to(tl.int64)
    elif STRIDE == "2 * K":
        rows = row * K * 2
    else:
        rows = row * K
    left, right = a + rows[:, None] + depth[None, :], b + depth[:, None] * 64 + col[None, :]
    acc = tl.zeros((64, 64), tl.float32)
    for k in range(tl.cdiv(K, 32)):
        x = tl.load(left, depth[None, :] < K - k * 32, 0.0)
        acc = tl.dot(x, tl.load(right, K > k * 32 + depth[:, None], 0.0), acc)  # noqa: SIM300
        left, right = left + 32, right + 32 * 64
    row = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(c + row[:, None] * 64 + col[None, :], acc, row[:, None] < M)


STRIDES = {"K": 80, "K * G": 240, "row * K * G": 240, "K + 16": 96, "int64": 80, "2 * K": 160}


@pytest.mark.parametrize("spelling", STRIDES)
def test_any_stride_gets_merged_steps_and_tma(spelling):
    binary = matmul.compile(HALVES, HALVES, HALVES, 100, 80, 3, spelling, target="sm_90").binary
    assert any("steps at a time" in note.message for note in binary.notes)
    maps = [each for each in binary.parameters if each.source == "row_map"]
    assert [evaluate(each.row_bytes, [0, 0, 0, 100, 80, 3]) for each in maps] == [2 * STRIDES[spelling], 128]


def test_a_negative_stride_gets_no_tma_and_a_reason():
    binary = matmul.compile(HALVES, HALVES, HALVES, 100, 80, -3, "K * G", target="sm_90").binary
    assert any("no TMA, because its stride may be negative" in note.message for note in binary.notes)


@pytest.mark.parametrize("spelling", ["row * K * G", "K + 16", "int64"])
def test_any_stride_gets_buffer_ops_and_the_right_product(spelling):
    random = np.random.default_rng(0)
    a, b = (
        random.integers(-3, 4, shape).astype(np.float16) for shape in ((100, STRIDES[spelling]), (80, 64))
    )
    c = np.zeros((100, 64), np.float32)
    code = matmul[(2,)](a, b, c, 100, 80, 3, spelling).asm["amdgcn"]
    assert "buffer_load_dwordx4" in code and "global_load" not in code
    np.testing.assert_array_equal(c, a[:, :80].astype(np.float32) @ b)


@wavetile.jit
def doubled(x, out, MASK: tl.constexpr):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    mask = i < 50257 if MASK == "<" else 50257 > i if MASK == ">" else i <= 50256  # noqa: SIM300
    tl.store(out + i, 2 * tl.load(x + i, mask), mask)


@pytest.mark.parametrize("spelling", ["<", ">", "<="])
def test_a_literal_bound_keeps_the_fast_path(spelling):
    x, out = np.arange(50257, dtype=np.float32), np.zeros(50258, np.float32)
    assert "load_dwordx4" in doubled[(50,)](x, out, spelling).asm["amdgcn"]
    np.testing.assert_array_equal(out, [*2 * x, 0])


@wavetile.jit
def attention(q, k, v, out, starts, H, SPELLING: tl.constexpr):
    first = tl.load(starts + tl.program_id(0))
    length = 512 if SPELLING == "plain" else tl.load(starts + tl.program_id(0) + 1) - first
    rows, d = tl.arange(0, 64), tl.arange(0, 128)
    queries, acc = tl.load(q + rows[:, None] * 128 + d), tl.zeros((64, 128), tl.float32)
    moving = v + (first + rows)[:, None] * H * 128 + d
    for start in range(0, length, 64):
        n = start + rows
        token = n if SPELLING == "plain" else first + n
        keys = tl.load(k + token[None, :] * H * 128 + d[:, None], n[None, :] < length, 0.0)
        at = moving if SPELLING == "carried" else v + token[:, None] * (H * 128) + d
        acc = tl.dot(tl.dot(queries, keys).to(tl.float16), tl.load(at, n[:, None] < length, 0.0), acc)
        moving += 64 * H * 128
    tl.store(out + rows[:, None] * 128 + d, acc)


@pytest.mark.parametrize("spelling", ["plain", "loaded", "carried"])
def test_a_loaded_length_keeps_tma_and_the_producer(spelling):
    starts = np.zeros(2, np.int32)
    binary = attention.compile(HALVES, HALVES, HALVES, HALVES, starts, 2, spelling, target="sm_90").binary
    assert sum("TMA fetches" in note.message for note in binary.notes) == 2 and binary.num_warps == 8
    assert any("compiled twice" in note.message for note in binary.notes) == (spelling != "plain")


@pytest.mark.parametrize("first", [3, -3, 2**24 - 3])
def test_both_sides_of_the_test_for_overflow_are_right(first):
    """From the last start, the offsets wrap round to zero."""
    random, origin = np.random.default_rng(0), 8
    q, k, v = (random.integers(-1, 2, (100, 2, 128)).astype(np.float16) for _ in range(3))
    out, starts = np.zeros((64, 128), np.float32), np.array([first, first + 70], np.int32)
    compiled = attention[(1,)](q, k[origin:], v[origin:], out, starts, 2, "loaded")
    used = slice(origin + (3 if first == 3 else -3), None)
    keys, values = (x[used, 0][:70].astype(np.float32) for x in (k, v))
    np.testing.assert_array_equal(out, q.reshape(-1, 128)[:64] @ keys.T @ values)
    assert compiled.asm["ttgir"].count("amdg.buffer_load ") >= 3


@wavetile.jit
def clamped(a, b, c, M, N, CLAMP: tl.constexpr, KEEPS: tl.constexpr):
    """Persistent, with a second counter for the stores, as in Triton's tutorial."""
    side, twin = tl.arange(0, 64), tl.program_id(0) - 2
    for tile in range(tl.program_id(0), tl.cdiv(N, 64), 2):
        row, col = side, tile * 64 + side
        if CLAMP == "where":
            row, col = tl.where(row < M, row, 0), tl.where(col < N, col, 0)
        elif CLAMP == "minimum":
            row, col = tl.minimum(row, M - 1), tl.minimum(N - 1, col)
        else:
            row, col = row % M, col.to(tl.int64) % N
        acc = tl.zeros((64, 64), tl.float32)
        for k in range(0, 128, 64):
            left, right = a + row[:, None] * 128 + k + side, b + (k + side)[:, None] * N + col
            acc = tl.dot(tl.load(left), tl.load(right), acc)
        twin += 2
        col = twin * 64 + side
        tl.store(c + side[:, None] * N + col, acc, (side[:, None] < M + KEEPS) & (col < N))


@pytest.mark.parametrize(("clamp", "keeps"), [("where", 0), ("minimum", 0), ("%", 0), ("where", 1)])
def test_a_clamp_whose_surplus_is_dropped_is_a_mask(clamp, keeps):
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(np.float16) for shape in ((50, 128), (128, 208)))
    c = np.zeros((50 + keeps, 208), np.float32)
    notes = clamped.compile(a, b, c, 50, 208, clamp, keeps, target="sm_90").binary.notes
    assert sum("TMA fetches" in note.message for note in notes) == 2 - keeps
    clamped[(2,)](a, b, c, 50, 208, clamp, keeps)
    np.testing.assert_array_equal(c, np.vstack([a, a[:keeps]]).astype(np.float32) @ b)


@wavetile.jit
def segment(x, out, starts, stride, SPELLING: tl.constexpr):
    start, i = tl.load(starts), tl.arange(0, 1024)
    if SPELLING == "base":
        at = x + start + i
    elif SPELLING == "int64":
        at = x + (start.to(tl.int64) + i)
    else:
        at = x + (start + i) * (stride if SPELLING == "strided" else 1)
    tl.store(out + i, tl.load(at))


@pytest.mark.parametrize("start", [5, -5])
@pytest.mark.parametrize("spelling", ["base", "int64", "sum", "strided"])
def test_a_loaded_start_keeps_buffer_ops(spelling, start):
    x, out = np.arange(4000, dtype=np.float32), np.zeros(1024, np.float32)
    compiled = segment[(1,)](x[16:], out, np.array([start], np.int32), 3, spelling)
    assert "amdg.buffer_load" in compiled.asm["ttgir"]
    assert ("scf.if" in compiled.asm["ttgir"]) == (spelling in ("sum", "strided"))
    np.testing.assert_array_equal(out, 16 + (start + np.arange(1024)) * (3 if spelling == "strided" else 1))
