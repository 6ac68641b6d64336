"""Loads and stores of rectangles go to TMA, though the kernel has no descriptor for them.

A tile whose element (r, c) lies at `corner + r * stride + c` is a box of a tensor map. The map need not
know the tensor. A *row map* covers all of memory, with four axes: pages, 16-byte steps, 256 rows and 256
elements. The kernel makes the first two coordinates of an address, so one map serves any pointer.

A mask `r < limit` or `c < limit` is the map's own edge. The box starts `limit` before that edge, from an
address moved back by as much, and TMA fills what overhangs with zeros, or does not store it.

So only the stride tells one row map from another. The launch makes the map if it can compute that. If not,
the kernel copies one to a *room* in global memory that its block holds, and puts in the stride.
"""

from __future__ import annotations

import math
from collections.abc import Collection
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
from wavetile.analysis.aliases import orders_loads, storages_reached, unwritten
from wavetile.analysis.launch import LaunchProgram
from wavetile.analysis.widths import SECTOR_BYTES
from wavetile.hardware import SIMDS
from wavetile.ir import Block, Builder, Module, Op, Value
from wavetile.ir.dialects import arith, scf, tt, ttg, ttng, wt
from wavetile.ir.rewrite import blocks_in, defined_in, remove_dead, replace_uses
from wavetile.ir.types import Int, MemDesc, TensorDesc, Tile, byte_size, i32, i64
from wavetile.layout import NvmmaShared
from wavetile.passes.affine_code import scalar_sum
from wavetile.passes.context import Context
from wavetile.passes.layouts.order_accesses import warps_meet
from wavetile.passes.schedule.loads import fills_zeros, has_dots, nested_ops
from wavetile.passes.schedule.plan import FEW_STEPS, early_loads, most_steps
from wavetile.support import intervals
from wavetile.support.errors import Location
from wavetile.targets.nvidia.matrices import swizzled

LEAST_BYTES = 4096  # threads copy a smaller tile sooner than TMA starts
LEAST_STAGES = 3  # that the buffers of stores must leave room for
STRIDE_LIMIT = 1 << 40  # a tensor map's rows are fewer bytes apart than this
_ANY_STRIDE = (("constant", 2048, 2048),)  # of a map that the kernel only copies
_TOO_SHORT = "threads are done with a loop of so few steps sooner"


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
    facts, replaced = Facts(function), {}
    maps, has_written = _RowMaps(facts, context), _written_before(facts, context)
    nested = nested_ops(function)
    for block, loop in loops:
        early = early_loads(loop, facts, context)
        is_short = most_steps(loop, facts) <= FEW_STEPS and loop not in nested and module.num_warps >= SIMDS
        buffers = {
            op.src.op: op.result.type for op in loop.body.ops if isinstance(op, ttg.LocalAlloc) and op.src
        }
        longer = {_with_longer_rows(op) for op in loop.body.ops if isinstance(op, tt.Dot)}
        # A room takes microseconds to claim and give back, which pays only in a loop over tiles.
        b, unsteady = Builder(), defined_in(loop if loop in nested else function)
        for op in loop.body.ops:
            b.loc = op.loc
            if isinstance(op, tt.Load) and op in early and op in buffers:
                box = _TOO_SHORT if is_short else maps.box(op, buffers[op], unsteady, op.result in longer)
                if isinstance(box, Box):
                    row_map, indices = maps.locate(block, b, op, box, buffers[op])
                    tile = b(wt.RowLoad(row_map, indices, transposed=not box.along, type=op.result.type))
                    replaced[op.result], tile.name = tile, op.result.name
                    continue
                context.declined(op, "TMA", box)
            b.add(op)
        if loop in has_written and b.ops != loop.body.ops:
            block.ops.insert(block.ops.index(loop), ttng.FenceAsync(loc=loop.loc))
        loop.body.ops = b.ops
    replace_uses(function, replaced)
    remove_dead(function)


