"""Reductions, scans, and the other operations that combine the elements of a tile."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from wavetile.ir import Block, Value
from wavetile.ir.dialects import tt
from wavetile.support.errors import CompilationError

from .arithmetic import maximum, minimum, where
from .building import builder, emit, ir_type
from .casts import constant, reinterpret, to_tensor
from .commuting import may_commute
from .compile_time import as_tuple
from .dtypes import checked_shape, dtype, float32, get_int_dtype, int32, int64, is_power_of_two
from .memory import mask_handle
from .shapes import along, arange, checked_axis, expand_dims, positions, ravel
from .values import tensor

_NOWHERE = 1 << 30  # no tile has such an index


def _sources(input: Any) -> list[tensor]:
    sources = [to_tensor(each) for each in as_tuple(input)]
    if len({each.shape for each in sources}) != 1:
        raise CompilationError(f"all inputs must have the same shape, not {sources}")
    return sources


def _combiner(
    sources: Sequence[tensor], combine_fn: Any, end: type[tt.ReduceReturn | tt.ScanReturn]
) -> Block:
    operands = [tensor(Value(each.dtype.ir), each.dtype) for each in [*sources, *sources]]
    with builder().inside(Block(each.handle for each in operands)) as block:
        returned = builder().call(combine_fn, *operands)
        results = [to_tensor(each) for each in as_tuple(returned)]
        expected = operands[: len(sources)]
        if len(results) != len(expected) or not all(
            a.handle.type is b.handle.type for a, b in zip(results, expected, strict=True)
        ):
            raise CompilationError(f"the combining function must return {expected}, not {results}")
        builder().add(end([each.handle for each in results]))
    return block


def reduce(input: Any, axis: int | None, combine_fn: Any, keep_dims: bool = False) -> Any:
    sources = _sources(input)
    rank = len(sources[0].shape)
    reduced = list(range(rank)) if axis is None else [checked_axis(axis, rank)]
    if axis is None:
        # Padding may lie between the rows of such a tile, so to ravel it would move data.
        while not all(map(is_power_of_two, sources[0].shape[1:])):
            sources = list(reduce(tuple(sources), -1, combine_fn))
        sources = [ravel(each) for each in sources]
    axis = 0 if axis is None else reduced[0]
    combiner = _combiner(sources, combine_fn, tt.ReduceReturn)
    if may_commute(combiner):
        op = builder().add(tt.Reduce([each.handle for each in sources], axis, combiner))
        results = [source.with_handle(result) for source, result in zip(sources, op.results, strict=True)]
    else:  # a scan keeps the order
        scanned = associative_scan(tuple(sources), axis, combine_fn)
        results = [picked(each, axis, each.shape[axis] - 1) for each in scanned]
    if keep_dims:
        results = [expand_dims(each, reduced) for each in results]
    return tuple(results) if isinstance(input, tuple) else results[0]


def associative_scan(input: Any, axis: int, combine_fn: Any, reverse: bool = False) -> Any:
    sources = _sources(input)
    axis = checked_axis(axis, len(sources[0].shape))
    combiner = _combiner(sources, combine_fn, tt.ScanReturn)
    op = builder().add(tt.Scan([each.handle for each in sources], axis, combiner, bool(reverse)))
    results = [source.with_handle(result) for source, result in zip(sources, op.results, strict=True)]
    return tuple(results) if isinstance(input, tuple) else results[0]


def _accumulate(input: Any, element: dtype | None, combine: Callable[[tensor], tensor]) -> tensor:
    """Unless the caller names a type, narrow ones are combined in 32 bits. Floats are then rounded once."""
    x = to_tensor(input)
    if element is not None or x.dtype.primitive_bitwidth >= 32:
        return combine(x.to(element or x.dtype))
    if x.dtype.is_int():
        return combine(x.to(get_int_dtype(32, x.dtype.is_int_signed())))
    return combine(x.to(float32)).to(x.dtype)


def sum(input: Any, axis: int | None = None, keep_dims: bool = False, dtype: dtype | None = None) -> tensor:
    return _accumulate(input, dtype, lambda x: reduce(x, axis, operator.add, keep_dims))


def cumsum(input: Any, axis: int = 0, reverse: bool = False, dtype: dtype | None = None) -> tensor:
    return _accumulate(input, dtype, lambda x: associative_scan(x, axis, operator.add, reverse))


def cumprod(input: Any, axis: int = 0, reverse: bool = False, dtype: dtype | None = None) -> tensor:
    return _accumulate(input, dtype, lambda x: associative_scan(x, axis, operator.mul, reverse))


def xor_sum(input: Any, axis: int | None = None, keep_dims: bool = False) -> tensor:
    return reduce(input, axis, operator.xor, keep_dims)


def reduce_or(input: Any, axis: int | None = None, keep_dims: bool = False) -> tensor:
    return reduce(input, axis, operator.or_, keep_dims)


def picked(x: tensor, axis: int, index: Any) -> tensor:
    """What lies at `index` along an axis, bit for bit."""
    bits = x.to(int64) if x.dtype.is_ptr() else x
    bits = reinterpret(x, get_int_dtype(x.dtype.primitive_bitwidth, True)) if x.dtype.is_floating() else bits
    is_there = along(arange(0, x.shape[axis]) == index, axis, len(x.shape))
    return reinterpret(reduce_or(where(is_there, bits, constant(0, bits.dtype)), axis), x.dtype)


def any_of(flags: tensor) -> tensor:
    """Whether any element is true."""
    return reduce_or(flags.to(int32)) != 0 if flags.shape else flags


def _with_index(x: tensor, axis: int | None, pick: Callable[..., tensor], keep_dims: bool) -> Any:
    """The best element and its index; among equals, the first. As in `max`, any number beats a NaN.

    Two plain reductions take fewer instructions than one over pairs.
    """
    if axis is None:
        index = arange(0, x.numel).reshape(x.shape)
    else:
        index = positions(x.shape, axis := checked_axis(axis, len(x.shape)))
    best = reduce(x, axis, pick, keep_dims)
    is_best = x == (best if keep_dims or axis is None else expand_dims(best, axis))
    first = reduce(where(is_best, index, _NOWHERE), axis, minimum, keep_dims)
    return best, first & _NOWHERE - 1  # which is 0 for a row of NaNs


def _extreme(name: str, pick: Callable[..., tensor]) -> tuple[Any, Any]:
    def extreme(
        input: Any,
        axis: int | None = None,
        return_indices: bool = False,
        return_indices_tie_break_left: bool = True,
        keep_dims: bool = False,
    ) -> Any:
        x = to_tensor(input)
        if return_indices:
            return _with_index(x, axis, pick, keep_dims)
        if x.dtype.primitive_bitwidth < 32:
            x = x.to(float32 if x.dtype.is_floating() else int32)
        return reduce(x, axis, pick, keep_dims)

    def position(
        input: Any, axis: int | None, tie_break_left: bool = True, keep_dims: bool = False
    ) -> tensor:
        return _with_index(to_tensor(input), axis, pick, keep_dims)[1]

    extreme.__name__ = extreme.__qualname__ = name
    position.__name__ = position.__qualname__ = f"arg{name}"
    return extreme, position


max, argmax = _extreme("max", maximum)
min, argmin = _extreme("min", minimum)


def histogram(input: tensor, num_bins: int, mask: Any = None) -> tensor:
    """Counts the elements equal to 0, 1, ... `num_bins - 1`. Others are ignored."""
    if len(input.shape) != 1 or not input.dtype.is_int():
        raise CompilationError(f"tl.histogram takes a vector of integers, not {input}")
    counts = ir_type(int32, checked_shape([num_bins]))
    if input.dtype.int_bitwidth > 32:
        input = where((input >= 0) & (input < num_bins), input, num_bins)
    return emit(tt.Histogram(input.to(int32).handle, mask_handle(mask, input.shape), type=counts), int32)


def gather(src: tensor, index: tensor, axis: int) -> tensor:
    axis = checked_axis(axis, len(src.shape))
    if not index.dtype.is_int():
        raise CompilationError(f"tl.gather takes integer indices, not {index.dtype}")
    others = [each.shape[:axis] + each.shape[axis + 1 :] for each in (src, index)]
    if len(src.shape) != len(index.shape) or others[0] != others[1]:
        raise CompilationError(f"the shapes of {src} and {index} may differ only along axis {axis}")
    return emit(tt.Gather(src.handle, index.to(int32).handle, axis), src.dtype)
