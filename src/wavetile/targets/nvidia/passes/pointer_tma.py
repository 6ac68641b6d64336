"""Loads of rectangles go to TMA, though the kernel has no descriptor for them.

A tile whose element (r, c) lies at `corner + r * stride + c` is a box of a tensor map. The map need not
know the tensor. A *row map* covers all of memory, with four axes: pages, 16-byte steps, 256 rows and 256
elements. The kernel makes the first two coordinates of an address, so one map serves any pointer.

A mask `r < limit` or `c < limit` is the map's own edge. The box starts `limit` before that edge, from an
address moved back by as much, and TMA fills what overhangs with zeros.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from wavetile.abi.binary import ROW_MAP_EXTENT, ROW_MAP_PAGE_BITS, Parameter
from wavetile.abi.questions import Row
from wavetile.analysis import Facts
from wavetile.analysis.affine import (
    Affine,
    Bound,
    Term,
    Terms,
    conjuncts,
    corner,
    number,
    placed,
    span,
    stride,
    times,
)
from wavetile.analysis.aliases import orders_loads
from wavetile.analysis.launch import LaunchProgram
from wavetile.analysis.widths import SECTOR_BYTES
from wavetile.ir import Builder, Module, Op, Value
from wavetile.ir.dialects import arith, scf, tt, ttg, ttng, wt
from wavetile.ir.rewrite import blocks_in, remove_dead, replace_uses
from wavetile.ir.types import Int, MemDesc, TensorDesc, Tile, byte_size, i32, i64
from wavetile.layout import NvmmaShared
from wavetile.passes.affine_code import scalar_sum
from wavetile.passes.context import Context
from wavetile.passes.schedule.loads import fills_zeros
from wavetile.passes.schedule.plan import early_loads
from wavetile.support import intervals

LEAST_BYTES = 4096  # threads copy a smaller tile sooner than TMA starts
STRIDE_LIMIT = 1 << 40  # a tensor map's rows are fewer bytes apart than this


class Edge(NamedTuple):
    """Along `axis`, only the first `limit - start` elements are read."""

    axis: int
    start: Terms
    limit: Terms


class Box(NamedTuple):
    """Rows of adjacent elements, which run `along` an axis of the tile."""

    base: Value
    corner: Terms  # in elements from the base
    along: int
    row_bytes: Terms
    edges: list[Edge]
    conditions: list[Bound | Term]  # the parts of the mask that are the same all over the tile


def load_by_tma(module: Module, context: Context) -> None:
    function = module.kernel
    loops = [(block, op) for block in blocks_in(function) for op in block.ops if isinstance(op, scf.For)]
    if not any(isinstance(op, ttg.LocalAlloc) for _, loop in loops for op in loop.body.ops):
        return
    facts, replaced, has_written = Facts(function), {}, _written_before(function)
    affine, program = Affine(facts), LaunchProgram(facts)
    for block, loop in loops:
        early = early_loads(loop, facts, context)
        buffers = {
            op.src.op: op.result.type for op in loop.body.ops if isinstance(op, ttg.LocalAlloc) and op.src
        }
        longer = {_with_longer_rows(op) for op in loop.body.ops if isinstance(op, tt.Dot)}
        b = Builder()
        for op in loop.body.ops:
            b.loc = op.loc
            if isinstance(op, tt.Load) and op in early and op in buffers:
                tile = _row_load(b, op, buffers[op], op.result in longer, affine, program)
                if isinstance(tile, Value):
                    replaced[op.result] = tile
                    bits = tile.type.element.bits
                    details = {"op": op.name, "vector_bits": 128, "element_bits": bits, "count": 1}
                    context.note("access", op.loc, "TMA fetches the whole tile", **details)
                    continue
                context.declined(op, "TMA", tile)
            b.add(op)
        if loop in has_written and b.ops != loop.body.ops:
            block.ops.insert(block.ops.index(loop), ttng.FenceAsync(loc=loop.loc))
        loop.body.ops = b.ops
    replace_uses(function, replaced)
    remove_dead(function)


def _with_longer_rows(dot: tt.Dot) -> Value | None:
    """The tile in the buffer that A is read from; or B's, if its rows are longer."""
    a, b = (v.op.buffer.op if isinstance(v.op, ttg.LocalLoad) else None for v in (dot.a, dot.b))
    if not isinstance(a, ttg.LocalAlloc):
        return None
    types = {op.src: op.result.type for op in (a, b) if isinstance(op, ttg.LocalAlloc)}
    return max(types, key=lambda tile: types[tile].shape[not getattr(types[tile].encoding, "transposed", 0)])


