"""The grid, and small conveniences."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from wavetile.ir.dialects import tt
from wavetile.support.errors import CompilationError
from wavetile.support.reads import watch_module

from . import core, math, reductions
from .arithmetic import maximum, minimum
from .building import emit
from .casts import full, to_tensor
from .compile_time import static_int
from .dtypes import dtype, int32, is_power_of_two
from .values import tensor


def _grid_axis(axis: Any) -> int:
    if static_int(axis, "the grid's axis") not in (0, 1, 2):
        raise CompilationError(f"the grid's axis must be 0, 1, or 2, not {axis}")
    return axis


def program_id(axis: int) -> tensor:
    return emit(tt.ProgramId(_grid_axis(axis)), int32)


def num_programs(axis: int) -> tensor:
    return emit(tt.NumPrograms(_grid_axis(axis)), int32)


def zeros(shape: Sequence[int], dtype: dtype) -> tensor:
    return full(shape, 0, dtype)


def zeros_like(input: Any) -> tensor:
    x = to_tensor(input)
    return full(x.shape, 0, x.dtype)


def cdiv(x: Any, div: Any) -> Any:
    return (x + (div - 1)) // div


def sigmoid(x: Any) -> tensor:
    return 1 / (1 + math.exp(-x))


def softmax(x: tensor, dim: int | None = None, keep_dims: Any = None, ieee_rounding: bool = False) -> tensor:
    """The result always has the shape of `x`, whatever `keep_dims` says."""
    axis = 0 if dim is None else dim
    weights = math.exp(x - reductions.max(x, axis, keep_dims=True))
    return math.fdiv(weights, reductions.sum(weights, axis, keep_dims=True), ieee_rounding)


def swizzle2d(i: Any, j: Any, size_i: Any, size_j: Any, size_g: Any) -> tuple[Any, Any]:
    """Turns a row-major walk into one that goes column by column through bands of `size_g` rows."""
    position, band_size = i * size_j + j, size_g * size_j
    top = position // band_size * size_g
    rows, inside = minimum(size_i - top, size_g), position % band_size
    return top + inside % rows, inside // rows


# Private in Triton, but libraries use them.
_sum_combine, _elementwise_max, _elementwise_min = operator.add, maximum, minimum
_is_power_of_two = is_power_of_two


def _log2(i: int) -> int:
    return max(int(i).bit_length() - 1, 0)


__getattr__ = core.__getattr__


watch_module(__name__)
