"""`torch.compile`. Inductor writes kernels in Triton's language, which we compile and launch like any other.

    adapters      all that knows PyTorch's internals: it replaces the few places that reach into Triton's
    portable      a compiled kernel that Inductor's workers can send back
    user_kernels  what PyTorch needs to know of a kernel that a compiled function launches

Nothing is changed, and nothing of ours loaded, until the program imports PyTorch's compiler.
"""

from __future__ import annotations

import functools
import pkgutil
import sys

from wavetile.compat.patches import Patches
from wavetile.support.errors import CompilationError

_ADAPTERS = {
    "torch._higher_order_ops.triton_kernel_wrap": "analysis",
    "torch._inductor.codegen.wrapper": "wrapper",
    "torch._inductor.graph": "scalars",
    "torch._inductor.runtime.triton_helpers": "helpers",
    "torch._inductor.runtime.triton_heuristics": "autotuner",
    "torch._inductor.select_algorithm": "templates",
}
_misfits: list[str] = []


def adapt(patches: Patches) -> None:
    """Until `patches` are undone."""
    if "torch._inductor.runtime.triton_compat" in sys.modules and not _is_bound_to_us():
        return  # Inductor goes on with the Triton that it has
    _forget_triton()
    patches.callback(_forget_triton)
    patches.callback(_misfits.clear)
    for module in _ADAPTERS:
        patches.after_import(module, functools.partial(_adapt, module))


def check() -> None:
    """A program that imports PyTorch's compiler may never use it, so errors wait until this is called."""
    if "torch._inductor.runtime.triton_compat" in sys.modules and not _is_bound_to_us():
        raise CompilationError(
            "PyTorch's compiler was imported before `wavetile.install()`."
            " Call that first, or use `wavetile run`"
        )
    if _misfits:
        raise CompilationError(
            f"`torch.compile` on Wavetile needs PyTorch 2.11 to 2.13, and {sys.modules['torch'].__version__}"
            f" does not fit: {_misfits[0]}. TORCH_COMPILE_DISABLE=1 runs the program without compiling"
        )


def _is_bound_to_us() -> bool:
    return sys.modules["torch._inductor.runtime.triton_compat"].JITFunction.__module__.startswith("wavetile.")


def _adapt(module: str, patches: Patches) -> None:
    try:
        pkgutil.resolve_name(f"{__name__}.adapters:{_ADAPTERS[module]}")(sys.modules[module], patches)
    except (AttributeError, KeyError) as error:
        _misfits.append(repr(error))


def _forget_triton() -> None:
    """PyTorch remembers whether there is a Triton, and what it can do."""
    if probes := sys.modules.get("torch.utils._triton"):
        for probe in vars(probes).values():
            if hasattr(probe, "cache_clear"):
                probe.cache_clear()
