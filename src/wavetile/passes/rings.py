"""Rings of shared-memory buffers, filled by asynchronous copies some iterations ahead.

With a distance of 2, a ring has 3 slots:

    copy(0) to slot 0; copy(1) to slot 1
    for i:
        wait for copy(i); barrier
        copy(i + 2) to slot (i + 2) % 3      the slot of i - 1, which all threads have left by now
        use slot i % 3

So one barrier an iteration does for both hazards. A buffer marked "wt.lag" is still being read during
the next iteration, by a dot left in flight, and so gets one slot more.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..analysis import Facts
from ..base.context import Context
from ..ir import Block, Builder, Op, Value
from ..ir.dialects import amdg, arith, gpu, scf, tt, ttg, ttng
from ..ir.rewrite import replace_uses
from ..ir.types import MemDesc, byte_size, i32, i64
from ..layout import SwizzledShared
from .lookahead import Lookahead, carry

BARRIER = MemDesc((1,), i64, SwizzledShared(1, 1, 1, (0,)), mutable=True)


class Ring(NamedTuple):
    load: Op
    alloc: ttg.LocalAlloc  # the single buffer that the ring replaces
    width: int  # the elements that a thread copies at once; 0 for the copy engine

    @property
    def lag(self) -> int:
        return self.alloc.attrs.get("wt.lag", 0)

    @property
    def slot_bytes(self) -> int:
        type = self.alloc.result.type
        return type.size * byte_size(type.element)


def ring_distance(rings: Sequence[Ring], stages: int, context: Context) -> int:
    """How many iterations ahead to copy; 0 if not even one fits."""
    if not rings:
        return 0
    budget, lag = context.target.shared_bytes, max(ring.lag for ring in rings)

    def size(distance: int) -> int:
        return sum((distance + 1 + ring.lag) * ring.slot_bytes for ring in rings)

    # The slot for a dot in flight is extra, unless hints bind or it would halve the blocks that fit.
    distance = stages - 1
    crowded = budget // size(distance) < min(2, budget // (stages * sum(ring.slot_bytes for ring in rings)))
    if context.options.binding_hints or crowded:
        distance = max(distance - lag, 1)
    while distance and size(distance) > budget:
        distance -= 1
    return distance


def allocate_ring(b: Builder, slot: MemDesc, slots: int) -> Value:
    type = MemDesc((slots, *slot.shape), slot.element, slot.encoding, mutable=True)
    return b(ttg.LocalAlloc(type=type, attrs={"wt.synchronized": True}))


def slot_of(b: Builder, ring: Value, index: Value) -> Value:
    type = ring.type
    return b(ttg.MemDescIndex(ring, index, type=MemDesc(type.shape[1:], type.element, type.encoding, True)))


def stepped(b: Builder, index: Value, steps: int, slots: int) -> Value:
    """`(index + steps) % slots`, with no division."""
    further = b(arith.AddI(index, b.constant(steps, i32)))
    if slots.bit_count() == 1:
        return b(arith.AndI(further, b.constant(slots - 1, i32)))
    wrapped = b(arith.AddI(index, b.constant(steps - slots, i32)))
    return b(arith.Select(b(arith.CmpI("slt", further, b.constant(slots, i32))), further, wrapped))


def fill_rings(
    loop: scf.For, rings: list[Ring], distance: int, facts: Facts, before: Builder, after: Builder
) -> None:
    """Rewrite `loop` to read the rings, and put what goes around it in `before` and `after`."""
    loads = [ring.load for ring in rings]
    ahead = Lookahead(loop, loads)
    by_mask = ahead.can_mask(loads, distance)
    buffers = []
    for ring in rings:
        buffers.append(allocate_ring(before, ring.alloc.result.type, distance + 1 + ring.lag))
        buffers[-1].op.loc, buffers[-1].name = ring.alloc.loc, ring.alloc.result.name
        buffers[-1].op.attrs["wt.lag"] = ring.lag
    sizes = sorted({distance + 1, *(buffer.type.shape[0] for buffer in buffers)})
    by_threads = any(ring.width for ring in rings)
    bulk_bytes = sum(ring.slot_bytes for ring in rings if not ring.width)
    arrivals = allocate_ring(before, BARRIER, distance + 1) if bulk_bytes else None
    barriers = [slot_of(before, arrivals, before.constant(i, i32)) for i in range(distance + 1) if arrivals]
    for barrier in barriers:
        before.add(ttng.InitBarrier(barrier, 1))
    if barriers:
        before.add(gpu.LocalBarrier())

    def issue(b: Builder, early: Sequence[Op], slots: dict[int, Value]) -> None:
        if arrivals:
            barrier = slot_of(b, arrivals, slots[distance + 1])
            b.add(ttng.BarrierExpect(barrier, bulk_bytes))
        for ring, buffer, load in zip(rings, buffers, early, strict=True):
            slot = slot_of(b, buffer, slots[buffer.type.shape[0]])
            if isinstance(load, tt.DescriptorLoad):
                b.add(ttng.BulkLoad(load.desc, load.indices, slot, barrier, loc=load.loc))
            elif isinstance(load, amdg.BufferLoad):
                fields = load.ptr, load.offsets, slot, load.mask, None, None, load.cache
                b.add(amdg.BufferLoadToLocal(*fields, loc=load.loc, attrs=load.attrs))
            elif isinstance(load, tt.Load):
                start = ttg.AsyncCopy(load.ptr, slot, load.mask, None, load.cache, load.evict, loc=load.loc)
                b.add(start).attrs["contiguity"] = ring.width

    def copy(b: Builder, state: Sequence[Value], stage: int, slots: dict[int, Value]) -> list[Value]:
        """Start the copies of one iteration, if it exists, and return the next state."""
        results = []
        if by_mask:
            issue(b, ahead.masked(b, loads, stage, facts, first=b is before), slots)
        else:
            with b.inside(Block()) as exists:
                mapping, following = ahead.run(b, state)
                issue(b, [load.clone(mapping) for load in loads], slots)
                b.add(scf.Yield(following))
            results = b.add(scf.If(state[0], exists, Block((), [scf.Yield(list(state))]))).results
        if by_threads:
            b.add(ttg.AsyncCommit([]))
        return results

    state = [] if by_mask else ahead.start(before)
    for stage in range(distance):
        state = copy(before, state, stage, dict.fromkeys(sizes, before.constant(stage, i32)))
    zero = before.constant(0, i32)
    state, reading = carry(loop, state), dict(zip(sizes, carry(loop, [zero] * len(sizes)), strict=True))
    phases = carry(loop, [zero] if arrivals else [])

    b = Builder(loc=loop.loc)
    if by_threads:
        b.add(ttg.AsyncWait([], distance - 1))
    b.add(gpu.LocalBarrier())
    state = copy(
        b, state, distance, {size: stepped(b, index, distance, size) for size, index in reading.items()}
    )
    next_reading = [stepped(b, index, 1, size) for size, index in reading.items()]
    if arrivals:
        b.add(ttng.WaitBarrier(slot_of(b, arrivals, reading[distance + 1]), phases[0]))
        wraps = b(arith.CmpI("eq", next_reading[0], zero))
        phases = [b(arith.XOrI(phases[0], b(arith.ExtUI(wraps, type=i32))))]
    loop.body.terminator.values += [*state, *next_reading, *phases]

    replaced, stand_ins = {}, {}
    for ring, buffer in zip(rings, buffers, strict=True):
        slot = replaced[ring.alloc.result] = slot_of(b, buffer, reading[buffer.type.shape[0]])
        stand_ins[ring.load] = ttg.LocalLoad(slot, type=ring.load.result.type, loc=ring.load.loc)
        replaced[ring.load.result] = stand_ins[ring.load].result  # for its users other than the buffer
    allocs = [ring.alloc for ring in rings]
    loop.body.ops = b.ops + [stand_ins.get(op, op) for op in loop.body.ops if op not in allocs]
    replace_uses(loop.body, replaced)

    if by_mask:  # those past the end still write zeros
        after.add(ttg.AsyncWait([], 0))
    # Every copy has been waited for. The barrier keeps whoever reuses the memory behind its last readers.
    after.add(gpu.LocalBarrier())
    for barrier in barriers:
        after.add(ttng.InvalBarrier(barrier))
    for buffer in filter(None, (*buffers, arrivals)):
        after.add(ttg.LocalDealloc(buffer))
