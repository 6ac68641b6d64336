"""One thread's code for NVIDIA: who it is, and how it reaches global memory.

Global accesses are inline PTX, because LLVM has no way to say that one instruction is predicated.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from wavetile.abi.log_format import AWAITED_WORD, FAILURE_WORD
from wavetile.ir import Op, Value
from wavetile.ir.dialects import llvm, scf, tt, ttng
from wavetile.ir.types import Float, Int, Struct, TensorDesc, Tile, bf16, f16, f32, f64, i1, i16, i32
from wavetile.lower.builder import number
from wavetile.lower.lowering import Lowering, RuleTable, register_type
from wavetile.lower.memory import load_through_pointers, plan_access
from wavetile.passes.target import has_pairs

HAS_INLINE_PTX = "wavetile-inline-ptx"  # on a kernel with assembly of the user's
rule = RuleTable()

_CROWDED = 32  # registers that a thread carries round a loop
_PREDICATES = 7  # in each thread
_SHUFFLE_MODES = {"xor": "bfly", "up": "up", "down": "down", "idx": "idx"}
_LOAD_CACHES = ("ca", "cg", "cs", "cv")
_STORE_CACHES = ("wb", "cg", "cs", "wt")
_ON_FLOATS = ("fadd", "fmin", "fmax")
_FLOAT_SUMS = {f16: ".noftz{}.f16", bf16: ".noftz{}.bf16", f32: "{}.f32", f64: "{}.f64"}
_INTEGER_ATOMICS = {"add": "add.u", "max": "max.s", "min": "min.s", "umax": "max.u", "umin": "min.u"}


def _crowds_out_loads(op: Op) -> bool:
    """Whether a loop carries so many registers that ptxas would run its loads one after the other.

    It does that to fit another block on the multiprocessor, unless it is told that one block will do.
    """
    if not isinstance(op, scf.For) or any(
        isinstance(inner, tt.Dot | ttng.WarpGroupDot) for inner in op.walk()
    ):
        return False

    def registers(values: Sequence[Value]) -> int:
        tiles = [value.type for value in values if isinstance(value.type, Tile)]
        return sum(tile.layout.compact().registers * tile.element.bits for tile in tiles) // 32

    loaded = [inner.result for inner in op.walk() if isinstance(inner, tt.Load)]
    return registers(op.carried) >= _CROWDED and registers(loaded) >= _CROWDED // 2


def constraint(type: Any) -> str:
    """The letter of the register class that holds `type` in inline PTX."""
    if isinstance(type, Float) and type.bits > 16:
        return "f" if type.bits == 32 else "d"
    return {1: "b", 16: "h", 32: "r", 64: "l"}[type.bits]


class Instruction:
    """Builds inline PTX: each method takes operands, and gives the text that stands for them.

    Results come first, so ask for them before anything else.
    """

    def __init__(self, lw: Lowering) -> None:
        self.code = lw.code
        self.types: list[Any] = []
        self.args: list[Value] = []
        self.constraints: list[str] = []

    def _operand(self, letter: str) -> str:
        self.constraints.append(letter)
        return f"${len(self.constraints) - 1}"

    def results(self, types: Sequence[Any], initially: Sequence[Value] = ()) -> str:
        self.types += types
        text = ", ".join(self._operand("=" + constraint(type)) for type in types)
        self.args += initially
        self.constraints += map(str, range(len(initially)))
        return text

    def inputs(self, *values: Value) -> str:
        self.args += values
        return ", ".join(self._operand(constraint(value.type)) for value in values)

    def address(self, address: Value) -> str:
        """A constant offset goes into the instruction, if it fits 32 bits."""
        step, offset = address.op, 0
        if isinstance(step, llvm.Gep) and (known := number(step.offset)) and abs(known) < 1 << 31:
            address, offset = step.base, known
        return f"[{self.inputs(address)}+{offset}]"

    def guard(self, mask: Value | None) -> str:
        return f"@{self.inputs(mask)} " if mask else ""

    def emit(self, text: str, pure: bool = False) -> list[Value]:
        constraints = ",".join(self.constraints + ([] if pure else ["~{memory}"]))
        return self.code.asm(text, constraints, self.args, self.types, pure)


class NvidiaLowering(Lowering):
    rules = rule
    in_producer = False  # whether the code at hand is that of the one thread of `wt.producer`
    producer_threads = 0  # how many have left for it, and take no part in barriers
    register_limit: int | None = None

    @property
    def maxnreg(self) -> int | None:
        """The registers that a thread starts with, if a producer or the launch limits them."""
        return self.register_limit or self.context.options.maxnreg

    @cached_property
    def has_async_readers(self) -> bool:
        """Whether tensor cores or TMA read shared memory, behind the threads' backs."""
        return any(isinstance(op, ttng.WarpGroupDot | ttng.BulkStore) for op in self.function.walk())

    def plain(self, text: str) -> None:
        Instruction(self).emit(text)

    def keep_order(self) -> None:
        """ptxas moves nothing across `pmevent`, which counts for a profiler. It stalls, so use it seldom."""
        self.plain("pmevent 0;")

    def _special(self, register: str) -> Value:
        return self.code.pure_call(f"llvm.nvvm.read.ptx.sreg.{register}", [], i32)

    def read_thread_id(self) -> Value:
        return self._special("tid.x")

    def program_id(self, axis: int) -> Value:
        return self._special(f"ctaid.{'xyz'[axis]}")

    def num_programs(self, axis: int) -> Value:
        return self._special(f"nctaid.{'xyz'[axis]}")

    def uniform_warp_id(self) -> Value:
        """The shuffle shows ptxas that all lanes agree, so that it can use its uniform registers."""
        (warp,) = self.code.asm("shfl.sync.idx.b32 $0, $1, 0, 31, -1;", "=r,r", [self.warp_id()], [i32], True)
        return self.code.bounded(warp, 0, self.num_warps - 1)

    def barrier(self, local: bool = True) -> None:
        if self.producer_threads:
            self.code.call("llvm.nvvm.barrier.cta.sync.aligned.count", [0, 32 * self.num_warps])
        else:
            self.code.call("llvm.nvvm.barrier.cta.sync.aligned.all", [0])

    def warp_barrier(self) -> None:
        self.code.call("llvm.nvvm.bar.warp.sync", [-1])

    def shuffle_word(self, mode: str, word: Value, offset: Value | int) -> Value:
        clamp = 0 if mode == "up" else 31
        return self.code.call(
            f"llvm.nvvm.shfl.sync.{_SHUFFLE_MODES[mode]}.i32", [-1, word, offset, clamp], i32
        )

    def trap(self) -> None:
        self.plain("trap;")

    def stop_after_report(self, place: Value) -> None:
        """A trap ends the CUDA context. But if the host does not wait, only that stops PyTorch going on."""
        ptx = Instruction(self)
        (awaited,) = ptx.emit(
            f"fence.acq_rel.sys; ld.volatile.global.b32 {ptx.results([i32])},"
            f" {ptx.address(self.code.gep(place, 4 * (AWAITED_WORD - FAILURE_WORD)))};"
        )
        ptx = Instruction(self)
        ptx.emit(f"{ptx.guard(self.code.icmp('eq', awaited, 0))}trap; exit;")

    def finish(self, kernel: llvm.Func) -> None:
        threads = 32 * self.num_warps + self.producer_threads
        kernel.attrs |= {"calling_convention": "ptx_kernel", "nvvm.reqntid": threads}
        if self.maxnreg:
            kernel.attrs["nvvm.maxnreg"] = self.maxnreg
        elif any(map(_crowds_out_loads, self.function.walk())):
            kernel.attrs["nvvm.minctasm"] = 1
        if any(isinstance(op, tt.InlineAsm) for op in self.function.walk()):
            kernel.attrs[HAS_INLINE_PTX] = True
        for arg, attrs in zip(self.function.body.args, kernel.arg_attrs, strict=True):
            if isinstance(arg.type, TensorDesc):
                attrs |= {"byval([128 x i8])": True, "align": 64, '"nvvm.grid_constant"': True}

    def takes_pairs(self, op: Op, element: Any) -> bool:
        paired = ("arith.addf", "arith.subf", "arith.mulf", "arith.truncf", "arith.maxnumf", "arith.minnumf")
        if op.name not in paired or op.operands[0].type.scalar is f64:
            return False
        return has_pairs(self.chip, element)

    def permute(self, low: Value, high: Value, sources: Sequence[int]) -> Value:
        selector = sum(source << 4 * i for i, source in enumerate(sources))
        return self.code.pure_call("llvm.nvvm.prmt", [low, high, selector])

    def mask_and_flip(self, word: Value, mask: int, flip: int) -> Value:
        """An instruction has room for one constant, so ptxas makes two of it unless it is written as one."""
        text = f"lop3.b32 $0, $1, {mask:#x}, {flip:#x}, {0xF0 & 0xCC ^ 0xAA:#x};"
        return self.code.asm(text, "=r,r", [word], [i32], pure=True)[0]

    # Global memory. PTX has no 8-bit registers, so a single byte travels in 16 bits.

    def _words(self, values: list[Value]) -> tuple[list[Value], str]:
        """Registers that hold `values`, and the suffix of an instruction that moves them."""
        words = self.code.to_words(values)
        vector = f".v{len(words)}" if len(words) > 1 else ""
        suffix = f"{vector}.b{words[0].type.bits}"
        return [self.code.resize(word, i16) if word.type.bits == 8 else word for word in words], suffix

    def _elements(self, words: list[Value], like: list[Value]) -> list[Value]:
        word = Int(min(32, len(like) * like[0].type.bits))
        return self.code.from_words([self.code.resize(each, word) for each in words], like[0].type)

    def load(self, op: tt.Load, address: Value, mask: Value | None, other: list[Value]) -> list[Value]:
        (words, suffix), ptx = self._words(other), Instruction(self)
        results = ptx.results([word.type for word in words], words if mask else ())
        name = "ld.volatile.global" if op.is_volatile else f"ld.global{_policy(op, _LOAD_CACHES)}"
        loaded = ptx.emit(f"{ptx.guard(mask)}{name}{suffix} {{{results}}}, {ptx.address(address)};")
        return self._elements(loaded, other)

    def store(self, op: tt.Store, address: Value, mask: Value | None, values: list[Value]) -> None:
        (words, suffix), ptx = self._words(values), Instruction(self)
        name = f"st.global{_policy(op, _STORE_CACHES)}{suffix}"
        ptx.emit(f"{ptx.guard(mask)}{name} {ptx.address(address)}, {{{ptx.inputs(*words)}}};")

    def atomic_width(self, op: Any) -> int:
        element = op.value.type.scalar
        if getattr(op, "kind", None) != "fadd" or element is f64:
            return 1
        return 128 // element.bits if self.chip.has_vector_atomics else 2 if element is f16 else 1

    @contextmanager
    def ordering(self, op: Any, instructions: int) -> Iterator[Any]:
        """An ordered instruction waits for memory. Those of one tile need no order among themselves."""
        if instructions == 1:
            yield op
        else:
            with self._fenced(op):
                relaxed = op.clone({})
                relaxed.sem = "relaxed"
                yield relaxed

    @contextmanager
    def _fenced(self, op: Any) -> Iterator[None]:
        if op.sem in ("release", "acq_rel"):
            self.plain(f"fence.acq_rel.{op.scope};")
        yield
        if op.sem in ("acquire", "acq_rel"):
            self.plain(f"fence.acq_rel.{op.scope};")

    def atomic(self, op: Any, address: Value, mask: Value | None, *operands: list[Value]) -> list[Value]:
        code, values = self.code, operands[-1]
        element, kind = values[0].type, getattr(op, "kind", "cas")
        regs = [reg for operand in operands for reg in operand]
        if kind in ("min", "max") and isinstance(element, Float):
            kind = f"f{kind}"
        if kind == "fadd" and (element is not bf16 or self.chip.has_bf16_atomics):
            regs = code.to_words(regs) if element.bits == 16 else regs
            vector = f".v{len(regs)}" * (len(regs) > 1)
            name = f"add{_FLOAT_SUMS[element].format(vector)}{'x2' * (len(regs) < len(values))}"
        elif kind not in _ON_FLOATS and element.bits >= (16 if kind == "cas" else 32):
            regs = [code.bitcast(reg, Int(element.bits)) for reg in regs]
            name = f"{_INTEGER_ATOMICS.get(kind, f'{kind}.b')}{element.bits}"
        else:
            zero = code.constant(0, element)
            return code.when(mask, lambda: [self._atomic_by_loop(op, kind, address, regs)], [zero])
        ptx, types = Instruction(self), [reg.type for reg in regs[: 1 if kind == "cas" else None]]
        results = ptx.results(types, [code.constant(0, type) for type in types] if mask else ())
        group = "{{{}}}".format if len(types) > 1 else str
        head = f"{ptx.guard(mask)}atom.global.{op.scope}.{op.sem}.{name} {group(results)}"
        old = ptx.emit(f"{head}, {ptx.address(address)}, {group(ptx.inputs(*regs))};")
        if len(old) < len(values):  # they came in pairs
            return code.from_words(old, element)
        return [code.bitcast(each, element) for each in old]

    def _atomic_by_loop(self, op: Any, kind: str, address: Value, regs: list[Value]) -> Value:
        """What PTX has no instruction for. LLVM writes a compare-and-swap loop, and we add the ordering."""
        code, element = self.code, regs[0].type
        with self._fenced(op):
            if kind == "cas":
                expected, value = regs
                exchange = code.emit(llvm.CmpXchg(address, expected, value, type=Struct((element, i1))))
                old, _ = code.fields(exchange.result)
            else:
                value = regs[0] if kind in _ON_FLOATS else code.bitcast(regs[0], Int(element.bits))
                old = code.emit(llvm.AtomicRMW("xchg" if kind == "exch" else kind, address, value)).result
        return code.bitcast(old, element)


@rule(tt.Load)
def load_all_at_once(lw: NvidiaLowering, op: tt.Load) -> list[Value]:
    """Short of predicates, ptxas puts off some loads until others have come back, which doubles the wait."""
    access = plan_access(lw, op, op.ptr, register_type(op.result.type))
    vectors = load_through_pointers(lw, op, access)
    if len(set(access.firsts(op.mask))) > _PREDICATES:
        lw.keep_order()
    return access.gather(vectors, op.result)


def _policy(op: tt.Load | tt.Store, caches: tuple[str, ...]) -> str:
    """PTX takes a cache operator or an eviction priority, but not both."""
    if op.cache in caches:
        return f".{op.cache}"
    return "" if op.evict == "evict_normal" else f".L1::{op.evict}"
