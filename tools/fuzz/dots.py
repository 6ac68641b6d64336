"""The statements that multiply matrices."""

import math

from .writer import FP8, Writer

DOTS = [("float16", "float32")] * 4 + [("bfloat16", "float32"), ("float32", "float32"), ("int8", "int32")]
DOTS += [("float64", "float64"), ("float16", "float16")] + [(dtype, "float32") for dtype in FP8]
SCALED_FORMATS = {"e4m3": "float8e4nv", "e5m2": "float8e5", "e2m1": "uint8", "bf16": "bfloat16"}


class Dots(Writer):
    def dot_shape(self):
        while True:
            batch = (self.pick([1, 2, 4]),) * self.odds(0.1)
            m, n = (self.pick([16, 16, 32, 32, 64, 64, 128, 8, 2]) for _ in range(2))
            k = self.pick([16, 32, 32, 64])
            if self.largest > 8192:
                m, n = self.extents[:2]
            if math.prod(batch) * max(m * n, m * k, k * n) <= max(self.largest, 512):
                self.largest = max(self.largest, 512)
                return batch, m, n, k

    def factor(self, shape, dtype):
        if len(shape) == 2 and self.odds(0.3):
            return f"tl.permute({self.operand(shape[::-1], dtype, whole=True)}, (1, 0))"
        return self.operand(shape, dtype, whole=True)

    def product(self, a, b, acc, types):
        precision = f', input_precision="{self.pick(["ieee", "tf32"])}"' if types[0] == "float32" else ""
        return f"tl.dot({a}, {b}, {acc}{precision}, out_dtype=tl.{types[1]})"

    def dot(self):
        if self.odds(0.12):
            self.scaled_dot()
            return
        (batch, m, n, k), types = self.dot_shape(), self.pick(DOTS)
        earlier = [each for each in self.variables if len(each.shape) == 2 and 16 <= each.shape[1] <= 128]
        if earlier and self.odds(0.6):
            batch, (m, k) = (), earlier[-1].shape
            a = self.small(earlier[-1], types[0])
        else:
            a = self.factor((*batch, m, k), types[0])
        shape = (*batch, m, n)
        acc = (
            self.operand(shape, types[1], whole=True)
            if self.odds(0.4)
            else f"tl.full({shape}, 0, tl.{types[1]})"
        )
        self.let(self.product(a, self.factor((*batch, k, n), types[0]), acc, types), shape, types[1])

    def dot_in_place(self):
        """Accesses through the same pointers, of which dots pull some toward layouts of their own."""
        (batch, m, n, k), types = self.dot_shape(), self.pick(DOTS[: -len(FP8)])
        shape, dtype = (*batch, m, n), self.pick(types)
        self.emit(f"{(at := self.name())} = y_{dtype} + {' + '.join(self.region(shape))}")

        def load():
            loaded = self.let(f"tl.load({at})", shape, dtype)
            if n >= 16 and self.odds(0.5):
                multiply(self.cast(loaded, types[0]), n)

        def multiply(a, depth):
            b, zeros = self.factor((*batch, depth, n), types[0]), f"tl.full({shape}, 0, tl.{types[1]})"
            return self.let(self.product(a, b, zeros, types), shape, types[1])

        def store_product():
            result = multiply(self.factor((*batch, m, k), types[0]), k)
            value = self.pick([result, f"tl.abs({result})", f"({result} > 0)"])
            self.emit(f"tl.store({at}, {value}.to(tl.{dtype}))")

        def store_other():
            self.emit(f"tl.store({at}, {self.operand(shape, dtype, whole=True)})")

        for _ in range(self.pick([2, 2, 3])):
            self.pick([load, store_product, store_other])()

    def scaled_dot(self):
        (_, m, n, _), k = self.dot_shape(), self.pick([32, 64, 64, 128])
        formats = [self.pick(list(SCALED_FORMATS)), self.pick(["e4m3", "e5m2", "e2m1"])]
        a, b = self.scaled_factor(m, k, formats[0], False), self.scaled_factor(n, k, formats[1], True)
        self.let(f"tl.dot_scaled({a}, {b}, {self.operand((m, n), 'float32', whole=True)})", (m, n), "float32")

    def scaled_factor(self, rows, k, format, is_right):
        """An operand, its scale and its format. A scale of 2 or 4 makes e2m1's halves whole."""
        shape = (rows, k // 2 if format == "e2m1" else k)[:: -1 if is_right else 1]
        values = self.factor(shape, SCALED_FORMATS[format]) + " * 59" * (format == "e2m1")
        if format == "bf16" or (format != "e2m1" and self.odds(0.2)):
            return f'{values}, None, "{format}"'
        return f'{values}, {self.operand((rows, k // 32), "uint8", whole=True)} & 1 | 128, "{format}"'

    def stream(self, shape, dtype, k_axis):
        """Sets up an operand for a loop. Returns what loads it there, and the statement that moves it on."""
        name, depth = self.name(), shape[k_axis]
        if self.can_describe(shape) and self.odds(0.25):
            descriptor, corner = self.input_descriptor(shape, dtype), [self.pick([0, 16])] * 2
            corner[k_axis] = name
            self.emit(f"{name} = tl.program_id(0) * 16")
            load = f"{descriptor}.load([{corner[0]}, {corner[1]}])"
            return lambda: self.let(load, shape, dtype), f"{name} += {self.pick([depth, 16])}"
        if self.odds(0.12):
            name, steps = self.block_pointer(shape, dtype), [0] * len(shape)
            steps[k_axis] = depth
            return lambda: self.load_block(name, shape, dtype), f"{name} = {name}.advance({tuple(steps)})"
        self.emit(f"{name} = x_{dtype} + {self.offsets(shape, twisted=self.odds(0.3))[0]}")
        step = f"{name} += {self.pick([depth, depth, 64, 1, 'minus', 'n'])}"
        return lambda: self.let(f"tl.load({name}{self.mask(shape, other=True)})", shape, dtype), step

    def dot_loop(self):
        """The loop of a matmul, which is what gets pipelined."""
        (batch, m, n, k), types = self.dot_shape(), self.pick(DOTS)
        shapes = [(*batch, m, k), (*batch, k, n)]
        streams = [self.stream(shapes[0], types[0], -1), self.stream(shapes[1], types[0], -2)]
        acc = self.let(f"tl.full({(*batch, m, n)}, 0, tl.{types[1]})", (*batch, m, n), types[1])

        def body():
            a, b = (load() for load, _ in streams)
            self.emit(f"{acc} = {self.product(a, b, acc, types)}")
            for _, step in streams:
                self.emit(step)

        def chained():
            """As in attention: a result is reduced along its rows, and becomes the next A."""
            keys = self.load((*batch, k, k), types[0])
            zeros = f"tl.full({shapes[0]}, 0, tl.{types[1]})"
            score = self.let(self.product(query, keys, zeros, types), shapes[0], types[1])
            peak = self.let(
                f"tl.max({score}, {len(batch) + 1}, keep_dims=True).to(tl.{types[1]})",
                (*batch, m, 1),
                types[1],
            )
            weight = self.let(f"tl.where({self.condition(score.shape)}, {score} - {peak}, 1)", *score[1:])
            a, scaled = self.small(weight, types[0]), f"{acc} + {peak}"
            self.emit(f"{acc} = {self.product(a, self.load(shapes[1], types[0]), scaled, types)}")

        def recurrent():
            """As in linear attention: a state is both stored and multiplied, and gates are loaded."""
            state = self.let(self.small(acc, types[0]), acc.shape, types[0])
            self.store(state)
            keys, zeros = self.load((*batch, k, m), types[0]), f"tl.full({shapes[1]}, 0, tl.{types[1]})"
            terms = [self.load(shape, types[1]).name for shape in (shapes[1], (k, 1), ())]
            news = self.let(
                " + ".join([self.product(keys, state, zeros, types), *terms]), shapes[1], types[1]
            )
            self.store(news)
            self.emit(f"{acc} = {self.product(streams[0][0](), self.small(news, types[0]), acc, types)}")
            self.emit(streams[0][1])

        step = self.pick([body] * 3 + [chained] * 2 + [recurrent] * (m >= 16 and types[0] not in FP8))
        if step is chained:
            query = self.load(shapes[0], types[0])
        self.nested(self.for_header(), [], step, least=0)
