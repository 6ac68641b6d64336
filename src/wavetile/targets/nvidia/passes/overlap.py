"""Keeping the tensor cores busy while the threads do other work.

A loop's last dot is not needed until the next iteration. If it only adds to its accumulator, it is left
in flight (`place_waits`). If the iteration starts with another dot and then works on that one's result,
as attention does, it is *rotated* into the next iteration, to run beside that work:

    for i:                           s = q k(0); p = softmax(s)
        s = q k(i)                   for i from 1:
        p = softmax(s)    becomes        s = q k(i); acc += p v(i - 1)      both start
        acc += p v(i)                    p = softmax(s)                     beside the second
                                     acc += p v(last)

Rotation keeps a buffer in use one iteration longer, which only a producer's rings allow.
"""

from __future__ import annotations

from wavetile.analysis.registers import registers, tile_registers
from wavetile.hardware import Chip
from wavetile.ir import Block, Builder, Module, Op, Value
from wavetile.ir.dialects import arith, scf, tt, ttg, ttng
from wavetile.ir.rewrite import blocks_in, remove_dead, replace_uses, users
from wavetile.ir.types import MemDesc, Tile
from wavetile.passes.context import Context
from wavetile.passes.schedule.address_slice import carry, free_values
from wavetile.passes.schedule.schedule import Refill, Way

from .warp_groups import is_warp_group_dot, may_outlive_iteration, readable_buffer


def _dots(loop: scf.For) -> list[Op]:
    return [op for op in loop.body.ops if is_warp_group_dot(op) or isinstance(op, ttng.WarpGroupDot)]


def _dependents(loop: scf.For, value: Value) -> list[Op]:
    """The ops of the body, short of its end, that depend on `value`."""
    tainted, found = {value}, []
    for op in loop.body.ops[:-1]:
        if not tainted.isdisjoint(free_values(op)):
            tainted.update(op.results)
            found.append(op)
    return found


def _accumulator(loop: scf.For, dot: Op) -> Value | None:
    """The carried value that `dot`'s result becomes, if that is its only use."""
    end = loop.body.terminator
    return loop.carried[end.values.index(dot.result)] if users(loop)[dot.result] == [end] else None


def is_worth_rotating(loop: scf.For, chip: Chip, num_warps: int) -> bool:
    dots = _dots(loop)
    if len(dots) != 2 or (accumulator := _accumulator(loop, dots[1])) is None:
        return False
    later = _dependents(loop, accumulator)
    if dots[0] in later or any(op.has_effects() for op in later if op is not dots[1]):
        return False
    a = dots[1].operands[0]
    if not isinstance(a.type, Tile) or a.op not in _dependents(loop, dots[0].result):
        return False
    held = sum(registers(value.type) for value in (a, dots[0].result, dots[1].result))
    return held <= tile_registers(chip, num_warps)


def only_adds(loop: scf.For) -> bool:
    """Whether all a loop's dots read both operands from buffers, and only add to their accumulators."""
    return all(readable_buffer(d.operands[0]) and _accumulator(loop, d) is d.operands[2] for d in _dots(loop))


def refill(loop: scf.For) -> Refill:
    return Refill.FIRST if not _dots(loop) else Refill.LAST if only_adds(loop) else Refill.AFTER_DOT


def overlap_stores(module: Module, context: Context) -> None:
    """In a loop, wait for a TMA store only when the next one needs its buffer.

    That buffer then lives all along, so it cannot take turns with rings that end before the store. Only
    a plain matmul is worth that.
    """
    rings = {loop: each for loop, each in context.schedules.items() if each.by(Way.THREADS, Way.TMA)}
    brief = {loop for loop, each in rings.items() if not each.spans_tiles and each.refill is not Refill.LAST}
    for block in blocks_in(module.kernel) if context.stage_limit not in (0, 1) else ():
        for loop in [op for op in block.ops if isinstance(op, scf.For | scf.While)]:
            if brief.isdisjoint(op for op in loop.walk() if op is not loop) and (
                buffers := _keep_buffers(loop)
            ):
                at, last = block.ops.index(loop), ttng.BulkStoreWait(buffers, loc=loop.loc)
                block.ops[at : at + 1] = [*(buffer.op for buffer in buffers), loop, last]


