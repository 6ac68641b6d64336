"""The driver on a real GPU: streams, graphs, threads, the log, and autotuning."""

import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import wavetile
import wavetile.language as tl
from tests.runtime.kernels import chain, chained, fresh, meet, put, scale
from tests.targets.nvidia.test_chips import INSTRUCTIONS, with_assembly
from wavetile.cli.selftest_kernels import CHECKS
from wavetile.tools.tensor_descriptor import TensorDescriptor


@pytest.fixture
def x():
    return torch.arange(4096, device="cuda", dtype=torch.float32)


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_the_selftest_kernels(check):
    assert check(lambda array: torch.from_numpy(array).cuda(), lambda tensor: tensor.cpu().numpy()).n_regs > 0


def test_a_compiled_kernel_is_launched_on_the_stream_that_it_is_given():
    out, side = torch.zeros(1, device="cuda", dtype=torch.int32), torch.cuda.Stream()
    compiled = fresh(put)[(1,)](out, 5)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(100_000_000)
        out.fill_(6)
    compiled[(1,)](out, 7, stream=side.cuda_stream)  # on any other stream, it would come before the 6
    torch.cuda.synchronize()
    assert out.item() == 7


def test_a_setting_takes_effect_after_quick_launches(monkeypatch):
    kernel, out = fresh(put), torch.zeros(1, device="cuda", dtype=torch.int32)
    for debug in (False, True, False):
        monkeypatch.setenv("TRITON_DEBUG", str(int(debug)))
        assert [kernel[(1,)](out, 5).options.debug for _ in range(4)] == [debug] * 4


def test_repeated_launches_never_take_the_wrong_code(x):
    calls = [
        (x, 2.0, 256),
        (x, 1, 256),
        (x, 2.0, 255),
        (x[1:], 2.0, 256),
        (x.int(), 3, 9),
        (x.half(), 3.0, 1),
    ]
    for source, factor, n in calls * 4:
        out = torch.zeros_like(x)
        scale[(1,)](source, out, factor, n, BLOCK=256, num_warps=1)
        assert torch.equal(out[:n], source[:n].float() * factor) and not out[n:].any()
    with pytest.raises(wavetile.CompilationError, match="argument `x` of `scale` is on cpu"):
        scale[(1,)](x.cpu(), out, 2.0, 256, BLOCK=256, num_warps=1)


@pytest.mark.parametrize(("size", "num_warps", "shifts"), [(32, 1, (None, 1, 0)), (64, 4, (None, 0))])
def test_repeated_launches_pipeline_only_while_the_storages_are_apart(size, num_warps, shifts):
    """Feeding back, with a shift of 1, would be a race between several warps."""
    kernel = fresh(chain)
    for shift in shifts * 4:
        a, b = (torch.randint(-2, 3, (count, size, size), device="cuda").half() for count in (6, 7))
        expected = chained(a.cpu().numpy(), b.cpu().numpy(), shift)
        out = torch.zeros_like(b) if shift is None else b[shift:]
        compiled = kernel[(1,)](a, b, out, 6, size, num_warps=num_warps)
        assert (out[:6].cpu().numpy() == expected).all()
        assert ("cp.async" in compiled.asm["ptx"]) == (shift is None)
    assert len(kernel.launcher.memo) == 2


@pytest.mark.parametrize("setting", ["sm_90", "sm_80"])
@pytest.mark.parametrize("target", ["sm_90", "sm_80"])
def test_compiled_code_runs_for_its_own_target_whatever_the_setting(x, target, setting, monkeypatch):
    monkeypatch.setenv("WAVETILE_TARGET", setting)
    kernel, out = fresh(scale), torch.zeros_like(x)
    compiled = kernel.compile(x, out, 2.0, 4096, target=target)
    assert compiled[(64,)](x, out, 2.0, 4096).target == target
    assert torch.equal(out, x * 2) and compiled.n_regs > 0
    assert kernel[(64,)](x, out, 2.0, 4096).target == setting


def test_target_info_describes_the_gpu_outside_a_kernel():
    assert tl.target_info.is_cuda() and not tl.target_info.is_hip()
    assert tl.target_info.cuda_capability_geq(*torch.cuda.get_device_capability())


