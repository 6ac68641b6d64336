"""What `importlib.metadata` says of Triton while we stand in for it."""

from __future__ import annotations

import os
from importlib.metadata import Distribution
from pathlib import Path

from .modules import TRITON_VERSION


class StandInDistribution(Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Name: triton\nVersion: {TRITON_VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path
