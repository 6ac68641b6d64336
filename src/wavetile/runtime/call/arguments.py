"""Specialisation: splitting a call's Python values into what is compiled in and what is passed at run time.

    add[grid](x, None, 4096, 1, BLOCK=64)
    arguments   Pointer("fp32", 16), Constant(None), Scalar("i32", 16), Constant(1), Constant(64)
    values      x's address, 4096

These are Triton's coarse classes. Finer facts are asked for only where they matter: see `abi.questions`.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from wavetile.abi import dtypes
from wavetile.abi.signature import Argument, Constant, Descriptor, Group, Pointer, Scalar
from wavetile.capture.source import NO_DEFAULT, KernelSource, Param
from wavetile.runtime.errors import LaunchError
from wavetile.runtime.tensors import TensorDescriptor, unwrapped
from wavetile.support.reads import PLAIN

from .memory import address_of, is_fake, is_tensor

NO_DATA = "has no data: it can be compiled for, but not run on"
_PYTHON_TYPES = {"int": "i32", "float": "fp32", "bool": "u1"}
_element_type = functools.cache(dtypes.lookup)


class KernelParam(NamedTuple):
    """A parameter, and how far its values may be specialised. Libraries read these fields of Triton's."""

    num: int
    name: str
    default: Any
    is_constexpr: bool = False
    annotation: Any = None
    kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
    scalar_type: str | None = None  # from an annotation such as `n: tl.int64`
    do_not_specialize: bool = False
    do_not_specialize_on_alignment: bool = False

    @property
    def has_default(self) -> bool:
        return self.default is not NO_DEFAULT

    @property
    def is_boolean(self) -> bool:
        return self.scalar_type in ("u1", "i1")

    @staticmethod
    def of(num: int, param: Param, unspecialised: Sequence[Any], unaligned: Sequence[Any]) -> KernelParam:
        spelling = re.sub(r"^\w+\.", "", getattr(param.annotation, "__name__", None) or str(param.annotation))
        dtype = None if "*" in spelling else dtypes.lookup(_PYTHON_TYPES.get(spelling, spelling))
        flags = (num in names or param.name in names for names in (unspecialised, unaligned))
        return KernelParam(num, *param, dtype and dtype.name, *flags)


class DescriptorValue(int):
    """A descriptor's address, with the rest of what a launch passes for it."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    padding: str


def constant(value: Any) -> Any:
    """A compile-time value as the front end takes it: `tl.constexpr` unwrapped, and lists as tuples."""
    if type(value) in PLAIN:
        return value
    if type(value).__name__ == "constexpr":
        return constant(value.value)
    if type(value) in (list, tuple):
        return tuple(map(constant, value))
    return value.item() if _is_numpy_scalar(value) else value


def _is_numpy_scalar(value: Any) -> bool:
    return any(kind.__name__ == "generic" and kind.__module__ == "numpy" for kind in type(value).__mro__)


def flattened(arguments: Sequence[Argument]) -> list[Scalar | Pointer | Descriptor]:
    """The run-time arguments, in the order of the IR function's."""
    found: list[Scalar | Pointer | Descriptor] = []
    for argument in arguments:
        if isinstance(argument, Group):
            found += flattened(argument.items)
        elif not isinstance(argument, Constant):
            found.append(argument)
    return found


def changed(
    arguments: Sequence[Argument], change: Callable[[Any, int], Argument], places: Iterator[int] | None = None
) -> tuple[Argument, ...]:
    """With `change(argument, place)` for each of the run-time arguments, which `place` counts."""
    places = places or itertools.count()

    # If this called itself, that cycle would keep alive the tensors that `change` refers to.
    def visit(argument: Argument) -> Argument:
        if isinstance(argument, Group):
            return argument._replace(items=changed(argument.items, change, places))
        return argument if isinstance(argument, Constant) else change(argument, next(places))

    return tuple(map(visit, arguments))


def spelling(argument: Argument) -> Any:
    """Its type as Triton's signatures write it."""
    match argument:
        case Constant():
            return "constexpr"
        case Group(items):
            return tuple(map(spelling, items))
        case Descriptor(dtype, block_shape):
            return f"tensordesc<{dtype}{list(block_shape)}>"
    return f"*{argument.dtype}" if isinstance(argument, Pointer) else argument.dtype


def integer_range(dtype: str) -> range:
    bits = dtypes.DTYPES[dtype].bits
    signed = dtype[0] == "i" and bits > 1
    return range(-(1 << bits - 1), 1 << bits - 1) if signed else range(1 << bits)


_INTEGER_TYPES = [(name, integer_range(name)) for name in ("i32", "i64", "u64")]


