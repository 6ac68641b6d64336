"""Matmuls, attention and passes along a row as people write them, each with a few things changed.

Random statements seldom come near what the passes for these loops look for. Here most kernels are just inside
a pass's conditions, or just outside them.
"""

from .dots import DOTS, Dots
from .writer import FP8


class Products(Dots):
    def rarely(self, usual, *others):
        return self.pick(others) if self.odds(0.12) else usual

    def line(self, expression):
        self.emit(f"{(name := self.name())} = {expression}")
        return name

    def matrix(self, dtype, rows, columns, by_columns, place=None):
        """The pointers to a tile, and the distance between its rows and between its columns."""
        pitch = self.pick(["pitch", "pitch", "pitch", 144, 144, "(pitch - 16)", "one * pitch"])
        if place and self.odds(0.15):  # as in a grouped matmul
            loaded = f"tl.load(x_int32 + {place})"
            pitch = self.line(self.pick([f"({loaded} & 1) * 16 + 128", f"({loaded} + 4) * 16"]))
        down, across = (self.rarely(1, "one"), pitch) if by_columns else (pitch, self.rarely(1, "one", 2))
        base = f"x_{dtype}{self.rarely('', ' + 16', ' + m', ' + minus * 16')}"
        return f"{base} + {rows}[:, None] * {down} + {columns}[None, :] * {across}", down, across

    def edge(self, index, bound, axes):
        """An index as a load uses it, and the terms of the mask that keeps it within `bound`."""
        style = self.pick(["wraps", "wraps", "clamped", "masked", "masked", "free"])
        clamps = f"tl.minimum({index}, {bound} - 1)", f"tl.where({index} < {bound}, {index}, 0)"
        if style == "clamped":
            return self.pick(clamps), []
        if style == "wraps":
            return f"({index} % {bound})", []
        return index, [f"({index}{axes} {self.rarely('<', '<=', '>=', '!=')} {bound})"] * (style == "masked")

    def masked_load(self, pointers, terms, shape, dtype):
        mask = f", mask={' & '.join(terms)}, other={self.rarely(0, 3)}" if terms else ""
        return self.let(f"tl.load({pointers}{mask})", shape, dtype)

    def quantised(self, dtype):
        """The type in which an operand is stored, and what makes `dtype` of it."""
        if dtype not in ("float16", "bfloat16", "float32") or self.odds(0.7):
            return dtype, "{}"
        stored = self.pick(["int8", "int8", "float16", *FP8])
        scale = self.pick(["", "", " * 2", " * one", " - m % 2"])
        return stored, f"({{}}.to(tl.float32){scale}).to(tl.{dtype})"

    def paged(self, index, odds=0.3):
        """An index, or the place that a table gives it."""
        if not self.odds(odds):
            return index
        page = self.pick([1, 16])
        mask = self.pick(["", f", mask={index} < deep, other=1"])
        return self.line(f"(tl.load(x_int32 + {index} // {page}{mask}) + 4) * {page} + {index} % {page}")

    def steps(self, extent, bound):
        """A loop's header, and where along `bound` its iteration starts."""
        self.counters.append(counter := self.name())
        if self.odds(0.5):
            return f"for {counter} in range(({bound} + {extent - 1}) // {extent}):", f"{counter} * {extent}"
        bounds = self.rarely(f"0, {bound}, {extent}", f"16, {bound}, {extent}", f"{bound}, 0, -{extent}")
        return f"for {counter} in range({bounds}):", counter

    def finish(self, acc, place, row, columns="n"):
        """Store a result as block number `place` of a tall matrix."""
        height, width = acc.shape
        if self.odds(0.15):
            self.statement()
            acc = self.let(f"{acc} + {self.operand(acc.shape, acc.dtype)}", *acc[1:])
        start = self.reserve(self.case.programs * self.rounds * height * width)
        at = f"({place} * {height} + tl.arange(0, {height}))[:, None] * {width} + tl.arange(0, {width})"
        terms = [self.rarely(f"({row}[:, None] < tall)", f"({row}[:, None] <= tall)", "(m > 0)")]
        terms += [f"(tl.arange(0, {width})[None, :] < {columns})"] * self.odds(0.7)
        self.emit(f"tl.store(y_{acc.dtype} + {start} + {at}, {acc}, mask={' & '.join(terms)})")

    def whole_kernel(self):
        kinds = [self.matmul, self.attention, self.sweep, self.packed_matmul] * 2
        kinds += [self.recurrence, self.short_matmul, self.grouped_matmul]
        body, self.largest = self.pick(kinds), 32768
        self.rounds = self.pick([1, 1, 1, 2, 3])
        if self.rounds == 1:
            body(self.program)
            return
        self.counters.append(tile := self.name())  # a persistent kernel
        tiles = self.case.programs * self.rounds - 1
        header = f"for {tile} in range({self.program}, {tiles}, {self.case.programs}):"
        self.nested(header, [], lambda: body(tile), least=0)

    def matmul(self, place):
        m, n = self.pick(
            [(64, 16), (64, 64), (64, 64), (128, 32), (128, 64), (128, 128), (32, 32), (256, 128)]
        )
        k, types = self.pick([16, 32, 32, 64]), self.pick(DOTS[:7] * 2 + DOTS)
        row, depth = self.line(f"{place} * {m} + tl.arange(0, {m})"), self.line(f"tl.arange(0, {k})")
        rows, row_terms = self.edge(row, "tall", "[:, None]")
        columns, column_terms = self.edge(self.line(f"tl.arange(0, {n})"), "n", "[None, :]")
        stored = [self.quantised(types[0]) for _ in range(2)]
        left, _, left_step = self.matrix(stored[0][0], self.paged(rows), depth, self.odds(0.25), place)
        right, right_step, _ = self.matrix(stored[1][0], depth, columns, self.odds(0.4), place)
        left, right = self.line(left), self.line(right)
        acc = self.let(f"tl.full({(m, n)}, {self.rarely(0, 1)}, tl.{types[1]})", (m, n), types[1])
        (header, start), advances = self.steps(k, self.pick(["deep"] * 3 + [96])), self.odds(0.6)
        limit = self.pick([None, f"{depth}{{}} < deep - {start}", f"{start} + {depth}{{}} < deep"])

        def operand(pointers, step, terms, axes, shape, dtype, cast):
            at = pointers if advances else f"{pointers} + {start} * {step}"
            inside = [f"({limit.format(axes)})"] if limit and self.odds(0.95) else []
            loaded = self.masked_load(at, terms + inside, shape, dtype)
            if advances:
                self.emit(f"{pointers} += {k if self.odds(0.95) else 16} * {step}")
            return cast.format(loaded)

        def body():
            a = operand(left, left_step, row_terms, "[None, :]", (m, k), *stored[0])
            b = operand(right, right_step, column_terms, "[:, None]", (k, n), *stored[1])
            self.emit(f"{acc} = {self.product(a, b, acc, types)}")

        self.nested(header, [], body, least=0)
        self.finish(acc, place, row)

    def short_matmul(self, place):
        """Small tiles that both run along K, in a loop that may end anywhere in an unrolled round."""
        (m, n), k = self.pick([(64, 64), (64, 32), (32, 64)]), self.pick([64, 128])
        types = self.pick(DOTS[:7])
        row, depth = self.line(f"{place} * {m} + tl.arange(0, {m})"), self.line(f"tl.arange(0, {k})")
        acc = self.let(f"tl.full({(m, n)}, 0, tl.{types[1]})", (m, n), types[1])
        header, start = self.steps(k, self.pick(["deep", "(deep * 2)", "(deep * 3)"]))
        left = f"x_{types[0]} + {start} + {row}[:, None] * 144 + {depth}[None, :]"
        right = f"x_{types[0]} + {start} + tl.arange(0, {n})[None, :] * 160 + {depth}[:, None]"

        def body():
            a = self.masked_load(left, [f"({row}[:, None] < tall)"] * self.odds(0.4), (m, k), types[0])
            self.emit(f"{acc} = {self.product(a, f'tl.load({right})', acc, types)}")

        self.nested(header, [], body, least=0)
        self.finish(acc, place, row)

    def grouped_matmul(self, place):
        """Its sizes are loaded, so only the kernel can tell whether rows are whole vectors."""
        (m, n), k = self.pick([(64, 64), (128, 64), (128, 128), (64, 256)]), self.pick([32, 64, 128])
        if not self.can_describe((m, k)):
            return self.matmul(place)
        types, row = self.pick(DOTS[:7]), self.line(f"{place} * {m} + tl.arange(0, {m})")
        size = self.line(f"tl.load(x_int32 + {place}) * {self.pick([1, 4, 16])}")
        left, right = (
            self.line(f"tl.make_tensor_descriptor(x_{types[0]}, [{rows}, 80 + {size}], [144, 1], {block})")
            for rows, block in (("tall", [m, k]), ("n", [n, k]))
        )
        acc = self.let(f"tl.full({(m, n)}, 0, tl.{types[1]})", (m, n), types[1])
        header, start = self.steps(k, "deep")

        def body():
            a = self.let(f"{left}.load([{place} * {m}, {start}])", (m, k), types[0])
            b = f"tl.permute({right}.load([0, {start}]), (1, 0))"
            self.emit(f"{acc} = {self.product(a, b, acc, types)}")

        self.nested(header, [], body, least=0)
        return self.finish(acc, place, row, f"{n - 16} + {size}")

    def packed_matmul(self, place):
        """Weights that are packed along either axis, with zero points and scales that groups share."""
        m, n, k = self.pick([16, 16, 32, 64, 128]), self.pick([32, 64, 64, 128]), self.pick([32, 64])
        types = self.pick([("float16", "float32")] * 2 + [("bfloat16", "float32")])
        storage, bits = self.pick([("uint8", 4), ("uint8", 8), ("int8", 8), ("int8", 2), ("int32", 4)])
        count, wide = (32 if storage == "int32" else 8) // bits, self.pick(["float32", types[0]])
        row, depth = self.line(f"{place} * {m} + tl.arange(0, {m})"), self.line(f"tl.arange(0, {k})")
        first = self.rarely(f"{place} % 2 * {n}", "1", "minus * 16")
        columns, _ = self.edge(self.line(f"{first} + tl.arange(0, {n})"), self.pick(["n", 256]), "[None, :]")
        acc = self.let(f"tl.full({(m, n)}, 0, tl.float32)", (m, n), "float32")
        header, start = self.steps(k, "deep")

        def body():
            down, across = f"({start} + {depth})[:, None]", f"{columns}[None, :]"

            def shared(dtype):
                groups = (self.pick([1, 2, 16, 32, 128, "pitch"]) for _ in range(2))
                return f"tl.load(x_{dtype} + {down} // {next(groups)} + {across} // {next(groups)} * 48)"

            terms = [f"({down} < deep)"] * self.odds(0.4)
            packed, other = self.rarely((down, across), (across, down))
            pointers = f"x_{storage} + {packed} // {count} + {other} * 144"
            b = self.masked_load(pointers, terms, (k, n), storage).name
            if count > 1:
                b = f"({b} >> ({packed} % {count} * {bits} & 31) & {(1 << bits) - 1})"
            if self.odds(0.2):
                b = f"({b}.to(tl.int32) - ({shared('uint8')}.to(tl.int32) & {self.pick([3, 15, 127, 255])}))"
            zero = self.pick(["", " - 8", " - 128", f" - {shared('uint8')}.to(tl.{wide})"])
            scale = self.pick(["", f" * {shared(types[0])}.to(tl.{wide})", " * 2"])
            b = self.let(f"(({b}.to(tl.{wide}){zero}){scale}).to(tl.{types[0]})", (k, n), types[0])
            pointers = self.matrix(types[0], row, f"({start} + {depth})", False)[0]
            self.emit(
                f"{acc} = {self.product(self.masked_load(pointers, [], (m, k), types[0]), b, acc, types)}"
            )

        self.nested(header, [], body, least=0)
        self.finish(acc, place, row)

    def attention(self, place):
        """Signs stand in for the exponentials, which would be rounded."""
        m, n, d = self.pick([64, 128]), self.pick([32, 64, 64, 128]), self.pick([32, 64, 128, 128])
        types = self.pick([("float16", "float32"), ("bfloat16", "float32")])
        row, feature = self.line(f"{place} * {m} + tl.arange(0, {m})"), self.line(f"tl.arange(0, {d})")
        rows, terms = self.edge(row, "tall", "[:, None]")
        query = self.masked_load(self.matrix(types[0], rows, feature, False)[0], terms, (m, d), types[0])
        acc = self.let(f"tl.full({(m, d)}, 0, tl.float32)", (m, d), "float32")
        peak = self.let(f"tl.full({(m,)}, -99, tl.float32)", (m,), "float32")
        described = self.can_describe((n, d)) and self.odds(0.3)
        is_served, is_normalised = self.odds(0.4), self.odds(0.2)

        def fetch(start, key, bound):
            if described:
                descriptor = self.descriptor(f"x_{types[0]}", 0, ("tall", d), 144, (n, d))
                if self.odds(0.4):  # no launch can tell whether its rows are whole vectors
                    number = f"tl.load(x_int32 + {self.pick(['m', 'n'])}) * {self.pick([1, 8])}"
                    tensor = f"[tall, {d + 32} + {number}], [144, 1], {[n, d]}"
                    descriptor = f"tl.make_tensor_descriptor(x_{types[0]}, {tensor})"
                return self.let(f"{descriptor}.load([{start}, 0])", (n, d), types[0])
            terms = [f"({key}[:, None] {self.rarely('<', '<=', '>=')} {bound})"] * self.odds(0.5)
            dtype, cast = self.quantised(types[0]) if is_served else (types[0], "{}")
            places = self.paged(key, 0.7) if is_served else key
            pointers = self.matrix(dtype, places, feature, self.rarely(False, True))[0]
            return cast.format(self.masked_load(pointers, terms, (n, d), dtype))

        def body(start, bound):
            key = self.line(f"{start} + tl.arange(0, {n})")
            keys = f"tl.permute({fetch(start, key, bound)}, (1, 0))"
            score = self.product(query, keys, f"tl.full({(m, n)}, 0, tl.float32)", types)
            if self.odds(0.4):
                last = f"{row}[:, None]{self.pick(['', ' + n', ' + tl.load(x_int32) * 16', ' + huge'])}"
                mask = f"({last} {self.rarely('>=', '>', '<')} {key}[None, :])"
                mask += f" & ({key}[None, :] < {bound})" * self.odds(0.5)
                score = f"tl.where({mask}, {score}, -200)"
            score = self.let(score, (m, n), "float32")
            higher = self.let(f"tl.maximum({peak}, tl.max({score}, 1))", (m,), "float32")
            weights = self.let(f"{score} - {higher}[:, None] * {self.pick([0, 1])}", (m, n), "float32")
            signs = f"tl.where({higher} > {peak}, -1, tl.full({(m,)}, 1, tl.float32))"
            scaled = self.rarely(f"{acc} * {signs}[:, None]", acc, f"{acc} + {higher}[:, None]")
            values = fetch(start, key, bound)
            self.emit(f"{acc} = {self.product(self.small(weights, types[0]), values, scaled, types)}")
            if is_normalised:
                self.emit(f"{acc} = {acc} * {signs}[:, None]")
            self.emit(f"{peak} = {higher}")

        for _ in range(self.pick([1, 1, 2])):
            bound = self.pick(["deep", "deep", f"({place} % 3 * {m})", "(tl.load(x_int32 + m) * 50)"])
            header, start = self.steps(n, bound)
            if is_served and "//" in header and self.odds(0.7):  # a segment, whose start may be negative
                header = header.replace("range((", "range(tl.load(x_int32 + n) % 3, (")
            self.nested(header, [], lambda start=start, bound=bound: body(start, bound), least=0)
        self.finish(self.let(f"{acc} + {peak}[:, None]", *acc[1:]), place, row)

    def recurrence(self, place):
        """A state that each step reduces along one axis, and updates from loaded vectors."""
        shape = self.pick([(128, 8), (8, 128), (64, 64), (32, 16), (16, 256), (128, 32)])
        axis, dtype = self.pick([0, 1]), self.pick(["float16", "bfloat16", "float32"])
        along, across = ("[:, None]", "[None, :]")[:: 1 - 2 * axis]
        row = self.line(f"{place} * {shape[0]} + tl.arange(0, {shape[0]})")
        state = self.let(self.operand(shape, "float32", whole=True), shape, "float32")
        if self.odds(0.4):
            self.dot()
            self.store(self.variables[-1])
        elif self.odds(0.6):
            self.case.options["num_warps"] = 1
        header, start = self.steps(self.pick([16, 32]), "deep")

        def vector(length):
            at = f"{start} + tl.arange(0, {length})"
            loaded = self.masked_load(
                f"x_{dtype} + {at}", [f"({at} < deep)"] * self.odds(0.3), (length,), dtype
            )
            return self.line(f"{loaded}.to(tl.float32){self.pick(['', ' * 2'])}")

        def body():
            key, reduce = vector(shape[axis]), self.pick(["sum", "sum", "max"])
            read = f"tl.{reduce}(({state}.to(tl.int32) % 5).to(tl.float32) * {key}{along}, {axis})"
            change = self.line(f"{vector(shape[1 - axis])} - ({read}.to(tl.int32) % 3).to(tl.float32)")
            self.emit(f"{state} += {key}{along} * {change}{across}")

        self.nested(header, [], body, least=0)
        self.finish(state, place, row)

    def sweep(self, place):
        """A loop without dots: it reads tiles along a row, sums them up, and may write as it goes."""
        shape = self.pick([(1, 64), (1, 1024), (2, 2048), (32, 32), (8, 256)])
        (height, width), step = shape, self.pick([16, 32, 64])
        row, column = self.line(f"{place} * {height} + tl.arange(0, {height})"), f"tl.arange(0, {width})"
        acc = self.let(f"tl.full({shape}, 0, tl.float32)", shape, "float32")
        header, start = self.steps(step, "deep")
        size, write = height * width, self.pick(["", "", "store", "in place", "atomic"])
        first = self.reserve(self.case.programs * self.rounds * size * 2)
        tile = f"tl.arange(0, {height})[:, None] * {width} + {column}[None, :]"
        own = self.line(f"y_float32 + {first} + {place} * {2 * size} + {tile}")
        if write:
            self.emit(f"tl.store({own}, {acc})\ntl.store({own} + {size}, {acc})")

        def body():
            for _ in range(self.pick([1, 2, 3])):
                dtype = self.pick(["float16", "bfloat16", "float32", "int8", "int64"])
                at = self.line(f"{start} + {column}")
                terms = [f"({at}[None, :] < deep * 3)"] * self.odds(0.6)
                pointers = self.matrix(dtype, self.paged(self.line(f"{row} + {start}")), at, False)[0]
                loaded = f"{self.masked_load(pointers, terms, shape, dtype)}.to(tl.float32)"
                scalar = f"tl.load(x_float16 + {start})"
                self.emit(f"{acc} += {self.pick([loaded, f'{loaded} * {scalar}', f'tl.max({loaded})'])}")
            target = f"{own} + {start} // {step} % 2 * {size}"
            if write == "in place":
                self.emit(f"{acc} += tl.load({target}) % 3")
            if write:
                self.emit(f"tl.{'atomic_add' if write == 'atomic' else 'store'}({target}, {acc})")

        self.nested(header, [], body, least=0)
        self.finish(acc, place, row)
