"""Whatever the front end takes from Python passes through here, and leaves `Read`s for each launch to check.

A name or an attribute is simply looked up again. A call into Python is watched in the first way that works:

1. Through all that it can reach: its arguments, the globals that its code names, and so on from those.
2. If that leads out of sight, as `os.getenv` or an `import` does, by making the call again at each launch.
3. A call that handles run-time values cannot be made again, and is refused. Triton accepts it of an aggregate
   or a `constexpr_function`, so there each launch runs the front end again.
"""

from __future__ import annotations

import builtins
import dis
import enum
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from types import (
    BuiltinFunctionType,
    CodeType,
    EllipsisType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
    NotImplementedType,
)
from typing import Any

from wavetile.capture.fingerprint import is_ours
from wavetile.capture.source import KernelSource, look_up, still_builtin
from wavetile.language.building import builder
from wavetile.language.compile_time import constexpr, unwrap
from wavetile.language.dtypes import dtype
from wavetile.language.values import Record, handles, tensor
from wavetile.support.errors import CompilationError
from wavetile.support.reads import PLAIN, Read, is_python_class, is_record

_CONSTANT = PLAIN | {float, complex, bytes, range, slice, EllipsisType, NotImplementedType, tensor, dtype}
# The functions of these modules depend on nothing but their arguments, save for those that follow.
_PURE = {"builtins", "abc", "collections", "copy", "dataclasses", "enum", "fractions", "functools"}
_PURE |= {"itertools", "math", "operator", "re", "reprlib", "struct", "typing"}
_IMPURE = {"open", "input", "eval", "exec", "globals", "__import__"}
_MOST_OBJECTS = 1000  # to follow from one call
_MISSING = object()


def watch(read: Read) -> Any:
    """The value that was read, as a kernel sees it."""
    builder().reads.append(read)
    return seen(read.value)


def seen(value: Any) -> Any:
    """`unwrap`, which copies what is in lists and wrappers; so those are watched too."""
    if isinstance(value, constexpr):
        watch(Read.now(getattr, value, "value"))
    elif isinstance(value, list):
        watch(Read.now(tuple, value))
    elif isinstance(value, tuple):
        for each in value:
            seen(each)
    elif type(value).__name__ == "ndarray" and not value.ndim:
        watch(Read.now(type(value).item, value))
    return unwrap(value)


def get(owner: Any, name: str) -> Any:
    if type(owner) in _CONSTANT or (is_ours(owner) and not isinstance(owner, KernelSource)):
        return unwrap(getattr(owner, name))
    member = getattr(type(owner), name, _MISSING)
    if isinstance(member, property) and member.fget:
        return call(member.fget, owner)
    if _is_frozen(owner):
        if member is not _MISSING and name not in getattr(owner, "_fields", ()):
            builder().reads.append(Read.now(getattr, type(owner), name))
        return seen(getattr(owner, name))
    try:
        return watch(Read.now(getattr, owner, name))
    except AttributeError:
        watch(Read(hasattr, (owner, name), False))
        raise


def items(value: Any) -> Iterable[Any]:
    """What iterating over a value gives."""
    as_it_is = isinstance(value, tuple | Iterator) or is_ours(value)
    return value if as_it_is else call(tuple, value)


def apply(function: Callable[..., Any], *operands: Any) -> Any:
    """One of Python's operators, which runs the user's code only on the user's objects."""
    return function(*operands) if _CONSTANT.issuperset(map(type, operands)) else call(function, *operands)


