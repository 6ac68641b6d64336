"""The algebra and the layouts built on it, against enumeration."""

import pickle
import random
from itertools import product

import pytest

from wavetile.layout import (
    Blocked,
    DotOperand,
    Layout,
    Linear,
    Mfma,
    NvmmaShared,
    PaddedShared,
    SharedLinear,
    Slice,
    SwizzledShared,
    apply,
    gf2,
    span,
)

from . import random_layouts


def test_algebra_agrees_with_enumeration():
    rng = random.Random(0)
    for _ in range(200):
        first = [rng.randrange(32) for _ in range(rng.randrange(6))]
        image = span(first)
        assert image == [apply(first, x) for x in range(len(image))]
        assert 1 << gf2.rank(first) == len(set(image))
        assert [gf2.solve(first, v) for v in range(32)] == [
            image.index(v) if v in image else None for v in range(32)
        ]
        assert sorted(span(gf2.kernel(first))) == [x for x, v in enumerate(image) if v == 0]
        assert set(span(first + gf2.complete(first, 5))) == set(range(32))


def cases(count=60):
    rng = random.Random(1)
    for _ in range(count):
        shape, _, encoding = random_layouts.pair(rng, lanes=32, warps=2, most_bits=8, mixed=True)
        yield rng, encoding.layout(shape).compact()


def held(layout):
    return [[layout.coordinates(t ^ r) for r in span(layout.reg)] for t in span(layout.thread)]


def test_slicing_and_permuting_move_every_element_as_numpy_would():
    for rng, layout in cases():
        axis, order = rng.randrange(layout.rank), random_layouts.order(rng, layout.rank)
        before = held(layout)
        assert held(layout.permuted(order)) == [[tuple(x[i] for i in order) for x in xs] for xs in before]
        assert [*map(set, held(layout.sliced(axis)))] == [
            {x[:axis] + x[axis + 1 :] for x in xs} for xs in before
        ]


def test_threads_outside_the_copy_mask_hold_each_element_once():
    for _, layout in cases():
        firsts = [xs for thread, xs in enumerate(held(layout)) if not thread & layout.copy_mask()]
        assert sorted(x for xs in firsts for x in xs) == list(product(*map(range, layout.shape)))


def test_contiguous_runs_are_in_the_same_registers_of_every_thread():
    for _, layout in cases():
        run = layout.contiguous(-1)
        for start in span(layout.thread):
            assert all(start ^ i == start + i for i in range(run))
        assert set(range(run)) <= set(span(layout.reg))
    assert Mfma(3, (1, 1), (32, 32, 8), True).layout((32, 32)).contiguous(1) == 4


def test_layouts_are_interned_even_through_pickle():
    layout = Blocked((1, 4), (4, 8), (2, 1), (1, 0)).layout((16, 32))
    assert (
        layout
        is Layout([16, 32], [1, 2, 256], [4, 8, 16, 32, 64], [128])
        is pickle.loads(pickle.dumps(layout))
    )
    assert Linear.of(layout).layout((16, 32)) is layout


@pytest.mark.parametrize("swizzle", [32, 64, 128])
@pytest.mark.parametrize("bits", [8, 16, 32])
def test_wgmma_layout_xors_address_bits_as_the_ptx_manual_says(swizzle, bits):
    size, rows, columns = bits // 8, 16, 256
    layout = NvmmaShared(swizzle, False, bits).layout((rows, columns))
    for row, column in product(range(rows), range(0, columns, 3)):
        strip, byte = divmod(column * size, swizzle)
        plain = (strip * rows + row) * swizzle + byte
        assert layout.offset(row * columns + column) * size == plain ^ (plain >> 7) % (swizzle // 16) << 4
    assert NvmmaShared(swizzle, True, bits).layout((columns, rows)) is layout.permuted((1, 0))


def test_shared_layouts_survive_the_trip_through_their_bases():
    swizzled = SwizzledShared(2, 1, 4, (0, 1)).layout((3, 8, 16))
    assert SharedLinear.of(swizzled).layout((8, 16)) is swizzled
    padded = PaddedShared.ordered(((8, 2),), (0, 1), (8, 16))
    assert PaddedShared.of(padded.layout((8, 16))) == padded
    assert padded.order == (0, 1)


@pytest.mark.parametrize(
    ("encoding", "shape", "reason"),
    [
        (Blocked((3,), (32,), (1,), (0,)), (8,), "sizePerThread must be a power of two"),
        (Blocked((1,), (32,), (1,), (1,)), (8,), "permutation"),
        (Blocked((1,), (32,), (1,), (0,)), (8, 8), "rank 1 does not fit"),
        (Blocked((1,), (32,), (1,), (0,)), (12,), "powers of two"),
        (Slice(2, Mfma(3, (1, 1), (16, 16))), (8,), "less than the parent rank"),
        (DotOperand(0, Mfma(3, (1, 1), (16, 16))), (8, 8), "kWidth"),
        (Linear(((2,),), (), ()), (4,), "surjective"),
        (NvmmaShared(128, False, 16), (8, 32), "needs 8 rows of 64"),
        (SharedLinear(((1,), (2,))), (8,), "covers a tile"),
    ],
)
def test_mistakes_are_explained(encoding, shape, reason):
    with pytest.raises(ValueError, match=reason):
        encoding.layout(shape)
