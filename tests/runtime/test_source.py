import ast
import enum
import functools
import importlib.util
import linecache
import types

import numpy as np
import pytest

import wavetile.language as tl
from wavetile import CompilationError
from wavetile.base.describer import Describer, fingerprint
from wavetile.base.source import KernelSource

PROGRAM = """\
import functools
def outer():
    @functools.lru_cache
    @(lambda fn: fn)
    def kernel(x, BLOCK: "tl.constexpr" = 4):
        '''A docstring, é,
that leaves its indentation.'''
        return x
    return kernel
"""


def imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def as_in_a_notebook(text, **names):
    linecache.cache["<cell>"] = len(text), None, text.splitlines(True), "<cell>"
    names["KernelSource"], names["__name__"] = KernelSource, "cell"
    exec(compile(text, "<cell>", "exec"), names)
    return names


@pytest.mark.parametrize(
    ("encoding", "newline", "indent"),
    [("utf-8", "\n", "    "), ("utf-8-sig", "\r\n", "    "), ("utf-8", "\n", "\t")],
)
def test_a_nested_decorated_function_keeps_its_lines_and_columns(tmp_path, encoding, newline, indent):
    path = tmp_path / "saved.py"
    path.write_text(PROGRAM.replace("    ", indent), encoding, newline=newline)
    source = KernelSource(imported(path).outer())
    path.write_text("# edited after the import\n")
    last = source.tree().body[-1]
    assert (source.tree().lineno, last.lineno, last.col_offset) == (5, 8, 2 * len(indent))
    assert [(param.name, param.is_constexpr) for param in source.params] == [("x", False), ("BLOCK", True)]


def test_a_function_without_source_is_refused():
    names = {}
    exec("def kernel(): pass", names)
    with pytest.raises(CompilationError, match="source of `kernel` cannot be found"):
        KernelSource(names["kernel"]).tree()


def test_the_source_can_be_replaced():
    source = as_in_a_notebook("@KernelSource\ndef kernel():\n    return OLD\n")["kernel"]
    before = fingerprint(source)
    source._unsafe_update_src(source.src.replace("OLD", "NEW"))
    assert ast.unparse(source.tree().body[0]) == "return NEW"
    assert fingerprint(source) != before


CALLS = """\
def plain(): return {plain} + INNER
@KernelSource
def helper(): return {helper} + helper()
@KernelSource
def kernel(x):
    i = x + SIZE + helper() + plain() + config.WIDTH + sum([j for j in (1, 2)])
"""


def fingerprint_of_calls(plain=0, helper=0, WIDTH=1, **names):
    config = types.ModuleType("config")
    config.WIDTH = WIDTH
    names = {"SIZE": tl.constexpr(1), "INNER": 1, "config": config} | names
    return fingerprint(as_in_a_notebook(CALLS.format(plain=plain, helper=helper), **names)["kernel"])


@pytest.mark.parametrize(
    "change", [{"plain": 1}, {"helper": 1}, {"WIDTH": 2}, {"INNER": 2}, {"SIZE": tl.constexpr(1.0)}], ids=str
)
def test_the_fingerprint_covers_what_a_kernel_reaches(change):
    assert fingerprint_of_calls(**change) != fingerprint_of_calls()


def test_the_fingerprint_ignores_what_it_does_not():
    assert fingerprint_of_calls(i=5, j=4, x=6, unused=7) == fingerprint_of_calls()


