"""The ways into the pipeline for IR that came as text. A compile from Python needs none of this."""

from __future__ import annotations

from ..base.context import Context
from ..ir import Module
from ..lower import lower
from ..passes.adopt import adopt
from ..passes.allocate_shared import allocate_shared
from ..passes.inline import inline
from ..passes.place_barriers import place_barriers
from ..passes.structure_control_flow import structure_control_flow
from . import get_target
from .backend import Pass
from .compiler import run_passes

ONE_FUNCTION = (Pass(structure_control_flow), Pass(inline))


def make_kernel(module: Module, target: str) -> None:
    """Leave one structured function of the ops that the front end also writes."""
    run_passes([*ONE_FUNCTION, Pass(adopt)], module, Context(get_target(target)))


def lower_unfolded(module: Module, context: Context) -> None:
    """`wavetile opt`'s lowering: of every function, with each op just where its rule asks for it."""
    structure_control_flow(module, context)
    if "ttg.shared" not in module.attrs:
        allocate_shared(module, context)
    place_barriers(module, context)
    lower(module, context, fold=False)
