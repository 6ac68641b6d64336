"""Installed outside the checkout, an example runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPO = Path(__file__).parents[2]


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_example_runs_after_installing(tmp_path, way):
    pip, site = [sys.executable, "-m", "pip", "-q"], tmp_path / "site"
    source = f"git+{REPO.as_uri()}"
    if way == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, REPO], check=True)
        (source,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--no-compile", "--target", site, source], check=True)
    script = Path(shutil.copy(REPO / "examples/softmax.py", tmp_path))
    script.write_text(script.read_text() + "import wavetile; print(wavetile.__file__)\n")
    environment = os.environ | {"PYTHONPATH": str(site)}
    output = subprocess.check_output(
        [site / "bin/wavetile", "run", script], cwd=tmp_path, env=environment, text=True
    )
    assert "the largest error" in output and str(site) in output
