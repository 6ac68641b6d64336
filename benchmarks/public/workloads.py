"""The workloads. Each builds its inputs and returns Work; only time in compiled kernels is counted."""

import functools
import importlib
import json
import os
import random
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from loading import THIRD, tutorial

DRY = os.environ.get("DRY") == "1"  # no GPU: compile for sm_90, launch nothing
DEV = "cpu" if DRY else "cuda"
BF, F16, F32, F8, I32 = torch.bfloat16, torch.float16, torch.float32, torch.float8_e4m3fn, torch.int32
WORKLOADS = {}


class Work(NamedTuple):
    run: Callable
    bytes: float = 0  # the least that has to cross the memory bus
    flops: float = 0  # on tensor cores, in bf16 equivalents (fp8 and int8 count half)
    reference: Callable | None = None  # plain PyTorch, for the same outputs or the first few
    tolerance: float = 0.02  # of the relative L2 difference between the compilers


def workload(name, shape, cost=1, **arguments):
    """`cost` orders the compiles, longest first."""

    def add(function):
        WORKLOADS[name] = (shape, cost, functools.partial(function, **arguments))
        return function

    return add


def big(n, small=256):
    return min(n, small) if DRY else n


def rand(*shape, dtype=BF, scale=1.0, grad=False):
    if DRY:
        return torch.empty(shape, dtype=dtype).requires_grad_(grad)
    made = torch.empty(shape, device=DEV, dtype=BF if dtype == F8 else dtype).normal_(0, scale)
    return made.to(dtype).requires_grad_(grad)


def ints(low, high, *shape, dtype=I32):
    return (
        torch.empty(shape, dtype=dtype)
        if DRY and high > 2**20
        else torch.randint(low, high, shape, device=DEV, dtype=dtype)
    )


def tensor(values, dtype=I32):
    return torch.tensor(values, dtype=dtype, device=DEV)


def starts(lengths, dtype=I32):
    return tensor([sum(lengths[:n]) for n in range(len(lengths) + 1)], dtype)


def size(*tensors):
    return sum(t.numel() * t.element_size() for t in tensors)


def both_ways(function, *inputs):
    """Forward and backward. Inputs and gradients are copied, since some kernels write over them."""
    seeds = []

    def run(function=function):
        out = function(*[x.clone() for x in inputs])
        out = [o for o in (out if isinstance(out, tuple) else [out]) if o is not None and o.requires_grad]
        kept = [o.detach().clone() for o in out]
        seeds[:] = seeds or [rand(*o.shape, dtype=o.dtype) if o.ndim else torch.ones_like(o) for o in out]
        return [
            *kept,
            *torch.autograd.grad(
                out, inputs, [s.clone().to(o.dtype) for s, o in zip(seeds, out, strict=False)]
            ),
        ]

    return run


def module(name):
    return importlib.import_module(name)


# Liger-Kernel


def liger(file, name):
    return getattr(module("liger_kernel.ops." + file), f"Liger{name}Function").apply


@workload("liger/rms_norm", "16384x4096 bf16 f+b", rows=16384, n=4096)
@workload("liger/rms_norm_5120", "8192x5120 bf16 f+b", rows=8192, n=5120)
@workload("liger/rms_norm_qk", "262144x128 bf16 f+b", rows=262144, n=128)
def _(rows, n):
    x, w = rand(big(rows, 65536 if n == 128 else 256), n, grad=True), rand(n, grad=True)
    run = both_ways(lambda x, w: liger("rms_norm", "RMSNorm")(x, w, 1e-6), x, w)
    return Work(run, 5 * size(x), 0, lambda: run(lambda x, w: F.rms_norm(x.float(), (n,), w.float(), 1e-6)))


@workload("liger/fused_add_rms_norm", "16384x4096 bf16 f+b")
def _():
    x, r, w = rand(big(16384), 4096, grad=True), rand(big(16384), 4096, grad=True), rand(4096, grad=True)
    return Work(
        both_ways(lambda *a: liger("fused_add_rms_norm", "FusedAddRMSNorm")(*a, 1e-6), x, r, w), 8 * size(x)
    )


@workload("liger/layer_norm", "16384x4096 bf16 f+b", rows=16384, n=4096)
@workload("liger/layer_norm_1152", "65536x1152 bf16 f+b", rows=65536, n=1152)
def _(rows, n):
    x, w, b = rand(big(rows), n, grad=True), rand(n, grad=True), rand(n, grad=True)
    run = both_ways(lambda *a: liger("layer_norm", "LayerNorm")(*a, 1e-6), x, w, b)
    return Work(
        run,
        5 * size(x),
        0,
        lambda: run(lambda x, w, b: F.layer_norm(x.float(), (n,), w.float(), b.float(), 1e-6)),
    )


@workload("liger/group_norm", "32x512x1024 32 groups bf16 f+b")
def _():
    x, w, b = rand(big(32, 2), 512, 1024, grad=True), rand(512, grad=True), rand(512, grad=True)
    run = both_ways(lambda *a: liger("group_norm", "GroupNorm")(*a, 512, 32, 1e-6), x, w, b)
    # Atomics add up the weights' gradients in bf16, in any order, so even two runs of one compiler differ.
    return Work(
        run,
        5 * size(x),
        0,
        lambda: run(lambda x, w, b: F.group_norm(x.float(), 32, w.float(), b.float(), 1e-6)),
    )


@workload("liger/rope", "4x4096 32/8 heads x128 bf16 f+b", hq=32, hk=8)
@workload("liger/rope_qwen", "4x4096 28/4 heads x128 bf16 f+b", hq=28, hk=4)
def _(hq, hk):
    t = big(4096)
    q, k, cos, sin = (
        rand(4, t, hq, 128, grad=True),
        rand(4, t, hk, 128, grad=True),
        rand(1, t, 128),
        rand(1, t, 128),
    )
    return Work(
        both_ways(lambda q, k: liger("rope", "Rope")(q.transpose(1, 2), k.transpose(1, 2), cos, sin), q, k),
        4 * size(q, k),
    )


