"""Dots on tensor cores, over types, shapes, operand orders and pipelines. Small integers make them exact."""

import itertools
import os

import pytest
import torch

import wavetile
import wavetile.language as tl
from wavetile.tools.tensor_descriptor import TensorDescriptor


@wavetile.jit
def matmul(a, b, c, M, N, K, a_sm, a_sk, b_sk, b_sn, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    col = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), c.dtype.element_ty)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        left = tl.load(a + row * a_sm + k[None, :] * a_sk, mask=(row < M) & (k[None, :] < K), other=0.0)
        right = tl.load(b + k[:, None] * b_sk + col * b_sn, mask=(col < N) & (k[:, None] < K), other=0.0)
        acc = tl.dot(left, right, acc, out_dtype=acc.dtype)
    tl.store(c + row * N + col, acc, mask=(row < M) & (col < N))


def integers(*shape, dtype, by_columns=False):
    values = torch.randint(-2, 3, shape[::-1] if by_columns else shape, device="cuda").to(dtype)
    return values.t() if by_columns else values


def launch(kernel, grid, *args, **options):
    target = os.environ.get("WAVETILE_TARGET", "sm_90")
    return kernel.compile(*args, **options, target=target)[grid](*args)


def check_matmul(sizes, blocks, dtype=torch.float16, orders=(False, False), out=None, **options):
    (M, N, K), (BM, BN, _) = sizes, blocks
    a, b = (
        integers(M, K, dtype=dtype, by_columns=orders[0]),
        integers(K, N, dtype=dtype, by_columns=orders[1]),
    )
    c = torch.full(
        (M, N), 77, device="cuda", dtype=out or (torch.int32 if dtype == torch.int8 else torch.float32)
    )
    grid = wavetile.cdiv(M, BM), wavetile.cdiv(N, BN)
    compiled = launch(matmul, grid, a, b, c, M, N, K, *a.stride(), *b.stride(), *blocks, **options)
    assert torch.equal(c.double(), a.double() @ b.double())
    return compiled.asm["ptx"]


@pytest.fixture(params=["sm_90", "sm_80"])
def target(request, monkeypatch):
    monkeypatch.setenv("WAVETILE_TARGET", request.param)
    return request.param


TYPES = [torch.float16, torch.bfloat16, torch.float32, torch.int8, torch.float8_e4m3fn, torch.float8_e5m2]


@pytest.mark.parametrize("orders", list(itertools.product([False, True], repeat=2)), ids=str)
@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("blocks", [(128, 64, 64), (32, 32, 32)], ids=str)
def test_types_and_orders(target, blocks, dtype, orders):
    ptx = check_matmul((256, 192, 320), blocks, dtype, orders)
    assert ("wgmma" if target == "sm_90" and blocks[0] >= 64 else "mma.sync") in ptx


@pytest.mark.parametrize("orders", [(False, False), (True, True)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.int8], ids=str)
@pytest.mark.parametrize(
    ("rows", "options"), [(64, {"maxnreg": 128}), (64, {"maxnreg": 48}), (256, {"num_warps": 16})]
)
def test_wide_tiles_with_few_registers(rows, options, dtype, orders):
    assert "wgmma" in check_matmul((256, 512, 160), (rows, 256, 32), dtype, orders, **options)


@pytest.mark.parametrize("orders", [(False, False), (True, True)], ids=str)
@pytest.mark.parametrize(
    ("blocks", "warps"),
    [
        *[
            ((64, 16, 16), 4),
            ((64, 32, 32), 8),
            ((64, 256, 32), 8),
            ((256, 64, 16), 4),
            ((128, 128, 128), 16),
        ],
        *[
            ((512, 32, 32), 8),
            ((64, 512, 32), 8),
            ((64, 16, 512), 4),
            ((128, 256, 64), 8),
            ((64, 16, 16), 16),
        ],
        *[((16, 16, 16), 1), ((16, 128, 64), 4), ((8, 8, 16), 4), ((128, 16, 32), 2), ((1, 64, 32), 4)],
    ],
    ids=str,
)
def test_tile_shapes(blocks, warps, orders):
    check_matmul((528, 528, 1040), blocks, orders=orders, num_warps=warps)


@pytest.mark.parametrize("stages", [1, 2, 3, 5])
@pytest.mark.parametrize("depth", [0, 16, 64, 80, 400])
def test_pipelines_longer_and_shorter_than_the_loop(stages, depth):
    check_matmul((256, 128, depth), (128, 128, 32), num_stages=stages)


@pytest.mark.parametrize("size", [136, 132, 130, 129])
def test_any_alignment(target, size):
    check_matmul((size, size, size), (128, 64, 32))


@pytest.mark.parametrize("orders", list(itertools.product([False, True], repeat=2)), ids=str)
@pytest.mark.parametrize("blocks", [(64, 64, 32), (128, 32, 16), (16, 8, 8), (4, 4, 16)], ids=str)
def test_doubles(target, blocks, orders):
    ptx = check_matmul((136, 72, 100), blocks, torch.float64, orders, out=torch.float64)
    assert "f64.f64.f64.f64" in ptx


def test_doubles_keep_all_their_bits(target):
    a = torch.randint(-(2**23), 2**23, (64, 64), dtype=torch.int64)
    doubles, c = a.cuda().double(), torch.empty((64, 64), device="cuda", dtype=torch.float64)
    launch(matmul, (1, 1), doubles, doubles, c, 64, 64, 64, 64, 1, 64, 1, 64, 64, 32)
    assert torch.equal(c.long().cpu(), a @ a)


def test_half_accumulator():
    check_matmul((128, 128, 64), (64, 64, 32), out=torch.float16)


