"""Unpacking in bf16, and dots whose operands change places: the emulator runs neither."""

import numpy as np
import pytest
import torch

import wavetile
import wavetile.language as tl
from tests.passes.layouts.test_quantised import K, arguments, check_packed_columns, matmul


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("rows", [16, 64])
@pytest.mark.parametrize(
    "case",
    [
        (np.uint8, 4, True, 128, False),
        (np.uint8, 4, False, 32, True),
        (np.int8, 8, True, 64, False),
        (np.uint8, 8, True, 128, False),
        (np.int32, 4, True, 16, True),
    ],
)
def test_every_weight_has_the_bits_that_were_written(case, rows, half):
    args, whole = arguments(*case, rows)
    a, w, zeros, scales, out = (None if x is None else torch.from_numpy(x).cuda() for x in args[:5])
    a, scales = a.to(half), scales.to(half)
    matmul[(1,)](a, w, zeros, scales, out, *args[5:])
    weights = (torch.from_numpy(whole).cuda() * scales[torch.arange(K) // args[5]].float()).to(half)
    assert torch.equal(out, weights[a.argmax(1)].float())


@wavetile.jit
def block_scaled(a, b, scales, out, M: tl.constexpr):
    rows, columns, k = tl.arange(0, M)[:, None], tl.arange(0, 64)[None, :], tl.arange(0, 128)
    acc = tl.zeros((M, 64), tl.float32)
    for step in range(4):
        x = tl.load(a + step * 128 + rows * 512 + k[None, :])
        y = tl.load(b + step * 128 + columns * 512 + k[:, None])
        acc += tl.dot(x, y) * tl.load(scales + step * 2 + columns // 32)
    tl.store(out + rows * 64 + columns, acc)


@pytest.mark.parametrize("rows", [16, 32])
def test_fp8_with_few_rows_runs_on_wgmma(rows):
    a, b, scales = (torch.randint(-3, 4, shape).float().cuda() for shape in [(rows, 512), (64, 512), (4, 2)])
    out = torch.zeros(rows, 64, device="cuda")
    kernel = block_scaled[(1,)](a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), scales, out, rows)
    scaled = b.T * scales.repeat_interleave(128, 0).repeat_interleave(32, 1)
    assert "wgmma" in kernel.asm["ptx"] and torch.equal(out.double(), a.double() @ scaled.double())


@wavetile.jit
def mxfp4(a, b, scales, out, M: tl.constexpr):
    rows, columns, k = tl.arange(0, M)[:, None], tl.arange(0, 64), tl.arange(0, 128)
    acc = tl.zeros((M, 64), tl.float32)
    for step in range(2):
        x = tl.load(a + rows * 256 + step * 128 + k[None, :])
        w = tl.load(b + columns[None, :] * 128 + step * 64 + tl.arange(0, 64)[:, None])
        scale = tl.load(scales + columns[:, None] * 8 + step * 4 + tl.arange(0, 4)[None, :])
        acc = tl.dot_scaled(x, None, "bf16", w, scale, "e2m1", acc)
    tl.store(out + rows * 64 + columns[None, :], acc)


@pytest.mark.parametrize("rows", [16, 128])
def test_mxfp4_weights_are_exact(rows):
    b, scales = torch.randint(0, 256, (64, 128)), torch.randint(4, 250, (64, 8))
    picked, out = torch.randperm(256)[:rows], torch.zeros(rows, 64, device="cuda")
    mxfp4[(1,)](torch.eye(256)[picked].bfloat16().cuda(), b.byte().cuda(), scales.byte().cuda(), out, rows)
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64)
    values = torch.cat([sizes, -sizes])[torch.stack([b & 15, b >> 4], 2).flatten(1)]
    weights = values * 2.0 ** (scales.double() - 127).repeat_interleave(32, 1)
    assert torch.equal(out.cpu().double(), weights.T[picked])


def test_programs_with_few_rows_merge_along_their_packed_columns():
    check_packed_columns(lambda array: torch.from_numpy(array).cuda(), lambda tensor: tensor.cpu().numpy())
