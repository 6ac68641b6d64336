"""What of `torch.compile` takes a real card. Each case gets a process, since PyTorch keeps its Triton."""

import os
import subprocess
import sys

import pytest

START = """
import torch, triton, triton.language as tl
from torch.testing import assert_close
from triton.language.extra.libdevice import tanh
x = torch.randn(256, 512, device="cuda")
"""
GRAPHS_AND_SHAPES = """
def function(x, at):
    return x[at].softmax(1).cumsum(1) + x.abs().lgamma()[at]
at = torch.randint(7, (50,), device="cuda")
replayed, dynamic = torch.compile(function, mode="reduce-overhead"), torch.compile(function, dynamic=True)
for n in range(4):
    assert_close(replayed(x + n, at), function(x + n, at))
layer = torch.nn.Sequential(torch.nn.LayerNorm(512), torch.nn.Linear(512, 64), torch.nn.GELU()).cuda()
trained, gradients = torch.compile(layer, mode="reduce-overhead"), []
for model in (layer, trained, trained, trained):
    layer.zero_grad()
    model(x).square().mean().backward()
    gradients.append(layer[0].weight.grad.clone())
    assert_close(gradients[-1], gradients[0], rtol=1e-3, atol=1e-6)
with torch.cuda.stream(torch.cuda.Stream()):
    for y in (x, x[:9, :37].clone()):
        assert_close(dynamic(y, at), function(y, at))
"""
BAD_INDEX = """
compiled, at = torch.compile(lambda x, at: x[at] + 1), torch.tensor([1, 256], device="cuda")
compiled(x, at - 1)
print(compiled(x, at).cpu())
"""
TEMPLATES = """
options = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON", "test_configs.max_mm_configs": 4}
a, function = x.half(), lambda a: (a @ a.T).relu()
assert_close(torch.compile(function, options=options)(a), function(a), rtol=0.01, atol=0.1)
"""
USERS_KERNELS = """
SCALE: tl.constexpr = tl.constexpr(0.5)
@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 512})], key=["n"])
@triton.jit
def squash(x, n, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tanh(tl.load(x + at, at < n)) * SCALE, at < n)
def launch(x, kernel=squash):
    out, n = torch.empty_like(x), x.numel()
    kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, n, out)
    return out
@torch.library.triton_op("checks::squash", mutates_args=())
def op(x: torch.Tensor) -> torch.Tensor:
    return launch(x, torch.library.wrap_triton(squash))
compiled = torch.compile(lambda x: launch(x + 1) + op(x), fullgraph=True)
assert_close(compiled(x), ((x + 1).tanh() + x.tanh()) / 2)
try:
    torch.compile(lambda x: x + 1, options={"cpp_wrapper": True})(x)
except Exception as error:
    assert "AOTInductor are not supported" in str(error), error
else:
    raise AssertionError("cpp_wrapper was not refused")
"""
CASES = {"graphs": GRAPHS_AND_SHAPES, "templates": TEMPLATES, "users": USERS_KERNELS}


def run(program, folder):
    (script := folder / "program.py").write_text(START + program)
    command = [sys.executable, "-m", "wavetile", "run", script]
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(folder)}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@pytest.mark.parametrize("case", CASES)
def test_a_compiled_function(case, tmp_path):
    result = run(CASES[case], tmp_path)
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr[-3000:]


def test_a_bad_index_gives_no_result_and_is_reported(tmp_path):
    result = run(BAD_INDEX, tmp_path)
    assert "tensor(" not in result.stdout and "index out of bounds" in result.stderr, result.stderr[-3000:]
