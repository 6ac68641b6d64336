"""Folding, common subexpressions, loop-invariant code and constant branches in one walk; then dead code.

The walk takes each op out of its block, offers it to the rules in `folds`, and puts down what is left. A pure
op goes to the outermost block that has its operands, though never out of a branch. If an equal op already
lies in a block around it, that one serves instead. So an invariant leaves any number of loops in one step.

An op that carries a user's hint is left as it is, since the hint describes that very value.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from wavetile.analysis.aliases import orders_loads
from wavetile.analysis.transfer import has_hints
from wavetile.ir import Block, Module, Op, Value
from wavetile.ir.dialects import arith, scf, tt
from wavetile.ir.dialects.arith import constant_of
from wavetile.ir.rewrite import Replacement
from wavetile.ir.types import Float, Int, MemDesc, Pointer
from wavetile.passes.context import Context

from .counted_loops import UNROLL, as_for, close_counters, copies, is_batch_of_one, unroll
from .dead_code import is_pure, remove_dead_code
from .folds import may_be_undefined, rules, sink_views

_MOST_WALKS = 3  # a walk is repeated only if it changed what a loop carries
_KEPT_BYTES = 64  # in one thread


def simplify(module: Module, context: Context) -> None:
    # A load that is not repeated stays in registers meanwhile. On NVIDIA, that has not been timed.
    kept_bytes = _KEPT_BYTES * module.num_warps * module.warp_size if context.chip.mfma_version else 0
    for function in module.functions:
        for _ in range(_MOST_WALKS):
            walk = _Walk(function, kept_bytes)
            remove_dead_code(function)
            if not walk.changed_a_loop:
                break


def _key(op: Op) -> tuple[Any, ...]:
    """Equal for equal ops. By their text, 0.0 and -0.0 differ and a NaN equals itself."""
    text = ""
    if op.attribute_fields or op.attrs:
        text = repr(([getattr(op, name) for name in op.attribute_fields], op.attrs))
    return type(op), op.results[0].type, text, *op.operands


@dataclass
class _Scope:
    """A block that is being rebuilt. Scopes are numbered by depth."""

    owner: Op
    old: list[Op]
    floor: int  # the outermost scope that an op may move to from here
    root: int  # where constants go: the function, or a region that must stay self-contained
    table: dict[Any, Op]  # the pure ops in sight, shared down to `root`
    ops: list[Op] = field(default_factory=list)
    keys: list[Any] = field(default_factory=list)  # its own entries in `table`
    loads: dict[Any, Op] = field(default_factory=dict)  # its own, since the last op that may write

    @cached_property
    def only_reads(self) -> bool:
        return not any(any(map(orders_loads, op.walk())) for op in self.old[:-1] if op.has_effects())


class _Walk:
    def __init__(self, function: tt.Func, kept_bytes: int) -> None:
        self.function, self.kept_bytes = function, kept_bytes
        self.scopes: list[_Scope] = []
        self.depth: dict[Value, int] = {}  # of each value that has been put down
        self.replaced: dict[Value, Value] = {}
        self.changed_a_loop = False
        ops = list(function.walk())
        self.uses: Counter[Value] = Counter()  # only `accumulate` needs them
        if any(isinstance(op, tt.Dot | tt.DotScaled) for op in ops):
            self.uses.update(operand for op in ops for operand in op.operands)
        self.block(function, function.body)

    def block(self, owner: Op, block: Block) -> None:
        depth = len(self.scopes)
        scope = _Scope(owner, block.ops, depth, depth, {})
        if isinstance(owner, scf.For | scf.While | scf.If):
            outer = self.scopes[-1]
            scope.root, scope.table = outer.root, outer.table
            if not isinstance(owner, scf.If):
                scope.floor = outer.floor
        self.scopes.append(scope)
        self.depth.update(dict.fromkeys(block.args, depth))
        for op in block.ops:
            self.visit(op)
        block.ops = self.scopes.pop().ops
        for key in scope.keys:
            del scope.table[key]

    def visit(self, op: Op) -> None:
        op.remap(self.replaced)
        if op.region_fields:
            new = self.region_op(op)
        else:
            new = None if op.attrs and has_hints(op.attrs) else self.fold(op)
        if new is None:
            self.put(op)
            return
        values = new.results if isinstance(new, Op) else [new] if isinstance(new, Value) else new
        self.replace(op.results, [self.placed(value, op) for value in values])

    def replace(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        for result, value in zip(old, new, strict=True):
            self.replaced[result] = value
            if self.uses:
                self.uses[value] += self.uses[result]
            value.name = value.name or result.name

    def placed(self, value: Value, instead_of: Op) -> Value:
        """Visit the new ops that a rule made for `value`, and return what it has become."""
        if value.op and value not in self.depth and value not in self.replaced:
            for operand in value.op.operands:
                self.placed(operand, instead_of)
            value.op.loc = value.op.loc or instead_of.loc
            self.visit(value.op)
        return self.replaced.get(value, value)

    def fold(self, op: Op) -> Replacement:
        for rule in rules.by_class.get(type(op), ()):
            if (new := rule(op)) is not None:
                return new
        if isinstance(op, arith.AddF | arith.AddI) and (new := self.accumulate(op)):
            return new
        return sink_views(op) if op.elementwise and op.pure else None

    def accumulate(self, op: arith.Binary) -> Op | None:
        """`dot(a, b) + c` is `dot(a, b, c)`, unless the dot is needed anyway or limits its accumulation."""
        for product, addend in ((op.lhs, op.rhs), (op.rhs, op.lhs)):
            dot = product.op
            if not isinstance(dot, tt.Dot | tt.DotScaled) or self.uses[product] != 1:
                continue
            is_here = self.depth[product] == len(self.scopes) - 1
            if is_here and constant_of(dot.c) == 0 and not getattr(dot, "max_num_imprecise_acc", 0):
                fused = dot.clone({})
                fused.c = addend
                return fused
        return None

    def put(self, op: Op) -> None:
        """Lay `op` down as far out as it may go, unless an equal op is in sight."""
        here = self.scopes[-1]
        depth, key = len(self.scopes) - 1, None
        if is_pure(op) and not op.region_fields and op.results:
            operands, key = op.operands, _key(op)
            if (same := here.table.get(key)) is not None:
                self.replace(op.results, same.results)
                return
            if isinstance(op, arith.Constant):
                depth = here.root
            elif here.floor < depth and not may_be_undefined(op):
                depth = max([here.floor, *(self.depth.get(operand, 0) for operand in operands)])
            here.table[key] = op
            self.scopes[depth].keys.append(key)
        elif isinstance(op, tt.Load | tt.Assert) and here.floor < depth and self.hoist(op, here):
            depth -= 1
        elif isinstance(op, tt.Load) and op.result.type.shape and not op.has_effects():
            first = here.loads.setdefault(_key(op), op)
            if first is not op and op.result.type.nbytes <= self.kept_bytes:
                self.replace(op.results, first.results)
                return
        elif here.loads and any(map(orders_loads, op.walk())):
            here.loads.clear()
        self.scopes[depth].ops.append(op)
        for result in op.results:
            self.depth[result] = depth

    def is_outside(self, value: Value, depth: int) -> bool:
        """Whether `value` has been put down in a scope around the one at `depth`."""
        return self.depth.get(value, depth) < depth

    def hoist(self, op: tt.Load | tt.Assert, here: _Scope) -> bool:
        """Whether the op can run once, ahead of its loop. If so, mask it off in case that is empty.

        An assertion goes too, so as to stay ahead of the load that it guards.
        """
        loop, depth, subject = here.owner, len(self.scopes) - 1, op.operands[0].type
        if not isinstance(loop, scf.For) or not isinstance(subject.scalar, Pointer | Int):
            return False
        if not all(self.is_outside(operand, depth) for operand in op.operands) or not here.only_reads:
            return False
        mask = arith.CmpI("slt" if isinstance(op, tt.Load) else "sge", loop.lower, loop.upper).result
        if subject.shape:
            mask = tt.Splat(mask, type=subject.with_element(mask.type)).result
        if isinstance(op, tt.Assert):
            op.condition = self.placed(arith.OrI(op.condition, mask).result, op)
            return True
        mask = self.placed(arith.AndI(op.mask, mask).result if op.mask else mask, op)
        op.mask = None if constant_of(mask) == 1 and op.other is None else mask
        return True

    def region_op(self, op: Op) -> Replacement:
        if isinstance(op, scf.For):
            return self.loop(op)
        if isinstance(op, scf.If):
            return self.branch(op)
        for block in op.blocks:
            self.block(op, block)
        return as_for(op) if isinstance(op, scf.While) else None

    def inline(self, block: Block, args: Sequence[Value] = ()) -> list[Value]:
        self.replace(block.args, args)
        for op in block.ops[:-1]:
            self.visit(op)
        return [self.replaced.get(value, value) for value in block.terminator.values]

    def branch(self, op: scf.If) -> Replacement:
        if (condition := constant_of(op.condition)) is not None:
            taken = op.then if condition else op.otherwise
            return self.inline(taken) if taken else []
        for block in op.blocks:
            self.block(op, block)
        if op.otherwise is None or has_hints(op.attrs):
            return None
        # A choice between two values that both exist beforehand needs no branch.
        depth = len(self.scopes)
        for result, a, b in zip(
            op.results, op.then.terminator.values, op.otherwise.terminator.values, strict=True
        ):
            is_plain = isinstance(a.type.scalar, Int | Float | Pointer) and not isinstance(a.type, MemDesc)
            if a is b or (is_plain and self.is_outside(a, depth) and self.is_outside(b, depth)):
                self.replace([result], [self.placed(arith.Select(op.condition, a, b).result, op)])
        return None

    def loop(self, op: scf.For) -> Replacement:
        lower, upper, step = (constant_of(bound) for bound in (op.lower, op.upper, op.step))
        if op.lower is op.upper or (None not in (lower, upper) and upper <= lower):
            return op.inits
        if None not in (lower, upper, step) and upper - lower <= step and not is_batch_of_one(op):
            return self.inline(op.body, [op.lower, *op.inits])
        if UNROLL in op.attrs and copies(op)[0] > 1:
            ops, results = unroll(op, copies(op)[0])
            for new in ops:
                self.visit(new)
            return results
        op.attrs.pop(UNROLL, None)
        self.block(op, op.body)
        depth = len(self.scopes)
        same = {}
        for arg, init, last, result in zip(
            op.carried, op.inits, op.body.terminator.values, op.results, strict=True
        ):
            if last is arg or last is init:
                same[arg] = self.replaced[result] = init
        for inner in op.body.walk() if same else ():
            inner.remap(same)
        if close_counters(op, lambda value: self.is_outside(value, depth)) or same:
            self.changed_a_loop = True
        return None
