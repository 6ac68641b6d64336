"""Triton's layout attributes for tiles in shared memory, each as a recipe for a `SharedLayout`.

Stored row by row, the elements of a column fall in the same bank. A swizzle XORs each row's columns
with a *phase* that depends on the row; padding shifts the rows instead. With vec=1, per_phase=1 and
max_phase=4, memory holds these columns:

    row 0:  0 1 2 3        row 2:  2 3 0 1
    row 1:  1 0 3 2        row 3:  3 2 1 0
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from . import gf2
from .encodings import Coordinates, Pattern, check_order, check_powers, extent_of
from .linear import Padding, Shape, SharedLayout, check_shape, flatten, unflatten

TMA_BOX_LIMIT = 256  # the most elements that one bulk copy spans along an axis


class SharedEncoding:
    """How a tile lies in shared memory."""

    __slots__ = ()

    @property
    def rank(self) -> int:
        raise NotImplementedError

    @property
    def byte_alignment(self) -> int:
        """What the buffer's address must be a multiple of."""
        return 16

    def check(self) -> None:
        """Raise `ValueError` if the parameters make no sense."""
        raise NotImplementedError

    def tile_shape(self, shape: Sequence[int]) -> Shape:
        """`shape` without the leading axes that only count buffers, such as a pipeline's stages."""
        return tuple(shape[-self.rank :])

    def layout(self, shape: Iterable[int]) -> SharedLayout:
        """The layout of one buffer of an allocation of `shape`."""
        return _layout(self, tuple(shape))

    def _build(self, shape: Shape) -> SharedLayout:
        raise NotImplementedError


@cache
def _layout(encoding: SharedEncoding, shape: Shape) -> SharedLayout:
    encoding.check()
    if len(shape) < encoding.rank:
        raise ValueError(f"a layout of rank {encoding.rank} does not fit a tile of rank {len(shape)}")
    shape = encoding.tile_shape(shape)
    check_shape(shape)
    return encoding._build(shape)


@dataclass(frozen=True, slots=True)
class _Phased(SharedEncoding):
    vec: int  # elements that stay together
    per_phase: int  # rows that share a phase
    max_phase: int  # phases before they repeat
    order: tuple[int, ...]  # fastest axis first

    @property
    def rank(self) -> int:
        return len(self.order)

    def check(self) -> None:
        check_powers("vec, perPhase and maxPhase", (self.vec, self.per_phase, self.max_phase))
        check_order(self.order)

    def _phase(self, row: int) -> int:
        return row // self.per_phase % self.max_phase

    def _build(self, shape: Shape) -> SharedLayout:
        tile = Pattern(shape)
        columns, rows = tile.fill(*self.order[:1]), tile.fill(*self.order[1:2])
        rows = [row ^ gf2.apply(columns, self.vec * self._phase(1 << i)) for i, row in enumerate(rows)]
        return SharedLayout(shape, columns + rows + tile.fill(*self.order))


@dataclass(frozen=True, slots=True)
class SwizzledShared(_Phased):
    """Rows whose groups of `vec` elements are XORed with the row's phase."""


