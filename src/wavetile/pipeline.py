"""The way of a kernel from tile IR to a binary: every pass, in the order in which they run.

    Python -- front end --.
                          +-- prepare -- ttir -- tiles, schedule -- ttgir -- shared, lower -- llir -- LLVM
    IR text -- import ----'

Compiling takes two steps, because the compiler has questions for the launch. `prepare` simplifies the kernel
and asks them, and `compile_module` builds the variant for one set of answers.

IR that comes with layouts or buffers takes the same way. Those are binding (`passes.layouts.pins`), so the
optional passes decline it, and so does any other that would decide the same thing.

To watch it: `wavetile compile FILE --print-after-all`. To run one pass: `wavetile opt FILE --its-name`.
"""

from __future__ import annotations

import importlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from . import ir
from .abi import dtypes
from .abi.binary import Binary, Packing, Parameter, symbol_for
from .abi.options import Options
from .abi.questions import Questions
from .hardware import Chip
from .ir import Module
from .ir.types import TensorDesc
from .passes.context import Context
from .passes.imported.import_ir import check_parameters
from .passes.layouts.pins import BUFFERS, DUMP, LAYOUTS, pins_of
from .passes.specialize.specialize import ask
from .support import settings
from .support.errors import CompilationError, OutOfResources
from .targets import get_target

PassFunction = Callable[[Module, Context], object]
Watcher = Callable[[str, Module, float], None]


class Pass(NamedTuple):
    """A function of `(module, context)` that changes the module. It is imported when it first runs."""

    home: str  # its module, then `:function` unless that has the module's name
    optional: bool = False  # a kernel is right without it, so `Options.skip_passes` may name it
    needs: str = ""  # what the chip's row must have
    after: str = ""  # the passes that must have had their turn
    unless: str = ""  # it declines a kernel that pins this

    @property
    def name(self) -> str:
        return self.home.replace(":", ".").rpartition(".")[2]

    @property
    def function(self) -> PassFunction:
        return getattr(importlib.import_module("wavetile." + self.home.partition(":")[0]), self.name)

    def applies_to(self, chip: Chip) -> bool:
        return not self.needs or bool(getattr(chip, self.needs))


