"""A kernel that forgets its mask. A GPU would overwrite what follows the array; the emulator stops it."""

import numpy as np

import wavetile as triton
import wavetile.language as tl


@triton.jit
def fill(out, value, BLOCK: tl.constexpr):
    tl.store(out + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), value)


try:
    fill[(triton.cdiv(1000, 256),)](np.zeros(1000, np.float32), 1.0, BLOCK=256)
except triton.KernelFault as fault:
    print(fault)
else:
    raise SystemExit("the stray store was not caught")
