"""Kernels for Triton to compile, chosen for the ops that their dumps hold. `test_dumps` checks them."""

import triton
import triton.language as tl


@triton.jit(noinline=True)
def collatz(n):
    if n % 2 == 0:
        return n // 2
    return 3 * n + 1


@triton.jit
def early_returns(out, count):
    program = tl.program_id(0)
    if program >= count:
        return
    value = collatz(program)
    if program > 2:
        if program == 5:
            return
        value += 100
    tl.store(out + program, value)


@triton.jit
def maths(src, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x = tl.load(src + at, cache_modifier=".cg")
    tl.store(out + at, tl.sin(x) + tl.erf(x) + tl.clamp(x, 0.0, 1.0) + tl.sqrt_rn(x * x) + x % 0.75)


@triton.jit
def narrow_floats(src, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x = tl.load(src + at)
    tl.store(out + at, x.to(tl.float8e5).to(tl.float32) + x.to(tl.float16, fp_downcast_rounding="rtz"))


@triton.jit
def rearranged(src, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x = tl.load(src + at)
    even, odd = tl.split(tl.reshape(x, (BLOCK // 2, 2)))
    swapped = tl.reshape(tl.join(odd, even), (BLOCK,))
    tl.store(out + at, tl.gather(swapped, BLOCK - 1 - at, 0) + tl.sort(x) + tl.argmax(x, 0))


@triton.jit
def through_descriptors(src, out, rows, BLOCK: tl.constexpr):
    source = tl.make_tensor_descriptor(src, [rows, BLOCK], [BLOCK, 1], [BLOCK, BLOCK])
    destination = tl.make_tensor_descriptor(out, [BLOCK, BLOCK], [BLOCK, 1], [BLOCK, BLOCK])
    destination.store([0, 0], source.load([0, 0]).T)


@triton.jit
def printing(src, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x = tl.load(src + at)
    tl.device_print("x", tl.reshape(x, (2, BLOCK // 2)))
    tl.device_assert(x == x, "a NaN")
    tl.store(out + at, x)


@triton.jit
def scaled_product(a, a_scales, b, out, BLOCK: tl.constexpr):
    """`a` holds e2m1, two to a byte, with a scale for every 32."""
    at = tl.arange(0, BLOCK)
    packed = tl.load(a + at[:, None] * (BLOCK // 2) + tl.arange(0, BLOCK // 2))
    scales = tl.load(a_scales + at[:, None] * (BLOCK // 32) + tl.arange(0, BLOCK // 32))
    square = at[:, None] * BLOCK + at
    tl.store(out + square, tl.dot_scaled(packed, scales, "e2m1", tl.load(b + square), None, "fp16"))


@triton.jit
def larger_and_gap(x, y):
    if x > y:
        y, x = x, y
    return y, y - x


@triton.jit
def mapped(src, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x = tl.load(src + at)
    larger, gap = tl.map_elementwise(larger_and_gap, x, x * x)
    tl.store(out + at, larger + 2 * gap)


@triton.jit
def product(a, b, out, BLOCK: tl.constexpr):
    square = tl.arange(0, BLOCK)[:, None] * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + square, tl.dot(tl.load(a + square), tl.load(b + square), out_dtype=out.dtype.element_ty))
