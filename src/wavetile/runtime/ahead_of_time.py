"""`wavetile.compile`: compiling from a file of tile IR, or from a kernel and a declared signature.

There is no call to specialise on, so the code assumes only what the signature promises, and each launch is
checked against those promises.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wavetile.base import dtypes
from wavetile.base.errors import CompilationError
from wavetile.base.gpu_target import GPUTarget
from wavetile.base.signature import Argument, Constant, Descriptor, Group, Pointer, Scalar
from wavetile.base.source import NO_DEFAULT, Describer

from . import devices, recording
from .arguments import Call, KernelParam, constant, flattened, integer_range
from .compiled import CompiledKernel
from .errors import LaunchError
from .jit import JITFunction
from .launch_options import parse_grid, parse_options
from .memory import storage_of
from .variants import Variants

if TYPE_CHECKING:
    from wavetile.ir import Module


class ASTSource:
    """Triton's way to declare a signature: `ASTSource(add, {"x": "*fp32", "B": "constexpr"}, {"B": 64})`."""

    def __init__(
        self,
        fn: JITFunction,
        signature: Mapping[str, Any],
        constexprs: Mapping[Any, Any] | None = None,
        attrs: Mapping[tuple[int, ...], Any] | None = None,
    ) -> None:
        self.fn, self.signature, self.attrs = fn, signature, attrs or {}
        self.constants = {
            (fn.arg_names.index(where),) if isinstance(where, str) else where: value
            for where, value in (constexprs or {}).items()
        }

    def arguments(self) -> tuple[Argument, ...]:
        return tuple(
            self._argument((p.num,), self.signature.get(p.name, "constexpr")) for p in self.fn.params
        )

    def _argument(self, path: tuple[int, ...], declared: Any) -> Argument:
        param = self.fn.params[path[0]]
        if path in self.constants:
            return Constant(constant(self.constants[path]))
        if declared == "constexpr" and param.has_default:
            return Constant(constant(param.default))
        if isinstance(declared, tuple):
            items = tuple(self._argument((*path, n), item) for n, item in enumerate(declared))
            return Group(items, getattr(declared, "_fields", None))
        dtype = dtypes.lookup(declared.removeprefix("*k").removeprefix("*"))
        if dtype is None:
            raise LaunchError(
                f"the signature gives `{param.name}` no value, and no type that we know: {declared!r}"
            )
        return _promised(dtype.name, declared.startswith("*"), dict(self.attrs.get(path, ())))


def _promised(dtype: str, is_pointer: bool, attrs: Mapping[str, Any]) -> Argument:
    divisibility = attrs.get("tt.divisibility", 1)
    if is_pointer:
        return Pointer(dtype, divisibility, small=attrs.get("tt.pointer_range") == 32)
    return Scalar(dtype, divisibility)


