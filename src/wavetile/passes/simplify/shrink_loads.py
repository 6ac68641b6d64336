"""A load whose addresses repeat becomes a load of the distinct ones, and the repeating is done in registers.

    load(b + k[:, None] // 2 + n[None, :] * stride)          32x64 loads of single bytes
    repeat(load(b + j[:, None] + n[None, :] * stride), 2)    16x64, where `j` counts up: vectors

That serves packed weights, their zero points, and scales that rows or columns share. Constancy says
how often an address repeats. The smaller tile of addresses is the same arithmetic on every so-many-th index.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import gcd
from typing import Any

from wavetile.analysis import Facts
from wavetile.analysis.transfer import HINTS, every, is_integer
from wavetile.ir import Module, Op, Value
from wavetile.ir.dialects import arith, tt
from wavetile.ir.dialects.arith import constant_of
from wavetile.ir.rewrite import Rules, blocks_in
from wavetile.ir.types import Tile
from wavetile.layout import gf2
from wavetile.passes.context import Context
from wavetile.passes.expand.formulas import repeated

from .simplify import simplify

_LARGEST_GROUP = 128  # that a launch is asked about
_ROUNDINGS = (arith.DivSI, arith.DivUI, arith.ShRSI, arith.ShRUI)


class _OpaqueError(Exception):
    """A tile's elements cannot be computed one by one."""


