"""Makes IR from a file into what our front end would have written, or says why it cannot be compiled.

Triton's dumps hold ops that only steer its own back end, and a few that are other names for ops of ours.
"""

from __future__ import annotations

from ..base.context import Context
from ..ir import Module, Op, Value
from ..ir.dialects import amdg, arith, llvm, rocdl, tt, ttg, ub
from ..ir.rewrite import Replacement, Rules
from ..ir.types import Float, Index, Int, MemDesc, Pointer, TensorDesc, Tile, Token, Type, i64

MAX_ELEMENTS = 1 << 20  # in a tile, as in Triton

_DIALECTS = ("tt", "ttg", "ttng", "amdg", "wt", "arith", "math", "scf", "ub")
_ALSO = (llvm.Assume, rocdl.Hint)
_INT_BITS = (1, 8, 16, 32, 64)

_rules = Rules()


def adopt(module: Module, context: Context) -> None:
    """Keep only the kernel, which has to be one structured function by now."""
    kernel = module.kernel
    if not kernel.body.ops:
        raise kernel.error("has no body to compile")
    module.body.ops = [kernel]
    for op in kernel.walk():
        dialect = op.name.partition(".")[0]
        if dialect not in _DIALECTS and op.name != "gpu.barrier" and not isinstance(op, _ALSO):
            raise op.error("is not tile IR, so it cannot be compiled")
        for value in (*op.results, *(arg for block in op.blocks for arg in block.args)):
            _check_type(op, value.type)
    _rules.apply(kernel)


def _check_type(op: Op, type: Type) -> None:
    if isinstance(type, Tile | MemDesc):
        if type.size > MAX_ELEMENTS:
            raise op.error(
                f"has a tensor of {type.size} elements; the most that can be compiled is {MAX_ELEMENTS}"
            )
        if not type.shape:
            raise op.error("has a tensor with no axes, which cannot be compiled; use a scalar")
        _check_type(op, type.element)
    elif isinstance(type, TensorDesc):
        _check_type(op, type.block)
    elif isinstance(type, Pointer):
        if isinstance(type.pointee, Tile) or type.space not in (0, 1, 4):
            raise op.error("has a block pointer, or one outside global memory, which cannot be compiled")
        _check_type(op, type.pointee)
    elif not (isinstance(type, Float | Index | Token) or (isinstance(type, Int) and type.bits in _INT_BITS)):
        raise op.error("has a type that tile IR does not have, so it cannot be compiled")


@_rules.rule(rocdl.SetPriority, rocdl.SchedulingBarrier, rocdl.SchedulingStrategy, rocdl.SchedulingGroup)
@_rules.rule(amdg.SchedulingHint, amdg.CondBarrier)
def drop_scheduling(op: Op) -> Replacement:
    """Triton staggers waves with these. Without them, all waves keep in step, at barriers that we place."""
    return []


@_rules.rule(amdg.AsyncWait)
def wait_for_all(op: amdg.AsyncWait) -> Op:
    """Its count is of Triton's instructions, which are not ours."""
    return ttg.AsyncWait(op.tokens, 0)


@_rules.rule(amdg.InThreadTranspose)
def convert(op: amdg.InThreadTranspose) -> Op:
    return ttg.ConvertLayout(op.src, type=op.result.type)


@_rules.rule(ttg.MemDescSubview)
def index_slot(op: ttg.MemDescSubview) -> Replacement:
    slot, *others = op.indices
    if op.result.type.shape == op.buffer.type.shape[1:] and all(arith.constant_of(x) == 0 for x in others):
        return ttg.MemDescIndex(op.buffer, slot, type=op.result.type)
    return None


@_rules.rule(tt.ApproxDivF)
def divide(op: tt.ApproxDivF) -> Op:
    return arith.DivF(op.lhs, op.rhs)


def _filled(number: int, type: Type) -> Value:
    return arith.Constant(float(number) if isinstance(type.scalar, Float) else number, type=type).result


@_rules.rule(ub.Poison)
def zero(op: ub.Poison) -> Replacement:
    type = op.result.type
    if isinstance(type, MemDesc | TensorDesc | Token):
        return None
    if isinstance(type.scalar, Pointer):
        return tt.IntToPtr(_filled(0, type.with_element(i64)), type=type)
    return _filled(0, type)


@_rules.rule(arith.CeilDivSI, arith.CeilDivUI)
def round_up(op: arith.Binary) -> Op:
    """Add one if the division was inexact, and for signed numbers, if the true quotient is positive."""
    x, y, zero = op.lhs, op.rhs, _filled(0, op.result.type)
    signed = isinstance(op, arith.CeilDivSI)
    rest = (arith.RemSI if signed else arith.RemUI)(x, y).result
    up = arith.CmpI("ne", rest, zero).result
    if signed:
        up = arith.AndI(up, arith.CmpI("sge", arith.XOrI(rest, y).result, zero).result).result
    quotient = (arith.DivSI if signed else arith.DivUI)(x, y).result
    return arith.AddI(quotient, arith.Select(up, _filled(1, op.result.type), zero).result)
