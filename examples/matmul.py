"""One matmul, run on the emulator and then compiled for every target, with no GPU."""

import re

import numpy as np

import wavetile as triton
import wavetile.language as tl


@triton.jit
def matmul(a, b, c, N, K, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, BLOCK):
        k = start + tl.arange(0, BLOCK)
        total = tl.dot(tl.load(a + rows * K + k[None, :]), tl.load(b + k[:, None] * N + columns), total)
    tl.store(c + rows * N + columns, total)


size = 256
a, b = np.random.default_rng(0).standard_normal((2, size, size)).astype(np.float16)
c = np.empty((size, size), np.float32)
matmul[(size // 64, size // 64)](a, b, c, size, size, BLOCK=64)
np.testing.assert_allclose(c, a.astype(np.float32) @ b.astype(np.float32), atol=1e-3)

for target, stage in [("gfx942", "amdgcn"), ("gfx950", "amdgcn"), ("sm_90", "ptx")]:
    compiled = matmul.compile(a, b, c, size, size, BLOCK=64, target=target)
    instruction = re.search(r"v_mfma\S+|wgmma.mma\S+", compiled.asm[stage])[0]
    print(f"{target:7} {compiled.metadata.shared:6} bytes of shared memory, {instruction}")
