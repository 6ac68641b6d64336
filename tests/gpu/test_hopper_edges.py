"""Hopper's transformations at the edges of their proofs. Small integers make the results exact."""

import pytest
import torch

import wavetile
import wavetile.language as tl
from tests.targets.nvidia.test_hopper import UNROLLED, two_products, unrolled, unrolled_operands
from tests.targets.nvidia.test_ptxas_bugs import SHORT_BOUNDS, clamps
from tests.targets.nvidia.test_registers import WIDE_HEADS, attend


def integers(*shape, dtype=torch.float16):
    return torch.randint(-2, 3, shape, device="cuda").to(dtype)


def zeros(*shape):
    return torch.zeros(shape, device="cuda")


@wavetile.jit
def window(a, b, out, stride, first, rows, steps):
    """Rows `first` to `first + 63` of A, where they come before `rows`, times B."""
    side, acc = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    row = first + side[:, None].to(tl.int64)
    for step in range(steps):
        left = tl.load(a + row * stride + (step * 64 + side), row <= rows - 1, 0.0)
        acc = tl.dot(left, tl.load(b + (step * 64 + side[:, None]) * 64 + side), acc)
    tl.store(out + side[:, None] * 64 + side, acc)


@pytest.mark.parametrize("stride", [256, 0, -256, 2**25 + 256])
def test_strides_of_every_sign_and_size(stride):
    """The largest spans more than 2**32 bytes."""
    field = torch.empty(127 * abs(stride) + 256, device="cuda", dtype=torch.float16)
    a = field.as_strided((128 if stride else 1, 256), (abs(stride), 1))
    a = a.copy_(integers(*a.shape)).expand(128, 256)
    b, out = integers(256, 64), zeros(64, 64)
    window[(1,)](a[-1] if stride < 0 else a, b, out, stride, 64, 128, 4)
    assert torch.equal(out, (a.flip(0) if stride < 0 else a)[64:].float() @ b.float())


@pytest.mark.parametrize("steps", [0, 1, 4])
@pytest.mark.parametrize("rows", [-(2**31) + 2, -5, 0, 7, 8, 40, 71, 2**31 - 1])
def test_limits_before_inside_and_far_beyond_a_tile(rows, steps):
    a, b, out = integers(71, 256), integers(256, 64), zeros(64, 64)
    compiled = window[(1,)](a, b, out, 256, 7, rows, steps)
    live = torch.arange(7, 71, device="cuda")[:, None] < rows
    assert torch.equal(out, (a[7:] * live)[:, : 64 * steps].float() @ b[: 64 * steps].float())
    assert steps < 2 or "cp.async.bulk" in compiled.asm["ptx"]


def test_tiles_of_two_types_share_row_maps_though_too_big_for_a_pipeline():
    a, b, out = integers(3, 64, 256), integers(3, 256, 64), zeros(64, 64)
    c, d = integers(3, 64, 256, dtype=torch.bfloat16), integers(3, 256, 64, dtype=torch.bfloat16)
    two_products[(1,)](a, b, c, d, out, 3)
    assert torch.equal(out, (a.float() @ b.float() + c.float() @ d.float()).sum(0))


@wavetile.jit
def after_a_store(a, b, out, n):
    tile, acc = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    own = b + tl.program_id(0) * 4096 * 4
    for i in range(n):
        tl.store(own + i * 4096 + tile, tl.load(a + i * 4096 + tile))
    tl.debug_barrier()
    for i in range(n):
        acc = tl.dot(tl.load(a + i * 4096 + tile), tl.load(own + i * 4096 + tile), acc)
    tl.store(out + tl.program_id(0) * 4096 + tile, acc)


def test_the_copy_engine_sees_what_the_kernel_has_just_stored():
    a, b, out = integers(4, 64, 64), zeros(500, 4, 64, 64).half(), zeros(500, 64, 64)
    assert "fence.proxy.async.global" in after_a_store[(500,)](a, b, out, 4).asm["ptx"]
    assert torch.equal(out, (a.float() @ a.float()).sum(0).expand_as(out))


