"""Squares a matrix into a result that happens to be stored by columns. Try `wavetile explain` on it.

With `--fixed` the result is stored by rows like the input, as the report advises.
"""

import sys

import numpy as np

import wavetile as triton
import wavetile.language as tl


@triton.jit
def square(x, out, width, out_row_stride, out_column_stride, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    tile = tl.load(x + rows * width + columns)
    tl.store(out + rows * out_row_stride + columns * out_column_stride, tile * tile)


x = np.random.default_rng(0).random((256, 256), np.float32)
out = np.empty_like(x, order="C" if "--fixed" in sys.argv else "F")
square[(4, 4)](x, out, 256, *(stride // out.itemsize for stride in out.strides), BLOCK=64)
np.testing.assert_array_equal(out, x * x)
