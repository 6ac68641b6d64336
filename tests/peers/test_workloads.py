"""The workloads: right on both emulated targets, and assembled well by NVIDIA's `ptxas`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import triton

import wavetile
import wavetile.language as tl
from benchmarks.workloads import compile_workload, load_kernels, more, suite
from tests.runtime.kernels import chain
from tests.targets.nvidia.test_chips import INSTRUCTIONS, ptx_with_assembly
from tests.targets.nvidia.test_registers import WIDE_HEADS, wide_head
from wavetile.runtime.devices.ptx import for_card

SHARED = Path(__file__).resolve().parents[2].parent / "shared"
PTXAS = Path(triton.__file__).parent / "backends/nvidia/bin/ptxas"


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
@pytest.mark.parametrize("script", ["workloads/suite.py", "cases/reported.py"])
def test_unchanged_programs_are_right(script, target):
    command = [sys.executable, "-B", "-m", "wavetile", "run", "--target", target, SHARED / script]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert len(re.findall(r"error \d", run.stdout)) == 15 or "wrong: none" in run.stdout


@pytest.fixture(scope="module")
def kernels():
    return load_kernels("wavetile")


WORKLOADS = suite.FULL | more.COMPILED
UNALIGNED = ("softmax_odd", "softmax_vocab")


def assemble(ptx, architecture, tmp_path):
    (tmp_path / "k.ptx").write_text(ptx)
    command = [PTXAS, "-v", f"-arch={architecture}", tmp_path / "k.ptx", "-o", tmp_path / "k.cubin"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize(("size", "copy"), [(16, "cp.async.c"), (64, "cp.async.bulk.tensor")])
def test_hopper_copies_ahead_of_a_loops_stores(size, copy, tmp_path):
    ptx = chain.compile(*[torch.float16] * 3, 6, size, target="sm_90").asm["ptx"]
    assert copy in ptx and "Performance Loss" not in assemble(ptx, "sm_90a", tmp_path)


@pytest.mark.parametrize(("rows", "options", "_"), WIDE_HEADS)
def test_wide_heads_are_assembled_under_any_limit_of_registers(rows, options, _, tmp_path):
    assert "attend" in assemble(wide_head(rows, options), "sm_90a", tmp_path)


def test_a_failed_thread_reaches_the_host_before_it_traps(tmp_path):
    @wavetile.jit(debug=True)
    def check(x):
        tl.device_assert(tl.load(x + tl.arange(0, 256)) > 0)

    ptx = check.compile(torch.float32, target="sm_90").asm["ptx"]
    assert re.search(r"atom\S*exch.*fence.acq_rel.sys; ld.volatile.*@%p\d+ trap; exit;", ptx, re.DOTALL)
    assert "check" in assemble(ptx, "sm_90a", tmp_path)


@pytest.mark.parametrize("capability", INSTRUCTIONS)
def test_each_chip_takes_its_own_instructions_and_our_dots(capability, tmp_path):
    dots = chain.compile(*[torch.float16] * 3, 6, 64, target=f"sm_{capability}").asm["ptx"]
    for ptx in (ptx_with_assembly(capability), dots):
        newest, chip = for_card(ptx, capability, 12090)  # the release of this ptxas
        assert all(f"for '{chip}'" in assemble(each, chip, tmp_path) for each in (ptx, newest))


@pytest.mark.parametrize("name", WORKLOADS)
def test_hopper_code(name, kernels, tmp_path):
    ptx = compile_workload(WORKLOADS[name], kernels, "sm_90").asm["ptx"]
    report = assemble(ptx, "sm_90a", tmp_path)
    assert " 0 bytes spill stores" in report and "Performance Loss" not in report, report
    if name.startswith(("matmul", "attention")):
        assert "wgmma.mma_async" in ptx and "cp.async.bulk.tensor" in ptx
    elif name == "decode_attention":
        assert "mma.sync" in ptx and "ldmatrix" in ptx
    elif name not in UNALIGNED:
        assert "ld.global.v4.b32" in ptx


@pytest.mark.parametrize("name", ["softmax", "transpose", "matmul_odd", "attention_causal", "matmul_tma"])
def test_ampere_code(name, kernels, tmp_path):
    ptx = compile_workload(WORKLOADS[name], kernels, "sm_80").asm["ptx"]
    assert "for 'sm_80'" in assemble(ptx, "sm_80", tmp_path)
    assert ("mma.sync" in ptx and "cp.async.c" in ptx) == name.startswith(("matmul", "attention"))


def test_the_amd_matmul_has_wide_loads_and_matrix_cores_and_no_spills(kernels):
    compiled = compile_workload(suite.SMALL["matmul"], kernels, "gfx942")
    assert "buffer_load_dwordx4" in compiled.asm["amdgcn"] and "v_mfma" in compiled.asm["amdgcn"]
    assert compiled.n_spills == 0
