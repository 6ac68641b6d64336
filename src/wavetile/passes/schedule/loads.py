"""Which of a loop's loads can start ahead of their iteration.

To the scheduler, a branch that only chooses between loads is one load. Authors write that to mask only the
last step, and `add_fast_path` does too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from wavetile.analysis import Facts
from wavetile.analysis.aliases import orders_every_load, orders_loads, unwritten
from wavetile.ir import Builder, Op, Value
from wavetile.ir.dialects import arith, scf, tt, ttg, wt
from wavetile.ir.types import Float, Int
from wavetile.passes.context import Context

from .address_slice import INDEX_BYTES, AddressSlice, Mapping, thread_bytes


def has_dots(loop: scf.For) -> bool:
    return any(isinstance(op, tt.Dot | tt.DotScaled) for op in loop.body.ops)


def stages_of(loop: Op, context: Context) -> int:
    """The stages that were asked for."""
    asked = loop.attrs.get("tt.num_stages", context.options.num_stages)
    return context.chip.default_stages if asked is None else asked


def nested_ops(function: tt.Func) -> set[Op]:
    """Those that lie inside a loop."""
    loops = [op for op in function.walk() if isinstance(op, scf.For | scf.While)]
    return {op for loop in loops for block in loop.blocks for op in block.walk()}


def has_rotated_loads(loop: scf.For) -> bool:
    return any(isinstance(op, wt.RotatedLoad) for op in loop.body.ops)


def fills_zeros(load: Any) -> bool:
    """Whether masked elements become +0, which is all that a copy to shared memory can give them."""
    return load.other is None or repr(arith.constant_of(load.other)) in ("0", "0.0")


def is_shared(load: Op) -> bool:
    """Whether several threads get the same element."""
    tile = load.result.type
    return not tile.shape or bool(tile.layout.copy_mask())


def _source(value: Value) -> Op | None:
    return _source(value.op.src) if isinstance(value.op, ttg.ConvertLayout) else value.op


def _is_harmless(op: Op) -> bool:
    return op.pure or (op.is_load and not op.has_effects()) or (isinstance(op, wt.Report) and op.only_warn)


def alternatives(op: Op | None) -> list[Any]:
    """The loads, one of which gives `op` its result; none if it is not made so."""
    if not isinstance(op, scf.If):
        return [op] if op and op.is_load and not op.has_effects() else []
    found = []
    for block in op.blocks if len(op.results) == 1 else ():
        source = _source(block.terminator.values[0])
        is_plain = all(each is source or _is_harmless(each) for each in block.ops[:-1])
        loads = alternatives(source) if is_plain and source in block.ops else []
        if not loads or isinstance(source, tt.DescriptorLoad):
            return []
        found += loads
    return found


def reissue(b: Builder, op: Op, mapping: Mapping, issue: Callable[[Builder, Any, Any], None]) -> None:
    """Emit a copy of `op` without a result. `issue` takes each load, and its copy, which is not placed."""
    copy = op.clone(mapping)
    originals = dict(zip(alternatives(copy), alternatives(op), strict=True))

    def emit(b: Builder, op: Any) -> None:
        if op in originals:
            issue(b, originals[op], op)
            return
        for block in op.blocks:
            source = _source(block.terminator.values[0])
            inner = Builder(block.ops[: block.ops.index(source)], b.loc)
            emit(inner, source)
            block.ops = [*inner.ops, scf.Yield([])]
        op.results = []
        b.add(op)

    emit(b, copy)


class Loads:
    """The loads of a loop's body whose addresses can be known iterations ahead."""

    def __init__(self, loop: scf.For, facts: Facts, context: Context) -> None:
        self.loop, self.facts = loop, facts
        unreached = unwritten(loop, facts, context.apart)
        loads = [op for op in loop.body.ops if alternatives(op)]
        if context.options.binding_hints:
            loads = [op for op in loads if op.is_load and op.result.type.shape]
        # A rotated load waits for the ends of its rows, so only the cache can run ahead for it.
        rotated = [op for op in loads if any(isinstance(each, wt.RotatedLoad) for each in alternatives(op))]
        self.rotated = [op for op in rotated if AddressSlice(loop, [op]).can_run_early(())]
        loads = [op for op in loads if op not in rotated]
        self.slices: dict[Op, AddressSlice] = {}
        for load in loads:
            ahead, own = AddressSlice(loop, [load]), alternatives(load)
            is_known = ahead.can_run_early(unreached) and unreached.issuperset(_reads(load).difference(own))
            if is_known and (has_dots(loop) or _is_light(ahead)):
                self.slices[load] = ahead
        self.free = {load for load in self.slices if unreached.issuperset(_reads(load))}  # of every write
        indices = self.indices(self.slices)
        self.data = [
            load
            for load in self.slices
            if load not in indices and isinstance(load.result.type.scalar, Int | Float)
        ]

    def indices(self, loads: Iterable[Op]) -> set[Op]:
        """The loads that these need for their addresses."""
        return {op for load in loads for op in self.slices[load].ops if op in self.slices}

    def refusal(self) -> str:
        """Why none of them has moved."""
        if self.free.intersection(self.data):
            return "its tiles are too big"
        if has_rotated_loads(self.loop):
            return "a load of rotated rows waits for their ends"
        if not (ordering := list(filter(orders_loads, self.loop.body.walk()))):
            return "it has no load whose address is known an iteration ahead"
        fixed = [op for op in ordering if orders_every_load(op, self.facts)]
        op = (fixed or ordering)[0]
        where = f" on line {op.loc.line}" if op.loc else ""
        why = "" if fixed else ": what the loop writes may share a storage with what it reads"
        return f"its loads may not pass the {op.name.split('.')[-1].removeprefix('buffer_')}{where}{why}"


def _reads(op: Op) -> set[Op]:
    return {inner for inner in op.walk() if inner.reads}


def _is_light(ahead: AddressSlice) -> bool:
    """Whether a slice is address arithmetic, and not the loop's own work, which would then be done twice."""
    exchanges = any(isinstance(op, tt.Reduce | tt.Scan | ttg.ConvertLayout) for op in ahead.ops)
    return not exchanges and sum(map(thread_bytes, ahead.reads)) <= INDEX_BYTES
