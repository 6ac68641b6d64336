"""Instructions that move data between lanes, or between registers chosen at run time."""

from __future__ import annotations

import re
from collections.abc import Callable

from . import waits
from .assembly import Instruction, Options, Unsupported
from .lanes import BOOL, LANES, U32, U64, Value, minimum, select
from .program import Program, expect_operands, translates
from .state import FIRST_CONSTANT, FIRST_VGPR, M0, SGPRS, VGPR_BYTES, Array, Machine, Queue

# The lane that lane `n` reads under each DPP control, or None. A row is 16 lanes.
_DPP: dict[str, Callable[[int, int], int | None]] = {
    "row_shl": lambda n, by: n + by if n % 16 + by < 16 else None,
    "row_shr": lambda n, by: n - by if n % 16 >= by else None,
    "row_ror": lambda n, by: n & ~15 | (n - by) % 16,
    "wave_shl": lambda n, _: n + 1 if n < 63 else None,
    "wave_shr": lambda n, _: n - 1 if n > 0 else None,
    "wave_rol": lambda n, _: (n + 1) % 64,
    "wave_ror": lambda n, _: (n - 1) % 64,
    "row_mirror": lambda n, _: n ^ 15,
    "row_half_mirror": lambda n, _: n ^ 7,
    "row_bcast": lambda n, lane: (n & ~lane) - 1 if n > lane else None,
    "row_newbcast": lambda n, lane: n & ~15 | lane,
}


def _mask(wanted: Callable[[int], object]) -> int:
    return sum(1 << lane for lane in range(LANES) if wanted(lane))


