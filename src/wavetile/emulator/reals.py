"""What the floating-point instructions mean. Signatures are explained in `alu`.

An f16 or bf16 source arrives as an f32, and its result is rounded on the way out. For one operation on such
narrow numbers that is the same as rounding once.
"""

from __future__ import annotations

import functools
import math
import operator
import struct
from collections.abc import Callable

from .alu import Meaning, define, define_packed
from .floats import BFLOAT, FORMATS, HALF, Format, block_scale, narrow_to_odd, power_of_two
from .integers import COMPARISONS, define_comparison, join
from .lanes import (
    F32,
    F64,
    I16,
    I32,
    U16,
    U32,
    U64,
    Type,
    Value,
    clamp,
    first_of,
    fma,
    intrinsic,
    maximum,
    minimum,
    select,
)

INFINITY, NAN = math.inf, math.nan
ALL = "f16 f32 f64"


def mantissa_bits(type: Type) -> int:
    return {16: 10, 32: 23, 64: 52}[type.bits]


def bias(type: Type) -> int:
    return (1 << type.bits - mantissa_bits(type) - 2) - 1


def least_normal(type: Type) -> float:
    return 2.0 ** (1 - bias(type))


def exponent(x: Value) -> Value:
    """The field as it is stored, with its bias."""
    return (abs(x).bits >> mantissa_bits(x.type)).to(I32)


def is_finite(x: Value) -> Value:
    return abs(x) < INFINITY


def with_sign_of(size: Value | float, x: Value) -> Value:
    return intrinsic("copysign", size, x)


def flush(x: Value) -> Value:
    return select(abs(x) < least_normal(x.type), with_sign_of(0.0, x), x)


def flushing(meaning: Callable[[Value], Value]) -> Meaning:
    """The f32 approximations take and give no denormals, whatever the mode. Compilers scale around that."""
    return lambda x: flush(meaning(flush(x)))


def exp2(x: Value) -> Value:
    """A series in f64: far quicker than 64 calls to the C library, and the same on every host."""
    limited = clamp(x, -200, 200).to(F64)
    whole = intrinsic("rint", limited)
    fraction, series = limited - whole, limited.like(0)
    for power in range(9, -1, -1):
        series = fma(series, fraction, math.log(2) ** power / math.factorial(power))
    return select(x != x, x, (series * power_of_two(whole.to(I32))).to(F32))


def of_turns(name: str) -> Meaning:
    """Sine and cosine take whole turns, not radians."""
    return lambda x: intrinsic(name, (x - intrinsic("rint", x)).to(F64) * math.tau).to(F32)


def fraction(below_one: float) -> Meaning:
    def meaning(x: Value) -> Value:
        rest = x - intrinsic("floor", x)
        return select(rest > below_one, below_one, rest)

    return meaning


def ldexp(x: Value, power: Value) -> Value:
    power = power.to(I32)
    if x.type == F32:
        return (x.to(F64) * power_of_two(clamp(power, -400, 400))).to(F32)
    # Scale the mantissa, in two halves that each fit an f64, so that only the last product rounds.
    mantissa, own = frexp(x)
    total = clamp(own + clamp(power, -4000, 4000), -1200, 1200)
    return mantissa * power_of_two(total >> 1) * power_of_two(total - (total >> 1))


def frexp(x: Value) -> tuple[Value, Value]:
    tiny, digits = abs(x) < least_normal(x.type), mantissa_bits(x.type)
    normal = select(tiny, x * 2.0**digits, x)
    mantissa = normal.bits.with_field(digits, x.type.bits - digits - 1, x.bits.like(bias(x.type) - 1))
    power = exponent(normal) - (bias(x.type) - 1) - tiny.to(I32) * digits
    ordinary = is_finite(x) & (x != 0)
    return select(ordinary, mantissa.view(x.type), x), select(ordinary, power, 0)


