"""The one re-tiler: it runs several programs, or several steps of a loop, as one, and chooses the warps.

    programs that share a dot's operand     wider tiles         `widen`, in an order for the L2: `grid`
    programs with too little to do          a new axis          `stack`
    a tile with no room in any block        parts, in turn      `resize`
    steps of a matmul with short rows       a longer K          `widen`
    steps that wait for a few loads         a new axis          `stack`
    steps of a recurrence                   unrolled
    a second pass over the same row         the last step first `order`

`plan` has the cost model, `questions` what it asks of a launch, and `warps` the choice of warps for tiles
that stay as they are.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

from wavetile.abi.binary import Packing
from wavetile.analysis import Facts
from wavetile.analysis.affine import Affine
from wavetile.analysis.aliases import unwritten
from wavetile.analysis.memory_order import depends_on_threads
from wavetile.analysis.registers import accumulator_registers, tile_registers
from wavetile.analysis.widths import pointer_width
from wavetile.ir import Module, Op, Value
from wavetile.ir.dialects import scf, tt
from wavetile.ir.dialects.arith import constant_of
from wavetile.ir.rewrite import blocks_in, replace_uses, users
from wavetile.ir.types import byte_size, i32
from wavetile.passes.context import Context
from wavetile.passes.simplify.counted_loops import unroll
from wavetile.passes.simplify.dead_code import remove_dead_code
from wavetile.passes.simplify.simplify import simplify
from wavetile.support import intervals
from wavetile.support.plurals import counted

from . import plan
from .grid import Walk, program_ids
from .instances import Refused, check_independent
from .order import check_any_order, rereading_loops, reverse
from .plan import FEW_WARPS, Product, Tiling
from .resize import Splitting
from .stack import check_stackable, stack_programs, stack_steps
from .warps import fitting_warps, row_alignment
from .widen_steps import StepWidening, loaded_as_zeros

_BAND = 8  # rows of square tiles that blocks walk at a time
_MOST_STAGE_BYTES = 48 * 1024
_MOST_COPIES = 48  # by one thread in a step; each takes registers for its address
_STRADDLING_LINES = 2  # a row that is not aligned to sectors is made this many lines long
_MERGED_ROW_BYTES = 128  # along K, once the tile is ours and not the author's
_RING_BYTES = 10 * 1024  # for each warp of a recurrence, of which a unit may have only a few
_MOST_BLOCKS = 3  # that share a unit's shared memory for their rings


def retile(module: Module, context: Context) -> None:
    if not context.options.binding_hints:
        _Retiler(module, context).run()


class _Retiler:
    def __init__(self, module: Module, context: Context) -> None:
        self.module, self.context, self.function = module, context, module.kernel
        self.affine = Affine(Facts(self.function))
        self.keeps_warps = bool(context.options.maxnreg) or depends_on_threads(self.function)
        self.has_warps = False  # they have been chosen, along with the tiles

    def run(self) -> None:
        has_dots = any(isinstance(op, tt.Dot) for op in self.function.walk())
        if product := Product.of(self.function):
            self.attempt(product.dot, "larger tiles", self.widen_programs, product)
            if not self.module.packing:
                self.attempt(self.function, "order of programs", self.order_programs, product)
        if not self.module.packing:
            self.attempt(self.function, "packing of programs", self.stack_programs)
        if has_dots:
            self.attempt(self.function, "smaller tiles", self.split)
        elif not self.has_warps:
            rereading = rereading_loops(self.affine, self.context)
            self.stack_loops()
            if [loop for loop in rereading if reverse(loop, self.affine.facts, self.context)]:
                self.settle()
        if not self.has_warps and not self.keeps_warps:
            self.set_warps(*fitting_warps(self.module, self.context.chip, self.affine))
        for loop in self.loops():
            self.attempt(loop, "longer steps", self.widen_steps if has_dots else self.unroll_steps, loop)

    def attempt(self, at: Op, what: str, change: Callable[..., bool], *args: Any) -> None:
        if self.changes(at, what, change, *args):
            self.settle()

    def changes(self, at: Op, what: str, change: Callable[..., bool], *args: Any) -> bool:
        """`change` says whether it has done anything. It refuses before it has."""
        try:
            return change(*args)
        except Refused as refusal:
            self.context.declined(at, what, str(refusal))
            return False

    def settle(self) -> None:
        simplify(self.module, self.context)
        self.affine = Affine(Facts(self.function))

    def loops(self) -> list[scf.For]:
        return [op for op in self.function.walk() if isinstance(op, scf.For)]

    def set_warps(self, warps: int, reason: str) -> None:
        given, self.has_warps = self.module.num_warps, True
        if warps != given:
            self.module.attrs["ttg.num-warps"] = warps
            message = f"{counted(warps, 'warp')} in place of {given}, because {reason}"
            self.context.note("hint", self.function.loc, message, num_warps=warps)

    def share_blocks(self, at: Op, count: int, warps: int, packing: Packing, how: str) -> None:
        module, self.has_warps = self.module, True
        most = "up to " * bool(packing.units)
        message = (
            f"{most}{count} programs share each block of {warps} warps, in place of one on {module.num_warps}"
        )
        self.context.note("hint", at.loc, f"{message}, {how}", programs_per_block=count, num_warps=warps)
        module.programs_per_block, module.packing, module.attrs["ttg.num-warps"] = count, packing, warps

    def check_programs(self) -> None:
        check_independent(self.function)
        if self.keeps_warps:
            raise Refused(
                "the kernel may depend on its warps, through a barrier, assembly, `maxnreg` or a race"
            )

    def widen_programs(self, product: Product) -> bool:
        context, tiling = self.context, self.context.tiling
        planned = tiling.factors if tiling and tiling.factors != (1, 1) else (2, 2)
        if not product.is_small() or not product.gains_clearly(self.affine.facts, planned):
            return False
        self.check_programs()
        if product.is_chain:
            grown = [product.widening(0, self.affine).resized_values(), set()]
            if not (tiling := product.fitted((product.chain_factor(), 1), grown, self.module, context)):
                raise Refused("they would not fit a unit")
        elif not tiling or tiling.factors == (1, 1) or tiling.is_flattened != bool(product.flat):
            raise Refused(self.why_small(product))
        factors, lives = self.widen_sides(product, tiling)
        packing = self.walk(product, factors, lives)
        if product.flat:  # with other factors than the launch has checked, every program keeps a block
            packing = packing._replace(
                divisors=(product.divisor(factors) if factors == tiling.factors else 1, 1, 1)
            )
        m, n = map(prod, zip(product.shape, factors, strict=True))
        how = f"as one tile of {m}x{n}, because they load the same operands"
        self.share_blocks(product.dot, prod(factors), tiling.warps, packing, how)
        product.owner.attrs.pop("tt.num_stages", None)  # the author's were for other tiles
        context.options = context.options._replace(
            num_stages=None, matrix_instr_nonkdim=tiling.instruction_size
        )
        for loop in self.loops():
            loop.keeps_sums = product.is_chain
        return True

    def order_programs(self, product: Product) -> bool:
        """A kernel that flattens its grid has chosen its own order."""
        if not self.context.tiling or not all(product.sides) or product.flat:
            return False
        check_independent(self.function)
        self.module.packing = self.walk(product, (1, 1), [Value(i32), Value(i32)])
        return True

    def walk(self, product: Product, factors: tuple[int, int], lives: list[Value]) -> Packing:
        """Tell each block its programs."""
        walk, (rows, columns) = Walk(self.affine.facts), product.sides
        by_axis = {side.axis: f for side, f in zip(product.sides, factors, strict=True) if side}
        packing = Packing(divisors=tuple(by_axis.get(axis, 1) for axis in range(3)), is_merged=True)
        if rows and product.is_chain:
            walk.in_runs(rows, factors[0], lives[0])
            return Packing((rows.axis,), self.context.units, is_merged=True)
        if rows and columns:
            is_wide = product.shape[1] * factors[1] > product.shape[0] * factors[0]
            band = _BAND << is_wide
            walk.in_bands([rows, columns], factors, lives, product.flat, band)
            message = "blocks walk the grid in bands, so that those that run together share the L2"
            self.context.note("order", self.function.loc, message)
            return packing if product.flat else packing._replace(bands=(rows.axis, columns.axis, band))
        for side, factor, live in zip(product.sides, factors, lives, strict=True):
            if side:
                walk.in_line(side, factor, live)
        return packing

    def widen_sides(self, product: Product, tiling: Tiling) -> tuple[tuple[int, int], list[Value]]:
        """The factors that were applied, and the values that stand for how many programs exist."""
        factors, lives = [1, 1], [Value(i32), Value(i32)]
        for side in (side for side in (0, 1) if tiling.factors[side] > 1):
            try:
                widening = product.widening(side, self.affine)
            except Refused:
                if factors == [1, 1]:
                    raise
                break
            widening.widen(tiling.factors[side], lives[side])
            widening.keep_spans(self.context.spans)
            factors[side], product.dot = tiling.factors[side], widening.get(product.dot.result, side).op
            remove_dead_code(self.function)
            self.affine = Affine(Facts(self.function))
        return (factors[0], factors[1]), lives

    def why_small(self, product: Product) -> str:
        refusals = []
        for side in (0, 1):
            try:
                product.widening(side, self.affine)
            except Refused as refusal:
                refusals.append(str(refusal))
        if len(refusals) == 2:
            return refusals[0]
        return "none would end this launch sooner, with a block for each unit and sums in the same order"

    def stack_programs(self) -> bool:
        function, (count, largest) = self.function, plan.programs_to_stack(self.module, self.affine)
        if count == 1:
            return False
        if self.context.has_idle_units:
            raise Refused("the card has a unit for each program")
        self.check_programs()
        check_stackable(function.body)
        for loop in self.loops():
            if not loop.trips:
                raise Refused.by(loop, "may take many steps, or not as many in each program")
            if loop.trips[1] > (most := plan.most_packed_steps(loop, self.affine)):
                raise Refused.by(loop, f"may take more than {most} steps")
        axes = [axis for axis in range(3) if not axis or program_ids(function, axis)]
        if len(axes) > 1:
            if not self.context.grid_fits:
                raise Refused("the grid may have over 2**31 programs")
            axes.sort(key=self.distance)
        stack_programs(function, count, tuple(axes))
        how = f"because a program's largest access is only {largest} bytes"
        self.share_blocks(function, count, FEW_WARPS, Packing(tuple(axes), self.context.units), how)
        return True

    def distance(self, axis: int) -> tuple[float, ...]:
        """A guess at how far apart programs write, along an axis of the grid."""
        stores = [op for op in self.function.walk() if isinstance(op, tt.PointerAccess) and op.writes]
        form = stores and self.affine.opened(self.affine.form(max(stores, key=plan.access_bytes).ptr))
        terms = form and self.affine.program_stride(form, axis)
        return max((len(term.factors), abs(term.scale)) for term in terms) if terms else (float("inf"),)

    def split(self) -> bool:
        if (parts := plan.parts_to_split(self.module, self.context)) == 1:
            return False
        pairs = plan.pairs_for_split(self.affine)
        if self.keeps_warps or pairs is None or not pairs <= self.context.apart:
            raise Refused("the kernel has more effects than one store, or that may reach what it loads")
        store: Any = next(op for op in self.function.walk() if isinstance(op, tt.Store))
        if not store.ptr.type.shape or store.ptr.type.shape[0] < parts * 16:
            raise Refused.by(store, "has too few rows")
        Splitting(self.function, store, [0] * len(store.operands)).split(parts)
        self.module.packing = self.module.packing or Packing(is_merged=True)
        message = f"the tile is computed in {parts} parts, because no block has the registers for all of it"
        self.context.note("hint", store.loc, message)
        return True

    def stack_loops(self) -> None:
        """The warps are the whole kernel's, so they only rise if every long loop gains by it."""
        loops = [loop for loop in self.loops() if not loop.trips or loop.trips[1] > plan.FEW_STEPS]
        lanes, ready = self.module.warp_size, []
        for loop in (loop for loop in loops if loop.trips):
            try:
                self.check_order(loop)
            except Refused as refusal:
                self.context.declined(loop, "longer steps", str(refusal))
            else:
                ready.append(loop)
        long = [
            loop for loop in ready if loop.trips and loop.trips[0] >= plan.steps_for_many_warps(loop, lanes)
        ]
        if long and long == loops and self.module.num_warps < plan.MANY_WARPS:
            self.set_warps(plan.MANY_WARPS, "its loops are long enough to keep that many loading")
        if [loop for loop in ready if self.changes(loop, "longer steps", self.stack_steps, loop)]:
            self.settle()  # once, since `static_range` can make dozens of loops

    def check_order(self, loop: scf.For) -> None:
        """Stacked steps do all their loads before any store, and their stores all at once."""
        facts, threads = self.affine.facts, self.module.num_warps * self.module.warp_size
        if self.keeps_warps:
            raise Refused("the kernel may depend on its warps")
        check_any_order(loop, self.affine, self.context)
        for op in (op for op in loop.body.walk() if isinstance(op, tt.PointerAccess) and op.ptr.type.shape):
            axis, share = facts.order(op.ptr)[0], op.ptr.type.size // threads
            if facts.access_width(op, axis).elements < min(pointer_width(facts, op, axis), share):
                raise Refused.by(op, "would lose the wide path of the steps that lie wholly inside its mask")

    def check_room(self, loop: scf.For) -> None:
        if (
            self.affine.facts.range(loop.upper)[1]
            > intervals.whole(loop.index.type.bits)[1] - plan.LONGEST_STEP
        ):
            raise Refused("its index could then wrap")

    def stack_steps(self, loop: scf.For) -> bool:
        assert loop.trips is not None
        count = plan.steps_to_stack(loop, self.module.num_warps * self.module.warp_size)
        if (count := min(count, plan.power_of_two_within(2 * loop.trips[0] - 1))) == 1:
            return False
        self.check_room(loop)
        message = f"{count} steps at a time, because one step loads only {plan.step_bytes(loop)} bytes"
        stack_steps(self.function, loop, count)
        loop.trips, self.has_warps = (loop.trips[0] // count, -(-loop.trips[1] // count)), True
        self.module.packing = Packing(is_merged=True)
        self.context.note("hint", loop.loc, message)
        return True

    def unroll_steps(self, loop: scf.For) -> bool:
        """The steps of a recurrence need each other, but their loads can still be started many at a time."""
        facts, warps = self.affine.facts, self.module.num_warps
        count = plan.steps_to_unroll(loop, warps * self.module.warp_size)
        loads = {op for op in loop.body.ops if op.is_load}
        if count == 1 or loop not in self.loops() or not loads <= unwritten(loop, facts, self.context.apart):
            return False
        message = f"{count} steps in each turn, because one step loads only {plan.step_bytes(loop)} bytes"
        stages = warps * _RING_BYTES // (count * plan.step_bytes(loop))
        block = next(block for block in blocks_in(self.function) if loop in block.ops)
        at, (ops, results) = block.ops.index(loop), unroll(loop, count)
        main, rest = (op for op in ops if isinstance(op, scf.For))
        main.attrs["tt.num_stages"], rest.is_brief = stages + 1, False
        block.ops[at : at + 1] = ops
        replace_uses(self.function, dict(zip(loop.results, results, strict=True)))
        self.context.note("hint", loop.loc, message)
        return True

    def widen_steps(self, loop: scf.For) -> bool:
        module, context, chip = self.module, self.context, self.context.chip
        dots = [op for op in loop.body.ops if isinstance(op, tt.Dot)]
        operands = {v: axis for dot in dots for v, axis in ((dot.a, 1), (dot.b, 0))}
        loads: dict[Any, int] = {
            loaded_as_zeros(v): axis ^ isinstance(v.op, tt.Trans) for v, axis in operands.items()
        }
        if not dots or any(dot.c not in loop.carried or dot.c.type.rank != 2 for dot in dots):
            return False
        if any(dot.c.type.element.bits < 32 for dot in dots):  # such a sum is rounded after each dot
            return False
        stage = sum(v.type.size * byte_size(v.type.element) for v in operands)
        if None in loads:
            factor = min(plan.steps_to_unpack(loop, module), loop.trips_multiple)
            why = "each thread has more to unpack in one"
        else:
            factor, why = self.steps_to_widen(loop, loads, stage), "rows are read in whole lines"
        if factor == 1:
            return False
        order = partial(
            plan.dot_order, warps=module.num_warps, target=context.target, options=context.options
        )
        follows_grid = module.programs_per_block > 1 or context.tiling
        if follows_grid and any(order(dot) != order(dot, k=dot.a.type.shape[1] * factor) for dot in dots):
            raise Refused("the dot would then add in another order than in a smaller batch")
        self.check_room(loop)
        StepWidening(self.affine, loop, users(self.function)).widen(factor)
        context.note("hint", loop.loc, f"{factor} steps at a time, so that {why}")
        if None in loads:
            return True
        # Longer steps get fewer stages, so that as many blocks as have registers still share a unit.
        held = accumulator_registers(self.function) / (module.num_warps * module.warp_size)
        fitting = [
            n for n in range(1, _MOST_BLOCKS + 1) if held <= tile_registers(chip, module.num_warps, blocks=n)
        ]
        stages = chip.unit_shared_bytes // max(fitting, default=1) // (factor * stage)
        loop.attrs["tt.num_stages"] = min(max(stages, 2), chip.default_stages)
        return True

    def steps_to_widen(self, loop: scf.For, loads: dict[tt.Load, int], stage: int) -> int:
        """Memory serves whole lines. A row of 64 bytes takes one request, or two if it straddles a line.

        Each load comes with its axis of K.
        """
        facts, module, step = self.affine.facts, self.module, constant_of(loop.step) or 0
        copies, factor = 0, 1
        for load, k_axis in loads.items():
            along, size = facts.order(load.ptr)[0], byte_size(load.result.type.element)
            copies += load.result.type.size // min(facts.access_width(load, along).elements, 16 // size)
            aligned = row_alignment(self.affine, load.ptr, along)
            # A launch tells no more of a stride than that it is a multiple of 16.
            lines = (
                0
                if aligned < 4 or along != k_axis
                else 1
                if aligned >= min(32, 16 * size)
                else _STRADDLING_LINES
            )
            wanted = max(
                lines * self.context.chip.line_bytes, _MERGED_ROW_BYTES * (module.programs_per_block > 1)
            )
            factor = max(factor, wanted // (load.result.type.shape[k_axis] * size))
        by_copies = _MOST_COPIES * module.num_warps * module.warp_size // copies
        by_index = plan.LONGEST_STEP // step if step > 0 else 1
        return plan.power_of_two_within(min(factor, _MOST_STAGE_BYTES // stage, by_copies, by_index))
