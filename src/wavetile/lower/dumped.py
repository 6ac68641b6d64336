"""Ops that only Triton's dumps have. Each leaves every element with its thread, and works on registers."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import Op, Value
from ..ir.dialects import amdg, tt
from ..layout import Layout, gf2
from ..layout.linear import unflatten
from .context import Fragment, Lowering, rule


def _registers_of_part(op: Op, part: Layout, whole: Layout, corner: Sequence[int]) -> list[int]:
    """For each register of `part`, the element of `whole` that it stands for in thread 0."""
    inside = part.mapped(whole.shape, lambda element: whole.element(part.coordinates(element)))
    start = whole.element(corner)
    if not whole.same_threads(inside) or start not in gf2.Space(whole.reg):
        raise op.error("would have to move elements between threads")
    return [start ^ element for element in gf2.span(inside.reg)]


@rule(amdg.ExtractSlice)
def extract_slice(lw: Lowering, op: amdg.ExtractSlice) -> list[Value]:
    whole = lw.fragment(op.src)
    return whole.pick(_registers_of_part(op, op.result.type.layout, whole.layout, op.offsets))


@rule(amdg.Concat)
def concatenate(lw: Lowering, op: amdg.Concat) -> list[Value]:
    part, whole = op.srcs[0].type.layout, op.result.type.layout
    counts = [total // extent for total, extent in zip(whole.shape, part.shape, strict=True)]
    held: dict[int, Value] = {}
    for number, source in enumerate(op.srcs):
        corner = [step * extent for step, extent in zip(unflatten(counts, number), part.shape, strict=True)]
        held.update(zip(_registers_of_part(op, part, whole, corner), lw.regs(source, part), strict=True))
    if len(held) != whole.registers:
        raise op.error("would have to move elements between threads")
    return [held[element] for element in gf2.span(whole.reg)]


@rule(tt.MapElementwise)
def map_elementwise(lw: Lowering, op: tt.MapElementwise) -> None:
    layout, pack = lw.layout(op.result.type), op.pack
    if layout.registers % pack:
        raise op.error(f"takes {pack} elements at a time, but a thread has {layout.registers}")
    sources = [lw.regs(source, layout) for source in op.srcs]
    starts = range(0, layout.registers, pack)
    rows = [lw.apply(op.body, [reg for regs in sources for reg in regs[i : i + pack]]) for i in starts]
    for number, result in enumerate(op.results):
        regs = [reg for row in rows for reg in row[number * pack :][:pack]]
        lw.define(result, Fragment(layout, regs).renamed(lw.layout(result.type)).regs)
