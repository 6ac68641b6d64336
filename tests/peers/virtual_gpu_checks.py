"""What a program written for a card expects of PyTorch. `test_virtual_gpu.py` runs these."""

import copy
import gc
import io
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from torch.utils.checkpoint import checkpoint

CARD = torch.device("cuda:0")


@pytest.fixture(autouse=True)
def same_draws():
    torch.manual_seed(0)


@triton.jit
def _double(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)


def double(x):
    assert x.is_cuda
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    _double[(triton.cdiv(x.numel(), 64),)](x.contiguous(), y, x.numel(), BLOCK=64)
    return y


def doubled_on_the_card():
    return double(torch.arange(3.0, device="cuda")).tolist()


def test_the_card_is_as_rocm_shows_it():
    arch = triton.runtime.driver.active.get_current_target().arch
    card = torch.cuda.get_device_properties(0)
    assert torch.cuda.is_available() and torch.cuda.device_count() == 1 and torch.version.hip
    assert card.gcnArchName.startswith(arch) and card.warp_size == 64
    assert torch.cuda.get_device_capability() == torch.cuda.get_device_capability(()) == (9, int(arch[4]))
    assert triton.runtime.driver.active.get_active_torch_device() == CARD
    assert torch.accelerator.current_accelerator().type == "cuda"
    with torch.cuda.device(CARD), pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.ones(1, device="cuda:1")


@pytest.mark.parametrize("device", ["cuda", "cuda:0", 0, CARD])
def test_ways_onto_the_card(device):
    host = torch.ones(3)
    made = [
        torch.zeros(3, device=device),
        torch.tensor([1.0], device=device),
        torch.as_tensor(host.numpy(), device=device),
        torch.as_tensor(host, device=device),
        torch.rand_like(host, device=device),
        host.new_ones(2, device=device),
        host.to(device),
        host.to(device, torch.half),
        host.to(device=device, non_blocking=True),
        host.cuda(device),
        host.to(host.cuda()),
        host.type_as(host.cuda()),
        torch.nn.Linear(2, 2, device=device).weight,
        torch.nn.Linear(2, 2).to(device).bias,
    ]
    for tensor in made:
        assert tensor.device == CARD and tensor.is_cuda and not tensor.is_cpu and tensor.get_device() == 0
        assert tensor.data_ptr() != host.data_ptr()
    assert host.device.type == "cpu" and not host.is_cuda


def test_results_are_where_their_operands_are():
    for x in (torch.ones(2, 2), torch.ones(2, 2, device="cuda"), torch.from_numpy(np.ones((2, 2)))):
        results = [x + 1, x @ x, x[0], *x.max(0), torch.cat([x, x]), torch.zeros_like(x), x.new_zeros(1)]
        results += [x.half(), x.softmax(0), copy.deepcopy(x), torch.as_tensor(x), x * torch.tensor(2.0)]
        results += [x[torch.tensor([0])], x.to_sparse().to_dense(), torch.vmap(torch.sin)(x)]
        assert {result.device for result in results} == {x.device}
    assert torch.ones(1, device="meta").device.type == "meta"


def test_host_and_card_are_distinct():
    host = torch.ones(4)
    card = host.cuda()
    back = card.cpu()
    card += 1
    assert host.tolist() == back.tolist() == [1] * 4 and not back.is_cuda
    assert card.cuda() is card and back.cpu() is back and "device='cuda:0'" in repr(card)
    assert host.copy_(card).tolist() == [2] * 4 and not host.is_cuda
    with pytest.raises(RuntimeError, match="same device"):
        host + card
    with pytest.raises(TypeError, match="to numpy"):
        card.numpy()
    for x, y in ((host, card), (host, back)):
        with pytest.raises(ValueError, match=r"`x`.* is on (cpu|the host)"):
            _double[(1,)](x, y, 4, BLOCK=64)
    _double[(1,)](host.pin_memory(), card, 4, BLOCK=64)
    assert card.tolist() == [4] * 4


def test_the_default_device():
    with torch.device("cuda"):
        assert torch.ones(1).is_cuda and torch.nn.Linear(1, 1).weight.is_cuda
        assert not torch.ones(1, device="cpu").is_cuda
    torch.set_default_device("cuda")
    try:
        assert torch.tensor([1]).is_cuda and torch.get_default_device() == CARD
    finally:
        torch.set_default_device(None)
    assert not torch.ones(1).is_cuda


def test_saving_and_loading():
    torch.save([torch.ones(1), torch.ones(1).cuda()], file := io.BytesIO())
    for location, expected in ((None, [False, True]), ("cpu", [False, False]), ("cuda", [True, True])):
        file.seek(0)
        assert [each.is_cuda for each in torch.load(file, map_location=location)] == expected


class Double(torch.autograd.Function):
    forward = staticmethod(torch.amp.custom_fwd(lambda ctx, x: double(x), device_type="cuda"))
    backward = staticmethod(torch.amp.custom_bwd(lambda ctx, grad: double(grad), device_type="cuda"))


