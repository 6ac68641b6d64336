"""Inductor's templates, and the options that change the code it writes. These need a GPU.

Under `max-autotune` every candidate is held to the first one's result, whether it is chosen or not.
"""

import pytest
import torch
import torch.nn.functional as F
from torch._inductor import select_algorithm
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from benchmarks.inductor.outcomes import DEVICE, assert_near, outcome

pytestmark = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
FP8 = torch.float8_e4m3fn
TUNED = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON", "max_autotune_conv_backends": "TRITON"}
TUNED |= {"triton.num_decompose_k_splits": 0}  # Inductor's check cannot see such a candidate's result
TMA = {"triton.enable_persistent_tma_matmul": True}


def randn(*shape, dtype=torch.bfloat16, grad=False):
    return torch.randn(*shape, device=DEVICE).to(dtype).requires_grad_(grad)


def bytes_(*shape):
    return torch.randint(-128, 128, shape, device=DEVICE, dtype=torch.int8)


def scales(*shape):
    return torch.rand(shape, device=DEVICE) + 0.5


def scaled_mm(a, b, of_a, of_b):
    return torch._scaled_mm(a, b, of_a, of_b, out_dtype=torch.bfloat16)


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def ends(*values):
    return torch.tensor(values, device=DEVICE, dtype=torch.int32)


PRODUCTS = {
    "mm": (torch.mm, lambda: (randn(1024, 512), randn(512, 768))),
    "mm_odd": (torch.mm, lambda: (randn(333, 517), randn(517, 259))),
    "mm_transposed": (torch.mm, lambda: (randn(520, 328).T, randn(264, 520).T)),
    "mm_fp32": (torch.mm, lambda: (randn(200, 100, dtype=torch.float), randn(100, 300, dtype=torch.float))),
    "mm_one_row": (torch.mm, lambda: (randn(1, 1024), randn(2048, 1024).T)),
    "mm_deep": (torch.mm, lambda: (randn(32, 8192), randn(8192, 48))),
    "linear_gelu": (
        lambda *all: F.gelu(F.linear(*all)),
        lambda: (randn(500, 256), randn(384, 256), randn(384)),
    ),
    "int8_weights": (
        lambda a, b, by: a @ b.to(a.dtype) * by,
        lambda: (randn(48, 512), bytes_(512, 640), randn(640)),
    ),
    "two_products": (
        lambda a, b, c, d: a @ b + c @ d,
        lambda: (randn(256, 96), randn(96, 200), randn(256, 96), randn(96, 200)),
    ),
    "bmm": (torch.bmm, lambda: (randn(7, 197, 64), randn(7, 197, 64).mT)),
    "baddbmm": (torch.baddbmm, lambda: (randn(3, 1, 160), randn(3, 128, 72), randn(3, 72, 160))),
    "int_mm": (torch._int_mm, lambda: (bytes_(200, 256), bytes_(384, 256).T)),
    "fp8": (
        scaled_mm,
        lambda: (randn(300, 512, dtype=FP8), randn(256, 512, dtype=FP8).T, scales(), scales()),
    ),
    "fp8_by_rows": (
        scaled_mm,
        lambda: (randn(304, 512, dtype=FP8), randn(256, 512, dtype=FP8).T, scales(304, 1), scales(1, 256)),
    ),
    "grouped": (torch._grouped_mm, lambda: (randn(400, 256), randn(3, 192, 256).mT, ends(48, 256, 400))),
    "conv": (lambda x, w: F.conv2d(x, w, padding=1), lambda: (randn(4, 32, 30, 30), randn(48, 32, 3, 3))),
    "conv_stem": (
        lambda x, w: F.conv2d(x, w, None, 2, 3),
        lambda: (channels_last(randn(2, 3, 63, 63)), randn(64, 3, 7, 7)),
    ),
    "conv_groups": (
        lambda x, w: F.conv2d(x, w, groups=4),
        lambda: (channels_last(randn(2, 64, 17, 17)), randn(96, 16, 3, 3)),
    ),
    "conv3d": (F.conv3d, lambda: (randn(2, 16, 9, 10, 11), randn(24, 16, 3, 3, 3))),
}
WITH_OPTIONS = {
    "tma": (TMA, ["mm", "mm_transposed", "linear_gelu", "fp8_by_rows"]),
    "tma_store": (TMA | {"triton.enable_template_tma_store": True}, ["mm", "linear_gelu"]),
    "native": ({"triton.native_matmul": True}, ["mm_odd", "linear_gelu", "bmm"]),
}


@pytest.fixture
def every_candidate(monkeypatch):
    monkeypatch.setattr(select_algorithm, "VERIFY", {"rtol": 0.05, "atol": 0.5})


@pytest.mark.parametrize(
    ("name", "options"),
    [pytest.param(name, {}, id=name) for name in PRODUCTS]
    + [
        pytest.param(name, options, id=f"{name}-{label}")
        for label, (options, names) in WITH_OPTIONS.items()
        for name in names
    ],
)
def test_product(name, options, every_candidate):
    function, make = PRODUCTS[name]
    inputs = make()
    compiled = torch.compile(function, options=TUNED | options)
    assert_near(outcome(compiled, *inputs), outcome(function, *inputs), 1e-2)


