"""Has a real Triton write its .ttir and .ttgir. It runs as its own process, so either release will do."""

import json
import os
import re
import runpy
import subprocess
import sys
from functools import cache

RELEASES = ("3.5.1", "3.9")
_TYPES = {"float16": "fp16", "float32": "fp32", "int32": "i32", "uint8": "u8", "int8": "i8"}
_load = cache(runpy.run_path)


def job(file, kernel, args, meta, target, stem):
    """What to compile, specialised on the arguments as Triton's launcher would."""

    def described(arg):
        if hasattr(arg, "dtype"):
            return ["*" + _TYPES[str(arg.dtype).removeprefix("torch.")], True]
        return (
            ["fp32", False] if isinstance(arg, float) else ["constexpr" if arg == 1 else "i32", arg % 16 == 0]
        )

    return [str(file), kernel, list(map(described, args)), meta, target, str(stem)]


def run_time_arguments(args):
    return [arg for arg in args if not (isinstance(arg, int) and arg == 1)]


def dump(release, jobs):
    _call(release, "_write", jobs)


def reprint(release, files):
    """Each file as Triton prints it after reading it, without locations or the names of values."""
    return _call(release, "_reprint", [[str(file)] for file in files])


def _call(release, function, calls):
    path = {"PYTHONPATH": os.environ["WAVETILE_TRITON_351"]} if release == "3.5.1" else {}
    command = [sys.executable, __file__, release, function]
    answer = subprocess.check_output(command, input=json.dumps(calls), text=True, env=os.environ | path)
    return json.loads(answer)


def _context():
    from triton._C.libtriton import amd, ir

    context = ir.context()
    ir.load_dialects(context)
    amd.load_dialects(context)
    return context


def _reprint(file):
    from triton._C.libtriton import ir

    context = _context()  # must outlive the module
    return re.sub(r"%[\w-]+", "%", ir.parse_mlir_module(file, context).str_nodebug())


def _write(file, name, described, meta, target, stem):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend

    kernel, target = _load(file)[name], GPUTarget("hip", target, 64)
    signature = dict.fromkeys(kernel.arg_names, "constexpr")
    constants, attrs = {key: meta.pop(key) for key in kernel.arg_names if key in meta}, {}
    for place, (key, (type, aligned)) in enumerate(zip(kernel.arg_names, described, strict=False)):
        signature[key] = type
        if type == "constexpr":
            constants[key] = 1
        elif aligned:
            attrs[(place,)] = [["tt.divisibility", 16]] + [["tt.pointer_range", 32]] * (type[0] == "*")
    source, backend, context = (
        ASTSource(kernel, signature, constants, attrs),
        make_backend(target),
        _context(),
    )
    options, stages = backend.parse_options(meta), {}
    backend.add_stages(stages, options, source.language)
    hooks = backend.get_codegen_implementation(options), backend.get_module_map()
    module = source.make_ir(target, options, *hooks, context)
    for stage in ("ttir", "ttgir"):
        module = stages[stage](module, {})
        with open(f"{stem}.{stage}", "w") as output:
            output.write(str(module))


if __name__ == "__main__":
    import triton

    assert triton.__version__.startswith(sys.argv[1]), triton.__version__
    json.dump([globals()[sys.argv[2]](*each) for each in json.load(sys.stdin)], sys.stdout)