def two_over_pi(bits: int) -> int:
    """Its first `bits` binary digits, by Machin's formula."""
    one = 1 << bits + 64

    def arctan_of_inverse(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(bits // 4))

    return (2 * one << bits) // (16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239))


def trig_preop(x: Value, segment: Value) -> Value:
    """53 bits of 2 / pi, from where they start to matter in reducing `x`."""
    digits, code = (two_over_pi(1201) << 15).to_bytes(152, "big"), x.code
    words = code.vector(U64, struct.unpack(">19Q", digits))
    skipped = (segment & 31) * 53 + maximum(exponent(x) - 1077, 0)
    high, low = (code.variable(skipped.to(U64).like(0)) for _ in range(2))
    for index in code.range(words.lanes):
        high.set(select(skipped >> 6 == index.to(I32), words.lane(index), high.get()))
        low.set(select((skipped >> 6) + 1 == index.to(I32), words.lane(index), low.get()))
    window = intrinsic("fshl", high.get(), low.get(), skipped.to(U64))
    return ldexp((window >> 11).to(F64), (exponent(x) >= 1968).to(I32) * 128 - 53 - skipped)


def keeping_nan(choose: Meaning) -> Meaning:
    return lambda a, b, c: select((a != a) | (b != b) | (c != c), NAN, choose(choose(a, b), c))


def half_fma(a: Value, b: Value, c: Value) -> Value:
    return fma(a.to(F64), b.to(F64), c.to(F64))


def half_mad(a: Value, b: Value, c: Value) -> Value:
    """Not fused: the product is rounded."""
    return HALF.decode(HALF.encode(a * b)) + c


def dot2(format: Format) -> Meaning:
    def meaning(a: Value, b: Value, total: Value) -> Value:
        low, high = (
            format.decode(a >> start).to(F64) * format.decode(b >> start).to(F64) for start in (0, 16)
        )
        return (low + high + total.to(F64)).to(F32)

    return meaning


def in_class(x: Value, classes: Value) -> Value:
    """Classes by bit: signalling NaN, quiet NaN, then from minus infinity up to plus infinity."""
    digits, sign = mantissa_bits(x.type), 1 << x.type.bits - 1
    size, infinity = x.bits & sign - 1, sign - (1 << digits)
    rank = (size > 0).to(U32) + (size >= 1 << digits).to(U32) + (size == infinity).to(U32)
    number = select(x.bits >= sign, 5 - rank, 6 + rank)
    return classes >> select(size > infinity, (size >> digits - 1 & 1).to(U32), number) & 1 != 0


define("v_add_T", "T <- T T", operator.add, ALL)
define("v_sub_T", "T <- T T", operator.sub, ALL)
define("v_subrev_T", "T <- T T", lambda a, b: b - a, ALL)
define("v_mul_T", "T <- T T", operator.mul, ALL)
define("v_mul_legacy_f32", "f32 <- f32 f32", lambda a, b: select((a == 0) | (b == 0), 0, a * b))
define("v_fma_T v_fmamk_T v_fmaak_T", "T <- T T T", fma, "f32 f64")
define("v_fmac_T", "T <- T T T@0", fma, "f32 f64")
define("v_fma_f16 v_fma_legacy_f16", "f16 <- f16 f16 f16", half_fma)
define("v_fmac_f16", "f16 <- f16 f16 f16@0", half_fma)
define("v_mad_f16 v_mad_legacy_f16 v_madmk_f16 v_madak_f16", "f16 <- f16 f16 f16", half_mad)
define("v_mac_f16", "f16 <- f16 f16 f16@0", half_mad)
define("v_fma_mix_f32", "f32 <- mix mix mix", fma)
define("v_fma_mixlo_f16 v_fma_mixhi_f16", "f16 <- mix mix mix", fma)
define("v_minimum3_T", "T <- T T T", keeping_nan(minimum), "f16 f32")
define("v_maximum3_T", "T <- T T T", keeping_nan(maximum), "f16 f32")
for _name, _format in (("f16", HALF), ("bf16", BFLOAT)):
    define("v_dot2_f32_T", "f32 <- Tx2 Tx2 f32", dot2(_format), _name)
    define("v_dot2c_f32_T", "f32 <- Tx2 Tx2 f32@0", dot2(_format), _name)
for _name, _rounding in (("trunc", "trunc"), ("ceil", "ceil"), ("floor", "floor"), ("rndne", "rint")):
    define(f"v_{_name}_T", "T <- T", functools.partial(intrinsic, _rounding), ALL)
for _type, _digits in (("f16", 11), ("f32", 24), ("f64", 53)):
    define("v_fract_T", "T <- T", fraction(1 - 2.0**-_digits), _type)
APPROXIMATIONS: dict[str, Meaning] = {
    "rcp": lambda x: 1 / x,
    "rcp_iflag": lambda x: 1 / x,
    "sqrt": lambda x: intrinsic("sqrt", x),
    "rsq": lambda x: (1 / intrinsic("sqrt", x.to(F64))).to(x.type),
    "exp": exp2,
    "log": lambda x: intrinsic("log2", x.to(F64)).to(F32),
}
for _name, _meaning in APPROXIMATIONS.items():
    define(f"v_{_name}_T", "T <- T", _meaning, "f16" if _name in ("exp", "log") else "f16 f64")
    define(f"v_{_name}_f32", "f32 <- f32", flushing(_meaning))
define("v_sin_T", "T <- T", of_turns("sin"), "f16 f32")
define("v_cos_T", "T <- T", of_turns("cos"), "f16 f32")
define("v_ldexp_T", "T <- T i32", ldexp, "f32 f64")
define("v_trig_preop_f64", "f64 <- f64 i32", trig_preop)
define("v_ldexp_f16", "f16 <- f16 i16", ldexp)
define("v_frexp_mant_T", "T <- T", lambda x: frexp(x)[0], ALL)
define("v_frexp_exp_i32_T", "i32 <- T", lambda x: frexp(x)[1], "f32 f64")
define("v_frexp_exp_i16_f16", "i16 <- f16", lambda x: frexp(x)[1])
define("v_pack_b32_f16", "b32 <- f16bits f16bits", lambda low, high: low.to(U32) | high.to(U32) << 16)
define_packed(*(f"v_pk_{name}_{type}" for name in ("add", "mul", "fma") for type in ("f16", "f32")))
define_packed("v_pk_fmac_f16", "v_pk_minimum3_f16", "v_pk_maximum3_f16")


def negation(compare: Meaning) -> Meaning:
    return lambda a, b: ~compare(a, b)


ORDERED_COMPARISONS = {name: compare for name, compare in COMPARISONS.items() if name != "ne"}
ORDERED_COMPARISONS["lg"] = lambda a, b: (a < b) | (a > b)
ORDERED_COMPARISONS["o"] = lambda a, b: (a == a) & (b == b)
ORDERED_COMPARISONS["f"] = lambda a, b: a < a
for _name, _compare in ORDERED_COMPARISONS.items():
    define_comparison(_name, "T T", _compare, ALL)
    define_comparison({"o": "u", "f": "tru"}.get(_name, f"n{_name}"), "T T", negation(_compare), ALL)
define_comparison("class", "T u32", in_class, "f32 f64")
define_comparison("class", "f16bits u32", in_class, "f16")


# Division is a sequence: scale the operands out of harm's way, refine a reciprocal, undo the scale, and then
# put the special cases right.


def division_scale(x: Value) -> float:
    return 2.0**64 if x.type == F32 else 2.0**128


def div_scale(x: Value, denominator: Value, numerator: Value) -> tuple[Value, Value]:
    """`x` is one of the other two. The mask says that only one of them was scaled, so the quotient must be.

    Where both the reciprocal and the quotient are denormal, the manual scales the denominator up, which would
    overflow. We scale it down, as the next case does.
    """
    up, down, least = x * division_scale(x), x / division_scale(x), least_normal(x.type)
    huge_quotient = exponent(numerator) - exponent(denominator) >= (96 if x.type == F32 else 768)
    tiny_quotient = abs(numerator / denominator) < least
    huge_denominator = abs(denominator) > 1 / least
    scaled = first_of(
        ((numerator == 0) | (denominator == 0), NAN),
        (huge_quotient, select(x == denominator, up, x)),
        (abs(denominator) < least, up),
        (huge_denominator & tiny_quotient, select(x == denominator, down, x)),
        (huge_denominator, down),
        (tiny_quotient, select(x == numerator, up, x)),
        (exponent(numerator) <= (23 if x.type == F32 else 53), up),
        otherwise=x,
    )
    return scaled, huge_quotient | tiny_quotient


def div_fmas(a: Value, b: Value, quotient: Value, rescale: Value) -> Value:
    scale = select(abs(quotient) >= 1, division_scale(a), quotient.like(1 / division_scale(a)))
    plain = fma(a, b, quotient)
    scaled = plain * scale
    # The hardware rounds once. Where scaling to a denormal met a tie, what the first rounding lost breaks it.
    lost, dropped = fma(a, b, quotient - plain), plain - scaled / scale
    half_step = least_normal(a.type) * division_scale(a) / 2.0 ** (mantissa_bits(a.type) + 1)
    too_near = (lost != 0) & (dropped == with_sign_of(half_step, lost))
    return select(rescale, select(too_near, scaled + 2 * dropped * scale, scaled), plain)


def div_fixup(quotient: Value, denominator: Value, numerator: Value) -> Value:
    ordinary = is_finite(numerator) & is_finite(denominator) & (numerator != 0) & (denominator != 0)
    least_exponent = -bias(quotient.type) - mantissa_bits(quotient.type)
    vanishes = exponent(numerator) - exponent(denominator) < least_exponent
    size = first_of((vanishes, 0), (~is_finite(quotient), INFINITY), otherwise=quotient)
    sign = (numerator.bits ^ denominator.bits).view(quotient.type)
    return select(ordinary, with_sign_of(size, sign), numerator / denominator)


define("v_div_scale_T", "T mask <- T T T", div_scale, "f32 f64")
define("v_div_fmas_T", "T <- T T T mask@vcc", div_fmas, "f32 f64")
define("v_div_fixup_T v_div_fixup_legacy_T", "T <- T T T", div_fixup, ALL)


# Conversions


def to_integer(type: Type) -> Meaning:
    """Toward zero. Too large a number saturates, and NaN gives 0."""

    def meaning(x: Value) -> Value:
        limits = (x >= type.highest + 1, type.highest), (x <= type.lowest, type.lowest), (x != x, 0)
        return first_of(*limits, otherwise=x.to(type))

    return meaning


def pair(low: Value, high: Value, width: int = 16) -> Value:
    return low | high << width


def pair_of(encode: Callable[[Value], Value]) -> Meaning:
    return lambda low, high: pair(encode(low), encode(high))


def scale_of(scale: Value) -> Value:
    return block_scale(exponent(scale))


def define_fp8(name: str) -> None:
    def narrow(
        a: Value, b: Value, old: Value, formats: dict[str, Format], saturate: Value, at: list[int]
    ) -> Value:
        low, high = (formats[name].encode(x, saturate) for x in (a, b))
        return old.with_field(16 * at[2], 16, pair(low, high, 8))

    def widen(x: Value, formats: dict[str, Format]) -> Value:
        return join(formats[name].decode(x >> 8).bits, formats[name].decode(x).bits)

    define(f"v_cvt_f32_{name}", "f32 <- u8 #formats", lambda x, formats: formats[name].decode(x))
    define(f"v_cvt_pk_f32_{name}", "b64 <- u16 #formats", widen)
    define(f"v_cvt_pk_{name}_f32", "b32 <- f32 f32 b32@0 #formats #saturate #op_sel", narrow)


def define_scaled(name: str, format: Format, wide_name: str, wide: Format | None) -> None:
    """gfx950's conversions between pairs of fp8 or fp4 and a wider type, with a power of two taken out."""
    width = 2 * format.bits

    def unpack(x: Value, scale: Value) -> Value:
        number = (format.decode(x).to(F64) * scale_of(scale)).to(F32)
        return number.bits if wide is None else wide.encode(number)

    def widen(x: Value, scale: Value, at: list[int]) -> Value:
        x >>= width * (at[0] + 2 * at[1])
        low, high = unpack(x, scale), unpack(x >> format.bits, scale)
        return join(high, low) if wide is None else pair(low, high)

    def widen_one(x: Value, scale: Value, old: Value, at: list[int]) -> Value:
        result = unpack(x >> 8 * (at[0] + 2 * at[1]), scale)
        return result if wide is None else old.with_field(16 * at[2], 16, result)

    def narrow(a: Value, b: Value, scale: Value, old: Value, saturate: Value, at: list[int]) -> Value:
        low, high = (format.encode(narrow_to_odd(x.to(F64) / scale_of(scale)), saturate) for x in (a, b))
        place = at[2] + 2 * at[3] if width == 8 else at[2] | at[3]
        return old.with_field(width * place, width, pair(low, high, format.bits))

    prefix, rest = "v_cvt_scalef32", "f32 b32@0 #saturate #op_sel"
    define(f"{prefix}_pk_{wide_name}_{name}", f"{'b32' if wide else 'b64'} <- b32 f32 #op_sel", widen)
    define(f"{prefix}_{wide_name}_{name}", "b32 <- b32 f32 b32@0 #op_sel", widen_one)
    if wide is None:
        define(f"{prefix}_pk_{name}_f32", f"b32 <- f32 f32 {rest}", narrow)
    else:
        define(
            f"{prefix}_pk_{name}_{wide_name}",
            f"b32 <- {wide_name}x2 {rest}",
            lambda x, *others: narrow(wide.decode(x), wide.decode(x >> 16), *others),
        )


def byte_to_float(byte: int) -> Meaning:
    return lambda x: x.field(8 * byte, 8).to(F32)


define("v_cvt_f32_T", "f32 <- T", lambda x: x.to(F32), "i32 u32 f16 bf16 f64")
define("v_cvt_f64_T", "f64 <- T", lambda x: x.to(F64), "i32 u32 f32")
define("v_cvt_f16_T", "f16 <- T", lambda x: x.to(F32), "i16 u16 f32")
define("v_cvt_i32_T", "i32 <- T", to_integer(I32), "f32 f64")
define("v_cvt_u32_T", "u32 <- T", to_integer(U32), "f32 f64")
define("v_cvt_i16_f16", "i16 <- f16", to_integer(I16))
define("v_cvt_u16_f16", "u16 <- f16", to_integer(U16))
define("v_cvt_flr_i32_f32", "i32 <- f32", lambda x: to_integer(I32)(intrinsic("floor", x)))
define("v_cvt_rpi_i32_f32", "i32 <- f32", lambda x: to_integer(I32)(intrinsic("floor", x + 0.5)))
define("v_cvt_off_f32_i4", "f32 <- u32", lambda x: x.field(0, 4, signed=True).to(F32) / 16)
define("v_cvt_pk_f16_f32", "b32 <- f32 f32", pair_of(HALF.encode))
define("v_cvt_pk_bf16_f32", "b32 <- f32 f32", pair_of(BFLOAT.encode))
define("v_cvt_pkrtz_f16_f32", "b32 <- f32 f32", pair_of(HALF.encode_toward_zero))
for _byte in range(4):
    define(f"v_cvt_f32_ubyte{_byte}", "f32 <- u32", byte_to_float(_byte))
for _name in ("fp8", "bf8"):
    define_fp8(_name)
for _name in ("fp8", "bf8", "fp4"):
    for _wide_name, _wide in (("f32", None), ("f16", HALF), ("bf16", BFLOAT)):
        define_scaled(_name, FORMATS["gfx950"][_name], _wide_name, _wide)
