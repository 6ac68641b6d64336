"""Dot operands go through a buffer of their own in shared memory.

    %a = tt.load ...                                %a = tt.load ...
    %t = tt.trans %a                     becomes    %m = ttg.local_alloc %a
    %o = ttg.convert_layout %t -> dot_op            %t = ttg.memdesc_trans %m
                                                    %o = ttg.local_load %t -> dot_op

A conversion would use scratch, and be over at once. A buffer can be filled ahead of time by the
pipeliner, be read by several dots, and be transposed for free. Whatever else wants such a tile in another
layout reads the buffer too, and so does a loop of dots that converts any other tile that it loads.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from wavetile.analysis import Facts
from wavetile.analysis.registers import registers, spare_registers, tile_registers
from wavetile.analysis.widths import VECTOR_BYTES
from wavetile.hardware import SIMDS
from wavetile.ir import Module, Op, Value
from wavetile.ir.dialects import scf, tt, ttg
from wavetile.ir.rewrite import Rules, blocks_in, remove_dead
from wavetile.ir.types import MemDesc, Tile, byte_size
from wavetile.layout import (
    DotOperand,
    Layout,
    SharedEncoding,
    SharedLinear,
    ThroughShared,
    gf2,
    plan_conversion,
    swizzle_for,
)
from wavetile.passes.context import Context
from wavetile.passes.layouts.layout_rules import inverse
from wavetile.passes.layouts.tile_flow import operand_conversions

from .address_slice import free_values
from .loads import has_dots
from .plan import early_loads

_View = tuple[Value, tuple[int, ...]]


class Reader(NamedTuple):
    """A dot's operand, or another tile that is read from a buffer: `order`'s transpose of what that holds."""

    tile: Tile
    order: tuple[int, ...]

    @property
    def layout(self) -> Layout:
        """What it reads, in the buffer's own axes."""
        return self.tile.layout.permuted(inverse(self.order))

    @property
    def is_operand(self) -> bool:
        return isinstance(self.tile.encoding, DotOperand)

    @property
    def k_axis(self) -> int:
        return self.order[self.tile.encoding.k_axis]


def stage_operands(module: Module, context: Context) -> None:
    function = module.kernel
    conversions = {op: behind_views(op) for op in operand_conversions(function) if _is_staged(op, context)}
    if not conversions or context.stage_limit == 0:
        return
    facts = Facts(function)
    if not context.chip.mfma_version:  # on AMD, it has not been counted
        conversions |= _other_readers(
            function, {source for source, _ in conversions.values()}, facts, context
        )
    readers: dict[Value, list[Reader]] = defaultdict(list)
    for conversion, (source, order) in conversions.items():
        readers[source].append(Reader(conversion.result.type, order))
    buffers = {source: _buffer(source, found, facts, context) for source, found in readers.items()}

    # A buffer is filled as soon as its tile exists, so that the tile's registers are free again.
    for block in blocks_in(function):
        ops: list[Op] = [buffers[arg] for arg in block.args if arg in buffers]
        for op in block.ops:
            ops += [op, *(buffers[result] for result in op.results if result in buffers)]
        block.ops = ops

    rules = Rules()

    @rules.rule(ttg.ConvertLayout)
    def read_buffer(op: ttg.ConvertLayout) -> Op | None:
        if op not in conversions:
            return None
        source, order = conversions[op]
        return ttg.LocalLoad(_transposed(buffers[source].result, order), type=op.result.type)

    rules.apply(function)
    _read_late(function, tile_registers(context.chip, module.num_warps))
    remove_dead(function)
    if context.chip.mfma_version:
        for loop in [op for op in function.walk() if isinstance(op, scf.For)]:
            _take_turns(loop, module.num_warps, context)


def _other_readers(
    function: tt.Func, buffered: set[Value], facts: Facts, context: Context
) -> dict[ttg.ConvertLayout, _View]:
    """Conversions that need not write their tile to shared memory: it has a buffer, or can have a ring."""
    found = {}
    loops = {op.body: op for op in function.walk() if isinstance(op, scf.For) and has_dots(op)}
    early = cache(lambda block: early_loads(loops[block], facts, context) if block in loops else [])
    for block in blocks_in(function):
        for op in (op for op in block.ops if isinstance(op, ttg.ConvertLayout)):
            source, order = behind_views(op)
            tile, maker = source.type, source.op
            if maker and maker in block.ops and tile.rank == 2 and tile.element.bits <= 32:
                is_there = source in buffered or (maker.is_load and maker in early(block))
                if is_there and _is_staged(op, context):
                    found[op] = source, order
    return found


