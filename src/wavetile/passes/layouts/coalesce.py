"""Blocked layouts: the one that suits a memory access, and what it would lose in another.

A warp's access is fastest when each lane moves up to 16 adjacent bytes and neighbouring lanes move
neighbouring bytes. So a thread's vector and then the lanes run along the axis on which addresses are
contiguous. What the block doesn't cover at once goes to further registers, at the top of the index,
where a bounds mask rules out whole registers at a time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import Any

from wavetile.analysis import Facts
from wavetile.analysis.combiners import depends_on_order
from wavetile.analysis.slices import is_coarse, is_slice, piece
from wavetile.analysis.widths import SECTOR_BYTES, VECTOR_BYTES, pointer_width, small_stride
from wavetile.hardware import Chip
from wavetile.ir import Module
from wavetile.ir.dialects import tt, wt
from wavetile.ir.types import Float, byte_size
from wavetile.layout import Blocked, Layout, Linear, gf2

from .layout_rules import Shape, group_box, group_size

ATOMIC_BYTES = 4
LINE_BYTES = 128  # what a cache serves in one cycle
LONG_ROW = 32  # elements
ROW_LANES = 16  # among which AMD exchanges values for free
MOST_RUNS = 16  # of a scan in one thread: each takes its own shuffles, and a register for its carry
BARRIER_CYCLES = 20
ORDERED_CYCLES = 500  # for each instruction of an atomic that is not relaxed: several need fences


class Threads:
    """Spreads the threads of a block over the tiles of one function."""

    def __init__(self, module: Module, function: tt.Func) -> None:
        self.lanes, self.warps = module.warp_size, module.num_warps
        self.count = self.lanes * self.warps
        self.is_packed = module.is_stacked
        self.combined: dict[Shape, set[int]] = defaultdict(set)  # the axes that get reduced or scanned
        self.scanned: dict[Shape, set[int]] = defaultdict(set)
        self.boxes: dict[Shape, Shape] = {}  # what ops on tiles of each shape would have a thread hold
        self.spread: dict[Shape, set[Shape]] = defaultdict(set)  # the floats that are broadcast to each shape
        self.pieces: dict[Shape, Shape] = {}  # what threads should keep to, so that slices are free
        short_rows, summed = set[Shape](), set[Shape]()
        for op in function.walk():
            if isinstance(op, tt.Reshape) and op.src.type.rank < len(shape := op.result.type.shape):
                short_rows.update([shape] if shape[-1] < VECTOR_BYTES else [])
            if isinstance(op, tt.Broadcast) and isinstance(op.result.type.element, Float):
                self.spread[op.result.type.shape].add(op.src.type.shape)
            if is_slice(op) and is_coarse(op, self.count):
                for shape in (op.src.type.shape, op.result.type.shape):
                    part = list(self.pieces.get(shape, shape))
                    part[op.axis] = min(part[op.axis], piece(op))
                    if prod(part) >= self.count:
                        self.pieces[shape] = tuple(part)
            if isinstance(op, tt.InlineAsm):
                self.want(shape := op.result.type.shape, group_box(group_size(op), shape))
            if isinstance(op, tt.Scan):
                self.scanned[shape := op.srcs[0].type.shape].add(op.axis)
                along = max(self.count * shape[op.axis] // prod(shape), self.lanes)  # threads in one row
                run = max(shape[op.axis] // (along * MOST_RUNS), 1)
                self.want(shape, tuple(run if axis == op.axis else 1 for axis in range(len(shape))))
            if isinstance(op, tt.Reduce | tt.Scan):
                self.combined[op.srcs[0].type.shape].add(op.axis)
                summed.update([op.srcs[0].type.shape] if depends_on_order(op) else [])
        # Then the batch says how wide a mask lets a vector be, and must not choose the order of a row's sum.
        self.sums_flat_rows = not short_rows.isdisjoint(summed)

    def want(self, shape: Shape, box: Shape) -> None:
        self.boxes[shape] = tuple(map(max, box, self.boxes.get(shape, box)))

    def blocked(
        self, shape: Shape, order: Sequence[int] = (), sizes: Sequence[int] = (), whole_rows: bool = False
    ) -> Blocked:
        """Boxes of `sizes` (by default one element), with threads along `order` (by default row-major).

        If warps take `whole_rows`, a thread has fewer rows to find and to mask, so its code is shorter.
        """
        order = tuple(order or reversed(range(len(shape))))
        sizes = list(sizes or [1] * len(shape))
        # Longer runs along the lanes' own axis cost little, even where they are not vectors.
        if (box := self.boxes.get(shape)) and box[order[0]] > 1:
            sizes = list(map(max, sizes, box))
        part = None if box and max(box) > 1 else self.pieces.get(shape)  # packed assembly needs its box
        if part:
            sizes = list(map(min, sizes, part))
            while prod(sizes) * self.count > prod(part) and max(sizes) > 2:
                sizes[sizes.index(max(sizes))] //= 2
        left = [extent // size for extent, size in zip(part or shape, sizes, strict=True)]

        def spread(count: int, axes: Sequence[int]) -> Shape:
            taken = [1] * len(shape)
            for axis in axes:
                taken[axis] = min(count, left[axis])
                left[axis] //= taken[axis]
                count //= taken[axis]
            taken[order[-1]] *= count  # threads to spare hold copies
            return tuple(taken)

        lanes = spread(self.lanes, order)
        # Combining across warps costs a barrier, so warps take the other axes first. Before all others
        # comes that of packed programs, or every warp would work out the scalars of every program.
        ranked = sorted(order[::-1] if whole_rows else order, key=lambda axis: axis > 0 or not self.is_packed)
        warps = spread(self.warps, sorted(ranked, key=self.combined[shape].__contains__))
        # A scan does best on runs within a thread. Across long rows, those cost no coalescing.
        if shape[order[0]] >= LONG_ROW:
            for axis in self.scanned[shape] - {order[0]}:
                sizes[axis] *= left[axis]
        return Blocked(tuple(sizes), lanes, warps, order)

    def is_outer_product(self, shape: Shape) -> bool:
        return len(shape) == 2 and {(shape[0], 1), (1, shape[1])} <= self.spread[shape]

    def for_reduction(self, shape: Shape, axis: int) -> Linear | None:
        """Lines along `axis` that each lie in one row of lanes, if there are enough lines for all threads.

        A thread pays for each element of a line that it holds, when a vector is broadcast over the lines; and
        for each line, to combine it with the other lanes.
        """
        length, lines = shape[axis], prod(shape) // shape[axis]
        choices = [
            (length // lanes + lines * lanes // self.count * (1 + lanes.bit_length()), lanes)
            for lanes in gf2.bits(2 * min(length, ROW_LANES) - 1)
            if lines * lanes >= self.count
        ]
        if not choices or self.combined[shape] != {axis}:
            return None
        order, lanes = sorted(reversed(range(len(shape))), key=axis.__ne__), min(choices)[1]
        sizes = {axis: length // lanes, order[1]: min(lines * lanes // self.count, shape[order[1]])}
        layout = self.blocked(shape, order, [sizes.get(n, 1) for n in sorted(order)]).layout(shape)
        # Adjacent registers hold different lines, so that all of the work goes in pairs.
        return Linear.of(layout.starting_with([1 << layout.axis_shift(order[1])] * (sizes[order[1]] > 1)))

    def for_fma(self, shape: Shape, shares_reads: bool = False) -> Blocked:
        """An accumulator in squarish boxes, so that each operand in a register serves several products.

        Small boxes wait for shared memory. NVIDIA's serves a vector twice as fast if each lane `shares_reads`
        with the next, or the next but one. Lanes in two columns do that for both operands.
        """
        sizes = [1] * len(shape)
        for axis in (-1, -2, -1, -2):
            if prod(sizes) * self.count < prod(shape) and sizes[axis] < shape[axis]:
                sizes[axis] *= 2
        *batch, rows, columns = (extent // size for extent, size in zip(shape, sizes, strict=True))
        warps = 2 * rows // self.lanes, columns // 2
        if shares_reads and not batch and prod(warps) == self.warps and sizes[0] < 4:
            return Blocked(tuple(sizes), (self.lanes // 2, 2), warps, (1, 0))
        return self.blocked(shape, sizes=sizes)


class AccessCost:
    """What the facts say about one access to global memory."""

    def __init__(self, op: Any, facts: Facts, threads: Threads, chip: Chip) -> None:
        self.threads = threads
        tile = (op.result if op.results else op.value).type
        self.size = byte_size(tile.element)
        adds_vectors = chip.has_vector_atomics and getattr(op, "kind", "") == "fadd" and self.size < 8
        is_atomic = isinstance(op, tt.Atomic)
        most = ATOMIC_BYTES if is_atomic and not adds_vectors else VECTOR_BYTES
        self.latency = 1 if getattr(op, "sem", "relaxed") == "relaxed" else ORDERED_CYCLES
        # The L2 works through an atomic sector by sector, however little of each it changes.
        self.line_bytes, self.line_cycles = (SECTOR_BYTES, 2) if is_atomic else (LINE_BYTES, 1)
        axes = range(tile.rank)
        by_descriptor = isinstance(op, tt.DescriptorAccess)
        is_rotated = isinstance(op, wt.Rotated)
        fastest = reversed(axes) if by_descriptor or is_rotated else facts.order(op.ptr)
        order = sorted(fastest, key=lambda axis: tile.shape[axis] == 1)
        self.axis = order[0]
        self.run = width = tile.shape[self.axis]  # addresses along it that are likely to lie together
        self.has_gaps = False  # small ones between neighbours, which then do best in neighbouring lanes
        if is_rotated:  # which has the same groups for elements of every size
            width, most = op.width, op.width * self.size
        elif not by_descriptor:
            along = facts.known(op.ptr).axes[self.axis]
            if stride := small_stride(facts, op.ptr, self.axis):
                self.has_gaps = stride > 1
                self.run = min(self.run, self.line_bytes >> (stride * self.size - 1).bit_length())
            elif along.apparent != 1:  # which says that most neighbours are adjacent
                self.run = max(along.contiguity, along.apparent)
            width = facts.access_width(op, self.axis).elements
            width = pointer_width(facts, op, self.axis) if threads.sums_flat_rows else width
        self.width = max(min(width, most // self.size), 1)
        # A small tile does better with every thread at work than with a few wide vectors.
        held = min(self.width, max(tile.size // threads.count, 1))
        sizes = [held if axis == self.axis else 1 for axis in axes]
        self.encoding = threads.blocked(tile.shape, order, sizes, whole_rows=op.slow_path)

    def toward(self, other: Layout) -> Blocked:
        """Its encoding, but holding small squares if `other` runs crosswise: then both sides move vectors."""
        own, across = self.encoding, other.order()[0]
        if across == self.axis or self.width == 1 or self.run * self.size < LINE_BYTES:
            return own
        sizes = list(own.size_per_thread)
        spare = max(other.elements // self.threads.count // sizes[self.axis], 1)
        sizes[across] = min(other.contiguous(across), spare, VECTOR_BYTES // self.size)
        return self.threads.blocked(other.shape, own.order, sizes)

    def cycles(self, layout: Layout) -> int:
        """An estimate of one warp's time: that of each instruction, and of each cache line in it."""
        per_line = min(self.run, self.line_bytes // self.size)
        in_line = (per_line - 1) << layout.axis_shift(self.axis)  # the bits of an index that stay in one line
        lines = 2 ** sum(bool(basis & ~in_line) for basis in layout.lane)
        return (
            layout.compact().registers
            // min(self.width, layout.contiguous(self.axis))
            * (self.latency + self.line_cycles * lines)
        )

    def tolerates(self, layout: Layout) -> bool:
        """Whether to work in `layout` costs no more than to work in its own and convert."""
        own = self.encoding.layout(layout.shape).compact()
        registers = max(own.registers, layout.compact().registers)
        conversion = BARRIER_CYCLES + registers * (1 + 2 * self.size * self.threads.lanes // LINE_BYTES)
        return self.cycles(layout) <= self.cycles(own) + conversion
