"""Rotates long rows that start off a vector's boundary, so that all but their ends move as aligned vectors.

Elementwise ops do not care which thread holds which element. So if a row starts `shift` elements past a
boundary, `arange` is rotated by as much, within each *period*: what the block's threads hold with one vector
each. With vectors of 4, a period of 12 and a shift of 1:

    as written    0  1  2  3 |  4  5  6  7 |  8  9 10 11      12 13 14 15 | 16 17 18 19 | 20 21 22 23
    rotated      11  0  1  2 |  3  4  5  6 |  7  8  9 10      23 12 13 14 | 15 16 17 18 | 19 20 21 22

Now every thread but the first holds aligned vectors, and the first has the parts of some, such as 11 to 14.
The accesses become `wt.rotated_load` and `wt.rotated_store`, from which `lower.rotated` makes those vectors.

A row must get the same bits at any address. No element leaves its period, so a sum first adds up the periods,
then rotates the result back, and goes on in the order of the row. For the same reason, whether a kernel is
rotated never depends on how its arguments are aligned: an access that may be out of step tests that itself.

All the rows of a kernel are rotated alike, so two accesses that one thread did as written still share one.
"""

from __future__ import annotations

from collections import Counter
from math import prod
from typing import Any, NamedTuple

from wavetile.analysis import Facts
from wavetile.analysis.affine import Affine, Axes, Bound, Term, Terms, collected, conjuncts, minus
from wavetile.analysis.combiners import depends_on_order, may_walk_rows
from wavetile.analysis.transfer import HINTS, every, has_hints, unit_of
from wavetile.analysis.widths import VECTOR_BYTES
from wavetile.hardware import Chip
from wavetile.ir import Block, Builder, Module, Op, Value
from wavetile.ir.checks import defined_by
from wavetile.ir.dialects import arith, scf, tt, wt
from wavetile.ir.rewrite import defined_in, remove_dead
from wavetile.ir.types import Tile, i32, i64
from wavetile.passes.affine_code import resized, scalar_sum, spread
from wavetile.passes.context import Context
from wavetile.support import intervals

SHORTEST_ROW = 1024  # elements
SHORTEST_STEP, LONG_STEP = 4096, 16384  # that gained on an H100: in a loop of many steps, and of few
MOST_ELEMENTS = 8  # in a vector: each is a register for a sum to rotate back
WIDE_ENOUGH = 8  # bytes a lane
OWN_REGISTERS = 8  # of a thread, besides those for its share of a row


class _Start(NamedTuple):
    """Where an access's rows start: `base` plus `terms`, less whole vectors."""

    base: Value
    terms: Terms


class _Refusal(Exception):
    """With the reason."""


def rotate_rows(module: Module, context: Context) -> None:
    # A buffer op is masked for free, and by AMD's counts narrow ones cost less than the work at the ends.
    lacks_buffer_ops = context.chip.has_buffer_ops and "convert_buffer_ops" in context.options.skip_passes
    if not (context.chip.has_tma or lacks_buffer_ops):
        return
    function = module.kernel
    tiles = [op for op in function.walk() if isinstance(op, tt.Load | tt.Store) and op.ptr.type.shape]
    largest = max(tiles, key=lambda op: op.ptr.type.size, default=None)
    if largest is None or module.programs_per_block > 1 or largest.ptr.type.shape[-1] < SHORTEST_ROW:
        return
    accesses = [op for op in tiles if op.ptr.type.shape[-1] == largest.ptr.type.shape[-1]]
    rows = _Rows(module, accesses)
    if largest.ptr.type.size < rows.width * rows.threads or not rows.are_narrow():
        return
    try:
        rows.rotate(context)
    except _Refusal as refusal:
        context.declined(largest, "rotation of unaligned rows onto whole vectors", str(refusal))


