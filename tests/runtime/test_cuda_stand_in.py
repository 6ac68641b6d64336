"""What the CUDA driver is asked to do, seen by a stand-in for `libcuda` that runs nothing.

As the real one does, it reads a launch's parameters by the sizes that the PTX declares.
"""

import ctypes
import gc
import re
import struct
import sys
import weakref
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import wavetile
import wavetile.language as tl
from tests.runtime.kernels import fresh, scale
from wavetile.runtime import devices
from wavetile.runtime.devices import assertions, cuda
from wavetile.runtime.kernels.ahead_of_time import ASTSource
from wavetile.runtime.launcher import Launcher
from wavetile.tools.tensor_descriptor import TensorDescriptor

STREAM, ORIGIN = 1 << 40, 1 << 44  # too wide for an `int`
SUCCEEDING = """cuInit cuDeviceGet cuDevicePrimaryCtxRetain cuCtxPushCurrent_v2 cuCtxPopCurrent_v2
    cuFuncSetAttribute cuThreadExchangeStreamCaptureMode cuStreamIsCapturing cuStreamQuery"""
PARAMETER = re.compile(r"\.param [^\n]*?\.[a-z](\d+) [^\n\[]*(?:\[(\d+)\])?")


class Tensor:
    """As much of a PyTorch tensor on a GPU as the runtime uses."""

    is_cuda, device = True, SimpleNamespace(type="cuda", index=0)

    def __init__(self, number, dtype=np.float16):
        self.dtype, self.address = np.dtype(dtype), number << 36

    def data_ptr(self):
        return self.address

    def get_device(self):
        return 0

    def untyped_storage(self):
        return SimpleNamespace(data_ptr=self.data_ptr, nbytes=lambda: 1 << 30)


def giving(value):
    def function(result, *_):
        result._obj.value = value(*_) if callable(value) else value
        return 0

    return function


