"""Whether a kernel may count on which thread does what.

Between barriers, nothing orders the accesses of two threads. A program that reads what it writes through
other pointers has a race, yet works in practice with the warps that its author chose. So passes that deal the
work out afresh leave such a kernel alone.
"""

from __future__ import annotations

from ..ir import Op, Value
from ..ir.dialects import gpu, scf, tt
from ..ir.types import Pointer


def depends_on_threads(function: tt.Func) -> bool:
    tensors: dict[Value, frozenset[Value]] = {}  # the arguments that each pointer may come from
    receivers: dict[Op, list[Value]] = {}  # of each yield's values
    loads, stores = [], []
    for op in function.walk():
        if isinstance(op, gpu.Barrier | gpu.LocalBarrier | tt.InlineAsm | scf.While):
            return True
        if isinstance(op, tt.Load):
            loads.append(op.ptr)
        elif isinstance(op, tt.Store):
            stores.append(op.ptr)
        if isinstance(op, scf.For | scf.If):
            receivers |= {block.terminator: op.results for block in op.blocks}
        for result, value in zip(receivers.get(op, ()), op.operands, strict=False):
            if isinstance(value.type.scalar, Pointer):
                tensors[result] = tensors.get(result, frozenset()).union(tensors.get(value, [value]))
        sources = [v for v in op.operands if isinstance(v.type.scalar, Pointer)]
        if isinstance(op, scf.For):
            for arg, result, init in zip(op.carried, op.results, op.inits, strict=True):
                tensors[arg] = tensors[result] = tensors.get(init, frozenset([init]))
        elif sources and op.results:
            tensors[op.results[0]] = frozenset().union(*(tensors.get(v, [v]) for v in sources))
    read: dict[Value, set[Value]] = {}
    for ptr in loads:
        for tensor in tensors.get(ptr, [ptr]):
            read.setdefault(tensor, set()).add(ptr)
    # An update in place, through one tile of pointers, is ordered by the values themselves.
    return any(
        tensor in read and (read[tensor] != {ptr} or not ptr.type.shape)
        for ptr in stores
        for tensor in tensors.get(ptr, [ptr])
    )
