"""Choosing a loop's schedule.

Memory answers after about `LATENCY` cycles, and runs at full speed only if each unit has `IN_FLIGHT` bytes
on their way. So loads start as many iterations ahead as it takes to reach either, if there is room:

    a ring in shared memory   any distance, for a load that the target can copy there
    registers                 one iteration; to go further, a thread would have to move what it waits for
    the L2 cache              any distance, for loads that stay where they are, as behind a write
"""

from __future__ import annotations

from math import ceil

from wavetile.analysis import Facts
from wavetile.analysis.aliases import unwritten
from wavetile.analysis.registers import (
    data_registers,
    dot_registers,
    peak_registers,
    registers,
    resident_warps,
    spare_registers,
    tile_registers,
)
from wavetile.analysis.widths import VECTOR_BYTES
from wavetile.hardware import SIMDS
from wavetile.ir import Module, Op
from wavetile.ir.dialects import scf, tt, ttg
from wavetile.ir.rewrite import users
from wavetile.ir.types import Float, MemDesc, Tile, byte_size
from wavetile.layout import SharedLayout, SharedLinear, gf2
from wavetile.passes.context import Context

from .address_slice import AddressSlice, free_values, thread_bytes
from .loads import (
    Loads,
    alternatives,
    fills_zeros,
    has_dots,
    has_rotated_loads,
    is_shared,
    nested_ops,
    stages_of,
)
from .rings import UNSWIZZLED
from .schedule import Refill, Schedule, Stage, Way

LATENCY = 1600  # cycles, while the memory is busy
IN_FLIGHT = 32 * 1024  # bytes
DOT_RATE = 2048  # multiply-adds of a unit in one cycle
EXCHANGE_CYCLES = 100  # of a reduction or a scan
FEW_STEPS = 4  # with no more, a loop without dots leaves its waits to other blocks
MOST_AHEAD = 8
RESIDENT_WARPS = 20  # that deeper rings must leave room for, in a unit
BUSY_WARPS = 16, 12, 8  # the same, for rings that are no deeper than was asked for
MOST_PREFETCHES = 16  # instructions of one thread, for one load
PLAIN_REGISTERS = 48  # for the next loads of a loop without dots; more would cost it resident warps
FEW_REGISTERS = 96  # of accumulators: with less, 16 warps fit, and hide more than a producer or a stage would
PERSISTENT_STAGES = 4  # for a block that has its unit to itself, so that none hides its waits


def is_asked_for(loop: scf.For) -> bool:
    """Whether Triton would pipeline a loop."""
    return "tt.num_stages" in loop.attrs or has_dots(loop)


def is_candidate(loop: scf.For, context: Context) -> bool:
    """Long innermost loops are, and those that are asked for; where hints bind, only the latter."""
    if loop.is_brief:
        return False
    if context.options.binding_hints:
        return is_asked_for(loop) and stages_of(loop, context) > 1
    return is_asked_for(loop) or not _inner_loops(loop)


def _inner_loops(loop: scf.For) -> list[Op]:
    return [op for op in loop.body.walk() if isinstance(op, scf.For)]


def most_stages(loop: scf.For, context: Context) -> int:
    if loop.is_brief:
        return 1
    most = stages_of(loop, context) if context.options.binding_hints else 1 + MOST_AHEAD
    return most if context.stage_limit is None else min(most, context.stage_limit)


