"""Which names a kernel's text uses, and which of those could mean something outside it."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple


class Names(NamedTuple):
    used: set[str]  # all but its parameters and the variables of its comprehensions
    assigned: set[str]
    own: set[str]  # the assigned ones that every path assigns before it reads
    attributes: set[str]  # with its strings, which `getattr` may be given


def scan(tree: ast.FunctionDef) -> Names:
    nodes = list(ast.walk(tree))
    names = {node for node in nodes if isinstance(node, ast.Name)}
    for node in nodes:
        if isinstance(node, ast.ListComp | ast.GeneratorExp):
            variables = {name.id for each in node.generators for name in _names_in(each.target)}
            inside = _names_in(node) - _names_in(node.generators[0].iter)  # which is evaluated outside
            names -= {name for name in inside if name.id in variables}
    parameters = {node.arg for node in ast.walk(tree.args) if isinstance(node, ast.arg)}
    strings = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    early: set[ast.Name] = set()
    _follow(tree.body, set(), early)
    return Names(
        used={name.id for name in names} - parameters,
        assigned=_stored(names),
        own=_stored(names) - {name.id for name in early & names},
        attributes={node.attr for node in nodes if isinstance(node, ast.Attribute)} | strings,
    )


def _follow(statements: Sequence[ast.stmt], assigned: set[str], early: set[ast.Name]) -> set[str]:
    """What is sure to be assigned after these statements. Reads of anything else are added to `early`."""
    assigned = set(assigned)
    for statement in statements:
        head = getattr(statement, "iter", None) or getattr(statement, "test", None) or statement
        names = _names_in(head)
        changed = statement.target if isinstance(statement, ast.AugAssign) else None
        reads = (name for name in names if isinstance(name.ctx, ast.Load) or name is changed)
        early.update(name for name in reads if name.id not in assigned)
        assigned |= _stored(names)
        if isinstance(statement, ast.If):
            assigned = _follow(statement.body, assigned, early) & _follow(statement.orelse, assigned, early)
        elif isinstance(statement, ast.For):  # the body may not run
            _follow(statement.body, assigned | _stored(_names_in(statement.target)), early)
        elif isinstance(statement, ast.While):
            _follow(statement.body, assigned, early)
    return assigned


def _names_in(node: ast.AST) -> set[ast.Name]:
    return {each for each in ast.walk(node) if isinstance(each, ast.Name)}


def _stored(names: set[ast.Name]) -> set[str]:
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}
