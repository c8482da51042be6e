"""Translating a cell's IPython syntax into Python that runs no magic and no shell command."""

import ast
import re
from pathlib import Path

from IPython.core.inputtransformer2 import TransformerManager

# These magics run their code once, in the notebook's namespace.
TRANSPARENT_MAGICS = {"time", "capture", "prun"}
SHELL_METHODS = {"run_line_magic", "run_cell_magic", "system", "getoutput"}
MODULE_PREFIX = "_module_file_"


def parse_cell(source: str) -> list[ast.stmt]:
    """Parse a cell. The code under `%time` and similar magics stays, and other magics become `None`."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        tree = ast.parse(TransformerManager().transform_cell(source))
    return _MagicRemover().visit(tree).body


def _get_shell_arguments(node: ast.AST) -> list[str] | None:
    """The literal arguments of a call such as `get_ipython().system("ls")`, or None for any other node."""
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Call(func=ast.Name(id="get_ipython")), attr=method)):
            if method in SHELL_METHODS:
                return [str(argument.value) for argument in node.args if isinstance(argument, ast.Constant)]
    return None


def _expand_magic(arguments: list[str]) -> list[ast.stmt]:
    """The statements that replace a magic, whose `arguments` are its name, its line and its cell, if any."""
    if len(arguments) < 2:
        return []
    name, code = arguments[0], arguments[-1]
    if name in TRANSPARENT_MAGICS:
        return parse_cell(code)
    # `%%timeit` discards its variables, so it matters only when it checks an answer.
    if name == "timeit" and len(arguments) == 3 and re.search(r"\bcheck\(", code):
        return parse_cell(code)
    if name == "writefile" and re.fullmatch(r"\w+\.py", arguments[1].strip()):
        path = Path(arguments[1].strip())
        call = ast.parse(f"__import__('pathlib').Path({path.name!r}).write_text({code!r}, encoding='utf-8')")
        # An import statement reads this variable, which makes it depend on the file.
        target = ast.Name(MODULE_PREFIX + path.stem, ast.Store())
        return [ast.Assign([target], call.body[0].value, lineno=1)]  # type: ignore[attr-defined]
    return []


class _MagicRemover(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | list[ast.stmt]:
        arguments = _get_shell_arguments(node.value)
        if arguments is None:
            return self.generic_visit(node)
        return _expand_magic(arguments) or ast.Pass()

    def visit_Call(self, node: ast.Call) -> ast.AST:
        arguments = _get_shell_arguments(node)
        if arguments is None:
            return self.generic_visit(node)
        match _expand_magic(arguments):
            case [ast.Expr(value=value)]:  # As in `result = %time compute()`.
                return value
        return ast.Constant(None)
