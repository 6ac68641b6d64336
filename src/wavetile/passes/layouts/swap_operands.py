"""`dot(a, b)` becomes `dot(b.T, a.T).T`, where the instruction treats its two operands differently.

wgmma has at least 64 rows but few columns, and only its A can be in registers. So a swap lets it serve an
fp8 dot with few rows, and lets weights go straight into its registers if they have to be unpacked, or do not
lie along K. The transposes move nothing: layouts pass through them, and a buffer can be read either way.
"""

from __future__ import annotations

from collections.abc import Callable

from wavetile.analysis import Facts
from wavetile.ir import Module, Op, Value
from wavetile.ir.dialects import arith, scf, tt
from wavetile.ir.rewrite import Rules
from wavetile.layout import DotOperand
from wavetile.passes.context import Context
from wavetile.passes.target import MatrixChoice

from .tile_flow import lies_across, packed_loads

_Choice = MatrixChoice | str


def swap_few_rows(module: Module, context: Context) -> None:
    """Transpose a dot that has too few rows for a matrix instruction, but enough columns."""

    def gains(dot: tt.Dot, old: _Choice, new: MatrixChoice) -> bool:
        # The instruction may sum in fewer bits than the fallback does, which shows in a long sum.
        return isinstance(old, str) and arith.constant_of(dot.c) == 0 and dot.a.type.element.bits <= 16

    _swap(module, context, gains, "so that it has a matrix instruction")


def swap_weights(module: Module, context: Context) -> None:
    """Transpose a dot whose second operand has to pass through registers, so that it can stay there."""
    dots = [op for op in module.walk() if isinstance(op, tt.Dot)]
    if not dots:
        return
    facts = Facts(module.kernel)

    def needs_registers(operand: Value, k_axis: int) -> bool:
        is_unpacked = operand.type.element.bits <= 16 and bool(packed_loads(operand))
        return is_unpacked or lies_across(operand, k_axis, facts)

    def gains(dot: tt.Dot, old: _Choice, new: MatrixChoice) -> bool:
        if isinstance(old, str) or old.b_in_registers:
            return False
        if needs_registers(dot.a, 1) or not needs_registers(dot.b, 0):
            return False
        return not DotOperand(0, new.accumulator, new.k_width).layout(dot.b.type.shape[::-1]).copy_mask()

    _swap(module, context, gains, "so that the second goes straight into the instruction's registers")


def _swap(module: Module, context: Context, gains: Callable[..., bool], reason: str) -> None:
    # Among other dots or reductions, a transposed result would have to be converted.
    loops = [op for op in module.walk() if isinstance(op, scf.For)]
    work = [[op for op in loop.walk() if isinstance(op, tt.Dot | tt.Reduce | tt.Scan)] for loop in loops]
    lone = {ops[0] for ops in work if len(ops) == 1}
    rules = Rules()

    def choose(dot: tt.Dot) -> _Choice:
        return context.target.choose_matrix(dot, module.num_warps, context.options, False)

    @rules.rule(tt.Dot)
    def swap(dot: tt.Dot) -> Op | None:
        if dot not in lone or dot.c.type.rank != 2:
            return None
        swapped = dot.clone({})
        swapped.a, swapped.b, swapped.c = map(_transposed, (dot.b, dot.a, dot.c))
        swapped.result.type = swapped.c.type
        if isinstance(new := choose(swapped), str) or not gains(dot, choose(dot), new):
            return None
        context.note("hint", dot.loc, f"its operands change places, {reason}")
        return tt.Trans(swapped.result, (1, 0))

    if lone:
        rules.apply(module)


def _transposed(tile: Value) -> Value:
    if isinstance(tile.op, tt.Trans):
        return tile.op.src if tile.op.order == (1, 0) else _transposed(tile.op.src)
    new = tt.Trans(tile, (1, 0)).result
    number = arith.constant_of(tile)
    return new if number is None else arith.Constant(number, type=new.type).result
