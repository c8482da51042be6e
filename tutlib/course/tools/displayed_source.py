"""The library source that a lesson displays with `show_source`, found without executing the lesson."""

import ast
import inspect
import json
from dataclasses import dataclass
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager

from tutlib._utils.errors import TutlibError
from tutlib.course.tools import notebooks

HASH_SEPARATOR = "-"


@dataclass
class SourceCell:
    """A code cell that displays imported source.

    Attributes:
        index: The cell's index among the code cells.
        imports: The import statements that the cell's `show_source` calls depend on.
        expressions: The imported objects that it displays, such as "freeze" or "Bottleneck.forward".
        is_standalone: Whether `imports` is all that the cell needs from other cells.
    """

    index: int
    imports: list[str]
    expressions: list[str]
    is_standalone: bool = True


def _get_root_name(node: ast.expr) -> str:
    """Return "a" for `a` or `a.b.c`, and "" for any other expression."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


class _Bindings:
    """The global names that the statements so far have imported or defined."""

    def __init__(self) -> None:
        self.imports: dict[str, list[str]] = {}  # `import a.b` and `import a.c` both bind "a".
        self.definitions: set[str] = set()
        self.show_source_names = {"show_source"}

    def update(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            self.imports.pop(statement.name, None)
            self.definitions.add(statement.name)
            return
        for node in ast.walk(statement):
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._add_import(node)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self.imports.pop(node.id, None)
                self.definitions.discard(node.id)

    def _add_import(self, node: ast.Import | ast.ImportFrom) -> None:
        prefix = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            self.imports.setdefault(name, []).append(f"{prefix}import {ast.unparse(alias)}")
            self.definitions.discard(name)
            if alias.name == "show_source":
                self.show_source_names.add(name)

    def is_show_source(self, function: ast.expr) -> bool:
        return ast.unparse(function).rpartition(".")[2] in self.show_source_names


def _add_call(cell: SourceCell, call: ast.Call, bindings: _Bindings) -> None:
    """Add the imports and the arguments of one `show_source` call to `cell`."""
    cell.imports += bindings.imports.get(_get_root_name(call.func), [])
    for argument in call.args:
        name = _get_root_name(argument)
        if name in bindings.imports:
            cell.imports += bindings.imports[name]
            cell.expressions.append(ast.unparse(argument))
        elif name in bindings.definitions:  # The hash of the cells covers it.
            cell.is_standalone = False
        else:
            raise TutlibError(
                "Each argument of show_source must be a name that the notebook imports or defines, or an "
                f"attribute of one, got `{ast.unparse(argument)}`."
            )


def _analyze_cell(index: int, source: str, bindings: _Bindings) -> SourceCell:
    try:
        statements = ast.parse(TransformerManager().transform_cell(source)).body
    except SyntaxError as error:
        raise TutlibError(f"Code cell {index + 1} has a syntax error: {error}.") from error

    cell = SourceCell(index, imports=[], expressions=[])
    for statement in statements:
        bindings.update(statement)
        is_display_statement = False
        for node in ast.walk(statement):
            if isinstance(node, ast.Call) and bindings.is_show_source(node.func):
                _add_call(cell, node, bindings)
                if isinstance(statement, ast.Expr) and statement.value is node:
                    is_display_statement = True
        if not is_display_statement and not isinstance(statement, ast.Import | ast.ImportFrom):
            cell.is_standalone = False
    return cell


def find_source_cells(notebook: Any) -> list[SourceCell]:
    """Return the cells of `notebook` that display imported source. Nothing is imported or executed."""
    bindings = _Bindings()
    source_cells = []
    for index, code_cell in enumerate(notebooks.get_code_cells(notebook)):
        cell = _analyze_cell(index, code_cell.source, bindings)
        if cell.expressions:
            source_cells.append(cell)
    return source_cells


def _read_sources(cell: SourceCell) -> list[str]:
    """Return the source of each displayed object. `inspect` converts every line ending to a line feed."""
    namespace: dict[str, Any] = {}
    try:
        exec("\n".join(cell.imports), namespace)
        return [inspect.getsource(eval(expression, namespace)) for expression in cell.expressions]
    except (ImportError, AttributeError, TypeError, OSError, SyntaxError) as error:
        raise TutlibError(f"Cannot read the source of {', '.join(cell.expressions)}: {error}") from error


def compute_saved_hash(notebook: Any) -> str:
    """Compute the hash that tells when saved outputs are stale. Only the displayed objects are imported.

    Args:
        notebook: A lesson.

    Returns:
        The hash of the code cells. If the lesson displays imported source, `HASH_SEPARATOR` and the hash of
        that source follow.
    """
    hashes = [notebooks.compute_code_hash(notebook)]
    sources = [_read_sources(cell) for cell in find_source_cells(notebook)]
    if sources:
        hashes.append(notebooks.compute_short_hash(json.dumps(sources)))
    return HASH_SEPARATOR.join(hashes)


def get_code_hash(saved_hash: str) -> str:
    """Return the part of a `compute_saved_hash` result that covers the code cells."""
    return saved_hash.partition(HASH_SEPARATOR)[0]
