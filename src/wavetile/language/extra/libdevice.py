"""CUDA's libdevice and ROCm's OCML, by Triton's names. All are our own code, and work on every target."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from typing import Any

from wavetile.language import arithmetic, dtypes
from wavetile.language.casts import reinterpret, to_tensor
from wavetile.language.functions import bessel, error, exact, exponential, gamma, native, trigonometric
from wavetile.language.values import tensor
from wavetile.support.errors import CompilationError
from wavetile.support.reads import watch_module

Function = Callable[..., tensor]


def _from(module: Any, names: str) -> dict[str, Function]:
    return {name: getattr(module, name) for name in names.split()}


def _rounding_to(element: dtypes.dtype, rounding: Function) -> Function:
    return lambda x: rounding(x).to(element)


def _converting_to(element: dtypes.dtype) -> Function:
    return lambda x: to_tensor(x).to(element)


def _bits_as(element: dtypes.dtype) -> Function:
    return lambda x: reinterpret(to_tensor(x), element)


def _length(*sides: Any) -> tensor:
    return functools.reduce(exponential.hypot, sides)


def _from_halves(high: Any, low: Any) -> tensor:
    high, low = (to_tensor(each).to(dtypes.uint32).to(dtypes.uint64) for each in (high, low))
    return reinterpret(high << 32 | low, dtypes.float64)


def div_rz(x: Any, y: Any) -> tensor:
    """Rounding twice is safe: an inexact quotient of two fp32 never rounds to an fp32 in fp64."""
    x, y = to_tensor(x), to_tensor(y)
    if dtypes.float64 in (x.dtype, y.dtype):
        raise CompilationError("libdevice.div_rz is not supported for fp64")
    quotient = native.div_rn(x.to(dtypes.float64), y.to(dtypes.float64))
    return quotient.to(dtypes.float32, fp_downcast_rounding="rtz")


_INTEGERS = {"int": dtypes.int32, "uint": dtypes.uint32, "ll": dtypes.int64, "ull": dtypes.uint64}
_FLOATS = {"float": dtypes.float32, "double": dtypes.float64}
_ROUNDINGS = {"rn": native.rint, "rz": native.trunc, "rd": native.floor, "ru": native.ceil}

FUNCTIONS: dict[str, Function] = {
    **_from(native, "abs ceil copysign div_rn floor fma rint rsqrt sqrt_rn trunc"),
    **_from(exact, "brev byte_perm clz fdim ffs fmod ilogb isinf isnan ldexp llround logb mulhi nextafter"),
    **_from(exact, "popc round signbit"),
    **_from(exponential, "acosh asinh atanh cbrt cosh exp exp2 exp10 expm1 hypot log log1p log2 log10 pow"),
    **_from(exponential, "sinh tanh"),
    **_from(trigonometric, "acos asin atan atan2 cos cospi fast_cosf fast_sinf fast_tanf sin sinpi tan"),
    **_from(error, "erf erfc erfcinv erfcx erfinv normcdf normcdfinv"),
    **_from(gamma, "lgamma tgamma"),
    **_from(bessel, "cyl_bessel_i0 cyl_bessel_i1 j0 j1 y0 y1"),
    "remainder": exact.nearest_remainder,
    "norm3d": lambda x, y, z: _length(x, y, z),
    "norm4d": lambda x, y, z, w: _length(x, y, z, w),
    "rnorm3d": lambda x, y, z: native.div_rn(1.0, _length(x, y, z)),
    "rnorm4d": lambda x, y, z, w: native.div_rn(1.0, _length(x, y, z, w)),
    "hadd": lambda x, y: (x & y) + ((x ^ y) >> 1),
    "rhadd": lambda x, y: (x | y) - ((x ^ y) >> 1),
    "mul24": lambda x, y: (x << 8 >> 8) * (y << 8 >> 8),
    "sad": lambda x, y, z: arithmetic.where(x < y, y - x, x - y) + z,
    "double2hiint": lambda x: (_bits_as(dtypes.int64)(x) >> 32).to(dtypes.int32),
    "double2loint": lambda x: _bits_as(dtypes.int64)(x).to(dtypes.int32),
    "hiloint2double": _from_halves,
    "div_rz": div_rz,
    "sqrt": native.sqrt_rn,
    "nearbyint": native.rint,
    "llrint": _rounding_to(dtypes.int64, native.rint),
    "scalbn": exact.ldexp,
    "finitef": exact.isfinite,
    "isfinited": exact.isfinite,
    "saturatef": lambda x: arithmetic.clamp(x, 0.0, 1.0),
    "rcp_rn": lambda x: native.div_rn(1.0, x),
    "rcbrt": lambda x: native.div_rn(1.0, exponential.cbrt(x)),
    "rhypot": lambda x, y: native.div_rn(1.0, exponential.hypot(x, y)),
    # As an fma, an operation is rounded on its own and never fused with its neighbour.
    "fma_rn": native.fma,
    "add_rn": lambda x, y: native.fma(x, 1.0, y),
    "sub_rn": lambda x, y: native.fma(y, -1.0, x),
    "mul_rn": lambda x, y: native.fma(x, y, -0.0),
    "fast_dividef": native.fdiv,
    "fast_expf": exponential.quick_exp,
    "fast_exp10f": lambda x: exponential.quick_exp2(x * math.log2(10)),
    "fast_logf": native.log,
    "fast_log2f": native.log2,
    "fast_log10f": lambda x: native.log2(x) * math.log10(2),
    "fast_powf": lambda x, y: exponential.quick_exp2(y * native.log2(x)),
    "fast_tanhf": exponential.tanh,
    "double2float_rn": _converting_to(dtypes.float32),
    "int_as_float": _bits_as(dtypes.float32),
    "uint_as_float": _bits_as(dtypes.float32),
    "float_as_int": _bits_as(dtypes.int32),
    "float_as_uint": _bits_as(dtypes.uint32),
    "longlong_as_double": _bits_as(dtypes.float64),
    "double_as_longlong": _bits_as(dtypes.int64),
}
for _real, _real_type in _FLOATS.items():
    for _whole, _whole_type in _INTEGERS.items():
        FUNCTIONS[f"{_whole}2{_real}_rn"] = _converting_to(_real_type)
        for _mode, _rounding in _ROUNDINGS.items():
            FUNCTIONS[f"{_real}2{_whole}_{_mode}"] = _rounding_to(_whole_type, _rounding)
for _name, _function in FUNCTIONS.items():
    if _function.__name__ == "<lambda>":
        native.named(_function, _name, __name__)
__all__ = list(FUNCTIONS)

_UNSUPPORTED = ("jn", "rcp64h", "rsqrt_rn", "yn")
# Functions whose symbols go by another name.
_SYMBOL_NAMES = {
    "fabs": "abs", "iabs": "abs", "llabs": "abs", "fast_fdividef": "fast_dividef", "fmaf_rn": "fma_rn",
    "isfinite": "finitef", "mul64hi": "mulhi", "umulhi": "mulhi", "umul64hi": "mulhi", "popcount": "popc",
    "powi": "pow", "pown": "pow", "i0": "cyl_bessel_i0", "i1": "cyl_bessel_i1", "ncdf": "normcdf",
}  # fmt: skip
_SYMBOL = re.compile(r"__(?:nv|ocml|ockl|triton_hip)_(\w+?)(?:_[fu](?:16|32|64))?")


def by_symbol(symbol: str) -> Function:
    """The function for a symbol such as `__nv_tanhf`, `__nv_fdiv_rn` or `__ocml_tanh_f32`."""
    if match := _SYMBOL.fullmatch(symbol):
        name = match[1]
        # A letter or two, after the name or before it, may say what type it takes.
        for stem in (name, re.sub(r"(f|d|ll)$", "", name), re.sub(r"^([fd](?=\w+_r[nz]$)|u)", "", name)):
            if found := FUNCTIONS.get(_SYMBOL_NAMES.get(stem, stem)):
                return found
    raise CompilationError(f"the external function {symbol} is not supported")


def __getattr__(name: str) -> Function:
    if name in FUNCTIONS:
        return FUNCTIONS[name]
    if name not in _UNSUPPORTED and not name.endswith(("_rz", "_rd", "_ru")):
        raise AttributeError(f"libdevice has no function `{name}`")

    def refuse(*_: Any) -> tensor:  # libraries import such names long before any kernel uses them
        raise CompilationError(f"libdevice.{name} is not supported")

    return refuse


watch_module(__name__)