def _keep_buffers(loop: Op) -> list[Value]:
    """Have the stores of each type share one buffer, which is not placed."""
    buffers: dict[MemDesc, Value] = {}
    for body in blocks_in(loop):
        for wait in [op for op in body.ops if isinstance(op, ttng.BulkStoreWait) and op.buffers]:
            if (own := wait.buffers[0]).op.src:
                kept = buffers.setdefault(own.type, ttg.LocalAlloc(type=own.type, loc=wait.loc).result)
                body.ops.remove(wait)
                at = body.ops.index(own.op)
                body.ops[at : at + 1] = [wait, ttg.LocalStore(own.op.src, kept, loc=wait.loc)]
                replace_uses(body, {own: kept})
    return list(buffers.values())


def rotate_dots(module: Module, context: Context) -> None:
    function = module.kernel
    for block in reversed(blocks_in(function)):
        for loop in [op for op in block.ops if isinstance(op, scf.For)]:
            schedule = context.schedules.get(loop)
            if not (
                schedule and schedule.rotates and is_worth_rotating(loop, context.chip, module.num_warps)
            ):
                continue
            first, last = _dots(loop)
            assert isinstance(last, ttng.WarpGroupDot)
            if may_outlive_iteration(last, loop, schedule):
                b, results = Builder(loc=loop.loc), list(loop.results)
                branch = _rotate(b, loop, first, last)
                at = block.ops.index(loop)
                block.ops[at : at + 1] = b.ops
                after = Block((), block.ops[at + len(b.ops) :])
                replace_uses(after, dict(zip(results, branch.results, strict=True)))
                context.note("dot", last.loc, "runs beside the next iteration's work", instruction="wgmma")
    remove_dead(function)


def _rotate(b: Builder, loop: scf.For, first: Op, last: ttng.WarpGroupDot) -> scf.If:
    accumulator = _accumulator(loop, last)
    assert accumulator is not None
    position, inits = loop.carried.index(accumulator), list(loop.inits)

    # What moves to the next iteration: the dot and the views of its buffer. Their inputs are carried.
    moved: list[Op] = [last]
    buffer = last.b
    while isinstance(buffer.op, ttg.MemDescView) and buffer.op in loop.body.ops:
        moved.insert(0, buffer.op)
        buffer = buffer.op.buffer
    inputs = [v for op in moved for v in op.operands if not isinstance(v.type, MemDesc) and v is not last.c]

    def finish(values: list[Value], sums: Value) -> Value:
        mapping = {last.c: sums, **dict(zip(inputs, values, strict=True))}
        return [b(op.clone(mapping)) for op in moved][-1]

    # What needs the dot to be over, or overwrites the registers that it reads, goes last.
    lateness = dict.fromkeys(_dependents(loop, accumulator), 1)
    source, used_by = last.a, users(loop)
    while isinstance(source.op, ttg.ConvertLayout | arith.TruncF | tt.FpToFp) and len(used_by[source]) == 1:
        lateness[source.op] = 2
        source = source.op.src
    *body, end = (op for op in loop.body.ops if op is not last)
    body.sort(key=lambda op: lateness.get(op, 0))
    assert isinstance(end, scf.Yield)
    end.values[position] = last.c
    end.values += inputs

    # If the loop runs at all: its first iteration, the rotated others, and then the last one's dot.
    runs = b(arith.CmpI("slt", loop.lower, loop.upper))
    with b.inside(Block()) as then:
        peeled = {loop.index: loop.lower, **dict(zip(loop.carried, inits, strict=True))}
        for op in body:
            b.add(op.clone(peeled))
        after_first = [peeled.get(value, value) for value in end.values]
        # `lower + step` may wrap if there is no second iteration.
        more = b(arith.CmpI("ugt", b(arith.SubI(loop.upper, loop.lower)), loop.step))
        loop.lower = b(arith.Select(more, b(arith.AddI(loop.lower, loop.step)), loop.upper))
        loop.inits = after_first[: len(inits)]
        carried = carry(loop, after_first[len(inits) :])

        at = body.index(first) + 1
        with b.inside(Block()) as late:
            sums = finish(carried, accumulator)
        replace_uses(Block((), [*body, end]), {accumulator: sums})
        loop.body.ops = [*body[:at], *late.ops, *body[at:], end]
        b.add(loop)
        results = loop.results[: len(inits)]
        results[position] = finish(loop.results[len(inits) :], results[position])
        b.add(scf.Yield(results))
    return b.add(scf.If(runs, then, Block((), [scf.Yield(inits)])))
