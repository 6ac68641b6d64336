"""Looks up each row's entries in a tile so large that it fills LDS. Try `wavetile explain` on it.

With `--fixed` a program takes fewer rows, as the report advises.
"""

import sys

import numpy as np

import wavetile as triton
import wavetile.language as tl


@triton.jit
def shuffle_rows(x, order, out, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    places = rows * WIDTH + tl.arange(0, WIDTH)[None, :]
    picked = tl.gather(tl.load(x + places), tl.load(order + places), axis=1)
    tl.store(out + places, picked)


rng = np.random.default_rng(0)
x = rng.random((64, 1024), np.float32)
order = np.tile(np.arange(1024, dtype=np.int32)[::-1], (64, 1))
out = np.empty_like(x)
rows = 2 if "--fixed" in sys.argv else 16
shuffle_rows[(64 // rows,)](x, order, out, ROWS=rows, WIDTH=1024)
np.testing.assert_array_equal(out, np.take_along_axis(x, order, 1))