def store_by_tma(module: Module, context: Context) -> None:
    """In a loop over a matmul's tiles, TMA stores one tile while the next is computed."""
    function = module.kernel
    *_, outer = (op for op in (function, *function.body.ops) if op.region_fields or isinstance(op, tt.Access))
    loops = [op for op in outer.walk() if isinstance(op, scf.For) and has_dots(op)]
    if not isinstance(outer, scf.For | scf.While) or not loops:
        return
    # TMA keeps no order with the threads, so these must be all of the kernel's writes.
    stores: list[Any] = [op for op in function.walk() if not op.region_fields and orders_loads(op)]
    between = set(outer.walk()).difference(*(loop.walk() for loop in loops))
    if not stores or not all(
        isinstance(op, tt.Store) and op.ptr.type.rank == 2 and op in between for op in stores
    ):
        return
    maps = _RowMaps(facts := Facts(function), context)
    stores = [op for op in stores if not (op.slow_path and op.by_descriptor)]
    buffers = {op: _buffer(op.value.type, facts.order(op.ptr)[0]) for op in stores}
    boxes = {op: maps.box(op, buffers[op]) for op in stores}
    reasons = [box for box in boxes.values() if isinstance(box, str)]
    if not (is_passed(outer, facts, context) or _is_unordered(outer, facts)):
        reasons.append("the loop may load what it stores")
    # A producer's rings would last through a slow path too, but a kernel that writes maps has no producer.
    copies = {
        op: (not maps.claim) if loop.is_brief else LEAST_STAGES for loop in loops for op in loop.body.ops
    }
    taken = sum(n * op.result.type.nbytes for op, n in copies.items() if isinstance(op, ttg.LocalAlloc))
    if taken + sum(each.nbytes for each in set(buffers.values())) >= context.chip.shared_bytes:
        reasons.append(f"its buffer would leave the operands under {LEAST_STAGES} stages")
    if reasons:
        context.declined(next(iter(stores), outer), "TMA", reasons[0])
        return
    for block in blocks_in(outer):
        for op in block.ops[:]:
            if isinstance(op, tt.Store) and isinstance(box := boxes.get(op), Box):
                row_map, indices = maps.locate(block, b := Builder(loc=op.loc), op, box, buffers[op])
                b.add(wt.RowStore(row_map, op.value, indices, not box.along))
                block.ops[block.ops.index(op) : block.ops.index(op) + 1] = b.ops
    remove_dead(function)


def _is_unordered(loop: Op, facts: Facts) -> bool:
    """Whether each step ends by storing through descriptors, to where no analysis can follow.

    If the warps never meet, the next step's loads could only race with those stores. Triton does not wait.
    """
    ops: list[Any] = [op for op in loop.walk() if not op.region_fields and not getattr(op, "slow_path", 0)]
    last = max((i for i, op in enumerate(ops) if op.is_load), default=0)
    return not any(isinstance(op, wt.Order) or warps_meet(op) for op in loop.walk()) and all(
        i > last and isinstance(op, tt.Store) and op.by_descriptor and not storages_reached(op, facts)
        for i, op in enumerate(ops)
        if orders_loads(op)
    )


def _buffer(tile: Tile, along: int) -> MemDesc:
    return MemDesc(tile.shape, tile.element, swizzled(tile, along))


def _with_longer_rows(dot: tt.Dot) -> Value | None:
    """The tile in the buffer that A is read from; or B's, if its rows are longer."""
    a, b = (v.op.buffer.op if isinstance(v.op, ttg.LocalLoad) else None for v in (dot.a, dot.b))
    if not isinstance(a, ttg.LocalAlloc):
        return None
    types = {op.src: op.result.type for op in (a, b) if isinstance(op, ttg.LocalAlloc)}
    return max(types, key=lambda tile: types[tile].shape[not getattr(types[tile].encoding, "transposed", 0)])


def is_passed(op: Op, facts: Facts, context: Context) -> bool:
    """Whether `op` is a loop whose writes reach none of its loads."""
    loads = [inner for inner in op.walk() if inner.is_load]
    return isinstance(op, scf.For) and unwritten(op, facts, context.apart).issuperset(loads)


def may_stop(function: tt.Func) -> bool:
    """Whether a thread can leave before the end, by failing an assertion."""
    return any(
        isinstance(op, wt.Trap) or (isinstance(op, wt.Report) and not op.only_warn) for op in function.walk()
    )


def _written_before(facts: Facts, context: Context) -> set[Op]:
    """The ops that may load what the kernel has written. TMA sees that only after a fence."""
    ops = facts.function.body.ops
    for i, outer in enumerate(ops[:-1]):
        if any(map(orders_loads, outer.walk())):
            return {op for later in ops[i + is_passed(outer, facts, context) :] for op in later.walk()}
    return set()


