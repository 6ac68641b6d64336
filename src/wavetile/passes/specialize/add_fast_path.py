"""Tests in the kernel what no launch can prove, where that lets most programs use wide accesses.

Two conditions on an index `start + arange` are worth it:

- `index % n` counts up only if `start` is not negative, which intervals cannot show if it was loaded.
- The mask `index < n` can change inside a vector if `n` is odd, but is all true before the last tile.

The rest of the block, which may be a loop's body, is then compiled twice:

    if the conditions hold:    the code, knowing the sign, or with no mask
    else:                      a copy that assumes nothing, with no pipelines

The test is on scalars, so all threads go the same way. A kernel gets one such test at most.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

from wavetile.analysis import Facts
from wavetile.analysis.affine import Affine, Terms, bounds, span
from wavetile.analysis.checks import unchecked
from wavetile.analysis.combiners import depends_on_order
from wavetile.analysis.widths import beneath_views, describe, is_from_arguments, pointer_width, shortfalls
from wavetile.ir import Block, Builder, Module, Op, Value
from wavetile.ir.dialects import arith, scf, tt
from wavetile.passes.affine_code import scalar_sum
from wavetile.passes.context import Context
from wavetile.support import intervals

MOST_OPS = 400  # in a block that is copied for the sake of a mask: with more, its loads matter little


class _Condition(NamedTuple):
    """About `start` plus a tile of numbers from 0 to `reach`: it is not negative, or it is below `bound`."""

    op: Any  # the sum, or the comparison
    start: Terms
    reach: int
    bound: Terms | None = None

    @property
    def scalars(self) -> list[Value]:
        return [factor for term in self.start + (self.bound or ()) for factor in term.factors]


def add_fast_path(module: Module, context: Context) -> None:
    ops = unchecked(module.kernel)
    on_tiles = {type(op) for op in ops if op.results and op.result.type.shape}
    needs: dict[Any, set[type[Op]]] = {_masks: {arith.CmpI}, _signs: {arith.DivSI, arith.RemSI}}
    finders = [find for find, classes in needs.items() if on_tiles & classes]
    if not finders:  # which spares most kernels the analysis
        return
    affine = Affine(Facts(module.kernel), stays_whole=lambda op: False)
    accesses = [op for op in ops if isinstance(op, tt.PointerAccess) and op.ptr.type.shape]
    found = (each for op in accesses for find in finders for each in find(op, affine))
    rows = _row_numbers(ops, accesses)
    wanted = {each.op: each for each in found if rows.isdisjoint(map(beneath_views, each.op.operands))}
    for owner in (op for op in ops if op.region_fields):
        for block in owner.blocks:
            here = [wanted[op] for op in block.ops if op in wanted]
            if here and (cost := _cost_of_branch(owner, block, set(ops))):
                for each in (each for each in here if each.bound is not None):
                    context.declined(each.op, "wider path for tiles wholly inside this mask", cost)
                here = [each for each in here if each.bound is None]
            if here:
                context.note("hint", here[0].op.loc, _why(here[0]))
                _add(block, here)
                return


def _row_numbers(ops: list[Op], accesses: list[Any]) -> set[Value]:
    """The counters in masks that say which rows of a sum exist.

    The two copies may add in different orders, so which one a row takes must not depend on the batch.
    """
    sums = [op for op in ops if isinstance(op, tt.Reduce | tt.Scan) and depends_on_order(op)]
    return {
        beneath_views(bound.counter)
        for access, op in product(accesses, sums)
        for bound in (bounds(access.mask) if access.ptr.type.shape == op.srcs[0].type.shape else ())
        if dict(zip(bound.axes, bound.counter.type.shape, strict=True)).get(op.axis, 1) == 1
    }


def _why(condition: _Condition) -> str:
    if condition.bound is not None:
        return "tiles that lie wholly inside this mask take a path of their own, with wide accesses"
    return (
        f"{describe(condition.op.result)} may be negative, so the code from here on is compiled twice; "
        "masking its scalar part with `&` may spare the copy, whose accesses are narrow"
    )


def _cost_of_branch(owner: Op, block: Block, working: set[Op]) -> str | None:
    """Why a branch around `block` would cost more than narrow accesses do, if it would."""
    ops = working.intersection(block.walk())
    if any(isinstance(op, tt.Dot | tt.DotScaled) for op in ops):
        return "it would put a branch around dots"
    if owner.attrs.get("tt.num_stages", 1) > 1:
        return "it would put a branch in a pipelined loop"
    return f"it would copy {len(ops)} ops" if len(ops) > MOST_OPS else None


def _signs(access: Op, affine: Affine) -> Iterator[_Condition]:
    limits = shortfalls(affine.facts, access, most=2)
    if all(limit.kind in ("sign", "wrap") for limit in limits):
        for dividend in (beneath_views(limit.value) for limit in limits if limit.kind == "sign"):
            if isinstance(op := dividend.op, arith.AddI):
                for start, tile in ((affine.form(op.lhs), op.rhs), (affine.form(op.rhs), op.lhs)):
                    low, reach = affine.facts.range(tile)
                    if low >= 0 and not start.varying and not start.conditions:
                        yield _Condition(op, start.terms, reach)


def _masks(access: Any, affine: Affine) -> Iterator[_Condition]:
    facts = affine.facts
    axis = facts.order(access.ptr)[0]
    if pointer_width(facts, access, axis) == facts.access_width(access, axis).elements:
        return
    limits = shortfalls(facts, access, most=pointer_width(facts, access, axis))
    if not all(limit.kind in ("multiple", "inclusive") for limit in limits):
        return
    for bound in bounds(access.mask):
        index, limit, type = affine.form(bound.counter), affine.form(bound.limit), bound.counter.type.scalar
        low, reach = span(index.varying, facts)
        # Ops of the comparison's own width wrap as the test does.
        wraps_alike = all(op.result.type.scalar is type for op in index.conditions | limit.conditions)
        is_prefix = not limit.varying and low == 0 < reach <= intervals.whole(type.bits)[1]
        if wraps_alike and is_prefix:
            condition = _Condition(bound.op, index.uniform, reach, limit.terms)
            # If both sides were the same in every program, the launch would have settled it.
            if not all(is_from_arguments(scalar, facts) for scalar in condition.scalars):
                yield condition


def _add(block: Block, conditions: list[_Condition]) -> None:
    first = block.ops.index(conditions[0].op)
    code = Builder(block.ops[:first], conditions[0].op.loc)
    tail: list[Op] = []  # the ops that are compiled twice
    later: set[Value | None] = set()  # their results
    for op in block.ops[first:-1]:
        # Scalar arithmetic stays ahead, so that the one test can cover the later conditions too.
        if op.pure and not op.region_fields and not op.result.type.shape and later.isdisjoint(op.operands):
            code.add(op)
        else:
            tail.append(op)
            later.update(op.results)
    conditions = [each for each in conditions if later.isdisjoint(each.scalars)]
    test = reduce(lambda a, b: code(arith.AndI(a, b)), [_test(each, code) for each in conditions])
    fork(block, code, tail, test, lambda fast: _rely_on(conditions, fast))


def fork(block: Block, code: Builder, tail: list[Op], test: Value, rely: Callable[[Block], None]) -> None:
    """The block becomes `code`, then two copies of `tail`. `rely` tells the first that the test passed."""
    end, later = block.terminator, {result for op in tail for result in op.results}
    passed = [value for value in end.operands if value in later]
    fast = Block((), [*tail, scf.Yield(passed, loc=code.loc)])
    slow = fast.clone({})
    for op in slow.walk():
        if isinstance(op, scf.For):
            op.is_brief = True
        elif isinstance(op, tt.PointerAccess):
            op.slow_path = True
    rely(fast)
    branch = code.add(scf.If(test, fast, slow))
    branch.has_slow_path = True
    end.remap(dict(zip(passed, branch.results, strict=True)))
    block.ops = [*code.ops, end]


def _test(condition: _Condition, code: Builder) -> Value:
    op, type = condition.op, condition.op.operands[0].type.scalar
    start, reach = scalar_sum(code, condition.start, type), condition.reach
    if condition.bound is None:
        return code(arith.CmpI("ule", start, code.constant(intervals.whole(type.bits)[1] - reach, type)))
    # The largest element must not wrap. If it does, it lands below the start.
    last = code(arith.AddI(start, code.constant(reach, type)))
    below = "sle" if op.predicate.endswith("e") else "slt"
    is_inside = code(arith.CmpI(below, last, scalar_sum(code, condition.bound, type)))
    return code(arith.AndI(code(arith.CmpI("sle", start, last)), is_inside))


def _rely_on(conditions: list[_Condition], fast: Block) -> None:
    for op, _, _, bound in conditions:
        if bound is None:
            op.no_wrap, op.range = True, (0, intervals.whole(op.result.type.scalar.bits)[1])
        else:
            true = fast.ops[fast.ops.index(op)] = arith.Constant(1, type=op.result.type, loc=op.loc)
            true.results, op.result.op = op.results, true
