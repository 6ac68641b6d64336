"""The sanitiser's memory: who last touched each place, and whether this access is ordered after theirs.

**Between waves, in LDS.** A wave numbers its memory operations. At a barrier it *publishes* those that it has
waited for. An access by another wave is ordered before this one only if it is published, so a race is found
whichever wave happens to run first, and a barrier without its `s_waitcnt` orders nothing.

**Between programs, in global memory.** A clock ticks at each atomic write. A program that reads an atomic
*acquires* the time of the last write there. Another program's access is ordered before this one if that
program has made an atomic write since, and this one has acquired a time at least as late. That admits every
real ordering, and a few that are not.

Storing the value that is already there races with nothing.
"""

from __future__ import annotations

import ctypes
import enum
from ctypes import Structure, c_uint8, c_uint32

from .lanes import BOOL, LANES, U8, U32, U64, Value, maximum, minimum, select
from .state import Array, Machine, Queue, Status, View, Wave
from .transfers import active_lanes, spans_of_lanes


class Access(enum.Flag):
    READS = enum.auto()
    WRITES = enum.auto()
    SYNCHRONISES = enum.auto()  # atomic or volatile
    BLIND = enum.auto()  # an atomic whose result is not used: it tells its program nothing
    WIDENED = enum.auto()  # a dword that may stand for a narrower atomic inside it


