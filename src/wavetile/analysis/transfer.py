"""What is known of an op's result, given what is known of its operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, reduce
from typing import Any, NamedTuple

from wavetile.ir import Op
from wavetile.ir.dialects import amdg, arith, tt, ttg
from wavetile.ir.types import Index, Int, Pointer, Type, byte_size
from wavetile.support import intervals
from wavetile.support.intervals import Interval

from . import axes
from .axes import ANY, Axis, power_of_two_in

Axes = tuple[Axis, ...]


class Known(NamedTuple):
    range: Interval  # of an integer; for other types it says nothing
    axes: Axes  # a scalar has one

    @property
    def constant(self) -> int | None:
        return self.range[0] if self.range[0] == self.range[1] else None


@cache
def is_integer(type: Type) -> bool:
    return isinstance(type.scalar, Int | Index)


@cache
def unit_of(type: Type) -> int:
    """The step between neighbours that count up."""
    pointee = type.scalar.pointee if isinstance(type.scalar, Pointer) else None
    return byte_size(pointee) if hasattr(pointee, "bits") else 1


@cache
def unknown(type: Type) -> Known:
    bits = type.scalar.bits if is_integer(type) else 64
    return Known(intervals.whole(bits), (Axis(),) * max(type.rank, 1))


@lru_cache(1024)
def exactly(number: int, type: Type) -> Known:
    return Known((number, number), tuple(Axis(1, power_of_two_in(number), n) for n in type.shape or (1,)))


def either(a: Known, b: Known, type: Type) -> Known:
    if a == b:
        return a
    unit = unit_of(type)
    merged = tuple(axes.either(x, y, unit) for x, y in zip(a.axes, b.axes, strict=True))
    return Known(intervals.hull(a.range, b.range), merged)


def every(known: Known, type: Type) -> int:
    """What divides every element."""
    return max(axis.every(unit_of(type)) for axis in known.axes)


_INTERVAL_RULES = {f"arith.{name}": name for name in intervals.RULES}
_ON_BOOLEANS = frozenset(("andi", "ori", "xori", "eq", "ne", "ult", "ule", "ugt", "uge", "extsi", "extui"))


def interval_rule(op: Op) -> str | None:
    """The op's entry in `intervals.RULES`, if it has one."""
    name = op.predicate if type(op) is arith.CmpI else _INTERVAL_RULES.get(op.name)
    if name not in intervals.RULES or not is_integer(source := op.operands[0].type):
        return None
    return name if source.scalar.bits > 1 or name in _ON_BOOLEANS else None


def transfer(op: Op, operands: Sequence[Known]) -> tuple[Known, bool]:
    """What is known of each result, and whether the op may wrap."""
    type = op.results[0].type
    if name := interval_rule(op):
        widths = op.operands[0].type.scalar.bits, type.scalar.bits
        return _arithmetic(name, operands[0], operands[-1], *widths, op.no_wrap)
    if rule := _RULES.get(op.__class__):
        return rule(op, *operands), False
    if op.elementwise and type.shape and (op.pure or (isinstance(op, tt.Load) and not op.is_volatile)):
        tiles = [known.axes for known, v in zip(operands, op.operands, strict=True) if v.type.shape]
        return _equal_where_operands_are(type, *tiles), True
    return unknown(type), True


@lru_cache(1024)
def _equal_where_operands_are(type: Type, *tiles: Axes) -> Known:
    equal = tuple(Axis(1, 1, min(a.constancy for a in along)) for along in zip(*tiles, strict=True))
    return Known(unknown(type).range, equal or unknown(type).axes)


