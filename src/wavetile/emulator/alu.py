"""Arithmetic instructions: from a signature and a meaning to a helper.

    define("v_addc_co_u32", "u32 mask <- u32 u32 mask", meaning)

A signature lists results and then sources, in the order of the assembly's operands. `u64@exec` is an operand
that the assembly leaves out, `f32@0` is the first operand read again, and `#lane` is a fact about the machine
or the instruction. The meaning sees plain numbers. This module does everything around it, once for all
opcodes: DPP, SDWA, halves and packed pairs, negation, clamping, and the EXEC mask.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from .assembly import Instruction, Modifiers, Operand, Options, Unsupported, parse_operand
from .crosslane import data_parallel
from .floats import BFLOAT, FORMATS, HALF, narrow_to_odd
from .lanes import BOOL, F64, I64, LANES, U32, U64, Type, Value, clamp
from .program import Program, expect_operands
from .state import Machine, dwords

Meaning = Callable[..., Any]
FP16_OVERFLOW = 23  # the bit of MODE that makes conversions saturate


class Operation(NamedTuple):
    results: tuple[str, ...]
    sources: tuple[str, ...]
    meaning: Meaning
    packed: bool = False


OPERATIONS: dict[str, Operation] = {}


def define(opcodes: str, signature: str, meaning: Meaning, types: str = "T") -> None:
    """Defines each opcode for each of `types`, which replace `T` in its name and its signature."""
    for type in types.split():
        results, sources = (tuple(side.split()) for side in signature.replace("T", type).split("<-"))
        for opcode in opcodes.replace("T", type).split():
            OPERATIONS[opcode] = Operation(results, sources, meaning)


def define_packed(*opcodes: str) -> None:
    """`v_pk_add_f16` is `v_add_f16` on both halves."""
    for opcode in opcodes:
        OPERATIONS[opcode] = OPERATIONS[opcode.replace("_pk_", "_")]._replace(packed=True)


# Types whose bits reach the meaning unconverted, but whose constants are floats: name: (width, constants).
_RAW = {
    "f16bits": (16, "f16"),
    "f16x2": (32, "f16"),
    "bf16x2": (32, "bf16"),
    "mask": (64, "b64"),
    "bit": (32, ""),
}


def _width(type: str) -> int:
    return _RAW[type][0] if type in _RAW else int(type.lstrip("bfiu"))


def _constants(type: str) -> str:
    if type in _RAW:
        return _RAW[type][1]
    return type if "f" in type else "b64" if _width(type) == 64 else "f32"


def _decode(type: str, bits: Value) -> Value:
    if type in ("f16", "bf16"):
        return (HALF if type == "f16" else BFLOAT).decode(bits)
    if type in ("mask", "bit"):
        return bits.view(BOOL) if type == "mask" else bits != 0
    if type[1:] == "24":
        return bits.field(0, 24, signed=type == "i24")
    kind = type[0] if type not in _RAW and type[0] in "fi" else "u"
    return bits.to(Type("u", _width(type))).view(Type(kind, _width(type)))


def _encode(type: str, value: Value) -> Value:
    if type in ("f16", "bf16"):
        return (HALF if type == "f16" else BFLOAT).encode(
            narrow_to_odd(value) if value.type == F64 else value
        )
    if value.type.kind != "f":
        value = value.to(Type("u", _width(type)))
    return value.bits.to(U64 if _width(type) == 64 else U32)


class Shape(NamedTuple):
    """What a helper must know of an operand: all but which register it is."""

    type: str
    is_vector: bool
    negated: bool
    absolute: bool
    sign_extended: bool


@functools.cache
def _ports(opcode: str, modifiers: Modifiers) -> tuple[int, list[tuple[str, str, int | Operand]]]:
    """How many operands are written out, and each result's and source's type, constants and place."""
    operation = OPERATIONS[opcode]
    written, ports = 0, []
    for port in operation.results + operation.sources:
        if port[0] == "#":
            continue
        type, _, place = port.partition("@")
        if type == "mix":  # f16 or f32, as this source's bit of `op_sel_hi` says
            type = "f16" if Options(modifiers).numbers("op_sel_hi")[written - 1] else "f32"
        where = written if not place else int(place) if place.isdigit() else parse_operand(place)
        ports.append((type, _constants(type), where))
        written += not place
    return written, ports


def translate(program: Program, instruction: Instruction) -> None:
    written, ports = _ports(instruction.opcode, instruction.modifiers)
    operands = expect_operands(instruction, written)
    shapes, places = [], []
    for type, constants, where in ports:
        operand = operands[where] if isinstance(where, int) else where
        shapes.append(
            Shape(type, operand.is_vector, operand.negated, operand.absolute, operand.sign_extended)
        )
        places.append(program.place(operand, constants))
    fixed = instruction.opcode, tuple(shapes), instruction.modifiers, program.target
    program.emit(compute, *fixed, operands=places)


def compute(m: Machine, opcode: str, shapes: tuple[Shape, ...], modifiers: Modifiers, target: str) -> None:
    options = Options(modifiers)
    helper = _Computation(m, opcode, shapes, options, target)
    if helper.operation.packed:
        helper.run_packed()
    else:
        helper.run()
    options.finish()


def _selection(text: str) -> tuple[int, int]:
    """The first bit and the width that SDWA's `BYTE_2` or `WORD_1` picks."""
    match = re.fullmatch(r"(BYTE)_([0-3])|(WORD)_([01])|DWORD", text)
    if match is None:
        raise Unsupported(f"the selection `{text}`")
    width = 8 if match[1] else 16 if match[3] else 32
    return width * int(match[2] or match[4] or 0), width


