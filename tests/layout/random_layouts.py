"""Seeded random encodings and layouts, for the tests of everything that handles them."""

import random

from wavetile.layout import Blocked, DotOperand, Layout, Linear, Mfma, NvidiaMma, Slice, gf2


def split(rng: random.Random, total: int, rank: int) -> tuple[int, ...]:
    """`rank` powers of two whose product is `total`."""
    factors = [1] * rank
    for _ in range(gf2.log2(total)):
        factors[rng.randrange(rank)] *= 2
    return tuple(factors)


def order(rng, rank):
    return tuple(rng.sample(range(rank), rank))


def blocked(rng, rank, lanes=64, warps=4):
    size = split(rng, 1 << rng.randrange(6), rank)
    return Blocked(size, split(rng, lanes, rank), split(rng, warps, rank), order(rng, rank))


def matrix(rng, rank, lanes=64, warps=4):
    if lanes == 32:
        if rank == 2 and warps >= 4 and rng.random() < 0.5:
            rows, columns = split(rng, warps // 4, 2)
            return NvidiaMma(3, 0, (4 * rows, columns), (16, 8 << rng.randrange(5), 16))
        return NvidiaMma(2, 0, split(rng, warps, rank), (1, 16, 8)[-rank:])
    shape = rng.choice([(32, 32, 8), (16, 16, 16)])
    tiles = (1, *split(rng, rng.choice([1, 1, 2, 4]), 2))[-rank:]
    return Mfma(3, split(rng, warps, rank), shape, rng.random() < 0.5, tiles)


def operand(rng, rank, lanes=64, warps=4):
    parent = matrix(rng, rank, lanes, warps)
    only_a = isinstance(parent, NvidiaMma) and parent.version_major == 3
    return DotOperand(0 if only_a else rng.randrange(2), parent, rng.choice([1, 2, 4, 8]))


def encoding(rng, rank, lanes=64, warps=4):
    """Any of Triton's named encodings."""
    makers = [blocked, matrix, operand] if rank in (2, 3) else [blocked]
    if rank < 3 and rng.random() < 0.3:
        return Slice(rng.randrange(rank + 1), encoding(rng, rank + 1, lanes, warps))
    return rng.choice(makers)(rng, rank, lanes, warps)


def scrambled(rng, layout: Layout, *, within_warp=False, mixed=False) -> Layout:
    """The same bases dealt out anew; `mixed` also XORs some together."""
    moving = [*layout.reg, *layout.lane, *(() if within_warp else layout.warp)]
    for _ in range(rng.choice([1, 2, 20])):
        i, j = rng.sample(range(len(moving)), 2)
        moving[i], moving[j] = moving[j], moving[i] ^ (moving[j] if mixed and rng.random() < 0.3 else 0)
    lanes_end = len(layout.reg) + len(layout.lane)
    warp = layout.warp if within_warp else moving[lanes_end:]
    return Layout(
        layout.shape, moving[: len(layout.reg)], moving[len(layout.reg) : lanes_end], warp
    ).compact()


def pair(rng, lanes=64, warps=4, most_bits=12, mixed=False):
    """A shape and two encodings of it, a good share of them close enough for shuffles."""
    rank = rng.choice([1, 2, 2, 2, 3])
    shape = split(rng, 1 << rng.randint(3, most_bits), rank)
    src = encoding(rng, rank, lanes, warps)
    if rng.random() < 0.5:
        return shape, src, encoding(rng, rank, lanes, warps)
    dst = scrambled(rng, src.layout(shape), within_warp=rng.random() < 0.7, mixed=mixed)
    return shape, src, Linear.of(dst)
