"""`wavetile.install()`: making `import triton` give Wavetile.

A finder at the front of `sys.meta_path` answers for `triton` and all below it, from the tables in `modules`.
Whatever of the real Triton was imported is put aside, and comes back when the installation is undone.
Modules that were imported in between keep what they got.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from wavetile.base.lazy import lazy_attributes

from .modules import ALIASES, FACADES, REFUSALS, TRITON_VERSION


def _take_triton_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "triton"}


class Installation:
    """Undo it with `uninstall()`, or by leaving a `with` block."""

    def __init__(self) -> None:
        self._displaced = _take_triton_modules()
        sys.meta_path.insert(0, self)

    def uninstall(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
            _take_triton_modules()
            sys.modules.update(self._displaced)

    def __enter__(self) -> Installation:
        return self

    def __exit__(self, *exception: object) -> None:
        self.uninstall()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "triton":
            return None
        if name not in FACADES and _alias(name) is None:
            reason = REFUSALS.get(name, "Wavetile stands in for Triton here, and does not have it")
            return _Absent.spec(name, reason)
        return ModuleSpec(name, self, origin=__file__, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name not in FACADES:
            sys.modules[name] = importlib.import_module(str(_alias(name)))  # which is what `import` returns
            return
        module.__file__ = __file__
        module.__getattr__ = _facade_attributes(name)  # type: ignore[method-assign]
        vars(module)["__all__"] = list(FACADES[name])
        if name == "triton":
            vars(module)["__version__"] = TRITON_VERSION

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """Libraries also ask `importlib.metadata` for Triton's version."""
        if getattr(context, "name", None) == "triton":
            from .distribution import StandInDistribution

            yield StandInDistribution()


class _Absent:
    """Loads a module by saying why it cannot: returning no spec would let Python look for the real one."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    @staticmethod
    def spec(name: str, reason: str) -> ModuleSpec:
        return ModuleSpec(name, _Absent(reason))  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        raise ModuleNotFoundError(f"No module named {spec.name!r}: {self.reason}", name=spec.name)

    def exec_module(self, module: ModuleType) -> None: ...


def _alias(name: str) -> str | None:
    """The module of ours that `name` means, if there is one."""
    if name in ALIASES:
        return ALIASES[name]
    parent, _, child = name.rpartition(".")
    home = _alias(parent) if parent else None
    if home is None or not hasattr(importlib.import_module(home), "__path__"):
        return None
    return f"{home}.{child}" if importlib.util.find_spec(f"{home}.{child}") else None


def _facade_attributes(name: str) -> Any:
    """Triton imports its own submodules, so programs use `triton.runtime.jit` after a bare `import triton`."""
    children = (child.rpartition(".") for child in (*FACADES, *ALIASES))
    submodules = {child: f"{name}.{child}" for parent, _, child in children if parent == name}
    return lazy_attributes(name, submodules | FACADES[name])


def install() -> Installation:
    """Make `import triton` give Wavetile from now on."""
    return Installation()
