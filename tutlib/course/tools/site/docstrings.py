"""Google-style docstrings as HTML."""

import html
import re
import textwrap

from markdown_it import MarkdownIt

from tutlib.course.tools.slide_content import highlight_code

# Docstrings use backticks and lists. Their asterisks, underscores and angle brackets are literal.
MARKDOWN = MarkdownIt("commonmark", {"html": False, "highlight": highlight_code}).disable("emphasis")
SECTION_PATTERN = re.compile(r"^([A-Z][a-z]+):\n((?:(?: +.*)?\n)+)", re.MULTILINE)
FIELD_PATTERN = re.compile(r"^(\*{0,2}\w[\w.]*(?:, \w+)*):\s", re.MULTILINE)
FIELD_SECTIONS = ("Args", "Attributes", "Raises")
BARE_URL_PATTERN = re.compile(r"(?<!\S)https://[\w./%#?=&~+-]*[\w/]")


def _render_text(text: str) -> str:
    return MARKDOWN.render(BARE_URL_PATTERN.sub(r"<\g<0>>", text))


def _render_fields(body: str) -> str:
    """Render lines of the form "name: description", whose continuation lines are indented."""
    introduction, *parts = FIELD_PATTERN.split(body)
    rows = ""
    for name, description in zip(parts[0::2], parts[1::2]):
        description_markup = _render_text(" ".join(description.split()))
        rows += f"<dt><code>{html.escape(name)}</code></dt><dd>{description_markup}</dd>"
    return f'{_render_text(introduction)}<dl class="fields">{rows}</dl>'


def _render_section(title: str, body: str) -> str:
    if title in FIELD_SECTIONS:
        markup = _render_fields(body)
    elif title == "Example":
        markup = f"<pre><code>{highlight_code(body)}</code></pre>"
    else:
        markup = _render_text(body)
    return f'<p class="rubric">{title}</p>{markup}'


def render_docstring(docstring: str) -> str:
    """Render a docstring whose common indentation has been removed."""
    summary, *parts = SECTION_PATTERN.split(docstring + "\n")
    markup = _render_text(summary)
    for title, body, following_text in zip(parts[0::3], parts[1::3], parts[2::3]):
        markup += _render_section(title, textwrap.dedent(body).strip())
        markup += _render_text(following_text)
    return markup
