"""Whatever a compile reads may change: between launches, or between processes."""

import os
import signal
import threading

import numpy as np
import pytest

import wavetile
import wavetile.language as tl
from wavetile import CompilationError, frontend
from wavetile.experimental.gluon import language as gl
from wavetile.runtime import knobs
from wavetile.runtime.call import binder
from wavetile.runtime.call.memo import Memo
from wavetile.support import locks

from .kernels import fresh, put
from .test_source import as_in_a_notebook

PROGRAM = """\
import dataclasses, enum, functools, os, sys, types, typing, numpy as np, wavetile, wavetile.language as tl
V = 2
{setup}
@wavetile.jit
def kernel(out, ARG: tl.constexpr):
    tl.store(out, {value})
"""
MODULE = "m = sys.modules['a_config'] = types.ModuleType('a_config'); m.n = 2\n"
AGGREGATE = "@wavetile.aggregate\nclass A:\n x: tl.tensor\n def __init__(self, x):\n  "

# What is defined, an expression that is 2, and what makes it 3.
WAYS = {
    "global": ("", "V", "V = 3"),
    "hidden builtin": ("", "min(2, 3)", "min = max"),
    "hidden builtin, with an object": ("o = types.SimpleNamespace(n=2)", "min(o.n, 3)", "min = max"),
    "helper's hidden builtin": ("def f(): return min(2, 3)", "f()", "min = max"),
    "constexpr": ("c = tl.constexpr(2)", "c", "c.value = 3"),
    "closure": ("def make(n):\n @wavetile.jit\n def f(): return n\n return f\nf = make(2)", "f()",
                "f.fn.__closure__[0].cell_contents = 3"),
    "text": ("@wavetile.jit\ndef f(): return 2", "f()", "f._unsafe_update_src('def f(): return 3')"),
    "default": ("l = [2]\n@wavetile.jit\ndef f(l=l): return l[0]", "f()", "l[0] = 3"),
    "kernel's attribute": ("@wavetile.jit\ndef f(): pass\nf.n = 2; ARG = f", "ARG.n", "f.n = 3"),
    "object": ("o = types.SimpleNamespace(n=2)", "o.n", "o.n = 3"),
    "missing attribute": ("o = types.SimpleNamespace()", "getattr(o, 'n', 2)", "o.n = 3"),
    "class": ("class C: n = 2", "C.n", "C.n = 3"),
    "property": ("class C:\n n = property(lambda _: V)\no = C()", "o.n", "V = 3"),
    "truth": ("class C:\n def __bool__(_): return V == 3\no = C()", "3 if o else 2", "V = 3"),
    "dict": ("d = {'n': 2}", "d['n']", "d['n'] = 3"),
    "dict's values": ("d = {'n': 2}", "max(d.values())", "d['m'] = 3"),
    "set": ("s = {1}", "2 if 1 in s else 3", "s.clear()"),
    "list in a tuple": ("t = ([2],)", "t[0][0]", "t[0][0] = 3"),
    "array": ("a = np.int32([2])", "a[0]", "a[0] = 3"),
    "array, iterated": ("a = np.int32([2])", "[x for _, x in enumerate(a)][0]", "a[0] = 3"),
    "module": (MODULE, "m.n", "m.n = 3"),
    "module passed on": (MODULE + "ARG = m", "ARG.n", "m.n = 3"),
    "argument": ("class C: pass\nARG = C(); ARG.n = 2", "ARG.n", "ARG.n = 3"),
    "dataclass": ("@dataclasses.dataclass\nclass C: n: int\nARG = C(2)", "ARG.n", "ARG.n = 3"),
    "enum's method": ("class E(enum.Enum):\n A = 0\n def n(_): return V", "E.A.n()", "V = 3"),
    "named tuple": ("class T(typing.NamedTuple):\n x: int\n def n(s): return V", "T(out).n()", "V = 3"),
    "helper": ("def f(): return V", "f()", "V = 3"),
    "helper's default": ("l = [2]\ndef f(l=l): return l[0]", "f()", "l[0] = 3"),
    "helper's new default": ("def f(n=2): return n", "f()", "f.__defaults__ = (3,)"),
    "helper's getattr": (MODULE + "def f(): return getattr(m, 'n')", "f()", "m.n = 3"),
    "helper's import": (MODULE + "def f():\n from a_config import n\n return n", "f()", "m.n = 3"),
    "helper's getenv": ("def f(): return int(os.getenv('A_SCALE', 2))", "f()", "os.environ['A_SCALE'] = '3'"),
    "helper's C call": ("r, w = os.pipe()\ndef f(): return 2 + os.get_inheritable(r)",
                        "f()", "os.set_inheritable(r, True)"),
    "view": ("d = {0: 2}; v = d.values()", "sum(v)", "d[0] = 3"),
    "environ": ("", "int(os.environ.get('A_SCALE', 2))", "os.environ['A_SCALE'] = '3'"),
    "name in tl": ("tl.chosen = tl.minimum", "tl.chosen(2, 3)", "tl.chosen = tl.maximum"),
    "name in tl, with an object": ("o = types.SimpleNamespace(n=2); tl.math.chosen = tl.minimum",
                                   "tl.math.chosen(o.n, 3)", "tl.math.chosen = tl.maximum"),
    "name in a part of tl": ("tl.extra.chosen = 2", "tl.extra.chosen", "tl.extra.chosen = 3"),
    "name at the top": ("wavetile.chosen = 2", "wavetile.chosen", "wavetile.chosen = 3"),
    "name in gl": ("from wavetile.experimental.gluon import language as gl; gl.amd.chosen = 2",
                   "gl.amd.chosen", "gl.amd.chosen = 3"),
    "another module of ours": ("tl.chosen, tl.math.chosen = 2, 3; m = tl", "m.chosen", "m = tl.math"),
    "another module with that name": ("m = tl.math", "2 + (m is tl) + 0 * m.abs(1)", "m = tl"),
    "helper in tl": ("tl.chosen = lambda: V", "tl.chosen()", "V = 3"),
    "helper's name in tl": ("tl.chosen = 2\ndef f(): return tl.chosen", "f()", "tl.chosen = 3"),
    "helper that calls tl": ("d = {0: 2}\ndef f(p): return tl.load(p) * 0 + d[0]", "f(out)", "d[0] = 3"),
    "constexpr_function": ("@wavetile.constexpr_function\ndef f(): return V", "f()", "V = 3"),
    "aggregate": (AGGREGATE + "self.x = x + V", "A(tl.program_id(0)).x", "V = 3"),
    "aggregate's import": (MODULE + AGGREGATE + "import a_config; self.x = x + a_config.n",
                           "A(tl.program_id(0)).x", "m.n = 3"),
}  # fmt: skip


