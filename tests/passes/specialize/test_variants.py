"""How many variants a sweep over 100 sizes compiles."""

import numpy as np
import pytest

import wavetile
import wavetile.language as tl
from tests.passes.retile.test_retile import matmul, rms_norm
from wavetile import cdiv

X, Y = np.empty((2, 16), np.float16)
ANY, BY_16, BY_512 = range(101, 8001, 79), range(96, 8096, 80), range(512, 51712, 512)


@wavetile.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    at, live = tl.program_id(0) * width + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < width
    powers = tl.exp(tl.load(x + at, live, -float("inf")).to(tl.float32))
    tl.store(out + at, powers / tl.sum(powers), live)


def product(M, N, K):
    return matmul, (X, X, Y, M, N, K, 32, 32, 32, "bands"), (cdiv(M, 32) * cdiv(N, 32),)


SWEEPS = {
    "rows of a matmul": [product(n, 4096, 4096) for n in ANY],
    "cubes": [product(n, n, n) for n in BY_16],
    "rows of a softmax": [(softmax, (X, Y, 128, 128), (n,)) for n in ANY],
    "widths of a softmax": [(softmax, (X, Y, n, 8192), (4096,)) for n in range(4097, 8192, 41)],
    "very long rows": [(softmax, (X, Y, n, 32768), (4096,)) for n in range(16928, 32769, 160)],
    "long steps": [(rms_norm, (X, Y, 8, n, 1024), (512, 8)) for n in BY_512],
    "short steps": [(rms_norm, (X, Y, 8, n, 128), (512, 8)) for n in BY_16],
}


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
@pytest.mark.parametrize("sweep", SWEEPS)
def test_a_sweep_compiles_at_most_six_variants(sweep, target):
    requests = [kernel.request(args, {}, grid, target) for kernel, args, grid in SWEEPS[sweep]]
    assert len(requests) == 100
    assert len({(request.variants, request.answers) for request in requests}) <= 6
