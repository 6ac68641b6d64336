"""Ops that combine the elements of a tile: dots, reductions, scans, gathers and histograms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from wavetile.ir.checks import (
    ends_in,
    has_results,
    has_type,
    have_types,
    holds,
    is_a,
    is_axis,
    is_encoded,
    is_mask,
    require,
    same_element,
    stays_in_thread,
)
from wavetile.ir.core import Block, Op, Value, op
from wavetile.ir.fact import Fact
from wavetile.ir.text.syntax import Key, Keys, choices
from wavetile.ir.types import Float, Int, Tile, Type, i32

from .views import without_axis


def _matrices(op: Dot | DotScaled) -> list[list[int]]:
    """The shapes of A, B and C."""
    shapes = [list(is_a(op, value, Tile, "each matrix").shape) for value in (op.a, op.b, op.c)]
    require(op, {len(shape) for shape in shapes} in ({2}, {3}), "needs matrices that are all 2D or all 3D")
    for value in (op.a, op.b, op.c):
        holds(op, value, Int | Float, "each matrix")
    return shapes


def _multiplies(op: Op, a: Sequence[int], b: Sequence[int], c: Sequence[int]) -> None:
    require(op, a[-1] == b[-2], f"multiplies {a[-1]} columns by {b[-2]} rows: the K dimensions must be equal")
    fits = a[:-2] == b[:-2] and c == [*a[:-1], b[-1]]
    require(op, fits, f"cannot add the product of {a} and {b} to an accumulator of shape {c}")


class Product(Op):
    """Adds the product of `a` and `b` to `c`."""

    needed = Fact[tuple[int, int, int] | None](None)  # of M, N and K; the rest is unused, or adds only zeros

    @property
    def extents(self: Any) -> tuple[int, int, int]:
        """The M, N and K that have to be computed."""
        depth = max(self.a.type.shape[-1], self.b.type.shape[-2])  # one factor may hold pairs of e2m1
        return self.needed or (*self.c.type.shape[-2:], depth)


@op(
    "tt.dot",
    "$a, $b, $c{, inputPrecision = $precision} attr-dict : type($a) * type($b) -> type($result)",
    pure=True,
)
class Dot(Product):
    keys: ClassVar[Keys] = {
        "precision": Key("inputPrecision", choices("tf32 tf32x3 ieee bf16x3 bf16x6")),
        "max_num_imprecise_acc": Key("maxNumImpreciseAcc"),
    }
    a: Value
    b: Value
    c: Value
    precision: str = "ieee"
    max_num_imprecise_acc: int = 0

    @property
    def sums_in_runs(self) -> bool:
        """Whether only some of its products may share a narrow sum, so that another K rounds otherwise."""
        return self.max_num_imprecise_acc not in (0, 1 << 30)

    def infer(self) -> Type:
        return self.c.type

    def verify(self) -> None:
        _multiplies(self, *_matrices(self))
        require(
            self, self.a.type.element.bits == self.b.type.element.bits, "needs A and B to be equally wide"
        )
        is_encoded(self, self.a, self.b, self.c)


SCALED_FORMATS = choices("e4m3 e5m2 e2m3 e3m2 e2m1 bf16 fp16")


@op(
    "tt.dot_scaled",
    "$a{ scale $a_scale}, $b{ scale $b_scale}, $c lhs = $a_format rhs = $b_format attr-dict"
    " : type($a){, type($a_scale)} * type($b){, type($b_scale)} -> type($result)",
    pure=True,
)
class DotScaled(Op):
    """Each scale covers 32 or 16 elements along K. e2m1 comes two to a byte: along K if `k_pack`."""

    keys: ClassVar[Keys] = {
        "a_format": Key("a_elem_type", SCALED_FORMATS),
        "b_format": Key("b_elem_type", SCALED_FORMATS),
        "fast_math": Key("fastMath", always=True),
        "a_k_pack": Key("lhs_k_pack"),
        "b_k_pack": Key("rhs_k_pack"),
    }
    a: Value
    b: Value
    c: Value
    a_scale: Value | None
    b_scale: Value | None
    a_format: str
    b_format: str
    fast_math: bool = False
    a_k_pack: bool = True
    b_k_pack: bool = True

    def infer(self) -> Type:
        return self.c.type

    def verify(self) -> None:
        a, b, c = _matrices(self)
        a[-1 if self.a_k_pack else -2] *= 2 if self.a_format == "e2m1" else 1
        b[-2 if self.b_k_pack else -1] *= 2 if self.b_format == "e2m1" else 1
        _multiplies(self, a, b, c)
        for scale, outer in ((self.a_scale, a[-2]), (self.b_scale, b[-1])):
            if scale is not None:
                shape = is_a(self, scale, Tile, "each scale").shape
                require(self, shape[-2:-1] == (outer,), f"needs a scale of {outer} rows, not {list(shape)}")
                fits = shape[-1] in (a[-1] // 32, a[-1] // 16)
                require(self, fits, "needs a scale whose K dimension is its operand's, divided by 32 or 16")


def _combines(op: Reduce | Scan, terminator: type[Op]) -> None:
    require(op, op.srcs, "needs a source")
    has_results(op, len(op.srcs))
    first = is_a(op, op.srcs[0], Tile, "each source")
    is_axis(op, op.axis, first.rank)
    for source, result in zip(op.srcs, op.results, strict=True):
        require(op, source.type.shape == first.shape, "needs the same shape for all sources")
        has_type(op, source, first.with_element(source.type.scalar), "each source")
        same_element(op, source, result)
    elements = [source.type.element for source in op.srcs]
    have_types(op, op.combiner.args, elements * 2, "region argument")
    last = ends_in(op, op.combiner, terminator)
    have_types(last, last.values, elements, "value")


@op("tt.reduce", pure=True)
class Reduce(Op):
    """`combiner` takes one scalar of each source, then another of each, and ends in ReduceReturn."""

    srcs: list[Value]
    axis: int
    combiner: Block

    def infer(self) -> list[Type]:
        return [without_axis(src.type, self.axis) for src in self.srcs]

    def verify(self) -> None:
        _combines(self, ReduceReturn)
        for source, result in zip(self.srcs, self.results, strict=True):
            if isinstance(result.type, Tile) and is_encoded(self, source, result):
                follows = source.type.layout.sliced(self.axis).same_threads(result.type.layout)
                require(self, follows, "has a result whose layout is not a slice of its source's")


@op("tt.reduce.return", "$values attr-dict : type($values)", terminates=True)
class ReduceReturn(Op):
    values: list[Value]


@op("tt.scan", pure=True)
class Scan(Op):
    keys: ClassVar[Keys] = {"reverse": Key(always=True)}
    srcs: list[Value]
    axis: int
    combiner: Block
    reverse: bool = False

    def infer(self) -> list[Type]:
        return [src.type for src in self.srcs]

    def verify(self) -> None:
        _combines(self, ScanReturn)
        for source, result in zip(self.srcs, self.results, strict=True):
            require(
                self, result.type.shape == source.type.shape, "needs the same shape for sources and results"
            )
            is_encoded(self, source, result)


@op("tt.scan.return", "$values attr-dict : type($values)", terminates=True)
class ScanReturn(Op):
    values: list[Value]


@op("tt.gather", "$src[$indices] attr-dict : signature", pure=True)
class Gather(Op):
    keys: ClassVar[Keys] = {"efficient_layout": Key(form="unit")}
    src: Value
    indices: Value
    axis: int
    efficient_layout: bool = False

    start = Fact[int | None](None)  # it is a slice: along the axis, its indices count up from here
    budget = Fact[int | None](None)  # the bytes of shared memory that allocation could spare for it
    slow_path = Fact[bool](False)  # it feeds a store that is done in parts there, and is not the author's

    def infer(self) -> Type:
        return self.indices.type.with_element(self.src.type.element)

    def verify(self) -> None:
        source = is_a(self, self.src, Tile, "its source")
        indices = is_a(self, self.indices, Tile, "its indices")
        holds(self, self.indices, Int, "its indices")
        require(self, self.result.type.shape == indices.shape, "needs its result to have its indices' shape")
        same_element(self, self.src, self.result)
        stays_in_thread(self, self.indices, self.result, lambda layout: layout)
        require(self, source.rank == indices.rank, "needs its source and its indices to have the same rank")
        is_axis(self, self.axis, source.rank)
        for axis, (have, want) in enumerate(zip(indices.shape, source.shape, strict=True)):
            require(
                self, axis == self.axis or have == want, f"needs dimension {axis} of its indices to be {want}"
            )


@op("tt.histogram", "$src{, $mask} attr-dict : type($src) -> type($result)", pure=True)
class Histogram(Op):
    src: Value
    mask: Value | None = None

    def infer(self) -> None:
        return None

    def verify(self) -> None:
        for value, role in ((self.src, "its source"), (self.result, "its result")):
            require(self, is_a(self, value, Tile, role).rank == 1, f"needs {role} to be a 1D tensor")
            holds(self, value, Int, role)
        require(self, self.result.type.element is i32, "needs its result to have i32 elements")
        is_mask(self, self.mask, self.src)
