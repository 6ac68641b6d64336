"""LLVM, through llvmlite. It ends the process on what it cannot select, so send it only what tables list."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm

_lock = threading.Lock()  # a target machine is reused, and serves one module at a time


llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
llvm.set_option("", "-nvptx-short-ptr")  # shared-memory addresses are 32 bits
llvm.set_option("", "-amdgpu-scalar-ir-passes=0")  # our builder has done their work
llvm.set_option("", "-amdgpu-enable-uniform-intrinsic-combine=0")  # it drops hints that keep values scalar


@cache
def _machine(triple: str, cpu: str, features: str) -> Any:
    target = llvm.Target.from_triple(triple)
    machine = target.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")
    machine.set_asm_verbosity(True)
    return machine


def generate(
    text: str, triple: str, cpu: str, features: str = "", binary: bool = False, options: Sequence[str] = ()
) -> Any:
    """The assembly of an LLVM module, or with `binary` its object file. LLVM keeps `options` set."""
    with _lock:
        for option in options:
            llvm.set_option("", option)
        machine = _machine(triple, cpu, features)
        module = llvm.parse_assembly(
            f'target datalayout = "{machine.target_data}"\n{text}', llvm.create_context()
        )
        module.verify()
        return machine.emit_object(module) if binary else machine.emit_assembly(module)
