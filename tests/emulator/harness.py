"""Two ways to put a few instructions on the emulator: written out by hand, or chosen by LLVM from its IR."""

import functools
import struct

import llvmlite.binding as llvm
import numpy as np

from wavetile.emulator import Kernel, Region

LANE = np.arange(64, dtype=np.uint32)


def assembly(body, target="gfx942", scratch=0):
    """Line n of `body` is line n of k.py. Argument n is in s[4 + 2n : 5 + 2n], and the program id in s2."""
    lines = [line.strip() for line in body.strip().splitlines()]
    located = [f".loc 1 {number} 0\n{line}" for number, line in enumerate(lines, 1)]
    return "\n".join(
        [
            f'.amdgcn_target "amdgcn-amd-amdhsa--{target}"',
            '.file 1 "k.py"',
            "k:",
            "s_load_dwordx8 s[4:11], s[0:1], 0x0",
            "s_waitcnt lgkmcnt(0)",
            *located,
            "s_endpgm",
            ".amdhsa_kernel k",
            ".amdhsa_user_sgpr_kernarg_segment_ptr 1",
            f".amdhsa_private_segment_fixed_size {scratch}",
        ]
    )


def launch(kernel, *arrays, programs=1, waves=1, lds=0, **options):
    regions = [Region(a.ctypes.data, a.nbytes, a.flags.writeable, f"arg{n}") for n, a in enumerate(arrays)]
    kernarg = struct.pack(f"<{len(arrays)}Q", *(region.start for region in regions))
    return kernel.launch((programs, 1, 1), 64 * waves, lds, kernarg, regions, **options)


def run(body, *arrays, target="gfx942", sanitize=False, count=False, scratch=0, **options):
    return launch(Kernel(assembly(body, target, scratch), sanitize=sanitize, count=count), *arrays, **options)


def on_registers(body, inputs, target="gfx942", lds=0):
    """Starts with `inputs` in v1, v2, ..., and gives v0 to v63 as `body` leaves them."""
    registers = np.zeros((64, 64), np.uint32)
    for number, row in enumerate(inputs, 1):
        registers[number] = np.broadcast_to(row, 64).view(np.uint32)
    loads = [f"global_load_dword v{n}, v64, s[4:5] offset:{256 * n}" for n in range(1, 1 + len(inputs))]
    stores = [f"global_store_dword v64, v{n}, s[4:5] offset:{256 * n}" for n in range(64)]
    lines = ["v_lshlrev_b32 v64, 2, v0", *loads, body.strip(), "s_mov_b64 exec, -1", *stores]
    run("\n".join(lines), registers, target=target, lds=lds)
    return registers


@functools.cache
def machine(triple, cpu):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, opt=2)


def compile_ir(text, target="gfx942"):
    return machine("amdgcn-amd-amdhsa", target).emit_assembly(llvm.parse_assembly(text))


def elementwise(type, result, body, target="gfx942", uniform=False):
    """A kernel in which `body` makes %r of %a, %b and %c. If `uniform`, each program does one element."""
    loads = "\n".join(
        f"%at{x} = getelementptr {type}, ptr addrspace(4) %p{x}, i32 %i\n"
        f"%{x} = load {type}, ptr addrspace(4) %at{x}"
        for x in "abc"
    )
    return compile_ir(
        f"""define amdgpu_kernel void @k(ptr addrspace(4) %pa, ptr addrspace(4) %pb, ptr addrspace(4) %pc,
                                         ptr addrspace(1) %out) {{
            %group = call i32 @llvm.amdgcn.workgroup.id.x()
            %thread = call i32 @llvm.amdgcn.workitem.id.x()
            %first = mul i32 %group, {1 if uniform else 64}
            %i = add i32 %first, {0 if uniform else "%thread"}
            {loads}
            {body}
            %to = getelementptr {result}, ptr addrspace(1) %out, i32 %i
            store {result} %r, ptr addrspace(1) %to
            ret void
        }}""",
        target,
    )
