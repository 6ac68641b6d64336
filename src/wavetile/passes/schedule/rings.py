"""Rings of shared-memory buffers, filled by asynchronous copies some iterations ahead.

With a distance of 2, a ring has 3 slots:

    copy(0) to slot 0; copy(1) to slot 1
    for i:
        wait for copy(i); barrier
        copy(i + 2) to slot (i + 2) % 3      the slot of i - 1, which all threads have left by now
        use slot i % 3

So one barrier an iteration does for both hazards, and a thread that reads only its own copies needs none.
A loop with no more steps than slots starts all its copies beforehand.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from wavetile.analysis import Facts
from wavetile.ir import Builder, Op, Value
from wavetile.ir.dialects import amdg, arith, gpu, scf, tt, ttg, ttng
from wavetile.ir.rewrite import replace_uses
from wavetile.ir.types import MemDesc, i32, i64
from wavetile.layout import SwizzledShared

from .address_slice import AddressSlice, Mapping, carry, lead
from .loads import alternatives, is_shared, reissue
from .schedule import Refill, Schedule, Stage, Way

UNSWIZZLED = SwizzledShared(1, 1, 1, (0,))
BARRIER = MemDesc((1,), i64, UNSWIZZLED, mutable=True)


def allocate_ring(b: Builder, slot: MemDesc, slots: int) -> Value:
    type = MemDesc((slots, *slot.shape), slot.element, slot.encoding, mutable=True)
    alloc = b.add(ttg.LocalAlloc(type=type))
    alloc.synchronized = True
    return alloc.result


def slot_of(b: Builder, ring: Value, index: Value) -> Value:
    type = ring.type
    return b(ttg.MemDescIndex(ring, index, type=MemDesc(type.shape[1:], type.element, type.encoding, True)))


def _stepped(b: Builder, index: Value, steps: int, slots: int) -> Value:
    """`(index + steps) % slots`, with no division."""
    further = b(arith.AddI(index, b.constant(steps, i32)))
    if slots.bit_count() == 1:
        return b(arith.AndI(further, b.constant(slots - 1, i32)))
    wrapped = b(arith.AddI(index, b.constant(steps - slots, i32)))
    return b(arith.Select(b(arith.CmpI("slt", further, b.constant(slots, i32))), further, wrapped))


def _is_private(ring: Stage) -> bool:
    """Whether each thread reads only what it has put there itself."""
    is_own = all(load.result.type is ring.load.result.type for load in alternatives(ring.load))
    return ring.way is Way.THREADS and ring.alloc is None and is_own and not is_shared(ring.load)


def _start_copy(ring: Stage, slot: Value, barrier: Any, b: Builder, written: Op, load: Any) -> None:
    if ring.way is Way.TMA:
        b.add(ttng.BulkLoad(load.desc, load.indices, slot, barrier, loc=load.loc))
    elif written not in ring.widths:
        b.add(ttg.LocalStore(b(load), slot))
    elif isinstance(load, amdg.BufferLoad):
        fields = load.ptr, load.offsets, slot, load.mask, None, None, load.cache
        b.add(amdg.BufferLoadToLocal(*fields, loc=load.loc, attrs=load.attrs))
    else:
        shared, width = ring.slot.encoding.layout(ring.slot.shape), ring.widths[written]
        # Unlike a dot's operands, other tiles are often read again, by a second pass or the next block.
        cache = "ca" if load.cache == "none" and ring.alloc is None else load.cache
        copy = b.add(ttg.AsyncCopy(load.ptr, slot, load.mask, None, cache, load.evict, loc=load.loc))
        copy.attrs["contiguity"] = width
        axis = shared.axis_of(shared.bases[0]) if shared.bases else 0
        copy.widths = tuple(width if n == axis else 1 for n in range(shared.rank))


class Surroundings(NamedTuple):
    """What goes around a loop with rings, in this order."""

    allocation: Builder
    start: Builder  # of the first copies
    end: Builder
    release: Builder


def fill_rings(loop: scf.For, schedule: Schedule, facts: Facts) -> Surroundings:
    """Rewrite `loop` to read its rings."""
    around = Surroundings(*(Builder(loc=loop.loc) for _ in Surroundings._fields))
    outside, before, after, release = around
    rings = schedule.by(Way.THREADS, Way.TMA)
    loads, distance = [ring.load for ring in rings], rings[0].ahead + schedule.is_whole
    ahead = AddressSlice(loop, loads)
    by_mask = ahead.can_mask(loads, distance)
    slots, is_late, buffers = rings[0].ahead + 1, schedule.refill is Refill.LAST, []
    for ring in rings:
        buffers.append(allocate_ring(outside, ring.slot, slots))
        buffers[-1].op.loc, buffers[-1].name = ring.load.loc, ring.load.result.name
    by_threads = bool(schedule.by(Way.THREADS))
    is_private = all(map(_is_private, rings)) and not is_late
    bulk_bytes = sum(ring.slot.nbytes for ring in schedule.by(Way.TMA))
    arrivals = allocate_ring(outside, BARRIER, slots) if bulk_bytes else None
    barriers = [slot_of(outside, arrivals, outside.constant(i, i32)) for i in range(slots) if arrivals]
    for barrier in barriers:
        before.add(ttng.InitBarrier(barrier, 1))
    if barriers:
        before.add(gpu.LocalBarrier())

    def copy(b: Builder, state: Sequence[Value], index: Value, stage: int = 0) -> list[Value]:
        """Start the copies of one iteration, if it exists, and return the next state."""

        def issue(b: Builder, mapping: Mapping) -> list[Value]:
            barrier = arrivals and slot_of(b, arrivals, index)
            if barrier:
                b.add(ttng.BarrierExpect(barrier, bulk_bytes))
            for ring, buffer in zip(rings, buffers, strict=True):
                reissue(b, ring.load, mapping, partial(_start_copy, ring, slot_of(b, buffer, index), barrier))
            return []

        if by_mask:
            masked = ahead.masked(b, loads, stage, facts, first=b is before)
            for ring, buffer, load in zip(rings, buffers, masked, strict=True):
                _start_copy(ring, slot_of(b, buffer, index), None, b, ring.load, load)
        else:
            _, state = ahead.advance(b, state, issue)
        if by_threads:
            b.add(ttg.AsyncCommit([]))
        return list(state)

    for stage in range(distance if by_mask else 0):
        copy(before, [], before.constant(stage, i32), stage)
    state = [] if by_mask else lead(before, distance, ahead.start(before), copy)
    zero = outside.constant(0, i32)
    state, (reading, *phases) = carry(loop, state), carry(loop, [zero] * (2 if arrivals else 1))

    b, copies = Builder(loc=loop.loc), Builder(loc=loop.loc)
    if by_threads:
        b.add(ttg.AsyncWait([], distance - 1))
    if (by_threads or not (is_late or schedule.is_whole)) and not is_private:
        b.add(gpu.LocalBarrier())
    if is_late:
        copies.add(gpu.LocalBarrier())
    if not schedule.is_whole:
        state = copy(copies, state, _stepped(b, reading, distance, slots), distance)
    elif by_threads:  # the wait counts groups
        copies.add(ttg.AsyncCommit([]))
    next_reading = _stepped(b, reading, 1, slots)
    if arrivals:
        b.add(ttng.WaitBarrier(slot_of(b, arrivals, reading), phases[0]))
        wraps = b(arith.CmpI("eq", next_reading, zero))
        phases = [b(arith.XOrI(phases[0], b(arith.ExtUI(wraps, type=i32))))]
    loop.body.terminator.values += [*state, next_reading, *phases]

    replaced, stand_ins = {}, {}
    for ring, buffer in zip(rings, buffers, strict=True):
        slot = slot_of(b, buffer, reading)
        if ring.alloc:
            replaced[ring.alloc.result] = slot
        stand_ins[ring.load] = ttg.LocalLoad(slot, type=ring.load.result.type, loc=ring.load.loc)
        replaced[ring.load.result] = stand_ins[ring.load].result  # for its users other than the buffer
    allocs = [ring.alloc for ring in rings]
    # An operand that waits in registers gets a ring too, so as to be stored while the last dot still runs.
    # Blocks of one warpgroup share their unit, and do that for each other.
    fills: list[Any] = [x for x in loop.body.ops if isinstance(x, ttg.LocalAlloc) and x.src in loop.carried]
    if fills and is_late and len(fills[0].src.type.layout.warp) > 2:
        for fill in fills:
            buffers.append(allocate_ring(outside, fill.result.type, slots))
            replaced[fill.result] = slot_of(b, buffers[-1], reading)
            b.add(ttg.LocalStore(fill.src, replaced[fill.result], loc=fill.loc))
        b.add(gpu.LocalBarrier())
        allocs += fills
    ops = [stand_ins.get(op, op) for op in loop.body.ops if op not in allocs]
    at = len(ops) - 1 if is_late else 0
    if schedule.refill is Refill.AFTER_DOT:
        at = next(i + 1 for i, op in enumerate(ops) if isinstance(op, tt.Dot))
    loop.body.ops = b.ops + ops[:at] + copies.ops + ops[at:]
    replace_uses(loop.body, replaced)

    if by_mask:  # those past the end still write zeros
        after.add(ttg.AsyncWait([], 0))
    # Every copy has been waited for. The barrier keeps whoever reuses the memory behind its last readers.
    after.add(gpu.LocalBarrier())
    for barrier in barriers:
        after.add(ttng.InvalBarrier(barrier))
    for buffer in filter(None, (*buffers, arrivals)):
        release.add(ttg.LocalDealloc(buffer))
    return around