def _written_before(function: tt.Func) -> set[Op]:
    """The ops that a write or an atomic may come before. TMA sees those only after a fence."""
    for i, outer in enumerate(function.body.ops[:-1]):
        if any(map(orders_loads, outer.walk())):
            return {op for later in function.body.ops[i:] for op in later.walk()}
    return set()


def _row_load(
    b: Builder, load: tt.Load, buffer: MemDesc, is_longer: bool, affine: Affine, program: LaunchProgram
) -> Value | str:
    """The tile as TMA loads it, or the reason why it cannot."""
    facts, size = affine.facts, byte_size(buffer.element)
    if not isinstance(buffer.encoding, NvmmaShared) or buffer.rank != 2:
        return "its buffer is not laid out for warpgroups"
    if max(buffer.shape) > ROW_MAP_EXTENT or buffer.size * size < LEAST_BYTES:
        return f"the tile is under {LEAST_BYTES} bytes, or a side is over {ROW_MAP_EXTENT}"
    if not fills_zeros(load):
        return "masked elements are not zeros"
    box = _box(load, 0 if buffer.encoding.transposed else 1, affine)
    if isinstance(box, str):
        return box
    if facts.access_width(load, box.along).elements * size < 16:
        return "its rows are not known to start and end on multiples of 16 bytes"
    if not box.row_bytes or not intervals.contains((0, STRIDE_LIMIT - 1), span(box.row_bytes, facts)):
        return "its stride may be negative, or too long"
    if (steps := program.computing(box.row_bytes)) is None:
        return "its stride is not known at the launch"
    # TMA takes twice as long over rows that start inside a sector. Threads would be the limit
    # themselves if they copied both operands. So they take the one whose rows are longer.
    if is_longer and any(
        t.scale * math.prod(facts.divisibility(x)[0] for x in t.factors) % SECTOR_BYTES for t in box.row_bytes
    ):
        return "its rows straddle sectors, which threads read in fewer requests"
    row_map, indices = _row_map(facts.function, buffer, steps), _coordinates(b, box, size, affine)
    tile = b(wt.RowLoad(row_map, indices, transposed=not box.along, type=load.result.type))
    tile.name = load.result.name
    return tile


def _box(load: tt.Load, along: int, affine: Affine) -> Box | str:
    address, terms, mask = affine.form(load.ptr), Terms(), list(conjuncts(load.mask))
    for term in address.terms:
        if term.tile and isinstance(op := term.tile.op, arith.RemUI) and op.wrap_around:
            mask.append(Bound(op, op.lhs, op.rhs, 0, term.axes))
            rows = placed(affine.form(op.lhs).terms, term.axes)
            terms += times(rows, (Term(None, term.factors, term.scale),))
        else:
            terms += (term,)
    across = stride(terms, 1 - along)
    if not address.base or address.base.type.shape or across is None or stride(terms, along) != number(1):
        return "its addresses are not known to be rows at equal distances"
    conditions = [each for each in mask if _is_uniform(each, affine)]
    edges = [
        _edge(each, affine) if isinstance(each, Bound) else None for each in mask if each not in conditions
    ]
    if None in edges:
        return "its mask does more than cut off the last rows and columns"
    row_bytes = times(across, number(byte_size(load.result.type.element)))
    return Box(address.base, corner(terms), along, row_bytes, list(filter(None, edges)), conditions)


