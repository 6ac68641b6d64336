"""`tl.math`. In fp32, `exp` and `exp2` are the hardware's; libdevice's are slower and more exact."""

from __future__ import annotations

from typing import Any

from wavetile.support.reads import watch_module

from .building import builder
from .dtypes import float32
from .functions import exponential, native
from .functions.error import erf
from .functions.exponential import quick_exp as exp
from .functions.exponential import quick_exp2 as exp2
from .functions.native import abs, ceil, div_rn, fdiv, floor, fma, real_function, rsqrt, sqrt, sqrt_rn, umulhi
from .functions.trigonometric import cos, sin
from .values import tensor

__all__ = [
    "abs", "ceil", "cos", "div_rn", "erf", "exp", "exp2", "fdiv", "floor", "fma", "log", "log2", "rsqrt",
    "sin", "sqrt", "sqrt_rn", "umulhi",
]  # fmt: skip


def _has_good_logarithm(x: tensor) -> bool:
    """NVIDIA's instruction has an absolute error, which swamps the result near 1."""
    return x.dtype == float32 and not builder().is_nvidia


@real_function
def log(x: tensor) -> tensor:
    return native.log(x) if _has_good_logarithm(x) else exponential.log(x)


@real_function
def log2(x: tensor) -> tensor:
    return native.log2(x) if _has_good_logarithm(x) else exponential.log2(x)


def __getattr__(name: str) -> Any:
    """Libraries written for Triton 2 look for libdevice's functions here."""
    from .extra import libdevice

    if name not in libdevice.FUNCTIONS:
        raise AttributeError(f"tl.math has no function `{name}`")
    return libdevice.FUNCTIONS[name]


watch_module(__name__)
