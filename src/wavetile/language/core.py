"""`triton.language.core`, where libraries look for the names of `tl` and for a few private ones."""

from __future__ import annotations

from typing import Any

from wavetile import language
from wavetile.support.reads import watch_module

from .aggregates import aggregate as _aggregate
from .compile_time import constexpr
from .compile_time import unwrap as _unwrap_if_constexpr

__all__ = ["CONSTEXPR_0", "_aggregate", "_unwrap_if_constexpr", "_unwrap_iterable", "builtin", "extern"]

CONSTEXPR_0 = constexpr(0)


def builtin(fn: Any) -> Any:
    """A kernel may call any Python function, and that may call `tl`; so there is nothing to mark."""
    return fn


extern = builtin


def _unwrap_iterable(sizes: Any) -> Any:
    """Sizes come one by one, or as one sequence."""
    sizes = _unwrap_if_constexpr(sizes)
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple) else sizes


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(language, name)


watch_module(__name__)
