"""Names that PyTorch and libraries import from Triton in order to probe it, and that have no use of ours."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from wavetile.base import settings
from wavetile.base.errors import CompilationError, WavetileError
from wavetile.runtime import cache as disk_cache

backends: dict[str, Any] = {}  # none of Triton's own


class InterpreterError(WavetileError):
    """Never raised: the emulator does the work of Triton's interpreter, and raises `KernelFault`."""


class InterpretedFunction:
    """Nothing is one: TRITON_INTERPRET is ignored."""


def triton_key() -> str:
    return disk_cache.key()


def make_backend(target: Any) -> Any:
    """`torch.compile` starts here, on its way into the parts of Triton that are not its language."""
    raise CompilationError(
        "Wavetile does not compile the kernels that `torch.compile` generates. Call `wavetile.install()` only"
        " around the imports of your own kernels, which leaves `torch.compile` to the real Triton, or set"
        " TORCH_COMPILE_DISABLE=1"
    )


class _Knobs(SimpleNamespace):
    """A group of Triton's settings. They can be read and set, and steer nothing."""

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        saved = dict(vars(self))
        try:
            yield
        finally:
            vars(self).clear()
            vars(self).update(saved)


amd = _Knobs(use_buffer_ops=True)
autotuning = _Knobs(cache=False, print=False)
cache = _Knobs(dir=str(settings.cache_dir()))
compilation = _Knobs(always_compile=False, disable_line_info=False, listener=None)
language = _Knobs(fp32_default=None, default_fp_fusion=True)
nvidia = _Knobs()
runtime = _Knobs(
    interpret=False,
    debug=settings.debug(),
    launch_enter_hook=None,
    launch_exit_hook=None,
    jit_cache_hook=None,
    jit_post_compile_hook=None,
)
