"""How wide a global access can be, and what keeps it from being wider.

A vector of n elements needs three things of each group of n: the addresses count up, the first is a multiple
of the vector's size, and the mask is the same throughout. To learn why one fails, state it as a goal and push
it back through the ops. For `x + pid * width + arange`, with vectors of 8 halves:

    the pointer is a multiple of 16  ->  the offset is a multiple of 8  ->  `width` is a multiple of 8

A goal that the facts already meet is dropped, and one that can be pushed no further is a `Limit`. Reports
print the most telling limit, and `specialize` asks a launch about those that are arguments.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from math import inf
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from wavetile.ir import Op, Value
from wavetile.ir.dialects import amdg, arith, tt, ttg
from wavetile.ir.dialects.arith import constant_of

from . import axes
from .axes import Axis
from .transfer import every, unit_of

if TYPE_CHECKING:
    from .facts import Facts

VECTOR_BYTES = 16  # the most that a thread moves in one instruction
SECTOR_BYTES = 32  # the least that memory serves
_MOST_GOALS = 200  # unrolled code has long chains, and each access would follow its own to the end


# From the most telling to the least.
Kind = Literal["stride", "counts", "multiple", "inclusive", "constant", "sign", "wrap"]
_KINDS = get_args(Kind)


class Limit(NamedTuple):
    """A goal: `value` counts up, is constant, or is a multiple of `factor`, in groups along `axis`.

    With no axis, the goal is about every element. The other kinds are never pushed back: `value` is a stride
    other than 1, an inclusive comparison, a dividend that may be negative, or a sum that may wrap.
    """

    kind: Kind
    value: Value
    axis: int | None = None
    factor: int = 1


@dataclass
class Width:
    elements: int
    facts: Facts
    op: Any
    axis: int

    @cached_property
    def limit(self) -> Limit | None:
        """What most stands in the way of twice the width; None if the access spans the axis."""
        shape = _addresses(self.op).type.shape
        if not shape or self.elements * 2 > shape[self.axis]:
            return None
        found = limits(self.facts, self.op, self.axis, self.elements * 2)
        fallback = Limit("counts", _addresses(self.op))
        return min(found, key=lambda x: (_KINDS.index(x.kind), x.value.op is not None), default=fallback)

    @property
    def reason(self) -> str:
        """A clause that follows "because", then what would help."""
        if self.limit is None:
            return "the tile has no more elements along this axis"
        if self.elements == self.op.widest:
            return "a hint is believed only for a thread's share of the tile; pass fewer warps"
        reason = _explain(self.limit, self.limit.value in self.facts.function.body.args)
        if self.op.slow_path:
            reason += " (this is the copy for tiles that miss the fast path)"
        return reason


def _addresses(op: Any) -> Value:
    return op.offsets if isinstance(op, amdg.BufferAccess) else op.ptr


def pointer_width(facts: Facts, op: Any, axis: int) -> int:
    """The widest vector that the addresses allow, whatever the mask."""
    unit = unit_of(op.ptr.type)
    along = facts.known(_addresses(op)).axes[axis]
    if isinstance(op, amdg.BufferAccess):
        along = axes.add(Axis(1, facts.divisibility(op.ptr)[0], axes.ANY), along, unit)
    promised = op.widths[axis] if op.widths and axis < len(op.widths) else 1
    return max(min(along.contiguity, along.divisibility // unit), promised)


def access_width(facts: Facts, op: Any, axis: int) -> Width:
    elements = pointer_width(facts, op, axis)
    if isinstance(op, ttg.AsyncCopy) and op.widths:  # those of the load that it was made of
        elements = op.widths[axis]
    elif (mask := getattr(op, "mask", None)) is not None and mask.type.shape:
        elements = min(elements, facts.constancy(mask)[axis])
    return Width(min(elements, op.widest or elements), facts, op, axis)


def shortfalls(facts: Facts, op: Any, most: int = VECTOR_BYTES) -> list[Limit]:
    """What keeps an access from a full vector, or one of `most` elements, along its likeliest axis."""
    places = _addresses(op)
    axis = facts.order(places)[0]
    if not places.type.shape or not facts.known(places).axes[axis].apparent:
        return []
    return limits(facts, op, axis, min(VECTOR_BYTES // unit_of(op.ptr.type), places.type.shape[axis], most))


def limits(facts: Facts, op: Any, axis: int, width: int) -> list[Limit]:
    """All that keeps an access from moving `width` elements at once."""
    pending = [Limit("counts", _addresses(op), axis)]
    if isinstance(op, amdg.BufferAccess):
        pending.append(Limit("multiple", op.offsets, axis, width))
    pending.append(
        Limit("multiple", op.ptr, axis if op.ptr.type.shape else None, width * unit_of(op.ptr.type))
    )
    if (mask := getattr(op, "mask", None)) is not None:
        pending.append(Limit("constant", mask, axis))
    search = _Search(facts, width)
    seen, found = set(pending), []
    for goal in islice(pending, _MOST_GOALS):  # the list grows as it goes
        if search.is_met(goal):
            continue
        steps = list(search.push_back(goal))
        if goal in steps:
            found.append(goal)
        pending += [step for step in steps if step not in seen]
        seen.update(steps)
    return found


@dataclass
class _Search:
    facts: Facts
    width: int

    def is_met(self, goal: Limit) -> bool:
        kind, value, axis, factor = goal
        known = self.facts.known(value)
        if kind == "multiple":
            if axis is None:
                return every(known, value.type) >= factor
            return known.axes[axis].start(self.width, unit_of(value.type)) >= factor
        if kind in ("counts", "constant"):
            if axis is None or not value.type.shape:
                return kind == "constant"
            along = known.axes[axis]
            return (along.contiguity if kind == "counts" else along.constancy) >= self.width
        return False

    def push_back(self, goal: Limit) -> Iterator[Limit]:
        """The goals that would meet this one; itself, if the trail ends here."""
        kind, value, axis, _ = goal
        op = value.op
        if kind not in ("counts", "constant", "multiple"):
            yield goal
        elif value in self.facts.sources:
            yield from (goal._replace(value=source) for source in self.facts.sources[value])
        elif isinstance(op, _VIEWS):
            inner = _source_axis(op, axis)
            yield goal._replace(value=op.src, axis=inner) if inner is not None or kind != "counts" else goal
        elif isinstance(op, arith.Select):
            yield Limit("constant", op.condition, axis)
            yield from (goal._replace(value=side) for side in (op.if_true, op.if_false))
        else:
            rule = {"counts": self._counts, "constant": self._constant, "multiple": self._multiple}[kind]
            yield from rule(goal) or [goal]

    def _aligned(self, counting: Value, still: Value, axis: int | None) -> list[Limit]:
        """`counting` meets a multiple of `still` only at the start of a group."""
        goals = [Limit("counts", counting, axis), Limit("constant", still, axis)]
        return goals + [Limit("multiple", side, axis, self.width) for side in (counting, still)]

    def _moving_first(self, a: Value, b: Value, axis: int | None) -> tuple[Value, Value]:
        """First the operand that seems to count up, or else the one that changes more often."""
        x, y = (self.facts.known(side).axes[axis or 0] for side in (a, b))
        return (a, b) if (bool(x.apparent), -x.constancy) >= (bool(y.apparent), -y.constancy) else (b, a)

    def _sign(self, op: Any) -> list[Limit]:
        is_signed = isinstance(op, arith.DivSI | arith.RemSI)
        return [Limit("sign", op.lhs)] if is_signed and self.facts.range(op.lhs)[0] < 0 else []

    def _counts(self, goal: Limit) -> list[Limit]:
        op, axis = goal.value.op, goal.axis
        match op:
            case arith.AddI(a, b) | tt.AddPtr(a, b) | arith.SubI(a, b):
                a, b = (a, b) if isinstance(op, arith.SubI) else self._moving_first(a, b, axis)
                goals = [Limit("counts", a, axis), Limit("constant", b, axis)]
                return [Limit("wrap", goal.value)] if all(map(self.is_met, goals)) else goals
            case arith.MulI(a, b):
                a, b = self._moving_first(a, b, axis)
                return [Limit("stride", beneath_views(b))] if self.is_met(Limit("constant", b, axis)) else []
            case arith.RemSI(a, b) | arith.RemUI(a, b):
                return self._aligned(a, b, axis) + self._sign(op)
        return []

    def _constant(self, goal: Limit) -> list[Limit]:
        op, axis = goal.value.op, goal.axis
        if isinstance(op, arith.CmpI | arith.DivSI | arith.DivUI):
            a, b = self._moving_first(op.lhs, op.rhs, axis)
            if self.facts.known(a).axes[axis or 0].apparent:
                if not isinstance(op, arith.CmpI):
                    return self._aligned(a, b, axis) + self._sign(op)
                if op.predicate[1:] in (("lt", "ge") if a is op.lhs else ("gt", "le")):
                    return self._aligned(a, b, axis)
                is_uniform = not beneath_views(b).type.shape or constant_of(b) is not None
                is_bound = op.predicate not in ("eq", "ne") and is_uniform
                return [Limit("inclusive", goal.value)] if is_bound else []
        if op is not None and op.elementwise and op.pure:
            return [goal._replace(value=operand) for operand in op.operands]
        return []

    def _multiple(self, goal: Limit) -> list[Limit]:
        def of(value: Value, factor: int) -> Limit:
            return Limit("multiple", value, goal.axis, max(factor, 1))

        op, factor = goal.value.op, goal.factor
        match op:
            case tt.AddPtr(ptr, offset):
                return [of(ptr, factor), of(offset, factor // unit_of(ptr.type))]
            case arith.MulI(a, b):
                # Either side would do, but a stride is a likelier multiple than the index that it scales.
                sides = [(x, y) for x, y in ((a, b), (b, a)) if constant_of(x) is None]
                strides = [(x, y) for x, y in sides if is_from_arguments(x, self.facts)]
                strides = strides or [(x, y) for x, y in sides if not beneath_views(x).type.shape]
                return [of(x, factor // every(self.facts.known(y), y.type)) for x, y in strides or sides]
            case arith.DivSI(a, b) | arith.DivUI(a, b) if constant_of(b) in (2, 4, 8):
                return [of(a, factor * constant_of(b))]
            case arith.ShLI(a, b) if constant_of(b) in (1, 2, 3):
                return [of(a, factor >> constant_of(b))]
        return [of(operand, factor) for operand in op.operands] if isinstance(op, _KEEP_FACTORS) else []


_CASTS = (arith.ExtSI, arith.ExtUI, arith.TruncI, tt.Bitcast)
_VIEWS = (tt.Splat, tt.Broadcast, tt.ExpandDims, tt.Trans, ttg.ConvertLayout, *_CASTS)
_KEEP_FACTORS = (arith.AddI, arith.SubI, arith.RemSI, arith.RemUI, arith.MinSI, arith.MaxSI)


def _source_axis(op: Any, axis: int | None) -> int | None:
    if axis is None or isinstance(op, tt.Splat):
        return None
    if isinstance(op, tt.ExpandDims):
        return None if axis == op.axis else axis - (axis > op.axis)
    if isinstance(op, tt.Trans):
        return op.order[axis]
    return axis if op.src.type.shape and op.src.type.shape[axis] > 1 else None


def small_stride(facts: Facts, places: Value, axis: int) -> int | None:
    """Where no facts say that they count up, the distance at which most neighbours share a sector."""
    if not places.type.shape or facts.known(places).axes[axis].apparent:
        return None
    stride = _spacing(facts, places, axis)
    return int(stride) if 0 < stride < SECTOR_BYTES / unit_of(places.type) else None


def _spacing(facts: Facts, value: Value, axis: int | None, depth: int = 12) -> float:
    """How far apart most neighbours seem to lie, as 3 for `3 * (i % n) + i // n`. It proves nothing."""
    if axis is None or not value.type.shape or (along := facts.known(value).axes[axis]).constancy > 1:
        return 0
    op: Any = value.op
    if along.apparent or value.type.shape[axis] == 1:
        return min(along.apparent, value.type.shape[axis] - 1, 1)
    if isinstance(op, _VIEWS):
        return _spacing(facts, op.src, _source_axis(op, axis), depth)
    if not depth or not isinstance(op, arith.Binary | tt.AddPtr):
        return inf
    a = _spacing(facts, op.operands[0], axis, depth - 1)
    b = _spacing(facts, op.operands[1], axis, depth - 1) if a < inf else inf
    if isinstance(op, arith.AddI | arith.SubI | tt.AddPtr) or a == b == 0:
        return a + b
    if isinstance(op, arith.DivSI | arith.DivUI) and (a, b) == (1, 0):
        return 0
    return a * abs(scale) if isinstance(op, arith.MulI) and (scale := constant_of(op.rhs)) else inf


def beneath_views(value: Value) -> Value:
    while isinstance(value.op, _VIEWS):
        value = value.op.src
    return value


def is_from_arguments(value: Value, facts: Facts, depth: int = 4) -> bool:
    op = beneath_views(value).op
    if op is None:
        return beneath_views(value) not in facts.sources
    if isinstance(op, arith.Binary) and depth:
        return all(is_from_arguments(operand, facts, depth - 1) for operand in op.operands)
    return isinstance(op, arith.Constant)


def describe(value: Value) -> str:
    """The value, as the user would know it."""
    op: Op | None = value.op
    if (number := constant_of(value)) is not None:
        return str(number)
    if value.name:
        return f"`{value.name}`"
    if isinstance(op, tt.ProgramId):
        return f"`tl.program_id({op.axis})`"
    if isinstance(op, tt.MakeRange):
        return f"`tl.arange({op.start}, {op.end})`"
    what = "the value loaded" if isinstance(op, tt.Load) else "a value"
    return f"{what} on line {op.loc.line}" if op and op.loc else "an unnamed value"


def _explain(limit: Limit, is_argument: bool) -> str:
    name, factor = describe(limit.value), limit.factor
    # Of a computed tile, such as `i // 16`, a promise about its runs would most likely be false.
    is_loaded = isinstance(limit.value.op, tt.Load | amdg.BufferLoad)
    match limit.kind:
        case "stride":
            return (
                f"the index is scaled by {name}, so neighbours are not adjacent; "
                "make the data contiguous along this axis, or lay the tile along an axis whose stride is 1"
            )
        case "counts":
            advice = "; if it does, say so with `tl.max_contiguous`" * is_loaded
            return f"{name} is not known to count up by one{advice}"
        case "multiple" if unit_of(limit.value.type) > 1 or hasattr(limit.value.type.scalar, "pointee"):
            advice = "pass a tensor that starts" if is_argument else "use `tl.multiple_of` if it is"
            return f"{name} is not known to be aligned to {factor} bytes; {advice} on such a boundary"
        case "multiple" if isinstance(limit.value.op, arith.Constant | tt.MakeRange):
            return f"{name} moves the start off a multiple of {factor}; shift the data or the index onto one"
        case "multiple":
            advice = "pad it to a multiple of 16" if is_argument else "if it is, say so with `tl.multiple_of`"
            return f"{name} is not known to be a multiple of {factor}; {advice}"
        case "inclusive":
            return (
                f"the mask, {name}, includes its bound, so it can change inside a vector; write it as `i < n`"
            )
        case "constant":
            advice = "; if it cannot, say so with `tl.max_constancy`" * is_loaded
            return f"{name} can differ between neighbours{advice}"
        case "sign":
            return f"{name} may be negative, where `%` and `//` break up runs; clamp it with `tl.maximum`"
    return f"{name} may overflow between neighbours; compute it in `tl.int64`"