def call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Have Python make a call now."""
    current = builder()
    spent = current.spent
    result = function(*args, **keywords)
    inner = function.func if isinstance(function, partial) else getattr(function, "__func__", function)
    if isinstance(inner, FunctionType | type) and is_ours(inner) and not hasattr(inner, "fn"):
        return unwrap(result)
    given, reach = (*args, *keywords.values()), _Reach()
    if reach.covers(function, *given):
        current.reads += reach.reads
        return unwrap(result)
    values = (*given, result, getattr(function, "__self__", None))
    if current.spent == spent and not any(True for _ in handles(values)):
        again = partial(function, **keywords) if keywords else function
        if isinstance(result, Iterator):
            return watch(Read(lambda: tuple(again(*args)), (), tuple(result)))
        return watch(Read(again, args, result))
    if isinstance(inner, FunctionType) and not hasattr(inner, "fn"):
        raise CompilationError(
            f"`{inner.__name__}` works on run-time values and also uses {reach.obstacle}, whose changes a "
            "launch cannot see; read that in a function of its own, or pass it as a `tl.constexpr`"
        )
    current.reads.append(Read(bool, (), True))  # which never holds
    return unwrap(result)


def _is_frozen(value: Any) -> bool:
    declared = getattr(type(value), "__dataclass_params__", None)
    return isinstance(value, tuple | frozenset | Record | enum.Enum) or bool(declared and declared.frozen)


def _is_pure(module: Any) -> bool:
    return str(module).partition(".")[0].lstrip("_") in _PURE


def _is_fixed(value: Any) -> bool:
    """Whether a value holds nothing that can change, and does nothing that depends on the outside."""
    kind = type(value)
    if kind in _CONSTANT or kind in (zip, enumerate, reversed, map, GeneratorType):
        return True
    if isinstance(value, staticmethod | classmethod):
        return _is_fixed(value.__func__)
    if isinstance(value, ModuleType):
        return is_ours(value) or _is_pure(value.__name__)
    if isinstance(value, FunctionType):
        return not hasattr(value, "fn") if is_ours(value) else _is_pure(value.__globals__.get("__name__"))
    if isinstance(value, BuiltinFunctionType):
        return _is_pure(value.__module__) and value.__name__ not in _IMPURE
    if isinstance(value, type):
        return is_ours(value) or _is_pure(value.__module__) or value.__module__ == "numpy"
    if isinstance(value, constexpr | tuple | Record):
        return False
    descriptors = ("ufunc", "member_descriptor", "_tuplegetter", "_HAS_DEFAULT_FACTORY_CLASS")
    return is_ours(value) or kind.__name__ in descriptors


def _members(value: Any) -> list[Any]:
    """What a container or an object holds."""
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, tuple | list | set | frozenset):
        return list(value)
    state = object.__getstate__(value)
    return [each for part in (state if type(state) is tuple else [state]) for each in _members(part or ())]


class _Contents(Read):
    """A container or an object has the very same members."""

    def holds(self) -> bool:
        now = _members(*self.args)
        return len(now) == len(self.value) and all(map(operator.is_, now, self.value))


@lru_cache(1024)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


class _Reach:
    """All that Python code can get to from some values."""

    def __init__(self) -> None:
        self.reads: list[Read] = []
        self.obstacle = ""

    def covers(self, *values: Any) -> bool:
        """Whether `reads` has all of it. If not, `obstacle` says what is in the way."""
        pending, met = list(values), {}
        while pending and not self.obstacle:
            if id(value := pending.pop()) not in met and not _is_fixed(value):
                met[id(value)] = value
                pending += self._next_to(value)
            if len(met) + len(pending) > _MOST_OBJECTS:
                self.obstacle = "a large structure"
        return not self.obstacle

    def _read(self, read: Read) -> Any:
        self.reads.append(read)
        return read.value

    def _attribute(self, owner: Any, name: str) -> Any:
        if not hasattr(owner, name):
            return self._read(Read.now(hasattr, owner, name))
        return getattr(owner, name) if _is_fixed(owner) else self._read(Read.now(getattr, owner, name))

    def _next_to(self, value: Any) -> Iterator[Any]:
        if isinstance(value, constexpr):
            yield self._read(Read.now(getattr, value, "value"))
        elif isinstance(value, FunctionType) and is_ours(value):  # a `constexpr_function`
            yield from vars(value).values()
        elif isinstance(value, FunctionType):
            yield from (
                self._attribute(value, name) for name in ("__defaults__", "__kwdefaults__", *vars(value))
            )
            yield from self._named_by(value, value.__code__)
        elif isinstance(value, MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, BuiltinFunctionType) and not isinstance(value.__self__, ModuleType | None):
            yield value.__self__
        elif isinstance(value, partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, property | staticmethod | classmethod):
            yield value.fget if isinstance(value, property) else value.__func__
        elif isinstance(value, type) and is_python_class(value):
            yield from value.__bases__
            for name, member in list(vars(value).items()):
                is_internal = name[0] == name[-1] == "_" or name in ("_field_defaults", "_abc_impl")
                if isinstance(member, FunctionType | staticmethod) or not is_internal:
                    yield member
                    if type(member) in _CONSTANT or not _is_fixed(member):
                        self._attribute(value, name)
        elif isinstance(value, enum.Enum):
            yield from (type(value), value.value)
        elif isinstance(value, dict | tuple | list | set | frozenset) or is_record(value):
            members = _members(value)
            if _is_frozen(value):
                yield from (each for each in members if not _is_fixed(each))
            else:
                yield from self._read(_Contents(_members, (value,), members))
            if type(value).__module__ != "types":
                yield type(value)
        else:
            self.obstacle = f"`{getattr(value, '__name__', type(value).__name__)}`"

    def _named_by(self, function: FunctionType, code: CodeType) -> Iterator[Any]:
        """The globals and free variables in a function's code. Of a module, only the attributes named."""
        value = None
        for step in _instructions(code):
            name = step.argval
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, ModuleType):
                value = self._attribute(value, name)
                continue
            yield value
            value = None
            if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME"):
                if step.opname != "LOAD_DEREF" or name in function.__code__.co_freevars:
                    read = look_up(function, name)
                    self._read(read or still_builtin(function, name))
                    value = read.value if read else getattr(builtins, name, None)
            elif step.opname == "IMPORT_NAME" and not _is_fixed(ModuleType(name)):
                self.obstacle = f"`import {name}`"
            elif isinstance(name, CodeType):
                yield from self._named_by(function, name)
