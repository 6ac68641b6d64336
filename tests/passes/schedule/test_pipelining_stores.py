"""Loads run ahead of a loop's writes exactly when the launch finds their storages apart."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wavetile
import wavetile.language as tl
from tests.runtime.kernels import chain, chained, count_up
from wavetile.tools.tensor_descriptor import TensorDescriptor

from .test_pipelining import integers, notes, sanitized  # noqa: F401

pytestmark = pytest.mark.usefixtures("sanitized")


def launch_chain(shift, num_warps):
    """`out` is a tensor of its own, or the view of `b` that starts `shift` tiles on."""
    a, b = integers(5, 32, 32), integers(7, 32, 32)
    out = np.zeros_like(b) if shift is None else b[shift:]
    expected = chained(a, b, shift)
    compiled = chain[(1,)](a, b, out, 5, num_stages=3, num_warps=num_warps)
    assert_array_equal(out[:5], expected)
    return compiled


def test_each_launch_gets_the_code_for_its_own_storages():
    """In one wave, since between several it would take a barrier to feed results back."""
    launches = [launch_chain(shift, 1) for shift in (None, 1, None, 0)]
    assert ["pipelined loads" in notes(each) for each in launches] == [True, False, True, False]
    assert "may share a storage" in notes(launches[1])


def test_the_pipelined_loop_has_no_race():
    assert "pipelined loads" in notes(launch_chain(None, 4))


def test_compile_answers_from_its_arguments():
    a, b = integers(5, 32, 32), integers(12, 32, 32)
    assert "pipelined loads" in notes(chain.compile(a, a, b, 5))  # what is only read may overlap
    assert "pipelined loads" in notes(chain.compile(*[a.dtype] * 3, 5))
    assert "may share a storage" in notes(chain.compile(a, b[:5], b[6:], 5))  # the views are apart


def test_a_dump_is_refused_where_the_storages_overlap(tmp_path):
    a, b, out = integers(5, 32, 32), integers(7, 32, 32), np.zeros((5, 32, 32), np.float16)
    (dump := tmp_path / "chain.ttgir").write_text(chain.compile(a, b, out, 5).asm["ttgir"])
    kernel = wavetile.compile(dump)
    kernel[(1,)](a, b, out, 5)
    assert_array_equal(out, chained(a, b, None))
    with pytest.raises(wavetile.CompilationError, match="specialised for other arguments"):
        kernel[(1,)](a, b, b, 5)


@wavetile.jit
def writing(a, b, out, table, count, HOW: tl.constexpr):
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    acc = tl.zeros((32, 32), tl.float32)
    for i in range(count):
        page = tl.load(table + i) if HOW == "index" else i
        acc = tl.dot(tl.load(a + i * 1024 + tile), tl.load(b + page * 1024 + tile), acc)
        if HOW == "relaxed" or HOW == "acq_rel":
            tl.atomic_add(out + tile, acc, sem=HOW)
        elif HOW == "acquire":
            acc += tl.atomic_add(out, 1.0, sem=HOW)
        elif HOW == "either":
            tl.store((a if i == 1 else b) + (i + 1) * 1024 + tile, acc.to(tl.float16))
        elif HOW == "operand":
            tl.store(b + (count + i) * 1024 + tile, acc.to(tl.float16))
        elif HOW == "index":
            tl.store(table + 2 * count + i, i)
        elif HOW == "loaded":
            tl.store(tl.load(table).to(tl.pointer_type(tl.float32)) + tile, acc)
        elif HOW == "volatile":
            tl.store(out + tile, acc + tl.load(table, volatile=True))
        elif HOW == "print":
            tl.device_print("i", i)
    tl.store(out + 1024 + tile, acc)


def compile_writing(how):
    arguments = (np.dtype(name) for name in ("float16", "float16", "float32", "int64"))
    return notes(writing.compile(*arguments, 3, how, num_stages=2))


@pytest.mark.parametrize("how", ["acquire", "either", "loaded", "volatile", "print"])
def test_what_holds_every_load_back(how):
    assert "its loads may not pass" in compile_writing(how)


@pytest.mark.parametrize("how", ["operand", "index"])
def test_a_load_that_needs_a_written_argument_stays_while_the_other_moves(how):
    assert "pipelined loads: 1 " in (message := compile_writing(how)) and "; 1 " not in message


@pytest.mark.parametrize("order", ["relaxed", "acq_rel"])
def test_loads_pass_atomics_whose_results_nobody_reads(order):
    a, b, out = integers(3, 32, 32), integers(4, 32, 32), np.zeros((2, 32, 32), np.float32)
    compiled = writing[(1,)](a, b, out, np.zeros(1, np.int64), 3, order, num_stages=3)
    sums = (a.astype(np.float32) @ b[:3]).cumsum(0)
    assert_array_equal(out, [sums.sum(0), sums[-1]])
    assert "pipelined loads: 2 " in notes(compiled)


def test_descriptors_stand_for_their_storages():
    @wavetile.jit
    def squares(source, out, count):
        for i in range(count):
            tile = source.load([i * 32, 0])
            out.store([i * 32, 0], tl.dot(tile, tile).to(tl.float16))

    a, out = integers(96, 32), np.zeros((96, 32), np.float16)
    source, other = (TensorDescriptor.from_tensor(array, [32, 32]) for array in (a, out))
    assert "pipelined loads" in notes(squares[(1,)](source, other, 3))
    assert_array_equal(out.reshape(3, 32, 32), a.reshape(3, 32, 32) @ a.reshape(3, 32, 32))
    assert "may share a storage" in notes(squares.compile(source, source, 3))


LOADED = ["", " and scaled", " by each lane", " and reduced", " by an atomic", " for the stores"]


@pytest.mark.parametrize("how", ["added", "scaled", "chosen", "stepped", *(f"loaded{way}" for way in LOADED)])
def test_a_pointer_that_is_moved_to_another_tensor_sees_what_the_loop_writes_there(how):
    memory = memoryview(bytearray(83 * 1024))  # two storages, near enough for a distance of 32 bits
    x, y = (np.frombuffer(part, np.int32).reshape(-1, 256) for part in (memory[:43008], memory[43008:]))
    distance = (y.ctypes.data - x.ctypes.data) // 4
    count_up[(1,)](x, y, np.int64([4 * distance]) if "loaded" in how else distance, 40, how, num_warps=1)
    assert (y == np.arange(41)[:, None]).all()


@wavetile.jit
def powers(x, y, a, index, n):
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    x += tl.load(index) * 1024
    for step in range(n):
        product = tl.dot(tl.load(x + step * 1024 + tile), tl.load(a + tile))
        tl.store(y + (step + 1) * 1024 + tile, product.to(tl.float16))


def test_a_dot_in_one_warp_sees_what_the_loop_writes_behind_a_loaded_index():
    memory = memoryview(bytearray(18 * 2048))
    x, y = (np.frombuffer(part, np.float16).reshape(9, 32, 32) for part in (memory[:18432], memory[18432:]))
    y[0], double = 1, 2 * np.eye(32, dtype=np.float16)
    powers[(1,)](x, y, double, np.int32([9]), 8, num_warps=1, num_stages=3)
    assert (y == 2.0 ** np.arange(9)[:, None, None]).all()
    # Between several warps that would be a race, so the index is taken for one.
    assert "pipelined loads" in notes(
        powers.compile(x, y, double, np.int32([0]), 8, num_warps=4, target="sm_90")
    )


@pytest.mark.parametrize("how", ["added", "scaled"])
def test_a_step_within_the_tensor_leaves_the_loads_free(how):
    x, y = np.zeros((42, 256), np.int32), np.zeros((41, 256), np.int32)
    compiled = count_up[(1,)](x, y, 256, 40, how, num_warps=1)
    assert (y[1:] == 1).all() and "may share a storage" not in notes(compiled)
    assert "pipelined loads" in notes(compiled)
