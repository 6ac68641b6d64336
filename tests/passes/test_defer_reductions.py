import numpy as np
import pytest

import wavetile
import wavetile.language as tl
from wavetile import ir
from wavetile.ir.dialects import scf, tt


@wavetile.jit
def fold(src, dst, steps, KIND: tl.constexpr):
    rows = tl.arange(0, 2)
    total = tl.load(dst + rows)
    for step in range(steps):
        x = tl.load(src + step * 4096 + rows[:, None] * 2048 + tl.arange(0, 2048)[None, :])
        if KIND == "max":
            total = tl.maximum(total, tl.max(x, 1))
        elif KIND == "faded":
            total = total * (rows + 0.5) + tl.sum(x, 1)
        elif KIND == "watched":
            total += tl.sum(tl.minimum(x, total[:, None]), 1)
        else:
            total += tl.sum(x, 1)
    tl.store(dst + rows, total)


STEPS = {
    "sum": lambda total, x: total + x.sum(1),
    "max": lambda total, x: np.maximum(total, x.max(1)),
    "faded": lambda total, x: total * [0.5, 1.5] + x.sum(1),
    "watched": lambda total, x: total + np.minimum(x, total[:, None]).sum(1),
}


@pytest.mark.parametrize("kind", STEPS)
def test_threads_meet_in_the_loop_only_if_it_looks_at_the_total(kind):
    src = np.random.default_rng(0).integers(-3, 9, (3, 2, 2048)).astype(np.float32)
    for steps in (0, 3):
        expected = np.array([2, 100], np.float32)
        kernel = fold[(1,)](src, total := expected.copy(), steps, kind)
        for x in src[:steps]:
            expected = STEPS[kind](expected, x)
        np.testing.assert_array_equal(total, expected)
    loops = [op for op in ir.parse(kernel.asm["ttgir"]).walk() if isinstance(op, scf.For)]
    reductions = [op for loop in loops for op in loop.walk() if isinstance(op, tt.Reduce)]
    layouts = [(op.srcs[0].type.layout, op.axis) for op in reductions]
    meet = any(basis & layout.axis_mask(axis) for layout, axis in layouts for basis in layout.thread)
    assert reductions
    assert meet == (kind == "watched")


@wavetile.jit
def sum_from(src, dst, steps, START: tl.constexpr):
    total = START
    for step in range(steps):
        total += tl.sum(tl.load(src + step * 256 + tl.arange(0, 256)), 0)
    tl.store(dst, total)


@pytest.mark.parametrize("start", [0.0, -0.0])
def test_a_sum_of_nothing_keeps_the_sign_of_its_zero(start):
    for steps in (0, 2):
        sum_from[(1,)](np.full(512, -0.0, np.float32), total := np.ones(1, np.float32), steps, start)
        assert total.tobytes() == np.float32(start).tobytes()
