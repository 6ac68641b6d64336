"""Asks each launch what the code alone cannot prove, and writes the answers into the IR.

`col % N` counts up only if `col` is not negative, and that depends on the grid. Instead of assuming it, or
testing it in the kernel, the launcher evaluates the index arithmetic on intervals, and each set of answers
has its own variant of the kernel. So ask little, and ask what ordinary launches answer alike:

- Is an argument that narrows an access a multiple of 2, 4 or 8? Do groups that share a scale end with tiles?
- Does the arithmetic behind addresses, masks and loop bounds never wrap? Are its divisions of non-negative
  numbers? Do the offsets within a tile fit 32 bits, or 2 GiB?
- In a kernel with dots, or its own buffer ops: are the strides of its loads positive, and within 32 bits?
- Where there are buffer ops: does an access stay in the 2 GiB after its argument?
- Is a mask that is the same in every program always true?
- In which part of a long tile does the mask `arange < n` end?
- Are the storages that a loop writes apart from those that it reads, so that it can be pipelined?
- Which tiles suit the grid, and are the loops short or long? See `retile.questions`.

The specialised module keeps the conditions that it relies on, as its `guard`, so that a dump of it cannot be
launched where they fail.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from wavetile.abi.questions import Questions, Row
from wavetile.analysis import Facts
from wavetile.analysis.addresses import Addresses, span_key
from wavetile.analysis.affine import Terms, bounds, span, unviewed
from wavetile.analysis.aliases import pairs_to_ask
from wavetile.analysis.checks import unchecked
from wavetile.analysis.launch import LaunchProgram
from wavetile.analysis.transfer import every, interval_rule, is_integer, unit_of
from wavetile.analysis.widths import shortfalls
from wavetile.ir import Module, Op, Value
from wavetile.ir.dialects import amdg, arith, scf, tt
from wavetile.ir.dialects.builtin import Guard
from wavetile.ir.types import Pointer, i1, i32
from wavetile.passes.context import Context
from wavetile.passes.retile import plan
from wavetile.passes.retile.questions import is_brief, questions
from wavetile.passes.schedule.plan import FEW_STEPS, is_asked_for, is_candidate
from wavetile.passes.simplify.apply_facts import apply_facts
from wavetile.passes.simplify.shrink_loads import group_sizes
from wavetile.support import intervals
from wavetile.support.intervals import Interval

from .split_pointers import BUFFER_BYTES, wanted_spans

_LONG_TILE, _VERY_LONG_TILE = 2048, 16384
_MOST_STEPS = 1 << 16
_STRIDES = 1 << 21, 2**31 - 1


def ask(module: Module, context: Context) -> Questions:
    if module.guard:
        return _checked(module.guard, module)
    survey = _Survey(module, context)
    return survey.program.questions([question.row for question in survey.questions])


def specialize(module: Module, context: Context) -> None:
    """Use the answers to what `ask` asked of this module. With none, only what the code proves is used."""
    if answers := context.answers:
        survey = _Survey(module, context)
        relied_on = []
        for ((kind, step, *numbers), record), answer in zip(survey.questions, answers, strict=True):
            if kind == "within" and answer:
                bounds = tuple(numbers[2 * answer - 2 : 2 * answer])
                record(bounds)
                relied_on.append((kind, step, *bounds))
            elif kind == "multiple" and answer > 1:
                record(answer)
                relied_on.append((kind, step, answer))
            elif kind == "exact" and answer:
                record(True)
                relied_on.append((kind, step))
        guard = survey.program.questions(relied_on)
        module.guard = Guard(guard.steps, guard.questions)
    apply_facts(module, context)


def _checked(guard: Guard, module: Module) -> Questions:
    try:
        # A dry run finds what is wrong with a guard that someone has edited.
        Questions(*guard).answer([_AnyArgument()] * len(module.kernel.body.args), (1, 1, 1))
    except (ValueError, LookupError, TypeError, AttributeError, NameError, SyntaxError, ArithmeticError):
        raise module.error("has a damaged 'wt.guard' attribute, or one from another release") from None
    return Questions(*guard, is_guard=True)


class _AnyArgument(int):
    """Passes for an integer, a pointer, or a descriptor of any rank."""

    shape = strides = (1,) * 5


class _Question(NamedTuple):
    row: Row
    record: Callable[[Any], None]  # takes the interval, the factor or True, if the answer is of any use


class _Survey:
    """Lists the questions. `ask` and `specialize` each make one, and must get the same list."""

    def __init__(self, module: Module, context: Context) -> None:
        self.context, function = context, module.kernel
        self.facts = Facts(function)
        self.program = LaunchProgram(self.facts)
        self.arguments = function.arguments
        self.questions: list[_Question] = []
        self.exact: set[Op] = set()  # if the launch says so
        self.asked: set[Any] = set()

        ops = unchecked(function)
        loops = [op for op in ops if isinstance(op, scf.For)]
        self.has_dots = any(isinstance(op, tt.Dot | tt.DotScaled) for op in ops)
        self.has_quarters = False  # it asks in which quarter of a tile a mask ends
        may_retile = not (context.options.binding_hints or context.pins)
        merging = [loop for loop in loops if may_retile and plan.may_merge_steps(function, loop)]
        self.stackable = {op: loop for loop in merging if not self.has_dots for op in loop.body.walk()}
        indices = _index_arithmetic(ops, self.facts)
        for op in ops:
            if op.results and op.results[0] in indices and interval_rule(op):
                self.ask_about(op)
            if isinstance(op, amdg.BufferAccess):  # then the uniform part of its offsets can be a scalar
                self.ask_sign(op.offsets)
        self.ask_divisibility(ops)
        addresses = Addresses(self.facts, self.is_bounded, self.exact)
        for op in addresses.uniform:
            self.ask_span(addresses.varying.get(op.result, ()), unit_of(op.result.type))
            if context.chip.has_buffer_ops:  # their scalar offsets are unsigned
                terms = (*addresses.uniform[op], *addresses.varying.get(op.result, ()))
                factors = [factor for term in terms for factor in term.factors]
                for factor in factors:  # which grows on the way
                    if factor in self.arguments:
                        self.ask_sign(factor)
                    elif isinstance(factor.op, arith.MulI | arith.ExtSI):
                        factors += [operand for operand in factor.op.operands if operand not in factors]
        for op in ops:
            if isinstance(op, amdg.BufferAccess):  # then its vectors can share their per-lane offsets
                self.ask_strides(addresses.affine.form(op.offsets).varying)
        wants_strides = merging or self.has_dots
        if wants_strides or context.chip.has_buffer_ops:
            hoped = Addresses(self.facts, self.is_bounded, set(ops)).varying  # see `version_loops`
            for op in ops if wants_strides else ():
                if isinstance(op, tt.Load | tt.Store) and op.ptr in hoped:
                    self.ask_strides(hoped[op.ptr])
            for pointers, terms in hoped.items():
                self.ask_span(terms, unit_of(pointers.type))
        if context.chip.has_buffer_ops:
            self.ask_near([op for op in ops if isinstance(op, tt.PointerAccess) and op.ptr.type.shape])
        for question in questions(module, context, self.program, addresses.affine) if may_retile else ():
            self.within(*question)
        # With addresses as integers, a kernel could step from one storage to another.
        has_storages = not any(isinstance(op, tt.PtrToInt) for op in ops)
        for loop in loops:
            if loop in merging and self.facts.range(loop.upper)[1] > plan.LAST_BOUND:
                self.ask_range(loop.upper, [(intervals.whole(loop.upper.type.bits)[0], plan.LAST_BOUND)])
            if context.chip.has_buffer_ops and is_asked_for(loop):  # its steps may then fit a scalar offset
                most = _MOST_STEPS * max(arith.constant_of(loop.step) or 1, 1)
                if self.facts.range(loop.upper)[1] > most:
                    self.ask_range(loop.upper, [(intervals.whole(loop.upper.type.bits)[0], most)])
            if has_storages and (is_candidate(loop, context) or not context.options.binding_hints):
                self.ask_apart(loop)
            if has_storages and context.chip.has_buffer_ops:  # then scalars can come by the scalar cache
                self.ask_apart(loop, of_scalars=True)
            if is_candidate(loop, context) and not is_asked_for(loop):
                self.ask_brief(loop)

    def within(self, step: int, choices: list[Interval], record: Callable[[Interval], None]) -> None:
        self.questions.append(_Question(("within", step, *(end for each in choices for end in each)), record))

    def ask_range(self, value: Value, choices: list[Interval], only_if: int | None = None) -> None:
        """Of a condition, the launch may be asked `only_if` another step is 1."""
        while isinstance(value.op, tt.View) or (
            isinstance(value.op, arith.ExtSI) and value.op.src.type is i32
        ):
            value = value.op.src
        owner = value.op if value.op and len(value.op.results) == 1 else self.arguments.get(value)
        step = self.program.step_of.get(value)
        if step is None or owner is None or (value, *choices) in self.asked:
            return
        self.asked.add((value, *choices))

        def record(bounds: Interval) -> None:
            owner.range = intervals.intersect(bounds, owner.range or bounds)

        if only_if is not None:
            step = self.program.add("muli", step, only_if, 0, 0)
        self.within(step, choices, record)

    def ask_divisibility(self, ops: list[Op]) -> None:
        """Dots gain by each doubling of a vector. Other kernels gain little between a word and the widest.

        Long rows do without the word too, since their quarters already make several variants.
        """
        wanted: dict[Value, set[int]] = defaultdict(set)
        for op in (op for op in ops if isinstance(op, tt.PointerAccess | amdg.BufferAccess)):
            if limits := shortfalls(self.facts, op):
                limits += shortfalls(self.facts, op, plan.LEAST_COPY // unit_of(op.ptr.type) or 1)
            for limit in (limit for limit in limits if limit.kind == "multiple"):
                wanted[limit.value].add(limit.factor)
        for value, factor in group_sizes(ops, self.facts):
            wanted[value].add(factor)
        for arg, useful in wanted.items():
            if arg in self.arguments and arg in self.program.step_of:
                most = max(useful)
                if self.has_dots or isinstance(arg.type, Pointer):
                    factors = {most >> n for n in range(most.bit_length() - 1)}
                else:
                    factors = {most} if self.has_quarters else {most, min(useful)}
                row = "multiple", self.program.step_of[arg], *sorted(factors, reverse=True)
                self.questions.append(_Question(row, partial(_record_factor, self.arguments[arg].attrs)))

    def ask_about(self, op: Any) -> None:
        step = self.program.step_of.get(op.result)
        if step is not None and self.facts.wraps(op) and not isinstance(op, arith.DivSI):
            self.exact.add(op)
            self.questions.append(_Question(("exact", step), partial(setattr, op, "no_wrap")))
        if isinstance(op, arith.DivSI | arith.RemSI):
            for operand in op.operands:
                self.ask_sign(operand)
        elif isinstance(op, arith.CmpI) and op.result.type.shape and step not in self.program.per_program:
            self.ask_mask(op)

    def ask_sign(self, value: Value) -> None:
        if self.facts.range(value)[0] >= 0:
            return
        while isinstance(value.op, tt.View):
            value = value.op.src
        if value.op is None and value in self.program.step_of and value in self.facts.sources:
            self.ask_sign(self.facts.sources[value][0])  # a loop's index is never below its lower bound
        else:
            self.ask_range(value, [(0, intervals.whole(value.type.scalar.bits)[1])])

    def ask_strides(self, terms: Terms) -> None:
        """Bound each stride's factors, so that it is not negative, and a tile of them or one fits 32 bits."""
        for term in terms:
            for factor in term.factors if term.scale > 0 else ():
                wanted = [(0, int((most // term.scale) ** (1 / len(term.factors)))) for most in _STRIDES]
                if not intervals.contains(wanted[0], self.facts.range(factor)):
                    self.ask_range(factor, wanted)

    def ask_mask(self, op: arith.CmpI) -> None:
        for _, index, limit, slack, _ in bounds(op.result):
            first, last = self.facts.range(index)
            is_prefix = first == slack == 0 and index not in self.program.step_of
            if is_prefix and unviewed(limit)[0] in self.arguments and last + 1 >= _LONG_TILE:
                least, most = intervals.whole(limit.type.scalar.bits)
                ends = [least - 1, *self.part_ends(last + 1, limit), most]
                self.ask_range(limit, [(low + 1, high) for low, high in pairwise(ends)])
                return
        if self.facts.known(op.result).constant is None:
            loop = self.stackable.get(op)  # once stacked, its steps have a mask anyway
            only_if = is_brief(loop, self.context.chip.warp_size, self.program) if loop else None
            self.ask_range(op.result, [intervals.TRUE], only_if)

    def part_ends(self, length: int, limit: Value) -> list[int]:
        """A very long tile all but fills a unit's registers, and the masks of narrow accesses take more."""
        if length < _VERY_LONG_TILE:
            self.has_quarters, part = True, length // 4
        else:
            part = length // (8 if every(self.facts.known(limit), limit.type) >= 16 else 16)
        return [*range(part, length, part), length - 1]

    def ask_near(self, accesses: list[Any]) -> None:
        distances, by_step = self.program.distances(), defaultdict(list)
        for op in accesses:
            if op.ptr in distances:
                by_step[distances[op.ptr]].append(op)
        for step, ops in by_step.items():
            self.within(step, [(0, BUFFER_BYTES)], partial(_record_near, ops))

    def ask_brief(self, loop: scf.For) -> None:
        lower, upper, step = (
            self.program.step(loop.lower),
            self.program.step(loop.upper),
            arith.constant_of(loop.step),
        )
        is_open = arith.constant_of(loop.upper) is None and any(op.is_load for op in loop.body.walk())
        if is_open and step and lower is not None and upper is not None:
            span = self.program.add("subi", upper, lower, 0, 0)
            self.within(span, [(-(1 << 62), FEW_STEPS * step)], lambda _: setattr(loop, "is_brief", True))

    def ask_apart(self, loop: scf.For, of_scalars: bool = False) -> None:
        if pairs := sorted(pairs_to_ask(loop, self.facts, of_scalars)):
            self.within(self.program.apart(pairs), [(1, 1)], lambda _: self.context.apart.update(pairs))

    def is_bounded(self, terms: Terms) -> bool:
        parts = [part for term in terms for part in (term.tile, *term.factors) if part]
        if all(self.program.step(part) is not None for part in parts):
            return True
        return intervals.contains(intervals.whole(32), span(terms, self.facts))

    def ask_span(self, terms: Terms, unit: int) -> None:
        choices, key, program = wanted_spans(unit, self.context), span_key(terms), self.program
        if (key, unit) in self.asked or intervals.contains(choices[0], span(terms, self.facts)):
            return
        self.asked.add((key, unit))
        total = program.add("constant", 0, 0)
        for term in terms:
            if (product := program.product(term)) is None:
                return
            total = program.add("widen", total, product, 0, 0)

        def record(bounds: Interval) -> None:
            self.context.spans[key] = intervals.intersect(bounds, self.context.spans.get(key, bounds))

        self.within(total, choices, record)


def _record_near(accesses: list[tt.Access], _: Interval) -> None:
    for op in accesses:
        op.near = True


def _record_factor(attrs: dict[str, Any], factor: int) -> None:
    attrs["tt.divisibility"] = max(attrs.get("tt.divisibility", 1), factor)


def _index_arithmetic(ops: list[Op], facts: Facts) -> set[Value]:
    """The values behind addresses, masks and loop bounds. Hashes are left out: they wrap by design."""
    pending = [value for op in ops for value in _indices_of(op)]
    found: set[Value] = set()
    while pending:
        value = pending.pop()
        if value in found or not (is_integer(value.type) or isinstance(value.type.scalar, Pointer)):
            continue
        found.add(value)
        is_hash = isinstance(value.op, arith.XOrI | tt.MulHiUI) and value.type.scalar is not i1
        if value in facts.sources:
            pending += facts.sources[value]
        elif value.op and value.op.pure and not is_hash:
            pending += value.op.operands
    return found


def _indices_of(op: Any) -> Iterator[Value]:
    if isinstance(op, tt.PointerAccess):
        yield from filter(None, (op.ptr, getattr(op, "mask", None)))
    elif isinstance(op, amdg.BufferAccess):
        yield from filter(None, (op.ptr, op.offsets, getattr(op, "mask", None)))
    elif isinstance(op, scf.For):
        yield from (op.lower, op.upper)
    elif isinstance(op, arith.Select) and not is_integer(op.result.type):
        yield op.condition
    elif isinstance(op, tt.DescriptorAccess):
        yield from op.indices
