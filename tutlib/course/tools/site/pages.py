"""A page of the site, as sections of HTML."""

import html
import posixpath
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import jinja2

BLOCK_BOUNDARY = re.compile(r"</(?:p|li|td|th|dt|dd|div|pre|h\d)>|<br>")
DISPLAY_MATH = re.compile(r'<math [^>]*display="block".*?</math>', re.DOTALL)
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tutlib.course.tools.site"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_template(name: str, /, **variables: Any) -> str:
    """Render `templates/NAME.html.j2`."""
    return TEMPLATES.get_template(f"{name}.html.j2").render(variables)


def extract_text(markup: str) -> str:
    """Return the text of `markup` on one line, without display equations, which are unreadable as text."""
    markup = DISPLAY_MATH.sub(" ", markup)
    markup = markup.replace("<mn>2</mn></msup>", "²")
    markup = BLOCK_BOUNDARY.sub(" ", markup)
    text = html.unescape(re.sub(r"<[^>]*>", "", markup))
    return " ".join(text.split())


def make_anchor(title: str) -> str:
    """Return the anchor that GitHub gives a heading, so that the manual's links work in both places."""
    text = extract_text(title).replace("²", "2").lower()
    return re.sub(r"[^\w -]", "", text).replace(" ", "-") or "section"


def get_relative_url(site_path: str, page_name: str) -> str:
    """Return the URL of a file of the site, relative to a page, so that the site works at any address."""
    return quote(posixpath.relpath(f"/{site_path}", posixpath.dirname(f"/{page_name}")))


@dataclass
class Section:
    """A heading, and the HTML between it and the next heading."""

    level: int
    title: str
    anchor: str
    blocks: list[str] = field(default_factory=list)
    searchable_blocks: list[str] = field(default_factory=list)


@dataclass
class Page:
    """A page, whose first section holds its title.

    Args:
        name: The path in the site without ".html", such as "lessons/07_distillation".
        sections: The content, in order.
        metadata: Sphinx's options for the page, such as "hide-toc".
    """

    name: str
    sections: list[Section] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)

    def add_heading(self, level: int, title: str, anchor: str | None = None) -> None:
        """Start a section. `title` is HTML, and a repeated anchor gets a numeric suffix."""
        base_anchor = anchor or make_anchor(title)
        used_anchors = {section.anchor for section in self.sections}
        anchor = base_anchor
        suffix = 0
        while anchor in used_anchors:
            suffix += 1
            anchor = f"{base_anchor}-{suffix}"
        self.sections.append(Section(level, title, anchor))

    def add_markup(self, markup: str, is_searchable: bool = True) -> None:
        """Append HTML to the last section. A page that has no heading yet is titled with its name."""
        if not self.sections:
            self.add_heading(1, html.escape(posixpath.basename(self.name)))
        self.sections[-1].blocks.append(markup)
        if is_searchable:
            self.sections[-1].searchable_blocks.append(markup)

    def get_title(self) -> str:
        """Return the title as plain text."""
        return extract_text(self.sections[0].title)

    def get_url(self, site_path: str) -> str:
        """Return the URL of a file of the site, relative to this page."""
        return get_relative_url(site_path, self.name)
