"""Rewrites of loops that `simplify` makes: `while` to `for`, unrolling on request, and closed counters."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from wavetile.analysis.combiners import may_walk_rows
from wavetile.analysis.transfer import unknown
from wavetile.ir import Block, Builder, Op, Value
from wavetile.ir.dialects import arith, scf, tt
from wavetile.ir.dialects.arith import constant_of
from wavetile.ir.types import Int

UNROLL = "tt.loop_unroll_factor"
_MOST_COPIES = 256  # the factor is a hint, and beyond this it only costs compile time
_MOST_OPS = 2_000  # nor may nested loops multiply their factors without end


def copies(op: Op) -> tuple[int, int]:
    """How many times to repeat the body of `op`, and its size once the loops inside it are unrolled."""
    size = 1 + sum(prod(copies(inner)) for block in op.blocks for inner in block.ops)
    return max(1, min(op.attrs.get(UNROLL, 1), _MOST_COPIES, _MOST_OPS // size)), size


def is_batch_of_one(loop: scf.For) -> bool:
    """It stays a loop, so that its row is summed as it would be in a larger batch."""
    return constant_of(loop.upper) == 1 and may_walk_rows(loop)


def as_for(loop: scf.While) -> scf.For | None:
    """`while i < n: ...; i += step`, once all that does not change has left its test.

    The step must be a power of two. If `i` then wraps it comes round to the same values, and never ends.
    """
    match loop.before.ops:
        case [
            arith.CmpI("slt", counter, limit) | arith.CmpI("sgt", limit, counter) as test,
            scf.Condition(condition, values),
        ] if condition is test.result and values == loop.before.args and counter in values:
            n = values.index(counter)
        case _:
            return None
    index, following = loop.after.args[n], loop.after.terminator.values[n].op
    if limit in values or not isinstance(following, arith.AddI) or index not in following.operands:
        return None
    step = following.rhs if following.lhs is index else following.lhs
    if (constant_of(step) or 0) <= 0 or constant_of(step).bit_count() > 1:
        return None
    args = [Value(index.type) if arg is index else arg for arg in loop.after.args]
    return scf.For(loop.inits[n], limit, step, loop.inits, Block([index, *args], loop.after.ops))


def unroll(loop: scf.For, factor: int, spares_last: bool = False) -> tuple[list[Op], list[Value]]:
    """A loop that runs several iterations at a time, then one for the rest. Returns ops and results.

    With `spares_last`, the last iteration is always among the rest.
    """
    loop.attrs.pop(UNROLL, None)
    code, type = Builder(loc=loop.loc), loop.index.type
    stride = code(arith.MulI(loop.step, code.constant(factor, type)))
    steps = _whole_steps(code, loop)
    if spares_last:
        steps = code(arith.SubI(steps, code(arith.MinUI(steps, code.constant(1, type)))))
    strides = code(arith.DivUI(steps, code.constant(factor, type)))
    middle = code(arith.AddI(loop.lower, code(arith.MulI(strides, stride))))

    body = Block(Value(arg.type, name=arg.name) for arg in loop.body.args)
    values = body.args[1:]
    with code.inside(body):
        for copy in range(factor):
            ahead = code(arith.MulI(loop.step, code.constant(copy, type)))
            mapping = dict(zip(loop.body.args, [code(arith.AddI(body.args[0], ahead)), *values], strict=True))
            body.ops += [op.clone(mapping) for op in loop.body.ops[:-1]]
            values = [mapping.get(value, value) for value in loop.body.terminator.values]
        code.add(scf.Yield(values))
    main = code.add(scf.For(loop.lower, middle, stride, loop.inits, body, attrs=dict(loop.attrs)))
    rest = code.add(scf.For(middle, loop.upper, loop.step, list(main.results), loop.body, attrs=loop.attrs))
    rest.is_brief = True
    return code.ops, rest.results


def _whole_steps(code: Builder, loop: scf.For) -> Value:
    """The iterations of `loop`, but for a last one after which the index would wrap.

    Distances are unsigned, since they may pass the largest integer.
    """
    type = loop.index.type
    end = code(arith.MaxSI(loop.upper, loop.lower))
    room = code(arith.SubI(code.constant(unknown(type).range[1], type), end))
    rounding = code(arith.MinUI(code(arith.SubI(loop.step, code.constant(1, type))), room))
    span = code(arith.AddI(code(arith.SubI(end, loop.lower)), rounding))
    return code(arith.DivUI(span, loop.step))


def close_counters(loop: scf.For, is_outside: Callable[[Value], bool]) -> bool:
    """Compute each carried integer that grows by a fixed, uniform amount from the loop's index instead.

    `offsets += BLOCK` becomes `offsets0 + i * BLOCK`, which is the same however it wraps. The tile is then no
    longer carried, and a launch can bound it. Returns whether there was such a value.
    """
    code, closed = Builder(loc=loop.loc), {}
    if not isinstance(loop.index.type, Int):
        return False
    for arg, init, last in zip(loop.carried, loop.inits, loop.body.terminator.values, strict=True):
        match last.op:
            case arith.AddI(x, amount) | arith.SubI(x, amount) if x is arg and is_outside(amount):
                pass
            case arith.AddI(amount, x) if x is arg and is_outside(amount):
                pass
            case _:
                continue
        if (number := constant_of(amount)) is not None:
            amount = code.constant(number, arg.type.scalar)
        elif isinstance(amount.op, tt.Splat):
            amount = amount.op.src
        if not amount.type.shape and (gained := gain(code, loop, amount)):
            gained = code(tt.Splat(gained, type=arg.type)) if arg.type.shape else gained
            match last.op, gained.op:
                case arith.AddI(), arith.SubI(index, lower):  # so that a twin of the index folds to it
                    closed[arg] = code(arith.AddI(code(arith.SubI(init, lower)), index))
                case _:
                    closed[arg] = code(last.op.__class__(init, gained))
            closed[arg].name = arg.name
    if closed:
        for op in loop.body.walk():
            op.remap(closed)
        loop.body.ops[:0] = code.ops
    return bool(closed)


def gain(code: Builder, loop: scf.For, amount: Value) -> Value | None:
    """`amount` times the iterations so far; None if that would take a division at run time."""
    step, number = constant_of(loop.step), constant_of(amount)
    is_in_step = amount is loop.step or (
        step is not None and step == number and amount.type is loop.step.type
    )
    if not is_in_step and (step is None or step <= 0 or step.bit_count() > 1):
        return None
    distance = code(arith.SubI(loop.index, loop.lower))
    if is_in_step:
        return distance
    trips = code(arith.DivUI(distance, loop.step))
    if trips.type is not amount.type:
        resize = arith.ExtUI if trips.type.bits < amount.type.bits else arith.TruncI
        trips = code(resize(trips, type=amount.type))
    return code(arith.MulI(trips, amount))
