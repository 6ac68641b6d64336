"""Ranges and axis facts for every value of a function, in one walk.

Every fact is true of every launch that the arguments' attributes describe: integers wrap, division truncates,
and offsets may be negative. The attributes that add to what the code itself shows are

    tt.contiguity, tt.divisibility, tt.constancy    hints, on an op or an argument; see `specialize.hints`
    range                                           on an op or an argument
    no_wrap                                         on an op whose result always fits its type

A loop starts from what is known of its initial values, and forgets whatever an iteration does not keep up.
Only an outermost loop is walked again, and a bounded number of times, so nesting costs nothing extra.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wavetile.ir import Block, Op, Value
from wavetile.ir.dialects import arith, scf, tt
from wavetile.support import intervals
from wavetile.support.intervals import Interval

from .assumptions import Assumption, assumptions
from .axes import Axis
from .induction import Induction
from .transfer import Known, either, exactly, is_integer, one_of, transfer, unknown, with_hints
from .widths import Width, access_width, small_stride

_ROUNDS_BEFORE_WIDENING = 2  # then a bound that still moves goes to the type's limit
_ROUNDS_BEFORE_GIVING_UP = 12  # then nothing is known of any carried value


class Facts:
    """Values that are made after the walk are worked out when they are first asked about."""

    def __init__(self, function: tt.Func) -> None:
        self.function = function
        # What flows into a block's argument, or a region's result.
        self.sources: dict[Value, list[Value]] = {}
        self._known: dict[Value, Known] = {}
        self._wraps: dict[Op, bool] = {}
        self._assumed: dict[Value, list[Assumption]] = {}
        self._carried: dict[Value, Known] = {}  # what the rounds so far have left of each carried value
        self._last_round: dict[Op, list[Known]] = {}  # of each op's operands; most do not change
        self._induction = Induction(self.range)
        self._round: int | None = None  # of the outermost loop
        self._settled = True
        args = function.arguments.items()
        self._block(function.body, [with_hints(unknown(arg.type), arg.type, each) for arg, each in args])

    def known(self, value: Value) -> Known:
        if (known := self._known.get(value)) is not None:
            return known
        if value.op is None or value.op.region_fields:
            return unknown(value.type)
        self._op(value.op)
        return self._known[value]

    def range(self, value: Value) -> Interval:
        """The least and the greatest element, as signed numbers; a boolean is 0 or 1."""
        return self.known(value).range

    def contiguity(self, value: Value) -> tuple[int, ...]:
        return tuple(axis.contiguity for axis in self.known(value).axes)

    def divisibility(self, value: Value) -> tuple[int, ...]:
        """Of the first element of each contiguous group; in bytes, for pointers."""
        return tuple(axis.divisibility for axis in self.known(value).axes)

    def constancy(self, value: Value) -> tuple[int, ...]:
        return tuple(axis.constancy for axis in self.known(value).axes)

    def order(self, value: Value) -> tuple[int, ...]:
        """The axes, from the one whose neighbours most likely lie side by side. Later axes win ties."""
        along = self.known(value).axes
        is_unclear = len(along) > 1 and not any(axis.apparent for axis in along)
        near = [is_unclear and bool(small_stride(self, value, n)) for n in range(len(along))]
        ranked = sorted((axis.contiguity, axis.apparent, near[n], n) for n, axis in enumerate(along))
        return tuple(n for *_, n in reversed(ranked))

    def wraps(self, op: Op) -> bool:
        """Whether an integer op's result may differ from that of unbounded arithmetic."""
        self.known(op.result)
        return self._wraps.get(op, True)

    def access_width(self, op: Op, axis: int) -> Width:
        """The widest vector along `axis` that a global access's pointer and mask allow."""
        return access_width(self, op, axis)

    def vector_elements(self, op: tt.PointerAccess) -> int:
        """How many that is along the axis on which its addresses lie closest."""
        return self.access_width(op, self.order(op.ptr)[0]).elements

    def _define(self, value: Value, known: Known) -> None:
        for assumption in self._assumed.get(value, ()):
            other, number = assumption.other, arith.constant_of(assumption.other)
            bound = self._known.get(other, unknown(other.type)).range if number is None else (number, number)
            known = assumption.narrow(known, bound)
        low, high = known.range
        self._known[value] = exactly(low, value.type) if low == high else known

    def _block(self, block: Block, args: Sequence[Known]) -> None:
        outer_assumed, outer_known = self._assumed, {}
        if promises := list(assumptions(block)):
            self._assumed = {}
            for promise in promises:
                self._assumed.setdefault(promise.value, []).append(promise)
            own = {*block.args, *(result for op in block.ops for result in op.results)}
            for value in own:
                self._known.pop(value, None)  # an earlier round's facts are no bound for this one
            outer_known = {value: self.known(value) for value in self._assumed if value not in own}
            for value, known in outer_known.items():
                self._define(value, known)
        for arg, known in zip(block.args, args, strict=True):
            self._define(arg, known)
        for op in block.ops:
            if op.region_fields:
                self._region_op(op)
            elif op.results:
                self._op(op)
        self._assumed = outer_assumed
        self._known.update(outer_known)

    def _op(self, op: Op) -> None:
        operands = [self._known.get(value) or self.known(value) for value in op.operands]
        if self._round is not None and not self._assumed:
            if self._last_round.get(op) == operands:
                return
            self._last_round[op] = operands
        known, self._wraps[op] = transfer(op, operands)
        type = op.results[0].type
        if op.attrs and len(op.results) == 1:
            known = with_hints(known, type, op)
        for result in op.results:
            self._define(result, known if result.type is type else unknown(result.type))

    def _region_op(self, op: Any) -> None:
        if isinstance(op, scf.For | scf.While):
            results = self._loop(op)
        else:
            for block in op.blocks:
                self._block(block, [unknown(arg.type) for arg in block.args])
            results = self._branch_results(op) if isinstance(op, scf.If) else []
        for n, result in enumerate(op.results):
            known = results[n] if results else unknown(result.type)
            self._define(result, with_hints(known, result.type, op) if len(op.results) == 1 else known)

    def _branch_results(self, op: scf.If) -> list[Known]:
        taken = self.known(op.condition).constant
        blocks = op.blocks if taken is None or not op.results else [op.blocks[1 - taken]]
        for n, result in enumerate(op.results):
            self.sources[result] = [block.terminator.values[n] for block in blocks]
        return [one_of([self.known(v) for v in self.sources[result]], result.type) for result in op.results]

    def _loop(self, op: scf.For | scf.While) -> list[Known]:
        if self._round is not None:
            return self._iterate(op)
        self._round, self._settled = 0, False
        while not self._settled:
            self._settled = True
            results = self._iterate(op)
            self._round += 1
        self._round = None
        return results

    def _iterate(self, op: scf.For | scf.While) -> list[Known]:
        if isinstance(op, scf.While):
            self._block(op.before, self._enter(op.before.args, op.inits))
            passed = op.before.terminator.values
            results = [self.known(value) for value in passed]
            self._block(op.after, results)
            for arg, result, value in zip(op.after.args, op.results, passed, strict=True):
                self.sources[arg] = self.sources[result] = [value]
            for arg, init, last in zip(op.before.args, op.inits, op.after.terminator.values, strict=True):
                self._come_round(arg, init, last, None)
            return results
        lower, upper, step = (self.known(bound) for bound in (op.lower, op.upper, op.step))
        divisibility = min(lower.axes[0].divisibility, step.axes[0].divisibility)
        index = Known(intervals.counter(lower.range, upper.range, step.range), (Axis(1, divisibility),))
        self.sources[op.index] = [op.lower, op.step]
        self._block(op.body, [index, *self._enter(op.carried, op.inits)])
        results = []
        bounds = self._induction.bounds(op)
        for n, (arg, init, last) in enumerate(
            zip(op.carried, op.inits, op.body.terminator.values, strict=True)
        ):
            self._come_round(arg, init, last, bounds[n])
            self.sources[op.results[n]] = [init, last]
            results.append(either(self.known(init), self.known(last), arg.type))
        return results

    def _enter(self, args: Sequence[Value], inits: Sequence[Value]) -> list[Known]:
        for arg, init in zip(args, inits, strict=True):
            if self._round == _ROUNDS_BEFORE_GIVING_UP:
                self._carried[arg] = unknown(arg.type)
            else:
                start = self.known(init)
                self._carried[arg] = either(self._carried.get(arg, start), start, arg.type)
        return [self._carried[arg] for arg in args]

    def _come_round(self, arg: Value, init: Value, last: Value, bound: Interval | None) -> None:
        """Weaken `arg` to cover the next iteration. `bound` is its range, if `Induction` found one."""
        assert self._round is not None
        self.sources[arg] = [init, last]
        if self._round == _ROUNDS_BEFORE_GIVING_UP:
            return
        old = self._carried[arg]
        new = either(old, self.known(last), arg.type)
        low, high = intervals.hull(old.range, bound) if bound else new.range
        if self._round >= _ROUNDS_BEFORE_WIDENING and is_integer(arg.type):
            least, most = unknown(arg.type).range
            low, high = least if low < old.range[0] else low, most if high > old.range[1] else high
        if (new := Known((low, high), new.axes)) != old:
            self._carried[arg] = new
            self._settled = False
