"""The module that holds everything else."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from wavetile.abi.binary import Packing
from wavetile.abi.questions import Row
from wavetile.ir.checks import have_types, require, types_of
from wavetile.ir.core import Block, Op, Value, op
from wavetile.ir.fact import Fact
from wavetile.ir.text.spelling import NEWEST, Spelling

if TYPE_CHECKING:
    from .tt import Func


class Guard(NamedTuple):
    """The `abi.Questions` on whose best answers the code relies."""

    steps: tuple[Row, ...]
    questions: tuple[Row, ...]


@op("builtin.module")
class Module(Op):
    """Its `attrs` hold "ttg.num-warps", "ttg.threads-per-warp", "ttg.target" and "ttg.shared"."""

    body: Block
    symbol: str | None = None
    spelling: Spelling = NEWEST

    # What a dump needs in order to be launched by itself. `abi.Binary` has the same.
    is_source = Fact[bool](False)  # any layouts are its author's, as in Gluon
    guard = Fact[Guard | None](None)
    programs_per_block = Fact[int](1)
    packing = Fact[Packing | None](None)
    producer_warps = Fact[int](0)  # beyond `num_warps`
    messages = Fact[tuple[dict[str, Any], ...]](())

    @property
    def is_retiled(self) -> bool:
        """Whether its tiles are others than the author's."""
        return self.programs_per_block > 1 or bool(self.packing and self.packing.is_merged)

    @property
    def is_stacked(self) -> bool:
        """Whether the first axis of its tiles is that of the programs in a block."""
        return self.programs_per_block > 1 and not (self.packing and self.packing.is_merged)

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
        return int(self.attrs.get("ttg.num-warps", 4))

    @property
    def warp_size(self) -> int:
        return int(self.attrs.get("ttg.threads-per-warp", 32))

    def verify(self) -> None:
        require(self, not self.body.args, "takes no arguments")
        functions: dict[str, Func] = {}
        for function in self.functions:
            if functions.setdefault(str(function.symbol), function) is not function:
                raise function.error(f"defines {function.symbol!r} a second time")
        calls: list[Any] = [
            inner for each in self.functions for inner in each.walk() if inner.name == "tt.call"
        ]
        for call in calls:
            if (callee := functions.get(str(call.callee))) is None:
                raise call.error(f"calls {call.callee!r}, which is not defined")
            have_types(call, call.args, types_of(callee.body.args), "argument")
            have_types(call, call.results, callee.result_types, "result")


@op(
    "builtin.unrealized_conversion_cast",
    "{ $srcs : type($srcs)} to type($results) attr-dict",
    pure=True,
    any_results=True,
)
class UnrealizedCast(Op):
    """Stands between two kinds of type in a module that is half lowered."""

    srcs: list[Value]

    def infer(self) -> None:
        return None

    def verify(self) -> None:
        require(self, self.results, "needs a result")


@op()
class Unregistered(Op):
    """An op of a dialect that we don't know. It may have any effect. Each name gets its own subclass."""

    args: list[Value]
    regions: list[Block]

    def infer(self) -> None:
        return None
