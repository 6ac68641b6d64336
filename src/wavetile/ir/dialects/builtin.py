"""The module that holds everything else."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..core import Block, Op, op

if TYPE_CHECKING:
    from .tt import Func


@op("builtin.module")
class Module(Op):
    """Its `attrs` hold "ttg.num-warps", "ttg.threads-per-warp", "ttg.target" and "ttg.shared"."""

    body: Block

    @property
    def functions(self) -> list[Func]:
        return [op for op in self.body.ops if op.name == "tt.func"]  # type: ignore[misc]

    @property
    def kernel(self) -> Func:
        """The entry point: the first public function."""
        for function in self.functions:
            if function.visibility != "private":
                return function
        raise self.error("has no public function to compile")

    @property
    def num_warps(self) -> int:
        return self.attrs.get("ttg.num-warps", 4)

    @property
    def warp_size(self) -> int:
        return self.attrs.get("ttg.threads-per-warp", 32)
