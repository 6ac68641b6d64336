"""Composable Kernel's tile distributions."""

import random
from itertools import product

import pytest

from wavetile.layout import Layout, Mfma, TileDistribution, tensor_view

from . import random_layouts

BLOCKS = TileDistribution(
    [], [[1, 1, 2, 2], [1, 1, 2, 2]], [[1, 2], [1, 2]], [[1, 1], [2, 2]], [1, 1, 2, 2], [0, 3, 0, 3]
)
ODD = TileDistribution([2], [[3, 5], [2, 3]], [[0, 1], [2, 1]], [[0, 0], [0, 1]], [2], [1])


def test_counts_and_spans_are_those_of_composable_kernel():
    assert (BLOCKS.ndim_x, BLOCKS.ndim_y, BLOCKS.ndim_p, BLOCKS.ndim_r) == (2, 4, 2, 0)
    assert BLOCKS.spans == ((1, 2), (1, 2))
    for lane, d in product(range(4), range(4)):
        expected = 2 * (lane // 2) + d // 2, 2 * (lane % 2) + d % 2
        assert BLOCKS.element((0, lane), (0, d // 2, 0, d % 2)) == expected


def test_the_summary_leaves_out_dimensions_of_length_one():
    assert BLOCKS.summary()._asdict() == {
        "ndim_x": 2,
        "ndim_y": 2,
        "ndim_p": 1,
        "ndim_r": 0,
        "spans": ((4,), (4,)),
    }


def test_owners_invert_element_for_lengths_that_are_not_powers_of_two():
    assert (ODD.shape, ODD.p_lengths, ODD.y_lengths) == ((15, 6), (6, 10), (3,))
    assert ODD.element((4, 7), (2,)) == (1 * 5 + 2, 1 * 3 + 2)
    found = {}
    for p, y in product(product(range(6), range(10)), product(range(3))):
        found.setdefault(ODD.element(p, y), []).append((p, y))
    assert found == {x: ODD.owners(x) for x in product(range(15), range(6))}
    assert tensor_view(ODD).startswith("[[ T0:0|T30:0,  T0:1|T30:1,  T0:2|T30:2,  T5:0|T35:0,")


def test_a_pasted_encoding_equals_the_same_layout_in_tritons_terms():
    pasted = """\ufeff// One wave's 32x32 accumulator, see tile_distribution_encoding<...>\r
    static constexpr index_t kCMLane = 2;\r
    using CWarpDstrEncoding = ck_tile::tile_distribution_encoding<
        sequence<>,\ttuple<sequence<4, kCMLane, 4>, /* N */ ck_tile::sequence<32>>,
        tuple<sequence<1, 2>>, tuple<sequence<1, 0>>, sequence<1, 1>, sequence<0, 2>>{};"""
    assert TileDistribution.parse(pasted).to_layout() is Mfma(3, (1, 1), (32, 32, 8)).layout((32, 32))


def test_layouts_survive_the_trip_through_a_distribution_and_its_text():
    rng = random.Random(0)
    for _ in range(100):
        shape, _, encoding = random_layouts.pair(rng, most_bits=9)
        layout = encoding.layout(shape).compact()
        distribution = TileDistribution.parse(str(TileDistribution.from_layout(layout)))
        assert distribution.to_layout() is layout
    assert tensor_view(distribution) == tensor_view(layout)


@pytest.mark.parametrize(
    ("attempt", "reason"),
    [
        (ODD.to_layout, "powers of two"),
        (lambda: TileDistribution.from_layout(Layout((4,), (3,), (1,))), "XORs"),
        (lambda: TileDistribution([], [[2, 2]], [[1]], [[0]], [1], [0]), "used 2 times"),
        (lambda: TileDistribution([], [[2, 2]], [[1]], [[0]], [], []), "no P and no Y"),
        (lambda: TileDistribution([], [[2]], [[2]], [[0]], [1], [0]), "names no factor"),
        (lambda: TileDistribution([2], [[2]], [[1]], [[0]], [0], [0]), "cannot be an R"),
        (lambda: TileDistribution([], [2], [], [], [1], [0]), "h_lengths must be"),
        (lambda: TileDistribution.parse("tile_distribution_encoding<sequence<M>>"), "found 'M'"),
        (lambda: TileDistribution.parse("tile_distribution_encoding<sequence<>>"), "6 parameters"),
        (lambda: TileDistribution.parse("tile_distribution_encoding<sequence<>"), "not closed"),
        (lambda: ODD.element((6, 0), (0,)), "outside"),
        (lambda: ODD.owners((0,)), "outside"),
    ],
)
def test_mistakes_are_explained(attempt, reason):
    with pytest.raises(ValueError, match=reason):
        attempt()
