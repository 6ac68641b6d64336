"""Random kernels and launches: one method for each kind of statement."""

import math
import random
import re

from . import model
from .cases import FLOATS, INTEGERS, Case
from .products import Products
from .writer import COMMON, NUMBERS, Unsuitable, Variable, placed_at
from .writes import Writes

BOUNDS = ["3", "5", "1", "0", "m % 7", "tl.program_id(0)", "1, 8, 2", "minus % 5, 2", "4, 0, -1"]
# The counter wraps after the last iteration, and what is computed from it may too: not under the sanitiser.
EXTREME_BOUNDS = [
    "huge - 40, huge, 19",
    "-3, huge, 1 << 30",
    "30 - huge, -huge, -23",
    "5, -2**31, -2**30 - 1",
]


def generate(seed, target, optional_passes, is_product=False):
    chance = random.Random(seed)
    scalars = {"n": chance.choice([3, 16, 24, 37, 64, 100, 4099]), "m": chance.choice([2, 5, 8, 48, 130])}
    scalars |= {
        "one": 1,
        "minus": chance.choice([-1, -3, -16, -64]),
        "huge": chance.choice([2**31 - 16, 2**31 - 5]),
    }
    options = {
        "num_warps": chance.choice([1, 2, 4, 4, 4, 8, 16]),
        "num_stages": chance.randint(1, 4),
        "units": 1,
    }
    if chance.random() < 0.3:
        options["skip_passes"] = [name for name in optional_passes if chance.random() < 0.5]
    if chance.random() < 0.2:
        options |= {"matrix_instr_nonkdim": chance.choice([16, 32]), "kpack": chance.choice([1, 2])}
    programs, skew = chance.choice([1, 2, 3, 3, 9]), chance.choice([0, 0, 0, 1, 2, 4])
    case = Case("", programs, scalars, skew, target, chance.random() < 0.5, options, seed % 5 == 0)
    if chance.random() < 0.2:
        case.programs, case.outer_axes = chance.choice([(2, [2, 1]), (6, [3, 1]), (4, [1, 2]), (8, [2, 2])])
    if is_product:
        case.programs, case.outer_axes, case.skew = chance.choice([1, 2, 3]), [1, 1], skew * (seed % 3 == 0)
        options["num_warps"] = chance.choice([4, 4, 8])
        scalars["tall"] = chance.choice([50, 100, 129, 192, 384])
        scalars["deep"] = chance.choice([0, 32, 64, 100, 128, 200, 256, 320])
        scalars["pitch"] = chance.choice([64, 128, 128, 144, 160, 136, 130, 129, -128])
    case.body = _Statements(chance, case).kernel(is_product)
    return case


