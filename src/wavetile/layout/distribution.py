"""Composable Kernel's tile distributions: layouts in mixed radix, so lengths need not be powers of two.

Each tile axis X is a product of factors H, slowest first, and R lists factors that only make copies. A
pair (major, minor) names one factor: major 0 is R, major i is the H list of axis i - 1. Every factor is
a digit either of a thread coordinate P, or of the thread's own coordinates Y:

    H = <2, 2>, <2, 2>             lane = 2 * H0[0] + H1[0]          L0 L0 L1 L1
    P = (1, 0), (2, 0)             y = (H0[1], H1[1])                L0 L0 L1 L1
    Y = (1, 1), (2, 1)                                               L2 L2 L3 L3
                                                                     L2 L2 L3 L3

With one P it is the lane; with two they are the warp and the lane. Registers are row-major over Y.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, fields
from itertools import product
from math import prod
from operator import index
from typing import Any, NamedTuple

from . import gf2
from .linear import Bases, Displayed, Layout, flatten, unflatten

Factor = tuple[int, int]  # (major, minor)
Index = tuple[int, ...]


class Summary(NamedTuple):
    """A distribution without its dimensions of length 1; each span is the whole extent of its axis."""

    ndim_x: int
    ndim_y: int
    ndim_p: int
    ndim_r: int
    spans: tuple[Index, ...]


@dataclass(frozen=True, init=False)
class TileDistribution(Displayed):
    """The six parameters of `tile_distribution_encoding`, in its order and with its meaning."""

    r_lengths: Index
    h_lengths: tuple[Index, ...]
    p_majors: tuple[Index, ...]
    p_minors: tuple[Index, ...]
    y_majors: Index
    y_minors: Index

    def __init__(
        self,
        r_lengths: Iterable[int],
        h_lengths: Iterable[Iterable[int]],
        p_majors: Iterable[Iterable[int]],
        p_minors: Iterable[Iterable[int]],
        y_majors: Iterable[int],
        y_minors: Iterable[int],
    ) -> None:
        given: tuple[Any, ...] = r_lengths, h_lengths, p_majors, p_minors, y_majors, y_minors
        for field, value, nested in zip(fields(TileDistribution), given, _NESTED, strict=True):
            try:
                value = tuple(tuple(map(index, row)) for row in value) if nested else tuple(map(index, value))
            except TypeError:
                kind = "sequences of integers" if nested else "integers"
                raise ValueError(f"{field.name} must be a sequence of {kind}, not {value!r}") from None
            object.__setattr__(self, field.name, value)
        self._check()

    def _check(self) -> None:
        if not self.h_lengths or min(sum(self._lengths, ()), default=1) < 1:
            raise ValueError("a distribution needs at least one axis, and lengths of at least 1")
        majors, minors = (*self.p_majors, self.y_majors), (*self.p_minors, self.y_minors)
        if list(map(len, majors)) != list(map(len, minors)):
            raise ValueError("every major needs one minor")
        if 0 in self.y_majors:
            raise ValueError("a Y cannot be an R factor (major 0): only threads make copies")
        factors = [(major, minor) for major, row in enumerate(self._lengths) for minor in range(len(row))]
        uses = Counter(sum(self._p_factors, self._y_factors))
        for factor, count in uses.items():
            if factor not in factors:
                raise ValueError(f"(major, minor) = {factor} names no factor")
            if count > 1:
                raise ValueError(f"the factor (major, minor) = {factor} is used {count} times")
        for factor in factors:
            if factor not in uses and self._length(factor) > 1:
                raise ValueError(f"the factor (major, minor) = {factor} belongs to no P and no Y")

    @property
    def _lengths(self) -> tuple[Index, ...]:
        return (self.r_lengths, *self.h_lengths)

    @property
    def _p_factors(self) -> list[list[Factor]]:
        return [[*zip(*pair, strict=True)] for pair in zip(self.p_majors, self.p_minors, strict=True)]

    @property
    def _y_factors(self) -> list[Factor]:
        return [*zip(self.y_majors, self.y_minors, strict=True)]

    def _length(self, factor: Factor) -> int:
        return self._lengths[factor[0]][factor[1]]

    @property
    def ndim_x(self) -> int:
        return len(self.h_lengths)

    @property
    def ndim_y(self) -> int:
        return len(self.y_majors)

    @property
    def ndim_p(self) -> int:
        return len(self.p_majors)

    @property
    def ndim_r(self) -> int:
        return len(self.r_lengths)

    @property
    def shape(self) -> Index:
        return tuple(map(prod, self.h_lengths))

    @property
    def p_lengths(self) -> Index:
        return tuple(prod(map(self._length, factors)) for factors in self._p_factors)

    @property
    def y_lengths(self) -> Index:
        return tuple(map(self._length, self._y_factors))

    @property
    def spans(self) -> tuple[Index, ...]:
        """For each axis, the lengths of the factors that a thread holds itself."""
        held = sorted(self._y_factors)
        return tuple(tuple(self._length(f) for f in held if f[0] == axis + 1) for axis in range(self.ndim_x))

    def summary(self) -> Summary:
        ndim_y = sum(length > 1 for length in self.y_lengths)
        ndim_p = sum(length > 1 for length in self.p_lengths)
        return Summary(self.ndim_x, ndim_y, ndim_p, self.ndim_r, tuple((extent,) for extent in self.shape))

    def element(self, p: Sequence[int], y: Sequence[int]) -> Index:
        """The coordinates of the element that thread `p` holds at `y`."""
        _check_index("P", p, self.p_lengths)
        _check_index("Y", y, self.y_lengths)
        digits = dict(zip(self._y_factors, y, strict=True))
        for coordinate, factors in zip(p, self._p_factors, strict=True):
            digits.update(zip(factors, unflatten([*map(self._length, factors)], coordinate), strict=True))
        return tuple(
            flatten(lengths, (digits.get((major, minor), 0) for minor in range(len(lengths))))
            for major, lengths in enumerate(self.h_lengths, 1)
        )

    def owners(self, element: Sequence[int]) -> list[tuple[Index, Index]]:
        """Every (P, Y) that holds an element, in order: one for each copy."""
        _check_index("the element", element, self.shape)
        h_digits = list(map(unflatten, self.h_lengths, element))

        def owner(digits: list[Index]) -> tuple[Index, Index]:
            p = (flatten([*map(self._length, fs)], (digits[i][j] for i, j in fs)) for fs in self._p_factors)
            return tuple(p), tuple(digits[i][j] for i, j in self._y_factors)

        return sorted(owner([r_digits, *h_digits]) for r_digits in product(*map(range, self.r_lengths)))

    def to_layout(self) -> Layout:
        """The same distribution as a linear layout; `ValueError` if it has none."""
        if not all(map(gf2.is_power_of_two, sum(self._lengths, ()))):
            raise ValueError("only a distribution whose lengths are all powers of two is a linear layout")
        if self.ndim_p > 2:
            raise ValueError(f"a linear layout has a warp and a lane, not {self.ndim_p} P dimensions")

        def bases(factors: list[Factor]) -> list[int]:
            result = []
            for major, minor in reversed(factors):
                step = prod(self._lengths[major][minor + 1 :]) * prod(self.shape[major:]) if major else 0
                result += [step * bit for bit in gf2.bits(self._length((major, minor)) - 1)]
            return result

        lane = self._p_factors[-1] if self.ndim_p else []
        warp = self._p_factors[0] if self.ndim_p == 2 else []
        return Layout(self.shape, bases(self._y_factors), bases(lane), bases(warp))

    @staticmethod
    def from_layout(layout: Layout) -> TileDistribution:
        """The distribution with the fewest factors that equals `layout`, with P = (warp, lane)."""
        layout = layout.compact()
        if sorted(filter(None, layout.reg + layout.thread)) != gf2.bits(layout.elements - 1):
            raise ValueError("a distribution cannot express a layout that XORs coordinates together")
        warp, lane, reg = (_runs(layout, bases) for bases in (layout.warp, layout.lane, layout.reg))
        lengths: list[list[int]] = [[] for _ in range(layout.rank + 1)]  # R, then each axis's H
        majors, minors = {}, {}
        for run in sorted(warp + lane + reg, key=lambda run: -run.first):  # slowest first
            majors[run] = layout.axis_of(run.first) + 1 if run.first else 0
            minors[run] = len(lengths[majors[run]])
            lengths[majors[run]].append(run.length)
        return TileDistribution(
            r_lengths=lengths[0],
            h_lengths=[row or [1] for row in lengths[1:]],
            p_majors=[[majors[run] for run in runs] for runs in (warp, lane)],
            p_minors=[[minors[run] for run in runs] for runs in (warp, lane)],
            y_majors=[majors[run] for run in reg],
            y_minors=[minors[run] for run in reg],
        )

    @staticmethod
    def parse(text: str) -> TileDistribution:
        """Read the first `tile_distribution_encoding<...>` in a piece of C++.

        Lengths are literal numbers, or names that the same text sets to a single literal number.
        """
        text = re.sub(r"//.*|(?s:/\*.*?\*/)|\bck_tile\s*::", " ", text)
        if not (start := re.search(r"\btile_distribution_encoding\s*<", text)):
            raise ValueError("found no tile_distribution_encoding<...>")
        settings = re.findall(r"\b(\w+)\s*=(?!=)([^;=]*);", text)
        lists: list[list[Any]] = [[]]  # those still open, outermost first
        for match in re.finditer(r"(?:sequence|tuple)\s*<|\w+|[^\s,]", text[start.end() :]):
            token = _literal(match[0], settings)
            if token == ">" and len(lists) == 1:
                if len(lists[0]) != 6:
                    raise ValueError(f"tile_distribution_encoding takes 6 parameters, not {len(lists[0])}")
                return TileDistribution(*lists[0])
            if token == ">":
                closed = lists.pop()
                lists[-1].append(closed)
            elif token.endswith("<") and token != "<":
                lists.append([])
            elif token.isdecimal():
                lists[-1].append(int(token))
            else:
                raise ValueError(
                    f"expected sequence<...>, tuple<...> or a literal number, but found '{token}'"
                )
        raise ValueError("tile_distribution_encoding<... is not closed")

    def __str__(self) -> str:
        def sequence(values: Index) -> str:
            return f"sequence<{', '.join(map(str, values))}>"

        parameters = (
            f"tuple<{', '.join(map(sequence, value))}>" if nested else sequence(value)
            for value, nested in zip(astuple(self), _NESTED, strict=True)
        )
        return f"tile_distribution_encoding<{', '.join(parameters)}>"


_NESTED = (False, True, True, True, False, False)  # which of the six parameters are lists of lists


def _literal(token: str, settings: list[tuple[str, str]]) -> str:
    """The number that `token` is set to, if any. C++'s scopes are not followed, so two are an error."""
    values = sorted({value.strip() for name, value in settings if name == token})
    if len(values) > 1:
        raise ValueError(f"'{token}' is set to {' and to '.join(map(repr, values))}; keep only one")
    return values[0] if values and values[0].isdecimal() else token


def _check_index(name: str, coordinates: Sequence[int], lengths: Index) -> None:
    if len(coordinates) != len(lengths) or not all(
        c in range(n) for c, n in zip(coordinates, lengths, strict=True)
    ):
        raise ValueError(f"{name} is {tuple(coordinates)}, which is outside the lengths {lengths}")


@dataclass(eq=False)  # two runs of copies look alike, and are still two factors
class _Run:
    first: int  # its lowest basis; 0 for copies
    length: int = 2


def _runs(layout: Layout, bases: Bases) -> list[_Run]:
    """Bases that keep doubling along one axis make one factor. The slowest comes first."""
    runs: list[_Run] = []
    for basis in bases:
        doubles = runs and basis == runs[-1].first * runs[-1].length
        if doubles and (not basis or layout.axis_of(basis) == layout.axis_of(runs[-1].first)):
            runs[-1].length *= 2
        else:
            runs.append(_Run(basis))
    return runs[::-1]
