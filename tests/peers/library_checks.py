"""Liger-Kernel and FLA, as published, against plain PyTorch. `test_libraries.py` runs this file."""

import importlib
from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def liger(module, function):
    return getattr(importlib.import_module(f"liger_kernel.ops.{module}"), f"Liger{function}Function").apply


def check(ours, reference, *shapes, tolerance=1e-4):
    """Compare the results, and the gradients of all inputs."""
    torch.manual_seed(0)
    inputs = [torch.randn(shape, device=DEVICE) for shape in shapes]
    found = []
    for function in (ours, reference):
        leaves = [each.clone().requires_grad_() for each in inputs]
        results = function(*(leaf.clone() for leaf in leaves))  # some kernels work in place
        results = [each for each in results if each is not None] if isinstance(results, tuple) else [results]
        kept = [each.detach().clone() for each in results]
        torch.manual_seed(1)
        torch.autograd.backward(results, [torch.randn(each.shape, device=DEVICE) for each in results])
        found.append(kept + [leaf.grad for leaf in leaves])
    torch.testing.assert_close(*found, atol=tolerance, rtol=tolerance)


X, W = (2, 5, 96), (96,)
TARGET = torch.tensor([3, -100, 77, 0, 95, 12], device=DEVICE)
TEACHER = torch.linspace(-2, 2, 6 * 96, device=DEVICE).view(6, 96).sin().softmax(-1)
ANGLE = torch.linspace(0, 3, 5 * 8, device=DEVICE).view(1, 5, 8).repeat(1, 1, 2)


def rotated(x):
    low, high = x.chunk(2, -1)
    return x * ANGLE.cos() + torch.cat((-high, low), -1) * ANGLE.sin()


def jensen_shannon(log_q):
    middle = ((TEACHER + log_q.exp()) / 2).log()
    return (TEACHER * (TEACHER.log() - middle) + log_q.exp() * (log_q - middle)).sum() / 12


def sparsemax(x):
    ordered = x.sort(-1, descending=True).values
    thresholds = (ordered.cumsum(-1) - 1) / torch.arange(1, x.shape[-1] + 1, device=DEVICE)
    return (x - thresholds.max(-1, keepdim=True).values).relu()


def poly_norm(x, weight, bias):
    return (
        sum(w * F.rms_norm(x**power, W, eps=1e-6) for w, power in zip(weight, (3, 2, 1), strict=True)) + bias
    )


