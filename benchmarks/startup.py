"""From `import` to a first result on a GPU, beside Triton: `python benchmarks/startup.py`.

Each figure is the median over new processes, in which PyTorch and CUDA are already up. A cold process has an
empty cache, and the driver's own cache of compiled PTX is off. A warm one has what the cold one left.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKLOADS = "softmax", "matmul"
COMPILERS = "wavetile", "triton"


def first_result(compiler, name):
    """Runs in the new process. The workloads' package imports Wavetile, so its files are loaded directly."""
    import torch

    sys.path.insert(0, str(Path(__file__).with_name("workloads")))
    import suite

    workload = suite.FULL[name]("cuda")
    torch.cuda.synchronize()
    assert not {"wavetile", "triton"} & sys.modules.keys()
    started = time.perf_counter()
    if compiler == "wavetile":
        import wavetile

        wavetile.install()
    import kernels

    workload.launch(kernels)
    torch.cuda.synchronize()
    seconds = time.perf_counter() - started
    assert workload.error(kernels) < suite.TOLERANCE
    print(seconds)


def cold_and_warm(compiler, name):
    with tempfile.TemporaryDirectory() as cache:
        settings = {"WAVETILE_CACHE_DIR": cache, "TRITON_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        command = [sys.executable, __file__, compiler, name]
        return [float(subprocess.check_output(command, env=os.environ | settings)) for _ in range(2)]


def main(rounds=3):
    print(f"{'milliseconds':16}{'Wavetile':>10}{'Triton':>10}{'ratio':>8}")
    for name in WORKLOADS:
        times = [[cold_and_warm(compiler, name) for compiler in COMPILERS] for _ in range(rounds)]
        for state, label in enumerate(("cold", "warm")):
            ours, theirs = (statistics.median(each[who][state] for each in times) * 1e3 for who in range(2))
            print(f"{f'{name}, {label}':16}{ours:10.0f}{theirs:10.0f}{theirs / ours:8.1f}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        first_result(*sys.argv[1:])
    else:
        main(*map(int, sys.argv[1:]))