@dataclass(frozen=True, slots=True)
class RotatingShared(_Phased):
    """A swizzle whose pattern itself changes each time the phases repeat."""

    def _phase(self, row: int) -> int:
        turn, phase = divmod(row // self.per_phase, self.max_phase)
        return phase ^ turn % self.max_phase


@dataclass(frozen=True, slots=True)
class NvmmaShared(SharedEncoding):
    """What `wgmma` reads and a tensor map writes.

    The tile is cut into strips `swizzle_bytes` wide, stored one after another. Within a strip, address
    bits 4 and up are XORed with bits 7 and up. Unswizzled, it is plain rows. Transposed, the first axis
    is the contiguous one.
    """

    swizzle_bytes: int
    transposed: bool
    element_bits: int
    dimensions: int = 2  # the rank of one buffer

    @property
    def rank(self) -> int:
        return self.dimensions

    @property
    def byte_alignment(self) -> int:
        return max(128, 8 * self.swizzle_bytes)  # the hardware swizzles addresses, not offsets

    def check(self) -> None:
        if self.swizzle_bytes not in (0, 32, 64, 128):
            raise ValueError("swizzlingByteWidth must be 0, 32, 64, or 128")
        if self.element_bits not in (8, 16, 32, 64):
            raise ValueError("elementBitWidth must be 8, 16, 32, or 64")
        if self.rank < 1:
            raise ValueError("rank must be at least 1")

    def box(self, shape: Sequence[int]) -> Shape:
        """The part of a buffer that one bulk copy fills."""
        box = [min(extent, TMA_BOX_LIMIT) for extent in self.tile_shape(shape)]
        if self.swizzle_bytes:
            box[0 if self.transposed else -1] = 8 * self.swizzle_bytes // self.element_bits
        return tuple(box)

    def _build(self, shape: Shape) -> SharedLayout:
        tile, box, axes = Pattern(shape), self.box(shape), range(self.rank)
        order = [0, *reversed(axes[1:])] if self.transposed else [*reversed(axes)]
        columns, rows = tile.grow_all(box, order[:1]), tile.grow_all(box, order[1:])
        if self.swizzle_bytes:
            if 0 in columns or len(rows) < 3:
                raise ValueError(
                    f"a {self.swizzle_bytes}-byte swizzle needs 8 rows of {box[order[0]]} elements, "
                    f"but the tile is {list(shape)}"
                )
            chunks = columns[gf2.log2(128 // self.element_bits) :]  # the bits above 16 bytes
            for i, chunk in enumerate(chunks, start=3 - len(chunks)):
                rows[i] ^= chunk
        boxes = tile.fill(*(axes if self.swizzle_bytes else reversed(axes)))
        return SharedLayout(shape, columns + rows + boxes)


class _ByBases(SharedEncoding):
    """An encoding that lists the element for each bit of the offset, and so fits only one shape."""

    __slots__ = ()
    offset: Coordinates

    @property
    def rank(self) -> int:
        return next(map(len, self.offset), 1)

    @property
    def shape(self) -> Shape:
        """The tile that the bases cover."""
        return extent_of(self.offset, self.rank)

    def _own_layout(self) -> SharedLayout:
        shape = self.shape
        return SharedLayout(
            shape, [flatten(shape, basis) for basis in self.offset], getattr(self, "padding", ())
        )

    def _build(self, shape: Shape) -> SharedLayout:
        if shape != self.shape:
            raise ValueError(f"the layout covers a tile of shape {list(self.shape)}, not {list(shape)}")
        return self._own_layout()


@dataclass(frozen=True, slots=True)
class SharedLinear(_ByBases):
    """Any unpadded layout at all, by its bases."""

    offset: Coordinates
    alignment: int = 16

    @staticmethod
    def of(layout: SharedLayout, alignment: int = 16) -> SharedLinear:
        assert not layout.padding
        return SharedLinear(tuple(map(layout.coordinates, layout.bases)), alignment)

    @property
    def byte_alignment(self) -> int:
        return self.alignment

    def check(self) -> None:
        if not gf2.is_power_of_two(self.alignment):
            raise ValueError("alignment must be a power of two")
        self._own_layout()


@dataclass(frozen=True, slots=True)
class PaddedShared(_ByBases):
    """Elements in the order of the bases, with `pad` unused ones after every `interval`."""

    padding: Padding
    offset: Coordinates

    @staticmethod
    def of(layout: SharedLayout) -> PaddedShared:
        return PaddedShared(layout.padding, tuple(map(layout.coordinates, layout.bases)))

    @staticmethod
    def ordered(padding: Padding, order: Sequence[int], shape: Sequence[int]) -> PaddedShared:
        """The short form: a plain array whose fastest axis is `order[0]`."""
        if len(order) != len(shape):
            raise ValueError("order and shape must have the same rank")
        check_order(order)
        check_shape(tuple(shape))
        return PaddedShared(padding, tuple(unflatten(shape, b) for b in Pattern(tuple(shape)).fill(*order)))

    @property
    def order(self) -> tuple[int, ...] | None:
        """The order of the short form, if that can express these bases."""
        stepped = [basis.index(max(basis)) for basis in self.offset]
        order = tuple(dict.fromkeys([*stepped, *reversed(range(self.rank))]))
        return order if self == self.ordered(self.padding, order, self.shape) else None

    def check(self) -> None:
        intervals = [interval for interval, _ in self.padding]
        if not intervals:
            raise ValueError("must have at least one interval-padding pair")
        if not all(map(gf2.is_power_of_two, intervals)):
            raise ValueError("interval values must all be power of two")
        if not all(gf2.is_power_of_two(pad) for _, pad in self.padding):
            raise ValueError("padding values must all be power of two")
        if len(set(intervals)) != len(intervals):
            raise ValueError("interval values cannot have duplicates")
        self._own_layout()
