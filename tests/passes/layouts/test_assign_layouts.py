"""Which conversions a kernel ends up with, and where. The fuzzer checks that the results are right."""

import numpy as np
import pytest

import wavetile
import wavetile.language as tl
from wavetile import ir
from wavetile.ir.dialects import scf, tt, ttg
from wavetile.ir.types import f16, f32
from wavetile.layout import Blocked, DotOperand, Mfma, NvidiaMma, Slice
from wavetile.passes.layouts.assign_layouts import assign_layouts
from wavetile.runtime.kernels.recording import record

HALVES, SINGLES, INDICES = (np.zeros(16, dtype) for dtype in (np.float16, np.float32, np.int32))
TARGETS = ["gfx942", "sm_90"]


class Assigned(BaseException):
    """Stops a compile, with the module as layout assignment left it."""


@pytest.fixture
def assign(monkeypatch):
    def stop(module, context):
        assign_layouts(module, context)
        ir.verify(module)
        raise Assigned(module, context.notes)

    monkeypatch.setattr("wavetile.passes.layouts.assign_layouts.assign_layouts", stop)

    def run(kernel, *args, target="gfx942", **keywords):
        with pytest.raises(Assigned) as stopped:
            kernel.compile(*args, target=target, binding_hints=True, **keywords)
        module, run.notes = stopped.value.args
        return module

    return run


def all_of(root, cls):
    return [op for op in root.walk() if isinstance(op, cls)]


def moves(root):
    """The conversions that take elements to other threads."""
    conversions = all_of(root, ttg.ConvertLayout)
    return [op for op in conversions if not op.src.type.layout.same_threads(op.result.type.layout)]


def moves_but_operands(root):
    return [op for op in moves(root) if not isinstance(op.result.type.encoding, DotOperand)]


@wavetile.jit
def square(N: tl.constexpr):
    return tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]


