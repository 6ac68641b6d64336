"""What the user promises about a value. The sanitiser checks each promise."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..base.errors import CompilationError
from ..ir.dialects import llvm, tt
from .building import builder
from .casts import to_tensor
from .compile_time import as_tuple, static_int
from .dtypes import int1, int64
from .reductions import any_of, gather
from .shapes import positions
from .values import tensor


def assume(cond: Any) -> None:
    holds = to_tensor(cond).to(int1)
    if builder().options.sanitize:  # and no assumption, which would prove the check away
        builder().add(tt.Assert(holds.handle, "tl.assume is false"))
    else:
        builder().add(llvm.Assume((~any_of(~holds) if holds.shape else holds).handle))


def _hint(name: str, attribute: str, x: Any, values: Any, check: Callable[..., tensor]) -> Any:
    if not isinstance(x, tensor):  # such as an argument that equals 1: all is known already
        return x
    amounts = tuple(static_int(each, "a hint") for each in as_tuple(values))
    if len(amounts) != max(len(x.shape), 1) or min(amounts) < 1:
        raise CompilationError(f"tl.{name} takes one positive integer for each axis of {x}, not {values}")
    if x.dtype.is_floating():
        return x
    if builder().options.sanitize:
        unit = max(x.dtype.element_ty.itemsize, 1) if x.dtype.is_ptr() else 1
        for axis, amount in enumerate(amounts):
            if amount > 1:
                holds = check(x.to(int64), axis, amount, unit)
                builder().add(tt.Assert(holds.handle, f"tl.{name}(..., {values}) is false"))
    source = x.handle.op
    if source is None or len(source.results) > 1 or source not in builder().ops:
        # The promise holds from here on only, and needs an op of its own to stand on.
        original, x = x, (x | False if x.dtype.is_bool() else x + 0)
        builder().hinted[x.handle] = original.handle
    # The analysis counts in powers of two, and a multiple of 24 is a multiple of 8.
    x.handle.op.attrs[attribute] = tuple(amount & -amount for amount in amounts)
    return x


def _step_from_previous(x: tensor, axis: int) -> tuple[tensor, tensor]:
    """Each element's position along `axis`, and by how much it exceeds the one before."""
    position = positions(x.shape, axis)
    return position, x - gather(x, position - (position > 0), axis)


def _is_multiple(x: tensor, axis: int, amount: int, unit: int) -> tensor:
    """Of a run of consecutive values, only the first has to be a multiple."""
    holds = x % amount == 0
    for each in range(len(x.shape)):
        holds |= _step_from_previous(x, each)[1] == unit
    return holds


def _runs_step_by(x: tensor, axis: int, length: int, step: int) -> tensor:
    if not x.shape:
        return to_tensor(True)
    position, found = _step_from_previous(x, axis)
    return (position % length == 0) | (found == step)


def multiple_of(input: Any, values: Any) -> Any:
    return _hint("multiple_of", "tt.divisibility", input, values, _is_multiple)


def max_contiguous(input: Any, values: Any) -> Any:
    return _hint("max_contiguous", "tt.contiguity", input, values, _runs_step_by)


def max_constancy(input: Any, values: Any) -> Any:
    def check(x: tensor, axis: int, length: int, _: int) -> tensor:
        return _runs_step_by(x, axis, length, 0)

    return _hint("max_constancy", "tt.constancy", input, values, check)
