"""Linear algebra over GF(2), with Python ints as vectors and XOR as addition.

A linear map is the list of its bases: `bases[i]` is the image of bit `i`. So with bases (1, 6),
the input 0b11 maps to 1 ^ 6 = 7, and the whole image, in order of input, is [0, 1, 6, 7].
"""

from __future__ import annotations

from collections.abc import Iterable


def log2(value: int) -> int:
    """The exponent of a power of two; other values round down."""
    return value.bit_length() - 1


def is_power_of_two(value: int) -> bool:
    return value > 0 and value & (value - 1) == 0


def bits(mask: int) -> list[int]:
    """The set bits of `mask`, each as a power of two, lowest first."""
    return [1 << i for i in range(mask.bit_length()) if mask >> i & 1]


def support(vectors: Iterable[int]) -> int:
    """The bits that any XOR of these vectors can have set."""
    mask = 0
    for vector in vectors:
        mask |= vector
    return mask


def span(bases: Iterable[int]) -> list[int]:
    """Every XOR of the bases, in order of input: `span(bases)[x] == apply(bases, x)`."""
    values = [0]
    for basis in bases:
        values += [value ^ basis for value in values]
    return values


def apply(bases: Iterable[int], x: int) -> int:
    """The XOR of the bases that the bits of `x` select."""
    result = 0
    for basis in bases:
        if x & 1:
            result ^= basis
        x >>= 1
    return result


class Space:
    """The span of the vectors added so far, kept in echelon form by Gaussian elimination."""

    __slots__ = ("_added", "_rows")

    def __init__(self, vectors: Iterable[int] = ()) -> None:
        self._rows: dict[int, tuple[int, int]] = {}  # by leading bit: a row, and the inputs that sum to it
        self._added = 0
        for vector in vectors:
            self.add(vector)

    def _reduce(self, vector: int) -> tuple[int, int]:
        inputs = 0
        while row := self._rows.get(vector.bit_length()):
            vector ^= row[0]
            inputs ^= row[1]
        return vector, inputs

    def add(self, vector: int) -> bool:
        """Add the next input, and say whether the space grew."""
        rest, inputs = self._reduce(vector)
        if rest:
            self._rows[rest.bit_length()] = rest, inputs | 1 << self._added
        self._added += 1
        return rest != 0

    def solve(self, vector: int) -> int | None:
        """Which inputs sum to `vector`, as a bit mask that prefers early ones; None if none do."""
        rest, inputs = self._reduce(vector)
        return None if rest else inputs

    def __contains__(self, vector: int) -> bool:
        return self._reduce(vector)[0] == 0

    def __len__(self) -> int:
        return len(self._rows)


def rank(vectors: Iterable[int]) -> int:
    return len(Space(vectors))


def solve(bases: Iterable[int], vector: int) -> int | None:
    """An `x` with `apply(bases, x) == vector`, or None."""
    return Space(bases).solve(vector)


def preimages(bases: Iterable[int], vectors: Iterable[int]) -> list[int]:
    """`solve` for each of several vectors, all of which must lie in the span."""
    solutions = list(map(Space(bases).solve, vectors))
    assert None not in solutions
    return [solution or 0 for solution in solutions]


def extend(bases: Iterable[int], candidates: Iterable[int]) -> list[int]:
    """Those candidates that are independent of `bases` and of the candidates taken before them."""
    return list(filter(Space(bases).add, candidates))


def complete(bases: Iterable[int], dimension: int) -> list[int]:
    """The unit vectors, lowest first, that make `bases` span all vectors of `dimension` bits."""
    return extend(bases, (1 << i for i in range(dimension)))


def kernel(bases: Iterable[int]) -> list[int]:
    """A basis of the inputs that map to zero. Each has its own highest bit."""
    space, inputs = Space(), []
    for i, basis in enumerate(bases):
        if not space.add(basis):
            inputs.append(1 << i | (space.solve(basis) or 0))
    return inputs
