"""What the scheduler decides for a loop: how far ahead each load runs, and where its tile waits."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Mapping

    from wavetile.ir import Op
    from wavetile.ir.dialects import ttg


class Way(Enum):
    CACHE = "into the L2 cache"  # only a hint, so it may pass any write; the load itself stays where it is
    REGISTERS = "through registers"
    THREADS = "straight to shared memory"
    TMA = "to shared memory by TMA"
    PRODUCER = "by a producer warp"


class Refill(Enum):
    """When an iteration starts its copies. Where dots run beside the threads, later is better."""

    FIRST = auto()
    AFTER_DOT = auto()  # once its first dot has started
    LAST = auto()  # behind a second barrier; its own dots may then run on, if those before them are over


class Stage(NamedTuple):
    load: Any
    way: Way
    ahead: int = 1  # iterations; 0 opens the load's own iteration
    slot: Any = None  # the type of one tile in its ring
    widths: Mapping[Op, int] = {}  # the elements that a thread copies at once; other loads are stored
    alloc: ttg.LocalAlloc | None = None  # the single buffer that its ring replaces


@dataclass(slots=True)
class Schedule:
    stages: list[Stage] = field(default_factory=list)
    refill: Refill = Refill.FIRST
    spans_tiles: bool = False  # the rings start on the next run of this loop as soon as it ends
    is_whole: bool = False  # the rings have a slot for every step, so all copies start before the loop
    rotates: bool = False  # its last dot runs beside the next iteration's arithmetic

    def by(self, *ways: Way) -> list[Stage]:
        return [stage for stage in self.stages if stage.way in ways]

    @property
    def slots(self) -> int:
        """The most tiles of one load that are held at once."""
        return 1 + max((stage.ahead for stage in self.stages if stage.way is not Way.CACHE), default=0)
