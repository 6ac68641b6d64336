"""Improves on `num_warps` where it is far off, for tiles that stay as they are.

Any number of warps computes the same tiles, so the choice is about registers and bytes in flight. A thread
that holds too much spills, and one with less than a full vector to move wastes the memory system. Each of its
elements also takes its own instructions, and a loop with too many waits for them to be fetched. Near misses
are left alone: the user may have tuned them.
"""

from __future__ import annotations

from math import prod

from wavetile.analysis import Facts
from wavetile.analysis.affine import Affine, bounds
from wavetile.analysis.checks import unchecked
from wavetile.analysis.combiners import may_walk_rows
from wavetile.analysis.registers import accumulator_registers, data_registers, peak_registers, tile_registers
from wavetile.analysis.transfer import every, unit_of
from wavetile.analysis.widths import SECTOR_BYTES, VECTOR_BYTES
from wavetile.hardware import Chip
from wavetile.ir import Module, Value
from wavetile.ir.dialects import scf, tt

from .plan import FEW_WARPS, LEAST_COPY, MOST_DOT_WARPS, access_bytes

_COMFORTABLE = 128  # registers of tile data in a thread; with more, too few warps are resident
_COMFORTABLE_IN_LOOPS = 255  # a long loop may want few warps, to sync less
_MOST_ELEMENTS = 256  # of one tile in a thread; each is an instruction for every op, and compiling slows
_PER_REDUCTION = 12  # elements in a thread that do not yet pay for its shuffles and barriers
_PER_FENCE = 32  # nor for an ordered atomic, which holds the block until memory has answered twice
_PER_TRANSPOSE = 8  # elements in a thread, where rows are not aligned
_TRANSPOSE_WARPS = 8  # to have this many, a thread makes do with half as many elements
_ROWS_PER_WARP = 16  # the fewest that a matrix instruction has


