"""`compiled.asm`: a kernel's text at each stage of the compiler."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from wavetile.base import settings
from wavetile.base.binary import Binary

from . import cache
from .stored import bytes_from_json, bytes_to_json

_AMD_STAGES = ("amdgcn", "hsaco")


class Stages(Mapping[str, Any]):
    """AMD's last two stages each cost a run of LLVM. A compile makes one, and the other is made on demand."""

    def __init__(self, binary: Binary) -> None:
        self._target, self._made = binary.target, dict(binary.asm)
        last = _AMD_STAGES if binary.target in settings.AMD_TARGETS else ()
        self._names = [*(stage for stage in self._made if stage not in last), *last]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, stage: object) -> bool:
        return stage in self._names

    def __getitem__(self, stage: str) -> Any:
        if stage not in self._made and stage in self._names:
            self._made[stage] = _machine_code(stage, self._target, str(self._made["llir"]))
        return self._made[stage]


def _machine_code(stage: str, target: str, llir: str) -> str | bytes:
    key = cache.key(stage, target, llir)
    if stored := cache.load(key):
        return bytes_from_json(stored) if stage == "hsaco" else stored
    from wavetile.targets.amd import TARGETS

    code = TARGETS[target].machine_code(stage, llir)
    cache.store(key, bytes_to_json(code) if isinstance(code, bytes) else code)
    return code
