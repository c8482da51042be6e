"""A lesson's page, from the notebook's saved outputs and the quiz."""

import re
from typing import Any

from tutlib.course.tools import notebooks
from tutlib.course.tools.site.links import LinkResolver
from tutlib.course.tools.site.pages import Page, render_template
from tutlib.course.tools.site.prose import PageWriter, apply_theme
from tutlib.course.tools.site.quizzes import QUIZ_DIRECTORY, Question
from tutlib.course.tools.site.sliders import render_slider
from tutlib.course.tools.site.terms import TermLinker
from tutlib.course.tools.slide_content import highlight_code, render_output


def _render_collapsed(summary: str, markup: str, css_class: str) -> str:
    return f'<details class="{css_class}"><summary>{summary}</summary>{markup}</details>'


def _is_code_collapsed(cell: Any) -> bool:
    """Code that sets the lesson up or displays a result is secondary to the prose and to that result."""
    tags = notebooks.get_tags(cell)
    if "show-code" in tags or "exercise" in tags:
        return False
    if "parameters" in tags or "setup" in tags:
        return True
    return any(output.output_type == "display_data" for output in cell.outputs)


def _render_code(cell: Any) -> str:
    return apply_theme(f"<pre><code>{highlight_code(cell.source)}</code></pre>")


def _add_collapsed_code(markup: str, page: Page) -> None:
    """Consecutive collapsed cells share one toggle."""
    blocks = page.sections[-1].blocks if page.sections else []
    if blocks and blocks[-1].startswith('<details class="code">'):
        blocks[-1] = blocks[-1].removesuffix("</details>") + markup + "</details>"
    else:
        page.add_markup(_render_collapsed("Show the code", markup, "code"), is_searchable=False)


def _add_code_cell(cell: Any, writer: PageWriter) -> None:
    if _is_code_collapsed(cell):
        _add_collapsed_code(_render_code(cell), writer.page)
    else:
        writer.page.add_markup(_render_code(cell))
    if "exercise" in notebooks.get_tags(cell):
        return  # The saved output says only that the exercise is unsolved.

    for output in cell.outputs:
        slider = render_slider(output)
        if slider is not None:
            writer.page.add_markup(slider, is_searchable=False)
            continue
        for block in render_output(output):
            writer.page.add_markup(f'<div class="output">{writer.adapt_markup(block.markup)}</div>')


def _add_solution(cell: Any, writer: PageWriter) -> None:
    if cell.cell_type == "code":
        markup = _render_code(cell)
    else:
        markup = writer.render_markdown(cell.source, cell.get("attachments"))
    # A solution in Markdown has its own <details>, which collapses it in Jupyter too.
    details = re.fullmatch(r"<details[^>]*>\s*<summary>(.*?)</summary>(.*)</details>\s*", markup, re.DOTALL)
    summary, body = details.groups() if details else ("Solution", markup)
    writer.page.add_markup(_render_collapsed(summary, body, "solution"), is_searchable=False)


def _add_quiz(page: Page, name: str, questions: list[Question], resolver: LinkResolver) -> None:
    writer = PageWriter(page, f"{QUIZ_DIRECTORY}/{name}.toml", resolver)
    page.add_heading(2, "Quiz")
    page.add_markup(render_template("quiz", questions=questions, writer=writer), is_searchable=False)


def build_lesson_page(
    name: str, notebook: Any, questions: list[Question], resolver: LinkResolver, term_linker: TermLinker
) -> Page:
    """Build a lesson's page.

    Args:
        name: The notebook's file name without its suffix.
        notebook: The lesson, with its saved outputs.
        questions: The quiz, which may be empty.
        resolver: Rewrites the links and images.
        term_linker: Links this page's terms to the glossary.
    """
    source_path = f"notebooks/{name}.ipynb"
    page = Page(resolver.page_names[source_path])
    writer = PageWriter(page, source_path, resolver, term_linker)
    for cell in notebook.cells:
        if not cell.source.strip():
            continue
        if "solution" in notebooks.get_tags(cell):
            _add_solution(cell, writer)
        elif cell.cell_type == "code":
            _add_code_cell(cell, writer)
        elif cell.cell_type == "markdown":
            writer.add_markdown(cell.source, cell.get("attachments"))
    if questions:
        _add_quiz(page, name, questions, resolver)

    buttons = render_template("buttons", page=page, name=name, repository=resolver.repository)
    page.sections[0].blocks.insert(0, buttons)
    return page
