"""A Python function as `jit` captures it: its text, its parameters and the names it can see.

A kernel is never run by Python. The front end reads `tree()`, and finds every name that is not the kernel's
own through `look_up()`. The cache tells kernels apart by a `Describer`'s text, which follows the same names:
so it covers every function that the kernel calls and the value of every global that it reads.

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
from collections.abc import Callable, Iterable, Iterator, Mapping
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


def _namespaces(fn: FunctionType) -> list[Mapping[str, Any]]:
    """Where a function finds outside names, in order. Python's builtins are not included."""
    return [_Closure(fn), fn.__globals__]


def _find(name: str, namespaces: Iterable[Mapping[str, Any]]) -> Read | None:
    return next((Read(space, name, space[name]) for space in namespaces if name in space), None)


class Names(NamedTuple):
    """The names in a definition's text."""

    used: set[str]  # all but its parameters and the variables of its comprehensions
    assigned: set[str]
    attributes: set[str]  # with its strings, which `getattr` may be given


def _scan(tree: ast.FunctionDef) -> Names:
    nodes = list(ast.walk(tree))
    names = {node for node in nodes if isinstance(node, ast.Name)}
    for node in nodes:
        if isinstance(node, ast.ListComp | ast.GeneratorExp):
            own = {name.id for each in node.generators for name in _names_in(each.target)}
            inside = _names_in(node) - _names_in(node.generators[0].iter)  # which is evaluated outside
            names -= {name for name in inside if name.id in own}
    parameters = {node.arg for node in ast.walk(tree.args) if isinstance(node, ast.arg)}
    strings = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return Names(
        used={name.id for name in names} - parameters,
        assigned={name.id for name in names if isinstance(name.ctx, ast.Store)},
        attributes={node.attr for node in nodes if isinstance(node, ast.Attribute)} | strings,
    )


def _names_in(node: ast.AST) -> set[ast.Name]:
    return {each for each in ast.walk(node) if isinstance(each, ast.Name)}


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
        vars(self).pop("names", None)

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
    def names(self) -> Names:
        return _scan(self.tree())

    @cached_property
    def namespaces(self) -> list[Mapping[str, Any]]:
        return _namespaces(self._function)

    def look_up(self, name: str) -> Read | None:
        """What a name means while the function has not assigned it, if anything.

        As in Python, a variable hides the global of its name, which is often a script's unrelated `i` or `x`.
        As in Triton, it does not hide a `constexpr`, a kernel, or a part of `tl`.
        """
        read = _find(name, self.namespaces)
        if read is None or name not in self.names.assigned or isinstance(read.value, KernelSource):
            return read
        return read if str(getattr(read.value, "__module__", "")).startswith("wavetile.language") else None

    def fingerprint(self) -> str:
        """A digest of all that this function means: equal digests compile to equal code."""
        return hashlib.sha256(Describer().describe(self).encode()).hexdigest()


_MAX_DEPTH, _MAX_OBJECTS = 64, 10_000
_CLASS_INTERNALS = ("__dict__", "__weakref__", "__dataclass_fields__", "__annotations__", "_abc_impl")
# Where wrappers, methods, properties and partial functions keep what is the user's.
_HELD = ("fn", "__wrapped__", "__func__", "__self__", "fget", "func", "args", "keywords")


def _is_ours(module: str | None) -> bool:
    return (module or "").partition(".")[0] in ("wavetile", "triton")  # which we stand in for


def _is_fixed(module: str | None) -> bool:
    """Whether a name is enough for a module's functions: they are ours, or do not change their meaning."""
    package = (module or "").partition(".")[0]
    return package in ("wavetile", "numpy", "torch") or package in sys.stdlib_module_names


