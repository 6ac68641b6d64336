"""Compiles a loop of dots twice, where its operands are rectangles only if loaded numbers are as expected.

No launch can bound `(start + arange) * stride` if `start`, or the loop's length, was loaded. So it may wrap,
has no affine form, and gets neither TMA nor buffer ops. But sums and products of numbers that are not
negative are largest where those numbers are. The kernel computes that *ceiling* for each op, in 64 bits:

    if every ceiling fits 32 bits:     the loop and what follows it, knowing that nothing wraps
    else:                              a copy that assumes nothing

Likewise, a descriptor that is made from loaded pointers and sizes is tested for rows of whole vectors, and
so is the epilogue after a loop of dots.
Where there are buffer ops, short code without dots is worth the test for overflow too. So is a loop of dots
that divides `start + arange`: unless that is negative, a whole tile may lie in one page, looked up once.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

from wavetile.analysis import Facts
from wavetile.analysis.addresses import span_key
from wavetile.analysis.affine import Affine, Terms, bounds, span, stride, unviewed
from wavetile.analysis.checks import unchecked
from wavetile.analysis.transfer import unit_of
from wavetile.analysis.widths import beneath_views, describe, shortfalls
from wavetile.ir import Block, Builder, Module, Op, Value
from wavetile.ir.dialects import arith, scf, tt
from wavetile.ir.rewrite import blocks_in, defined_in, replace_uses
from wavetile.ir.types import Int, i32, i64
from wavetile.passes.affine_code import resized
from wavetile.passes.context import Context
from wavetile.passes.simplify.apply_facts import apply_facts
from wavetile.support import intervals

from .add_fast_path import MOST_OPS, fork
from .split_pointers import wanted_spans

_DOTS = (tt.Dot, tt.DotScaled)
_MOST = 2**31 - 1
_SMALL = 1 << 16  # a range that is known only to be wider would make the test fail for ordinary sizes


def version_loops(module: Module, context: Context) -> None:
    _version_loop(module, context)
    _version_epilogue(module.kernel, context)


def _version_epilogue(function: tt.Func, context: Context) -> None:
    for block in blocks_in(function):
        holds_dots = [any(isinstance(x, _DOTS) for x in op.walk()) for op in block.ops]
        if not any(holds_dots) or any(isinstance(op, _DOTS) for op in block.ops):
            continue
        tail = block.ops[len(holds_dots) - holds_dots[::-1].index(True) :]
        accesses = [op for op in tail if isinstance(op, tt.Load | tt.Store) and op.ptr.type.rank == 2]
        if not accesses or accesses[0].slow_path or any(isinstance(op, scf.For | scf.While) for op in tail):
            continue
        version = _Version(block, accesses[0], Affine(Facts(function)))
        for access in accesses:
            version.expect_whole_vectors(access)
        if version.multiples:
            context.note(
                "hint", accesses[0].loc, f"the code from here on is compiled twice, {version.fork()}"
            )
            return


def _version_loop(module: Module, context: Context) -> None:
    ops = unchecked(function := module.kernel)
    has_dots = any(isinstance(op, _DOTS) for op in ops)
    accesses: list[tt.PointerAccess]
    if has_dots:
        loops = [
            op for op in ops if isinstance(op, scf.For) and any(isinstance(x, _DOTS) for x in op.body.ops)
        ]
        accesses = [
            op for loop in loops for op in loop.body.ops if isinstance(op, tt.Load) and op.ptr.type.rank == 2
        ]
    elif context.chip.has_buffer_ops and len(ops) <= MOST_OPS:
        accesses = [
            op for op in ops if isinstance(op, tt.PointerAccess) and op.ptr.type.shape and not op.near
        ]
    else:
        return
    if not (accesses := [op for op in accesses if not op.slow_path]):
        return
    hopeful = Affine(Facts(function), stays_whole=lambda op: False)
    accesses = [op for op in accesses if has_dots or _suits_buffer_op(op, hopeful, context)]
    for block in blocks_in(function):
        places = [(op, each) for op in block.ops for each in _within(op) if each in accesses]
        places = [(op, each) for op, each in places if op is not each or not has_dots]
        if places and (reason := _Version(block, places[0][0], hopeful).run(places, context)):
            context.note("hint", places[0][0].loc, f"the code from here on is compiled twice, {reason}")
            if context.chip.has_buffer_ops:
                apply_facts(module, context)
            return


def _suits_buffer_op(access: tt.PointerAccess, hopeful: Affine, context: Context) -> bool:
    """Whether the offsets from a scalar base are small enough, if nothing wraps."""
    terms = hopeful.form(access.ptr).varying
    reach = context.spans.get(span_key(terms)) or span(terms, hopeful.facts)
    return bool(terms) and intervals.contains(wanted_spans(unit_of(access.ptr.type), context)[0], reach)


def _within(op: Op) -> list[Op]:
    return op.body.ops if isinstance(op, scf.For) else [op]


class _Version:
    def __init__(self, block: Block, first: Op, hopeful: Affine) -> None:
        self.block, self.hopeful, self.facts = block, hopeful, hopeful.facts
        start = block.ops.index(first)
        self.code, self.tail = Builder(block.ops[:start], first.loc), block.ops[start:-1]
        self.later = {value for op in self.tail for value in (*op.results, *defined_in(op))}
        self.loops = {op.index: op for op in self.tail if isinstance(op, scf.For)}
        self.ceilings: dict[Value, Value | None] = {}
        self.exact: set[Op] = set()  # if the test passes
        self.multiples: dict[Value, int] = {}
        self.strides: dict[Value, None] = {}  # which are to be in 31 bits

    def run(self, places: list[tuple[Op, tt.PointerAccess]], context: Context) -> str | None:
        """Each access comes with the op of the block that holds it. Returns why there are two versions."""
        for holder, access in places:
            terms = self.expect_exact(access, holder)
            if isinstance(holder, scf.For) and access.by_descriptor:
                self.expect_whole_vectors(access)
            if context.chip.has_tma:
                self.expect_strides(terms)
        why = "an offset that depends on a loaded number may overflow; `tl.int64` would spare the copy"
        if context.chip.has_buffer_ops:  # on NVIDIA, it has not been timed
            why = why if self.exact else "an index that is divided may be negative"
            for op in places[0][0].walk():
                if isinstance(op, arith.DivSI) and op.result.type.shape and self.facts.range(op.lhs)[0] < 0:
                    self.expect_ceilings([op.lhs])
        for op in (inner for outer in self.tail for inner in outer.walk()) if self.multiples else ():
            if isinstance(op, tt.PointerAccess) and op.by_descriptor:
                self.expect_whole_vectors(op)
                self.expect_strides(self.hopeful.form(op.ptr).terms if context.chip.has_tma else ())
        return self.fork(why) if self.multiples or self.exact else None

    def fork(self, why: str = "") -> str:
        fork(self.block, self.code, self.tail, self.test(), self.rely)
        names = ", ".join(map(describe, self.multiples))
        return f"for rows that are whole vectors or not: {names} decide" if names else f"since {why}"

    def expect_exact(self, access: Any, loop: Op) -> Terms:
        """Returns the terms of its address, if that is a rectangle."""
        hopeful = self.hopeful
        forms = [hopeful.form(access.ptr)]
        if isinstance(loop, scf.For) and forms[0].base in loop.carried:
            forms.append(hopeful.form(loop.inits[loop.carried.index(forms[0].base)]))
        terms, base = tuple(term for form in forms for term in form.terms), forms[-1].base
        is_box = (
            base
            and not base.type.shape
            and all(stride(terms, axis) is not None for axis in range(access.ptr.type.rank))
        )
        if not is_box or not any(hopeful.may_wrap_narrow(op) for form in forms for op in form.conditions):
            return terms if is_box else ()
        doubted = {
            op
            for form in (*forms, *map(hopeful.excess, bounds(getattr(access, "mask", None))))
            for op in form.conditions
        }
        in_order = [op for op in self.facts.function.walk() if op in doubted and hopeful.may_wrap_narrow(op)]
        self.expect_ceilings([op.result for op in in_order])
        return terms

    def expect_ceilings(self, values: list[Value]) -> None:
        before = dict(self.ceilings), set(self.exact)
        if not all(map(self.ceiling, values)):
            self.ceilings, self.exact = before

    def ceiling(self, value: Value) -> Value | None:
        value = unviewed(value)[0]
        if value not in self.ceilings:
            self.ceilings[value] = self.new_ceiling(value)
        return self.ceilings[value]

    def new_ceiling(self, value: Value) -> Value | None:
        code, op, (low, high) = self.code, value.op, self.facts.range(value)
        if low >= 0 and (high < _SMALL or low == high) and not (op and self.hopeful.may_wrap(op)):
            return code.constant(high, i64)
        if not value.type.shape and value not in self.later:
            return resized(code, value, i64)
        if loop := self.loops.get(value):
            return self.ceiling(loop.lower) and self.ceiling(loop.upper)
        if isinstance(op, arith.AddI | arith.MulI) and value.type.scalar is i32:
            a, b = self.ceiling(op.lhs), self.ceiling(op.rhs)
            self.exact.add(op)
            return code(type(op)(a, b)) if a and b else None
        return None

    def expect_strides(self, terms: Terms) -> None:
        """A tensor map takes no negative stride. Alone, that is not worth a second version."""
        for factor in (factor for term in terms if term.tile for factor in term.factors):
            factor = factor.op.src if isinstance(factor.op, arith.ExtSI) else factor
            is_open = factor not in self.later and factor not in self.facts.function.body.args
            if is_open and not intervals.contains((0, _MOST), self.facts.range(factor)):
                self.strides[factor] = None

    def expect_whole_vectors(self, access: tt.PointerAccess) -> None:
        """A matrix's base and strides are most often aligned, and its last extent too."""
        wanted = []
        for kind, value, _, factor in shortfalls(self.facts, access):
            value = beneath_views(value.op.src if isinstance(value.op, tt.IntToPtr) else value)
            is_scalar = isinstance(value.type, Int) and value not in self.later
            # Of an argument or a constant, we already know that it is no such multiple.
            is_open = value not in self.facts.function.body.args and not isinstance(value.op, arith.Constant)
            if kind != "multiple" or not is_scalar or not is_open:
                return
            wanted.append((value, factor))
        for value, factor in wanted:
            self.multiples[value] = max(self.multiples.get(value, 1), factor)

    def test(self) -> Value:
        """No bit is set that should not be. A negative ceiling has the highest set."""
        code = self.code
        wrong = [(ceiling, ~_MOST) for ceiling in self.ceilings.values() if ceiling]
        wrong += [(resized(code, value, i64), ~_MOST) for value in self.strides]
        wrong += [(resized(code, value, i64), factor - 1) for value, factor in self.multiples.items()]
        bits = [code(arith.AndI(value, code.constant(mask, i64))) for value, mask in wrong]
        return code(arith.CmpI("eq", reduce(lambda a, b: code(arith.OrI(a, b)), bits), code.constant(0, i64)))

    def rely(self, fast: Block) -> None:
        """What holds only in here is said of copies, so all that is computed from it is computed again."""
        code, known = Builder(loc=self.code.loc), {}
        for value in self.multiples | self.strides:
            bits = -self.multiples.get(value, 1) & (_MOST if value in self.strides else -1)
            known[value] = code(arith.AndI(value, code.constant(bits, value.type)))
        inside, needed = set(fast.walk()), _sources(fast)
        for op in self.facts.function.walk():
            is_stale = op in self.exact or any(operand in known for operand in op.operands)
            if is_stale and op in needed and op.result not in known:
                copy = code.add(op.clone(known))
                self.exact.update([copy] if op in self.exact else [])
        for op in self.exact.intersection([*code.ops, *inside]):
            op.no_wrap, op.range = True, intervals.intersect((0, _MOST), op.range or (0, _MOST))
        replace_uses(fast, known)
        fast.ops[:0] = code.ops


def _sources(block: Block) -> set[Op]:
    """The plain ops outside a block from which it gets values, at first or second hand."""
    inside, found = set(block.walk()), set[Op]()
    pending = [operand for op in inside for operand in op.operands]
    while pending:
        op = pending.pop().op
        if op and op.pure and not op.region_fields and op not in inside and op not in found:
            found.add(op)
            pending += op.operands
    return found
