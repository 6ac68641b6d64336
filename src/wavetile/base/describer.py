"""Turning compile-time values into text that is the same in every process, and differs when they do.

The cache tells kernels apart by this text. It follows the names that the front end would, so it covers every
function that a kernel calls and the value of every global that it reads. Too much in it costs a compile;
too little runs the wrong code.
"""

from __future__ import annotations

import enum
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Mapping
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from .source import KernelSource, Read, find, namespaces_of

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
    """Describes values, and keeps the globals that it met, so that a launch can check them.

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
            return f"{name} {value.location} {value.src} {self._describe_inputs(value.function, reads)}"
        if _is_fixed(name) and not hasattr(value, "__wrapped__"):
            return name
        if isinstance(value, type):
            members = {key: item for key, item in vars(value).items() if key not in _CLASS_INTERNALS}
            return f"class {name} {self._join((value.__bases__, members))}"
        # A plain function, which runs at compile time.
        namespaces = namespaces_of(value)
        reads = [find(each, namespaces) for each in sorted(_names_used_by(value.__code__))]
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


def fingerprint(kernel: KernelSource) -> str:
    """A digest of all that a kernel means: equal digests compile to equal code."""
    return hashlib.sha256(Describer().describe(kernel).encode()).hexdigest()
