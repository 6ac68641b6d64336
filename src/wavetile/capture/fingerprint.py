"""Telling kernels apart without running the front end, which a warm start would rather not load.

That can be done for a plain kernel: one that reaches only numbers, strings, types, tuples of those, `tl` and
other plain kernels, by name or as a module's attributes. Its text and those values decide its IR. Any other
kernel is known by the IR itself, and `frontend.watcher` sees what went into it.
"""

from __future__ import annotations

import ast
import builtins
import hashlib
import re
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from wavetile.support.errors import is_library
from wavetile.support.reads import PLAIN, Read, WatchedModule

from .source import NO_DEFAULT, KernelSource, still_builtin

_PRINTED_WHOLE = (".dtypes", ".compile_time", "._layouts", ".distribution")  # by their objects' `repr`


def is_ours(value: Any) -> bool:
    """Whether a module, function, class or object is Wavetile's, under either of its names."""
    if isinstance(value, FunctionType):
        home = value.__globals__.get("__name__")  # a wrapper may have borrowed its `__module__`
    elif isinstance(value, ModuleType):
        home = value.__name__
    elif isinstance(value, SimpleNamespace):  # the knobs are the user's to set
        return False
    else:
        home = (value if isinstance(value, type) else type(value)).__module__
    return str(home).partition(".")[0] in ("wavetile", "triton")


class Files(list[str]):
    """The source files of one compile. A key holds their numbers, so that they can be moved."""

    def label(self, file: str) -> str:
        if file not in self:
            self.append(file)
        return f"file {self.index(file)}" if is_movable(file) and not is_library(file) else file


def is_movable(file: str) -> bool:
    """Whether a path can be found and replaced in the text of any stage: none has to escape it."""
    return re.fullmatch(r"/[\w ./+@=~-]+/[\w .+-]+\.\w+", file, re.ASCII) is not None


class Description:
    def __init__(self, *values: Any) -> None:
        self.is_plain = True  # if not, the rest leaves something out
        self.reads: list[Read] = []
        self.files = Files()
        self._functions: list[Any] = []
        self._attributes: set[str] = set()
        self.digest = hashlib.sha256(ascii(self._describe(values)).encode()).hexdigest()
        # Anything may have been hung on a function or on `tl`; and the runtime knows settings and the card.
        if self._attributes & {"knobs", "runtime"}.union(WatchedModule.patched, *map(vars, self._functions)):
            self.is_plain = False

    def _describe(self, value: Any) -> str:
        kind = type(value)
        if kind in PLAIN or kind is float:
            return repr(value)
        if kind is tuple or (isinstance(value, tuple) and is_ours(value)):
            return f"{kind.__name__}({', '.join(map(self._describe, value))})"
        if isinstance(value, KernelSource) or (kind is FunctionType and is_ours(value)):
            if value in self._functions:
                return f"#{self._functions.index(value)}"
            self._functions.append(value)
            return self._kernel(value) if isinstance(value, KernelSource) else self._function(value)
        if is_ours(value):
            if kind.__name__ == "constexpr":
                return f"constexpr({self._read(Read.now(getattr, value, 'value'))})"
            if isinstance(value, ModuleType):
                return value.__name__
            if isinstance(value, type) or kind.__module__.endswith(_PRINTED_WHOLE):
                return repr(value)
        if kind is not BuiltinFunctionType or value.__module__ != "math":
            self.is_plain = False
        return getattr(value, "__qualname__", kind.__qualname__)

    def _function(self, function: FunctionType) -> str:
        """One of ours. Many are made by one factory, and some wrap a function of the user's."""
        held = tuple(cell.cell_contents for cell in function.__closure__ or ())
        return f"{function.__module__}.{function.__qualname__}{self._describe(held)}"

    def _kernel(self, kernel: KernelSource) -> str:
        self.reads.append(kernel.text_read())
        file, line, *_ = kernel.location
        defaults = tuple(param.default for param in kernel.params if param.default is not NO_DEFAULT)
        marks = [(param.is_constexpr, str(param.annotation)) for param in kernel.params]
        parts = [self.files.label(file), line, kernel.tree().col_offset, kernel.name, kernel.src, marks]
        parts += [type(kernel).__name__, getattr(kernel, "_must_use_result", None), self._describe(defaults)]
        for name, *attributes in sorted(set(_dotted_names(kernel.tree()))):
            self._attributes.update(attributes)
            if read := kernel.look_up(name):
                parts.append(f"{name} {self._follow(read, attributes)}")
            elif name in vars(builtins) and name not in kernel.variables | {*kernel.signature.parameters}:
                self.reads.append(still_builtin(kernel.function, name))
        return repr(parts)

    def _follow(self, read: Read, attributes: list[str]) -> str:
        """Describe what `module.a.b` leads to."""
        if type(module := read.value) not in (ModuleType, WatchedModule) or not attributes:
            return self._read(read)
        name, *rest = attributes
        self.reads.append(read)
        if not is_ours(module) or ".runtime" in module.__name__:
            if name not in vars(module):
                self.is_plain = False
                return name
        elif not isinstance(vars(module).get(name), KernelSource):  # which a library may have put there
            return module.__name__
        return self._follow(Read.now(getattr, module, name), rest)

    def _read(self, read: Read) -> str:
        self.reads.append(read)
        return self._describe(read.value)


def _dotted_names(node: ast.AST) -> Iterator[tuple[str, ...]]:
    """Each name in the text, with the attributes that directly follow it. Other attributes follow ""."""
    pending = [node]
    while pending:
        node = pending.pop()
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            yield node.id, *attributes
        else:
            pending += ast.iter_child_nodes(node)
            if attributes:
                yield "", *attributes
