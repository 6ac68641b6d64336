"""Kernels whose addresses and masks are spelt in other ways, on the card. The results are exact."""

import pytest
import torch

from tests.analysis.test_affine import STRIDES, attention, clamped, matmul
from tests.gpu.test_hopper_edges import integers, zeros
from tests.passes.specialize.test_descriptors import add_into_slices, batched, extremes, grouped, reduces
from tests.passes.specialize.test_skip_masks import BANDS, banded
from wavetile.tools.tensor_descriptor import TensorDescriptor


def numbers(*values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device="cuda")


def product(*matrices):
    return torch.linalg.multi_dot([each.double() for each in matrices]).float()


@pytest.mark.parametrize("spelling", STRIDES)
def test_any_stride(spelling):
    a, b, c = integers(100, STRIDES[spelling]), integers(80, 64), zeros(100, 64)
    matmul[(2,)](a, b, c, 100, 80, 3, spelling)
    assert torch.equal(c, product(a[:, :80], b))


@pytest.mark.parametrize(
    ("first", "row", "spelling"),
    [(3, 11, "loaded"), (3, 11, "carried"), (-3, 5, "carried"), (2**24 - 3, 5, "loaded")],
)
def test_a_loaded_start(first, row, spelling):
    q, k, v, out = *(integers(100, 2, 128) for _ in range(3)), zeros(64, 128)
    attention[(1,)](q, k[8:], v[8:], out, numbers(first, first + 70), 2, spelling)
    assert torch.equal(out, product(q.view(-1, 128)[:64], k[row : row + 70, 0].T, v[row : row + 70, 0]))


@pytest.mark.parametrize("clamp", ["where", "minimum", "%"])
def test_clamps(clamp):
    a, b, c = integers(50, 128), integers(128, 208), zeros(50, 208)
    clamped[(2,)](a, b, c, 50, 208, clamp, 0)
    assert torch.equal(c, product(a, b))


def test_a_batch_outside_a_descriptor_is_zeros():
    a, b, c = integers(2, 50, 80), integers(80, 64), zeros(4, 64, 64) + 1
    batched[(4,)](a, b, c, 2, 50, 80)
    assert torch.equal(c[1:3, :50], (a.double() @ b.double()).float())
    assert not c[[0, 3]].any() and not c[:, 50:].any()


@pytest.mark.parametrize(("k", "warps"), [(72, 4), (70, 4), (70, 1)])
def test_loaded_descriptors(k, warps):
    a, b, c = integers(70, 80), integers(56, 80), zeros(70, 64)
    table = numbers(*(each.data_ptr() for each in (a, b, c)), dtype=torch.int64)
    grouped[(1,)](table, numbers(70, 56, k, 80, 64), (), num_warps=warps)
    assert torch.equal(c[:, :56], product(a[:, :k], b[:, :k].T)) and not c[:, 56:].any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_descriptor_orders_16_bit_floats(dtype):
    x = torch.randn(30, 8, 32, device="cuda").to(dtype)
    low, high = x[0].clone(), x[0].clone()
    extremes[(30,)](x, low, high)
    assert torch.equal(low[:7], x.amin(0)[:7]) and torch.equal(high[:7], x.amax(0)[:7])


@pytest.mark.parametrize(("shift", "window", "length"), BANDS)
def test_each_edge_of_a_band(shift, window, length):
    q, k, out = integers(64, 64), integers(4, 64, 64), zeros(64, 64)
    banded[(1,)](q, k, out, numbers(shift, window, length), 4)
    row, col = numbers(*range(64))[:, None] + shift, numbers(*range(256)).view(4, 1, 64)
    mask = (row >= col) & (row - col < window) & (col < length)
    assert torch.equal(out, torch.where(mask, q.double() @ k.double(), 1000).sum(0).float())


def test_an_epilogue_at_a_loaded_place():
    assert "st.global.v4" in add_into_slices(lambda array: torch.from_numpy(array).cuda())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int32, torch.int64])
def test_tma_reduces(dtype):
    x = integers(30, 8, 32, dtype=dtype)
    for kind, expected in (("add", x.sum(0)), ("min", x.amin(0)), ("max", x.amax(0)))[
        : 1 if dtype is torch.float32 else 3
    ]:
        out = x[0].clone()
        reduces[(29,)](x[1:], TensorDescriptor.from_tensor(out[:7], [8, 32]), f"atomic_{kind}")
        assert torch.equal(out[:7], expected[:7].to(dtype)) and torch.equal(out[7], x[0, 7])
