"""Published kernel libraries run unchanged. They keep the Triton they import, so they get a process."""

import subprocess
import sys
from pathlib import Path


def test_liger_and_fla_match_pytorch():
    checks = Path(__file__).with_name("library_checks.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "wavetile.pytest_plugin", "--wavetile", checks]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-8000:]
