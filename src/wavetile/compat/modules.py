"""Which of Triton's modules we stand in for, and with what.

A module is either one of ours under another name, or a facade that lists the homes of its names.
"""

from __future__ import annotations

import wavetile

TRITON_VERSION = "3.9.0"  # the release whose interface we follow

_RUNTIME = "wavetile.runtime"
_EXTRAS = "wavetile.compat.extras"
_INTERNALS = "wavetile.compat.internals"
_ERRORS = "wavetile.support.errors"
_LIBDEVICE = "wavetile.language.extra.libdevice"


def _from(module: str, *names: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names}


# The modules inside these are aliases too, unless they are listed here.
ALIASES = {
    "triton.experimental.gluon": "wavetile.experimental.gluon",
    "triton.knobs": f"{_RUNTIME}.knobs",
    "triton.language": "wavetile.language",
    "triton.language.extra.cuda.libdevice": _LIBDEVICE,
    "triton.language.extra.hip.libdevice": _LIBDEVICE,
    "triton.runtime.driver": f"{_RUNTIME}.driver",
    "triton.runtime.jit": f"{_RUNTIME}.jit",
    "triton.testing": "wavetile.testing",
    "triton.tools": "wavetile.tools",
}

_TRITON_ERROR = {"TritonError": f"{_ERRORS}:WavetileError"}
_RUNTIME_ERRORS = _from(_ERRORS, "OutOfResources") | _from(_EXTRAS, "InterpreterError")
_RUNTIME_ERRORS |= {
    "PTXASError": f"{_RUNTIME}.errors:RefusedPtx",
    "AutotunerError": f"{_RUNTIME}.errors:LaunchError",
}
_AUTOTUNER = _from(f"{_RUNTIME}.autotuner", "Autotuner", "Config", "Heuristics", "autotune", "heuristics")
_KERNELS = _from(
    f"{_RUNTIME}.jit", "JITFunction", "KernelInterface", "MockTensor", "TensorWrapper", "reinterpret"
)
_COMPILER = _from(f"{_RUNTIME}.kernels.ahead_of_time", "ASTSource", "compile")
_COMPILER |= _from(_ERRORS, "CompilationError") | _from(_EXTRAS, "CompiledKernel", "triton_key")
_COMPILER |= {"make_backend": f"{_EXTRAS}:Backend"}
_BACKEND = {"BaseBackend": f"{_EXTRAS}:Backend"}

FACADES: dict[str, dict[str, str]] = {
    "triton": _from("wavetile", *wavetile.__all__)
    | {"__version__": f"{__name__}:TRITON_VERSION"}
    | _from(_INTERNALS, "AsyncCompileMode")
    | _TRITON_ERROR
    | _RUNTIME_ERRORS,
    "triton._utils": _from(_INTERNALS, "find_paths_if", "get_iterable_path"),
    "triton.backends": _from(_EXTRAS, "backends") | _BACKEND,
    "triton.backends.amd": {},
    "triton.backends.amd.compiler": _from(_INTERNALS, "HIPOptions")
    | {"get_min_dot_size": f"{_INTERNALS}:min_dot_size"},
    "triton.backends.compiler": _from("wavetile.hardware", "GPUTarget") | _BACKEND,
    "triton.backends.nvidia": {},
    "triton.backends.nvidia.compiler": _from(_INTERNALS, "CUDAOptions", "min_dot_size"),
    "triton.compiler": _COMPILER,
    "triton.compiler.compiler": _COMPILER,
    "triton.compiler.errors": _from(_ERRORS, "CompilationError", "CompileTimeAssertionFailure")
    | {"UnsupportedLanguageConstruct": f"{_ERRORS}:CompilationError"},
    "triton.errors": _TRITON_ERROR,
    "triton.experimental": {},
    "triton.runtime": _AUTOTUNER | _KERNELS | _RUNTIME_ERRORS,
    "triton.runtime._async_compile": _from(_INTERNALS, "AsyncCompileMode"),
    "triton.runtime.autotuner": _AUTOTUNER
    | _KERNELS
    | _RUNTIME_ERRORS
    | _from(f"{_RUNTIME}.driver", "driver"),
    "triton.runtime.cache": _from(_EXTRAS, "triton_key")
    | _from(_INTERNALS, "FileCacheManager", "_base32", "get_cache_manager", "knobs"),
    "triton.runtime.errors": _TRITON_ERROR | _RUNTIME_ERRORS,
    "triton.runtime.interpreter": _from(_EXTRAS, "InterpretedFunction"),
    "triton.tools.disasm": _from(_INTERNALS, "extract"),
}

# What to say of the parts that we have left out on purpose.
REFUSALS = {
    "triton._C": "Wavetile has none of Triton's native compiler",
    "triton.compiler.code_generator": "Wavetile has a front end of its own",
    "triton.language.semantic": "Wavetile has a front end of its own; a function may call `tl` directly",
    "triton.runtime.build": "Wavetile needs no C compiler, and drives none",
    "triton.tools.compile": "Wavetile does not write C launchers; `wavetile compile` gives the machine code",
    "triton.profiler": "Wavetile does not have Proton; `wavetile explain` reports on kernels",
}
