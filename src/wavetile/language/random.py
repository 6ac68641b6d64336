"""Counter-based random numbers: Philox (Salmon et al., 2011), giving the same bits as Triton."""

from __future__ import annotations

from typing import Any

from wavetile.support.errors import CompilationError
from wavetile.support.reads import watch_module

from . import math
from .arithmetic import maximum, where
from .casts import reinterpret, to_tensor
from .dtypes import get_int_dtype, uint32, uint64
from .functions.trigonometric import fast_cosf, fast_sinf
from .values import tensor

N_ROUNDS_DEFAULT = 10
Four = tuple[tensor, ...]

# By the width of a word: the two multipliers, and what each round adds to the two keys.
_PHILOX = {
    32: (0xD2511F53, 0xCD9E8D57, 0x9E3779B9, 0xBB67AE85),
    64: (0xD2E7470EE14C6C93, 0xCA5A826395121157, 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B),
}
# Just under 2^-31 and 2^-63, so that the largest integer still gives less than 1 in fp32.
_UNIT = {32: 2.0**-31 * (1 - 2.0**-24), 64: 2.0**-63 * (1 - 2.0**-23)}


def _width(word: tensor) -> int:
    if not word.dtype.is_int() or word.dtype.int_bitwidth not in _PHILOX:
        raise CompilationError(f"expected integers of 32 or 64 bits, not {word.dtype}")
    return word.dtype.int_bitwidth


def philox_impl(
    c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any, n_rounds: int = N_ROUNDS_DEFAULT
) -> Four:
    m0, m1, bump0, bump1 = _PHILOX[_width(c0)]
    for _ in range(n_rounds):
        c0, c1, c2, c3 = math.umulhi(c2, m1) ^ c1 ^ k0, c2 * m1, math.umulhi(c0, m0) ^ c3 ^ k1, c0 * m0
        k0, k1 = k0 + bump0, k1 + bump1
    return c0, c1, c2, c3


def philox(seed: Any, c0: Any, c1: Any, c2: Any, c3: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> Four:
    seed = to_tensor(seed)
    if not seed.dtype.is_int():
        raise CompilationError(f"a seed must be an integer, not {seed.dtype}")
    word = get_int_dtype(_width(to_tensor(c0)), signed=False)
    seed = seed.to(uint64)
    k0, k1 = (seed.to(uint32), (seed >> 32).to(uint32)) if word == uint32 else (seed, to_tensor(0).to(uint64))
    c0, c1, c2, c3 = (reinterpret(to_tensor(each), word) for each in (c0, c1, c2, c3))
    return philox_impl(c0, c1, c2, c3, k0, k1, n_rounds)


def randint4x(seed: Any, offset: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> Four:
    offset = to_tensor(offset)
    zero = to_tensor(0).to(uint32).broadcast_to(offset.shape)
    high = (offset >> 32).to(uint32) if offset.dtype.primitive_bitwidth > 32 else zero
    return philox(seed, offset.to(uint32), high, zero, zero, n_rounds)


def randint(seed: Any, offset: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> tensor:
    return randint4x(seed, offset, n_rounds)[0]


def uint_to_uniform_float(x: tensor) -> tensor:
    """From 0 up to, but not including, 1."""
    signed = reinterpret(x, get_int_dtype(_width(x), signed=True))
    return where(signed < 0, ~signed, signed) * _UNIT[_width(x)]


def rand(seed: Any, offset: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> tensor:
    return uint_to_uniform_float(randint(seed, offset, n_rounds))


def rand4x(seed: Any, offsets: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> Four:
    return tuple(map(uint_to_uniform_float, randint4x(seed, offsets, n_rounds)))


def pair_uniform_to_normal(u1: tensor, u2: tensor) -> tuple[tensor, tensor]:
    """The Box-Muller transform."""
    radius, angle = math.sqrt(-2.0 * math.log(maximum(u1, 1e-7))), u2 * 6.283185307179586
    return radius * fast_cosf(angle), radius * fast_sinf(angle)


def randn4x(seed: Any, offset: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> Four:
    u1, u2, u3, u4 = rand4x(seed, offset, n_rounds)
    return pair_uniform_to_normal(u1, u2) + pair_uniform_to_normal(u3, u4)


def randn(seed: Any, offset: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> tensor:
    return randn4x(seed, offset, n_rounds)[0]


watch_module(__name__)
