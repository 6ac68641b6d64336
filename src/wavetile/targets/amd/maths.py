"""Float operations for which CDNA has something cheaper than what LLVM would choose."""

from __future__ import annotations

import math as host_math
from collections import Counter
from typing import Any

from ...ir import Op, Value
from ...ir.dialects import arith, math, tt
from ...ir.types import Vector, bf16, f16, f32, f64, i16, i32
from ...lower.builder import number
from ...lower.elementwise import convert_float, in_f32
from .lowering import AmdLowering, rule

# One instruction each, good to 1 ulp. They take subnormal numbers for zero, as Triton's do.
_INSTRUCTIONS: dict[type[Op], str] = {
    math.Exp: "llvm.amdgcn.exp2",
    math.Exp2: "llvm.amdgcn.exp2",
    math.Sqrt: "llvm.amdgcn.sqrt",
    math.Rsqrt: "llvm.amdgcn.rsq",
    math.Log: "llvm.log2",  # LLVM scales a subnormal first, or its logarithm would be infinite
    math.Log2: "llvm.log2",
}
_HIGH_HALVES = 0x07060302  # for v_perm_b32: the top two bytes of each operand


@rule(*_INSTRUCTIONS)
def transcendental(lw: AmdLowering, op: arith.Unary) -> Any:
    if op.result.type.scalar is f64:
        return NotImplemented
    code = lw.code

    def emit(x: Value) -> Value:
        if isinstance(op, math.Exp):
            x = code.binary("fmul", x, host_math.log2(host_math.e))
        y = code.pure_call(_INSTRUCTIONS[type(op)], [x])
        return code.binary("fmul", y, host_math.log(2)) if isinstance(op, math.Log) else y

    return in_f32(lw, op, emit)


@rule(arith.DivF)
def divide(lw: AmdLowering, op: arith.DivF) -> Any:
    """An IEEE division takes ten instructions. By a divisor that several elements share, it takes three.

    A quotient of two f32s is never within 2^-49 of a tie, unless it is subnormal. So a product with the
    divisor's f64 reciprocal rounds to the same f32; and zeros, infinities and NaNs need no special care.
    """
    if op.result.type.scalar is f64:
        return NotImplemented
    code, layout = lw.code, lw.layout(op.result.type)
    pairs = set(zip(lw.regs(op.lhs, layout), lw.regs(op.rhs, layout), strict=True))
    sharers = Counter(convert_float(lw, y, f32) for _, y in pairs)

    def emit(x: Value, y: Value) -> Value:
        known = number(y)
        if (
            known is not None
            and abs(host_math.frexp(known)[0]) == 0.5
            and 2.0**-126 <= abs(known) <= 2.0**126
        ):
            return code.binary("fmul", x, 1 / known, lw.float_flags)
        if known is None and sharers[y] < 2:
            return code.binary("fdiv", x, y)
        reciprocal = code.binary("fdiv", code.constant(1, f64), convert_float(lw, y, f64))
        return convert_float(lw, code.binary("fmul", convert_float(lw, x, f64), reciprocal), f32)

    return in_f32(lw, op, emit)


@rule(arith.TruncF)
def to_f16(lw: AmdLowering, op: arith.TruncF) -> Any:
    """gfx942 converts one f32 at a time and then packs. Its mixed FMA can write either half of a register."""
    if lw.generation > 3 or (op.src.type.scalar, op.result.type.scalar) != (f32, f16):
        return NotImplemented
    code, regs = lw.code, lw.regs(op.src, lw.layout(op.result.type))
    if len(regs) == 1:
        return NotImplemented
    one = code.pure_call("llvm.arithmetic.fence", [code.constant(1, f32)])  # a 1 that LLVM does not fold
    return [
        convert_float(lw, code.pure_call("llvm.fma", [x, one, code.constant(-0.0, f32)]), f16) for x in regs
    ]


@rule(arith.TruncF, tt.FpToFp)
def to_bf16(lw: AmdLowering, op: arith.Cast) -> Any:
    """gfx942 has no such conversion. Round in the integer unit, then take the high halves two at a time."""
    rounding = getattr(op, "rounding", None)
    if lw.generation > 3 or (op.src.type.scalar, op.result.type.scalar) != (f32, bf16) or rounding == "rtz":
        return NotImplemented
    code, words = lw.code, []
    for x in lw.regs(op.src, lw.layout(op.result.type)):
        bits = code.bitcast(x, i32)
        nearest = code.add(code.add(bits, code.and_(code.lshr(bits, 16), 1)), 0x7FFF)
        words.append(code.select(code.fcmp("ord", x, x), nearest, 0x7FFF0000))
    if len(words) == 1:
        return [code.bitcast(code.resize(code.lshr(words[0], 16), i16), bf16)]
    pairs = [
        code.pure_call("llvm.amdgcn.perm", [high, low, _HIGH_HALVES])
        for low, high in zip(words[::2], words[1::2], strict=True)
    ]
    return [half for pair in pairs for half in code.unpack(code.bitcast(pair, Vector(2, bf16)))]
