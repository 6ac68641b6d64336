"""The statements that write to memory."""

import math

from .cases import INTEGERS
from .writer import COMMON, NUMBERS, Writer

ATOMIC_TYPES = ["int32", "int32", "uint32", "int64", "float16", "float32", "float32", "float64"]


class Writes(Writer):
    def store(self, variable):
        dtype = variable.dtype if self.odds(0.7) else self.pick(COMMON)
        value = self.pick([self.cast(variable, dtype), f"{variable}.to(tl.{dtype})"])
        if self.can_describe(variable.shape) and self.odds(0.2):
            self.store_described(value, variable.shape, dtype)
            return
        start, at = self.region(variable.shape)
        mask = self.mask(variable.shape) if self.odds(0.4) else ""
        self.emit(f"tl.store(y_{dtype} + {start} + {at}, {value}{mask})")

    def store_described(self, value, block, dtype):
        """Each program has rows of its own, and the tensor may end inside the last block."""
        place, blocks = self.program, self.case.programs
        for counter in self.counters:
            place, blocks = f"({place} * 8 + ({counter} & 7))", 8 * blocks
        rows, stride = blocks * block[0], block[1] + self.pick([0, 16])
        shape = max(1, rows - self.pick([0, 1, 5])), block[1] - self.pick([0, 0, 3, 8])
        descriptor = self.descriptor(f"y_{dtype}", self.reserve(rows * stride), shape, stride, block)
        self.emit(f"{descriptor}.store([{place} * {block[0]}, 0], {value})")

    def round_trip(self):
        """Out to memory, and back through another pointer in another shape."""
        x = self.tile()
        start, at = self.region(x.shape)
        self.emit(f"tl.store(y_{x.dtype} + {start} + {at}, {x})\ntl.debug_barrier()")
        size = math.prod(x.shape)
        self.let(f"tl.load(z_{x.dtype} + {start} + tl.arange(0, {size}))", (size,), x.dtype)

    def update(self):
        """Loads and stores through one tile of pointers, which need no barrier between them."""
        x = self.tile()
        self.emit(f"{(pointers := self.name())} = y_{x.dtype} + {' + '.join(self.region(x.shape))}")
        if self.odds(0.7):
            self.emit(f"tl.store({pointers}, {x})")
        self.let(f"tl.load({pointers})", x.shape, x.dtype)
        self.statement()
        self.emit(f"tl.store({pointers}, {self.operand(x.shape, x.dtype, whole=True)})")

    def exchange(self):
        """The old values are first needed after they are overwritten, which tempts a scheduler."""
        shape, dtype = self.shape(), self.pick(NUMBERS)
        new = self.operand(shape if self.odds(0.5) else (), dtype, whole=True)
        self.emit(f"{(pointers := self.name())} = y_{dtype} + {' + '.join(self.region(shape))}")
        old = self.let(f"tl.load({pointers}{self.mask(shape, other=True)})", shape, dtype)
        self.emit(f"tl.store({pointers}, {new})")
        wide = self.pick(COMMON)
        self.store(self.let(f"{old}.to(tl.{wide})", shape, wide))

    def atomic(self):
        x = self.pick(self.variables or [self.load()])
        dtype, wants_old = self.pick(ATOMIC_TYPES), self.odds(0.4)
        kinds = ["add"] + ["max", "min"] * (dtype != "float16")
        if dtype in INTEGERS:
            kinds += ["and", "or", "xor"] + ["xchg", "cas"] * 2 * wants_old
        kind, value, sem = self.pick(kinds), self.small(x, dtype), self.pick(["", ', sem="relaxed"'])
        start, at = self.region(x.shape, shared=not wants_old)
        if wants_old:
            self.emit(f"tl.store(y_{dtype} + {start} + {at}, {self.operand(x.shape, dtype, whole=True)})")
            self.emit("tl.debug_barrier()")
            value = f"{self.operand(x.shape, dtype, whole=True)}, {value}" if kind == "cas" else value
            self.let(f"tl.atomic_{kind}(y_{dtype} + {start} + {at}, {value}{sem})", x.shape, dtype)
        else:
            at += self.pick(["", " // 4", " % 8"])
            self.emit(f"tl.atomic_{kind}(y_{dtype} + {start} + {at}, {value}{self.mask(x.shape)}{sem})")
