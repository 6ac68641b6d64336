"""MLIR's `scf`: structured control flow. It lasts until LLVM text is written."""

from __future__ import annotations

from wavetile.ir.checks import Integer, ends_in, has_type, have_types, require, types_of
from wavetile.ir.core import Block, Op, Value, op
from wavetile.ir.fact import Fact
from wavetile.ir.types import Type, i1
from wavetile.support.intervals import Interval


@op("scf.yield", "attr-dict{ $values : type($values)}", terminates=True)
class Yield(Op):
    values: list[Value]


@op(writes="")
class Finite(Op):
    """It has only the effects of the ops inside. A `while` has more: it may wait for another program."""

    def has_effects(self) -> bool:
        return any(inner.has_effects() for block in self.blocks for inner in block.ops[:-1])


@op("scf.for")
class For(Finite):
    """Counts up to `upper` by a positive `step`. The body takes the count, then the carried values."""

    lower: Value
    upper: Value
    step: Value
    inits: list[Value]
    body: Block

    is_brief = Fact[bool](False)  # it takes too few steps, or runs too seldom, to be worth a pipeline
    keeps_sums = Fact[bool](False)  # where it is cut in two depends on the batch, so none may be deferred
    is_unordered = Fact[bool](False)  # as written, nothing keeps its dots' operands behind its writes
    trips = Fact[Interval | None](None)  # the steps that it takes, as the launch found
    trips_multiple = Fact[int](1)  # their number is one of this

    def infer(self) -> list[Type]:
        return [init.type for init in self.inits]

    @property
    def index(self) -> Value:
        return self.body.args[0]

    @property
    def carried(self) -> list[Value]:
        return self.body.args[1:]

    def verify(self) -> None:
        count, carried = self.lower.type, types_of(self.inits)
        require(self, isinstance(count, Integer), "needs bounds that are integers")
        have_types(self, [self.lower, self.upper, self.step], [count] * 3, "bound")
        have_types(self, self.body.args, [count, *carried], "region argument")
        _yields(self, self.body, carried)


def _yields(op: Op, block: Block, types: list[Type]) -> None:
    last = ends_in(op, block, Yield)
    have_types(last, last.values, types, "value")


@op("scf.if")
class If(Finite):
    condition: Value
    then: Block
    otherwise: Block | None = None

    has_slow_path = Fact[bool](False)  # `otherwise` is a copy of `then` that assumes less, and seldom runs

    def infer(self) -> list[Type]:
        return [value.type for value in self.then.terminator.values]

    def verify(self) -> None:
        has_type(self, self.condition, i1, "its condition")
        require(self, self.otherwise or not self.results, "needs an else region, as it has results")
        for block in self.blocks:
            require(self, not block.args, "has a region with arguments")
            _yields(self, block, types_of(self.results))


@op("scf.execute_region")
class ExecuteRegion(Op):
    """Runs once. Triton keeps each stage of a warp pipeline in one, and `import_ir` opens it."""

    body: Block

    def infer(self) -> list[Type]:
        return [value.type for value in self.body.terminator.values]

    def verify(self) -> None:
        require(self, not self.body.args, "has a region with arguments")
        _yields(self, self.body, types_of(self.results))


@op("scf.condition", "($condition) attr-dict{ $values : type($values)}", terminates=True)
class Condition(Op):
    condition: Value
    values: list[Value]


@op("scf.while")
class While(Op):
    """`before` ends in a Condition. Its values go to `after` while it holds, and then are the results."""

    inits: list[Value]
    before: Block
    after: Block

    def infer(self) -> list[Type]:
        return [arg.type for arg in self.after.args]

    def verify(self) -> None:
        have_types(self, self.before.args, types_of(self.inits), "region argument")
        test = ends_in(self, self.before, Condition)
        has_type(test, test.condition, i1, "its condition")
        have_types(test, test.values, types_of(self.after.args), "value")
        _yields(self, self.after, types_of(self.inits))


def channels(op: For | If | While) -> list[tuple[list[Op], list[list[Value]]]]:
    """How values pass through `op`: ops that each send a list, and the lists in which those arrive."""
    ends = [block.terminator for block in op.blocks]
    if isinstance(op, For):
        return [([op, *ends], [op.carried, op.results])]
    if isinstance(op, If):
        return [(ends, [op.results])]
    return [([op, ends[1]], [op.before.args]), ([ends[0]], [op.after.args, op.results])]


def sent_field(op: Op) -> str:
    """The field that lists the values which a loop or a terminator sends."""
    return "inits" if isinstance(op, For | While) else "values"