def test_autograd_and_training():
    host = torch.ones(4, requires_grad=True)
    model = torch.nn.Linear(4, 4).cuda()
    optimiser, before = torch.optim.AdamW(model.parameters()), model.weight.clone()
    Double.apply(model(host.cuda())).sum().cpu().backward()
    assert model.bias.grad.tolist() == [2] * 4 and model.bias.grad.is_cuda and not host.grad.is_cuda
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimiser.step()
    assert not torch.equal(model.weight, before)


def test_custom_ops_go_by_device():
    @torch.library.custom_op("checks::twice", mutates_args=(), device_types="cuda")
    def twice(x: torch.Tensor) -> torch.Tensor:
        return double(x)

    twice.register_autograd(lambda ctx, grad: twice(grad))
    x = torch.ones(2, device="cuda", requires_grad=True)
    assert torch.autograd.grad(twice(x).sum(), x)[0].tolist() == [2, 2]
    with pytest.raises(NotImplementedError, match="CPU"):
        twice(torch.ones(2))
    twice.register_kernel("cpu")(lambda x: x * 3)
    assert twice(torch.ones(2)).tolist() == [3, 3] and twice(x).tolist() == [2, 2]


@pytest.mark.filterwarnings("error")
def test_an_override_of_an_operator_is_for_the_card_alone():
    x = torch.ones(2)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("neg", double, "CUDA")
        assert (-x).tolist() == [-1, -1] and (-x.cuda()).tolist() == [2, 2]
    assert (-x.cuda()).tolist() == [-1, -1]


def test_log_softmax_rounds_once():
    x = torch.randn(4, 32000, device="cuda", dtype=torch.bfloat16)
    assert torch.equal(x.log_softmax(1), x.float().log_softmax(1).bfloat16())


def test_autocast():
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda"):
        assert torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda") == torch.half
        assert (x @ x).dtype == torch.half and (x @ x).softmax(0).dtype == torch.float
        assert (x.cpu() @ x.cpu()).dtype == torch.float
    assert (x @ x).dtype == torch.float and torch.get_autocast_dtype("cpu") == torch.bfloat16
    weight = torch.nn.Parameter(x.clone())
    scaler, optimiser = torch.amp.GradScaler("cuda"), torch.optim.SGD([weight], lr=1)
    scaler.scale(weight.sum()).backward()
    scaler.step(optimiser)
    scaler.update()
    assert scaler.is_enabled() and not weight.any()


def test_generators():
    def draws():
        return torch.rand(4, device="cuda").tolist(), torch.rand(4, device="cuda").tolist()

    torch.manual_seed(3)
    first, on_host = draws(), torch.rand(4).tolist()
    assert torch.cuda.default_generators[0].get_state().view(torch.int64).tolist() == [3, 8]
    torch.manual_seed(3)
    assert torch.rand(4).tolist() == on_host and draws() == first and first[0] not in (first[1], on_host)
    own = torch.Generator("cuda").manual_seed(3)
    assert torch.rand(4, device="cuda", generator=own).tolist() == first[0] and own.device.type == "cuda"
    assert isinstance(own, torch.Generator) and isinstance(torch.Generator(), torch.Generator)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_draws_the_same_numbers_again(is_reentrant):
    x = torch.ones(64, device="cuda", requires_grad=True)
    (y := checkpoint(torch.nn.functional.dropout, x, use_reentrant=is_reentrant)).sum().backward()
    assert torch.equal(x.grad, y)


def test_a_size_from_the_card_does_not_put_a_tensor_there():
    n = torch.tensor(3, device="cuda")
    made = torch.arange(n), torch.zeros(n), torch.tensor([n, n]), torch.empty(2).fill_(n)
    assert not any(each.is_cuda for each in made) and torch.as_tensor(n).is_cuda


def test_options_that_only_a_card_has():
    from torch.nn.attention import SDPBackend, sdpa_kernel

    x = torch.full((1, 1, 8, 8), 256, dtype=torch.float16, device="cuda")
    assert torch.mm(x[0, 0], x[0, 0], out_dtype=torch.float32).unique().tolist() == [8 * 256**2]
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        assert torch.equal(torch.nn.functional.scaled_dot_product_attention(x, x, x), x)


def test_opcheck_can_compile_an_operator_with_a_gradient():
    @torch.library.custom_op("checks::checked", mutates_args=(), device_types="cuda")
    def checked(x: torch.Tensor) -> torch.Tensor:
        return double(x)

    checked.register_fake(torch.empty_like)
    checked.register_autograd(lambda context, gradient: 2 * gradient)
    outcomes = torch.library.opcheck(checked, (torch.ones(4, device="cuda", requires_grad=True),))
    assert set(outcomes.values()) == {"SUCCESS"}


def test_streams_events_and_memory():
    gc.collect()
    before, stream = torch.cuda.memory_allocated(), torch.cuda.Stream()
    start, end = torch.get_device_module().Event(enable_timing=True), torch.Event("cuda", enable_timing=True)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        assert torch.cuda.current_stream() == stream
        start.record()
        y = double(torch.ones(256, device="cuda"))
        end.record()
    y.record_stream(stream)
    torch.cuda.synchronize()
    gc.collect()
    assert start.elapsed_time(end) > 0 and torch.cuda.current_stream() == torch.cuda.default_stream()
    assert torch.cuda.max_memory_allocated() >= torch.cuda.memory_allocated() == before + 1024


