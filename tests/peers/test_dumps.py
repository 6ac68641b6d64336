"""Dumps of the real Triton, compiled by us and run on the emulator; and our own text, read by Triton."""

import math
import runpy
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
CHOSEN = ("sum", "softmax", "layer_norm", "cumsum", "transpose", "matmul", "attention")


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
SETTINGS = [("3.5.1", "gfx942"), ("3.9", "gfx942"), ("3.9", "gfx950")]


@pytest.fixture(scope="module", params=SETTINGS, ids="-".join)
def dumps(request, tmp_path_factory):
    (release, target), folder = request.param, tmp_path_factory.mktemp("dumps")
    workloads = {name: SUITE["SMALL"][name]("cpu") for name in CHOSEN}
    jobs = [
        dump_triton.job(WORKLOADS / "kernels.py", each.kernel, each.args, each.meta, target, folder / name)
        for name, each in workloads.items()
    ]
    jobs += [
        dump_triton.job(KERNELS, name, args, meta, target, folder / name)
        for name, (_, args, meta, _) in EXAMPLES.items()
    ]
    dump_triton.dump(release, jobs)
    return folder, target, workloads


@pytest.mark.parametrize("stage", ["ttir", "ttgir"])
@pytest.mark.parametrize("name", CHOSEN)
def test_workload(dumps, name, stage):
    folder, target, workloads = dumps
    workload = workloads[name]
    workload.out.fill_(0 if workload.accumulates else math.nan)
    kernel = wavetile.compile(folder / f"{name}.{stage}", target=target)
    kernel[workload.grid](*dump_triton.run_time_arguments(workload.args))
    expected = workload.expected()
    assert (workload.out.double() - expected).norm() / expected.norm() < SUITE["TOLERANCE"]


@pytest.mark.parametrize("stage", ["ttir", "ttgir"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_example(dumps, name, stage, capfd):
    folder, target, _ = dumps
    programs, args, _, expected = EXAMPLES[name]
    out = [arg for arg in args if isinstance(arg, np.ndarray)][-1]
    out.fill(-1)
    wavetile.compile(folder / f"{name}.{stage}", target=target)[(programs,)](*args)
    np.testing.assert_allclose(out, expected, rtol=1e-5, atol=1e-5)
    assert capfd.readouterr().out.count(" x: ") == (256 if name == "printing" else 0)


def test_triton_reads_what_we_print(dumps, request, tmp_path):
    """Each dump goes through our parser and printer, and Triton must find the same IR in it."""
    files = sorted(dumps[0].glob("*ir"))
    copies = [tmp_path / file.name for file in files]
    for file, copy in zip(files, copies, strict=True):
        copy.write_text(ir.to_text(ir.parse(file.read_text())))
    texts = dump_triton.reprint(request.node.callspec.params["dumps"][0], files + copies)
    assert texts[len(files) :] == texts[: len(files)]
