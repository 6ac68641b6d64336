"""MLIR's `llvm`: one thread's code. Loops and branches around it are still `scf` ops."""

from __future__ import annotations

from typing import Any, ClassVar

from ..core import Block, Op, Value, op
from ..types import Type, i1


@op("llvm.func")
class Func(Op):
    """`attrs` hold LLVM's function attributes as strings, and "calling_convention"."""

    symbol: str
    body: Block
    arg_attrs: list[dict[str, Any]]  # LLVM's parameter attributes: {"inreg": True, "align": 64}


@op("llvm.return")
class Return(Op):
    values: list[Value]


@op(pure=True)
class Typed(Op):
    """An op whose result type is given."""

    def infer(self) -> Type | None:
        return None


@op("llvm.mlir.constant")
class Constant(Typed):
    """A scalar, or a vector full of it. Integers are kept signed, and i1 as 0 or 1."""

    value: Any


@op("llvm.mlir.poison")
class Poison(Typed): ...


@op("llvm.mlir.addressof")
class AddressOf(Typed):
    """The start of the block's dynamic shared memory, the only global that kernels have."""

    symbol: str


@op(pure=True)
class Binary(Op):
    opcode: ClassVar[str]
    lhs: Value
    rhs: Value
    flags: str = ""  # as LLVM spells them: "nsw", "disjoint", "contract"

    def infer(self) -> Type:
        return self.lhs.type


@op()
class Cast(Typed):
    opcode: ClassVar[str]
    src: Value


def _family(base: type[Op], opcodes: str) -> dict[str, Any]:
    """One op per opcode: they differ in nothing else."""
    return {
        opcode: op(f"llvm.{opcode}")(type(opcode.capitalize(), (base,), {"opcode": opcode}))
        for opcode in opcodes.split()
    }


BINARY = _family(Binary, "add sub mul sdiv udiv srem urem and or xor shl lshr ashr fadd fsub fmul fdiv frem")
CASTS = _family(
    Cast, "sext zext trunc fpext fptrunc sitofp uitofp fptosi fptoui bitcast inttoptr ptrtoint addrspacecast"
)


@op("llvm.fneg", pure=True)
class FNeg(Op):
    src: Value

    def infer(self) -> Type:
        return self.src.type


@op(pure=True)
class Compare(Op):
    predicate: str
    lhs: Value
    rhs: Value

    def infer(self) -> Type:
        return self.lhs.type.with_element(i1)


@op("llvm.icmp")
class ICmp(Compare): ...


@op("llvm.fcmp")
class FCmp(Compare): ...


@op("llvm.select", pure=True)
class Select(Op):
    condition: Value
    if_true: Value
    if_false: Value

    def infer(self) -> Type:
        return self.if_true.type


@op("llvm.getelementptr", pure=True)
class Gep(Op):
    """An address, `offset` bytes further on."""

    base: Value
    offset: Value

    def infer(self) -> Type:
        return self.base.type


@op("llvm.extractelement", pure=True)
class ExtractElement(Op):
    vector: Value
    index: Value

    def infer(self) -> Type:
        return self.vector.type.element


@op("llvm.insertelement", pure=True)
class InsertElement(Op):
    vector: Value
    value: Value
    index: Value

    def infer(self) -> Type:
        return self.vector.type


@op("llvm.extractvalue", pure=True)
class ExtractValue(Op):
    struct: Value
    position: int

    def infer(self) -> Type:
        return self.struct.type.fields[self.position]


@op("llvm.insertvalue", pure=True)
class InsertValue(Op):
    struct: Value
    value: Value
    position: int

    def infer(self) -> Type:
        return self.struct.type


@op("llvm.load", reads=True)
class Load(Op):
    address: Value
    alignment: int
    is_volatile: bool = False
    nontemporal: bool = False

    def infer(self) -> None:
        return None


@op("llvm.store")
class Store(Op):
    value: Value
    address: Value
    alignment: int
    is_volatile: bool = False
    nontemporal: bool = False


@op("llvm.atomicrmw")
class AtomicRMW(Op):
    """Here and on any instruction, `attrs["metadata"]` has nodes by name: {"amdgpu.no.remote.memory": "!{}"}."""

    kind: str  # LLVM's: xchg, add, fadd, umax, ...
    address: Value
    value: Value
    ordering: str = "monotonic"
    scope: str = ""

    def infer(self) -> Type:
        return self.value.type


@op("llvm.cmpxchg")
class CmpXchg(Op):
    """Gives a struct of the old value and whether it was replaced."""

    address: Value
    expected: Value
    value: Value
    ordering: str = "monotonic"
    scope: str = ""

    def infer(self) -> None:
        return None


@op("llvm.fence")
class Fence(Op):
    ordering: str
    scope: str = ""


@op("llvm.call_intrinsic")
class Call(Op):
    """Those that MLIR has an op for, such as `rocdl.raw.ptr.buffer.load`, are printed as that op."""

    intrinsic: str  # without the suffix for its types, which LLVM works out
    args: list[Value]
    is_pure: bool = False

    def infer(self) -> None:
        return None


@op("llvm.inline_asm")
class InlineAsm(Op):
    asm: str
    constraints: str
    args: list[Value]
    is_pure: bool = False

    def infer(self) -> None:
        return None


@op("llvm.intr.assume")
class Assume(Op):
    """`tl.assume`. It stands among tile ops too."""

    condition: Value
