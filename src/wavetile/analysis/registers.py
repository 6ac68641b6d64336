"""The one model of a thread's registers: how many there are for tiles, and how many the tiles take.

A block's warps share a unit's files of registers, so more warps do not always bring more room. Only *data*
counts: what was loaded or multiplied. Indices and masks are recomputed where they are used.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from wavetile.hardware import REGISTER_FILE, SIMDS, Chip
from wavetile.ir import Block, Op, Value
from wavetile.ir.dialects import scf, tt
from wavetile.ir.rewrite import defined_in
from wavetile.ir.types import Float, Pointer, Tile, byte_size, i1

_OVERHEAD = 24  # registers for addresses, masks and temporaries
_DOT_OVERHEAD = 55  # the same, with the operands of dots
_MOST_AHEAD = 128  # registers of loads in flight


def tile_registers(chip: Chip, warps: int, has_dots: bool = True, blocks: int = 1) -> int:
    """What tiles may take of a thread's registers, if a unit is to hold that many blocks."""
    return chip.registers_allowed(warps * blocks) - (_DOT_OVERHEAD if has_dots else _OVERHEAD)


def resident_warps(chip: Chip, held: float) -> int:
    """How many warps a unit has room for, if each thread holds that many registers of tiles, and no dots."""
    return SIMDS * min(int(REGISTER_FILE // (held + _OVERHEAD)), chip.warps_per_simd)


def registers(tile: Tile) -> int:
    """What a tile that has a layout takes in each thread."""
    return tile.layout.registers * byte_size(tile.element) // 4


def dot_registers(dots: Iterable[Any]) -> int:
    """What their results take in each thread, without the columns that are padding."""
    return sum(registers(dot.result.type) * dot.extents[1] // dot.result.type.shape[-1] for dot in dots)


def spare_registers(chip: Chip, warps: int, loop: scf.For) -> int:
    """What a loop, whose tiles have layouts, may fill with loads for its later iterations."""
    held = sum(registers(op.result.type) for op in loop.body.ops if isinstance(op, tt.Dot))
    return min(tile_registers(chip, warps) - held, _MOST_AHEAD)


def data_registers(ops: Iterable[Op]) -> dict[Value, float]:
    """What each tile of data takes in a whole block, before there are layouts."""
    sizes: dict[Value, float] = {}
    loaded: set[Value] = set()
    for op in ops:
        if isinstance(op, tt.Load | tt.Dot | scf.For | scf.If) or not loaded.isdisjoint(op.operands):
            values = [*op.results, *getattr(op, "carried", ())]
            if isinstance(op, scf.For):  # a tile of pointers that it carries becomes a scalar
                values = [value for value in values if not isinstance(value.type.scalar, Pointer)]
            loaded.update(values)
            for value in values:
                if isinstance(value.type, Tile) and value.type.element is not i1:
                    is_copy = isinstance(op, tt.Splat | tt.Broadcast)
                    sizes[value] = 0 if is_copy else value.type.size * value.type.element.bits / 32
    return sizes


def peak_registers(block: Block, sizes: Mapping[Value, float], live_after: Iterable[Value] = ()) -> float:
    """The most that the tiles in `sizes` take at one time."""
    live = set(live_after)
    peak = 0.0
    for op in reversed(block.ops):
        # A tile that only passes from one elementwise op to the next op need never be whole.
        if not op.elementwise or not op.pure:
            peak = max(peak, sum(sizes[value] for value in live))
        live.difference_update(op.results)
        if isinstance(op, scf.For | scf.If):
            peak = max(peak, *(peak_registers(inner, sizes, live) for inner in op.blocks))
            inside = defined_in(op)
            live.update(v for inner in op.walk() for v in inner.operands if v in sizes and v not in inside)
        live.update(operand for operand in op.operands if operand in sizes)
    return peak


def accumulator_registers(function: Op, scales: Mapping[Value, float] | None = None) -> float:
    """What the results of dots, and the floats that loops carry, take at one time in a whole block.

    Operands lie in shared memory. `scales` says by how much some tiles are to grow.
    """

    def size(value: Value) -> float:
        is_data = isinstance(value.op, tt.Dot) or isinstance(value.type.scalar, Float)
        whole = value.type.size * value.type.scalar.bits / 32 if is_data and value.type.shape else 0
        return whole * (scales or {}).get(value, 1)

    dots = [op for op in function.walk() if isinstance(op, tt.Dot)]
    held = max((size(dot.result) for dot in dots), default=0)
    for loop in (op for op in function.walk() if isinstance(op, scf.For)):
        kept = loop.body.terminator.values
        passing = [size(op.result) for op in loop.body.ops if op in dots and op.result not in kept]
        held = max(held, sum(map(size, loop.carried)) + max(passing, default=0))
    return held
