"""MFMA: a wave multiplies `blocks` pairs of small matrices that are spread over its lanes.

A lane holds a few *items* of each operand, packed into consecutive registers. With `depth` items a lane,

    A[b, i, k] is item k % depth of lane i + M * (b + blocks * (k // depth)), and B[b, k, j] likewise with j.

So the N values of one row of B, and of one row of D, lie in N adjacent lanes. The helper unpacks A and B, and
then makes each row of D from K multiply-adds of such vectors. MFMA ignores EXEC.
"""

from __future__ import annotations

from typing import NamedTuple

from .assembly import Instruction, Modifiers, Options, Unsupported
from .floats import FORMATS, block_scale
from .lanes import F32, F64, I32, LANES, U32, Type, Value, fma
from .program import Program, expect_operands, translates
from .state import VGPR_BYTES, Array, Machine, dwords

_SMALL_FLOATS = ("fp8", "bf8", "fp6", "bf6", "fp4")  # by the code that `cbsz` gives for A, and `blgp` for B
_SCALE_BLOCK = 32
# The lane that stands in for lane `n` of B, by the value of `blgp`.
_B_LANES = (
    lambda n: n,
    lambda n: n % 32,
    lambda n: n % 32 + 32,
    lambda n: (n + 16) % 64,
    *(lambda n, first=first: n % 16 + first for first in range(0, 64, 16)),
)


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    blocks: int
    result: Type

    @property
    def depth(self) -> int:
        return self.k * self.m * self.blocks // LANES

    @property
    def results(self) -> int:
        """Items of D in a lane."""
        return self.m * self.n * self.blocks // LANES

    def row_of_result(self, block: Value, row: Value) -> Value:
        """Where a row of D starts, as item * 64 + lane.

        Where blocks and rows share an item, as in 4x4 f64, the manual and AMD's matrix instruction calculator
        order them differently. We follow the calculator.
        """
        height = 1 if self.result == F64 else 4  # rows that follow one another in a lane
        blocks_across = -(-LANES * height // (self.m * self.n))
        rows_across = LANES // blocks_across // self.n
        groups = self.m // (height * rows_across)
        item = row % height + height * (row // (height * rows_across) + groups * (block // blocks_across))
        return LANES * item + self.n * (block % blocks_across + blocks_across * (row // height % rows_across))

    def place_of_input(self, k: int, in_halves: bool) -> int:
        """Where A[0, 0, k] or B[0, k, 0] is, as item * 64 + lane.

        The F8F6F4 instructions take 8-bit inputs as two runs of 16 items, one from each half of K.
        """
        run = self.depth // 2 if in_halves else self.depth
        groups = self.k // self.depth
        item = k % run + run * (k // (run * groups))
        return LANES * item + self.m * self.blocks * (k // run % groups)


def _item(m: Machine, operand: int, index: Value, name: str, target: str) -> Value:
    if name == "f64":
        return m.read(operand, True, 64, row=2 * index).view(F64)
    if name in ("f32", "xf32"):  # xf32 keeps 10 bits of the mantissa
        return (m.read(operand, True, row=index) & (-1 if name == "f32" else 0xFFFFE000)).view(F32)
    width = 8 if name == "i8" else FORMATS[target][name].bits
    start = index * width  # items of 6 bits may straddle two registers
    bits = (m.read(operand, True, 64 if 32 % width else 32, start // 32) >> start % 32).to(U32)
    return bits.field(0, 8, signed=True) if name == "i8" else FORMATS[target][name].decode(bits)


def _multiply(
    m: Machine, shape: Shape, inputs: str, vectors: tuple[bool, ...], modifiers: Modifiers, target: str
) -> None:
    """Operands: D, A, B, C, then perhaps the scales of A and B. `vectors` says which are vector registers."""
    options, type = Options(modifiers), shape.result
    cbsz, abid, blgp = (options.number(name) for name in ("cbsz", "abid", "blgp"))
    negated = options.numbers("neg")
    mixed = inputs == "f8f6f4"
    names = [_SMALL_FLOATS[cbsz], _SMALL_FLOATS[blgp]] if mixed else (inputs.split("_") * 2)[:2]
    a, b, d = (Array(m.slot.matrices.at(32 * VGPR_BYTES * part), type) for part in range(3))
    run = LANES >> cbsz  # `cbsz` cuts A's lanes into runs, and the one that `abid` picks stands for all
    for operand, matrix, name in ((1, a, names[0]), (2, b, names[1])):
        if not vectors[operand]:
            raise Unsupported("a constant as a factor of an MFMA")
        for index in m.range(shape.depth):
            item = _item(m, operand, index, name, target)
            if not mixed and (cbsz, blgp)[operand - 1]:
                lanes = [n % run + run * abid if matrix is a else _B_LANES[blgp](n) for n in range(LANES)]
                item = item.permuted(lanes)
            matrix.at(LANES * index).store(-item if negated[operand - 1] else item)
    rows = type.bits // 32
    for index in m.range(shape.results):
        addend = m.read(3, vectors[3], type.bits, rows * index * vectors[3]).view(type)
        d.at(LANES * index).store((-addend if negated[2] else addend).spread(LANES))
    bytes_picked = [
        low + 2 * high for low, high in zip(*map(options.numbers, ("op_sel", "op_sel_hi")), strict=True)
    ]

    def scale(operand: int, lane: Value, lanes: int) -> Value:
        codes = Array(m.register(operand), U32)
        code = codes.lanes(lane, lanes) if vectors[operand] else codes[0]
        return block_scale(code.field(8 * bytes_picked[operand - 4], 8))

    halves = [mixed and "8" in name for name in names]

    def accumulate(total: Value, my_a: Array, my_b: Array, ks: range) -> Value:
        for k in ks:
            at_a, at_b = (shape.place_of_input(k, in_halves) for in_halves in halves)
            x, y = my_a[at_a], my_b.lanes(at_b, shape.n)
            total = total + y * x if type == I32 else fma(y, x, total)
        return total

    for index in m.range(shape.blocks * shape.m):
        block, row = index // shape.m, index % shape.m
        place = shape.row_of_result(block, row)
        my_a, my_b = Array(a.at(index), type), Array(b.at(block * shape.n), type)
        total = d.lanes(place, shape.n)
        if len(vectors) == 4:  # no scales
            total = accumulate(total, my_a, my_b, range(shape.k))
        else:
            for first in range(0, shape.k, _SCALE_BLOCK):
                part = accumulate(total.like(0), my_a, my_b, range(first, first + _SCALE_BLOCK)).to(F64)
                lane = m.constant(row.type, first // _SCALE_BLOCK * shape.m)
                total += (part * scale(4, lane + row, 1) * scale(5, lane, shape.n)).to(F32)
        d.at(place).store(total)
    for index in m.range(shape.results):
        for row_number, dword in enumerate(dwords(d.lanes(LANES * index))):
            (m.register(0) + (rows * index + row_number) * VGPR_BYTES).store(dword)
    m.wave.mfmas += 1
    options.finish()


@translates(
    r"v_mfma(_scale)?_(f32|i32|f64)_(\d+)x(\d+)x(\d+)(?:_(\d+)b)?"
    r"_(x?f32|f64|b?f16|i8|f8f6f4|(?:fp|bf)8_(?:fp|bf)8)"
)
def _mfma(program: Program, instruction: Instruction, scaled: str, result: str, *fields: str) -> None:
    *sizes, inputs = fields
    m, n, k, blocks = (int(size or 1) for size in sizes)
    shape = Shape(m, n, k, blocks, {"f32": F32, "i32": I32, "f64": F64}[result])
    operands = expect_operands(instruction, 6 if scaled else 4)
    if m != n or not 1 <= shape.depth <= 32 or shape.results * shape.result.bits != 32 * operands[0].size:
        raise Unsupported(f"the opcode `{instruction.opcode}`")
    vectors = tuple(operand.is_vector for operand in operands)
    places = [program.place(operand, "f64" if result == "f64" else "f32") for operand in operands]
    program.emit(_multiply, shape, inputs, vectors, instruction.modifiers, program.target, operands=places)
