"""The API reference: a page for each package and for each top-level module."""

import ast
from pathlib import Path

from tutlib.course.tools.site.docstrings import render_docstring
from tutlib.course.tools.site.modules import (
    Definition,
    Module,
    find_exports,
    format_signature,
    list_public_definitions,
    read_modules,
)
from tutlib.course.tools.site.pages import Page, render_template
from tutlib.course.tools.site.prose import apply_theme
from tutlib.course.tools.site.repository import Repository
from tutlib.course.tools.slide_content import highlight_code

INDEX_NAME = "api/index"
COMMAND_PACKAGE = "tutlib.cli"  # Its functions are click commands, which the manual describes.


def _render_docstring(node: ast.Module | Definition) -> str:
    return render_docstring(ast.get_docstring(node) or "")


def _render_definition(definition: Definition) -> str:
    base_names = []
    members = []
    if isinstance(definition, ast.ClassDef):
        base_names = [ast.unparse(base) for base in definition.bases]
        members = [_render_definition(member) for member in list_public_definitions(definition)]
    return render_template(
        "definition",
        signature=highlight_code(format_signature(definition)),
        base_names=base_names,
        docstring=_render_docstring(definition),
        members=members,
    )


def _add_definitions(
    page: Page,
    level: int,
    module_name: str,
    definitions: list[tuple[Module, Definition]],
    repository: Repository | None,
) -> None:
    """Add a section for each definition, as imported from `module_name`."""
    for origin, definition in definitions:
        page.add_heading(level, definition.name, anchor=f"{module_name}.{definition.name}")
        source_link = ""
        if repository is not None:
            url = f"{repository.get_file_url(origin.source_path)}#L{definition.lineno}"
            source_link = f'<a href="{url}">source</a>'
        page.add_markup(
            f'<p class="origin"><span>{module_name}.{definition.name}</span> {source_link}</p>',
            is_searchable=False,
        )
        page.add_markup(apply_theme(_render_definition(definition)))


def _list_own_definitions(module: Module) -> list[tuple[Module, Definition]]:
    return [(module, definition) for definition in list_public_definitions(module.tree)]


def _build_module_page(module: Module, modules: dict[str, Module], repository: Repository | None) -> Page:
    """A package's page has its exports first, and then what else its modules define."""
    page = Page(f"api/{module.name}")
    page.add_heading(1, module.name, anchor=module.name)
    page.add_markup(apply_theme(_render_docstring(module.tree)))
    exports = find_exports(module, modules)
    _add_definitions(page, 2, module.name, exports + _list_own_definitions(module), repository)

    for submodule in modules.values():
        parent_name = submodule.name.rpartition(".")[0]
        if parent_name != module.name or submodule.is_package or not submodule.is_public:
            continue
        page.add_heading(2, submodule.name, anchor=f"module-{submodule.name}")
        page.add_markup(apply_theme(_render_docstring(submodule.tree)))
        definitions = find_exports(submodule, modules) + _list_own_definitions(submodule)
        remaining_definitions = [entry for entry in definitions if entry not in exports]
        _add_definitions(page, 3, submodule.name, remaining_definitions, repository)
    return page


def build_api_pages(package_directory: Path, repository: Repository | None) -> list[Page]:
    """Build the reference from the docstrings under `package_directory`. The first page lists the others."""
    modules = read_modules(package_directory)
    root = modules[package_directory.name]
    pages = []
    summaries = {}
    for module in modules.values():
        has_page = module.is_package or module.name.count(".") == 1
        if not has_page or not module.is_public or module.name in (root.name, COMMAND_PACKAGE):
            continue
        pages.append(_build_module_page(module, modules, repository))
        first_paragraph = (ast.get_docstring(module.tree) or "").partition("\n\n")[0]
        summaries[module.name] = render_docstring(first_paragraph)

    index_page = Page(INDEX_NAME, metadata={"hide-toc": ""})
    index_page.add_heading(1, "API reference")
    index_page.add_markup(_render_docstring(root.tree))
    index_page.add_markup(apply_theme(render_template("modules", summaries=summaries)), is_searchable=False)
    _add_definitions(index_page, 2, root.name, find_exports(root, modules), repository)
    return [index_page, *pages]
