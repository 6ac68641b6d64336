"""How tiles flow through a function, and which of them are *rematerialisable*.

A rematerialisable tile is a few steps of arithmetic on ranges, splats and constants: offsets, pointers,
masks. It needs no layout of its own, because any thread can compute any of its elements. That stays true
round a loop (`pointers += step`), and of a small load that is only ever broadcast, such as a bias.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass, field

from wavetile.analysis import Facts
from wavetile.analysis.checks import unchecked
from wavetile.ir import Block, Op, Value
from wavetile.ir.dialects import arith, scf, tt, ttg
from wavetile.ir.types import Float, Tile
from wavetile.layout import DotOperand, Encoding

LONGEST_CHAIN = 64  # of steps that are worth computing twice
FLOAT_STEPS = 16  # what an op on floats counts as
SMALL_LOAD = 4  # elements for each thread of the block
MOST_PACKED = 16  # values in one element

_SOURCES = (arith.Constant, tt.MakeRange, tt.Splat)
_VIEWS = (tt.ExpandDims, tt.Reshape, tt.Trans, ttg.ConvertLayout)


@dataclass(eq=False, slots=True)
class Slot:
    """One value that a loop or a branch passes on. Whatever is sent arrives in each of `received`."""

    op: Op
    sent: list[Value]
    received: list[Value]


@dataclass(slots=True)
class Flow:
    slots: dict[Value, Slot] = field(default_factory=dict)  # by each value received
    senders: dict[Op, list[Slot]] = field(default_factory=dict)  # loops and terminators, with a slot a value
    loops: dict[Value | Op, int] = field(default_factory=dict)  # how many surround each op and value
    rematerializable: set[Value] = field(default_factory=set)
    made_in: dict[Value, Encoding] = field(default_factory=dict)  # of those: what any other is converted from
    pinned: Set[Value] = frozenset()  # these are never rematerialisable

    def free(self, values: Iterable[Value]) -> list[Value]:
        return [value for value in tiles(values) if value not in self.pinned]


def tiles(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if isinstance(value.type, Tile)]


def is_stepwise(op: Op | None) -> bool:
    """Whether each element of its results needs only what the same thread can hold."""
    if isinstance(op, tt.InlineAsm):
        return op.is_pure
    return op is not None and (_computes(op) or isinstance(op, (*_SOURCES, tt.View, tt.Join)))


def packed_loads(tile: Value) -> list[Op]:
    """The loads that `tile` is unpacked from, if it is made of nothing else and they are smaller than it."""
    loads, found = [], [tile]
    for value in found:  # which grows on the way
        if value.op and value.op.is_load:
            loads.append(value.op)
        elif is_stepwise(value.op):
            found += [operand for operand in dict.fromkeys(tiles(value.op.operands)) if operand not in found]
        else:
            return []
    sizes = [load.result.type.nbytes for load in loads]
    is_large = max((load.result.type.size for load in loads), default=0) * MOST_PACKED >= tile.type.size
    return loads if is_large and sum(sizes) < tile.type.nbytes else []


def lies_across(operand: Value, k_axis: int, facts: Facts) -> bool:
    """Whether `wgmma` could not read an operand as it is loaded. Only 16-bit elements can be transposed."""
    is_turned = isinstance(operand.op, tt.Trans)
    load = operand.op.src.op if is_turned else operand.op
    if not isinstance(load, tt.Load) or operand.type.rank != 2 or operand.type.element.bits == 16:
        return False
    return (facts.order(load.ptr)[0] == k_axis) == is_turned


def operand_conversions(function: tt.Func) -> list[ttg.ConvertLayout]:
    """The conversions to a dot's operand, and those of loaded tiles that are unpacked into one."""
    ops = list(function.walk())
    feeding = {value for op in ops if isinstance(op, tt.Dot) for value in (op.a, op.b)}
    for op in reversed(ops):
        if (
            is_stepwise(op)
            and not isinstance(op, ttg.ConvertLayout | tt.Broadcast)
            and feeding & {*op.results}
        ):
            feeding.update(op.operands)
    conversions = [op for op in ops if isinstance(op, ttg.ConvertLayout)]
    packed = {op for op in conversions if op.result in feeding and op.src.op and op.src.op.is_load}
    return [op for op in conversions if op in packed or isinstance(op.result.type.encoding, DotOperand)]


