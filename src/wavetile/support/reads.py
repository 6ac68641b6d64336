"""What a compile took from outside, in a form that each launch can check."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Hashable, Iterable
from types import ModuleType, SimpleNamespace
from typing import Any, ClassVar, Generic

PLAIN = frozenset({int, bool, str, type(None)})  # types whose equal values mean the same


class Read:
    """`function(*args)` gave `value`, as in `Read(getattr, (config, "BLOCK"), 64)`."""

    __slots__ = ("args", "function", "value")

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], value: Any) -> None:
        self.function, self.args, self.value = function, args, value

    @staticmethod
    def now(function: Callable[..., Any], *args: Any) -> Read:
        return Read(function, args, function(*args))

    def holds(self) -> bool:
        try:
            now = self.function(*self.args)
            return now is self.value or exact((now,)) == exact((self.value,))
        except Exception:  # compiling again will report it, at the kernel's line
            return False


class WatchedModule(ModuleType):
    """One of ours, such as `tl`, that libraries may patch. A launch checks one count, and not each name."""

    patches = 0
    patched: ClassVar[set[str]] = set()

    def __setattr__(self, name: str, value: Any) -> None:
        if not (isinstance(value, ModuleType) and value.__name__.endswith(f".{name}")):  # as an import does
            WatchedModule.patches += 1
            WatchedModule.patched.add(name)
        super().__setattr__(name, value)


def watch_module(name: str) -> None:
    """And the modules inside it that have been imported."""
    prefix = f"{name}."
    for each in [name, *(inner for inner in list(sys.modules) if inner.startswith(prefix))]:
        if type(module := sys.modules.get(each)) is ModuleType:
            module.__class__ = WatchedModule


def distinct(reads: Iterable[Read]) -> list[Read]:
    """The first of each that ask the same."""
    found: dict[Any, Read] = {}
    for read in reads:
        found.setdefault((id(read.function), *(a if type(a) is str else id(a) for a in read.args)), read)
    return list(found.values())


def exact(value: Any) -> Any:
    """A key for a value as it is now. Unlike `==`, it tells 1 from True and 1.0, and 0.0 from -0.0."""
    kind = type(value)
    if kind in PLAIN:
        return value
    if kind is float:
        return value.hex()
    if isinstance(value, tuple | list):
        return tuple([(type(item), exact(item)) for item in value])
    if kind.__name__ == "constexpr":
        return exact((value.value,))
    if kind.__eq__ is object.__eq__ or (
        kind.__module__.startswith("wavetile.") and isinstance(value, Hashable)
    ):
        return value
    if isinstance(value, dict | set | frozenset):
        return exact(list(value.items() if isinstance(value, dict) else value))
    if isinstance(value, numbers.Number):
        return repr(value)
    if hasattr(kind, "tolist"):
        return str(getattr(value, "dtype", None)), exact(value.tolist())
    if is_record(value):
        return exact(object.__getstate__(value))
    return value if isinstance(value, Hashable) else _Identity(value)


def is_record(value: Any) -> bool:
    """Whether all that an object holds is in its attributes."""
    kind = type(value)
    bases = set(kind.__mro__) - {object, SimpleNamespace, Generic}
    return kind.__new__ in (object.__new__, SimpleNamespace.__new__) and all(map(is_python_class, bases))


def is_python_class(kind: type) -> bool:
    return not kind.__flags__ & 1 << 8  # those written in C are immutable


class _Identity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)
