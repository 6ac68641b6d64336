"""Host time for one `kernel[grid](...)` on a GPU, beside Triton's: `python benchmarks/launch.py`.

The kernels do next to nothing, so the GPU keeps up and the time is the host's. The contenders take turns,
and each figure is the median of its rounds.
"""

import statistics
import time
from importlib import import_module

import torch
import triton

import wavetile

LAUNCHES, ROUNDS = 500, 41


def kernels(library):
    tl = library.language

    @library.jit
    def four(x, y, out, n, BLOCK: tl.constexpr):
        index = tl.arange(0, BLOCK)
        tl.store(out + index, tl.load(x + index) + tl.load(y + index), index < n)

    @library.jit
    def sixteen(a, b, c, d, e, f, g, out, n, i, j, k, p, q, r, s, BLOCK: tl.constexpr):
        index = tl.arange(0, BLOCK)
        total = tl.load(a + index) + tl.load(g + index) + (i + j + k + p + q) + r + s
        tl.store(out + index, total, index < n)

    @library.jit
    def described(x, y, out):
        out.store([0, 0], x.load([0, 0]) + y.load([0, 0]))

    return four, sixteen, described


def cases(library):
    """For each case, a function that makes LAUNCHES launches, and what they should leave in `out`."""
    four, sixteen, described = kernels(library)
    x, out = torch.ones(128, device="cuda"), torch.zeros(128, device="cuda")
    describe = import_module(f"{library.__name__}.tools.tensor_descriptor").TensorDescriptor.from_tensor
    descriptors = [describe(each.view(8, 16), [8, 16]) for each in (x, x, out)]
    fresh = iter(range(1 << 10, 1 << 30, 16))

    def with_four():
        for _ in range(LAUNCHES):
            four[(1,)](x, x, out, 128, BLOCK=128)

    def with_sixteen():
        for _ in range(LAUNCHES):
            sixteen[(1,)](x, x, x, x, x, x, x, out, 128, 2, 3, 4, 5, 6, 0.5, 1.5, BLOCK=128)

    def with_new_sizes():
        for _ in range(LAUNCHES):
            four[(1,)](x, x, out, next(fresh), BLOCK=128)

    def with_descriptors():
        for _ in range(LAUNCHES):
            described[(1,)](*descriptors)

    return out, {
        "4 arguments": (with_four, 2),
        "16 arguments": (with_sixteen, 24),
        "4, a size never seen": (with_new_sizes, 2),
        "3 descriptors": (with_descriptors, 2),
    }


def microseconds(launch):
    torch.cuda.synchronize()
    started = time.perf_counter()
    launch()
    return (time.perf_counter() - started) / LAUNCHES * 1e6


def main():
    contenders = [cases(wavetile), cases(triton)]
    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}; host microseconds a launch")
    print(f"{'':22}{'Wavetile':>10}{'Triton':>10}{'ratio':>8}")
    for name in contenders[0][1]:
        for out, by_name in contenders:
            launch, expected = by_name[name]
            out.zero_()
            launch()
            assert (out == expected).all(), name
        rounds = [[microseconds(by_name[name][0]) for _, by_name in contenders] for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:22}{ours:10.2f}{theirs:10.2f}{theirs / ours:8.2f}")


if __name__ == "__main__":
    main()
