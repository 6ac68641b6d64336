"""Recognising a load of whole rows, which the copy engine can do though the kernel has no descriptor.

An unmasked tile whose element (r, c) lies at `corner + r * stride + c` is a box of a tensor map. The map
need not know the tensor: it covers all of memory, as pages of 2^30 bytes, rows `stride` apart, and
elements. So one map serves any pointer, and the kernel makes coordinates of the corner's address.
"""

from __future__ import annotations

from typing import NamedTuple

from ...analysis import Facts
from ...base.binary import ROW_MAP_ORIGIN, ROW_MAP_PAGE_BITS
from ...ir import Builder, Value
from ...ir.dialects import arith, tt
from ...ir.dialects.arith import constant_of
from ...ir.types import Tile, byte_size, i32, i64


class Stride(NamedTuple):
    """`factor` elements, times an argument of the kernel if there is one."""

    factor: int
    argument: Value | None = None


Strides = tuple[Stride, ...]  # one for each axis
_STILL = Stride(0)


def row_stride(load: tt.Load, axis: int, facts: Facts) -> Stride | None:
    """The distance between rows, if `load` reads unmasked, aligned rows that run along `axis`."""
    tile = load.result.type
    if (
        load.mask
        or load.is_volatile
        or facts.access_width(load, axis).elements * byte_size(tile.element) < 16
    ):
        return None
    strides = _strides(load.ptr, facts)
    if strides is None or strides[axis] != Stride(1) or not 0 < strides[1 - axis].factor < 1 << 31:
        return None
    return strides[1 - axis]


def _strides(value: Value, facts: Facts) -> Strides | None:
    """How a tile grows along each axis, if it is a sum of such steps and nothing in it wraps."""
    op, rank = value.op, value.type.rank
    if isinstance(op, tt.Splat) or constant_of(value) is not None:
        return (_STILL,) * rank
    if isinstance(op, tt.MakeRange):
        return (Stride(1),)
    if not isinstance(op, tt.View | arith.ExtSI | tt.AddPtr | arith.AddI | arith.MulI):
        return None
    if isinstance(op, arith.Binary) and facts.wraps(op):
        return None
    parts = [_strides(operand, facts) for operand in op.operands]
    if (first := parts[0]) is None or (last := parts[-1]) is None:
        return None
    match op:
        case arith.ExtSI():
            return first
        case tt.ExpandDims(_, axis):
            return (*first[:axis], _STILL, *first[axis:])
        case tt.Broadcast(source):
            return tuple(_STILL if n == 1 else step for step, n in zip(first, source.type.shape, strict=True))
        case tt.AddPtr() | arith.AddI() if all(_STILL in pair for pair in zip(first, last, strict=True)):
            return tuple(b if a == _STILL else a for a, b in zip(first, last, strict=True))
        case arith.MulI(lhs, rhs):
            return _scaled(first, rhs, op.result, facts) or _scaled(last, lhs, op.result, facts)
    return None


def _scaled(strides: Strides, by: Value, product: Value, facts: Facts) -> Strides | None:
    if (factor := constant_of(by)) is not None:
        return tuple(Stride(step.factor * factor, step.argument) for step in strides)
    scalar = by.op.src if isinstance(by.op, tt.Splat) else None
    if scalar and isinstance(scalar.op, arith.ExtSI):
        scalar = scalar.op.src
    if scalar not in facts.function.body.args or scalar.type is not i32 or any(s.argument for s in strides):
        return None
    other = next(operand for operand in product.op.operands if operand is not by)
    if facts.range(scalar)[0] < 0 and min(facts.range(product)[0], facts.range(other)[0]) < 0:
        return None  # a map's strides cannot be negative
    return tuple(Stride(step.factor, scalar) if step.factor else step for step in strides)


def coordinates(b: Builder, pointers: Value) -> list[Value]:
    """The page, row and element at which a row map has the first element of `pointers`."""

    def corner(value: Value) -> Value:
        op = value.op
        if not isinstance(value.type, Tile):
            return value
        if isinstance(op, tt.MakeRange | arith.Constant):
            return b.constant(op.start if isinstance(op, tt.MakeRange) else op.value, value.type.element)
        if isinstance(op, tt.View):
            return corner(op.src)
        return b(type(op)(*map(corner, op.operands), type=value.type.element))

    address = b(arith.SubI(b(tt.PtrToInt(corner(pointers), type=i64)), b.constant(ROW_MAP_ORIGIN, i64)))
    page = b(arith.TruncI(b(arith.ShRUI(address, b.constant(ROW_MAP_PAGE_BITS, i64))), type=i32))
    byte = b(arith.AndI(b(arith.TruncI(address, type=i32)), b.constant((1 << ROW_MAP_PAGE_BITS) - 1, i32)))
    size = b.constant(byte_size(pointers.type.element.pointee), i32)
    return [page, b.constant(0, i32), b(arith.DivUI(byte, size))]
