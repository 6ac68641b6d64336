"""Kernels that are only integer arithmetic, on values that fill their types.

LLVM and ptxas each know hundreds of patterns of two or three instructions, and get a few wrong. Whole
kernels meet those too seldom, and with numbers too small to show a lost sign or carry.
"""

import random

import numpy as np

from .cases import FLOATS, INTEGERS, Case, edge_values

TYPES = (*INTEGERS, "uint64", "int32", "int32", "int16")
EXPRESSIONS = 16  # in one kernel


def generate(seed, target):
    chance = random.Random(seed)
    case = Case(scalars={"n": 7}, target=target, options={"num_warps": 1}, verify=seed % 5 == 0)
    writer = _Expressions(chance, length=chance.choice([64, 64, 128, 256]))
    for place in range(EXPRESSIONS):
        writer.store(place)
    case.body = "\n".join(writer.lines) + "\n"
    return case


class _Expressions:
    def __init__(self, chance, length):
        self.chance, self.pick, self.length = chance, chance.choice, length
        self.lines = [f"at = tl.arange(0, {length})"]

    def store(self, place):
        """Each expression has only a few kinds of step, so that chains of one kind are common."""
        kinds = [self.negation, self.addition, self.product, self.bits, self.shift, self.extremum]
        kinds += [self.cast, self.choice, self.quotient, self.through_floats, self.reduction, self.loop]
        kinds += [self.logic, self.moved_bytes, self.short_products, self.carry]
        kinds += [self.narrow_product, self.narrow_quotient]
        self.kinds, self.made = self.chance.sample(kinds, self.pick([2, 3, 3, 4])), []
        value = self.value(dtype := self.pick(TYPES), depth=self.pick([2, 3, 3, 4]))
        self.lines.append(f"tl.store(y_{dtype} + {place * self.length} + at, {value})")

    def odds(self, probability):
        return self.chance.random() < probability

    def let(self, text):
        """Under a name, what the analyses claim of it gets checked."""
        self.lines.append(f"{(name := f'v{len(self.lines)}')} = {text}")
        return name

    def value(self, dtype, depth):
        earlier = [name for name, its_type in self.made if its_type == dtype]
        if earlier and self.odds(0.15):
            return self.pick(earlier)
        name = self.let(self.pick(self.kinds)(dtype, depth - 1) if depth > 0 else self.leaf(dtype))
        self.made.append((name, dtype))
        return name

    def leaf(self, dtype):
        """Most are tiles. Scalars take other instructions, and of positions the compiler knows much."""
        start = f"w_{dtype} + {16 * self.chance.randrange(1000)}"
        return self.pick([f"tl.load({start} + at)"] * 8 + [f"tl.load({start})", f"at.to(tl.{dtype})"])

    def pair(self, dtype, depth):
        first = self.value(dtype, depth)
        if self.odds(0.35):
            second = f"tl.full((), {self.pick(edge_values(dtype))}, tl.{dtype})"
        else:
            second = self.value(dtype, self.chance.randint(0, depth))
        return self.chance.sample([first, second], 2)

    # Each of these gives the text of one step.

    def negation(self, dtype, depth):
        return self.pick(["-{}", "-{}", "~{}", "tl.abs({})"]).format(self.value(dtype, depth))

    def addition(self, dtype, depth):
        return self.pick([" + ", " - "]).join(self.pair(dtype, depth))

    def product(self, dtype, depth):
        forms = ["{} * {}"] * 3 + ["tl.umulhi({}, {})"] * dtype.endswith("32")
        return self.pick(forms).format(*self.pair(dtype, depth))

    def bits(self, dtype, depth):
        return self.pick([" & ", " & ", " | ", " ^ "]).join(self.pair(dtype, depth))

    def logic(self, dtype, depth):
        """Any function of three values is one instruction, on gfx950 and Hopper."""
        terms = [*self.pair(dtype, depth // 2), self.value(dtype, 0)]
        for _ in range(self.chance.randint(2, 6)):
            terms.append(
                self.let(f"{self.pick(['', '', '~'])}{terms[-1]} {self.pick('&|^')} {self.pick(terms[:-1])}")
            )
        return terms[-1]

    def moved_bytes(self, dtype, depth):
        """As a byte permutation does. The pieces may overlap, or be the sign of a narrower number."""
        sources = [
            self.narrow(each, dtype) if self.odds(0.3) else each for each in self.pair(dtype, depth // 2)
        ]
        places, pieces = range(0, np.iinfo(dtype).bits, 8), []
        for place in self.chance.sample(places, min(len(places), self.pick([2, 3, 4, 4, 4]))):
            short = self.pick(["uint8"] * 5 + ["int8", "uint16", "int16", dtype])
            piece = f"({self.pick(sources)} >> {self.pick(places)}).to(tl.{short})"
            pieces.append(f"({piece}.to(tl.{dtype}) << {place})")
        return self.pick([" | ", " | ", " + ", " ^ "]).join(pieces)

    def short_products(self, dtype, depth):
        """As the instructions for dot products of bytes and of shorts do."""
        bits, words = self.pick([8, 8, 16]), self.pair("int32", depth // 2)
        factors = [(self.pick(words), self.pick(["int", "uint"]) + str(bits)) for _ in range(2)]
        terms = []
        for place in self.chance.sample(range(0, 32, bits), self.chance.randint(1, 32 // bits)):
            shifts = [self.pick([place] * 5 + [0, 32 - bits]) for _ in factors]
            x, y = (
                f"({word} >> {by}).to(tl.{short}).to(tl.{dtype})"
                for (word, short), by in zip(factors, shifts, strict=True)
            )
            terms.append(self.let(f"{x} * {y}"))
        terms.append(self.pick([self.value(dtype, 0), f"({terms[0]} & 1)", f"({x} & {y})", x]))
        return " + ".join(self.chance.sample(terms, len(terms)))

    def narrow(self, value, dtype):
        """A number that is known to have few bits, for which there are quicker products and quotients."""
        bits = np.iinfo(dtype).bits
        spare = bits - min(bits, self.pick([8, 16, 22, 23, 24, 24, 25, 32]))
        return self.let(
            self.pick(
                [
                    f"{value} >> {spare}",
                    f"{value} << {spare} >> {spare}",
                    f"{value} & {np.iinfo(dtype).max >> spare}",
                ]
            )
        )

    def narrow_product(self, dtype, depth):
        product = self.let(" * ".join(self.narrow(each, dtype) for each in self.pair(dtype, depth)))
        joined = f"({product} << {np.iinfo(dtype).bits // 2} | 127)"
        return f"{product} + {self.pick([joined, self.value(dtype, 0)])}"

    def narrow_quotient(self, dtype, depth):
        x, y = (self.narrow(each, dtype) for each in self.pair(dtype, depth))
        return f"{x} {self.pick(['//', '%'])} ({self.pick([x, y, y])} >> 2 << 2 | 2)"

    def carry(self, dtype, depth):
        """As a sum of numbers of several words does."""
        (x, y), sign = self.pair(dtype, depth // 2), self.pick("+-")
        total = self.let(f"{x} {sign} {y}")
        carried = self.let(f"{total} {sign} ({' < '.join(self.pair(dtype, 0))}).to(tl.{dtype})")
        return f"{self.value(dtype, 0)} {sign} ({carried} < {self.pick([total, x])}).to(tl.{dtype})"

    def shift(self, dtype, depth):
        bits = np.iinfo(dtype).bits
        amount = self.pick([1, 8 % bits, bits // 2, bits - 8, bits - 1, self.chance.randrange(bits), None])
        amount = f"({self.value(dtype, 0)} & {bits - 1})" if amount is None else amount
        return f"{self.value(dtype, depth)} {self.pick(['<<', '>>'])} {amount}"

    def extremum(self, dtype, depth):
        return "tl.{}imum({}, {}).to(tl.{})".format(
            self.pick(["min", "max"]), *self.pair(dtype, depth), dtype
        )

    def cast(self, dtype, depth):
        return f"{self.value(self.pick(TYPES), depth)}.to(tl.{dtype})"

    def choice(self, dtype, depth):
        compared = self.pair(its_type := self.pick([dtype, dtype, self.pick(TYPES)]), depth)
        test = self.pick([" < ", " <= ", " > ", " >= ", " == ", " != "]).join(compared)
        if self.odds(0.25):
            other = self.pick([" < ", " >= ", " != "]).join(self.pair(self.pick(TYPES), 0))
            test = f"({test}) {self.pick('&|^')} {self.pick(['', '~'])}({other})"
        if self.odds(0.3):
            return f"({test}).to(tl.{dtype})"
        same = its_type == dtype and self.odds(0.4)
        return "tl.where({}, {}, {})".format(test, *(compared if same else self.pair(dtype, depth // 2)))

    def quotient(self, dtype, depth):
        divisor = self.pick([each for each in edge_values(dtype) if each not in (0, -1)])
        if self.odds(0.3):
            divisor = f"({self.value(dtype, depth)} >> 2 << 2 | 2)"
        return f"{self.value(dtype, depth)} {self.pick(['//', '%'])} {divisor}"

    def through_floats(self, dtype, depth):
        """Every type of float holds the sum of two signed bytes."""
        real = self.pick(FLOATS)
        x, y = (
            self.pick(["{}", "{}", "(-{})", "tl.abs({})"]).format(f"{each}.to(tl.int8).to(tl.{real})")
            for each in self.pair(dtype, depth)
        )
        forms = [
            f"({x} + {y})",
            f"({x} - {y})",
            f"({x} < {y})",
            f"tl.minimum({x}, {y})",
            f"tl.maximum({x}, {y})",
        ]
        return f"{self.pick(forms)}.to(tl.{self.pick(['int16', 'int32', 'int64'])}).to(tl.{dtype})"

    def reduction(self, dtype, depth):
        """Of short rows, so that the results differ."""
        width = self.pick([2, 4, 8])
        shape = self.length // width, width
        rows = f"tl.reshape({self.value(dtype, depth)} + (at * 0).to(tl.{dtype}), {shape})"
        kind = self.pick(["min", "max", "sum", "xor_sum", "argmin", "argmax"])
        result = self.let(f"tl.{kind}({rows}, 1, keep_dims=True).to(tl.{dtype})")
        return f"tl.reshape(tl.broadcast_to({result}, {shape}), ({self.length},))"

    def loop(self, dtype, depth):
        """LLVM rewrites its carried values, and ptxas unrolls it."""
        start, step = self.pair(dtype, depth)
        total = self.let(f"{start} + (at * 0).to(tl.{dtype})")
        forms = ["{} + {}", "{} - {}", "{1} - {0}", "{} * {}", "tl.minimum(-{}, {})", "tl.maximum({}, {})"]
        self.lines.append(f"for i{len(self.lines)} in range({self.pick([2, 3, 4, 5, 'n'])}):")
        self.lines.append(f"    {total} = ({self.pick(forms).format(total, step)}).to(tl.{dtype})")
        return total
