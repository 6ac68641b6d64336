"""Atomic operations. Each returns what memory held before."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..base.errors import CompilationError
from ..ir.dialects import tt
from .arithmetic import where
from .building import emit, repeat_while
from .casts import constant, reinterpret, to_tensor
from .dtypes import get_int_dtype, int1, int64, pointer_type
from .memory import checked_pointer, choice, mask_handle, stored_handle
from .reductions import any_of
from .values import tensor

_ORDERS = ("acquire", "release", "acq_rel", "relaxed")
_POLL_NS = 500  # no clock is read: a timeout counts each look at memory as this long


def _ordering(sem: Any, scope: Any) -> tuple[str, str]:
    scope = choice("the scope", scope, ("gpu", "cta", "sys"), "gpu")
    return choice("the memory order", sem, _ORDERS, "acq_rel"), scope


def _as_integers(pointer: tensor, signed: bool = True) -> tensor:
    return pointer.to(pointer_type(get_int_dtype(pointer.dtype.element_ty.primitive_bitwidth, signed)))


def _update(kind: str, pointer: tensor, value: Any, mask: Any, sem: Any, scope: Any) -> tensor:
    stored, live = stored_handle(value, pointer), mask_handle(mask, pointer.shape)
    op = tt.AtomicRMW(kind, pointer.handle, stored, live, *_ordering(sem, scope))
    return emit(op, pointer.dtype.element_ty)


def _float_extreme(kind: str, pointer: tensor, value: Any, mask: Any, sem: Any, scope: Any) -> tensor:
    """Floats with a clear sign bit order as signed integers do; the others, as unsigned ones reversed."""
    element = pointer.dtype.element_ty
    pointer = _as_integers(pointer)
    bits = reinterpret(to_tensor(value).to(element), pointer.dtype.element_ty)
    negative, live = bits < 0, True if mask is None else mask
    upward = _update(kind, pointer, bits, ~negative & live, sem, scope)
    downward = _update("umin" if kind == "max" else "umax", pointer, bits, negative & live, sem, scope)
    return reinterpret(where(negative, downward, upward), element)


def _atomic(name: str) -> Callable[..., tensor]:
    def atomic(pointer: Any, val: Any, mask: Any = None, sem: Any = None, scope: Any = None) -> tensor:
        element = checked_pointer(pointer, writes=True).dtype.element_ty
        real = element.is_floating()
        narrowest = 16 if real and name == "add" else 32
        if element.primitive_bitwidth < narrowest or (real and name in ("and", "or", "xor")):
            raise CompilationError(f"atomic_{name} does not support {element}")
        if name in ("min", "max"):
            if real:
                return _float_extreme(name, pointer, val, mask, sem, scope)
            return _update(name if element.is_int_signed() else f"u{name}", pointer, val, mask, sem, scope)
        kind = "exch" if name == "xchg" else "fadd" if real else name
        return _update(kind, pointer, val, mask, sem, scope)

    atomic.__name__ = atomic.__qualname__ = f"atomic_{name}"
    return atomic


atomic_add, atomic_min, atomic_max, atomic_xchg = map(_atomic, ("add", "min", "max", "xchg"))
atomic_and, atomic_or, atomic_xor = map(_atomic, ("and", "or", "xor"))


def atomic_cas(pointer: Any, cmp: Any, val: Any, sem: Any = None, scope: Any = None) -> tensor:
    element = checked_pointer(pointer, writes=True).dtype.element_ty
    if element.primitive_bitwidth < 16:
        raise CompilationError(f"atomic_cas does not support {element}")
    expected, value = stored_handle(cmp, pointer), stored_handle(val, pointer)
    return emit(tt.AtomicCAS(pointer.handle, expected, value, *_ordering(sem, scope)), element)


def _whole_words(name: str, pointer: Any, writes: bool) -> tensor:
    element = checked_pointer(pointer, writes=writes).dtype.element_ty
    if element.primitive_bitwidth < 32:
        raise CompilationError(f"{name} of {element} is not supported; use a type of 32 or 64 bits")
    return _as_integers(pointer)


def atomic_load(pointer: Any, mask: Any = None, sem: Any = None, scope: Any = None) -> tensor:
    words = _whole_words("atomic_load", pointer, writes=False)
    sem = choice("the memory order", sem, ("acquire", "relaxed"), "acquire")
    return reinterpret(_update("or", words, 0, mask, sem, scope), pointer.dtype.element_ty)


def atomic_store(pointer: Any, val: Any, mask: Any = None, sem: Any = None, scope: Any = None) -> None:
    _whole_words("atomic_store", pointer, writes=True)
    _update(
        "exch", pointer, val, mask, choice("the memory order", sem, ("release", "relaxed"), "release"), scope
    )


def atomic_poll(
    pointer: Any, expected_value: Any, sem: Any = None, scope: Any = None, timeout_ns: Any = None
) -> tensor:
    """Waits until each element has been seen to hold its expected value, and says which have."""
    element = checked_pointer(pointer, writes=False).dtype.element_ty
    if not element.is_int():
        raise CompilationError(f"atomic_poll needs integers, not {element}")
    sem = choice("the memory order", sem, ("acquire", "relaxed"), "acquire")
    pointer, expected = pointer.to(pointer_type(element)), to_tensor(expected_value).to(element)

    def goes_on(waiting: tensor, elapsed: tensor) -> tensor:
        return any_of(waiting) if timeout_ns is None else any_of(waiting) & (elapsed <= timeout_ns)

    def look(waiting: tensor, elapsed: tensor) -> list[tensor]:
        seen = atomic_cas(pointer, expected, expected, sem, scope)
        return [waiting & (seen != expected), elapsed + _POLL_NS]

    waiting, _ = repeat_while(goes_on, look, constant(True, int1, pointer.shape), constant(0, int64))
    return ~waiting
