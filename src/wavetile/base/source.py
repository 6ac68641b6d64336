"""A Python function as `jit` captures it: its text, its parameters and the names it can see.

A kernel is never run by Python. The front end reads `tree()`, and finds every name that is not the kernel's
own through `look_up()`. So does `describer`, to tell kernels apart for the cache.

Capturing is cheap, since libraries define thousands of kernels and launch a few: it keeps the lines of the
file as they are now, and all else is worked out on first use.
"""

from __future__ import annotations

import ast
import inspect
import linecache
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from types import FunctionType
from typing import Any, NamedTuple

from .errors import CompilationError, Location
from .names import Names, scan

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


def namespaces_of(fn: FunctionType) -> list[Mapping[str, Any]]:
    """Where a function finds outside names, in order. Python's builtins are not included."""
    return [_Closure(fn), fn.__globals__]


def find(name: str, namespaces: Iterable[Mapping[str, Any]]) -> Read | None:
    return next((Read(space, name, space[name]) for space in namespaces if name in space), None)


class KernelSource:
    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn
        self.function = inspect.unwrap(fn)
        if not isinstance(self.function, FunctionType):
            raise TypeError(f"jit takes a Python function, not {type(fn).__name__}")
        self.name: str = fn.__name__
        self.file: str = self.function.__code__.co_filename
        self.__name__, self.__qualname__ = fn.__name__, fn.__qualname__
        self.__doc__, self.__module__ = fn.__doc__, fn.__module__
        linecache.checkcache(self.file)  # the file may have been edited and imported again
        self._file_lines = linecache.getlines(self.file, self.function.__globals__)
        self._replacement: str | None = None
        self._tree: ast.FunctionDef | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.__module__}:{self.__qualname__})"

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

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
        first = self.function.__code__.co_firstlineno  # of the first decorator, if there is one
        rest = self._file_lines[first - 1 :]
        header = re.compile(rf"\s*def\s+{re.escape(self.function.__code__.co_name)}\b")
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
        return scan(self.tree())

    @cached_property
    def namespaces(self) -> list[Mapping[str, Any]]:
        return namespaces_of(self.function)

    def look_up(self, name: str) -> Read | None:
        """What a name means while the function has not assigned it, if anything.

        A variable often shares its name with a script's unrelated global, such as `i` or `x`, which must not
        get into the cache's key. So one that is always assigned first hides the global; and a tensor, which
        a kernel could not read anyway, is hidden by any variable.
        """
        read = find(name, self.namespaces)
        hiding = self.names.assigned if read and hasattr(read.value, "shape") else self.names.own
        return None if name in hiding else read