@workload("liger/swiglu", "8192x14336 bf16 f+b", op=("swiglu", "SiLUMul"), n=14336)
@workload("liger/swiglu_18944", "4096x18944 bf16 f+b", op=("swiglu", "SiLUMul"), n=18944, rows=4096)
@workload("liger/geglu", "8192x14336 bf16 f+b", op=("geglu", "GELUMul"), n=14336)
def _(op, n, rows=8192):
    a, b = rand(big(rows), n, grad=True), rand(big(rows), n, grad=True)
    return Work(both_ways(liger(*op), a, b), 8 * size(a))


@workload("liger/cross_entropy", "4096x128256 bf16 f+b", 2, v=128256)
@workload("liger/cross_entropy_50257", "8192x50257 bf16 f+b", 2, v=50257, rows=8192)
@workload("liger/cross_entropy_softcap", "2048x256000 bf16 cap 30 f+b", 2, v=256000, rows=2048, cap=30.0)
def _(v, rows=4096, cap=None):
    x, y = rand(big(rows, 16), v, grad=True), ints(0, v, big(rows, 16), dtype=torch.int64)
    return Work(
        both_ways(
            lambda x: liger("cross_entropy", "CrossEntropy")(x, y, None, -100, 0.0, 0.0, "mean", cap)[0], x
        ),
        2 * size(x),
    )


@workload("liger/fused_linear_ce", "4096x2048x128256 bf16 f+b", 2)
def _():
    x, w = rand(big(4096, 16), big(2048, 16), grad=True), rand(128256, big(2048, 16), scale=0.02, grad=True)
    y = ints(0, 128256, len(x), dtype=torch.int64)
    op = liger("fused_linear_cross_entropy", "FusedLinearCrossEntropy")
    return Work(both_ways(lambda x, w: op(x, w, y)[0], x, w), 4 * len(x) * 128256)


@workload("liger/jsd", "1024x128256 fp32 f+b", 2, op=("jsd", "JSD"), passes=3)
@workload("liger/kl_div", "1024x128256 fp32 f+b", 2, op=("kl_div", "KLDivLoss"), passes=4)
def _(op, passes):
    x = rand(big(1024, 16), 128256, dtype=F32).log_softmax(-1).requires_grad_()
    y = rand(*x.shape, dtype=F32).log_softmax(-1)
    y = y.exp() if op[0] == "kl_div" else y
    return Work(both_ways(lambda x: liger(*op)(x, y), x), passes * size(x))


@workload("liger/fused_moe", "4096 tokens 2048x768 64 experts top 8 bf16 f+b", 60)
def _():
    t, e = big(4096), big(64, 16)
    x, up, down = (
        rand(t, 2048, grad=True),
        rand(e, 1536, 2048, scale=0.02, grad=True),
        rand(e, 2048, 768, scale=0.02, grad=True),
    )
    weights, chosen = torch.rand(t, e, device=DEV).topk(8)
    weights, chosen = weights.to(BF).requires_grad_(), chosen.int()
    run = both_ways(
        lambda x, u, d, w: liger("fused_moe", "FusedMoE")(x, u, d, chosen, w), x, up, down, weights
    )
    return Work(run, 3 * size(up, down), 6 * t * 8 * 2048 * 768 * 3)


# flash-linear-attention


def heads(b, t, h, d, grad):
    q, k, v = (rand(b, big(t), h, d) for _ in range(3))
    return [x.requires_grad_(grad) for x in (F.normalize(q, dim=-1), F.normalize(k, dim=-1), v)]


def decay(*shape, grad=False, dtype=F32):
    return (F.logsigmoid(rand(*shape, dtype=F32)) / 16).to(dtype).requires_grad_(grad)


def either(function, inputs, backward):
    return both_ways(function, *inputs) if backward else lambda function=function: function(*inputs)


@workload("fla/chunk_gla", "4x4096x16x128 bf16 f+b", 80, op="chunk_gla", per_key=True)
@workload(
    "fla/chunk_simple_gla", "4x4096x16x128 bf16 fwd", 20, op="chunk_simple_gla", per_key=False, backward=False
)
@workload("fla/recurrent_gla", "4x1024x16x128 bf16 f+b", 15, op="fused_recurrent_gla", per_key=True, t=1024)
def _(op, per_key, backward=True, t=4096):
    q, k, v = heads(4, t, 16, 128, backward)
    g = decay(*q.shape[: 3 + per_key], grad=backward)
    run = either(lambda *a: getattr(module("fla.ops"), op)(*a)[0], (q, k, v, g), backward)
    return Work(run, size(q, k, v, v, g) * (3 if backward else 1))


@workload("fla/chunk_retention", "4x4096x8x256 bf16 f+b", 50, op="chunk_retention", d=256)
@workload("fla/parallel_attn", "4x4096x8x128 bf16 causal f+b", 40, op="parallel_attn", d=128)
def _(op, d):
    q, k, v = heads(4, 4096, 8, d, True)
    flops = 3.5 * 2 * q.numel() * 4096 if op == "parallel_attn" else 0
    return Work(both_ways(getattr(module("fla.ops"), op), q, k, v), 12 * size(q), flops)


