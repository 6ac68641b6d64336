"""`tl.extra.hip`."""

from wavetile.language.extra import libdevice
from wavetile.language.extra.cuda import num_threads, num_warps
from wavetile.support.reads import watch_module

__all__ = ["libdevice", "num_threads", "num_warps"]


watch_module(__name__)
