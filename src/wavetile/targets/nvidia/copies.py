"""Asynchronous copies to and from shared memory: by each thread (`cp.async`), or by the copy engine (TMA)."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

from ...ir import Value
from ...ir.dialects import ttg, ttng
from ...ir.types import byte_size, i1
from ...layout import NvmmaShared, gf2
from ...lower import shared
from ...lower.memory import plan_access
from .lowering import Instruction, NvidiaLowering, rule

# Tensor cores and the copy engine see what a thread has written to shared memory only after this.
_PUBLISH = "fence.proxy.async.shared::cta;"


@rule(ttg.LocalAlloc)
def fill_buffer(lw: NvidiaLowering, op: ttg.LocalAlloc) -> None:
    shared.allocate(lw, op)
    if op.src and isinstance(op.result.type.encoding, NvmmaShared) and lw.has_async_readers:
        lw.plain(_PUBLISH)


@rule(ttg.AsyncCopy)
def copy(lw: NvidiaLowering, op: ttg.AsyncCopy) -> list[Value]:
    element, buffer = op.buffer.type.element, shared.buffer(lw, op.buffer)
    access = plan_access(lw, op, op.ptr, element, op.attrs.get("contiguity"))
    width, layout = access.width * byte_size(element), access.layout
    if width < 4:
        raise op.error(f"needs at least 4 adjacent bytes a thread, but has {width}")
    places = buffer.addresses(layout.thread, gf2.span(layout.reg)[:: access.width])
    owner = lw.is_owner(layout)
    for place, address, mask in zip(places, access.firsts(op.ptr), access.firsts(op.mask), strict=True):
        ptx = Instruction(lw)
        name = f"{ptx.guard(owner)}cp.async.{'cg' if width == 16 else 'ca'}.shared.global"
        read = f", {ptx.inputs(lw.code.select(mask, width, 0))}" if mask else ""  # the rest becomes zeros
        ptx.emit(f"{name} {ptx.address(place)}, {ptx.address(address)}, {width}{read};")
    return []


@rule(ttg.AsyncCommit)
def commit(lw: NvidiaLowering, op: ttg.AsyncCommit) -> list[Value]:
    lw.plain("cp.async.commit_group;")
    return []


@rule(ttg.AsyncWait)
def wait(lw: NvidiaLowering, op: ttg.AsyncWait) -> list[Value]:
    lw.plain(f"cp.async.wait_group {op.num};")
    if lw.has_async_readers:
        lw.plain(_PUBLISH)
    return []


def _leader(lw: NvidiaLowering) -> Value:
    """True in one thread of the block, always the same. ptxas knows that only one lane is elected."""
    (elected,) = lw.code.asm("elect.sync _|$0, -1;", "=b", [], [i1])
    return lw.code.and_(lw.code.icmp("eq", lw.uniform_warp_id(), 0), elected)


def _on_barrier(lw: NvidiaLowering, who: Value, text: str, barrier: Value) -> None:
    ptx = Instruction(lw)
    ptx.emit(ptx.guard(who) + text.format(ptx.address(lw.scalar(barrier))))


@rule(ttng.InitBarrier)
def init_barrier(lw: NvidiaLowering, op: ttng.InitBarrier) -> None:
    _on_barrier(lw, _leader(lw), f"mbarrier.init.shared.b64 {{}}, {op.count};", op.barrier)
    lw.plain(_PUBLISH)


@rule(ttng.InvalBarrier)
def invalidate_barrier(lw: NvidiaLowering, op: ttng.InvalBarrier) -> None:
    _on_barrier(lw, _leader(lw), "mbarrier.inval.shared.b64 {};", op.barrier)


@rule(ttng.BarrierExpect)
def expect(lw: NvidiaLowering, op: ttng.BarrierExpect) -> None:
    _on_barrier(lw, _leader(lw), f"mbarrier.arrive.expect_tx.shared.b64 _, {{}}, {op.size};", op.barrier)


@rule(ttng.ArriveBarrier)
def arrive(lw: NvidiaLowering, op: ttng.ArriveBarrier) -> None:
    _on_barrier(lw, lw.code.icmp("eq", lw.lane_id(), 0), "mbarrier.arrive.shared.b64 _, {};", op.barrier)


@rule(ttng.WaitBarrier)
def wait_barrier(lw: NvidiaLowering, op: ttng.WaitBarrier) -> None:
    ptx = Instruction(lw)
    operands = f"{ptx.address(lw.scalar(op.barrier))}, {ptx.inputs(lw.scalar(op.phase))}"
    attempt = f"mbarrier.try_wait.parity.shared.b64 over, {operands};"
    ptx.emit(f"{{ .reg .pred over; again: {attempt} @!over bra again; }}")


def _boxes(lw: NvidiaLowering, op: Any) -> Iterator[tuple[Instruction, str, str]]:
    """For each box of the tile: an instruction, its place in shared memory, and its place in the tensor."""
    type, code = op.buffer.type, lw.code
    layout, box = type.encoding.layout(type.shape), type.encoding.box(type.shape)
    for corner in product(*(range(0, extent, step) for extent, step in zip(type.shape, box, strict=True))):
        offset = layout.offset(layout.element(corner)) * byte_size(type.element)
        indices = [code.add(lw.scalar(index), start) for index, start in zip(op.indices, corner, strict=True)]
        ptx = Instruction(lw)
        tensor = f"[{ptx.inputs(lw.scalar(op.desc))}, {{{ptx.inputs(*reversed(indices))}}}]"
        yield ptx, ptx.address(code.gep(lw.scalar(op.buffer), offset)), tensor


@rule(ttng.BulkLoad)
def bulk_load(lw: NvidiaLowering, op: ttng.BulkLoad) -> None:
    name = f"cp.async.bulk.tensor.{len(op.indices)}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    leader = _leader(lw)
    for ptx, place, tensor in _boxes(lw, op):
        ptx.emit(f"{ptx.guard(leader)}{name} {place}, {tensor}, {ptx.address(lw.scalar(op.barrier))};")


@rule(ttng.BulkStore)
def bulk_store(lw: NvidiaLowering, op: ttng.BulkStore) -> None:
    name, leader = f"cp.async.bulk.tensor.{len(op.indices)}d.global.shared::cta.bulk_group", _leader(lw)
    for ptx, place, tensor in _boxes(lw, op):
        ptx.emit(f"{ptx.guard(leader)}{name} {tensor}, {place};")
    lw.plain("cp.async.bulk.commit_group;")


@rule(ttng.BulkStoreWait)
def bulk_store_wait(lw: NvidiaLowering, op: ttng.BulkStoreWait) -> None:
    lw.plain(f"cp.async.bulk.wait_group{'.read' if op.buffers else ''} 0;")
