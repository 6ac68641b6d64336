"""How the values of a tile change along one axis, and what each op makes of that.

Cut the axis into aligned groups. All lengths and divisors are powers of two.

    8 9 10 11  20 21 22 23    contiguity 4: each group of 4 counts up by one
                              divisibility 4: each such group starts at a multiple of 4
    5 5 7 7  2 2 9 9          constancy 2: each group of 2 holds one value

A pointer counts up by one element, and its divisibility is in bytes: `unit` is the size of that step.

Wrapping cannot harm a group that starts at a multiple of its own length, as the jump from the largest integer
to the smallest falls between such groups. Most rules below rest on that. Integers of 64 bits count modulo
2^64, as addresses do; narrower ones count as signed numbers, so that extending them keeps their groups.
"""

from __future__ import annotations

from typing import NamedTuple

ANY = 1 << 62  # the divisibility of zero


class Axis(NamedTuple):
    contiguity: int = 1
    divisibility: int = 1
    constancy: int = 1
    # The contiguity if nothing wrapped. 1 says only that most neighbours count up, as in `i % n`, and 0 that
    # they don't. It proves nothing: it picks the order of a layout, and tells what a user's hint means.
    apparent: int = 0

    def start(self, group: int, unit: int = 1) -> int:
        """What divides the first element of each group of this length."""
        return self.divisibility if group >= self.contiguity else min(self.divisibility, group * unit)

    def every(self, unit: int = 1) -> int:
        """What divides every element."""
        return self.start(1, unit)

    @property
    def aligned(self) -> int:
        """The longest groups that count up from a multiple of their length."""
        return min(self.contiguity, self.divisibility)

    def cut(self, group: int, unit: int = 1) -> Axis:
        """The same, with no group that counts up longer than `group`."""
        if group >= self.contiguity:
            return self
        return Axis(group, self.start(group, unit), self.constancy, self.apparent)


def power_of_two_in(number: int) -> int:
    return min(number & -number, ANY) or ANY


def add(a: Axis, b: Axis, unit: int = 1) -> Axis:
    """A sum counts up where one side does and the other stands still. `b` counts in steps of `unit`."""
    group = max(min(a.contiguity, b.constancy), min(b.contiguity, a.constancy))
    divisibility = min(a.start(group, unit), b.start(group) * unit)
    return Axis(group, divisibility, min(a.constancy, b.constancy), max(_carried(a, b), _carried(b, a)))


def _carried(moving: Axis, still: Axis) -> int:
    return min(moving.apparent, still.constancy) if still.constancy > 1 else 0


def subtract(a: Axis, b: Axis) -> Axis:
    return add(a, Axis(1, b.every(), b.constancy))


def multiply(a: Axis, b: Axis) -> Axis:
    return Axis(1, min(a.every() * b.every(), ANY), min(a.constancy, b.constancy))


def _between_multiples(a: Axis, b: Axis) -> int:
    """Groups in which `a` counts up, `b` stands still, and only the first `a` can be a multiple of `b`."""
    return min(a.aligned, b.constancy, b.every())


def divide(a: Axis, b: Axis, floors: bool, divisor: int | None) -> Axis:
    """A quotient that is rounded down changes only at multiples of the divisor.

    Truncation does not: -32 // 32 is -1, but -31 // 32 is 0.
    """
    constancy = max(min(a.constancy, b.constancy), _between_multiples(a, b) if floors else 1)
    is_power = divisor is not None and divisor == b.every()
    return Axis(1, max(a.every() // b.every(), 1) if is_power else 1, constancy)


def remainder(a: Axis, b: Axis, floors: bool) -> Axis:
    """It is `a - q * b`, so it counts up while the quotient stands still, and keeps any common factor."""
    group = _between_multiples(a, b) if floors else 1
    apparent = group if _carried(a, b) else 0
    return Axis(group, min(a.start(group), b.every()), min(a.constancy, b.constancy), apparent)


def bit_and(a: Axis, b: Axis, mask: int | None) -> Axis:
    """Low ones in a constant mask pass the counting bits through; low zeros on either side hide them."""
    group = 1 if mask is None else min(a.aligned, power_of_two_in(mask + 1))
    constancy = max(min(a.constancy, b.constancy), _between_multiples(a, b), _between_multiples(b, a))
    apparent = group if a.apparent and mask is not None and mask & 1 else 0
    return Axis(group, max(a.start(group), b.every()), constancy, apparent)


def bit_or(a: Axis, b: Axis) -> Axis:
    """Also for xor: the counting bits of one side survive where the other has zeros."""
    group = max(_between_multiples(a, b), _between_multiples(b, a))
    apparent = group if _carried(a, b) or _carried(b, a) else 0
    return Axis(group, min(a.start(group), b.start(group)), min(a.constancy, b.constancy), apparent)


def less(a: Axis, b: Axis, bound: int | None) -> Axis:
    """`a < b` changes only where `a` reaches `b` or, if `a` is the constant `bound`, where `b` passes it."""
    passing = 1 if bound is None else min(b.aligned, power_of_two_in(bound + 1))
    return Axis(1, 1, max(min(a.constancy, b.constancy), _between_multiples(a, b), passing))


def either(a: Axis, b: Axis, unit: int = 1, choice: int = ANY) -> Axis:
    """One or the other, chosen afresh for each group of `choice` elements."""
    group = min(a.contiguity, b.contiguity, choice)
    apparent = max(min(a.apparent, b.apparent, choice), 1) if a.apparent or b.apparent else 0
    divisibility = min(a.start(group, unit), b.start(group, unit))
    return Axis(group, divisibility, min(a.constancy, b.constancy, choice), apparent)


def hinted(a: Axis, length: int, unit: int, contiguity: int, divisibility: int, constancy: int) -> Axis:
    """Take the user's word. `tl.multiple_of` speaks of the start of each group that seems to count up."""
    group = max(a.contiguity, min(contiguity, length))
    if contiguity == 1 and a.apparent and group < length:
        # Their groups may be longer than those that we can prove, and an aligned start rules out a wrap.
        group = max(group, min(a.apparent, divisibility // unit))
        divisibility = min(divisibility, group * unit) if group > 1 else 1
    apparent = max(a.apparent, group) if group > 1 else a.apparent
    return Axis(group, max(a.divisibility, divisibility), max(a.constancy, min(constancy, length)), apparent)
