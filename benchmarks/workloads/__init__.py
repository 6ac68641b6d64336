"""The kernels that the benchmarks run, and their inputs."""

import contextlib
import importlib
import importlib.util
from pathlib import Path

import wavetile


def load_kernels(compiler):
    """A fresh copy of kernels.py, under "wavetile" or "triton". The two can live side by side."""
    spec = importlib.util.spec_from_file_location(
        f"{compiler}_kernels", Path(__file__).with_name("kernels.py")
    )
    kernels = importlib.util.module_from_spec(spec)
    with wavetile.install() if compiler == "wavetile" else contextlib.nullcontext():
        spec.loader.exec_module(kernels)
        kernels.TensorDescriptor = importlib.import_module("triton.tools.tensor_descriptor").TensorDescriptor
    return kernels
