"""The first kernel: NumPy arrays in, AMD machine code on the emulator, NumPy arrays out."""

import numpy as np

import wavetile as triton
import wavetile.language as tl


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < n
    tl.store(out + index, tl.load(x + index, inside) + tl.load(y + index, inside), inside)


n = 100_000
x, y = np.random.default_rng(0).standard_normal((2, n), np.float32)
out = np.empty_like(x)
compiled = add[(triton.cdiv(n, 1024),)](x, y, out, n, BLOCK=1024)

np.testing.assert_array_equal(out, x + y)
print(f"Added {n} numbers on an emulated {compiled.target}. The instructions that moved them:")
for line in compiled.asm["amdgcn"].splitlines():
    if "_load_" in line or "_store_" in line:
        print(line)