LIGER = {
    "rms_norm": (
        lambda x, w: liger("rms_norm", "RMSNorm")(x, w, 1e-6),
        lambda x, w: F.rms_norm(x, W, w, 1e-6),
        X,
        W,
    ),
    "fused_add_rms_norm": (
        lambda x, r, w: liger("fused_add_rms_norm", "FusedAddRMSNorm")(x, r, w, 1e-6),
        lambda x, r, w: (F.rms_norm(x + r, W, w, 1e-6), x + r),
        *(X, X, W),
    ),
    "layer_norm": (
        lambda x, w, b: liger("layer_norm", "LayerNorm")(x, w, b, 1e-5),
        lambda x, w, b: F.layer_norm(x, W, w, b),
        *(X, W, W),
    ),
    "group_norm": (
        lambda x, w, b: liger("group_norm", "GroupNorm")(x, w, b, 6, 3, 1e-5),
        lambda x, w, b: F.group_norm(x, 3, w, b),
        *((2, 6, 40), (6,), (6,)),
    ),
    "poly_norm": (lambda x, w, b: liger("poly_norm", "PolyNorm")(x, w, b, 1e-6), poly_norm, X, (3,), ()),
    "dyt": (
        lambda *args: liger("dyt", "DyT")(*args),
        lambda x, a, g, b: (a * x).tanh() * g + b,
        X,
        (1,),
        W,
        W,
    ),
    "swiglu": (lambda a, b: liger("swiglu", "SiLUMul")(a, b), lambda a, b: F.silu(a) * b, X, X),
    "geglu": (
        lambda a, b: liger("geglu", "GELUMul")(a, b),
        lambda a, b: F.gelu(a, approximate="tanh") * b,
        X,
        X,
    ),
    "relu_squared": (lambda x: liger("relu_squared", "ReLUSquared")(x), lambda x: x.relu() ** 2, X),
    "softmax": (lambda x: liger("softmax", "Softmax")(x), lambda x: x.softmax(-1), X),
    "sparsemax": (lambda x: liger("sparsemax", "Sparsemax")(x, -1), sparsemax, X),
    "rope": (
        lambda q, k: liger("rope", "Rope")(q, k, ANGLE.cos(), ANGLE.sin()),
        lambda q, k: (rotated(q), rotated(k)),
        *((2, 4, 5, 16), (2, 2, 5, 16)),
    ),
    "cross_entropy": (
        lambda x: liger("cross_entropy", "CrossEntropy")(x, TARGET, None, -100, 0.0, 0.1),
        lambda x: F.cross_entropy(x, TARGET, label_smoothing=0.1),
        (6, 96),
    ),
    "fused_linear_cross_entropy": (
        lambda x, w: liger("fused_linear_cross_entropy", "FusedLinearCrossEntropy")(x, w, TARGET),
        lambda x, w: F.cross_entropy(x @ w.T, TARGET),
        *((6, 32), (96, 32)),
    ),
    "kl_div": (
        lambda x: liger("kl_div", "KLDivLoss")(x.log_softmax(-1), TEACHER),
        lambda x: F.kl_div(x.log_softmax(-1), TEACHER, reduction="batchmean"),
        (6, 96),
    ),
    "jsd": (
        lambda x: liger("jsd", "JSD")(x.log_softmax(-1), TEACHER.log()),
        lambda x: jensen_shannon(x.log_softmax(-1)),
        (6, 96),
    ),
    "tvd": (
        lambda x: liger("tvd", "TVDLoss")(x.softmax(-1), TEACHER),
        lambda x: (x.softmax(-1) - TEACHER).abs().sum() / 12,
        (6, 96),
    ),
    "embedding": (
        lambda table: liger("experimental.embedding", "Embedding")(table, TARGET.abs()),
        lambda table: table[TARGET.abs()],
        (128, 48),
    ),
}


@pytest.mark.parametrize("name", LIGER)
def test_liger(name, monkeypatch):
    if name == "dyt" and DEVICE == "cpu":  # its backward pass insists on a GPU, only to count its units
        monkeypatch.setattr("liger_kernel.ops.dyt.infer_device", lambda: "cuda")
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: Mock(multi_processor_count=4))
    check(*LIGER[name])


def gated_linear_attention(q, k, v, gate):
    state, outputs = 0, []
    for t in range(q.shape[1]):
        state = state * F.logsigmoid(gate[:, t, ..., None]).exp() + k[:, t, ..., None] * v[:, t, :, None]
        outputs.append((q[:, t, ..., None] * state).sum(-2) * q.shape[-1] ** -0.5)
    return torch.stack(outputs, 1)


@pytest.mark.parametrize(("name", "tolerance"), [("fused_recurrent_gla", 1e-4), ("chunk_gla", 5e-2)])
def test_fla(name, tolerance):
    """The chunked form multiplies in tf32."""
    function = getattr(importlib.import_module("fla.ops.gla"), name)

    def ours(q, k, v, gate):
        return function(q, k, v, F.logsigmoid(gate))[0]

    check(ours, gated_linear_attention, *[(1, 80, 2, 32)] * 4, tolerance=tolerance)


def test_pytorch_probes_us_and_an_optimiser_steps():
    for module in ("torch._dynamo", "torch._inductor.runtime.triton_heuristics", "torch.utils.flop_counter"):
        importlib.import_module(module)
    weight = torch.nn.Parameter(torch.ones(4, device=DEVICE))
    weight.sum().backward()
    torch.optim.AdamW([weight], lr=0.5, weight_decay=0).step()
    torch.testing.assert_close(weight.detach().cpu(), torch.full((4,), 0.5))
    assert importlib.import_module("triton").jit.__module__.startswith("wavetile")
