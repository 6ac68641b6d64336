"""Runs integer tile IR on Python's own integers. It shares nothing with the analyses that it checks."""

import operator

import numpy as np

from wavetile.ir.types import byte_size


class Undefined(Exception):
    """The program divided by zero, shifted too far, or the like: nothing is claimed of such a run."""


def signed(x, bits):
    return x % 2 if bits == 1 else (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def quotient(a, b):
    if b == 0 or (b == -1 and a in (-(2**7), -(2**31), -(2**63))):
        raise Undefined
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


BINARY = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "div": quotient,
    "rem": lambda a, b: a - b * quotient(a, b),
    "min": min,
    "max": max,
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}


def array(x):
    return np.asarray(x, dtype=object)


class Run:
    """One program. `values` has all that each value held, and `accesses` each address used, in order."""

    def __init__(self, function, args, program=0, programs=1):
        self.program, self.programs = program, programs
        self.now, self.values, self.accesses, self.wrapped, self.failed = {}, [], [], set(), []
        self.block(function.body, args)

    def define(self, values, contents):
        for value, content in zip(values, contents, strict=True):
            self.now[value] = array(content)
            assert self.now[value].shape == value.type.shape
            self.values.append((value, self.now[value]))

    def block(self, block, args=()):
        self.define(block.args, args)
        for op in block.ops[:-1]:
            self.define(op.results, self.op(op, *(self.now[operand] for operand in op.operands)))
        return [self.now[operand] for operand in block.terminator.operands]

    def op(self, op, *xs):
        match op.name:
            case "scf.for":
                lower, upper, step, *carried = xs
                if step <= 0 or upper - lower > 8 * step or upper + step >= 2**31:
                    raise Undefined
                for index in range(int(lower), int(upper), int(step)):
                    carried = self.block(op.body, [index, *carried])
                return carried
            case "scf.while":
                for _ in range(20):
                    goes_on, *xs = self.block(op.before, xs)
                    if not goes_on:
                        return xs
                    xs = self.block(op.after, xs)
                raise Undefined
            case "scf.if":
                taken = op.then if xs[0] else op.otherwise
                return self.block(taken) if taken else []
            case "llvm.intr.assume":
                if not xs[0]:
                    raise Undefined
                return []
            case "tt.assert":
                self.failed += [op] * (not xs[0].all())
                return []
            case "tt.load" | "tt.store":
                mask = self.now[op.mask].astype(bool) if op.mask else np.ones(xs[0].shape, bool)
                if op.name == "tt.store":
                    self.accesses += zip(xs[0][mask], xs[1][mask], strict=True)
                    return []
                other = self.now[op.other] if op.other else 0
                return [np.where(mask, array(signed(xs[0] * 0x9E3779B1 >> 7, 12)), other)]
        type = op.result.type
        exact = array(self.exact(op, *xs))
        if op.name.startswith("tt.") and op.name != "tt.addptr":
            return [exact]
        result = array(signed(exact, type.scalar.bits))
        if op.name[6:] in ("addi", "subi", "muli", "shli", "trunci") and (result != exact).any():
            self.wrapped.add(op)
        return [result]

    def exact(self, op, *xs):
        shape, name = op.result.type.shape, op.name.split(".")[1]
        match name:
            case "constant":
                return np.full(shape, op.value, object)
            case "make_range":
                return list(range(op.start, op.end))
            case "get_program_id":
                return self.program
            case "get_num_programs":
                return self.programs
            case "splat" | "broadcast":
                return np.broadcast_to(xs[0], shape)
            case "expand_dims" | "reshape":
                return xs[0].reshape(shape)
            case "trans":
                return xs[0].transpose(op.order)
            case "select":
                return np.where(xs[0].astype(bool), xs[1], xs[2])
            case "addptr":
                return xs[0] + xs[1] * byte_size(op.ptr.type.scalar.pointee)
            case "ptr_to_int" | "trunci" | "bitcast":
                return xs[0]
            case "extsi":
                return -xs[0] if op.src.type.scalar.bits == 1 else xs[0]
            case "extui":
                return xs[0] % 2**op.src.type.scalar.bits
        bits = op.lhs.type.scalar.bits
        if name.startswith("sh") and not all(0 <= n < bits for n in xs[1].flat):
            raise Undefined
        if name.endswith("ui") or getattr(op, "predicate", "s")[0] == "u":
            xs = [x % 2**bits for x in xs]
        key = op.predicate[-2:] if name == "cmpi" else "or" if name == "ori" else name[:3]
        return np.frompyfunc(lambda a, b: int(BINARY[key](a, b)), 2, 1)(*xs)