def test_a_launcher_that_is_kept(x):
    kernel, out = fresh(scale), torch.zeros_like(x)
    launch = kernel[(64,)]
    for factor in (2.0, 3.0, 4.0, 5.0):
        launch(x, out, factor, 4096)
        assert torch.equal(out, x * factor)
    assert kernel.launcher.memo


def test_a_name_that_is_no_symbol(x):
    @wavetile.jit
    def größe(out):
        tl.store(out, 7.0)

    größe[(1,)](x)
    assert x[0] == 7


def test_a_graph_captures_first_and_repeated_launches(x):
    kernel, graph, expected = fresh(scale), torch.cuda.CUDAGraph(), x * 2**8
    with torch.cuda.graph(graph):
        for _ in range(4):
            kernel[(64,)](x, x, 2.0, 4096)
    graph.replay()
    graph.replay()
    assert torch.equal(x, expected)


def test_a_cooperative_grid_runs_only_if_it_fits():
    card = torch.cuda.get_device_properties()
    most = card.multi_processor_count * (card.max_threads_per_multi_processor // 512)
    for _ in range(4):
        count = torch.zeros(1, dtype=torch.int32, device="cuda")
        meet[(most,)](count, num_warps=16, launch_cooperative_grid=True)
        with pytest.raises(wavetile.CompilationError, match=f"the card holds {most} of"):
            meet[(most + 1,)](count, num_warps=16, launch_cooperative_grid=True)
        assert count.item() == most


def test_threads_launch_on_their_own_streams(x):
    kernel = fresh(scale)
    torch.cuda.synchronize()

    def work(factor):
        with torch.cuda.stream(torch.cuda.Stream()):
            out = torch.zeros_like(x)
            torch.cuda._sleep(10_000_000)  # a launch on another stream would overtake what follows
            source = x + 1
            for _ in range(500):
                kernel[(64,)](source, out, float(factor), 4096)
            return torch.equal(out, source * factor)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_a_thread_that_has_never_touched_the_gpu(x):
    for _ in range(3):
        put[(1,)](x, 1.0)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: put[(1,)](x, 7.0)).result()
    assert x[0] == 7


def test_descriptors():
    @wavetile.jit
    def shift(source, out):
        out.store([0, 0], source.load([8, 16]))

    sources = [torch.randn(rows, 64, device="cuda").half() for rows in (40, 40, 24)]
    out = torch.ones(64, 64, device="cuda").half()
    for source in sources * 4:  # the later ones go the quick way, with their tensor maps ready made
        shift[(1,)](*(TensorDescriptor.from_tensor(tensor, [64, 64]) for tensor in (source, out)))
        assert torch.equal(out, torch.nn.functional.pad(source[8:, 16:], (0, 16, 0, 72 - len(source))))
    assert len(shift.launcher.memo) == 3


def test_printing(x, capsys):
    @wavetile.jit
    def show(x):
        tl.device_print("x", tl.load(x + tl.program_id(0) * 128 + tl.arange(0, 128)))

    show[(8,)](x)
    expected = [f"pid ({n // 128}, 0, 0) idx ({n % 128:3}) x: {n}.000000" for n in range(1024)]
    assert capsys.readouterr().out.splitlines() == expected


def test_a_failed_assertion_is_reported_at_its_line(tmp_path):
    (script := tmp_path / "asserting.py").write_text(
        "import torch, triton, triton.language as tl\n"
        "@triton.jit(debug=True)\n"
        "def check(x):\n"
        "    tl.device_assert(tl.load(x + tl.program_id(0)) != 5, 'five')\n"
        "check[(8,)](torch.arange(8, device='cuda'))\n"
    )
    result = subprocess.run([sys.executable, "-m", "wavetile", "run", script], capture_output=True, text=True)
    assert "asserting.py:4" in result.stderr and "program (5, 0, 0) of `check`: five" in result.stderr, (
        result.stderr
    )


ASSERTING = """
import os, threading, torch, triton, triton.language as tl
@triton.jit(debug=True)
def check(x, WAITS: tl.constexpr):
    tl.device_assert(tl.load(x + tl.program_id(0)) != 5, 'five')
    if WAITS:
        tl.atomic_add(x + 8, 1)
        while tl.atomic_add(x + 8, 0) < 16:
            pass
x = torch.arange(9, device='cuda')
"""
REPLAYED = """
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    check[(8,)](x, False)
graph.replay()
torch.cuda.synchronize()
"""
AWAITED = """
check[(8,)](x, True)
threading.Timer(4, os._exit, [1]).start()
torch.cuda.synchronize()
"""


