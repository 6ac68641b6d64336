"""What the compiler knows of a CDNA chip, and the steps from one thread's code to machine code."""

from __future__ import annotations

from ...base.context import Context
from ...base.options import Options
from ...base.target import MatrixChoice
from ...ir.dialects import llvm, tt
from ...layout import Banks
from ...lower.llvm_text import to_llvm
from .. import codegen
from ..backend import Backend

# Importing a module of rules registers them.
from . import maths, mfma  # noqa: F401
from .code_object import link
from .lowering import AmdLowering

TRIPLE = "amdgcn-amd-amdhsa"


class Cdna(Backend):
    warp_size = 64
    max_warps = 16
    default_stages = 2
    has_buffer_ops = True
    lowering = AmdLowering
    tile_passes = ()

    def __init__(self, name: str, generation: int, shared_bytes: int, banks: Banks) -> None:
        self.name = name
        self.generation = generation
        self.shared_bytes = shared_bytes
        self.banks = banks
        self.async_copy_bytes = ()

    def choose_matrix(
        self, dot: tt.Dot, num_warps: int, options: Options, chained: bool
    ) -> MatrixChoice | str:
        return mfma.choose(self.generation, dot, num_warps, options, chained)

    def assemble(self, kernel: llvm.Func, context: Context) -> dict[str, str | bytes]:
        text = to_llvm(kernel, TRIPLE, [("amdhsa_code_object_version", 500)])
        return {"llir": text, "amdgcn": codegen.generate(text, TRIPLE, self.name)}

    def code_object(self, llir: str) -> bytes:
        """The "hsaco" stage. LLVM has to generate the code a second time for it, so it is made on demand."""
        return link(codegen.generate(llir, TRIPLE, self.name, binary=True))
