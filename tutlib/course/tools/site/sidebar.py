"""The sidebar, and the links to the previous and the next page."""

import html
import re
from dataclasses import dataclass

from tutlib.course.tools.site.pages import Page, render_template


@dataclass(frozen=True)
class Sidebar:
    """The order of the site's pages.

    Args:
        pages: The pages by name.
        groups: The page names under each caption.
        children: The page names that are nested under a page of a group.
    """

    pages: dict[str, Page]
    groups: dict[str, list[str]]
    children: dict[str, list[str]]

    def get_label(self, name: str) -> str:
        """Return a page's title, with "Lesson 7: Distillation" shortened to "7. Distillation"."""
        if name == "overview":  # The README's title repeats the site's.
            return "About the course"
        return re.sub(r"^Lesson (\d+):", r"\1.", self.pages[name].get_title())

    def render(self, page: Page) -> str:
        """Return the sidebar of `page`, in the markup of Sphinx's `toctree`."""
        return render_template("sidebar", sidebar=self, page=page)

    def get_neighbor(self, page: Page, offset: int) -> dict[str, str] | None:
        """Return the link and the title of the page that is `offset` positions after `page`, if there is one."""
        names = []
        for group_names in self.groups.values():
            for name in group_names:
                names += [name, *self.children.get(name, [])]
        if page.name not in names:
            return None
        index = names.index(page.name) + offset
        if not 0 <= index < len(names):
            return None
        neighbor = self.pages[names[index]]
        return {
            "link": page.get_url(f"{neighbor.name}.html"),
            "title": html.escape(self.get_label(neighbor.name)),
        }
