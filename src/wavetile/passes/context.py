"""What one compile carries from pass to pass."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from wavetile.abi.binary import Note
from wavetile.abi.options import Options
from wavetile.abi.questions import Pair
from wavetile.hardware import Chip
from wavetile.ir import Op
from wavetile.support.errors import Location

from .schedule.schedule import Schedule
from .target import Target


@dataclass(slots=True)
class Context:
    """Every pass is a function of `(module, context)` that changes the module in place."""

    target: Target
    options: Options = field(default_factory=Options)
    pins: set[str] = field(default_factory=set)  # what the IR came with, and is binding: see `layouts.pins`
    answers: tuple[int, ...] | None = None  # the launch's; None if nothing may be assumed of it
    budget: int | None = None  # bytes of shared memory to fit into; `wavetile opt` has no limit
    stage_limit: int | None = None  # set when a pipeline of more stages did not fit
    written_warps: int = 0  # those of the launch, before any pass has changed them
    tiling: Any = None  # the `retile.plan.Tiling` that suits the launch's grid
    grid_fits: bool = False  # the launch has under 2**31 programs in all
    has_idle_units: bool = False  # the grid has no more programs than the card has units
    spans: dict[Any, tuple[int, int]] = field(default_factory=dict)  # of sums of offsets, as the launch found
    apart: set[Pair] = field(default_factory=set)  # the arguments whose storages it found not to overlap
    schedules: dict[Any, Schedule] = field(default_factory=dict)  # by loop
    notes: list[Note] = field(default_factory=list)
    messages: list[dict[str, Any]] = field(default_factory=list)  # see Binary.messages

    @property
    def chip(self) -> Chip:
        return self.target.chip

    @property
    def units(self) -> int:
        return self.options.units or self.chip.units

    def note(self, kind: str, loc: Location | None, message: str, **details: Any) -> None:
        """Record a decision and its reason, for `explain`."""
        self.notes.append(Note(kind, loc, message, details))

    def declined(self, at: Op | Location | None, what: str, reason: str) -> None:
        """Record a refusal, where a user could expect `what`. It reads "no {what}, because {reason}"."""
        loc = at.loc if isinstance(at, Op) else at
        self.note("declined", loc, f"no {what}, because {reason}", what=what, reason=reason)
