"""The cost model: which tiles and steps are worth trying. A launch chooses among them: see `questions`.

A row must get the same bits in any batch. So the grid's size may only steer what adds in the same order
whichever way it goes: the tiles of a matmul on one instruction, how many of a block's places are used, and
whether to pack programs that round no sum.
Trip counts steer the rest, but not those of a loop that may be walking over the rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

from wavetile.abi.options import Options
from wavetile.analysis import Facts
from wavetile.analysis.affine import Affine, number
from wavetile.analysis.aliases import storages_reached
from wavetile.analysis.checks import unchecked
from wavetile.analysis.combiners import depends_on_order
from wavetile.analysis.registers import accumulator_registers, tile_registers
from wavetile.analysis.transfer import unit_of
from wavetile.analysis.widths import VECTOR_BYTES, shortfalls, small_stride
from wavetile.ir import Module, Op, Value
from wavetile.ir.dialects import scf, tt
from wavetile.ir.dialects.arith import constant_of
from wavetile.ir.rewrite import defined_in
from wavetile.ir.types import Float, Tile, byte_size, i32
from wavetile.passes.context import Context
from wavetile.passes.layouts.tile_flow import lies_across, packed_loads
from wavetile.passes.target import Target
from wavetile.support.intervals import Interval

from .grid import Coordinate, Flattened, flattened, program_ids
from .instances import Refused, varying
from .stack import check_stackable, totals
from .widen_programs import ProgramWidening
from .widen_steps import loaded_as_zeros

FEW_WARPS, MOST_DOT_WARPS = 4, 8  # with more than the latter, accumulators share the same registers
_ACCUMULATORS = 128  # registers of them in a thread, before it is better to have more warps
LEAST_COPY = 4  # bytes that a thread can copy to a ring
LONGEST_STEP = 1 << 20  # of a loop's index, once merged
LAST_BOUND = 2**31 - 1 - LONGEST_STEP

# Stacking.
_BLOCK_BYTES = 4096  # of the largest access of stacked programs: the bus counts bytes in flight, not lanes
_ATOMIC_BLOCK_BYTES = 16384  # with atomics: the programs then share their fences, and add up what they can
_STEP_BYTES = 64  # for each thread, of all the loads in stacked steps
_ELEMENTS = 32  # for each thread, of the largest tile
_REQUESTS = 32  # for each thread, of all the loads: each holds registers for its address and its result
_COLUMN_ELEMENTS = 64  # if that lets a warp read neighbouring columns, which share their sectors
_FEWEST_PROGRAMS, _MOST_PROGRAMS = 4, 128
FEW_STEPS = 4  # a loop with no more still leaves a program too little to do
_SOME_STEPS = 64  # or no more than this, if they cannot be merged instead
MANY_WARPS = 16  # then one block keeps its unit's share of the memory bus busy
_UNROLLED, _UNROLLED_OPS = 8, 512  # steps of a recurrence in one turn of its loop, and the most ops in that
_LEAST_STEPS = 4  # that are left of a loop, for it to get them

# Widening. A unit multiplies a tile of m x n in the time of m * n, while the L2 serves it in 74 * (m + n).
_FETCH, _UNHIDDEN = 74, 10  # some of which is never hidden
GAIN = 1.1  # that a tile must promise, to take the place of the author's
CLEAR_GAIN = 1.2  # if threads work on its operands, since fewer blocks then share a unit and hide that
BIG, MIDDLE, SMALL = (128, 256), (128, 128), (64, 128)
DEPTH_BY_AREA = 64  # a tile past `SMALL` needs a K of its area over this, to pay for its start and end
_UNPACKED, _MOST_UNPACKED = 64, 4  # elements of computed operands in a thread; and steps at a time
_CHAIN_ROWS = 64  # of a tile whose rows are reduced: 16 for each warp


class Tiling(NamedTuple):
    factors: tuple[int, int] = (1, 1)  # programs in a block, along the rows and the columns of a dot
    warps: int = 0
    instruction_size: int = 0  # what keeps AMD's instruction as it was: see `Options.matrix_instr_nonkdim`
    is_flattened: bool = False  # the launch has checked the grid's rectangle
    is_turned: bool = False  # tall rather than wide, for a B that has to pass through registers


def power_of_two_within(number: float) -> int:
    return 1 << max(int(number), 1).bit_length() - 1


def access_bytes(op: Any) -> int:
    return op.ptr.type.size * unit_of(op.ptr.type)


def _span(op: Any, facts: Facts) -> int:
    """Its bytes, with the gaps that memory serves along with them."""
    strides = (small_stride(facts, op.ptr, axis) for axis in facts.order(op.ptr)[:1])
    return access_bytes(op) * (next(strides, None) or 1)


def _requests(load: tt.Load, facts: Facts) -> int:
    """How many lanes' loads it takes, if its runs turn out to be aligned."""
    tile = load.ptr.type
    run = max(facts.contiguity(load.ptr), default=1)
    return tile.size // min(run, VECTOR_BYTES // unit_of(tile))


