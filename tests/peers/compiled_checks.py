"""`torch.compile` on the emulator. `test_torch_compile` runs these under `wavetile run`, in one process."""

import gc
import inspect
import weakref
from unittest.mock import patch

import pytest
import torch
import torch._inductor.config
import triton
import triton.language as tl
from torch._dynamo.utils import counters
from torch._higher_order_ops import triton_kernel_wrap
from torch._inductor.codecache import PyCodeCache
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch.testing import assert_close
from triton.language.extra.libdevice import tanh

import wavetile
from benchmarks.workloads import models
from wavetile.runtime.kernels import recording
from wavetile.runtime.kernels.variants import Variants

torch._inductor.config.cpu_backend = "triton"
# oneDNN's threads race in the weight gradient of a strided 1x1 convolution with few channels (its issue
# 6035). Without oneDNN, Inductor has to be told to keep the channels last, as it does on a GPU.
torch.backends.mkldnn.enabled = False
torch._inductor.config.force_layout_optimization = True
X = torch.linspace(-3, 3, 8 * 100).view(8, 100)


@pytest.fixture(autouse=True)
def launches():
    torch.compiler.reset()
    with recording.record() as recorded, patch.object(triton_kernel_wrap.log, "warning") as gave_up:
        yield recorded.kernels
    assert not gave_up.called


@pytest.mark.parametrize("name", ["gpt_train", "llama_block", "convnet_train", "decode_step"])
def test_a_model(name, launches, monkeypatch):
    monkeypatch.setenv("WAVETILE_SANITIZE", "1")
    results = []
    for prepare in (lambda function: function, torch.compile):
        function, inputs = models.MODELS[name]("cpu", True)
        leaves = [*inputs, *getattr(function, "parameters", list)()]
        results.append([models.step(prepare(function), inputs), *(leaf.grad for leaf in leaves)])
    assert_close(*results, rtol=1e-3, atol=1e-4)
    assert launches and all(launches.values())


def test_flex_attention(launches):
    """On the CPU, Inductor writes C++ for it, unless it is kept from asking."""
    from torch._inductor.kernel.flex import flex_attention as lowering

    text = inspect.getsource(lowering.flex_attention)
    exec(text.replace('query.get_device().type == "cpu"', "False"), vars(lowering))
    function, inputs = models.flex_attention("cpu", True)
    with torch._inductor.config.patch(benchmark_epilogue_fusion=False):
        assert_close(torch.compile(function)(*inputs), function(*inputs), rtol=1e-3, atol=1e-4)
    assert any("mfma" in kernel.asm["amdgcn"] for kernel in launches)


def test_a_matmul_template(launches):
    options = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON", "test_configs.max_mm_configs": 2}
    assert_close(torch.compile(lambda x: (x @ x.T).relu(), options=options)(X), (X @ X.T).relu())
    assert any("mfma" in kernel.asm["amdgcn"] for kernel in launches)


def test_dynamic_shapes_and_special_functions():
    def function(x):
        return x.softmax(1).cumsum(0) + x.abs().lgamma() + torch.special.bessel_j0(x) + torch.special.i1(x)

    compiled = torch.compile(function, dynamic=True)
    for x in (X, X[:5, :37].clone(), X[:2, :64].clone()):
        assert_close(compiled(x), function(x))


def test_later_launches_are_seen_by_hooks_and_the_profiler():
    compiled, seen = torch.compile(lambda x: x * 3 + 1), []
    for n in range(3):
        assert_close(compiled(X + n), (X + n) * 3 + 1)
    with triton.knobs.runtime.scope(), torch.profiler.profile() as profile:
        triton.knobs.runtime.launch_enter_hook = lambda launch: seen.append(launch.get()["name"])
        compiled(X)
    assert len(seen) == 1 and seen[0] in {event.name for event in profile.events()}


def test_no_tensor_waits_for_the_collector():
    """Or CUDA graphs would find it alive, and then not."""
    compiled = torch.compile(lambda x: x.softmax(1) + 1)
    compiled(X)
    gc.disable()
    try:
        watched = weakref.ref(x := X.clone())
        compiled(x)
        del x
        assert watched() is None
    finally:
        gc.enable()


def test_a_saved_scalar_may_be_overwritten_by_its_gradient():
    a, b = torch.tensor(7.0, requires_grad=True), torch.tensor(2.0, requires_grad=True)
    torch.compile(torch.remainder)(a, b).backward()
    assert (a.grad, b.grad) == (1, -3)


