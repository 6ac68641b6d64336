"""Keeps the slow path of a matmul short, by doing its narrow accesses in parts, in a loop.

A narrow access takes an instruction, a mask and an address for each element. So the copy that seldom runs
would be most of the kernel, take most of the assembler's time, and make the fast path spill with it.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

from wavetile.analysis import Facts
from wavetile.ir import Block, Builder, Module, Op, Value
from wavetile.ir.dialects import scf, tt
from wavetile.ir.rewrite import blocks_in
from wavetile.passes.affine_code import spread
from wavetile.passes.context import Context
from wavetile.passes.retile.instances import Refused
from wavetile.passes.retile.plan import dot_order
from wavetile.passes.retile.resize import Axis, Drift, Splitting, long_axis

_MOST_ACCESSES = 32  # by a thread, in one part
_LEAST_K = 16


def roll_slow_paths(module: Module, context: Context) -> None:
    function, threads = module.kernel, module.num_warps * module.warp_size
    ops = list(function.walk())
    if not any(map(_is_slow, ops)) or not any(isinstance(op, tt.Dot) for op in ops):
        return
    facts = Facts(function)

    def parts_for(accesses: list[Any]) -> int:
        count = sum(op.ptr.type.size // facts.vector_elements(op) for op in accesses)
        return 1 << (max(count - 1, 0) // (threads * _MOST_ACCESSES)).bit_length()

    plans: list[tuple[Block, Op, int, int]] = []  # with the axis, and the number of parts
    for block in blocks_in(function):
        slow: list[Any] = list(filter(_is_slow, block.ops))
        for store in (op for op in slow if isinstance(op, tt.Store) and not _shares_pointers(op)):
            axis = facts.order(store.ptr)[1]
            plans.append((block, store, axis, min(parts_for([store]), store.ptr.type.shape[axis])))
        dots = [op for op in block.ops if isinstance(op, tt.Dot)]
        if slow and len(dots) == 1 and not any(op.has_effects() for op in block.ops[:-1]):
            plans.append((block, dots[0], 1, min(parts_for(slow), _parts_of_sum(dots[0], module, context))))
    for block, op, axis, parts in (plan for plan in plans if plan[-1] > 1):
        with suppress(Refused):
            _Rolling(function, block, op, axis).roll(parts)


def _is_slow(op: Op) -> bool:
    return isinstance(op, tt.Load | tt.Store) and op.slow_path and op.ptr.type.rank == 2


def _shares_pointers(op: Op) -> bool:
    """Its author may then rely on one thread doing each element's accesses, which parts would not keep."""
    return isinstance(op, tt.Access) and bool(op.written and op.written.pointers)


def _parts_of_sum(dot: tt.Dot, module: Module, context: Context) -> int:
    """The most that K can be cut into, with the products still added as on the fast path."""
    is_plain = type(dot) is tt.Dot and dot.c.type.rank == 2 and not dot.sums_in_runs
    if not is_plain or dot.c.type.element.bits < 32:
        return 1
    order = partial(dot_order, dot, module.num_warps, context.target, context.options)
    whole = k = dot.a.type.shape[1]
    while k > _LEAST_K and order() and order(k=k // 2) == order():
        k //= 2
    return whole // k


class _Rolling(Splitting):
    """A loop takes the place of a store or a dot. A part has its own addresses and loads."""

    def __init__(self, function: tt.Func, block: Block, op: Any, axis: int) -> None:
        self.home, self.op = block, op
        self.stored = op.value if isinstance(op, tt.Store) else None
        super().__init__(function, op, [axis] * len(op.operands) if self.stored else [1, 0, None])

    def need(self, value: Value, axis: Axis, depth: int = 0) -> Drift:
        op = value.op
        if long_axis(value, axis) is None:
            return Drift()
        if value is self.stored:
            return self.needs.setdefault((value, axis), Drift())
        is_own_load = op in self.home.ops and not self.stored and not _shares_pointers(op)
        if not op or not (op.pure or is_own_load) or op.region_fields or len(op.results) > 1:
            raise Refused.by(self.op)
        return super().need(value, axis, depth)

    def roll(self, parts: int) -> None:
        op, code = self.op, self.code
        self.factor, code.loc = 1 / parts, op.loc
        for value, axis in self.needs:  # operands come first
            assert axis is not None
            new = self.gathered(value, axis) if value is self.stored else self.copy(value.op, axis)
            self.built[value, axis] = code(new)
        inner = op.clone({})
        self.sinks[inner] = self.sinks[op]
        self.visit(inner, None)
        inits, totals = ([], []) if self.stored else ([op.c], [Value(op.c.type)])
        inner.remap(dict(zip(inits, totals, strict=True)))
        body = Block([self.part, *totals], [*code.ops, scf.Yield(list(inner.results))])
        loop = self.loop(outer := Builder(loc=op.loc), parts, inits, body)
        loop.is_brief, loop.results = True, op.results
        for result in loop.results:
            result.op = loop
        at = self.home.ops.index(op)
        self.home.ops[at : at + 1] = outer.ops

    def gathered(self, value: Value, axis: int) -> Op:
        rows = self.code(self.copy(tt.MakeRange(0, value.type.shape[axis]), 0))
        gather = tt.Gather(value, spread(self.code, rows, (axis,), self.type(value.type, axis).shape), axis)
        gather.slow_path = True
        return gather