def _stored_byte(m: Machine, lane: Value, index: Value) -> Value:
    return (m.wave.data[lane + index // 4 * LANES] >> index * 8).to(U8)


def _copy(layout: type[Structure], source: View, destination: View) -> None:
    destination.address.store(source.address.load(U32, ctypes.sizeof(layout) // 4))


class LdsTouch(Structure):
    """One access to a byte of LDS. A byte has three: its last write, and the last reads of two waves."""

    _fields_ = (
        ("number", c_uint32),  # in its wave's queue; 0 if there has been none
        ("site", c_uint32),
        ("wave", c_uint8),
        ("queue", c_uint8),
        ("atomic", c_uint8),
        ("authors", c_uint32),  # a bit for each wave that has stored this very value
    )


LDS_HISTORY_BYTES = 3 * ctypes.sizeof(LdsTouch)  # for each byte


def watch_lds(m: Machine, access: Access, queue: Queue) -> None:
    slot, wave = m.slot, m.wave
    lds, history, waves, wave_bytes = slot.lds, slot.lds_history, slot.waves, m.launch.wave_bytes
    me, number, site = wave.index.to(U8), wave.issued[queue], m.operand(0)
    my_bit, atomic = 1 << wave.index.to(U32), Access.SYNCHRONISES in access

    def record(touch: View) -> None:
        touch.number, touch.site, touch.wave, touch.queue, touch.atomic = number, site, me, queue, atomic

    def expect_ordered(touch: View, wrote: bool, lane: Value, offset: Value, excused: Value) -> None:
        published = View(Wave, waves + touch.wave.to(U64) * wave_bytes).published[touch.queue]
        races = (touch.number > published) & (touch.wave != me) & ~excused
        m.fault_if(races, Status.LDS_RACE, lane, offset, touch.site, touch.wave, wrote)

    never = m.constant(BOOL, 0)
    for lane, address, length in active_lanes(m):
        for index in m.range(length):
            offset = address - lds + index
            write, *reads = (View(LdsTouch, history, 3 * offset + n) for n in range(3))
            both_atomic = write.atomic != 0 if atomic else never
            in_flight = (write.wave == me) & (write.queue != queue) & (write.number > wave.done[write.queue])
            in_flight &= write.queue == Queue.VECTOR
            if Access.READS in access:
                m.fault_if(write.number == 0, Status.UNSET_LDS, lane, offset)
                m.fault_if(in_flight, Status.LDS_TOO_SOON, lane, offset, write.site)
                expect_ordered(write, True, lane, offset, both_atomic | (write.authors & my_bit != 0))
            if Access.WRITES not in access:
                with m.when(reads[0].wave != me):
                    _copy(LdsTouch, reads[0], reads[1])
                record(reads[0])
                continue
            same = (
                never
                if atomic
                else (write.number != 0) & ((address + index).load(U8) == _stored_byte(m, lane, index))
            )
            with m.when(same & (queue == Queue.LDS)):
                write.authors |= my_bit
            with m.when(~same):
                m.fault_if(in_flight, Status.LDS_TOO_SOON, lane, offset, write.site)
                expect_ordered(write, True, lane, offset, both_atomic)
                for read in reads:
                    expect_ordered(read, False, lane, offset, never)
                record(write)
                write.authors = 0 if atomic else my_bit


class Touch(Structure):
    """One access to a dword of global memory. A dword has two: a write and a read."""

    _fields_ = (
        ("group", c_uint32),
        ("time", c_uint32),
        ("site", c_uint32),
        ("bytes", c_uint8),  # a bit for each byte touched
        ("atomic", c_uint8),
        ("wrote", c_uint8),
        ("changed", c_uint8),
    )


def watch_global(m: Machine, access: Access, lanes: int) -> None:
    """Also checks bounds, since it must find each lane's span anyway."""
    slot, launch = m.slot, m.launch
    me, site, released = slot.group.to(U32), m.operand(0), Array(launch.released, U32)
    writes, atomic = Access.WRITES in access, Access.SYNCHRONISES in access
    if writes and atomic:
        launch.clock += 1
        released[me] = launch.clock
    # Any other access falls between this tick of the clock and the next.
    now = launch.clock + (0 if writes and atomic else 1)

    def unordered(touch: View) -> Value:
        ordered = (touch.time <= slot.acquired) & (touch.time <= released[touch.group])
        return (touch.bytes != 0) & (touch.group != me) & ~ordered

    def record(touch: View, bytes: Value, changed: Value) -> None:
        mine = (touch.group == me) & (touch.time == now) & (touch.bytes != 0)
        touch.changed = changed | mine & (touch.changed != 0)
        touch.bytes = bytes | select(mine, touch.bytes, 0)
        touch.group, touch.time, touch.site, touch.atomic, touch.wrote = me, now, site, atomic, writes

    for lane, address, length, span in spans_of_lanes(m, writes, Access.WIDENED in access, lanes):
        with m.when(span.writes != 0):
            first, end = address >> 2, address + length
            for index in m.range((end + 3 >> 2) - first):
                start = first + index << 2
                low, high = maximum(address, start), minimum(end, start + 4)
                bytes = ((1 << high - low) - 1 << low - start).to(U8)
                cell = first + index - (span.start >> 2)
                write, read = View(Touch, span.writes, cell), View(Touch, span.reads, cell)
                changed = m.variable(m.constant(BOOL, Access.READS in access))
                if writes and Access.READS not in access:
                    for byte in m.range(high - low):
                        stored = _stored_byte(m, lane, low - address + byte)
                        changed.set(changed.get() | ((low + byte).load(U8) != stored))
                if atomic and Access.READS in access and Access.BLIND not in access:
                    with m.when(write.atomic != 0):
                        slot.acquired = maximum(slot.acquired, write.time)
                for touch in (write, read) if writes else (write,):
                    with m.when(touch.bytes & bytes != 0):
                        races = unordered(touch) & (changed.get() if writes else touch.changed != 0)
                        if atomic:
                            races &= touch.atomic == 0
                        m.fault_if(races, Status.GLOBAL_RACE, lane, low, touch.site, touch.group, touch.wrote)
                if writes and atomic:
                    # A plain store is kept among the reads, where the atomics of other programs will meet it.
                    with m.when((write.bytes != 0) & (write.atomic == 0)):
                        _copy(Touch, write, read)
                if writes:
                    record(write, bytes, changed.get())
                else:
                    # Keep another program's read rather than ours: our own writes cannot race with us.
                    with m.when(~unordered(read)):
                        record(read, bytes, changed.get())
