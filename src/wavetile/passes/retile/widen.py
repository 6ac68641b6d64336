"""Runs several instances as one, along an axis that their tiles already have.

Two programs of a matmul that load the same B, and rows of A that follow each other, are one program with a
taller A. We compute just as the first instance does, with longer ranges. Element `p * B + j` then differs
from element `j` of instance `p` by `p` times the value's *drift*: 1 for the program id, -B for a range, and
so 0 for `pid * B + arange`. Sums and products hand drifts on, and every other op needs operands that have
none. So the wide addresses and masks are the author's own expressions, which later passes know as before.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from wavetile.analysis.affine import Affine, Terms, collected, minus, number, times
from wavetile.ir import Op, Value
from wavetile.ir.dialects import arith, scf, tt
from wavetile.ir.dialects.arith import constant_of
from wavetile.ir.types import Pointer, i1, i32, i64
from wavetile.passes.affine_code import resized, spread

from .instances import Refused, divisor, varying
from .resize import APART, Active, Axis, Drift, Resizing, long_axis, operand_axes, set_operands


class Widening(Resizing):
    live: Value  # how many of the instances exist

    def __init__(self, affine: Affine, seeds: dict[Value, Terms], differing: Iterable[Value] = ()) -> None:
        function = affine.facts.function
        super().__init__(function, varying(function, [*seeds, *differing]))
        self.affine, self.seeds = affine, seeds
        self.needs.update({(seed, None): Drift(terms) for seed, terms in seeds.items()})

    def need(self, value: Value, axis: Axis, depth: int = 0) -> Drift:
        """A table that all instances share, such as the shifts that unpack a word, is just repeated."""
        if (
            value not in self.varying
            and isinstance(value.op, tt.Reshape)
            and long_axis(value, axis) is not None
        ):
            self.needs[value, axis] = Drift()
        return super().need(value, axis, depth)

    def uniform(self, value: Value, user: Op) -> Terms:
        form = self.affine.opened(self.affine.form(value))
        if form.varying:
            raise Refused.by(user, APART)
        return form.terms

    def drift(self, op: Any, axis: Axis, operands: list[Drift]) -> Drift:
        if isinstance(op, tt.MakeRange):
            return Drift(number(op.start - op.end))
        if isinstance(op, tt.Atomic):
            raise Refused.by(op, "has a result")
        if not any(drift.terms for drift in operands):
            return Drift()
        (a, _), (b, _) = operands[0], operands[-1]
        is_modular = any(drift.is_modular for drift in operands)
        match op:
            case tt.Splat() | tt.Broadcast() | tt.ExpandDims() | tt.Trans():
                return operands[0]
            case arith.AddI():
                terms = a + b
            case arith.SubI():
                terms = minus(a, b)
            case arith.MulI(lhs, rhs) if not (a and b):
                terms = times(a or b, self.uniform(rhs if a else lhs, op))
            case arith.ShLI(_, count) if constant_of(count) in range(op.result.type.scalar.bits):
                terms = times(a, number(1 << constant_of(count)))
            case arith.ExtSI() if not is_modular and op.result.type.scalar is i64:
                terms = a
            case tt.AddPtr(_, offset) if not is_modular or offset.type.scalar is i64:
                return Drift(collected(a + b))
            case arith.CmpI("slt" | "sle" | "sgt" | "sge" | "eq" | "ne") if not is_modular:
                if collected(minus(a, b)):
                    raise Refused.by(op, APART)
                return Drift()
            case _ if isinstance(by := divisor(op, "/") or divisor(op, "%"), int) and by > 0:
                # A range that is cut into groups, as where several weights share a byte.
                is_range = not (b or self.is_long(op.lhs, axis)) and self.affine.facts.range(op.lhs)[0] >= 0
                if axis is None or not is_range or any(term.factors or term.scale % by for term in a):
                    raise Refused.by(op, APART)
                return Drift(number(a[0].scale // by) if divisor(op, "/") else ())
            case _:
                raise Refused.by(op, APART)
        terms = collected(terms)
        return Drift(terms, bool(terms) and (is_modular or self.affine.stays_whole(op)))

    def entering(self, loop: scf.For, n: int, axis: Axis, drift: Drift) -> Drift:
        if drift.terms and not isinstance(loop.carried[n].type.scalar, Pointer):
            raise Refused.by(loop, "carries what drifts apart")
        return drift

    def copy(self, op: Op, axis: int) -> Op:
        if isinstance(op, tt.Reshape) and op.result not in self.varying:
            shape = op.result.type.shape
            copies = *shape[:axis], int(self.factor), *shape[axis:]
            axes = tuple(n + (n >= axis) for n in range(len(shape)))
            return tt.Reshape(
                spread(self.code, op.result, axes, copies), type=self.type(op.result.type, axis)
            )
        new: Any = super().copy(op, axis)
        if isinstance(op, tt.MakeRange):
            new.end = op.start + new.result.type.size
        if self.needs[op.result, axis].terms:
            new.attrs = {}  # what was known of the first instance's elements says nothing of the others
        # Ranges that are longer must not wrap where the short ones did not.
        if isinstance(op, arith.ExtSI) and self.is_long(op.src, axis):
            return arith.AddI(wide := self.wide(op.src, axis), self.code.constant(0, wide.type))
        if isinstance(op, tt.AddPtr) and self.is_long(op.offset, axis):
            new.offset = self.wide(op.offset, axis)
        elif isinstance(op, arith.CmpI) and any(self.is_long(side, axis) for side in op.operands):
            new.lhs, new.rhs = self.wide(op.lhs, axis), self.wide(op.rhs, axis)
        return new

    def is_long(self, value: Value, axis: Axis) -> bool:
        """Whether it is narrow arithmetic that the longer ranges have taken where no instance goes."""
        if long_axis(value, axis) is None or not self.needs[value, axis].terms or value.type.scalar is i64:
            return False
        if isinstance(op := value.op, tt.View):
            return self.is_long(op.src, operand_axes(op, axis)[0])
        return not isinstance(op, tt.MakeRange)

    def wide(self, value: Value, axis: Axis) -> Value:
        if axis is None or not self.is_long(value, axis):
            return resized(self.code, self.get(value, axis), i64)
        new = value.op.clone({})
        set_operands(new, map(self.wide, value.op.operands, operand_axes(value.op, axis)))
        new.attrs, new.result.type = {}, self.type(value.type, axis).with_element(i64)
        return self.code(new)

    def mask(self, op: Any, axis: Axis, active: Active) -> None:
        code = self.code
        if axis is not None and isinstance(op, tt.Load | tt.Store | tt.AtomicRMW | tt.Assert):
            type = op.operands[0].type.with_element(i1)
            exists = self.before(self.live, type.shape, axis)
            exists = (
                code(arith.AndI(exists, self.by_instance(active, type.shape, axis))) if active else exists
            )
            if isinstance(op, tt.Assert):
                op.condition = code(arith.Select(exists, op.condition, code.constant(1, type)))
            else:
                op.mask = code(arith.AndI(op.mask, exists)) if op.mask else exists

    def before(self, instance: Value, shape: tuple[int, ...], axis: int) -> Value:
        """Which elements belong to the instances before that one."""
        code, place = self.code, self.code(tt.MakeRange(0, shape[axis]))
        end = code(arith.MulI(instance, code.constant(int(shape[axis] // self.factor), i32)))
        return spread(
            code, code(arith.CmpI("slt", place, code(tt.Splat(end, type=place.type)))), (axis,), shape
        )

    def by_instance(self, flags: list[Value], shape: tuple[int, ...], axis: int) -> Value:
        code, line = self.code, (shape[axis],)
        *earlier, chosen = (spread(code, flag, (), line) for flag in flags)
        for p, flag in reversed(list(enumerate(earlier, 1))):
            chosen = code(arith.Select(self.before(code.constant(p, i32), line, 0), flag, chosen))
        return spread(code, chosen, (axis,), shape)

    def check_each(self, value: Value) -> None:
        """Scalars that steer or are checked are computed for each instance in turn."""
        if value in self.varying and value not in self.seeds:
            if not value.op or not value.op.pure or value.op.region_fields or value.type.shape:
                raise Refused.by(value.op or self.loops[value], "gives each instance a scalar of its own")
            for operand in value.op.operands:
                self.check_each(operand)

    def each(self, value: Value) -> list[Value]:
        code = self.code
        last = code(arith.SubI(self.live, code.constant(1, i32)))

        def of(value: Value, known: dict[Value, Value], p: int) -> Value:
            if value in self.seeds and value not in known:
                ahead = resized(code, code(arith.MinSI(code.constant(p, i32), last)), value.type)
                by = code.constant(self.seeds[value][0].scale, value.type)
                known[value] = code(arith.AddI(value, code(arith.MulI(ahead, by))))
                known[value].op.no_wrap = True
            elif value in self.varying and value not in known:
                code.add(value.op.clone(known | {v: of(v, known, p) for v in value.op.operands}))
                known[value] = code.ops[-1].result
            return known.get(value, value)

        return [value, *(of(value, {}, p) for p in range(1, int(self.factor)))]

    def need_check(self, op: tt.Assert) -> None:
        if not op.condition.type.shape:
            self.check_each(op.condition)
        elif op.condition in self.varying:
            self.sink_elementwise(op)

    def visit(self, op: Op, active: Active) -> None:
        if isinstance(op, tt.Assert) and op.condition in self.varying and op not in self.sinks:
            code, holds = self.code, self.each(op.condition)
            true = code.constant(1, i1)
            for p, flag in enumerate(active or ()):
                holds[p] = code(arith.Select(flag, holds[p], true))
            op.condition = self.combined(arith.AndI, holds)
        super().visit(op, active)

    def combined(self, combine: Callable[[Value, Value], Op], values: Iterable[Value]) -> Value:
        return reduce(lambda a, b: self.code(combine(a, b)), values)
