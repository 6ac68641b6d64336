"""Floating-point constants: from a Python float to a type's bits, and back.

The formats differ only at the top. IEEE's give the last exponent to infinities and NaNs. `FN` formats
have no infinity, and only all ones is NaN. `FNUZ` formats have no infinity and no -0, whose bits are NaN.
"""

from __future__ import annotations

import math

from .types import Float


class UnusualNaN(float):
    """A NaN with a sign or a payload, which a float's arithmetic and conversions would not keep."""

    bits: int
    type: Float

    def __repr__(self) -> str:
        return f"nan({self.bits:#x})"


def _bias(type: Float) -> int:
    return (1 << type.exponent_bits - 1) - (0 if type.name.endswith("UZ") else 1)


def _first_special(type: Float) -> int:
    """The lowest bit pattern, without a sign, that is not a finite number."""
    sign = 1 << type.bits - 1
    if type.name.endswith("UZ"):
        return sign
    return sign - 1 if type.name.endswith("FN") else sign - (1 << type.mantissa_bits)


def to_bits(value: float, type: Float) -> int:
    """The nearest number, with ties to even. What is too large becomes infinity, or NaN if there is none."""
    special, width = _first_special(type), type.mantissa_bits
    if isinstance(value, UnusualNaN) and value.type is type:
        return value.bits
    if math.isnan(value):
        return special if "FN" in type.name else special | 1 << width - 1
    if math.isinf(value):
        bits = special
    else:
        least = 1 - _bias(type)
        exponent = max(math.frexp(value)[1] - 1, least) if value else least
        # A mantissa that rounds up to the next power of two carries into the exponent.
        bits = min((exponent - least << width) + round(math.ldexp(abs(value), width - exponent)), special)
    negative = math.copysign(1, value) < 0 and (bits != 0 or not type.name.endswith("UZ"))
    return bits | negative << type.bits - 1


def from_bits(bits: int, type: Float) -> float:
    sign, size = divmod(bits, 1 << type.bits - 1)
    special, width = _first_special(type), type.mantissa_bits
    if size >= special or bits == special:
        value = math.inf if size == special and "FN" not in type.name else math.nan
    else:
        exponent = max(size >> width, 1)
        value = math.ldexp(size - (exponent - 1 << width), exponent - _bias(type) - width)
    return -value if sign else value


def exactly(bits: int, type: Float) -> float:
    """Like `from_bits`, but `to_bits` gives the same bits back, even those of a NaN."""
    value = from_bits(bits, type)
    if to_bits(value, type) == bits:
        return value
    nan = UnusualNaN(value)
    nan.bits, nan.type = bits, type
    return nan


def rounded(value: float, type: Float) -> float:
    """The nearest number that `type` can hold."""
    return from_bits(to_bits(value, type), type)