@lru_cache(4096)  # each pass analyses much the same code afresh
def _arithmetic(
    name: str, a: Known, b: Known, operand_bits: int, bits: int, no_wrap: bool
) -> tuple[Known, bool]:
    exact = intervals.RULES[name](a.range, b.range, operand_bits)
    fits = intervals.contains(intervals.whole(bits), exact)
    wraps = not (fits or no_wrap or (name == "addi" and (_fills_low_bits(a, b) or _fills_low_bits(b, a))))
    if not fits:
        whole = intervals.whole(bits)
        exact = intervals.reinterpret(exact, bits) if wraps else intervals.intersect(whole, exact)
    along = _arithmetic_axes(name, a, b, bits)
    if wraps and bits < 64:
        along = [axis.cut(min(axis.aligned, 1 << bits - 1)) for axis in along]
    return Known(exact, tuple(along)), wraps


def _fills_low_bits(small: Known, multiple: Known) -> bool:
    """As `arange(64)` does of `page * 64`: their sum has no carry, so it cannot wrap."""
    return small.range[0] >= 0 and small.range[1] < max(axis.every() for axis in multiple.axes)


def _arithmetic_axes(name: str, a: Known, b: Known, bits: int) -> Sequence[Axis]:
    pairs = zip(a.axes, b.axes, strict=True)
    floors = a.range[0] >= 0 or name.endswith("ui")
    match name, b.constant:
        case "addi", _:
            return [axes.add(x, y) for x, y in pairs]
        case ("muli" | "divsi" | "divui", 1) | ("shli" | "shrsi" | "shrui", 0) | ("extsi" | "trunci", _):
            return a.axes
        case "muli", _:
            return b.axes if a.constant == 1 else [axes.multiply(x, y) for x, y in pairs]
        case "subi", _:
            return [axes.subtract(x, y) for x, y in pairs]
        case "slt" | "ult" | "sge" | "uge", _:
            return [axes.less(x, y, a.constant) for x, y in pairs]
        case "sgt" | "ugt" | "sle" | "ule", bound:
            return [axes.less(y, x, bound) for x, y in pairs]
        case "divsi" | "divui", divisor:
            return [axes.divide(x, y, floors, divisor) for x, y in pairs]
        case "remsi" | "remui", _:
            return [axes.remainder(x, y, floors) for x, y in pairs]
        case "shli", _ if intervals.contains((0, bits - 1), b.range):
            return [axes.multiply(x, Axis(1, 1 << b.range[0], y.constancy)) for x, y in pairs]
        case "shli", _:
            return [Axis(1, x.every(), min(x.constancy, y.constancy)) for x, y in pairs]
        case "shrsi" | "shrui", int(shift) if 0 < shift < bits:
            return [axes.divide(x, Axis(1, 1 << shift, y.constancy), True, 1 << shift) for x, y in pairs]
        case "andi", None:
            return [axes.bit_and(y, x, a.constant) for x, y in pairs]
        case "andi", mask:
            return [axes.bit_and(x, y, mask) for x, y in pairs]
        case "ori" | "xori", _:
            return [axes.bit_or(x, y) for x, y in pairs]
        case "extui", _:  # -1 and 0 are no longer neighbours
            return a.axes if a.range[0] >= 0 else [x.cut(x.aligned) for x in a.axes]
        case "minsi" | "maxsi" | "minui" | "maxui", _:
            # Two sides that count up together keep their order, unless one passes the point of wrapping.
            if (bits < 64 and name.endswith("si")) or min(a.range[0], b.range[0]) >= 0:
                return [axes.either(x, y) for x, y in pairs]
            return [axes.either(x.cut(x.aligned), y.cut(y.aligned)) for x, y in pairs]
    return [Axis(1, 1, min(x.constancy, y.constancy)) for x, y in pairs]


_RULES: dict[type[Op], Callable[..., Known]] = {}


def _rule(*classes: type[Op]) -> Callable[[Callable[..., Known]], Callable[..., Known]]:
    def register(rule: Callable[..., Known]) -> Callable[..., Known]:
        _RULES.update(dict.fromkeys(classes, rule))
        return rule

    return register


