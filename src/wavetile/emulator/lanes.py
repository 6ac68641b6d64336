"""Arithmetic on lanes, written in Python and emitted as LLVM IR for the host.

A `Value` is one number or a vector of them. Its operators do no arithmetic: they append an instruction to the
function being written. So `lambda a, b: (a << 2) + b` is both a readable statement of what an instruction
means and the generator of its code. Python numbers take the type of the value they meet, and a lone number
spreads over a vector. Shift counts wrap at the type's width, as they do on the GPU.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

LANES = 64


class Type(NamedTuple):
    kind: str  # "u", "i" or "f"
    bits: int

    def llvm(self, lanes: int = 1) -> str:
        name = {16: "half", 32: "float", 64: "double"}[self.bits] if self.kind == "f" else f"i{self.bits}"
        return name if lanes == 1 else f"<{lanes} x {name}>"

    def literal(self, number: float) -> str:
        if self.kind == "f":
            return "0x" + struct.pack(">d", number).hex()
        return str(int(number) % (1 << self.bits))

    @property
    def lowest(self) -> int:
        return -(1 << self.bits - 1) if self.kind == "i" else 0

    @property
    def highest(self) -> int:
        return self.lowest + (1 << self.bits) - 1


BOOL, U8, U16, U32, U64 = (Type("u", bits) for bits in (1, 8, 16, 32, 64))
I8, I16, I32, I64 = (Type("i", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Type("f", bits) for bits in (16, 32, 64))


class Code:
    """The body of one function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.variables: list[str] = []
        self.declarations: dict[str, None] = {}
        self.labels = 0

    def emit(self, type: Type, lanes: int, instruction: str) -> Value:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return Value(self, type, lanes, name)

    def constant(self, type: Type, number: float, lanes: int = 1) -> Value:
        text = type.literal(number)
        return Value(self, type, lanes, text if lanes == 1 else f"splat ({type.llvm()} {text})")

    def vector(self, type: Type, numbers: Sequence[float]) -> Value:
        items = ", ".join(f"{type.llvm()} {type.literal(number)}" for number in numbers)
        return Value(self, type, len(numbers), f"<{items}>")

    def variable(self, first: Value) -> Variable:
        name = f"%m{len(self.variables)}"
        self.variables.append(f"{name} = alloca {first.llvm}")
        variable = Variable(first, name)
        variable.set(first)
        return variable

    def label(self) -> str:
        self.labels += 1
        return f"b{self.labels}"

    def leave(self, result: Value) -> None:
        self.lines += [f"ret {result}", f"{self.label()}:"]

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then, after = self.label(), self.label()
        self.lines += [f"br {condition}, label %{then}, label %{after}", f"{then}:"]
        yield
        self.lines += [f"br label %{after}", f"{after}:"]

    @contextmanager
    def loop(self) -> Iterator[Loop]:
        top, after = self.label(), self.label()
        self.lines += [f"br label %{top}", f"{top}:"]
        yield Loop(self, after)
        self.lines += [f"br label %{top}", f"{after}:"]

    def range(self, count: Value | int) -> Iterator[Value]:
        """A loop in the generated code. Python runs its body once."""
        counter = self.variable(self.constant(U64, 0))
        with self.loop() as loop:
            index = counter.get()
            loop.stop_if(index >= (count.to(U64) if isinstance(count, Value) else count))
            yield index
            counter.set(index + 1)

    def module(self) -> str:
        """The function `@helper`, which takes two addresses and returns one."""
        head = "define i64 @helper(i64 %first, i64 %second) nounwind {"
        return "\n".join([*self.declarations, head, *self.variables, *self.lines, "unreachable", "}"])


class Loop(NamedTuple):
    code: Code
    after: str

    def stop_if(self, condition: Value) -> None:
        stay = self.code.label()
        self.code.lines += [f"br {condition}, label %{self.after}, label %{stay}", f"{stay}:"]


class Variable(NamedTuple):
    like: Value
    name: str

    def get(self) -> Value:
        like = self.like
        return like.code.emit(like.type, like.lanes, f"load {like.llvm}, ptr {self.name}")

    def set(self, value: Number) -> None:
        self.like.code.lines.append(f"store {self.like.like(value)}, ptr {self.name}")


