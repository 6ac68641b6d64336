"""Rebuilds a kernel with tiles that are longer or shorter along an axis that they already have.

Demand flows back from each store: a value is needed *along* some axis, or as it is, and then all instances
share it. The same `arange` may well be needed in both ways. `Splitting` runs one instance as several, and
`widen` several as one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple

from wavetile.analysis.affine import Terms, inner_axes
from wavetile.analysis.transfer import HINTS
from wavetile.ir import Block, Builder, Op, Value
from wavetile.ir.dialects import arith, scf, tt
from wavetile.ir.types import Tile, i32
from wavetile.passes.simplify.dead_code import is_pure

from .instances import Refused, check_combiners

Axis = int | None  # None: as it is
Active = list[Value] | None  # for each instance, whether it has come this way; None if all have
_DEEPEST = 150  # chain of ops that we follow
APART = "does not take up where the instance before leaves off"


class Drift(NamedTuple):
    terms: Terms = ()
    is_modular: bool = False  # an op may have wrapped, so it only holds modulo the type's range


def operand_axes(op: Op, axis: Axis) -> list[Axis]:
    """Where an axis of an op's results lies in each of its operands."""
    if op.region_fields:
        check_combiners(op)
    match op:
        case _ if axis is None:
            return [None] * len(op.operands)
        case tt.Splat() | tt.Broadcast() | tt.ExpandDims() | tt.Trans():
            return [inner_axes(op).index(axis) if op.src.type.shape else None]
        case tt.Reshape(source, False):
            before = list(accumulate(source.type.shape, mul, initial=1))[:-1]
            wanted = reduce(mul, op.result.type.shape[:axis], 1)
            if fits := [n for n, size in enumerate(before) if size == wanted and source.type.shape[n] > 1]:
                return [fits[0]]
        case tt.Reduce():
            return [axis + (axis >= op.axis)] * len(op.operands)
        case tt.Scan() if axis != op.axis:
            return [axis] * len(op.operands)
        case tt.Split() | tt.Join() if axis < op.operands[0].type.rank:
            return [axis] * len(op.operands)
        case tt.Dot() if type(op) is tt.Dot and op.c.type.rank == 2:
            return [None, 1, 1] if axis else [0, None, 0]
        case arith.Constant() if not isinstance(op.value, tuple):
            return []
        case tt.MakeRange():
            return []
        case _ if op.elementwise and (is_pure(op) or isinstance(op, tt.Load)):
            return [axis if operand.type.shape else None for operand in op.operands]
    raise Refused.by(op, "mixes what belongs to different instances")