class _RowMaps:
    def __init__(self, facts: Facts, context: Context) -> None:
        self.facts, self.context, self.function = facts, context, facts.function
        self.affine, self.program = Affine(facts), LaunchProgram(facts)
        self.claim = next((op for op in self.function.body.ops if isinstance(op, wt.ClaimMaps)), None)

    def box(
        self, access: Any, buffer: MemDesc, unsteady: Collection[Value] = (), is_longer: bool = False
    ) -> Box | str:
        """What TMA would copy, or the reason why it cannot. A stride may not depend on `unsteady` values."""
        facts, size = self.facts, byte_size(buffer.element)
        if not isinstance(buffer.encoding, NvmmaShared) or buffer.rank != 2:
            return "its buffer is not laid out for warpgroups"
        if max(buffer.shape) > ROW_MAP_EXTENT or buffer.size * size < LEAST_BYTES:
            return f"the tile is under {LEAST_BYTES} bytes, or a side is over {ROW_MAP_EXTENT}"
        if access.is_load and not fills_zeros(access):
            return "masked elements are not zeros"
        box = _box(access, 0 if buffer.encoding.transposed else 1, self.affine)
        if isinstance(box, str):
            return box
        if facts.access_width(access, box.along).elements * size < 16:
            return "its rows are not known to start and end on multiples of 16 bytes"
        if not box.row_bytes or not intervals.contains((0, STRIDE_LIMIT - 1), span(box.row_bytes, facts)):
            return "its stride may be negative, or too long"
        if self.program.computing(box.row_bytes) is None:
            is_steady = not any(x in unsteady for term in box.row_bytes for x in term.factors)
            # A thread that left would never give its room back.
            may_write = self.context.options.writes_maps and not may_stop(self.function)
            return box if is_steady and may_write else "its stride is not known at the launch"
        # TMA takes twice as long over rows that start inside a sector. Threads would be the limit
        # themselves if they copied both operands. So they take the one whose rows are longer.
        multiples = (t.scale * math.prod(facts.divisibility(x)[0] for x in t.factors) for t in box.row_bytes)
        if is_longer and any(multiple % SECTOR_BYTES for multiple in multiples):
            return "its rows straddle sectors, which threads read in fewer requests"
        return box

    def locate(
        self, block: Block, b: Builder, access: Op, box: Box, buffer: MemDesc
    ) -> tuple[Value, list[Value]]:
        """The row map, and the coordinates in it. If the kernel writes the map, it does so in `block`."""
        steps = self.program.computing(box.row_bytes)
        row_map = _row_map(self.function, buffer, steps or _ANY_STRIDE)
        row_map = row_map if steps else self.restrided(block, row_map, box.row_bytes, b.loc)
        details = {"op": access.name, "vector_bits": 128, "element_bits": buffer.element.bits, "count": 1}
        message = f"TMA {'fetches' if access.is_load else 'stores'} the whole tile"
        self.context.note("access", access.loc, message, **details)
        return row_map, _coordinates(b, box, byte_size(buffer.element), self.affine)

    def restrided(self, block: Block, row_map: Value, row_bytes: Terms, loc: Location | None) -> Value:
        """As soon as the stride is known."""
        if self.claim is None:
            self.claim, (*ops, end) = wt.ClaimMaps(0, loc=loc), self.function.body.ops
            self.function.body.ops = [self.claim, *ops, wt.ReleaseMaps(self.claim.result, loc=loc), end]
        b, needed = Builder(loc=loc), {self.claim, *(x.op for term in row_bytes for x in term.factors)}
        written = b(wt.Restride(row_map, scalar_sum(b, row_bytes, i64), self.claim.result, self.claim.count))
        self.claim.count += 1
        at = max((i + 1 for i, op in enumerate(block.ops) if op in needed), default=0)
        block.ops[at:at] = b.ops
        return written


def _box(access: Any, along: int, affine: Affine) -> Box | str:
    address, terms, mask = affine.form(access.ptr), Terms(), list(conjuncts(access.mask))
    for term in address.terms:
        if term.tile and isinstance(op := term.tile.op, arith.RemUI) and op.wrap_around and access.is_load:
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
    row_bytes = times(across, number(byte_size(access.ptr.type.scalar.pointee)))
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
