"""Dots by `wgmma`: four warps multiply 64xK by KxN, asynchronously, reading shared memory themselves.

An operand in shared memory is named by a 64-bit descriptor. Its address and strides count 16 bytes:

    bits 0-13    where this instruction's part starts
    bits 16-29   from one strip to the next, if M or N is the contiguous axis
    bits 32-45   from one group of 8 rows of a strip to the next
    bits 62-63   the swizzle: 1 for 128 bytes, 2 for 64, 3 for 32
"""

from __future__ import annotations

from typing import NamedTuple

from wavetile.ir import Value
from wavetile.ir.dialects import ttng
from wavetile.ir.types import MemDesc, Tile, byte_size, i32
from wavetile.layout import gf2
from wavetile.lower.builder import number
from wavetile.targets.nvidia.matrices import K_BYTES, PTX_TYPES

from .lowering import Instruction, NvidiaLowering, rule
from .mma import words_along_k

_SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}
_M_STEP = 64
_N_STEP = 16  # every type has an instruction for each multiple of this
_OTHER_REGISTERS = 30  # that ptxas wants for an instruction, beside its sums
_LEAST_WORK = 16  # ops for each instruction, to be worth a fence between them


class _Step(NamedTuple):
    """One instruction: its first register of the sums, and where its part of the dot starts."""

    first: int
    m: int
    n: int
    k: int


class SharedOperand:
    """Makes the descriptors of an operand, whose axis `outer` is the result's axis of that number."""

    def __init__(self, lw: NvidiaLowering, buffer: Value, result: Tile, outer: int) -> None:
        code, shared, size = lw.code, buffer.type.whole_layout, byte_size(buffer.type.element)
        self.code, self.shared, self.size, self.outer = code, shared, size, outer
        contiguous = shared.axis_of(shared.bases[0])
        self.transposed = contiguous == outer
        step = 1 << shared.axis_shift(contiguous)
        run = 1 << next(i for i, basis in enumerate(shared.bases) if basis != step << i)
        strip = min(run, shared.shape[contiguous])  # a run can go on into the next row
        between_strips = self._offset(strip, 0) if self.transposed and strip < shared.shape[outer] else 0
        between_groups = self._offset(0, 8) if self.transposed else self._offset(8, 0)
        self.high = between_groups | _SWIZZLE_CODES[strip * size] << 30

        address = code.cast("ptrtoint", lw.regs(buffer)[0], i32)
        self.low = code.add(code.lshr(code.and_(address, 0x3FFFF), 4), between_strips << 16)
        for bit, basis in enumerate(result.layout.warp[2:], start=2):  # which warpgroup this is
            if position := result.layout.coordinates(basis)[outer]:
                is_set = code.and_(code.lshr(lw.uniform_warp_id(), bit), 1)
                self.low = code.add(self.low, code.mul(is_set, self._offset(position, 0)))

    def _offset(self, position: int, k: int) -> int:
        place = (k, position) if self.outer else (position, k)
        return self.shared.offset(self.shared.element(place)) * self.size // 16

    def text(self, ptx: Instruction, name: str, position: int, k: int) -> str:
        """PTX that defines the register `name` as the descriptor of the part at (position, k)."""
        low = (
            f".reg .b32 {name}_low; add.s32 {name}_low, {ptx.inputs(self.low)}, {self._offset(position, k)}; "
        )
        return f"{low}.reg .b64 {name}; mov.b64 {name}, {{{name}_low, {self.high:#x}}}; "


def _width(lw: NvidiaLowering, sums: Tile) -> int:
    """ptxas holds each instruction to the registers that a thread starts with, whatever it is given later."""
    most = lw.chip.registers_allowed(lw.num_warps)
    limit = min(lw.maxnreg or most, most)
    width = sums.encoding.instr_shape[1]
    while width > _N_STEP and width // 2 + _OTHER_REGISTERS > limit:
        width //= 2
    return width


