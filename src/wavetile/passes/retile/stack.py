"""Runs several instances as one, along a new axis.

The instance's number becomes a tile of P, and every value that depends on it gains a leading axis of P. A
row's softmax thus becomes the softmax of P rows, on axis 1. Instances to spare have their accesses masked
off. A branch that instances take differently, such as an early return, runs both ways, masked likewise.
What all add to one place is added up first, and takes one atomic; so does their maximum, and the like.

Stacked steps of a loop each keep totals of their own, element by element, which meet after the loop:

    for i in range(0, n, B):                      for i in range(0, n, P * B):
        total += sum(load(x + i + arange))   ->       parts += load(x + i + B * place[:, None] + arange)
                                                  total += sum(parts)
"""

from __future__ import annotations

from typing import Any, NamedTuple

from wavetile.analysis.combiners import KINDS, identity, standard_kind
from wavetile.analysis.transfer import HINTS
from wavetile.ir import Block, Builder, Op, Value
from wavetile.ir.dialects import arith, scf, tt
from wavetile.ir.rewrite import blocks_in, replace_uses, users
from wavetile.ir.types import Float, Tile, Type, i1, i32, i64
from wavetile.passes.affine_code import reduced, resized, spread
from wavetile.passes.simplify.dead_code import is_pure
from wavetile.passes.simplify.folds import may_be_undefined

from .grid import programs_along, take_run
from .instances import Refused, advance, advanced, check_combiners, later_steps, lengthen_step

# Besides these, every pure elementwise op can be stacked.
_PURE = (arith.Constant, tt.MakeRange, tt.GridQuery, tt.View, tt.Join, tt.Gather, tt.Reduce, tt.Scan)
_ENDS = (scf.Yield, tt.ReduceReturn, tt.ScanReturn, tt.Return)
_STACKABLE = (*_PURE, *_ENDS, tt.Load, tt.Store, tt.AtomicRMW, tt.Assert, scf.For, scf.If)
_ATOMIC_TOTALS: dict[str, type[arith.Binary]] = {"add": arith.AddI, "fadd": arith.AddF, "xor": arith.XOrI}
_ATOMIC_TOTALS |= {"and": arith.AndI, "min": arith.MinSI, "umin": arith.MinUI}
_ATOMIC_TOTALS |= {"or": arith.OrI, "max": arith.MaxSI, "umax": arith.MaxUI}


def check_stackable(block: Block) -> None:
    """Loops are taken to have the same bounds in every instance."""
    for op in block.walk():
        is_plain_dot = type(op) is tt.Dot and op.c.type.rank == 2
        if not (isinstance(op, _STACKABLE) or is_plain_dot or (op.elementwise and is_pure(op))):
            raise Refused.by(op)
        if isinstance(op, scf.If) and (division := next(filter(may_be_undefined, op.walk()), None)):
            raise Refused.by(division, "is in a branch, and its divisor may be zero outside it")
        if op.region_fields and not isinstance(op, scf.For | scf.If):
            check_combiners(op)


def stack_programs(function: tt.Func, count: int, axes: tuple[int, ...]) -> None:
    """A block takes a run of up to `count` programs, from the grid's `axes` read as one."""
    stacker = _Stacker(function, count, Builder(loc=function.loc), are_programs=True)
    code = stacker.code
    sizes = [programs_along(function, axis) for axis in axes]
    first, live = take_run(code, sizes, 0, count)
    last, place = stacker.lifted(code(arith.SubI(live, code.constant(1, i32)))), code(tt.MakeRange(0, count))
    stacker.exists = code(arith.CmpI("sle", place, last))
    # Places to spare take the last program's id, so that whatever is known of its indices holds of theirs.
    rest = code(arith.AddI(stacker.lifted(first), code(arith.MinSI(place, last))))
    rest.op.no_wrap = True
    ids = {}
    for axis, size in zip(axes[:-1], sizes, strict=False):
        divisor = stacker.lifted(size)
        ids[axis], rest = code(arith.RemUI(rest, divisor)), code(arith.DivUI(rest, divisor))
    ids[axes[-1]] = rest
    for op in function.walk():
        if isinstance(op, tt.ProgramId) and op.axis in axes:
            stacker.stacked[op.result], ids[op.axis].name = ids[op.axis], f"tl.program_id({op.axis})"
        elif isinstance(op, tt.NumPrograms) and op.axis in axes:
            stacker.same[op.result] = sizes[axes.index(op.axis)]
    stacker.run(function.body.ops, None)
    function.body.ops = code.ops


class Total(NamedTuple):
    """A carried value that each step only combines with `term`, once `finish` has reduced that."""

    combine: type[arith.Binary]
    term: Value
    finish: list[Op]


