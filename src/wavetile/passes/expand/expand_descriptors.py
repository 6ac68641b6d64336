"""Tensor descriptors as pointers and masks, where TMA does not serve them.

A descriptor becomes the scalars that it was made from, wherever it goes: through loops and branches, and
into the kernel as arguments. Each access then computes its block's addresses, and masks what is outside.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from wavetile.abi.binary import Parameter
from wavetile.analysis.affine import Term, Terms
from wavetile.ir import Block, Builder, Module, Value
from wavetile.ir.dialects import arith, scf, tt, wt
from wavetile.ir.rewrite import users
from wavetile.ir.types import Float, Pointer, TensorDesc, Tile, Type, byte_size, i32, i64
from wavetile.passes.affine_code import spread, tile_sum
from wavetile.passes.context import Context


def expand_descriptors(module: Module, context: Context) -> None:
    function = module.kernel
    made = [op.result for op in function.walk() if isinstance(op, tt.MakeTensorDesc)]
    sources = made + [arg for arg in function.body.args if isinstance(arg.type, TensorDesc)]
    if not sources:
        return
    uses = users(function)
    direct = [each for each in sources if all(isinstance(user, tt.DescriptorAccess) for user in uses[each])]
    kept = {each for each in direct if context.target.has_descriptor(each, module)}
    # In a file of IR with layouts, TMA may have taken a descriptor already.
    kept.update(each for each in sources if any(user.name.startswith("ttng.") for user in uses[each]))
    kept.update(
        each for op in function.walk() if isinstance(op, wt.Restride) for each in (op.desc, op.result)
    )
    Expansion(kept, context.options.sanitize).function(function)


def _new_fields(descriptor: Value) -> list[Value]:
    """The base, the shape, the strides but the last, which is 1, and the padding."""
    element, rank = descriptor.type.block.element, descriptor.type.block.rank
    types: dict[str, Type] = {"base": Pointer(element)}
    types |= {f"shape[{axis}]": i32 for axis in range(rank)}
    types |= {f"strides[{axis}]": i64 for axis in range(rank - 1)}
    types["padding"] = element
    owner = descriptor.name or "descriptor"
    return [Value(type, descriptor.op, f"{owner}.{field}") for field, type in types.items()]


class Expansion:
    """Replaces every descriptor of a function but those that are `kept`."""

    def __init__(self, kept: set[Value], sanitize: bool = False) -> None:
        self.kept, self.sanitize = kept, sanitize
        self.fields: dict[Value, list[Value]] = {}
        self.replaced: dict[Value, Value] = {}
        self.build = Builder()

    def function(self, function: tt.Func) -> None:
        given = function.arguments
        function.body.args, function.arg_attrs = [], []

        def declare(arg: Value, parameter: Parameter, attrs: dict[str, Any]) -> None:
            function.body.args.append(arg)
            function.arg_attrs.append(attrs)
            known = tt.Argument(attrs)
            known.parameter = known.parameter or parameter

        self.build = Builder(loc=function.loc)
        for index, (arg, known) in enumerate(given.items()):
            if not isinstance(arg.type, TensorDesc) or arg in self.kept:
                declare(arg, Parameter(argument=index), known.attrs)
                continue
            block = arg.type.block
            base, *numbers = _new_fields(arg)[:-1]
            self.fields[arg] = [base, *numbers, self.padding(known.padding, block.element)]
            # The host refuses a descriptor whose base and strides are not multiples of 16 bytes.
            declare(base, Parameter("", "base", index), {"tt.divisibility": 16})
            for axis, extent in enumerate(numbers[: block.rank]):
                declare(extent, Parameter("", "shape", index, axis), {})
            for axis, stride in enumerate(numbers[block.rank :]):
                aligned = {"tt.divisibility": 16 // byte_size(block.element)}
                declare(stride, Parameter("", "stride", index, axis), aligned)
        function.body.ops[:0] = self.build.ops
        self.block(function.body)

    def padding(self, kind: str, element: Type) -> Value:
        return self.build.constant(math.nan if kind == "nan" else 0, element)

    def declared(self, values: Sequence[Value]) -> list[Value]:
        """Results or arguments, with new values for the fields of each descriptor."""
        for value in values:
            if isinstance(value.type, TensorDesc) and value not in self.kept:
                self.fields[value] = _new_fields(value)
        return self.flattened(values)

    def flattened(self, values: Sequence[Value]) -> list[Value]:
        return [field for value in values for field in self.fields.get(value, [value])]

    def block(self, block: Block) -> None:
        old, block.ops, block.args = block.ops, [], self.declared(block.args)
        with self.build.inside(block):
            for op in old:
                op.remap(self.replaced)
                self.build.loc = op.loc
                if self.sanitize and isinstance(op, tt.DescriptorAccess):
                    self.warn_of_tma_faults(op)
                self.op(op)

    def warn_of_tma_faults(self, op: Any) -> None:
        """Pointers and masks allow these, so a kernel could pass its tests here and still fault on Hopper."""
        build, zero = self.build, self.build.constant(0, i32)
        per_16_bytes = build.constant(16 // byte_size(op.desc.type.block.element), i32)
        is_aligned = build(arith.CmpI("eq", build(arith.RemUI(op.indices[-1], per_16_bytes)), zero))
        message = "this block's first column is not a multiple of 16 bytes, so TMA would fault on it"
        build.add(tt.Assert(is_aligned, message, only_warn=True))
        if not isinstance(op, tt.DescriptorLoad):
            least = reduce(lambda a, b: build(arith.MinSI(a, b)), op.indices)
            message = "this block is written at a negative position, so TMA would fault on it"
            build.add(tt.Assert(build(arith.CmpI("sge", least, zero)), message, only_warn=True))

    def op(self, op: Any) -> None:
        if isinstance(op, tt.MakeTensorDesc) and op.result not in self.kept:
            padding = self.padding(op.padding, op.result.type.block.element)
            self.fields[op.result] = [op.base, *op.shape, *op.strides[:-1], padding]
        elif isinstance(op, wt.DescriptorField):
            self.replaced[op.result] = self.field(op.desc, op.field, op.axis)
        elif isinstance(op, tt.DescriptorAccess) and op.desc in self.fields:
            self.access(op)
        elif isinstance(op, arith.Select) and op.if_true in self.fields:
            pairs = zip(self.fields[op.if_true], self.fields[op.if_false], strict=True)
            self.fields[op.result] = [self.build(arith.Select(op.condition, *pair)) for pair in pairs]
        else:
            if isinstance(op, scf.For | scf.While):
                op.inits = self.flattened(op.inits)
            elif isinstance(op, scf.Yield | scf.Condition):
                op.values = self.flattened(op.values)
            op.results = self.declared(op.results)
            self.build.add(op)
            for block in op.blocks:
                self.block(block)

    def field(self, descriptor: Value, name: str, axis: int = 0) -> Value:
        rank = descriptor.type.block.rank
        if name == "stride" and axis == rank - 1:
            return self.build.constant(1, i64)
        first = {"base": 0, "shape": 1, "stride": 1 + rank, "padding": -1}[name]  # as in `_new_fields`
        return self.fields[descriptor][first + axis]

    def access(self, op: Any) -> None:
        build, element = self.build, op.desc.type.block.element
        pointers, inside = self.locate(op.desc, op.indices)
        block = pointers.type.with_element(element)
        new: tt.PointerAccess
        if isinstance(op, tt.DescriptorLoad):
            other = build(tt.Splat(self.field(op.desc, "padding"), type=block))
            new = build.add(tt.Load(pointers, inside, other, op.cache, op.evict))
            new.result.name = op.result.name
            self.replaced[op.result] = self.reshaped(new.result, op.result.type)
        elif isinstance(op, tt.DescriptorReduce):
            kind = "fadd" if op.kind == "add" and isinstance(element, Float) else op.kind
            new = build.add(tt.AtomicRMW(kind, pointers, self.reshaped(op.value, block), inside, "relaxed"))
        else:
            new = build.add(tt.Store(pointers, self.reshaped(op.value, block), inside))
        new.by_descriptor = True

    def reshaped(self, tile: Value, type: Tile) -> Value:
        return tile if tile.type is type else self.build(tt.Reshape(tile, type=type))

    def locate(self, descriptor: Value, starts: Sequence[Value]) -> tuple[Value, Value]:
        """The pointers of the block at `starts`, and which of them lie inside the tensor.

        Axes of length 1 are left out, since a dot's operand is a rectangle whatever the tensor's rank.
        """
        build, block = self.build, descriptor.type.block
        kept = [axis for axis, extent in enumerate(block.shape) if extent > 1 or axis == block.rank - 1]
        shape = tuple(block.shape[axis] for axis in kept)
        terms, checks = Terms(), []
        for axis, start in enumerate(starts):
            step, extent = (self.field(descriptor, name, axis) for name in ("stride", "shape"))
            index, axes = start, (kept.index(axis),) if axis in kept else ()
            terms += (Term(None, (start, step)),)
            if axes:
                along = build(tt.MakeRange(0, block.shape[axis]))
                terms += (Term(along, (step,), axes=axes),)
                index = build(arith.AddI(build(tt.Splat(start, type=along.type)), along))
                extent = build(tt.Splat(extent, type=along.type))
            above = build(arith.CmpI("sge", index, build.constant(0, index.type)))
            below = build(arith.CmpI("slt", index, extent))
            checks.append(spread(build, build(arith.AndI(above, below)), axes, shape))
        base = spread(build, self.field(descriptor, "base"), (), shape)
        pointers = build(tt.AddPtr(base, tile_sum(build, terms, shape, i64)))
        return pointers, reduce(lambda a, b: build(arith.AndI(a, b)), checks)
