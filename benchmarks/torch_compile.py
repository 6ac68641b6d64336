"""Steps of whole models under `torch.compile` on a GPU: Wavetile beside the Triton that PyTorch brings.

    python -m benchmarks.torch_compile [MODEL ...] [--mode max-autotune] [--in-turn] [--kernels]

Each model and compiler gets a process and empty caches. All compile at once, so the first step's time is only
a rough figure, unless `--in-turn` is given. Then the two compilers take turns, with a rest before each, and
each one's best round counts. Errors are against eager PyTorch; ours may pass the tolerance only by staying
within 1.1 times stock's.

Inductor chooses configurations, and whether to pad a matmul, by timing them: one process at a time.
Padding changes the graph, and depends on cuBLAS alone, so both compilers get the choice that is made first.
"""

import argparse
import contextlib
import fcntl
import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.workloads.models import MODELS, step

COMPILERS = {"triton": [], "wavetile": ["-m", "wavetile", "run"]}
TOLERANCE = 0.05  # of the norm; the models are in bf16
ROUNDS = 8
REST = 0.5  # seconds: a card under load lowers its clock, which would favour whoever goes first


@contextlib.contextmanager
def locked(path):
    with open(path, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class SharedChoices:
    """Inductor's cache of which matmuls to pad, in a folder that all processes use."""

    def __init__(self, folder):
        self.folder = folder

    def path(self, key):
        return self.folder / hashlib.sha256(key.encode()).hexdigest()

    def lookup(self, key):
        return json.loads(self.path(key).read_text()) if self.path(key).exists() else None

    def set_value(self, key, value):
        self.path(key).write_text(json.dumps(value))


def share_the_card(folder):
    from torch._inductor.fx_passes import pad_mm
    from torch._inductor.runtime.benchmarking import benchmarker

    folder.mkdir(parents=True, exist_ok=True)
    benchmarker.benchmark_gpu = locked(folder / "timing")(benchmarker.benchmark_gpu)
    pad_mm._should_pad = locked(folder / "padding")(pad_mm._should_pad)
    pad_mm.get_pad_cache = lambda: SharedChoices(folder)


def outcome(function, inputs, leaves):
    for leaf in leaves:
        leaf.grad = None
    result = step(function, inputs).to(torch.float32, copy=True)  # a CUDA graph overwrites its outputs
    leaves = [leaf for leaf in leaves if leaf.grad is not None]
    for leaf in leaves:
        leaf.grad = leaf.grad.clone()  # and later steps add to these
    gradients = [leaf.grad.flatten().float() for leaf in leaves]
    return [result, torch.cat(gradients)] if gradients else [result]


def milliseconds(function, inputs, steps=10):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(steps):
        step(function, inputs)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / steps * 1e3


def generated_kernels(function, inputs, steps=3):
    """Each one's microseconds in a step."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        milliseconds(function, inputs, steps)
    events = (event for event in profile.key_averages() if event.key.startswith("triton_"))
    return {event.key: event.device_time_total / steps for event in events}


def report(result):
    """Then wait to be told that the card is free."""
    print("result", json.dumps(result), flush=True)
    input()


def measure(name, compiler, mode, folder, in_turn):
    share_the_card(Path(folder, "shared"))
    function, inputs = MODELS[name]("cuda", False)
    leaves = [*inputs, *getattr(function, "parameters", list)()]
    with locked(Path(folder, "first")) if in_turn else contextlib.nullcontext():
        compiled, start = torch.compile(function, mode=mode), time.perf_counter()
        got = outcome(compiled, inputs, leaves)
        first = time.perf_counter() - start
    assert sys.modules["triton"].JITFunction.__module__.startswith(compiler)
    print(f"{name}, {compiler}: the first step took {first:.1f} s", file=sys.stderr)
    generated_kernels(compiled, inputs)  # the first use of each is slow
    torch.cuda.empty_cache()
    report(first)
    with locked(Path(folder, "eager")):  # its attention takes half of the card's memory
        pairs = zip(got, outcome(function, inputs, leaves), strict=True)
        error = max(float((ours - eager).norm() / eager.norm()) for ours, eager in pairs)
        torch.cuda.empty_cache()
    report(error)
    for _ in range(ROUNDS):
        time.sleep(REST)
        report(milliseconds(compiled, inputs))
    report(generated_kernels(compiled, inputs))


def resume(child):
    with contextlib.suppress(BrokenPipeError):  # it has failed, and said why
        os.write(child.stdin.fileno(), b"\n")
    return child


def result_of(child):
    """None if it has failed."""
    lines = (line.removeprefix("result") for line in child.stdout if line.startswith("result "))
    return json.loads(next(lines, "null"))


def start(name, compiler, flags, folder):
    command = [sys.executable, *COMPILERS[compiler], "-m", __spec__.name, name, *flags]
    command += ["--child", compiler, "--keep", folder]
    caches = {
        f"{owner}_CACHE_DIR": f"{folder}/{name}-{compiler}/{owner}"
        for owner in ("TORCHINDUCTOR", "TRITON", "WAVETILE")
    }
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | caches
    )


def compare(names, flags, folder, show_kernels):
    children = {
        (name, compiler): start(name, compiler, flags, folder) for name in names for compiler in COMPILERS
    }
    firsts = {key: result_of(child) for key, child in children.items()}
    errors = dict(zip(children, map(result_of, [resume(child) for child in children.values()]), strict=True))
    print(f"{'Triton / Wavetile':18}{'first step, s':>16}{'step, ms':>18}{'kernels, us':>16}{'error':>19}")
    speeds = []
    for name in names:
        pair = [children[name, compiler] for compiler in COMPILERS]
        *rounds, kernels = [[result_of(resume(child)) for child in pair] for _ in range(ROUNDS + 1)]
        for child in pair:
            resume(child).wait()
        if None in kernels:
            print(f"{name:18} failed", flush=True)
            continue
        first, error = ([each[name, compiler] for compiler in COMPILERS] for each in (firsts, errors))
        each = list(map(min, zip(*rounds, strict=True)))
        totals = [sum(times.values()) for times in kernels]
        row = "{:18}{:9.1f} /{:5.1f}{:10.3f} /{:6.3f}{:9.0f} /{:5.0f}{:10.1e} /{:7.1e}"
        print(
            row.format(name, *first, *each, *totals, *error),
            "" if error[1] < max(TOLERANCE, 1.1 * error[0]) else "WRONG",
            flush=True,
        )
        speeds.append(each[0] / each[1])
        either = kernels[1] | kernels[0]
        for kernel in sorted(either, key=either.get, reverse=True) if show_kernels else ():
            theirs, ours = (times.get(kernel, 0) for times in kernels)
            print(f"{theirs:12.1f} /{ours:8.1f}  {kernel[:30]}..{kernel[-4:]}")
    print(
        f"Wavetile's speed: {statistics.geometric_mean(speeds):.3f} of Triton's, at worst {min(speeds):.3f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--mode", default="default")
    parser.add_argument("--in-turn", action="store_true", help="take the first steps one at a time")
    parser.add_argument("--kernels", action="store_true", help="list each generated kernel's time")
    parser.add_argument("--keep", metavar="FOLDER", help="leave the caches, with the generated code, here")
    parser.add_argument("--child", choices=COMPILERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return measure(*options.models, options.child, options.mode, options.keep, options.in_turn)
    flags = ["--mode", options.mode, *(["--in-turn"] if options.in_turn else [])]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        compare(options.models, flags, options.keep or folder, options.kernels)


if __name__ == "__main__":
    main()
