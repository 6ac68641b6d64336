"""Software pipelining: a loop's loads start iterations before their results are needed.

`plan` gives each load a way and a distance, and here the loop is rewritten to suit. Rings are in `rings`.
A load that goes through registers is issued one iteration early:

    for i:                                next = load(0)
        x = load(i)            becomes    for i:
        store x to shared                     store next to shared
        dot                                   next = load(i + 1)
                                              dot
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from wavetile.analysis import Facts
from wavetile.ir import Block, Builder, Module, Op, Value
from wavetile.ir.dialects import amdg, arith, scf, tt, ttg, ttng, wt
from wavetile.ir.rewrite import blocks_in, replace_uses
from wavetile.ir.types import Tile
from wavetile.layout import Blocked
from wavetile.passes.context import Context

from .address_slice import AddressSlice, Mapping, carry, free_values, lead
from .loads import fills_zeros, has_dots, has_rotated_loads, reissue, stages_of
from .plan import Planner, is_candidate
from .rings import fill_rings
from .schedule import Schedule, Way


def pipeline_loops(module: Module, context: Context) -> None:
    function = module.kernel
    homes = {op: block for block in blocks_in(function) for op in block.ops if isinstance(op, scf.For)}
    for producer in (op for op in function.body.ops if isinstance(op, wt.Producer)):
        homes = {loop: block for loop, block in homes.items() if loop not in set(producer.walk())}
    if not homes:
        return
    planner, owners = Planner(module, context), {loop.body: loop for loop in homes}
    for loop, block in homes.items():
        if is_candidate(loop, context) or (loop.is_brief and has_rotated_loads(loop)):
            plan = planner.plan(loop, owners.get(block))
        else:
            plan = f"num_stages is {stages_of(loop, context)}" if has_dots(loop) and not loop.is_brief else ""
        if isinstance(plan, Schedule):
            context.schedules[loop] = plan
            has_buffers = bool(plan.by(Way.THREADS, Way.TMA, Way.PRODUCER))
            context.note("loop", loop.loc, _describe(plan), stages=plan.slots, has_buffers=has_buffers)
            if has_dots(loop) and plan.by(Way.THREADS, Way.TMA):
                _note_stages(loop, plan.slots, context)
        elif plan:
            context.declined(loop, "pipelining", plan)

    for loop, block in homes.items():
        if schedule := context.schedules.get(loop):
            outer = owners[block] if schedule.spans_tiles else loop
            _expand(loop, schedule, block, outer, homes[outer], planner)


def _describe(schedule: Schedule) -> str:
    counts = Counter((stage.way, stage.ahead) for stage in schedule.stages)
    ways = "; ".join(f"{count} {way.value}, {ahead} ahead" for (way, ahead), count in counts.items())
    ways += ", all before the first step" * schedule.is_whole
    return f"pipelined loads: {ways}" + ", and from one tile into the next" * schedule.spans_tiles


def _note_stages(loop: scf.For, stages: int, context: Context) -> None:
    if stages != (asked := stages_of(loop, context)):
        why = "there is no room or no need for more" if stages < asked else "that keeps more bytes in flight"
        context.note("hint", loop.loc, f"{stages} stages in place of {asked}, because {why}", stages=stages)


def _expand(
    loop: scf.For, schedule: Schedule, home: Block, outer: scf.For, outer_home: Block, planner: Planner
) -> None:
    before, held = Builder(loc=loop.loc), schedule.by(Way.REGISTERS)
    if cached := schedule.by(Way.CACHE):
        _into_cache(loop, [stage.load for stage in cached], cached[0].ahead, before)
    for stage in held:
        if not stage.ahead:
            _open_iteration(loop, stage.load)
    if loads := [stage.load for stage in held if stage.ahead]:
        _into_registers(loop, loads, planner.facts, before)
    _surround(home, loop, before.ops, [])
    if schedule.by(Way.THREADS, Way.TMA):
        for stage in schedule.by(Way.THREADS):
            _select_late(loop, stage.load)
            if not stage.load.result.type.shape:
                _as_tile(loop, stage.load, planner)
        around = fill_rings(loop, schedule, planner.facts)
        _surround(outer_home, outer, around.allocation.ops, around.release.ops)
        _surround(home, loop, around.start.ops, around.end.ops)
        if schedule.spans_tiles:
            _start_early(around.start.ops, loop, around.end.ops[-1], outer, outer_home)


def _surround(block: Block, op: Op, before: list[Op], after: list[Op]) -> None:
    at = block.ops.index(op)
    block.ops[at : at + 1] = [*before, op, *after]


def _prefetch(b: Builder, written: Op, load: Any) -> None:
    by_rows = isinstance(load, wt.RotatedLoad)
    b.add(wt.Prefetch(load.ptr, load.count if by_rows else load.mask, by_rows, loc=load.loc))


def _into_cache(loop: scf.For, loads: list[Op], distance: int, before: Builder) -> None:
    ahead = AddressSlice(loop, loads)

    def issue(b: Builder, mapping: Mapping) -> list[Value]:
        for load in loads:
            reissue(b, load, mapping, _prefetch)
        return []

    state = lead(before, distance, ahead.start(before), lambda b, state, _: ahead.advance(b, state, issue)[1])
    b = Builder(loc=loop.loc)
    _, following = ahead.advance(b, carry(loop, state), issue)
    loop.body.terminator.values += following
    loop.body.ops[:0] = b.ops


def _open_iteration(loop: scf.For, load: Op) -> None:
    ahead = AddressSlice(loop, [load])
    early = {load, *ahead.ops, *ahead.guards}
    loop.body.ops.sort(key=lambda op: op not in early)


def _select_late(loop: scf.For, load: Any) -> None:
    """Leave the choice of `other` to the iteration that uses the tile."""
    if load.is_load and load.mask and load.other and not fills_zeros(load):
        select = arith.Select(load.mask, load.result, load.other, loc=load.loc)
        replace_uses(loop.body, {load.result: select.result})
        loop.body.ops.insert(loop.body.ops.index(load) + 1, select)
        load.other = None


def _as_tile(loop: scf.For, load: Any, planner: Planner) -> None:
    """Only tiles can be copied, so a scalar becomes one."""
    everywhere = Blocked((1,), (planner.chip.warp_size,), (planner.warps,), (0,))
    b, load.result.type, load.other = Builder(loc=load.loc), Tile((1,), load.result.type, everywhere), None
    load.remap({each: b(tt.Splat(each, type=Tile((1,), each.type, everywhere))) for each in load.operands})
    unsplat = tt.Unsplat(load.result, loc=load.loc)
    replace_uses(loop.body, {load.result: unsplat.result})
    _surround(loop.body, load, b.ops, [unsplat])


def _into_registers(loop: scf.For, loads: list[Op], facts: Facts, before: Builder) -> None:
    for load in loads:
        if isinstance(load, amdg.BufferLoad):  # whose select would wait for it
            _select_late(loop, load)
    ahead = AddressSlice(loop, loads)
    by_mask = ahead.can_mask(loads, 1)

    def issue(b: Builder, state: Sequence[Value]) -> list[Value]:
        if by_mask:
            return list(map(b, ahead.masked(b, loads, int(b is not before), facts, first=b is before)))
        tiles, following = ahead.advance(b, state, lambda b, mapping: [b(x.clone(mapping)) for x in loads])
        return tiles + following

    args = carry(loop, issue(before, [] if by_mask else ahead.start(before)))
    tiles = dict(zip((load.result for load in loads), args, strict=False))
    head, tail = _around_next_loads([op for op in loop.body.ops if op not in loads], set(tiles))
    b = Builder(head, loop.loc)
    loop.body.terminator.values += issue(b, args[len(loads) :])
    loop.body.ops = b.ops + tail
    replace_uses(loop.body, tiles)


def _around_next_loads(body: list[Op], tiles: set[Value]) -> tuple[list[Op], list[Op]]:
    """The ops that come before the next iteration's loads, and those that come after.

    The loads can reuse the registers of `tiles` once those have gone to shared memory. They wait for the
    tiles' other users too, if a dot is then still to come to hide their latency.
    """
    fills: list[Op] = [op for op in body if isinstance(op, ttg.LocalAlloc) and op.src in tiles]
    rest = [op for op in body if op not in fills]
    first_dot = next((i for i, op in enumerate(rest) if isinstance(op, tt.Dot)), 0)
    uses = [i for i, op in enumerate(rest) if not tiles.isdisjoint(free_values(op))]
    cut = uses[-1] + 1 if uses and uses[-1] < first_dot else 0
    return fills + rest[:cut], rest[cut:]


def _start_early(start: list[Op], loop: scf.For, end: Op, outer: scf.For, outer_home: Block) -> None:
    """Move the `start` of a loop's rings into the outer loop's iteration before, just after their `end`."""
    values = [value for value in loop.inits if value.op in start]
    ahead = AddressSlice(outer, start, apart=True)

    def issue(b: Builder, mapping: Mapping) -> list[Value]:
        for op in start:
            b.add(op.clone(mapping))
        return [mapping[value] for value in values]

    # The outer loop writes nothing that the rings read, so one fence before it will do.
    fences = [op for op in outer.body.ops if isinstance(op, ttng.FenceAsync)]
    before, b = Builder(list(fences), loop.loc), Builder(loc=loop.loc)
    first, state = ahead.advance(before, ahead.start(before), issue)
    args, state = carry(outer, first), carry(outer, state)
    following, state = ahead.advance(b, state, issue)
    outer.body.terminator.values += following + state
    outer.body.ops = [op for op in outer.body.ops if op not in start and op not in fences]
    loop.remap(dict(zip(values, args, strict=True)))
    _surround(outer.body, end, [], b.ops)
    _surround(outer_home, outer, before.ops, [])
