"""Questions about the target, answered at compile time. Outside a kernel, about the active device."""

from __future__ import annotations

from wavetile.hardware import CHIPS, GPUTarget
from wavetile.support.reads import watch_module

from .building import CURRENT


def current_target() -> GPUTarget:
    if building := CURRENT.get(None):
        return CHIPS[building.target].gpu_target
    from wavetile.runtime import driver

    return driver.active.get_current_target()


def is_cuda() -> bool:
    return current_target().backend == "cuda"


def cuda_capability_geq(major: int, minor: int = 0) -> bool:
    return is_cuda() and int(current_target().arch) >= 10 * major + minor


def is_hip() -> bool:
    return current_target().backend == "hip"


def is_hip_cdna3() -> bool:
    return current_target().arch == "gfx942"


def is_hip_cdna4() -> bool:
    return current_target().arch == "gfx950"


def is_hip_gfx1250() -> bool:
    return current_target().arch == "gfx1250"


watch_module(__name__)