@_rule(arith.Constant)
def _constant(op: arith.Constant) -> Known:
    type = op.result.type
    if not isinstance(op.value, tuple):
        if is_integer(type):
            return exactly(int(op.value), type)
        return Known(unknown(type).range, tuple(Axis(1, 1, n) for n in type.shape or (1,)))
    if not is_integer(type):
        return unknown(type)
    return _scattered((min(op.value), max(op.value)), power_of_two_in(math.gcd(*op.value)), type)


def _scattered(range: Interval, divisibility: int, type: Type) -> Known:
    """Elements in no known order."""
    return Known(range, (Axis(1, divisibility),) * max(type.rank, 1))


@_rule(tt.MakeRange)
def _make_range(op: tt.MakeRange) -> Known:
    length = power_of_two_in(op.end - op.start)
    start = power_of_two_in(op.start if length == op.end - op.start else op.start | length)
    return Known((op.start, op.end - 1), (Axis(length, start, 1, length),))


@_rule(tt.ProgramId)
def _program_id(op: Op) -> Known:
    return Known((0, 2**31 - 2), (Axis(),))


@_rule(tt.NumPrograms)
def _num_programs(op: Op) -> Known:
    return Known((1, 2**31 - 1), (Axis(),))


@_rule(tt.Histogram)
def _histogram(op: tt.Histogram, *_: Known) -> Known:
    return _scattered((0, op.src.type.size), 1, op.result.type)


@_rule(tt.Splat)
def _splat(op: tt.Splat, src: Known) -> Known:
    return Known(src.range, tuple(Axis(1, src.axes[0].divisibility, n) for n in op.result.type.shape))


@_rule(tt.Broadcast)
def _broadcast(op: tt.Broadcast, src: Known) -> Known:
    lengths = zip(src.axes, op.src.type.shape, op.result.type.shape, strict=True)
    return Known(
        src.range, tuple(a if old == new else Axis(1, a.divisibility, new) for a, old, new in lengths)
    )


@_rule(tt.ExpandDims)
def _expand_dims(op: tt.ExpandDims, src: Known) -> Known:
    new = Axis(1, every(src, op.src.type))
    return Known(src.range, (*src.axes[: op.axis], new, *src.axes[op.axis :]))


@_rule(tt.Trans)
def _trans(op: tt.Trans, src: Known) -> Known:
    return Known(src.range, tuple(src.axes[axis] for axis in op.order))


@_rule(ttg.ConvertLayout)
def _convert_layout(op: Op, src: Known) -> Known:
    return src


@_rule(tt.Reshape)
def _reshape(op: tt.Reshape, src: Known) -> Known:
    """A new axis inherits from the old one whose neighbours lie equally far apart in row-major order."""
    old, new = op.src.type, op.result.type
    result = _scattered(src.range, every(src, old), new)
    if op.allow_reorder or power_of_two_in(old.size) != old.size:
        return result
    by_stride = {math.prod(old.shape[n + 1 :]): a for n, a in enumerate(src.axes) if old.shape[n] > 1}
    along = list(result.axes)
    for n, length in enumerate(new.shape):
        if length > 1 and (a := by_stride.get(apart := math.prod(new.shape[n + 1 :]))):
            same, further = a.constancy, min((each for each in by_stride if each > apart), default=0)
            if apart * same == further:  # it is constant all along the old axis, and so on along the next
                same *= by_stride[further].constancy
            a = a.cut(length, unit_of(old))
            along[n] = a._replace(constancy=min(same, length), apparent=min(a.apparent, length))
    return Known(src.range, tuple(along))


@_rule(tt.Unsplat, tt.Gather, amdg.ExtractSlice)
def _some_elements(op: Any, src: Known, *_: Known) -> Known:
    return _scattered(src.range, every(src, op.src.type), op.result.type)


@_rule(tt.Split)
def _split(op: tt.Split, src: Known) -> Known:
    return Known(src.range, src.axes[:-1] or (Axis(1, every(src, op.src.type)),))


