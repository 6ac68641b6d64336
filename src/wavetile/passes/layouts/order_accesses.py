"""Keeping a program's accesses to global memory in the order that its author could rely on.

    store(row + arange(0, 32), 0)        one warp did both as written. If the programs are packed, and
    store(row + label, 1)                the two layouts give a program to different warps, they must meet.

`analysis.memory_order` says which pairs count. A walk keeps the accesses since the last barrier, and holds
each new one against them. Lanes of one warp need no instruction to stay in order, but the assembler has to be
told, or it would swap a load and a store whose addresses differ in each thread.

Any two arguments may share storage. Where the warps are the author's, pairs from two arguments have the
order that they would have had anyway, so only those from one are looked at.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from wavetile.analysis.memory_order import as_written
from wavetile.analysis.scratch import scratch_bytes
from wavetile.ir import Block, Module, Op, Value
from wavetile.ir.dialects import gpu, scf, tt, ttg, wt
from wavetile.ir.rewrite import blocks_in, users
from wavetile.ir.types import Tile, Type
from wavetile.layout import Layout, gf2
from wavetile.layout.conversion import plan_shuffle
from wavetile.passes.context import Context
from wavetile.passes.schedule.loads import has_dots, stages_of
from wavetile.passes.schedule.stage_operands import behind_views

from .tile_flow import operand_conversions

NOTHING, WARP, BLOCK = range(3)  # who has to meet
_EXCHANGES = (tt.Reduce, tt.Scan, tt.Gather, tt.Histogram)


class Touch(NamedTuple):
    kind: str  # "read", "write", or an atomic that commutes with its like
    tensors: int
    in_one_warp: int  # as written
    layout: Layout | None  # None: TMA does it
    home: tuple[int, ...] | None  # which warp does it for each program, if a single one does
    has_met: bool = False  # the author's warps have met since
    is_fenced: bool = False  # the lanes of each of ours have


# The touches since the last barrier: all under `_ANY`, and again under their `pointers` and `loops`.
Pending = dict[tuple[int, int], frozenset[Touch]]
_ANY = (0, 0)


def warps_meet(op: Op) -> bool:
    """Whether the author could count on a barrier there."""
    return isinstance(op, _EXCHANGES) and not (isinstance(op, tt.Gather) and op.slow_path)


def record_order(module: Module, context: Context) -> None:
    """Note who does each access as written, before any pass changes the warps."""
    context.written_warps = module.num_warps
    for op, access in as_written(module).items():
        op.written = access
    for loop in (op for op in module.kernel.walk() if isinstance(op, scf.For) and has_dots(op)):
        ops: list[Any] = list(loop.body.walk())
        writes = [op.written for op in ops if isinstance(op, tt.Access) and op.writes and op.written]
        meets = any(map(warps_meet, ops)) or any(each.in_one_warp for each in writes)
        loop.is_unordered = bool(writes) and not meets and stages_of(loop, context) > 1


def order_accesses(module: Module, context: Context) -> None:
    function = module.kernel
    accesses: dict[Any, tt.Written] = {
        op: op.written for op in function.walk() if isinstance(op, tt.Access) and op.written
    }
    for op, access in accesses.items():
        op.written = None
        if module.is_stacked:
            op.packed = access.is_packed
    _Orderer(module, context, accesses).walk(function.body, {}, 0, True)
    _drop_last_acquire(function.body)


def _drop_last_acquire(block: Block) -> None:
    """With nothing after it to keep in order, it would only hold up the block until memory has answered."""
    match next((op for op in reversed(block.ops[:-1]) if not op.pure), None):
        case scf.If() as branch:
            for side in branch.blocks:
                _drop_last_acquire(side)
        case tt.AtomicRMW(sem="acq_rel") as atomic if atomic.ptr.type.shape:
            atomic.sem = "release"


class _Orderer:
    def __init__(self, module: Module, context: Context, accesses: dict[Op, tt.Written]) -> None:
        self.context = context
        self.is_redealt = module.is_retiled or module.num_warps != context.written_warps
        self.scalar = Layout((), (), [0] * gf2.log2(module.warp_size), [0] * gf2.log2(module.num_warps))
        self.lasting = _lasting_conversions(module.kernel)
        self.used_by = users(module.kernel) if any(isinstance(op, tt.AtomicRMW) for op in accesses) else {}
        stored = gf2.support(access.tensors for op, access in accesses.items() if not op.reads)
        self.accesses = {
            op: each for op, each in accesses.items() if self.is_redealt or each.tensors & stored
        }
        self.touches = {op: self.touch(op, access) for op, access in self.accesses.items()}

    def touch(self, op: Any, access: tt.Written) -> Touch:
        commutes = isinstance(op, tt.AtomicRMW) and op.kind != "exch" and not self.used_by[op.result]
        kind = "read" if op.reads else op.kind if commutes else "write"
        if not isinstance(op, tt.PointerAccess):
            return Touch(kind, access.tensors, access.in_one_warp, None, None)
        layout = op.ptr.type.layout if isinstance(op.ptr.type, Tile) else self.scalar
        each = layout.elements // (layout.shape[0] if access.is_packed else 1)  # elements of one program
        warps = gf2.support(layout.warp)
        is_whole = not warps % each and not warps & gf2.support(layout.reg + layout.lane)
        home = tuple(basis // each for basis in layout.warp)
        has_home = is_whole and not (op.reads and _has_warp_copies(layout))
        return Touch(kind, access.tensors, access.in_one_warp, layout, home if has_home else None)

    def walk(self, block: Block, pending: Pending, loops: int, places: bool) -> Pending:
        """What is pending at the end of `block`. Unless it `places` barriers, the walk changes nothing."""
        ops = []
        for op in block.ops:
            if getattr(op, "sem", None) in ("release", "acq_rel"):  # the lowering puts a barrier before it
                pending = {}
            if isinstance(op, scf.For | scf.While):  # to meet once before a loop is better than in it
                for inner in op.walk():
                    pending = _having_met(pending, inner)
            if places and pending and (scope := max(self.needs(op, pending), default=NOTHING)):
                ops.append(self.meeting(op, scope))
                pending = {} if scope == BLOCK else _marked(pending, is_fenced=True)
            ops.append(op)
            pending = self.after(op, pending, loops, places)
        block.ops = ops
        return pending

    def after(self, op: Op, pending: Pending, loops: int, places: bool) -> Pending:
        if isinstance(op, scf.If):
            ends = [self.walk(block, pending, loops, places) for block in op.blocks]
            return _merged(*ends, {} if op.otherwise else pending)
        if isinstance(op, scf.For | scf.While):
            if places:
                last = self.after(op, pending, loops, False)
                pending = {key: touches for key, touches in last.items() if key[1] <= loops}
            ends = [pending]
            for block in op.blocks:
                ends.append(self.walk(block, ends[-1], loops + 1, places))
            return _merged(*ends)
        if getattr(op, "sem", None) in ("acquire", "acq_rel") or (pending and self.is_barrier(op)):
            return {}
        if access := self.accesses.get(op):
            keys = [_ANY, (access.pointers, access.loops)] if access.pointers else [_ANY]
            return pending | {key: pending.get(key, frozenset()) | {self.touches[op]} for key in keys}
        return _having_met(pending, op)

    def is_barrier(self, op: Op) -> bool:
        may_wait = op in self.lasting or isinstance(op, _EXCHANGES)
        return isinstance(op, gpu.Barrier) or (may_wait and scratch_bytes(op, self.context.target.banks) > 0)

    def needs(self, op: Op, pending: Pending) -> Iterator[int]:
        if isinstance(op, scf.For | scf.While):
            for inner in filter(self.accesses.get, op.walk()):
                yield from self.needs(inner, pending)
        if access := self.accesses.get(op):
            for earlier in pending.get(_ANY, ()):
                yield self.need(earlier, self.touches[op], False)
            for earlier in pending.get((access.pointers, access.loops), ()) if access.pointers else ():
                yield self.need(earlier, self.touches[op], True)

    def need(self, earlier: Touch, later: Touch, same_pointers: bool) -> int:
        shares = earlier.tensors & later.tensors
        if earlier.kind == later.kind != "write" or not (shares or self.is_redealt):
            return NOTHING
        # The assembler cannot tell two arguments apart, so it keeps their accesses in order by itself.
        within_warp = WARP if shares and not earlier.is_fenced else NOTHING
        is_at_home = earlier.home is not None and earlier.home == later.home
        # Two writes that only timing kept in order are worth a barrier, once we have changed the timing.
        reads = "read" in (earlier.kind, later.kind)
        overwrites = self.is_redealt and shares and not reads
        if earlier.has_met or overwrites or (earlier.in_one_warp and later.in_one_warp):
            return within_warp if is_at_home else BLOCK
        a, b = earlier.layout, later.layout
        if not (a and b and a.shape == b.shape and (same_pointers or self.is_redealt)):
            return NOTHING
        # Of the threads that hold copies, all read but only one writes.
        if a.thread == b.thread and _same_warps(a, b) and not (reads and a.copy_mask()):
            return NOTHING
        return (
            within_warp
            if is_at_home or (_same_warps(a, b) and not (reads and _has_warp_copies(a)))
            else BLOCK
        )

    def meeting(self, op: Op, scope: int) -> Op:
        if scope == BLOCK:
            message = "a barrier keeps this behind the program's earlier accesses, which other warps may do"
            self.context.note("barrier", op.loc, message)
        return wt.Order(scope == BLOCK, loc=op.loc)


def _lasting_conversions(function: tt.Func) -> set[Op]:
    """Those that stay where they are, so that their barriers can be relied on.

    One that is repeated or invariant may yet be shared or hoisted. Beside dots, an operand or any loaded
    tile may get a buffer that is filled elsewhere. One within warps may yet be done by shuffles.
    """
    staged = {behind_views(op)[0] for op in operand_conversions(function)}
    first: dict[tuple[Value, Type], Op] = {}
    for block in blocks_in(function):
        for op in (op for op in block.ops if isinstance(op, ttg.ConvertLayout)):
            source = behind_views(op)[0]
            may_be_staged = source in staged or (staged and source.op and source.op.is_load)
            src, dst = op.src.type, op.result.type
            may_shuffle = plan_shuffle(src.layout.compact(), dst.layout.compact(), src.element.bits)
            if not may_be_staged and not may_shuffle and (op.src in block.args or op.src.op in block.ops):
                first.setdefault((op.src, op.result.type), op)
    return set(first.values())


def _same_warps(a: Layout, b: Layout) -> bool:
    return a.warp == b.warp and gf2.rank(a.reg + a.lane + b.reg + b.lane) == gf2.rank(a.reg + a.lane)


def _has_warp_copies(layout: Layout) -> bool:
    return layout.copy_mask() >> len(layout.lane) > 0


def _having_met(pending: Pending, op: Op) -> Pending:
    """A dot only waits for earlier loads: later ones may be pipelined past it, in Triton too."""
    if warps_meet(op):
        return _marked(pending, has_met=True)
    return _marked(pending, "read", has_met=True) if isinstance(op, tt.Dot) else pending


def _marked(pending: Pending, kind: str | None = None, **flags: Any) -> Pending:
    return {
        key: frozenset(touch._replace(**flags) if kind in (None, touch.kind) else touch for touch in touches)
        for key, touches in pending.items()
    }


def _merged(*all: Pending) -> Pending:
    keys = {key for each in all for key in each}
    return {key: frozenset().union(*(each.get(key, ()) for each in all)) for key in keys}