@rule(ttng.WarpGroupDot)
def start_dot(lw: NvidiaLowering, op: ttng.WarpGroupDot) -> list[Value]:
    tile, element = op.result.type, op.a.type.element
    layout, width, depth = tile.layout, _width(lw, tile), K_BYTES // byte_size(element)
    a = SharedOperand(lw, op.a, tile, 0) if isinstance(op.a.type, MemDesc) else None
    a_words = {} if a else words_along_k(lw, op.a)
    b = SharedOperand(lw, op.b, tile, 1)
    types = f"{'s32' if tile.element is i32 else 'f32'}.{PTX_TYPES[element]}.{PTX_TYPES[op.b.type.element]}"
    flags = [] if tile.element is i32 else [1, 1]  # neither operand is negated
    if element.bits == 16:
        flags += [int(operand.transposed) for operand in (a, b) if operand]

    sums, elements = list(lw.regs(op.c, layout)), gf2.span(layout.reg)
    rows, columns, depths = op.extents
    from_zero = all(repr(number(value)) in ("0", "0.0") for value in sums)
    steps = [
        _Step(first, m, n, k)
        for first in range(0, len(sums), width // 2)
        for m, n in [layout.coordinates(elements[first])]
        for k in range(0, depths if m < rows and n < columns else 0, depth)
    ]

    def words(step: _Step) -> list[Value]:
        word = 2 * step.k // depth
        return [a_words[(step.m + row,)][word + half] for half in (0, 1) for row in (0, 8)]

    # Where A takes long to unpack, each part of it is made while the instruction before runs.
    work = [] if a else lw.code.postpone([[*sums, b.low, *words(steps[0])], *map(words, steps[1:])])
    if sum(map(len, work[1:])) < _LEAST_WORK * len(steps):
        work = [[op for ops in work for op in ops]]
    for turn, step in enumerate(steps):
        first, m, n, k = step
        if turn < len(work):
            lw.code.resume(work[turn])
            lw.plain("wgmma.fence.sync.aligned;")
        needed = min(width, _up(columns - n, _N_STEP))
        ptx, adds, own = Instruction(lw), k > 0 or not from_zero, slice(first, first + needed // 2)
        results = ptx.results([tile.element] * (needed // 2), sums[own] if adds else ())
        setup = b.text(ptx, "b", n, k) + (a.text(ptx, "a", m, k) if a else "")
        left = "a" if a else f"{{{ptx.inputs(*words(step))}}}"
        operands = [f"{{{results}}}", left, "b", int(adds), *flags]
        name = f"wgmma.mma_async.sync.aligned.m64n{needed}k{depth}.{types}"
        sums[own] = ptx.emit(f"{{ {setup}{name} {', '.join(map(str, operands))}; }}")
    lw.plain("wgmma.commit_group.sync.aligned;")
    written, zero = _written(op.result), lw.code.constant(0, tile.element)
    return [reg if i in written else zero for i, reg in enumerate(sums)]


@rule(ttng.WarpGroupDotWait)
def wait_for_dots(lw: NvidiaLowering, op: ttng.WarpGroupDotWait) -> None:
    """The accumulators pass through the wait, so that LLVM cannot move their uses ahead of it."""
    regs = {value: list(lw.regs(value)) for value in op.values}
    pending = [(value, i) for value in regs if isinstance(value.type, Tile) for i in _written(value)]
    ptx, sums = Instruction(lw), [regs[value][i] for value, i in pending]
    ptx.results([reg.type for reg in sums], sums)
    ready = ptx.emit(f"wgmma.wait_group.sync.aligned {op.pendings};")
    for (value, i), reg in zip(pending, ready, strict=True):
        regs[value][i] = reg
    for value, result in zip(op.values, op.results, strict=True):
        lw.define(result, regs[value])


def _written(sums: Value) -> list[int]:
    """The registers that a dot may be writing. Its padding is left out, so that no work is spent on it."""
    layout = sums.type.layout
    rows, columns = sums.op.extents[:2] if isinstance(sums.op, ttng.WarpGroupDot) else sums.type.shape
    places = map(layout.coordinates, gf2.span(layout.reg))
    return [i for i, (m, n) in enumerate(places) if m < _up(rows, _M_STEP) and n < _up(columns, _N_STEP)]


def _up(size: int, step: int) -> int:
    return -(-size // step) * step
