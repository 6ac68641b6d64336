"""What the CUDA and HIP drivers share: calls through ctypes, argument frames, and the launch itself.

Both take a kernel's parameters as an array of pointers. A `Frame` is a buffer with that array already
pointing into it, so a launch is one `struct.pack_into` and one foreign call. Frames are reused through a
list, whose `pop` and `append` are atomic: threads never share a frame, and need no lock.
"""

from __future__ import annotations

import ctypes
import operator
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from wavetile.base.binary import Binary, Parameter

from . import log, parameters
from .arguments import Call
from .devices import Device, Program
from .errors import DeviceError
from .launch_options import Grid

HEADER_BYTES = 64  # before the parameters, for a driver that wants its launch described in memory

Frame = tuple[Any, Any]  # a buffer, and the array of pointers into it
Launcher = Callable[[tuple], Any]


class Library:
    """A driver's C interface, in which every function returns a status and 0 means success."""

    def __init__(self, name: str) -> None:
        self.functions = ctypes.CDLL(name)

    def describe(self, status: int) -> str:
        raise NotImplementedError

    def check(self, name: str, status: int) -> None:
        if status:
            raise DeviceError(f"{name} failed: {self.describe(status)}")

    def call(self, name: str, *arguments: Any) -> None:
        """Python's integers go as C's `int`, so anything wider must be given as a ctypes value."""
        self.check(name, getattr(self.functions, name)(*arguments))

    def get(self, kind: Any, name: str, *arguments: Any) -> Any:
        """Call a function that returns a `kind` through its first parameter."""
        result = kind()
        self.call(name, ctypes.byref(result), *arguments)
        return result


class GpuDevice(Device):
    is_gpu = True
    index: int
    stream: Callable[[int], int]  # the current stream of the device with that index

    def selected(self) -> AbstractContextManager[None]:
        """Make this the calling thread's device for a while."""
        raise NotImplementedError

    def allocate_on_host(self, size: int) -> tuple[int, int]:
        """Memory that outlives a trap: its address on the host, and on the device."""
        raise NotImplementedError

    def synchronize(self) -> None:
        """Wait for the current stream, unless it is being captured into a graph."""
        raise NotImplementedError


class GpuProgram(Program):
    """Code stays loaded for the life of the process, since a captured graph may still refer to it."""

    def __init__(self, device: GpuDevice, binary: Binary) -> None:
        self.device, self.binary = device, binary
        self.threads = binary.num_warps * binary.warp_size
        self.format, self._offsets = parameters.layout(binary.parameters)
        self.frames: list[Frame] = []
        self._picks: dict[tuple[int, ...], tuple[Any, list[Parameter]]] = {}
        self._log = device.allocate_on_host(log.size(binary)) if binary.messages else (0, 0)
        self._logging = threading.Lock()
        ctypes.memset(self._log[0], 0, log.size(binary))

    def new_frame(self) -> Frame:
        words = (HEADER_BYTES + struct.calcsize("<" + self.format)) // 8 + 1
        buffer = (ctypes.c_uint64 * words)()
        start = ctypes.addressof(buffer) + HEADER_BYTES
        return buffer, (ctypes.c_void_p * (len(self._offsets) + 1))(*(start + at for at in self._offsets))

    def launcher(self, blocks: Grid, pick: Callable[[tuple], tuple], result: Any) -> Launcher:
        """A function that launches with the parameters `pick(values)`, and returns `result`."""
        raise NotImplementedError

    def tensor_map(self, parameter: Parameter, descriptor: Any) -> bytes:
        raise NotImplementedError

    def launch(self, grid: Grid, call: Call) -> None:
        device, binary = self.device, self.binary
        launch = self.launcher(parameters.blocks(binary, grid), tuple, None)
        on_host, on_device = self._log
        with device.selected():
            values = parameters.resolve(binary.parameters, call.values, grid, on_device, self.tensor_map)
            if not binary.messages:
                return launch(values)
            with self._logging:
                launch(values)
                try:
                    device.synchronize()
                finally:
                    log.report(binary, on_host, grid)

    def shortcut(
        self, grid: Grid, values: Sequence[Any], places: tuple[int, ...], result: Any
    ) -> Launcher | None:
        if places not in self._picks:
            self._picks[places] = self._pick(places)
        get, fixed = self._picks[places]
        if get is None:
            return None
        if not fixed:
            return self.launcher(parameters.blocks(self.binary, grid), get, result)
        with self.device.selected():
            extra = parameters.resolve(fixed, values, grid, 0, self.tensor_map)
        return self.launcher(parameters.blocks(self.binary, grid), lambda given: get(given + extra), result)

    def _pick(self, places: tuple[int, ...]) -> tuple[Any, list[Parameter]]:
        """How to take the parameters from a call's values, followed by those that its key fixes."""
        wanted = self.binary.parameters
        fixed = [p for p in wanted if p.source in ("grid", "row_map")]
        if not all(p in fixed or (p.source == "value" and p.dtype in _PACKED_AS_GIVEN) for p in wanted):
            return None, fixed
        at = [fixed.index(p) - len(fixed) if p in fixed else places[p.argument] for p in wanted]
        # `itemgetter` makes a tuple only of two or more items.
        return operator.itemgetter(*at) if len(at) > 1 else lambda given: tuple(given[n] for n in at), fixed


_PACKED_AS_GIVEN = ("ptr", "i1", "u1", "i32", "i64", "u32", "u64", "fp32", "fp64")