def test_too_many_stages_are_cut_to_fit(target):
    check_matmul((256, 256, 1024), (128, 128, 128), num_stages=9)


@wavetile.jit
def chain(q, k, v, out, S, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr):
    depth = tl.arange(0, D)[None, :]
    at = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * D + depth
    queries, acc = tl.load(q + at), tl.full((BM, D), 1, tl.float32)
    for start in range(0, S, BN):
        tile = (start + tl.arange(0, BN))[:, None] * D + depth
        score = tl.dot(queries, tl.trans(tl.load(k + tile)))
        acc = tl.dot((score - tl.max(score, 1)[:, None]).to(q.dtype.element_ty), tl.load(v + tile), -acc)
    tl.store(out + at, acc)


@pytest.mark.parametrize("steps", [0, 1, 2, 7])
@pytest.mark.parametrize(
    ("BM", "BN", "D", "warps", "dtype"),
    [
        *[
            (128, 128, 128, 8, torch.float16),
            (64, 64, 128, 4, torch.float16),
            (128, 32, 64, 4, torch.float16),
        ],
        *[(16, 64, 64, 4, torch.float16), (32, 32, 32, 2, torch.float16), (64, 32, 32, 4, torch.float32)],
    ],
    ids=str,
)
def test_chained_dots(target, BM, BN, D, warps, dtype, steps):
    q, k, v = (integers(rows, D, dtype=dtype) for rows in (2 * BM, 7 * BN, 7 * BN))
    out = torch.empty(2 * BM, D, device="cuda")
    launch(chain, (2,), q, k, v, out, steps * BN, BM, BN, D, num_warps=warps)
    expected = torch.ones_like(out).double()
    for keys, values in list(zip(k.double().split(BN), v.double().split(BN), strict=True))[:steps]:
        score = q.double() @ keys.t()
        expected = (score - score.amax(1, keepdim=True)) @ values - expected
    assert torch.equal(out.double(), expected)


@wavetile.jit
def described(a, b, c, bias, M, K, BM: tl.constexpr, BK: tl.constexpr, TRANSPOSED: tl.constexpr):
    for top in range(tl.program_id(0) * BM, M, tl.num_programs(0) * BM):
        acc = bias.load([top, 0]).to(tl.float32)
        for k in range(0, K, BK):
            acc = tl.dot(a.load([top, k]), b.load([0, k]).T if TRANSPOSED else b.load([k, 0]), acc)
        c.store([top, 0], acc)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(("BM", "BN", "BK"), [(128, 128, 64), (64, 32, 16), (32, 64, 32)])
def test_descriptors(target, BM, BN, BK, dtype, transposed):
    M, N, K = 5 * BM - 3, BN - 8, 5 * BK - 8
    a, b = integers(M, K, dtype=dtype), integers(K, N, dtype=dtype, by_columns=transposed)
    bias, c = integers(M, N, dtype=torch.float16), torch.empty(M, N, device="cuda")
    blocks = [BM, BK], [BN, BK] if transposed else [BK, BN], [BM, BN], [BM, BN]
    descriptors = map(TensorDescriptor.from_tensor, (a, b.t() if transposed else b, c, bias), blocks)
    compiled = launch(described, (2,), *descriptors, M, K, BM, BK, transposed)
    assert torch.equal(c.double(), a.double() @ b.double() + bias)
    assert ("cp.async.bulk.tensor" in compiled.asm["ptx"]) == (target == "sm_90")


@wavetile.jit
def fill(out):
    out.store([0, 0], tl.full(out.block_shape, 1, out.dtype))


@pytest.mark.parametrize("columns", [64, 48, 47, 29, 1])
@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float64], ids=str)
def test_a_store_stops_at_the_last_column_of_its_descriptor(dtype, columns):
    whole = torch.zeros(32, 64, device="cuda", dtype=dtype)
    fill[(1,)](TensorDescriptor.from_tensor(whole[:, :columns], [32, 64]))
    assert whole[:, :columns].all() and not whole[:, columns:].any()


@wavetile.jit
def wrapping(a, b, c, M, N, K, a_sm, b_sk, STORE_ALL: tl.constexpr):
    row, col = tl.program_id(0) * 128 + tl.arange(0, 128), tl.program_id(1) * 64 + tl.arange(0, 64)
    depth, acc = tl.arange(0, 32), tl.zeros((128, 64), tl.float32)
    a += (row % M)[:, None] * a_sm + depth[None, :]
    b += depth[:, None] * b_sk + (col % N)[None, :]
    for start in range(0, K, 32):
        live = depth < K - start
        acc = tl.dot(
            tl.load(a, mask=live[None, :], other=0.0), tl.load(b, mask=live[:, None], other=0.0), acc
        )
        a += 32
        b += 32 * b_sk
    mask = None if STORE_ALL else (row[:, None] < M) & (col[None, :] < N)
    tl.store(c + row[:, None] * 256 + col[None, :], acc, mask=mask)


@pytest.mark.parametrize("repeat_a_row", [False, True])
@pytest.mark.parametrize("store_all", [False, True])
def test_rows_that_wrap_round(store_all, repeat_a_row):
    M, N, K = 139, 72, 104
    a, b = integers(M, K, dtype=torch.float16), integers(K, N, dtype=torch.float16)
    a, c = a[:1].expand(M, K) if repeat_a_row else a, torch.zeros(256, 256, device="cuda")
    compiled = wrapping[(2, 4)](a, b, c, M, N, K, a.stride(0), N, store_all)
    at = torch.arange(256, device="cuda")
    expected = (a.float() @ b.float())[at % M][:, at % N]
    assert torch.equal(c, expected if store_all else expected * (at[:, None] < M) * (at < N))
    assert ("cp.async.bulk" in compiled.asm["ptx"]) != store_all
