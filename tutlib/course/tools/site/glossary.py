"""The glossary's page and terms, from `docs/glossary.md`."""

import html
import re

from tutlib._utils.errors import TutlibError
from tutlib.course.tools.site.links import LinkResolver
from tutlib.course.tools.site.pages import Page, extract_text
from tutlib.course.tools.site.prose import PageWriter, read_source
from tutlib.course.tools.site.terms import Term, normalize_spelling

GLOSSARY_PATH = "docs/glossary.md"
ENTRY_PATTERN = re.compile(r"(?P<term>.*)\s*(?:^Also:(?P<aliases>.*))?(?P<definition>(?s:.*))", re.MULTILINE)


def _add_entry(entry_source: str, writer: PageWriter, terms: dict[str, Term]) -> None:
    """Add the entry to the page, and its spellings to `terms`."""
    entry = ENTRY_PATTERN.fullmatch(entry_source)
    assert entry is not None  # Every part of the pattern may be empty.
    if not entry["term"].strip() or not entry["definition"].strip():
        raise TutlibError(f"{GLOSSARY_PATH}: the entry {entry['term']!r} needs a term and a definition.")
    title = writer.render_inline(entry["term"].strip())
    definition = writer.render_markdown(entry["definition"])
    aliases = [alias.strip() for alias in (entry["aliases"] or "").split(",") if alias.strip()]
    aliases = [extract_text(writer.render_inline(alias)) for alias in aliases]

    writer.page.add_heading(2, title)
    if aliases:
        writer.page.add_markup(f'<p class="aliases">Also: {html.escape(", ".join(aliases))}</p>')
    writer.page.add_markup(definition)

    term = Term(writer.page.sections[-1].anchor, extract_text(definition))
    for spelling in [extract_text(title), *aliases]:
        first_term = terms.setdefault(normalize_spelling(spelling), term)
        if first_term != term:
            raise TutlibError(
                f"{GLOSSARY_PATH}: the spelling {spelling!r} belongs to two entries, "
                f"#{first_term.anchor} and #{term.anchor}."
            )


def _render_letter_index(page: Page) -> str:
    anchors_by_letter: dict[str, str] = {}
    for section in page.sections[1:]:
        anchors_by_letter.setdefault(section.anchor[0].upper(), section.anchor)
    links = [f'<a href="#{anchor}">{letter}</a>' for letter, anchor in sorted(anchors_by_letter.items())]
    return f'<nav class="letter-index" aria-label="Terms by first letter">{"".join(links)}</nav>'


def build_glossary(resolver: LinkResolver) -> tuple[Page, dict[str, Term]]:
    """Return the glossary's page, and its terms by the normalized form of each spelling."""
    page = Page(resolver.page_names[GLOSSARY_PATH])
    writer = PageWriter(page, GLOSSARY_PATH, resolver)
    introduction, *entry_sources = re.split(r"^## ", read_source(GLOSSARY_PATH), flags=re.MULTILINE)
    writer.add_markdown(introduction.strip() or "# Glossary")
    terms: dict[str, Term] = {}
    for entry_source in entry_sources:
        _add_entry(entry_source, writer, terms)
    page.sections[0].blocks.append(_render_letter_index(page))
    return page, terms
