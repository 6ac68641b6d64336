"""Widens the steps of a matmul."""

from __future__ import annotations

from typing import Any

from wavetile.analysis.affine import Affine, collected, number
from wavetile.ir import Builder, Op, Value
from wavetile.ir.dialects import arith, scf, tt
from wavetile.ir.dialects.arith import constant_of
from wavetile.ir.rewrite import defined_in
from wavetile.ir.types import Pointer, i32
from wavetile.passes.affine_code import resized

from .instances import Refused, advance, advanced, later_steps, lengthen_step
from .resize import APART, Active, Axis, Drift
from .widen import Widening


class StepWidening(Widening):
    """Steps of a loop that only adds up dots are one step, with a longer K and zeros past the end.

    A computed operand would not be zero there, so the steps must then come out even.
    """

    def __init__(self, affine: Affine, loop: scf.For, used_by: dict[Value, list[Op]]) -> None:
        self.loop, self.inside = loop, defined_in(loop)
        self.amounts = {arg: amount for arg in loop.carried if (amount := advance(loop, arg))}
        super().__init__(affine, {loop.index: number(constant_of(loop.step))}, self.amounts)
        for op in loop.body.ops[:-1]:
            if isinstance(op, tt.Assert):
                self.need_check(op)
            elif op.has_effects() or isinstance(op, scf.For | scf.If):
                raise Refused.by(op)
        for arg, last, result in zip(loop.carried, loop.body.terminator.values, loop.results, strict=True):
            if arg in self.amounts and not used_by[result]:
                continue
            dot = last.op
            is_sum = (
                type(dot) is tt.Dot and dot.c is arg and used_by[arg] == [dot] and len(used_by[last]) == 1
            )
            if not is_sum or arg.type.rank != 2 or dot.sums_in_runs:
                raise Refused.by(loop, "does more than add up dots")
            if loop.trips_multiple == 1 and not all(map(loaded_as_zeros, (dot.a, dot.b))):
                raise Refused.by(dot, "has an operand that would not be zero past the end")
            self.varying -= {arg}
            self.sink(dot, [[1, 0, None]])

    def entering(self, loop: scf.For, n: int, axis: Axis, drift: Drift) -> Drift:
        if loop is not self.loop or loop.carried[n] not in self.amounts:
            raise Refused.by(loop, "carries what drifts apart")
        return Drift(collected(drift.terms + self.uniform(self.amounts[loop.carried[n]], loop)))

    def drift(self, op: Any, axis: Axis, operands: list[Drift]) -> Drift:
        if isinstance(op, tt.Load) and op.result not in self.inside:
            raise Refused.by(op, APART)
        return super().drift(op, axis, operands)

    def widen(self, count: int) -> None:
        loop, head = self.loop, Builder(loc=self.loop.loc)
        if loop.trips_multiple % count:
            later = resized(head, later_steps(head, loop, count), i32)
            self.live = head(arith.AddI(later, head.constant(1, i32)))
        else:
            self.live = head.constant(count, i32)
        loop.body.ops[:0] = head.ops
        self.rebuild(count)
        end: Any = loop.body.ops.pop()
        with self.code.inside(loop.body):
            for n, arg in enumerate(loop.carried):
                if isinstance(arg.type.scalar, Pointer):
                    end.values[n] = advanced(self.code, arg, end.values[n].op.offset, count)
            self.code.add(end)
        lengthen_step(self.function, loop, count)

    def mask(self, op: Any, axis: Axis, active: Active) -> None:
        if self.loop.trips_multiple % self.factor == 0:
            return
        super().mask(op, axis, active)
        if isinstance(op, tt.Load) and not op.other:
            op.other = self.code.constant(0, op.result.type)


def loaded_as_zeros(operand: Value) -> tt.Load | None:
    """The load that an operand comes from, if it is zero wherever that is masked off."""
    while isinstance(operand.op, tt.Trans | arith.ExtF | arith.TruncF | arith.SIToFP | arith.ExtSI):
        operand = operand.op.src
    load = operand.op
    return load if isinstance(load, tt.Load) and (not load.other or constant_of(load.other) == 0) else None
