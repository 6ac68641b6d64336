"""Our private ops. They may change between releases."""

from __future__ import annotations

from ..core import Op, Value, op


@op("wt.trap")
class Trap(Op):
    """Stops the kernel, in every thread that holds a true element of `condition`."""

    condition: Value
