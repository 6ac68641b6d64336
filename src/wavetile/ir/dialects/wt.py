"""Our private ops. They may change between releases."""

from __future__ import annotations

from typing import ClassVar

from wavetile.ir.checks import has_type, is_encoded, require
from wavetile.ir.core import Block, Op, Value, op
from wavetile.ir.types import Pointer, Tile, Type, i32, i64
from wavetile.layout import Layout, Linear, gf2

from .tt import Cached, DescriptorLoad, DescriptorStore, Dot, PointerAccess, pointed_to
from .ttg import MemDescView


@op("wt.trap", "$condition attr-dict : type($condition)")
class Trap(Op):
    """Stops the kernel, in every thread that holds a true element of `condition`."""

    condition: Value


@op("wt.order", writes="")
class Order(Op):
    """Earlier accesses to global memory happen before later ones: those of each warp, or of the whole block.

    Unlike a user's barrier, it lets a load pass if none of the writes can reach it.
    """

    whole_block: bool


@op("wt.half_barrier", writes="")
class HalfBarrier(Op):
    """A barrier that only the upper or the lower half of the warps wait at. The others are at another."""

    upper: bool


@op("wt.vote")
class Vote(Op):
    """A tile with an i32 for each warp, which that warp holds: 1 if any of its `flags` is true, else 0."""

    flags: list[Value]

    def infer(self) -> Type:
        layout = self.flags[0].type.layout
        warps = 1 << len(layout.warp)
        by_warp = Layout((warps,), (), [0] * len(layout.lane), gf2.bits(warps - 1))
        return Tile(by_warp.shape, i32, Linear.of(by_warp))


@op("wt.prefetch", writes="")
class Prefetch(Op):
    """Starts to bring what a load would read into the L2 cache. It changes no result.

    For a `RotatedLoad` that is `by_rows`, and the mask is the load's `count`.
    """

    ptr: Value
    mask: Value | None = None
    by_rows: bool = False


@op("wt.report", "$failed, $place, $word attr-dict : signature", any_results=True, writes="")
class Report(Op):
    """Each thread that holds a true element of `failed` writes `word` at `place`, which are scalars.

    Unless it is `only_warn`, the thread adds the element's number to the word, and then stops the kernel.
    """

    failed: Value
    place: Value
    word: Value
    only_warn: bool = False


@op(elementwise=True)
class Rotated(Cached, PointerAccess):
    """Accesses the first `count` elements of rows that start at `ptr`. Only `value` changes along a row.

    The data is rotated by `shift` places, which is less than `width`, within each `period` of a row. If the
    access is `in_step`, that is known to put every group of `width` places on a vector's boundary.
    """

    ptr: Value
    count: Value
    shift: Value
    value: Value  # for a load, what the elements past the count get
    width: int
    period: int
    in_step: bool
    cache: str = "none"
    evict: str = "evict_normal"

    is_volatile: ClassVar[bool] = False

    def verify(self) -> None:
        has_type(self, self.value, pointed_to(self, self.ptr), "its value")
        has_type(self, self.count, self.ptr.type.with_element(i32), "its count")
        has_type(self, self.shift, self.count.type, "its shift")


@op("wt.rotated_load", reads="global")
class RotatedLoad(Rotated):
    def infer(self) -> Type:
        return self.value.type


@op("wt.rotated_store", writes="global")
class RotatedStore(Rotated):
    pass


@op("wt.descriptor_field", pure=True)
class DescriptorField(Op):
    """Part of what a tensor descriptor was made from."""

    desc: Value
    field: str  # base, shape, stride, padding
    axis: int = 0

    def infer(self) -> Type:
        element = self.desc.type.block.element
        return {"base": Pointer(element), "shape": i32, "stride": i64, "padding": element}[self.field]


@op("wt.scaled_dot", "$a, $b, $c{ scale $a_scale}{, $b_scale} attr-dict : signature")
class ScaledDot(Dot):
    """A `tt.dot_scaled` that matrix cores take as it is. An operand of i8 holds pairs of e2m1 along K.

    The scales are e8m0, one for every 32 along K, and are shaped like A and B: [M, K / 32] and [K / 32, N].
    """

    a_scale: Value | None = None
    b_scale: Value | None = None

    def verify(self) -> None:
        require(self, len(self.operands) == 5, "needs both scales")
        is_encoded(self, *self.operands)


@op("wt.producer")
class Producer(Op):
    """One thread of an extra warpgroup runs `body` and stops. The block's own warps go on without it.

    `blocks_per_core` says how many such blocks must share a core's registers.
    """

    body: Block
    blocks_per_core: int


@op("wt.ring_slot")
class RingSlot(MemDescView):
    """The slot of a ring that the producer's copy number `count` fills. `signals` are the ring's barriers."""

    signals: Value
    count: Value


@op("wt.row_map_origin", pure=True)
class RowMapOrigin(Op):
    """The address at which every row map starts."""

    def infer(self) -> Type:
        return i64


@op("wt.row_load")
class RowLoad(DescriptorLoad):
    """A load through a row map, which has more axes than the tile. `transposed`: axis 0 is contiguous."""

    syntax = None
    transposed: bool = False

    def verify(self) -> None:
        """Its indices are the map's, not the tile's."""


@op("wt.row_store")
class RowStore(DescriptorStore):
    """The same for a store."""

    syntax = None
    transposed: bool = False

    def verify(self) -> None:
        """Its indices are the map's, not the tile's."""


@op("wt.claim_maps", writes="")
class ClaimMaps(Op):
    """The address of room for `count` tensor maps, which is this block's own until `wt.release_maps`."""

    count: int

    def infer(self) -> Type:
        return i64


@op("wt.release_maps", writes="")
class ReleaseMaps(Op):
    room: Value


@op("wt.restride", writes="")
class Restride(Op):
    """A copy of a row map with another stride, as map `number` of the `room`. No load may be using that."""

    desc: Value
    row_bytes: Value
    room: Value
    number: int

    def infer(self) -> Type:
        return self.desc.type
