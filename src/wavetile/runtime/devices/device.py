"""What every driver provides: a device, and a kernel that is loaded on it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from wavetile.abi.binary import Binary
from wavetile.hardware import AMD_TARGETS, TARGETS, GPUTarget
from wavetile.runtime.call.arguments import Call
from wavetile.runtime.call.launch_options import Grid
from wavetile.runtime.errors import LaunchError, call_site
from wavetile.support import settings
from wavetile.support.errors import OutOfResources


def target_name(target: str | GPUTarget) -> str:
    """Ours for a target in either spelling. A later NVIDIA card that we do not know runs Ampere's code."""
    arch = getattr(target, "arch", target)
    if isinstance(arch, int):
        arch = "sm_80" if arch > 80 and f"sm_{arch}" not in TARGETS else f"sm_{arch}"
    return settings.check_target(str(arch))


class Program:
    """A kernel that is loaded on a device."""

    binary: Binary

    def launch(self, grid: Grid, call: Call) -> Any:
        """Run it on a grid that is not empty. Returns the emulator's counters, if it kept any."""
        raise NotImplementedError

    def shortcut(
        self,
        grid: Grid,
        values: Sequence[Any],
        given: tuple[int | None, ...],
        stream: int | None,
        result: Any,
    ) -> Callable[..., Any] | None:
        """A quicker way to launch on this grid with the integers in `values`, if there is one.

        Its n-th argument is the run-time argument `given[n]`, or unused if that is None. It returns `result`.
        """
        return None

    def registers(self) -> tuple[int, int]:
        """The registers that a thread uses and spills, where the assembly does not tell."""
        raise NotImplementedError

    def resident_blocks(self) -> int:
        """How many of its blocks the card holds at once."""
        raise NotImplementedError

    def blocks(self, grid: Grid) -> Grid:
        """The blocks that run a grid of programs, unless the card would refuse them."""
        binary = self.binary
        x, y, z = binary.blocks(grid)
        is_amd, threads = binary.target in AMD_TARGETS, binary.num_warps * binary.warp_size
        maker, most = ("AMD", 65536) if is_amd else ("NVIDIA", 65535)
        if max(grid[1:]) > most:
            raise LaunchError(f"the second and third counts of a grid are at most {most} on {maker} GPUs")
        if is_amd and x * threads >> 32:  # a dispatch packet counts threads, in 32 bits
            raise LaunchError(f"a grid of {x} blocks of {threads} threads is too long for AMD GPUs")
        if binary.is_cooperative and x * y * z > (resident := self.resident_blocks()):
            raise OutOfResources(
                f"a cooperative grid must be resident all at once, but this one has {x * y * z} programs, and"
                f" the card holds {resident} of `{binary.name}`; launch fewer, and let each do more",
                call_site(),
            )
        return x, y, z


class Device:
    target: str
    is_gpu = False
    writes_maps = True  # as in `Options`

    def load(self, binary: Binary) -> Program:
        raise NotImplementedError

    def properties(self) -> dict[str, Any]:
        """Under Triton's names."""
        raise NotImplementedError
