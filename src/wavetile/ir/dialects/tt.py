"""Triton's `tt`: tiles, pointers and functions. Enumerations are MLIR's keywords, as strings."""

from __future__ import annotations

from typing import Any

from ..core import Block, Op, Value, op
from ..types import Tile, Type, i32
from .arith import Binary, Cast, Unary


@op("tt.func")
class Func(Op):
    """`arg_attrs` has one dict per argument, with such keys as "tt.divisibility" and "tt.pointer_range"."""

    symbol: str
    body: Block
    arg_attrs: list[dict[str, Any]]
    result_types: tuple[Type, ...] = ()
    visibility: str | None = "public"


@op("tt.return")
class Return(Op):
    values: list[Value]


@op("tt.call")
class Call(Op):
    callee: str
    args: list[Value]

    def infer(self) -> None:
        return None


@op("tt.get_program_id", pure=True)
class ProgramId(Op):
    axis: int

    def infer(self) -> Type:
        return i32


@op("tt.get_num_programs", pure=True)
class NumPrograms(Op):
    axis: int

    def infer(self) -> Type:
        return i32


@op("tt.make_range", pure=True)
class MakeRange(Op):
    start: int
    end: int

    def infer(self) -> Type:
        return Tile((self.end - self.start,), i32)


@op(pure=True)
class View(Op):
    """Rearranges elements without changing them. `infer` leaves the encoding out: give `type=` once there is one."""

    src: Value

    def infer(self) -> Type | list[Type] | None:
        return None


@op("tt.splat")
class Splat(View): ...


@op("tt.unsplat")
class Unsplat(View):
    def infer(self) -> Type:
        return self.src.type.element


@op("tt.broadcast")
class Broadcast(View): ...


@op("tt.expand_dims")
class ExpandDims(View):
    axis: int

    def infer(self) -> Type:
        shape = self.src.type.shape
        return Tile((*shape[: self.axis], 1, *shape[self.axis :]), self.src.type.element)


@op("tt.reshape")
class Reshape(View):
    allow_reorder: bool = False
    efficient_layout: bool = False


@op("tt.trans")
class Trans(View):
    order: tuple[int, ...]

    def infer(self) -> Type:
        return Tile([self.src.type.shape[axis] for axis in self.order], self.src.type.element)


@op("tt.split")
class Split(View):
    """Parts a last axis of length 2."""

    def infer(self) -> list[Type]:
        return [without_axis(self.src.type, self.src.type.rank - 1)] * 2


@op("tt.join", pure=True)
class Join(Op):
    """Stacks two tiles along a new last axis."""

    lhs: Value
    rhs: Value

    def infer(self) -> Type:
        return Tile((*self.lhs.type.shape, 2), self.lhs.type.scalar)


@op("tt.cat", pure=True)
class Cat(Op):
    """Concatenates along the first axis, in any order of elements."""

    lhs: Value
    rhs: Value

    def infer(self) -> Type:
        first, *rest = self.lhs.type.shape
        return Tile((2 * first, *rest), self.lhs.type.element)


def without_axis(tile: Tile, axis: int) -> Type:
    shape = tile.shape[:axis] + tile.shape[axis + 1 :]
    return Tile(shape, tile.element) if shape else tile.element


@op("tt.addptr", pure=True, elementwise=True)
class AddPtr(Op):
    """The offset is signed, and counts elements."""

    ptr: Value
    offset: Value

    def infer(self) -> Type:
        return self.ptr.type


@op("tt.bitcast")
class Bitcast(Cast): ...


@op("tt.int_to_ptr")
class IntToPtr(Cast): ...


@op("tt.ptr_to_int")
class PtrToInt(Cast): ...


@op("tt.fp_to_fp")
class FpToFp(Cast):
    """To or from fp8, or with a rounding of its own."""

    rounding: str | None = None  # rtne, rtz


@op("tt.mulhiui")
class MulHiUI(Binary): ...


@op("tt.precise_divf")
class PreciseDivF(Binary): ...


@op("tt.precise_sqrt")
class PreciseSqrt(Unary): ...


@op("tt.clampf", pure=True, elementwise=True)
class ClampF(Op):
    src: Value
    low: Value
    high: Value
    propagate_nan: str = "none"  # or "all"

    def infer(self) -> Type:
        return self.src.type


