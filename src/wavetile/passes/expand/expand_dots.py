"""Dots that no instruction computes, rewritten into those that one does.

- A scaled dot unpacks and scales its operands, and multiplies them as 16-bit floats.
- tf32x3, bf16x3 and bf16x6 write each fp32 operand as a sum of narrow pieces, and add their products.
- fp8 operands that the target cannot multiply become fp16, which holds them exactly.
- The upcasts in Triton's dumps are a scaled dot's first steps. A plain dot with pinned layouts is left alone.
"""

from __future__ import annotations

import math
from functools import partial

from wavetile.hardware import Chip
from wavetile.ir import Module, Op, Value
from wavetile.ir.dialects import amdg, arith, tt, ttg
from wavetile.ir.rewrite import Rules
from wavetile.ir.types import Float, Int, bf16, f16, f32, i32
from wavetile.passes.context import Context
from wavetile.passes.layouts.pins import is_pinned, unpinned
from wavetile.passes.target import has_pairs

from .formulas import Term, merged_last_axis, repeated

_PIECES = {"tf32x3": 2, "bf16x3": 2, "bf16x6": 3}


def expand_dots(module: Module, context: Context) -> None:
    def is_refused(dot: tt.Dot) -> bool:
        return isinstance(context.target.choose_matrix(dot, module.num_warps, context.options, False), str)

    rules = Rules()
    rules.rule(ttg.Fp4ToFp, amdg.UpcastMxfp, amdg.ScaledUpcastFp4, amdg.ScaledUpcastFp8)(_upcast)
    rules.rule(tt.DotScaled)(_unpin)
    rules.rule(tt.DotScaled)(context.target.scaled_dot)
    rules.rule(tt.DotScaled)(partial(_unscale, chip=context.chip))

    @rules.rule(tt.Dot)
    def split_precision(op: tt.Dot) -> Op | None:
        if op.precision not in _PIECES or is_pinned(op.c):
            return None
        split = _sum_of_products(op) if op.a.type.element is f32 else None
        return tt.Dot(op.a, op.b, op.c) if split is None or is_refused(split) else split

    @rules.rule(tt.Dot)
    def widen_fp8(op: tt.Dot) -> Op | None:
        element = op.a.type.element
        if isinstance(element, Int) or element.bits != 8 or is_pinned(op.c) or not is_refused(op):
            return None
        message = (
            f"{context.chip.name} has no matrix instruction for this {element.name} dot; it runs in fp16"
        )
        context.note("dot", op.loc, message)
        return tt.Dot(Term(op.a).resized(f16).value, Term(op.b).resized(f16).value, op.c)

    rules.apply(module)


def _pieces(x: Term, precision: str) -> list[Value]:
    """Largest first."""
    dropped = 13 if precision == "tf32x3" else 16  # the last bits of an fp32, which a piece lacks
    largest = 2.0**128 - 2.0 ** (104 + dropped)
    # What lies beyond the largest piece is cut short, since it might round to infinity.
    bits = x.read_as(i32)
    if precision == "tf32x3":
        rounded = bits.unless(abs(x).compare("olt", largest), bits + (1 << dropped - 1))
        head = (rounded & -1 << dropped).read_as(f32)
        return [head.value, (x - head).value]
    head = x.unless(abs(x).compare("ogt", largest), (bits & -1 << dropped).read_as(f32))
    pieces = [head.resized(bf16).value]
    while len(pieces) < _PIECES[precision]:
        x = x - Term(pieces[-1]).resized(f32)
        pieces.append(x.resized(bf16).value)
    return pieces


def _sum_of_products(op: tt.Dot) -> tt.Dot:
    a, b = _pieces(Term(op.a), op.precision), _pieces(Term(op.b), op.precision)
    precision = "tf32" if op.precision == "tf32x3" else "ieee"
    small = Term(op.c).like(0)
    for order in range(len(a) - 1, 0, -1):
        for i in range(order + 1):
            small = Term(tt.Dot(a[order - i], b[i], small.value, precision).result)
    # An infinite operand leaves NaN in its smaller pieces. The largest product alone then decides.
    total = small if arith.constant_of(op.c) == 0 else small + Term(op.c)
    return tt.Dot(a[0], b[0], total.unless(small.compare("une", small), Term(op.c)).value, precision)