def test_a_data_loader_pins_its_batches():
    (batch,) = torch.utils.data.DataLoader([torch.ones(2)], pin_memory=True)
    assert batch.is_pinned() and double(batch.cuda(non_blocking=True)).tolist() == [[2, 2]]


def test_threads():
    with ThreadPoolExecutor(2) as pool:
        assert pool.submit(doubled_on_the_card).result() == [0, 2, 4]


def test_child_processes():
    code = f"import runpy; print(runpy.run_path({__file__!r})['doubled_on_the_card']())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[0.0, 2.0, 4.0]\n"
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(eval, ["__import__('torch').ones(1).cuda().is_cuda"])


@triton.jit
def _gather(table, out):
    source = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.program_id(0), tl.load(source))


def test_a_table_of_pointers():
    blocks, out = [torch.full((4,), n, device="cuda") for n in (5.0, 7.0)], torch.zeros(2, device="cuda")
    _gather[(2,)](torch.tensor([block.data_ptr() for block in blocks], device="cuda"), out)
    assert out.tolist() == [5, 7]
    host = torch.ones(4)
    with pytest.raises(Exception, match="out-of-bounds"):
        _gather[(1,)](torch.tensor([host.data_ptr()], device="cuda"), out)


def test_what_needs_a_real_card_says_so():
    from torch.utils.cpp_extension import load_inline

    with pytest.raises(RuntimeError, match="a CUDA graph needs a real card"):
        torch.cuda.CUDAGraph()
    with pytest.raises(RuntimeError, match="extension `native` needs a real card"):
        load_inline("native", "", cuda_sources="__global__ void nothing() {}")
    torch.library.define("checks::native", "(Tensor x) -> Tensor")
    with pytest.raises(NotImplementedError, match="needs a real card"):
        torch.ops.checks.native(torch.ones(1, device="cuda"))


def test_torch_compile():
    from wavetile.runtime.kernels import recording

    def function(x, weight):
        assert x.is_cuda and torch.cuda.is_available()
        shift = torch.arange(8, device=x.device) + torch.ones(8, device="cuda")
        return (x * weight + shift).softmax(-1)[:, 0]

    x, weight = torch.randn(4, 8, device="cuda"), torch.randn(8, device="cuda", requires_grad=True)
    with recording.record() as recorded:
        result = torch.compile(function, fullgraph=True)(x, weight)
        (gradient,) = torch.autograd.grad(result.sum(), weight)
    assert len(recorded.kernels) >= 2 and result.is_cuda and gradient.is_cuda
    expected = function(x, weight)
    torch.testing.assert_close([result, gradient], [expected, *torch.autograd.grad(expected.sum(), weight)])


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_torch_compile_in_the_modes_that_would_replay_graphs(mode):
    def function(x, weight):
        return (x @ weight).relu()

    torch.compiler.reset()
    assert torch.backends.cuda.is_built()
    compiled = torch.compile(function, mode=mode)
    few = {"test_configs.max_mm_configs": 2, "max_autotune_gemm_backends": "TRITON"}
    with torch._inductor.config.patch(few):
        for _ in range(3):  # a card warms up, records, and replays
            torch.compiler.cudagraph_mark_step_begin()
            x, weight = torch.randn(2, 16, 16, device="cuda")
            torch.testing.assert_close(compiled(x, weight), function(x, weight))


def test_torch_compile_with_a_kernel_and_copies():
    @torch.compile
    def function(host):
        card = double(host.cuda() + 1)
        return card, card.cpu() + host

    card, host = function(torch.ones(4))
    assert card.is_cuda and not host.is_cuda and host.tolist() == [5] * 4


def test_torch_compile_tells_the_host_from_the_card():
    function = torch.compile(lambda x: x + x.is_cuda, backend="eager")
    assert [function(torch.zeros(1, device=device)).item() for device in ("cpu", "cuda", "cpu")] == [0, 1, 0]


def test_torch_compile_sees_the_card_in_nested_graphs():
    class Shift(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x + torch.full((1,), x.is_cuda, device=x.device)

        @staticmethod
        def backward(context, gradient):
            return gradient + gradient.is_cuda

    @torch.compile(backend="aot_eager", fullgraph=True)
    def function(x):
        return checkpoint(lambda y: Shift.apply(y), x, use_reentrant=False)

    x = torch.zeros(1, device="cuda", requires_grad=True)
    (y := function(x)).backward()
    assert (y.item(), x.grad.item()) == (1, 2)


def test_torch_compile_draws_from_the_cards_generator():
    x, function = torch.empty(4, device="cuda"), torch.compile(lambda x: torch.rand_like(x), backend="eager")
    torch.cuda.manual_seed(1)
    first = function(x)
    torch.cuda.manual_seed(1)
    assert torch.equal(function(x), first) and not torch.equal(function(x), first)
