"""Which loads of a loop none of its writes can reach, so that they may run ahead of those writes.

A pointer stays inside the storage of the argument that it comes from, unless it is moved by the distance to
another tensor, as in `x + delta`. Whether an integer is such a distance, and whether two storages overlap,
only a launch can say: `pairs_to_ask` lists what it should compare, and `unwritten` uses the answer. Of an
integer that was loaded it can say nothing, so that may lead anywhere.
Arguments are numbered as the launch passes them.
"""

from __future__ import annotations

from collections.abc import Collection
from itertools import product
from typing import Any

from wavetile.abi.questions import Pair
from wavetile.ir import Op, Value
from wavetile.ir.core import Foreign
from wavetile.ir.dialects import arith, scf, tt, wt
from wavetile.ir.dialects.arith import constant_of
from wavetile.ir.types import Pointer, TensorDesc, i64

from .facts import Facts

_BY_ROW_MAP = wt.RowLoad | wt.RowStore  # the map covers all memory, and the indices are an address


def orders_loads(op: Op) -> bool:
    """Whether a load that comes after `op` has to stay there, if nothing is known of the addresses."""
    return (op.writes in ("global", "any") or op.is_load) and op.has_effects()


def orders_every_load(op: Op, facts: Facts) -> bool:
    """Whether no launch could let a load pass `op`: it does more than write, or writes who knows where."""
    only_writes = op.writes == "global" and (
        getattr(op, "sem", "relaxed") == "relaxed" or not _listens(facts)
    )
    return orders_loads(op) and not (only_writes and storages_reached(op, facts, by_index=True))


def _listens(facts: Facts) -> bool:
    """Whether a kernel can learn how far another program has come. If not, it has nothing to acquire."""
    ops = list(facts.function.walk())
    used = {value for op in ops for value in op.operands}
    may_poll = any(isinstance(op, scf.While | Foreign) and op.has_effects() for op in ops)
    reads = [op for op in ops if hasattr(op, "sem") or (op.is_load and op.has_effects())]
    return may_poll or any(not used.isdisjoint(op.results) for op in reads)


def arguments_behind(access: Any, facts: Facts) -> set[int] | None:
    """The arguments that an access's address may come from; None if it may come from elsewhere."""
    function, found = facts.function, set()
    pending: list[Value] = [access.ptr if hasattr(access, "ptr") else access.desc]
    if isinstance(access, _BY_ROW_MAP):
        pending = list(_made_integers(access.indices[0]))
    for value in pending:  # grows as it goes
        if value in function.body.args:
            parameter = function.parameter(value)
            if parameter.source not in ("value", "base") or function.argument(value).no_specialize:
                return None
            found.add(parameter.argument)
            continue
        if not (sources := _made_from(value, facts)):
            return None
        pending += [source for source in sources if source not in pending]
    return found


def _made_from(address: Value, facts: Facts) -> list[Value]:
    """The pointers and descriptors that are one step before it."""
    op, sources = address.op, facts.sources.get(address)
    if sources is None and op and op.pure and not op.region_fields:
        sources = [each for each in op.operands if isinstance(each.type.scalar, Pointer | TensorDesc)]
    return list(dict.fromkeys(sources or ()))


def storages_reached(access: Any, facts: Facts, by_index: bool = False) -> set[int] | None:
    """Those arguments, unless something loaded may have moved the address to another tensor.

    With `by_index`, only a 64-bit scalar may, that is neither scaled nor a loop's step: the rest are indices.
    """
    if by_index:
        once = [op for op in _moves(access, facts) if op.result not in facts.sources.get(op.ptr, ())]
        terms = {value for value in _summands(once, facts, scaled=False) if value.type is i64}
    else:
        parts = [getattr(access, name) for name in ("ptr", "offsets") if hasattr(access, name)]
        terms = _inputs([*access.indices] if isinstance(access, _BY_ROW_MAP) else parts, facts)
    is_moved = any(value.op and (value.op.reads or value.op.writes) for value in terms)
    return None if is_moved else arguments_behind(access, facts)


def _inputs(values: list[Value], facts: Facts) -> set[Value]:
    """These, and all that they are computed from."""
    found = set[Value]()
    while values:
        if (value := values.pop()) not in found:
            found.add(value)
            values += facts.sources.get(value) or (value.op.operands if value.op else ())
    return found