def totals(function: tt.Func, loop: scf.For) -> dict[int, Total]:
    """By their places among the carried values. All the others must be pointers that advance."""
    used_by, found = users(function), {}
    for n, (arg, last) in enumerate(zip(loop.carried, loop.body.terminator.values, strict=True)):
        if advance(loop, arg) and not used_by[loop.results[n]]:
            continue
        # `max(reduce(x), m)` may also be written `reduce(max(x, m))`.
        own, outer = (used_by[arg] or [loop])[0], list[Op]()
        if is_spread := isinstance(own, tt.Splat) and len(used_by[own.result]) == 1:
            last, outer = _before_reductions(last, type(used_by[own.result][0]), used_by)
        step, mine = last.op, own.result if is_spread else arg
        kind = KINDS.get(type(step), "")
        is_alone = len(used_by[arg]) == len(used_by[last]) == 1
        if (
            not kind
            or not is_alone
            or mine not in step.operands
            or (is_spread and kind[:2] not in ("mi", "ma"))
        ):
            raise Refused(
                f"each step needs the {f'`{arg.name}`' if arg.name else 'result'} of the one before"
            )
        if isinstance(step, arith.MulF) or (isinstance(step, arith.AddF) and last.type.scalar.bits < 32):
            raise Refused.by(step, "could overflow in parts that cancel in the total")
        term, inner = _before_reductions(step.rhs if step.lhs is mine else step.lhs, type(step), used_by)
        found[n] = Total(type(step), term, inner + outer)
    return found


def _before_reductions(value: Value, kind: Any, used_by: dict[Value, list[Op]]) -> tuple[Value, list[Op]]:
    ops: list[Op] = []
    while len(used_by[value]) == 1 and (
        isinstance(op := value.op, tt.Reshape)
        or (isinstance(op, tt.Reduce) and (standard_kind(op) or "") == KINDS.get(kind))
    ):
        value, ops = op.operands[0], [op, *ops]
    return value, ops


def stack_steps(function: tt.Func, loop: scf.For, count: int) -> None:
    kept, end = totals(function, loop), loop.body.terminator
    amounts = {arg: amount for arg in loop.carried if (amount := advance(loop, arg))}
    stacker = _Stacker(function, count, Builder(loc=loop.loc), are_programs=False)
    code, before, after = stacker.code, Builder(loc=loop.loc), Builder(loc=loop.loc)
    place = resized(code, code(tt.MakeRange(0, count)), loop.index.type)
    stacker.exists = code(arith.CmpI("sle", place, stacker.lifted(later_steps(code, loop, count))))
    ahead = code(arith.MulI(place, stacker.lifted(loop.step)))
    index = stacker.stacked[loop.index] = code(arith.AddI(stacker.lifted(loop.index), ahead))
    index.op.no_wrap, index.name = True, loop.index.name
    for arg, amount in amounts.items():
        steps = stacker.spread(resized(code, place, i64), arg.type.shape)
        ahead = code(arith.MulI(steps, stacker.lifted(resized(code, amount, i64))))
        stacker.stacked[arg] = code(tt.AddPtr(stacker.lifted(arg), ahead))
    stacker.run(loop.body.ops[:-1], None)

    end.values = [advanced(code, arg, amounts[arg], count) if arg in amounts else arg for arg in loop.carried]
    replaced = {}
    for n, (combine, term, finish) in kept.items():
        term = stacker.lifted(stacker.same.get(term, term))
        loop.inits.append(before.constant(identity(KINDS[combine], term.type.scalar), term.type))
        loop.body.args.append(parts := Value(term.type, None, loop.carried[n].name))
        loop.results.append(Value(term.type, loop, parts.name))
        exists = stacker.spread(stacker.exists, term.type.shape[1:])
        end.values.append(code(arith.Select(exists, code(combine(parts, term)), parts)))
        total = reduced(after, combine, loop.results[-1])
        for op in finish:
            total = after(op.clone({op.operands[0]: total}))
        replaced[loop.results[n]] = after(combine(loop.inits[n], total))
    loop.body.ops = [*code.ops, end]
    block = next(block for block in blocks_in(function) if loop in block.ops)
    at = block.ops.index(loop)
    block.ops[at : at + 1] = [*before.ops, loop, *after.ops]
    replace_uses(function, replaced)
    lengthen_step(function, loop, count)


