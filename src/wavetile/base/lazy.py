"""Names that a module offers without importing their homes until they are asked for."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any


def resolve(home: str) -> Any:
    """Import `package.module`, or fetch `package.module:name`."""
    module, _, name = home.partition(":")
    found = importlib.import_module(module)
    return getattr(found, name) if name else found


def lazy_attributes(module: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for `module`, which finds each name at its home on first use."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        value = resolve(homes[name])
        setattr(sys.modules[module], name, value)
        return value

    return find