def data_parallel(m: Machine, source: Value, options: Options) -> tuple[Value, Value]:
    """Applies DPP to an instruction's first source. Also gives the lanes that then write a result."""
    sources: list[int | None]
    if control := next((name for name in _DPP if name in options.left), None):
        amount = int(options.text(control) or 0)
        sources = [_DPP[control](lane, amount) for lane in range(LANES)]
    elif "quad_perm" in options.left:
        quad = options.numbers("quad_perm")
        sources = [lane & ~3 | quad[lane % 4] for lane in range(LANES)]
    else:
        raise Unsupported(f"the modifier `{next(iter(options.left))}`")
    order = [lane or 0 for lane in sources]
    valid = m.exec.view(BOOL).permuted(order).view(U64) & _mask(lambda lane: sources[lane] is not None)
    rows, banks = options.number("row_mask"), options.number("bank_mask", 0xF)
    written = m.exec & _mask(lambda lane: rows >> lane // 16 & banks >> lane // 4 % 4 & 1)
    moved = source.spread(LANES).permuted(order)
    if options.flag("bound_ctrl"):
        return select(valid.view(BOOL), moved, 0), written
    return moved, written & valid


def _read_lane(m: Machine, first_active: bool) -> None:
    lane = m.first_active_lane if first_active else m.read(2, vector=False) & 63
    m.register(0).store(Array(m.register(1), U32)[lane])


def _write_lane(m: Machine) -> None:
    Array(m.register(0), U32)[m.read(2, vector=False) & 63] = m.read(1, vector=False)


def _swap_lanes(m: Machine, run: int) -> None:
    """Odd runs of lanes in the first register change places with even runs in the second."""
    first, second = m.read(0, vector=True), m.read(1, vector=True)
    odd, other = m.lane_ids & run != 0, [lane ^ run for lane in range(LANES)]
    m.write(m.register(0), [select(odd, second.permuted(other), first)])
    m.write(m.register(1), [select(odd, second, first.permuted(other))])


@translates(r"v_(readfirstlane|readlane|writelane|permlane16_swap|permlane32_swap)_b32")
def _lane_move(program: Program, instruction: Instruction, kind: str) -> None:
    options = Options(instruction.modifiers)
    places = [program.place(operand) for operand in instruction.operands]
    if kind == "writelane":
        program.emit(_write_lane, operands=places)
    elif kind.startswith("read"):
        program.emit(_read_lane, kind == "readfirstlane", operands=places)
    else:
        options.flag("bound_ctrl")  # these two matter only when some lanes are off
        options.flag("fi")
        program.emit(_swap_lanes, 16 if "16" in kind else 32, operands=places)
    options.finish()


def _swizzle_sources(offset: str) -> list[int]:
    """Decodes LLVM's `swizzle(MODE,...)`, or the bare number."""
    mode, *arguments = re.findall(r"\w+", offset.removeprefix("swizzle"))
    keep, force, flip = 31, 0, 0
    match mode, arguments:
        case "QUAD_PERM", quad:
            return [lane & ~3 | int(quad[lane % 4]) for lane in range(LANES)]
        case "ROTATE", [right, by]:
            return [lane & 32 | (lane + (-int(by) if int(right) else int(by))) % 32 for lane in range(LANES)]
        case "SWAP", [size]:
            flip = int(size)
        case "REVERSE", [size]:
            flip = int(size) - 1
        case "BROADCAST", [size, lane]:
            keep, force = 32 - int(size), int(lane)
        case "BITMASK_PERM", [letters]:
            keep, force, flip = (int("".join("01"[x in on] for x in letters), 2) for on in ("pi", "1", "i"))
        case number, [] if number.isdigit() and int(number) < 0x8000:
            keep, force, flip = (int(number) >> start & 31 for start in (0, 5, 10))
        case _:
            raise Unsupported(f"the swizzle `{offset}`")
    return [lane & 32 | (lane & keep | force) ^ flip for lane in range(LANES)]


def _swizzle(m: Machine, offset: str) -> None:
    offered = select(m.exec.view(BOOL), m.read(1, vector=True), 0)
    m.write(m.register(0), [offered.permuted(_swizzle_sources(offset))])


def _permute(m: Machine, pulls: bool) -> None:
    """Each lane names another, to pull a value from or to push one to. Lanes that are off give nothing."""
    partners, values, result = Array(m.register(1), U32), Array(m.register(2), U32), m.wave.data
    exec, offset = m.exec, m.operand(3)
    result.address.store(m.constant(U32, 0, LANES))
    for lane in m.range(LANES):
        partner = (partners[lane] + offset >> 2 & 63).to(U64)
        giver, taker = (partner, lane) if pulls else (lane, partner)
        with m.when(exec >> giver & 1 != 0):
            result[taker] = values[giver]
    m.write(m.register(0), [result.lanes()])


@translates(r"ds_(swizzle|permute|bpermute)_b32")
def _through_lds_crossbar(program: Program, instruction: Instruction, kind: str) -> None:
    options = Options(instruction.modifiers)
    waits.issue(program, instruction, Queue.LDS, instruction.operands[0])
    places = [operand.offset for operand in instruction.operands]
    if kind == "swizzle":
        program.emit(_swizzle, options.text("offset", "0"), operands=places)
    else:
        program.emit(_permute, kind == "bpermute", operands=[*places, options.number("offset")])
    options.finish()


def _indexed_move(m: Machine, indexed: int, source_is_vector: bool) -> None:
    """A move whose operand number `indexed` is M0 registers further on. Past the last one, it is v0."""
    offsets = [m.operand(0), m.operand(1)]
    offsets[indexed] += (m.wave.sgprs[M0] & 0xFF) * VGPR_BYTES
    offsets[indexed] = select(offsets[indexed] < FIRST_CONSTANT, offsets[indexed], FIRST_VGPR)
    destination, source = (m.wave.address + offset.to(U64) for offset in offsets)
    m.write(destination, [source.load(U32, LANES if source_is_vector else 1)])


def _set_index(m: Machine) -> None:
    m.wave.sgprs[M0] = m.wave.sgprs[M0].with_field(0, 8, m.read(0, vector=False))


@translates(r"s_set_gpr_idx_(on|off)")
def _indexing(program: Program, instruction: Instruction, switch: str) -> None:
    """LLVM brackets plain moves with these, so the mode can be followed through the text."""
    program.indexing = instruction.operands[1].text if switch == "on" else ""
    if switch == "on":
        program.emit(_set_index, operands=[program.place(instruction.operands[0])])


def translate_indexed(program: Program, instruction: Instruction) -> None:
    indexed = {"gpr_idx(DST)": 0, "gpr_idx(SRC0)": 1}.get(program.indexing)
    if instruction.opcode != "v_mov_b32" or instruction.modifiers or indexed is None:
        raise Unsupported(f"`{instruction.opcode}` under `{program.indexing}`")
    destination, source = expect_operands(instruction, 2)
    program.emit(
        _indexed_move, indexed, source.is_vector, operands=[destination.offset, program.place(source)]
    )


def _relative_move(m: Machine, indexed: int, count: int) -> None:
    offsets = [m.operand(0), m.operand(1)]
    offsets[indexed] = minimum(offsets[indexed] + 4 * m.wave.sgprs[M0], 4 * (SGPRS - count))
    destination, source = (m.wave.address + offset.to(U64) for offset in offsets)
    destination.store(source.load(U32, count))


@translates(r"s_movrel([sd])_b(32|64)")
def _scalar_relative(program: Program, instruction: Instruction, side: str, bits: str) -> None:
    places = [program.place(operand, f"b{bits}") for operand in expect_operands(instruction, 2)]
    program.emit(_relative_move, "ds".index(side), int(bits) // 32, operands=places)