def _read_late(function: tt.Func, room: int) -> None:
    """An operand that would be spilled while it waits for a loop's dot stays in its buffer until then."""
    for block in blocks_in(function):
        for dot in [op for op in block.ops if isinstance(op, tt.Dot)]:
            for side in ("a", "b"):
                read = getattr(dot, side).op
                is_early = isinstance(read, ttg.LocalLoad) and read not in block.ops
                if is_early and registers(read.result.type) > room:
                    block.ops.insert(block.ops.index(dot), late := read.clone({}))
                    setattr(dot, side, late.result)


def _take_turns(loop: scf.For, warps: int, context: Context) -> None:
    """If buffers would leave a wave alone on its SIMD, a later dot's is filled once an earlier's is free."""
    ops = loop.body.ops
    fills = [op for op in ops if isinstance(op, ttg.LocalAlloc)]
    blocks = context.chip.resident_blocks(warps, 0, sum(op.result.type.nbytes for op in fills))
    spare, dots = spare_registers(context.chip, warps, loop), [op for op in ops if isinstance(op, tt.Dot)]
    for fill in fills if blocks * warps <= SIMDS else ():
        reader = next(op for op in ops if fill.result in free_values(op))
        passed = [op for op in ops[ops.index(fill) : ops.index(reader)] if op in dots]
        if passed and fill.src and registers(fill.src.type) <= spare:
            spare -= registers(fill.src.type)
            ops.remove(fill)
            ops.insert(ops.index(passed[-1]) + 1, fill)


def _transposed(buffer: Value, order: tuple[int, ...]) -> Value:
    if order == tuple(sorted(order)):
        return buffer
    type = buffer.type
    layout = type.encoding.layout(type.shape).permuted(order)
    encoding = SharedLinear.of(layout, type.encoding.byte_alignment)
    view = MemDesc(layout.shape, type.element, encoding, type.mutable)
    return ttg.MemDescTrans(buffer, order, type=view).result


def behind_views(op: Op) -> _View:
    """The tile behind a conversion and its transposes, and the order in which the operand has its axes."""
    value, order = op.operands[0], tuple(range(op.result.type.rank))
    while isinstance(value.op, tt.Trans | ttg.ConvertLayout):
        if isinstance(value.op, tt.Trans):
            order = tuple(value.op.order[axis] for axis in order)
        value = value.op.src
    return value, order


def _is_staged(op: ttg.ConvertLayout, context: Context) -> bool:
    source, to = op.src.type, op.result.type
    if source.element.bits < 8:
        return False
    if (load := behind_views(op)[0].op) and load.is_load:
        return not source.layout.same_threads(to.layout)
    plan = plan_conversion(
        source.layout, to.layout, source.element.bits, context.target.banks, context.budget
    )
    return isinstance(plan, ThroughShared)


def _buffer(source: Value, readers: list[Reader], facts: Facts, context: Context) -> ttg.LocalAlloc:
    tile, target = source.type, context.target
    encoding: SharedEncoding | None = target.operand_encoding(source, readers, facts)
    if encoding is None:
        layouts = [
            reader.layout if reader.is_operand else in_vectors(reader.layout, tile) for reader in readers
        ]
        encoding = SharedLinear.of(swizzle_for(tile.layout, layouts, tile.element.bits, target.banks))
    loc = source.op.loc if source.op else None
    alloc = ttg.LocalAlloc(source, type=MemDesc(tile.shape, tile.element, encoding), loc=loc)
    alloc.result.name = source.name
    return alloc


def in_vectors(reader: Layout, written: Tile) -> Layout:
    """`reader`, as if it read whole vectors. A swizzle for that leaves them whole for the copies."""
    axis = written.layout.order()[0]
    count = min(written.shape[axis], VECTOR_BYTES // byte_size(written.element))
    inside = count - 1 << reader.axis_shift(axis)
    coarse = reader.mapped(reader.shape, lambda element: element & ~inside)
    return Layout(reader.shape, (*gf2.bits(inside), *coarse.reg), coarse.lane, coarse.warp)
