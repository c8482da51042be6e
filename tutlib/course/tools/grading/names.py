"""Which global names one statement binds, reads and modifies, by Python's scoping rules."""

import ast
from collections.abc import Set
from dataclasses import dataclass, field

from tutlib.course.tools.grading.magics import MODULE_PREFIX

# Stands for the unknown names that a star import or `exec` binds.
ANY_NAME = "*"
MUTATING_METHODS = {"add", "append", "extend", "insert", "register", "setdefault", "update"}
# Library functions that train a model, or load a dataset or weights.
EXPENSIVE_FUNCTIONS = {
    "create_model",
    "download",
    "fetch_model_directory",
    "finetune",
    "fit",
    "fit_probe",
    "from_pretrained",
    "load",
    "load_backbone",
    "load_classifier",
    "load_dataset",
    "load_images",
    "load_photos",
    "load_task",
    "load_texts",
    "read_mnist_m",
}


@dataclass
class Effects:
    """What some code does with the names of its enclosing scope."""

    binds: set[str] = field(default_factory=set)
    reads: set[str] = field(default_factory=set)
    modifies: set[str] = field(default_factory=set)  # As in `name[key] = value` or `name.append(value)`.
    calls: set[str] = field(default_factory=set)
    is_expensive: bool = False

    def merge(self, other: "Effects", excluded_names: Set[str] = frozenset()) -> None:
        self.binds |= other.binds - excluded_names
        self.reads |= other.reads - excluded_names
        self.modifies |= other.modifies - excluded_names
        self.calls |= other.calls - excluded_names
        self.is_expensive = self.is_expensive or other.is_expensive


def find_effects(node: ast.stmt) -> tuple[Effects, Effects]:
    """Return the effects of executing `node`, and those of later calling the functions that it defines."""
    scope = _Scope()
    scope.visit(node)
    return scope.immediate, scope.deferred


