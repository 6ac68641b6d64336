"""Warp specialisation: a thread of an extra warpgroup has TMA fetch the dots' operands.

The *producer* runs a copy of the kernel from which all is gone but the control flow and the addresses of
those loads. It works ahead, across loops, as far as the rings of buffers allow. Each slot has two
barriers in memory:

    producer:   wait(empty); copy, which signals full        the others:   wait(full); dot; signal empty

Both sides count a ring's copies, and the count gives the slot and the barriers' phase. The other warps
never wait for one another, so one warpgroup's dots can run beside the other's arithmetic.

It is safe if the addresses are scalar arithmetic and no write to global memory comes before the loads,
apart from those of a loop over tiles that none of its loads can see.
The producer takes no part in the kernel's barriers, so if there are any, it may not load scalars either.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from wavetile.analysis import Facts
from wavetile.analysis.aliases import orders_loads
from wavetile.analysis.registers import dot_registers, tile_registers
from wavetile.ir import Block, Builder, Module, Op, Value
from wavetile.ir.dialects import arith, gpu, scf, tt, ttg, ttng, wt
from wavetile.ir.rewrite import replace_uses, users
from wavetile.ir.types import MemDesc, i32
from wavetile.passes.context import Context
from wavetile.passes.schedule.address_slice import carry
from wavetile.passes.schedule.plan import FEW_REGISTERS, PERSISTENT_STAGES, most_stages
from wavetile.passes.schedule.rings import BARRIER, allocate_ring, slot_of
from wavetile.passes.schedule.schedule import Schedule, Stage, Way
from wavetile.passes.simplify.dead_code import remove_dead_code
from wavetile.targets.nvidia.matrices import as_copied

from .mbarriers import fill_slot
from .overlap import is_worth_rotating, only_adds
from .pointer_tma import is_passed, may_stop
from .warp_groups import is_warp_group_dot, readable_buffer

OTHER_SHARED_BYTES = 2048  # of a block, besides its rings: 1 KiB for the system, and as much for the rest
SLOTS = 2  # of each ring; more only delay the kernel's other first loads


@dataclass(eq=False)
class Ring:
    slot: MemDesc
    buffer: Any = None
    signals: Any = None  # "full" for each slot, then "empty" for each


class Feed(NamedTuple):
    """A load that the producer takes over."""

    loop: scf.For
    alloc: ttg.LocalAlloc


def split_producer(module: Module, context: Context) -> None:
    options, function = context.options, module.kernel
    if module.num_warps not in (4, 8) or options.binding_hints or options.maxnreg:
        return
    loops = [op for op in function.walk() if isinstance(op, scf.For)]
    nested = {inner for loop in loops for inner in loop.body.walk()}
    loops = [loop for loop in loops if _gains(loop, loop in nested, module.num_warps, context)]
    feeds = {load: feed for loop in loops for load, feed in _feeds(loop).items()}
    if not feeds or not _can_run_ahead(function, feeds, context):
        return
    loops = list(dict.fromkeys(feed.loop for feed in feeds.values()))

    rotating = [loop for loop in loops if is_worth_rotating(loop, context.chip, module.num_warps)]

    # Loops that follow one another share rings.
    shared: dict[tuple[MemDesc, int], Ring] = {}
    rings: dict[Op, Ring] = {}
    seen: Counter[tuple[Op, MemDesc]] = Counter()
    for load, feed in feeds.items():
        type = feed.alloc.result.type
        seen[feed.loop, type] += 1
        rings[load] = shared.setdefault((type, seen[feed.loop, type]), Ring(type))

    step_bytes = sum(ring.slot.nbytes for ring in shared.values())
    wanted = PERSISTENT_STAGES if all(map(only_adds, loops)) else SLOTS
    slots = min(wanted, most_stages(loops[0], context), context.chip.shared_bytes // step_bytes)
    if slots < SLOTS:
        return

    b = Builder(loc=loops[0].loc)
    for load, ring in rings.items():
        if ring.buffer is None:
            _allocate(b, ring, load, slots, module.num_warps)
    b.add(gpu.LocalBarrier())
    counts: dict[Op, Value] = {}
    _count(function.body, rings, dict.fromkeys(shared.values(), b.constant(0, i32)), counts)

    def fetch(b: Builder, load: Any, mapping: dict[Value, Value]) -> None:
        count = mapping.get(counts[load], counts[load])
        fill_slot(b, rings[load].buffer, rings[load].signals, count, load.desc, _indices(load, mapping))

    body = _slice(function, feeds, fetch)
    block_bytes = slots * step_bytes + OTHER_SHARED_BYTES
    fit_twice = 2 * block_bytes <= context.chip.unit_shared_bytes
    b.add(wt.Producer(body, 2 if module.num_warps == 4 and fit_twice else 1))

    replaced = {}
    for load, feed in feeds.items():
        ring, ops = rings[load], feed.loop.body.ops
        type = MemDesc(ring.slot.shape, ring.slot.element, ring.slot.encoding, mutable=True)
        ops[ops.index(feed.alloc)] = slot = wt.RingSlot(
            ring.buffer, ring.signals, counts[load], type=type, loc=load.loc
        )
        ops.remove(load)
        replaced[feed.alloc.result] = slot.result
    *ops, end = function.body.ops
    function.body.ops = [*b.ops, *ops, *(ttg.LocalDealloc(ring.signals) for ring in shared.values()), end]
    replace_uses(function, replaced)
    module.producer_warps = 4
    for loop in loops:
        stages = [Stage(load, Way.PRODUCER, slots - 1) for load, feed in feeds.items() if feed.loop is loop]
        context.schedules[loop] = Schedule(stages, rotates=loop in rotating)
    context.note("hint", function.loc, f"4 warps were added to the {module.num_warps}, to fetch operands")


def _gains(loop: scf.For, is_nested: bool, warps: int, context: Context) -> bool:
    """With no arithmetic and no epilogue to hide, a loop does as well with the plain pipeline."""
    dots = list(filter(is_warp_group_dot, loop.body.ops))
    if not dots or most_stages(loop, context) < SLOTS:
        return False
    if only_adds(loop):  # with two warpgroups, one's dot runs while the other waits for its own
        return is_nested and warps == 8
    return len(dots) == 2 and FEW_REGISTERS <= dot_registers(dots) <= tile_registers(context.chip, warps)


def _feeds(loop: scf.For) -> dict[Op, Feed]:
    """The operands that a loop loads; or none, unless TMA can fetch them all."""
    used_by, feeds = users(loop), dict[Op, Feed]()

    def only_dots_read(buffer: Value) -> bool:
        for op in used_by[buffer]:
            if isinstance(op, ttg.MemDescView) and only_dots_read(op.result):
                continue
            dots = used_by[op.result] if readable_buffer(op.result) else [op]
            if not all(is_warp_group_dot(dot) and dot in loop.body.ops for dot in dots):
                return False
        return True

    for alloc in loop.body.ops:
        load = alloc.src.op if isinstance(alloc, ttg.LocalAlloc) and alloc.src else None
        if isinstance(alloc, ttg.LocalAlloc) and load in loop.body.ops and load.is_load:
            is_copied = isinstance(load, tt.DescriptorLoad) and alloc.result.type.encoding == as_copied(load)
            if not is_copied or used_by[load.result] != [alloc] or not only_dots_read(alloc.result):
                return {}
            feeds[load] = Feed(loop, alloc)
    return feeds


def _indices(load: Any, mapping: dict[Value, Value]) -> list[Value]:
    return [mapping.get(index, index) for index in load.indices]


def _slice(function: tt.Func, feeds: dict[Op, Feed], fetch: Callable[..., None]) -> Block:
    """A copy of the kernel that does nothing but `fetch` in place of each load."""
    mapping: dict[Value, Value] = {}
    copy = wt.Producer(Block((), [*(op.clone(mapping) for op in function.body.ops[:-1]), scf.Yield([])]), 1)
    originals = {mapping[load.result].op: load for load in feeds}
    for block in [block for op in copy.walk() if not op.pure for block in op.blocks]:
        b = Builder()
        for op in block.ops:
            b.loc = op.loc
            if op in originals:
                fetch(b, originals[op], mapping)
            if op.results or op.region_fields or op is block.terminator:
                b.add(op)
        block.ops = b.ops
    remove_dead_code(copy)
    return copy.body


def _can_run_ahead(function: tt.Func, feeds: dict[Op, Feed], context: Context) -> bool:
    def need_indices(b: Builder, load: Op, mapping: dict[Value, Value]) -> None:
        b.add(tt.Print("", _indices(load, mapping)))

    needed = list(_slice(function, feeds, need_indices).walk())
    for op in needed:
        is_scalar = not any(result.type.shape for result in op.results)
        if not is_scalar or (
            op.has_effects() and not isinstance(op, scf.For | scf.If | scf.Yield | tt.Print)
        ):
            return False
    if may_stop(function):  # the producer would wait for ever for a thread that has left
        return False
    kinds = set(map(type, function.walk()))
    # After a loop of no iterations, the others could overwrite its bound before the producer has read it.
    if any(op.reads for op in needed) and kinds & {gpu.Barrier, wt.Order, tt.AtomicRMW, tt.AtomicCAS}:
        return False
    facts = Facts(function)
    return not _writes_before(function.body, feeds, lambda op: is_passed(op, facts, context))


def _writes_before(block: Block, feeds: dict[Op, Feed], is_passed: Callable[[Op], bool]) -> bool:
    """Whether a write, barrier or atomic in `block` can run before one of the loads in it."""
    holding = [i for i, op in enumerate(block.ops) if any(inner in feeds for inner in op.walk())]
    if not holding:
        return False
    *earlier, last = block.ops[: holding[-1] + 1]
    if not isinstance(last, scf.If):
        earlier += [] if is_passed(last) else [last]
    elif any(_writes_before(inner, feeds, is_passed) for inner in last.blocks):
        return True
    return any(orders_loads(op) for outer in earlier for op in outer.walk())


def _allocate(b: Builder, ring: Ring, load: Op, slots: int, warps: int) -> None:
    ring.buffer, ring.signals = allocate_ring(b, ring.slot, slots), allocate_ring(b, BARRIER, 2 * slots)
    ring.buffer.op.loc, ring.buffer.name = load.loc, load.result.name
    for i in range(2 * slots):
        b.add(ttng.InitBarrier(slot_of(b, ring.signals, b.constant(i, i32)), 1 if i < slots else warps))


def _count(block: Block, rings: dict[Op, Ring], now: dict[Ring, Value], counts: dict[Op, Value]) -> None:
    """Thread each ring's count through the control flow, and record its value at each load."""
    b = Builder()
    for op in block.ops:
        b.loc = op.loc
        inside = list(dict.fromkeys(rings[inner] for inner in op.walk() if inner in rings))
        if op in rings:
            counts[op] = now[rings[op]]
            now[rings[op]] = b(arith.AddI(counts[op], b.constant(1, i32)))
        elif inside:
            starts = [now[ring] for ring in inside]
            if isinstance(op, scf.For):
                starts = carry(op, starts)
            elif isinstance(op, scf.If):
                op.otherwise = op.otherwise or Block((), [scf.Yield([])])
                op.results += [Value(i32, op) for _ in inside]
            for inner in op.blocks:
                within = dict(zip(inside, starts, strict=True))
                _count(inner, rings, within, counts)
                inner.terminator.values += within.values()
            now.update(zip(inside, op.results[-len(inside) :], strict=True))
        b.add(op)
    block.ops = b.ops
