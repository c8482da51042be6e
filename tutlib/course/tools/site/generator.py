"""Running Sphinx, which puts the pages into the Furo theme with a sidebar and a table of contents."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import furo
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import docutils_namespace

from tutlib.course.tools.site.pages import Page
from tutlib.course.tools.site.sidebar import Sidebar

STATIC_DIRECTORY = Path(__file__).with_name("static")
LIGHT_COLORS = {
    "color-brand-primary": "#00639b",
    "color-brand-content": "#00639b",
    "color-brand-visited": "#00639b",
    "color-success": "#007a59",
    "color-failure": "#b34a00",
}
DARK_COLORS = {
    "color-brand-primary": "#6cb8ec",
    "color-brand-content": "#6cb8ec",
    "color-brand-visited": "#6cb8ec",
    "color-success": "#3ccfa3",
    "color-failure": "#ff9a52",
}
SETTINGS = {
    "project": "tutlib",
    "language": "en",
    "html_title": "Transfer learning, by experiment",
    "html_theme": furo.__name__,
    "html_theme_options": {
        "top_of_page_buttons": [],
        "light_css_variables": LIGHT_COLORS,
        "dark_css_variables": DARK_COLORS,
    },
    "html_favicon": str(STATIC_DIRECTORY / "icon.svg"),
    "html_static_path": [str(STATIC_DIRECTORY)],
    "html_css_files": ["site.css", "sliders.css"],
    "html_js_files": ["sliders.js"],
    "html_permalinks_icon": "#",
    "html_copy_source": False,
    "html_show_copyright": False,
    "html_use_index": False,
    "pygments_style": "a11y-light",
    "pygments_dark_style": "github-dark",
}
UNUSED_FILES = (".buildinfo", "objects.inv")


def _build_section_tree(page: Page) -> nodes.section:
    """Nest the sections by their levels. The first one contains all the others."""
    ancestors: list[tuple[int, nodes.section]] = []
    for section in page.sections:
        node = nodes.section(ids=[section.anchor])
        node += nodes.title("", "", nodes.raw("", section.title, format="html"))
        node += nodes.raw("", "\n".join(section.blocks), format="html")
        while len(ancestors) > 1 and ancestors[-1][0] >= section.level:
            ancestors.pop()
        if ancestors:
            ancestors[-1][1].append(node)
        ancestors.append((section.level, node))
    return ancestors[0][1]


def _run_sphinx(pages: dict[str, Page], sidebar: Sidebar, work_directory: Path) -> None:
    def insert_page(app: Sphinx, document: Any) -> None:
        page = pages[app.env.docname]
        document.append(_build_section_tree(page))
        app.env.metadata[page.name].update(page.metadata, orphan="")

    def insert_navigation(
        app: Sphinx, name: str, template: str, context: dict[str, Any], document: Any
    ) -> None:
        # Sphinx's toctree copies the headings of every page for every page, which triples the build time.
        context["toctree"] = lambda **options: sidebar.render(pages[name])
        context["prev"] = sidebar.get_neighbor(pages[name], -1)
        context["next"] = sidebar.get_neighbor(pages[name], 1)

    assignments = [f"{name} = {value!r}\n" for name, value in SETTINGS.items()]
    (work_directory / "conf.py").write_text("".join(assignments), encoding="utf-8")
    with docutils_namespace():
        app = Sphinx(
            srcdir=work_directory / "source",
            confdir=work_directory,
            outdir=work_directory / "html",
            doctreedir=work_directory / "doctrees",
            buildername="html",
            status=None,
            warning=sys.stderr,
        )
        app.builder.search = False  # search.py replaces it.
        app.connect("doctree-read", insert_page, priority=100)  # Before Sphinx collects the titles.
        app.connect("html-page-context", insert_navigation, priority=100)  # Before the theme reads it.
        app.build()


def generate_html(pages: dict[str, Page], sidebar: Sidebar) -> dict[str, bytes]:
    """Render the pages in a temporary directory.

    Args:
        pages: The pages by name, "index" among them.
        sidebar: The navigation between them.

    Returns:
        The content of the pages and of the theme's files, by their paths in the site.
    """
    with tempfile.TemporaryDirectory() as directory:
        work_directory = Path(directory)
        for name in pages:
            source_path = work_directory / "source" / f"{name}.rst"
            source_path.parent.mkdir(parents=True, exist_ok=True)
            source_path.touch()  # Sphinx finds a page by its source file. `insert_page` supplies the content.
        _run_sphinx(pages, sidebar, work_directory)

        html_directory = work_directory / "html"
        files = {}
        for path in sorted(html_directory.rglob("*")):
            if path.is_file() and path.name not in UNUSED_FILES:
                files[path.relative_to(html_directory).as_posix()] = path.read_bytes()
        return files