def follow(function: tt.Func) -> Flow:
    """The loops and branches of `function`, with nothing marked as rematerialisable."""
    flow = Flow()
    _enter(flow, function.body, 0)
    return flow


def trace(
    function: tt.Func, threads: int, convertible: Iterable[Value] = (), pinned: Set[Value] = frozenset()
) -> Flow:
    """Follow the tiles of `function`. What is made of those in `convertible` may be rematerialisable."""
    flow = follow(function)
    flow.pinned = pinned
    ops = list(function.body.walk())
    used_whole = _used_whole(unchecked(function))

    # Start from all that could be recomputed, then strike out whatever is made from something that can't.
    steps: dict[Value, int] = {}
    made_from: dict[Value, list[Value]] = defaultdict(list)
    for value, slot in flow.slots.items():
        if flow.free([value]) and not isinstance(value.type.element, Float):
            steps[value] = 0
            for sent in slot.sent:
                made_from[sent].append(value)
    for op in ops:
        if len(op.results) != 1 or not flow.free(op.results):
            continue
        small = op.result.type.size <= SMALL_LOAD * threads and op.result not in used_whole
        if isinstance(op, (*_SOURCES, *_VIEWS, tt.Broadcast)) or _computes(op) or (small and _reloads(op)):
            operands = tiles(op.operands)
            length = max((steps.get(operand, 0) for operand in operands), default=0) + _steps(op)
            if length <= LONGEST_CHAIN:
                steps[op.result] = length
                for operand in operands:
                    made_from[operand].append(op.result)
    flow.rematerializable = set(steps)
    spared = set(convertible)
    struck = [value for value in made_from if value not in steps]
    while struck:
        if (source := struck.pop()) not in spared:
            struck += [value for value in made_from[source] if value in flow.rematerializable]
            flow.rematerializable.difference_update(made_from[source])
    return flow


def _enter(flow: Flow, block: Block, loops: int) -> None:
    flow.loops.update(dict.fromkeys(block.args, loops))
    for op in block.ops:
        flow.loops.update(dict.fromkeys([op, *op.results], loops))
        if isinstance(op, scf.For | scf.If | scf.While):
            _connect(flow, op)
            for inner in op.blocks:
                _enter(flow, inner, loops + (not isinstance(op, scf.If)))


def _connect(flow: Flow, op: scf.For | scf.If | scf.While) -> None:
    for senders, receivers in scf.channels(op):
        sent = zip(*(getattr(sender, scf.sent_field(sender)) for sender in senders), strict=True)
        received = zip(*receivers, strict=True)
        slots = [Slot(op, list(ins), list(outs)) for ins, outs in zip(sent, received, strict=True)]
        flow.senders.update(dict.fromkeys(senders, slots))
        flow.slots.update({value: slot for slot in slots for value in slot.received})


def _used_whole(ops: list[Op]) -> set[Value]:
    """The values that lead, at their own size, to anything but a broadcast."""
    whole: set[Value] = set()
    for op in reversed(ops):
        if isinstance(op, _VIEWS) or _computes(op) or _reloads(op):
            needs_whole = not whole.isdisjoint(op.results)
        else:
            needs_whole = not isinstance(op, tt.Broadcast)
        if needs_whole:
            whole.update(op.operands)
    return whole


def _computes(op: Op) -> bool:
    return op.pure and op.elementwise


def _reloads(op: Op) -> bool:
    return isinstance(op, tt.Load) and not op.is_volatile


def _steps(op: Op) -> int:
    return FLOAT_STEPS if _computes(op) and isinstance(op.result.type.element, Float) else 1