def _unpacked_e2m1(pairs: Term, axis: int, to: Float = f32) -> Term:
    """Each byte becomes two fp32s or bf16s along `axis`, the low nibble first."""
    wide, sign, last = pairs.resized(Int(to.bits)), to.bits - 1, to.mantissa_bits - 1
    nibbles = Term(merged_last_axis(tt.Join((wide & 15).value, (wide >> 4).value).result, axis))
    # One product puts the sign and the other fields where `to` has them, and another mends the bias.
    moved = nibbles * (1 << sign - 3 | 1 << last) & (1 << sign | 7 << last)
    return moved.read_as(to) * 2.0**126


def _factors(scale: Term, k: int, fast_math: bool, to: Float) -> Value:
    """The scale of each element, as [..., rows, K]."""
    if isinstance(scale.element, Int):  # e8m0: only an exponent, where 0 is subnormal in fp32 and 255 is NaN
        factor = (scale.resized(i32) << 23).combine(arith.MaxUI, 1 << 22).read_as(f32)
        if not fast_math:
            factor = factor.unless(scale.compare("eq", 0xFF), math.nan)
    else:
        factor = scale.resized(f32)
    return repeated(factor.resized(to).value, scale.value.type.rank - 1, k // scale.value.type.shape[-1])


def _scaled(x: Term, scale: Value, k_axis: int, fast_math: bool) -> Term:
    factors, last = (
        _factors(Term(scale), x.value.type.shape[k_axis], fast_math, x.element),
        scale.type.rank - 1,
    )
    return x * Term(factors if k_axis == last else tt.Trans(factors, (*range(k_axis), last, k_axis)).result)


def _upcast(op: ttg.Fp4ToFp | amdg.UpcastMxfp | amdg.ScaledUpcast) -> Value:
    x = Term(unpinned(op.src))
    k_axis = op.src.type.encoding.k_axis if isinstance(op, amdg.UpcastMxfp) else getattr(op, "axis", 0)
    if not isinstance(x.element, Float):
        x = _unpacked_e2m1(x, k_axis)
    x = x.resized(f32)
    if isinstance(op, amdg.UpcastMxfp):
        x = _scaled(x, unpinned(op.scale), k_axis, op.fast_math)
    elif isinstance(op, amdg.ScaledUpcast):
        x *= Term(unpinned(op.scale)).resized(f32)
    free = x.resized(op.result.type.element).value
    return ttg.ConvertLayout(free, type=op.result.type).result if is_pinned(op.result) else free


def _unpin(op: tt.DotScaled) -> Op | None:
    """If matrix cores can take the layouts that it had, it gets them back: see `choose_dots`."""
    if not any(map(is_pinned, op.operands)):
        return None
    free = op.clone({value: unpinned(value) for value in op.operands})
    free.result.type = free.c.type
    return ttg.ConvertLayout(free.result, type=op.result.type) if is_pinned(op.c) else free


def _unscale(op: tt.DotScaled, chip: Chip) -> Op:
    element = f16 if "fp16" in (op.a_format, op.b_format) else bf16
    last = op.c.type.rank - 1

    def operand(value: Value, scale: Value | None, format: str, k_pack: bool, k_axis: int) -> Value:
        x = Term(value)
        if format == "e2m1":
            # bf16 has the range of fp32, and digits enough for such a number times an 8-bit scale.
            is_narrow = (
                element is bf16 and has_pairs(chip, bf16) and (not scale or scale.type.element.bits == 8)
            )
            other_axis = last - 1 if k_axis == last else last
            x = _unpacked_e2m1(x, k_axis if k_pack else other_axis, bf16 if is_narrow else f32)
        elif scale is not None or x.element is not element:
            x = x.resized(f32)
        if scale is not None:
            x = _scaled(x, scale, k_axis, op.fast_math)
        return x.resized(element).value

    a = operand(op.a, op.a_scale, op.a_format, op.a_k_pack, last)
    return tt.Dot(a, operand(op.b, op.b_scale, op.b_format, op.b_k_pack, last - 1), op.c)
