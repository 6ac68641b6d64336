"""A matmul's tile follows its grid, which is right only if the card's instructions add in the same order."""

import pytest
import torch

from tests.gpu.test_dots import matmul
from tests.passes.retile.test_retile import batched, run_experts, typed_matmul


@pytest.mark.parametrize("tile", [(16, 32, 32), (32, 32, 32), (64, 64, 32)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float8_e4m3fn])
@pytest.mark.parametrize("by_columns", [False, True])
def test_a_row_of_a_product_has_the_same_bits_in_any_batch(by_columns, dtype, tile):
    N, K = 2048, 1024
    a, b = torch.randn(4096, K, device="cuda").to(dtype), torch.randn(N, K, device="cuda").to(dtype).t()
    b = b if by_columns else b.contiguous()
    firsts, merged = [], set()
    for M in (16, 1024, 4096):
        c, grid = torch.empty(M, N, device="cuda"), (-(-M // tile[0]), N // tile[1])
        merged.add(matmul[grid](a, b, c, M, N, K, *a.stride(), *b.stride(), *tile).binary.programs_per_block)
        firsts.append(c[:16])
    assert all(torch.equal(firsts[0], each) for each in firsts)
    assert len(merged) > 1 or dtype is torch.float8_e4m3fn


@pytest.mark.parametrize(
    ("dtype", "precision"), [(torch.int8, None), (torch.float32, "tf32"), (torch.float32, "ieee")]
)
@pytest.mark.parametrize("K", [32, 96, 1056])
def test_merged_tiles_of_any_type_multiply_exactly(dtype, precision, K):
    a, b = (torch.randint(-3, 4, shape, device="cuda").to(dtype) for shape in ((352, K), (K, 288)))
    c = torch.zeros(352, 288, device="cuda")
    assert typed_matmul[(11, 9)](a, b, c, 288, K, precision, units=1).binary.programs_per_block > 1
    assert torch.equal(c.double(), a.double() @ b.double())


def test_scalar_products_have_the_same_bits_in_any_tile():
    a, b, small, large = (torch.randn(256, 256, device="cuda") for _ in range(4))
    typed_matmul[(8, 8)](a, b, small, 256, 256, "ieee")
    assert typed_matmul[(8, 8)](a, b, large, 256, 256, "ieee", units=1).binary.programs_per_block > 1
    assert torch.equal(small, large)


@pytest.mark.parametrize(("tile", "units"), [(16, 132), (32, 132), (64, 132), (64, 1), (128, 1)])
def test_merged_experts_and_merged_steps_unpack_the_same_weights(tile, units):
    run_experts(tile, 512, 1, lambda array: torch.from_numpy(array).cuda(), units=units)


@pytest.mark.parametrize("units", [1, 132])
def test_a_batch_with_a_split_k_adds_its_parts_in_vectors(units):
    a, b = (torch.randint(-3, 4, shape, device="cuda").half() for shape in ((3, 128, 192), (3, 192, 256)))
    c = torch.zeros(3, 128, 256, device="cuda")
    batched[(96, 2)](a, b, c, 128, 256, 192, False, units=units)
    assert torch.equal(c.double(), a.double() @ b.double())