def possible_distances(facts: Facts) -> set[Pair]:
    """Each tensor among the arguments, with each integer argument that moves its pointers."""
    function, found = facts.function, set[Pair]()
    for op in function.walk():
        if isinstance(op, tt.Access) and (moved := arguments_behind(op, facts)):
            terms = _summands(_moves(op, facts), facts, scaled=True)
            given = [function.parameter(value) for value in terms if value in function.body.args]
            found.update(product(moved, (each.argument for each in given if each.source == "value")))
    return found


def _moves(access: Any, facts: Facts) -> list[tt.AddPtr]:
    """The additions that lead to an access's pointer."""
    pending: list[Value] = [access.ptr] if hasattr(access, "ptr") else []
    for value in pending:  # grows as it goes
        pending += [source for source in _made_from(value, facts) if source not in pending]
    return [value.op for value in pending if isinstance(value.op, tt.AddPtr)]


def _summands(moves: list[tt.AddPtr], facts: Facts, scaled: bool) -> set[Value]:
    """The terms of their offsets. If `scaled`, also what those are multiples of, or are chosen from."""
    pending, found = [op.offset for op in moves], set()
    while pending:
        if (value := pending.pop()) in found:
            continue
        found.add(value)
        match op := value.op:
            case tt.View() | arith.Cast() | arith.AddI() | arith.SubI():
                pending += op.operands
            case arith.MulI() | arith.ShLI() | arith.AndI() if scaled:
                pending += op.operands
            case arith.DivSI() | arith.ShRSI() if constant_of(op.rhs) in range(1, 9):
                pending.append(op.lhs)  # a distance in bytes
            case arith.Select() if scaled:
                pending += op.if_true, op.if_false
            case _ if scaled:
                pending += facts.sources.get(value, ())
    return found


def _made_integers(value: Value) -> set[Value]:
    """The pointers behind some integer arithmetic."""
    pending = [value]
    for each in pending:  # grows as it goes
        if each.op and each.op.pure and not isinstance(each.op, tt.PtrToInt):
            pending += [operand for operand in each.op.operands if operand not in pending]
    return {each.op.src for each in pending if isinstance(each.op, tt.PtrToInt)}


def _needed_apart(loop: scf.For, facts: Facts, is_unordered: bool) -> dict[Op, set[Pair]]:
    """The loads that may pass all the loop's writes, each with the storages that must then be apart.

    If the loop `is_unordered`, to feed its dots what it has written is a race. So for their operands, a
    loaded index is no reason to wait.
    """
    writes = [op for op in loop.body.walk() if orders_loads(op)]
    loads = [op for op in loop.body.walk() if op.is_load]
    if not writes:
        return {load: set() for load in loads}
    if any(orders_every_load(op, facts) for op in writes):
        return {}
    written = {argument for op in writes for argument in arguments_behind(op, facts) or ()}
    scatters = not all(storages_reached(op, facts) for op in writes)
    dots = [op for op in loop.body.ops if is_unordered and isinstance(op, tt.Dot | tt.DotScaled)]
    asked = _inputs([operand for dot in dots for operand in dot.operands], facts)
    return {
        load: {(min(pair), max(pair)) for pair in product(read, written)}
        for load in loads
        if load.result in asked or not scatters
        if (read := storages_reached(load, facts, load.result in asked)) and read.isdisjoint(written)
    }


def pairs_to_ask(loop: scf.For, facts: Facts, of_scalars: bool = False) -> set[Pair]:
    needed = _needed_apart(loop, facts, is_unordered=True)
    if of_scalars:
        return {pair for load, pairs in needed.items() if not load.result.type.shape for pair in pairs}
    has_tile = any(load.result.type.shape for load in needed)
    return {pair for pairs in needed.values() for pair in pairs} if has_tile else set()


def unwritten(loop: scf.For, facts: Facts, apart: Collection[Pair]) -> set[Op]:
    """The loads inside `loop` that may pass everything in it, given that these storages are `apart`."""
    needed = _needed_apart(loop, facts, loop.is_unordered)
    return {load for load, pairs in needed.items() if all(pair in apart for pair in pairs)}
