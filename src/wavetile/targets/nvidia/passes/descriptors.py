"""Tensor descriptors made on the host are served by TMA.

The pipeliner has dealt with the loads that feed dots in loops. Here each other access gets a buffer,
and waits for its copy on the spot.
"""

from __future__ import annotations

from wavetile.ir import Builder, Module, Op, Value
from wavetile.ir.dialects import gpu, tt, ttg, ttng, wt
from wavetile.ir.rewrite import blocks_in, replace_uses, users
from wavetile.ir.types import MemDesc, TensorDesc, Tile, bf16, f16, f64, i32
from wavetile.layout import NvmmaShared, gf2
from wavetile.passes.context import Context
from wavetile.passes.schedule.rings import BARRIER
from wavetile.targets.nvidia.matrices import as_copied, copied_tile, swizzled


def _encoding(block: Tile) -> NvmmaShared | None:
    return swizzled(block, block.rank - 1)


def fits_tma(descriptor: Value, module: Module) -> bool:
    function = module.kernel
    if descriptor not in function.body.args or _encoding(descriptor.type.block) is None:
        return False
    if not gf2.is_power_of_two(descriptor.type.block.size):  # it would move the padding too
        return False
    # The engine stores 16 bytes at a time, even where a row ends in their middle.
    may_store = function.argument(descriptor).whole_rows
    return all(
        isinstance(op, tt.DescriptorLoad) or (may_store and _is_write(op))
        for op in users(function)[descriptor]
    )


def _is_write(op: Op) -> bool:
    """A store, or a reduction that TMA has. To a tensor map, our integers are all unsigned."""
    if not isinstance(op, tt.DescriptorReduce):
        return isinstance(op, tt.DescriptorStore)
    element = op.value.type.element
    return element is not f64 and (op.kind not in ("min", "max") or element in (f16, bf16))


def use_tma(module: Module, context: Context) -> None:
    function = module.kernel
    descriptors = [arg for arg in function.body.args if isinstance(arg.type, TensorDesc)]
    if not descriptors:
        return
    for arg in descriptors:
        if (parameter := function.parameter(arg)).source == "value":
            encoding = _encoding(arg.type.block)
            assert encoding is not None
            function.argument(arg).parameter = parameter._replace(
                source="tensor_map", box=encoding.box(arg.type.block.shape), swizzle=encoding.swizzle_bytes
            )

    replaced: dict[Value, Value] = {}
    for block in blocks_in(function):
        b = Builder()
        for op in block.ops:
            b.loc = op.loc
            if isinstance(op, tt.DescriptorLoad):
                replaced[op.result] = _load(b, op)
            elif isinstance(op, tt.DescriptorStore | tt.DescriptorReduce):
                _store(b, op)
            else:
                b.add(op)
        block.ops = b.ops
    replace_uses(function, replaced)
    function.body.ops[:0] = [ttng.PrefetchDescriptor(arg, loc=function.loc) for arg in descriptors]


def _buffer_type(op: Op) -> MemDesc:
    tile = copied_tile(op)
    return MemDesc(tile.shape, tile.element, as_copied(op), mutable=True)


def _load(b: Builder, op: tt.DescriptorLoad) -> Value:
    type = _buffer_type(op)
    buffer = b(ttg.LocalAlloc(type=type))
    arrival = b(ttg.LocalAlloc(type=BARRIER))
    buffer.op.synchronized = arrival.op.synchronized = True
    b.add(ttng.InitBarrier(arrival, 1))
    b.add(gpu.LocalBarrier())
    b.add(ttng.BarrierExpect(arrival, type.nbytes))
    b.add(ttng.BulkLoad(op.desc, op.indices, buffer, arrival))
    b.add(ttng.WaitBarrier(arrival, b.constant(0, i32)))
    tile = b(ttg.LocalLoad(buffer, type=op.result.type))
    b.add(gpu.LocalBarrier())
    b.add(ttng.InvalBarrier(arrival))
    return tile


def _store(b: Builder, op: tt.DescriptorStore | tt.DescriptorReduce) -> None:
    value = op.value
    while isinstance(value.op, ttg.ConvertLayout):  # the buffer can be written from any layout
        value = value.op.src
    buffer = b(ttg.LocalAlloc(value, type=_buffer_type(op)))
    kind = op.kind.removeprefix("u") if isinstance(op, tt.DescriptorReduce) else None
    if isinstance(op, wt.RowStore):  # an earlier one may be to the same place
        b.add(ttng.BulkStoreWait([]))
    b.add(ttng.BulkStore(op.desc, op.indices, buffer, kind))
    b.add(ttng.BulkStoreWait([buffer]))
    if kind:  # as with any atomic, a barrier or a release that follows has to cover it
        b.add(ttng.BulkStoreWait([]))
        b.add(ttng.FenceAsync())
