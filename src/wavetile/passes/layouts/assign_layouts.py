"""Giving every tile a layout, once: decide in a side table, then rewrite (`apply_layouts`).

Only dots and memory accesses care which layout they have. Rematerialisable tiles need none (`tile_flow`).
Every other op, and each value that a loop or a branch passes on, is a *site* that takes a neighbour's layout.
In `store(out, (dot(a, b) + load(bias)[None, :]).to(float16))` the dot's layout spreads to the sum and
the cast, the bias is rematerialisable, and the store turns that layout down: one conversion, of float16s.

1. Dots take their matrix layouts, and so does whatever unpacks a quantised operand, back to its loads. These
   spread, with those that the author has pinned (`pins`). Then each site still without a layout, the largest
   first, takes the one that it likes and spreads that. An access that a layout reaches adopts it, unless
   converting would cost less.
2. That leaves each conflict next to an access. So layouts spread once more, from all those anchors at
   once and along the heaviest tiles first, as Prim's algorithm grows a maximum spanning forest. They
   meet at the lightest: narrow types, outside loops. The plan that converts less is taken.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import count
from math import prod
from typing import NamedTuple

from wavetile.analysis import Facts
from wavetile.ir import Module, Op, Value
from wavetile.ir.checks import defined_by
from wavetile.ir.dialects import tt
from wavetile.ir.types import Tile
from wavetile.layout import DotOperand, Encoding, Layout, MatrixEncoding
from wavetile.passes.context import Context

from .apply_layouts import apply_layouts
from .choose_dots import DotChoice, choose_dots
from .coalesce import AccessCost, Threads
from .layout_rules import allows, derived_encoding, group_box, group_size, inverse, main_encoding
from .pins import free_tiles, is_pinned
from .sites import Graph, Site, untangle
from .tile_flow import packed_loads, trace

TRIPS = 16  # how often we take a loop to run
MOST_REPEATS = 16  # from here on, threads that make the same elements cost more than a conversion


def assign_layouts(module: Module, context: Context) -> None:
    for function in module.functions:
        if not free_tiles(function):
            continue
        untangle(function)
        planner = _Planner(module, function, context)
        planner.decide()
        planner.report()
        apply_layouts(function, planner.flow, planner.home, planner.wanted)


class Choice(NamedTuple):
    encoding: Encoding
    origin: Site  # the anchor that it spread from
    rank: int  # that anchor's turn; the earlier wins a tie


Assignment = dict[Site, Choice]


class _Planner(Graph):
    def __init__(self, module: Module, function: tt.Func, context: Context) -> None:
        self.context = context
        self.threads = Threads(module, function)
        pinned = {value for op in function.walk() for value in defined_by(op) if is_pinned(value)}
        self.flow = trace(function, self.threads.count, pinned=pinned)
        super().__init__(function, self.flow)
        facts = Facts(function)
        for op, site in self.site_of.items():
            if isinstance(op, tt.PointerAccess | tt.DescriptorAccess):
                site.access = AccessCost(op, facts, self.threads, context.chip)
        self.dots: dict[Op, DotChoice] = choose_dots(function, self.flow, self.threads, context)
        self.operands = {
            dot.operands[i]: choice.operand(i) for dot, choice in reversed(self.dots.items()) for i in (1, 0)
        }
        # For each operand that is unpacked, the largest of its loads.
        self.weights: dict[Value, Site] = {}
        for operand in filter(self.maker.get, self.operands):
            if loads := [self.site_of[load] for load in packed_loads(operand) if load in self.site_of]:
                self.weights[operand] = max(loads, key=lambda load: load.op.result.type.nbytes)
        self.plan: Assignment = {}

    def weight(self, value: Value) -> int:
        """The bytes that a conversion of `value` would move, over all the times that it runs."""
        return value.type.nbytes * TRIPS ** self.flow.loops[value]

    # Deciding.

    def decide(self) -> None:
        first = {
            site: Choice(self.dots[site.op].accumulator, site, 0)
            for site in self.sites
            if site.op in self.dots
        }
        first |= {site: Choice(site.pin, site, 0) for site in self.sites if site.pin}
        for dot, choice in self.dots.items():
            for index in choice.in_registers:
                first = self.unpacking(dot.operands[index], choice.operand(index), self.site_of[dot]) | first
        anchors = list(first)
        self.spread(first, anchors)
        # Any other unpacking is done where the weights have been loaded, small though their tile is.
        weights = [site for tile, site in self.weights.items() if prod(site.shape) < tile.type.size]
        for site in weights + sorted(self.sites, key=self.strength, reverse=True):
            if site not in first:
                first[site] = Choice(self.preference(site), site, len(anchors))
                anchors.append(site)
                self.spread(first, [site])
        self.plan = first
        if cost := self.cost(first):
            second = {site: first[site] for site in anchors + [site for site in self.sites if site.access]}
            self.spread(second, list(second))
            # A join, a split or packed assembly may refuse what reaches it this time.
            if len(second) == len(first) and self.cost(second) < cost:
                self.plan = second

    def unpacking(self, operand: Value, encoding: Encoding, dot: Site) -> Assignment:
        """The sites that unpack a dot's operand, all in its layout, so that only the packed tiles move.

        That pays if no two threads unpack the same element, and each reads at least two at a time.
        """
        layout, weights = encoding.layout(operand.type.shape).compact(), self.weights.get(operand)
        if not weights or layout.copy_mask():
            return {}
        plan: Assignment = {}
        wanted = [(operand, encoding)]
        for value, offered in wanted:  # which grows on the way
            site = self.maker[value]
            if site.access:
                held = offered.layout(site.shape).compact()
                if 2 * held.registers > layout.registers * held.contiguous(site.access.axis):
                    return {}
            elif site not in plan:
                makes_copies = isinstance(site.op, tt.Join) and site.op.lhs is site.op.rhs  # in any threads
                if not (own := offered if makes_copies else self.answer(site, value, offered)):
                    return {}
                plan[site] = Choice(own, dot, 0)
                wanted += [(each, _at(plan, site, each)) for each in site.op.operands if each in self.maker]
        made = [value for value, _ in wanted if self.maker[value] in plan]
        if any(taker not in plan for value in made for taker in self.takers[value]):
            return {}
        # Even if the threads could load the weights as they need them, a ring keeps more in flight.
        if weights.access and self.flow.loops[weights.op] and self.context.chip.async_copy_bytes:
            plan[weights] = Choice(weights.access.encoding, weights, 0)
        return plan

    def strength(self, site: Site) -> tuple[int, ...]:
        """Large before small; then coalesced accesses, in loops, with gaps, and stores.

        One with gaps suffers from another's vectors, and no cache forgives a store.
        """
        size, access, loops = site.main[0].type.size, site.access, self.flow.loops.get(site.op, 0)
        if access is None:
            return (size, True, loops) if self.for_reduction(site) else (size,)
        return size, access.run > 1, loops, access.has_gaps, not isinstance(site.op, tt.Load), access.width

    def for_reduction(self, site: Site) -> Encoding | None:
        """A reduction in a loop matters more than the accesses around that loop."""
        is_counted = self.context.chip.mfma_version  # on NVIDIA, it has not been timed
        if is_counted and isinstance(site.op, tt.Reduce) and self.flow.loops[site.op]:
            return self.threads.for_reduction(site.shape, site.op.axis)
        return None

    def preference(self, site: Site) -> Encoding:
        if encoding := self.for_reduction(site):
            return encoding
        if site.access and isinstance(site.op, tt.Load) and (reader := self.dot_reader(site.op.result)):
            return self.context.target.operand_load(site.access.encoding, reader, 8 * site.access.size)
        if site.access:
            return site.access.toward(site.refused) if site.refused else site.access.encoding
        if self.threads.is_outer_product(site.shape) and site.shape not in self.threads.boxes:
            return self.threads.for_fma(site.shape)
        return self.threads.blocked(site.shape, sizes=group_box(group_size(site.op), site.shape))

    def dot_reader(self, tile: Value) -> Layout | None:
        """What a matrix instruction reads of `tile`, or of its transpose, if no other op takes it."""
        takers = [site.op for site in self.takers[tile]]
        if len(takers) == 1 and isinstance(takers[0], tt.Trans):
            reader, order = self.dot_reader(takers[0].result), takers[0].order
            return reader and reader.permuted(inverse(order))
        operand = None if takers else self.operands.get(tile)
        return operand.layout(tile.type.shape).compact() if operand and operand.k_width else None

    def spread(self, plan: Assignment, anchors: list[Site]) -> None:
        """Pass encodings on from `anchors` to every site that they reach, by way of the heaviest tiles."""
        offers: list[tuple[int, int, int, Site, Site, Value]] = []
        order = count()

        def offer_from(site: Site) -> None:
            for value in site.main + site.derived:
                if value not in self.flow.rematerializable:
                    neighbours = self.takers[value] if self.maker[value] is site else [self.maker[value]]
                    for other in neighbours:
                        if other not in plan:
                            key = -self.weight(value), plan[site].rank, next(order)
                            heapq.heappush(offers, (*key, site, other, value))

        for anchor in anchors:
            offer_from(anchor)
        while offers:
            *_, site, other, value = heapq.heappop(offers)
            if other in plan or self.would_repeat(site, other, value, _at(plan, site, value)):
                continue
            if encoding := self.answer(other, value, _at(plan, site, value)):
                plan[other] = plan[site]._replace(encoding=encoding)
                offer_from(other)

    def would_repeat(self, site: Site, maker: Site, value: Value, offered: Encoding) -> bool:
        """Whether a vector that `site` is about to broadcast had better be made once, and then converted."""
        if (
            not isinstance(site.op, tt.Broadcast)
            or value not in site.derived
            or maker is not self.maker[value]
        ):
            return False
        own = max(value.type.size // self.threads.count, 1)
        is_counted = self.context.chip.mfma_version  # on NVIDIA, it has not been timed
        return bool(is_counted) and offered.layout(value.type.shape).compact().registers >= MOST_REPEATS * own

    def answer(self, site: Site, value: Value, offered: Encoding) -> Encoding | None:
        """The encoding that `site` takes so that `value` can have the one `offered`; None if it refuses."""
        if value in site.derived:
            return main_encoding(site.op, offered)
        if site.access:
            # Whether to store straight from an accumulator is the target's decision, in a later pass.
            is_epilogue = isinstance(site.op, tt.Store) and isinstance(offered, MatrixEncoding)
            if not is_epilogue and site.access.tolerates(offered.layout(site.shape)):
                return offered
            site.refused = offered.layout(site.shape)
            return None
        return offered if allows(site.op, offered, site.shape) else None

    def conflicts(self, plan: Assignment) -> Iterator[tuple[Value, Site]]:
        """Each conversion that moves data, with the first site that wants it."""
        for value, maker in self.maker.items():
            own = _at(plan, maker, value)
            made = [own]
            for taker in self.takers[value]:
                if (encoding := _at(plan, taker, value)) not in made:
                    made.append(encoding)
                    if not _renames(value, own, encoding):
                        yield value, taker

    def cost(self, plan: Assignment) -> int:
        cost = sum(self.weight(value) for value, _ in self.conflicts(plan))
        for dot, choice in self.dots.items():
            a = dot.operands[0]  # free if another dot has made it, and it has kept that layout
            if a in self.maker and not _renames(a, _at(plan, self.maker[a], a), choice.operand(0)):
                cost += self.weight(a)
        return cost

    # The outcome.

    def home(self, value: Value) -> Encoding:
        if value in self.flow.pinned:
            return value.type.encoding
        if value in self.flow.rematerializable:
            return self.threads.blocked(value.type.shape)
        return _at(self.plan, self.maker[value], value)

    def wanted(self, op: Op) -> list[Encoding | None]:
        if choice := self.dots.get(op):
            scales = [DotOperand(index, choice.accumulator, 1) for index in range(len(op.operands) - 3)]
            return [choice.operand(0), choice.operand(1), choice.accumulator, *scales]
        site = self.site_of.get(op)
        encodings: list[Encoding | None] = []
        for value in op.operands:
            if site and (value in site.main or value in site.derived):
                encodings.append(_at(self.plan, site, value))
            else:
                encodings.append(self.home(value) if isinstance(value.type, Tile) else None)
        return encodings

    def report(self) -> None:
        for value, taker in self.conflicts(self.plan):
            have, want = (self.plan[site].origin.op for site in (self.maker[value], taker))
            name = f"`{value.name}`" if value.name else "a tile"
            self.context.note(
                "conversion",
                taker.op.loc,
                f"{name} moves between threads: it is laid out for {_mention(have)}, "
                f"and {_mention(want)} needs another layout",
                shape=list(value.type.shape),
                element_bits=value.type.element.bits,
                broadcast=isinstance(taker.op, tt.ExpandDims | tt.Broadcast),
                in_loop=self.flow.loops[value] > 0,
                from_line=have.loc and have.loc.line,
                to_line=want.loc and want.loc.line,
                from_op=have.name,
                to_op=want.name,
            )


def _at(plan: Assignment, site: Site, value: Value) -> Encoding:
    """The encoding in which `site` makes or takes `value`."""
    encoding = plan[site].encoding
    return derived_encoding(site.op, encoding) if value in site.derived else encoding


def _renames(value: Value, have: Encoding, want: Encoding) -> bool:
    return have.layout(value.type.shape).same_threads(want.layout(value.type.shape))


def _mention(op: Op) -> str:
    kind = op.name.partition(".")[2].replace("_", " ")
    return f"the {kind} on line {op.loc.line}" if op.loc else f"a {kind}"
