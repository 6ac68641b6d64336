"""Integers of up to 8 bits become 16-bit floats two at a time, with no conversion instruction.

The last digit of the f16 1024.0 is worth 1. So with `x` in its low bits it is 1024 + x, and a subtraction
leaves `x`. One byte permute takes two integers from the words that they were loaded in, one logic op makes
both into such floats, and one subtraction serves both, and any zero point too.

bf16 has room for only 7 bits. There the eighth goes to the exponent of what is subtracted: 128 or 256.

Code that builds such floats from a few bits, as for fp4, is done on two at a time in the same way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from wavetile.ir import Value
from wavetile.ir.dialects import arith, llvm
from wavetile.ir.floats import rounded, to_bits
from wavetile.ir.types import Float, Int, Vector, i32
from wavetile.passes.target import has_pairs

from .builder import number
from .lowering import Lowering

_BOTH = 0x10001  # times a 16-bit pattern
_MOST_STEPS = 6  # from small integers to the bits of a float
_RESIZES = tuple(llvm.CASTS[name] for name in ("zext", "sext", "trunc"))
_RIGHT_SHIFTS = llvm.BINARY["lshr"], llvm.BINARY["ashr"]


class _Field(NamedTuple):
    """A number that is the low `bits` of some register, plus `offset`."""

    bits: int
    is_signed: bool
    offset: int


def to_halves(lw: Lowering, op: arith.Cast) -> list[Value] | None:
    """The result of a cast from integers, if those are small enough."""
    code, source, to = lw.code, op.src.type.scalar, op.result.type.scalar
    if not (code.fold and isinstance(source, Int) and source.bits >= 8 and has_pairs(lw.chip, to)):
        return None
    regs = lw.regs(op.src, lw.layout(op.result.type))
    distinct, halves = list(dict.fromkeys(regs)), list[Value]()
    if len(distinct) % 2:
        return None
    for pair in zip(distinct[::2], distinct[1::2], strict=True):
        if isinstance(op, arith.SIToFP | arith.UIToFP):
            is_signed = isinstance(op, arith.SIToFP)
            both = (_differences(lw, pair, to) if is_signed else None) or _converted(lw, pair, is_signed, to)
        else:
            both = code.bitcast(found[0], Vector(2, to)) if (found := _bits_of_pair(lw, pair)) else None
        if both is None:
            return None
        halves += code.unpack(both)
    return list(map(dict(zip(distinct, halves, strict=True)).__getitem__, regs))


def _field(lw: Lowering, value: Value, is_signed: bool) -> tuple[Value, _Field | None]:
    code = lw.code
    (root, offset), (low, high) = code.split(value), code.bounds(value)
    if root is None:
        return value, None
    if low < 0 and not is_signed:
        return value, _Field(8, False, 0) if value.type.bits == 8 else None
    if code.bounds(root) != (low - offset, high - offset):  # the sum may have wrapped
        root, offset = value, 0
    low, high = low - offset, high - offset
    if low >= 0 and high < 256:
        return root, _Field(high.bit_length(), False, offset)
    return root, _Field(8, True, offset) if low >= -128 and high < 128 else None


def _differences(lw: Lowering, pair: Sequence[Value], to: Float) -> Value | None:
    """Where zero points are small integers too, both sides get the same bias, and it cancels."""
    code, ops = lw.code, [value.op for value in pair if isinstance(value.op, llvm.BINARY["sub"])]
    bounds = [code.bounds(side) for op in ops for side in op.operands]
    if len(ops) < 2 or not all(0 <= low < high < 128 for low, high in bounds):
        return None
    bits, one = max(high for _, high in bounds).bit_length(), to_bits(float(1 << to.mantissa_bits), to)
    words = (_side_by_side(lw, sides, bits) for sides in zip(*(op.operands for op in ops), strict=True))
    a, b = (lw.mask_and_flip(word, ((1 << bits) - 1) * _BOTH, one * _BOTH) for word in words)
    return code.binary("fsub", code.bitcast(a, Vector(2, to)), code.bitcast(b, Vector(2, to)))


def _converted(lw: Lowering, pair: Sequence[Value], is_signed: bool, to: Float) -> Value | None:
    roots, (field, other) = zip(*(_field(lw, value, is_signed) for value in pair), strict=True)
    if field is None or field != other:
        return None
    subtrahend = (1 << to.mantissa_bits) + 128 * field.is_signed - field.offset
    if any(rounded(value, to) != value for value in (field.offset, field.offset + 128, subtrahend)):
        return None
    code, type, both = lw.code, Vector(2, to), _side_by_side(lw, roots, field.bits)
    one = to_bits(float(1 << to.mantissa_bits), to)

    def floats(mask: int, flip: int) -> Value:
        return code.bitcast(lw.mask_and_flip(both, mask * _BOTH, (one | flip) * _BOTH), type)

    if field.bits <= to.mantissa_bits:
        biased = floats((1 << field.bits) - 1, 128 * field.is_signed)
        return code.binary("fsub", biased, subtrahend)
    # An unsigned byte is 128 more than the signed one with the other top bit.
    bias = 0 if field.is_signed else 128
    signed = code.binary("fsub", floats(127, 0), floats(128, bias))
    return code.binary("fadd", signed, field.offset + bias) if field.offset + bias else signed


def _bits_of_pair(lw: Lowering, pair: Sequence[Value], depth: int = 0) -> tuple[Value, int] | None:
    """A word of the low 16 bits of two integers that are made alike from small ones; and a bound on those."""
    ops: list[Any] = [value.op for value in pair]
    code, (op, other) = lw.code, ops
    if isinstance(op, llvm.Constant) and op is other:
        return code.constant((op.value & 0xFFFF) * _BOTH), op.value & 0xFFFF
    lows, highs = zip(*map(code.bounds, pair), strict=True)
    if min(lows) >= 0 and 0 < (bits := max(highs).bit_length()) < 8:
        return code.and_(_side_by_side(lw, pair, bits), ((1 << bits) - 1) * _BOTH), max(highs)
    if type(op) is not type(other) or depth == _MOST_STEPS:
        return None
    if isinstance(op, _RESIZES) and min(op.operands[0].type.bits, other.src.type.bits) >= 16:
        return _bits_of_pair(lw, [op.operands[0], other.src], depth + 1)
    if not isinstance(op, llvm.Binary) or op.opcode not in ("and", "or", "xor", "add", "mul"):
        return None
    left, right = (
        _bits_of_pair(lw, each, depth + 1) for each in zip(op.operands, other.operands, strict=True)
    )
    if not (left and right):
        return None
    if op.opcode == "mul":
        fits = op.rhs is other.rhs and number(op.rhs) is not None and left[1] * right[1] <= 0xFFFF
        return (code.mul(left[0], right[1]), left[1] * right[1]) if fits else None
    most = min(left[1], right[1]) if op.opcode == "and" else left[1] + right[1]
    return (code.binary(op.opcode, left[0], right[0]), most) if most <= 0xFFFF else None


def _side_by_side(lw: Lowering, pair: Sequence[Value], bits: int) -> Value:
    """A word whose halves start with the low `bits` of each."""
    (low, first), (high, second) = (_byte(lw, value, bits) for value in pair)
    if low is high and (first, second) == (0, 2):
        return low
    return lw.permute(low, high, [first, first, 4 + second, 4 + second])


def _byte(lw: Lowering, value: Value, bits: int) -> tuple[Value, int]:
    """A word, and which of its bytes has the low `bits` of `value` as its own."""
    code, start = lw.code, 0
    while op := value.op:
        wanted, constant = (1 << bits) - 1 << start, number(getattr(op, "rhs", None))
        keeps = isinstance(op, llvm.BINARY["and"]) and constant is not None and constant & wanted == wanted
        if keeps or (isinstance(op, _RESIZES) and start + bits <= op.operands[0].type.bits):
            value = op.operands[0]
        elif isinstance(op, _RIGHT_SHIFTS) and constant and 0 < constant <= value.type.bits - start - bits:
            value, start = op.operands[0], start + constant
        elif isinstance(op, llvm.ExtractElement) and (index := number(op.index)) is not None:
            total = op.vector.type.length * value.type.bits
            if value.type.bits < 32:
                words = code.unpack(
                    code.bitcast(op.vector, Vector(total // 32, i32) if total > 32 else Int(total))
                )
                word, start = divmod(index * value.type.bits + start, 32)
                value = words[word]
            break
        else:
            break
    if value.type.bits > 32:
        value, start = code.lshr(value, start), 0
    return code.lshr(code.resize(value, i32), start % 8), start // 8
