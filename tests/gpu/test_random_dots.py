"""Matmuls and attention in the styles that people write, at random sizes, strides and options."""

import random

import pytest
import torch

import wavetile
import wavetile.language as tl


@wavetile.jit
def matmul(
    a,
    b,
    c,
    M,
    N,
    K,
    a_sm,
    a_sk,
    b_sk,
    b_sn,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    STYLE: tl.constexpr,
):
    across = tl.cdiv(N, BN)
    for tile in range(tl.program_id(0), tl.cdiv(M, BM) * across, tl.num_programs(0)):
        row, col = tile // across * BM + tl.arange(0, BM), tile % across * BN + tl.arange(0, BN)
        depth, acc = tl.arange(0, BK), tl.zeros((BM, BN), tl.float32)
        if STYLE == "blocks":
            left = tl.make_block_ptr(a, (M, K), (a_sm, a_sk), (tile // across * BM, 0), (BM, BK), (1, 0))
            right = tl.make_block_ptr(b, (K, N), (b_sk, b_sn), (0, tile % across * BN), (BK, BN), (1, 0))
            for _ in range(0, K, BK):
                acc += tl.dot(
                    tl.load(left, boundary_check=(0, 1), padding_option="zero"),
                    tl.load(right, boundary_check=(0, 1), padding_option="zero"),
                )
                left, right = tl.advance(left, (0, BK)), tl.advance(right, (BK, 0))
        elif STYLE == "wraps":
            left = a + (row % M)[:, None] * a_sm + depth[None, :] * a_sk
            right = b + depth[:, None] * b_sk + (col % N)[None, :] * b_sn
            for step in range(tl.cdiv(K, BK)):
                acc = tl.dot(
                    tl.load(left, depth[None, :] < K - step * BK, 0.0),
                    tl.load(right, depth[:, None] < K - step * BK, 0.0),
                    acc,
                )
                left += BK * a_sk
                right += BK * b_sk
        else:
            for start in range(0, K, BK):
                k = start + depth
                x = tl.load(
                    a + row[:, None] * a_sm + k[None, :] * a_sk, (row[:, None] < M) & (k[None, :] < K), 0.0
                )
                y = tl.load(
                    b + k[:, None] * b_sk + col[None, :] * b_sn,
                    (k[:, None] <= K - 1) & (col[None, :] < N),
                    0.0,
                )
                acc += tl.dot(x * 1 if STYLE == "computes" else x, y)
        tl.store(c + row[:, None] * N + col[None, :], acc, (row[:, None] < M) & (col[None, :] < N))


def matrix(rng, rows, columns, dtype):
    """Small integers, by rows or by columns, in the middle of a field of NaNs."""
    by_columns, margin = rng.random() < 0.4, rng.choice([0, 16, 16, 8, 2])
    height, width = (columns, rows) if by_columns else (rows, columns)
    field = torch.full((height + 2, width + margin), float("nan"), device="cuda", dtype=dtype)
    view = field[1:-1, :width].copy_(torch.randint(-2, 3, (height, width)))
    return view.t() if by_columns else view


@pytest.mark.parametrize("seed", range(120))
def test_matmul(seed):
    rng = random.Random(seed)
    unit = rng.choice([16, 16, 8, 8, 4, 1])
    M, N, K = (unit * rng.randint(1, 500 // unit) for _ in range(3))
    dtype = rng.choice([torch.float16, torch.float16, torch.bfloat16, torch.float32])
    a, b, c = matrix(rng, M, K, dtype), matrix(rng, K, N, dtype), torch.empty(M, N, device="cuda")
    blocks = rng.choice([16, 64, 64, 128]), rng.choice([32, 64, 128]), rng.choice([16, 32, 64])
    style = rng.choice(["blocks", "wraps", "wraps", "masks", "computes"])
    options = {"num_warps": rng.choice([2, 4, 4, 8]), "num_stages": rng.randint(1, 4)}
    matmul[(rng.choice([1, 3, 50]),)](a, b, c, M, N, K, *a.stride(), *b.stride(), *blocks, style, **options)
    assert torch.equal(c.double(), a.double() @ b.double())


@wavetile.jit
def span(
    acc, peak, mass, queries, k, v, query, first, last, S, stride, BN: tl.constexpr, CAUSAL: tl.constexpr
):
    depth = tl.arange(0, queries.shape[1])
    for start in range(first, last, BN):
        key = start + tl.arange(0, BN)
        values = tl.load(v + key[:, None] * stride + depth[None, :], key[:, None] < S, 0.0)
        keys = tl.load(k + key[None, :] * stride + depth[:, None], key[None, :] < S, 0.0)
        seen = key[None, :] <= query[:, None] if CAUSAL else key[None, :] < S
        score = tl.where(seen, tl.dot(queries, keys) * 0.1, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(score, 1))
        weight, fade = tl.exp(score - new_peak[:, None]), tl.exp(peak - new_peak)
        acc = acc * fade[:, None] + tl.dot(weight.to(values.dtype), values)
        peak, mass = new_peak, mass * fade + tl.sum(weight, 1)
    return acc, peak, mass


@wavetile.jit
def attention(
    q, k, v, out, starts, stride, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, CAUSAL: tl.constexpr
):
    """Sequences of several lengths lie end to end."""
    first = tl.load(starts + tl.program_id(1))
    S, top = tl.load(starts + tl.program_id(1) + 1) - first, tl.program_id(0) * BM
    if top >= S:
        return
    query, base = top + tl.arange(0, BM), first.to(tl.int64) * stride
    at = base + query[:, None] * stride + tl.arange(0, D)[None, :]
    queries = tl.load(q + at, query[:, None] < S, 0.0)
    state = (
        tl.zeros((BM, D), tl.float32),
        tl.full((BM,), float("-inf"), tl.float32),
        tl.zeros((BM,), tl.float32),
    )
    state = span(*state, queries, k + base, v + base, query, 0, top if CAUSAL else S, S, stride, BN, False)
    if CAUSAL:
        state = span(*state, queries, k + base, v + base, query, top, top + BM, S, stride, BN, True)
    tl.store(out + at, state[0] / state[2][:, None], query[:, None] < S)


@pytest.mark.parametrize("seed", range(40))
def test_attention(seed):
    rng = random.Random(seed)
    lengths, causal = [rng.choice([1, 63, 128, 200, 700]) for _ in range(3)], rng.random() < 0.5
    D, (BM, BN, warps) = (
        rng.choice([64, 128, 128]),
        rng.choice([(128, 128, 8), (64, 64, 4), (128, 64, 8), (128, 32, 4)]),
    )
    dtype = rng.choice([torch.float16, torch.bfloat16])
    q, k, v, out = torch.randn(sum(lengths), 4, D, device="cuda", dtype=dtype).unbind(1)
    starts = torch.tensor([0, *lengths], device="cuda").cumsum(0).int()
    grid = wavetile.cdiv(max(lengths), BM), len(lengths)
    attention[grid](
        q, k, v, out, starts, q.stride(0), D, BM, BN, causal, num_warps=warps, num_stages=rng.randint(2, 3)
    )
    for *inputs, found in zip(*(x.double().split(lengths) for x in (q, k, v, out)), strict=True):
        expected = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=causal, scale=0.1)
        assert (found - expected).norm() / expected.norm() < 2 * torch.finfo(dtype).eps
