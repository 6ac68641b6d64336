"""Errors in a launch, which point at the line that made it."""

from __future__ import annotations

import os
import sys
from types import FrameType

from wavetile.support.errors import CompilationError, Location, OutOfResources, WavetileError

GENERATED = "<wavetile binder>"  # the file name of generated code
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def call_site() -> Location | None:
    """The innermost line on the stack that is not ours."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith((_PACKAGE, GENERATED)):
        frame = frame.f_back
    return frame and Location(frame.f_code.co_filename, frame.f_lineno)


class LaunchError(CompilationError, TypeError, ValueError):
    """An argument, an option or the grid is wrong. Triton raises either of the built-in errors for these."""

    def __init__(self, message: str, loc: Location | None = None) -> None:
        super().__init__(message, loc or call_site())


class UnsupportedOption(LaunchError, OutOfResources):
    """Autotuning skips a configuration that has one."""


class DeviceError(WavetileError, RuntimeError):
    """A call to a GPU's driver failed."""

    def __init__(self, message: str, loc: Location | None = None) -> None:
        super().__init__(message, loc or call_site())


class RefusedPtx(DeviceError):
    """NVIDIA's assembler would not take a kernel. Autotuning skips such a configuration, as Triton's does."""


class UnsupportedGpu(DeviceError):
    """We have no target for this card."""
