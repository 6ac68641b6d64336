"""Random kernels made of index arithmetic, with loops, branches and accesses, and launches for them."""

import random

from wavetile.ir import Block, Builder, Module, Value
from wavetile.ir.dialects import arith, llvm, scf, tt
from wavetile.ir.types import Pointer, Tile, i1, i8, i32, i64

SHAPE = (8, 8)
NUMBERS = (0, 1, 2, 3, 4, 7, 8, 16, 24, 32, 64, -1, -4, -16, 2**30, 2**31 - 4, 2**31 - 1, -(2**31))
COMMON = (arith.AddI,) * 5 + (arith.MulI,) * 3 + (arith.SubI, arith.DivSI, arith.RemSI)
RARE = (arith.DivUI, arith.RemUI, arith.AndI, arith.OrI, arith.XOrI, arith.ShLI, arith.ShRSI, arith.ShRUI)
RARE += (arith.MinSI, arith.MaxSI, arith.MinUI, arith.MaxUI)
PREDICATES = ("slt", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge", "eq", "ne")


class RandomKernel:
    def __init__(self, seed, loops=True):
        self.random, self.loops, self.code = random.Random(seed), loops, Builder()
        self.factors = [self.random.choice((1, 1, 4, 16)) for _ in range(5)]
        args = [Value(Pointer(i32)), Value(Pointer(i32)), Value(i32), Value(i32), Value(i32)]
        self.factors[:2] = 16, 4
        self.sources, self.target = args[:1], args[1]
        self.pool = [*args[2:], self.code(tt.ProgramId(0))]
        self.pool += [self.code(tt.MakeRange(start, start + 8)) for start in (0, self.pick(0, 4, 3))]
        self.statements(self.random.randint(4, 14), 2)
        self.store()
        self.code.add(tt.Return([]))
        attrs = [{"tt.divisibility": factor} for factor in self.factors]
        self.function = tt.Func("random", Block(args, self.code.ops), attrs)
        self.module = Module(Block((), [self.function]))

    def pick(self, *choices):
        return self.random.choice(choices)

    def launch(self):
        """Arguments, and the number of programs. Half the launches are tame, and half try the limits."""
        is_tame = self.random.random() < 0.5
        numbers = [self.random.randint(1, 40) if is_tame else self.pick(*NUMBERS, 5, -37) for _ in range(3)]
        scaled = [
            n * f if abs(n) < 100 else n // f * f for n, f in zip(numbers, self.factors[2:], strict=True)
        ]
        return [2**40 + 16 * self.pick(0, 1), 2**41 + 4 * self.pick(0, 1, 2, 4), *scaled], self.pick(1, 2, 3)

    def recent(self, values):
        return values[-1 - int(len(values) * self.random.random() ** 2)]

    def integer(self, shape, element=i32):
        """Something from the pool, or a constant, at this shape and width."""
        fitting = [v for v in self.pool if v.type.rank <= len(shape)]
        value = self.recent(fitting)
        if self.random.random() < 0.3:
            value = self.code.constant(self.pick(*NUMBERS[:11], *NUMBERS), i32)
        elif shape and self.random.random() < 0.35:
            value = self.run()
        if value.type.scalar is not element:
            cast = self.pick(arith.ExtSI, arith.ExtSI, arith.ExtUI)
            cast = cast if value.type.scalar.bits < element.bits else arith.TruncI
            value = self.code(cast(value, type=value.type.with_element(element)))
        return self.stretched(value, shape)

    def run(self):
        """Eight integers that count up, often from a multiple of 4 or 8. Facts are mostly about these."""
        start = self.code(arith.MulI(self.integer(()), self.code.constant(self.pick(1, 4, 8, -8), i32)))
        return self.code(arith.AddI(self.stretched(start, SHAPE[:1]), self.code(tt.MakeRange(0, 8))))

    def stretched(self, value, shape):
        if value.type.shape == shape:
            return value
        if not value.type.shape:
            return self.code(tt.Splat(value, type=Tile(shape, value.type)))
        value = self.code(tt.ExpandDims(value, self.pick(0, 1)))
        return self.code(tt.Broadcast(value, type=Tile(shape, value.type.scalar)))

    def shape(self):
        return self.pick((), SHAPE[:1], SHAPE[:1], SHAPE)

    def condition(self, shape):
        element = self.pick(i32, i32, i32, i64)
        a, b = (
            self.integer(shape, element),
            self.stretched(self.integer(self.pick((), (), shape), element), shape),
        )
        return self.code(arith.CmpI(self.pick(*PREDICATES), *self.pick((a, b), (a, b), (b, a))))

    def pointer(self, shape, base):
        for _ in range(self.pick(1, 2)):
            reach = self.pick(
                *(s for s in ((), SHAPE[:1], shape, shape) if base.type.rank <= len(s) <= len(shape))
            )
            base = self.code(
                tt.AddPtr(self.stretched(base, reach), self.integer(reach, self.pick(i32, i32, i64)))
            )
        return self.stretched(base, shape)

    def mask(self, shape):
        return self.condition(shape) if self.random.random() < 0.5 else None

    def store(self):
        shape = self.shape()
        self.code.add(tt.Store(self.pointer(shape, self.target), self.integer(shape), self.mask(shape)))

    def statements(self, count, depth):
        simple = (self.arithmetic,) * 10 + (self.select, self.rearrange, self.load, self.store, self.assume)
        for _ in range(count):
            if depth and self.random.random() < 0.2:
                self.pick(self.branch, *((self.loop, self.loop, self.wait) if self.loops else ()))(depth - 1)
            else:
                self.pick(*simple)()

    def arithmetic(self):
        shape, element = self.shape(), self.pick(*[i32] * 8, i64, i8)
        kind, a = self.pick(*COMMON, *COMMON, *RARE), self.integer(shape, element)
        b = self.stretched(self.integer(self.pick((), shape), element), shape)
        if kind.name[6:8] == "sh" or (kind.name[6:9] in ("div", "rem") and self.random.random() < 0.7):
            b = self.code.constant(
                self.pick(0, 1, 2, 4) if "sh" in kind.name else self.pick(2, 4, 12, -8), a.type
            )
        self.pool.append(self.code(kind(a, b)))

    def select(self):
        shape = self.shape()
        self.pool.append(
            self.code(arith.Select(self.condition(self.pick((), shape)), *map(self.integer, [shape] * 2)))
        )

    def rearrange(self):
        tile = self.integer(SHAPE)
        if self.random.random() < 0.5:
            self.pool.append(self.code(tt.Trans(tile, (1, 0))))
        else:
            between = self.code(
                tt.Reshape(tile, type=Tile(self.pick((64,), (2, 32), (16, 4), (8, 1, 8)), i32))
            )
            self.pool.append(self.code(tt.Reshape(between, type=tile.type)))

    def load(self):
        base = self.recent(self.sources)
        shape = max(self.shape(), base.type.shape, key=len)
        self.sources.append(self.pointer(shape, base))
        mask = self.mask(shape)
        self.pool.append(self.code(tt.Load(self.sources[-1], mask, mask and self.integer(shape))))

    def assume(self):
        if self.random.random() < 0.3:
            self.code.add(llvm.Assume(self.condition(())))

    def region(self, args, like, depth):
        """A block that yields values of the types of `like`, often by adding to them."""
        block, outer = Block(args), (list(self.pool), list(self.sources))
        with self.code.inside(block):
            for arg in args:
                (self.sources if isinstance(arg.type.scalar, Pointer) else self.pool).append(arg)
            self.statements(self.random.randint(1, 5), depth)
            self.code.add(scf.Yield([self.advanced(value) for value in like]))
        self.pool, self.sources = outer
        return block

    def advanced(self, value):
        shape, is_pointer = value.type.shape, isinstance(value.type.scalar, Pointer)
        if self.random.random() < 0.3:
            return self.recent([value, *(v for v in self.pool + self.sources if v.type is value.type)])
        amount = self.integer(self.pick((), (), (), shape), i32 if is_pointer else value.type.scalar)
        return self.code((tt.AddPtr if is_pointer else arith.AddI)(value, self.stretched(amount, shape)))

    def carried(self):
        base = self.recent(self.sources)
        pointer = self.pointer(max(self.shape(), base.type.shape, key=len), base)
        return [pointer, *(self.integer(self.shape()) for _ in range(self.pick(1, 2)))]

    def keep(self, op):
        self.sources.append(self.code.add(op).results[0])
        self.pool += op.results[1:]

    def branch(self, depth):
        condition, like = self.condition(()), self.carried()
        self.keep(scf.If(condition, self.region([], like, depth), self.region([], like, depth)))

    def loop(self, depth):
        step, inits = self.pick(1, 2, 3, 4), self.carried()
        lower = self.pick(
            self.code.constant(0, i32), self.code(arith.RemSI(self.integer(()), self.code.constant(4, i32)))
        )
        upper = self.code(arith.MinSI(self.integer(()), self.code.constant(3 * step, i32)))
        args = [Value(init.type) for init in inits]
        attrs = {"tt.loop_unroll_factor": 2} if self.random.random() < 0.15 else {}
        body = self.region([Value(i32), *args], args, depth)
        self.keep(scf.For(lower, upper, self.code.constant(step, i32), inits, body, attrs=attrs))

    def wait(self, depth):
        inits = [*self.carried(), self.code.constant(0, i32)]
        before, args = Block(Value(init.type) for init in inits), [Value(init.type) for init in inits]
        with self.code.inside(before):
            goes_on = self.code(arith.CmpI("slt", before.args[-1], self.code.constant(3, i32), type=i1))
            self.code.add(scf.Condition(goes_on, list(before.args)))
        after = self.region(args, args[:-1], depth)
        end = after.ops.pop()
        with self.code.inside(after):
            self.code.add(
                scf.Yield([*end.values, self.code(arith.AddI(args[-1], self.code.constant(1, i32)))])
            )
        self.keep(scf.While(inits, before, after))
