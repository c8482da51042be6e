"""Splitting cells into top-level statements, each with the effects of the functions that it calls."""

import ast
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tutlib.course.tools.grading.magics import parse_cell
from tutlib.course.tools.grading.names import (
    EXPENSIVE_FUNCTIONS,
    Effects,
    find_effects,
    list_imported_modules,
)

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


@dataclass(frozen=True)
class Statement:
    node: ast.stmt
    immediate: Effects  # Of executing the statement.
    deferred: Effects  # Of calling the values that it binds.
    overwrites: frozenset[str]  # The names that it binds unconditionally.
    binds_mutable_value: bool
    checked_names: frozenset[str]  # The exercises on which it called `check`.
    source: str  # Without comments and magics.
    cell_source: str  # As the student wrote it.
    module_names: tuple[str, ...]  # The modules that it may import.
    is_last_in_cell: bool = False


class _CheckRemover(ast.NodeTransformer):
    """Replaces each `check(exercise)` by `None`, and records the exercise's name."""

    def __init__(self, exercises: frozenset[str]) -> None:
        self.exercises = exercises
        self.checked_names: set[str] = set()

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(func=ast.Name(id="check") | ast.Attribute(attr="check"), args=[ast.Name(id=name)]):
                if name in self.exercises:
                    self.checked_names.add(name)
                    return ast.Constant(None)
        return self.generic_visit(node)


def _split_nodes(nodes: list[ast.stmt], depth: int = 0) -> Iterator[ast.stmt]:
    """Give each imported name, and each statement under an `if`, a statement that can run on its own."""
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield ast.ImportFrom(node.module, [alias], node.level)
        elif isinstance(node, ast.If):
            variable = f"_is_false_{depth}"
            yield ast.Assign([ast.Name(variable, ast.Store())], ast.UnaryOp(ast.Not(), node.test), lineno=1)
            is_false = ast.Name(variable, ast.Load())
            for child in _split_nodes(node.body, depth + 1):
                yield ast.If(ast.UnaryOp(ast.Not(), is_false), [child], [])
            for child in _split_nodes(node.orelse, depth + 1):
                yield ast.If(is_false, [child], [])
        else:
            yield node


def _is_constant(node: ast.AST | None) -> bool:
    """True for a value that code does not modify merely by receiving it."""
    match node:
        case ast.Constant() | ast.Lambda() | ast.UnaryOp() | ast.Compare():
            return True
        case ast.Call(func=ast.Name(id="start") | ast.Attribute(attr="settings")):  # `lesson` and `cfg`.
            return True
        case ast.BinOp():
            return _is_constant(node.left) and _is_constant(node.right)
        case ast.Tuple():
            return all(map(_is_constant, node.elts))
    return False


def _binds_mutable_value(node: ast.AST) -> bool:
    if isinstance(node, DEFINITIONS):
        return False
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return not _is_constant(node.value)
    if isinstance(node, ast.If | ast.Try | ast.ExceptHandler):
        return any(map(_binds_mutable_value, ast.iter_child_nodes(node)))
    return isinstance(node, ast.stmt) and not isinstance(node, ast.Pass)


def _binds_unconditionally(node: ast.stmt) -> bool:
    if isinstance(node, ast.Import):  # `import a.b` adds to an earlier `import a.c`.
        return all(alias.asname for alias in node.names)
    return isinstance(node, (*DEFINITIONS, ast.Assign, ast.AnnAssign))


@functools.lru_cache(maxsize=4096)  # Most cells are the same in every submission.
def split_cell(source: str, exercises: frozenset[str]) -> tuple[Statement, ...]:
    """Return the statements of a cell. Raises `SyntaxError` if the cell is invalid in IPython."""
    statements = []
    for node in _split_nodes(parse_cell(source)):
        remover = _CheckRemover(exercises)
        remover.visit(node)
        immediate, deferred = find_effects(node)
        statement = Statement(
            node=node,
            immediate=immediate,
            deferred=deferred,
            overwrites=frozenset(immediate.binds if _binds_unconditionally(node) else ()),
            binds_mutable_value=_binds_mutable_value(node),
            checked_names=frozenset(remover.checked_names),
            source=ast.unparse(node),
            cell_source=source,
            module_names=tuple(list_imported_modules(node)),
        )
        statements.append(statement)
    if statements:
        statements[-1] = replace(statements[-1], is_last_in_cell=True)
    return tuple(statements)


def _collect_call_effects(names: set[str], functions: dict[str, Effects]) -> Effects:
    """The effects of calling `names`, and transitively the functions that they refer to."""
    total = Effects()
    visited: set[str] = set()
    pending = set(names)
    while pending:
        name = pending.pop()
        visited.add(name)
        if name in functions:
            total.merge(functions[name])
            pending |= functions[name].reads - visited
        elif name in EXPENSIVE_FUNCTIONS:  # From a star import.
            total.is_expensive = True
    return total


def _combine_effects(*all_effects: Effects) -> Effects:
    total = Effects()
    for effects in all_effects:
        total.merge(effects)
    return total


def resolve_calls(statements: Sequence[Statement]) -> list[Statement]:
    """Add to each statement's immediate effects those of the notebook's functions that it may call."""
    functions: dict[str, Effects] = {}  # The effects of calling each name's current value.
    imported_names: set[str] = set()
    resolved = []
    # The first pass finds the functions that are defined below a statement that calls them.
    for statement in itertools.chain(statements, statements):
        own = statement.immediate
        immediate = own
        if own.calls:
            immediate = _combine_effects(own, _collect_call_effects(own.reads, functions))
            # A function that is only passed as an argument may merely be wrapped, so it is not expensive yet.
            called = _collect_call_effects(own.calls & own.reads, functions)
            immediate.is_expensive = own.is_expensive or called.is_expensive
        resolved.append(statement if immediate is own else replace(statement, immediate=immediate))

        # An alias, an instance or a container holds the functions from which it was built.
        sources = [functions[name] for name in own.reads & functions.keys()]
        held = _combine_effects(statement.deferred, *sources)
        for name in own.binds:
            functions[name] = held
        if isinstance(statement.node, ast.Import | ast.ImportFrom):
            imported_names |= own.binds
        for name in (own.modifies & functions.keys()) - imported_names:  # `np.append` does not modify `np`.
            functions[name] = _combine_effects(functions[name], held)
    return resolved[len(statements) :]
