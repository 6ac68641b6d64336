"""A `Binary` as JSON, and back. The cache holds only data: nothing in it runs on being read."""

from __future__ import annotations

import base64
import dataclasses
from typing import Any

from wavetile.base.binary import Binary, Note, Parameter
from wavetile.base.errors import Location


def code_to_json(code: str | bytes) -> Any:
    return code if isinstance(code, str) else {"bytes": base64.b64encode(code).decode()}


def code_from_json(stored: Any) -> Any:
    return stored if isinstance(stored, str) else base64.b64decode(stored["bytes"])


def location_from_json(fields: Any) -> Location | None:
    if fields is None:
        return None
    file, line, column, caller = fields
    return Location(file, line, column, location_from_json(caller))


def binary_to_json(binary: Binary) -> dict[str, Any]:
    fields = {field.name: getattr(binary, field.name) for field in dataclasses.fields(binary)}
    fields["asm"] = {stage: code_to_json(code) for stage, code in binary.asm.items()}
    return fields


def binary_from_json(fields: dict[str, Any]) -> Binary:
    binary = Binary(**fields)
    binary.asm = {stage: code_from_json(code) for stage, code in fields["asm"].items()}
    binary.parameters = [
        Parameter._make(tuple(item) if isinstance(item, list) else item for item in parameter)
        for parameter in fields["parameters"]
    ]
    binary.notes = [Note(kind, location_from_json(loc), *rest) for kind, loc, *rest in fields["notes"]]
    return binary