def test_a_bad_index_is_reported():
    with pytest.raises(wavetile.KernelFault, match="index out of bounds"):
        torch.compile(lambda x, at: x[at] + 1)(X, torch.tensor([1, 8]))


def test_a_cooperative_reduction():
    options = {"triton.cooperative_reductions": True, "triton.force_cooperative_reductions": True}
    assert_close(torch.compile(lambda x: x.square().sum(1), options=options)(X), X.square().sum(1))


def test_the_caches_serve_a_second_compile():
    def function(x):
        return (x.sin() * 2).amax(1)

    torch.compile(function)(X)
    torch.compiler.reset()
    PyCodeCache.cache_clear()
    hits = counters["inductor"]["fxgraph_cache_hit"]
    with patch.object(Variants, "_prepare", None):
        assert_close(torch.compile(function)(X), function(X))
    assert counters["inductor"]["fxgraph_cache_hit"] == hits + 1


def test_workers_compile_all_that_a_static_launch_needs():
    from torch._inductor.async_compile import AsyncCompile

    def function(x):
        return (x.log_softmax(1).T.contiguous() + 1).cos()

    with torch._inductor.config.patch(compile_threads=2):
        AsyncCompile.wait_pool_ready()
        assert AsyncCompile.use_process_pool()
        with patch.object(Variants, "_prepare", None):
            assert_close(torch.compile(function)(X), function(X))
        compiled = torch.compile(function, dynamic=True)  # this variant is left for the launch to compile
        assert_close(compiled(X[:3, :7].clone()), function(X[:3, :7]))


def test_a_pytorch_that_does_not_fit_is_told_so(monkeypatch):
    monkeypatch.delattr(CachingAutotuner, "_create_compile_meta")
    with wavetile.install(), pytest.raises(Exception, match=r"needs PyTorch 2\.11.*_create_compile_meta"):
        torch.compile(lambda x: x - 7)(X)


def test_cpp_wrapper_is_refused():
    with pytest.raises(Exception, match="AOTInductor are not supported"):
        torch.compile(lambda x: x + 1, options={"cpp_wrapper": True})(X)


SCALE: tl.constexpr = tl.constexpr(0.5)
WIDE = tl.constexpr(tl.float32)


@triton.constexpr_function
def doubled(n):
    return 2 * n


@triton.jit
def squashed(x):
    return tanh(x.to(WIDE)) * SCALE


@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})], key=["n"])
@triton.jit
def squash(x, n, bias, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = squashed(tl.load(x + at, at < n)) * doubled(3)
    tl.store(out + at, value if bias is None else value + tl.load(bias), at < n)


def launch_squash(x, kernel=squash):
    out, n = torch.empty_like(x), x.numel()
    kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, n, None, out)
    return out


@torch.library.triton_op("checks::squash", mutates_args=())
def squash_op(x: torch.Tensor) -> torch.Tensor:
    return launch_squash(x, torch.library.wrap_triton(squash))


@pytest.mark.parametrize("launch", [launch_squash, squash_op], ids=["kernel", "triton_op"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_users_kernel(launch, dynamic):
    compiled = torch.compile(lambda x: launch(x + 1) + x, fullgraph=True, dynamic=dynamic)
    assert_close(compiled(X), 3 * (X + 1).tanh() + X)


def test_a_users_kernel_may_call_into_a_module_that_has_the_same_names(tmp_path, monkeypatch):
    (tmp_path / "elsewhere.py").write_text(
        "import triton\nfrom triton.language import constexpr, max\nSCALE = constexpr(3.0)\n"
        "@triton.jit\ndef squashed(x): return x * SCALE\n"
        "@triton.jit\ndef largest(x): return max(squashed(x), 0)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    import elsewhere

    @triton.jit
    def kernel(x):
        value = elsewhere.largest(tl.load(x + tl.arange(0, 8)))
        tl.store(x, max(squashed(value), -9.0) + SCALE * elsewhere.SCALE)

    x = torch.arange(8.0) / 100
    torch.compile(lambda x: kernel[(1,)](x), fullgraph=True)(x)
    assert_close(x[0], torch.tensor(0.21).tanh() / 2 + 1.5)


def test_pytorch_is_told_what_a_kernel_writes():
    given = {"x": X, "n": 800, "bias": X, "out": X.clone()}
    index = triton_kernel_wrap.kernel_side_table.add_kernel(squash)
    constants = triton_kernel_wrap.kernel_side_table.add_constant_args({})
    assert triton_kernel_wrap.get_mutated_tensors(index, constants, given, {}) == ["out"]
