"""What the analysis knows of common index patterns, and how it explains a narrow access."""

import numpy as np
import pytest

import wavetile
import wavetile.language as tl
from wavetile import ir
from wavetile.analysis import Facts
from wavetile.analysis import facts as facts_module

X = np.zeros(4096, np.float16)


def last_result(body, arguments="%x: i32"):
    function = ir.parse(f"tt.func @f({arguments}) {{\n{body}\ntt.return\n}}").kernel
    return Facts(function), function.body.ops[-2].results[0]


def indices(divisibility, rest, range=""):
    tile = "tensor<64xi32>"
    body = f"""%r = tt.make_range {{start = 0 : i32, end = 64 : i32}} : {tile}
        %s = tt.splat %x : i32 -> {tile}
        %i = arith.addi %s, %r : {tile}
        %c = arith.constant dense<16> : {tile}
        {rest}"""
    return last_result(body, f"%x: i32 {{tt.divisibility = {divisibility} : i32{range}}}")


NOT_NEGATIVE = ", wt.range = dense<[0, 1000]> : tensor<2xi32>"


def test_truncating_division_needs_a_sign():
    for range, groups in (("", 1), (NOT_NEGATIVE, 16)):
        facts, quotient = indices(64, "%q = arith.divsi %i, %c : tensor<64xi32>", range)
        assert facts.constancy(quotient) == (groups,)
        facts, remainder = indices(64, "%q = arith.remsi %i, %c : tensor<64xi32>", range)
        assert facts.contiguity(remainder) == (groups,)


def test_a_run_ends_where_it_may_wrap():
    for divisibility, range, run in ((1, "", 1), (8, "", 8), (1, NOT_NEGATIVE, 64)):
        facts, wide = indices(divisibility, "%w = arith.extsi %i : tensor<64xi32> to tensor<64xi64>", range)
        assert facts.contiguity(wide) == (run,)


def test_multiple_of_speaks_of_the_start_of_a_run():
    hinted = "%h = arith.addi %i, %c {tt.divisibility = dense<8> : tensor<1xi32>} : tensor<64xi32>"
    facts, value = indices(1, hinted)
    assert (facts.contiguity(value), facts.divisibility(value)) == ((8,), (8,))


def test_nested_loops_are_walked_a_few_times(monkeypatch):
    depth, visits, transfer = 25, [], facts_module.transfer
    monkeypatch.setattr(facts_module, "transfer", lambda *args: visits.append(1) or transfer(*args))
    loops = [
        f"%r{n} = scf.for %i{n} = %c to %x step %c iter_args(%a{n + 1} = %a{n}) -> (i32) : i32 {{"
        for n in range(depth)
    ]
    ends = [f"scf.yield %r{n} : i32 }}" for n in range(depth, 0, -1)]
    start = ["%c = arith.constant 4 : i32", "%a0 = arith.constant 16 : i32"]
    facts, total = last_result(
        "\n".join([*start, *loops, f"%r{depth} = arith.addi %a{depth}, %c : i32", *ends])
    )
    assert facts.divisibility(total) == (4,)
    assert len(visits) < 12


@wavetile.jit
def strided(x, out, stride_n):
    i = tl.arange(0, 2048)
    tl.store(out + i, tl.load(x + i * stride_n))


@wavetile.jit
def masked(x, out, count):
    i = tl.arange(0, 2048)
    tl.store(out + i, tl.load(x + i, mask=i < count))


@wavetile.jit
def inclusive(x, out, last):
    i = tl.program_id(0) * 2048 + tl.arange(0, 2048)
    tl.store(out + i, tl.load(x + i, mask=i <= last))


@wavetile.jit
def rows(x, out, width):
    i = tl.arange(0, 2048)
    tl.store(out + i, tl.load(x + tl.program_id(0) * width + i))


@wavetile.jit
def wrapped(x, out, n):
    i = tl.arange(0, 2048)
    col = (tl.program_id(0) - 1) * 2048 + (i - 16)
    tl.store(out + i, tl.load(x + 2048 + col % n))


@pytest.mark.parametrize(
    ("kernel", "source", "number", "bits", "words"),
    [
        (strided, X, 3, 16, "scaled by `stride_n`"),
        (masked, X, 1001, 16, "`count` is not known to be a multiple of 2"),
        (masked, X, 1000, 128, "16 bytes"),
        (masked, X[2:], 1024, 32, "`x` is not known to be aligned to 8 bytes"),
        (inclusive, X, 1024, 16, "write it as `i < n`"),
        (rows, X, 4099, 16, "`width` is not known to be a multiple of 2"),
        (wrapped, X, 1024, 16, "`col` may be negative"),
    ],
)
def test_the_reason_names_the_users_variable(kernel, source, number, bits, words):
    notes = kernel.compile(source, X, number, target="gfx942").binary.notes
    loads = [note for note in notes if note.kind == "access" and "load" in note.details["op"]]
    load = min(loads, key=lambda note: note.details["vector_bits"])  # a fast path may have a wider one
    assert load.details["vector_bits"] == bits
    assert words in load.message
