"""Our private ops. They may change between releases."""

from __future__ import annotations

from ..core import Op, Value, op
from ..types import Pointer, Type, i32, i64


@op("wt.trap", "$condition attr-dict : type($condition)")
class Trap(Op):
    """Stops the kernel, in every thread that holds a true element of `condition`."""

    condition: Value


@op("wt.descriptor_field", pure=True)
class DescriptorField(Op):
    """Part of what a tensor descriptor was made from."""

    desc: Value
    field: str  # base, shape, stride, padding
    axis: int = 0

    def infer(self) -> Type:
        element = self.desc.type.block.element
        return {"base": Pointer(element), "shape": i32, "stride": i64, "padding": element}[self.field]
