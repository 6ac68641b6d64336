"""Kernels whose programs, or steps, take up where the one before leaves off, so that they can run as one.

Each has a few things changed, most of which should keep it from being re-tiled. The card has one or two
units, so a small grid is enough.
"""

import random

from .cases import Case


def tiles(seed, target, crowded=False):
    chance = random.Random(seed)
    options = {"num_warps": chance.choice([1, 2, 4, 4, 4, 8]), "units": chance.choice([1, 1, 2])}
    case = Case(target=target, sanitize=chance.random() < 0.3, options=options, verify=seed % 3 == 0)
    kernel = _Kernel(chance, case)
    chance.choice([kernel.matmul] * 2 + [kernel.attention, kernel.stream, kernel.stream, kernel.small])()
    case.body = "".join(line + "\n" for line in kernel.lines)
    return case


class _Kernel:
    def __init__(self, chance, case):
        self.chance, self.pick, self.case, self.lines = chance, chance.choice, case, []
        case.scalars = {"pitch": self.pick([80, 80, 96, 72, 37]), "one": 1, "back": -16}

    def odds(self, probability):
        return self.chance.random() < probability

    def rarely(self, usual, *others):
        return self.pick(others) if self.odds(0.1) else usual

    def emit(self, *lines):
        self.lines += [line for line in lines if line]

    def grid(self, *counts):
        x, y, z = (*counts, 1, 1)[:3]
        self.case.programs, self.case.outer_axes = x * y * z, [y, z]

    def rectangle(self, height, width):
        """Defines `i` and `j`, and `h` for a third axis."""
        third, group = self.pick([1, 1, 2]), self.pick([1, 2, 3, 8])
        self.case.scalars |= {"height": height, "width": width}
        across = self.pick(["width", "width", width])
        match self.pick(["axes", "axes", "divided", "bands", "layers"]):
            case "axes":
                axes = self.chance.sample(range(3), 3)
                self.grid(*(dict(zip(axes, (height, width, third), strict=True))[n] for n in range(3)))
                self.emit(*(f"{name} = tl.program_id({n})" for name, n in zip("ijh", axes, strict=True)))
                return
            case "layers":
                down = self.pick(["height", "height", height])
                area = self.rarely(f"({down} * {across})", f"({down} * {across} + 1)")
                column = self.pick([f"p % {across}", f"p % {area} % {across}"])
                row = self.pick([f"p // {across} % {down}", f"p % {area} // {across}"])
                layer = self.pick([f"p // {area}", f"p // {across} // {down}"])
                self.emit("p = tl.program_id(0)", f"i = {row}", f"j = {column}", f"h = {layer}")
                self.grid(max(height * width * self.pick([1, 2]) - self.rarely(0, 1), 1))
                return
            case "divided":
                self.emit("p = tl.program_id(0)", f"i = p // {across}", f"j = p % {across}")
            case "bands":
                self.emit("p = tl.program_id(0)", f"first = p // ({across} * {group}) * {group}")
                self.emit(f"rows = tl.minimum({self.pick(['height', height])} - first, {group})")
                self.emit(f"inside = p % ({across} * {group})", "j = inside // rows")
                self.emit(f"i = first + {self.pick(['inside', 'p'])} % rows")
        self.grid(max(height * width - self.rarely(0, 1), 1), third)
        self.emit("h = tl.program_id(1)")

    def edge(self, index, bound, axes):
        style = self.pick(["wraps", "masked", "masked", "free"])
        return f"({index} % {bound})" if style == "wraps" else index, [f"({index}{axes} < {bound})"] * (
            style == "masked"
        )

    def load(self, pointers, terms):
        return (
            f"tl.load({pointers}, {' & '.join(terms)}, {self.rarely(0, 1)})"
            if terms
            else f"tl.load({pointers})"
        )

    def early_return(self, start, bound):
        tests = [f"{start} >= {bound}", f"{start} >= tl.load(u_int32 + h) * 20 + 70", "i % 3 == 1", "h == 1"]
        self.emit(f"if {self.pick(tests)}:\n    return" * self.odds(0.25))

    def matmul(self):
        m, n = self.rarely(self.pick([(16, 32), (32, 32), (32, 64), (64, 64), (128, 32)]), (256, 256))
        k, (dtype, summed) = (
            self.pick([16, 32, 32, 64]),
            self.pick([("float16", "float32")] * 3 + [("int8", "int32")]),
        )
        height, width = (self.chance.randint(1, max(280 // extent, 1)) for extent in (m, n))
        self.rectangle(height, width)
        deep = self.pick([256, 512, 512, 528, 560, 200])
        self.case.scalars |= {"tall": height * m - self.pick([0, 0, 5, 16]), "deep": deep}
        self.case.scalars |= {"wide": width * n - self.pick([0, 0, 3, 16]), "line": width * n}
        self.early_return(f"i * {m}", "tall")
        stride = self.rarely(m, m // 2, m + 16)
        self.emit(
            f"row = i * {m} + tl.arange(0, {m})",
            f"col = j * {n} + tl.arange(0, {n})",
            f"at = tl.arange(0, {k})",
        )
        (rows, row_terms), (cols, col_terms) = (
            self.edge("row", "tall", "[:, None]"),
            self.edge("col", "wide", "[None, :]"),
        )
        if self.odds(0.15):
            rows = "(tl.load(u_int32 + row) * 9 + 40)"
        left = f"x_{dtype} + h * 16 + {rows}[:, None] * pitch + at[None, :]"
        if self.odds(0.3) or stride != m:
            left = f"x_{dtype} + i * {stride} * pitch + tl.arange(0, {m})[:, None] * pitch + at[None, :]"
        down, across = self.pick([("pitch", 1), (1, "pitch"), (1, self.rarely(48, "back"))])
        expert = " + tl.load(u_int32 + i) * 16" * self.odds(0.2)
        shared = self.pick([2, 2, 4, 3]) if self.odds(0.25) else 1  # steps of K that load the same element
        depth = f"(at[:, None] // {shared})" if shared > 1 else "at[:, None]"
        stored = "int8" if self.odds(0.25) else dtype
        self.emit(
            f"a = {left}", f"b = x_{stored} + 32{expert} + {depth} * {down} + {cols}[None, :] * {across}"
        )
        self.emit(f"acc = tl.full({(m, n)}, {self.rarely(0, 1)}, tl.{summed})")
        bound = self.rarely("deep", f"tl.minimum(deep, i * {m} + {m})", "deep - j * 16", "deep - h * 64")
        advances, is_masked = self.odds(0.5), self.odds(0.7)
        self.emit(f"for s in range(0, {bound if self.odds(0.8) else k}, {k}):")  # one step is no loop
        test = self.pick(["(at{} < deep - s)", "(s + at{} < deep)"])
        a = self.load("a" if advances else "a + s", row_terms + [test.format("[None, :]")] * is_masked)
        b = self.load(
            "b" if advances else f"b + s * {down}", col_terms + [test.format("[:, None]")] * is_masked
        )
        if self.odds(0.2):
            b = f"({b} + tl.reshape(tl.arange(0, {k * n}) % 3, {(k, n)}).to(tl.{stored}))"
        b += f".to(tl.{dtype})" * (stored != dtype)
        if shared > 1:
            b = f"({b} + (at[:, None] % {self.rarely(shared, 3, 128)}).to(tl.{dtype}))"
        if dtype == "float16" and self.odds(0.15):
            a, b, acc = f"{a}.to(tl.float32)", f"{b}.to(tl.float32)", 'acc, input_precision="tf32"'
        else:
            acc = "acc"
        self.emit(f"    acc = tl.dot({a}, {b}, {acc}, out_dtype=tl.{summed})")
        self.emit(
            f"    a += {self.rarely(k, 16)}\n    b += {self.rarely(k // shared, k)} * {down}" * advances
        )
        extras = ["", "", f" + tl.load(u_{summed} + col)[None, :]", f" * tl.load(u_{summed} + row)[:, None]"]
        value = "acc" + self.rarely(
            self.pick(extras), f" + i.to(tl.{summed})", f" + tl.num_programs(0).to(tl.{summed})"
        )
        out = f"y_{summed} + h * 90000 + row[:, None] * line + col[None, :]"
        mask = self.rarely(", mask=(row[:, None] < tall) & (col[None, :] < wide)", "")
        self.emit(f"tl.{self.rarely('store', 'atomic_add')}({out}, {value}{mask})")

    def attention(self):
        """Signs stand in for the exponentials, which would be rounded."""
        m, n, d = self.pick([16, 16, 32]), self.pick([16, 32, 64]), self.pick([16, 32, 64])
        height, axis = self.chance.randint(1, 11), self.pick([0, 0, 1])
        self.grid(*[height, 2][:: 1 - 2 * axis])
        self.case.scalars["tall"] = height * m - self.pick([0, 5, 20])
        self.emit(f"i = tl.program_id({axis})", f"h = tl.program_id({1 - axis})", f"top = i * {m}")
        self.early_return("top", "tall")
        self.emit(f"row = top + tl.arange(0, {m})", f"at = tl.arange(0, {d})")
        queries = self.load(
            "x_float16 + h * 16 + row[:, None] * pitch + at[None, :]", ["(row[:, None] < tall)"]
        )
        self.emit(f"q = {queries}")
        self.emit(f"acc = tl.full({(m, d)}, 0, tl.float32)", f"peak = tl.full({(m,)}, -99, tl.float32)")
        ranges = [
            ["0, tall"],
            [f"0, tl.minimum(top + {m}, tall)"],
            ["0, top", f"top, top + {m}"],
            ["top, tall"],
        ]
        for bounds in self.rarely(self.pick(ranges), ["0, i % 3 * 40"], ["16, tall - top"]):
            tile = "x_float16 + h * 800 + key[:, None] * pitch + at[None, :]"
            score = f"tl.dot(q, tl.permute(tl.load({tile}), (1, 0)), tl.full({(m, n)}, 0, tl.float32))"
            self.emit(f"for s in range({bounds}, {n}):", f"    key = s + tl.arange(0, {n})")
            self.emit(
                f"    score = {self.pick([score, f'tl.where(row[:, None] >= key[None, :], {score}, -200)'])}"
            )
            self.emit("    higher = tl.maximum(peak, tl.max(score, 1))")
            self.emit("    weights = ((score - higher[:, None]).to(tl.int32) % 3).to(tl.float16)")
            self.emit(f"    signs = tl.where(higher > peak, -1, tl.full({(m,)}, 1, tl.float32))")
            self.emit(
                f"    acc = tl.dot(weights, tl.load({tile} + 16), acc * signs[:, None])", "    peak = higher"
            )
        out = f"y_float32 + h * 20000 + row[:, None] * {d} + at[None, :]"
        self.emit(f"tl.store({out}, acc + peak[:, None], mask=row[:, None] < tall)")
        self.emit("tl.store(y_float32 + 50000 + h * 1000 + row, peak)" * self.odds(0.4))

    def stream(self):
        """Passes along a row, or down columns, that add up or rewrite what they load."""
        size, dtype = self.pick([4, 16, 64, 256, 1024]), self.pick(["int32", "float32", "float32", "int64"])
        trips = self.pick([1, 2, 3, 9, 17, 33, 40, 60])
        self.grid(self.pick([1, 2, 3] if size * trips > 1000 else [3, 37, 70]))
        self.case.scalars |= {"n": trips * size - self.pick([0, 0, 0, 16, 3]) % size, "line": trips * size}
        self.emit("p = tl.program_id(0)", f"at = tl.arange(0, {size})", f"carry = tl.full((), 0, tl.{dtype})")
        self.emit("if p % 3 == 1:\n    return" * self.odds(0.1))
        for n in range(self.pick([1, 1, 2, 3])):
            self.pick([self.total, self.total, self.rewrite, self.recur])(n, size, dtype)

    def small(self):
        """Programs that turn two halves of a row in place, or all add to the same totals."""
        size, dtype = self.pick([4, 16, 64, 128]), self.pick(["int32", "float32", "int64"])
        self.grid(self.pick([3, 37, 70]), self.pick([1, 1, 2]))
        self.emit("p = tl.program_id(0) + 70 * tl.program_id(1)", f"at = tl.arange(0, {size})")
        self.emit("if p % 3 == 1:\n    return" * self.odds(0.2))
        first, second = self.pick(
            [("at", f"{size} + at"), ("2 * at", "2 * at + 1"), ("1 + at * 2", "at * 2")]
        )
        mask = self.pick(["None", "None", "at < pitch - 32", "(at + p) % 3 > 0"])
        self.emit(f"row = y_{dtype} + p * {2 * size}", f"a, b = row + {first}, row + {second}")
        terms = [mask] * (mask != "None")
        self.emit(f"x, y = {self.load('a', terms)}, {self.load('b', terms)}")
        self.emit(f"x += tl.load(x_{dtype} + p + at)")
        stores = f"tl.store(a, x - y, {mask})", f"tl.store(b, x + y, {self.rarely(mask, 'at < 3')})"
        self.emit(*stores[: self.pick([0, 0, 1, 2, 2, 2])])
        for n in range(self.pick([0, 1, 1, 2])):
            place, term = self.pick(
                [("", "tl.sum(x)"), (" + at", "x"), (" + at // 2", "y"), (" + at", "x * 0")]
            )
            masks = ["None", "None", "p % 5 > 1", "one > 0", "p == 2", *["x > 0", "at < 3"] * bool(place)]
            kind = self.pick(["add", "add", "max", "min", *["and", "or", "xor"] * (dtype != "float32")])
            call = f"tl.atomic_{kind}(y_{dtype} + {50000 + n * 200}{place}, {term}, mask={self.pick(masks)})"
            self.emit(
                self.pick([call, call, f"if p % 4 > 0:\n    {call}", f"for s in range(2):\n    {call}"])
            )

    def loop(self, n, size, dtype, name="x"):
        """Starts a loop that loads `x`. Returns what has to end it."""
        advances, start = self.odds(0.3), "p * line" if name == "y" else "p * 16"
        if name == "x" and self.case.scalars["line"] < 1100 and self.odds(0.2):  # down a column
            self.emit(f"for s in range(0, n, {size}):", f"    here = x_{dtype} + p + (s + at) * pitch")
            self.emit(f"    x = {self.load('here', ['(s + at < n)'])}")
            return ""
        self.emit(f"src{n} = {name}_{dtype} + {start}{self.pick(['', ' + at']) if advances else ''}")
        is_tile = self.lines[-1].endswith("at")
        self.emit(f"for s in range({self.rarely(0, size)}, n, {self.rarely(size, 2 * size)}):")
        self.emit(f"    here = src{n}{'' if is_tile else ' + at' if advances else ' + s + at'}")
        self.emit(f"    x = {self.load('here', ['(s + at < n)'])}")
        return f"    src{n} += {self.rarely(size, size // 2)}" * advances

    def total(self, n, size, dtype):
        combine, reduce = self.pick(
            [("{} + {}", "sum"), ("tl.maximum({}, {})", "max"), ("tl.minimum({}, {})", "min")]
        )
        style = self.pick(["each", "reduced", "spread"])
        self.emit(f"t{n} = tl.full({(size,) if style == 'each' else ()}, {self.pick([0, 2])}, tl.{dtype})")
        end, term = (
            self.loop(n, size, dtype),
            self.rarely(self.pick(["x", "(x + 1)", "(x * x)"]), f"(x - t{n})"),
        )
        if style == "spread":
            update = f"tl.{reduce}({combine.format(term, f't{n}')})" if reduce != "sum" else f"tl.sum({term})"
        else:
            update = combine.format(
                f"t{n}", term if style == "each" else f"tl.{self.rarely(reduce, 'max')}({term})"
            )
        self.emit(
            f"    t{n} = {update}", end, f"carry = {f'tl.{reduce}(t{n})' if style == 'each' else f't{n}'}"
        )
        self.emit(f"tl.store(y_{dtype} + 250000 + p * 3 + {n}, carry)")

    def recur(self, n, size, dtype):
        self.emit(f"t{n} = tl.full({(size,)}, 1, tl.{dtype})")
        end, out = self.loop(n, size, dtype), f"y_{dtype} + {n + 1} * 62000 + p * line + at"
        self.emit(f"    t{n} = x - t{n}", f"    tl.store({out} + s, t{n}, s + at < n)", end)
        self.emit(f"carry = tl.sum(t{n})")

    def rewrite(self, n, size, dtype):
        name = self.pick(["x", "x", "y"])
        self.emit(
            "tl.debug_barrier()"
            * ("store(y" in "".join(self.lines) and self.case.num_warps > 1 and self.odds(0.2))
        )
        end = self.loop(n, size, dtype, name)
        out = (
            "here"
            if name == "y"
            else f"{self.rarely('y', 'z')}_{dtype} + p * line + {self.rarely('s', '0')} + at"
        )
        store = f"tl.store({out}, x + carry, mask=s + at < n)"
        self.emit(self.rarely(f"    {store}", f"    if s // {size} % 3 > 0:\n        {store}"), end)