class Call:
    """One call's values, bound to a kernel's parameters and specialised."""

    def __init__(
        self, kernel: str, params: Sequence[KernelParam], given: Sequence[Any], stream: int | None = None
    ) -> None:
        self.kernel = kernel
        self.stream = stream  # None: PyTorch's current one
        self.values: list[Any] = []  # one for each run-time argument
        self.names: list[str] = []  # likewise
        self.tensors: dict[int, Any] = {}  # by their place in `values`
        self.arguments = tuple(
            Constant(constant(value)) if param.is_constexpr else self._specialise(param, param.name, value)
            for param, value in zip(params, given, strict=True)
        )

    def numbers(self, parameters: Sequence[str]) -> dict[str, int | float]:
        """The arguments that are numbers, constant or not, by name."""
        given = {name: self.values[i] for i, name in enumerate(self.names) if i not in self.tensors}
        named = zip(parameters, self.arguments, strict=True)
        values = ((name, a.value if isinstance(a, Constant) else given.get(name)) for name, a in named)
        return {name: value for name, value in values if isinstance(value, int | float)}

    def check_data(self) -> None:
        for place, tensor in self.tensors.items():
            if is_fake(tensor):
                raise self.error(self.names[place], NO_DATA)

    def error(self, name: str, problem: str) -> LaunchError:
        return LaunchError(f"argument `{name}` of `{self.kernel}` {problem}")

    def _pass(self, name: str, value: Any, tensor: Any = None) -> None:
        if tensor is not None:
            self.tensors[len(self.values)] = unwrapped(tensor)
        self.values.append(value)
        self.names.append(name)

    def _specialise(self, param: KernelParam, name: str, value: Any) -> Argument:
        if isinstance(value, int | float):
            return self._scalar(param, name, value)
        if is_tensor(value):
            address = address_of(value)
            self._pass(name, address, value)
            ask = not param.do_not_specialize
            aligned = ask and not param.do_not_specialize_on_alignment and address % 16 == 0
            return Pointer(self._dtype(name, value), 16 if aligned else 1, specialize=ask)
        if isinstance(value, tuple):
            items = (self._specialise(param, f"{name}[{n}]", item) for n, item in enumerate(value))
            return Group(tuple(items), getattr(value, "_fields", None))
        if isinstance(value, TensorDescriptor):
            return self._descriptor(name, value)
        if _is_numpy_scalar(value) and isinstance(value.item(), int | float):
            return self._scalar(param, name, value.item())
        if value is None or isinstance(value, str | KernelSource) or _is_from_language(value):
            return Constant(constant(value))
        raise self.error(
            name,
            f"is a {type(value).__name__}; a kernel takes arrays, tensors, numbers, descriptors and tuples"
            " of those, and anything else only in a `tl.constexpr` parameter",
        )

    def _dtype(self, name: str, tensor: Any) -> str:
        dtype = _element_type(tensor.dtype)
        if dtype is None:
            raise self.error(name, f"has elements of type {tensor.dtype}, which kernels cannot use")
        return dtype.name

    def _scalar(self, param: KernelParam, name: str, value: int | float) -> Argument:
        dtype = param.scalar_type
        ask = not param.do_not_specialize
        if dtypes.DTYPES[dtype].is_float if dtype else isinstance(value, float):
            self._pass(name, float(value))
            return Scalar(dtype or "fp32", specialize=ask)
        if param.is_boolean or (dtype is None and isinstance(value, bool)):
            self._pass(name, bool(value))
            return Scalar("u1", specialize=ask)
        if isinstance(value, float):
            raise self.error(name, f"is the float {value}, but is annotated as {dtype}")
        value = int(value)
        if value == 1 and ask and dtype is None:
            return Constant(1)
        choices = [(dtype, integer_range(dtype))] if dtype else _INTEGER_TYPES
        for choice, span in choices:
            if value in span:
                self._pass(name, value)
                aligned = ask and not param.do_not_specialize_on_alignment and value % 16 == 0
                return Scalar(choice, 16 if aligned else 1, ask)
        raise self.error(name, f"is {value}, which does not fit in {dtype or '64 bits'}")

    def _descriptor(self, name: str, descriptor: TensorDescriptor) -> Descriptor:
        descriptor.check()  # again, since autotuning hooks assign to its fields
        value = DescriptorValue(address_of(descriptor.base))
        value.shape, value.strides = tuple(map(int, descriptor.shape)), tuple(map(int, descriptor.strides))
        value.dtype, value.padding = self._dtype(name, descriptor.base), descriptor.padding
        self._pass(name, value, descriptor.base)
        whole_rows = value.shape[-1] * dtypes.DTYPES[value.dtype].size % 16 == 0
        return Descriptor(value.dtype, tuple(map(int, descriptor.block_shape)), value.padding, whole_rows)


def _is_from_language(value: Any) -> bool:
    """Whether it is a `tl.constexpr`, a type or a function of `tl`."""
    return str(getattr(value, "__module__", "")).startswith("wavetile.language")