@workload("fla/chunk_gdn_fwd", "4x4096x16x128 bf16 fwd", 45, op="chunk_gated_delta_rule", backward=False)
@workload(
    "fla/chunk_gdn_varlen",
    "16384 tokens in 7, 16x128 bf16 fwd",
    45,
    op="chunk_gated_delta_rule",
    backward=False,
    varlen=True,
)
@workload("fla/chunk_gdn", "4x2048x16x128 bf16 f+b", 90, op="chunk_gated_delta_rule", t=2048)
@workload("fla/chunk_delta_rule", "4x4096x16x128 bf16 f+b", 90, op="chunk_delta_rule")
@workload("fla/chunk_kda", "4x4096x16x128 bf16 f+b", 120, op="chunk_kda")
def _(op, backward=True, varlen=False, t=4096):
    q, k, v = heads(1, 16384, 16, 128, backward) if varlen else heads(4, t, 16, 128, backward)
    beta = rand(*q.shape[:3]).sigmoid().requires_grad_(backward)
    gates = [] if op == "chunk_delta_rule" else [decay(*q.shape[: 3 + (op == "chunk_kda")], grad=backward)]
    lengths = [100, 156] if DRY else [5000, 37, 1200, 3333, 700, 4096, 2018]
    extra = {"cu_seqlens": starts(lengths, torch.int64)} if varlen else {}
    run = either(lambda *a: getattr(module("fla.ops"), op)(*a, **extra)[0], (q, k, v, *gates, beta), backward)
    naive = module("fla.ops.gated_delta_rule.naive").naive_chunk_gated_delta_rule
    reference = (
        (lambda: run(lambda *a: naive(*[x.float() for x in a])[0])) if "gated" in op and not varlen else None
    )
    return Work(run, size(q, k, v, v, *gates) * (3 if backward else 1), 0, reference)


@workload("fla/recurrent_gdn_decode", "128x1x32x128 fp32 state", 3, b=128, t=1, h=32)
@workload("fla/recurrent_gdn", "4x1024x16x128 bf16 fwd", 3, b=4, t=1024, h=16)
def _(b, t, h):
    q, k, v = heads(big(b, 4), t, h, 128, False)
    g, beta, state = decay(*q.shape[:3]), rand(*q.shape[:3]).sigmoid(), rand(len(q), h, 128, 128, dtype=F32)
    op = module("fla.ops").fused_recurrent_gated_delta_rule
    return Work(
        lambda: op(
            q,
            k,
            v,
            g=g,
            beta=beta,
            initial_state=state,
            output_final_state=True,
            use_qk_l2norm_in_kernel=True,
        ),
        size(q, k, v, v, state, state),
    )


@workload("fla/causal_conv1d", "4x4096x4096 width 4 silu bf16 f+b", 20)
def _():
    x, w = rand(4, big(4096), 4096, grad=True), rand(4096, 4, grad=True)
    op = module("fla.modules.causal_conv1d.ops").causal_conv1d
    return Work(both_ways(lambda x, w: op(x, w, activation="silu")[0], x, w), 5 * size(x))


@workload("fla/rms_norm_gated", "262144x128 bf16 f+b", 10)
def _():
    x, g, w = rand(big(262144), 128, grad=True), rand(big(262144), 128, grad=True), rand(128, grad=True)
    op = module("fla.modules.norm.fused_norm_gate").rms_norm_gated
    return Work(both_ways(lambda *a: op(*a, None), x, g, w), 8 * size(x))


@workload("fla/l2norm", "262144x128 bf16 f+b", 5)
def _():
    x = rand(big(262144), 128, grad=True)
    return Work(both_ways(module("fla.modules.norm.l2norm").l2norm, x), 5 * size(x))


# vLLM

LAYERS, OPS = "vllm.model_executor.layers.", "vllm.v1.attention.ops."


