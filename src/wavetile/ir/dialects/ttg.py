"""Triton's `ttg`: layout conversions and shared memory."""

from __future__ import annotations

from ..core import Op, Value, op
from ..types import Token, Type


@op("ttg.convert_layout", pure=True)
class ConvertLayout(Op):
    src: Value

    def infer(self) -> None:
        return None


@op("ttg.local_alloc", reads=True)
class LocalAlloc(Op):
    """A buffer, filled with `src` if there is one. Allocation sets `attrs["allocation.offset"]`."""

    src: Value | None = None

    def infer(self) -> None:
        return None


@op("ttg.local_dealloc")
class LocalDealloc(Op):
    buffer: Value


@op("ttg.local_load", reads=True)
class LocalLoad(Op):
    buffer: Value
    token: Value | None = None

    def infer(self) -> None:
        return None


@op("ttg.local_store")
class LocalStore(Op):
    value: Value
    buffer: Value


@op(pure=True)
class MemDescView(Op):
    """Another view of the same memory."""

    buffer: Value

    def infer(self) -> None:
        return None


@op("ttg.memdesc_index")
class MemDescIndex(MemDescView):
    """One slot of the first axis. The encoding describes a slot, and slots follow one another."""

    index: Value


@op("ttg.memdesc_subslice")
class MemDescSubslice(MemDescView):
    offsets: tuple[int, ...]


@op("ttg.memdesc_trans")
class MemDescTrans(MemDescView):
    order: tuple[int, ...]


@op("ttg.memdesc_reshape")
class MemDescReshape(MemDescView): ...


@op("ttg.async_copy_global_to_local")
class AsyncCopy(Op):
    """Starts a load straight into shared memory. Elements that are masked off become `other`, or zero."""

    ptr: Value
    buffer: Value
    mask: Value | None = None
    other: Value | None = None
    cache: str = "none"
    evict: str = "evict_normal"
    is_volatile: bool = False

    def infer(self) -> Type:
        return Token()


@op("ttg.async_commit_group")
class AsyncCommit(Op):
    tokens: list[Value]

    def infer(self) -> Type:
        return Token()


@op("ttg.async_wait")
class AsyncWait(Op):
    """Waits until at most `num` of this thread's committed groups are still under way."""

    tokens: list[Value]
    num: int

    def infer(self) -> Type:
        return Token()
