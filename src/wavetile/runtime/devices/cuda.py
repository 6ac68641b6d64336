"""The driver for NVIDIA GPUs, straight on `libcuda`. Names and numbers are those of `cuda.h`.

We share PyTorch's context and current stream, so launches order with its work and are captured in its graphs.
The driver compiles our PTX to a cubin, which the cache keeps.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from wavetile.abi import dtypes
from wavetile.abi.binary import (
    ROW_MAP_EXTENT,
    ROW_MAP_ORIGIN,
    ROW_MAP_ORIGIN_BYTES,
    ROW_MAP_PAGE_BITS,
    Binary,
    Parameter,
)
from wavetile.hardware import GPUTarget
from wavetile.runtime.errors import DeviceError, UnsupportedGpu, call_site
from wavetile.runtime.kernels.stored import code_from_json, code_to_json
from wavetile.support import cache
from wavetile.support.errors import OutOfResources

from .device import Program, target_name
from .gpu import GpuDevice, GpuProgram, Library
from .ptx import assemble, for_card

_DEVICE_ATTRIBUTES = {
    "warpSize": 10,
    "max_num_regs": 12,
    "sm_clock_rate": 13,
    "multiprocessor_count": 16,
    "mem_clock_rate": 36,
    "mem_bus_width": 37,
    "major": 75,
    "minor": 76,
    "max_shared_mem": 97,
}
_FUNC_MAX_THREADS, _FUNC_LOCAL_BYTES, _FUNC_NUM_REGS, _FUNC_MAX_DYNAMIC_SHARED_BYTES = 0, 3, 4, 8
_MEMHOSTALLOC_PORTABLE_AND_MAPPED = 0x01 | 0x02
_MAP_UNSIGNED_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}  # by size
_MAP_FLOAT_TYPES = {"fp16": 6, "fp32": 7, "fp64": 8, "bf16": 9}  # for reductions, and padding with NaN
_MAP_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_MAP_L2_PROMOTION_128B = 2
_MAP_WRITING_DRIVER = 12050  # before it, `tensormap.replace` is missing or takes strides in other units


class _Cuda(Library):
    prefix = "cu"

    def describe(self, status: int) -> str:
        text = c_char_p()
        self.functions.cuGetErrorString(status, byref(text))
        return f"{(text.value or b'unknown error').decode()} (CUDA error {status})"


@functools.cache
def _library() -> _Cuda:
    return _Cuda("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def machine_code(binary: Binary, capability: int) -> bytes:
    """What the driver is given to load. This needs no context, so a compile worker can do it ahead."""
    driver = _library().get(c_int, "cuDriverGetVersion").value
    ptx, gpu_name = for_card(str(binary.asm["ptx"]), capability, driver)
    key = cache.key(ptx, gpu_name, driver)
    if stored := cache.load(key):
        return code_from_json(stored)
    if image := assemble(ptx, gpu_name):
        cache.store(key, code_to_json(image))
    return image or ptx.encode()


class CudaDevice(GpuDevice):
    def __init__(self, torch: Any, index: int, as_ampere: bool) -> None:
        card = torch.cuda.get_device_properties(index)
        self.capability = card.major * 10 + card.minor
        if self.capability < 80:
            raise UnsupportedGpu(f"Wavetile needs an Ampere GPU or later; this one is sm_{self.capability}")
        self.target = "sm_80" if as_ampere else target_name(GPUTarget("cuda", self.capability, 32))
        self.library = cuda = _library()
        cuda.call("cuInit", 0)
        self.writes_maps = cuda.get(c_int, "cuDriverGetVersion").value >= _MAP_WRITING_DRIVER
        self.submit = cuda.functions.cuLaunchKernelEx
        self.index = index
        self.stream = torch._C._cuda_getCurrentRawStream
        self.torch_device = torch._C._cuda_getDevice if torch.cuda.device_count() > 1 else None
        self._handle = cuda.get(c_int, "cuDeviceGet", index)
        self._context = cuda.get(c_void_p, "cuDevicePrimaryCtxRetain", self._handle)

    def attribute(self, name: str) -> int:
        return self.library.get(c_int, "cuDeviceGetAttribute", _DEVICE_ATTRIBUTES[name], self._handle).value

    def properties(self) -> dict[str, Any]:
        return {name: self.attribute(name) for name in _DEVICE_ATTRIBUTES}

    @contextlib.contextmanager
    def selected(self) -> Iterator[None]:
        try:
            self.library.call("cuCtxPushCurrent_v2", self._context)
            try:
                yield
            finally:
                self.library.functions.cuCtxPopCurrent_v2(byref(c_void_p()))
        except DeviceError:  # after a trap every call fails, and the assertion says why
            self.assertions.report_at_once()
            raise

    def allocate_on_host(self, size: int) -> tuple[int, int]:
        host = self.library.get(c_void_p, "cuMemHostAlloc", c_size_t(size), _MEMHOSTALLOC_PORTABLE_AND_MAPPED)
        return host.value, self.library.get(c_uint64, "cuMemHostGetDevicePointer_v2", host, 0).value

    def load(self, binary: Binary) -> Program:
        image = machine_code(binary, self.capability)
        with self.selected():
            return CudaProgram(self, binary, image)


class CudaProgram(GpuProgram):
    device: CudaDevice
    occupancy = "cuOccupancyMaxActiveBlocksPerMultiprocessor"

    def __init__(self, device: CudaDevice, binary: Binary, image: bytes) -> None:
        super().__init__(device, binary)
        cuda = device.library
        self._image = image  # with lazy loading, the driver may read it later
        module = cuda.get(c_void_p, "cuModuleLoadData", image)
        self.function = cuda.get(c_void_p, "cuModuleGetFunction", module, binary.symbol.encode())
        if any(parameter.source == "row_map" for parameter in binary.parameters):
            origin = cuda.get(c_uint64, "cuModuleGetGlobal_v2", None, module, ROW_MAP_ORIGIN.encode())
            self._origin = origin.value
        for what, needed, limit in (
            ("bytes of shared memory", binary.shared_bytes, device.attribute("max_shared_mem")),
            ("threads", self.threads, self._attribute(_FUNC_MAX_THREADS)),
        ):
            if needed > limit:
                raise OutOfResources(
                    f"`{binary.name}` needs {needed} {what}; this GPU allows it {limit}", call_site()
                )
        cuda.call("cuFuncSetAttribute", self.function, _FUNC_MAX_DYNAMIC_SHARED_BYTES, binary.shared_bytes)

    def _attribute(self, attribute: int) -> int:
        return self.device.library.get(c_int, "cuFuncGetAttribute", attribute, self.function).value

    def registers(self) -> tuple[int, int]:
        with self.device.selected():
            return self._attribute(_FUNC_NUM_REGS), self._attribute(_FUNC_LOCAL_BYTES) // 4

    def tensor_map(self, parameter: Parameter, descriptor: Any) -> bytes:
        if parameter.source == "row_map":  # made of the bytes between rows alone
            size, page = parameter.swizzle // parameter.box[1], 1 << ROW_MAP_PAGE_BITS
            shape = (1 << 64) // page, page // 16, ROW_MAP_EXTENT, ROW_MAP_EXTENT
            strides = page // size, 16 // size, descriptor // size, 1
            box, dtype = (1, 1, *parameter.box), f"u{8 * size}"
            return _tensor_map(self._origin, shape, strides, dtype, "zero", box, parameter.swizzle)
        fields = descriptor.shape, descriptor.strides, descriptor.dtype, descriptor.padding
        return _tensor_map(int(descriptor), *fields, parameter.box, parameter.swizzle)


@functools.lru_cache(1024)
def _tensor_map(
    address: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: str,
    padding: str,
    box: tuple[int, ...],
    swizzle: int,
) -> bytes:
    """CUDA lists dimensions innermost first, and strides in bytes, without the innermost."""
    rank, size = len(shape), dtypes.DTYPES[dtype].size
    room = ctypes.create_string_buffer(256)
    aligned = ctypes.addressof(room) + -ctypes.addressof(room) % 128
    _library().call(
        "cuTensorMapEncodeTiled",
        c_void_p(aligned),
        _MAP_FLOAT_TYPES.get(dtype, _MAP_UNSIGNED_TYPES[size]),
        rank,
        c_void_p(address),
        (c_uint64 * rank)(*reversed(shape)),
        (c_uint64 * rank)(*(stride * size for stride in reversed(strides[:-1]))),
        (c_uint32 * rank)(*reversed(box)),
        (c_uint32 * rank)(*[1] * rank),
        0,  # not interleaved
        _MAP_SWIZZLES[swizzle],
        _MAP_L2_PROMOTION_128B,
        int(padding == "nan"),
    )
    encoded = bytearray(ctypes.string_at(aligned, 128))
    # Drivers up to CUDA 13.1 set a flag that lets TMA stray past the end of a small tensor.
    reach = size * (1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)))
    if reach < ROW_MAP_ORIGIN_BYTES and _library().get(c_int, "cuDriverGetVersion").value <= 13010:
        encoded[10] &= ~0x20
    return bytes(encoded)
