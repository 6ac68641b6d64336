"""How many variants a sweep over 100 sizes compiles, for the same constants. It needs no GPU.

python -m benchmarks.variants
"""

from collections import defaultdict

import torch

from benchmarks.workloads import load_kernels, respelled, suite

TILES = {"BM": 32, "BN": 32, "BK": 32}
SWEEPS = {
    "multiples of 128": range(128, 12928, 128),
    "of 16": range(96, 8096, 80),
    "any": range(101, 8001, 79),
}
WORKLOADS = {
    "vector add": lambda n: suite.add("meta", n * 1025, BLOCK=1024),
    "transpose": lambda n: suite.transpose("meta", n, n, BR=64, BC=64),
    "softmax, its rows": lambda n: suite.per_row("meta", "row_softmax", n, 128),
    "softmax, its width": lambda n: suite.per_row("meta", "row_softmax", 4096, n),
    "softmax, 9 times as wide": lambda n: suite.per_row("meta", "row_softmax", 4096, 9 * n),
    "layer norm": lambda n: suite.per_row("meta", "layer_norm", 4096, n),
    "attention": lambda n: suite.attention("meta", 32, n, D=128, CAUSAL=True, BM=128, BN=64),
    "matmul, its M": lambda n: suite.matmul("meta", n, 4096, 4096, **TILES),
    "matmul, its N": lambda n: suite.matmul("meta", 4096, n, 4096, **TILES),
    "matmul, its K": lambda n: suite.matmul("meta", 4096, 4096, n, **TILES),
    "matmul, all three": lambda n: respelled.mm("meta", "mm_masked", n, n, n, **TILES),
    "norm with a loop": lambda n: respelled.rows("meta", "norm_looped", 4096, n, BLOCK=128),
    "softmax with a loop": lambda n: respelled.rows("meta", "softmax_streamed", 4096, 9 * n, BLOCK=4096),
    "column sums": lambda n: respelled.columns("meta", "column_sums", n, n, BR=32, BC=32),
    "matrix times vector": lambda n: respelled.matrix_vector("meta", n, n, BM=16, BK=128),
}


def count(kernels, build, sizes):
    variants = defaultdict(set)
    for work in map(build, sizes):
        args = [torch.empty(arg.shape, dtype=arg.dtype) if torch.is_tensor(arg) else arg for arg in work.args]
        request = getattr(kernels, work.kernel).request(args, work.meta, work.grid, "sm_90")
        variants[str(work.meta)].add((request.variants, request.answers))
    return max(map(len, variants.values()))


def main():
    kernels = load_kernels("wavetile")
    print(" " * 26 + "".join(f"{title:>18}" for title in SWEEPS))
    for name, build in WORKLOADS.items():
        print(f"{name:26}" + "".join(f"{count(kernels, build, sizes):18}" for sizes in SWEEPS.values()))


if __name__ == "__main__":
    main()
