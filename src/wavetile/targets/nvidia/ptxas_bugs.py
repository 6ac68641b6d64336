"""Rewrites the instructions that ptxas 13.0 gets wrong.

LLVM makes them out of other ones, so only its output shows them all, and that is what we rewrite.
"""

from __future__ import annotations

import re

_EXTREMUM = re.compile(r"\b(min|max)\.([su])16\s+(%\w+), (%\w+|-?\d+), (%\w+|-?\d+);")
_STORE = re.compile(r"((?:@!?%\w+\s+)?\bst\.[\w.:]+\.[bsu](8|16|32)\s+\[[^]]*\],\s*)(\{[^}]*\}|%\w+)([^;]*;)")
_REGISTER = re.compile(r"%(rs|r|rd)\d+\b")
_REGISTER_BITS = {"rs": 16, "r": 32, "rd": 64}


def avoid_bugs(ptx: str) -> str:
    ptx = _EXTREMUM.sub(lambda found: _widened(*found.groups()), ptx)
    return _STORE.sub(_truncated_first, ptx)


def _widened(name: str, sign: str, result: str, first: str, second: str) -> str:
    """A 16-bit minimum or maximum, done in 32 bits.

        max.s16 m, x, 3;  setp.eq.b16 p, m, 3;

    On Hopper these become one instruction, whose predicate says that it chose `x`: nearly `p`'s opposite.
    """

    def extend(wide: str, operand: str) -> str:
        if operand.startswith("%"):
            return f"cvt.{sign}32.{sign}16 {wide}, {operand};"
        number = int(operand)  # LLVM writes it as signed
        return f"mov.b32 {wide}, {number if sign == 's' else number & 0xFFFF};"

    operands = f"{extend('%wide0', first)} {extend('%wide1', second)}"
    choice = f"{name}.{sign}32 %wide0, %wide0, %wide1; cvt.u16.u32 {result}, %wide0;"
    return f"{{ .reg .b32 %wide<2>; {operands} {choice} }}"


def _truncated_first(store: re.Match[str]) -> str:
    """A store of the low bits of wider registers, with their truncation spelled out.

        add.f32 x, a, b;  st.shared.b16 [p], x;

    Where a float instruction wrote `x`, this would store the number, converted to an integer.
    """
    head, bits, data, tail = store[1], int(store[2]), store[3], store[4]
    narrow = max(bits, 16)  # no register is smaller
    steps: list[str] = []

    def low_part(register: re.Match[str]) -> str:
        wide, low = _REGISTER_BITS[register[1]], f"%low{len(steps)}"
        if wide <= bits:
            return register[0]
        steps.append(f"cvt.u{narrow if wide > narrow else bits}.u{wide} {low}, {register[0]};")
        return low

    narrowed = head + _REGISTER.sub(low_part, data) + tail
    return f"{{ .reg .b{narrow} %low<{len(steps)}>; {' '.join(steps)} {narrowed} }}" if steps else narrowed
