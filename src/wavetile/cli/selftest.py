"""`wavetile selftest`: a few kernels on whatever GPU is present, and a report to paste into a bug report."""

from __future__ import annotations

import contextlib
import importlib
import platform
import sys
from typing import Any

import click

import wavetile
from wavetile.runtime import devices


def _versions() -> dict[str, str]:
    import llvmlite.binding

    found = {
        "wavetile": wavetile.__version__,
        "python": f"{platform.python_version()} on {platform.platform()}",
    }
    found["llvm"] = ".".join(map(str, llvmlite.binding.llvm_version_info))
    if torch := sys.modules.get("torch"):
        found["torch"] = f"{torch.__version__} (cuda {torch.version.cuda}, hip {torch.version.hip})"
    return found


@click.command()
def command() -> None:
    """Run a set of kernels on the GPU that PyTorch sees, or else on the emulator, and print a report."""
    from .selftest_kernels import CHECKS

    with contextlib.suppress(ImportError):
        importlib.import_module("torch")
    device = devices.default()
    name = sys.modules["torch"].cuda.get_device_name() if device.is_gpu else device.properties()["name"]

    def put(array: Any) -> Any:
        return sys.modules["torch"].from_numpy(array).cuda() if device.is_gpu else array

    def get(tensor: Any) -> Any:
        return tensor.cpu().numpy() if device.is_gpu else tensor

    for key, value in (_versions() | {"device": f"{name}, {device.target}"}).items():
        click.echo(f"{key + ':':10}{value}")
    failed = 0
    for check in CHECKS:
        # The name comes first, so that a hang or a crash of the card is seen at its kernel.
        click.echo(f"{check.__name__.replace('_', ' '):24}", nl=False)
        try:
            kernel = check(put, get)
            shared = f"{kernel.metadata.shared} bytes shared"
            click.echo(f"ok  {kernel.n_regs:3} registers, {kernel.n_spills} spills, {shared}")
        except Exception as error:
            failed += 1
            click.echo(f"FAILED\n{type(error).__name__}: {error}")
    click.echo(f"{len(CHECKS) - failed} passed, {failed} failed")
    sys.exit(bool(failed))
