"""Links from a lesson's prose to the glossary."""

import html
import re
from dataclasses import dataclass, field

from markdown_it.token import Token

WORD_PATTERN = re.compile(r"\w+(?:-\w+)*")
ORDINARY_WORD_PATTERN = re.compile(r"[A-Za-z][a-z]*")  # Such as "head", which has other senses too.
MAX_TERM_WORDS = 5


@dataclass(frozen=True)
class Term:
    """An entry of the glossary: its anchor, and its definition as plain text."""

    anchor: str
    definition: str


def normalize_spelling(spelling: str) -> str:
    """Return the key of a term. Case counts after the first letter, so "clip" does not match "CLIP"."""
    if spelling[1:] == spelling[1:].lower():
        return spelling.lower()
    return spelling


@dataclass
class TermLinker:
    """Links every bold term of one page, and the first use in plain text of each term that is not an ordinary word.

    Args:
        terms: The glossary, by the normalized form of each spelling.
        glossary_url: The glossary's URL, relative to the page.
        linked_terms: The terms that the page has linked so far.
    """

    terms: dict[str, Term]
    glossary_url: str
    linked_terms: set[Term] = field(default_factory=set)

    def link_terms(self, tokens: list[Token]) -> None:
        """Add the links to parsed Markdown, in place. Code, equations and other links are left alone."""
        for token in tokens:
            if token.type == "inline" and token.children:
                self._link_inline_tokens(token.children)

    def _link_inline_tokens(self, tokens: list[Token]) -> None:
        open_tags = []
        for token in tokens:
            if token.nesting == 1:
                open_tags.append(token.tag)
            elif token.nesting == -1:
                open_tags.pop()
            elif token.type == "text" and "a" not in open_tags:
                token.content = self._link_text(token.content, is_bold="strong" in open_tags)
                token.type = "html_inline"

    def _find_term(self, spelling: str) -> Term | None:
        key = normalize_spelling(spelling)
        return self.terms.get(key) or self.terms.get(key.removesuffix("s"))

    def _link_text(self, text: str, is_bold: bool) -> str:
        bold_term = self._find_term(text) if is_bold else None
        if bold_term is not None:
            return self._render_link(bold_term, text)

        words = list(WORD_PATTERN.finditer(text))
        markup = ""
        copied_length = 0
        matched_length = 0
        for index, first_word in enumerate(words):
            start = first_word.start()
            if start < matched_length:
                continue
            for last_word in reversed(words[index : index + MAX_TERM_WORDS]):  # The longest term wins.
                spelling = text[start : last_word.end()]
                term = self._find_term(spelling)
                if term is None or ORDINARY_WORD_PATTERN.fullmatch(spelling):
                    continue
                matched_length = last_word.end()
                if term not in self.linked_terms:
                    markup += html.escape(text[copied_length:start]) + self._render_link(term, spelling)
                    copied_length = matched_length
                break
        return markup + html.escape(text[copied_length:])

    def _render_link(self, term: Term, spelling: str) -> str:
        self.linked_terms.add(term)
        attributes = f'href="{self.glossary_url}#{term.anchor}" title="{html.escape(term.definition)}"'
        return f'<a class="term" {attributes}>{html.escape(spelling)}</a>'
