"""Random expressions in LLVM IR, each with its value by NumPy.

LLVM picks the instructions, so it is the oracle for what they mean: any misreading of an opcode, a modifier
or a constant gives a different answer.
"""

import ml_dtypes
import numpy as np

from wavetile.emulator import Kernel

from .harness import elementwise, launch

INTEGERS = {f"i{bits}": np.dtype(f"u{bits // 8}") for bits in (8, 16, 32, 64)}
FLOATS = {"half": "f2", "bfloat": ml_dtypes.bfloat16, "float": "f4", "double": "f8"}
TYPES = INTEGERS | {name: np.dtype(dtype) for name, dtype in FLOATS.items()}
COUNT = 256


def signed(x):
    return x.view(f"i{x.itemsize}")


def exact(function):
    """Works on Python's integers, which do not overflow."""
    return lambda *xs: (
        np.frompyfunc(function, len(xs), 1)(*(x.astype(object) for x in xs)) % 256 ** xs[0].itemsize
    ).astype(f"u{xs[0].itemsize}")


def on_signed(function):
    return lambda *xs: function(*map(signed, xs)).view(xs[0].dtype)


def saturating(function, view):
    def apply(a, b):
        limits = np.iinfo(view(a).dtype)
        return exact(lambda x, y: min(max(function(x, y), limits.min), limits.max))(view(a), view(b))

    return apply


def of_bits(function):
    return lambda a: exact(lambda x: function(f"{x:0{8 * a.itemsize}b}"))(a)


def by_float64(function):
    """Exact for the narrow types, and then rounded once."""
    return lambda *xs: function(*(x.astype(np.float64) for x in xs)).astype(xs[0].dtype)


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


