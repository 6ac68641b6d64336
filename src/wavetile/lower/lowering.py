"""The state of lowering: which registers stand for each tile, and the rule for each op.

A rule takes the `Lowering` and an op, emits one thread's code through `lw.code`, and returns the
registers of the op's result (or calls `lw.define` for each of several):

    @rule(arith.NegF)
    def negate(lw, op):
        return [lw.code.shared(llvm.FNeg, reg) for reg in lw.regs(op.src)]

A tile's registers are in the order of `value.type.layout`; a scalar has one, and a token none. A
target subclasses `Lowering` to supply its instructions. It may give `rules` of its own, which are tried
first and return `NotImplemented` to pass an op on.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar

from wavetile.analysis import Facts
from wavetile.ir import Module, Op, Value
from wavetile.ir.dialects import llvm, tt
from wavetile.ir.types import Address, Float, Index, Pointer, TensorDesc, Tile, Type, i8, i32, i64
from wavetile.layout import Layout, gf2
from wavetile.passes.context import Context

from .integers import Arithmetic

Rule = Callable[[Any, Any], Any]


class RuleTable(dict[type[Op], list[Rule]]):
    def __call__(self, *classes: type[Op]) -> Callable[[Rule], Rule]:
        def register(function: Rule) -> Rule:
            for cls in classes:
                self.setdefault(cls, []).append(function)
            return function

        return register


rule = RuleTable()  # those that serve every target


@dataclass(slots=True)
class Fragment:
    """One thread's share of a tile. It knows which elements its registers hold."""

    layout: Layout
    regs: list[Value]

    def renamed(self, to: Layout) -> Fragment:
        """Convert for free. `to` must leave every thread with elements that it already has."""
        if to is self.layout:
            return self
        assert to.thread == self.layout.thread, (self.layout, to)
        return Fragment(to, self.pick(gf2.span(to.reg)))

    def pick(self, elements: Iterable[int]) -> list[Value]:
        """The registers that hold these elements in thread 0, and their like in every other thread."""
        held = dict(zip(gf2.span(self.layout.reg), self.regs, strict=True))
        return [held[element] for element in elements]


@cache
def register_type(type: Type) -> Any:
    """What holds one element in a thread: pointers are addresses, and fp8 numbers are bytes."""
    element = type.element if isinstance(type, Tile) else type
    if isinstance(element, Pointer):
        return Address(element.space)
    if isinstance(element, Float) and element.bits == 8:
        return i8
    if isinstance(element, TensorDesc):
        return Address(0)  # of its tensor map
    return i64 if isinstance(element, Index) else element