class _Rows:
    """The tiles whose last axis is as long as that of `accesses`."""

    def __init__(self, module: Module, accesses: list[Any]) -> None:
        self.function, self.accesses = module.kernel, accesses
        self.facts = Facts(self.function)
        self.affine = Affine(self.facts, lambda op: has_hints(op.attrs))  # wrapping spares the low bits
        self.length = accesses[0].ptr.type.shape[-1]
        self.unit = min(unit_of(op.ptr.type) for op in accesses)
        self.width = min(VECTOR_BYTES // self.unit, MOST_ELEMENTS)
        self.threads = module.num_warps * module.warp_size
        self.period = min(self.length, self.width * self.threads)
        self.starts = {op: start for op in accesses if (start := self.start(op.ptr))}

    def is_row(self, value: Value) -> bool:
        return isinstance(value.type, Tile) and value.type.shape[-1] == self.length

    def factor(self, term: Term) -> int:
        parts = [every(self.facts.known(part), part.type) for part in (term.tile, *term.factors) if part]
        return prod(parts) * (term.scale & -term.scale)

    def start(self, pointers: Value) -> _Start | None:
        """None unless the pointers count up along each row."""
        form, axis = self.affine.opened(self.affine.form(pointers)), pointers.type.rank - 1
        if self.facts.contiguity(pointers)[axis] < self.length or not form.base or form.base.type.shape:
            return None
        base, terms = form.base, [term for term in form.terms if not term.varies_along(axis)]
        for term in form.terms:
            if term.tile and term.varies_along(axis):
                if not isinstance(term.tile.op, tt.MakeRange):
                    return None
                terms.append(Term(None, term.factors, term.scale * term.tile.op.start))
        while len(sources := self.facts.sources.get(base, ())) == 2:  # a loop may step by whole vectors
            first, step = (self.affine.opened(self.affine.form(source)) for source in sources)
            if step.base is not base or not first.base or self.uneven(step.terms):
                break
            base, terms = first.base, [*terms, *first.terms]
        return _Start(base, self.uneven(tuple(terms)))

    def uneven(self, terms: Terms) -> Terms:
        return tuple(term for term in collected(terms) if self.factor(term) % self.width)

    def are_narrow(self) -> bool:
        terms = [term for start in self.starts.values() for term in start.terms]
        return any(self.factor(term) * self.unit < WIDE_ENOUGH for term in terms)

    def is_aligned(self, base: Value) -> bool:
        return self.facts.divisibility(base)[0] >= VECTOR_BYTES

    def ends(self, mask: Value | None) -> list[Bound]:
        """The bounds that end a mask's rows. Its other parts must be the same all along each."""

        def along(lengths: tuple[int, ...], axes: Axes) -> int:
            return lengths[axes.index(axis)] if axis in axes else self.length

        found, axis, facts = [], mask.type.rank - 1 if mask else 0, self.facts
        for part in conjuncts(mask):
            tile = part.op.result if isinstance(part, Bound) else part.tile
            if not tile or along(facts.constancy(tile), part.axes) == along(tile.type.shape, part.axes):
                continue
            if not (
                isinstance(part, Bound)
                and along(facts.contiguity(part.counter), part.axes) == self.length
                and along(facts.constancy(part.limit), part.axes) == self.length
                and part.counter.type.scalar.bits >= 32
                and (  # those of 64 bits count up even as they wrap
                    facts.range(part.counter) != intervals.whole(64)
                    or along(facts.divisibility(part.counter), part.axes) >= self.length
                )
            ):
                raise _Refusal("a mask does more than end a row")
            found.append(part)
        return found

    def pattern(self, term: Term) -> tuple[Any, ...]:
        """What terms have in common that are likely to be equal, as `row * x_stride` and `row * y_stride`."""
        factors = frozenset(term.factors).difference(self.function.body.args)
        return term.tile, factors, len(term.factors), term.scale % self.width

    def leader(self) -> _Start:
        """The start that sets the shift. It is a store's, as narrow stores cost more than narrow loads."""
        if any(op not in self.starts or (op.is_load and op.has_effects()) for op in self.accesses):
            raise _Refusal("an access to them is scattered or volatile")
        starts = self.starts.values()
        if any(term.tile and term.tile.type.size > 1 for start in starts for term in start.terms):
            raise _Refusal("the rows of one tile start at different distances from a boundary")
        if len({frozenset(Counter(map(self.pattern, start.terms)).items()) for start in starts}) > 1:
            raise _Refusal("the accesses start at different distances from a boundary")
        return self.starts[min(self.accesses, key=lambda op: (op.is_load, unit_of(op.ptr.type)))]

    def sort_ops(self) -> tuple[set[Op], set[Op]]:
        """The ops that make rows out of `arange` alone, and those that work on the other rows."""
        indexing, working, data = set[Op](), set[Op](), set[Value]()
        varying: set[Value] = set()
        for op in self.function.body.walk():
            made = list(filter(self.is_row, defined_by(op)))
            taken = list(filter(self.is_row, op.operands))
            is_plain = op.pure and _keeps_places(op) and data.isdisjoint(taken)
            if made and (is_plain or isinstance(op, tt.MakeRange | tt.Splat) or _is_filled(op)):
                if isinstance(op, tt.MakeRange) or not varying.isdisjoint(taken):
                    indexing.add(op)
                    varying.update(made)
            elif made or not data.isdisjoint(taken) or (taken and (op.terminates or op in self.starts)):
                reduces = isinstance(op, tt.Reduce) and not (made and op.axis == op.srcs[0].type.rank - 1)
                if not (reduces or _keeps_places(op) or isinstance(op, scf.For | scf.If | scf.Yield)):
                    raise _Refusal(f"the {op.name.partition('.')[2]} needs their elements in order")
                if isinstance(op, tt.Load | tt.Store) and not data.isdisjoint((op.ptr, op.mask)):
                    raise _Refusal("an address or a mask is made of a tile that is loaded or carried")
                working.add(op)
                data.update(made)
        return indexing, working

    def check_gain(self, chip: Chip) -> None:
        """Narrow accesses keep up while other blocks run beside them, and rotating takes registers.

        So it pays if a unit has room for only one row anyway, or in a loop, whose early loads take more.
        """
        loops = [op for op in self.function.walk() if isinstance(op, scf.For)]
        if loops := [loop for loop in loops if not self.starts.keys().isdisjoint(loop.walk())]:
            are_short = all(loop.is_brief and not may_walk_rows(loop) for loop in loops)
            if self.length < (LONG_STEP if are_short else SHORTEST_STEP):
                raise _Refusal("the loop's steps are too short to pay for the work at their ends")
        else:
            registers = max(map(self.reach, self.accesses)) // self.threads + OWN_REGISTERS
            if chip.resident_blocks(self.threads // chip.warp_size, registers, 0) > 1:
                raise _Refusal("it would take registers from other blocks, which hide the narrow accesses")

    def reach(self, op: Op) -> int:
        """The most elements of a row that an access's mask lets through."""
        ends = (self.facts.range(b.limit)[1] - self.facts.range(b.counter)[0] for b in self.bounds[op])
        return min([self.length, *ends])

    def rotate(self, context: Context) -> None:
        lead, (indexing, working) = self.leader(), self.sort_ops()
        self.bounds = {op: self.ends(op.mask) for op in self.accesses}
        if context.chip.has_tma:
            self.check_gain(context.chip)
        reductions = (op for op in working if isinstance(op, tt.Reduce) and depends_on_order(op))
        sums = {op for op in reductions if op.axis == op.srcs[0].type.rank - 1}
        largest = max((sum(src.type.nbytes for src in op.srcs) for op in sums), default=0)
        if largest * self.period // self.length > context.chip.shared_bytes // 2:
            raise _Refusal("a reduction would take too much shared memory to restore their order")
        terms = [term for start in self.starts.values() for term in start.terms]
        parts = {lead.base, *(part for term in terms for part in (term.tile, *term.factors) if part)}
        block, at, earlier = _place(self.function.body, working, parts)

        code = Builder(loc=self.accesses[0].loc)
        shift, rotated, firsts = self.shift(code, lead), dict[Value, Value](), dict[Value, Value]()

        def copy(op: Op, code: Builder) -> None:
            """An index gets two twins: one rotated, and one that repeats the first of each row."""
            if isinstance(op, tt.MakeRange):
                rotated[op.result] = self.rotated(code, op.start, shift)
                firsts[op.result] = code.constant(op.start, op.result.type)
            else:
                for twins in (rotated, firsts):
                    _drop_hints(code.add(op.clone(twins)))

        def rewrite(ops: list[Op], code: Builder) -> None:
            for op in ops:
                for inner in op.blocks:
                    old, inner.ops = inner.ops, []
                    rewrite(old, Builder(inner.ops))
                code.loc = op.loc
                new = self.access(code, op, firsts, shift, lead) if op in self.starts else op
                if op in working:
                    new.remap(rotated)
                    _drop_hints(new)
                if isinstance(op, tt.Reduce) and op in sums:
                    self.restore_order(code, op, shift)
                code.add(new)
                if op in indexing:
                    copy(op, code)

        for op in filter(indexing.__contains__, earlier):
            copy(op, code)
        rewrite(block.ops[at:], code)
        block.ops[at:] = code.ops
        remove_dead(self.function)
        message = f"rows are rotated onto vectors of {self.width}, so that only their ends are narrow"
        context.note("hint", self.accesses[0].loc, message)

    def access(self, code: Builder, op: Any, firsts: dict[Value, Value], shift: Value, lead: _Start) -> Op:
        def first(value: Value) -> Value:
            return firsts.get(value, value)

        start, type = self.starts[op], op.ptr.type.with_element(i32)
        count = code.constant(self.length, type)
        for _, counter, limit, slack, axes in self.bounds[op]:
            left = code(arith.SubI(first(limit), first(counter)))  # unsigned, if the first element is inside
            left = resized(code, code(arith.MinUI(left, code.constant(self.length, left.type))), i32)
            left = code(arith.AddI(left, code.constant(slack, left.type)))
            count = code(arith.MinUI(count, spread(code, left, axes, type.shape)))
        if op.mask:
            count = code(arith.Select(first(op.mask), count, code.constant(0, type)))
        has_same_base = start.base is lead.base or all(map(self.is_aligned, (start.base, lead.base)))
        in_step = has_same_base and not self.uneven(minus(start.terms, lead.terms))
        cls = wt.RotatedLoad if op.is_load else wt.RotatedStore
        value = op.other or code.constant(0, op.result.type) if op.is_load else op.value
        shift = code(tt.Splat(shift, type=type))
        new = cls(first(op.ptr), count, shift, value, self.width, self.period, in_step, op.cache, op.evict)
        new.written, new.results = op.written, op.results
        for result in new.results:
            result.op = new
        return new

    def shift(self, code: Builder, start: _Start) -> Value:
        terms = [
            Term(None, (code(tt.Unsplat(term.tile)), *term.factors), term.scale) if term.tile else term
            for term in start.terms
        ]
        if not self.is_aligned(start.base):
            unit = code.constant(unit_of(start.base.type), i64)
            terms.append(Term(None, (code(arith.DivUI(code(tt.PtrToInt(start.base, type=i64)), unit)),)))
        return code(arith.AndI(scalar_sum(code, tuple(terms), i32), code.constant(self.width - 1, i32)))

    def rotated(self, code: Builder, first: int, shift: Value) -> Value:
        """`arange`, spelled so that the lowering sees which period each register is in."""
        type = Tile((self.length,), i32)
        place, bits = code(tt.MakeRange(0, self.length)), code.constant(self.period.bit_length() - 1, type)
        begins = code(arith.ShLI(code(arith.ShRUI(place, bits)), bits))
        moved = code(arith.SubI(code(arith.SubI(place, begins)), code(tt.Splat(shift, type=type))))
        place = code(arith.AddI(code(arith.AndI(moved, code.constant(self.period - 1, type))), begins))
        return code(arith.AddI(place, code.constant(first, type))) if first else place

    def restore_order(self, code: Builder, op: tt.Reduce, shift: Value) -> None:
        """Leave `op` one period to reduce, with each element where it was as written."""
        *outer, _ = op.srcs[0].type.shape
        if self.length > self.period:
            shape = (*outer, self.length // self.period, self.period)
            periods = [code(tt.Reshape(src, type=Tile(shape, src.type.element))) for src in op.srcs]
            op.srcs = code.add(tt.Reduce(periods, op.axis, op.combiner.clone({}))).results
        place = code(tt.MakeRange(0, self.period))
        place = code(arith.AddI(place, code(tt.Splat(shift, type=place.type))))
        place = code(arith.AndI(place, code.constant(self.period - 1, place.type)))
        places = spread(code, place, (op.axis,), (*outer, self.period))
        op.srcs = [code(tt.Gather(src, places, op.axis)) for src in op.srcs]


def _is_filled(op: Op) -> bool:
    return isinstance(op, arith.Constant) and not isinstance(op.value, tuple)


def _keeps_places(op: Op) -> bool:
    """Whether an op treats all places along the last axis alike, and leaves it the last."""
    if isinstance(op, tt.ExpandDims):
        return op.axis < op.src.type.rank
    if isinstance(op, tt.InlineAsm):
        return op.is_pure and op.packed_element == 1
    if isinstance(op, wt.Report):
        return op.only_warn  # any other names its element
    return isinstance(op, tt.Broadcast | tt.Load | tt.Store) or (op.pure and op.elementwise and not op.blocks)


def _drop_hints(op: Op) -> None:
    if any(result.type.shape for result in op.results):
        op.attrs = {name: value for name, value in op.attrs.items() if name not in HINTS}


def _place(block: Block, working: set[Op], parts: set[Value]) -> tuple[Block, int, list[Op]]:
    """A place outside loops, after `parts` are known and before all the work; and the ops that lead to it."""
    at, first = next((n, op) for n, op in enumerate(block.ops) if not working.isdisjoint(op.walk()))
    if parts.isdisjoint(value for op in block.ops[at:] for value in (*op.results, *defined_in(op))):
        return block, at, block.ops[:at]
    for inner in first.blocks if isinstance(first, scf.If) else ():
        if working <= set(inner.walk()):
            found, place, earlier = _place(inner, working, parts)
            return found, place, block.ops[:at] + earlier
    raise _Refusal("where they start changes in a loop, or is known too late")
