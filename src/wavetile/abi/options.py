"""Launch options: the keywords of `kernel[grid](...)` that are not the kernel's own parameters."""

from __future__ import annotations

from typing import NamedTuple


class Options(NamedTuple):
    """All that steers a compile, besides the kernel, its arguments and the target."""

    num_warps: int = 4
    num_stages: int | None = None  # None: the target's default
    binding_hints: bool = False  # take `num_warps` and `num_stages` as given, and pack no programs
    launch_cooperative_grid: bool = False  # the programs wait for each other, so all must be resident
    enable_fp_fusion: bool = True
    debug: bool = False  # compile `tl.device_assert` and `assert`
    sanitize: bool = False  # also check overflow in addresses, and the user's hints
    maxnreg: int | None = None
    waves_per_eu: int = 0
    matrix_instr_nonkdim: int = 0
    kpack: int = 1
    default_dot_input_precision: str | None = None  # None: tf32 on NVIDIA, ieee on AMD
    units: int = 0  # to fill with blocks, if not the card's: with few, a small grid is treated as a large one
    writes_maps: bool = True  # the driver lets a kernel write tensor maps
    skip_passes: tuple[str, ...] = ()  # optional passes to leave out, to find a miscompile
