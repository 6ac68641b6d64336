"""Two accesses that take turns along a row become one, which can move whole vectors.

    even = load(x + 2 * arange(0, 64))               both = load(x + arange(0, 128))
    odd = load(x + 2 * arange(0, 64) + 1)     ->     even, odd = split(reshape(both, 64, 2))

That serves complex numbers, rotary embeddings and gated units. Both must have the same mask.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from wavetile.analysis import Facts
from wavetile.analysis.affine import Affine, Term, collected, corner, minus, number, stride
from wavetile.analysis.aliases import orders_loads
from wavetile.analysis.transfer import every, unit_of
from wavetile.ir import Block, Builder, Module, Op, Value
from wavetile.ir.dialects import arith, tt
from wavetile.ir.rewrite import blocks_in, replace_uses
from wavetile.ir.types import Tile, i64
from wavetile.layout import gf2
from wavetile.passes.affine_code import spread, tile_sum
from wavetile.passes.context import Context
from wavetile.passes.simplify.simplify import simplify


def pair_accesses(module: Module, context: Context) -> None:
    function = module.kernel
    doubles = (op for op in function.walk() if isinstance(op, arith.MulI) and arith.constant_of(op.rhs) == 2)
    if not any(op.result.type.shape for op in doubles):  # which spares most kernels the analysis
        return
    affine = Affine(Facts(function))
    pairs = [(block, *pair) for block in blocks_in(function) for pair in _pairs(block, affine)]
    # Other threads will do the work. So what meets a store must meet it in a pair, at the same pointers.
    accesses: list[Any] = [op for op in function.walk() if isinstance(op, tt.Access)]
    places = {op: (even.ptr, odd.ptr) for _, even, odd in pairs for op in (even, odd)}
    clashes = gf2.support(
        a.written.tensors & b.written.tensors
        for a in places
        for b in accesses
        if (a.writes or b.writes) and places[a] != places.get(b)
    )
    if pairs := [pair for pair in pairs if not pair[1].written.tensors & clashes]:
        replaced: dict[Value, Value] = {}
        for block, even, odd in pairs:
            replaced |= _merge(block, even, odd, affine)
            context.note("hint", even.loc, "even and odd elements are moved together")
        replace_uses(function, replaced)
        simplify(module, context)


def _pairs(block: Block, affine: Affine) -> list[tuple[Any, Any]]:
    """The even and the odd access of each, which have nothing but arithmetic between them."""
    pairs: list[tuple[Any, Any]] = []
    for a, b in pairwise(op for op in block.ops if not op.pure):
        if not isinstance(a, tt.Load | tt.Store) or type(a) is not type(b) or (pairs and a in pairs[-1]):
            continue
        fields = [name for name in ("mask", "other", "cache", "evict", "is_volatile") if hasattr(a, name)]
        if any(getattr(a, name) != getattr(b, name) for name in fields) or (a.is_load and orders_loads(a)):
            continue
        if a.ptr.type is b.ptr.type and a.ptr.type.shape:
            x, y = (affine.opened(affine.form(op.ptr)) for op in (a, b))
            is_strided = stride(x.terms, a.ptr.type.rank - 1) == number(2)
            if is_strided and x.base is y.base and x.base and not x.base.type.shape:
                ahead = collected(minus(y.terms, x.terms))
                pairs += [(a, b)] if ahead == number(1) else [(b, a)] if ahead == number(-1) else []
    # With an odd distance between rows there would be no vectors, and two stores might overlap.
    return [(a, b) for a, b in pairs if every(affine.facts.known(a.ptr), a.ptr.type) > unit_of(a.ptr.type)]


def _merge(block: Block, even: Any, odd: Any, affine: Affine) -> dict[Value, Value]:
    """A load goes where the first one was, and a store where the last one was."""
    first, last = sorted((even, odd), key=block.ops.index)
    code, form, (*outer, length) = Builder(loc=even.loc), affine.form(first.ptr), even.ptr.type.shape
    axis, shape = len(outer), (*outer, 2 * length)

    def reshaped(tile: Value, shape: tuple[int, ...]) -> Value:
        return code(tt.Reshape(tile, type=Tile(shape, tile.type.element)))

    def doubled(tile: Value) -> Value:
        return reshaped(spread(code, tile, tuple(range(axis + 1)), (*outer, length, 2)), shape)

    terms = [Term(code(tt.MakeRange(0, 2 * length)), axes=(axis,)), Term(scale=-(first is odd))]
    for term in form.terms:
        terms += corner((term,)) if term.varies_along(axis) else [term]
    assert form.base
    offsets = tile_sum(code, collected(tuple(terms)), shape, i64)
    new: Any = first.clone({})
    new.ptr, new.written = code(tt.AddPtr(spread(code, form.base, (), shape), offsets)), even.written
    new.mask, new.near = new.mask and doubled(new.mask), even.near and odd.near
    replaced: dict[Value, Value] = {}
    if isinstance(new, tt.Load):
        new.other, new.attrs = new.other and doubled(new.other), {}
        new.result.type = Tile(shape, new.result.type.element)
        halves = code.add(tt.Split(reshaped(code(new), (*outer, length, 2)))).results
        replaced = dict(zip((even.result, odd.result), halves, strict=True))
    else:
        new.value = reshaped(code(tt.Join(even.value, odd.value)), shape)
        code.add(new)
    stays: Op = first if new.is_load else last
    block.ops = [x for op in block.ops for x in (code.ops if op is stays else [op] * (op not in (even, odd)))]
    return replaced