class Resizing:
    """First finds what is needed, which changes nothing, and then rebuilds."""

    def __init__(self, function: tt.Func, differing: set[Value]) -> None:
        self.function, self.varying = function, differing
        self.needs: dict[tuple[Value, Axis], Drift] = {}
        self.sinks: dict[
            Op, list[Axis]
        ] = {}  # the ops that stay one of a kind, with the axes of their operands
        self.loops = {arg: op for op in function.walk() if isinstance(op, scf.For) for arg in op.carried}
        self.built: dict[tuple[Value, Axis], Value] = {}
        self.axes: dict[Value, list[int]] = defaultdict(list)
        self.code, self.factor = Builder(), 1.0

    def need(self, value: Value, axis: Axis, depth: int = 0) -> Drift:
        key = value, (axis := long_axis(value, axis))
        if key in self.needs or (axis is None and value not in self.varying):
            return self.needs.get(key, Drift())
        op = self.loops.get(value, value.op)
        if depth > _DEEPEST:
            raise Refused.by(op, "ends too long a chain of ops")
        if isinstance(op, scf.For):
            n = (op.results if value.op else op.carried).index(value)
            drift = self.entering(op, n, axis, self.need(op.inits[n], axis, depth + 1))
            self.needs[op.carried[n], axis] = self.needs[op.results[n], axis] = drift
            if self.need(op.body.terminator.values[n], axis, depth + 1) != drift:
                raise Refused.by(op, "carries what drifts apart")
        elif isinstance(op, scf.If):
            sides = [block.terminator.values[op.results.index(value)] for block in op.blocks]
            if op.condition in self.varying or any(self.need(side, axis, depth + 1).terms for side in sides):
                raise Refused.by(op, "has results that differ between instances")
            self.needs[key] = Drift()
        else:
            pairs = zip(op.operands, operand_axes(op, axis), strict=True)
            drift = self.drift(op, axis, [self.need(*pair, depth + 1) for pair in pairs])
            self.needs.update({(result, axis): drift for result in op.results})
        return self.needs[key]

    def entering(self, loop: scf.For, n: int, axis: Axis, drift: Drift) -> Drift:
        return drift

    def drift(self, op: Any, axis: Axis, operands: list[Drift]) -> Drift:
        return Drift()

    def sink(self, op: Op, choices: Iterable[list[Axis]]) -> None:
        """Take the first choice of axes for the op's operands that will do."""
        # Only the text is kept: a traceback would make a cycle that holds the launch's tensors.
        reason = str(Refused.by(op, "has no axis to share out"))
        for axes in choices:
            before = dict(self.needs)
            try:
                if any(self.need(*pair).terms for pair in zip(op.operands, axes, strict=True)):
                    raise Refused.by(op, APART)
            except Refused as error:
                self.needs, reason = before, str(error)
            else:
                self.sinks[op] = axes
                return
        raise Refused(reason)

    def sink_elementwise(self, op: Op) -> None:
        shape = op.operands[0].type.shape
        self.sink(op, ([axis] * len(op.operands) for axis, extent in enumerate(shape) if extent > 1))

    def resized_values(self) -> set[Value]:
        return {value for value, axis in self.needs if axis is not None}

    def rebuild(self, factor: float) -> None:
        self.factor = factor
        for value, axis in self.needs:
            self.axes[value] += [axis] if axis is not None else []
        self.block(self.function.body, None)

    def get(self, value: Value, axis: Axis) -> Value:
        return value if long_axis(value, axis) is None else self.built[value, axis]

    def type(self, type: Tile, axis: int) -> Tile:
        return Tile(
            [int(n * self.factor) if i == axis else n for i, n in enumerate(type.shape)], type.element
        )

    def block(self, block: Block, active: Active, first: Sequence[Op] = ()) -> None:
        old, block.ops = block.ops, list(first)
        with self.code.inside(block):
            for op in old:
                self.code.loc = op.loc
                self.visit(op, active)

    def visit(self, op: Op, active: Active) -> None:
        """The old ops stay beside the new, until they are found dead."""
        if isinstance(op, scf.For | scf.If):
            self.control(op, active, active)
            self.code.add(op)
        elif op in self.sinks:
            set_operands(op, map(self.get, op.operands, self.sinks[op]))
            self.mask(op, self.sinks[op][0], active)
            if isinstance(op, tt.AtomicRMW):  # nothing reads its result
                op.result.type = op.value.type
            self.code.add(op)
        else:
            self.code.add(op)
            for axis in self.axes[op.result] if op.results else ():
                new = self.copy(op, axis)
                self.mask(new, axis, active)
                self.built.update(
                    zip([(v, axis) for v in op.results], self.code.add(new).results, strict=True)
                )

    def control(self, op: Any, active: Active, inner: Active, first: Sequence[Op] = ()) -> None:
        """A loop or a branch gains a result for each that is needed along an axis."""
        slots = [(n, axis) for n, result in enumerate(op.results) for axis in self.axes[result]]
        for n, axis in slots:
            old = op.results[n]
            op.results.append(Value(self.type(old.type, axis), op, old.name))
            self.built[old, axis] = op.results[-1]
            if isinstance(op, scf.For):
                op.inits.append(self.get(op.inits[n], axis))
                op.body.args.append(Value(op.results[-1].type, None, old.name))
                self.built[op.carried[n], axis] = op.body.args[-1]
        for block in op.blocks:
            self.block(block, inner, first)
            block.terminator.values += [self.get(block.terminator.values[n], axis) for n, axis in slots]

    def copy(self, op: Op, axis: int) -> Op:
        new = op.clone({})
        set_operands(new, map(self.get, op.operands, operand_axes(op, axis)))
        for result in new.results:
            result.type = self.type(result.type, axis)
        return new

    def mask(self, op: Any, axis: Axis, active: Active) -> None:
        """Keep the instances that take no part from having an effect."""


class Splitting(Resizing):
    """A loop does an op in parts, each of which needs smaller tiles. `axes` are those of its operands."""

    def __init__(self, function: tt.Func, op: Op, axes: list[Axis]) -> None:
        super().__init__(function, set())
        self.sink(op, [axes])
        self.part = Value(i32, name="part")

    def split(self, parts: int) -> None:
        """The whole kernel goes into the loop."""
        self.rebuild(1 / parts)
        *ops, end = self.function.body.ops
        code = Builder(loc=self.function.loc)
        self.loop(code, parts, [], Block([self.part], [*ops, scf.Yield([])]))
        self.function.body.ops = [*code.ops, end]

    def loop(self, code: Builder, parts: int, inits: list[Value], body: Block) -> scf.For:
        lower, upper, step = (code.constant(each, i32) for each in (0, parts, 1))
        return code.add(scf.For(lower, upper, step, inits, body))

    def copy(self, op: Op, axis: int) -> Op:
        code, new = self.code, super().copy(op, axis)
        if isinstance(op, tt.MakeRange):
            size = new.result.type.size
            start = code(
                tt.Splat(code(arith.MulI(self.part, code.constant(size, i32))), type=new.result.type)
            )
            return arith.AddI(start, code(tt.MakeRange(op.start, op.start + size)))
        new.attrs = {name: each for name, each in new.attrs.items() if name not in HINTS}  # of longer groups
        return new


def long_axis(value: Value, axis: Axis) -> Axis:
    return axis if axis is not None and value.type.shape[axis] > 1 else None


def set_operands(op: Op, values: Iterable[Value]) -> None:
    """Unlike `remap`, it can give two uses of one value different ones."""
    pending = iter(list(values))
    for name in op.operand_fields:
        old = getattr(op, name)
        setattr(op, name, [next(pending) for _ in old] if isinstance(old, list) else old and next(pending))
