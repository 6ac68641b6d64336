"""MLIR's `gpu`: what the lanes of a wave, and the waves of a block, do together."""

from __future__ import annotations

from ..core import Op, Value, op
from ..types import Type, i1


@op("gpu.barrier")
class Barrier(Op):
    """All threads of the block meet, and see one another's writes to shared and global memory."""


@op("ttg.local_barrier")
class LocalBarrier(Op):
    """The same for shared memory alone: global accesses may still be under way."""


@op("gpu.subgroup_reduce")
class SubgroupReduce(Op):
    kind: str
    src: Value
    uniform: bool = False
    cluster_size: int | None = None
    cluster_stride: int = 1

    def infer(self) -> Type:
        return self.src.type


@op("gpu.shuffle")
class Shuffle(Op):
    mode: str  # xor, up, down, idx
    src: Value
    offset: Value
    width: Value

    def infer(self) -> list[Type]:
        return [self.src.type, i1]
