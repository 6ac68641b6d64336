"""Deriving a shared layout from the layouts that write and read it.

An offset has three parts, low to high: the place in a lane's vector, the bank, and the row of banks.

  - The vector takes elements that sit in registers on every side.
  - Two lanes conflict when they differ in the row alone. So no XOR of row bases may be the difference
    between two lanes of one phase: the rows must avoid each side's phase space.
  - The banks take whatever is left.

To transpose a 32x32 tile of dwords, the writer's lanes span the column bits c0..c4 and the reader's the
row bits r0..r4. No single bit avoids both, but r0^c0, ..., r4^c4 do: the familiar XOR swizzle.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, reduce
from itertools import chain, combinations
from operator import xor

from . import gf2
from .banks import WIDEST_BYTES, Banks, access, stored_bytes
from .linear import Bases, Layout, SharedLayout


def swizzle_for(
    writer: Layout, readers: Iterable[Layout], element_bits: int, banks: Banks, top: Bases = ()
) -> SharedLayout:
    """The cheapest layout to write and then read: wide vectors, and no conflicts where that is possible.

    `top` fixes the highest offset bits, for a tile that passes through memory in rounds.
    """
    return _cheapest((writer.compact(), *(reader.compact() for reader in readers)), element_bits, banks, top)


def common_registers(first: Layout, *others: Layout) -> list[int]:
    """The register bases of `first` that all the others have too."""
    return [basis for basis in first.reg if all(basis in other.reg for other in others)]


@cache
def _cheapest(sides: tuple[Layout, ...], element_bits: int, banks: Banks, top: Bases) -> SharedLayout:
    def cost(shared: SharedLayout) -> tuple[int, int]:
        accesses = [(access(side, shared, element_bits), i == 0) for i, side in enumerate(sides)]
        conflicts = sum(each.conflict_cycles(banks, write) for each, write in accesses)
        return conflicts, sum(each.cost(banks, write) for each, write in accesses)

    size = stored_bytes(element_bits)
    vectors = dict.fromkeys(_vectors(sides, gf2.log2(WIDEST_BYTES // size), top))
    return min((_swizzle(sides, vector, size, banks, top) for vector in vectors), key=cost)


def _vectors(sides: Sequence[Layout], longest: int, top: Bases) -> Iterator[Bases]:
    """The low offset bits worth trying: what all sides hold, then some of what one side holds alone."""
    for side in reversed(sides):
        common = gf2.extend(top, common_registers(side, *sides))
        own = gf2.extend(top, common + list(side.reg))[:longest]
        for length in range(len(own), min(len(common), longest) - 1, -1):
            yield tuple(own[:length])
        yield tuple(gf2.extend(top, side.reg)[:longest])  # needs no repacking on this side


def _swizzle(sides: Sequence[Layout], vector: Bases, size: int, banks: Banks, top: Bases) -> SharedLayout:
    shape, dimension = sides[0].shape, gf2.log2(sides[0].elements)
    free = gf2.complete(vector + top, dimension)
    plain = SharedLayout(shape, (*vector, *free, *top))
    in_dword = plain.bases[: min(gf2.log2(max(4 // size, 1)), dimension - len(top))]
    low = max(vector, in_dword, key=len)
    free = free[len(low) - len(vector) :]

    # For each side: the offset bit at which its rows start, and the space that they must avoid.
    rules: list[tuple[int, gf2.Space]] = []
    for i, side in enumerate(sides):
        moves = access(side, plain, 8 * size)
        phase = [gf2.apply(side.lane, lane) for lane in moves.phase_lanes(banks, i == 0)]
        row_bytes = 4 * banks.phases(moves.width, i == 0).banks
        rules.append((gf2.log2(row_bytes // size), gf2.Space([*in_dword, *moves.vector, *phase, *top])))

    rows: list[int] = []  # from the highest offset bit down
    taken = gf2.Space()
    for position in reversed(range(min(start for start, _ in rules), len(low) + len(free))):
        spaces = [space for start, space in rules if start <= position]
        rows.append(_outside([taken, *spaces], free[::-1]))
        for space in (taken, *spaces):
            space.add(rows[-1])
    return SharedLayout(shape, (*low, *gf2.extend(rows, free), *reversed(rows), *top))


def _outside(spaces: list[gf2.Space], units: list[int]) -> int:
    """The simplest XOR of `units` that lies in none of the spaces; failing that, not in the first few."""
    for unit in units:
        if not any(unit in space for space in spaces):
            return unit
    # Two proper subspaces never cover a space, so a pair is enough for a writer and one reader.
    spaces = [space for space in spaces if not all(unit in space for unit in units)]
    groups = chain.from_iterable(combinations(units, count) for count in (1, 2, 3))
    for group in groups:
        vector = reduce(xor, group)
        if not any(vector in space for space in spaces):
            return vector
    return _outside(spaces[:-1], units)
