"""Dots by `mma.sync`: each warp multiplies 16xK by Kx8, all in registers."""

from __future__ import annotations

from itertools import product
from typing import Any

from ...ir import Value
from ...ir.dialects import tt
from ...ir.types import f32, i32
from ...layout import NvidiaMma, gf2
from ...lower.elementwise import convert_float
from .lowering import Instruction, NvidiaLowering, rule
from .matrices import K_BYTES, PTX_TYPES


@rule(tt.Dot)
def warp_dot(lw: NvidiaLowering, op: tt.Dot) -> Any:
    tile, element = op.result.type, op.a.type.element
    if not isinstance(tile.encoding, NvidiaMma):
        return NotImplemented
    layout, code = tile.layout, lw.code
    sums = dict(zip(gf2.span(layout.reg), lw.regs(op.c, layout), strict=True))
    if narrow := tile.element.bits < 32:
        sums = {place: convert_float(lw, value, f32) for place, value in sums.items()}
    total, name = ("s32" if tile.element is i32 else "f32"), PTX_TYPES[element]
    instruction = (
        f"mma.sync.aligned.m16n8k{8 * K_BYTES // element.bits}.row.col.{total}.{name}.{name}.{total}"
    )

    a, b = words_along_k(lw, op.a), words_along_k(lw, op.b)
    height, width = tile.shape[-2:]
    corners = [place for place in map(layout.coordinates, sums) if place[-2] % 16 == 0 and place[-1] % 8 == 0]
    # K is outermost, so that neighbouring instructions don't wait for each other.
    for k, (*batch, m, n) in product(range(0, len(next(iter(a.values()))), 2), corners):
        rows = m, (m + 8) % height  # a tile smaller than the instruction wraps round
        places = [layout.element((*batch, row, column)) for row in rows for column in (n, (n + 1) % width)]
        ptx, old = Instruction(lw), [sums[place] for place in places]
        results = ptx.results([value.type for value in old], old)
        left = ptx.inputs(*(a[(*batch, row)][k + half] for half in (0, 1) for row in rows))
        right = ptx.inputs(*b[(*batch, n)][k : k + 2])
        text = f"{instruction} {{{results}}}, {{{left}}}, {{{right}}}, {{{results}}};"
        sums.update(zip(places, code.asm(text, ",".join(ptx.constraints), ptx.args, ptx.types), strict=True))
    return [convert_float(lw, value, tile.element) if narrow else value for value in sums.values()]


def words_along_k(lw: NvidiaLowering, operand: Value) -> dict[tuple[int, ...], list[Value]]:
    """For each row of A or column of B that this thread holds, its elements along K, packed."""
    fragment, axis = lw.fragment(operand), operand.type.encoding.k_axis
    layout, lines = fragment.layout, {}
    along = sorted(basis for basis in layout.reg if basis & layout.axis_mask(axis))
    for start in gf2.span(basis for basis in layout.reg if basis not in along):
        place = layout.coordinates(start)
        elements = fragment.pick(start ^ step for step in gf2.span(along))
        lines[place[:axis] + place[axis + 1 :]] = lw.code.to_words(elements)
    return lines
