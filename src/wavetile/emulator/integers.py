"""What the integer instructions mean, scalar (`s_`) and vector (`v_`). Signatures are explained in `alu`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from .alu import Meaning, define, define_packed
from .lanes import (
    I32,
    I64,
    U32,
    U64,
    Type,
    Value,
    clamp,
    count_ones,
    first_of,
    intrinsic,
    leading_zeros,
    maximum,
    minimum,
    select,
    trailing_zeros,
)

COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
LOGIC: dict[str, Meaning] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
    "andn1": lambda a, b: ~a & b,
    "andn2": lambda a, b: a & ~b,
    "orn1": lambda a, b: ~a | b,
    "orn2": lambda a, b: a | ~b,
}


def same(x: Value) -> Value:
    return x


def with_carry(combine: Meaning) -> Meaning:
    """Works in 64 bits, where a carry or a borrow shows in the upper half."""

    def meaning(*values: Value) -> tuple[Value, Value]:
        result = combine(*(value.to(U64) for value in values))
        return result, result >> 32 != 0

    return meaning


def with_overflow(combine: Meaning) -> Meaning:
    def meaning(a: Value, b: Value) -> tuple[Value, Value]:
        result = combine(a.to(I64), b.to(I64))
        return result, result != result.to(I32).to(I64)

    return meaning


def add(a: Value, b: Value, carry: Value | int = 0) -> Value:
    return a + b + carry


def subtract(a: Value, b: Value, borrow: Value | int = 0) -> Value:
    return a - b - borrow


def subtract_reversed(a: Value, b: Value, borrow: Value | int = 0) -> Value:
    return b - a - borrow


def wide_product(a: Value, b: Value) -> Value:
    wide = Type(a.type.kind, 64)
    return a.to(wide) * b.to(wide)


def bit_field(x: Value, start: Value, width: Value) -> Value:
    """Signed if `x` is. A field that runs off the top ends there."""
    spare = x.type.bits - minimum(width.bits, x.type.bits)
    return select(width == 0, 0, x >> start << spare >> spare)


def position(count: Callable[[Value], Value]) -> Meaning:
    """Searches for a bit give -1 when there is none."""
    return lambda x: select(x == 0, -1, count(x))


def first_unlike_sign(x: Value) -> Value:
    return position(leading_zeros)(x ^ x >> x.type.bits - 1)


# Scalar instructions. Most set the condition code, SCC.


def define_tested(opcodes: str, signature: str, meaning: Meaning, types: str = "T") -> None:
    """An instruction that sets SCC if its result is not zero."""

    def tested(*values: Value) -> tuple[Value, Value]:
        result = meaning(*values)
        return result, result != 0

    define(opcodes, signature.replace("<-", "bit@scc <-"), tested, types)


def saving_exec(combine: Meaning) -> Meaning:
    def meaning(source: Value, exec: Value) -> tuple[Value, Value, Value]:
        lanes = combine(source, exec)
        return exec, lanes, lanes != 0

    return meaning


def writing_exec(combine: Meaning) -> Meaning:
    return lambda source, exec: (combine(source, exec), *saving_exec(combine)(source, exec)[1:])


def shift_and_add(count: int) -> Meaning:
    return with_carry(lambda a, b: (a << count) + b)


def against_short(compare: Meaning) -> Meaning:
    return lambda a, short: compare(a, short.to(a.type))


define("s_mov_T", "T <- T", same, "b32 b64")
define("s_movk_i32", "i32 <- i16", same)
define("s_cmov_T", "T <- T T@0 bit@scc", lambda new, old, scc: select(scc, new, old), "b32 b64")
define("s_cmovk_i32", "i32 <- i16 i32@0 bit@scc", lambda new, old, scc: select(scc, new.to(I32), old))
define("s_cselect_T", "T <- T T bit@scc", lambda a, b, scc: select(scc, a, b), "b32 b64")
define("s_add_u32", "u32 bit@scc <- u32 u32", with_carry(add))
define("s_sub_u32", "u32 bit@scc <- u32 u32", with_carry(subtract))
define("s_addc_u32", "u32 bit@scc <- u32 u32 bit@scc", with_carry(add))
define("s_subb_u32", "u32 bit@scc <- u32 u32 bit@scc", with_carry(subtract))
define("s_add_i32", "i32 bit@scc <- i32 i32", with_overflow(add))
define("s_sub_i32", "i32 bit@scc <- i32 i32", with_overflow(subtract))
define("s_addk_i32", "i32 bit@scc <- i16 i32@0", with_overflow(add))
define("s_mul_i32", "i32 <- i32 i32", operator.mul)
define("s_mulk_i32", "i32 <- i16 i32@0", lambda a, b: a.to(I32) * b)
define("s_mul_hi_T v_mul_hi_T", "T <- T T", lambda a, b: wide_product(a, b) >> 32, "u32 i32")
define("s_min_T", "T bit@scc <- T T", lambda a, b: (minimum(a, b), a < b), "u32 i32")
define("s_max_T", "T bit@scc <- T T", lambda a, b: (maximum(a, b), a >= b), "u32 i32")
define("s_sext_i32_T", "i32 <- T", same, "i8 i16")
define("s_brev_T v_bfrev_T", "T <- T", functools.partial(intrinsic, "bitreverse"), "b32 b64")
define("s_bfm_b32 v_bfm_b32", "b32 <- u32 u32", lambda width, start: (1 << width) - 1 << start)
define("s_bfm_b64", "b64 <- u32 u32", lambda width, start: (1 << width.to(U64)) - 1 << start)
define("s_bitset0_T", "T <- u32 T@0", lambda bit, x: x & ~(x.like(1) << bit), "b32 b64")
define("s_bitset1_T", "T <- u32 T@0", lambda bit, x: x | x.like(1) << bit, "b32 b64")
define("s_bitcmp0_T", "bit@scc <- T u32", lambda x, bit: x >> bit & 1 == 0, "b32 b64")
define("s_bitcmp1_T", "bit@scc <- T u32", lambda x, bit: x >> bit & 1 == 1, "b32 b64")
define("s_ff0_i32_T", "u32 <- T", lambda x: position(trailing_zeros)(~x), "b32 b64")
define("s_ff1_i32_T v_ffbl_T", "u32 <- T", position(trailing_zeros), "b32 b64")
define("s_flbit_i32_T", "u32 <- T", position(leading_zeros), "b32 b64")
define("s_flbit_i32 v_ffbh_i32", "u32 <- i32", first_unlike_sign)
define("s_flbit_i32_i64", "u32 <- i64", first_unlike_sign)
define("s_pack_ll_b32_b16", "b32 <- b32 b32", lambda a, b: a & 0xFFFF | b << 16)
define("s_pack_lh_b32_b16", "b32 <- b32 b32", lambda a, b: a & 0xFFFF | b & 0xFFFF0000)
define("s_pack_hh_b32_b16", "b32 <- b32 b32", lambda a, b: a >> 16 | b & 0xFFFF0000)
define_tested("s_not_T", "T <- T", operator.invert, "b32 b64")
define_tested("s_abs_i32", "i32 <- i32", abs)
define_tested("s_absdiff_i32", "i32 <- i32 i32", lambda a, b: abs(a - b))
define_tested("s_lshl_T", "T <- T u32", operator.lshift, "b32 b64")
define_tested("s_lshr_T", "T <- T u32", operator.rshift, "b32 b64")
define_tested("s_ashr_T", "T <- T u32", operator.rshift, "i32 i64")
define_tested("s_bfe_T", "T <- T u32", lambda x, at: bit_field(x, at, at.field(16, 7)), "u32 i32 u64 i64")
define_tested("s_bcnt0_i32_T", "u32 <- T", lambda x: count_ones(~x), "b32 b64")
define_tested("s_bcnt1_i32_T", "u32 <- T", count_ones, "b32 b64")
for _count in range(1, 5):
    define(f"s_lshl{_count}_add_u32", "u32 bit@scc <- u32 u32", shift_and_add(_count))
for _name, _combine in LOGIC.items():
    define_tested(f"s_{_name}_T", "T <- T T", _combine, "b32 b64")
    define(f"s_{_name}_saveexec_b64", "b64 b64@exec bit@scc <- b64 b64@exec", saving_exec(_combine))
for _name in ("andn1", "andn2"):
    define(f"s_{_name}_wrexec_b64", "b64 b64@exec bit@scc <- b64 b64@exec", writing_exec(LOGIC[_name]))
for _name, _compare in COMPARISONS.items():
    _name = _name.replace("ne", "lg")
    define(f"s_cmp_{_name}_T", "bit@scc <- T T", _compare, "u32 i32 u64")
    define(f"s_cmpk_{_name}_i32", "bit@scc <- i32 i16", against_short(_compare))
    define(f"s_cmpk_{_name}_u32", "bit@scc <- u32 u16", against_short(_compare))


# Vector instructions.


def define_comparison(name: str, sources: str, compare: Meaning, types: str) -> None:
    define(f"v_cmp_{name}_T", f"mask <- {sources}", compare, types)
    define(f"v_cmpx_{name}_T", f"mask mask@exec <- {sources}", lambda a, b: (compare(a, b),) * 2, types)


def median(a: Value, b: Value, c: Value) -> Value:
    """With a NaN among floats, the least of the others."""
    middle = maximum(minimum(a, b), minimum(maximum(a, b), c))
    return select((a != a) | (b != b) | (c != c), minimum(minimum(a, b), c), middle)


def multiply_add_wide(a: Value, b: Value, c: Value) -> tuple[Value, Value]:
    """The second result is bit 64 of the sum."""
    product = wide_product(a, b)
    total = product + c
    carry = total.bits < c.bits
    return total, carry ^ (product < 0) ^ (c < 0)


def join(high: Value, low: Value) -> Value:
    return high.to(U64) << 32 | low.to(U64)


def permute_bytes(high: Value, low: Value, selectors: Value) -> Value:
    result = selectors.like(0)
    for byte in range(4):
        pick = selectors.field(8 * byte, 8)
        plain = select(pick < 4, low, high) >> pick * 8
        sign = 0 - (select(pick < 10, low, high) >> pick * 16 + 15 & 1)
        chosen = first_of((pick < 8, plain), (pick < 12, sign), (pick == 12, 0), otherwise=pick.like(0xFF))
        result |= (chosen & 0xFF) << 8 * byte
    return result


def truth_table(a: Value, b: Value, c: Value, table: int) -> Value:
    result = a.like(0)
    for row in range(8):
        if table >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def lanes_below(first: int) -> Meaning:
    """Counts the bits of a 32-lane half of a mask that belong to lower lanes."""

    def meaning(mask: Value, base: Value, lane: Value) -> Value:
        return base + count_ones(((1 << lane.to(U64)) - 1 >> first).to(U32) & mask)

    return meaning


def sum_over_fields(width: int, signed: bool, term: Meaning) -> Meaning:
    def meaning(a: Value, b: Value, total: Value) -> Value:
        for start in range(0, 32, width):
            total += term(*(x.to(U32).field(start, width, signed).to(total.type) for x in (a, b)))
        return total

    return meaning


def distance(a: Value, b: Value) -> Value:
    return maximum(a, b) - minimum(a, b)


def pack_saturated(type: Type) -> Meaning:
    def meaning(low: Value, high: Value) -> Value:
        low, high = (clamp(x.to(I64), type.lowest, type.highest).to(U32) for x in (low, high))
        return low.field(0, type.bits) | high << type.bits

    return meaning


def shift_and_pack(type: Type) -> Meaning:
    return lambda low, high, count: pack_saturated(type)(low >> count, high >> count)


NARROW = "u16 i16 u32 i32"
define("v_mov_T v_accvgpr_read_T v_accvgpr_write_T v_accvgpr_mov_T", "T <- T", same, "b32 b64")
define("v_swap_b32", "b32 b32 <- b32@1 b32@0", lambda a, b: (a, b))
define(
    "v_pk_mov_b32",
    "b64 <- b64 b64 #op_sel",
    lambda a, b, at: join((b >> 32 * at[1]).to(U32), (a >> 32 * at[0]).to(U32)),
)
define("v_cndmask_b32", "b32 <- b32 b32 mask", lambda no, yes, lanes: select(lanes, yes, no))
define("v_add_T", "T <- T T", add, NARROW)
define("v_sub_T", "T <- T T", subtract, NARROW)
define("v_subrev_T", "T <- T T", subtract_reversed, "u16 u32")
for _plain, _chained, _combine in (
    ("add", "addc", add),
    ("sub", "subb", subtract),
    ("subrev", "subbrev", subtract_reversed),
):
    define(f"v_{_plain}_co_u32", "u32 mask <- u32 u32", with_carry(_combine))
    define(f"v_{_chained}_co_u32", "u32 mask <- u32 u32 mask", with_carry(_combine))
define("v_add3_u32", "u32 <- u32 u32 u32", add)
define("v_mul_lo_T", "T <- T T", operator.mul, "u16 u32")
define("v_mad_T v_mad_legacy_T", "T <- T T T", lambda a, b, c: a * b + c, "u16 i16")
for _kind in "ui":
    _word = f"{_kind}32"
    define(f"v_mul_{_word}_T", f"{_word} <- T T", operator.mul, f"{_kind}24")
    define(f"v_mul_hi_{_word}_T", f"{_word} <- T T", lambda a, b: wide_product(a, b) >> 32, f"{_kind}24")
    define(
        f"v_mad_{_word}_T",
        f"{_word} <- T T {_word}",
        lambda a, b, c: a.to(c.type) * b.to(c.type) + c,
        f"{_kind}24 {_kind}16",
    )
    define(f"v_mad_{_kind}64_{_word}", f"{_kind}64 mask <- {_word} {_word} {_kind}64", multiply_add_wide)
    define(f"v_cvt_pk_{_kind}16_{_word}", f"b32 <- {_word} {_word}", pack_saturated(Type(_kind, 16)))
    define(f"v_ashr_pk_{_kind}8_i32", "b16 <- i32 i32 u32", shift_and_pack(Type(_kind, 8)))
    for _width in (4, 8, 16):
        _dot = sum_over_fields(_width, _kind == "i", operator.mul)
        define(f"v_dot{32 // _width}_{_word}_{_kind}{_width}", f"{_word} <- b32 b32 {_word}", _dot)
        define(f"v_dot{32 // _width}c_{_word}_{_kind}{_width}", f"{_word} <- b32 b32 {_word}@0", _dot)
for _width in (8, 16, 32):
    define(f"v_sad_u{_width}", "u32 <- u32 u32 u32", sum_over_fields(_width, False, distance))
define("v_sat_pk_u8_i16", "b16 <- i32", lambda x: pack_saturated(Type("u", 8))(x.field(0, 16, True), x >> 16))

ORDERED = f"{NARROW} f16 f32 f64"
define("v_min_T", "T <- T T", minimum, ORDERED)
define("v_max_T", "T <- T T", maximum, ORDERED)
define("v_min3_T", "T <- T T T", lambda a, b, c: minimum(minimum(a, b), c), ORDERED)
define("v_max3_T", "T <- T T T", lambda a, b, c: maximum(maximum(a, b), c), ORDERED)
define("v_med3_T", "T <- T T T", median, ORDERED)
for _name, _compare in (COMPARISONS | {"f": lambda a, b: a != a, "t": lambda a, b: a == a}).items():
    define_comparison(_name, "T T", _compare, f"{NARROW} u64 i64")

for _name in ("and", "or", "xor", "xnor"):
    define(f"v_{_name}_b32", "b32 <- b32 b32", LOGIC[_name])
define("v_not_b32", "b32 <- b32", operator.invert)
define("v_or3_b32", "b32 <- b32 b32 b32", lambda a, b, c: a | b | c)
define("v_and_or_b32", "b32 <- b32 b32 b32", lambda a, b, c: a & b | c)
define("v_xad_u32", "u32 <- u32 u32 u32", lambda a, b, c: (a ^ b) + c)
define("v_bitop3_T", "T <- T T T #bitop3", truth_table, "b16 b32")
define("v_bfi_b32", "b32 <- b32 b32 b32", lambda mask, a, b: mask & a | ~mask & b)
define("v_bfe_T", "T <- T u32 u32", lambda x, start, width: bit_field(x, start, width & 31), "u32 i32")
define("v_lshlrev_T", "T <- u16 T", lambda count, x: x << count, "b16 b32 b64")
define("v_lshrrev_T", "T <- u16 T", lambda count, x: x >> count, "b16 b32 b64")
define("v_ashrrev_T", "T <- u16 T", lambda count, x: x >> count, "i16 i32 i64")
define("v_lshl_add_u32", "u32 <- u32 u32 u32", lambda a, count, b: (a << count) + b)
define(
    "v_lshl_add_u64", "u64 <- u64 u32 u64", lambda a, count, b: (a << select(count & 7 > 4, 0, count & 7)) + b
)
define("v_add_lshl_u32", "u32 <- u32 u32 u32", lambda a, b, count: a + b << count)
define("v_lshl_or_b32", "b32 <- b32 u32 b32", lambda a, count, b: a << count | b)
define("v_alignbit_b32", "b32 <- b32 b32 u32", lambda high, low, count: join(high, low) >> (count & 31))
define("v_alignbyte_b32", "b32 <- b32 b32 u32", lambda high, low, count: join(high, low) >> (count & 3) * 8)
define("v_perm_b32", "b32 <- b32 b32 b32", permute_bytes)
define("v_ffbh_u32", "u32 <- u32", position(leading_zeros))
define("v_bcnt_u32_b32", "u32 <- b32 u32", lambda x, base: count_ones(x) + base)
define("v_mbcnt_lo_u32_b32", "u32 <- b32 u32 #lane", lanes_below(0))
define("v_mbcnt_hi_u32_b32", "u32 <- b32 u32 #lane", lanes_below(32))
define_packed(
    *(f"v_pk_{name}_{type}" for name in ("add", "sub", "mad", "min", "max") for type in ("u16", "i16"))
)
define_packed("v_pk_mul_lo_u16", "v_pk_lshlrev_b16", "v_pk_lshrrev_b16", "v_pk_ashrrev_i16")
define_packed("v_pk_min_f16", "v_pk_max_f16")
