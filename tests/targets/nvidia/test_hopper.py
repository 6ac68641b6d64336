"""When each of Hopper's transformations applies, and when it must not. `tests/gpu` checks their results."""

import ml_dtypes
import numpy as np
import pytest

import wavetile
import wavetile.language as tl
from wavetile.runtime.errors import LaunchError
from wavetile.tools.tensor_descriptor import TensorDescriptor

HALVES = np.zeros((256, 256), np.float16)


def hints(compiled):
    return " ".join(note.message for note in compiled.binary.notes if note.kind == "hint")


@wavetile.jit
def matmul(a, b, c, M, K, stride, MODE: tl.constexpr, BK: tl.constexpr):
    row, col, depth = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 64), tl.arange(0, BK)
    left = a + (row % M)[:, None] * stride + depth[None, :]
    right = b + depth[:, None] * stride + col[None, :]
    acc = tl.zeros((64, 64), tl.float32)
    for _ in range(K // BK):
        acc = tl.dot(tl.load(left), tl.load(right), acc)
        left += 2 * BK if MODE == "skips" else BK
        right += BK * stride
        if MODE == "stores":
            tl.store(c, 1.0)
    if MODE == "mixes rows":
        acc += tl.sum(acc, 0)[None, :]
    if MODE == "adds":
        tl.atomic_add(c + row[:, None] * 64 + col[None, :], acc)
    tl.store(
        c + row[:, None] * 64 + col[None, :], acc, mask=None if MODE == "keeps all" else row[:, None] < M
    )


def compile_matmul(mode="", BK=64, stride=256, target="sm_90", **options):
    return matmul.compile(HALVES, HALVES, HALVES, 200, 256, stride, mode, BK, target=target, **options)


def test_a_plain_matmul_is_fed_by_the_copy_engine_and_keeps_a_dot_in_flight():
    ptx = compile_matmul().asm["ptx"]
    assert "cp.async.bulk.tensor" in ptx and "cp.async.cg" not in ptx
    assert "wgmma.wait_group.sync.aligned 1" in ptx


@pytest.mark.parametrize("mode", ["keeps all", "mixes rows", "adds"])
def test_wrapped_rows_that_reach_a_store_are_really_loaded(mode):
    compiled = compile_matmul(mode)
    assert "wt.wrap_around" not in compiled.asm["ttgir"]
    assert "cp.async.cg" in compiled.asm["ptx"]


def test_no_load_passes_a_store():
    assert "cp.async" not in compile_matmul("stores").asm["ptx"]


def test_unaligned_rows_of_a_go_through_l1():
    assert "cp.async.ca" in compile_matmul(stride=248).asm["ptx"]


@pytest.mark.parametrize(
    ("mode", "options", "merged"),
    [("", {}, True), ("skips", {}, False), ("", {"binding_hints": True}, False)],
)
def test_short_steps_merge_only_if_they_are_adjacent(mode, options, merged):
    assert ("steps at a time" in hints(compile_matmul(mode, BK=32, **options))) == merged


def test_ampere_gets_none_of_it():
    ptx = compile_matmul(target="sm_80").asm["ptx"]
    assert all(name in ptx for name in ("mma.sync", "ldmatrix", "cp.async.cg"))
    assert not any(name in ptx for name in ("wgmma", "stmatrix", "bulk"))


@wavetile.jit
def attention(q, k, v, S, WRITES_FIRST: tl.constexpr):
    tile = tl.arange(0, 64)[:, None] * 128 + tl.arange(0, 128)[None, :]
    queries, acc = tl.load(q + tile), tl.zeros((64, 128), tl.float32)
    if WRITES_FIRST:
        tl.store(k + tile, queries)
        tl.debug_barrier()
    for start in range(0, S, 64):
        weight = tl.exp2(tl.dot(queries, tl.trans(tl.load(k + start * 128 + tile))))
        acc = tl.dot(weight.to(tl.float16), tl.load(v + start * 128 + tile), acc)
    tl.store(q + tile, acc)


@pytest.mark.parametrize(
    ("writes_first", "options", "warps"), [(False, {}, 8), (True, {}, 4), (False, {"binding_hints": True}, 4)]
)
def test_a_producer_is_added_only_where_it_cannot_overtake_a_write(writes_first, options, warps):
    compiled = attention.compile(HALVES, HALVES, HALVES, 256, writes_first, target="sm_90", **options)
    assert compiled.binary.num_warps == warps
    assert ("setmaxnreg" in compiled.asm["ptx"]) == ("warps were added" in hints(compiled)) == (warps == 8)
    assert ("fence.proxy.async.global" in compiled.asm["ptx"]) == writes_first


@wavetile.jit
def padded_attention(q, k, v, S, D: tl.constexpr):
    depth = tl.arange(0, 128)[None, :]
    at, tile = (tl.arange(0, 128)[:, None] * D + depth, tl.arange(0, 64)[:, None] * D + depth)
    queries, acc = tl.load(q + at, depth < D, 0.0), tl.zeros((128, 128), tl.float32)
    for start in range(0, S, 64):
        score = tl.dot(queries, tl.trans(tl.load(k + start * D + tile, depth < D, 0.0)))
        weight = tl.exp2(score - tl.max(score, 1)[:, None])
        acc = tl.dot(weight.to(tl.float16), tl.load(v + start * D + tile, depth < D, 0.0), acc)
    tl.store(q + at, acc, depth < D)


@pytest.mark.parametrize(("head", "warps"), [(96, 8), (128, 12)])
def test_a_small_head_makes_room_for_a_second_block_in_place_of_a_producer(head, warps):
    compiled = padded_attention.compile(HALVES, HALVES, HALVES, 512, head, num_warps=8, target="sm_90")
    assert compiled.binary.num_warps == warps
    assert compiled.metadata.shared < 113 * 1024


@wavetile.jit
def counted_attention(q, k, count, UPDATES: tl.constexpr):
    tile = tl.arange(0, 64)[:, None] * 128 + tl.arange(0, 128)[None, :]
    queries, acc, steps = tl.load(q + tile), tl.zeros((64, 128), tl.float32), tl.load(count)
    for step in range(steps):
        at = k + step.to(tl.int64) * 16384 + tile
        acc = tl.dot(tl.dot(queries, tl.trans(tl.load(at))).to(tl.float16), tl.load(at + 8192), acc)
    if UPDATES:
        tl.store(count, steps + 1)
    tl.store(k + tile, acc)


@pytest.mark.parametrize(("updates", "warps"), [(False, 8), (True, 4)])
def test_no_producer_reads_a_bound_that_the_others_may_overwrite(updates, warps):
    compiled = counted_attention.compile(HALVES, HALVES, np.zeros(1, np.int32), updates, target="sm_90")
    assert compiled.binary.num_warps == warps


@wavetile.jit
def two_products(a, b, c, d, out, n):
    side, depth, acc = tl.arange(0, 64), tl.arange(0, 256), tl.zeros((64, 64), tl.float32)
    for i in range(n):
        wide, tall = i * 16384 + side[:, None] * 256 + depth, i * 16384 + depth[:, None] * 64 + side
        acc = tl.dot(tl.load(a + wide), tl.load(b + tall), acc)
        acc = tl.dot(tl.load(c + wide), tl.load(d + tall), acc)
    tl.store(out + side[:, None] * 64 + side, acc)


def test_tiles_of_two_types_share_row_maps_though_too_big_for_a_pipeline():
    other = HALVES.astype(ml_dtypes.bfloat16)
    compiled = two_products.compile(HALVES, HALVES, other, other, HALVES, 4, target="sm_90")
    assert [parameter.source for parameter in compiled.binary.parameters].count("row_map") == 2
    assert all(types in compiled.asm["ptx"] for types in ("f32.f16.f16", "f32.bf16.bf16"))


@wavetile.jit
def reused_product(x, w, out, n):
    tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    a, acc = tl.dot(tl.load(x + tile), tl.load(w + tile)).to(tl.float16), tl.zeros((64, 64), tl.float32)
    for i in range(n):
        acc = tl.dot(tl.dot(a, tl.load(w + i * 4096 + tile)).to(tl.float16), tl.load(x + tile), acc)
    tl.store(out + tile, acc)


def test_an_a_that_a_loop_never_changes_is_not_left_in_registers():
    text = reused_product.compile(HALVES, HALVES, HALVES, 4, target="sm_90").asm["ttgir"]
    dots = [line for line in text.splitlines() if '"ttng.warp_group_dot"' in line]
    assert [": (tensor" in line for line in dots] == [False, False, True]


@wavetile.jit
def tall(a, b, c, n):
    row, col, depth = tl.arange(0, 256)[:, None], tl.arange(0, 128)[None, :], tl.arange(0, 64)
    for tile in range(n):
        acc = tl.zeros((256, 128), tl.float32)
        for k in range(n):
            acc += tl.dot(
                tl.load(a + k * 64 + row * 256 + depth), tl.load(b + (k * 64 + depth[:, None]) * 128 + col)
            )
        tl.store(c + tile * 32768 + row * 128 + col, acc)


@pytest.mark.parametrize(("binding", "warps", "stages"), [(False, 8, 4), (True, 4, 2)])
def test_hints_that_would_spill_or_stall_are_improved_unless_they_bind(binding, warps, stages):
    compiled = tall.compile(HALVES, HALVES, HALVES, 3, target="sm_90", num_stages=2, binding_hints=binding)
    assert compiled.binary.num_warps == warps
    assert f"memdesc<{stages}x256x64xf16" in compiled.asm["ttgir"]


def test_ir_that_uses_the_copy_engine_compiles_again_but_only_for_hopper(tmp_path):
    compiled, path = compile_matmul(), tmp_path / "matmul.ttgir"
    path.write_text(compiled.asm["ttgir"])
    again = wavetile.compile(path, target="sm_90")
    assert again.binary.parameters == compiled.binary.parameters
    assert "cp.async.bulk.tensor" in again.asm["ptx"]
    with pytest.raises(wavetile.CompilationError, match="is for sm_90"):
        wavetile.compile(path, target="sm_80")


@wavetile.jit
def square(x):
    at = x + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    tl.store(at, tl.dot(tl.load(at), tl.load(at), out_dtype=tl.float64))


@pytest.mark.parametrize(("target", "shape", "count"), [("sm_90", "m16n8k8", 64), ("sm_80", "m8n8k4", 256)])
def test_doubles_run_on_tensor_cores(target, shape, count):
    ptx = square.compile(np.zeros((64, 64)), target=target).asm["ptx"]
    assert ptx.count(f"mma.sync.aligned.{shape}.row.col.f64") == count and "fma" not in ptx


@wavetile.jit
def copy_block(source, out):
    out.store([0, 0], source.load([0, 0]))


def columns(count):
    return TensorDescriptor.from_tensor(HALVES[:, :count], [32, 32])


@pytest.mark.parametrize("count", [24, 29])
def test_the_copy_engine_stores_only_rows_of_whole_units(count):
    ptx = copy_block.compile(columns(29), columns(count), target="sm_90").asm["ptx"]
    assert "cp.async.bulk.tensor.2d.shared" in ptx
    assert ("cp.async.bulk.tensor.2d.global" in ptx) == (count == 24)


@pytest.mark.parametrize("stage", ["ttir", "ttgir"])
def test_a_file_of_ir_holds_a_stored_descriptor_to_whole_rows(stage, tmp_path):
    path = tmp_path / f"copy.{stage}"
    path.write_text(copy_block.compile(columns(24), columns(24), target="sm_90").asm[stage])
    with pytest.raises(LaunchError, match=r"`arg1`.* rows of a multiple of 16 bytes"):
        wavetile.compile(path, target="sm_90")[(1,)](columns(29), columns(29))


@wavetile.jit
def unrolled(a, b, out, K: tl.constexpr, N: tl.constexpr, BK: tl.constexpr, FORM: tl.constexpr):
    rows, cols, depth = tl.arange(0, 128), tl.arange(0, N), tl.arange(0, BK)
    acc = tl.zeros((128, N), tl.float32)
    for start in tl.static_range(0, K, BK):
        if FORM == "descriptors":
            left, right = a.load([0, start]), b.load([start, 0])
        else:
            left = tl.load(a + rows[:, None] * K + start + depth[None, :])
            right = tl.load(b + (start + depth[:, None]) * N + cols[None, :])
        acc = acc + tl.dot(left, right) if FORM == "added" else tl.dot(left, right, acc)
    tl.store(out + rows[:, None] * N + cols[None, :], acc)


def unrolled_operands(a, b, BK, form):
    if form != "descriptors":
        return a, b
    return TensorDescriptor.from_tensor(a, [128, BK]), TensorDescriptor.from_tensor(b, [BK, b.shape[1]])


# The last has room for the buffers of only one step.
UNROLLED = [("added", 128, 64), ("passed", 128, 64), ("descriptors", 128, 64), ("passed", 128, 256)]


@pytest.mark.parametrize(("form", "N", "BK"), UNROLLED)
def test_unrolled_dots_take_turns_with_the_buffers_of_two_steps(form, N, BK):
    K = 5 * BK
    operands = unrolled_operands(np.zeros((128, K), np.float16), np.zeros((K, N), np.float16), BK, form)
    compiled = unrolled.compile(*operands, np.float32, K, N, BK, form, target="sm_90")
    assert "wgmma" in compiled.asm["ptx"] and compiled.metadata.shared < 3 * (128 + N) * BK * 2
