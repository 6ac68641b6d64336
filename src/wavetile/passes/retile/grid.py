"""Which programs a block runs, once they are no longer the block's own ids.

A matmul's programs lie in a rectangle, and those of a row or a column share an operand. Blocks walk it in
bands of a few rows, column by column, so that those that run at the same time find their operands in the L2.
A kernel may have flattened the rectangle, or a batch of them, into one axis. That is undone first.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import NamedTuple

from wavetile.abi.binary import Parameter
from wavetile.analysis import Facts
from wavetile.ir import Block, Builder, Value
from wavetile.ir.dialects import arith, scf, tt
from wavetile.ir.dialects.arith import constant_of
from wavetile.ir.rewrite import replace_uses, users
from wavetile.ir.types import i32

from .instances import as_number, divisor, from_arguments

MOST_PROGRAMS = 1 << 26  # in a rectangle, so that nothing here wraps
_TALLEST = 32  # band of the author's

Size = Value | int


class Coordinate(NamedTuple):
    """One side of the rectangle: the kernel's values that count along it, and the axis of the grid."""

    ids: list[Value]
    axis: int
    is_remainder: bool = False  # of a flattened axis; its other coordinate is the quotient


class Flattened(NamedTuple):
    """`program_id(0)` visits each place of a rectangle once, if there are `height * width` programs."""

    quotient: Value
    remainder: Value
    width: Size
    height: Size | None = None  # if the kernel has to know it, to walk in bands or to find its layer
    layer: Value | None = None  # counts rectangles, if there may be several, as in a batch


def program_ids(function: tt.Func, axis: int) -> list[Value]:
    return [op.result for op in function.walk() if isinstance(op, tt.ProgramId) and op.axis == axis]


def programs_along(function: tt.Func, axis: int) -> Value:
    """The size of the grid that the user gave."""
    size = function.add_parameter(i32, Parameter(source="grid", axis=axis), "programs")
    function.argument(size).range = 1, 2**31 - 1
    return size


def flattened(function: tt.Func) -> Flattened | None:
    digits = _Digits(function)
    return next(filter(digits.are_all, chain(digits.in_bands(), digits.in_layers(), digits.in_rows())), None)


class _Digits:
    """The ways in which kernels take `program_id(0)` apart."""

    def __init__(self, function: tt.Func) -> None:
        self.function, self.used_by, self.ids = function, users(function), program_ids(function, 0)
        self.quotients, self.remainders = self.divided(self.ids, "/"), self.divided(self.ids, "%")

    def divided(self, dividends: list[Value], kind: str) -> dict[Size, Value]:
        """The quotients or the remainders of these, by their divisors."""
        ops = [op for value in dividends for op in self.used_by[value] if op.operands[0] is value]
        return {by: op.result for op in ops if (by := divisor(op, kind)) is not None}

    def in_rows(self) -> Iterator[Flattened]:
        """`id // width` and `id % width`."""
        for width, row in self.quotients.items():
            if column := self.remainders.get(width):
                yield Flattened(row, column, width)

    def in_layers(self) -> Iterator[Flattened]:
        """`id` is `(layer * height + row) * width + column`, and is divided by either side first."""
        for layer, inside, area, *_ in self.in_rows():
            for width, row in self.divided([inside], "/").items():
                column, height = self.divided([inside, *self.ids], "%").get(width), _over(area, width)
                if column and height:
                    yield Flattened(row, column, width, height, layer)
        for rest, column, width, *_ in self.in_rows():
            layers = {_over(area, width) or 0: each for area, each in self.quotients.items()}
            layers |= self.divided([rest], "/")
            for height, row in self.divided([rest], "%").items():
                if height in layers:
                    yield Flattened(row, column, width, height, layers[height])

    def in_bands(self) -> Iterator[Flattened]:
        """Those of Triton's tutorial:

        first = id // (G * width) * G;  rows = min(height - first, G);  inside = id % (G * width)
        first + inside % rows,  inside // rows
        """
        for band, inside, in_band, *_ in self.in_rows():
            for rows, column in self.divided([inside], "/").items():
                if not (isinstance(rows, Value) and isinstance(rows.op, arith.MinSI)):
                    continue
                left, limit = sorted(rows.op.operands, key=lambda each: constant_of(each) is not None)
                group = constant_of(limit) or 0
                if not (0 < group <= _TALLEST and isinstance(left.op, arith.SubI)):
                    continue
                height, first = left.op.operands
                row, width = self.divided([inside, *self.ids], "%").get(rows), _over(in_band, group)
                sums = [op for op in self.used_by[first] if isinstance(op, arith.AddI) and row in op.operands]
                if (sums or group == 1) and width and _over(first, group) is band:  # `% 1` is folded away
                    yield Flattened(sums[0].result if sums else first, column, width, as_number(height))

    def are_all(self, flat: Flattened) -> bool:
        """Nothing else may tell one program from another, and a launch must know the sides."""
        pending, digits = list(self.ids), (flat.quotient, flat.remainder, flat.layer)
        for op in (op for value in pending for op in self.used_by[value]):
            if not op.pure or op.result.type.shape:
                return False
            pending += [op.result] if op.result not in (*digits, *pending) else []
        sides = [side for side in (flat.width, flat.height) if isinstance(side, Value)]
        return all(from_arguments(side, self.function) for side in sides)


