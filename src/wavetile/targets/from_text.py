"""The ways into the pipeline for IR that came as text. A compile from Python needs none of this."""

from __future__ import annotations

from ..base.context import Context
from ..ir import Module
from ..ir.dialects import tt
from ..lower import lower
from ..passes.adopt import adopt, check_parameters, require_layouts
from ..passes.allocate_shared import allocate_shared
from ..passes.expand_block_pointers import expand_block_pointers
from ..passes.expand_laid_out import expand_laid_out
from ..passes.inline import inline
from ..passes.place_barriers import place_barriers
from ..passes.structure_control_flow import structure_control_flow
from . import get_target
from .backend import Pass
from .compiler import run_passes


def make_kernel(module: Module, target: str) -> None:
    """Leave one structured function of the ops that the front end also writes."""
    context = Context(get_target(target))
    run_passes([Pass(structure_control_flow), Pass(inline)], module, context)
    module.body.ops = [module.kernel]
    run_passes([Pass(expand_block_pointers), Pass(adopt)], module, context)
    check_parameters(module.kernel)


def make_functions(module: Module, context: Context) -> None:
    """The same for every function, as `wavetile opt` wants it."""
    require_layouts(module)
    structure_control_flow(module, context)
    if any(isinstance(op, tt.Call) for op in module.walk()):  # otherwise private functions may stay
        inline(module, context)
    adopt(module, context)


def lower_unfolded(module: Module, context: Context) -> None:
    """Lower every function, with each op just where its rule asks for it."""
    expand_laid_out(module, context)
    allocate_shared(module, context)
    place_barriers(module, context)
    lower(module, context, fold=False)
