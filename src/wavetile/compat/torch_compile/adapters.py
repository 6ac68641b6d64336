"""What we change in PyTorch. Each function is given one of its modules, as soon as that is imported.

Whatever an adapter needs of the module it looks up at once, so that a release that lacks it is found out.
"""

from __future__ import annotations

import functools
import operator
import re
from pathlib import Path
from typing import Any

import wavetile.language as tl
from wavetile.compat.patches import Patches
from wavetile.hardware import GPUTarget
from wavetile.runtime.jit import JITFunction
from wavetile.runtime.kernels.ahead_of_time import ASTSource
from wavetile.runtime.tensors import MockTensor
from wavetile.support import settings
from wavetile.support.errors import CompilationError

from . import check, user_kernels
from .portable import LikelyLaunch, PortableKernel, outline


def autotuner(module: Any, patches: Patches) -> None:
    """Inductor compiles a kernel for each of its configurations, mostly in workers that pickle the result."""
    tuner, result, grids = module.CachingAutotuner, module.TritonCompileResult, module.GridExpr
    describe, choose_options = tuner._create_compile_meta, tuner._create_compile_options
    none_fits = module.NoTritonConfigsError

    def compile_one(_: Any, self: Any, config: Any) -> Any:
        check()
        meta, sizes = describe(self, config), _likely_sizes(self)
        try:
            grid = grids.from_meta(self.inductor_meta, config).eval_slow(sizes)
        except NameError:  # only the launch knows it
            grid = 1, 1, 1
        function = _as_in_worker(self.fn) if self.heuristic_type.name == "TEMPLATE" else self.fn
        kernel = PortableKernel(
            ASTSource(function, meta["signature"], meta["constants"], meta["configs"][0]),
            functools.partial(_load, function.file, function.name),
            choose_options(self, config, meta),
            None if meta["device_type"] == "cpu" else GPUTarget(meta["device_type"], meta["cc"], 0),
            LikelyLaunch(grid, sizes),
        )
        return result(kernel, config, meta, self.inductor_meta)

    def compile_all(theirs: Any, self: Any) -> None:
        """The emulator's times say nothing of a card, so there the first configuration that fits is taken."""
        if self.device_props.type == "cpu" and self.configs and not settings.check_all_configs():
            *firsts, last = self.configs
            for config in firsts:
                self.configs = [config]
                try:
                    return theirs(self)
                except none_fits:
                    self.configs = [last]
        return theirs(self)

    def descend(theirs: Any, self: Any, launcher: Any, *args: Any, **kwargs: Any) -> Any:
        """Nor does `max-autotune` search on from there."""
        return launcher if self.device_props.type == "cpu" else theirs(self, launcher, *args, **kwargs)

    def before_pickling(theirs: Any, self: Any) -> Any:
        if isinstance(self.fn, JITFunction):
            self.fn = outline(self.fn)
        return theirs(self)

    patches.wrap(tuner, "_precompile_config", compile_one)
    patches.wrap(tuner, "_precompile_worker", compile_all)
    patches.wrap(tuner, "coordinate_descent_tuning", descend)
    patches.wrap(tuner, "prepare_for_pickle", before_pickling)
    patches.set(module, CompiledKernel=PortableKernel)  # the class that a result is unpickled as
    _shorten_launches(module, patches)


def _shorten_launches(module: Any, patches: Patches) -> None:
    """A step of small kernels takes as long as the host needs to launch them."""
    tuner, profiler, debug_mode = (
        module.CachingAutotuner,
        module.autograd_profiler,
        module.get_active_debug_mode,
    )
    run_slowly = tuner.run

    def write(theirs: Any, self: Any, scope: dict[str, Any], parameters: Any, arguments: list[str]) -> Any:
        """Call the binder in place of `CompiledKernel.run`. It can be replaced, so look it up each time."""
        own = arguments[arguments.index("launch_exit_hook") + 1 :]
        scope |= {"runner": operator.call, "_wavetile": scope["runner"].__self__.relauncher()}
        direct = ["_wavetile.launch", "(grid_0, grid_1, grid_2)", *own, "_stream=stream"]
        return theirs(self, scope, parameters, direct)

    def run(self: Any, *args: Any, stream: Any, **kwargs: Any) -> Any:
        """Once a configuration is chosen, there is nothing left to do unless someone is watching."""
        launchers = self.launchers
        if kwargs or len(launchers) != 1 or profiler._is_profiler_enabled or debug_mode():
            return run_slowly(self, *args, stream=stream, **kwargs)
        if getattr(launchers[0], "is_settled", False):
            return launchers[0](*args, stream)
        result = run_slowly(self, *args, stream=stream)
        chosen, dumps = self.launchers[0], self.dump_launch_params or self.dump_launch_tensors
        chosen.is_settled = not (dumps or chosen.store_cubin or self.triton_interpret)
        return result

    patches.wrap(module.TritonCompileResult, "_gen_launcher_code", write)
    if "_cached_launcher" not in run_slowly.__code__.co_names:  # later releases do this themselves
        patches.set(tuner, run=run)


def _likely_sizes(tuner: Any) -> dict[str, int]:
    """A static size is assigned in the kernel's text. Of a dynamic one there is a hint, rounded up."""
    hints = tuner.size_hints if isinstance(tuner.size_hints, dict) else {}
    sizes = {f"{axis}numel": size for axis, size in hints.items()}
    sizes |= {name: int(size) for name, size in re.findall(r"(\w+numel\w*) = (\d+)\n", tuner.fn.src)}
    return sizes | tuner.inductor_meta.get("likely_grid", {})