@wavetile.jit
def linear_attention(q, k, v, out, bounds, step, UPDATES: tl.constexpr):
    """Nothing rescales the sums, so nothing but the end of an iteration waits for the second dot."""
    tile = tl.arange(0, 64)[:, None] * 128 + tl.arange(0, 128)
    start, stop = tl.load(bounds), tl.load(bounds + 1)
    queries, acc = tl.load(q + tile), tl.zeros((64, 128), tl.float32)
    for i in range(start, stop, step):
        at = i.to(tl.int64) * 8192 + tile
        acc = tl.dot(tl.dot(queries, tl.trans(tl.load(k + at))).to(tl.float16), tl.load(v + at), acc)
    if UPDATES:
        tl.debug_barrier()
        tl.store(bounds + 1, stop + 1)
    tl.store(out + tile, acc)


@pytest.mark.parametrize("updates", [False, True])
@pytest.mark.parametrize(
    "steps",
    [range(3, 3, 2), range(5, 2, 2), range(4, 6, 2), range(0, 7, 2), range(6, 0, -2), range(2, 7, 2**31 - 1)],
    ids=str,
)
def test_a_producer_and_a_rotated_dot_follow_any_range(steps, updates):
    q, k, v, out = integers(64, 128), integers(7, 64, 128), integers(7, 64, 128), zeros(64, 128)
    bounds = torch.tensor([steps.start, steps.stop], device="cuda", dtype=torch.int32)
    compiled = linear_attention[(1,)](q, k, v, out, bounds, steps.step, updates)
    products = (q.double() @ k[i].double().t() @ v[i].double() for i in steps)
    assert torch.equal(out.double(), sum(products, zeros(64, 128).double()))
    assert bounds[1] == steps.stop + updates
    assert compiled.binary.num_warps == (4 if updates else 8)


@pytest.mark.parametrize(("dtype", "bound"), SHORT_BOUNDS)
def test_short_integers_that_were_clamped(dtype, bound):
    values, out = torch.arange(bound - 32, bound + 32), zeros(3, 64).int()
    clamps[(1,)](values.to(getattr(torch, dtype)).cuda(), out, bound)
    assert torch.equal(out.cpu().bool(), torch.stack([values <= bound, values >= bound, values <= bound + 1]))


@wavetile.jit
def low_bits(x, out, BITS: tl.constexpr):
    """One copy goes straight to memory, and one through a change of layout."""
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
    low = (tl.load(x + at) * 3).to(BITS, bitcast=True).to(out.dtype.element_ty)
    tl.store(out + at * 2, low)
    tl.store(out + 512 + at, low.T)


@pytest.mark.parametrize(("wide", "narrow"), [(16, 8), (32, 8), (32, 16), (64, 8), (64, 16), (64, 32)])
def test_the_low_bits_of_a_float_are_stored_as_they_are(wide, narrow):
    x = torch.randn(16, 16, device="cuda").to(getattr(torch, f"float{wide}"))
    out = zeros(768).to(getattr(torch, f"int{narrow}"))
    low_bits[(1,)](x, out, getattr(tl, f"int{wide}"), num_warps=8)
    low = (x * 3).view(getattr(torch, f"int{wide}")).to(out.dtype)
    assert torch.equal(out[:512:2], low.flatten()) and torch.equal(out[512:], low.t().flatten())


@pytest.mark.parametrize(("form", "N", "BK"), UNROLLED)
def test_unrolled_dots(form, N, BK):
    K = 9 * BK
    a, b, out = integers(128, K), integers(K, N), torch.zeros(128, N, device="cuda")
    unrolled[(256,)](*unrolled_operands(a, b, BK, form), out, K, N, BK, form)
    assert torch.equal(out.double(), a.double() @ b.double())


@pytest.mark.parametrize(
    ("dtype", "sizes", "options"),
    [(torch.float16, (rows, 32, 256), options) for rows, options, _ in WIDE_HEADS]
    + [(torch.float32, (32, 64, 128), {}), (torch.float32, (64, 64, 128), {})],
    ids=str,
)
def test_attention_that_is_short_of_registers(dtype, sizes, options):
    rows, keys, head = sizes
    q, k, v = (integers(count, head, dtype=dtype) for count in (rows, 5 * keys, 5 * keys))
    compiled = attend[(1,)](q, k, v, out := zeros(rows, head), 5, *sizes, **options)
    assert torch.equal(out.double(), q.double() @ k.double().t() @ v.double())
    assert compiled.n_regs > 64  # left to itself, ptxas takes 32 for the largest
