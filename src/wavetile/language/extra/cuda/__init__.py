"""`tl.extra.cuda`."""

from __future__ import annotations

from wavetile.language.assembly import inline_asm_elementwise
from wavetile.language.building import builder
from wavetile.language.dtypes import int32, int64
from wavetile.language.extra import libdevice
from wavetile.language.target_info import current_target
from wavetile.language.values import tensor
from wavetile.support.reads import watch_module

__all__ = [
    "gdc_launch_dependents",
    "gdc_wait",
    "globaltimer",
    "libdevice",
    "num_threads",
    "num_warps",
    "smid",
]


def num_warps() -> int:
    return builder().options.num_warps


def num_threads() -> int:
    return num_warps() * current_target().warp_size


def globaltimer() -> tensor:
    return inline_asm_elementwise("mov.u64 $0, %globaltimer;", "=l", (), int64, is_pure=False, pack=1)


def smid() -> tensor:
    return inline_asm_elementwise("mov.u32 $0, %smid;", "=r", (), int32, is_pure=True, pack=1)


def gdc_wait() -> None:
    """Our launches never overlap, so the kernel before this one has already finished."""


def gdc_launch_dependents() -> None:
    """Only a hint that the next kernel may start early, which ours never do."""


watch_module(__name__)
