"""MLIR's `arith`: constants, arithmetic, comparisons and casts, on scalars, tiles and vectors."""

from __future__ import annotations

from typing import Any

from ..core import Op, Value, op
from ..types import Type, i1


@op("arith.constant", pure=True)
class Constant(Op):
    """A number, which fills a tile; or a tuple of every element. Integers are kept signed, and i1 as 0 or 1."""

    value: Any

    def infer(self) -> None:
        return None


def constant_of(value: Value | None) -> Any:
    """The number that `value` is, or is full of; else None."""
    if value is None:
        return None
    source = value.op
    if source is not None and source.name == "tt.splat":
        source = source.src.op
    return source.value if type(source) is Constant and not isinstance(source.value, tuple) else None


@op(pure=True, elementwise=True)
class Unary(Op):
    src: Value

    def infer(self) -> Type:
        return self.src.type


@op(pure=True, elementwise=True)
class Binary(Op):
    lhs: Value
    rhs: Value

    def infer(self) -> Type:
        return self.lhs.type


@op(pure=True, elementwise=True)
class Cast(Op):
    src: Value

    def infer(self) -> None:
        return None


@op(pure=True, elementwise=True)
class Compare(Op):
    predicate: str  # MLIR's keyword: slt, uge, oeq, une, ...
    lhs: Value
    rhs: Value

    def infer(self) -> Type:
        return self.lhs.type.with_element(i1)


@op("arith.select", pure=True, elementwise=True)
class Select(Op):
    """The condition may be a scalar, even between tiles."""

    condition: Value
    if_true: Value
    if_false: Value

    def infer(self) -> Type:
        return self.if_true.type


@op("arith.cmpi")
class CmpI(Compare): ...


@op("arith.cmpf")
class CmpF(Compare): ...


@op("arith.negf")
class NegF(Unary): ...


@op("arith.addi")
class AddI(Binary): ...


@op("arith.subi")
class SubI(Binary): ...


@op("arith.muli")
class MulI(Binary): ...


@op("arith.divsi")
class DivSI(Binary): ...


@op("arith.divui")
class DivUI(Binary): ...


@op("arith.remsi")
class RemSI(Binary): ...


@op("arith.remui")
class RemUI(Binary): ...


@op("arith.andi")
class AndI(Binary): ...


@op("arith.ori")
class OrI(Binary): ...


@op("arith.xori")
class XOrI(Binary): ...


@op("arith.shli")
class ShLI(Binary): ...


@op("arith.shrsi")
class ShRSI(Binary): ...


@op("arith.shrui")
class ShRUI(Binary): ...


@op("arith.minsi")
class MinSI(Binary): ...


@op("arith.minui")
class MinUI(Binary): ...


@op("arith.maxsi")
class MaxSI(Binary): ...


@op("arith.maxui")
class MaxUI(Binary): ...


@op("arith.addf")
class AddF(Binary): ...


@op("arith.subf")
class SubF(Binary): ...


@op("arith.mulf")
class MulF(Binary): ...


@op("arith.divf")
class DivF(Binary): ...


@op("arith.remf")
class RemF(Binary): ...


@op("arith.minnumf")
class MinNumF(Binary): ...


@op("arith.maxnumf")
class MaxNumF(Binary): ...


@op("arith.minimumf")
class MinimumF(Binary): ...


@op("arith.maximumf")
class MaximumF(Binary): ...


@op("arith.extsi")
class ExtSI(Cast): ...


@op("arith.extui")
class ExtUI(Cast): ...


@op("arith.trunci")
class TruncI(Cast): ...


@op("arith.extf")
class ExtF(Cast): ...


@op("arith.truncf")
class TruncF(Cast): ...


@op("arith.sitofp")
class SIToFP(Cast): ...


@op("arith.uitofp")
class UIToFP(Cast): ...


@op("arith.fptosi")
class FPToSI(Cast): ...


@op("arith.fptoui")
class FPToUI(Cast): ...


@op("arith.bitcast")
class Bitcast(Cast): ...
