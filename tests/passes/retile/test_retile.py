"""With `units=1`, the compiler plans for a card of one unit, so a small grid is treated as a large one."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wavetile
import wavetile.language as tl
from wavetile import cdiv


def random(*shape, dtype=np.float16, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def said(compiled, kind="hint"):
    return "\n".join(note.message for note in compiled.binary.notes if note.kind == kind)


def for_hopper(kernel, grid, *args, **options):
    request = kernel.request(args, options, grid, "sm_90")
    return request.variants.kernel(request.answers)


@wavetile.jit
def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GRID: tl.constexpr):
    i, j = tl.program_id(0), tl.program_id(1)
    if GRID == "last axes":
        i, j = tl.program_id(2), tl.program_id(1)
    elif GRID == "divided":
        i, j = i // tl.cdiv(N, BN), i % tl.cdiv(N, BN)
    elif GRID == "bands":
        in_band = 8 * tl.cdiv(N, BN)
        first = i // in_band * 8
        rows = tl.minimum(tl.cdiv(M, BM) - first, 8)
        i, j = first + i % in_band % rows, i % in_band // rows
    row, col, k = i * BM + tl.arange(0, BM), j * BN + tl.arange(0, BN), tl.arange(0, BK)
    a += (row % M)[:, None] * K + k[None, :]
    b += k[:, None] * N + (col % N)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for done in range(0, K, BK):
        acc += tl.dot(tl.load(a, k[None, :] < K - done, 0.0), tl.load(b, k[:, None] < K - done, 0.0))
        a += BK
        b += BK * N
    tl.store(c + row[:, None] * N + col[None, :], acc, (row[:, None] < M) & (col[None, :] < N))


def grid_of(spelling, M, N, BM, BN):
    m, n = cdiv(M, BM), cdiv(N, BN)
    return {"first axes": (m, n), "last axes": (1, n, m)}.get(spelling, (m * n,))


def multiply(a, b, spelling="first axes", tile=(32, 32, 32), **options):
    (M, K), N = a.shape, b.shape[1]
    c = np.full((M, N), np.nan, np.float32)
    compiled = matmul[grid_of(spelling, M, N, *tile[:2])](a, b, c, M, N, K, *tile, spelling, **options)
    assert_allclose(c, a.astype(np.float32) @ b.astype(np.float32), atol=1e-3)
    return c, compiled


SPELLINGS = ["first axes", "last axes", "divided", "bands"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_small_tiles_of_a_matmul_are_merged(spelling):
    _, compiled = multiply(random(340, 528), random(528, 240), spelling, units=1)
    assert "one tile of 128x256" in said(compiled)
    assert "steps at a time" in said(compiled)
    assert "bands" in said(compiled, "order")


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("tile", [(32, 32, 32), (64, 64, 32)])
def test_merged_tiles_reach_hoppers_best_instruction_and_tma(spelling, tile):
    x, c = np.empty(16, np.float16), np.empty(16, np.float32)
    grid = grid_of(spelling, 4096, 4096, *tile[:2])
    compiled = for_hopper(matmul, grid, x, x, c, 4096, 4096, 4096, *tile, spelling)
    assert "m64n256k16" in said(compiled, "dot")
    assert said(compiled, "access").count("TMA") == 2
    assert "steps at a time" in said(compiled)


@pytest.mark.parametrize(("N", "K", "tile"), [(50257, 768, "256x128"), (4096, 4097, "128x256")])
def test_an_operand_with_odd_rows_gets_the_short_side_of_the_tile(N, K, tile):
    x, c = np.empty(16, np.float16), np.empty(16, np.float32)
    compiled = for_hopper(matmul, (16, cdiv(N, 128)), x, x, c, 2048, N, K, 128, 128, 32, "first axes")
    assert f"one tile of {tile}" in said(compiled)
    assert (
        "ttg.local_store" in compiled.asm["ttgir"]
        and "wgmma.wait_group.sync.aligned 1" in compiled.asm["ptx"]
    )


def test_threads_copy_the_longer_rows_where_they_start_inside_sectors():
    x, c = np.empty(16, np.float16), np.empty(16, np.float32)
    compiled = for_hopper(matmul, (33, 33), x, x, c, 4104, 4104, 4104, 128, 128, 32, "first axes")
    assert re.search(r"async_copy_global_to_local.*<64x256xf16", compiled.asm["ttgir"])
    assert "1 to shared memory by TMA, 3 ahead" in said(compiled, "loop")


def test_a_dot_without_a_loop_is_merged():
    @wavetile.jit
    def scores(a, b, c, N):
        at = tl.arange(0, 32)
        row, col = tl.program_id(0) * 32 + at[:, None], tl.program_id(1) * 32 + at[None, :]
        x, y = tl.load(a + row * 32 + at[None, :]), tl.load(b + at[:, None] * N + col)
        tl.store(c + row * N + col, tl.dot(x, y))

    a, b, c = random(160, 32), random(32, 224), np.zeros((160, 224), np.float32)
    assert "one tile of 64x128" in said(scores[5, 7](a, b, c, 224, units=1))
    assert_allclose(c, a.astype(np.float32) @ b.astype(np.float32), atol=1e-3)


def test_a_small_grid_keeps_its_blocks_and_says_why():
    _, compiled = multiply(random(128, 512), random(512, 256))
    assert compiled.binary.programs_per_block == 1
    assert "a block for each unit" in said(compiled, "declined")


def test_a_flattened_grid_that_is_no_whole_rectangle_is_left_alone():
    a, b, c = random(256, 512), random(512, 256), np.zeros((256, 256), np.float32)
    compiled = matmul[(63,)](a, b, c, 256, 256, 512, 32, 32, 32, "divided", units=1)
    assert compiled.binary.programs_per_block == 1
    assert c[:224].all() and not c[224:, 224:].any()


@wavetile.jit
def batched(a, b, c, M, N, K, ROW_FIRST: tl.constexpr):
    id, height, width = tl.program_id(0), M // 32, N // 32
    if ROW_FIRST:
        layer, i, j = id // width // height, id // width % height, id % width
    else:
        layer, inside = id // (height * width), id % (height * width)
        i, j = inside // width, inside % width
    row, col, k = layer * M + i * 32 + tl.arange(0, 32), j * 32 + tl.arange(0, 32), tl.arange(0, 32)
    acc = tl.zeros((32, 32), tl.float32)
    for done in range(tl.program_id(1) * 32, K, 64):
        right = tl.load(b + (layer * K + done + k[:, None]) * N + col[None, :])
        acc += tl.dot(tl.load(a + row[:, None] * K + done + k[None, :]), right)
    tl.atomic_add(c + row[:, None] * N + col[None, :], acc)


@pytest.mark.parametrize("row_first", [False, True])
def test_a_batch_on_one_axis_with_a_split_k_is_merged(row_first):
    a, b, c = random(3, 128, 192), random(3, 192, 256, seed=1), np.zeros((3, 128, 256), np.float32)
    assert "one tile of 128x256" in said(batched[(96, 2)](a, b, c, 128, 256, 192, row_first, units=1))
    assert_allclose(c, a.astype(np.float32) @ b.astype(np.float32), atol=1e-3)
    assert "one tile" not in said(for_hopper(batched, (95, 2), a, b, c, 128, 256, 192, row_first, units=1))


def test_the_ordered_atomics_that_end_a_kernel_are_vectors_after_one_fence_on_hopper():
    x, c = np.empty(16, np.float16), np.empty(16, np.float32)
    ptx = for_hopper(batched, (96, 2), x, x, c, 128, 256, 192, False, units=1).asm["ptx"]
    fence, atomic = "fence.acq_rel.gpu", "atom.global.gpu.relaxed.add.v4.f32"
    assert re.findall(r"fence\.acq_rel\.\w+|atom\.\S+", ptx) == [fence, *[atomic] * 32]


def test_a_tile_that_would_spill_is_split():
    x, y, c = (np.empty((4096, 4096), dtype) for dtype in (np.float16, np.float16, np.float32))
    arguments = 4096, 4096, 4096, 256, 256, 64, "bands"
    assert "in 2 parts" in said(for_hopper(matmul, (256,), x, y, c, *arguments, num_warps=8))
    in_place = for_hopper(matmul, (256,), x, y, x, *arguments, num_warps=8)
    assert "may reach what it loads" in said(in_place, "declined")
    _, compiled = multiply(random(500, 32), random(32, 256), tile=(512, 256, 16), num_warps=8)
    assert "parts" in said(compiled)


@wavetile.jit
def experts(x, w, scales, chosen, out, N, K, B: tl.constexpr, GROUP: tl.constexpr):
    """Each block of rows has its own matrix of 4-bit weights."""
    across = tl.cdiv(N, B)
    first = tl.program_id(0) // (GROUP * across) * GROUP
    rows, inside = tl.minimum(4 - first, GROUP), tl.program_id(0) % (GROUP * across)
    i, j = first + inside % rows, inside // rows
    row, col, k = i * B + tl.arange(0, B)[:, None], j * B + tl.arange(0, B)[None, :], tl.arange(0, 32)
    own = tl.load(chosen + i) * N + col
    x, w = x + row * K + k[None, :], w + own * (K // 2) + k[:, None] // 2
    acc = tl.zeros((B, B), tl.float32)
    for step in range(K // 32):
        scale = tl.load(scales + own * 16 + (step * 32 + k[:, None]) // 64)
        weights = ((tl.load(w) >> k[:, None] % 2 * 4) & 15).to(tl.float16) * scale
        acc = tl.dot(tl.load(x), weights, acc)
        x, w = x + 32, w + 16
    tl.store(out + row * N + col, acc)


def run_experts(B, K, group, place=np.asarray, **options):
    rng, N = np.random.default_rng(0), 8 * B
    x, w = rng.integers(-2, 3, (4 * B, K)).astype(np.float16), rng.integers(0, 256, (3, N, K // 2), np.uint8)
    scales, chosen = rng.integers(-2, 3, (3, N, 16)).astype(np.float16), np.int32([2, 0, 0, 1])
    out = place(np.zeros((4 * B, N), np.float32))
    compiled = experts[(32,)](*map(place, (x, w, scales, chosen)), out, N, K, B, group, **options)
    whole = np.stack([w & 15, w >> 4], -1).reshape(3, N, K) * scales.repeat(64, 2)[..., :K].astype(np.float32)
    assert_array_equal(out.tolist(), (x.reshape(4, B, K) @ whole[chosen].swapaxes(1, 2)).reshape(-1, N))
    return said(compiled)


@pytest.mark.parametrize("group", [1, 2])
def test_programs_that_look_up_their_weights_are_merged_along_their_columns(group):
    assert "one tile of 64x256" in run_experts(64, 512, group, units=1)


def test_steps_that_unpack_little_are_merged_if_they_come_out_even():
    assert "4 steps at a time" in run_experts(32, 256, 1)
    assert "steps at a time" not in run_experts(32, 224, 1)


@wavetile.jit
def typed_matmul(a, b, c, N, K, PRECISION: tl.constexpr):
    row, col = tl.program_id(0) * 32 + tl.arange(0, 32), tl.program_id(1) * 32 + tl.arange(0, 32)
    acc = tl.zeros((32, 32), tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
    for start in range(0, K, 32):
        k = start + tl.arange(0, 32)
        left, right = tl.load(a + row[:, None] * K + k), tl.load(b + k[:, None] * N + col)
        acc += tl.dot(left, right, input_precision=PRECISION)
    tl.store(c + row[:, None] * N + col, acc)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_weights_that_lie_across_k_go_through_registers_on_hopper(dtype):
    x = np.empty(16, dtype)
    compiled = for_hopper(typed_matmul, (128, 128), x, x, x, 4096, 4096, "tf32")
    assert "one tile of 256x128" in said(compiled) and "change places" in said(compiled)
    assert set(re.findall(r"cp\.async\.c[ag]\S* \S+ \S+ (\d+)", compiled.asm["ptx"])) == {"16"}


@pytest.mark.parametrize(("dtype", "K"), [(np.float32, 4096), (np.float16, 32)], ids=["scalar", "thin"])
def test_a_product_that_gains_little_by_large_tiles_still_leaves_the_smallest(dtype, K):
    x = np.empty(16, dtype)
    assert "one tile of 64x128" in said(for_hopper(typed_matmul, (128, 128), x, x, x, 4096, K, "ieee"))


def test_all_the_loops_of_a_convolution_count_toward_its_depth():
    @wavetile.jit
    def convolve(x, weights, out, taps, C):
        row, col = tl.program_id(0) * 32 + tl.arange(0, 32), tl.program_id(1) * 32 + tl.arange(0, 32)
        acc = tl.zeros((32, 32), tl.float32)
        for tap in range(taps):
            for start in range(0, C, 32):
                c = start + tl.arange(0, 32)
                left = tl.load(x + (row + tap)[:, None] * C + c)
                acc += tl.dot(left, tl.load(weights + (tap * C + c[:, None]) * 256 + col))
        tl.store(out + row[:, None] * 256 + col, acc)

    x, weights, out = random(264, 64), random(9, 64, 256, seed=1), np.zeros((256, 256), np.float32)
    assert "one tile of 64x128" in said(convolve[(8, 8)](x, weights, out, 2, 64, units=1))
    assert "one tile of 128x256" in said(convolve[(8, 8)](x, weights, out, 9, 64, units=1))
    assert_allclose(out, sum(x[n : n + 256].astype(np.float32) @ weights[n] for n in range(9)), atol=1e-3)


@wavetile.jit
def causal(q, k, v, out, S, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    top = tl.program_id(0) * BM
    if top >= S:
        return
    row, d = top + tl.arange(0, BM), tl.arange(0, D)[None, :]
    queries = tl.load(q + row[:, None] * D + d, row[:, None] < S, 0.0)
    acc, mass = tl.zeros((BM, D), tl.float32), tl.zeros((BM,), tl.float32)
    for start in range(0, tl.minimum(top + BM, S), BN):
        key = start + tl.arange(0, BN)
        scores = tl.dot(queries, tl.load(k + key[:, None] * D + d, key[:, None] < S, 0.0).T)
        weights = tl.where(row[:, None] >= key[None, :], tl.exp(scores / D), 0.0)
        mass += tl.sum(weights, 1)
        acc += tl.dot(weights.to(tl.float16), tl.load(v + key[:, None] * D + d, key[:, None] < S, 0.0))
    tl.store(out + row[:, None] * D + d, acc / mass[:, None], row[:, None] < S)


def attend(S, **options):
    q, k, v = (random(200, 32, seed=seed)[:S] for seed in range(3))
    out = np.zeros((S, 32), np.float32)
    compiled = causal[(cdiv(S, 16) + 2,)](q, k, v, out, S, 32, 16, 32, **options)
    weights = np.tril(np.exp(q.astype(np.float32) @ k.T.astype(np.float32) / 32))
    assert_allclose(out, weights @ v / weights.sum(1, keepdims=True), atol=3e-3)
    return out, compiled


@pytest.mark.parametrize("capped", [False, True])
def test_a_loop_too_long_for_the_instruction_cache_gets_more_warps(capped):
    @wavetile.jit
    def mix(q, k, out, S, CAPPED: tl.constexpr):
        row, d = tl.arange(0, 128)[:, None], tl.arange(0, 32)[None, :]
        queries, acc = tl.load(q + row * 32 + d), tl.zeros((128, 32), tl.float32)
        for start in range(0, S, 128):
            keys = tl.load(k + (start + row) * 32 + d)
            scores = tl.dot(queries, keys.T)
            acc += tl.dot(tl.exp(30 * tl.math.tanh(scores / 30) if CAPPED else scores).to(tl.float16), keys)
        tl.store(out + row * 32 + d, acc)

    compiled = for_hopper(mix, (1,), *(random(1024, 32) for _ in range(3)), 1024, capped)
    assert ("8 warps in place of 4, because a loop of" in said(compiled)) == capped


def test_short_query_tiles_are_merged_through_an_early_return_and_uneven_loops():
    assert "one tile of 64x32" in said(attend(150, units=1)[1])


@wavetile.jit
def rms_norm(x, out, heads, width, BLOCK: tl.constexpr):
    at = (tl.program_id(0) * heads + tl.program_id(1)) * width
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        col = start + tl.arange(0, BLOCK)
        values = tl.load(x + at + col, col < width, 0.0)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / width)
    for start in range(0, width, BLOCK):
        col = start + tl.arange(0, BLOCK)
        tl.store(out + at + col, tl.load(x + at + col, col < width) * scale, col < width)


def normalise(x, **options):
    out = np.zeros_like(x)
    compiled = rms_norm[x.shape[:2]](x, out, *x.shape[1:], 64, **options)
    assert_allclose(out, x / np.sqrt((x * x).mean(2, keepdims=True)), rtol=1e-5)
    return out, compiled


def test_programs_of_two_axes_with_short_loops_are_packed_along_memory():
    _, compiled = normalise(random(45, 3, 112, dtype=np.float32), units=1)
    assert compiled.binary.packing.axes == (1, 0)
    assert compiled.binary.blocks((45, 3, 1)) == (9, 1, 1)


@pytest.mark.parametrize("grid", [(1, 1, 1), (100, 3, 1), (700, 1, 1), (999, 7, 1), (50_000, 3, 1)])
def test_packing_leaves_no_unit_idle(grid):
    binary = normalise(random(1, 3, 112, dtype=np.float32))[1].binary
    programs, blocks = np.prod(grid), np.prod(binary.blocks(grid))
    assert min(programs, 304) <= blocks <= max(2 * 304, cdiv(programs, 16))


def test_steps_too_small_for_a_vector_are_merged_though_their_rows_are_odd():
    @wavetile.jit
    def scale_rows(x, gain, out, width):
        for start in range(0, width, 64):
            col, at = start + tl.arange(0, 64), tl.program_id(0) * width
            scaled = tl.load(x + at + col, col < width) * tl.load(gain + col, col < width)
            tl.store(out + at + col, scaled, col < width)

    x, gain, out = random(2, 3001), random(3001, seed=1), random(2, 3001)
    assert "steps at a time" in said(scale_rows[(2,)](x, gain, out, 3001))
    assert_array_equal(out, x * gain)


def test_steps_of_long_loops_are_merged():
    _, compiled = normalise(random(2, 1, 10_000, dtype=np.float32))
    assert said(compiled).count("steps at a time") == 2
    assert said(compiled).count("runs backwards") == 1


@wavetile.jit
def fold_rows(x, out, rows, combine: tl.constexpr):
    column = tl.arange(0, 64)
    total = tl.load(out + column)
    for row in range(rows):
        total = combine(total, tl.load(x + row * 64 + column))
    tl.store(out + column, total)


@pytest.mark.parametrize(
    ("combine", "pair"), [(tl.add, np.float16([2**15, -(2**15)])), (tl.mul, np.float32([2.0**70, 2.0**-70]))]
)
def test_narrow_sums_and_products_keep_the_order_of_their_steps(combine, pair):
    out = np.full(64, 32, pair.dtype)
    fold_rows[(1,)](np.tile(pair.repeat(64), 128), out, 256, combine)
    assert_array_equal(out, 32)


def test_steps_that_may_overlap_are_not_merged():
    x = random(1, 1, 10_064, dtype=np.float32)
    compiled = rms_norm[(1, 1)](x, x[..., 64:], 1, 10_000, 64)
    assert "keep its place" in said(compiled, "declined")


@pytest.mark.parametrize("width", [112, 10_000])
def test_a_normalised_row_has_the_same_bits_in_any_batch(width):
    x = random(70 if width < 1000 else 5, 3, width, dtype=np.float32)
    assert_array_equal(normalise(x[2:3, :1].copy(), units=2)[0], normalise(x, units=2)[0][2:3, :1])


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
def test_a_row_of_a_product_has_the_same_bits_in_any_batch(target, monkeypatch):
    monkeypatch.setenv("WAVETILE_TARGET", target)
    a, b = random(384, 512), random(512, 256, seed=1)
    (few, alone), (many, merged) = multiply(a[:16], b, units=3), multiply(a, b, units=3)
    assert alone.binary.programs_per_block == 1 < merged.binary.programs_per_block
    assert_array_equal(few, many[:16])


@wavetile.jit
def matrix_times_vector(a, x, out, M, N):
    row, total = tl.program_id(0) * 64 + tl.arange(0, 64), tl.zeros((64,), tl.float32)
    for start in range(0, N, 64):
        column = start + tl.arange(0, 64)
        tile = tl.load(a + row[:, None] * N + column, (row[:, None] < M) & (column < N), 0.0)
        total += tl.sum(tile.to(tl.float32) * tl.load(x + column, column < N, 0.0), 1)
    tl.store(out + row, total, row < M)


def test_a_row_has_the_same_bits_in_a_batch_that_ends_inside_a_vector():
    a, x, out = random(64, 100), random(100, seed=1), np.zeros((2, 64), np.float32)
    for batch, results in zip((64, 35), out, strict=True):
        matrix_times_vector[(1,)](a, x, results, batch, 100)
    assert_array_equal(out[0, :35], out[1, :35])


@pytest.mark.parametrize("width", [8, 128, 2048])
@pytest.mark.parametrize("passed", [int, tl.constexpr])
def test_a_loop_over_rows_gives_one_row_the_same_bits_as_many(width, passed):
    @wavetile.jit
    def sums(x, out, rows, WIDTH: tl.constexpr):
        for row in range(rows):
            place = row * 8 + tl.program_id(0)
            tl.store(out + place, tl.sum(tl.load(x + place * WIDTH + tl.arange(0, WIDTH))))

    x, (*fewer, many) = random(70, 8, width, dtype=np.float32), np.zeros((3, 70, 8), np.float32)
    sums[(8,)](x, many, passed(70), width, units=1)
    for rows, few in zip((1, 3), fewer, strict=True):
        sums[(8,)](x, few, passed(rows), width, units=1)
        assert_array_equal(few[:rows], many[:rows])


@pytest.mark.parametrize("rows", [16, 512])
def test_rows_that_are_cut_from_a_flat_tile_have_the_same_bits_in_any_batch(rows):
    @wavetile.jit
    def sums(x, out, n, ROWS: tl.constexpr):
        at, row = tl.arange(0, ROWS * 4), tl.arange(0, ROWS)
        tile = tl.load(x + at, at < n, 0).to(tl.float32) * 1.1 + 0.01
        tl.store(out + row, tl.sum(tile.reshape(ROWS, 4), 1), row * 4 < n)

    x, (odd, whole) = random(rows * 4), np.zeros((2, rows), np.float32)
    sums[(1,)](x, odd, rows * 4 - 4, rows)
    sums[(1,)](x, whole, rows * 4, rows)
    assert_array_equal(odd[:-1], whole[:-1])


@wavetile.jit
def count_bits(x, out):
    words = tl.load(x + tl.program_id(0) * 16 + tl.arange(0, 16))
    tl.store(
        out + tl.program_id(0) * 32 + tl.arange(0, 32), tl.sum(words[:, None] >> tl.arange(0, 32) & 1, 0)
    )


@pytest.mark.parametrize(("programs", "is_packed"), [(4, False), (9, True)])
def test_exact_sums_are_packed_only_if_programs_outnumber_units(programs, is_packed):
    x, out = np.arange(programs * 16, dtype=np.int32).reshape(-1, 16), np.zeros((programs, 32), np.int32)
    assert (count_bits[(programs,)](x, out, units=4).binary.programs_per_block > 1) == is_packed
    assert_array_equal(out, (x[..., None] >> np.arange(32) & 1).sum(1))


def test_a_row_of_attention_has_the_same_bits_in_any_batch():
    assert_array_equal(attend(40, units=4)[0], attend(200, units=4)[0][:40])


@wavetile.jit
def take_turns(turn, out):
    while tl.atomic_add(turn, 0) != tl.program_id(0):
        pass
    tl.store(out + tl.program_id(0), tl.atomic_add(turn, 1))


def test_programs_that_wait_for_each_other_keep_their_blocks():
    compiled = take_turns[(5,)](np.zeros(1, np.int32), out := np.zeros(5, np.int32), units=1)
    assert out.tolist() == [0, 1, 2, 3, 4]
    assert "may wait for another program" in said(compiled, "declined")


@wavetile.jit
def take_tickets(counter, out):
    tl.store(out + tl.atomic_add(counter, 1), 1, tl.program_id(1) < 4)
    tl.device_assert(tl.program_id(0) + tl.program_id(1) * 10 != 27)


def test_packed_programs_each_do_their_atomic_and_are_named_when_they_fail():
    counter, out = np.zeros(1, np.int32), np.zeros(40, np.int32)
    assert take_tickets[(9, 4)](counter, out, units=1).binary.programs_per_block > 36
    assert counter[0] == out.sum() == 36
    with pytest.raises(wavetile.KernelFault, match=r"program \(7, 2, 0\)"):
        take_tickets[(9, 4)](counter * 0, out, units=1, debug=True)


def test_packed_programs_add_up_what_they_add_to_one_place():
    @wavetile.jit
    def column_sums(x, out):
        at = tl.arange(0, 64)
        if tl.program_id(0) % 7 != 3:
            tl.atomic_add(out + at, tl.load(x + tl.program_id(0) * 64 + at), at < 60)

    x, out = np.arange(45 * 64, dtype=np.int32).reshape(45, 64), np.zeros(64, np.int32)
    compiled = column_sums[(45,)](x, out, units=1)
    assert_array_equal(out, x[np.arange(45) % 7 != 3].sum(0) * (np.arange(64) < 60))
    assert compiled.binary.programs_per_block > 1
    assert re.search(r"atomic_rmw .*tensor<64xi32", compiled.asm["ttgir"])


@pytest.mark.parametrize("goes_on", [False, True])
def test_an_atomic_acquires_only_for_the_accesses_after_it(goes_on):
    @wavetile.jit
    def accumulate(x, out, GOES_ON: tl.constexpr):
        at = tl.arange(0, 128)
        tl.atomic_add(out + at, tl.load(x + at))
        if GOES_ON:
            tl.store(x + at, 0)

    ptx = for_hopper(accumulate, (1,), *np.empty((2, 128), np.int32), goes_on).asm["ptx"]
    assert re.findall(r"atom\.global\.gpu\.(\w+)", ptx) == ["acq_rel" if goes_on else "release"]


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.float32])
@pytest.mark.parametrize(("atomic", "total"), [(tl.atomic_max, np.max), (tl.atomic_min, np.min)])
def test_packed_programs_find_their_extreme_before_one_atomic(atomic, total, dtype):
    @wavetile.jit
    def extremes(x, out, atomic: tl.constexpr):
        at = tl.arange(0, 64)
        atomic(out + at, tl.load(x + tl.program_id(0) * 64 + at))

    x = np.random.default_rng(0).integers(-9, 9, (45, 64)).cumsum(1).astype(dtype)
    compiled = extremes[(45,)](x, out := x[0].copy(), atomic, units=1)
    assert_array_equal(out, total(x, 0))
    assert re.findall(r"atomic_rmw.* -> tensor<(\d+)x[iu]", compiled.asm["ttgir"])[0] == "64"
    assert compiled.binary.programs_per_block > 1


def test_programs_that_each_walk_down_a_column_are_packed_whatever_its_length():
    @wavetile.jit
    def column_sum(x, out, rows, columns):
        total = tl.zeros((64,), tl.int32)
        for start in range(0, rows, 64):
            total += tl.load(x + (start + tl.arange(0, 64)) * columns + tl.program_id(0))
        tl.store(out + tl.program_id(0), tl.sum(total))

    x, out = np.arange(4480 * 37, dtype=np.int32).reshape(-1, 37) % 101, np.zeros(37, np.int32)
    assert column_sum[(37,)](x, out, *x.shape, units=1).binary.programs_per_block > 1
    assert_array_equal(out, x.sum(0))


def test_programs_that_each_load_a_column_lie_along_the_lanes():
    @wavetile.jit
    def centre_columns(x, out, N):
        at = (tl.program_id(0) * 128 + tl.arange(0, 128)) * N + tl.program_id(1)
        column = tl.load(x + at)
        tl.store(out + at, column - tl.sum(column) / 128)

    x, out = random(2, 128, 75, dtype=np.float32), np.zeros((2, 128, 75), np.float32)
    compiled = centre_columns[(2, 75)](x, out, 75, units=1)
    assert_allclose(out, x - x.mean(1, keepdims=True), atol=1e-6)
    assert compiled.binary.programs_per_block == 64
    assert "threadsPerWarp = [64, 1]" in compiled.asm["ttgir"]


def test_a_loop_of_one_step_gets_the_warps_of_a_kernel_without_loops():
    @wavetile.jit
    def scale_and_shift(x, gain, bias, n):
        for start in range(0, n, 16384):
            at = start + tl.arange(0, 16384)
            values, gains, biases = tl.load(x + at), tl.load(gain + at), tl.load(bias + at)
            tl.store(x + at, values * gains + biases)

    arrays = [np.empty(16, np.float16) for _ in range(3)]
    warps = [for_hopper(scale_and_shift, (1,), *arrays, n << 14).binary.num_warps for n in (1, 100)]
    assert warps == [8, 4]


def test_programs_whose_steps_need_each_other_are_packed():
    @wavetile.jit
    def largest(x, out):
        at = tl.arange(0, 64)
        row = tl.load(x + tl.program_id(0) * 64 + at)
        for rank in range(8):
            place = tl.argmax(row, 0)
            tl.store(out + tl.program_id(0) * 8 + rank, place)
            row = tl.where(at == place, -float("inf"), row)

    x, out = random(45, 64, dtype=np.float32), np.zeros((45, 8), np.int32)
    assert largest[(45,)](x, out, units=1).binary.programs_per_block > 1
    assert_array_equal(out, np.argsort(-x)[:, :8])


def test_halves_that_are_turned_in_place_are_packed():
    @wavetile.jit
    def turn(x):
        first = x + tl.program_id(0) * 256 + tl.arange(0, 128)
        a, b = tl.load(first), tl.load(first + 128)
        tl.store(first, a - b)
        tl.store(first + 128, a + b)

    a, b = (x := random(45, 2, 128)).transpose(1, 0, 2).copy()
    assert turn[(45,)](x, units=1).binary.programs_per_block > 1
    assert_array_equal(x, np.stack([a - b, a + b], 1))


def test_a_narrow_recurrence_gets_few_enough_warps_to_fetch_far_ahead():
    @wavetile.jit
    def decay(x, out, steps):
        at, state = tl.arange(0, 64), tl.zeros((64,), tl.float32)
        for step in range(steps):
            state = state * 0.5 + tl.load(x + step * 64 + at)
            tl.store(out + step * 64 + at, state)

    compiled = for_hopper(decay, (1,), random(99, 64), random(99, 64), 99)
    assert compiled.metadata.num_warps == 1
    assert "8 straight to shared memory, 8 ahead" in said(compiled, "loop")
    x, out, state = random(99, 64, dtype=np.float32), np.zeros((99, 64), np.float32), 0
    assert "steps in each turn" in said(decay[(1,)](x, out, 99))
    assert_array_equal(out, [state := state * 0.5 + row for row in x])


@wavetile.jit
def small_products(a, b, c):
    at = tl.program_id(0) * 256 + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at)))


def test_small_products_are_packed():
    a, b, c = random(37, 16, 16), random(37, 16, 16, seed=1), np.zeros((37, 16, 16), np.float32)
    assert small_products[(37,)](a, b, c, units=1).binary.programs_per_block > 1
    assert_allclose(c, a.astype(np.float32) @ b.astype(np.float32), atol=1e-4)
    assert "mma.sync" in said(for_hopper(small_products, (37,), a, b, c), "dot")


def test_a_stray_access_names_its_program_in_a_grid_that_is_walked_in_bands():
    a, b, c = random(640, 32), random(32, 96), np.zeros((19 * 32, 96), np.float32)
    with pytest.raises(wavetile.KernelFault, match=r"program \(19, 0, 0\)"):
        matmul[(20, 3)](a, b, c, 640, 96, 32, 32, 32, 16, "first axes")


def test_a_batch_on_the_first_axis_is_walked_last():
    @wavetile.jit
    def products(a, b, c, order, K):
        batch, i, j, at = tl.program_id(0), tl.program_id(1), tl.program_id(2), tl.arange(0, 128)
        tile, acc = at[:, None] * 128 + at[None, :], tl.zeros((128, 128), tl.float32)
        for k in range(K):
            acc += tl.dot(tl.load(a + (batch + i + k) * 128 + tile), tl.load(b + (batch + j) * k + tile))
        tl.store(c + tile, acc, i + j + batch == 0)
        tl.store(order + tl.atomic_add(order, 1) + 1, batch)

    a, order = random(256, 128), np.zeros(13, np.int32)
    compiled = products[3, 2, 2](a, a, np.zeros((128, 128), np.float32), order, 2)
    assert "bands" in said(compiled, "order")
    assert sorted(order[1:]) == [0] * 4 + [1] * 4 + [2] * 4
    places = [(x, y, z) for z in range(2) for y in range(2) for x in range(3)]
    assert [compiled.binary.program((3, 2, 2), place)[0] for place in places] == sorted(order[1:])


@pytest.mark.parametrize("spelling", ["first axes", "bands"])
def test_the_sanitiser_and_a_dump_run_the_merged_kernel(spelling, monkeypatch, tmp_path):
    a, b = random(256, 256), random(256, 128)
    expected, plain = multiply(a, b, spelling, units=1)
    (path := tmp_path / "matmul.ttgir").write_text(plain.asm["ttgir"])
    c = np.zeros_like(expected)
    wavetile.compile(str(path))[grid_of(spelling, 256, 128, 32, 32)](a, b, c, 256, 128, 256)
    assert_array_equal(c, expected)
    monkeypatch.setenv("WAVETILE_SANITIZE", "1")
    assert said(multiply(a, b, spelling, units=1)[1]) == said(plain) != ""


@pytest.mark.parametrize(("taps", "programs"), [(1, 16), (16, 4), (64, 1)])
def test_programs_that_gather_much_are_packed_less(taps, programs):
    @wavetile.jit
    def mix(x, out, TAPS: tl.constexpr):
        at, total = tl.program_id(0) * 64 + tl.arange(0, 64), tl.zeros((64,), tl.int32)
        for tap in tl.static_range(TAPS):
            total += tl.load(x + at * (2 * tap + 3) % 101)
        tl.store(out + at, total)

    x, out = np.arange(101, dtype=np.int32), np.zeros(640, np.int32)
    assert mix.compile(x, out, taps, target="sm_90").binary.programs_per_block == programs
    mix[(10,)](x, out, taps)
    assert_array_equal(out, sum(np.arange(640) * (2 * tap + 3) % 101 for tap in range(taps)))
