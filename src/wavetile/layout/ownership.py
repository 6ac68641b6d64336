"""Layouts written out in full, and the tables that `triton-tensor-layout` prints from them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from .distribution import TileDistribution
from .gf2 import span
from .linear import Layout, Shape, SharedLayout, flatten, unflatten


class Ownership(NamedTuple):
    """`held[thread][register]` is the row-major index of an element."""

    shape: Shape
    lanes: int
    held: list[list[int]]

    @staticmethod
    def of(layout: Layout | TileDistribution) -> Ownership:
        if isinstance(layout, Layout):
            registers = span(layout.reg)
            held = [[start ^ register for register in registers] for start in span(layout.thread)]
            return Ownership(layout.shape, 1 << len(layout.lane), held)
        p0, y0 = [0] * layout.ndim_p, [0] * layout.ndim_y
        registers = [flatten(layout.shape, layout.element(p0, y)) for y in _indices(layout.y_lengths)]
        starts = [flatten(layout.shape, layout.element(p, y0)) for p in _indices(layout.p_lengths)]
        held = [[start + register for register in registers] for start in starts]
        return Ownership(layout.shape, prod(layout.p_lengths[-1:]), held)

    def owners(self) -> list[list[tuple[int, int]]]:
        """For each element, the (thread, register) pairs that hold it."""
        owners: list[list[tuple[int, int]]] = [[] for _ in range(prod(self.shape))]
        for thread, elements in enumerate(self.held):
            for register, element in enumerate(elements):
                owners[element].append((thread, register))
        return owners

    def first_owners(self) -> list[tuple[int, int]]:
        return [owners[0] for owners in self.owners()]


def _indices(lengths: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return product(*map(range, lengths))


def tensor_view(layout: Layout | TileDistribution | SharedLayout) -> str:
    """The tile with each element's owners as `Tthread:register`; or shared memory with its contents."""
    if isinstance(layout, SharedLayout):
        return _nested(layout.shape, [_coordinates(layout.shape, e, ":") for e in span(layout.bases)], ",")
    ownership = Ownership.of(layout)
    width = len(f"T{len(ownership.held) - 1}:{len(ownership.held[0]) - 1}")
    cells = ["|".join(f"T{t}:{r}".rjust(width) for t, r in owners) for owners in ownership.owners()]
    return _nested(layout.shape, cells, ", ")


def hardware_view(layout: Layout | TileDistribution | SharedLayout) -> str:
    """Each warp with a line for each register and a column for each lane; or each offset's element."""
    if isinstance(layout, SharedLayout):
        cells = (_coordinates(layout.shape, element, ",") for element in span(layout.bases))
        return "Block: 0:\n" + "".join(f"Offset: {i} -> {cell}\n" for i, cell in enumerate(cells))
    shape, lanes, held = Ownership.of(layout)
    lines = []
    for warp, first in enumerate(range(0, len(held), lanes)):
        lines.append(f"Warp{warp}:")
        for register in zip(*held[first : first + lanes], strict=True):
            lines.append(", ".join(_coordinates(shape, element, ",") for element in register))
    return "\n".join(lines) + "\n"


def _coordinates(shape: Shape, element: int, separator: str) -> str:
    padded = (str(c).rjust(len(str(n - 1))) for c, n in zip(unflatten(shape, element), shape, strict=True))
    return f"({separator.join(padded)})"


def _nested(shape: Shape, cells: list[str], separator: str) -> str:
    """One line for each run of the last axis, in brackets that nest like the axes."""
    sizes = [prod(shape[axis:]) for axis in range(len(shape))]
    lines = []
    for start in range(0, len(cells), shape[-1]):
        end = start + shape[-1]
        opening = "[" * sum(start % size == 0 for size in sizes)
        closing = "]" * sum(end % size == 0 for size in sizes)
        lines.append(opening.ljust(len(shape)) + separator.join(cells[start:end]) + closing + "\n")
    return "".join(lines)
