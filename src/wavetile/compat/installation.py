"""`wavetile.install()`: making `import triton` give Wavetile.

A finder at the front of `sys.meta_path` answers for `triton` and all below it, from the tables in `modules`.
Whatever of the real Triton was imported is put aside, and comes back when the installation is undone.
Modules that were imported in between keep what they got.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from wavetile.support.lazy import lazy_attributes
from wavetile.support.reads import WatchedModule

from . import attributes, torch_compile
from .modules import ALIASES, FACADES, REFUSALS
from .patches import Patches


def _take_triton_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "triton"}


class Installation:
    """Undo it with `uninstall()`, or by leaving a `with` block."""

    def __init__(self) -> None:
        self._displaced = _take_triton_modules()
        sys.meta_path.insert(0, self)
        self._patches = Patches()
        attributes.lend(self._patches)
        torch_compile.adapt(self._patches)

    def uninstall(self) -> None:
        if self in sys.meta_path:
            self._patches.close()
            sys.meta_path.remove(self)
            _take_triton_modules()
            sys.modules.update(self._displaced)

    def __enter__(self) -> Installation:
        return self

    def __exit__(self, *exception: object) -> None:
        self.uninstall()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # An import is told why a part is missing. A library that only asks whether it exists is told no.
        # Two frames up is whoever called importlib's loop over the finders.
        if name in REFUSALS and sys._getframe(2).f_globals["__name__"] != "importlib.util":
            raise ModuleNotFoundError(f"No module named {name!r}: {REFUSALS[name]}")
        if name in FACADES or _alias(name):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None  # and the real Triton's cannot be found, since its package is not on any path of ours

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = ours = _stand_in(module.__name__)  # which is what `import` returns
        vars(module)["__getattr__"] = functools.partial(getattr, ours)  # for who loads a spec by hand

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """Libraries also ask `importlib.metadata` for Triton's version."""
        if getattr(context, "name", None) == "triton":
            from .distribution import StandInDistribution

            yield StandInDistribution()


def _alias(name: str) -> str | None:
    """The module of ours that `name` means, if there is one."""
    if name in ALIASES:
        return ALIASES[name]
    parent, _, child = name.rpartition(".")
    home = _alias(parent) if parent else None
    if home is None or not hasattr(importlib.import_module(home), "__path__"):
        return None
    return f"{home}.{child}" if importlib.util.find_spec(f"{home}.{child}") else None


@functools.cache
def _stand_in(name: str) -> ModuleType:
    """Facades do not go through `sys.modules`, so they keep working after the installation is undone."""
    if name not in FACADES:
        return importlib.import_module(str(_alias(name)))
    facade = importlib.util.module_from_spec(ModuleSpec(name, None, origin=__file__, is_package=True))
    listed = lazy_attributes(vars(facade), FACADES[name])

    def find(attribute: str) -> Any:
        # Triton imports its own submodules, so `triton.runtime.jit` needs only `import triton`.
        child = f"{name}.{attribute}"
        return _stand_in(child) if child in FACADES or child in ALIASES else listed(attribute)

    vars(facade).update(__getattr__=find, __all__=list(FACADES[name]), __file__=__file__)
    facade.__class__ = WatchedModule
    return facade


def install() -> Installation:
    """Make `import triton` give Wavetile from now on."""
    return Installation()