def run_asserting(folder, ending):
    """A trap ends the CUDA context, so it takes a process of its own."""
    (script := folder / "asserting.py").write_text(ASSERTING + ending)
    command = [sys.executable, "-m", "wavetile", "run", script]
    return subprocess.run(command, capture_output=True, text=True, timeout=90)


@pytest.mark.parametrize("ending", [REPLAYED, AWAITED], ids=["in a graph", "while others wait"])
def test_a_failed_assertion_always_has_its_message(tmp_path, ending):
    result = run_asserting(tmp_path, ending)
    assert "program (5, 0, 0) of `check`: five" in result.stderr and result.returncode == 1, result.stderr


UNAWAITED = """
for _ in range(4):
    check[(4,)](x, False)
check[(8,)](x, False)
try:
    x.cpu()
except RuntimeError:
    print("PyTorch raised")
try:
    check[(4,)](x, {})
except triton.TritonError as fault:
    print(fault)
"""


@pytest.mark.parametrize("is_new", [False, True], ids=["a quick launch", "a first launch"])
def test_pytorch_gives_no_result_after_a_failed_assertion_and_the_next_launch_says_why(tmp_path, is_new):
    result = run_asserting(tmp_path, UNAWAITED.format(is_new))
    assert "PyTorch raised" in result.stdout and "(5, 0, 0) of `check`: five" in result.stdout, result


DEBUGGED = """
for _ in range(4):
    check[(4,)](x, False)
triton.knobs.runtime.debug = True
for _ in range(4):
    try:
        check[(8,)](x, False)
    except triton.TritonError as fault:
        print(fault, x.sum().item())
"""


def test_while_the_process_is_debugged_a_launch_raises_its_own_failure_and_the_context_lives(tmp_path):
    result = run_asserting(tmp_path, DEBUGGED)
    assert result.stdout.count("(5, 0, 0) of `check`: five") == 4 and result.returncode == 0, result


def test_autotuning_avoids_a_bad_configuration():
    configs = [wavetile.Config({"BLOCK": block}, num_warps=1) for block in (1, 512, 1024, 2)]
    kernel = wavetile.autotune(configs, ["n"], restore_value=["x"])(fresh(scale))
    x = torch.ones(1 << 22, device="cuda")
    kernel[lambda meta: (len(x) // meta["BLOCK"],)](x, x, 2.0, len(x))
    assert kernel.best_config.kwargs["BLOCK"] >= 512 and (x == 2).all()


@wavetile.jit
def assembled(x, TEXT: tl.constexpr):
    tl.store(x, tl.inline_asm_elementwise(TEXT, "=f,f", [tl.load(x)], tl.float32, True, 1))


def test_autotuning_skips_what_the_assembler_refuses():
    configs = [wavetile.Config({"TEXT": f"{name}.f32 $0, $1;"}) for name in ("no_such", "abs")]
    wavetile.autotune(configs, [])(assembled)[(1,)](x := torch.tensor([-2.0], device="cuda"))
    assert x.item() == 2
    with pytest.raises(RuntimeError, match="refused the PTX"):
        wavetile.autotune(configs[:1] * 2, [])(assembled)[(1,)](x)


def test_a_path_of_any_characters(x, tmp_path):
    (path := tmp_path / 'café "\n\\' / 'k"é\n.py').parent.mkdir()
    path.write_text(
        "import wavetile, wavetile.language as tl\n@wavetile.jit\ndef two(x):\n    tl.store(x, 2.0)\n"
    )
    runpy.run_path(str(path))["two"][(1,)](x)
    assert x[0] == 2


def test_inline_ptx_may_hold_what_the_driver_knows(x):
    """On Hopper, this needs a driver for CUDA 12.7."""
    major, minor = torch.cuda.get_device_capability()
    if (capability := 10 * major + minor) not in INSTRUCTIONS:
        pytest.skip("this card has no instructions beyond Ampere's")
    out = torch.ones(1, dtype=torch.int32, device="cuda")
    with_assembly[(1,)](x, out, INSTRUCTIONS[capability], capability)
    assert out.item() == 0
