"""Makes IR from a file into what our front end would have written, or says why it cannot be compiled.

Triton's dumps hold ops that only steer its own back end, and a few that are other names for ops of ours.
"""

from __future__ import annotations

from ..base.context import Context
from ..ir import Module, Op, Value
from ..ir.dialects import amdg, arith, gpu, llvm, rocdl, tt, ttg, ub
from ..ir.rewrite import Replacement, Rules
from ..ir.types import Float, Index, Int, MemDesc, Pointer, TensorDesc, Tile, Token, Type, i64
from ..layout import gf2

MAX_ELEMENTS = 1 << 20  # in a tile, as in Triton

_DIALECTS = ("tt", "ttg", "ttng", "amdg", "wt", "arith", "math", "scf", "ub")
_ALSO = (gpu.Barrier, llvm.Assume, rocdl.Hint)
_DESCRIPTOR_ACCESSES = (tt.DescriptorLoad, tt.DescriptorStore, tt.DescriptorReduce)
_INT_BITS = (1, 8, 16, 32, 64)

_rules = Rules()


def adopt(module: Module, context: Context) -> None:
    """Functions have to be structured by now, and their calls inlined."""
    laid_out = has_layouts(module)
    for function in module.functions:
        if not function.body.ops:
            raise function.error("has no body to compile")
        if any(isinstance(arg.type, MemDesc | Token) for arg in function.body.args):
            raise function.error("takes shared memory or a token as an argument, which cannot be compiled")
        for op in function.walk():
            if op.name.partition(".")[0] not in _DIALECTS and not isinstance(op, _ALSO):
                raise op.error("is not tile IR, so it cannot be compiled")
            if isinstance(op, tt.DescriptorReduce) and op.kind in ("inc", "dec"):
                raise op.error(f"cannot be compiled with the kind {op.kind!r}")
            if (
                isinstance(op, tt.Store | tt.AtomicRMW | tt.AtomicCAS)
                and op.operands[0].type.scalar.space == 4
            ):
                raise op.error("writes to constant memory")
            for value in _defined(op):
                _check_type(op, value.type)
            if laid_out:
                _check_laid_out(op, module, context)
        _rules.apply(function)


def has_layouts(module: Module) -> bool:
    """Whether the tiles have layouts. Either all do, or none."""
    tiles = [
        (op, value.type) for op in module.walk() for value in _defined(op) if isinstance(value.type, Tile)
    ]
    bare = [op for op, tile in tiles if tile.encoding is None]
    if len(bare) == len(tiles):
        return False
    if bare:
        raise bare[0].error("has a tensor without a layout, where others have one")
    if "ttg.num-warps" not in module.attrs:
        raise module.error("has layouts, so it needs the attribute 'ttg.num-warps'")
    return True


def require_layouts(module: Module) -> None:
    if not has_layouts(module):
        for op in module.walk():
            if any(isinstance(value.type, Tile) for value in _defined(op)):
                raise op.error("has a tensor without a layout, but this pass works on layouts")


def _check_laid_out(op: Op, module: Module, context: Context) -> None:
    if op.attrs.get("ttg.num-warps", module.num_warps) != module.num_warps:
        raise op.error("has a number of warps of its own, which cannot be compiled")
    if op.name.startswith("ttng.") and context.target.name != "sm_90":
        raise op.error(f"is for sm_90, not {context.target.name}; start from the .ttir")
    if isinstance(op, _DESCRIPTOR_ACCESSES) and not context.target.has_descriptor(op.desc, module):
        raise op.error("cannot be compiled once it has a layout; start from the .ttir")
    if isinstance(op, tt.Cat) or (isinstance(op, tt.Reshape) and op.allow_reorder):
        # Registers stay as they are, so the same threads have to be copies of one another on both sides.
        source, result = op.operands[0].type.layout, op.result.type.layout
        if gf2.kernel(source.thread) != gf2.kernel(result.thread):
            raise op.error("would have to move elements between threads")


def _defined(op: Op) -> list[Value]:
    return [*op.results, *(arg for block in op.blocks for arg in block.args)]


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
