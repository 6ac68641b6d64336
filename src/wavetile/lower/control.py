"""Functions, loops and branches. All threads take the same path, so the structure stays as it is."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from wavetile.ir import Block, Value
from wavetile.ir.dialects import gpu, llvm, scf, tt, wt
from wavetile.ir.types import Int, Struct, Tile, Type
from wavetile.layout import gf2

from .builder import number
from .lowering import Lowering, register_type, rule


def lower_function(lw: Lowering) -> llvm.Func:
    function, code = lw.function, lw.code
    args = [Value(_parameter_type(lw, arg.type), name=arg.name) for arg in function.body.args]
    for (old, known), new in zip(function.arguments.items(), args, strict=True):
        if isinstance(new.type, Int) and known.range:
            code.bounded(new, *known.range)
        lw.define(old, code.fields(new) if isinstance(old.type, Tile) else [new])
    lw.run(function.body.ops)
    kernel = llvm.Func(function.symbol, Block(args, code.scopes[0].ops), [{} for _ in args], loc=function.loc)
    lw.finish(kernel)
    return kernel


def _parameter_type(lw: Lowering, type: Type) -> Type:
    if isinstance(type, Tile):
        return Struct((register_type(type),) * type.layout.registers)
    return register_type(type)


@rule(tt.Return)
def leave(lw: Lowering, op: tt.Return) -> None:
    lw.code.emit(llvm.Return([]))


@rule(tt.ProgramId)
def program_id(lw: Lowering, op: tt.ProgramId) -> list[Value]:
    return [lw.code.bounded(lw.program_id(op.axis), 0, (1 << 31) - 2)]


@rule(tt.NumPrograms)
def num_programs(lw: Lowering, op: tt.NumPrograms) -> list[Value]:
    return [lw.code.bounded(lw.num_programs(op.axis), 1, (1 << 31) - 1)]


@rule(gpu.Barrier, gpu.LocalBarrier)
def barrier(lw: Lowering, op: gpu.Barrier | gpu.LocalBarrier) -> None:
    lw.barrier(local=isinstance(op, gpu.LocalBarrier))


@rule(wt.Order)
def order(lw: Lowering, op: wt.Order) -> None:
    if op.whole_block:
        lw.barrier(local=False)
    else:
        lw.warp_barrier()


@rule(gpu.Shuffle)
def shuffle(lw: Lowering, op: gpu.Shuffle) -> None:
    offset = lw.scalar(op.offset)
    known = number(offset)
    lw.define(op.results[0], [lw.shuffle(op.mode, lw.scalar(op.src), offset if known is None else known)])


@rule(llvm.Assume)
def assume(lw: Lowering, op: llvm.Assume) -> None:
    """The analyses have made use of it already."""


@rule(wt.Trap)
def trap(lw: Lowering, op: wt.Trap) -> None:
    lw.code.when(reduce(lw.code.or_, lw.regs(op.condition)), lw.trap)


@rule(wt.Report)
def report(lw: Lowering, op: wt.Report) -> None:
    """Threads that hold copies all write. So, with no barrier, none stops before the report is there."""
    code, failed, layout = lw.code, lw.regs(op.failed), lw.layout(op.failed.type)
    place, word = lw.scalar(op.place), lw.scalar(op.word)

    def warn() -> None:
        lw.store(tt.Store(op.place, op.word), place, None, [word])

    def fail() -> None:
        element = code.constant(0)
        for flag, own in zip(failed[::-1], gf2.span(layout.reg)[::-1], strict=True):
            element = code.select(flag, own, element)
        element = code.resize(code.xor(lw.thread_index(layout.thread), element), word.type)
        exchange = tt.AtomicRMW("exch", op.place, op.word, sem="relaxed")
        lw.atomic(exchange, place, None, [code.or_(word, element)])
        lw.stop_after_report(place)

    code.when(reduce(code.or_, failed), warn if op.only_warn else fail)


# Values that cross the edge of a region go as a flat list of registers. Narrow elements go packed into
# words, because LLVM would otherwise give each a register of its own. But a loaded tile goes just as it
# was loaded: to regroup it, the thread would have to wait for the load.


def _packed(lw: Lowering, regs: list[Value], width: int | None) -> list[Value]:
    code, bits = lw.code, regs[0].type.bits
    if width and bits >= 8:
        vectors = [regs[i : i + width] for i in range(0, len(regs), width)]
        return [code.pack(code.to_words(vector) if bits < 32 else vector) for vector in vectors]
    return code.to_words(regs) if bits in (8, 16) and bits * len(regs) >= 32 else regs


def _flatten(lw: Lowering, values: Sequence[Value], like: Sequence[Value]) -> list[list[Value]]:
    """The registers of each value, in the order that its counterpart in `like` expects."""
    groups = []
    for value, receiver in zip(values, like, strict=True):
        if isinstance(receiver.type, Tile):
            width = lw.loaded_widths.setdefault(receiver, lw.loaded_widths.get(value))
            groups.append(_packed(lw, lw.regs(value, receiver.type.layout), width))
        else:
            groups.append(lw.regs(value))
    return groups


def _receive(lw: Lowering, values: Sequence[Value], regs: Sequence[Value], groups: list[list[Value]]) -> None:
    remaining = iter(regs)
    for value, group in zip(values, groups, strict=True):
        own = [next(remaining) for _ in group]
        if isinstance(value.type, Tile):
            own, element = [part for reg in own for part in lw.code.unpack(reg)], register_type(value.type)
            own = own if own[0].type is element else lw.code.from_words(own, element)
        lw.define(value, own)


def _joined(groups: list[list[Value]]) -> list[Value]:
    return [reg for group in groups for reg in group]


def _types(groups: list[list[Value]]) -> list[Any]:
    return [reg.type for group in groups for reg in group]


def _body(lw: Lowering, block: Block, receivers: Sequence[Value]) -> list[list[Value]]:
    lw.run(block.ops[:-1])
    groups = _flatten(lw, block.terminator.values, receivers)
    lw.code.emit(scf.Yield(_joined(groups)))
    return groups


@rule(scf.For)
def counted_loop(lw: Lowering, op: scf.For) -> None:
    code = lw.code
    lower, upper, step = map(lw.scalar, (op.lower, op.upper, op.step))
    inits = _flatten(lw, op.inits, op.carried)
    with code.block([lower.type, *_types(inits)], is_loop=True) as body:
        index = code.bounded(body.args[0], code.bounds(lower)[0], code.bounds(upper)[1] - 1)
        lw.define(op.index, [index])
        _receive(lw, op.carried, body.args[1:], inits)
        _body(lw, op.body, op.carried)
    _receive(lw, op.results, code.emit(scf.For(lower, upper, step, _joined(inits), body)).results, inits)


@rule(scf.If)
def branch(lw: Lowering, op: scf.If) -> None:
    blocks = []
    for block in op.blocks:
        with lw.code.block(is_seldom=op.has_slow_path and block is op.otherwise) as lowered:
            groups = _body(lw, block, op.results)
        blocks.append(lowered)
    _receive(lw, op.results, lw.code.emit(scf.If(lw.scalar(op.condition), *blocks)).results, groups)


@rule(scf.While)
def open_loop(lw: Lowering, op: scf.While) -> None:
    code, test = lw.code, op.before.terminator
    inits = _flatten(lw, op.inits, op.before.args)
    with code.block(_types(inits), is_loop=True) as before:
        _receive(lw, op.before.args, before.args, inits)
        lw.run(op.before.ops[:-1])
        passed = _flatten(lw, test.values, op.after.args)
        code.emit(scf.Condition(lw.scalar(test.condition), _joined(passed)))
    with code.block(_types(passed), is_loop=True) as after:
        _receive(lw, op.after.args, after.args, passed)
        _body(lw, op.after, op.before.args)
    _receive(lw, op.results, code.emit(scf.While(_joined(inits), before, after)).results, passed)
