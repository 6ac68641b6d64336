"""The report on one kernel, as a JSON value. `docs/explain.md` lists its keys.

Reasons come only from the compiler's notes. Figures come from the assembly and the emulator, so another
compiler's code, which has no notes, still gets what can be measured.
"""

from __future__ import annotations

import functools
import math
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from .. import ir
from ..base.binary import Binary, Note
from ..base.errors import CompilationError, Location
from ..emulator.counters import Counters, Counts, instruction_class
from ..ir.type_text import encoding_text
from ..ir.types import Tile
from ..runtime.recording import Launch
from .findings import findings
from .listings import Line, Place, listing, source_lines
from .resources import resources

SCHEMA = 1
STAGES = ("ttir", "ttgir", "llir", "amdgcn", "ptx")
FOR_DISPLAY = ("sources", "listings", "layouts")  # the keys that `published` leaves out

Json = dict[str, Any]

_PTX_CLASSES = {
    "global_load": r"ld\.global|ld\.volatile\.global|cp\.async\.(c[ag]|bulk\.tensor.*shared.*global)",
    "global_store": r"st\.global|cp\.async\.bulk\.tensor",
    "global_atomic": r"(atom|red)\..*global|cp\.reduce",
    "mfma": r"mma\.sync|wgmma\.mma",
}
_ORDER = {"access": 0, "dot": 1, "shared": 3, "banks": 4}  # of the notes on one line
_VERBS = {"global_load": "load", "global_store": "store", "global_atomic": "atomic"}


def kernel_report(binary: Binary, launches: Sequence[Launch] = (), compiler: str = "wavetile") -> Json:
    counted = [launch.counters for launch in launches if launch.counters is not None]
    counters = functools.reduce(operator.add, counted) if counted else None
    listings = {stage: listing(stage, str(binary.asm[stage])) for stage in STAGES if stage in binary.asm}
    code = _Code(listings.get("amdgcn") or listings["ptx"], "ptx" in listings, counters)
    module = _tile_ir(binary)

    notes = _merged([_note(note) for note in binary.notes])
    notes += code.unexplained(notes)
    arguments = _steady_arguments(launches)
    if compiler != "wavetile":
        notes += _conversions(module)
    for note in notes:
        note.setdefault("column", 0)
        if note["kind"] == "access":
            note |= code.access(note)
            note["message"] = _with_values(note["message"], arguments)
    notes.sort(key=lambda note: (note["file"], note["line"], _ORDER.get(note["kind"], 2), note["column"]))

    lines = code.lines()
    home = _own_place(module.kernel) if module else _place(None)
    report = {"name": binary.name, "target": binary.target, "compiler": compiler, **home}
    report |= {"arguments": arguments, "grids": sorted({launch.grid for launch in launches})}
    report |= {"num_warps": binary.num_warps, "programs_per_block": binary.programs_per_block}
    report |= resources(binary) | {"launches": len(launches), "instructions": len(code.instructions)}
    report["executed"] = counters.executed if counters else {"total": 0, "mfma": 0}
    report |= {key: sum(line[key] for line in lines) for key in ("global_bytes", "bank_conflict_cycles")}
    report |= {"counted": counters is not None, "lines": lines, "notes": notes}
    report["findings"] = findings(report)

    wanted = defaultdict(set)
    for entry in (home, *lines, *notes):
        if entry["line"]:
            wanted[entry["file"]].add(entry["line"])
    report["sources"] = {file: source_lines(file, numbers) for file, numbers in wanted.items()}
    return report | {"listings": listings, "layouts": _layouts(module)}


def published(reports: Sequence[Json]) -> Json:
    kernels = [{key: value for key, value in report.items() if key not in FOR_DISPLAY} for report in reports]
    return {"schema": SCHEMA, "kernels": kernels}


