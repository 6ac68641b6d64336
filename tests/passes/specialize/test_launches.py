"""Specialisation, packing, the choice of warps and the overflow check, as a user meets them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wavetile
import wavetile.language as tl
from wavetile import CompilationError, KernelFault
from wavetile.tools.tensor_descriptor import TensorDescriptor


def hints(compiled):
    return [note.details for note in compiled.binary.notes if note.kind == "hint"]


def narrowest(compiled):
    return min(note.details["vector_bits"] for note in compiled.binary.notes if note.kind == "access")


@wavetile.jit
def rotate(x, out, n, shift, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + n + (i + shift) % n), mask=i < n)


def launch_rotate(n, shift, kernel=rotate):
    x, out = np.arange(2 * n, dtype=np.int32), np.zeros(n, np.int32)
    compiled = kernel[(wavetile.cdiv(n, 1024),)](x, out, n, shift, BLOCK=1024)
    assert_array_equal(out, n + np.fmod(np.arange(n) + shift, n))
    return compiled


def test_a_launch_proves_the_sign_of_a_dividend():
    assert narrowest(launch_rotate(2000, 32)) == 128
    assert narrowest(launch_rotate(2000, -32)) == 32


@wavetile.jit
def dealt_out(x, out, n):
    """The programs go round eight dies, and each die gets adjacent tiles. The last tile comes first."""
    count, die, turn = tl.num_programs(0), tl.program_id(0) % 8, tl.program_id(0) // 8
    share, longer = count // 8, count % 8
    tile = die * (share + 1) + turn if die < longer else longer + die * share + turn
    i = (count - tile) * 1024 + tl.arange(0, 1024)
    tl.store(out + i, tl.load(x + i % n))


@pytest.mark.parametrize("programs", [1, 8, 11, 22])
def test_a_launch_bounds_each_side_of_a_choice_where_it_is_chosen(programs):
    x, out = np.arange(80, dtype=np.int32), np.zeros(1024 * (programs + 1), np.int32)
    assert narrowest(dealt_out[(programs,)](x, out, 80, binding_hints=True)) == 128
    assert_array_equal(out[1024:], np.arange(1024, out.size) % 80)


@wavetile.jit
def from_table(x, starts, out, n):
    i = tl.arange(0, 1024)
    at = (tl.load(starts + tl.program_id(0)) * 1024 + i) % n
    tl.store(out + tl.program_id(0) * 1024 + i, tl.load(x + n + at))


def test_a_sign_that_no_launch_can_prove_is_tested_in_the_kernel():
    x, starts = np.arange(160, dtype=np.int32), np.array([3, -2, 2**21 - 1, 2**21, 0], np.int32)
    out = np.zeros((5, 1024), np.int32)
    compiled = from_table[(5,)](x, starts, out, 80)
    assert_array_equal(out, 80 + np.fmod(starts[:, None] * 1024 + np.arange(1024, dtype=np.int32), 80))
    assert "buffer_load_dwordx4" in compiled.asm["amdgcn"]


@wavetile.jit
def double(x, out, n):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)


@wavetile.jit
def total(x, out, n):
    sums = tl.zeros((1024,), tl.int32)
    for start in range(0, n, 1024):
        i = start + tl.arange(0, 1024)
        sums += tl.load(x + i, mask=i < n, other=0)
    tl.store(out, tl.sum(sums, 0))


@pytest.mark.parametrize("n", [1023, 3073])
def test_an_odd_length_narrows_only_the_last_tile(n):
    x, out = np.arange(n, dtype=np.int32), np.zeros(n, np.int32)
    assert "buffer_store_dwordx4" in double[(wavetile.cdiv(n, 1024),)](x, out, n).asm["amdgcn"]
    assert_array_equal(out, 2 * x)
    compiled = total[(1,)](x, out, n)
    assert out[0] == x.sum()
    assert "buffer_load_dwordx4" in compiled.asm["amdgcn"]
    assert "convert_layout" not in compiled.asm["ttgir"]


@wavetile.jit
def hinted_rows(x, starts, out):
    i = tl.arange(0, 1024)
    pointers = x + tl.load(starts + tl.program_id(0)) + i
    sums = tl.zeros((1024,), tl.int32)
    for _ in range(tl.load(starts + 2)):
        sums += tl.load(tl.multiple_of(pointers, 16))
        pointers += 1024
    tl.store(out + tl.program_id(0) * 1024 + i, sums)


def test_a_hint_on_pointers_outlives_their_split():
    x, out = np.arange(4096, dtype=np.int32), np.zeros((2, 1024), np.int32)
    compiled = hinted_rows[(2,)](x, np.array([4, 40, 3], np.int32), out)
    assert_array_equal(out, [x[start : start + 3072].reshape(3, 1024).sum(0) for start in (4, 40)])
    assert "buffer_load_dwordx4" in compiled.asm["amdgcn"]


@wavetile.jit
def hinted_by_statement(x, table, out):
    rows, cols = tl.arange(0, 32)[:, None], tl.arange(0, 64)[None, :]
    stride = tl.load(table + 1)
    pointers = x + tl.load(table) + rows * stride + cols
    sums = tl.zeros((32, 64), tl.int32)
    for _ in range(tl.load(table + 2)):
        tl.multiple_of(pointers, [16, 16])
        sums += tl.load(pointers)
        pointers += 32 * stride
    tl.store(out + rows * 64 + cols, sums)


def test_a_hint_on_a_line_of_its_own_marks_a_carried_tile():
    x, out = np.arange(96 * 72, dtype=np.int32).reshape(96, 72), np.zeros((32, 64), np.int32)
    compiled = hinted_by_statement[(1,)](x, np.array([4, 72, 3], np.int32), out)
    assert_array_equal(out, x[:, 4:68].reshape(3, 32, 64).sum(0))
    wide = {note.details["op"] for note in compiled.binary.notes if note.details.get("vector_bits") == 128}
    assert len(wide) == 2  # the load and the store


@wavetile.jit
def hinted_in_a_branch(x, out, start):
    if start % 4 == 0:
        tl.multiple_of(start, 4)
    i = tl.arange(0, 1024)
    tl.store(out + i, tl.load(x + start + i))


def test_a_hint_in_a_branch_stays_there():
    x, out = np.arange(2048, dtype=np.int32), np.zeros(1024, np.int32)
    assert narrowest(hinted_in_a_branch[(1,)](x, out, 3)) == 32
    assert_array_equal(out, x[3:1027])


@wavetile.jit
def copy_block(source, target):
    target.store([0, 0], source.load([0, 0]))


@pytest.mark.parametrize(("width", "bits"), [(40, 128), (42, 32)])
def test_a_descriptors_shape_is_asked_about(width, bits):
    x, out = np.arange(64 * 64, dtype=np.int16).reshape(64, 64), np.zeros((64, 64), np.int16)
    compiled = copy_block[(1,)](
        *(TensorDescriptor(each, [50, width], [64, 1], [64, 64]) for each in (x, out))
    )
    assert_array_equal(out, np.pad(x[:50, :width], [(0, 14), (0, 64 - width)]))
    assert narrowest(compiled) == bits
    assert "buffer_load" in compiled.asm["amdgcn"]


def test_a_sweep_compiles_few_variants_and_none_after_a_warm_up():
    variants = {launch_rotate(n, 32) for n in range(2001, 2100, 3)}
    assert len(variants) == 3  # a multiple of 1, 4 or 16
    x = np.zeros(8, np.int32)
    assert rotate.compile(x, x, 2004, 32, BLOCK=1024) in variants


def test_do_not_specialize_is_asked_nothing():
    kernel = wavetile.jit(rotate.fn, do_not_specialize=["n", "shift"])
    assert len({launch_rotate(n, shift, kernel) for n in (2001, 2004) for shift in (-5, 8)}) == 1


def test_a_dump_refuses_a_launch_that_it_was_not_made_for(tmp_path):
    dump = tmp_path / "rotate.ttgir"
    dump.write_text(launch_rotate(2000, 32).asm["ttgir"])
    x, out = np.arange(4096, dtype=np.int32), np.zeros(2048, np.int32)
    wavetile.compile(dump)[(2,)](x, out, 2048, 16)
    assert_array_equal(out, np.roll(x[2048:], -16))
    with pytest.raises(CompilationError, match="specialised for other arguments"):
        wavetile.compile(dump)[(2,)](x, out, 2048, -16)
    dump.write_text(dump.read_text().replace('"addi"', '"__import__"'))
    with pytest.raises(CompilationError, match="damaged"):
        wavetile.compile(dump)[(2,)](x, out, 2048, 16)


@wavetile.jit
def row_sums(x, out, width, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    pointers, total = x + tl.program_id(0) * width + col, tl.zeros((BLOCK,), tl.int32)
    for _ in range(0, width, BLOCK):
        total += tl.load(pointers, mask=col < width, other=0)
        pointers += BLOCK
        col += BLOCK
    tl.store(out + tl.program_id(0), tl.sum(total, 0))


@pytest.mark.parametrize("width", [3072, 3088])
def test_a_mask_that_is_always_true_goes(width):
    x, out = np.arange(3 * width, dtype=np.int32).reshape(3, width), np.zeros(3, np.int32)
    compiled = row_sums[(3,)](x, out, width, BLOCK=1024)
    assert_array_equal(out, x.sum(1))
    assert ("tensor<1024xi1" in compiled.asm["ttgir"] or "cmpi slt" in compiled.asm["ttgir"]) == (
        width == 3088
    )
    assert "buffer_load_dwordx4" in compiled.asm["amdgcn"]


@wavetile.jit
def wraps_back(x, out):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    row = i // 16
    tl.store(out + i, tl.load(x + ((-(2**31) + i % 16) + row * 2**26), mask=row == 32, other=-1))


def test_terms_may_overflow_if_their_sum_is_right(monkeypatch):
    for sanitize in "01":
        monkeypatch.setenv("WAVETILE_SANITIZE", sanitize)
        x, out = np.arange(16, dtype=np.int32), np.zeros((64, 16), np.int32)
        wraps_back[(4,)](x, out)
        assert_array_equal(out, np.where(np.arange(64)[:, None] == 32, x, -1))


@wavetile.jit
def scaled_gather(x, rows, out):
    i = tl.arange(0, 4)
    row = tl.load(rows + i)
    tl.store(out + i, tl.load(x + row * 2**30, mask=row >= 0))


def test_the_sanitiser_reports_overflow_in_an_address_in_use(monkeypatch):
    monkeypatch.setenv("WAVETILE_SANITIZE", "1")
    x, out = np.ones(4, np.int32), np.zeros(4, np.int32)
    scaled_gather[(1,)](x, np.array([0, -4, 0, 0], np.int32), out)
    with pytest.raises(KernelFault, match="32-bit overflow") as fault:
        scaled_gather[(1,)](x, np.array([0, 4, 0, 0], np.int32), out)  # 4 * 2^30 wraps to a valid 0
    assert "row * 2**30" in fault.value.loc.excerpt()


@wavetile.jit
def normalise(x, out, skipped, width, BLOCK: tl.constexpr):
    row, col = tl.program_id(0), tl.arange(0, BLOCK)
    if tl.load(skipped + row) != 0:
        return
    values = tl.load(x + row * width + col, mask=col < width, other=0.0)
    tl.store(out + row * width + col, values / tl.sum(values, 0) + tl.num_programs(0), mask=col < width)


def launch_normalise(rows, width, **options):
    x, skipped = (
        np.random.default_rng(0).random((rows, width), np.float32),
        np.arange(rows, dtype=np.int8) % 3,
    )
    out = np.zeros_like(x)
    compiled = normalise[(rows,)](x, out, skipped, width, BLOCK=wavetile.next_power_of_2(width), **options)
    assert_allclose(out, np.where(skipped[:, None], 0, x / x.sum(1, keepdims=True) + rows), rtol=1e-6)
    return compiled


@pytest.mark.parametrize("rows", [1, 16, 45])
def test_small_programs_share_a_block(rows):
    assert hints(launch_normalise(rows, 60, num_warps=1, units=1)) == [
        {"programs_per_block": 16, "num_warps": 4}
    ]


def test_binding_hints_are_kept(monkeypatch):
    monkeypatch.setenv("WAVETILE_BINDING_HINTS", "1")
    assert not hints(launch_normalise(5, 60, num_warps=1))


@wavetile.jit
def shuffled(x, out):
    row, i = tl.program_id(0), tl.arange(0, 32)
    values = tl.load(x + tl.multiple_of(row * 32, 32) + i)
    evens, odds = tl.split(tl.trans(values.reshape(4, 8)).reshape(16, 2))
    mixed = tl.gather(tl.join(odds, tl.cumsum(evens, 0)).reshape(32), (i + row) % 32, 0)
    if row % 2 == 0:
        mixed += tl.argmax(values, 0)
    else:
        mixed += tl.sort(values)
    tl.store(out + row * 32 + i, mixed)


def test_packing_keeps_the_meaning_of_views_scans_and_branches():
    x, out = np.random.default_rng(0).integers(0, 999, (7, 32), np.int32), np.zeros((7, 32), np.int32)
    assert hints(shuffled[(7,)](x, out, num_warps=1, units=1))[0]["programs_per_block"] > 7
    for row, values in enumerate(x):
        evens, odds = values.reshape(4, 8).T.reshape(16, 2).T
        mixed = np.roll(np.stack([odds, evens.cumsum()], 1).ravel(), -row)
        assert_array_equal(out[row], mixed + (np.sort(values) if row % 2 else values.argmax()))


@wavetile.jit
def at_least_the_id(a, b):
    return tl.maximum(tl.maximum(a, b), tl.program_id(0))


@wavetile.jit
def row_ids(x, out):
    row = tl.program_id(0)
    tl.store(out + row, tl.reduce(tl.load(x + row * 16 + tl.arange(0, 16)), 0, at_least_the_id))


def test_a_combiner_sees_its_own_program():
    row_ids[(5,)](np.zeros(80, np.int32), out := np.zeros(5, np.int32))
    assert_array_equal(out, range(5))


@wavetile.jit(do_not_specialize=["lower", "upper", "step"])
def visited(out, lower, upper, step):
    count = 0
    for i in tl.range(lower, upper, step, loop_unroll_factor=4):
        tl.device_assert(count < 16)
        tl.store(out + count, i)
        count = count + 1


@pytest.mark.parametrize(
    "bounds",
    [
        (0, 15, 2),
        (9, 0, 2),
        (20, -20, -7),
        (2**31 - 8, 2**31 - 1, 2),
        (0, 100, 2**30 + 1),
        (-(2**31), 2**31 - 1, 2**30),
        (-(2**31), 2**31 - 1, 2**29 + 2**28),
    ],
)
def test_unrolling_is_right_at_the_limits_of_the_index(bounds):
    visited[(1,)](out := np.full(16, 77, np.int32), *bounds, debug=True)
    assert out.tolist() == [*range(*bounds), *[77] * 16][:16]


@wavetile.jit
def increment(x):
    at = x + tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(at, tl.load(at) + 1)


@wavetile.jit
def reverse(x):
    i = tl.arange(0, 64)
    tl.store(x + tl.program_id(0) * 64 + 63 - i, tl.load(x + tl.program_id(0) * 64 + i))


def test_updates_in_place_are_packed_unless_several_warps_would_race():
    x = np.zeros((3, 64), np.int32)
    assert hints(increment[(3,)](x, num_warps=1, units=1))
    assert (x == 1).all()
    assert hints(reverse[(3,)](x, num_warps=1, units=1))
    assert not hints(reverse.compile(x, num_warps=2, target="sm_90"))


def test_warps_are_raised_from_spilling_and_lowered_to_full_vectors():
    assert hints(launch_normalise(2, 16384, num_warps=1)) == [{"num_warps": 2}]
    assert hints(launch_normalise(2, 2048, num_warps=16)) == [{"num_warps": 2}]
    assert not hints(launch_normalise(2, 4096, num_warps=4))
    x = np.zeros(1024, np.int32)
    assert hints(double[(1,)](x, x, 1024, num_warps=16)) == [{"num_warps": 4}]