def routed(tokens, experts, top, block):
    """Token slots sorted by expert, each expert's padded to whole blocks, as the MoE kernels want them."""
    rng, slots = random.Random(0), [[] for _ in range(experts)]
    for token in range(tokens):
        for n, expert in enumerate(rng.sample(range(experts), top)):
            slots[expert].append(token * top + n)
    order, owners = [], []
    for expert, mine in enumerate(slots):
        order += mine + [tokens * top] * (-len(mine) % block)
        owners += [expert] * -(-len(mine) // block)
    room = tokens * top + experts * (block - 1)
    return (
        tensor(order + [tokens * top] * (room - len(order))),
        tensor(owners + [0] * (-(-room // block) - len(owners))),
        tensor([len(order)]),
    ), len(set(owners))


@workload("vllm/moe_mixtral_decode", "32 tokens E8 top 2 4096x7168 bf16", 4, m=32, e=8, top=2, k=4096, n=3584)
@workload(
    "vllm/moe_mixtral_prefill", "4096 tokens E8 top 2 4096x7168 bf16", 4, m=4096, e=8, top=2, k=4096, n=3584
)
@workload("vllm/moe_qwen_decode", "64 tokens E128 top 8 2048x768 bf16", 4, m=64, e=128, top=8, k=2048, n=384)
@workload(
    "vllm/moe_qwen_prefill", "4096 tokens E128 top 8 2048x768 bf16", 4, m=4096, e=128, top=8, k=2048, n=384
)
@workload(
    "vllm/moe_fp8_prefill",
    "4096 tokens E8 top 2 4096x7168 fp8",
    4,
    m=4096,
    e=8,
    top=2,
    k=4096,
    n=3584,
    kind="fp8",
)
@workload(
    "vllm/moe_fp8_block_decode",
    "64 tokens E256 top 8 7168x256 fp8 128x128",
    4,
    m=64,
    e=256,
    top=8,
    k=7168,
    n=128,
    kind="block",
)
@workload(
    "vllm/moe_fp8_block_prefill",
    "4096 tokens E256 top 8 7168x256 fp8 128x128",
    4,
    m=4096,
    e=256,
    top=8,
    k=7168,
    n=128,
    kind="block",
)
@workload(
    "vllm/moe_int4_decode",
    "16 tokens E8 top 2 4096x7168 w4a16",
    4,
    m=16,
    e=8,
    top=2,
    k=4096,
    n=3584,
    kind="int4",
)
@workload(
    "vllm/moe_int4_prefill",
    "1024 tokens E8 top 2 4096x7168 w4a16",
    4,
    m=1024,
    e=8,
    top=2,
    k=4096,
    n=3584,
    kind="int4",
)
@workload(
    "vllm/moe_int8_decode",
    "16 tokens E16 top 2 4096x7168 w8a16",
    4,
    m=16,
    e=16,
    top=2,
    k=4096,
    n=3584,
    kind="int8",
)
@workload(
    "vllm/moe_int8_prefill",
    "2048 tokens E16 top 2 4096x7168 w8a16",
    4,
    m=2048,
    e=16,
    top=2,
    k=4096,
    n=3584,
    kind="int8",
)
def _(m, e, top, k, n, kind="bf16"):
    """Both of a layer's matmuls, with the configuration that vLLM ships for an H100."""
    import triton.language as tl

    moe, is_fp8, blocks = (
        module(LAYERS + "fused_moe.fused_moe"),
        kind in ("fp8", "block"),
        [128, 128] if kind == "block" else None,
    )
    if kind == "int4":
        config = {"BLOCK_SIZE_M": 16 if m <= 20 else 64, "GROUP_SIZE_M": 1, "SPLIT_K": 1}
    else:
        name = moe.get_config_file_name(
            e, n, "fp8_w8a8" if is_fp8 else "int8_w8a16" if kind == "int8" else None, blocks
        )
        tuned = json.loads(
            (THIRD / "partial/vllm/model_executor/layers/fused_moe/configs" / name).read_text()
        )
        config = tuned[min((key for key in tuned if key.isdigit()), key=lambda key: abs(int(key) - m))]
    m, e = big(m), big(e, 8)
    routing, used = routed(m, e, top, config["BLOCK_SIZE_M"])
    weights, calls, moved = torch.rand(m, top, device=DEV), [], 0
    for rows, depth, width, is_down in ((m, k, 2 * n, False), (m * top, n, k, True)):
        a, c = rand(rows, depth, dtype=F8 if is_fp8 else BF), rand(m, top, width)
        shared = (weights, *routing, is_down, 1 if is_down else top, config, tl.bfloat16)
        if kind == "int4":
            b, scales = (
                ints(0, 256, e, width, depth // 2, dtype=torch.uint8),
                rand(e, width, depth // 128, scale=0.01),
            )
            calls.append(
                (
                    moe.invoke_fused_moe_wna16_triton_kernel,
                    a,
                    b,
                    c,
                    scales,
                    None,
                    *shared,
                    False,
                    True,
                    [0, 128],
                )
            )
        elif kind == "int8":
            b, scales = ints(-127, 127, e, width, depth, dtype=torch.int8), torch.rand(e, width, device=DEV)
            calls.append(
                (
                    moe.invoke_fused_moe_triton_kernel,
                    a,
                    b,
                    c,
                    None,
                    scales,
                    *shared,
                    False,
                    False,
                    True,
                    False,
                    True,
                )
            )
        else:
            b, scales = rand(e, width, depth, dtype=a.dtype), (None, None)
            if is_fp8:
                shapes = ((rows, depth // 128), (e, width // 128, depth // 128)) if blocks else ((1,), (e,))
                scales = [torch.rand(shape, device=DEV) for shape in shapes]
            calls.append(
                (
                    moe.invoke_fused_moe_triton_kernel,
                    a,
                    b,
                    c,
                    *scales,
                    *shared,
                    is_fp8,
                    False,
                    False,
                    False,
                    False,
                    blocks,
                )
            )
        moved += size(a, c) + size(b) * used / e
    return Work(
        lambda: [call[0](*call[1:]) or call[3] for call in calls], moved, 6 * m * top * n * k / (1 + is_fp8)
    )


def pages(lengths, page):
    most = -(-max(lengths) // page)
    return torch.randperm(len(lengths) * most, device=DEV).int().view(len(lengths), most)


def ragged(count, low, high):
    rng = random.Random(1)
    return [big(rng.randint(low, high)) for _ in range(count)]


@workload("vllm/unified_decode", "64 seqs of 1k-4k, 32/8x128 bf16", 4, qs=[1] * 64, ks=(1024, 4096))
@workload(
    "vllm/unified_decode_fp8",
    "64 seqs of 1k-4k, 32/8x128 fp8 cache",
    4,
    qs=[1] * 64,
    ks=(1024, 4096),
    cache=F8,
)
@workload(
    "vllm/unified_decode_split",
    "4 seqs of 16k-32k, 32/8x128 bf16, 16 splits",
    4,
    qs=[1] * 4,
    ks=(16384, 32768),
    split=True,
)
@workload("vllm/unified_prefill", "4 seqs of 2048, 32/8x128 bf16", 4, qs=[2048] * 4, ks=(2048, 2048))
@workload(
    "vllm/unified_mixed_window",
    "2x512 + 30x1 on 2k-4k, 64/8x64 window 128, sinks",
    4,
    qs=[512] * 2 + [1] * 30,
    ks=(2048, 4096),
    hq=64,
    d=64,
    window=128,
)
@workload(
    "vllm/unified_gemma",
    "2 seqs of 2048, 16/8x256 softcap",
    4,
    qs=[2048] * 2,
    ks=(2048, 2048),
    hq=16,
    d=256,
    cap=50.0,
)
@workload(
    "vllm/unified_descriptors",
    "64 seqs of 1k-4k, 32/8x128 bf16, use_td",
    4,
    qs=[1] * 64,
    ks=(1024, 4096),
    descriptors=True,
)
def _(qs, ks, hq=32, d=128, cache=BF, split=False, window=0, cap=0.0, descriptors=False):
    file, qs, ks = module(OPS + "triton_unified_attention"), [big(n) for n in qs], ragged(len(qs), *ks)
    table, q = pages(ks, 16), rand(sum(qs), hq, d)
    k, v = rand(table.numel(), 2, 16, 8, d, dtype=cache).unbind(1)
    out, begin, lengths, one = (
        torch.empty_like(q),
        starts(qs),
        tensor(ks),
        torch.ones(1, device=DEV).expand(len(qs), 8),
    )
    extra = {
        "kv_quant_mode": file.KVQuantMode(int(cache == F8)),
        "sinks": rand(hq) if window else None,
        "use_td": descriptors,
    }
    module("triton").set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=DEV))
    if split:
        extra |= {
            "seq_threshold_3D": 16,
            "num_par_softmax_segments": 16,
            "softmax_segm_output": rand(16, hq, 16, d, dtype=F32),
            "softmax_segm_max": rand(16, hq, 16, dtype=F32),
            "softmax_segm_expsum": rand(16, hq, 16, dtype=F32),
        }
    seen = [min(n, window + m) if window else n for m, n in zip(qs, ks, strict=False)]
    pairs = sum(m * (window or n - m / 2) for m, n in zip(qs, ks, strict=False))

    def decode(row):
        keys, values = (x[table[row].long()].flatten(0, 1)[: ks[row]].transpose(0, 1).float() for x in (k, v))
        return F.scaled_dot_product_attention(q[row].view(8, -1, d).float(), keys, values)

    return Work(
        lambda: (
            file.unified_attention(
                q,
                k,
                v,
                out,
                begin,
                max(qs),
                lengths,
                max(ks),
                d**-0.5,
                True,
                (window - 1, 0) if window else (-1, -1),
                table,
                cap,
                None,
                one,
                one,
                **extra,
            )
            or out
        ),
        2 * size(q) + 2 * sum(seen) * 8 * d * k.element_size(),
        4 * pairs * hq * d,
        (lambda: torch.stack([decode(row) for row in range(len(ks))])) if descriptors else None,
    )


@workload("vllm/decode_gqa", "64 seqs of 1k-4k, 32/8x128 bf16", 4, hq=32, hk=8, dk=128, dv=128)
@workload("vllm/decode_mha", "32 seqs of 1k-4k, 32/32x128 bf16", 4, hq=32, hk=32, dk=128, dv=128, b=32)
@workload("vllm/decode_mla", "64 seqs of 1k-4k, 16 heads 576/512 bf16", 6, hq=16, hk=1, dk=576, dv=512)
def _(hq, hk, dk, dv, b=64):
    ks = ragged(b, 1024, 4096)
    table, q, lengths, one = pages(ks, 16), rand(b, hq, dk), tensor(ks), tensor(1.0, F32)
    k = rand(table.numel(), 16, hk, dk)
    v = k[..., :dv] if dk != dv else rand(*k.shape)
    out, lse, partial = rand(b, hq, dv), rand(b, hq), rand(b, hq, 4, dv + 1, dtype=F32)
    op = module(OPS + "triton_decode_attention").decode_attention_fwd
    return Work(
        lambda: (
            op(q, k, v, out, lse, table, lengths, partial, 4, dk**-0.5, 16, 0.0, one, one, dk != dv)
            or (out, lse)
        ),
        2 * sum(ks) * hk * (dk if dk != dv else 2 * dk),
    )


@workload("vllm/prefill", "8 seqs of 512-4k, 32/8x128 bf16 causal", 8, hq=32, hk=8, d=128, causal=True)
@workload("vllm/prefill_vit", "8 seqs of 512-4k, 16x80 bf16 full", 8, hq=16, hk=16, d=80, causal=False)
def _(hq, hk, d, causal):
    ns = ragged(8, 512, 4096)
    q, k, v, out = (rand(sum(ns), h, d) for h in (hq, hk, hk, hq))
    begin, lengths, op = (
        starts(ns),
        tensor(ns),
        module(OPS + "triton_prefill_attention").context_attention_fwd,
    )
    return Work(
        lambda: op(q, k, v, out, begin, lengths, max(ns), causal) or out,
        size(q, k, v, out),
        4 * sum(n * n for n in ns) * hq * d / (1 + causal),
    )


@workload("vllm/prefix_prefill", "8 seqs of 512 on 1k-4k cached, 32/8x128 bf16", 30)
def _():
    qs, cached = [big(512)] * 8, ragged(8, 1024, 4096)
    ks = [a + b for a, b in zip(qs, cached, strict=False)]
    table, (q, k, v, out) = pages(ks, 16), (rand(sum(qs), h, 128) for h in (32, 8, 8, 32))
    keys, values = rand(table.numel(), 8, 16, 16, 8), rand(table.numel(), 8, 128, 16)
    begin, lengths, one, op = (
        starts(qs),
        tensor(ks),
        tensor(1.0, F32),
        module(OPS + "prefix_prefill").context_attention_fwd,
    )
    return Work(
        lambda: (
            op(q, k, v, out, "auto", keys, values, table, begin, lengths, max(ks), max(qs), one, one) or out
        ),
        sum(ks) * 4096,
        4 * sum(m * (n - m / 2) for m, n in zip(qs, ks, strict=False)) * 32 * 128,
    )


@workload("vllm/merge_attn_states", "8192x32x128 bf16")
def _():
    a, b, out = (rand(big(8192), 32, 128) for _ in range(3))
    la, lb = rand(32, len(a), dtype=F32), rand(32, len(a), dtype=F32)
    return Work(
        lambda: module(OPS + "triton_merge_attn_states").merge_attn_states(out, a, la, b, lb) or out,
        3 * size(a),
    )


@workload("vllm/reshape_and_cache", "16384x8x128 bf16 to fp8")
def _():
    t = big(16384)
    k, v, keys, values = (
        rand(t, 8, 128),
        rand(t, 8, 128),
        rand(t // 8, 16, 8, 128, dtype=F8),
        rand(t // 8, 16, 8, 128, dtype=F8),
    )
    slots, one = torch.randperm(2 * t, device=DEV)[:t], tensor(0.5, F32)
    op = module(OPS + "triton_reshape_and_cache_flash").triton_reshape_and_cache_flash
    return Work(lambda: op(k, v, keys, values, slots, "fp8", one, one) or (keys, values), 3 * size(k))


@workload("vllm/fp8_block_mm_decode", "32x7168x4096 (MKN) fp8 128x128", 3, m=32, k=7168, n=4096)
@workload("vllm/fp8_block_mm_mid", "512x2048x7168 (MKN) fp8 128x128", 3, m=512, k=2048, n=7168)
@workload("vllm/fp8_block_mm_prefill", "4096x7168x4096 (MKN) fp8 128x128", 3, m=4096, k=7168, n=4096)
def _(m, k, n):
    a, b, sa, sb = (
        rand(m, k, dtype=F8),
        rand(n, k, dtype=F8),
        torch.rand(m, k // 128, device=DEV),
        torch.rand(n // 128, k // 128, device=DEV),
    )
    op = module(LAYERS + "quantization.utils.fp8_utils").w8a8_triton_block_scaled_mm

    def wide(s):
        return s.repeat_interleave(128, 1)

    return Work(
        lambda: op(a, b, sa, sb, [128, 128], BF),
        size(a, b) + 2 * m * n,
        m * n * k,
        lambda: (a.float() * wide(sa)) @ (b.float() * wide(sb).repeat_interleave(128, 0)).T,
    )


@workload("vllm/quant_fp8_group", "8192x7168 bf16, groups of 128", op="per_token_group_quant_fp8")
@workload(
    "vllm/silu_quant_fp8", "8192x7168 bf16, groups of 128", op="silu_mul_per_token_group_quant_fp8_colmajor"
)
@workload("vllm/quant_int8_token", "8192x7168 bf16", op="per_token_quant_int8")
def _(op):
    x, function = (
        rand(big(8192), 7168),
        getattr(module(LAYERS + f"quantization.utils.{'int8' if 'int8' in op else 'fp8'}_utils"), op),
    )
    return Work(
        lambda: function(x, 128) if op.startswith("per_token_group") else function(x),
        size(x) * (1.25 if "silu" in op else 1.5),
    )


@workload("vllm/scaled_mm_int8_decode", "16x4096x14336 (MKN) int8", 3, m=16, dtype=torch.int8)
@workload("vllm/scaled_mm_int8", "4096x4096x14336 (MKN) int8", 4, m=4096, dtype=torch.int8)
@workload("vllm/scaled_mm_fp8", "4096x4096x14336 (MKN) fp8", 4, m=4096, dtype=F8)
def _(m, dtype):
    a, b = (
        rand(rows, 4096, dtype=F8) if dtype == F8 else ints(-127, 127, rows, 4096, dtype=dtype)
        for rows in (m, 14336)
    )
    sa, sb = torch.rand(m, 1, device=DEV), torch.rand(14336, 1, device=DEV)
    op = module(LAYERS + "quantization.compressed_tensors.triton_scaled_mm").triton_scaled_mm
    return Work(
        lambda: op(a, b.T, sa, sb, BF),
        size(a, b) + 2 * m * 14336,
        m * 4096 * 14336,
        lambda: a.float() @ b.float().T * sa * sb.T,
    )


@workload("vllm/awq_gemm", "16x4096x14336 (MKN) w4a16 split 8", 3, m=16)
@workload("vllm/awq_dequantize", "4096x14336 int4 to fp16", 3, m=0)
def _(m):
    file, scales = module(LAYERS + "quantization.awq_triton"), rand(32, 14336, dtype=F16, scale=0.01)
    w, zeros, x = ints(0, 2**31 - 1, 4096, 1792), ints(0, 2**31 - 1, 32, 1792), rand(m, 4096, dtype=F16)
    if m:
        return Work(
            lambda: file.awq_gemm_triton(x, w, scales, zeros, 8),
            size(w, scales),
            0,
            lambda: x.float() @ file.awq_dequantize_triton(w, scales, zeros).float(),
        )
    return Work(lambda: file.awq_dequantize_triton(w, scales, zeros), 5 * size(w))


@workload("vllm/invariant_matmul", "4096x4096x6144 (MKN) bf16 persistent", 4, m=4096)
@workload("vllm/invariant_matmul_decode", "24x4096x6144 (MKN) bf16 persistent", 4, m=24)
def _(m):
    a, b, op = rand(m, 4096), rand(6144, 4096), module(LAYERS + "batch_invariant").matmul_persistent
    return Work(lambda: op(a, b.T), size(a, b), 2 * m * size(b) / 2, lambda: a @ b.T)


@workload("vllm/invariant_rms_norm", "8192x4096 bf16")
def _():
    x, w = rand(big(8192), 4096), rand(4096)
    return Work(lambda: module(LAYERS + "batch_invariant").rms_norm(x, w), 2 * size(x))


@workload("vllm/log_softmax", "128x151936 fp32", op="log_softmax")
@workload("vllm/token_logprobs", "128x151936 fp32, 5 tokens", op="logprobs")
@workload("vllm/gumbel_sample", "128x151936 fp32", 2, op="gumbel")
@workload("vllm/top_k_top_p", "128x151936 fp32, k 50 p 0.9", 30, op="top")
def _(op):
    x = rand(big(128, 16), 151936, dtype=F32, scale=3)
    rows, ids, every = (
        torch.arange(len(x), device=DEV),
        ints(0, 151936, len(x), 5),
        functools.partial(torch.full, (len(x),), device=DEV),
    )
    run = {
        "log_softmax": lambda: module(LAYERS + "batch_invariant").log_softmax(x),
        "logprobs": lambda: module("vllm.v1.worker.gpu.sample.logprob").compute_token_logprobs(x, ids),
        "gumbel": lambda: module("vllm.v1.worker.gpu.sample.gumbel").gumbel_sample(
            x, rows.int(), every(0.8), rows + 7, rows + 100, True
        ),
        "top": lambda: (
            module("vllm.v1.sample.ops.topk_topp_triton")
            .apply_top_k_top_p_triton(x.clone(), every(50), every(0.9))
            .clamp(min=0)
        ),
    }[op]
    return Work(run, size(x) * (2 if op in ("log_softmax", "top") else 1))


@workload("vllm/mrope", "8192 tokens 28/4x128 bf16")
def _():
    t = big(8192)
    q, k, cos, sin = rand(t, 28 * 128), rand(t, 512), rand(3, t, 64), rand(3, t, 64)
    op = module(LAYERS + "rotary_embedding.mrope").triton_mrope
    return Work(lambda: op(q.clone(), k.clone(), cos, sin, [16, 24, 24], 128, 128, False), 2 * size(q, k))


@workload("vllm/lora_prefill", "4096 tokens 4096 rank 16, 4 adapters, shrink+expand", 5, m=4096)
@workload("vllm/lora_decode", "64 tokens 4096 rank 16, 4 adapters, shrink+expand", 5, m=64)
def _(m):
    x, a, b = (
        rand(m, 4096),
        [rand(4, 1, 16, 4096, scale=0.02) for _ in range(3)],
        [rand(4, 1, n, 16) for n in (4096, 1024, 1024)],
    )
    middle, out, mapping = rand(3, m, 16, dtype=F32), rand(m, 6144), torch.arange(m, device=DEV).int() % 4
    meta = (
        mapping,
        mapping.argsort(stable=True).int(),
        tensor([m // 4] * 4 + [0]),
        starts([m // 4] * 4 + [0]),
        tensor([0, 1, 2, 3, -1]),
        torch.tensor([False]),
        torch.tensor([4]),
    )
    shrink, expand = (
        getattr(module(f"vllm.lora.ops.triton_ops.lora_{op}_op"), "_lora_" + op)
        for op in ("shrink", "expand")
    )
    for cached in ("_LORA_A_PTR_DICT", "_LORA_B_PTR_DICT"):
        getattr(module("vllm.lora.ops.triton_ops.utils"), cached).clear()
    return Work(
        lambda: shrink(x, a, middle, *meta, 0.5) or expand(middle, b, out, *meta, 0, True) or (middle, out),
        size(x, out, out),
    )


# Cut Cross-Entropy, and the MoE matmul of gpt-oss


@workload("other/cut_cross_entropy", "4096x2048x128256 bf16 f+b", 20)
def _():
    x, w = rand(big(4096), 2048, grad=True), rand(big(128256, 4096), 2048, scale=0.02, grad=True)
    y, op = ints(0, len(w), len(x), dtype=torch.int64), module("cut_cross_entropy").linear_cross_entropy
    return Work(both_ways(lambda x, w: op(x, w, y), x, w), size(w), 2 * len(x) * size(w), None, 0.05)


@workload("other/gpt_oss_moe_decode", "32 tokens E32 top 4 3072x6144 mxfp4", 30, m=32)
@workload("other/gpt_oss_moe_prefill", "4096 tokens E32 top 4 3072x6144 mxfp4", 30, m=4096)
def _(m):
    ogs, tensors, layout = (
        module("triton_kernels." + name) for name in ("matmul_ogs", "tensor", "tensor_details.layout")
    )
    module("triton_kernels.matmul_ogs_details.opt_flags").update_opt_flags_constraints({"split_k": 1})
    e = big(32, 8)
    x, logits = rand(m, 3072), rand(m, e)
    w, scales = ints(0, 256, e, 6144, 1536, dtype=torch.uint8), ints(120, 125, e, 6144, 96, dtype=torch.uint8)
    packed, moved, kind = w, size(w, scales), layout.make_default_matmul_mxfp4_w_layout(mx_axis=1)
    w = tensors.convert_layout(tensors.wrap_torch_tensor(w.mT, dtype=tensors.FP4), kind[0], **kind[1])
    kind = layout.make_default_matmul_mxfp4_w_scale_layout(mx_axis=1, num_warps=8)
    precision = ogs.PrecisionConfig(
        weight_scale=tensors.convert_layout(tensors.wrap_torch_tensor(scales.mT), kind[0], **kind[1])
    )

    def run():
        routing, gather, _ = module("triton_kernels.routing").routing(logits, 4)
        return ogs.matmul_ogs(x, w, None, routing, gather_indx=gather, precision_config=precision)

    def reference():
        routing, gather, _ = module("triton_kernels.routing").routing(logits, 4)
        values = tensor([sign * v for sign in (1, -1) for v in (0, 0.5, 1, 1.5, 2, 3, 4, 6)], F32)
        rows, out = x[gather.src_indx.long() // 4].split(routing.expt_hist.tolist()), []
        for mine, nibbles, scale in zip(rows, packed, scales, strict=False):
            weight = values[torch.stack([nibbles & 15, nibbles >> 4], -1).flatten(1).long()]
            out.append(mine @ (weight * (scale.float() - 127).exp2().repeat_interleave(32, 1)).to(BF).T)
        return torch.cat(out)

    return Work(run, moved, 2 * m * 4 * 3072 * 6144, reference)


# Triton's tutorials


def only(kernel, *wanted):
    """Keeps those of a kernel's own configurations whose (block sizes..., warps, stages) are named."""

    def sizes(c):
        return (*[v for k, v in c.kwargs.items() if k.startswith("BLOCK")], c.num_warps, c.num_stages)

    kernel.configs = [c for c in kernel.configs if sizes(c) in wanted]
    kernel.uncut = True


@workload("tutorial/05_layer_norm", "4096x8192 fp16 f+b", 3, rows=4096, n=8192)
@workload("tutorial/05_layer_norm_1024", "32768x1024 fp16 f+b", 3, rows=32768, n=1024)
def _(rows, n):
    x, w, b = (
        rand(big(rows), n, dtype=F16, grad=True),
        rand(n, dtype=F16, grad=True),
        rand(n, dtype=F16, grad=True),
    )
    run = both_ways(lambda x, w, b: tutorial("05").LayerNorm.apply(x, (n,), w, b, 1e-5), x, w, b)
    return Work(
        run, 5 * size(x), 0, lambda: run(lambda x, w, b: F.layer_norm(x.float(), (n,), w.float(), b.float()))
    )


@workload("tutorial/06_attention_fwd", "4x32x4096x128 fp16 full", 25, d=128, causal=False, backward=False)
@workload("tutorial/06_attention_causal", "4x32x4096x128 fp16 causal f+b", 50, d=128, causal=True)
@workload("tutorial/06_attention_64", "4x32x4096x64 fp16 causal f+b", 40, d=64, causal=True)
@workload(
    "tutorial/06_attention_fp8",
    "4x32x4096x128 e5m2 causal fwd",
    30,
    d=128,
    causal=True,
    backward=False,
    dtype=torch.float8_e5m2,
)
def _(d, causal, backward=True, dtype=F16):
    file = tutorial("06")
    only(file._attn_fwd, (128, 128, 8, 3), (128, 128, 8, 2), (128, 64, 4, 3), (64, 64, 4, 3))
    q, k, v = (
        rand(big(4, 1), 32, big(4096), d, dtype=F16, scale=0.5).to(dtype).requires_grad_(backward)
        for _ in range(3)
    )
    v = v if dtype == F16 else v.transpose(2, 3).contiguous().transpose(2, 3)
    run = either(lambda *a: file._attention.apply(*a, causal, 0.5, False), (q, k, v), backward)

    def reference():
        return run(lambda *a: F.scaled_dot_product_attention(*a, is_causal=causal, scale=0.5))

    flops = 4 * q.numel() * 4096 / (1 + causal) * (3.5 if backward else 1) / (1 + (dtype != F16))
    return Work(run, 4 * size(q), flops, reference if dtype == F16 else None, 0.02 if dtype == F16 else 0.15)


@workload("tutorial/08_grouped", "8 of (512..4096)x4096x4096 fp16", 8, tma=False)
@workload("tutorial/08_grouped_tma", "8 of (512..4096)x4096x4096 fp16", 12, tma=True)
def _(tma):
    file = tutorial("08")
    only(file.grouped_matmul_kernel, (128, 128, 64, 4, 3), (64, 128, 64, 4, 3))
    only(file.grouped_matmul_tma_kernel, (128, 256, 64, 8, 3), (128, 128, 64, 4, 4), (128, 128, 128, 8, 3))
    a, b = (
        [rand(512 * n, 4096, dtype=F16) for n in range(1, 9)],
        [rand(4096, 4096, dtype=F16) for _ in range(8)],
    )
    return Work(
        lambda: (file.group_gemm_tma_fn if tma else file.group_gemm_fn)(a, b),
        size(*a, *b),
        size(*a) * 4096,
        lambda: [x @ (y.T if tma else y) for x, y in zip(a, b, strict=False)],
    )


@workload("tutorial/09_matmul", "8192x4096x8192 (MKN) fp16", 10, op="")
@workload("tutorial/09_persistent", "8192x4096x8192 (MKN) fp16", 10, op="_persistent")
@workload("tutorial/09_persistent_k512", "8192x512x8192 (MKN) fp16", 10, op="_persistent", k=512)
@workload("tutorial/09_tma", "8192x4096x8192 (MKN) fp16", 10, op="_tma")
@workload("tutorial/09_tma_persistent", "8192x4096x8192 (MKN) fp16", 15, op="_tma_persistent")
@workload("tutorial/09_tma_persistent_k512", "8192x512x8192 (MKN) fp16", 15, op="_tma_persistent", k=512)
@workload("tutorial/09_tma_persistent_fp8", "8192x4096x8192 (MKN) fp8", 15, op="_tma_persistent", dtype=F8)
@workload("tutorial/09_device_descriptor", "8192x4096x8192 (MKN) fp16", 15, op="_descriptor_persistent")
def _(op, k=4096, dtype=F16):
    file = tutorial("09")
    only(
        getattr(file, "matmul_kernel" + op),
        (128, 256, 64, 8, 3),
        (128, 256, 64, 8, 4),
        (128, 128, 64, 4, 4),
        (128, 256, 128, 8, 3),
    )
    a, b, function = rand(8192, k, dtype=dtype), rand(8192, k, dtype=dtype), getattr(file, "matmul" + op)
    return Work(
        lambda: function(a, b.T) if op in ("", "_persistent") else function(a, b, False),
        size(a, b) + 2 * 8192**2,
        size(a) * 8192,
        lambda: a.half() @ b.half().T,
        0.02 if dtype == F16 else 0.05,
    )


if "MORE_WORKLOADS" in os.environ:  # a module that adds to WORKLOADS
    module(os.environ["MORE_WORKLOADS"])
