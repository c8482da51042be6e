"""The landing page: the README's introduction, and a card for each lesson."""

import posixpath
import re
from dataclasses import dataclass

from tutlib.course.tools.site.links import LinkResolver
from tutlib.course.tools.site.pages import Page, extract_text, render_template

FIGURE_PATTERN = re.compile(r'<figure><a href="\.\./([^"]*)"')


@dataclass(frozen=True)
class Card:
    """A lesson's entry on the landing page. `image_url` is empty if the lesson has no figure."""

    url: str
    title: str
    question: str
    image_url: str


def _find_first_paragraph(page: Page) -> str:
    paragraphs = [block for block in page.sections[0].blocks if block.startswith("<p>")]
    return extract_text(paragraphs[0]) if paragraphs else ""


def _build_card(lesson_page: Page) -> Card:
    markup = "".join(block for section in lesson_page.sections for block in section.blocks)
    figure = FIGURE_PATTERN.search(markup)
    image_url = figure[1] if figure else ""
    question = _find_first_paragraph(lesson_page)
    return Card(f"{lesson_page.name}.html", lesson_page.get_title(), question, image_url)


def build_landing_page(pages: dict[str, Page], tracks: dict[str, list[str]], resolver: LinkResolver) -> Page:
    """Build the landing page from the other pages, by name, and the lesson names of each track."""
    cards = {}
    for title, lesson_names in tracks.items():
        cards[title] = [_build_card(pages[posixpath.join("lessons", name)]) for name in lesson_names]
    first_card = next(iter(cards.values()))[0]

    page = Page("index", metadata={"hide-toc": ""})
    page.add_heading(1, "Transfer learning, by experiment", anchor="home")
    introduction = _find_first_paragraph(pages["overview"])
    hero = render_template(
        "hero", introduction=introduction, first_card=first_card, repository=resolver.repository
    )
    page.add_markup(hero, is_searchable=False)
    for title, track_cards in cards.items():
        page.add_heading(2, title)
        page.add_markup(render_template("cards", cards=track_cards), is_searchable=False)
    return page
