"""Wide checks of `torch.compile` against eager PyTorch, on programs that were not written for Wavetile.

    pip install pytest-xdist expecttest transformers
    wavetile run -m pytest benchmarks/inductor -n 16 --max-worker-restart 100

Without `wavetile run` they test stock Inductor, which fails some cases too. With no GPU, the operators and
models run on the emulator.
"""

import os

import pytest
import torch
import torch._inductor.config

from benchmarks.inductor.outcomes import DEVICE

torch._inductor.config.compile_threads = 1  # each test process has one core
torch._inductor.config.fx_graph_cache = False  # or a graph's kernels would not be counted
torch.backends.cudnn.allow_tf32 = False
if DEVICE == "cpu":
    torch._inductor.config.cpu_backend = "triton"
    torch.backends.mkldnn.enabled = False  # its gradient of a strided 1x1 convolution has a race
    torch._inductor.config.force_layout_optimization = True  # channels last, as with oneDNN


@pytest.fixture(autouse=True)
def fresh_start():
    torch.manual_seed(0)
    torch.compiler.reset()
    yield
    if DEVICE == "cuda":
        try:
            torch.cuda.empty_cache()
            torch.cuda.synchronize()
        except RuntimeError:
            os._exit(1)  # the CUDA context is lost, so xdist has to start another worker
