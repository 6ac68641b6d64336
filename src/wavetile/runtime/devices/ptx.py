"""PTX to machine code, by the assembler that comes with NVIDIA's driver (`nvPTXCompiler.h`).

The driver's linker would also give a cubin, but it compiles for separate linking. That takes more
registers, and ignores `setmaxnreg`, without which kernels that have a producer warp spill.
"""

from __future__ import annotations

import ctypes
import functools
import re
from ctypes import byref, c_char_p, c_size_t, c_void_p

from wavetile.hardware import CHIPS
from wavetile.runtime.errors import DeviceError, RefusedPtx

# The newest PTX that a driver takes, from each release of CUDA on, as `cuDriverGetVersion` numbers them.
_VERSIONS = {12010: "8.1", 12020: "8.2", 12030: "8.3", 12040: "8.4", 12050: "8.5", 12070: "8.6"}
_VERSIONS |= {12080: "8.7", 12090: "8.8", 13000: "9.0", 13010: "9.1"}
_HEAVY_SPILL_BYTES = 1024  # less can be a fair price for another block


def for_card(ptx: str, capability: int, driver: int) -> tuple[str, str]:
    """The PTX under the driver's version, which allows all that the driver knows; and the chip's name."""
    if driver < min(_VERSIONS):
        release = f"{driver // 1000}.{driver % 1000 // 10}"
        raise DeviceError(f"Wavetile needs a driver for CUDA 12.1 or later; this one is for {release}")
    version = _VERSIONS[max(release for release in _VERSIONS if release <= driver)]
    chip = f"sm_{capability}"
    if f"\n.target {chip}a\n" in ptx:  # with the instructions that later chips lack
        chip += "a"
    return re.sub(r"\.version \S+", f".version {version}", ptx, count=1), chip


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
    image, report = _run(library, ptx, gpu_name)
    roomier = with_all_registers(ptx, report)
    return _run(library, roomier, gpu_name)[0] if roomier else image


def with_all_registers(ptx: str, report: str) -> str | None:
    """PTX to assemble instead, if `report` shows heavy spills with registers to spare.

    Where all the registers would not hold a kernel, ptxas may take as few as 32 and spill ten times as much.
    It takes them all if it is told that one block to a multiprocessor will do.
    """
    found = re.search(r"(\d+) bytes spill stores.*?Used (\d+) registers", report, re.DOTALL)
    threads = re.search(r"\.reqntid (\d+).*", ptx)
    if not (found and threads) or re.search(r"\n\.(maxnreg|minnctapersm) ", ptx):
        return None
    most = CHIPS["sm_80"].registers_allowed(int(threads[1]) // 32)  # as on every later chip
    if int(found[1]) < _HEAVY_SPILL_BYTES or int(found[2]) >= most:
        return None
    return ptx.replace(threads[0], f"{threads[0]}\n.minnctapersm 1", 1)


def _run(library: ctypes.CDLL, ptx: str, gpu_name: str) -> tuple[bytes, str]:
    """The cubin, and the assembler's report on it."""
    options = (c_char_p * 2)(f"--gpu-name={gpu_name}".encode(), b"--verbose")
    handle, text, size = c_void_p(), ptx.encode(), c_size_t()

    def fetch(what: str) -> bytes:
        getattr(library, f"nvPTXCompilerGet{what}Size")(handle, byref(size))
        room = ctypes.create_string_buffer(size.value + 1)
        getattr(library, f"nvPTXCompilerGet{what}")(handle, room)
        return room.raw[: size.value]

    library.nvPTXCompilerCreate(byref(handle), c_size_t(len(text)), text)
    try:
        if library.nvPTXCompilerCompile(handle, len(options), options):
            raise RefusedPtx(f"the driver refused the PTX:\n{fetch('ErrorLog').decode(errors='replace')}")
        return fetch("CompiledProgram"), fetch("InfoLog").decode(errors="replace")
    finally:
        library.nvPTXCompilerDestroy(byref(handle))
