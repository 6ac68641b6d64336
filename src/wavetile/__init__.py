"""Wavetile: a tile compiler for Triton kernels.

    import wavetile as triton
    import wavetile.language as tl

Importing it costs almost nothing: each name below is fetched from its home when it is first used.
"""

from .support.lazy import lazy_attributes
from .support.reads import watch_module

__version__ = "0.8.0"

_HOMES = {
    "CompilationError": "wavetile.support.errors:CompilationError",
    "CompiledKernel": "wavetile.runtime.kernels.compiled:CompiledKernel",
    "Config": "wavetile.runtime.autotuner:Config",
    "JITFunction": "wavetile.runtime.jit:JITFunction",
    "KernelFault": "wavetile.support.errors:KernelFault",
    "KernelInterface": "wavetile.runtime.jit:KernelInterface",
    "MockTensor": "wavetile.runtime.tensors:MockTensor",
    "OutOfResources": "wavetile.support.errors:OutOfResources",
    "TensorWrapper": "wavetile.runtime.tensors:TensorWrapper",
    "aggregate": "wavetile.language:aggregate",
    "autotune": "wavetile.runtime.autotuner:autotune",
    "cdiv": "wavetile.runtime.helpers:cdiv",
    "compile": "wavetile.runtime.kernels.ahead_of_time:compile",
    "constexpr_function": "wavetile.language:constexpr_function",
    "expose": "wavetile.runtime.call.memory:expose",
    "heuristics": "wavetile.runtime.autotuner:heuristics",
    "install": "wavetile.compat.installation:install",
    "jit": "wavetile.runtime.jit:jit",
    "language": "wavetile.language",
    "must_use_result": "wavetile.language:must_use_result",
    "next_power_of_2": "wavetile.runtime.helpers:next_power_of_2",
    "reinterpret": "wavetile.runtime.tensors:reinterpret",
    "runtime": "wavetile.runtime",
    "set_allocator": "wavetile.runtime.helpers:set_allocator",
    "testing": "wavetile.testing",
    "tools": "wavetile.tools",
}

__all__ = list(_HOMES)
__getattr__ = lazy_attributes(globals(), _HOMES)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]


watch_module(__name__)