def _is_uniform(conjunct: Bound | Term, affine: Affine) -> bool:
    """As `start + arange >= 0` is, if `start` is a multiple of the tile's side."""
    if isinstance(conjunct, Term) or not conjunct.axes:
        return not conjunct.axes
    op, terms = conjunct.op, affine.form(conjunct.counter).terms + affine.form(conjunct.limit).terms
    is_constant = isinstance(op, arith.CmpI) and affine.facts.constancy(op.result) == op.result.type.shape
    return is_constant and all(isinstance(term.tile.op, tt.MakeRange) for term in terms if term.tile)


def _holds(b: Builder, conjunct: Bound | Term, affine: Affine) -> Value:
    """Whether a uniform part of the mask is true."""
    if isinstance(conjunct, Term):
        return conjunct.factors[0]
    sides = conjunct.counter, conjunct.limit
    firsts = [scalar_sum(b, corner(affine.form(side).terms), side.type.scalar) for side in sides]
    return b(arith.CmpI("sle" if conjunct.slack else "slt", *firsts))


def _edge(bound: Bound, affine: Affine) -> Edge | None:
    index, limit = affine.form(bound.counter), affine.form(bound.limit)
    terms = placed(index.terms, bound.axes) + number(-bound.slack)
    strides = [stride(terms, axis) for axis in (0, 1)]
    if index.conditions or limit.conditions or limit.varying or set(strides) != {(), number(1)}:
        return None
    if affine.facts.range(bound.counter)[0] - bound.slack < intervals.whole(64)[0]:
        return None
    return Edge(strides.index(number(1)), corner(terms), limit.terms)


def _coordinates(b: Builder, box: Box, size: int, affine: Affine) -> list[Value]:
    """The page, step, row and element at which a row map has the tile's first element."""

    def with_constant(cls: Any, value: Value, number: int) -> Value:
        return b(cls(value, b.constant(number, value.type)))

    first = b(tt.AddPtr(box.base, scalar_sum(b, box.corner, i64))) if box.corner else box.base
    address = b(arith.SubI(b(tt.PtrToInt(first, type=i64)), b(wt.RowMapOrigin())))
    starts = []
    for axis, distance in ((1 - box.along, box.row_bytes), (box.along, number(size))):
        start, step = b.constant(0, i32), scalar_sum(b, distance, i64)
        for edge in box.edges:
            if edge.axis == axis:
                index = scalar_sum(b, edge.start, i64)
                limit = b(arith.MaxSI(scalar_sum(b, edge.limit, i64), index))
                live = with_constant(arith.MinUI, b(arith.SubI(limit, index)), ROW_MAP_EXTENT)
                skipped = b(arith.SubI(b.constant(ROW_MAP_EXTENT, i32), b(arith.TruncI(live, type=i32))))
                start = b(arith.MaxUI(start, skipped))
        for each in box.conditions if axis != box.along else ():
            start = b(arith.Select(_holds(b, each, affine), start, b.constant(ROW_MAP_EXTENT, i32)))
        address = b(arith.SubI(address, b(arith.MulI(b(arith.ExtUI(start, type=i64)), step))))
        starts.append(start)
    page = b(arith.TruncI(with_constant(arith.ShRUI, address, ROW_MAP_PAGE_BITS), type=i32))
    steps = b(arith.TruncI(with_constant(arith.ShRUI, address, 4), type=i32))
    return [page, with_constant(arith.AndI, steps, (1 << ROW_MAP_PAGE_BITS - 4) - 1), *starts]


def _row_map(function: tt.Func, buffer: MemDesc, row_bytes: tuple[Row, ...]) -> Value:
    """A hidden argument, which the launch fills. Loads that agree on stride and box share one."""
    box = buffer.encoding.box(buffer.shape)
    box = box[::-1] if buffer.encoding.transposed else box
    parameter = Parameter(
        source="row_map", box=box, swizzle=buffer.encoding.swizzle_bytes, row_bytes=row_bytes
    )
    bits = Int(buffer.element.bits)  # TMA copies any type of one size alike
    return function.add_parameter(TensorDesc(Tile(buffer.shape, bits)), parameter)