@_rule(tt.Join, tt.Cat)
def _join(op: tt.Join | tt.Cat, lhs: Known, rhs: Known) -> Known:
    both = either(lhs, rhs, op.lhs.type)
    scattered = _scattered(both.range, every(both, op.lhs.type), op.result.type)
    if isinstance(op, tt.Cat) or not op.lhs.type.shape:
        return scattered
    return Known(both.range, (*both.axes, scattered.axes[0]))


@_rule(tt.AddPtr)
def _add_pointer(op: tt.AddPtr, ptr: Known, offset: Known) -> Known:
    unit = unit_of(op.ptr.type)
    return Known(ptr.range, tuple(axes.add(p, o, unit) for p, o in zip(ptr.axes, offset.axes, strict=True)))


@_rule(tt.Bitcast, tt.IntToPtr, tt.PtrToInt, arith.Bitcast)
def _same_bits(op: arith.Cast, src: Known) -> Known:
    old, new = op.src.type, op.result.type
    if old.scalar is new.scalar:
        return src
    if not all(t.scalar.bits == 64 and isinstance(t.scalar, Int | Pointer) for t in (old, new)):
        along = tuple(Axis(1, 1, a.constancy) for a in src.axes)
    elif unit_of(old) == unit_of(new):
        along = src.axes
    else:
        along = tuple(Axis(1, a.every(unit_of(old)), a.constancy, min(a.apparent, 1)) for a in src.axes)
    return Known(unknown(new).range, along)


@_rule(arith.Select)
def _select(op: arith.Select, condition: Known, a: Known, b: Known) -> Known:
    if condition.constant is not None:
        return a if condition.constant else b
    choices = [axis.constancy for axis in condition.axes] if op.condition.type.shape else [ANY] * len(a.axes)
    unit = unit_of(op.result.type)
    along = tuple(axes.either(x, y, unit, n) for x, y, n in zip(a.axes, b.axes, choices, strict=True))
    return Known(intervals.hull(a.range, b.range), along)


def with_hints(known: Known, type: Type, owner: Op | tt.Argument) -> Known:
    """Add what the attributes of an op or an argument promise."""
    if owner.range:
        known = known._replace(range=intervals.intersect(known.range, owner.range))
    if not has_hints(owner.attrs):
        return known
    return _hinted(known, type, *(hint_of(owner.attrs, name, max(type.rank, 1)) for name in HINTS))


@lru_cache(1024)
def _hinted(known: Known, type: Type, *hints: tuple[int, ...]) -> Known:
    along = [
        axes.hinted(axis, length, unit_of(type), *promised)
        for axis, length, *promised in zip(known.axes, type.shape or (1,), *hints, strict=True)
    ]
    if any(axis.apparent for axis in along):  # users write (16, 16) and mean the start of each row
        along = [
            new if new.apparent else new._replace(divisibility=old.divisibility)
            for old, new in zip(known.axes, along, strict=True)
        ]
    return Known(known.range, tuple(along))


HINTS = ("tt.contiguity", "tt.divisibility", "tt.constancy")


def has_hints(attrs: dict[str, Any]) -> bool:
    return not attrs.keys().isdisjoint(HINTS)


def hint_of(attrs: dict[str, Any], name: str, rank: int) -> tuple[int, ...]:
    """One power of two for each axis. A hint of the wrong rank says nothing."""
    if (hint := attrs.get(name)) is None:
        return (1,) * rank
    numbers = [hint] if isinstance(hint, int) else getattr(hint, "values", hint)
    if not isinstance(numbers, Sequence) or len(numbers) != rank:
        return (1,) * rank
    return tuple(power_of_two_in(n) if isinstance(n, int) and n > 0 else 1 for n in numbers)


def one_of(choices: Sequence[Known], type: Type) -> Known:
    return reduce(lambda a, b: either(a, b, type), choices)
