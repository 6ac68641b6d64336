"""`compiled.asm`: a kernel's text at each stage of the compiler."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from wavetile.base.binary import Binary

from . import cache
from .stored import bytes_from_json, bytes_to_json


class Stages(Mapping[str, Any]):
    """The code object costs a second run of LLVM, and the emulator needs none, so it is made on demand."""

    def __init__(self, binary: Binary) -> None:
        self._binary = binary
        self._names = list(dict.fromkeys([*binary.asm, *["hsaco"] * ("amdgcn" in binary.asm)]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, stage: object) -> bool:
        return stage in self._names

    def __getitem__(self, stage: str) -> Any:
        asm = self._binary.asm
        if stage not in asm and stage in self._names:
            asm[stage] = _code_object(self._binary.target, str(asm["llir"]))
        return asm[stage]


def _code_object(target: str, llir: str) -> bytes:
    key = cache.key("hsaco", target, llir)
    if stored := cache.load(key):
        return bytes_from_json(stored)
    from wavetile.targets import get_target

    code = get_target(target).code_object(llir)  # type: ignore[attr-defined]
    cache.store(key, bytes_to_json(code))
    return code