def list_imported_modules(tree: ast.AST) -> list[str]:
    """Return the modules that `tree` may import, also inside functions. `from a import b` gives "a" and "a.b"."""
    names: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.extend(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
            names.extend(f"{node.module}.{alias.name}" for alias in node.names)
    return [name for name in names if "__main__" not in name]  # Importing that one would run a program.


def _get_root_names(node: ast.AST) -> set[str]:
    """`{"a"}` for `a.b[0].c`, and an empty set for an expression that starts with no name."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return {node.id} if isinstance(node, ast.Name) else set()


def _requests_download(keyword: ast.keyword) -> bool:
    """True for torchvision's `download=True`, `pretrained=True` and `weights="DEFAULT"` or its enum."""
    match keyword:
        case ast.keyword(arg="download" | "pretrained", value=ast.Constant(value=True)):
            return True
        case ast.keyword(arg="weights", value=ast.Constant(value=str()) | ast.Attribute()):
            return True
    return False


class _Scope(ast.NodeVisitor):
    """Visits in evaluation order, so that reading a name that the same code has bound is no dependency."""

    def __init__(self) -> None:
        self.immediate = Effects()
        self.deferred = Effects()
        self.global_names: set[str] = set()

    def visit_all(self, *nodes: ast.AST | None) -> None:
        for node in nodes:
            if node is not None:
                self.visit(node)

    def add_read(self, name: str) -> None:
        if name not in self.immediate.binds:
            self.immediate.reads.add(name)

    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Store):
            self.add_read(node.id)
        if not isinstance(node.ctx, ast.Load):
            self.immediate.binds.add(node.id)

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> None:
        if not isinstance(node.ctx, ast.Load):
            self.immediate.modifies |= _get_root_names(node)
        self.generic_visit(node)

    visit_Subscript = visit_Attribute

    def visit_Call(self, node: ast.Call) -> None:
        root_names = _get_root_names(node.func)
        self.immediate.calls |= root_names
        match node.func:
            case ast.Attribute(attr=method) if method in MUTATING_METHODS:
                self.immediate.modifies |= root_names
            case ast.Attribute(attr=method) if method in EXPENSIVE_FUNCTIONS and "self" not in root_names:
                self.immediate.is_expensive = True
            case ast.Name(id="setattr") if node.args:
                self.immediate.modifies |= _get_root_names(node.args[0])
            case ast.Name(id="exec" | "globals"):
                self.immediate.binds.add(ANY_NAME)
        if any(map(_requests_download, node.keywords)):
            self.immediate.is_expensive = True
        self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> None:
        self.visit_all(node.value, *node.targets)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self.visit(node.annotation)
        if node.value is not None:
            self.visit_all(node.value, node.target)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        for name in _get_root_names(node.target):
            self.add_read(name)
        self.visit_all(node.value, node.target)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> None:
        self.visit_all(node.value, node.target)

    def visit_For(self, node: ast.For) -> None:
        self.visit_all(node.iter, node.target, *node.body, *node.orelse)

    def visit_ExceptHandler(self, node: ast.ExceptHandler | ast.MatchAs | ast.MatchStar) -> None:
        if node.name is not None:
            self.immediate.binds.add(node.name)
        self.generic_visit(node)

    visit_MatchAs = visit_MatchStar = visit_ExceptHandler

    def visit_Global(self, node: ast.Global) -> None:
        self.global_names.update(node.names)

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            package = alias.name.partition(".")[0]
            self.add_read(MODULE_PREFIX + package)
            self.immediate.binds.add(alias.asname or package)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        self.add_read(f"{MODULE_PREFIX}{node.module}")
        for alias in node.names:
            self.immediate.binds.add(alias.asname or alias.name)
            if alias.name in EXPENSIVE_FUNCTIONS:
                self.deferred.is_expensive = True

    def visit_decorators(self, decorators: list[ast.expr]) -> None:
        for decorator in decorators:
            self.visit(ast.Call(decorator, [], []))

    def visit_function(self, arguments: ast.arguments, *body: ast.AST) -> None:
        self.visit(arguments)  # Defaults and annotations belong to the enclosing scope.
        inner = _Scope()
        inner.visit_all(*body)
        parameters = {node.arg for node in ast.iter_child_nodes(arguments) if isinstance(node, ast.arg)}
        local_names = (parameters | inner.immediate.binds) - inner.global_names
        self.deferred.merge(inner.immediate, local_names)
        self.deferred.merge(inner.deferred, local_names)
        if "cls" in inner.immediate.modifies:
            self.deferred.modifies.add("cls")

    def visit_Lambda(self, node: ast.Lambda) -> None:
        self.visit_function(node.args, node.body)

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self.visit_decorators(node.decorator_list)
        self.visit_all(node.returns)
        self.visit_function(node.args, *node.body)
        self.immediate.binds.add(node.name)

    visit_AsyncFunctionDef = visit_FunctionDef

    def merge_inner_scope(self, inner: "_Scope") -> None:
        """Add the effects of a class body or a comprehension, which runs at once but has its own variables."""
        inner.immediate.binds.clear()
        self.immediate.merge(inner.immediate, excluded_names=set(self.immediate.binds))
        self.deferred.merge(inner.deferred)

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self.visit_decorators(node.decorator_list)
        self.visit_all(*node.bases, *node.keywords)
        inner = _Scope()
        inner.visit_all(*node.body)
        if "cls" in inner.deferred.modifies:
            inner.deferred.modifies.add(node.name)
        self.merge_inner_scope(inner)
        self.immediate.binds.add(node.name)

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> None:
        inner = _Scope()
        for generator in node.generators:
            inner.visit_all(generator.iter, generator.target, *generator.ifs)
        if isinstance(node, ast.DictComp):
            inner.visit_all(node.key, node.value)
        else:
            inner.visit(node.elt)
        inner.deferred.reads -= inner.immediate.binds
        self.merge_inner_scope(inner)

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp
