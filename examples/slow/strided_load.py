"""Scales one channel of an image whose three channels are interleaved. Try `wavetile explain` on it.

With `--fixed` the image is stored one channel after another, as the report advises.
"""

import sys

import numpy as np

import wavetile as triton
import wavetile.language as tl


@triton.jit
def brighten(image, out, pixels, stride, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < pixels
    red = tl.load(image + index * stride, inside)
    tl.store(out + index, red * 2, inside)


pixels = 256 * 256
image = np.random.default_rng(0).random((pixels, 3)).astype(np.float16)
if "--fixed" in sys.argv:
    image = np.asfortranarray(image)
out = np.empty(pixels, np.float16)
brighten[(pixels // 2048,)](image, out, pixels, image.strides[0] // image.itemsize, BLOCK=2048)
np.testing.assert_array_equal(out, image[:, 0] * 2)
