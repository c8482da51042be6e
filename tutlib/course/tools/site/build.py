"""Assembling the site: the pages, the decks, the notebooks and the search index."""

from pathlib import Path
from typing import Any

from tutlib._utils.files import PACKAGE_DIRECTORY, check_writable, encode_text
from tutlib.course.tools import notebooks
from tutlib.course.tools.hosted import make_hosted_notebook
from tutlib.course.tools.site import api, navigation, search
from tutlib.course.tools.site.generator import generate_html
from tutlib.course.tools.site.glossary import GLOSSARY_PATH, build_glossary
from tutlib.course.tools.site.landing import build_landing_page
from tutlib.course.tools.site.lessons import build_lesson_page
from tutlib.course.tools.site.links import LinkResolver
from tutlib.course.tools.site.pages import get_relative_url
from tutlib.course.tools.site.prose import build_manual_page
from tutlib.course.tools.site.publishing import write_site
from tutlib.course.tools.site.quizzes import read_quizzes
from tutlib.course.tools.site.repository import Repository
from tutlib.course.tools.site.sidebar import Sidebar
from tutlib.course.tools.site.terms import TermLinker
from tutlib.course.tools.slides import render_deck


def _build_lesson_files(lesson: Path, notebook: Any, resolver: LinkResolver) -> dict[str, bytes]:
    """Return the lesson's deck and its notebook, by their paths in the site."""
    notebook_path = f"notebooks/{lesson.name}"
    deck_name = f"slides/{lesson.stem}"
    deck = resolver.rewrite_links(render_deck(lesson), notebook_path, deck_name)
    repository = resolver.repository
    if repository is not None:
        lessons_url = repository.get_colab_url("notebooks")
        notebook = make_hosted_notebook(notebook, repository.url, repository.revision, lessons_url)
    return {f"{deck_name}.html": encode_text(deck), notebook_path: notebooks.encode_notebook(notebook)}


def render_site(lessons: list[Path], repository: Repository | None = None) -> dict[str, bytes]:
    """Return the content of every file of the site, by its path in the site."""
    resolver = LinkResolver(navigation.find_page_names(lessons), repository)
    quizzes = read_quizzes(lessons)
    glossary_page, terms = build_glossary(resolver)
    manual_pages = [glossary_page]
    for source_path in resolver.page_names:
        if source_path.endswith(".md") and source_path != GLOSSARY_PATH:
            manual_pages.append(build_manual_page(source_path, resolver))

    files = {".nojekyll": b""}  # Without it, GitHub Pages omits the directories that start with "_".
    lesson_pages = []
    for lesson in lessons:
        notebook = notebooks.read_notebook(lesson)
        files.update(_build_lesson_files(lesson, notebook, resolver))
        glossary_url = get_relative_url(f"{glossary_page.name}.html", f"lessons/{lesson.stem}")
        questions = quizzes.get(lesson.stem, [])
        term_linker = TermLinker(terms, glossary_url)
        lesson_pages.append(build_lesson_page(lesson.stem, notebook, questions, resolver, term_linker))

    api_index, *module_pages = api.build_api_pages(PACKAGE_DIRECTORY, repository)
    manual_pages.append(api_index)
    pages = {page.name: page for page in lesson_pages + manual_pages + module_pages}
    files[search.INDEX_PATH] = encode_text(search.build_search_index(list(pages.values())))
    tracks = navigation.group_lessons([lesson.stem for lesson in lessons])
    for page in (build_landing_page(pages, tracks, resolver), search.build_search_page()):
        pages[page.name] = page

    groups = navigation.group_pages(tracks, [page.name for page in manual_pages])
    sidebar = Sidebar(pages, groups, children={api_index.name: [page.name for page in module_pages]})
    return resolver.images | files | generate_html(pages, sidebar)


def build_site(output_directory: Path, repository: Repository | None = None, overwrite: bool = False) -> Path:
    """Build the course's website from the saved notebooks and the manual.

    Args:
        output_directory: Receives the site, once all of it has been rendered.
        repository: With it, lessons get Colab and Kaggle buttons, and other files are linked on GitHub.
        overwrite: Whether to replace a file that is not an unedited output of `site`.

    Returns:
        The path of the landing page.
    """
    index_path = output_directory / "index.html"
    check_writable(index_path)
    lessons = notebooks.find_lessons()
    write_site(render_site(lessons, repository), output_directory, overwrite, lessons)
    return index_path