def _load(file: str, name: str) -> JITFunction:
    from torch._inductor.runtime.compile_tasks import _reload_python_module

    return getattr(_reload_python_module(Path(file).stem, file, set_sys_modules=False), name).fn


def _as_in_worker(function: JITFunction) -> JITFunction:
    """A worker has a candidate's text under another path, which its machine code names."""
    from torch._inductor.codecache import PyCodeCache

    _, file = PyCodeCache.write(Path(function.file).read_text())
    return function if file == function.file else _load(file, function.name)


def templates(module: Any, patches: Patches) -> None:
    """A template's grid is given at its launch. Write it down for the worker that compiles it."""

    def decorators(theirs: Any, self: Any) -> str:
        if not self.grid_fn or any(getattr(size, "free_symbols", None) for size in self.call_sizes):
            return theirs(self)
        counts = self.grid_fn(*map(int, self.call_sizes), self.meta)
        grid = {f"_grid_{axis}": int(count) for axis, count in enumerate(counts)}
        return theirs(self).replace("inductor_meta={", f"inductor_meta={{'likely_grid': {grid}, ", 1)

    def choose(
        theirs: Any,
        self: Any,
        name: str,
        choices: Any,
        input_nodes: Any,
        layout: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """A choice that is put off is timed with each fusion, which Inductor cannot do for CPU tensors."""
        if layout.device.type == "cpu" and module.config.cpu_backend == "triton":
            kwargs["return_multi_template"] = False
        return theirs(self, name, choices, input_nodes, layout, *args, **kwargs)

    def precompile(theirs: Any, self: Any, choices: Any, *args: Any, **kwargs: Any) -> Any:
        """Until its workers are up, Inductor compiles in threads, where our compiler's would take turns."""
        if any(isinstance(getattr(choice, "bmreq", None), on_card) for choice in choices):
            from torch._inductor.async_compile import AsyncCompile

            AsyncCompile.wait_pool_ready()
        return theirs(self, choices, *args, **kwargs)

    on_card = module.TritonGPUBenchmarkRequest
    patches.wrap(module.AlgorithmSelectorCache, "make_precompile_fn", precompile)
    patches.wrap(module.TritonTemplateKernel, "jit_lines", decorators)
    patches.wrap(module.AlgorithmSelectorCache, "__call__", choose)


def scalars(module: Any, patches: Patches) -> None:
    """Inductor passes a CPU tensor of no dimensions by value, even one that the kernel then overwrites."""

    def is_passed_by_value(theirs: Any, self: Any, name: str) -> bool:
        return theirs(self, name) and self.get_current_device_or_throw().type != "cpu"

    patches.wrap(module.GraphLowering, "is_unspec_arg", is_passed_by_value)


def helpers(module: Any, patches: Patches) -> None:
    """Those that run at compile time expect constants in their wrappers, which our front end takes off."""

    def call(theirs: Any, *args: Any) -> Any:
        return theirs(*(each if isinstance(each, tl.tensor) else tl.constexpr(each) for each in args))

    for name, value in list(vars(module).items()):
        if "__triton_builtin__" in getattr(value, "__dict__", ()):
            patches.wrap(module, name, call)


def analysis(module: Any, patches: Patches) -> None:
    """PyTorch finds what a user's kernel writes in a graph of its IR. Ours has nothing but the accesses."""
    import torch

    param, op, nothing = module.Param, module.Op, module.Intermediate(-1)
    block_of = module.maybe_unpack_tma_stable_metadata

    def stand_in(value: Any, descriptor: Any) -> Any:
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool) or hasattr(value, "is_Number"):
            return 2
        if block := block_of(descriptor):
            return user_kernels.mock_descriptor(value.dtype, block[0])
        return MockTensor(value.dtype) if hasattr(value, "dtype") else value

    def generate(theirs: Any, kernel: Any, kwargs: dict[str, Any], descriptors: dict[str, Any]) -> Any:
        function, tuned = (
            (kernel.fn, kernel.configs[0].kwargs) if hasattr(kernel, "configs") else (kernel, {})
        )
        if not isinstance(function, JITFunction):
            return theirs(kernel, kwargs, descriptors)
        values = {name: stand_in(value, descriptors.get(name)) for name, value in (kwargs | tuned).items()}
        ops = [
            op("tt.store" if writes else "tt.load", None, [param(function.arg_names.index(name))], nothing)
            for name, writes in user_kernels.accesses(function, values)
        ]
        return {function.name: {nothing: ops}}, function.arg_names

    patches.wrap(module, "generate_ttir", generate)
    patches.wrap(module, "ttir_to_functions", lambda theirs, ir: ir if type(ir) is dict else theirs(ir))


def wrapper(module: Any, patches: Patches) -> None:
    """The code that launches a graph's kernels."""

    def define(theirs: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if module.V.graph.cpp_wrapper and "async_compile.triton(" in f"{args}{kwargs}":
            raise CompilationError(
                "`cpp_wrapper` and AOTInductor are not supported: they launch Triton's binaries from C++."
                " Use `torch.compile` with its default wrapper"
            )
        return theirs(self, *args, **kwargs)

    def copy(theirs: Any, kernel: Any, epilogue_fusion: Any = None) -> str:
        """A user's kernel goes to a new file. Inductor takes along only what it knows to be Triton's."""
        if not isinstance(kernel, JITFunction):
            return theirs(kernel, *filter(None, [epilogue_fusion]))
        return user_kernels.Copy(kernel, epilogue_fusion[1] if epilogue_fusion else kernel.src).text

    patches.wrap(module.PythonWrapperCodegen, "define_kernel", define)
    patches.wrap(module, "user_defined_triton_kernel_transitive_closure_source_code", copy)