def compile(
    source: str | os.PathLike[str] | ASTSource,
    target: str | GPUTarget | None = None,
    options: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> CompiledKernel:
    """Compile for `target`, which needs no GPU. Launch options come as keywords, or as `options`."""
    name = devices.target_name(target) if target else devices.default().target
    if isinstance(source, ASTSource):
        kernel, arguments = source.fn, source.arguments()
        chosen = parse_options(kernel.name, {"debug": kernel.debug, **(options or {}), **keywords})
        identity, names = Describer().describe((kernel, arguments)), kernel.arg_names
        build: Any = functools.partial(kernel.generate, arguments, chosen, name)
    else:
        chosen = parse_options(os.fspath(source), {**(options or {}), **keywords})
        module, identity = _read(Path(source), name)
        arguments = _arguments_of(module)
        names = [f"{n}" for n in range(len(arguments))]
        build = lambda: module.clone({})  # noqa: E731  # the compiler consumes what it is given

    def launch(kernel: CompiledKernel, grid: Any, /, *args: Any) -> CompiledKernel:
        call = _checked_call(kernel.name, names, arguments, args)
        counts = parse_grid(grid, lambda: dict(zip(names, args, strict=False)))
        variants.answer(call.values, counts)  # IR with layouts may rely on facts that this checks
        program = kernel.program(devices.for_call(call, kernel.target))
        recording.note(
            kernel, recording.Launch(counts, program.launch(counts, call) if all(counts) else None)
        )
        return kernel

    variants = Variants(identity, build, chosen, name, launch)
    compiled = variants.kernel(None)
    recording.note(compiled)
    return compiled


def _read(path: Path, target: str) -> tuple[Module, str]:
    from wavetile import ir
    from wavetile.frontend import expand_library
    from wavetile.ir.scanner import MAX_CHARACTERS
    from wavetile.targets.from_text import make_kernel

    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise CompilationError(f"cannot read {path}: {error}") from None
    module = ir.parse(text, str(path))
    make_kernel(module, target)
    expand_library(module)
    for op in module.walk():
        op.loc = op.loc and op.loc.outside_library()
    return module, f"{path}\n{text}"


def _arguments_of(module: Module) -> tuple[Argument, ...]:
    """Our own passes mark the parameters that they add, or expand a descriptor into."""
    found: dict[int, Argument] = {}
    for place, (value, attrs) in enumerate(
        zip(module.kernel.body.args, module.kernel.arg_attrs, strict=True)
    ):
        source, *where = attrs.get("wt.parameter", f"value:{place}").split(":")
        if source in ("value", "base"):
            argument: Any = _argument_of(value, attrs)
            found[int(where[0])] = argument if source == "value" else Descriptor(argument.dtype, ())
        elif source == "tensor_map":
            found.setdefault(int(where[0]), Descriptor("", ()))
    return tuple(found[place] for place in sorted(found))


def _argument_of(value: Any, attrs: Mapping[str, Any]) -> Argument:
    from wavetile.ir import types

    kind = value.type
    if isinstance(kind, types.Tile):
        raise CompilationError("a function that takes a tensor cannot be a kernel")
    if isinstance(kind, types.TensorDesc):
        return Descriptor(dtypes.from_ir(kind.block.element), kind.block.shape)
    is_pointer = isinstance(kind, types.Pointer)
    dtype = dtypes.from_ir(kind.pointee if is_pointer else kind)
    return _promised("i64" if dtype == "ptr" else dtype, is_pointer, attrs)


def _checked_call(
    kernel: str, names: Sequence[str], arguments: Sequence[Argument], args: Sequence[Any]
) -> Call:
    """A launch gives the run-time arguments, with or without the constants between them."""
    kept = [n for n, argument in enumerate(arguments) if not isinstance(argument, Constant)]
    if len(args) == len(arguments):
        args = tuple(args[n] for n in kept)
    if len(args) != len(kept):
        raise LaunchError(f"`{kernel}` takes {len(kept)} arguments, but is given {len(args)}")
    params = [KernelParam(n, names[n], NO_DEFAULT, do_not_specialize=True) for n in kept]
    call = Call(kernel, params, args)
    expected, given = flattened(arguments), flattened(call.arguments)
    if len(expected) != len(given):
        raise LaunchError(f"`{kernel}` takes {len(expected)} tensors and numbers, but is given {len(given)}")
    for place, pair in enumerate(zip(expected, given, strict=True)):
        if problem := _broken_promise(*pair, call.values[place], call.tensors.get(place)):
            raise call.error(call.names[place], problem)
    return call


def _broken_promise(expected: Any, given: Any, value: Any, tensor: Any) -> str | None:
    want, have = dtypes.DTYPES[expected.dtype or given.dtype], dtypes.DTYPES[given.dtype]
    if type(given) is not type(expected):
        return f"must be a {type(expected).__name__.lower()}, not a {type(given).__name__.lower()}"
    if isinstance(expected, Scalar):
        if want.is_float:
            return None
        spans = (
            integer_range(f"i{want.bits}"),
            integer_range(f"u{want.bits}"),
        )  # the IR's integers have no sign
        if have.is_float or not any(value in span for span in spans):
            return f"is {value}, which is not an {want.name}"
        return (
            f"is {value}, but was promised to divide by {expected.divisibility}"
            if value % expected.divisibility
            else None
        )
    if have != want and (want.is_float or have.is_float or want.size != have.size):
        return f"has elements of type {have.name}, not {want.name}"
    if isinstance(expected, Descriptor):
        same = expected.block_shape in ((), given.block_shape)
        return None if same else f"has blocks of {given.block_shape}, not {expected.block_shape}"
    if value % expected.alignment:
        return f"was promised to be aligned to {expected.alignment} bytes, but is not"
    if expected.small and storage_of(tensor).size >> 31:
        return "was promised to lie in a storage under 2 GiB, but does not"
    return None