class Lowering(ABC):
    rules: ClassVar[RuleTable] = RuleTable()
    folds: ClassVar[bool] = True  # only the builder may depend on it, so that `opt` shows the real lowering
    word_constraint: ClassVar[str] = "r"  # in inline assembly, for an i32 of each thread's own
    subgroup_chip: str | None = None  # lets `gpu.subgroup_reduce` use DPP

    def __init__(self, module: Module, function: tt.Func, context: Context) -> None:
        self.function = function
        self.context = context
        self.chip = context.chip
        self.num_warps, self.programs_per_block = module.num_warps, module.programs_per_block
        self.warp_size, self.shared_bytes = module.warp_size, module.attrs.get("ttg.shared", 0)
        self.code = Arithmetic(self.folds)
        self.float_flags = "contract" if context.options.enable_fp_fusion else ""
        # Of tiles that may still be on their way from memory.
        self.loaded_widths: dict[Value, int | None] = {}
        self._scalar_layout = Layout((), (), [0] * gf2.log2(self.warp_size), [0] * gf2.log2(self.num_warps))
        self._regs: dict[Value, list[Value]] = {}

    @cached_property
    def facts(self) -> Facts:
        return Facts(self.function)

    def run(self, ops: Iterable[Op]) -> None:
        """Lower ops in turn. Rules call it for regions, and for ops that they expand into."""
        outer = self.code.loc
        for op in ops:
            self.code.loc = op.loc or outer
            for candidate in (*self.rules.get(type(op), ()), *rule.get(type(op), ())):
                if (regs := candidate(self, op)) is not NotImplemented:
                    break
            else:
                raise op.error(f"cannot be compiled for {self.context.chip.name}")
            if regs is not None:
                self._regs[op.result] = regs
        self.code.loc = outer

    # Values.

    def define(self, value: Value, regs: Sequence[Value]) -> None:
        self._regs[value] = list(regs)

    def layout(self, type: Type) -> Layout:
        """A tile's layout; for a scalar, that of one element which every thread holds."""
        return type.layout if isinstance(type, Tile) else self._scalar_layout

    def fragment(self, value: Value) -> Fragment:
        return Fragment(self.layout(value.type), self._regs[value])

    def regs(self, value: Value, layout: Layout | None = None) -> list[Value]:
        """The registers of `value`, in the order of `layout` if one is given. A scalar fills them all."""
        regs = self._regs[value]
        if layout is None:
            return regs
        if not isinstance(value.type, Tile):
            return regs * layout.registers
        return Fragment(value.type.layout, regs).renamed(layout).regs

    def scalar(self, value: Value) -> Value:
        (reg,) = self._regs[value]
        return reg

    def apply(self, block: Any, args: Sequence[Value]) -> list[Value]:
        """Inline a region of scalar ops, such as a combiner, on one register for each argument."""
        for parameter, arg in zip(block.args, args, strict=True):
            self.define(parameter, [arg])
        self.run(block.ops[:-1])
        return [self.scalar(value) for value in block.terminator.values]

    # Who this thread is.

    def thread_id(self) -> Value:
        return self.code.bounded(self.read_thread_id(), 0, self.num_warps * self.warp_size - 1)

    def lane_id(self) -> Value:
        return self.code.and_(self.thread_id(), self.warp_size - 1)

    def warp_id(self) -> Value:
        return self.code.lshr(self.thread_id(), gf2.log2(self.warp_size))

    def thread_index(self, bases: Sequence[int], thread_id: Value | None = None) -> Value:
        """The XOR of the `bases` that this thread's number selects, as an i32: `layout.thread`, mapped."""
        code = self.code
        moves: dict[int, int] = {}  # bits that move the same distance share a mask and a shift
        for source, basis in enumerate(bases):
            for bit in gf2.bits(basis):
                distance = gf2.log2(bit) - source
                moves[distance] = moves.get(distance, 0) | 1 << source
        index = code.constant(0)
        for distance, mask in moves.items():
            bits = code.and_(thread_id or self.thread_id(), mask)
            index = code.xor(index, code.shl(bits, distance) if distance >= 0 else code.lshr(bits, -distance))
        return index

    def coordinates(self, layout: Layout, axis: int) -> list[Value]:
        """Each register's position along `axis`."""
        mask, shift = layout.axis_mask(axis), layout.axis_shift(axis)
        first = self.thread_index([(basis & mask) >> shift for basis in layout.thread])
        return [self.code.xor(first, (element & mask) >> shift) for element in gf2.span(layout.reg)]

    def is_owner(self, layout: Layout) -> Value | None:
        """True in one of the threads that hold the same elements; None if no two do."""
        copies = layout.copy_mask()
        return self.code.icmp("eq", self.code.and_(self.thread_id(), copies), 0) if copies else None

    def shared_memory(self, op: Op) -> Value:
        """The address of the buffer or scratch that allocation gave to `op`."""
        start = self.code.shared(llvm.AddressOf, "global_smem", type=Address(3))
        return self.code.gep(start, op.attrs.get("allocation.offset", 0))

    def shuffle(self, mode: str, value: Value, offset: Value | int) -> Value:
        """`value`, of any type, as another lane has it. The modes are `gpu.shuffle`'s: xor, up, down, idx."""
        code = self.code
        if isinstance(value.type, Address):
            moved = self.shuffle(mode, code.cast("ptrtoint", value, i64), offset)
            return code.cast("inttoptr", moved, value.type)
        return self.by_words(lambda word: self.shuffle_word(mode, word, offset), value)[0]

    def by_words(self, move: Callable[..., Value], *regs: Value) -> list[Value]:
        """`move` works on i32s; the registers may have any width."""
        code = self.code
        split = [[reg] if reg.type.bits == 1 else code.to_words([reg]) for reg in regs]
        moved = [move(*(code.resize(word, i32) for word in words)) for words in zip(*split, strict=True)]
        return code.from_words([code.resize(word, split[0][0].type) for word in moved], regs[0].type)

    def stop_after_report(self, place: Value) -> None:
        """End a thread that has written a failed assertion at `place`, in the log."""
        self.trap()

    # What a target must supply.

    @abstractmethod
    def read_thread_id(self) -> Value:
        """An i32, from a pure call."""

    @abstractmethod
    def program_id(self, axis: int) -> Value: ...

    @abstractmethod
    def num_programs(self, axis: int) -> Value: ...

    @abstractmethod
    def barrier(self, local: bool = True) -> None:
        """All threads meet. Unless `local`, they also see one another's global stores."""

    @abstractmethod
    def warp_barrier(self) -> None:
        """The lanes of a warp see one another's earlier accesses."""

    @abstractmethod
    def shuffle_word(self, mode: str, word: Value, offset: Value | int) -> Value:
        """`shuffle` for an i32. What a lane gets from outside the warp is undefined."""

    @abstractmethod
    def trap(self) -> None: ...

    @abstractmethod
    def load(self, op: tt.Load, address: Value, mask: Value | None, other: list[Value]) -> list[Value]:
        """As many adjacent elements as `other` has, or `other` where the mask is false."""

    @abstractmethod
    def store(self, op: tt.Store, address: Value, mask: Value | None, values: list[Value]) -> None: ...

    @contextmanager
    def ordering(self, op: Any, instructions: int) -> Iterator[Any]:
        """Surrounds the instructions of one atomic, and gives the op that each is to follow."""
        yield op

    @abstractmethod
    def atomic(
        self, op: tt.AtomicRMW | tt.AtomicCAS, address: Value, mask: Value | None, *operands: list[Value]
    ) -> list[Value]:
        """The old elements. The operands are the values; for compare-and-swap, the expected ones first."""

    @abstractmethod
    def finish(self, kernel: llvm.Func) -> None:
        """Set the calling convention and the attributes."""

    # What a target may improve on.

    def atomic_width(self, op: Op) -> int:
        """How many adjacent elements one atomic instruction can take."""
        return 1

    def keep_order(self) -> None:  # noqa: B027
        """Keeps the assembler from moving instructions across this point."""

    def opaque(self, word: Value) -> Value:
        """An i32 from which nothing is computed ahead of here, as befits a branch that few threads take."""
        (copy,) = self.code.asm("", f"={self.word_constraint},0", [word], [i32])
        return self.code.bounded(copy, *self.code.bounds(word))

    def takes_pairs(self, op: Op, element: Type) -> bool:
        """Whether one instruction does `op` on two elements."""
        return False

    def takes_three(self, op: Op) -> bool:
        """Whether one instruction does `op` twice over, on three operands."""
        return False

    def permute(self, low: Value, high: Value, sources: Sequence[int]) -> Value:
        """A word of the bytes that `sources` name: 0 to 3 are those of `low`, and 4 to 7 of `high`."""
        raise NotImplementedError

    def mask_and_flip(self, word: Value, mask: int, flip: int) -> Value:
        """`word & mask ^ flip`, as one instruction if there is one."""
        return self.code.shared(llvm.BINARY["xor"], self.code.and_(word, mask), self.code.constant(flip), "")