def causal(b, h, i, j):
    return i >= j


def documents(b, h, i, j):
    return (i + 7 * b) // 150 == (j + 7 * b) // 150


def alibi(score, b, h, i, j):
    return score - (i - j).abs() * torch.exp2(-(h + 1.0))


# Queries, keys, their heads, the sizes of a key and a value, the type, the mask and the score.
ATTENTIONS = {
    "plain": (512, 512, 4, 4, 128, 128, torch.bfloat16, None, None),
    "grouped": (700, 700, 8, 2, 64, 64, torch.float16, causal, alibi),
    "documents": (391, 391, 2, 2, 96, 96, torch.bfloat16, documents, None),
    "wide": (300, 515, 2, 1, 256, 256, torch.bfloat16, None, alibi),
    "narrow_values": (256, 256, 2, 2, 192, 128, torch.bfloat16, causal, None),
    "fp32": (200, 200, 2, 2, 32, 32, torch.float32, causal, None),
    "fp32_wide": (200, 300, 2, 2, 128, 128, torch.float32, causal, None),
    "learned_bias": (260, 260, 2, 2, 64, 64, torch.bfloat16, causal, "bias"),
    "decode": (1, 3001, 8, 2, 128, 128, torch.bfloat16, None, alibi),
    "decode_several": (5, 1024, 4, 4, 64, 64, torch.float16, documents, None),
}


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, "default") for name in ATTENTIONS]
    + [(name, "max-autotune-no-cudagraphs") for name in ("grouped", "decode")],
)
def test_flex_attention(name, mode):
    queries, keys, heads, key_heads, size, value_size, dtype, mask, score = ATTENTIONS[name]
    shapes = [(heads, queries, size), (key_heads, keys, size), (key_heads, keys, value_size), (2 * keys,)]
    inputs = [randn(2, *shape, dtype=dtype, grad=queries > 16) for shape in shapes]
    blocks = mask and create_block_mask(mask, 2, None, queries, keys, DEVICE)

    def attend(q, k, v, bias):
        def biased(score, b, h, i, j):
            return score + bias[b, i - j + keys]

        return flex_attention(q, k, v, biased if score == "bias" else score, blocks, enable_gqa=True)

    assert_near(outcome(torch.compile(attend, mode=mode), *inputs), outcome(attend, *inputs), 2e-2)


def many_kinds(x, weight, long, at):
    normed = F.layer_norm(x, weight.shape, weight)
    return (
        normed.softmax(-1),
        (normed.transpose(0, 2) * 2).contiguous(),
        normed[:, 1:, :-3].amax(1),
        torch.var_mean(x, (0, 1)),
        x.cumsum(1),
        long[:-5].argmax(),
        long[5:].logsumexp(0),
        x[at].tanh(),
    )


OPTIONS = [
    "triton.use_block_ptr",
    "triton.use_block_ptr triton.prefer_nd_tiling triton.tile_reductions",
    "triton.use_tensor_descriptor assume_aligned_inputs",
    "triton.cooperative_reductions",
    "triton.multi_kernel",
    "triton.enable_pdl",
    "triton.mix_order_reduction triton.mix_order_reduction_non_strict_mode",
    "combo_kernels",
    "combo_kernels benchmark_combo_kernel",
    "benchmark_fusion",
    "coordinate_descent_tuning max_autotune_pointwise",
    "emulate_precision_casts",
    "deterministic",
    "nan_asserts",
]


@pytest.mark.parametrize("names", OPTIONS)
def test_option(names):
    x, weight = (randn(*shape, dtype=torch.float, grad=True) for shape in [(24, 200, 776), (776,)])
    inputs = x, weight, randn(1_000_003, dtype=torch.float), ends(3, 3, 20, 0).long()
    with torch._inductor.config.patch(dict.fromkeys(names.split(), True)):
        assert_near(outcome(torch.compile(many_kinds), *inputs), outcome(many_kinds, *inputs), 1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64], ids=str)
def test_a_scan_across_blocks(dtype):
    x = (9 * randn(1_000_003, dtype=torch.float)).round().to(dtype)
    assert torch.equal(torch.compile(torch.cumsum)(x, 0), x.cumsum(0))


@pytest.mark.parametrize("name", ["Adam", "AdamW", "Adagrad", "RMSprop", "NAdam", "SGD"])
def test_optimizer(name):
    results = []
    for prepare in (torch.compile, lambda step: step):
        torch.manual_seed(0)
        weights = [randn(size, dtype=torch.float, grad=True) for size in (1, 77, 4096, 100_003)]
        step = prepare(getattr(torch.optim, name)(weights, lr=0.1, weight_decay=0.1, foreach=True).step)
        for _ in range(2):
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            step()
        results.append(weights)
    assert_near(*results, 1e-4)
