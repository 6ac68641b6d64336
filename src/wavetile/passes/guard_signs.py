"""Tests a dividend's sign in the kernel, where no launch could prove it and an access depends on it.

`(start + arange) % n` counts up only if `start` is not negative. If `start` was loaded, or came from
arithmetic too tangled for intervals, the rest of its block is compiled twice:

    if 0 <= start:    the code, knowing the sign
    else:             a copy that assumes nothing, with no pipelines

The test is on scalars and the same for the whole block. A kernel gets one such test at most.
"""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

from ..analysis import ACCESSES, Facts
from ..analysis.widths import beneath_views, describe, shortfalls
from ..base import intervals
from ..base.context import Context
from ..ir import Block, Builder, Module, Op, Value
from ..ir.dialects import arith, scf, tt


class _Dividend(NamedTuple):
    """`splat(start)` plus a tile of numbers from 0 to `reach`."""

    op: Op
    start: Value
    reach: int


def guard_signs(module: Module, context: Context) -> None:
    ops = list(module.kernel.walk())
    if not any(isinstance(op, arith.DivSI | arith.RemSI) and op.result.type.shape for op in ops):
        return
    facts, dividends = Facts(module.kernel), {}
    for access in (op for op in ops if isinstance(op, ACCESSES)):
        limits = shortfalls(facts, access, most=2)
        if all(limit.kind in ("sign", "wrap") for limit in limits):
            found = [_dividend(beneath_views(limit.value), facts) for limit in limits if limit.kind == "sign"]
            dividends |= {each.op: each for each in found if each}
    for block in (block for op in ops if op.region_fields for block in op.blocks):
        if here := [dividends[op] for op in block.ops if op in dividends]:
            message = (
                f"{describe(here[0].op.result)} may be negative, so the code from here on is compiled twice; "
                "a `tl.assume` on its scalar part would spare the copy, whose accesses are narrow"
            )
            context.note("hint", here[0].op.loc, message)
            _fork(block, here)
            return


def _dividend(value: Value, facts: Facts) -> _Dividend | None:
    if isinstance(op := value.op, arith.AddI):
        for uniform, tile in ((op.lhs, op.rhs), (op.rhs, op.lhs)):
            if isinstance(uniform.op, tt.Splat) and facts.range(tile)[0] >= 0:
                return _Dividend(op, uniform.op.src, facts.range(tile)[1])
    return None


def _fork(block: Block, dividends: list[_Dividend]) -> None:
    first, end = block.ops.index(dividends[0].op), block.terminator
    code, tail, later = Builder(block.ops[:first], dividends[0].op.loc), [], set[Value]()
    for op in block.ops[first:-1]:
        # Scalar arithmetic stays ahead, so that the one test can cover the other dividends too.
        if op.pure and not op.region_fields and not op.result.type.shape and later.isdisjoint(op.operands):
            code.add(op)
        else:
            tail.append(op)
            later.update(op.results)
    passed = [value for value in end.operands if value in later]
    fast = Block((), [*tail, scf.Yield(passed, loc=code.loc)])
    slow = fast.clone({})
    for op in slow.walk():
        if isinstance(op, scf.For):
            op.attrs["tt.num_stages"] = 1
    tests = []
    for op, start, reach in dividends:
        if start not in later:
            most = intervals.whole(start.type.bits)[1]
            tests.append(code(arith.CmpI("ule", start, code.constant(most - reach, start.type))))
            op.attrs |= {"wt.no_wrap": True, "wt.range": (0, most)}
    branch = code.add(scf.If(reduce(lambda a, b: code(arith.AndI(a, b)), tests), fast, slow))
    end.remap(dict(zip(passed, branch.results, strict=True)))
    block.ops = [*code.ops, end]
