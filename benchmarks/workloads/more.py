"""Workloads beyond `suite.FULL`: other types and kernels, other awkward shapes, and sweeps over size."""

import torch
import torch.nn.functional as F

from . import suite
from .suite import Workload, cdiv, layer_norm, of, randn, softmax

WIDE = {"BM": 128, "BN": 256, "BK": 64, "num_warps": 8, "num_stages": 3}
SQUARE = {"BM": 128, "BN": 128, "BK": 64, "num_warps": 4, "num_stages": 3}
NARROW = {"BM": 128, "BN": 64, "BK": 32, "num_warps": 4, "num_stages": 3}


def typed_matmul(device, size, dtype, **meta):
    """B is stored by columns, as fp8 tensor cores want it."""
    a, b = randn(device, size, size).to(dtype), randn(device, size, size).to(dtype).t()
    out, one = randn(device, size, size), torch.ones((), device=device)

    def library():
        return torch._scaled_mm(a, b, one, one, out_dtype=out.dtype) if a.itemsize == 1 else a @ b

    args = a, b, out, size, size, size, *a.stride(), *b.stride(), *out.stride()
    grid = (cdiv(size, meta["BM"]) * cdiv(size, meta["BN"]),)
    meta |= {"GROUP": 8}
    return Workload(
        "matmul", grid, args, meta, out, lambda: a.double() @ b.double(), library, flops=2 * size**3
    )


