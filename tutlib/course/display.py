"""Text outputs: notices, tables and library source."""

import html
import inspect
from collections.abc import Mapping
from typing import Any

from IPython.display import display

from tutlib.metrics import Accuracy

# The symbol and the color of each kind of notice.
NOTICE_STYLES = {
    "success": ("✓", "#009E73"),
    "failure": ("✗", "#D55E00"),
    "pending": ("○", "#999999"),
    "info": ("", "#0072B2"),
}


def format_number(value: Any) -> str:
    """Format an integer or a large number with separators, and any other with three significant digits."""
    if isinstance(value, Accuracy | bool | str):
        return str(value)
    if isinstance(value, int) or abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def show_notice(kind: str, headline: str, detail: str = "") -> None:
    """Display a message with a colored border.

    Args:
        kind: A key of `NOTICE_STYLES`.
        headline: The first line, in bold.
        detail: An optional second line.
    """
    symbol, color = NOTICE_STYLES[kind]
    style = f"border-left: 4px solid {color}; padding: 0.3em 0.8em; margin: 0.3em 0"
    body = f"<b>{symbol} {html.escape(headline)}</b>"
    if detail:
        body += f"<br>{html.escape(detail)}"
    text = f"{symbol} {headline} {detail}".strip()
    display({"text/html": f'<div class="notice" style="{style}">{body}</div>', "text/plain": text}, raw=True)


def _render_row(cells: list[str], tag: str) -> str:
    markup = "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)
    return f"<tr>{markup}</tr>"


def table(rows: Mapping[Any, Mapping[str, Any]], title: str) -> None:
    """Display a table. An `Accuracy` shows ± one standard error, in percentage points.

    Args:
        rows: Maps each row's name to its values by column name. A missing value leaves its cell empty.
        title: The caption.
    """
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    header = ["", *columns]
    body = []
    for name, row in rows.items():
        values = [format_number(row.get(column, "")) for column in columns]
        body.append([str(name), *values])

    caption = f"<p><b>{html.escape(title)}</b></p>"
    header_markup = _render_row(header, "th")
    body_markup = "".join(_render_row(cells, "td") for cells in body)
    markup = f"{caption}<table><thead>{header_markup}</thead><tbody>{body_markup}</tbody></table>"
    lines = [" | ".join(cells) for cells in [header, *body]]
    display({"text/html": markup, "text/plain": "\n".join([title, *lines])}, raw=True)


def show_source(*objects: Any) -> None:
    """Display source code, read from the installed library.

    Args:
        *objects: Functions, classes or modules.
    """
    source = "\n\n".join(map(inspect.getsource, objects))
    display({"text/markdown": f"```python\n{source}```", "text/plain": source}, raw=True)
