"""Dumps of the real Triton, compiled by us and run on the emulator; and our own text, read by Triton."""

import math
import runpy
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import wavetile
from wavetile import ir

from . import dump_triton

WORKLOADS = Path(__file__).parents[3] / "shared" / "workloads"
KERNELS = Path(__file__).with_name("dumped_kernels.py")
SUITE = runpy.run_path(str(WORKLOADS / "suite.py"))
CHOSEN = ("sum", "softmax", "cumsum", "transpose", "matmul", "attention")


def examples():
    """Each kernel's grid, arguments, constants and expected output. The output is the last array."""
    rng = np.random.default_rng(0)
    x, out = rng.standard_normal(256, np.float32), np.zeros(256, np.float32)
    wide, block = x.astype(np.float64), {"BLOCK": 256}
    yield "early_returns", 9, (np.full(9, -1, np.int32), 7), {}, [0, 4, 1, 110, 102, -1, 103, -1, -1]
    maths = np.sin(wide) + np.vectorize(math.erf)(wide) + wide.clip(0, 1) + abs(wide) + np.fmod(wide, 0.75)
    yield "maths", 1, (x, out), block, maths
    truncated = (x.view(np.int32) & -1 << 13).view(np.float32)
    yield "narrow_floats", 1, (x, out), block, x.astype(ml_dtypes.float8_e5m2).astype(np.float32) + truncated
    yield "rearranged", 1, (x, out), block, x.reshape(-1, 2)[::-1].ravel() + np.sort(x) + x.argmax()
    padded = np.pad(x[: 11 * 16].reshape(11, 16), ((0, 5), (0, 0)))
    yield "through_descriptors", 1, (x, out, 11), {"BLOCK": 16}, padded.T.ravel()
    yield "mapped", 1, (x, out), block, np.maximum(wide, wide**2) + 2 * abs(wide - wide**2)
    yield "printing", 1, (x, out), block | {"debug": True}, x

    a, b = (rng.integers(-4, 5, (64, 64)) for _ in range(2))
    square, block = np.zeros((64, 64), np.float32), {"BLOCK": 64}
    yield "product", 1, (a.astype(np.float32), b.astype(np.float32), square), block, a @ b
    codes, scales = rng.integers(0, 16, (64, 64), np.uint8), rng.integers(125, 130, (64, 2), np.uint8)
    scaled = codes.view(ml_dtypes.float4_e2m1fn).astype(float) * np.repeat(2.0 ** (scales - 127.0), 32, 1)
    packed = codes[:, ::2] | codes[:, 1::2] << 4
    yield "scaled_product", 1, (packed, scales, b.astype(np.float16), square), block, scaled @ b


EXAMPLES = {name: rest for name, *rest in examples()}
EVERYTHING = (*CHOSEN, *EXAMPLES)
DUMPED = {
    ("3.5.1", "gfx942"): EVERYTHING,
    ("3.9", "gfx942"): (
        "sum",
        "softmax",
        "matmul",
        "early_returns",
        "maths",
        "through_descriptors",
        "printing",
    ),
    ("3.9", "gfx950"): ("attention", "narrow_floats", "rearranged", "mapped", "scaled_product"),
}


def cases(names):
    found = [(*setting, name) for setting, dumped in DUMPED.items() for name in dumped if name in names]
    return pytest.mark.parametrize(("release", "target", "name"), found)


@cache
def workload(name):
    return SUITE["SMALL"][name]("cpu")


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    """The folder of one release's dumps for one target, written when it is first wanted."""

    def job(name, target, folder):
        if name in EXAMPLES:
            return dump_triton.job(KERNELS, name, *EXAMPLES[name][1:3], target, folder / name)
        work = workload(name)
        return dump_triton.job(
            WORKLOADS / "kernels.py", work.kernel, work.args, work.meta, target, folder / name
        )

    @cache
    def folder_of(release, target):
        folder = tmp_path_factory.mktemp("dumps")
        dump_triton.dump(release, [job(name, target, folder) for name in DUMPED[release, target]])
        return folder

    return folder_of


@pytest.mark.parametrize("stage", ["ttir", "ttgir"])
@cases(CHOSEN)
def test_workload(dumps, release, target, name, stage):
    work = workload(name)
    work.out.fill_(0 if work.accumulates else math.nan)
    kernel = wavetile.compile(dumps(release, target) / f"{name}.{stage}", target=target)
    kernel[work.grid](*dump_triton.run_time_arguments(work.args))
    expected = work.expected()
    assert (work.out.double() - expected).norm() / expected.norm() < SUITE["TOLERANCE"]


@pytest.mark.parametrize("stage", ["ttir", "ttgir"])
@cases(EXAMPLES)
def test_example(dumps, release, target, name, stage, capfd):
    programs, args, _, expected = EXAMPLES[name]
    out = [arg for arg in args if isinstance(arg, np.ndarray)][-1]
    out.fill(-1)
    wavetile.compile(dumps(release, target) / f"{name}.{stage}", target=target)[(programs,)](*args)
    np.testing.assert_allclose(out, expected, rtol=1e-5, atol=1e-5)
    assert capfd.readouterr().out.count(" x: ") == (256 if name == "printing" else 0)


@pytest.mark.parametrize(("release", "target"), DUMPED)
def test_triton_reads_what_we_print(dumps, release, target, tmp_path):
    """Each dump goes through our parser and printer, and Triton must find the same IR in it."""
    files = sorted(dumps(release, target).glob("*ir"))
    copies = [tmp_path / file.name for file in files]
    for file, copy in zip(files, copies, strict=True):
        copy.write_text(ir.to_text(ir.parse(file.read_text())))
    texts = dump_triton.reprint(release, files + copies)
    assert texts[len(files) :] == texts[: len(files)]
