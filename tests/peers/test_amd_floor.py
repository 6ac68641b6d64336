"""Wherever Triton's own tests expect a buffer op, we make one too."""

import re
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

from wavetile.cli.opt import command, split

TESTS = Path(__file__).parents[3] / "shared/conformance/triton/TritonGPU/amd"
BUFFER_OP = r"buffer_(load_to_local|load|store|atomic_rmw|atomic_cas)\b"


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
@pytest.mark.parametrize("name", ["amd-convert-buffer-ops.mlir", "amd-convert-buffer-ops-small-tensor.mlir"])
def test_buffer_op_floor(name, target):
    text = (TESTS / name).read_text()
    (flag,) = re.findall(rf'(--tritonamdgpu-convert-buffer-ops=)"([^"]*{target}[^"]*)"', text)
    missing, total = {}, 0
    for line, case in split(text):
        expected = Counter(re.findall(rf"// *(?:COMMON|{target.upper()}-ONLY): .*?{BUFFER_OP}", case))
        result = CliRunner().invoke(command, ["".join(flag)], input=case)
        assert result.exit_code == 0, result.output
        total += expected.total()
        if short := expected - Counter(re.findall(rf"amdgpu\.{BUFFER_OP}", result.output)):
            missing[line] = dict(short)
    assert total > 20
    assert not missing