class _Computation:
    def __init__(
        self, m: Machine, opcode: str, shapes: tuple[Shape, ...], options: Options, target: str
    ) -> None:
        self.m, self.opcode, self.options, self.target = m, opcode, options, target
        self.operation = OPERATIONS[opcode]
        self.first_source = len(self.operation.results)
        self.results, self.sources = shapes[: self.first_source], shapes[self.first_source :]
        self.clamps = options.flag("clamp")
        self.lanes: Value | None = None  # those to write, where DPP leaves out some of EXEC

    def run(self) -> None:
        facts = [self.fact(port[1:]) for port in self.operation.sources if port[0] == "#"]
        halves = self.options.numbers("op_sel")  # 1 for the high half: of each source, then of the result
        if "mix" in self.operation.sources:
            self.options.text("op_sel_hi")  # `_ports` has acted on it
            halves[3] = self.opcode.startswith("v_fma_mixhi")
        if any(half and _width(shape.type) != 16 for half, shape in zip(halves, self.sources, strict=False)):
            raise Unsupported("the modifier `op_sel`")
        values = [self.source(index, halves[min(index, 3)]) for index in range(len(self.sources))]
        for index, result in enumerate(self.evaluate(values, facts)):
            self.store(index, result, high=bool(halves[min(len(values), 3)]))

    def run_packed(self) -> None:
        type = self.results[0].type
        width, options = _width(type), self.options
        halves = []
        for picks, negations in (
            (options.numbers("op_sel"), options.numbers("neg_lo")),
            (options.numbers("op_sel_hi", default=1), options.numbers("neg_hi")),
        ):
            values = []
            for index, shape in enumerate(self.sources):
                bits = self.m.read(1 + index, shape.is_vector, row=picks[index] if width == 32 else 0)
                bits = bits >> 16 if picks[index] and width == 16 else bits
                values.append(_decode(shape.type, bits ^ 1 << width - 1 if negations[index] else bits))
            halves.append(_encode(type, self.evaluate(values, [])[0]))
        self.m.write(self.m.register(0), halves if width == 32 else [halves[0] | halves[1] << 16])

    def fact(self, name: str) -> Any:
        match name:
            case "lane":
                return self.m.lane_ids
            case "formats":
                return FORMATS[self.target]
            case "saturate":
                return self.m.wave.mode.field(FP16_OVERFLOW, 1) != 0
            case "op_sel":
                return self.options.numbers(name)
        return self.options.number(name)

    def source(self, index: int, high: int) -> Value:
        shape, m = self.sources[index], self.m
        width = _width(shape.type)
        bits = m.read(self.first_source + index, shape.is_vector, 64 if width == 64 else 32)
        if index == 0 and "row_mask" in self.options.left:
            bits, self.lanes = data_parallel(m, bits, self.options)
        if selected := self.options.text(f"src{index}_sel"):
            bits = bits.field(*_selection(selected), signed=shape.sign_extended).bits
        if high:
            bits >>= 16
        if shape.absolute:
            bits &= ~(1 << width - 1)
        if shape.negated:
            bits ^= 1 << width - 1
        return _decode(shape.type, bits)

    def evaluate(self, values: list[Value], facts: list[Any]) -> list[Value]:
        type = self.results[0].type
        saturates = self.clamps and type[0] in "iu"
        if saturates:
            if _width(type) == 64 or len(self.results) > 1:
                raise Unsupported("the modifier `clamp`")
            values = [value if value.type.kind == "f" else value.to(I64) for value in values]
        result = self.operation.meaning(*values, *facts)
        first, *rest = result if isinstance(result, tuple) else (result,)
        if first.type.kind == "f":
            if (scale := self.options.number("mul", 1) / self.options.number("div", 1)) != 1:
                first *= scale
            first = clamp(first, 0, 1) if self.clamps else first
        elif saturates:
            limits = Type(type[0], _width(type))
            first = clamp(first.to(I64), limits.lowest, limits.highest)
        elif self.clamps:
            raise Unsupported("the modifier `clamp`")
        return [first, *rest]

    def store(self, index: int, value: Value, high: bool) -> None:
        shape, m = self.results[index], self.m
        address = m.register(index)
        if shape.type == "mask":
            address.store(value.spread(LANES).view(U64) & (m.exec if self.lanes is None else self.lanes))
            return
        bits = _encode(shape.type, value)
        if not shape.is_vector:
            address.store(bits)
            return
        if selected := self.options.text("dst_sel"):
            start, width = _selection(selected)
            unused = self.options.text("dst_unused", "UNUSED_PRESERVE")
            if unused == "UNUSED_PRESERVE":
                bits = address.load(U32, LANES).with_field(start, width, bits)
            else:
                bits = bits.field(0, width, signed=unused == "UNUSED_SEXT") << start
        elif _width(shape.type) == 16 and self.keeps_other_half():
            bits = address.load(U32, LANES).with_field(16 * high, 16, bits)
        elif high:
            raise Unsupported("the modifier `op_sel`")
        m.write(address, dwords(bits), self.lanes)

    def keeps_other_half(self) -> bool:
        """The 16-bit instructions that take `op_sel` write half a register. The older ones zero the rest."""
        three_sources = len(self.sources) == 3 and "legacy" not in self.opcode
        return three_sources or self.opcode in ("v_add_i16", "v_sub_i16")