def stored(names):
    names["kernel"][(1,)](out := np.zeros(1, np.int32), names.get("ARG"))
    return out[0]


@pytest.mark.parametrize("way", WAYS)
def test_a_change_is_seen(way, monkeypatch):
    monkeypatch.setenv("A_SCALE", "2")
    for module in (tl, tl.math, tl.extra, wavetile, gl.amd):
        monkeypatch.setattr(module, "chosen", None, raising=False)
    setup, value, change = WAYS[way]
    text = PROGRAM.format(setup=setup, value=value)
    names = as_in_a_notebook(text)
    assert stored(names) == 2
    with monkeypatch.context() as patch:
        if way != "aggregate's import":  # which no launch can watch
            patch.delattr(frontend, "generate")
        assert stored(names) == 2
    exec(change, names)
    assert stored(names) == 3

    names = as_in_a_notebook(text)  # as a later process would, with the first one's entries on disk
    exec(change, names)
    assert stored(names) == 3


def test_a_helper_that_cannot_be_watched_is_refused_at_its_call():
    setup = "def f(p): return tl.load(p) * int(os.getenv('A_SCALE', 2))"
    with pytest.raises(CompilationError, match="`f` works on run-time values") as caught:
        stored(as_in_a_notebook(PROGRAM.format(setup=setup, value="f(out)")))
    assert caught.value.loc.line == 6


@pytest.mark.parametrize(
    "change",
    [
        lambda patch, names: patch.setenv("TRITON_DEBUG", "1"),
        lambda patch, names: patch.delenv("WAVETILE_VERIFY"),
        lambda patch, names: patch.setattr(knobs.runtime, "debug", True),
        lambda patch, names: patch.setattr(knobs.language, "fp32_default", "ieee"),
        lambda patch, names: patch.setattr(names["o"], "n", 3),
        lambda patch, names: patch.delattr(names["o"], "n"),
        lambda patch, names: patch.setitem(names["d"], 0, 3),
    ],
)
def test_the_quick_way_is_left_on_a_change(change, monkeypatch):
    class Full(Memo):
        def __missing__(self, key):
            return lambda out: "quick"

    names = as_in_a_notebook(
        PROGRAM.format(setup="o, d = types.SimpleNamespace(n=2), {0: 0}", value="o.n + d[0]")
    )
    stored(names)
    kernel = names["kernel"]
    launch = binder.make_binder(
        kernel.launcher.signature, (), kernel.launcher.reads, Full([], {}), lambda *_: "slow"
    )
    assert launch((1,), 0, None) == "quick"
    change(monkeypatch, names)
    assert launch((1,), 0, None) == "slow"


def test_a_function_of_a_dataclass_is_not_called_again_by_later_launches(capsys):
    setup = "@dataclasses.dataclass(frozen=True)\nclass C: n: int\nARG = C(2)\n"
    setup += "@wavetile.constexpr_function\ndef f(c): print(tl.target_info.is_hip()); return c.n"
    names = as_in_a_notebook(PROGRAM.format(setup=setup, value="f(ARG)"))
    assert [stored(names) for _ in range(3)] == [2, 2, 2]
    assert capsys.readouterr().out == "True\n"


def test_a_constexpr_function_may_take_a_shape_for_a_list():
    @wavetile.constexpr_function
    def paired(shape):
        assert shape == [16] and shape == (16,)
        return [1] + shape[:-1] + [shape[-1].bit_length() + 3, 2]  # noqa: RUF005

    @wavetile.jit
    def kernel(out):
        i = tl.arange(0, 16)
        tl.store(out + i, tl.flip(i.reshape(paired(i.shape)), 2).reshape(16))

    kernel[(1,)](out := np.zeros(16, np.int32))
    assert (out == np.arange(16) ^ 1).all()
    assert paired((tl.constexpr(16),)) == [1, 8, 2] and paired.fn.__name__ == "paired"


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_can_launch_whatever_another_thread_held_at_the_fork():
    kernel, out = fresh(put), np.zeros(1, np.int32)
    program = kernel[(1,)](out, 5).program(wavetile.runtime.devices.emulator())
    held, forking, forked = threading.Event(), threading.Event(), threading.Event()
    os.register_at_fork(before=forking.set)

    def hold():
        with program._running:
            with locks.COMPILING:
                held.set()
                forking.wait()
            forked.wait()

    (thread := threading.Thread(target=hold)).start()
    held.wait()
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            kernel[(1,)](out, 6), kernel[(1,)](out, 7, num_warps=2)
        finally:
            os._exit(int(out[0] != 7))
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