def shrink_loads(module: Module, context: Context) -> None:
    function = module.kernel
    if not any(isinstance(op, _ROUNDINGS) and op.result.type.shape for op in function.walk()):
        return  # which spares most kernels the analysis
    accesses = {op: op.written for op in function.walk() if isinstance(op, tt.Access) and op.written}
    stored = gf2.support(access.tensors for op, access in accesses.items() if not op.reads)
    # `order_accesses` goes by the shapes that loads had, where they meet stores or belong to packed programs.
    free = [op for op, access in accesses.items() if not (access.tensors & stored or access.is_packed)]
    loads = [op for op in free if isinstance(op, tt.Load) and op.result.type.shape]
    if not loads:
        return
    sampler, rules = _Sampler(Facts(function)), Rules()
    smaller = {op: new for op in loads if (new := sampler.distinct(op))}
    if not smaller:
        return
    for block in blocks_in(function):
        block.ops = [each for op in block.ops for each in (op, *sampler.after[op])]

    @rules.rule(tt.Load)
    def repeat(op: tt.Load) -> Value | None:
        if op not in smaller:
            return None
        tile = smaller[op].result
        shape = "x".join(map(str, tile.type.shape))
        context.note("hint", op.loc, f"its addresses repeat, so a tile of only {shape} is loaded")
        for axis, (old, new) in enumerate(zip(op.result.type.shape, tile.type.shape, strict=True)):
            tile = repeated(tile, axis, old // new)
        return tile

    rules.apply(function)
    simplify(module, context)


def group_sizes(ops: Sequence[Op], facts: Facts) -> Iterator[tuple[Value, int]]:
    """Each scalar with a factor that would let `index % n // group` repeat for longer, in a kernel with dots.

    Scalars that are not multiples of 16 are left out: they would bring many variants and short groups.
    """
    if not any(isinstance(op, tt.Dot) for op in ops):
        return
    for op in ops:
        if isinstance(op, arith.DivSI) and op.result.type.shape:
            along = zip(facts.known(op.lhs).axes, op.lhs.type.shape, strict=True)
            length = max(extent if axis.apparent else 1 for axis, extent in along)
            length = min(length, constant_of(op.rhs) or length, _LARGEST_GROUP)
            index = op.lhs.op.src if isinstance(op.lhs.op, tt.ExpandDims) else op.lhs
            for divisor in (op.rhs, *([index.op.rhs] if isinstance(index.op, arith.RemSI) else [])):
                scalar = divisor.op.src if isinstance(divisor.op, tt.Splat) else divisor
                scalar = scalar.op.src if isinstance(scalar.op, arith.ExtSI) else scalar
                if 16 <= every(facts.known(scalar), scalar.type) < length and length.bit_count() == 1:
                    yield scalar, length


class _Sampler:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.after: dict[Op, list[Op]] = defaultdict(
            list
        )  # new ops stay beside their originals, out of loops
        self.original: dict[Op, Op] = {}
        self.known: dict[tuple[Value, int, int], Value] = {}

    def distinct(self, load: tt.Load) -> tt.Load | None:
        """The load of one element from each group of equal ones, if there are such groups."""
        if load.is_volatile or load.widths:
            return None
        groups = map(gcd, load.result.type.shape, *map(self.facts.constancy, load.operands))
        result = load
        for axis, step in enumerate(gcd(group, load.widest or 0) for group in groups):  # a hint may be false
            if step == 1:
                continue
            try:
                new = _smaller(result, {v: self.sample(v, axis, step) for v in result.operands}, axis, step)
            except _OpaqueError:
                continue
            if self.facts.vector_elements(new) >= self.facts.vector_elements(result):  # or it has lost a hint
                result = new
        return None if result is load else result

    def place(self, new: Op, beside: Op) -> Value:
        beside = self.original[new] = self.original.get(beside, beside)
        self.after[beside].append(new)
        new.loc = beside.loc
        return new.result

    def sample(self, value: Value, axis: int, step: int) -> Value:
        """Every `step`-th element along `axis`."""
        if not value.type.shape or value.type.shape[axis] == 1:
            return value
        if (key := (value, axis, step)) not in self.known:
            self.known[key] = self.compute(value.op, axis, step)
        return self.known[key]

    def compute(self, op: Any, axis: int, step: int) -> Value:
        source_axis = axis
        match op:
            case tt.MakeRange(start, end):
                index = self.place(tt.MakeRange(0, (end - start) // step), op)
                index = self.place(arith.MulI(index, self.constant(step, index, op)), op)
                return self.place(arith.AddI(index, self.constant(start, index, op)), op)
            case tt.ExpandDims():
                source_axis -= op.axis < axis
            case tt.Trans():
                source_axis = op.order[axis]
            case tt.Splat() | tt.Broadcast():
                pass
            case arith.Constant() if constant_of(op.result) is not None:
                pass
            case _ if op is None or not (op.pure and op.elementwise) or isinstance(op, tt.InlineAsm):
                raise _OpaqueError
        operands = {value: self.sample(value, source_axis, step) for value in op.operands}
        if isinstance(op, arith.ShRUI | arith.ShRSI) and (shift := constant_of(op.rhs)) in range(1, 31):
            dividend = operands[op.lhs]
            if self.facts.range(dividend)[0] >= 0 and self.divides(shift, dividend):
                return self.quotient(dividend, shift, op)
        return self.place(_smaller(op, operands, axis, step), op)

    def constant(self, number: int, like: Value, beside: Op) -> Value:
        return self.place(arith.Constant(number, type=like.type), beside)

    def divides(self, shift: int, value: Value) -> bool:
        return is_integer(value.type) and every(self.facts.known(value), value.type) >= 1 << shift

    def quotient(self, value: Value, shift: int, at: Op) -> Value:
        """A multiple of `1 << shift`, divided term by term, so that `(a + 2 * i) >> 1` still counts up."""
        op: Any = value.op
        if isinstance(op, arith.MulI) and not self.facts.wraps(op) and (factor := constant_of(op.rhs)):
            if factor % (1 << shift) == 0:
                return self.place(arith.MulI(op.lhs, self.constant(factor >> shift, value, at)), at)
        elif (
            isinstance(op, tt.ExpandDims | tt.Broadcast | arith.ExtSI)
            or (isinstance(op, arith.AddI) and not self.facts.wraps(op))
            or (isinstance(op, arith.RemUI) and min(self.facts.range(v)[0] for v in op.operands) >= 0)
        ) and all(self.divides(shift, v) and shift < v.type.scalar.bits for v in op.operands):
            new = op.clone({v: self.quotient(v, shift, at) for v in op.operands})
            new.attrs, new.range = {}, None
            return self.place(new, at)
        return self.place(arith.ShRSI(value, self.constant(shift, value, at)), at)


def _smaller(op: Any, operands: dict[Value, Value], axis: int, step: int) -> Any:
    """A copy of `op` for a tile that is shorter along `axis`. Hints were about the long one."""
    new, tile = op.clone(dict(operands)), op.result.type
    shape = [extent // step if n == axis else extent for n, extent in enumerate(tile.shape)]
    new.result.type = Tile(shape, tile.element)
    new.attrs = {name: value for name, value in new.attrs.items() if name not in HINTS}
    return new