def _over(product: Size, factor: Size) -> Size | None:
    """What gives `product` when it is multiplied by `factor`."""
    if isinstance(product, int):
        return product // factor if isinstance(factor, int) and factor > 0 and not product % factor else None
    if factor == 1:
        return product
    parts = list(map(as_number, product.op.operands)) if isinstance(product.op, arith.MulI) else []
    return parts[1 - parts.index(factor)] if factor in parts else None


def take_run(code: Builder, sizes: Sequence[Value], axis: int, most: int) -> tuple[Value, Value]:
    """The first program of this block's run, and its length. See `Binary.run_length`."""
    programs = reduce(lambda a, b: _bounded(code(arith.MulI(a, b)), 1), sizes)
    blocks, full = code(tt.NumPrograms(axis)), code.constant(most, i32)
    # Only a small grid has shorter runs, and only it pays for a division.
    is_short = code(arith.CmpI("ule", programs, code(arith.MulI(blocks, code.constant(most - 1, i32)))))
    with code.inside(Block()) as divide:
        code.add(scf.Yield([_divided_up(code, programs, blocks)]))
    length = _bounded(code(scf.If(is_short, divide, Block((), [scf.Yield([full])]))), 1, most)
    return _share(code, code(tt.ProgramId(axis)), length, programs, most)


def _share(code: Builder, block: Value, length: Value, programs: Value, most: int) -> tuple[Value, Value]:
    first = _bounded(code(arith.MulI(block, length)), 0)
    return first, _bounded(code(arith.MinSI(code(arith.SubI(programs, first)), length)), 1, most)


def _divided_up(code: Builder, count: Value, by: Value) -> Value:
    one = code.constant(1, i32)
    return code(arith.AddI(code(arith.DivUI(code(arith.SubI(count, one)), by)), one))


def _bounded(value: Value, low: int, high: int = 2**31 - 1) -> Value:
    value.op.range, value.op.no_wrap = (low, high), True
    return value


