"""The package's public modules and definitions, read from the source so that torch is not imported."""

import ast
from dataclasses import dataclass
from pathlib import Path

Definition = ast.FunctionDef | ast.ClassDef
MAX_SIGNATURE_LENGTH = 76


@dataclass(frozen=True)
class Module:
    """A parsed module. `source_path` is relative to the directory that holds the package."""

    name: str
    source_path: str
    tree: ast.Module

    @property
    def is_package(self) -> bool:
        return self.source_path.endswith("/__init__.py")

    @property
    def is_public(self) -> bool:
        return not any(part.startswith("_") for part in self.name.split("."))


def read_modules(package_directory: Path) -> dict[str, Module]:
    """Parse every module of a package, and return them by their dotted names, in alphabetical order."""
    modules = {}
    for path in package_directory.rglob("[!.]*.py"):
        relative_path = path.relative_to(package_directory.parent)
        name = ".".join(relative_path.with_suffix("").parts).removesuffix(".__init__")
        tree = ast.parse(path.read_bytes(), relative_path.name)
        modules[name] = Module(name, relative_path.as_posix(), tree)
    return dict(sorted(modules.items()))


def list_public_definitions(scope: ast.Module | ast.ClassDef) -> list[Definition]:
    """Return the functions and classes in `scope` whose names have no leading underscore."""
    definitions = [node for node in scope.body if isinstance(node, Definition)]
    # Of a name's overloads, the last is the implementation.
    by_name = {node.name: node for node in definitions if not has_decorator(node, f"{node.name}.setter")}
    return [node for name, node in by_name.items() if not name.startswith("_")]


def find_exports(module: Module, modules: dict[str, Module]) -> list[tuple[Module, Definition]]:
    """Return each definition that `module` imports and lists in `__all__`, with the module that defines it."""
    exported_names = []
    for node in module.tree.body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            exported_names = ast.literal_eval(node.value)
    if not exported_names:
        return []

    exports = []
    for import_node in ast.walk(module.tree):
        if not isinstance(import_node, ast.ImportFrom) or import_node.module not in modules:
            continue
        origin = modules[import_node.module]
        names = [alias.name for alias in import_node.names if alias.name in exported_names]
        exports += [(origin, node) for node in list_public_definitions(origin.tree) if node.name in names]
    return sorted(exports, key=lambda export: export[1].name.lower())


def has_decorator(definition: Definition, name: str) -> bool:
    """Whether `definition` has the decorator `name`, with or without arguments."""
    return any(ast.unparse(node).partition("(")[0] == name for node in definition.decorator_list)


def _format_parameter(name: str, annotation: ast.expr | None, default: ast.expr | None = None) -> str:
    text = name
    if annotation is not None:
        text += f": {ast.unparse(annotation)}"
    if default is not None:
        text += f" = {ast.unparse(default)}"
    return text


def _list_parameters(function: ast.FunctionDef) -> list[str]:
    arguments = function.args
    positional = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parameters = []
    for argument, default in zip(positional, defaults):
        parameters.append(_format_parameter(argument.arg, argument.annotation, default))
    if arguments.posonlyargs:
        parameters.insert(len(arguments.posonlyargs), "/")
    if arguments.vararg:
        parameters.append(_format_parameter(f"*{arguments.vararg.arg}", arguments.vararg.annotation))
    elif arguments.kwonlyargs:
        parameters.append("*")
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults):
        parameters.append(_format_parameter(argument.arg, argument.annotation, default))
    if arguments.kwarg:
        parameters.append(_format_parameter(f"**{arguments.kwarg.arg}", arguments.kwarg.annotation))
    return [parameter for parameter in parameters if parameter not in ("self", "cls")]


def _list_constructor_parameters(definition: ast.ClassDef) -> list[str] | None:
    """Return the parameters of the constructor or the fields of a dataclass, or None if they are inherited."""
    fields = []
    for node in definition.body:
        if isinstance(node, ast.FunctionDef) and node.name in ("__init__", "__new__"):
            return _list_parameters(node)
        if isinstance(node, ast.AnnAssign):
            fields.append(_format_parameter(ast.unparse(node.target), node.annotation, node.value))
    is_named_tuple = "NamedTuple" in map(ast.unparse, definition.bases)
    if is_named_tuple or has_decorator(definition, "dataclass"):
        return fields
    return None


def format_signature(definition: Definition) -> str:
    """Return the signature as Python source. A class has the parameters of its constructor."""
    if isinstance(definition, ast.ClassDef):
        prefix = f"class {definition.name}"
        parameters = _list_constructor_parameters(definition)
        suffix = ""
    else:
        prefix = f"def {definition.name}"
        parameters = _list_parameters(definition)
        suffix = f" -> {ast.unparse(definition.returns)}" if definition.returns else ""
        if has_decorator(definition, "property") or has_decorator(definition, "cached_property"):
            return _format_parameter(definition.name, definition.returns)
    if parameters is None:
        return prefix

    signature = f"{prefix}({', '.join(parameters)}){suffix}"
    if len(signature) <= MAX_SIGNATURE_LENGTH:
        return signature
    parameter_lines = "".join(f"    {parameter},\n" for parameter in parameters)
    return f"{prefix}(\n{parameter_lines}){suffix}"
