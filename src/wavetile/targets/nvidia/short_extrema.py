"""Keeps `min` and `max` of 16-bit integers away from ptxas, which can get them wrong on Hopper.

    max.s16 m, x, 3;  setp.eq.b16 p, m, 3;

ptxas 13.0 makes these one instruction, whose predicate says that it chose `x`: nearly the opposite of `p`.
The 32-bit instructions have no such form. LLVM finds minima and maxima in selects and narrows wide ones, so
only its output shows them all, and that is what we rewrite.
"""

from __future__ import annotations

import re

_EXTREMUM = re.compile(r"\b(min|max)\.([su])16\s+(%\w+), (%\w+|-?\d+), (%\w+|-?\d+);")


def widen_extrema(ptx: str) -> str:
    return _EXTREMUM.sub(lambda found: _widened(*found.groups()), ptx)


def _widened(name: str, sign: str, result: str, first: str, second: str) -> str:
    def extend(wide: str, operand: str) -> str:
        if operand.startswith("%"):
            return f"cvt.{sign}32.{sign}16 {wide}, {operand};"
        number = int(operand)  # LLVM writes it as signed
        return f"mov.b32 {wide}, {number if sign == 's' else number & 0xFFFF};"

    operands = f"{extend('%wide0', first)} {extend('%wide1', second)}"
    choice = f"{name}.{sign}32 %wide0, %wide0, %wide1; cvt.u16.u32 {result}, %wide0;"
    return f"{{ .reg .b32 %wide<2>; {operands} {choice} }}"
