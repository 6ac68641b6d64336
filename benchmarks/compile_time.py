"""Times a compile for gfx942 from a cold cache: ours and Triton's, in one run. No GPU is needed.

    python benchmarks/compile_time.py [NAME ...] [--rounds 3] [--cpu-time]

Each compiler starts from the kernel's source and an empty cache, after one small kernel has loaded its
modules, and stops at the code object that a card would load. The emulator takes assembly instead, which costs
us the same. Triton makes both from one run of LLVM, where we need two: the last columns show that.
"""

import argparse
import gc
import os
import statistics
import tempfile
import time

from amd_counts import WORKLOADS
from workloads import load_kernels

from wavetile.compat import real_triton


def compile_once(compiler, work, clock):
    """Seconds to the code object, and to that and the assembly."""
    kernel = getattr(load_kernels(compiler), work.kernel)
    with tempfile.TemporaryDirectory() as cache, real_triton.install():
        os.environ["WAVETILE_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = cache
        gc.collect()
        start = clock()
        if compiler == "triton":
            compiled = kernel.warmup(*work.args, grid=work.grid, **work.meta)
        else:  # what `warmup` does for tensors on a card
            request = kernel.request(work.args, work.meta, work.grid)
            compiled = request.variants.kernel(request.answers, for_card=True)
        assert compiled.asm["hsaco"].startswith(b"\x7fELF")
        middle = clock()
        assert "s_endpgm" in compiled.asm["amdgcn"]
        return middle - start, clock() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3, help="the fastest counts")
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine; the default is wall time"
    )
    args = parser.parse_args()
    clock = time.process_time if args.cpu_time else time.perf_counter
    os.environ["WAVETILE_TARGET"] = "gfx942"
    for compiler in ("wavetile", "triton"):
        compile_once(compiler, WORKLOADS["softmax_narrow"]("cpu"), clock)

    print("| kernel | Triton, ms | ours, ms | times faster | with the assembly too, ms | times faster |")
    print("|---" * 6 + "|")
    ratios = []
    for name in args.names:
        work = WORKLOADS[name]("cpu")
        rounds = [
            (*compile_once("wavetile", work, clock), compile_once("triton", work, clock)[1])
            for _ in range(args.rounds)
        ]
        ours, both, theirs = (1e3 * min(column) for column in zip(*rounds, strict=True))
        ratios.append((theirs / ours, theirs / both))
        cells = f"{theirs:.0f} | {ours:.0f} | {theirs / ours:.1f} | {both:.0f} | {theirs / both:.1f}"
        print(f"| {name} | {cells} |", flush=True)
    ours, both = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"| geometric mean | | | {ours:.1f} | | {both:.1f} |")


if __name__ == "__main__":
    main()
