"""Matrix cores: the instructions, the choice among them, and `tt.dot`.

An MFMA multiplies `size` rows by `size` columns. The 64 lanes form 64 / size groups; a lane holds one row
of A and one column of B, for its group's share of K. A sum does not care about its order, so *any*
assignment of K to groups and registers will do, as long as A and B use the same one. That freedom lets a
lane read 16 adjacent bytes for two instructions, and lets one dot's result be the next one's A as it lies.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ...base.options import Options
from ...base.target import MatrixChoice
from ...ir import Value
from ...ir.dialects import tt
from ...ir.types import (
    Type,
    Vector,
    bf16,
    f8e4m3,
    f8e4m3fnuz,
    f8e5m2,
    f8e5m2fnuz,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
)
from ...layout import DotOperand, Layout, Mfma, gf2
from .lowering import AmdLowering, rule


class Instruction(NamedTuple):
    name: str  # in assembly
    intrinsic: str
    size: int  # rows and columns of the result
    k: int
    a: Type
    b: Type
    result: Type
    operand: Type  # a lane's share of A or B, as the intrinsic takes it
    generations: tuple[int, ...]

    @property
    def per_lane(self) -> int:
        return self.k * self.size // 64


def _sizes(
    suffix: str, ending: str, a: Type, b: Type, result: Any, operand: Any, generations: tuple[int, ...]
) -> list[Instruction]:
    """Both sizes of one instruction. `suffix` ends its name in assembly, and `ending` in LLVM."""
    kind = getattr(result, "name", "i32")
    family = "mfma.scale" if suffix == "f8f6f4" else "mfma"
    rows = []
    for size in (16,) if result is f64 else (16, 32):
        k = operand.bits // a.scalar.bits * 64 // size
        shape = f"{size}x{size}x{k}"
        names = f"v_mfma_{kind}_{shape}_{suffix}", f"llvm.amdgcn.{family}.{kind}.{shape}{ending}"
        rows.append(Instruction(*names, size, k, a, b, result, operand, generations))
    return rows


# The same opcodes mean the fnuz types on gfx942, and the OCP types on gfx950.
FP8_NAMES = {3: {f8e4m3fnuz: "fp8", f8e5m2fnuz: "bf8"}, 4: {f8e4m3: "fp8", f8e5m2: "bf8"}}
_F8F6F4_FORMATS = {f8e4m3: 0, f8e5m2: 1}

INSTRUCTIONS = [
    *_sizes("f64", "f64", f64, f64, f64, f64, (3, 4)),
    *_sizes("f32", "f32", f32, f32, f32, f32, (3, 4)),
    *_sizes("xf32", ".xf32", f32, f32, f32, Vector(2, f32), (3,)),
    *_sizes("f16", "f16", f16, f16, f32, Vector(4, f16), (3, 4)),
    *_sizes("f16", ".f16", f16, f16, f32, Vector(8, f16), (4,)),
    *_sizes("bf16", "bf16.1k", bf16, bf16, f32, Vector(4, i16), (3, 4)),
    *_sizes("bf16", ".bf16", bf16, bf16, f32, Vector(8, bf16), (4,)),
    *_sizes("i8", ".i8", i8, i8, i32, i64, (3, 4)),
    *_sizes("i8", ".i8", i8, i8, i32, Vector(4, i32), (4,)),
    *(
        row
        for generation, names in FP8_NAMES.items()
        for a in names
        for b in names
        for row in _sizes(f"{names[a]}_{names[b]}", f".{names[a]}.{names[b]}", a, b, f32, i64, (generation,))
    ),
    *(
        row
        for a in _F8F6F4_FORMATS
        for b in _F8F6F4_FORMATS
        for row in _sizes("f8f6f4", ".f8f6f4", a, b, f32, Vector(8, i32), (4,))
    ),
]


def _instruction(generation: int, dot: tt.Dot, size: int, per_lane: int) -> Instruction | None:
    """The deepest instruction that `per_lane` elements fill, or else the shallowest."""
    wanted = size, dot.a.type.element, dot.b.type.element, dot.c.type.element
    rows = [
        row
        for row in INSTRUCTIONS
        if (row.size, row.a, row.b, row.result) == wanted
        and generation in row.generations
        and (dot.precision == "tf32" or not row.name.endswith("xf32"))
    ]
    filled = [row for row in rows if row.per_lane <= per_lane]
    return filled[-1] if filled else rows[0] if rows else None


# Choosing.


def choose(
    generation: int, dot: tt.Dot, num_warps: int, options: Options, chained: bool
) -> MatrixChoice | str:
    *batch, m, n = dot.c.type.shape
    k, element = dot.a.type.shape[-1], dot.a.type.element
    batch_warps = [min(extent, num_warps) for extent in batch]
    warps = num_warps // max(batch_warps, default=1)
    size = options.matrix_instr_nonkdim
    if size not in (16, 32):
        fills_warps = m >= 32 * warps if chained else m * n >= 32 * 32 * warps
        size = 32 if min(m, n) >= 32 and fills_warps else 16
    if element is f64:
        size = 16
    per_lane = max(k * size // 64, 1)
    instruction = _instruction(generation, dot, size, per_lane)
    if instruction is None or len(batch) > 1:
        return "no matrix instruction takes these types"

    follows_dot = chained and _comes_from_dot(dot.a)
    if follows_dot:  # a lane holds its predecessor's result in runs of four
        k_width = 1 if element is f64 else 4
    else:  # one read of LDS is 16 bytes
        k_width = max(128 // element.bits, instruction.per_lane * options.kpack if generation == 3 else 0)
    # With one row of instructions every warp holds all of A, so the columns can be shared out for free.
    rows_only = chained and not (follows_dot and m <= size)
    split = (warps, 1) if rows_only else _split_warps(m // size, n // size, warps)
    # Transposed, a lane holds adjacent columns: for wide stores, cheap row reductions and the next dot.
    encoding = Mfma(
        generation, (*batch_warps, *split), (size, size, instruction.k), True, (), dot.c.type.element.bits
    )
    return MatrixChoice(encoding, min(1 << gf2.log2(k_width), per_lane), instruction.name)


def _split_warps(rows: int, columns: int, warps: int) -> tuple[int, int]:
    """Each warp reads all of its rows and columns, which is least when its share is square."""
    down = across = 1
    while down * across < warps:
        if rows * across >= columns * down:
            down *= 2
        else:
            across *= 2
    return down, across


def _comes_from_dot(tile: Value) -> bool:
    pending, seen = [tile], {tile}
    while pending:
        op = pending.pop().op
        if isinstance(op, tt.Dot):
            return True
        if op is not None and op.elementwise and op.pure:
            fresh = set(op.operands) - seen
            seen |= fresh
            pending += fresh
    return False


# Lowering.


@rule(tt.Dot)
def dot(lw: AmdLowering, op: tt.Dot) -> Any:
    tile, code = op.result.type, lw.code
    encoding = tile.encoding
    if not isinstance(encoding, Mfma):
        return NotImplemented
    size, columns = encoding.instr_shape[:2]
    if size != columns:
        raise op.error(f"has a {size}x{columns} MFMA layout; only 16x16 and 32x32 are supported")
    k_width = getattr(op.a.type.encoding, "k_width", 0)
    if (op.a.type.encoding, op.b.type.encoding) != tuple(DotOperand(i, encoding, k_width) for i in (0, 1)):
        raise op.error("needs operands in the dot_op layouts of its result, with equal kWidth")
    a, b = _Operand(lw, op.a), _Operand(lw, op.b)
    instruction = _instruction(lw.generation, op, size, len(a.depths))
    if instruction is None or encoding.element_bits != instruction.result.scalar.bits:
        raise op.error(f"has types for which {lw.context.target.name} has no {size}x{size} MFMA")

    # The first registers are one instruction's; the others step from instruction to instruction.
    bases, count = encoding.layout(tile.shape).reg, gf2.log2(size * size // 64)
    slots, corners = gf2.span(bases[:count]), gf2.span(gf2.extend(bases[:count], bases[count:]))
    start = lw.fragment(op.c)
    sums = {corner: code.pack(start.pick(corner ^ slot for slot in slots)) for corner in corners}
    formats = [_F8F6F4_FORMATS.get(type, 0) for type in (instruction.a, instruction.b)]
    for first in range(0, len(a.depths), instruction.per_lane):
        for corner, partial in sums.items():
            place = tile.layout.coordinates(corner)
            operands = [operand.share(place, first, instruction) for operand in (a, b)]
            order = slice(None, None, -1 if encoding.is_transposed else 1)
            # Block broadcasts, unused; or two formats, and scales of zero for none.
            modifiers = [*formats[order], 0, 0, 0, 0] if instruction.name.endswith("f8f6f4") else [0, 0, 0]
            args = [*operands[order], partial, *modifiers]
            sums[corner] = code.call(instruction.intrinsic, args, partial.type)
    held = {
        corner ^ slot: reg
        for corner, vector in sums.items()
        for slot, reg in zip(slots, code.unpack(vector), strict=True)
    }
    return [held[element] for element in gf2.span(tile.layout.reg)]


class _Operand:
    """A or B, as the shares of it that instructions take."""

    def __init__(self, lw: AmdLowering, value: Value) -> None:
        self.code, encoding = lw.code, value.type.encoding
        self.layout: Layout = value.type.layout
        self.k_axis: int = encoding.k_axis
        self.held = dict(zip(gf2.span(self.layout.reg), lw.regs(value), strict=True))
        self.depths = gf2.span(sorted(b for b in self.layout.reg if b & self.layout.axis_mask(self.k_axis)))
        # If K is too short for all groups of lanes, some hold copies, which must not be counted again.
        groups = range(gf2.log2(encoding.parent.instr_shape[0]), len(self.layout.lane))
        copies = sum(1 << bit for bit in groups if not self.layout.lane[bit])
        self.counts = self.code.icmp("eq", self.code.and_(lw.thread_id(), copies), 0) if copies else None

    def share(self, place: tuple[int, ...], first: int, instruction: Instruction) -> Value:
        """From depth `first` on, for the instruction whose result starts at `place`."""
        code = self.code
        start = self.layout.element(0 if axis == self.k_axis else at for axis, at in enumerate(place))
        regs = [self.held[start ^ depth] for depth in self.depths[first : first + instruction.per_lane]]
        if self.counts:
            regs = [code.select(self.counts, reg, 0) for reg in regs]
        regs += [code.constant(0, regs[0].type)] * (instruction.per_lane - len(regs))
        words = code.to_words(regs) if regs[0].type.bits < 32 else regs
        return code.bitcast(code.pack(words), instruction.operand)
