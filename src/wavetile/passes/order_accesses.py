"""Keeping accesses through one and the same pointers in the order in which they were written.

    old = tl.load(at)
    tl.store(at, new)

A thread sees its own accesses in order, so this is right if both give each element to the same single
thread. If our choice of layouts doesn't, a barrier has to. Where pointers only *may* overlap, ordering
is left to the user's `tl.debug_barrier`, as in Triton.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

from ..ir import Op, Value
from ..ir.dialects import gpu, scf, tt
from ..ir.rewrite import blocks_in
from ..layout import Layout
from .tile_flow import Flow, follow

_BY_LAYOUT = "wt.ordered_by_layout"  # marks an access that has no barrier, because its layout is the others'


def order_accesses(function: tt.Func, flow: Flow, layout_of: Callable[[Any], Layout | None]) -> None:
    """`layout_of` gives an access's layout, or None if it has no single one."""
    waiting: set[Op] = set()
    for pointers, accesses in _ordered(flow).items():
        owners = {_owners(layout_of(op)) for op in accesses}
        if len(owners) > 1 or None in owners:
            repeats = flow.loops[accesses[0]] > flow.loops[pointers]
            waiting.update(accesses if repeats else accesses[1:])
        else:
            for op in accesses:
                op.attrs[_BY_LAYOUT] = True
    _add_barriers(function, before=waiting)


def free_layouts(function: tt.Func, accesses: Iterable[Op]) -> None:
    """A later pass has to call this before it gives accesses other layouts."""
    relying = {op for op in accesses if op.attrs.pop(_BY_LAYOUT, False)}
    _add_barriers(function, before=relying, after=relying)


def _add_barriers(function: tt.Func, before: Collection[Op], after: Collection[Op] = ()) -> None:
    for block in blocks_in(function) if before or after else ():
        old, block.ops = block.ops, []
        for op in old:
            block.ops += [gpu.Barrier(loc=op.loc), op] if op in before else [op]
            if op in after:
                block.ops.append(gpu.Barrier(loc=op.loc))


def ordered_across_branches(function: tt.Func) -> set[Value]:
    """The pointers with an access in a branch, to be ordered with one outside it or in a later iteration.

    A pass that rewrites pointers has to keep each of these as one value, or `order_accesses` would not know.
    """
    flow = follow(function)
    ordered, found = _ordered(flow), set()
    for branch in (op for op in flow.loops if isinstance(op, scf.If)):
        inside = set(branch.walk())
        for pointers, accesses in ordered.items():
            repeats = flow.loops[branch] > flow.loops[pointers]
            if not inside.isdisjoint(accesses) and (repeats or not inside.issuperset(accesses)):
                found.add(pointers)
    return found


def _owners(layout: Layout | None) -> tuple[int, ...] | None:
    """Which thread holds which elements; None if that is not known, or if several hold the same."""
    return None if layout is None or layout.copy_mask() else layout.thread


def _ordered(flow: Flow) -> dict[Value, list[Op]]:
    """The pointers that serve a store and some other access, each with all its accesses."""
    through: dict[Value, list[Op]] = defaultdict(list)
    for op in flow.loops:
        if isinstance(op, tt.Load | tt.Store):
            through[op.ptr].append(op)
    return {
        pointers: accesses
        for pointers, accesses in through.items()
        if len(accesses) > 1 and any(isinstance(op, tt.Store) for op in accesses)
    }
