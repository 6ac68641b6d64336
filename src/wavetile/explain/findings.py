"""What in a report deserves attention, in order of what it would save.

A saving is a share of the kernel's work: a cycle for each instruction, and those that L1, LDS and the matrix
cores spend. Where nothing was counted, work is the length of the code. A CI job can fail on any kind.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from wavetile.hardware import CHIPS, REGISTER_FILE, SIMDS
from wavetile.support.plurals import counted

from . import Json
from .bound import TOO_FEW, duration
from .resources import lds_for, registers_for

KINDS = ("spills", "conflicts", "narrow", "conversions", "occupancy", "no-matrix-cores", "few-blocks")
FEW_WAVES = 2  # on a SIMD: too few to hide a trip to memory, unless matrix instructions keep it busy
SPARSE_SHARE = 0.5  # of the fetched bytes
LEAST_SAVING = 0.01  # of counted work
LEAST_MICROSECONDS = 5  # that more blocks must save: a small launch is no fault

# Guesses, for what the counts cannot show: latency, and all of a kernel that did not run.
_LONE_MATRIX_WAVE = 0.1
_UNCOUNTED_SPILLS = 1.0


Finding = tuple[float, str, Json, str]  # its saving, its kind, what gives its place, and its message


def findings(report: Json, waves_asked: int) -> list[Json]:
    found = sorted([*_of_launch(report, waves_asked), *_of_lines(report)], key=lambda finding: -finding[0])
    notes = {id(note): index for index, note in enumerate(report["notes"])}
    return [
        {"kind": kind, "file": at["file"], "line": at["line"], "message": message}
        | {"note": notes.get(id(at)), "saving": round(saving, 3)}
        for saving, kind, at, message in found
    ]


def with_launches(note: Json, arguments: Json, unspecialized: Collection[str]) -> str:
    """An access's message. The compiler knows only facts; the launches show whether its advice applies."""
    reason, *rest = note["message"].split("; ")
    named = [name for name in re.findall(r"`(\w+)`", reason) if name in arguments]
    reason += "".join(f" (the argument `{name}` is {arguments[name]})" for name in named)
    if not (limit := note.get("limit")) or not rest:
        return "; ".join([reason, *rest])
    kind, name, advice = limit["kind"], limit["name"], [rest[0]]
    value, is_hidden = arguments.get(name), name in unspecialized
    if kind == "multiple" and value is not None:
        # The limit is what stands in the way of twice the width, and we advise on the whole way.
        factor = limit["factor"] * max(min(128 // note["vector_bits"], note["count"]) // 2, 1)
        advice = [f"pad it to a multiple of {factor}"] * bool(value % factor)
    elif (kind == "stride" and value == 1) or (is_hidden and value is None):
        advice = []
    elif "max_contiguous" in rest[0] and (note["used_share"] or 1) < note["element_bits"] / 128:
        advice = []  # the emulator saw it scatter: an index that counts up would use more of each line
    advice += [f"take `{name}` out of `do_not_specialize`"] * is_hidden
    return "; ".join(filter(None, [reason, ", and ".join(advice), *rest[1:]]))


def line_shares(report: Json) -> dict[tuple[str, int], float]:
    key = "executed" if report["counted"] else "instructions"
    total = sum(line[key] for line in report["lines"]) or 1
    return {(line["file"], line["line"]): line[key] / total for line in report["lines"]}


def describe(note: Json, brief: bool = False) -> str:
    """A note's message, with the figures that the code adds to it. A `brief` one gives no reason."""
    if note["kind"] != "access":
        return f"changes layout {note['how']}" if brief and "how" in note else note["message"]
    message = f"{note['vector_bits'] // 8} bytes a lane" if brief else note["message"]
    facts = list(note["instructions"])
    if note["used_share"] is not None:
        what = "bytes fetched" if note["direction"] == "load" else "cache lines touched"
        facts.append(f"uses {note['used_share']:.0%} of the {what}")
    return f"{note['direction']}: {message}" + (f" ({', '.join(facts)})" if facts else "")


def _is_sparse(note: Json) -> bool:
    return note["used_share"] is not None and note["used_share"] < SPARSE_SHARE


def _is_narrow(note: Json, copies: list[Json]) -> bool:
    """`copies` are the notes on this same access, in each version of the code."""
    if note["direction"] == "atomic" or note["vector_bits"] >= 128 or not note["ran"]:
        return False
    if "limited" in note:
        # If a copy that no fact holds back is as narrow, the cause is our choice of layout.
        is_ours = any(not each["limited"] and each["vector_bits"] <= note["vector_bits"] for each in copies)
        first = next(each for each in copies if each["vector_bits"] == note["vector_bits"])
        # Where a lane has no neighbours to join anyway, only bringing the addresses together can help.
        is_scattered = _is_sparse(note) and note.get("limit", {}).get("kind") in ("stride", "counts")
        return note is first and not is_ours and (note.get("could_widen", note["count"] > 1) or is_scattered)
    # With no fact to blame, as in another compiler's code, only the plainest cases count.
    return note["count"] > 1 and (
        note["vector_bits"] < 32 or (note["vector_bits"] == 32 and _is_sparse(note))
    )


def _access_key(note: Json) -> tuple[object, ...]:
    return note["file"], note["line"], note["column"], note.get("direction"), "limited" in note


def _is_avoidable(conversion: Json, compiler: str) -> bool:
    """To share out a vector before it is broadcast is the compiler's choice, and the cheaper way."""
    return compiler != "wavetile" or (conversion.get("route") == "shared" and not conversion.get("broadcast"))


def _runs_crosswise(conversion: Json, notes: list[Json]) -> bool:
    """Whether it goes from one access to another along a different axis, and not only of another width."""
    if not {conversion.get("from_op"), conversion.get("to_op")} <= {"tt.load", "tt.store"}:
        return False
    lines = conversion["from_line"], conversion["to_line"]
    return len({note["axis"] for note in notes if "axis" in note and note["line"] in lines}) > 1


def _work(report: Json, line: Json, resources: tuple[str, ...] = ("L1", "LDS", "matrix cores")) -> int:
    if not report["counted"]:
        return line["instructions"]
    return line["executed"] + sum(line["cycles"].get(name, 0) for name in resources)


def _all_work(report: Json) -> int:
    return sum(_work(report, line) for line in report["lines"]) or 1


def _of_lines(report: Json) -> Iterator[Finding]:
    lines, total = {(line["file"], line["line"]): line for line in report["lines"]}, _all_work(report)

    def share(note: Json, *resources: str) -> float:
        line = lines.get((note["file"], note["line"]))
        return _work(report, line, resources) / total if line else 0

    found: list[Finding] = []
    for line in report["lines"]:
        if cycles := line["bank_conflict_cycles"]:
            found.append(
                (cycles / total, "conflicts", line, f"{counted(cycles, 'cycle')} lost to bank conflicts")
            )
    copies = defaultdict(list)
    for note in report["notes"]:
        copies[_access_key(note)].append(note)
    for note in report["notes"]:
        if note["kind"] == "access" and _is_narrow(note, copies[_access_key(note)]):
            reason = re.sub("; (not )?a buffer op.*", "", f"{note['direction']}: {note['message']}")
            message = reason if note.get("limited") else describe(note)
            if note["direction"] == "load" and message.endswith("can differ between neighbours"):
                message += "; if what it masks may be read, load that too, and apply it with `tl.where`"
            found.append((share(note, "L1") * (1 - note["vector_bits"] / 128), "narrow", note, message))
        elif note["kind"] == "banks" and note["conflict_cycles"] and not report["counted"]:
            found.append((share(note), "conflicts", note, note["message"]))
        elif note["kind"] == "dot" and note.get("instruction") == "fma":
            found.append((share(note), "no-matrix-cores", note, note["message"]))
        elif note["kind"] == "conversion" and _is_avoidable(note, report["compiler"]):
            advice = "; it would not, if both tensors were contiguous along the same axis"
            advice *= _runs_crosswise(note, report["notes"])
            saving, own = share(note), lines.get((note["file"], note["line"]))
            if own and report["counted"]:  # the line's arithmetic would stay
                saving = (own["exchanges"] + own["cycles"].get("LDS", 0)) / total
            found.append((saving, "conversions", note, note["message"] + advice))
    return (finding for finding in found if finding[0] >= LEAST_SAVING or not report["counted"])


def _of_launch(report: Json, waves_asked: int) -> Iterator[Finding]:
    bound, chip = report["bound"], CHIPS[report["target"]]
    if report["spills"] and report["scratch_bytes"]:  # else they went to accumulation registers
        saving = _UNCOUNTED_SPILLS
        if report["counted"]:  # each is an instruction, and two lines at least
            saving = 3 * report["executed"]["scratch"] / _all_work(report)
        yield saving, "spills", report, _spills(report, waves_asked)
    if bound and bound["by"] == TOO_FEW and bound["microseconds"] - bound["if_spread"] >= LEAST_MICROSECONDS:
        split = "split the loop among several" * bool(report["hottest_loop"])
        message = (
            f"only {counted(bound['blocks'], 'block')} for {chip.units} compute units, so the bound is "
            f"{duration(bound['microseconds'])} and not {duration(bound['if_spread'])}; "
        ) + _advice(report, "launch more programs: give each less of the result", split)
        yield 1 - bound["if_spread"] / bound["microseconds"], "few-blocks", report, message
    elif (waves := report["waves_per_simd"]) <= FEW_WAVES:  # room for more is of no use to an empty card
        has_matrices = any(
            note["kind"] == "dot" and note.get("instruction") != "fma" for note in report["notes"]
        )
        if not has_matrices or waves < FEW_WAVES:
            at, message = _occupancy(report)
            if waves_asked and waves_asked <= waves and report["occupancy_limit"] != "waves_per_eu":
                message += f"; and raise `waves_per_eu={waves_asked}`, which allows no more either"
            if bound and bound["blocks"] <= (held := chip.units * report["blocks_per_unit"]):
                message += f" (this matters beyond {held} blocks, and the launch has {bound['blocks']})"
            yield _LONE_MATRIX_WAVE if has_matrices else 1 / (waves + 1), "occupancy", at, message


def _advice(report: Json, *remedies: str) -> str:
    """Where the compiler has put programs together, the size of a block is not the author's doing."""
    if (count := report["programs_per_block"]) > 1:
        return f"the compiler gave each block {count} programs, which `binding_hints=True` prevents"
    *first, last = filter(None, remedies)
    return ", ".join([*first, "or " * bool(first) + last])


def _spills(report: Json, waves_asked: int) -> str:
    spilled, warps = f"{counted(report['spills'], 'register')} spilled to memory", report["num_warps"]
    if waves_asked * SIMDS > max(warps, SIMDS):
        limit = f"`waves_per_eu={waves_asked}` leaves a lane only {registers_for(waves_asked)}"
        return f"{spilled}, because {limit}; lower it, or leave it out"
    # Once a block has all of a unit's registers, more warps only deal them out differently.
    has_all = warps >= SIMDS * REGISTER_FILE // CHIPS[report["target"]].thread_registers
    return f"{spilled}; {_advice(report, 'use smaller tiles', 'more warps' * (not has_all))}"


def _occupancy(report: Json) -> tuple[Json, str]:
    waves, warps, allowed = report["waves_per_simd"], report["num_warps"], report["waves_allowed"]
    few = f"only {counted(waves, 'wave')} a SIMD, because of"
    more = waves + max(warps // SIMDS, 1)  # with one more block
    if report["occupancy_limit"] == "waves_per_eu":
        most = min(count for name, count in allowed.items() if name != "waves_per_eu")
        return report, f"{few} the option `waves_per_eu`; without it there is room for {most}"
    if report["occupancy_limit"] != "lds":
        needs = f"{report['vgprs_allocated']} registers a lane; {registers_for(more)} would allow {more}"
        return report, f"{few} {needs}: {_advice(report, 'use smaller tiles', 'more warps')}"
    buffers = [note for note in report["notes"] if note["kind"] == "shared"]
    largest = max(buffers, key=lambda note: note["bytes"], default=None)
    here = ""
    if largest:
        here = ", all" if largest["bytes"] == report["lds_bytes"] else f", {largest['bytes']:,} of them"
        here += " for this line"
    enough = f"{lds_for(report['target'], warps, more):,}"
    if (report["vgprs"] or 0) > registers_for(more):
        enough += f", with {registers_for(more)} registers a lane,"
    # Stages in registers take no LDS, and a hint says that the compiler chose their number.
    staged = [note for note in report["notes"] if note.get("stages", 0) > 1]
    in_lds = [note for note in staged if note.get("has_buffers", True)]
    is_pipelined = {note["kind"] for note in in_lds} == {"loop"}
    advice = _advice(report, "use smaller tiles", "fewer stages" * is_pipelined, "more warps")
    return largest or report, (
        f"{few} {report['lds_bytes']:,} bytes of LDS{here}; {enough} would allow {more}: {advice}"
    )
