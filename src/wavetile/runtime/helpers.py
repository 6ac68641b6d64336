"""Triton's small host functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def cdiv(x: int, y: int) -> int:
    """`x / y`, rounded up."""
    return (x + y - 1) // y


def next_power_of_2(n: int) -> int:
    """The least power of two that is at least `n`; as in Triton, 0 if `n` is not positive."""
    return 1 << (int(n) - 1).bit_length() if n > 0 else 0


def set_allocator(allocator: Callable[..., Any]) -> None:
    """Accepted and never called: Wavetile's kernels need no scratch memory on the device."""