def by_rows(device, size, dtype, **meta):
    """B is stored by rows, which tensor cores cannot read unless its elements have 16 bits."""
    a, b, out = (randn(device, size, size).to(each) for each in (dtype, dtype, torch.float16))
    grid, args = (size // meta["BM"], size // meta["BN"]), (a, b, out, size, size, size)
    return Workload(
        "mm_masked", grid, args, meta, out, lambda: a.double() @ b.double(), None, flops=2 * size**3
    )


class DescriptorWorkload(Workload):
    """Each compiler has its own class of descriptor, so they are made at the launch."""

    def launch(self, kernels):
        BM, BN, BK = (self.meta[name] for name in ("BM", "BN", "BK"))
        blocks = [BM, BK], [BK, BN], [BM, BN]
        descriptors = map(kernels.TensorDescriptor.from_tensor, self.args, blocks)
        return getattr(kernels, self.kernel)[self.grid](*descriptors, *self.args[3:], **self.meta)


def matmul_tma(device, size, **meta):
    plain = suite.matmul(device, size, size, size, **meta)
    programs = torch.cuda.get_device_properties(device).multi_processor_count if device != "cpu" else 3
    changes = {"kernel": "matmul_tma", "grid": (programs,), "args": plain.args[:6]}
    return DescriptorWorkload(**vars(plain) | changes | {"meta": plain.meta | {"PROGRAMS": programs}})


def attention_backward(device, heads, S, **meta):
    D = meta["D"]
    q, k, v, d_out = (randn(device, heads, S, D) for _ in range(4))
    grads = randn(device, 2, heads, S, D)
    scores = (q[h].float() @ k[h].float().t() * D**-0.5 for h in range(heads))
    log_mass = torch.stack([score.logsumexp(1) for score in scores]) * 1.4426950408889634
    delta = (F.scaled_dot_product_attention(q[None], k[None], v[None])[0].float() * d_out).sum(2)

    def one_head(h):
        keys, values = k[h].double().requires_grad_(), v[h].double().requires_grad_()
        out = torch.softmax(q[h].double() @ keys.t() * D**-0.5, 1) @ values
        return torch.stack(torch.autograd.grad(out, (keys, values), d_out[h].double()))

    args = q, k, v, d_out, log_mass, delta, *grads, S, D**-0.5
    grid, flops = (S // meta["BN"], heads), 8 * heads * S * S * D

    def expected():
        return torch.stack([one_head(h) for h in range(heads)], 1)

    return Workload("attention_backward_kv", grid, args, meta, grads, expected, None, flops=flops)


def decode_attention(device, heads, S, **meta):
    D = meta["D"]
    q, out = (randn(device, 1, heads, meta["ROWS"], D) for _ in range(2))
    k, v = (randn(device, 1, heads, S, D) for _ in range(2))
    return Workload(
        "decode_attention",
        (heads,),
        (q, k, v, out, S, D**-0.5),
        meta,
        out,
        lambda: F.scaled_dot_product_attention(q.double(), k.double(), v.double()),
        lambda: F.scaled_dot_product_attention(q, k, v),
        2 * k.nbytes,
    )


KERNELS = {
    "matmul_tma": of(matmul_tma, 8192, **WIDE),
    "matmul_bf16": of(typed_matmul, 4096, torch.bfloat16, **WIDE),
    "matmul_fp8": of(typed_matmul, 4096, torch.float8_e4m3fn, **WIDE | {"BK": 128}),
    "attention_backward": of(attention_backward, 64, 4096, D=128, BM=64, BN=128, num_warps=8, num_stages=3),
    "decode_attention": of(decode_attention, 256, 4000, D=128, ROWS=16, BN=64, num_warps=4, num_stages=3),
}

SHAPES = {
    "add_odd": of(suite.add, (1 << 27) + 3, BLOCK=1024, num_warps=8),
    "sum_odd": of(suite.total, (1 << 28) - 5, BLOCK=32768, num_warps=16),
    "softmax_64": softmax(1 << 21, 64, num_warps=1),
    "softmax_197": softmax(1 << 19, 197, num_warps=1),
    "softmax_1000": softmax(1 << 17, 1000, num_warps=4),
    "softmax_2050": softmax(1 << 16, 2050, num_warps=8),
    "softmax_32003": softmax(4096, 32003, num_warps=32),
    "softmax_40000": softmax(4096, 40000, num_warps=32),
    "layer_norm_96": layer_norm(1 << 20, 96, num_warps=1),
    "layer_norm_1029": layer_norm(1 << 17, 1029, num_warps=4),
    "rms_norm_3000": of(suite.per_row, "rms_norm", 32768, 3000, num_warps=8),
    "cumsum_1001": of(suite.per_row, "row_cumsum", 1 << 17, 1001, torch.float32, num_warps=4),
    "transpose_odd": of(suite.transpose, 10001, 12003, BR=64, BC=64, num_warps=8),
    "transpose_by_8": of(suite.transpose, 10008, 12008, BR=64, BC=64, num_warps=8),
    "matmul_by_8": of(suite.matmul, 3000, 5000, 2056, **SQUARE),
    "matmul_by_4": of(suite.matmul, 4100, 4100, 4100, **NARROW),
    "matmul_by_2": of(suite.matmul, 2050, 4098, 3002, **NARROW),
    "matmul_by_1": of(suite.matmul, 4097, 4097, 4097, **NARROW),
    "matmul_tf32_by_rows": of(by_rows, 4096, torch.float32, BM=64, BN=64, BK=32),
    "matmul_fp8_by_rows": of(by_rows, 4096, torch.float8_e4m3fn, **SQUARE),
    "attention_64": of(suite.attention, 128, 4096, D=64, CAUSAL=False, BM=128, BN=64, num_warps=8),
    "attention_short": of(suite.attention, 512, 1024, D=128, CAUSAL=True, BM=128, BN=128, num_warps=8),
}


def _usual_warps(width):
    """What Triton's users choose for a row: about 16 elements a thread."""
    return min(max((1 << (width - 1).bit_length()) // 512, 1), 32)


WIDTHS = (32, 100, 128, 255, 512, 1000, 1025, 2048, 3001, 4096, 4099, 8200, 16384, 20001, 32768, 50257, 65536)
SIZES = (1024, 1032, 2048, 2050, 2056, 3072, 3076, 4096, 4097, 4104, 6144, 6152)
SWEEPS = {
    **{f"softmax_width_{w}": softmax((1 << 27) // w, w, num_warps=_usual_warps(w)) for w in WIDTHS},
    **{f"matmul_size_{n}": of(suite.matmul, n, n, n, **NARROW if n % 16 else SQUARE) for n in SIZES},
}
# KERNELS, for a compile alone: the backward pass computes its inputs, so it takes a small size.
COMPILED = KERNELS | {"attention_backward": of(attention_backward, 1, 256, D=128, BM=64, BN=128, num_warps=8)}