PLAIN = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
SHIFTS = {"shl": np.left_shift, "lshr": np.right_shift, "ashr": on_signed(np.right_shift)}
DIVISIONS = {
    "udiv": np.floor_divide,
    "urem": np.remainder,
    "sdiv": lambda a, b: exact(quotient)(signed(a), signed(b)),
    "srem": on_signed(np.fmod),
}
BINARY_CALLS = {
    "umin": np.minimum,
    "umax": np.maximum,
    "smin": on_signed(np.minimum),
    "smax": on_signed(np.maximum),
    "uadd.sat": saturating(int.__add__, np.asarray),
    "usub.sat": saturating(int.__sub__, np.asarray),
    "sadd.sat": saturating(int.__add__, signed),
    "ssub.sat": saturating(int.__sub__, signed),
}
UNARY_CALLS = {
    "ctpop": np.bitwise_count,
    "bitreverse": of_bits(lambda bits: int(bits[::-1], 2)),
    "ctlz": of_bits(lambda bits: len(bits) - len(bits.lstrip("0"))),
    "cttz": of_bits(lambda bits: len(bits) - len(bits.rstrip("0"))),
    "abs": on_signed(np.abs),
}
ARITHMETIC = {"fadd": np.add, "fsub": np.subtract, "fmul": np.multiply, "fdiv": np.divide}
ROUNDINGS = {
    "fabs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,
    "sqrt": np.sqrt,
}
RELATIONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def samples(rng, dtype, shape):
    """Any bits at all, small numbers, and the edges of the type."""
    noise = rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]
    if dtype.kind == "u":
        top = 1 << 8 * dtype.itemsize
        edges, small = [0, 1, top - 1, top // 2, top // 2 - 1], rng.integers(-70, 70, shape).astype(dtype)
    else:
        info = ml_dtypes.finfo(dtype)
        edges = [0.0, -0.0, 1, np.inf, -np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
        small = (rng.standard_normal(shape) * 8).astype(dtype)
        noise = np.where(np.isnan(noise), small, noise)  # LLVM promises little about signalling NaNs
    picks = rng.random(shape)
    return np.where(
        picks < 0.15, rng.choice(np.array(edges, dtype), shape), np.where(picks < 0.6, small, noise)
    )


class Expression:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.width = int(rng.choice([1, 1, 2, 4]))
        self.target = str(rng.choice(["gfx942", "gfx950"]))
        self.uniform = rng.random() < 0.25
        self.lines = []
        first = self.pick(TYPES)
        self.inputs = [samples(rng, TYPES[first], (COUNT, self.width)) for _ in "abc"]
        self.values = [(f"%{name}", first, x) for name, x in zip("abc", self.inputs, strict=True)]
        with np.errstate(all="ignore"):
            for _ in range(rng.integers(1, 6)):
                last = self.values[-1]
                step = self.integer_step if last[1] in INTEGERS else self.float_step
                self.values.append(self.cast(last) if rng.random() < 0.2 else step(last))

    def pick(self, choices):
        return list(choices)[self.rng.integers(len(choices))]

    def spelled(self, type):
        return type if self.width == 1 else f"<{self.width} x {type}>"

    def typed(self, value):
        return f"{self.spelled(value[1])} {value[0]}"

    def emit(self, text, type, array):
        self.lines.append(f"%t{len(self.lines)} = {text}")
        return f"%t{len(self.lines) - 1}", type, array.astype(TYPES.get(type, bool))

    def constant(self, type, number):
        text = f"0x{np.float64(number).view(np.uint64):016X}" if type in FLOATS else str(number)
        return (
            text if self.width == 1 else f"splat ({type} {text})",
            type,
            np.full((COUNT, self.width), number, TYPES[type]),
        )

    def partner(self, type):
        if self.rng.random() < 0.25:
            inline = np.array([0.5, -1, 2, 4] if type in FLOATS else [0, 1, 8, 255]).astype(TYPES[type])
            return self.constant(type, self.pick([*inline, *samples(self.rng, TYPES[type], (4,))]))
        return self.pick([value for value in self.values if value[1] == type])

    def binary(self, name, function, a, b):
        return self.emit(
            f"{name} {self.typed(a)}, {b[0]}", "i1" if "cmp" in name else a[1], function(a[2], b[2])
        )

    def call(self, name, function, *values, type=None):
        arguments = ", ".join([*map(self.typed, values)] + ["i1 false"] * (name in ("ctlz", "cttz", "abs")))
        type = type or values[0][1]
        return self.emit(
            f"call {self.spelled(type)} @llvm.{name}({arguments})", type, function(*(v[2] for v in values))
        )

    def choose(self, condition, type):
        yes, no = self.partner(type), self.partner(type)
        text = f"select {self.typed(condition)}, {self.typed(yes)}, {self.typed(no)}"
        return self.emit(text, type, np.where(condition[2], yes[2], no[2]))

    def integer_step(self, a):
        type, bits = a[1], 8 * a[2].itemsize
        a, b = self.pick([(a, self.partner(type)), (self.partner(type), a)])
        table = self.pick(
            [PLAIN, PLAIN, PLAIN, SHIFTS, SHIFTS, DIVISIONS, BINARY_CALLS, UNARY_CALLS, RELATIONS]
        )
        name = self.pick(table)
        if table is SHIFTS:
            b = self.binary("and", np.bitwise_and, b, self.constant(type, bits - 1))
        elif table is DIVISIONS:  # neither 0 nor -1
            b = self.binary("and", np.bitwise_and, b, self.constant(type, 2**bits - 3))
            b = self.binary("or", np.bitwise_or, b, self.constant(type, 1))
        elif table is RELATIONS:
            sign = "" if name in ("eq", "ne") else self.pick("su")
            view = signed if sign == "s" else np.asarray
            return self.choose(
                self.binary(f"icmp {sign}{name}", lambda x, y: table[name](view(x), view(y)), a, b), type
            )
        elif table is not PLAIN:
            return self.call(name, table[name], *((a,) if table is UNARY_CALLS else (a, b)))
        return self.binary(name, table[name], a, b)

    def float_step(self, a):
        type, b = a[1], self.partner(a[1])
        table = self.pick([ARITHMETIC, ARITHMETIC, ROUNDINGS, RELATIONS, None])
        if table is None:
            return self.emit(f"fneg {self.typed(a)}", type, -a[2])
        name = self.pick(table)
        if table is RELATIONS:
            unordered = self.rng.random() < 0.5

            def compare(x, y):
                return np.where(np.isnan(x) | np.isnan(y), unordered, table[name](x, y))

            return self.choose(self.binary(f"fcmp {'ou'[unordered]}{name}", compare, a, b), type)
        if table is ROUNDINGS:
            return self.call(name, by_float64(table[name]), a)
        return self.binary(name, by_float64(table[name]), a, b)

    def cast(self, a):
        _, old, x = a
        new = self.pick(
            [
                type
                for type in TYPES
                if TYPES[type].itemsize != x.itemsize or (type in FLOATS) != (old in FLOATS)
            ]
        )
        dtype, sign = TYPES[new], self.pick("su")
        if (
            {old, new} & {"half", "bfloat"} and 8 in (x.itemsize, dtype.itemsize)
        ) or new == "bfloat" != old != "float":
            return a  # NumPy or LLVM rounds these twice
        if old in FLOATS and new in INTEGERS:
            limits = np.iinfo(f"{'i' if sign == 's' else 'u'}{dtype.itemsize}")
            whole = np.frompyfunc(
                lambda v: 0 if v != v else int(min(max(v, limits.min), limits.max)) % 256**dtype.itemsize,
                1,
                1,
            )
            return self.call(f"fpto{sign}i.sat", lambda v: whole(v.astype(np.float64)), a, type=new)
        if old in FLOATS:
            name = "fpext" if dtype.itemsize > x.itemsize else "fptrunc"
        else:
            x = signed(x) if sign == "s" else x
            name = (
                f"{sign}itofp"
                if new in FLOATS
                else "trunc"
                if dtype.itemsize < x.itemsize
                else f"{sign}ext".replace("u", "z")
            )
        return self.emit(f"{name} {self.typed(a)} to {self.spelled(new)}", new, x)

    def assembly(self):
        last = self.values[-1]
        result = self.spelled(last[1])
        body = "\n".join([*self.lines, f"%r = bitcast {self.typed(last)} to {result}"])
        return elementwise(self.spelled(self.values[0][1]), result, body, self.target, self.uniform)

    def mismatches(self):
        expected = self.values[-1][2]
        out = np.zeros_like(expected)
        launch(
            Kernel(self.assembly(), sanitize=True),
            *self.inputs,
            out,
            programs=COUNT if self.uniform else COUNT // 64,
        )
        bits = f"u{out.itemsize}"
        with np.errstate(all="ignore"):
            wrong = (out.view(bits) != expected.view(bits)) & ~((out != out) & (expected != expected))
        return [
            ([x[at] for x in self.inputs], out[at], expected[at])
            for at in zip(*np.nonzero(wrong), strict=True)
        ]
