"""Building one thread's code, clean from the start.

LLVM runs no IR passes on our output, so `Code` does their work as it goes. It shares equal ops, moves
what a loop doesn't change out of it, and packs and unpacks vectors without round trips. Its subclass
in `integers` folds integer arithmetic. With `fold=False`, as `wavetile opt` wants, every op is emitted
just where it is asked for.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from wavetile.ir import Block, Op, Value
from wavetile.ir.dialects import llvm, scf
from wavetile.ir.types import Float, Int, Struct, Type, Vector, i32
from wavetile.support.errors import Location, OutOfResources
from wavetile.support.intervals import wrap

AnOp = TypeVar("AnOp", bound=Op)

MAX_INSTRUCTIONS = 100_000  # large kernels have ten thousand, and LLVM's time grows faster than their number


@dataclass(slots=True)
class Scope:
    """A block under construction."""

    ops: list[Op]
    is_loop: bool = False
    is_seldom: bool = False  # in a slow path, whose invariants are not worth their registers
    known: dict[tuple[Any, ...], Value] = field(default_factory=dict)  # pure ops, by class and fields


def number(value: Value | None) -> Any:
    """The constant that `value` is, or None."""
    return value.op.value if value is not None and type(value.op) is llvm.Constant else None


class Code:
    def __init__(self, fold: bool = True) -> None:
        self.fold = fold
        self.loc: Location | None = None
        self.programs: dict[str, Any] | None = None  # for the ops that `emit` appends
        self.scopes = [Scope([])]
        self._depth: dict[Value, int] = {}  # the scope that defines each value; 0 if it is missing
        self._constants: dict[tuple[Type, float | str], Value] = {}
        self._parts: dict[Value, Sequence[Value]] = {}  # what each vector was packed from
        self._count = 0

    # Placing ops.

    def _spend(self) -> None:
        self._count += 1
        if self._count > MAX_INSTRUCTIONS:
            message = f"the kernel grows past {MAX_INSTRUCTIONS} instructions a thread here"
            raise OutOfResources(f"{message}; use smaller tiles, more warps or less unrolling", self.loc)

    def emit(self, op: AnOp) -> AnOp:
        """Append an op that has to stay where it is."""
        self._spend()
        op.loc = self.loc
        if self.programs:
            op.programs = self.programs
        self.scopes[-1].ops.append(op)
        for result in op.results:
            self._depth[result] = len(self.scopes) - 1
        return op

    def shared(self, cls: Any, *fields: Any, type: Type | None = None, movable: bool = True) -> Value:
        """The result of the pure op `cls(*fields)`, built only if no equal op is in sight."""
        if not self.fold:
            return self.emit(cls(*fields, type=type)).result
        key = (cls, type, *fields)
        for scope in self.scopes:
            if known := scope.known.get(key):
                return known
        self._spend()
        op = cls(*fields, type=type, loc=self.loc)
        depth = self._outside_loops(op) if movable else len(self.scopes) - 1
        scope, result = self.scopes[depth], op.results[0]
        scope.ops.append(op)
        scope.known[key] = result
        if depth:
            self._depth[result] = depth
        return result

    def _outside_loops(self, op: Op) -> int:
        """The scope for a pure op: the current one, or just before the outermost loop that it ignores."""
        innermost = len(self.scopes) - 1
        if innermost and not self.scopes[-1].is_seldom:
            needed, depths = 0, self._depth
            for operand in op.operands:
                if operand in depths and depths[operand] > needed:
                    needed = depths[operand]
            for depth in range(needed, innermost):
                if self.scopes[depth + 1].is_loop:
                    return depth
        return innermost

    def postpone(self, groups: Sequence[Sequence[Value]]) -> list[list[Op]]:
        """Take out the arithmetic that no effect has needed yet. Each group gets what it is first to need.

        The caller puts all of it back, in order, by `resume`.
        """
        scope, now = self.scopes[-1], -1
        pure = {value.op for value in scope.known.values()}
        turns = {value: n for n, group in reversed(list(enumerate(groups))) for value in group}
        for op in reversed(scope.ops):
            if (turn := turns.get(op.result) if op in pure else now) is not None:
                for operand in (operand for inner in op.walk() for operand in inner.operands):
                    turns[operand] = min(turns.get(operand, turn), turn)
        *later, kept = taken = [list[Op]() for _ in range(len(groups) + 1)]
        for op in scope.ops:
            if op in pure and op.result not in turns:  # nothing uses it so far, so it follows its operands
                turns[op.result] = max((turns[x] for x in op.operands if x.op in pure), default=now)
            taken[turns[op.result] if op in pure else now].append(op)
        scope.ops[:] = kept
        return later

    def resume(self, ops: list[Op]) -> None:
        self.scopes[-1].ops += ops

    @contextmanager
    def block(
        self, arg_types: Sequence[Type] = (), is_loop: bool = False, is_seldom: bool = False
    ) -> Iterator[Block]:
        """Build a region. The op that owns it is emitted afterwards."""
        block = Block(Value(type) for type in arg_types)
        self._depth.update(dict.fromkeys(block.args, len(self.scopes)))
        self.scopes.append(Scope(block.ops, is_loop, is_seldom or self.scopes[-1].is_seldom))
        yield block
        self.scopes.pop()

    def when(
        self, condition: Value | None, then: Callable[[], Any], otherwise: Sequence[Value] = ()
    ) -> list[Value]:
        """Run `then` in the threads where `condition` holds. It returns one value for each of `otherwise`."""
        if condition is None or (self.fold and number(condition) == 1):
            values = then()
            return list(values) if otherwise else []
        if self.fold and number(condition) == 0:
            return list(otherwise)
        with self.block() as taken:
            values = then()
            self.emit(scf.Yield(list(values) if otherwise else []))
        skipped = Block((), [scf.Yield(list(otherwise))]) if otherwise else None
        return self.emit(scf.If(condition, taken, skipped)).results

    # Constants.

    def constant(self, value: float, type: Type = i32) -> Value:
        """A scalar, or a vector full of it."""
        if known := self._constants.get((type, value)):
            return known
        scalar = type.scalar
        value = float(value) if isinstance(scalar, Float) else wrap(int(value), scalar.bits)
        if not self.fold:
            return self.emit(llvm.Constant(value, type=type)).result
        key = type, repr(value) if isinstance(value, float) else value  # the text tells -0.0 from 0.0
        if (known := self._constants.get(key)) is None:
            op = llvm.Constant(value, type=type)
            self.scopes[0].ops.append(op)
            known = self._constants[key] = op.result
        return known

    def poison(self, type: Type) -> Value:
        return self.shared(llvm.Poison, type=type)

    def like(self, value: Value | float, type: Type = i32) -> Value:
        """`value`, made a constant of `type` if it is a Python number."""
        return value if isinstance(value, Value) else self.constant(value, type)

    # Calls. Python ints among the arguments become i32 constants.

    def call(self, intrinsic: str, args: Sequence[Value | int], type: Type | None = None) -> Any:
        """An intrinsic that has effects or depends on other lanes. Returns None if `type` is."""
        op = self.emit(llvm.Call(intrinsic, list(map(self.like, args)), type=type or ()))
        return op.result if type else None

    def pure_call(self, intrinsic: str, args: Sequence[Value | int], type: Type | None = None) -> Value:
        """An intrinsic that only computes. Its type is that of the first argument, unless given."""
        values = tuple(map(self.like, args))
        return self.shared(_pure_call, intrinsic, values, type=type or values[0].type)

    def asm(
        self,
        text: str,
        constraints: str,
        args: Sequence[Value] = (),
        types: Sequence[Type] = (),
        pure: bool = False,
    ) -> list[Value]:
        """Inline assembly, with one result for each of `types`."""
        type = Struct(tuple(types)) if len(types) > 1 else types[0] if types else None
        if pure:
            result = self.shared(_pure_asm, text, constraints, tuple(args), type=type)
        else:
            op = self.emit(llvm.InlineAsm(text, constraints, list(args), type=type or ()))
            if not types:
                return []
            result = op.result
        return self.fields(result) if len(types) > 1 else [result]

    # Aggregates.

    def fields(self, struct: Value) -> list[Value]:
        return [self.shared(llvm.ExtractValue, struct, i) for i in range(len(struct.type.fields))]

    def bitcast(self, value: Value, type: Type) -> Value:
        if self.fold and isinstance(value.op, llvm.CASTS["bitcast"]):
            value = value.op.src
        if value.type is type:
            return value
        if self.fold and number(value) == 0 and repr(number(value)) != "-0.0":
            return self.constant(0, type)
        return self.shared(llvm.CASTS["bitcast"], value, type=type)

    def pack(self, parts: Sequence[Value]) -> Value:
        """A vector of `parts`; one part stays a scalar."""
        if len(parts) == 1:
            return parts[0]
        type = Vector(len(parts), parts[0].type)
        if self.fold:
            first = parts[0]
            if number(first) is not None and all(part is first for part in parts):
                return self.constant(number(first), type)
            if isinstance(first.op, llvm.ExtractElement) and first.op.vector.type is type:
                whole = first.op.vector
                if all(_is_element(part, whole, i) for i, part in enumerate(parts)):
                    return whole
        vector = self.poison(type)
        for i, part in enumerate(parts):
            vector = self.shared(llvm.InsertElement, vector, part, self.constant(i))
        self._parts[vector] = list(parts)
        return vector

    def unpack(self, vector: Value) -> list[Value]:
        type = vector.type
        if not isinstance(type, Vector):
            return [vector]
        if self.fold and vector in self._parts:
            return list(self._parts[vector])
        if self.fold and number(vector) is not None:
            return [self.constant(number(vector), type.element)] * type.length
        return [self.shared(llvm.ExtractElement, vector, self.constant(i)) for i in range(type.length)]

    def to_words(self, values: Sequence[Value]) -> list[Value]:
        """Numbers of 8 bits or more, packed into i32s; or into one narrower integer if they are that few."""
        bits = values[0].type.bits
        if bits == 32:
            return [self.bitcast(value, i32) for value in values]
        if bits > 32:
            return [word for value in values for word in self.unpack(self.bitcast(value, Vector(2, i32)))]
        count = min(32 // bits, len(values))
        word = Int(count * bits)
        return [self.bitcast(self.pack(values[i : i + count]), word) for i in range(0, len(values), count)]

    def from_words(self, words: Sequence[Value], type: Any) -> list[Value]:
        """The inverse of `to_words`."""
        if type.bits == 32:
            return [self.bitcast(word, type) for word in words]
        if type.bits > 32:
            return [self.bitcast(self.pack(words[i : i + 2]), type) for i in range(0, len(words), 2)]
        count = words[0].type.bits // type.bits
        whole = Vector(count, type) if count > 1 else type
        return [value for word in words for value in self.unpack(self.bitcast(word, whole))]


def _is_element(part: Value, vector: Value, index: int) -> bool:
    op = part.op
    return isinstance(op, llvm.ExtractElement) and op.vector is vector and number(op.index) == index


def _pure_call(intrinsic: str, args: tuple[Value, ...], **keywords: Any) -> Op:
    return llvm.Call(intrinsic, list(args), is_pure=True, **keywords)


def _pure_asm(text: str, constraints: str, args: tuple[Value, ...], **keywords: Any) -> Op:
    return llvm.InlineAsm(text, constraints, list(args), is_pure=True, **keywords)
