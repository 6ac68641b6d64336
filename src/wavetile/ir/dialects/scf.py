"""MLIR's `scf`: structured control flow. It lasts until LLVM text is written."""

from __future__ import annotations

from ..core import Block, Op, Value, op
from ..types import Type


@op("scf.yield")
class Yield(Op):
    values: list[Value]


@op("scf.for")
class For(Op):
    """Counts from `lower` up to `upper` by a positive `step`. The body takes the count, then the carried values."""

    lower: Value
    upper: Value
    step: Value
    inits: list[Value]
    body: Block

    def infer(self) -> list[Type]:
        return [init.type for init in self.inits]

    @property
    def index(self) -> Value:
        return self.body.args[0]

    @property
    def carried(self) -> list[Value]:
        return self.body.args[1:]


@op("scf.if")
class If(Op):
    condition: Value
    then: Block
    otherwise: Block | None = None

    def infer(self) -> list[Type]:
        return [value.type for value in self.then.terminator.values]


@op("scf.condition")
class Condition(Op):
    condition: Value
    values: list[Value]


@op("scf.while")
class While(Op):
    """`before` ends in a Condition, whose values go to `after` while it holds and are the results when it fails."""

    inits: list[Value]
    before: Block
    after: Block

    def infer(self) -> list[Type]:
        return [arg.type for arg in self.after.args]