class _Statements(Writes, Products):
    def kernel(self, is_product):
        if is_product and any(self.attempt(self.whole_kernel) for _ in range(3)):
            return "\n".join(self.lines) + "\n"
        if self.odds(0.08):
            self.lines += [f"if {self.program} == {self.case.programs // 2 + 1}:", "    return"]
        for _ in range(self.chance.randint(2, 9)):
            self.attempt(self.statement)
        text = "\n".join(self.lines)
        leaves = [each for each in self.variables if _uses(text, each) < 2]
        for variable in dict.fromkeys(leaves + self.variables[-1:] + self.variables[-3:-2]):
            any(self.attempt(self.store, variable) for _ in range(3))
        return "\n".join(self.lines or ["pass"]) + "\n"

    def statement(self):
        kinds = (
            [self.load] * 2 + [self.arithmetic] * 5 + [self.reduce] * 4 + [self.view] * 4 + [self.scan] * 2
        )
        kinds += [self.dot] * 2 + [self.rearrange, self.index, self.moved_condition]
        kinds += [self.convert] * 2
        if self.depth < 2:
            kinds += [self.loop] * 3 + [self.branch, self.running_reduction]
            kinds += [self.atomic, self.round_trip, self.update, self.exchange] + [self.dot_loop] * 2
            kinds.append(self.dot_in_place)
        if self.depth:
            kinds += [lambda: self.store(self.tile())] * 2
        self.pick(kinds)()

    # Computing.

    def arithmetic(self):
        x = self.tile()
        shape, dtype = x.shape, x.dtype if self.odds(0.7) else self.pick(COMMON)
        if len(shape) < 3 and self.odds(0.15):  # an outer product
            x = self.let(f"{x}{placed_at(range(len(shape)), len(shape) + 1)}", (*shape, 1), x.dtype)
            shape = (*shape, self.pick(self.extents))
            self.let(f"{self.cast(x, dtype)} * {self.operand(shape, dtype, whole=True)}", shape, dtype)
            return
        a, b = self.cast(x, dtype), self.operand(shape, dtype)
        forms = [f"{a} {sign} {b}" for sign in "++--*"] + [f"tl.where({self.condition(shape)}, {a}, {b})"]
        forms += [f"tl.{name}({a}, {b}).to(tl.{dtype})" for name in ("minimum", "maximum")]
        forms += [
            f"({a} {self.pick(['<', '>=', '==', '!='])} {b}).to(tl.{dtype})",
            f"tl.abs({a})",
            f"{b} - {a}",
        ]
        if dtype in INTEGERS:
            forms += [f"{a} {sign} {b}" for sign in "&|^"] + [
                f"{a} {sign} ({b} & 3 | 1)" for sign in ("//", "%")
            ]
            forms += [f"{a} {sign} ({b} & 7)" for sign in ("<<", ">>")] + [f"~{a}", f"{a} * 101 * 127 + {b}"]
        if dtype in ("int32", "uint32"):
            forms.append(f"tl.umulhi({a} * 40503, {a} + {b})")
        self.let(self.pick(forms), shape, dtype)

    def convert(self):
        """Casts of values as they are, which fill their type and so show a wrong extension."""
        x = self.tile()
        if self.odds(0.3):
            dtype = self.pick([each for each in INTEGERS if _size(each) == _size(x.dtype)])
            x = self.let(f"tl.where({x} == 0, 1, {x}).to(tl.{dtype}, bitcast=True)", x.shape, dtype)
        elif x.dtype in INTEGERS and self.odds(0.5):
            x = self.let(f"{x} * 93 * 107 * 119 * 71 + 90", *x[1:])
        dtype = self.pick(NUMBERS)
        self.let(f"{x}.to(tl.{dtype})", x.shape, dtype)

    def moved_condition(self):
        """Booleans that have to change layout."""
        x = self.tile()
        flags, shape = f"tl.permute({x} > 1, {tuple(range(len(x.shape)))[::-1]})", x.shape[::-1]
        self.let(f"tl.where({flags}, {self.operand(shape, x.dtype, whole=True)}, 2)", shape, x.dtype)

    def reduce(self):
        x = self.tile()
        axis, keep = self.chance.randrange(len(x.shape)), self.odds(0.3)
        kind = self.pick(["sum", "sum", "max", "max", "min", "argmax", "argmin", "pair", "xor_sum"])
        if kind == "pair":
            self.both(
                f"tl.reduce({self.pair(x, 'int32')}, {axis}, best_and_total)",
                _without(x.shape, axis),
                x.dtype,
                "int32",
            )
            return
        if kind == "xor_sum" and x.dtype in FLOATS:
            raise Unsuitable
        shape, dtype = _without(x.shape, axis, keep), "int32" if kind.startswith("arg") else x.dtype
        if kind in ("sum", "max") and self.odds(0.15):
            axis, keep, shape = None, False, ()
        result = self.let(f"tl.{kind}({x}, {axis}, keep_dims={keep}).to(tl.{dtype})", shape, dtype)
        if axis is not None and self.odds(0.4):  # as a softmax does
            others = [each for each in range(len(x.shape)) if each != axis]
            axes = "" if keep or not others else placed_at(others, len(x.shape))
            self.let(f"{x} - {self.cast(result, x.dtype)}{axes}", *x[1:])

    def pair(self, x, dtype):
        return f"({x}, {self.operand(x.shape, dtype, whole=True)})"

    def both(self, expression, shape, *dtypes):
        made = [Variable(self.name(), shape, dtype) for dtype in dtypes]
        self.emit(f"{made[0]}, {made[1]} = {expression}")
        self.variables += made

    def scan(self):
        x = self.tile()
        axis, reverse = self.chance.randrange(len(x.shape)), self.odds(0.3)
        if self.odds(0.6):
            self.let(f"tl.cumsum({x}, {axis}, reverse={reverse}).to(tl.{x.dtype})", *x[1:])
            return
        dtype = self.pick(["int32", "int32", "int64", "int16"])
        odd = self.let(f"{self.cast(x, dtype)} | 1", x.shape, dtype)
        self.both(
            f"tl.associative_scan({self.pair(odd, dtype)}, {axis}, compose, reverse={reverse})",
            x.shape,
            dtype,
            dtype,
        )

    def view(self):
        x = self.tile()
        rank, kind = (
            len(x.shape),
            self.pick(["permute"] * 3 + ["reshape"] * 2 + ["broadcast", "join", "split"]),
        )
        if kind == "permute" and rank > 1:
            order = (1, 0) if rank == 2 else tuple(self.chance.sample(range(rank), rank))
            self.let(f"tl.permute({x}, {order})", [x.shape[axis] for axis in order], x.dtype)
        elif kind == "broadcast" and rank < 3:
            axis = self.chance.randint(0, rank)
            shape = (*x.shape[:axis], self.pick(self.extents), *x.shape[axis:])
            self.let(f"tl.broadcast_to(tl.expand_dims({x}, {axis}), {shape})", shape, x.dtype)
        elif kind == "join" and rank < 4:
            self.let(f"tl.join{self.pair(x, x.dtype)}", (*x.shape, 2), x.dtype)
        elif kind == "split" and x.shape[-1] > 1:
            shape = x.shape[:-1] if x.shape[-1] == 2 else (*x.shape[:-1], x.shape[-1] // 2)
            self.both(f"tl.split(tl.reshape({x}, {(*shape, 2)}))", shape, x.dtype, x.dtype)
        else:
            shape = [1] * self.pick([1, 2, 2, 3])
            for _ in range(math.prod(x.shape).bit_length() - 1):
                shape[self.chance.randrange(len(shape))] *= 2
            self.let(f"tl.reshape({x}, {tuple(shape)})", shape, x.dtype)

    def rearrange(self):
        x = self.tile()
        axis, kind = (
            self.chance.randrange(len(x.shape)),
            self.pick(["flip", "sort", "gather", "gather", "histogram"]),
        )
        if kind == "flip" and x.shape[axis] > 1:
            self.let(f"tl.flip({x}, {axis})", *x[1:])
        elif kind == "sort" and 1 < x.shape[-1] <= 64 and math.prod(x.shape) <= 1024:
            self.let(f"tl.sort({x}, descending={self.odds(0.5)})", *x[1:])
        elif kind == "histogram":
            bins, size = self.pick([2, 4, 64, 512]), math.prod(x.shape)
            values = f"tl.reshape({self.cast(x, 'int32')}, ({size},)) & {bins - 1}"
            mask = f", mask=tl.arange(0, {size}) < n" * self.odds(0.4)
            self.let(f"tl.histogram({values}, {bins}{mask})", (bins,), "int32")
        else:
            shape = (*x.shape[:axis], self.pick([x.shape[axis], *self.extents]), *x.shape[axis + 1 :])
            indices = f"{self.operand(shape, 'int32', whole=True)} * 3 & {x.shape[axis] - 1}"
            self.let(f"tl.gather({x}, {indices}, {axis})", shape, x.dtype)

    # Control flow.

    def for_header(self):
        self.counters.append(counter := self.name())
        bounds = self.pick(BOUNDS if self.case.sanitize or self.odds(0.9) else EXTREME_BOUNDS)
        hint = self.pick(["", "", "", "num_stages=3", "num_stages=3", "loop_unroll_factor=2"])
        return f"for {counter} in {f'tl.range({bounds}, {hint})' if hint else f'range({bounds})'}:"

    def nested(self, header, carried, first=None, least=1):
        known, counters = len(self.variables), len(self.counters) - header.startswith(("for", "while"))
        self.emit(header)
        self.depth += 1
        if first:
            first()
        for _ in range(self.chance.randint(least, least + 2) if least or self.odds(0.3) else 0):
            self.statement()
        for each in carried:
            self.emit(
                f"{each} = {self.pick([f'{each} + ', f'{each} - ', ''])}{self.operand(*each[1:], whole=True)}"
            )
        self.emit("pass")
        self.depth -= 1
        del self.variables[known:], self.counters[counters:]

    def carried(self):
        chosen = [self.tile(), *self.chance.sample(self.variables, self.pick([0, 0, 1]))]
        return [
            self.let(
                f"{each} + 0" if self.odds(0.6) else f"tl.full({each.shape}, 1, tl.{each.dtype})", *each[1:]
            )
            for each in chosen
        ]

    def loop(self):
        carried = self.carried()
        if self.odds(0.8):
            self.nested(self.for_header(), carried)
        else:
            self.emit(f"{(counter := self.name())} = tl.program_id(0) % 3")
            self.counters.append(counter)
            test, step = self.pick([("!= 3", 1), ("< 3", 1), ("< 5", 2)])  # only the first stays a `while`
            self.nested(f"while {counter} {test}:", carried, lambda: self.emit(f"{counter} += {step}"))

    def running_reduction(self):
        shape, dtype, kind = self.shape(), self.pick(COMMON), self.pick(["sum", "sum", "max", "min"])
        left = _without(shape, axis := self.chance.randrange(len(shape)))
        start = self.operand(left, dtype, whole=True) if self.odds(0.5) else f"tl.full({left}, 0, tl.{dtype})"
        self.emit(f"{(total := Variable(self.name(), left, dtype))} = {start}")

        def body():
            part = f"tl.{kind}({self.operand(shape, dtype, whole=True)}, {axis}).to(tl.{dtype})"
            if kind == "sum":
                self.emit(f"{total} = {total}{self.pick(['', f' * {self.operand(left, dtype)}'])} + {part}")
            else:
                self.emit(f"{total} = tl.{kind}imum({total}, {part}).to(tl.{dtype})")

        self.nested(self.for_header(), [], body, least=0)
        self.variables.append(total)

    def branch(self):
        carried = self.carried()
        self.nested(f"if {self.condition(())}:", carried)
        if self.odds(0.5):
            self.nested("else:", carried)


def _uses(text, variable):
    return sum(word == variable.name for word in re.findall(r"\w+", text))


def _size(dtype):
    return getattr(model, dtype).itemsize


def _without(shape, axis, keep=False):
    return (*shape[:axis], *[1] * keep, *shape[axis + 1 :])