class Value:
    __slots__ = ("code", "lanes", "name", "type")

    def __init__(self, code: Code, type: Type, lanes: int, name: str) -> None:
        self.code, self.type, self.lanes, self.name = code, type, lanes, name

    @property
    def llvm(self) -> str:
        return self.type.llvm(self.lanes)

    def __str__(self) -> str:
        return f"{self.llvm} {self.name}"

    def __bool__(self) -> bool:
        raise AssertionError("a Value is not known until the code runs: use `select` or `Code.when`")

    def like(self, other: Number) -> Value:
        """`other` with this value's type and number of lanes."""
        if not isinstance(other, Value):
            return self.code.constant(self.type, other, self.lanes)
        assert other.type.llvm() == self.type.llvm(), (self.type, other.type)
        return other.view(self.type).spread(self.lanes)

    # Arithmetic

    def _binary(self, other: Number, unsigned: str, signed: str = "", real: str = "") -> Value:
        a, b = unify(self, other)
        opcode = {"u": unsigned, "i": signed or unsigned, "f": real}[a.type.kind]
        return self.code.emit(BOOL if "cmp" in opcode else a.type, a.lanes, f"{opcode} {a}, {b.name}")

    def _count(self, count: Number) -> Number:
        return (count.to(self.type) if isinstance(count, Value) else int(count)) & self.type.bits - 1

    def __add__(self, other: Number) -> Value:
        return self._binary(other, "add", real="fadd")

    def __sub__(self, other: Number) -> Value:
        return self._binary(other, "sub", real="fsub")

    def __mul__(self, other: Number) -> Value:
        return self._binary(other, "mul", real="fmul")

    def __truediv__(self, other: Number) -> Value:
        return self._binary(other, "", real="fdiv")

    def __floordiv__(self, other: Number) -> Value:
        return self._binary(other, "udiv", "sdiv")

    def __mod__(self, other: Number) -> Value:
        return self._binary(other, "urem", "srem")

    def __and__(self, other: Number) -> Value:
        return self._binary(other, "and")

    def __or__(self, other: Number) -> Value:
        return self._binary(other, "or")

    def __xor__(self, other: Number) -> Value:
        return self._binary(other, "xor")

    def __lshift__(self, count: Number) -> Value:
        return self._binary(self._count(count), "shl")

    def __rshift__(self, count: Number) -> Value:
        return self._binary(self._count(count), "lshr", "ashr")

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __rlshift__(self, other: int) -> Value:
        return self.like(other) << self

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return self.code.emit(self.type, self.lanes, f"fneg {self}") if self.type.kind == "f" else 0 - self

    def __abs__(self) -> Value:
        return intrinsic("fabs", self) if self.type.kind == "f" else select(self < 0, -self, self)

    def __eq__(self, other: Number) -> Value:  # type: ignore[override]
        return self._binary(other, "icmp eq", real="fcmp oeq")

    def __ne__(self, other: Number) -> Value:  # type: ignore[override]
        return self._binary(other, "icmp ne", real="fcmp une")

    def __lt__(self, other: Number) -> Value:
        return self._binary(other, "icmp ult", "icmp slt", "fcmp olt")

    def __le__(self, other: Number) -> Value:
        return self._binary(other, "icmp ule", "icmp sle", "fcmp ole")

    def __gt__(self, other: Number) -> Value:
        return self._binary(other, "icmp ugt", "icmp sgt", "fcmp ogt")

    def __ge__(self, other: Number) -> Value:
        return self._binary(other, "icmp uge", "icmp sge", "fcmp oge")

    # Types

    def to(self, type: Type) -> Value:
        """The same number in another type. A float must fit the integer type that it goes to."""
        old, wider = self.type, type.bits > self.type.bits
        if old.llvm() == type.llvm():
            return self.view(type)
        if old.kind == "f":
            opcode = {"f": "fpext" if wider else "fptrunc", "i": "fptosi", "u": "fptoui"}[type.kind]
        elif type.kind == "f":
            opcode = "sitofp" if old.kind == "i" else "uitofp"
        else:
            opcode = "trunc" if not wider else "sext" if old.kind == "i" else "zext"
        return self.code.emit(type, self.lanes, f"{opcode} {self} to {type.llvm(self.lanes)}")

    def view(self, type: Type) -> Value:
        """The same bits in another type. 64 booleans view as one `U64`, and back."""
        lanes = self.lanes * self.type.bits // type.bits
        if type.llvm(lanes) == self.llvm:
            return Value(self.code, type, lanes, self.name)
        return self.code.emit(type, lanes, f"bitcast {self} to {type.llvm(lanes)}")

    @property
    def bits(self) -> Value:
        return self.view(Type("u", self.type.bits))

    def field(self, start: int, width: int, signed: bool = False) -> Value:
        """Bits `start` to `start + width`, extended to this value's width."""
        size = self.type.bits
        return (self << size - start - width).view(Type("i" if signed else "u", size)) >> size - width

    def with_field(self, start: int, width: int, new: Value) -> Value:
        mask = (1 << width) - 1 << start
        return self & ~mask | new.to(self.type) << start & mask

    # Lanes

    def spread(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1
        vector = self.type.llvm(lanes)
        first = self.code.emit(self.type, lanes, f"insertelement {vector} poison, {self}, i32 0")
        zeros = f"{U32.llvm(lanes)} zeroinitializer"
        return self.code.emit(self.type, lanes, f"shufflevector {first}, {vector} poison, {zeros}")

    def lane(self, index: Value) -> Value:
        return self.code.emit(self.type, 1, f"extractelement {self}, {index}")

    def permuted(self, sources: Sequence[int]) -> Value:
        """Lane `n` of the result is lane `sources[n]` of this value."""
        order = self.code.vector(U32, sources)
        return self.code.emit(self.type, len(sources), f"shufflevector {self}, {self.llvm} poison, {order}")

    # Memory, where this value is an address

    def _pointer(self) -> str:
        return self.code.emit(U64, 1, f"inttoptr {self} to ptr").name

    def load(self, type: Type, lanes: int = 1) -> Value:
        return self.code.emit(type, lanes, f"load {type.llvm(lanes)}, ptr {self._pointer()}, align 1")

    def store(self, value: Value) -> None:
        self.code.lines.append(f"store {value}, ptr {self._pointer()}, align 1")

    def compare_and_swap(self, expected: Value, new: Value) -> Value:
        """Atomically; gives what was there."""
        swap = f"cmpxchg ptr {self._pointer()}, {expected}, {new} seq_cst seq_cst"
        pair = self.code.emit(new.type, 1, swap).name
        return self.code.emit(new.type, 1, f"extractvalue {{{new.llvm}, i1}} {pair}, 0")

    def fetch_and_add(self, amount: Value) -> Value:
        return self.code.emit(amount.type, 1, f"atomicrmw add ptr {self._pointer()}, {amount} seq_cst")

    def call(self, first: Value, second: Value) -> Value:
        return self.code.emit(U64, 1, f"call i64 {self._pointer()}({first}, {second})")


Number = Value | float


def unify(*numbers: Number) -> list[Value]:
    """All with the type of the first `Value` among them, and with the lanes of the widest."""
    values = [number for number in numbers if isinstance(number, Value)]
    model = Value(values[0].code, values[0].type, max(value.lanes for value in values), "")
    return [model.like(number) for number in numbers]


def select(condition: Value, yes: Number, no: Number) -> Value:
    a, b = (value.spread(max(value.lanes, condition.lanes)) for value in unify(yes, no))
    return a.code.emit(a.type, a.lanes, f"select {condition}, {a}, {b}")


def first_of(*cases: tuple[Value, Number], otherwise: Value) -> Value:
    """The value of the first case whose condition holds."""
    for condition, value in reversed(cases):
        otherwise = select(condition, value, otherwise)
    return otherwise


def intrinsic(name: str, *operands: Number, flag: bool = False) -> Value:
    """One of LLVM's intrinsics whose operands and result share a type. `flag` adds a final `false`."""
    values = unify(*operands)
    first = values[0]
    suffix = (f"v{first.lanes}" if first.lanes > 1 else "") + first.type.kind.replace("u", "i")
    function = f"{first.llvm} @llvm.{name}.{suffix}{first.type.bits}"
    types, arguments = [first.llvm] * len(values), list(map(str, values))
    if flag:
        types.append("i1")
        arguments.append("i1 false")
    first.code.declarations[f"declare {function}({', '.join(types)})"] = None
    return first.code.emit(first.type, first.lanes, f"call {function}({', '.join(arguments)})")


def fma(a: Number, b: Number, c: Number) -> Value:
    return intrinsic("fma", a, b, c)


def minimum(a: Value, b: Number) -> Value:
    """For floats, a NaN loses to a number, and -0 is less than +0."""
    a, b = unify(a, b)
    lesser = select(a < b, a, b)
    if a.type.kind != "f":
        return lesser
    return first_of((b != b, a), (a == b, (a.bits | b.bits).view(a.type)), otherwise=lesser)


def maximum(a: Value, b: Number) -> Value:
    a, b = unify(a, b)
    greater = select(a > b, a, b)
    if a.type.kind != "f":
        return greater
    return first_of((b != b, a), (a == b, (a.bits & b.bits).view(a.type)), otherwise=greater)


def clamp(x: Value, lowest: float, highest: float) -> Value:
    return minimum(maximum(x, lowest), highest)


def count_ones(x: Value) -> Value:
    return intrinsic("ctpop", x)


def trailing_zeros(x: Value) -> Value:
    return intrinsic("cttz", x, flag=True)


def leading_zeros(x: Value) -> Value:
    return intrinsic("ctlz", x, flag=True)