@wavetile.jit
def copy(src, dst, count, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(dst + at, tl.load(src + at, mask=at < count), mask=at < count)


@pytest.mark.parametrize(
    ("src", "dst", "count", "block", "width"),
    [
        (HALVES, HALVES, 4000, 4096, 8),
        (SINGLES, HALVES, 4000, 4096, 8),
        (HALVES, SINGLES, 4000, 4096, 4),
        (HALVES, HALVES, 4001, 4096, 1),
        (HALVES, HALVES, 4000, 512, 2),
    ],
)
def test_accesses_that_flow_together_share_one_coalesced_layout(assign, src, dst, count, block, width):
    module = assign(copy, src, dst, count, N=block)
    assert {op.ptr.type.encoding for op in all_of(module, tt.Load | tt.Store)} == {
        Blocked((width,), (64,), (4,), (0,))
    }
    assert not all_of(module, ttg.ConvertLayout)


def test_a_transpose_converts_once_at_the_narrowest_type(assign):
    @wavetile.jit
    def kernel(src, dst):
        narrow = tl.load(src + square(64)).to(tl.float16)
        tl.store(dst + square(64), tl.trans(narrow).to(tl.float32) * 2)

    (move,) = moves(assign(kernel, SINGLES, SINGLES))
    assert move.src.type.element is f16
    (note,) = [note for note in assign.notes if note.kind == "conversion"]
    assert abs(note.details["from_line"] - note.details["to_line"]) == 1


def test_both_sides_of_a_transpose_hold_squares(assign):
    @wavetile.jit
    def kernel(src, dst):
        tl.store(dst + square(64), tl.trans(tl.load(src + square(64))))

    (load,) = all_of(assign(kernel, SINGLES, SINGLES), tt.Load)
    assert load.result.type.encoding.size_per_thread == (4, 4)


def test_a_conversion_stays_out_of_a_loop(assign):
    @wavetile.jit
    def kernel(src, dst, steps):
        total = tl.trans(tl.load(dst + square(64)))
        for step in range(steps):
            total += tl.load(src + step * 4096 + square(64))
        tl.store(dst + 4096 + square(64), tl.trans(total))

    module = assign(kernel, SINGLES, SINGLES, 7)
    assert len(moves(module)) == 2
    assert not moves(*all_of(module, scf.For))


def test_warps_avoid_a_reduced_axis(assign):
    @wavetile.jit
    def kernel(src, dst):
        rows = tl.arange(0, 4)
        tl.store(dst + rows, tl.sum(tl.load(src + rows[:, None] * 1024 + tl.arange(0, 1024)[None, :]), 1))

    module = assign(kernel, SINGLES, SINGLES)
    assert all_of(module, tt.Reduce)[0].srcs[0].type.encoding.warps_per_cta == (4, 1)
    assert not moves(module)


@pytest.mark.parametrize("target", TARGETS)
def test_gathered_rows_a_carried_index_and_a_bias_need_no_conversion(assign, target):
    @wavetile.jit
    def kernel(a, b, bias, picked, dst, K):
        rows, columns, depth = tl.load(picked + tl.arange(0, 64)), tl.arange(0, 64), tl.arange(0, 32)
        total = tl.zeros((64, 64), tl.float32)
        for _ in range(0, K, 32):
            x = tl.load(a + rows[:, None] * K + depth[None, :], mask=depth[None, :] < K, other=0)
            y = tl.load(b + depth[:, None] * 64 + columns[None, :], mask=depth[:, None] < K, other=0)
            total = tl.dot(x, y, total)
            depth += 32
        total += tl.load(bias + columns)[None, :]
        tl.store(dst + rows[:, None] * 64 + columns[None, :], total.to(tl.float16))

    module = assign(kernel, HALVES, HALVES, SINGLES, INDICES, HALVES, 256, target=target)
    (epilogue,) = moves_but_operands(module)
    assert epilogue.src.type.element is f16
    assert isinstance(epilogue.src.type.encoding, Mfma | NvidiaMma)


@pytest.mark.parametrize("target", TARGETS)
def test_attention_stays_in_registers(assign, target):
    @wavetile.jit
    def kernel(q, k, v, dst, length):
        rows = tl.arange(0, 128)
        at = rows[:, None] * 64 + tl.arange(0, 64)[None, :]
        query = tl.load(q + at)
        total, peak = tl.zeros((128, 64), tl.float32), tl.full((128,), -1e9, tl.float32)
        for start in range(0, length, 64):
            score = tl.dot(query, tl.trans(tl.load(k + start * 64 + square(64))))
            score = tl.where(rows[:, None] >= start + tl.arange(0, 64)[None, :], score, -1e9)
            higher = tl.maximum(peak, tl.max(score, 1))
            weight = tl.exp2(score - higher[:, None]).to(tl.float16)
            total = tl.dot(
                weight, tl.load(v + start * 64 + square(64)), total * tl.exp2(peak - higher)[:, None]
            )
            peak = higher
        tl.store(dst + at, total)

    module = assign(kernel, HALVES, HALVES, HALVES, SINGLES, 256, target=target)
    (loop,) = all_of(module, scf.For)
    assert [op.result.type.encoding.op_idx for op in moves(loop)] == [1, 1]  # K and V, and no more
    assert {type(value.type.encoding) for value in loop.results} - {Mfma, NvidiaMma} == {Slice}
    assert {dot.result.type.encoding.warps_per_cta for dot in all_of(loop, tt.Dot)} == {(4, 1)}
    assert [op.src.type.element for op in moves_but_operands(module)] == [f32]


def test_a_shared_broadcast_ties_no_layouts_together(assign):
    @wavetile.jit
    def kernel(src, dst):
        rows = tl.load(src + square(64))
        scale = tl.sum(rows, 1)[:, None]
        tl.store(dst + square(64), rows * scale)
        tl.store(dst + 4096 + tl.trans(square(64)), tl.load(src + tl.trans(square(64))) * scale)

    assert [op.src.type.size for op in moves(assign(kernel, SINGLES, SINGLES))] == [64]


def test_a_scan_down_columns_gets_runs_in_each_thread(assign):
    @wavetile.jit
    def kernel(src, dst):
        tl.store(dst + square(128), tl.cumsum(tl.load(src + square(128)), 0))

    (scan,) = all_of(assign(kernel, SINGLES, SINGLES), tt.Scan)
    assert scan.result.type.encoding.size_per_thread == (16, 4)


def test_views_move_nothing(assign):
    @wavetile.jit
    def kernel(src, dst):
        at = tl.arange(0, 4096)
        even, odd = tl.split(tl.reshape(tl.load(src + at), (8, 256, 2)))
        tl.store(dst + at, tl.reshape(tl.join(odd, -even), (4096,)))

    assert not moves(assign(kernel, SINGLES, SINGLES))


@pytest.mark.parametrize(("target", "bits"), [("gfx942", 64), ("gfx950", 128)])
def test_amd_stores_from_the_accumulator(target, bits):
    @wavetile.jit
    def kernel(a, dst, count):
        product = tl.dot(tl.load(a + square(64)), tl.load(a + 4096 + square(64)))
        tl.store(dst + square(64), product.to(tl.float16), mask=square(64) < count)

    notes = kernel.compile(HALVES, HALVES, 4000, target=target).binary.notes
    assert [note.details["op"] for note in notes if note.kind == "shared"] == ["ttg.local_alloc"] * 2
    stores = [note for note in notes if note.kind == "access" and "store" in note.details["op"]]
    assert [note.details["vector_bits"] for note in stores] == [bits]


def test_a_state_that_outer_products_build_is_held_in_squares():
    @wavetile.jit
    def recurrence(keys, values, out, steps):
        side, state = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
        for i in range(steps):
            state += tl.load(keys + i * 64 + side)[:, None] * tl.load(values + i * 64 + side)[None, :]
            tl.store(out + i * 64 + side, tl.sum(state, 1))

    text = recurrence.compile(np.float32, np.float32, np.float32, 9, target="sm_90").asm["ttgir"]
    assert "sizePerThread = [4, 4]" in text


@wavetile.jit
def add_column_sums(a, b, out):
    i, k = tl.arange(0, 128), tl.arange(0, 32)
    product = tl.dot(tl.load(a + i[:, None] * 32 + k[None, :]), tl.load(b + k[:, None] * 128 + i[None, :]))
    tl.atomic_add(out + i, tl.sum(product, 0))


def test_a_column_sum_is_spread_over_the_threads_for_an_ordered_atomic():
    half = np.zeros(4096, np.float16)
    kernel = add_column_sums.compile(half, half, np.zeros(128, np.float32), target="sm_90")
    assert kernel.asm["ptx"].count("atom.global") == 1


@wavetile.jit
def recur(keys, state, steps):
    rows, places = tl.arange(0, 128), tl.arange(0, 128)[:, None] * 8 + tl.arange(0, 8)[None, :]
    held = tl.load(state + places)
    for step in range(steps):
        key = tl.load(keys + step * 128 + rows)[:, None]
        held += key * (tl.sum(held * key, 0) % 3)[None, :]
    tl.store(state + places, held)


def test_a_state_is_laid_out_for_its_loops_reduction(assign):
    reduction = all_of(assign(recur, SINGLES, SINGLES, 5, num_warps=1), tt.Reduce)[0]
    layout = reduction.srcs[0].type.layout
    assert [layout.axis_of(basis) for basis in layout.lane] == [0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(("skipped", "times"), [((), 1), (("rematerialize",), 4)])
def test_a_loop_loads_a_vector_once_and_shares_it_out(skipped, times):
    keys, state = np.random.default_rng(0).integers(0, 3, (2, 1024)).astype(np.float32)
    expected = state.reshape(128, 8).copy()
    for key in keys.reshape(8, 128, 1)[:5]:
        expected += key * ((expected * key).sum(0) % 3)
    with record() as recording:
        compiled = recur[(1,)](keys, state, 5, num_warps=1, binding_hints=True, skip_passes=skipped)
    np.testing.assert_array_equal(state, expected.ravel())
    assert recording.kernels[compiled][0].counters.by_class["global_load"].bytes == 4096 + times * 5 * 512


@pytest.mark.parametrize("target", TARGETS)
def test_neighbouring_lanes_load_elements_with_small_gaps_between_them(assign, target):
    @wavetile.jit
    def grey(x, out):
        at = tl.program_id(0) * 2048 + tl.arange(0, 2048)
        tl.store(out + at, tl.load(x + 3 * at) + tl.load(x + 3 * at + 1) + tl.load(x + 3 * at + 2))

    module = assign(grey, HALVES, HALVES, target=target)
    assert [op.result.type.layout.lane[0] for op in all_of(module, tt.Load)] == [1, 1, 1]
    assert len(moves(module)) <= 1


def test_each_instruction_of_an_atomic_changes_whole_sectors(assign):
    @wavetile.jit
    def accumulate(x, out):
        at = tl.arange(0, 4096)
        values = tl.load(x + at) * 2
        tl.store(x + at, values)
        tl.atomic_add(out + at, values.to(tl.float32))

    (atomic,) = all_of(assign(accumulate, HALVES, SINGLES, target="sm_90"), tt.AtomicRMW)
    assert atomic.value.type.layout.contiguous(0) == 4
