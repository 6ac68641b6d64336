"""The language beside Triton's own: its names, its result types, and its random numbers."""

import inspect
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import triton.language as theirs
from triton.language.extra import libdevice as their_libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.language.extra.hip import libdevice as hip_libdevice
from triton.language.semantic import TritonSemantic

import wavetile.language as tl
from wavetile import CompilationError
from wavetile.language import arithmetic
from wavetile.language.extra import libdevice

TYPES = tl.dtype.SINT_TYPES + tl.dtype.UINT_TYPES + tl.dtype.FP_TYPES


def test_every_name_is_there():
    assert [name for name in theirs.__all__ if not hasattr(tl, name)] == []
    functions = [name for name, _ in inspect.getmembers(their_libdevice, inspect.isfunction)]
    assert len(functions) > 150
    assert [name for name in functions if not hasattr(libdevice, name)] == []


def test_every_symbol_of_a_function_that_we_have_leads_to_it():
    checked = 0
    for vendor in (cuda_libdevice, hip_libdevice):
        for name in libdevice.FUNCTIONS.keys() & vars(vendor).keys():
            for symbol in re.findall(r'"(__\w+)"', inspect.getsource(getattr(vendor, name))):
                assert libdevice.by_symbol(symbol) is libdevice.FUNCTIONS[name], symbol
                checked += 1
    assert checked > 200


def test_every_keyword_is_accepted():
    missing = []
    for name in theirs.__all__:
        function = getattr(getattr(theirs, name), "fn", getattr(theirs, name))
        if inspect.isfunction(function) and name != "static_print":
            ours = inspect.signature(getattr(tl, name)).parameters
            named = [
                each.name
                for each in inspect.signature(function).parameters.values()
                if each.kind != each.VAR_POSITIONAL and not each.name.startswith("_")
            ]
            missing += [f"{name}({each}=)" for each in named if each not in ours]
    assert missing == []


def test_promotion_of_every_pair_of_types():
    for a, b in itertools.product(TYPES, repeat=2):
        try:
            want = TritonSemantic(None).computation_type_impl(
                theirs.dtype(a), False, theirs.dtype(b), False, False
            )
        except TypeError:
            with pytest.raises(CompilationError):
                arithmetic.promote(tl.dtype(a), tl.dtype(b))
        else:
            assert arithmetic.promote(tl.dtype(a), tl.dtype(b)).name == want.name, (a, b)


RANDOM = """
import sys, numpy as np, torch, triton, triton.language as tl

@triton.jit
def kernel(words, reals, seed, first):
    at = tl.arange(0, 64)
    tl.store(words + at, tl.randint(seed, first + at))
    tl.store(reals + at, tl.rand(seed, at))
    tl.store(reals + 64 + at, tl.randn(seed, at))

words, reals = torch.zeros(64, dtype=torch.int32), torch.zeros(128)
kernel[(1,)](words, reals, 2**40 + 12345, 2**33)
np.savez(sys.argv[1], words=words.numpy(), reals=reals.numpy())
"""


def test_random_numbers_are_tritons(tmp_path: Path):
    script = tmp_path / "draw.py"
    script.write_text(RANDOM)
    subprocess.run(
        [sys.executable, script, tmp_path / "a"], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True
    )
    subprocess.run([sys.executable, "-m", "wavetile", "run", script, tmp_path / "b"], check=True)
    want, got = np.load(tmp_path / "a.npz"), np.load(tmp_path / "b.npz")
    np.testing.assert_array_equal(got["words"], want["words"])
    np.testing.assert_array_equal(got["reals"][:64], want["reals"][:64])
    np.testing.assert_allclose(got["reals"][64:], want["reals"][64:], atol=2e-6)
