"""`tl.extra.hip`."""

from .. import libdevice
from ..cuda import num_threads, num_warps

__all__ = ["libdevice", "num_threads", "num_warps"]