def _steady_arguments(launches: Sequence[Launch]) -> Json:
    """The numbers that were the same in every launch. JSON has no infinities, so those are left out."""
    first, *others = [launch.numbers or {} for launch in launches] or [{}]
    steady = (name for name in first if all(other.get(name) == first[name] for other in others))
    return {name: first[name] for name in steady if abs(first[name]) < math.inf}


def _with_values(message: str, arguments: Json) -> str:
    """The compiler knows only facts about an argument; the launches show its value."""
    reason, mark, advice = message.partition("; ")
    named = [name for name in re.findall(r"`(\w+)`", reason) if name in arguments]
    return (
        reason + "".join(f" (the argument `{name}` is {arguments[name]})" for name in named) + mark + advice
    )


def _place(loc: Location | Place | None) -> Json:
    return {"file": loc[0], "line": loc[1]} if loc else {"file": "", "line": 0}


def _note(note: Note) -> Json:
    place = _place(note.loc) | {"column": note.loc.column if note.loc else 0}
    return {**place, "kind": note.kind, "message": note.message, **note.details}


def _merged(notes: list[Json]) -> list[Json]:
    """Join why a conversion exists to how it is done, and drop what unrolling and pipelining repeated."""
    for how in [note for note in notes if "route" in note]:
        for why in notes:
            if "from_line" in why and "route" not in why and _same(why, how, "file", "line", "shape"):
                how |= why | {"message": f"{why['message']}; it goes {how['how']}"}
                notes.remove(why)
                break
    keys = "file", "line", "column", "message", "op"
    return list({tuple(map(note.get, keys)): note for note in notes}.values())


def _same(first: Json, second: Json, *keys: str) -> bool:
    return all(first.get(key) == second.get(key) for key in keys)


class _Code:
    """The machine code and what the emulator counted in it, by source line and class of instruction."""

    def __init__(self, lines: list[Line], is_ptx: bool, counters: Counters | None) -> None:
        self.instructions = [line for line in lines if line.text.endswith(";") or not is_ptx]
        self.instructions = [line for line in self.instructions if re.match(r"\s+[@{a-z]", line.text)]
        self.is_ptx = is_ptx
        self.opcodes: dict[tuple[Place | None, str], list[str]] = defaultdict(list)
        for text, place in self.instructions:
            for opcode in re.findall(r"(?:^|[;{])\s*(?:@!?\S+\s+)?([a-z][\w.:]*)", text):
                self.opcodes[place, self._class(opcode)].append(opcode)
        self.counts = (
            counters.grouped(lambda site: (site.loc and site.loc[:2], site.kind)) if counters else {}
        )

    def _class(self, opcode: str) -> str:
        if self.is_ptx:
            return next(
                (name for name, pattern in _PTX_CLASSES.items() if re.match(pattern, opcode)), "other"
            )
        return instruction_class(opcode)

    def lines(self) -> list[Json]:
        lines: dict[Place | None, Counter[str]] = defaultdict(Counter)
        for line in self.instructions:
            lines[line.place]["instructions"] += 1
        for (place, kind), counts in self.counts.items():
            lines[place].update(executed=counts.executed, bank_conflict_cycles=counts.bank_conflict_cycles)
            lines[place]["global_bytes"] += counts.bytes if kind in _VERBS else 0
        keys = "instructions", "executed", "global_bytes", "bank_conflict_cycles"
        ordered = sorted(lines, key=lambda place: place or ("", 0))
        return [_place(place) | {key: lines[place][key] for key in keys} for place in ordered]

    def access(self, note: Json) -> Json:
        """What the code on an access's line shows of it."""
        key = (note["file"], note["line"]), _access_class(note["op"])
        opcodes, counts = self.opcodes.get(key, []), self.counts.get(key, Counts())
        # Several accesses can share a line; those of this one's width are the likeliest to be its own.
        own = [opcode for opcode in opcodes if access_bits(opcode) == note["vector_bits"]] or opcodes
        is_scalar = "element_bits" in note and "axis" not in note  # of which a share would say nothing
        measured = counts.fetched_bytes and not is_scalar
        return {
            "direction": _VERBS[key[1]],
            "instructions": sorted(set(own)),
            "buffer_op": any(opcode.startswith("buffer_") for opcode in own),
            "used_share": min(counts.bytes / counts.fetched_bytes, 1) if measured else None,
        }

    def unexplained(self, notes: list[Json]) -> Iterator[Json]:
        """Notes for the accesses and matrix instructions of code whose compiler left none."""
        has_accesses = any(note["kind"] == "access" for note in notes)
        has_dots = any(note["kind"] == "dot" for note in notes)
        for (place, kind), opcodes in self.opcodes.items():
            if kind in _VERBS and (bulk := sum(".bulk." in opcode for opcode in opcodes)):
                details = {"op": _VERBS[kind], "vector_bits": 128, "count": bulk}
                yield _place(place) | {"kind": "access", "message": "in bulk, by a tensor map"} | details
            elif kind in _VERBS and not has_accesses:
                for bits, count in Counter(map(access_bits, opcodes)).items():
                    details = {"op": _VERBS[kind], "vector_bits": bits, "count": count}
                    yield _place(place) | {"kind": "access", "message": f"{bits // 8} bytes a lane"} | details
            elif kind == "mfma" and not has_dots:
                name = Counter(opcodes).most_common(1)[0][0]
                yield _place(place) | {"kind": "dot", "message": f"runs as {name}", "instruction": name}