class _Stacker:
    exists: Value  # which places have an instance

    def __init__(self, function: tt.Func, count: int, code: Builder, are_programs: bool) -> None:
        self.count, self.code, self.are_programs = count, code, are_programs
        self.used_by = users(function)
        self.stacked: dict[Value, Value] = {}  # each value that differs between instances, with its new axis
        self.same: dict[Value, Value] = {}  # uniform values that have been replaced

    def wider(self, type: Type) -> Tile:
        return Tile((self.count, *type.shape), type.scalar)

    def lifted(self, value: Value) -> Value:
        if value in self.stacked:
            return self.stacked[value]
        return spread(self.code, value, tuple(range(1, value.type.rank + 1)), (self.count, *value.type.shape))

    def spread(self, each: Value, shape: tuple[int, ...]) -> Value:
        """One value for each instance, repeated over a tile of `shape` for each."""
        return spread(self.code, each, (0,), (self.count, *shape))

    def both(self, a: Value | None, b: Value) -> Value:
        return self.code(arith.AndI(a, b)) if a else b

    def negated(self, each: Value) -> Value:
        return self.code(arith.XOrI(each, self.code.constant(1, self.wider(i1))))

    def run(self, ops: list[Op], active: Value | None) -> None:
        """`active` says which instances have come this way; None, that all have."""
        for op in ops:
            self.code.loc = op.loc
            op.remap(self.same)
            if isinstance(op, scf.For) or (isinstance(op, scf.If) and op.condition not in self.stacked):
                self.together(op, active)
            elif isinstance(op, scf.If):
                self.both_ways(op, active)
            elif isinstance(op, tt.AtomicRMW) and self.is_shared_total(op):
                self.add_once(op, active)
            elif (
                isinstance(op, tt.Assert | tt.Atomic)
                or (isinstance(op, tt.Access) and active)
                or any(operand in self.stacked for operand in op.operands)
            ):
                self.stacked.update(zip(op.results, self.stack(op, active), strict=True))
            else:
                self.code.add(op)

    def together(self, op: scf.For | scf.If, active: Value | None) -> None:
        """All instances go the same way. What they hand on is stacked."""
        if isinstance(op, scf.For):
            op.inits = list(map(self.lifted, op.inits))
        for value in (*op.results, *getattr(op, "carried", ())):
            self.stacked[value] = Value(self.wider(value.type), value.op, value.name)
        for block in op.blocks:
            (*ops, end), block.ops = block.ops, []
            with self.code.inside(block):
                self.run(ops, active)
                self.code.add(scf.Yield(self.sent_by(end), loc=end.loc))
            block.args = [self.stacked.get(arg, arg) for arg in block.args]
        op.results = [self.stacked[result] for result in op.results]
        op.attrs = {name: each for name, each in op.attrs.items() if name not in HINTS}
        self.code.add(op)

    def both_ways(self, op: scf.If, active: Value | None) -> None:
        taken, sides = self.lifted(op.condition), []
        for block, condition in zip(op.blocks, (taken, self.negated(taken)), strict=False):
            self.run(block.ops[:-1], self.both(active, condition))
            sides.append(self.sent_by(block.terminator))
        for result, *values in zip(op.results, *sides, strict=True):
            self.stacked[result] = self.code(arith.Select(self.spread(taken, result.type.shape), *values))

    def is_shared_total(self, op: tt.AtomicRMW) -> bool:
        """Narrower sums are left alone: a part of one may overflow where the whole does not."""
        element = op.value.type.scalar
        is_total = op.kind == "fadd" if isinstance(element, Float) else op.kind in _ATOMIC_TOTALS
        return is_total and element.bits >= 32 and op.ptr not in self.stacked and not self.used_by[op.result]

    def add_once(self, op: tt.AtomicRMW, active: Value | None) -> None:
        code, terms, combine = self.code, self.lifted(op.value), _ATOMIC_TOTALS[op.kind]
        adds = self.spread(self.both(active, self.exists), op.value.type.shape)
        adds = self.both(op.mask and self.lifted(op.mask), adds)
        nothing = code.constant(identity(KINDS[combine], terms.type.element), terms.type)
        op.value = reduced(code, combine, code(arith.Select(adds, terms, nothing)))
        if active or op.mask in self.stacked:
            op.mask = reduced(code, arith.OrI, adds)
        code.add(op)

    def sent_by(self, end: Op) -> list[Value]:
        return [self.lifted(self.same.get(value, value)) for value in end.operands]

    def stack(self, op: Op, active: Value | None) -> list[Value]:
        new: Any = op.clone({operand: self.lifted(operand) for operand in op.operands})
        for result in new.results:
            result.type = self.wider(result.type)
        match op:
            case tt.Splat():
                new = self.spread(new.src, op.result.type.shape).op
                new.attrs, new.result.name = dict(op.attrs), op.result.name
            case tt.Unsplat() | tt.Reshape():
                new = self.code.add(tt.Reshape(new.src, type=new.result.type, attrs=new.attrs))
            case _:
                self.adjust(new, op, active)
                self.code.add(new)
        for hint in set(HINTS) & new.attrs.keys():
            amounts = new.attrs[hint] if isinstance(new.attrs[hint], tuple) else (new.attrs[hint],)
            if op.result.type.shape:
                new.attrs[hint] = (1, *amounts)
            elif hint != "tt.divisibility":
                del new.attrs[hint]
        return new.results

    def adjust(self, new: Any, op: Op, active: Value | None) -> None:
        """Make room for the new axis in what names an axis, and mask the instances that take no part."""
        match op:
            case tt.ExpandDims() | tt.Reduce() | tt.Scan() | tt.Gather():
                new.axis += 1
            case tt.Trans(_, order):
                new.order = (0, *(axis + 1 for axis in order))
            case arith.Select(condition) if not condition.type.shape:
                new.condition = self.spread(new.condition, op.result.type.shape)
            case tt.Load() | tt.Store() | tt.AtomicRMW():
                new.mask = self.both(new.mask, self.spread(self.both(active, self.exists), op.ptr.type.shape))
                if op.written and self.are_programs:
                    new.written = op.written._replace(is_packed=1)
            case tt.Assert(condition):
                idle = self.negated(self.both(active, self.exists))
                new.condition = self.code(arith.OrI(new.condition, self.spread(idle, condition.type.shape)))
