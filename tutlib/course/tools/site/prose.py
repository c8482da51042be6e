"""Markdown and saved outputs as the HTML of a page."""

import html
import re
from dataclasses import dataclass
from typing import Any

from markdown_it.token import Token

from tutlib._utils.errors import TutlibError
from tutlib._utils.files import get_resource_path
from tutlib.course.tools.site.links import LinkResolver
from tutlib.course.tools.site.pages import Page
from tutlib.course.tools.site.terms import TermLinker
from tutlib.course.tools.slide_content import MARKDOWN, embed_attachments

STANDALONE_IMAGE = re.compile(r'^(?:<p>)?(?P<image><img src="(?P<url>[^"]*)"[^>]*>)(?:</p>)?$', re.MULTILINE)


def read_source(source_path: str) -> str:
    """Return the text of a file, given its path from the repository's root."""
    try:
        return get_resource_path(source_path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise TutlibError(f"{source_path} is not UTF-8: {error.reason} at byte {error.start}.") from error


def apply_theme(markup: str) -> str:
    """Wrap tables and code in the theme's containers, which scroll on a narrow screen."""
    markup = markup.replace("<table>", '<div class="table-wrapper"><table class="docutils">')
    markup = markup.replace("</table>", "</table></div>")
    return re.sub(r"<pre\b.*?</pre>", r'<div class="highlight">\g<0></div>', markup, flags=re.DOTALL)


@dataclass
class PageWriter:
    """Appends the content of a source file to its page.

    Args:
        page: Receives the content.
        source_path: The file's path from the repository's root, against which its links are resolved.
        resolver: Rewrites the links and images.
        term_linker: Links terms to the glossary, if given.
    """

    page: Page
    source_path: str
    resolver: LinkResolver
    term_linker: TermLinker | None = None

    def adapt_markup(self, markup: str) -> str:
        """Rewrite the links and images in `markup`, and apply the theme."""
        markup = self.resolver.rewrite_links(markup, self.source_path, self.page.name)
        markup = self.resolver.extract_images(markup, self.source_path, self.page.name)
        # The link opens the figure at full size, which a phone's screen is too narrow for.
        markup = STANDALONE_IMAGE.sub(r'<figure><a href="\g<url>">\g<image></a></figure>', markup)
        return apply_theme(markup)

    def render_markdown(self, source: str, attachments: Any = None) -> str:
        """Render Markdown without starting a section or linking a term."""
        return self.adapt_markup(embed_attachments(MARKDOWN.render(source), attachments))

    def render_inline(self, source: str) -> str:
        """Render one line of Markdown, without a paragraph around it."""
        return self.adapt_markup(MARKDOWN.renderInline(source))

    def add_markdown(self, source: str, attachments: Any = None) -> None:
        """Append Markdown to the page. Each heading starts a section."""
        block: list[Token] = []
        for token in MARKDOWN.parse(source):
            block.append(token)
            is_block_end = token.level == 0 and token.nesting != 1
            if is_block_end:
                self._add_block(block, attachments)
                block = []

    def _add_block(self, tokens: list[Token], attachments: Any) -> None:
        if tokens[0].type == "heading_open":
            level = int(tokens[0].tag.removeprefix("h"))
            self.page.add_heading(level, self._render_tokens(tokens[1:-1], attachments))
            return
        if self.term_linker is not None:
            self.term_linker.link_terms(tokens)
        markup = self._render_tokens(tokens, attachments)
        if not re.fullmatch(r"\s*<!--.*?-->\s*", markup):
            self.page.add_markup(markup)

    def _render_tokens(self, tokens: list[Token], attachments: Any) -> str:
        markup = MARKDOWN.renderer.render(tokens, MARKDOWN.options, {})
        return self.adapt_markup(embed_attachments(markup, attachments))


def build_manual_page(source_path: str, resolver: LinkResolver) -> Page:
    """Build the page of a Markdown file, given its path from the repository's root."""
    page = Page(resolver.page_names[source_path])
    source = read_source(source_path)
    PageWriter(page, source_path, resolver).add_markdown(source)
    if not page.sections:
        page.add_heading(1, html.escape(source_path))
    return page
