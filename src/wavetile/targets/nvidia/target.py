"""What NVIDIA's cards can do, and the steps from one thread's code to PTX."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from wavetile.abi.options import Options
from wavetile.hardware import Chip
from wavetile.ir import Module, Op, Value
from wavetile.ir.dialects import llvm, tt
from wavetile.ir.types import f8e4m3, f8e5m2
from wavetile.layout import NVIDIA_BANKS, SharedEncoding
from wavetile.lower.llvm import codegen
from wavetile.lower.llvm.text import to_llvm
from wavetile.passes.schedule.schedule import Refill
from wavetile.passes.target import MatrixChoice
from wavetile.targets.backend import Backend

# Importing a module of rules registers them.
from .lower import arithmetic, copies, matrix_moves, mma, wgmma  # noqa: F401
from .lower.lowering import HAS_INLINE_PTX, NvidiaLowering
from .matrices import choose_matrix, operand_encoding
from .passes.descriptors import fits_tma
from .passes.overlap import refill
from .ptxas_bugs import avoid_bugs

TRIPLE = "nvptx64-nvidia-cuda"
INLINE_PTX_VERSION = "8.8"  # CUDA 12.9's. On a card, the driver's own takes the place of any version.
MAP_PTX_VERSION = "8.5"  # the first in which `tensormap.replace` takes a stride in bytes
_HEADER = re.compile(r"\.version \S+\s+\.target \S+")


@dataclass(eq=False)
class Nvidia(Backend):
    chip: Chip

    banks = NVIDIA_BANKS
    lowering = NvidiaLowering

    def choose_matrix(
        self, dot: tt.Dot, num_warps: int, options: Options, chained: bool
    ) -> MatrixChoice | str:
        return choose_matrix(dot, num_warps, chained, self.chip.has_wgmma)

    def operand_encoding(self, source: Value, readers: Sequence[Any], facts: Any) -> SharedEncoding | None:
        return operand_encoding(source, readers, facts)

    def refill(self, loop: Any) -> Refill:
        return refill(loop)

    def has_cast(self, op: Op) -> bool:
        source, to = op.operands[0].type.scalar, op.result.type.scalar
        if (
            not self.chip.has_fp8_casts
            or getattr(op, "rounding", None) == "rtz"
            or 64 in (source.bits, to.bits)
        ):
            return False
        return (source.bits > 8 and to in (f8e4m3, f8e5m2)) or (to.bits > 8 and source in (f8e4m3, f8e5m2))

    def has_descriptor(self, descriptor: Value, module: Module) -> bool:
        return self.chip.has_tma and fits_tma(descriptor, module)

    def llvm_text(self, kernel: llvm.Func) -> str:
        return to_llvm(kernel, TRIPLE)

    def machine_code(self, llir: str, stages: Sequence[str]) -> dict[str, str | bytes]:
        """LLVM keeps to the instructions that we have run. The header allows the user all of the chip's."""
        job = codegen.Job(llir, TRIPLE, "sm_90a" if self.chip.has_wgmma else "sm_80", "+ptx81")
        (ptx,) = codegen.generate([job])
        version = MAP_PTX_VERSION if "tensormap.replace" in llir else self.chip.ptx_version
        version = INLINE_PTX_VERSION if f'"{HAS_INLINE_PTX}"=' in llir else version
        header = f".version {version}\n.target {self.chip.ptx_target}"
        return {"ptx": avoid_bugs(_HEADER.sub(header, ptx.decode(), count=1))}


BACKEND = Nvidia
