"""The search page and its index.

Sphinx's own search finds whole pages, and fetches each for an excerpt, which fails on file://. A lesson is
long, so this index has an entry for each section, and it is a script, which a browser loads from any address.
"""

import json
import re

from tutlib.course.tools.site.pages import Page, extract_text, render_template

INDEX_PATH = "_static/search-index.js"
CODE_BLOCK = re.compile(r"<pre\b.*?</pre>", re.DOTALL)


def build_search_page() -> Page:
    """Build the page that the sidebar's search form submits to."""
    page = Page("search", metadata={"hide-toc": ""})
    page.add_heading(1, "Search")
    page.add_markup(render_template("search", index_path=INDEX_PATH), is_searchable=False)
    return page


def _extract_searchable_text(markup: str) -> str:
    """Code goes last, so that an excerpt shows prose if the prose matches."""
    code_blocks = CODE_BLOCK.findall(markup)
    return extract_text(CODE_BLOCK.sub("", markup) + "".join(code_blocks))


def build_search_index(pages: list[Page]) -> str:
    """Return the script that defines `SEARCH_INDEX`, which `static/search.js` reads."""
    entries = []
    for page in pages:
        for section in page.sections:
            text = _extract_searchable_text(" ".join(section.searchable_blocks))
            if not text:
                continue
            url = f"{page.name}.html#{section.anchor}"
            title = extract_text(section.title)
            entries.append({"url": url, "page": page.get_title(), "title": title, "text": text})
    return f"const SEARCH_INDEX = {json.dumps(entries, indent=0)};\n"
