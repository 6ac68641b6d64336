"""A plain Triton program, which does not mention Wavetile: `wavetile run examples/softmax.py`."""

import numpy as np
import triton
import triton.language as tl


@triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["width"])})
@triton.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    index = tl.program_id(0) * width + column
    row = tl.load(x + index, column < width, other=-float("inf"))
    weight = tl.exp(row - tl.max(row))
    tl.store(out + index, weight / tl.sum(weight), column < width)


x = np.random.default_rng(0).standard_normal((64, 1000), np.float32)
out = np.empty_like(x)
softmax[(64,)](x, out, 1000)

expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
np.testing.assert_allclose(out, expected, rtol=1e-5)
print(f"Softmax of {x.shape}: the largest error is {np.abs(out - expected).max():.1e}.")
