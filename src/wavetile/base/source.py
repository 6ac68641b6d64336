"""A Python function as `jit` captures it: its text, its parameters and the names it can see.

A kernel is never run by Python. The front end reads `tree()` and looks names up in `scope()`, and the
cache tells kernels apart by `fingerprint()`, which therefore covers the text of every function that the
kernel calls and the value of every global that it reads.

Capturing is cheap, since libraries define thousands of kernels and launch a few: it keeps the lines of the
file as they are now, and all else is worked out on first use.
"""

from __future__ import annotations

import ast
import enum
import hashlib
import inspect
import linecache
import os
import re
import sys
import textwrap
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from .errors import CompilationError, Location

NO_DEFAULT = inspect.Parameter.empty


class Param(NamedTuple):
    name: str
    default: Any  # NO_DEFAULT if there is none
    is_constexpr: bool
    annotation: Any  # as written: an object, a string or None
    kind: inspect._ParameterKind = inspect.Parameter.POSITIONAL_OR_KEYWORD


class Read(NamedTuple):
    """A value from outside that a kernel depends on: `namespace[name]` was `value`."""

    namespace: Mapping[str, Any]
    name: str
    value: Any


class _Closure(Mapping[str, Any]):
    """The current values of a nested function's free variables."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._cells = dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))

    def __getitem__(self, name: str) -> Any:
        try:
            return self._cells[name].cell_contents
        except ValueError:  # the enclosing function has not assigned it yet
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._cells if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class KernelSource:
    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn
        self._function = inspect.unwrap(fn)
        if not isinstance(self._function, FunctionType):
            raise TypeError(f"jit takes a Python function, not {type(fn).__name__}")
        self.name: str = fn.__name__
        self.file: str = self._function.__code__.co_filename
        self.__name__, self.__qualname__ = fn.__name__, fn.__qualname__
        self.__doc__, self.__module__ = fn.__doc__, fn.__module__
        linecache.checkcache(self.file)  # the file may have been edited and imported again
        self._file_lines = linecache.getlines(self.file, self._function.__globals__)
        self._replacement: str | None = None
        self._tree: ast.FunctionDef | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.__module__}:{self.__qualname__})"

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self._function)

    @cached_property
    def params(self) -> tuple[Param, ...]:
        def param(p: inspect.Parameter) -> Param:
            annotation = None if p.annotation is p.empty else p.annotation
            spelling = getattr(annotation, "__name__", None) or str(annotation)
            return Param(p.name, p.default, "constexpr" in spelling, annotation, p.kind)

        return tuple(map(param, self.signature.parameters.values()))

    @cached_property
    def _definition(self) -> tuple[int, str]:
        """The line number of the `def`, and the text from there on, indented as in the file."""
        first = self._function.__code__.co_firstlineno  # of the first decorator, if there is one
        rest = self._file_lines[first - 1 :]
        header = re.compile(rf"\s*def\s+{re.escape(self._function.__code__.co_name)}\b")
        skip = next((n for n, line in enumerate(rest) if header.match(line)), None)
        if skip is None:
            raise CompilationError(
                f"the source of `{self.name}` cannot be found; define it with `def`, in a file or a notebook",
                Location(self.file, first),
            )
        return first + skip, "".join(inspect.getblock(rest[skip:]))

    @property
    def location(self) -> Location:
        return Location(self.file, self._definition[0])

    @property
    def src(self) -> str:
        """The definition, without its decorators and indentation."""
        return self._replacement or textwrap.dedent(self._definition[1])

    def _unsafe_update_src(self, src: str) -> None:
        """Compile `src` in place of the function's own text. The name is Triton's."""
        self._replacement, self._tree = src, None

    def tree(self) -> ast.FunctionDef:
        """The definition's syntax, with the file's own line and column numbers. Shared: do not modify."""
        if self._tree is None:
            line, text = self._definition
            text = self._replacement or text
            # Parsing an indented definition inside an `if` keeps its columns and its strings intact.
            indented = text[0] in " \t"
            try:
                node = ast.parse(("if 1:\n" if indented else "") + text).body[0]
            except SyntaxError as error:
                where = Location(self.file, line + (error.lineno or 1) - 1 - indented)
                raise CompilationError(error.msg, where) from None
            node = node.body[0] if isinstance(node, ast.If) else node
            if not isinstance(node, ast.FunctionDef):
                raise CompilationError("expected a function definition", self.location)
            self._tree = ast.increment_lineno(node, line - 1 - indented)
        return self._tree

    @cached_property
    def _namespaces(self) -> list[Any]:
        return [_Closure(self._function), self._function.__globals__]

    def scope(self) -> Mapping[str, Any]:
        """The closure and the globals, as they are now. Python's builtins are not included."""
        return ChainMap(*self._namespaces)

    def fingerprint(self) -> str:
        """A digest of all that this function means: equal digests compile to equal code."""
        return hashlib.sha256(Describer().describe(self).encode()).hexdigest()

    def reads(self) -> list[Read]:
        """The outside names that this function uses, and the attributes it reaches through them."""
        nodes = list(ast.walk(self.tree()))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        parameters = {param.name for param in self.params}
        assigned = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        attributes = sorted({node.attr for node in nodes if isinstance(node, ast.Attribute)})
        namespaces = self._namespaces
        found = []
        for name in sorted({node.id for node in names} - parameters):
            namespace = next((space for space in namespaces if name in space), None)
            # A local often shares its name with a script's unrelated global, such as `i` or `x`.
            if namespace is not None and (name not in assigned or _is_constexpr(namespace[name])):
                found.append(Read(namespace, name, namespace[name]))
        return _with_module_attributes(found, attributes)


