"""Choosing the instruction, and so the layouts, of each dot.

The target chooses. What it can't see from one dot is whether that is part of a *chain*, as in attention,
where a result is reduced along its rows and then becomes the next dot's A. Both steps stay in registers
only if each warp holds whole rows, in every dot of the chain.
"""

from __future__ import annotations

from typing import NamedTuple

from wavetile.ir import Op, Value
from wavetile.ir.dialects import arith, tt, wt
from wavetile.layout import DotOperand, Encoding, MatrixEncoding
from wavetile.passes.context import Context
from wavetile.passes.target import MatrixChoice

from .coalesce import Threads
from .pins import pin_at
from .tile_flow import Flow, tiles


class DotChoice(NamedTuple):
    accumulator: Encoding
    k_width: int = 0
    in_registers: tuple[int, ...] = ()  # the operands that a matrix instruction can take from there

    def operand(self, index: int) -> DotOperand:
        return DotOperand(index, self.accumulator, self.k_width)


def choose_dots(function: tt.Func, flow: Flow, threads: Threads, context: Context) -> dict[Op, DotChoice]:
    ops = list(function.body.walk())
    dots = [op for op in ops if isinstance(op, tt.Dot) and op.result not in flow.pinned]
    chained = _chained(dots, ops, flow) if dots else set()
    choices: dict[Op, DotChoice] = {}
    pins = {value: pin for op in ops if (pin := pin_at(op)) for value in (op.operands[0], op.result)}
    for dot in dots:
        choice = _choose(dot, pins.get(dot.result) or pins.get(dot.c), threads.warps, context, dot in chained)
        if isinstance(choice, str):
            shares_reads = dot not in chained and not context.chip.mfma_version
            choices[dot] = DotChoice(threads.for_fma(dot.result.type.shape, shares_reads))
            message = f"runs as scalar multiply-adds, not on matrix cores: {choice}"
            context.note("dot", dot.loc, message, instruction="fma")
        else:
            k_width = _k_width(dot, choice, pins.get(dot.a))
            choices[dot] = DotChoice(choice.accumulator, k_width, (0, 1)[: 1 + choice.b_in_registers])
            context.note("dot", dot.loc, f"runs as {choice.instruction}", instruction=choice.instruction)
    return choices


def _choose(
    dot: tt.Dot, pin: Encoding | None, warps: int, context: Context, chained: bool
) -> MatrixChoice | str:
    """A layout that is pinned next to the accumulator is taken, if an instruction has its shape."""
    options = context.options
    if isinstance(pin, MatrixEncoding):
        sized = options._replace(matrix_instr_nonkdim=min(pin.instr_shape[:2]))
        choice = context.target.choose_matrix(dot, warps, sized, chained)
        if not isinstance(choice, str) and choice.accumulator.instruction == pin.instruction:
            return choice._replace(accumulator=pin)
    return context.target.choose_matrix(dot, warps, options, chained)


def _k_width(dot: tt.Dot, choice: MatrixChoice, pin: Encoding | None) -> int:
    """A pinned A keeps its order along K, unless the scales differ, which tie each element to its place."""
    if isinstance(dot, wt.ScaledDot) and isinstance(pin, DotOperand) and pin.parent == choice.accumulator:
        is_uniform = all(arith.constant_of(scale) is not None for scale in dot.operands[3:])
        if is_uniform and dot.a.type.shape[-1] == dot.b.type.shape[-2]:
            return pin.k_width
    return choice.k_width


def _chained(dots: list[tt.Dot], ops: list[Op], flow: Flow) -> set[tt.Dot]:
    # Tiles that meet element by element will share a layout. Union-find groups them.
    parents: dict[Value, Value] = {}

    def group(value: Value) -> Value:
        while (parent := parents.get(value, value)) is not value:
            parents[value] = parents.get(parent, parent)
            value = parents[value]
        return value

    meetings = [op.operands + op.results for op in ops if op.elementwise]
    meetings += [slot.sent + slot.received for slot in flow.slots.values()]
    meetings += [[dot.c, dot.result] for dot in dots]
    for values in meetings:
        members = [value for value in tiles(values) if value not in flow.rematerializable]
        for value in members[1:]:
            parents[group(value)] = group(members[0])

    results = {group(dot.result) for dot in dots}
    by_rows = {group(dot.a) for dot in dots}
    by_rows |= {group(dot.result) for dot in dots if group(dot.a) in results}
    for op in ops:
        if isinstance(op, tt.Reduce) and op.axis == op.srcs[0].type.rank - 1:
            by_rows.update(map(group, op.srcs))
    return {dot for dot in dots if group(dot.result) in by_rows}