@op("tt.elementwise_inline_asm", elementwise=True)
class InlineAsm(Op):
    args: list[Value]
    asm: str
    constraints: str
    is_pure: bool = True
    packed_element: int = 1

    def infer(self) -> None:
        return None


@op("tt.extern_elementwise", elementwise=True)
class ExternElementwise(Op):
    args: list[Value]
    symbol: str
    libname: str = ""
    libpath: str = ""
    is_pure: bool = True

    def infer(self) -> None:
        return None


@op("tt.load", elementwise=True, reads=True)
class Load(Op):
    ptr: Value
    mask: Value | None = None
    other: Value | None = None
    cache: str = "none"  # ca, cg, cs, cv, wb, wt
    evict: str = "evict_normal"
    is_volatile: bool = False

    def infer(self) -> Type:
        return self.ptr.type.with_element(self.ptr.type.scalar.pointee)


@op("tt.store", elementwise=True)
class Store(Op):
    ptr: Value
    value: Value
    mask: Value | None = None
    cache: str = "none"
    evict: str = "evict_normal"


@op("tt.atomic_rmw", elementwise=True)
class AtomicRMW(Op):
    kind: str  # and, or, xor, add, fadd, max, min, umax, umin, exch
    ptr: Value
    value: Value
    mask: Value | None = None
    sem: str = "acq_rel"
    scope: str = "gpu"

    def infer(self) -> Type:
        return self.value.type


@op("tt.atomic_cas", elementwise=True)
class AtomicCAS(Op):
    ptr: Value
    expected: Value
    value: Value
    sem: str = "acq_rel"
    scope: str = "gpu"

    def infer(self) -> Type:
        return self.value.type


@op("tt.dot", pure=True)
class Dot(Op):
    a: Value
    b: Value
    c: Value
    precision: str = "ieee"  # tf32, tf32x3, bf16x3, bf16x6
    max_num_imprecise_acc: int = 0

    def infer(self) -> Type:
        return self.c.type


@op("tt.dot_scaled", pure=True)
class DotScaled(Op):
    a: Value
    b: Value
    c: Value
    a_scale: Value | None
    b_scale: Value | None
    a_format: str  # e4m3, e5m2, e2m1, bf16, fp16
    b_format: str
    fast_math: bool = False
    a_k_pack: bool = True
    b_k_pack: bool = True

    def infer(self) -> Type:
        return self.c.type


@op("tt.reduce", pure=True)
class Reduce(Op):
    """`combiner` takes one scalar of each source, then another of each, and ends in ReduceReturn."""

    srcs: list[Value]
    axis: int
    combiner: Block

    def infer(self) -> list[Type]:
        return [without_axis(src.type, self.axis) for src in self.srcs]


@op("tt.reduce.return")
class ReduceReturn(Op):
    values: list[Value]


@op("tt.scan", pure=True)
class Scan(Op):
    srcs: list[Value]
    axis: int
    combiner: Block
    reverse: bool = False

    def infer(self) -> list[Type]:
        return [src.type for src in self.srcs]


@op("tt.scan.return")
class ScanReturn(Op):
    values: list[Value]


@op("tt.gather", pure=True)
class Gather(Op):
    src: Value
    indices: Value
    axis: int
    efficient_layout: bool = False

    def infer(self) -> Type:
        return self.indices.type.with_element(self.src.type.element)


@op("tt.histogram", pure=True)
class Histogram(Op):
    src: Value
    mask: Value | None = None

    def infer(self) -> None:
        return None


@op("tt.make_tensor_descriptor", pure=True)
class MakeTensorDesc(Op):
    base: Value
    shape: list[Value]  # i32
    strides: list[Value]  # i64
    padding: str = "zero"

    def infer(self) -> None:
        return None


@op("tt.descriptor_load", reads=True)
class DescriptorLoad(Op):
    desc: Value
    indices: list[Value]
    cache: str = "none"
    evict: str = "evict_normal"

    def infer(self) -> Type:
        return self.desc.type.block


@op("tt.descriptor_store")
class DescriptorStore(Op):
    desc: Value
    value: Value
    indices: list[Value]


@op("tt.descriptor_reduce")
class DescriptorReduce(Op):
    kind: str
    desc: Value
    value: Value
    indices: list[Value]


@op("tt.print")
class Print(Op):
    prefix: str
    args: list[Value]
    is_signed: tuple[int, ...] = ()
    hex: bool = False


@op("tt.assert")
class Assert(Op):
    condition: Value
    message: str