def _is_constexpr(value: Any) -> bool:
    return type(value).__name__ == "constexpr"


def _is_ours(module: str | None) -> bool:
    return (module or "").partition(".")[0] in ("wavetile", "triton")  # which we stand in for


def _is_fixed(module: str | None) -> bool:
    """Whether a name is enough for a module's functions: they are ours, or do not change their meaning."""
    package = (module or "").partition(".")[0]
    return package in ("wavetile", "numpy", "torch") or package in sys.stdlib_module_names


def _with_module_attributes(reads: list[Read], attributes: list[str]) -> list[Read]:
    """Add `config.BLOCK` for `config`. Pairing each module with each attribute can only find too much."""
    seen = set()
    for read in reads:  # grows as it goes, for `package.module.name`
        module = read.value
        if isinstance(module, ModuleType) and module not in seen and not _is_ours(module.__name__):
            seen.add(module)
            namespace = vars(module)
            reads += [Read(namespace, name, namespace[name]) for name in attributes if name in namespace]
    return reads


class Describer:
    """Turns compile-time values into text that is the same in every process, and differs when they do."""

    def __init__(self) -> None:
        self.reads: list[Read] = []  # every global met on the way
        self._seen: dict[int, tuple[int, Any]] = {}  # holds the objects, so that their ids stay theirs
        self._depth = 0

    def describe(self, value: Any) -> str:
        if value is None or isinstance(value, int | float | str | bytes | enum.Enum):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"{type(value).__name__}{getattr(value, '_fields', '')}({self._join(value)})"
        if isinstance(value, ModuleType):
            return f"module {value.__name__}"
        if _is_constexpr(value):
            return f"constexpr({self.describe(value.value)})"
        if id(value) in self._seen:
            return f"#{self._seen[id(value)][0]}"
        if self._depth > _MAX_DEPTH or len(self._seen) > _MAX_OBJECTS:
            return os.urandom(16).hex()  # too much to vouch for, so it is never taken from the disk
        self._seen[id(value)] = len(self._seen), value
        self._depth += 1
        is_definition = isinstance(value, KernelSource | FunctionType | type)
        text = self._describe_definition(value) if is_definition else self._describe_instance(value)
        self._depth -= 1
        return text

    def _describe_definition(self, value: Any) -> str:
        name = f"{value.__module__}.{value.__qualname__}"
        wrapped = getattr(value, "__wrapped__", None)
        if isinstance(value, KernelSource) and not _is_ours(name):
            return f"{name} {value.location} {value.src} {self._globals(value.reads(), value._function)}"
        if _is_fixed(name) and wrapped is None:
            return name
        if isinstance(value, type):
            members = {key: item for key, item in vars(value).items() if key not in _CLASS_INTERNALS}
            return f"class {name} {self._join((value.__bases__, members))}"
        return f"{name} {self._join((value.__code__, wrapped))} {self._globals(_uses(value), value)}"

    def _describe_instance(self, value: Any) -> str:
        """Its class, and whatever it shows or holds."""
        if isinstance(value, Mapping):
            return f"{{{self._join(value.items())}}}"
        if isinstance(value, set | frozenset):
            return f"{{{sorted(map(self.describe, value))}}}"
        if isinstance(value, CodeType):
            return self._join((value.co_code, value.co_names, value.co_consts))
        kind = type(value)
        shown = re.sub(r" at 0x\w+", "", repr(value))
        if hasattr(kind, "tolist"):  # an array, which shows only some of its digits
            return f"{shown} {value.tolist()}"
        if _is_fixed(kind.__module__) and kind is not SimpleNamespace:
            return f"{kind.__qualname__} {shown} {self._join(getattr(value, key, None) for key in _HELD)}"
        slots = [getattr(value, slot, None) for slot in getattr(kind, "__slots__", ())]
        return f"{shown} {self._join((kind, getattr(value, '__dict__', None), slots))}"

    def _globals(self, reads: list[Read], fn: FunctionType) -> str:
        self.reads += reads
        return self._join([fn.__defaults__, fn.__kwdefaults__, *((r.name, r.value) for r in reads)])

    def _join(self, values: Any) -> str:
        return ", ".join(map(self.describe, values))


_CLASS_INTERNALS = ("__dict__", "__weakref__", "__dataclass_fields__", "__annotations__", "_abc_impl")
# Where wrappers, methods, properties and partial functions keep what is the user's.
_HELD = ("fn", "__wrapped__", "__func__", "__self__", "fget", "func", "args", "keywords")
_MAX_DEPTH, _MAX_OBJECTS = 64, 10_000


def _uses(fn: FunctionType) -> list[Read]:
    """The outside names that a plain Python function, run at compile time, may use."""

    def names(code: CodeType) -> set[str]:
        inner = (names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
        return {*code.co_names, *code.co_freevars}.union(*inner)

    used = sorted(filter(str.isidentifier, names(fn.__code__)))  # pytest adds others to each `assert`
    spaces: list[Mapping[str, Any]] = [_Closure(fn), fn.__globals__]
    reads = [Read(space, name, space[name]) for space in spaces for name in used if name in space]
    return _with_module_attributes(reads, used)