class Driver:
    def __init__(self):
        self.texts, self.launches, self.pinned = [], [], []
        self.cuDriverGetVersion = giving(13000)
        self.cuDeviceGetAttribute = giving(lambda number, _: {16: 132, 97: 227 * 1024}.get(number, 1))
        self.cuFuncGetAttribute = giving(1024)
        self.cuModuleLoadData = giving(lambda image: self.texts.append(image.decode()) or len(self.texts))
        self.cuModuleGetFunction = giving(lambda module, _: module.value)
        self.cuModuleGetGlobal_v2 = giving(ORIGIN)
        self.cuMemHostAlloc = giving(self.allocate)
        self.cuMemHostGetDevicePointer_v2 = giving(lambda host, _: host.value)

    def __getattr__(self, name):
        assert name in SUCCEEDING.split(), name
        return lambda *_: 0

    def allocate(self, size, _):
        self.pinned.append(ctypes.create_string_buffer(size.value))
        return ctypes.addressof(self.pinned[-1])

    def cuTensorMapEncodeTiled(self, place, kind, rank, address, shape, strides, *_):
        ctypes.memmove(place, struct.pack("<16xQ8xQ88x", address.value, strides[0]), 128)
        return 0

    def cuLaunchKernelEx(self, config, function, pointers, _):
        header = self.texts[function.value - 1].partition(".entry")[2].partition(")")[0]
        sizes = [int(bits) // 8 * int(count or 1) for bits, count in PARAMETER.findall(header)]
        assert len(sizes) == len(pointers._obj) - 1
        *dimensions, stream = struct.unpack_from("<7I4xQ", config)
        values = [ctypes.string_at(*each) for each in zip(pointers._obj, sizes, strict=False)]
        self.launches.append(SimpleNamespace(grid=dimensions[:3], stream=stream, values=values))
        return 0

    def tensor_maps(self):
        """The address and the bytes between rows, of each in the last launch."""
        return [struct.unpack("<16xQ8xQ88x", each) for each in self.launches[-1].values if len(each) == 128]


@pytest.fixture
def driver(monkeypatch):
    library = object.__new__(cuda._Cuda)
    library.functions = Driver()
    card = SimpleNamespace(major=9, minor=0, name="H100", multi_processor_count=132)
    torch = SimpleNamespace(
        version=SimpleNamespace(hip=None),
        _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda _: STREAM),
        cuda=SimpleNamespace(
            get_device_properties=lambda _: card,
            is_available=lambda: True,
            current_device=lambda: 0,
            device_count=lambda: 1,
        ),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(cuda, "_library", lambda: library)
    monkeypatch.setattr(cuda, "assemble", lambda *_: None)
    monkeypatch.setattr(assertions, "atexit", Mock())
    yield library.functions
    devices._opened.cache_clear()
    cuda._tensor_map.cache_clear()


def test_the_quick_path_launches_as_the_slow_one_did(driver, monkeypatch):
    kernel, x, out = fresh(scale), Tensor(1, np.float32), Tensor(2, np.float32)
    for _ in range(2):
        kernel[(2,)](x, out, 1.5, 100)
    monkeypatch.setattr(Launcher, "_run", None)
    kernel[(2,)](x, out, 1.5, 100)
    first, *later = driver.launches
    assert later == [first, first] and first.stream == STREAM
    assert b"".join(first.values[:4]) == struct.pack("<QQfi", x.address, out.address, 1.5, 100)
    assert ".version 9.0" in driver.texts[0] and ".target sm_90a" in driver.texts[0]


def test_row_maps_follow_the_strides_of_each_launch(driver):
    @wavetile.jit
    def matmul(a, b, c, N, K):
        row, column, k = tl.program_id(0) * 128 + tl.arange(0, 128), tl.arange(0, 128), tl.arange(0, 64)
        total = tl.zeros((128, 128), tl.float32)
        for start in range(0, K, 64):
            left = tl.load(a + row[:, None] * (K + 16) + start + k)
            total += tl.dot(left, tl.load(b + (start + k)[:, None] * N + column))
        tl.store(c + row[:, None] * N + column, total)

    for N, K in [(128, 512)] * 3 + [(256, 1024)] * 3 + [(128, 512)]:
        matmul[(8,)](Tensor(1), Tensor(2), Tensor(3, np.float32), N, K)
        assert driver.tensor_maps() == [(ORIGIN, 2 * (K + 16)), (ORIGIN, 2 * N)]


def test_a_descriptor_becomes_its_tensor_map(driver):
    @wavetile.jit
    def copy(source, target):
        target.store([0, 0], source.load([0, 0]))

    for number in (1, 1, 1, 3, 1):
        copy[(1,)](*(TensorDescriptor(Tensor(number + i), [64, 96], [96, 1], [64, 64]) for i in (0, 1)))
        assert driver.tensor_maps() == [(number << 36, 192), (number + 1 << 36, 192)]


@pytest.mark.parametrize("prints", [False, True])
def test_a_log_lies_in_pinned_memory(driver, prints):
    @wavetile.jit(debug=True)
    def checked(x, PRINTS: tl.constexpr):
        tl.device_assert(tl.load(x) > 0, "positive")
        if PRINTS:
            tl.device_print("x", tl.load(x))

    for _ in range(3):
        checked[(1,)](Tensor(1), prints)
    (log,) = struct.unpack("<Q", driver.launches[-1].values[-1])
    assert any(0 <= log - ctypes.addressof(page) < len(page) for page in driver.pinned)


@wavetile.jit
def outer_sums(x, out, factor, n, BLOCK: tl.constexpr):
    """The re-tiler refuses one axis of its store before it takes the other; the tuner refuses a block."""
    tl.static_assert(BLOCK < 4096)
    row, column = tl.program_id(0) * 32 + tl.arange(0, 32), tl.program_id(1) * 32 + tl.arange(0, 32)
    total = tl.zeros((32, 32), tl.float32)
    for start in range(0, n, 32):
        k = start + tl.arange(0, 32)
        total += tl.dot(tl.load(x + row[:, None] * n + k), tl.load(x + k[:, None] * n + column))
    tl.store(out + row[:, None] * n + column, total * factor)


def declared(kernel):
    signature = {"x": "*fp32", "out": "*fp32", "factor": "fp32", "n": "i32"}
    return wavetile.compile(ASTSource(kernel, signature, {"BLOCK": 64}), target="sm_90")


def tuned(kernel):
    configs = [wavetile.Config({"BLOCK": size}) for size in (4096, 64)]
    return wavetile.autotune(configs, ["n"], do_bench=lambda call, quantiles: call() or 1.0)(kernel)


@pytest.mark.parametrize("way", [wavetile.heuristics({"BLOCK": lambda _: 64}), declared, tuned])
def test_a_launch_lets_go_of_its_tensors(driver, way):
    """CUDA graphs count the live tensors, so none may wait in a cycle for the collector."""
    kernel = way(fresh(outer_sums))
    gc.disable()
    try:
        for n in (4096, 4096, 4096, 4099):
            watched = weakref.ref(x := Tensor(1, np.float32))
            kernel[(128, 128, 1)](x, Tensor(2, np.float32), 1.5, n)
            del x
            assert driver.launches and watched() is None
    finally:
        gc.enable()
