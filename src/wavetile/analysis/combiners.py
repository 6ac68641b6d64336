"""Recognising the standard combiners of reductions and scans, which commute and have faster forms."""

from __future__ import annotations

from math import inf, nan

from wavetile.ir.dialects import arith, scf, tt
from wavetile.ir.types import Float, Int
from wavetile.support import intervals

INTEGER_COMBINERS: dict[str, type[arith.Binary]] = {
    "add": arith.AddI,
    "mul": arith.MulI,
    "and": arith.AndI,
    "or": arith.OrI,
    "xor": arith.XOrI,
    "minsi": arith.MinSI,
    "minui": arith.MinUI,
    "maxsi": arith.MaxSI,
    "maxui": arith.MaxUI,
}
FLOAT_COMBINERS: dict[str, type[arith.Binary]] = {
    "add": arith.AddF,
    "mul": arith.MulF,
    "minnumf": arith.MinNumF,
    "maxnumf": arith.MaxNumF,
    "minimumf": arith.MinimumF,
    "maximumf": arith.MaximumF,
}
KINDS = {cls: kind for table in (INTEGER_COMBINERS, FLOAT_COMBINERS) for kind, cls in table.items()}


def standard_kind(op: tt.Reduce | tt.Scan) -> str | None:
    """`gpu.subgroup_reduce`'s name for the combiner, if it is one standard op on its two arguments."""
    *body, end = op.combiner.ops
    match body:
        case [arith.Binary() as step] if set(step.operands) == set(op.combiner.args):
            return KINDS.get(type(step)) if end.operands == step.results else None
    return None


def depends_on_order(op: tt.Reduce | tt.Scan) -> bool:
    """Whether it may round, so that another grouping of its elements gives other bits."""
    kind = standard_kind(op)
    return kind is None or (kind in ("add", "mul") and isinstance(op.srcs[0].type.element, Float))


def may_walk_rows(loop: scf.For) -> bool:
    """Whether it loads, sums and stores. Its trips may be the batch, which must not change a row's bits."""
    ops = list(loop.body.walk())
    sums = any(isinstance(op, tt.Reduce | tt.Scan) and depends_on_order(op) for op in ops)
    return (
        sums and any(op.is_load for op in ops) and any(isinstance(op, tt.Access) and op.writes for op in ops)
    )


def identity(kind: str, type: Int | Float) -> float:
    """What a standard combiner leaves its other argument unchanged with."""
    if isinstance(type, Float):
        return {"add": -0.0, "mul": 1.0, "minimumf": inf, "maximumf": -inf}.get(kind, nan)
    least, most = intervals.whole(type.bits) if type.bits > 1 else (1, 0)
    ones = intervals.wrap(-1, type.bits)
    return {"mul": 1, "and": ones, "minui": ones, "minsi": most, "maxsi": least}.get(kind, 0)
