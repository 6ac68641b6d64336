"""The result of a compile: plain data that a driver launches, the cache stores and `explain` reads."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from wavetile.hardware import AMD_TARGETS
from wavetile.support.errors import Location

from .questions import Grid, Row

# A row map starts at a variable of the kernel's module. For a box that lies wholly past a map's edge,
# TMA was seen to fault unless there is real memory at the start.
ROW_MAP_ORIGIN, ROW_MAP_ORIGIN_BYTES = "row_map_origin", 128 * 1024
ROW_MAP_PAGE_BITS = 34  # its outermost axis steps by this power of two of bytes, and the next by 16 bytes
ROW_MAP_EXTENT = 256  # of its rows, and of the elements in each


def code_stages(target: str) -> tuple[str, ...]:
    """The forms of a target's machine code. The emulator takes the first, and a card the last."""
    return ("amdgcn", "hsaco") if target in AMD_TARGETS else ("ptx",)


def symbol_for(name: str) -> str:
    """A kernel's name in machine code. PTX wants a plain, unused one, and LLVM fails on such as "llvm.x"."""
    return re.sub(r"\W|^(?=\d|(_?|global_smem|WARP_SZ)$)", "_", name, flags=re.ASCII)


def amd_metadata(assembly: str) -> dict[str, int]:
    """The numbers that AMD assembly gives for its kernel, such as `vgpr_count`."""
    metadata = assembly.partition(".amdgpu_metadata")[2]
    return {name: int(value) for name, value in re.findall(r"\.(\w+): +(\d+)$", metadata, re.MULTILINE)}


class Parameter(NamedTuple):
    """One parameter of the machine code, and where a launch finds its value.

    `argument` counts the kernel's run-time arguments (see `signature`). Parameters are laid out in
    order, each at its natural alignment.

    value       the argument itself
    base        a descriptor's address
    shape       a descriptor's extent along `axis`
    stride      a descriptor's stride along `axis`, in elements
    tensor_map  a descriptor as CUDA's 128-byte tensor map, for copies of `box` elements under `swizzle`
    row_map     a tensor map of all memory, whose rows are as far apart as the steps `row_bytes` compute
    grid        the number of programs along `axis`, as the user gave it
    log         the buffer that device prints and assertions write to
    """

    dtype: str = ""  # Triton's short name, "ptr" or "tensor_map"; in the IR, the type tells
    source: Literal["value", "base", "shape", "stride", "tensor_map", "row_map", "grid", "log"] = "value"
    argument: int = 0
    axis: int = 0
    box: tuple[int, ...] = ()
    swizzle: int = 0  # in bytes
    row_bytes: tuple[Row, ...] = ()


class Note(NamedTuple):
    """A decision of the compiler, with its reason, at the line that it concerns."""

    kind: str  # access, conversion, dot, loop, shared, banks, barrier, hint, declined
    loc: Location | None
    message: str
    details: dict[str, Any]  # JSON values only


class Packing(NamedTuple):
    """How the programs of a grid are dealt to blocks."""

    axes: tuple[int, ...] = (0,)  # read as one, the fastest first; a block takes a run of programs along it
    units: int = 0  # runs are shortened rather than leave one of so many units without a block
    divisors: tuple[int, ...] = ()  # of the grid, if blocks take no runs but find their programs themselves
    is_merged: bool = False  # tiles are not the author's, so an element does not tell its program
    bands: tuple[int, ...] = ()  # the axes of rows and of columns, and the rows that blocks walk at a time


@dataclass(slots=True)
class Binary:
    name: str  # as the user wrote it
    target: str
    asm: Mapping[str, str | bytes]  # by stage: ttir, ttgir, llir, then some of the `code_stages`
    parameters: list[Parameter]
    num_warps: int  # in each block
    warp_size: int
    shared_bytes: int  # dynamic shared memory, given at launch
    programs_per_block: int = 1  # at most
    notes: list[Note] = field(default_factory=list)
    messages: list[dict[str, Any]] = field(default_factory=list)  # what each record in the log means
    is_cooperative: bool = False  # all its blocks must be resident at once
    packing: Packing = Packing()  # noqa: RUF009

    @property
    def symbol(self) -> str:
        return symbol_for(self.name)

    def run_length(self, grid: Grid) -> tuple[int, int]:
        """The programs that each block takes, and how many there are along the axes that it takes from."""
        axes, units, most = self.packing.axes, self.packing.units, self.programs_per_block
        programs = math.prod(grid[axis] for axis in axes)
        if not units or not programs:
            return most, programs
        blocks = -(-programs // min(max(math.prod(grid) // units, 1), most))
        return -(-programs // blocks), programs  # as the kernel works it out

    def blocks(self, grid: Grid) -> Grid:
        counts, (axes, _, divisors, *_) = list(grid), self.packing
        if divisors:
            counts = [-(-count // divisor) for count, divisor in zip(grid, divisors, strict=True)]
        elif self.programs_per_block > 1:
            length, programs = self.run_length(grid)
            counts = [1 if axis in axes else count for axis, count in enumerate(grid)]
            counts[min(axes)] = -(-programs // length)
        return counts[0], counts[1], counts[2]

    def program(self, grid: Grid, place: Sequence[int]) -> tuple[int, ...] | None:
        """The user's ids of a program, unless it was merged. `place` is its block's, with programs for x."""
        ids, packing = list(place), self.packing
        if packing.is_merged and self.programs_per_block > 1:
            return None
        if packing.bands:
            down, across, height = packing.bands
            block = (ids[2] * grid[1] + ids[1]) * grid[0] + ids[0]
            ids[3 - down - across], block = divmod(block, grid[down] * grid[across])
            band, inside = divmod(block, height * grid[across])
            ids[across], row = divmod(inside, min(grid[down] - band * height, height))
            ids[down] = band * height + row
        elif len(packing.axes) > 1:
            rest = place[0]
            for axis in packing.axes:
                rest, ids[axis] = divmod(rest, grid[axis])
        return tuple(ids)
