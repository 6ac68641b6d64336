"""A `Binary` as JSON, and back. The cache holds only data: nothing in it runs on being read."""

from __future__ import annotations

import base64
import dataclasses
from typing import Any

from wavetile.base.binary import Binary, Note, Parameter
from wavetile.base.errors import Location


def bytes_to_json(data: bytes) -> str:
    return base64.b64encode(data).decode()


def bytes_from_json(text: str) -> bytes:
    return base64.b64decode(text)


def location_from_json(fields: Any) -> Location | None:
    if fields is None:
        return None
    file, line, column, caller = fields
    return Location(file, line, column, location_from_json(caller))


def binary_to_json(binary: Binary) -> dict[str, Any]:
    fields = {field.name: getattr(binary, field.name) for field in dataclasses.fields(binary)}
    fields["asm"] = {
        stage: {"bytes": bytes_to_json(code)} if isinstance(code, bytes) else code
        for stage, code in binary.asm.items()
    }
    return fields


def binary_from_json(fields: dict[str, Any]) -> Binary:
    binary = Binary(**fields)
    binary.asm = {
        stage: code if isinstance(code, str) else bytes_from_json(code["bytes"])
        for stage, code in fields["asm"].items()
    }
    binary.parameters = [
        Parameter._make(tuple(item) if isinstance(item, list) else item for item in parameter)
        for parameter in fields["parameters"]
    ]
    binary.notes = [Note(kind, location_from_json(loc), *rest) for kind, loc, *rest in fields["notes"]]
    return binary
