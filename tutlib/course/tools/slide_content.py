"""A notebook cell as blocks of HTML, each with the height that it needs on a slide."""

import ast
import base64
import html
import io
import math
import re
import textwrap
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from latex2mathml.converter import convert
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from PIL import Image
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from tutlib.course.tools import notebooks

PROGRESS_BAR = re.compile(r"^.* \d+/\d+ \[\d+:\d+.*\]\s*$\n?", re.MULTILINE)
IMAGE_TYPES = ("image/svg+xml", "image/png", "image/jpeg", "image/gif")
# The metrics of slides/theme.css in pixels and characters, for DejaVu, the widest of its fonts.
CONTENT_WIDTH = 1184
MAX_FIGURE_HEIGHT = 440  # A figure grows beyond this if there is room.
CODE_COLUMNS = 79
CODE_LINE_HEIGHT = 32
MAX_CODE_LINES = 17
NOTICE_COLUMNS = 78
NOTICE_LINE_HEIGHT = 30
PROSE_COLUMNS = 70
PROSE_LINE_HEIGHT = 41
TABLE_ROW_HEIGHT = 44
BLOCK_GAP = 16
PYTHON_LEXER = PythonLexer()
CODE_FORMATTER = HtmlFormatter(nowrap=True)  # Shared, because constructing one takes as long as using it.


@dataclass(frozen=True)
class Block:
    """HTML that stays on one slide, and an estimate of its height in pixels."""

    markup: str
    height: int


def highlight_code(code: str, language: str = "python", attributes: str = "") -> str:
    """Return Python `code` as HTML with Pygments' classes, or an empty string for another language."""
    if language != "python":
        return ""  # markdown-it then escapes the code itself.
    return highlight(code, PYTHON_LEXER, CODE_FORMATTER)


def _render_math(tex: str, options: dict[str, Any]) -> str:
    return convert(tex, display="block" if options["display_mode"] else "inline")


MARKDOWN = (
    MarkdownIt("commonmark", {"highlight": highlight_code})
    .enable("table")
    .use(dollarmath_plugin, renderer=_render_math)
)


def _count_lines(text: str, column_count: int) -> int:
    return sum(max(1, len(textwrap.wrap(line, column_count))) for line in text.splitlines())


def _build_data_url(mime_type: str, content: str) -> str:
    """A notebook stores SVG as text or in base64, and other images in base64."""
    if content.lstrip().startswith("<"):
        content = base64.b64encode(content.encode()).decode()
    return f"data:{mime_type};base64,{''.join(content.split())}"


def embed_attachments(markup: str, attachments: Any) -> str:
    """Replace each reference to one of a cell's pasted images by a data URL."""

    def embed_attachment(match: re.Match[str]) -> str:
        bundle = (attachments or {}).get(unquote(html.unescape(match[1])), {})
        for mime_type, content in bundle.items():
            return f'src="{_build_data_url(mime_type, content)}"'
        return match[0]

    return re.sub(r'src="attachment:([^"]*)"', embed_attachment, markup)


def _render_markdown(source: str, attachments: Any = None) -> Block:
    """Render Markdown with its pasted images. A link to a lesson becomes a link to its deck."""
    markup = re.sub(r'(href="\w+)\.ipynb"', r'\1.html"', MARKDOWN.render(source))
    markup = re.sub(r"<p>(<img [^>]*>)</p>", r"\1", markup)  # An image alone is laid out as a figure.
    text = html.unescape(re.sub(r"<[^>]*>", "", markup)).strip()
    height = PROSE_LINE_HEIGHT * _count_lines(text, PROSE_COLUMNS) + BLOCK_GAP * markup.count("<p>")
    height += BLOCK_GAP * markup.count("<li>") + PROSE_LINE_HEIGHT * markup.count('display="block"')
    height += MAX_FIGURE_HEIGHT * markup.count("<img ")
    return Block(embed_attachments(markup, attachments), height)


def _render_image(mime_type: str, content: str, alt_text: str) -> Block:
    height = MAX_FIGURE_HEIGHT
    if mime_type != "image/svg+xml":
        with Image.open(io.BytesIO(base64.b64decode(content))) as image:
            height = min(height, CONTENT_WIDTH * image.height // image.width)
    return Block(f'<img src="{_build_data_url(mime_type, content)}" alt="{html.escape(alt_text)}">', height)


def _render_text(text: str) -> list[Block]:
    text = PROGRESS_BAR.sub("", text).strip("\n")
    if not text.strip():
        return []
    height = CODE_LINE_HEIGHT * _count_lines(text, CODE_COLUMNS)
    return [Block(f'<pre class="printed">{html.escape(text)}</pre>', height)]


def _render_html(markup: str) -> Block:
    """A notice or a table."""
    if "<table" in markup:
        caption = re.sub(r"<[^>]*>", "", markup.partition("<table")[0])
        caption_height = NOTICE_LINE_HEIGHT * _count_lines(caption, NOTICE_COLUMNS) + BLOCK_GAP
        return Block(
            markup, caption_height + TABLE_ROW_HEIGHT * (markup.count("<tr") + 1)
        )  # A heading may wrap.
    text = html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<br>", "\n")))
    return Block(markup, NOTICE_LINE_HEIGHT * (_count_lines(text, NOTICE_COLUMNS) + 1))


def render_output(output: Any) -> list[Block]:
    """Render one saved output of a code cell. An image is embedded as a data URL."""
    if output.output_type == "stream":
        return _render_text(output.text)
    data = output.get("data", {})
    for mime_type in IMAGE_TYPES:
        if mime_type in data:
            return [
                _render_image(mime_type, data[mime_type], output.metadata.get(mime_type, {}).get("alt", ""))
            ]
    if "text/markdown" in data:
        return [_render_markdown(data["text/markdown"])]
    if "text/html" in data:
        return [_render_html(data["text/html"])]
    return _render_text(data.get("text/plain", ""))


def _is_omitted_from_slide(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return all(map(_is_omitted_from_slide, statement.body + statement.orelse))
    return ast.unparse(statement).startswith(("import ", "from ", "lesson.claim", "lesson.record"))


def _render_code(code: str) -> list[Block]:
    """Render `code` without its imports and claims. Code that is too long for a slide is divided evenly."""
    lines = code.splitlines()
    for statement in reversed(ast.parse(code).body):
        if _is_omitted_from_slide(statement):
            del lines[statement.lineno - 1 : statement.end_lineno]
    code = re.sub(r"\n{3,}", "\n\n", "\n".join(lines).strip())
    if not code:
        return []
    lines = code.splitlines()
    highlighted_lines = highlight_code(code).splitlines()
    part_count = math.ceil(_count_lines(code, CODE_COLUMNS) / MAX_CODE_LINES)
    part_length = math.ceil(len(lines) / part_count)
    blocks = []
    for start in range(0, len(lines), part_length):
        markup = "\n".join(highlighted_lines[start : start + part_length])
        line_count = _count_lines("\n".join(lines[start : start + part_length]), CODE_COLUMNS)
        blocks.append(
            Block(f'<pre class="source"><code>{markup}</code></pre>', CODE_LINE_HEIGHT * line_count + 24)
        )
    return blocks


def render_cell(cell: Any) -> list[Block]:
    """Render a Markdown cell, or a code cell's outputs, after its code if it has the tag `show-code`."""
    if cell.cell_type != "code":
        return [_render_markdown(cell.source, cell.get("attachments"))]
    blocks = []
    if "show-code" in notebooks.get_tags(cell):
        blocks += _render_code(cell.source)
    for output in cell.outputs:
        blocks += render_output(output)
    return blocks
