"""PTX to machine code, by the assembler that comes with NVIDIA's driver (`nvPTXCompiler.h`).

The driver's linker would also give a cubin, but it compiles for separate linking. That takes more
registers, and ignores `setmaxnreg`, without which kernels that have a producer warp spill.
"""

from __future__ import annotations

import ctypes
import functools
from ctypes import byref, c_char_p, c_size_t, c_void_p

from .errors import DeviceError


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libnvidia-ptxjitcompiler.so.1")
    except OSError:  # Windows has none, and WSL keeps it off the search path
        return None
    return library if hasattr(library, "nvPTXCompilerCreate") else None


def assemble(ptx: str, gpu_name: str) -> bytes | None:
    """The cubin; or None where the driver doesn't expose its assembler, and has to be given the PTX."""
    if (library := _library()) is None:
        return None
    handle, text, size = c_void_p(), ptx.encode(), c_size_t()

    def fetch(what: str) -> bytes:
        getattr(library, f"nvPTXCompilerGet{what}Size")(handle, byref(size))
        room = ctypes.create_string_buffer(size.value + 1)
        getattr(library, f"nvPTXCompilerGet{what}")(handle, room)
        return room.raw[: size.value]

    library.nvPTXCompilerCreate(byref(handle), c_size_t(len(text)), text)
    try:
        if library.nvPTXCompilerCompile(handle, 1, (c_char_p * 1)(f"--gpu-name={gpu_name}".encode())):
            raise DeviceError(f"the driver refused the PTX:\n{fetch('ErrorLog').decode(errors='replace')}")
        return fetch("CompiledProgram")
    finally:
        library.nvPTXCompilerDestroy(byref(handle))