REACHING_A_VALUE = {
    "a module passed on": "@KernelSource\ndef read(c): return c.WIDTH\ndef kernel(): read(config)",
    "a module in a tuple": "both = (config, 1)\ndef kernel(): both[0].WIDTH",
    "getattr": "def kernel(): getattr(config, 'WIDTH')",
    "getattr by a global": "NAME = 'WIDTH'\ndef kernel(): getattr(config, NAME)",
    "the name of a comprehension's variable": "n = (VALUE,)\ndef kernel(): [n for n in n]",
    "a variable named like a type": "t = (tl.int8, tl.int16)[VALUE]\ndef kernel(x): t = x.to(t)",
    "a default": "def kernel(n=VALUE): pass",
    "a closure": "def make(n): return lambda: n\nf = make(VALUE)\ndef kernel(): f()",
    "a function's attribute": "def f(): pass\nf.n = VALUE\ndef kernel(): f.n",
    "the order of parameters": "f = (lambda a, b: a, lambda b, a: b)[VALUE]\ndef kernel(): f(a=1, b=2)",
    "an enum's method": "class E(enum.Enum):\n A = 0\n def n(_): return VALUE\na = E.A\ndef kernel(): a.n()",
    "a tuple's method": "class T(tuple):\n def n(_): return VALUE\nt = T()\ndef kernel(): t.n()",
    "an inherited slot": "class A: __slots__ = ('n',)\nclass B(A): __slots__ = ()\n"
    "b = B(); b.n = VALUE\ndef kernel(): b.n",
}


@pytest.mark.parametrize("way", REACHING_A_VALUE)
def test_the_fingerprint_follows_every_way_to_a_value(way):
    def fingerprint_with(value):
        config = types.ModuleType("config")
        config.WIDTH = value
        names = as_in_a_notebook(REACHING_A_VALUE[way] + "\n", config=config, VALUE=value, tl=tl, enum=enum)
        return fingerprint(KernelSource(names["kernel"]))

    assert fingerprint_with(0) == fingerprint_with(0) != fingerprint_with(1)


def test_a_module_given_as_an_argument_is_described_by_what_the_kernel_reads_of_it():
    kernel = as_in_a_notebook("@KernelSource\ndef kernel(CONFIG): CONFIG.WIDTH\n")["kernel"]
    config, descriptions = types.ModuleType("config"), []
    for width, unread in ((1, 1), (1, 2), (2, 2)):
        config.WIDTH, config.UNREAD = width, unread
        descriptions.append(Describer().describe((kernel, config)))
    assert descriptions[0] == descriptions[1] != descriptions[2]


def test_a_function_that_reaches_a_whole_library_is_described_in_bounded_time():
    def asserting(x):
        assert x

    assert Describer().describe(asserting) == Describer().describe(asserting)
    assert Describer().describe(lambda: pytest.main())


def test_descriptions_tell_equal_values_apart():
    values = [1, True, 1.0, 0.0, -0.0, "1", (1,), (True,), tl.float16, tl.bfloat16, None]
    values += [types.SimpleNamespace(a=1), types.SimpleNamespace(a=2), tl.exp, tl.log, lambda: 1, lambda: 2]
    values += [functools.cache(lambda: 1), functools.cache(lambda: 2), np.full(1, 1 + 1e-12), np.ones(1)]
    values += [functools.partial(max, tl.constexpr(n)) for n in (1, 2)]
    assert len({Describer().describe(value) for value in values}) == len(values)


def test_a_global_that_is_read_before_it_is_assigned_counts_and_no_other_does(tmp_path):
    (path := tmp_path / "shadows.py").write_text("""\
import numpy, wavetile, wavetile.language as tl
SCALE, BIAS, STEP, i, half, x = 3, 1, 5, 0, 0, numpy.zeros(4)
@wavetile.jit
def kernel(out, n, OWN_BIAS: tl.constexpr):
    SCALE = SCALE * 2
    STEP += 1
    if OWN_BIAS:
        BIAS, half, x = 0, 1, 2
    else:
        half = 2
    for i in range(n):
        tl.store(out + i, SCALE * 1000 + STEP * 100 + BIAS * 10 + half + (x if OWN_BIAS else 0))
""")
    module, out = imported(path), np.zeros(2, np.int32)
    module.kernel[(1,)](out, 2, False)
    assert out[1] == 6612
    module.SCALE, module.BIAS = 4, 2
    module.kernel[(1,)](out, 2, False)
    assert out[1] == 8622
    (describer := Describer()).describe(module.kernel)
    assert {read.name for read in describer.reads} == {"SCALE", "BIAS", "STEP", "tl"}
