"""`tl.extra`: libdevice, and what belongs to one vendor."""

from wavetile.support.lazy import lazy_attributes
from wavetile.support.reads import watch_module

__getattr__ = lazy_attributes(
    globals(), {name: f"{__name__}.{name}" for name in ("cuda", "hip", "libdevice")}
)


watch_module(__name__)
