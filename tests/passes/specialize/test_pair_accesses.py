"""Even and odd elements move together where that changes nothing."""

import numpy as np
import pytest

import wavetile
import wavetile.language as tl


@wavetile.jit
def butterflies(x, out, n, pitch, STORES_ODD: tl.constexpr):
    row, i = tl.program_id(0) * 4 + tl.arange(0, 4)[:, None], tl.arange(0, 64)[None, :]
    at = row * pitch + 2 * i
    odd, even = tl.load(x + at + 1, i < n, 0), tl.load(x + at, i < n, 0)
    tl.store(out + at, even + odd, i < n)
    if STORES_ODD:
        tl.store(out + at + 1, even - odd, i < n)


@pytest.mark.parametrize(("n", "pitch", "is_paired"), [(48, 128, True), (37, 80, True), (48, 129, False)])
@pytest.mark.parametrize("stores_odd", [False, True])
def test_pairs_are_merged_if_rows_are_an_even_distance_apart(n, pitch, is_paired, stores_odd):
    x = np.arange(12 * pitch, dtype=np.int16).reshape(12, pitch) % 97
    out, expected = np.full((2, *x.shape), -1, np.int16)
    even, odd = x[:, 0 : 2 * n : 2], x[:, 1 : 2 * n : 2]
    expected[:, 0 : 2 * n : 2], expected[:, 1 : 2 * n : 2] = even + odd, even - odd if stores_odd else -1
    compiled = butterflies[(3,)](x, out, n, pitch, stores_odd)
    assert (out == expected).all()
    assert ("tt.split" in compiled.asm["ttgir"]) == is_paired
    assert ("tt.join" in compiled.asm["ttgir"]) == (is_paired and stores_odd)
