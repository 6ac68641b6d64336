"""A quick batch of random kernels, every kernel that has ever failed, and proof that the fuzzer can fail."""

from pathlib import Path

import pytest

from tools.fuzz import arithmetic
from tools.fuzz.cases import Case
from tools.fuzz.check import check, evaluate, optional_passes
from tools.fuzz.generate import generate
from tools.fuzz.model import Undefined
from tools.fuzz.planted import BUGS
from tools.fuzz.shrink import shrink

HERE = Path(__file__).parent


def saved(path):
    return Case.from_text(path.read_text())


@pytest.mark.parametrize("seed", range(12))
def test_a_random_kernel(seed):
    target = ("gfx942", "gfx950", "sm_90", "gfx942", "gfx950", "sm_80")[seed % 6]
    assert check(generate(seed, target, optional_passes(target))) is None


@pytest.mark.parametrize(("seed", "target"), list(enumerate(["gfx942", "gfx950", "sm_90"] * 2)))
def test_random_arithmetic(seed, target):
    assert check(arithmetic.generate(seed, target)) is None


@pytest.mark.parametrize("path", sorted(HERE.glob("*/*.txt")), ids=lambda path: path.stem)
def test_a_saved_kernel(path):
    assert check(saved(path)) is None


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug):
    with BUGS[bug]():
        assert check(saved(HERE / "planted" / f"{bug}.txt")) is not None


def test_shrinking_leaves_the_culprit():
    culprit = "tl.atomic_add(y_int32, 1 + tl.program_id(0))\n"
    case = Case(
        f"v1 = tl.load(x_int32 + tl.arange(0, 4))\nif tl.program_id(0) < 2:\n    {culprit}", programs=2
    )
    with BUGS["forgotten_copies"]():
        assert shrink(case, check(case)).body.count("\n") == 1


@pytest.mark.parametrize(
    "body",
    [
        "tl.store(y_int32 + tl.arange(0, 4) // 2, tl.arange(0, 4))",
        "tl.store(y_int32, tl.program_id(0))",
        "tl.arange(0, 4) // tl.arange(0, 4)",
        "tl.full((4,), 0.1, tl.float32) * 3",
        "tl.load(x_int32 + tl.arange(0, 4) * 65536)",
    ],
)
def test_the_model_refuses_a_kernel_with_no_single_answer(body):
    with pytest.raises(Undefined):
        evaluate(Case(body, programs=2))