def _access_class(op: str) -> str:
    return "global_atomic" if "atomic" in op else "global_store" if "store" in op else "global_load"


def access_bits(opcode: str) -> int:
    """The bits a lane that a global access moves, from its name in either assembly language."""
    if opcode.startswith("cp."):  # only `cp.async.ca` can move less than 16 bytes
        return 32 if ".ca." in opcode else 128
    if "." in opcode:
        vector, scalar = re.search(r"\.v(\d)", opcode), re.search(r"\.b?[bfsu](\d+)(x2)?$", opcode)
        return int(vector[1] if vector else 1) * (int(scalar[1]) * (2 if scalar[2] else 1) if scalar else 32)
    if dwords := re.search(r"x(\d)", opcode):
        return 32 * int(dwords[1])
    return 8 if "byte" in opcode else 16 if "short" in opcode else 64 if opcode.endswith("64") else 32


def _tile_ir(binary: Binary) -> ir.Module | None:
    """None for another compiler's IR that has constructs which we don't read."""
    try:
        return ir.parse(str(binary.asm["ttgir"]), "")
    except CompilationError:
        return None


def _own_place(op: ir.Op) -> Json:
    return _place(op.loc.outside_library() if op.loc and op.loc.file else None)


def _conversions(module: ir.Module | None) -> Iterator[Json]:
    for op in module.walk() if module else ():
        if op.name == "ttg.convert_layout" and not op.operands[0].type.layout.same_threads(
            op.result.type.layout
        ):
            shape = list(op.result.type.shape)
            message = f"a {'x'.join(map(str, shape))} tile moves between threads"
            yield _own_place(op) | {"kind": "conversion", "message": message, "shape": shape}


def _layouts(module: ir.Module | None) -> list[Json]:
    """The layouts of the tiles that are loaded, stored, multiplied or converted, each with its lines."""
    layouts: dict[Any, Json] = {}
    for op in module.walk() if module else ():
        if re.search("load|store|atomic|dot|convert_layout|copy|reduce$|scan$", op.name):
            for type in (value.type for value in (*op.results, *op.operands)):
                if isinstance(type, Tile) and type.encoding is not None and type.shape:
                    fresh = {"encoding": encoding_text(type.encoding), **type.layout.to_json(), "places": []}
                    places = layouts.setdefault(type.layout, fresh)["places"]
                    places += [place for place in [_own_place(op)] if place not in places and place["line"]]
    return list(layouts.values())
