"""Floating-point formats narrower than 32 bits, converted with integer arithmetic so that any host can."""

from __future__ import annotations

from typing import NamedTuple

from . import native
from .lanes import F16, F32, F64, I64, U16, U32, Value, intrinsic, minimum, select


class Format(NamedTuple):
    exponent: int  # bits
    mantissa: int
    bias: int
    largest: int  # the code of the largest finite number
    nan: int | None = None
    has_infinity: bool = False

    @property
    def bits(self) -> int:
        return 1 + self.exponent + self.mantissa

    @property
    def sign(self) -> int:
        return 1 << self.bits - 1

    def decode(self, code: Value) -> Value:
        """The number in the low bits of `code`, as an f32."""
        code = code.bits.to(U32) & 2 * self.sign - 1
        if self is BFLOAT:
            return (code << 16).view(F32)
        if self is HALF and native.converts_halves():
            return code.to(U16).view(F16).to(F32)
        size = code & self.sign - 1
        normal = ((size << 23 - self.mantissa) + (127 - self.bias << 23)).view(F32)
        number = select(size < 1 << self.mantissa, size.to(F32) * self._least, normal)
        number = select(
            code == self.sign if self.nan == self.sign else size > self.largest, float("nan"), number
        )
        if self.has_infinity:
            number = select(size == self.largest + 1, float("inf"), number)
        return (number.bits | code >> self.bits - 1 << 31).view(F32)

    def encode(self, number: Value, saturate: Value | None = None) -> Value:
        """The code nearest to an f32, ties to even. Too large a number overflows, unless told to saturate."""
        if self is HALF and native.converts_halves() and saturate is None:
            return number.to(F16).bits.to(U32)
        size, dropped = abs(number).bits, 23 - self.mantissa
        rounded = size + (1 << dropped - 1) - 1 + (size >> dropped & 1) >> dropped
        code = rounded - (127 - self.bias << self.mantissa)
        if self is not BFLOAT:
            steps = intrinsic("rint", abs(number) * (1 / self._least)).to(U32)
            code = select(abs(number) < 2.0 ** (1 - self.bias), steps, code)
        limited = minimum(code, self.largest + (self.nan is not None))  # the next code is infinity or NaN
        code = limited if saturate is None else select(saturate, minimum(code, self.largest), limited)
        signed = code | number.bits >> 31 << self.bits - 1
        if self.nan == self.sign:  # no negative zero: its code is the NaN
            signed = select(code == 0, 0, signed)
        return signed if self.nan is None else select(number != number, self.nan, signed)

    def encode_toward_zero(self, number: Value) -> Value:
        nearest = self.encode(number)
        return nearest - (abs(self.decode(nearest)) > abs(number)).to(U32)

    @property
    def _least(self) -> float:
        return 2.0 ** (1 - self.bias - self.mantissa)


HALF = Format(5, 10, 15, 0x7BFF, 0x7E00, has_infinity=True)
BFLOAT = Format(8, 7, 127, 0x7F7F, 0x7FC0, has_infinity=True)

# The same opcodes mean the "fnuz" forms of fp8 on gfx942, and the OCP forms on gfx950.
FORMATS = {
    "gfx942": {"fp8": Format(4, 3, 8, 0x7F, 0x80), "bf8": Format(5, 2, 16, 0x7F, 0x80)},
    "gfx950": {
        "fp8": Format(4, 3, 7, 0x7E, 0x7F),
        "bf8": Format(5, 2, 15, 0x7B, 0x7E, has_infinity=True),
        "fp6": Format(2, 3, 1, 0x1F),
        "bf6": Format(3, 2, 3, 0x1F),
        "fp4": Format(2, 1, 1, 0x7),
    },
}
for _formats in FORMATS.values():
    _formats |= {"f16": HALF, "bf16": BFLOAT}


def narrow_to_odd(number: Value) -> Value:
    """An f64 as an f32 that keeps a sticky bit, so that rounding it again is as good as rounding once."""
    nearest = number.to(F32)
    truncated = nearest.bits - (abs(nearest.to(F64)) > abs(number)).to(U32)
    return (truncated | (nearest.to(F64) != number).to(U32)).view(F32)


def power_of_two(exponent: Value) -> Value:
    """As an f64, for an exponent from -1022 to 1023."""
    return (exponent.to(I64) + 1023 << 52).view(F64)


def block_scale(code: Value) -> Value:
    """The f64 that an E8M0 scale stands for."""
    return select(code == 255, float("nan"), power_of_two(code.to(I64) - 127))
