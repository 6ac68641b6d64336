"""Splitting a buffer op's offsets among its three fields, so that lanes compute as little as possible.

    address = base + per-lane register + scalar register + 12-bit constant

An offset is expanded into a sum of products, and the terms are sorted by whether they differ between lanes:

    (row + 32) * stride + col + 64     per lane: row * stride + col    scalar: 32 * stride    constant: 64

All the vectors of a tile then share a few per-lane registers, and a loop leaves those alone. The expansion
is exact modulo 2^32, but the hardware's sum is not known to wrap. So an offset is split only into parts
that are not negative and add up to less than 2^32; they then add up to the offset itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ...ir import Value
from ...ir.dialects import llvm
from ...ir.types import i32
from ...lower.builder import number, wrap
from ...lower.integers import Arithmetic

Terms = dict[tuple[Value, ...], int]  # the coefficient of each product; that of () is the constant

CONSTANT_FIELD = 1 << 12
_DEPTH = 24  # of the expressions that are looked into
_MOST_TERMS = 16
_ADD, _SUB, _MUL = (llvm.BINARY[opcode] for opcode in ("add", "sub", "mul"))
_RESIZES = tuple(llvm.CASTS[opcode] for opcode in ("sext", "zext", "trunc"))


class Offset(NamedTuple):
    """In bytes."""

    lane: Value
    scalar: Value
    constant: int = 0


class Splitter:
    def __init__(self, code: Arithmetic, is_uniform: Callable[[Value], bool]) -> None:
        self.code = code
        self.is_uniform = is_uniform
        self._terms: dict[Value, Terms] = {}

    def split(self, offsets: Sequence[Value], size: int, never_negative: bool) -> list[Offset]:
        """`offsets` count elements of `size` bytes. `never_negative` covers the masked ones too."""
        anchors: dict[frozenset[object], Terms] = {}  # the first offset with each per-lane part
        parts = []
        for offset in offsets:
            terms = self.terms(offset)
            lane = {factors: n for factors, n in terms.items() if not all(map(self.is_uniform, factors))}
            low, high = self.bounds(lane)
            if low < 0 or not self._fits(_sum(terms, lane, -1), high):
                lane = anchors.setdefault(frozenset(lane.items()), terms)
                if not never_negative or not self._fits(_sum(terms, lane, -1), 1 << 31):
                    lane = terms
            scalar = _sum(terms, lane, -1)
            constant = scalar.pop((), 0) * size
            scalar[()] = (constant - constant % CONSTANT_FIELD) // size
            parts.append(Offset(self.build(lane, size), self.build(scalar, size), constant % CONSTANT_FIELD))
        return parts

    def _fits(self, scalar: Terms, lane_high: int) -> bool:
        low, high = self.bounds({factors: n for factors, n in scalar.items() if factors})
        constant = scalar.get((), 0)
        return low >= 0 and constant >= 0 and lane_high + high + constant < 1 << 32

    def terms(self, value: Value, depth: int = _DEPTH) -> Terms:
        """An integer of 32 bits or more, modulo 2^32."""
        if value not in self._terms:
            terms = self._expand(value, depth - 1) if depth else None
            self._terms[value] = {(value,): 1} if terms is None or len(terms) > _MOST_TERMS else terms
        return self._terms[value]

    def _expand(self, value: Value, depth: int) -> Terms | None:
        op = value.op
        if (known := number(value)) is not None:
            return _collect([((), known)])
        if isinstance(op, _RESIZES) and op.src.type.bits >= 32:
            return self.terms(op.src, depth)
        if not isinstance(op, _ADD | _SUB | _MUL):
            return None
        left, right = self.terms(op.lhs, depth), self.terms(op.rhs, depth)
        if not isinstance(op, _MUL):
            return _sum(left, right, 1 if isinstance(op, _ADD) else -1)
        if number(op.rhs) is not None:
            return _product(left, right)
        # Multiplying out would cost a product for each term. Only a constant is worth taking out.
        roots = [self.code.split(operand) for operand in (op.lhs, op.rhs)]
        left, right = (_collect([((root,), 1), ((), constant)]) for root, constant in roots if root)
        return _product(left, right)

    def bounds(self, terms: Terms) -> tuple[int, int]:
        """In unbounded arithmetic."""
        low = high = 0
        for factors, coefficient in terms.items():
            term = coefficient, coefficient
            for factor in factors:
                corners = [a * b for a in term for b in self.code.bounds(factor)]
                term = min(corners), max(corners)
            low, high = low + term[0], high + term[1]
        return low, high

    def build(self, terms: Terms, scale: int = 1) -> Value:
        """Uniform terms come first, so that the scalar unit adds them."""
        code = self.code
        total = code.constant(0)
        for factors in sorted(terms, key=lambda factors: not all(map(self.is_uniform, factors))):
            product = code.constant(1)
            for factor in factors:
                product = code.mul(product, code.resize(factor, i32, signed=True))
            total = code.add(total, code.mul(product, terms[factors] * scale))
        return total


def _collect(terms: Iterable[tuple[tuple[Value, ...], int]]) -> Terms:
    total: Terms = {}
    for factors, coefficient in terms:
        total[factors] = wrap(total.get(factors, 0) + coefficient, 32)
    return {factors: coefficient for factors, coefficient in total.items() if coefficient}


def _sum(left: Terms, right: Terms, sign: int) -> Terms:
    return _collect([*left.items(), *((factors, sign * n) for factors, n in right.items())])


def _product(left: Terms, right: Terms) -> Terms:
    return _collect((f + g, m * n) for f, m in left.items() for g, n in right.items())
