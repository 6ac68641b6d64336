"""What a `for` or `while` statement can be given. The front end builds the loops."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from typing import Any

from .building import check_unrolled
from .compile_time import static_int


class static_range:
    """A loop that is unrolled, so that its index is known at compile time."""

    def __init__(self, arg1: Any, arg2: Any = None, step: Any = None) -> None:
        self.start: Any = 0 if arg2 is None else arg1
        self.end: Any = arg1 if arg2 is None else arg2
        self.step = 1 if step is None else step

    def __iter__(self) -> Iterator[int]:
        bounds = [
            static_int(each, "the bound of an unrolled loop") for each in (self.start, self.end, self.step)
        ]
        for count, index in enumerate(builtins.range(*bounds)):
            check_unrolled(count)  # `sum` and `tuple` iterate too, out of the front end's sight
            yield index


class range(static_range):
    """A run-time loop. Only a comprehension unrolls it."""

    def __init__(
        self,
        arg1: Any,
        arg2: Any = None,
        step: Any = None,
        num_stages: int | None = None,
        loop_unroll_factor: int | None = None,
        disallow_acc_multi_buffer: bool = False,
        flatten: bool = False,
        warp_specialize: bool = False,
        disable_licm: bool = False,
    ) -> None:
        super().__init__(arg1, arg2, step)
        counts = {"num_stages": num_stages, "loop_unroll_factor": loop_unroll_factor}
        self.attrs: dict[str, Any] = {
            f"tt.{name}": static_int(count, name) for name, count in counts.items() if count is not None
        }
        if flatten:
            self.attrs["tt.flatten"] = True


def condition(arg1: Any, disable_licm: bool = False) -> Any:
    return arg1