def _largest_tile(ops: Sequence[Op]) -> int:
    return max(result.type.size for op in ops for result in op.results)


def programs_to_stack(module: Module, affine: Affine) -> tuple[int, int]:
    """How many programs give a block enough to do, and the bytes that one program's largest access spans."""
    ops, threads = unchecked(module.kernel), FEW_WARPS * module.warp_size
    largest = max((_span(op, affine.facts) for op in ops if isinstance(op, tt.PointerAccess)), default=0)
    if not largest or not any(isinstance(op, tt.ProgramId) for op in ops):
        return 1, largest
    wanted = _ATOMIC_BLOCK_BYTES if any(isinstance(op, tt.Atomic) for op in ops) else _BLOCK_BYTES
    count = min(wanted // largest, threads * _ELEMENTS // _largest_tile(ops), _MOST_PROGRAMS)
    if requests := sum(_requests(op, affine.facts) for op in ops if isinstance(op, tt.Load)):
        count = min(count, threads * _REQUESTS // requests)
    loops: list[Op] = [op for op in ops if isinstance(op, scf.For)]
    if any(_walks_down_column(owner, affine) for owner in loops or [module.kernel]):
        count = min(_COLUMN_ELEMENTS * threads // _largest_tile(ops), max(count, module.warp_size))
    return power_of_two_within(count) if count >= _FEWEST_PROGRAMS else 1, largest


def may_follow_grid(ops: Sequence[Op]) -> bool:
    """Whether a small grid is worth a variant: idle places would have much to reduce, and no sum rounds."""
    exchanges = [op for op in ops if isinstance(op, tt.Reduce | tt.Scan)]
    moved = max(op.ptr.type.size for op in ops if isinstance(op, tt.PointerAccess))
    return any(op.srcs[0].type.size > moved for op in exchanges) and not any(map(depends_on_order, exchanges))


def step_bytes(loop: scf.For) -> int:
    return sum(access_bytes(op) for op in unchecked(loop) if isinstance(op, tt.Load))


def steps_to_stack(loop: scf.For, threads: int) -> int:
    """How many steps give that many threads enough loads to wait for."""
    by_bytes, step = 1.25 * threads * _STEP_BYTES / step_bytes(loop), constant_of(loop.step)
    largest = _largest_tile(unchecked(loop)[1:])
    return power_of_two_within(min(by_bytes, threads * _ELEMENTS // largest, LONGEST_STEP // step))


def steps_to_unroll(loop: scf.For, threads: int) -> int:
    """For a short step that updates a tile element by element. What is too narrow for a ring needs more."""
    ops = list(loop.body.walk())
    loads = [access_bytes(op) for op in ops if isinstance(op, tt.Load) and op.ptr.type.shape]
    has_state = any(arg.type.shape and isinstance(arg.type.scalar, Float) for arg in loop.carried)
    is_short = loop.is_brief or (loop.trips and loop.trips[1] <= _SOME_STEPS)
    if is_short or not has_state or any(op.region_fields for op in ops):
        return 1
    if not loads or sum(loads) > threads * VECTOR_BYTES:
        return 1
    count = _UNROLLED * (2 if max(loads) < threads * LEAST_COPY else 1)
    return power_of_two_within(min(count, _UNROLLED_OPS // len(unchecked(loop))))


def steps_for_many_warps(loop: scf.For, lanes: int) -> int:
    return _LEAST_STEPS * steps_to_stack(loop, MANY_WARPS * lanes)


def trip_choices(loop: scf.For, lanes: int, least: int) -> list[Interval]:
    """Long enough to stack a few steps, to fill over half of a few warps, and to fill many."""
    if steps_to_stack(loop, MANY_WARPS * lanes) == 1:
        return []
    over_half = steps_to_stack(loop, FEW_WARPS * lanes) // 2 + 1
    starts = {least, over_half, steps_for_many_warps(loop, lanes), 2**31}
    return [(low, high - 1) for low, high in pairwise(sorted(starts)) if low >= least]


def steps_to_unpack(loop: scf.For, module: Module) -> int:
    """How many steps of a matmul give each thread enough of a computed operand to pay for a step's upkeep."""
    dots = [op for op in loop.body.ops if isinstance(op, tt.Dot) and op.c in loop.carried]
    operands = [v for dot in dots for v in (dot.a, dot.b) if v.op in loop.body.ops]
    computed = sum(v.type.size for v in operands if not loaded_as_zeros(v))
    if not computed or any(isinstance(op, tt.Reduce | tt.Scan) for op in unchecked(loop)):
        return 1
    return power_of_two_within(
        min(module.num_warps * module.warp_size * _UNPACKED // computed, _MOST_UNPACKED)
    )


def check_steps(function: tt.Func, loop: scf.For) -> None:
    """What stacking a loop's steps needs, apart from the order of their accesses."""
    if (constant_of(loop.step) or 0) <= 0 or not step_bytes(loop):
        raise Refused("its step is not a constant, or it loads nothing")
    if inner := next((op for op in loop.body.walk() if isinstance(op, scf.For | tt.Atomic)), None):
        raise Refused.by(inner)
    check_stackable(loop.body)
    totals(function, loop)


def may_merge_steps(function: tt.Func, loop: scf.For) -> bool:
    if any(isinstance(op, tt.Dot) for op in loop.body.ops):
        return True
    try:
        check_steps(function, loop)
    except Refused:
        return False
    return True


def _walks_down_column(owner: Op, affine: Affine) -> bool:
    """Whether programs that follow each other each read their own element of the same sectors."""
    loads = [op for op in owner.walk() if isinstance(op, tt.Load) and op.ptr.type.shape]
    if not loads:
        return False
    widest = max(loads, key=access_bytes).ptr
    is_scattered = all(axis.contiguity == 1 and not axis.apparent for axis in affine.facts.known(widest).axes)
    form = affine.opened(affine.form(widest))
    return is_scattered and any(affine.program_stride(form, axis) == number(1) for axis in range(3))


def most_packed_steps(loop: scf.For, affine: Affine) -> int:
    """Packing suits a short loop, and any that walks down a column."""
    if _walks_down_column(loop, affine):
        return 2**31 - 1
    return FEW_STEPS if may_merge_steps(affine.facts.function, loop) else _SOME_STEPS


class Product:
    """A dot, and the sides of the grid along which programs share one of its operands."""

    def __init__(self, function: tt.Func, loop: scf.For | None, dot: tt.Dot) -> None:
        self.function, self.loop, self.dot = function, loop, dot
        self.owner, self.carried = loop or function, loop.carried if loop else []
        self.shape: tuple[int, int] = dot.c.type.shape
        dots = [op for op in function.walk() if isinstance(op, tt.Dot)]
        # The order of such sums depends on the layout, and so on the tile.
        self.is_chain = any(isinstance(op, tt.Reduce | tt.Scan) for op in unchecked(function)) or (
            len(dots) > 1 and not all(op.c in self.carried for op in dots)
        )
        self.flat: Flattened | None = None
        self.sides = self.sides_among([Coordinate(program_ids(function, axis), axis) for axis in range(3)])
        if not all(self.sides) and not self.is_chain and (flat := flattened(function)):
            both = [Coordinate([flat.quotient], 0), Coordinate([flat.remainder], 0, True)]
            sides = self.sides_among(both)
            if any(sides):  # rows that look up their own B, as experts do, still share their A
                self.flat, self.sides = (
                    flat,
                    [side or next(c for c in both if c not in sides) for side in sides],
                )

    @staticmethod
    def of(function: tt.Func) -> Product | None:
        """The first in a loop; or a plain one, in a kernel without loops."""
        loops = [op for op in function.walk() if isinstance(op, scf.For)]
        homes: list[Any] = [*loops] or [None]
        dots = [(loop, op) for loop in homes for op in (loop or function).body.ops if type(op) is tt.Dot]
        found = Product(function, *dots[0]) if dots and dots[0][1].c.type.rank == 2 else None
        return found if found and (loops or not found.is_chain) else None

    def sides_among(self, coordinates: list[Coordinate]) -> list[Coordinate | None]:
        sides: list[Coordinate | None] = [None, None]
        inside, operands = defined_in(self.owner), (self.dot.a, self.dot.b)
        for coordinate in (each for each in coordinates if each.ids):
            differing = varying(self.function, coordinate.ids)
            for side, (own, shared) in enumerate((operands, operands[::-1])):
                if own in differing and shared not in differing and shared in inside:
                    sides[side] = sides[side] or coordinate
        return sides

    def widening(self, side: int, affine: Affine) -> ProgramWidening:
        if not (coordinate := self.sides[side]):
            raise Refused(f"no programs that follow each other share the dot's {'BA'[side]}")
        found = ProgramWidening(affine, coordinate.ids)
        if (self.dot.result, side) not in found.needs:
            raise Refused.by(self.dot, "does not grow with the tile that is stored")
        return found

    def chain_factor(self) -> int:
        return max(_CHAIN_ROWS // self.shape[0], 1)

    def is_small(self, gain: float = GAIN) -> bool:
        """Whether a larger tile would be worth having."""
        if self.is_chain:
            return self.chain_factor() > 1
        return tile_time(*self.shape) / prod(self.shape) >= gain * tile_time(*BIG) / prod(BIG)

    def gains_clearly(self, facts: Facts, factors: tuple[int, int]) -> bool:
        """Only the launch's answers tell whether the operands that grow can be copied in whole vectors."""

        def is_copied(operand: Value, factor: int) -> bool:
            if not (load := loaded_as_zeros(operand)) or load.result.type.element is not operand.type.element:
                return False
            return factor == 1 or facts.vector_elements(load) * unit_of(load.ptr.type) >= VECTOR_BYTES

        return self.is_small(CLEAR_GAIN) or all(map(is_copied, (self.dot.a, self.dot.b), factors))

    def odd_sizes(self, operand: Value, facts: Facts) -> list[tuple[Value, int]]:
        """The arguments that must be multiples of something, or the operand is too narrow to be copied."""
        load, sizes = loaded_as_zeros(operand), [arg for arg in self.function.body.args if arg.type is i32]
        limits = shortfalls(facts, load, LEAST_COPY // unit_of(load.ptr.type) or 1) if load else []
        return [(x.value, x.factor) for x in limits if x.kind == "multiple" and x.value in sizes]

    def fitted(
        self, factors: tuple[int, int], grown: Sequence[set[Value]], module: Module, context: Context
    ) -> Tiling | None:
        """With its warps, if it fits a unit. `grown` has the values that each factor applies to."""
        chip, lanes = context.chip, module.warp_size
        values = set().union(*grown)
        scales = {v: prod(f for f, each in zip(factors, grown, strict=True) if v in each) for v in values}
        dots = [op for op in self.owner.body.ops if isinstance(op, tt.Dot)]
        operands = {v: v.type.size * scales.get(v, 1) for dot in dots for v in (dot.a, dot.b)}
        held = accumulator_registers(self.function, scales) / lanes
        m, n = map(prod, zip(self.shape, factors, strict=True))
        # More warps would only repeat the work on a chain's rows.
        warps = FEW_WARPS if held <= FEW_WARPS * _ACCUMULATORS or self.is_chain else MOST_DOT_WARPS
        # Warps of one block multiply in step, while one block's dots run beside another's arithmetic.
        if warps > FEW_WARPS and any(dot.c not in self.carried for dot in dots):
            return None
        computed = [v for v in operands if v.op in self.owner.body.ops and not loaded_as_zeros(v)]
        held += sum(operands[v] for v in computed) / lanes
        stage = sum(size * byte_size(v.type.element) for v, size in operands.items())
        fits_shared = stage * (chip.default_stages - 1) <= chip.shared_bytes
        if held > warps * tile_registers(chip, warps) or not fits_shared:
            return None
        written = dot_order(self.dot, module.num_warps, context.target, context.options)
        if not written and (self.is_chain or m * n > prod(SMALL)):  # each multiply-add is an instruction
            return None
        for options in (context.options, context.options._replace(matrix_instr_nonkdim=16)):
            order = dot_order(self.dot, warps, context.target, options, m=m, n=n)
            if order == written or (order and self.is_chain):
                return Tiling(factors, warps, options.matrix_instr_nonkdim, bool(self.flat))
        return None

    def tilings(self, affine: Affine, module: Module, context: Context) -> list[Tiling]:
        """The author's, then a few larger ones: each is a variant that a sweep may compile."""
        grown: list[set[Value]] = [set(), set()]
        for side in (0, 1) if self.is_small() and self.dot.precision in ("ieee", "tf32") else ():
            try:
                grown[side] = self.widening(side, affine).resized_values()
            except Refused:
                continue
        (m, n), found = self.shape, [Tiling()]
        for goal, is_turned in self.goals(affine.facts, context):
            rows, columns = (max(goal[i] // self.shape[i], 1) if grown[i] else 1 for i in (0, 1))
            gain = tile_time(m, n) * rows * columns / tile_time(m * rows, n * columns)
            is_new = all(each.factors != (rows, columns) for each in found)
            if gain >= GAIN and is_new and m * rows >= min(goal[0], SMALL[0]):
                tiling = self.fitted((rows, columns), grown, module, context)
                found += [tiling._replace(is_turned=is_turned)] if tiling else []
        return found

    def goals(self, facts: Facts, context: Context) -> Iterator[tuple[tuple[int, int], bool]]:
        """The tiles worth trying, and whether each is turned."""
        m, n = self.shape
        yield MIDDLE if m * n >= 64 * 64 else SMALL, False
        if not self.loop:  # only other blocks can hide its loads
            return
        # What passes through registers had better be the smaller operand.
        is_tall = m > BIG[0] or (context.chip.has_wgmma and n <= BIG[0] and lies_across(self.dot.b, 0, facts))
        yield BIG[::-1] if is_tall else BIG, False
        if context.chip.has_wgmma and n <= BIG[0] and self.odd_sizes(self.dot.b, facts):
            yield BIG[::-1], True
        elif m < SMALL[0] and packed_loads(self.dot.b):  # short rows gain even with no rows to add
            yield (m, SMALL[1]), False

    def divisor(self, factors: tuple[int, int]) -> int:
        """Of a flattened grid. It leaves room for the blocks that hang over the rectangle's edges."""
        return max(prod(factors) * 3 // 4, 1)


def dot_order(
    dot: tt.Dot, warps: int, target: Target, options: Options, m: int = 0, n: int = 0, k: int = 0
) -> tuple[str, int] | None:
    """What decides the order of a dot's sums, at its own sizes or at these. None without matrix cores."""
    m, n, k = m or dot.c.type.shape[0], n or dot.c.type.shape[1], k or dot.a.type.shape[1]
    resized, shapes = dot.clone({}), zip(dot.operands, ((m, k), (k, n), (m, n)), strict=True)
    resized.a, resized.b, resized.c = (Value(Tile(shape, v.type.element), v.op) for v, shape in shapes)
    choice = target.choose_matrix(resized, warps, options, False)
    return None if isinstance(choice, str) else (choice.order, choice.k_width)


def tile_time(rows: int, columns: int) -> int:
    return max(rows * columns, _FETCH * (rows + columns)) + _UNHIDDEN * (rows + columns)


def parts_to_split(module: Module, context: Context) -> int:
    """Into how many parts a tile must go, if no number of warps has the registers for it."""
    room = MOST_DOT_WARPS * module.warp_size * min(context.chip.thread_registers, 256)
    held = accumulator_registers(module.kernel)
    return 1 if held < room else power_of_two_within(2 * held / room)


def pairs_for_split(affine: Affine) -> set[tuple[int, int]] | None:
    """The storages that must be apart, so that one part's store may come before the next part's loads."""
    accesses = [op for op in affine.facts.function.walk() if isinstance(op, tt.Access)]
    writes = [op for op in accesses if op.has_effects()]
    has_integers = any(isinstance(op, tt.PtrToInt) for op in affine.facts.function.walk())
    if len(writes) != 1 or not isinstance(writes[0], tt.Store) or has_integers:
        return None
    written = storages_reached(writes[0], affine.facts)
    read = [storages_reached(op, affine.facts) for op in accesses if op not in writes]
    if not written or not all(each and each.isdisjoint(written) for each in read):
        return None
    return {(min(a, b), max(a, b)) for each in read for a in each or () for b in written}
