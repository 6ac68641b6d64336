"""The driver for AMD GPUs, on the HIP runtime that a ROCm build of PyTorch has loaded.

Names and numbers are those of `hip_runtime_api.h`. This has run against a stand-in for that library, and not
yet on a card.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from wavetile.base import settings
from wavetile.base.binary import Binary

from .devices import Program
from .errors import DeviceError, LaunchError
from .gpu import SIZES, GpuDevice, GpuProgram, Library
from .launch_options import Grid

_HOST_MALLOC_PORTABLE_MAPPED_COHERENT = 0x1 | 0x2 | 0x40000000


class _Hip(Library):
    def describe(self, status: int) -> str:
        self.functions.hipGetErrorString.restype = c_char_p
        return f"{self.functions.hipGetErrorString(status).decode()} (HIP error {status})"


def _loaded_runtime() -> str:
    """PyTorch's wheels bring their own copy. A second one in the process would not know its streams."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        if "libamdhip64" in line:
            return line.split(maxsplit=5)[5]
    raise DeviceError("PyTorch is a ROCm build, but it has not loaded libamdhip64")


class HipDevice(GpuDevice):
    def __init__(self, torch: Any, index: int) -> None:
        self.library = _Hip(_loaded_runtime())
        self.index = index
        self.stream = torch._C._cuda_getCurrentRawStream
        self.torch_device = torch._C._cuda_getDevice
        self._properties = torch.cuda.get_device_properties(index)
        self.target = self._properties.gcnArchName.partition(":")[0]  # as in "gfx942:sramecc+:xnack-"
        if self.target not in settings.AMD_TARGETS:
            raise DeviceError(
                f"Wavetile supports {' and '.join(settings.AMD_TARGETS)}; this GPU is a {self.target}"
            )

    def properties(self) -> dict[str, Any]:
        from .emulated import EmulatedDevice

        own = {"name": self._properties.name, "multiprocessor_count": self._properties.multi_processor_count}
        return EmulatedDevice.of(self.target).properties() | own  # the rest is fixed by the architecture

    @contextlib.contextmanager
    def selected(self) -> Iterator[None]:
        previous = self.library.get(c_int, "hipGetDevice")
        self.library.call("hipSetDevice", self.index)
        try:
            yield
        finally:
            self.library.functions.hipSetDevice(previous)

    def allocate_on_host(self, size: int) -> tuple[int, int]:
        host = self.library.get(
            c_void_p, "hipHostMalloc", c_size_t(size), _HOST_MALLOC_PORTABLE_MAPPED_COHERENT
        )
        return host.value, self.library.get(c_void_p, "hipHostGetDevicePointer", host, 0).value

    def synchronize(self) -> None:
        stream, capturing = c_void_p(self.stream(self.index)), c_int()
        self.library.call("hipStreamIsCapturing", stream, byref(capturing))
        if not capturing.value:
            self.library.call("hipStreamSynchronize", stream)

    def submit(self, buffer: Any, function: c_void_p, pointers: Any, extra: None) -> int:
        """HIP takes the frame's header as arguments."""
        sizes, stream = SIZES.unpack_from(buffer), c_void_p(buffer[SIZES.size // 8])
        return self.library.functions.hipModuleLaunchKernel(function, *sizes, stream, pointers, extra)

    def load(self, binary: Binary) -> Program:
        with self.selected():
            return HipProgram(self, binary)


class HipProgram(GpuProgram):
    device: HipDevice

    def __init__(self, device: HipDevice, binary: Binary) -> None:
        super().__init__(device, binary)
        self._code = binary.asm["hsaco"]  # the runtime may read it after it is loaded
        module = device.library.get(c_void_p, "hipModuleLoadData", self._code)
        self.function = device.library.get(c_void_p, "hipModuleGetFunction", module, binary.symbol.encode())

    def check_blocks(self, blocks: Grid) -> None:
        if blocks[0] * self.threads >> 32:  # a dispatch packet counts threads, in 32 bits
            raise LaunchError(
                f"a grid of {blocks[0]} blocks of {self.threads} threads is too long for AMD GPUs"
            )
