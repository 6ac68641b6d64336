"""Asynchronous copies to and from shared memory: by each thread (`cp.async`), or by TMA."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

from wavetile.abi.binary import ROW_MAP_ORIGIN, ROW_MAP_ORIGIN_BYTES
from wavetile.analysis.widths import SECTOR_BYTES
from wavetile.ir import Value
from wavetile.ir.dialects import llvm, tt, ttg, ttng, wt
from wavetile.ir.types import Address, byte_size, i1, i32, i64
from wavetile.layout import NvmmaShared, gf2
from wavetile.lower import shared
from wavetile.lower.builder import number
from wavetile.lower.memory import plan_access

from .lowering import Instruction, NvidiaLowering, rule

# Tensor cores and TMA see a thread's ordinary stores to shared memory only after this.
_PUBLISH = "fence.proxy.async.shared::cta;"
_AWAIT_STORES = "cp.async.bulk.wait_group 0;"  # which may still be using a tensor map
_CORE_REGISTERS = 64 * 1024
_WARP_GROUP = 128  # threads
_MOST_UNITS = 144  # the SMs of a whole Hopper chip
# In a room, each tensor map is followed by its stride plus one. The first is followed by the lock too.
_MAP_BYTES, _KEY, _LOCK = 256, 128, 136


@rule(ttg.LocalAlloc)
def fill_buffer(lw: NvidiaLowering, op: ttg.LocalAlloc) -> None:
    shared.allocate(lw, op)
    if op.src:
        _publish(lw, op.result)


@rule(ttg.LocalStore)
def refill_buffer(lw: NvidiaLowering, op: ttg.LocalStore) -> None:
    shared.store(lw, op)
    _publish(lw, op.buffer)


def _publish(lw: NvidiaLowering, buffer: Value) -> None:
    if isinstance(buffer.type.encoding, NvmmaShared) and lw.has_async_readers:
        lw.plain(_PUBLISH)


@rule(ttg.AsyncCopy)
def copy(lw: NvidiaLowering, op: ttg.AsyncCopy) -> list[Value]:
    element, buffer = op.buffer.type.element, shared.buffer(lw, op.buffer)
    access = plan_access(lw, op, op.ptr, element, op.attrs.get("contiguity"))
    width, layout = access.width * byte_size(element), access.layout
    if width < 4:
        raise op.error(f"needs at least 4 adjacent bytes a thread, but has {width}")
    places = buffer.addresses(layout.thread, gf2.span(layout.reg)[:: access.width])
    skips_l1 = width == 16 and op.cache != "ca" and _rows_fill_sectors(lw, op)
    owner, cache = lw.is_owner(layout), "cg" if skips_l1 else "ca"
    for place, address, mask in zip(places, access.firsts(op.ptr), access.firsts(op.mask), strict=True):
        ptx = Instruction(lw)
        name = f"{ptx.guard(owner)}cp.async.{cache}.shared.global"
        read = f", {ptx.inputs(lw.code.select(mask, width, 0))}" if mask else ""  # the rest becomes zeros
        ptx.emit(f"{name} {ptx.address(place)}, {ptx.address(address)}, {width}{read};")
    return []


def _rows_fill_sectors(lw: NvidiaLowering, op: ttg.AsyncCopy) -> bool:
    """Whether rows start on 32-byte sectors. If not, passing L1 by would fetch each sector twice."""
    offsets = op.ptr.op.offset if isinstance(op.ptr.op, tt.AddPtr) else None
    # A launch tells no more than that a stride is a multiple of 16. Most such are multiples of 32 too.
    elements = min(SECTOR_BYTES // byte_size(op.buffer.type.element), 16)
    return offsets is None or max(lw.facts.divisibility(offsets)) >= elements


@rule(wt.Prefetch)
def prefetch(lw: NvidiaLowering, op: wt.Prefetch) -> None:
    """Once for each of a thread's vectors, as wide as a sector."""
    if op.by_rows and op.mask:
        _prefetch_rows(lw, op.ptr, op.mask)
        return
    layout, size = lw.layout(op.ptr.type), byte_size(op.ptr.type.scalar.pointee)
    masks = lw.regs(op.mask, layout) if op.mask else [None] * layout.registers
    runs = [min(run, SECTOR_BYTES // size) for run in lw.facts.contiguity(op.ptr)][: layout.rank]
    inside = layout.element(run - 1 for run in runs)
    for element, address, mask in zip(gf2.span(layout.reg), lw.regs(op.ptr), masks, strict=True):
        if not element & inside and number(mask) != 0:
            ptx = Instruction(lw)
            ptx.emit(f"{ptx.guard(mask)}prefetch.global.L2 {ptx.address(address)};")


def _prefetch_rows(lw: NvidiaLowering, rows: Value, counts: Value) -> None:
    """The last thread of each row asks for the vectors that lie wholly inside it."""
    code, layout = lw.code, rows.type.layout
    along, size = layout.shape[-1] - 1, byte_size(rows.type.scalar.pointee)
    place = lw.thread_index([basis & along for basis in layout.thread])

    def fetch(address: Value, length: Value) -> None:
        ptx = Instruction(lw)
        ptx.emit(f"cp.async.bulk.prefetch.L2.global [{ptx.inputs(address)}], {ptx.inputs(length)};")

    def fetch_rows() -> None:
        held = zip(gf2.span(layout.reg), lw.regs(rows), lw.regs(counts, layout), strict=True)
        for _, row, count in (each for each in held if not each[0] & along):
            head = code.and_(code.mul(code.resize(code.cast("ptrtoint", row, i64), i32), -1), 15)
            length = code.and_(code.sub(code.mul(count, size), head), -16)
            code.when(code.icmp("sgt", length, 0), partial(fetch, code.gep(row, head), length))

    code.when(code.icmp("eq", place, gf2.support(layout.thread) & along), fetch_rows)


@rule(wt.RowMapOrigin)
def row_map_origin(lw: NvidiaLowering, op: wt.RowMapOrigin) -> list[Value]:
    variable = lw.code.shared(llvm.AddressOf, ROW_MAP_ORIGIN, ROW_MAP_ORIGIN_BYTES, type=Address(1))
    return [lw.code.cast("ptrtoint", variable, i64)]


@rule(wt.ClaimMaps)
def claim_maps(lw: NvidiaLowering, op: wt.ClaimMaps) -> list[Value]:
    """The module has a room for each block that can be resident, from whichever launches and streams.

    A block tries its own SM's first. It cannot just take one of those, since preemption may move it.
    """
    code, size = lw.code, op.count * _MAP_BYTES
    per_unit = lw.chip.resident_blocks(lw.num_warps, 0, lw.shared_bytes)
    rooms = _MOST_UNITS * per_unit
    pool = code.shared(llvm.AddressOf, "row_map_rooms", rooms * size + 128, type=Address(1))
    first = code.and_(code.add(code.cast("ptrtoint", pool, i64), 127), -128)

    def claim() -> list[Value]:
        ptx = Instruction(lw)
        room, start = ptx.results([i64]), ptx.inputs(first)
        found = ptx.emit(
            "{ .reg .pred taken; .reg .b32 n, old; .reg .b64 at;"
            f" mov.u32 n, %smid; mul.lo.u32 n, n, {per_unit};"
            f" again: rem.u32 n, n, {rooms}; mad.wide.u32 at, n, {size}, {start}; add.u32 n, n, 1;"
            f" atom.acquire.gpu.global.exch.b32 old, [at+{_LOCK}], 1; setp.ne.u32 taken, old, 0;"
            f" @taken bra again; mov.b64 {room}, at; }}"
        )
        for n in range(op.count):  # TMA may still have them as they were for an earlier block
            _acquire_map(lw, code.add(found[0], n * _MAP_BYTES))
        return found

    nothing = [code.constant(0, i64)]
    room = code.when(
        code.icmp("eq", lw.uniform_warp_id(), 0), lambda: code.when(_elect(lw), claim, nothing), nothing
    )
    lw.warp_barrier()  # or ptxas takes the lanes for diverged from here on, and uses no uniform registers
    return room


@rule(wt.ReleaseMaps)
def release_maps(lw: NvidiaLowering, op: wt.ReleaseMaps) -> None:
    def release() -> None:
        ptx = Instruction(lw)
        lw.plain(_AWAIT_STORES)
        ptx.emit(f"st.release.gpu.global.b32 [{ptx.inputs(lw.scalar(op.room))}+{_LOCK}], 0;")

    _by_one_thread(lw, release)


@rule(wt.Restride)
def restride(lw: NvidiaLowering, op: wt.Restride) -> list[Value]:
    """A room keeps its maps from block to block, and notes their strides, so they are seldom written."""
    code, stride = lw.code, lw.scalar(op.row_bytes)
    place, key = code.add(lw.scalar(op.room), op.number * _MAP_BYTES), code.add(stride, 1)

    def write() -> None:
        ptx = Instruction(lw)
        to, source = ptx.inputs(place), ptx.inputs(lw.scalar(op.desc))
        moves = [
            f"ld.v2.b64 {{x, y}}, [{source}+{n}]; st.global.v2.b64 [{to}+{n}], {{x, y}};"
            for n in range(0, 128, 16)
        ]
        ptx.emit(
            f"{_AWAIT_STORES} {{ .reg .b64 x, y; {' '.join(moves)} }}"
            f" st.global.b64 [{to}+{_KEY}], {ptx.inputs(key)};"
            f" tensormap.replace.tile.global_stride.global.b1024.b64 [{to}], 0, {ptx.inputs(stride)};"
            " fence.proxy.tensormap::generic.release.gpu;"
        )
        _acquire_map(lw, place)

    def update() -> None:
        ptx = Instruction(lw)
        (known,) = ptx.emit(f"ld.global.b64 {ptx.results([i64])}, [{ptx.inputs(place)}+{_KEY}];")
        code.when(code.icmp("ne", known, key), write)

    _by_one_thread(lw, update)
    return [code.cast("inttoptr", place, Address(0))]


def _acquire_map(lw: NvidiaLowering, place: Value) -> None:
    ptx = Instruction(lw)
    ptx.emit(f"fence.proxy.tensormap::generic.acquire.gpu [{ptx.inputs(place)}], 128;")


@rule(ttng.FenceAsync)
def fence(lw: NvidiaLowering, op: ttng.FenceAsync) -> None:
    lw.plain("fence.proxy.async.global;")


@rule(ttg.AsyncCommit)
def commit(lw: NvidiaLowering, op: ttg.AsyncCommit) -> list[Value]:
    lw.plain("cp.async.commit_group;")
    return []


@rule(ttg.AsyncWait)
def wait(lw: NvidiaLowering, op: ttg.AsyncWait) -> list[Value]:
    lw.plain(f"cp.async.wait_group {op.num};")
    return []


def _by_one_thread(lw: NvidiaLowering, emit: Callable[[], object]) -> None:
    """Always the same thread. Unlike a test of its number, `elect` tells ptxas that one lane runs this."""
    if lw.in_producer:
        emit()
        return
    code = lw.code
    code.when(code.icmp("eq", lw.uniform_warp_id(), 0), lambda: code.when(_elect(lw), emit))


def _elect(lw: NvidiaLowering) -> Value:
    return lw.code.asm("elect.sync _|$0, -1;", "=b", [], [i1])[0]


def _at_address(lw: NvidiaLowering, text: str, place: Value, mask: Value | None = None) -> None:
    ptx = Instruction(lw)
    ptx.emit(ptx.guard(mask) + text.format(ptx.address(lw.scalar(place))))


def _is_first_thread(lw: NvidiaLowering) -> Value | None:
    return None if lw.in_producer else lw.code.icmp("eq", lw.thread_id(), 0)


@rule(ttng.PrefetchDescriptor)
def prefetch_descriptor(lw: NvidiaLowering, op: ttng.PrefetchDescriptor) -> None:
    _by_one_thread(lw, lambda: _at_address(lw, "prefetch.tensormap {};", op.desc))


@rule(ttng.InitBarrier)
def init_barrier(lw: NvidiaLowering, op: ttng.InitBarrier) -> None:
    _at_address(lw, f"mbarrier.init.shared.b64 {{}}, {op.count};", op.barrier, _is_first_thread(lw))


@rule(ttng.InvalBarrier)
def invalidate_barrier(lw: NvidiaLowering, op: ttng.InvalBarrier) -> None:
    _at_address(lw, "mbarrier.inval.shared.b64 {};", op.barrier, _is_first_thread(lw))


@rule(ttng.BarrierExpect)
def expect(lw: NvidiaLowering, op: ttng.BarrierExpect) -> None:
    text = f"mbarrier.arrive.expect_tx.shared.b64 _, {{}}, {op.size};"
    _at_address(lw, text, op.barrier, _is_first_thread(lw))


@rule(ttng.ArriveBarrier)
def arrive(lw: NvidiaLowering, op: ttng.ArriveBarrier) -> None:
    _at_address(lw, "mbarrier.arrive.shared.b64 _, {};", op.barrier, lw.code.icmp("eq", lw.lane_id(), 0))


@rule(ttng.WaitBarrier)
def wait_barrier(lw: NvidiaLowering, op: ttng.WaitBarrier) -> None:
    ptx = Instruction(lw)
    operands = f"{ptx.address(lw.scalar(op.barrier))}, {ptx.inputs(lw.scalar(op.phase))}"
    attempt = f"mbarrier.try_wait.parity.shared.b64 over, {operands};"
    ptx.emit(f"{{ .reg .pred over; again: {attempt} @!over bra again; }}")


def _copy_boxes(lw: NvidiaLowering, op: Any, text: str, name: str = "cp") -> None:
    """One instruction for each box of the tile. The last of the indices go with the buffer's axes."""
    type, code = op.buffer.type, lw.code
    layout, box = type.encoding.layout(type.shape), type.encoding.box(type.shape)
    for corner in product(*(range(0, extent, step) for extent, step in zip(type.shape, box, strict=True))):
        offset = layout.offset(layout.element(corner)) * byte_size(type.element)
        starts = [*(corner if type.encoding.transposed else corner[::-1]), 0, 0]
        indices = [
            code.add(lw.scalar(index), start) for index, start in zip(op.indices[::-1], starts, strict=False)
        ]
        ptx = Instruction(lw)
        tensor = f"[{ptx.inputs(lw.scalar(op.desc))}, {{{ptx.inputs(*indices)}}}]"
        place = ptx.address(code.gep(lw.scalar(op.buffer), offset))
        barrier = ptx.address(lw.scalar(op.barrier)) if isinstance(op, ttng.BulkLoad) else ""
        ptx.emit(
            f"{name}.async.bulk.tensor.{len(indices)}d."
            + text.format(place=place, tensor=tensor, barrier=barrier)
        )


@rule(ttng.BulkLoad)
def bulk_load(lw: NvidiaLowering, op: ttng.BulkLoad) -> None:
    text = "shared::cluster.global.mbarrier::complete_tx::bytes {place}, {tensor}, {barrier};"
    _by_one_thread(lw, lambda: _copy_boxes(lw, op, text))


@rule(ttng.BulkStore)
def bulk_store(lw: NvidiaLowering, op: ttng.BulkStore) -> None:
    name, kind = ("cp.reduce", f".{op.kind}.tile") if op.kind else ("cp", "")
    text = f"global.shared::cta{kind}.bulk_group {{tensor}}, {{place}};"
    _by_one_thread(lw, lambda: _copy_boxes(lw, op, text, name))
    lw.plain("cp.async.bulk.commit_group;")


@rule(ttng.BulkStoreWait)
def bulk_store_wait(lw: NvidiaLowering, op: ttng.BulkStoreWait) -> None:
    lw.plain(f"cp.async.bulk.wait_group{'.read' if op.buffers else ''} 0;")


@rule(wt.Producer)
def start_producer(lw: NvidiaLowering, op: wt.Producer) -> None:
    """The producer's warpgroup gives most of its registers to the others."""
    code, threads = lw.code, 32 * lw.num_warps
    at_start = _whole_registers(_CORE_REGISTERS // (op.blocks_per_core * (threads + _WARP_GROUP)))
    kept = 40 if op.blocks_per_core == 1 else 24  # by each of the producer's threads
    raised = _whole_registers(at_start + (at_start - kept) * _WARP_GROUP // threads)
    lw.register_limit = at_start if at_start < 256 else None  # with 256, every thread has all it can use
    (thread,) = code.asm("mov.u32 $0, %tid.x;", "=r", [], [i32])  # the usual id is known to be a consumer's
    warp = lw.shuffle_word("idx", code.lshr(thread, 5), 0)

    def run() -> None:
        lw.in_producer = True
        lw.run(op.body.ops[:-1])
        lw.in_producer = False

    def produce() -> None:
        if lw.register_limit:
            lw.plain(f"setmaxnreg.dec.sync.aligned.u32 {kept};")
        code.when(code.icmp("eq", warp, lw.num_warps), lambda: code.when(_elect(lw), run))
        lw.plain("exit;")

    code.when(code.icmp("uge", warp, lw.num_warps), produce)
    if lw.register_limit:
        lw.plain(f"setmaxnreg.inc.sync.aligned.u32 {raised};")
    lw.producer_threads = _WARP_GROUP


def _whole_registers(count: int) -> int:
    """A thread's registers are given out eight at a time."""
    return count // 8 * 8