# fmt: off
PIPELINE = {
    # IR that comes as text is brought to the form that the front end writes.
    "import": (
        Pass("passes.imported.structure_control_flow"),
        Pass("passes.imported.inline", after="structure_control_flow"),
        Pass("passes.imported.inline:keep_kernel", after="inline"),
        Pass("passes.imported.expand_block_pointers", after="inline"),
        Pass("passes.imported.import_ir", after="inline"),
    ),
    # The outcome is the stage "ttir", which the launch is asked about.
    "prepare": (
        Pass("passes.limits:set_block"),
        Pass("passes.expand.expand_descriptors"),
        Pass("passes.expand.pad_tiles", after="expand_descriptors"),
        Pass("passes.specialize.hints:drop_hints"),
        Pass("passes.simplify.simplify"),
        Pass("passes.specialize.wrap_arounds:mask_clamped_loads", optional=True),
    ),
    # Whole tiles, which have no layouts yet.
    "tiles": (
        Pass("passes.specialize.specialize", unless=DUMP),
        Pass("passes.simplify.simplify"),
        Pass("passes.specialize.hints:limit_hints", after="specialize", unless=LAYOUTS),
        Pass("passes.expand.check_overflow", unless=DUMP),
        Pass("passes.layouts.swap_operands:swap_few_rows", optional=True, needs="has_wgmma"),
        Pass("passes.expand.expand_dots"),
        Pass("passes.expand.expand_casts", after="expand_dots"),
        Pass("passes.layouts.order_accesses:record_order", unless=LAYOUTS),
        Pass("passes.specialize.pair_accesses", optional=True, after="record_order"),
        Pass("passes.retile.retile", optional=True, after="limit_hints record_order"),
        Pass("passes.specialize.add_fast_path", optional=True),
        Pass("passes.specialize.version_loops", optional=True, after="add_fast_path"),
        Pass("passes.specialize.roll_slow_paths", optional=True, after="version_loops"),
        Pass("passes.specialize.wrap_arounds:mark_wrap_arounds", optional=True),
        Pass("passes.specialize.split_pointers", optional=True, after="check_overflow mark_wrap_arounds"),
        Pass("passes.simplify.simplify"),
        Pass("passes.simplify.shrink_loads", optional=True, after="split_pointers"),
        Pass("passes.simplify.narrow_floats", optional=True),
        Pass("passes.expand.device_log", after="check_overflow retile"),
        Pass("passes.layouts.swap_operands:swap_weights", optional=True, needs="has_wgmma", after="retile"),
        Pass("passes.simplify.trim_dots", optional=True, after="retile swap_weights"),
        Pass("passes.specialize.rotate_rows", optional=True, after="retile device_log"),
        Pass("passes.layouts.assign_layouts", after="retile"),
        Pass("passes.layouts.defer_reductions", optional=True, after="assign_layouts"),
        Pass("passes.simplify.simplify"),
        Pass("passes.limits:check_tiles", after="assign_layouts"),
    ),
    # Buffers, and what runs ahead of what. The outcome is the stage "ttgir".
    "schedule": (
        Pass("targets.amd.passes.optimize_epilogue", optional=True, needs="mfma_version"),
        Pass("passes.layouts.apply_layouts:rematerialize", optional=True, needs="mfma_version"),
        Pass("passes.layouts.order_accesses", after="optimize_epilogue rematerialize"),
        Pass("targets.amd.passes.bound_offsets", optional=True, needs="has_buffer_ops"),
        Pass("passes.schedule.cast_late", optional=True, needs="async_copy_bytes"),
        Pass("passes.shared.propose_layouts"),
        Pass("targets.amd.passes.direct_copies", needs="mfma_version"),
        Pass("passes.schedule.stage_operands", after="cast_late", unless=BUFFERS),
        Pass("targets.amd.passes.convert_buffer_ops", optional=True, needs="has_buffer_ops"),
        Pass("targets.amd.passes.index_pointers", optional=True, needs="has_buffer_ops"),
        Pass("targets.nvidia.passes.warp_groups:feed_warp_groups", needs="has_wgmma", after="stage_operands",
             unless=BUFFERS),
        Pass("targets.nvidia.passes.pointer_tma:load_by_tma", optional=True, needs="has_tma"),
        Pass("targets.nvidia.passes.pointer_tma:store_by_tma", optional=True, needs="has_tma"),
        Pass("targets.nvidia.passes.producers:split_producer", optional=True, needs="has_tma"),
        Pass("passes.schedule.pipeline_loops", optional=True, after="stage_operands split_producer"),
        Pass("targets.nvidia.passes.warp_groups:use_warp_groups", needs="has_wgmma", unless=BUFFERS),
        Pass("targets.nvidia.passes.descriptors:use_tma", needs="has_tma", after="pipeline_loops",
             unless=BUFFERS),
        Pass("passes.simplify.simplify"),
        Pass("targets.nvidia.passes.overlap:overlap_stores", optional=True, needs="has_tma", after="use_tma"),
        Pass("targets.nvidia.passes.overlap:rotate_dots", optional=True, needs="has_wgmma"),
        Pass("targets.nvidia.passes.warp_groups:place_waits", needs="has_wgmma", after="rotate_dots",
             unless=BUFFERS),
        Pass("passes.specialize.skip_masks", optional=True, after="pipeline_loops place_waits"),
        Pass("targets.amd.passes.unroll_rings", optional=True, needs="mfma_version", after="skip_masks"),
        Pass("targets.nvidia.passes.mbarriers:place_mbarriers", needs="has_tma", after="place_waits"),
    ),
    "shared": (
        Pass("passes.shared.allocate_shared", after="pipeline_loops"),
        Pass("targets.amd.passes.stagger_waves", needs="mfma_version", after="allocate_shared"),
        Pass("passes.shared.place_barriers", after="allocate_shared stagger_waves"),
    ),
    # One thread's code, which is printed as the stage "llir".
    "lower": (
        Pass("lower.lower"),
    ),
}
# fmt: on
PASSES = [step for stage in PIPELINE.values() for step in stage]

_watchers: list[Watcher] = []


def make_kernel(module: Module, target: str) -> None:
    """Leave one structured function, of the ops that the front end also writes."""
    run_passes(PIPELINE["import"], module, Context(get_target(target)))
    check_parameters(module.kernel)


def prepare(module: Module, target: str, options: Options) -> Questions:
    """Simplify the module in place, and say what a launch should be asked."""
    context = _context(module, target, options)
    run_passes(PIPELINE["prepare"], module, context)
    return Questions() if DUMP in context.pins and not module.guard else ask(module, context)


