"""Triton's AMD dialect: accesses through a scalar base pointer and a tile of 32-bit element offsets."""

from __future__ import annotations

from ..core import Op, Value, op
from ..types import Token, Type


@op("amdg.buffer_load", reads=True)
class BufferLoad(Op):
    ptr: Value
    offsets: Value
    mask: Value | None = None
    other: Value | None = None
    stride: Value | None = None
    cache: str = "none"

    def infer(self) -> Type:
        return self.offsets.type.with_element(self.ptr.type.pointee)


@op("amdg.buffer_store")
class BufferStore(Op):
    value: Value
    ptr: Value
    offsets: Value
    mask: Value | None = None
    stride: Value | None = None
    cache: str = "none"


@op("amdg.buffer_atomic_rmw")
class BufferAtomicRMW(Op):
    kind: str
    value: Value
    ptr: Value
    offsets: Value
    mask: Value | None = None
    stride: Value | None = None
    sem: str = "acq_rel"
    scope: str = "gpu"

    def infer(self) -> Type:
        return self.value.type


@op("amdg.buffer_atomic_cas")
class BufferAtomicCAS(Op):
    expected: Value
    value: Value
    ptr: Value
    offsets: Value
    stride: Value | None = None
    sem: str = "acq_rel"
    scope: str = "gpu"

    def infer(self) -> Type:
        return self.value.type


@op("amdg.buffer_load_to_local")
class BufferLoadToLocal(Op):
    ptr: Value
    offsets: Value
    buffer: Value
    mask: Value | None = None
    other: Value | None = None
    stride: Value | None = None
    cache: str = "none"

    def infer(self) -> Type:
        return Token()
