"""What the compiler would like to know of a launch, as plain data that a cache can store.

The kernel's index arithmetic is copied into a little program of `steps`, which runs on intervals: an argument
is one value, a program id is all those of the grid, and a loop's index is all that it takes. Each step refers
to earlier ones by position:

    ["argument", index, bits]          ["constant", low, high]
    ["shape", index, axis]             ["stride", index, axis]      of an argument that is a descriptor
    ["program", axis]                  ["programs", axis]
    ["counter", lower, upper, step]    [rule of `intervals.RULES`, a, b, bits of a, bits to wrap to or 0]
    ["choose", condition, a, b]
    ["apart", index, index, ...]       1 if in each of these pairs of arguments the storages do not overlap
    ["inside", tensor, integer, ...]   1 if in each of these pairs the integer is no step out of the storage

Each question is about one step, and is answered by a number:

    ["exact", step]                    1 if the step never wraps, else 0
    ["multiple", step, factor, ...]    the first of these that divides the argument; else 1
    ["value", step]                    the step's one value
    ["within", step, low, high, ...]   which of these intervals is the first to hold it, from 1; else 0
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from wavetile.support import intervals
from wavetile.support.errors import CompilationError

Row = tuple[Any, ...]  # a name, then integers
Grid = tuple[int, int, int]
Pair = tuple[int, int]  # of run-time arguments: two tensors, the lower first, or a tensor and an integer
Overlaps = frozenset[Pair] | None  # those that are not apart, or not inside; None if any may not be

_VERSION = 1


@dataclass(frozen=True)
class Questions:
    steps: tuple[Row, ...] = ()
    questions: tuple[Row, ...] = ()
    is_guard: bool = False  # the code already relies on the best answer to each question

    @cached_property
    def arguments(self) -> tuple[int, ...]:
        """The run-time arguments that the answers depend on. Of an address, only the low four bits count."""
        return tuple(sorted({step[1] for step in self.steps if step[0] in ("argument", "shape", "stride")}))

    @cached_property
    def storages(self) -> dict[int, set[int]]:
        """The run-time arguments whose storages a launch has to compare, with the integers that move each."""
        found = {index: set[int]() for step in self.steps if step[0] == "apart" for index in step[1:]}
        for step in (step for step in self.steps if step[0] == "inside"):
            for tensor, integer in zip(step[1::2], step[2::2], strict=True):
                found.setdefault(tensor, set()).add(integer)
        return found

    def answer(self, values: Sequence[int | float], grid: Grid, overlaps: Overlaps = None) -> tuple[int, ...]:
        answers = self._function(values, grid, overlaps)
        if not self.is_guard:
            return answers
        if answers != tuple(row[2] if row[0] == "multiple" else 1 for row in self.questions):
            raise CompilationError(
                "this IR was specialised for other arguments or another grid, and would be wrong here: "
                "compile from the kernel's source or its ttir instead"
            )
        return ()

    def to_json(self) -> dict[str, Any]:
        return {"version": _VERSION, "steps": self.steps, "questions": self.questions, "guard": self.is_guard}

    @staticmethod
    def from_json(fields: dict[str, Any]) -> Questions:
        if fields["version"] != _VERSION:
            raise ValueError(f"questions of version {fields['version']} are not supported")
        steps, questions = (tuple(map(tuple, fields[key])) for key in ("steps", "questions"))
        return Questions(steps, questions, fields["guard"])

    @cached_property
    def _function(self) -> Callable[[Sequence[int | float], Grid, Overlaps], tuple[int, ...]]:
        """Straight-line Python. Only integers, and names from our own tables, get into its text."""
        lines = [
            line for n, (name, *rest) in enumerate(self.steps) for line in _step(n, name, *map(int, rest))
        ]
        answers = "".join(f"{_question(name, *map(int, rest))}, " for name, *rest in self.questions)
        scope = {**intervals.RULES, "counter": intervals.counter, "wrap": intervals.wrap}
        scope |= {"reinterpret": intervals.reinterpret, "choose": intervals.choose}
        exec("\n    ".join(["def answer(values, grid, overlaps):", *lines, f"return ({answers})"]), scope)
        return scope["answer"]  # type: ignore[return-value]


def evaluate(steps: tuple[Row, ...], values: Sequence[Any]) -> int:
    """The value of the last step, which depends on the arguments alone."""
    return _asking_value(steps).answer(values, (1, 1, 1))[0]


@cache
def _asking_value(steps: tuple[Row, ...]) -> Questions:
    return Questions(steps, (("value", len(steps) - 1),))


def inputs(step: Row) -> Sequence[int]:
    """The positions of the steps that this one reads. They follow its name."""
    return step[1:4] if step[0] in ("counter", "choose") else step[1:3] if step[0] in intervals.RULES else ()


def _step(n: int, name: str, *numbers: int) -> Iterator[str]:
    match name, *numbers:
        case "argument", index, bits:
            yield f"x = int(values[{index}])"
            yield f"if x > {intervals.whole(bits)[1]}: x = wrap(x, {bits})"  # it is unsigned
            yield f"v{n} = x, x"
        case "shape", index, axis:
            yield f"v{n} = (wrap(values[{index}].shape[{axis}], 32),) * 2"
        case "stride", index, axis:
            yield f"v{n} = (values[{index}].strides[{axis}],) * 2"
        case "constant", low, high:
            yield f"v{n} = {low}, {high}"
        case "program", axis:
            yield f"v{n} = 0, (grid[{axis}] or 1) - 1"
        case "programs", axis:
            yield f"v{n} = (grid[{axis}] or 1,) * 2"
        case (("counter" | "choose"), a, b, c):
            yield f"v{n} = {name}(v{a}, v{b}, v{c})"
        case (("apart" | "inside"), *_):
            pairs = tuple(zip(numbers[::2], numbers[1::2], strict=True))
            yield f"v{n} = (int(overlaps is not None and overlaps.isdisjoint({pairs})),) * 2"
        case rule, a, b, bits, result_bits if rule in intervals.RULES:
            yield f"v{n} = {rule}(v{a}, v{b}, {bits})"
            if result_bits:
                low, high = intervals.whole(result_bits)
                yield f"if {_within(n, low, high)}: exact{n} = 1"
                yield f"else: exact{n}, v{n} = 0, reinterpret(v{n}, {result_bits})"
        case _:
            raise ValueError(f"unknown step {name!r}")


def _question(name: str, n: int, *numbers: int) -> str:
    match name:
        case "exact":
            return f"exact{n}"
        case "value":
            return f"v{n}[0]"
        case "multiple":
            return "".join(f"{factor} if v{n}[0] % {factor} == 0 else " for factor in numbers) + "1"
        case "within":
            choices = enumerate(zip(numbers[::2], numbers[1::2], strict=True), 1)
            return "".join(f"{choice} if {_within(n, *bounds)} else " for choice, bounds in choices) + "0"
    raise ValueError(f"unknown question {name!r}")


def _within(n: int, low: int, high: int) -> str:
    return f"{low} <= v{n}[0] and v{n}[1] <= {high}"