def compile_module(
    module: Module, target: str, options: Options, answers: tuple[int, ...] | None, stages: Sequence[str]
) -> Binary:
    """Consume a prepared module, and make those `stages` of its machine code.

    With no `answers`, nothing is assumed of the launch.
    """
    backend, context = get_target(target), _context(module, target, options)
    asm: dict[str, str | bytes] = {}
    _note_constraints(module, context)
    if LAYOUTS not in context.pins:
        asm["ttir"] = ir.to_text(module, locations=True)
    context.answers = answers
    run_passes(PIPELINE["tiles"], module, context)
    module, context, asm["ttgir"] = _fit_shared_memory(module, context)

    function, parameters = module.kernel, _parameters(module)
    name = function.symbol
    function.symbol = symbol_for(name)
    module.body.ops = [function]
    run_passes(PIPELINE["lower"], module, context)
    asm["llir"] = llir = backend.llvm_text(module.body.terminator)
    asm |= backend.machine_code(llir, stages)
    return Binary(
        name,
        target,
        asm,
        parameters,
        module.num_warps + module.producer_warps,
        module.warp_size,
        module.attrs.get("ttg.shared", 0),
        module.programs_per_block,
        context.notes,
        context.messages,
        is_cooperative=bool(options.launch_cooperative_grid),
        packing=module.packing or Packing(),
    )


def run_passes(passes: Iterable[Pass], module: Module, context: Context) -> None:
    for step in passes:
        declines = context.pins and (step.optional or step.unless in context.pins)
        if step.applies_to(context.chip) and not declines and step.name not in context.options.skip_passes:
            run_pass(step.name, step.function, module, context)


def run_pass(name: str, function: PassFunction, module: Module, context: Context) -> None:
    """Every pass runs here, to be timed, shown to any watchers, and with WAVETILE_VERIFY, verified."""
    start = time.perf_counter()
    function(module, context)
    seconds = time.perf_counter() - start
    for watcher in _watchers:
        watcher(name, module, seconds)
    if settings.verify():
        try:
            ir.verify(module)
        except CompilationError as error:
            raise AssertionError(f"the pass {name} broke the IR: {error}") from error


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Call it after each pass, with the pass's name, the module, and the seconds that the pass took."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


def _fit_shared_memory(module: Module, context: Context) -> tuple[Module, Context, str]:
    """Run the passes that use shared memory, with fewer and fewer stages until the kernel fits.

    At a limit of 0 stages, not even the operands of dots get buffers: they pass through scratch, in rounds.
    """
    limit = None
    while True:
        attempt = module.clone({})
        trial = replace(context, notes=list(context.notes), schedules={}, stage_limit=limit)
        run_passes(PIPELINE["schedule"], attempt, trial)
        text = ir.to_text(attempt, locations=True)
        try:
            run_passes(PIPELINE["shared"], attempt, trial)
        except OutOfResources:
            if limit == 0:
                raise
            limit = max((schedule.slots for schedule in trial.schedules.values()), default=1) - 1
        else:
            return attempt, trial, text


def _context(module: Module, target: str, options: Options) -> Context:
    optional = [step.name for step in PASSES if step.optional]
    for name in options.skip_passes:
        if name not in optional:
            raise CompilationError(f"`skip_passes` cannot name {name!r}; it takes {', '.join(optional)}")
    backend = get_target(target)
    pins = pins_of(module)
    if LAYOUTS in pins and not module.is_source:
        pins.add(DUMP)
    return Context(backend, options, pins, budget=backend.chip.shared_bytes)


def _note_constraints(module: Module, context: Context) -> None:
    """What was settled before the passes had a say."""
    warps, asked = module.num_warps, context.options.num_warps
    if context.pins:
        reason = f"the kernel comes with its own {' and '.join(sorted(context.pins - {DUMP}))}"
        context.declined(module.kernel, "re-tiling or pipelining", reason)
    if warps < asked and LAYOUTS not in context.pins:
        message = f"{warps} warps in place of {asked}, because a block can have no more"
        context.note("hint", module.kernel.loc, message, num_warps=warps)


def _parameters(module: Module) -> list[Parameter]:
    kernel = module.kernel
    return [
        kernel.parameter(arg)._replace(
            dtype="tensor_map" if isinstance(arg.type, TensorDesc) else dtypes.from_ir(arg.type)
        )
        for arg in kernel.body.args
    ]