def fitting_warps(module: Module, chip: Chip, affine: Affine) -> tuple[int, str]:
    """With the reason."""
    function, facts, given, lanes = module.kernel, affine.facts, module.num_warps, module.warp_size
    warps, reason, ops = given, "", unchecked(function)
    if dots := [op for op in ops if isinstance(op, tt.Dot)]:
        held = accumulator_registers(function) / lanes
        most = min(MOST_DOT_WARPS, *(dot.c.type.shape[-2] // _ROWS_PER_WARP for dot in dots))
        while held > warps * tile_registers(chip, warps) and warps < most:
            warps *= 2
        reason = f"each thread would hold {held / given:.0f} registers of tiles"
        work = max((_work_on_products(op) for op in ops if isinstance(op, scf.For)), default=0) / lanes
        while 0 < warps * chip.cached_instructions < work and warps < most:
            warps *= 2
            reason = f"a loop of {work / given:.0f} instructions would not stay in the instruction cache"
        return warps, reason
    accesses = [op for op in ops if isinstance(op, tt.Load | tt.Store) and op.ptr.type.shape]
    if not accesses or any(isinstance(op, tt.DescriptorAccess) for op in ops):
        return warps, reason
    loops = [op for op in ops if isinstance(op, scf.For)]
    has_loops, are_brief = bool(loops), all(loop.is_brief and not may_walk_rows(loop) for loop in loops)
    comfortable = _COMFORTABLE if are_brief else _COMFORTABLE_IN_LOOPS

    def excess(warps: int, registers: float) -> float:
        """How many registers a thread has too many."""
        return max(
            registers / (warps * lanes) - min(tile_registers(chip, warps, has_dots=False), comfortable), 0
        )

    registers = peak_registers(function.body, data_registers(ops))
    largest = max(result.type.size for op in ops for result in op.results)
    if excess(given, registers):
        used = registers * _share_in_use(accesses, largest, facts)
        candidates = [1 << n for n in range(chip.max_warps.bit_length())]
        warps = min(candidates, key=lambda n: (excess(n, used) * n, excess(n, registers) > 0, abs(n - given)))
        reason = f"each thread would hold {registers / (given * lanes):.0f} registers of tiles"
    elif not has_loops and any(isinstance(op, tt.Reduce | tt.Scan) for op in ops):
        in_use = largest * _share_in_use(accesses, largest, facts)
        is_ordered = any(getattr(op, "sem", "relaxed") != "relaxed" for op in ops)
        few = _PER_FENCE if is_ordered else _PER_REDUCTION
        while warps > 1 and in_use <= warps * lanes * few and not excess(warps // 2, registers):
            warps //= 2
        reason = f"each thread would have at most {few} elements to set against the block's waits"
    elif not has_loops and _splits_sectors_crosswise(accesses, affine):
        for_small_tiles = min(largest // (lanes * _PER_TRANSPOSE // 2), _TRANSPOSE_WARPS)
        wanted = max(largest // (lanes * _PER_TRANSPOSE), for_small_tiles)
        warps = max(given, min(wanted, chip.max_warps))
        reason = "tiles share memory sectors with their neighbours, which pays if each tile is over soon"
    elif not has_loops:
        moved = max(largest, *map(access_bytes, accesses))
        while warps > FEW_WARPS and moved < warps * lanes * VECTOR_BYTES:
            warps //= 2
        warps = given if excess(warps, registers) else warps
        reason = f"the largest access would give each thread under {VECTOR_BYTES} bytes"
    elif largest <= given * lanes:
        while warps > 1 and max(map(access_bytes, accesses)) < warps * lanes * LEAST_COPY:
            warps //= 2
        reason = f"a thread can fetch no less than {LEAST_COPY} bytes several steps ahead"
    if largest > warps * lanes * _MOST_ELEMENTS:
        warps = min(largest // (lanes * _MOST_ELEMENTS), chip.max_warps)
        reason = f"each thread would compute {largest // (given * lanes)} elements of one tile"
    return warps, reason


def _work_on_products(loop: scf.For) -> int:
    """The operations on single elements that follow from the dots of one step."""
    products: set[Value] = set()
    work = 0
    for op in loop.body.walk():
        if isinstance(op, tt.Dot) or not products.isdisjoint(op.operands):
            products.update(op.results)
            work += sum(result.type.size for result in op.results) if op.elementwise else 0
    return work


def row_alignment(affine: Affine, pointers: Value, along: int) -> int:
    """The bytes that divide the distance between any two rows, which run along that axis."""
    facts, found = affine.facts, [1 << 30]
    while pointers in facts.sources:  # it is carried, and the loop moves all its rows alike
        pointers = facts.sources[pointers][0]
    for term in affine.form(pointers).terms:
        if term.tile and not term.varies_along(along):
            parts = (every(facts.known(part), part.type) for part in (term.tile, *term.factors))
            found.append(prod(parts) * (term.scale & -term.scale) * unit_of(pointers.type))
        elif term.tile and term.varies_along(1 - along):
            found.append(facts.divisibility(term.tile)[term.axes.index(along)] * unit_of(pointers.type))
    return min(found)


def _splits_sectors_crosswise(accesses: list[tt.Load | tt.Store], affine: Affine) -> bool:
    """Whether the kernel transposes, and some rows start in the middle of a sector."""
    facts = affine.facts
    tiles = [op.ptr for op in accesses if op.ptr.type.rank == 2 and min(op.ptr.type.shape) >= SECTOR_BYTES]
    turns = any(isinstance(op, tt.Trans) for op in facts.function.walk())
    if not turns and len({facts.order(ptr)[0] for ptr in tiles}) < 2:
        return False
    return any(row_alignment(affine, ptr, facts.order(ptr)[0]) < SECTOR_BYTES for ptr in tiles)


def _share_in_use(accesses: list[tt.Load | tt.Store], size: int, facts: Facts) -> float:
    """How much of the largest tiles the masks `arange < n` leave. Lowering gives no registers to the rest."""
    shares = []
    for op in accesses:
        if op.ptr.type.size >= size:
            ends = [
                facts.range(bound.limit)[1] + bound.slack - bound.counter.op.start
                for bound in bounds(op.mask)
                if isinstance(bound.counter.op, tt.MakeRange) and bound.counter.type.size == size
            ]
            shares.append(min([size, *ends]) / size)
    return max(shares, default=1)