def most_steps(loop: scf.For, facts: Facts) -> int:
    span = facts.range(loop.upper)[1] - facts.range(loop.lower)[0]
    return -(-span // max(facts.range(loop.step)[0], 1))


def early_loads(loop: scf.For, facts: Facts, context: Context) -> list[Op]:
    """The loads that may start ahead of their iteration."""
    if not is_candidate(loop, context) or most_stages(loop, context) < 2:
        return []
    loads = Loads(loop, facts, context)
    return [load for load in loads.data if load in loads.free]


class Planner:
    def __init__(self, module: Module, context: Context) -> None:
        self.warps, self.context, self.chip = module.num_warps, context, context.chip
        self.facts = Facts(module.kernel)
        self.is_bound = context.options.binding_hints
        self.nested = nested_ops(module.kernel)

    def plan(self, loop: scf.For, outer: scf.For | None) -> Schedule | str:
        """The schedule of a loop, which may lie directly in an `outer` one; or why it has none."""
        trips, schedule = self.trips(loop), self.context.schedules.get(loop, Schedule())
        most = min(most_stages(loop, self.context), trips + 1)
        # AMD's `unroll_rings` drops the copies that a short loop has no use for.
        steps = most_steps(loop, self.facts) if has_dots(loop) and not self.chip.mfma_version else 0
        most = min(most, steps) if steps > 1 else most
        if most < 2 or (trips <= FEW_STEPS and not is_asked_for(loop)):
            why = "it has few steps" if trips <= FEW_STEPS else "more stages would not fit in shared memory"
            if has_rotated_loads(loop):
                schedule.stages += self.rotated(Loads(loop, self.facts, self.context))
            return schedule if schedule.stages else why
        loads = Loads(loop, self.facts, self.context)
        distance = min(self.distance(loop, loads.data), most - 1)

        rings = []
        if not schedule.stages:  # a ring's barriers would tie together the warps that a producer has set free
            rings = self.rings(loop, loads, loop in self.nested, distance, most, steps)
        if rings:
            schedule = Schedule(rings, self.context.target.refill(loop), self.can_span(loop, outer, rings))
            schedule.is_whole = schedule.slots == steps
        moved = {ring.load for ring in rings}
        others = [op for op in loads.data if op not in moved and not isinstance(op, tt.DescriptorLoad)]
        held = self.in_registers(loop, [load for load in others if load in loads.free])
        moved.update(stage.load for stage in held if stage.ahead)
        schedule.stages += held
        if not self.is_bound:
            staying = [load for load in others if load not in moved]
            indices = (loads.indices(staying) & loads.free) - loads.indices(moved)
            firsts = [op for op in loop.body.ops if op in indices and not loads.indices([op])]
            schedule.stages += self.in_registers(loop, firsts)
            schedule.stages += self.rotated(loads)
            schedule.stages += [Stage(op, Way.CACHE, distance) for op in self.into_cache(loop, staying)]
        return schedule if schedule.stages else loads.refusal()

    # Time.

    def trips(self, loop: scf.For) -> int:
        """The most iterations that a loop can have."""
        most = most_steps(loop, self.facts)
        return min(most, loop.trips[1]) if loop.trips else most

    def distance(self, loop: scf.For, loads: list[Op]) -> int:
        """How many iterations ahead the loads should start."""
        loaded, cycles = sum(op.result.type.nbytes for op in loads), sum(map(self.cycles, loop.body.walk()))
        return ceil(min(IN_FLIGHT / max(loaded, 1), LATENCY / max(cycles, 1)))

    def cycles(self, op: Op) -> float:
        """The least time that an op takes of its block's iteration."""
        if isinstance(op, tt.Dot):
            return op.result.type.size * op.a.type.shape[-1] / DOT_RATE
        if isinstance(op, tt.Reduce | tt.Scan):
            return EXCHANGE_CYCLES
        tile = op.result.type if op.elementwise and op.pure else None
        if isinstance(tile, Tile) and isinstance(tile.element, Float):
            return tile.layout.registers * ceil(self.warps / SIMDS)
        return 0

    # Rings.

    def rings(
        self, loop: scf.For, loads: Loads, is_nested: bool, distance: int, most: int, steps: int
    ) -> list[Stage]:
        """If all do not fit, those that replace a dot's buffers come first."""
        used_by, inside = users(loop), set(loop.body.walk())
        rings = [
            ring for op in loads.data if op in loads.free and (ring := self.ring(op, used_by[op.result]))
        ]
        for_dots = [ring for ring in rings if ring.alloc]
        rings = [ring for ring in rings if self.is_worth_a_ring(ring, loop, bool(for_dots))]
        outside = {value.op for op in inside for value in op.operands} - inside
        taken = sum(op.result.type.nbytes for op in outside if isinstance(op, ttg.LocalAlloc))
        for chosen in filter(None, (rings, for_dots)):
            step = sum(ring.slot.nbytes for ring in chosen)
            slots = min(
                self.slots(loop, is_nested, distance, step), most, (self.chip.shared_bytes - taken) // step
            )
            if self.needs_second_block(loop):
                kept = sum(op.result.type.nbytes for op in outside if isinstance(op, ttg.LocalLoad))
                for_two = (self.chip.shared_bytes // 2 - taken - kept) // step
                slots = min(slots, for_two) if for_two > 1 else slots
            holds_all = steps == 2 and 2 * step <= min(IN_FLIGHT, self.share(RESIDENT_WARPS))
            if slots == 2 and not holds_all:
                chosen = self.beyond_registers(chosen, loop)
            if slots > 1:
                return [ring._replace(ahead=slots - 1) for ring in chosen]
        return []

    def is_worth_a_ring(self, ring: Stage, loop: scf.For, has_barrier: bool) -> bool:
        """What many threads need takes a barrier. With one at hand, a ring beats registers that must wait.

        They queue behind stores, and `wgmma`'s fence waits for them. But a lone dot's vector of scales
        gained as often as it lost.
        """
        if ring.alloc or ring.way is Way.TMA or not is_shared(ring.load):
            return True
        stores = any(isinstance(op, tt.Store) for op in loop.body.walk())
        has_fence = self.context.target.refill(loop) is not Refill.FIRST
        is_plain = ring.load.result.type.rank < 2 and sum(isinstance(op, tt.Dot) for op in loop.body.ops) < 2
        return has_barrier and (stores or (has_fence and not is_plain)) and not self.chip.mfma_version

    def beyond_registers(self, rings: list[Stage], loop: scf.For) -> list[Stage]:
        """One iteration ahead, registers are as good as a ring that no dot reads, and cheaper."""
        own = [ring.load for ring in rings if ring.way is Way.THREADS and not ring.alloc]
        if self.context.target.refill(loop) is not Refill.FIRST:  # `wgmma`'s fence would wait for them
            own = [load for load in own if not is_shared(load)]
        fits = own and sum(map(self.registers, own)) <= self.spare_registers(loop)
        return [ring for ring in rings if ring.load not in own] if fits else rings

    def slots(self, loop: scf.For, is_nested: bool, distance: int, step_bytes: int) -> int:
        """No fewer than an author may have tuned."""
        asked = stages_of(loop, self.context)
        if self.is_bound:
            return asked
        refill = self.context.target.refill(loop)
        if refill is Refill.FIRST and not self.needs_every_stage(loop, asked, distance, step_bytes):
            asked -= 1  # Triton then holds one tile less, and authors tune for what fits
        # Threads that copy everything do better to leave the room to the L1 cache.
        has_tma = any(isinstance(op, tt.DescriptorLoad) for op in loop.body.ops)
        is_large = has_tma and self.warps > SIMDS and 2 * asked * step_bytes > self.chip.unit_shared_bytes
        is_alone = (is_nested or is_large) and refill is Refill.LAST
        least = max(asked, PERSISTENT_STAGES if is_alone else 2) if is_asked_for(loop) else 1
        return max(least, min(distance + 1, self.share(self.resident_warps(loop)) // step_bytes))

    def needs_every_stage(self, loop: scf.For, asked: int, distance: int, step_bytes: int) -> bool:
        """Whether a loop of dots gets a buffer more than in Triton, to have as many tiles in flight."""
        kinds = set(map(type, loop.body.ops))
        is_attention = tt.Reduce in kinds and tt.Store not in kinds  # for which it has not been timed
        if self.chip.mfma_version or is_attention or not has_dots(loop) or distance < asked - 1:
            return False
        held = self.held(loop)
        warps = next((n for n in BUSY_WARPS if held <= tile_registers(self.chip, n)), BUSY_WARPS[-1])
        return asked * step_bytes <= self.share(warps)

    def share(self, warps: int) -> int:
        """A block's part of the shared memory, in a unit that holds that many warps."""
        return self.warps * self.chip.unit_shared_bytes // warps

    def needs_second_block(self, loop: scf.For) -> bool:
        """Whether the dots idle while a block's threads reduce, and another block has registers."""
        dots = [op for op in loop.body.ops if isinstance(op, tt.Dot)]
        waits = self.context.target.refill(loop) is Refill.AFTER_DOT and not self.is_bound
        reduces = any(isinstance(op, tt.Reduce) for op in loop.body.ops)
        return waits and reduces and self.warps == 8 and dot_registers(dots) < FEW_REGISTERS

    def resident_warps(self, loop: scf.For) -> int:
        """How many warps of a unit the rings must leave room for: all that have registers."""
        if has_dots(loop):
            return RESIDENT_WARPS
        return max(resident_warps(self.chip, self.held(loop)), RESIDENT_WARPS)

    def ring(self, load: Op, used_by: list[Op]) -> Stage | None:
        """A ring holds a tile as its buffer would have, or else just as it comes."""
        tile = load.result.type
        alloc = next((op for op in used_by if isinstance(op, ttg.LocalAlloc)), None)
        if isinstance(load, tt.DescriptorLoad):
            encoding = self.context.target.operand_encoding(load.result, [], self.facts)
            slot = MemDesc(tile.shape, tile.element, encoding)
            is_as_copied = alloc and alloc.result.type is slot
            return Stage(load, Way.TMA, slot=slot, alloc=alloc if is_as_copied else None)
        if type(load) is tt.Load and not tile.shape and byte_size(tile) in self.chip.async_copy_bytes:
            return Stage(load, Way.THREADS, slot=MemDesc((1,), tile, UNSWIZZLED), widths={load: 1})
        if not (self.chip.async_copy_bytes and tile.shape) or tile.element.bits < 8:
            return None
        if alloc and (widths := self.copy_widths(load, alloc.result.type, late_other=False)):
            return Stage(load, Way.THREADS, slot=alloc.result.type, widths=widths, alloc=alloc)
        slot = self.private_slot(alternatives(load)[0], tile)
        widths = self.copy_widths(load, slot, late_other=load.is_load)
        return Stage(load, Way.THREADS, slot=slot, widths=widths) if widths else None

    def private_slot(self, load: Op, tile: Tile) -> MemDesc:
        """A buffer in which each thread's vectors lie side by side with those of the next thread."""
        layout = tile.layout
        count, axis = max((min(self.vector(load, n), layout.contiguous(n)), n) for n in range(tile.rank))
        vector = [1 << layout.axis_shift(axis) + bit for bit in range(gf2.log2(count))]
        rest = layout.starting_with(vector).reg[len(vector) :]
        shared = SharedLayout(tile.shape, tuple(filter(None, (*vector, *layout.thread, *rest))))
        return MemDesc(tile.shape, tile.element, SharedLinear.of(shared))

    def vector(self, load: Op, axis: int) -> int:
        """The elements along `axis` that a thread can load at once."""
        tile, allowed = load.result.type, self.facts.access_width(load, axis).elements
        return min(allowed, tile.layout.contiguous(axis), VECTOR_BYTES // byte_size(tile.element))

    def copy_widths(self, op: Op, slot: MemDesc, late_other: bool) -> dict[Op, int]:
        """The elements that a thread can copy to `slot` at once, for each load of `op` that can go there."""
        shared, widths = slot.encoding.layout(slot.shape), {}
        axis = shared.axis_of(shared.bases[0]) if shared.bases else 0
        for load in (load for load in alternatives(op) if late_other or fills_zeros(load)):
            step, allowed = 1 << shared.axis_shift(axis), self.vector(load, axis)
            for count in sorted(width // byte_size(slot.element) for width in self.chip.async_copy_bytes):
                adjacent = 0 < count <= allowed and all(shared.offset(i * step) == i for i in range(count))
                if adjacent and self.context.target.can_copy(load, shared, count):
                    widths[load] = count
        return widths

    def can_span(self, loop: scf.For, outer: scf.For | None, rings: list[Stage]) -> bool:
        """Whether the rings can start on the outer loop's next tile before this one is stored."""
        if not outer or self.is_bound or is_candidate(outer, self.context):
            return False
        if _inner_loops(outer) != [loop] or not has_dots(loop):
            return False
        loads = [ring.load for ring in rings]
        inner, free = AddressSlice(loop, loads), unwritten(outer, self.facts, self.context.apart)
        used = [value for op in (*loads, *inner.ops, *inner.guards) for value in free_values(op)]
        start = scf.Yield([loop.lower, loop.upper, loop.step, *inner.inits, *inner.following, *used])
        reads = [op for load in (*loads, *inner.ops) for op in load.walk() if op.reads]
        return free.issuperset(reads) and AddressSlice(outer, [start]).can_run_early(free)

    # Registers, and the cache.

    def in_registers(self, loop: scf.For, loads: list[Op]) -> list[Stage]:
        """The smallest loads get the spare registers. Before a dot, others can open their iteration."""
        spare, fitting = self.spare_registers(loop) if loads else 0, list(loads)
        while fitting and sum(map(self.registers, fitting)) > spare:
            fitting.remove(max(fitting, key=self.registers))
        buffered = {op.src.op for op in loop.body.ops if isinstance(op, ttg.LocalAlloc) and op.src}
        loads = [load for load in loads if load in fitting or (has_dots(loop) and load not in buffered)]
        return [Stage(load, Way.REGISTERS, int(load in fitting)) for load in loads]

    def registers(self, op: Op) -> int:
        """What a load takes while it is under way. Even the narrowest vector has a register to itself."""
        load = alternatives(op)[0]
        return max(thread_bytes(load) // 4, self.instructions(load))

    def instructions(self, load: Op) -> int:
        tile = load.result.type
        return min((tile.layout.registers // self.vector(load, n) for n in range(tile.rank)), default=1)

    def spare_registers(self, loop: scf.For) -> float:
        if has_dots(loop):
            return spare_registers(self.chip, self.warps, loop)
        return min(tile_registers(self.chip, self.warps, has_dots=False) - self.held(loop), PLAIN_REGISTERS)

    def held(self, loop: scf.For) -> float:
        sizes = {value: registers(value.type) for value, size in data_registers(loop.walk()).items() if size}
        return peak_registers(loop.body, sizes)

    def rotated(self, loads: Loads) -> list[Stage]:
        """One instruction prefetches a whole row, which pays even in a loop of two steps."""
        return [Stage(op, Way.CACHE, 1) for op in loads.rotated if self.chip.has_tma and not self.is_bound]

    def into_cache(self, loop: scf.For, loads: list[Op]) -> list[Op]:
        """It pays where short steps also wait for their exchanges. Dots have no registers to spare for it."""
        is_short = sum(op.result.type.nbytes for op in loads) < 2 * IN_FLIGHT
        exchanges = any(isinstance(op, tt.Reduce | tt.Scan) for op in loop.body.walk())
        if not (self.chip.has_prefetch and is_short and exchanges) or has_dots(loop):
            return []
        return [op for op in loads if self.instructions(alternatives(op)[0]) <= MOST_PREFETCHES]
