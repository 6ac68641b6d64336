"""Which tensor-core instruction runs a dot, and how its operands lie in shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wavetile.analysis import Facts
from wavetile.ir import Op, Value
from wavetile.ir.dialects import tt
from wavetile.ir.types import Tile, bf16, byte_size, f8e4m3, f8e5m2, f16, f32, f64, i8
from wavetile.layout import NVIDIA_BANKS, NvidiaMma, NvmmaShared, SharedEncoding, SharedLinear, swizzle_for
from wavetile.passes.schedule.stage_operands import Reader, in_vectors
from wavetile.passes.target import MatrixChoice

PTX_TYPES = {f16: "f16", bf16: "bf16", f32: "tf32", f64: "f64", i8: "s8", f8e4m3: "e4m3", f8e5m2: "e5m2"}
FP8 = (f8e4m3, f8e5m2)
K_BYTES = 32  # of each row of A, in every instruction but fp64's


def is_warp_group(encoding: Any) -> bool:
    return isinstance(encoding, NvidiaMma) and encoding.version_major == 3


def warp_shape(element: Any, has_wgmma: bool) -> tuple[int, int]:
    """The M and K of `mma.sync`. Its N is 8."""
    if element is f64:
        return (16, 8) if has_wgmma else (8, 4)
    return 16, K_BYTES // byte_size(element)


def choose_matrix(dot: tt.Dot, warps: int, chained: bool, has_wgmma: bool) -> MatrixChoice | str:
    a, b, c = dot.a.type.element, dot.b.type.element, dot.c.type.element
    *batch, m, n = dot.c.type.shape
    depth, size = dot.a.type.shape[-1], byte_size(a)
    k_width = max(1, 4 // size)
    k = 8 * k_width  # four lanes share a row, and each has two runs of it
    if a not in PTX_TYPES or (b is not a and not (a in FP8 and b in FP8)) or (c.bits > 32) != (a is f64):
        return "tensor cores have no instruction for its types"
    if a is f32 and dot.precision == "ieee":
        return 'tensor cores round fp32 to tf32, and its input_precision is "ieee"'
    if depth < k:
        return f"K is {depth}, and tensor cores need at least {k}"

    # Hopper sums fp8 products in fewer bits than fp32 has, which a dot may forbid.
    too_coarse = a in FP8 and 0 < dot.max_num_imprecise_acc <= depth
    if has_wgmma and a is not f64 and not batch and warps >= 4 and m >= 64 and n >= 16 and not too_coarse:
        rows = warps if chained else min(warps, m // 16)
        width = min(256, max(8, n * rows // warps))
        encoding = NvidiaMma(3, 0, (rows, warps // rows), (16, width, k))
        return MatrixChoice(encoding, k_width, f"wgmma m64n{width}k{k}", b_in_registers=False)
    if a in FP8:
        return "fp8 needs wgmma, and so 4 warps and a tile of at least 64x16"
    if a is f32 and chained and depth >= 2 * k:
        k_width = 2  # as a lane holds a result, which then becomes an A without shuffles
    encoding = NvidiaMma(2, 0, _spread(batch, m, n, warps, chained), (*[1] * len(batch), 16, 8))
    return MatrixChoice(encoding, k_width, "mma.sync m{}n8k{}".format(*warp_shape(a, has_wgmma)))


def _spread(batch: list[int], m: int, n: int, warps: int, chained: bool) -> tuple[int, ...]:
    """Warps along each axis. A warp's part is kept near square, which reads the fewest operands."""
    outer = [min(warps, extent) for extent in batch]
    warps //= outer[0] if outer else 1
    rows = min(warps, m // 16) if chained and m >= 16 else 1
    columns = 1
    while rows * columns < warps:
        if m // rows >= max(32, n // columns):
            rows *= 2
        else:
            columns *= 2
    return (*outer, rows, columns)


def swizzled(tile: Tile, axis: int) -> NvmmaShared | None:
    """The hardware's layout with `axis` contiguous, which also suits `ldmatrix` and TMA."""
    width = min(128, tile.shape[axis] * byte_size(tile.element))
    if tile.rank != 2 or width < 32 or tile.shape[1 - axis] < 8:
        return None
    return NvmmaShared(width, axis == 0, 8 * byte_size(tile.element))


def copied_tile(access: Op) -> Tile:
    """What a descriptor's load or store moves. Tiles of two types may share a row map, so ask the access."""
    return access.result.type if access.results else access.operands[1].type


def _copied_axis(access: Op) -> int:
    return 0 if getattr(access, "transposed", False) else copied_tile(access).rank - 1


def as_copied(access: Op) -> NvmmaShared | None:
    """How TMA lays out the tile of a descriptor's load or store."""
    return swizzled(copied_tile(access), _copied_axis(access))


def operand_encoding(source: Value, readers: Sequence[Reader], facts: Facts) -> SharedEncoding | None:
    tile, readers = source.type, [reader for reader in readers if reader.is_operand]
    axis = tile.layout.order()[0]
    if isinstance(source.op, tt.DescriptorLoad):
        axis = _copied_axis(source.op)
    elif isinstance(source.op, tt.Load):
        runs = facts.contiguity(source.op.ptr)
        axis = max(reversed(range(tile.rank)), key=runs.__getitem__)
    if readers and tile.element is f64:  # no `ldmatrix` reads these, and its swizzle would conflict
        return None
    if readers and tile.element.bits != 16 and axis != readers[0].k_axis:  # which cannot be read transposed
        sides = {r.tile.encoding.op_idx for r in readers if is_warp_group(r.tile.encoding.parent)}
        if not sides:
            return None
        if sides == {0} and isinstance(source.op, tt.Load):  # threads can fetch an A from where it lands
            layouts = [in_vectors(reader.layout, tile) for reader in readers]
            return SharedLinear.of(swizzle_for(tile.layout, layouts, tile.element.bits, NVIDIA_BANKS))
        axis = readers[0].k_axis
    on_tensor_cores = all(isinstance(reader.tile.encoding.parent, NvidiaMma) for reader in readers)
    return swizzled(tile, axis) if on_tensor_cores else None