class Walk:
    """The code that tells a block its programs. It is written last, when the factors are certain."""

    def __init__(self, facts: Facts) -> None:
        self.facts, self.function, self.code = facts, facts.function, Builder(loc=facts.function.loc)
        self.replaced: dict[Value, Value] = {}

    def size(self, axis: int) -> Value:
        size = programs_along(self.function, axis)
        for op in self.function.walk():
            if isinstance(op, tt.NumPrograms) and op.axis == axis:
                self.replaced[op.result] = size
        return size

    def deal(self, side: Coordinate, placeholder: Value, first: Value, live: Value) -> None:
        # It is a program's id. What the ids' range has proved, such as `id * B` not wrapping, must stay so.
        _bounded(first, 0, max(self.facts.range(each)[1] for each in side.ids))
        self.replaced |= dict.fromkeys(side.ids, first) | {placeholder: live}

    def in_runs(self, side: Coordinate, factor: int, live: Value) -> None:
        self.deal(side, live, *take_run(self.code, [self.size(side.axis)], side.axis, factor))
        self.finish()

    def in_line(self, side: Coordinate, factor: int, live: Value) -> None:
        block, length = self.code(tt.ProgramId(side.axis)), self.code.constant(factor, i32)
        self.deal(side, live, *_share(self.code, block, length, self.size(side.axis), factor))
        self.finish()

    def in_bands(
        self,
        sides: Sequence[Coordinate],
        factors: Sequence[int],
        lives: Sequence[Value],
        flat: Flattened | None,
        rows_in_band: int,
    ) -> None:
        code = self.code
        if flat:
            width = self.positive(flat.width)
            height = all_rows = code(arith.DivUI(self.size(0), width))
            if flat.layer and flat.height:
                height = self.positive(flat.height)
            sizes, block = [width if side.is_remainder else height for side in sides], code(tt.ProgramId(0))
        else:
            sizes, last = [self.size(side.axis) for side in sides], max(side.axis for side in sides)
            block = code(tt.ProgramId(last))
            for axis in reversed(range(last)):
                block = code(arith.MulI(block, code(tt.NumPrograms(axis))))
                block = code(arith.AddI(block, code(tt.ProgramId(axis))))
        lengths = [code.constant(factor, i32) for factor in factors]
        rows, columns = (_divided_up(code, *pair) for pair in zip(sizes, lengths, strict=True))
        # The launch does not know the sides of a flattened grid, so it has blocks to spare.
        tiles, is_needed = code(arith.MulI(rows, columns)), None
        if flat and flat.layer:
            layer, block = code(arith.DivUI(block, tiles)), code(arith.RemUI(block, tiles))
            is_needed = code(arith.CmpI("ult", layer, code(arith.DivUI(all_rows, height))))
        elif flat:
            is_needed = code(arith.CmpI("ult", block, tiles))
        elif last == 2:  # the axis that is left, such as a batch, becomes the slowest
            layer, block = code(arith.DivUI(block, tiles)), code(arith.RemUI(block, tiles))
            for each in program_ids(self.function, 3 - sum(side.axis for side in sides)):
                self.replaced[each] = _bounded(layer, 0, self.facts.range(each)[1])
        outside = len(code.ops)
        if flat and flat.layer:  # only the blocks that are needed may know its range
            most = self.facts.range(flat.layer)[1]
            self.replaced[flat.layer] = _bounded(code(arith.MinUI(layer, code.constant(most, i32))), 0, most)
        band = code.constant(rows_in_band, i32)
        in_band = code(arith.MulI(band, columns))
        top, inside = (
            code(arith.MulI(code(arith.DivUI(block, in_band)), band)),
            code(arith.RemUI(block, in_band)),
        )
        tall = code(arith.MinUI(code(arith.SubI(rows, top)), band))
        places = code(arith.AddI(top, code(arith.RemUI(inside, tall)))), code(arith.DivUI(inside, tall))
        for side, live, place, length, size, most in zip(
            sides, lives, places, lengths, sizes, factors, strict=True
        ):
            self.deal(side, live, *_share(code, _bounded(place, 0, MOST_PROGRAMS), length, size, most))
        self.finish()
        if is_needed:
            *ops, end = self.function.body.ops
            branch = scf.If(is_needed, Block((), [*ops[outside:], scf.Yield([])]), loc=self.function.loc)
            self.function.body.ops = [*ops[:outside], branch, end]

    def positive(self, side: Size) -> Value:
        """The launch has checked that it is."""
        return _bounded(self.code(arith.AddI(self.hoisted(side), self.code.constant(0, i32))), 1)

    def hoisted(self, value: Size) -> Value:
        if isinstance(value, int):
            return self.code.constant(value, i32)
        if not value.op:
            return value
        return self.code(value.op.clone({operand: self.hoisted(operand) for operand in value.op.operands}))

    def finish(self) -> None:
        replace_uses(self.function, self.replaced)
        self.function.body.ops[:0] = self.code.ops