class Describer:
    """Turns compile-time values into text that is the same in every process, and differs when they do.

    A module is too large to describe whole, and may be passed from function to function before one of them
    reads `config.BLOCK`. So each module that was met is asked, at the end, for each word that was met.
    """

    def __init__(self) -> None:
        self.reads: list[Read] = []  # every global met on the way
        self._seen: dict[int, tuple[int, Any]] = {}  # holds the objects, so that their ids stay theirs
        self._depth = 0
        self._words: set[str] = set()
        self._modules: dict[ModuleType, set[str]] = {}  # each with the attributes described so far

    def describe(self, value: Any) -> str:
        text = self._describe(value)
        while attributes := self._new_module_attributes():  # which may lead to more modules and words
            text += f" {self._describe_reads(attributes)}"
        return text

    def _new_module_attributes(self) -> list[Read]:
        found = []
        for module, described in self._modules.items():
            namespace = vars(module)
            new = sorted((self._words & namespace.keys()) - described)
            described.update(new)
            found += [Read(namespace, name, namespace[name]) for name in new]
        return found

    def _describe(self, value: Any) -> str:
        if isinstance(value, str) and value.isidentifier():
            self._words.add(value)
        if value is None or isinstance(value, int | float | str | bytes | enum.Enum):
            return repr(value) + self._describe_methods(type(value))
        if isinstance(value, tuple | list):
            kind = type(value)
            return (
                f"{kind.__name__}{getattr(kind, '_fields', '')}({self._join(value)})"
                + self._describe_methods(kind)
            )
        if isinstance(value, ModuleType):
            if not _is_ours(value.__name__):
                self._modules.setdefault(value, set())
            return f"module {value.__name__}"
        if type(value).__name__ == "constexpr":
            return f"constexpr({self._describe(value.value)})"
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

    def _describe_methods(self, kind: type) -> str:
        """What the user has added to an enum or a named tuple."""
        if _is_fixed(kind.__module__):
            return ""
        return self._join(
            (name, member)
            for base in kind.__mro__
            if not _is_fixed(base.__module__)
            for name, member in vars(base).items()
            if isinstance(member, FunctionType | property | staticmethod | classmethod) and name[0] != "_"
        )

    def _describe_definition(self, value: Any) -> str:
        name = f"{value.__module__}.{value.__qualname__}"
        if isinstance(value, KernelSource) and not _is_ours(name):
            self._words |= value.names.attributes
            reads = [value.look_up(each) for each in sorted(value.names.used)]
            return f"{name} {value.location} {value.src} {self._describe_inputs(value._function, reads)}"
        if _is_fixed(name) and not hasattr(value, "__wrapped__"):
            return name
        if isinstance(value, type):
            members = {key: item for key, item in vars(value).items() if key not in _CLASS_INTERNALS}
            return f"class {name} {self._join((value.__bases__, members))}"
        # A plain function, which runs at compile time.
        namespaces = _namespaces(value)
        reads = [_find(each, namespaces) for each in sorted(_names_used_by(value.__code__))]
        return f"{name} {self._join((value.__code__, vars(value)))} {self._describe_inputs(value, reads)}"

    def _describe_instance(self, value: Any) -> str:
        """Its class, and whatever it shows or holds."""
        if isinstance(value, Mapping):
            return f"{{{self._join(value.items())}}}"
        if isinstance(value, set | frozenset):
            return f"{{{sorted(map(self._describe, value))}}}"
        if isinstance(value, CodeType):
            variables = f"{value.co_varnames} {value.co_freevars}"  # which the instructions only number
            return f"{variables} {self._join((value.co_code, value.co_names, value.co_consts))}"
        kind = type(value)
        shown = re.sub(r" at 0x\w+", "", repr(value))
        if hasattr(kind, "tolist"):  # an array, which shows only some of its digits
            return f"{shown} {value.tolist()}"
        if _is_fixed(kind.__module__) and kind is not SimpleNamespace:
            return f"{kind.__qualname__} {shown} {self._join(getattr(value, key, None) for key in _HELD)}"
        slots = [slot for base in kind.__mro__ for slot in vars(base).get("__slots__", ())]
        held = [getattr(value, name, None) for name in ("__dict__", *slots)]
        return f"{shown} {self._join((kind, held))}"

    def _describe_inputs(self, fn: FunctionType, reads: list[Read | None]) -> str:
        """What a function takes from outside its text."""
        defaults = self._join((fn.__defaults__, fn.__kwdefaults__))
        return f"{defaults} {self._describe_reads([read for read in reads if read])}"

    def _describe_reads(self, reads: list[Read]) -> str:
        self.reads += reads
        return ", ".join(f"{read.name}={self._describe(read.value)}" for read in reads)

    def _join(self, values: Iterable[Any]) -> str:
        return ", ".join(map(self._describe, values))


def _names_used_by(code: CodeType) -> set[str]:
    inner = (_names_used_by(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    names = {*code.co_names, *code.co_freevars}.union(*inner)
    return set(filter(str.isidentifier, names))  # pytest adds others to each `assert`
