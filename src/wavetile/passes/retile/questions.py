"""What the re-tiler asks of a launch: how long its loops are, and which tiles suit its grid."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, reduce
from math import prod

from wavetile.analysis.affine import Affine
from wavetile.analysis.checks import unchecked
from wavetile.analysis.combiners import may_walk_rows
from wavetile.analysis.launch import LaunchProgram
from wavetile.ir import Module, Value
from wavetile.ir.dialects import scf, tt
from wavetile.ir.dialects.arith import constant_of
from wavetile.passes.context import Context
from wavetile.support.intervals import Interval

from .grid import MOST_PROGRAMS
from .instances import from_arguments
from .plan import (
    DEPTH_BY_AREA,
    FEW_STEPS,
    GAIN,
    SMALL,
    Product,
    Tiling,
    may_follow_grid,
    may_merge_steps,
    most_packed_steps,
    pairs_for_split,
    parts_to_split,
    programs_to_stack,
    steps_to_unpack,
    tile_time,
    trip_choices,
)

Question = tuple[int, list[Interval], Callable[[Interval], None]]  # a step, its choices, and who hears


def questions(module: Module, context: Context, program: LaunchProgram, affine: Affine) -> Iterator[Question]:
    function, asker = module.kernel, _Asker(program)
    ops = list(function.walk())
    has_dots, are_few = any(isinstance(op, tt.Dot) for op in ops), programs_to_stack(module, affine)[0] > 1
    if are_few and any(isinstance(op, tt.ProgramId) and op.axis for op in ops):
        yield asker.programs(), [(1, 2**31 - 1)], lambda _: setattr(context, "grid_fits", True)
    if are_few and may_follow_grid(unchecked(function)):
        yield asker.programs(), [(1, context.units)], lambda _: setattr(context, "has_idle_units", True)
    for loop in (op for op in ops if isinstance(op, scf.For)):
        choices = [(0, FEW_STEPS)] * are_few
        if not has_dots and may_merge_steps(function, loop):
            choices += trip_choices(loop, module.warp_size, FEW_STEPS + are_few)
        if are_few and (most := most_packed_steps(loop, affine)) > FEW_STEPS:
            choices.append((FEW_STEPS + 1, most))
        if choices and (trips := asker.trips(loop)) is not None:
            yield trips, choices, partial(setattr, loop, "trips")
        if (steps := steps_to_unpack(loop, module)) > 1 and (trips := asker.trips(loop)) is not None:
            left = asker.step("remsi", trips, asker.number(steps))
            yield left, [(0, 0)], partial(_record_multiple, loop, steps)
    if (product := Product.of(function)) and not product.is_chain and any(product.sides):
        tilings = product.tilings(affine, module, context)

        def record(place: Interval) -> None:
            context.tiling = tilings[place[0]]

        has_choice = len(tilings) > 1 or (all(product.sides) and not product.flat)
        if has_choice and (choice := asker.best(product, tilings, context.units)) is not None:
            yield choice, [(n, n) for n in range(len(tilings))], record
    if has_dots and parts_to_split(module, context) > 1 and (pairs := sorted(pairs_for_split(affine) or ())):
        yield program.apart(pairs), [(1, 1)], lambda _: context.apart.update(pairs)


def is_brief(loop: scf.For, lanes: int, program: LaunchProgram) -> int | None:
    """A step that is 1 if a loop takes few steps; None if it would not be stacked even with many."""
    asker = _Asker(program)
    if not trip_choices(loop, lanes, FEW_STEPS) or (trips := asker.trips(loop)) is None:
        return None
    return asker.step("sle", trips, asker.number(FEW_STEPS))


def _record_multiple(loop: scf.For, steps: int, _: Interval) -> None:
    loop.trips_multiple = steps


class _Asker:
    """Writes the model as steps, which the launch works out. Each is an exact number."""

    _NEVER = 1 << 60

    def __init__(self, program: LaunchProgram) -> None:
        self.program, self.function = program, program.facts.function

    def number(self, value: int) -> int:
        return self.program.add("constant", value, value)

    def step(self, rule: str, *steps: int) -> int:
        return reduce(lambda a, b: self.program.add(rule, a, b, 64, 0), steps)

    def divided_up(self, count: int, by: int) -> int:
        return self.step("divsi", self.step("addi", count, self.number(by - 1)), self.number(by))

    def programs(self) -> int:
        return self.step("muli", *(self.program.add("programs", axis) for axis in range(3)))

    def known(self, value: Value | int) -> int | None:
        if isinstance(value, int):
            return self.number(value)
        return self.program.step(value) if from_arguments(value, self.function) else None

    def trips(self, loop: scf.For) -> int | None:
        lower, upper, step = self.known(loop.lower), self.known(loop.upper), constant_of(loop.step) or 0
        if lower is None or upper is None or step <= 0 or may_walk_rows(loop):
            return None
        return self.divided_up(self.step("maxsi", self.step("subi", upper, lower), self.number(0)), step)

    def depth(self, product: Product) -> int | None:
        """How many products each element sums, over all the loops that carry it, as a convolution's do."""
        depth, total = self.number(product.dot.a.type.shape[1]), product.dot.c
        for loop in reversed([op for op in self.function.walk() if isinstance(op, scf.For)]):
            if loop is product.loop or total in loop.carried:
                if (trips := self.trips(loop)) is None:
                    return None
                depth = self.step("muli", depth, trips)
                total = dict(zip(loop.carried, loop.inits, strict=True)).get(total, total)
        return depth if product.loop else None

    def is_narrow(self, product: Product, operand: Value) -> int:
        sizes = [(self.known(size), by) for size, by in product.odd_sizes(operand, self.program.facts)]
        left = [self.step("remsi", size, self.number(by)) for size, by in sizes if size is not None]
        return self.step("sgt", self.step("maxsi", self.number(0), *left), self.number(0))

    def best(self, product: Product, tilings: list[Tiling], units: int) -> int | None:
        """The place of the quickest tiling; past the end if the grid is not what it seems."""
        step, number, programs = self.step, self.number, self.programs()
        grid = [self.program.add("programs", axis) for axis in range(3)]
        sizes = [grid[side.axis] if side else number(1) for side in product.sides]
        is_sound = step("slt", programs, number(MOST_PROGRAMS))
        if flat := product.flat:
            width = self.known(flat.width)
            height = self.known(flat.height) if flat.height else width and step("divsi", grid[0], width)
            if width is None or height is None:
                return None
            sizes = [
                step("maxsi", width if s and s.is_remainder else height, number(1)) for s in product.sides
            ]
            layers = step("divsi", grid[0], step("muli", *sizes)) if flat.layer else number(1)
            is_whole = step("eq", step("muli", layers, height, width), grid[0])
            is_sound = step("muli", is_sound, is_whole, step("sgt", width, number(0)))
        others, keys = step("divsi", programs, step("muli", *sizes)), []
        for n, tiling in enumerate(tilings):
            rows, columns = map(prod, zip(product.shape, tiling.factors, strict=True))
            tiles = step("muli", *map(self.divided_up, sizes, tiling.factors))
            blocks = step("muli", tiles, others)
            time = int(tile_time(rows, columns) * (GAIN**0.5 if n else 1))
            key = step("addi", step("muli", self.divided_up(blocks, units), number(4 * time)), number(n))
            faults = []
            if tilings[-1].is_turned and n:
                turns = step("sgt", *(self.is_narrow(product, v) for v in (product.dot.b, product.dot.a)))
                faults += [step("eq", turns, number(0))] if tiling.is_turned else [turns] * (columns > rows)
            if n:
                faults += [step("slt", blocks, number(units * 7 // 8))]
                # A depth that is unknown, as with a split K, is taken to be enough.
                if rows * columns > prod(SMALL) and (depth := self.depth(product)) is not None:
                    faults += [step("slt", depth, number(rows * columns // DEPTH_BY_AREA))]
                if flat:
                    launched = self.divided_up(grid[0], product.divisor(tiling.factors))
                    faults += [step("sgt", step("muli", tiles, layers), launched)]
            keys.append(step("addi", key, *(step("muli", each, number(self._NEVER)) for each in faults)))
        place = step("remsi", step("minsi", *keys), number(4))
        return step("addi", place, step("muli", step("eq", is_sound, number(0)), number(4)))
