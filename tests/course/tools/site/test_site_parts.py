"""The website's parts, on small inputs."""

import ast
import json

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from tutlib import TutlibError
from tutlib._utils import files
from tutlib.course.tools.site import navigation
from tutlib.course.tools.site.build import build_site
from tutlib.course.tools.site.docstrings import render_docstring
from tutlib.course.tools.site.links import LinkResolver
from tutlib.course.tools.site.modules import format_signature
from tutlib.course.tools.site.pages import Page
from tutlib.course.tools.site.prose import PageWriter
from tutlib.course.tools.site.publishing import write_site
from tutlib.course.tools.site.quizzes import parse_quiz
from tutlib.course.tools.site.repository import Repository, parse_repository
from tutlib.course.tools.site.terms import Term, TermLinker

QUIZ = """
[[question]]
text = 'Is $T^2$ needed?'
[[question.option]]
text = "Yes"
correct = true
explanation = "It restores the gradient's scale."
[[question.option]]
text = "No"
correct = false
explanation = "The soft term would vanish."
"""


def render_prose(source, repository=None, term_linker=None):
    page = Page("lessons/01_first")
    resolver = LinkResolver({"docs/api.md": "docs/api", "notebooks/02_b.ipynb": "lessons/02_b"}, repository)
    PageWriter(page, "notebooks/01_first.ipynb", resolver, term_linker).add_markdown(source)
    return BeautifulSoup("".join(page.sections[-1].blocks), "html.parser")


def list_links(soup):
    return [(link.text, link["href"]) for link in soup.select("a")]


def read_files(directory):
    paths = [path for path in directory.rglob("[!.]*") if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    "address",
    [
        "https://github.com/ada/my.course",
        "https://github.com/ada/my.course/",
        "https://github.com/ada/my.course.git",
        "git@github.com:ada/my.course.git",
        "ssh://git@github.com/ada/my.course.git/",
    ],
)
def test_parse_repository_accepts_each_form(address):
    assert parse_repository(address).url == "https://github.com/ada/my.course"


@pytest.mark.parametrize(
    "address",
    [
        "",
        "ada/course",
        "https://example.com/ada/course",
        "https://github.com/ada",
        "https://github.com/a/b/tree/c",
    ],
)
def test_site_rejects_other_addresses(tutlib, tmp_path, address):
    result = tutlib("site", "--out", tmp_path / "site", "--repository", address)
    assert result.exit_code == 1
    assert "https://github.com/OWNER/REPO" in result.output
    assert not (tmp_path / "site").exists()


def test_revision_requires_repository():
    with pytest.raises(TutlibError, match="--revision requires --repository"):
        parse_repository(None, "v1")


def test_links_point_to_pages_or_the_repository():
    source = "[a](02_b.ipynb) [b](../docs/api.md#mmd) [c](../LICENSE) [d](#top) `[e](02_b.ipynb)`"
    page_links = [("a", "02_b.html"), ("b", "../docs/api.html#mmd")]
    assert list_links(render_prose(source)) == [*page_links, ("d", "#top")]
    license_link = ("c", "https://github.com/ada/course/blob/v1/LICENSE")
    assert list_links(render_prose(source, Repository("ada/course", "v1"))) == [
        *page_links,
        license_link,
        ("d", "#top"),
    ]


def test_link_to_missing_page_is_reported_and_omitted(caplog):
    assert list_links(render_prose("[a](../docs/missing.md)", Repository("ada/course"))) == []
    assert "notebooks/01_first.ipynb links to docs/missing.md" in caplog.text


def test_remote_image_becomes_its_alt_text():
    assert str(render_prose("![a badge](https://example.com/badge.svg)")).strip() == "<p>a badge</p>"


def test_repeated_headings_get_githubs_anchors():
    page = Page("page")
    PageWriter(page, "page.md", LinkResolver({})).add_markdown("# The GPU, and `full`\n## Loss\n## Loss")
    assert [section.anchor for section in page.sections] == ["the-gpu-and-full", "loss", "loss-1"]


def test_terms_are_linked_in_bold_and_at_first_unambiguous_use():
    terms = {"probe": Term("probe", ""), "linear probe": Term("linear", ""), "CLIP": Term("clip", "")}
    source = "`probe`, [a probe](#top), a clip & Linear probes. A linear probe, a probe, a probe and a **probe**. CLIP"
    soup = render_prose(source, term_linker=TermLinker(terms, "g.html"))
    assert list_links(soup) == [
        ("a probe", "#top"),
        ("Linear probes", "g.html#linear"),
        ("probe", "g.html#probe"),
        ("CLIP", "g.html#clip"),
    ]
    assert soup.select_one("strong a") is not None
    assert soup.text == render_prose(source).text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "correct = false",
            "correct = true",
            "question 1 must have exactly 1 option with correct = true, got 2",
        ),
        ("correct = true", "correct = false", "got 0"),
        (
            "correct = false",
            'correct = "no"',
            "question 1, option 2: correct must be true or false, got 'no'",
        ),
        ('text = "No"', 'text = " "', "option 2: text must be a non-empty string"),
        ('explanation = "The', 'reason = "The', "option 2 must have the keys"),
        ("'Is $T^2$ needed?'", r'"$\alpha$"', "not valid TOML"),
        ("[[question]]", "[question]", "question must be a non-empty array"),
    ],
)
def test_parse_quiz_names_the_fault(old, new, message):
    with pytest.raises(TutlibError, match=f"quiz.toml.*{message}"):
        parse_quiz(QUIZ.replace(old, new), "quiz.toml")


def test_docstring_sections_are_rendered():
    docstring = (
        "Add a*b*c to <name>. Paper: https://example.com/a_b.\n\n"
        "Args:\n    rank: The `rank`,\n        continued: here.\n    **options: Others.\n\n"
        "Example:\n    if x:\n        add(x)\n\nA last remark."
    )
    soup = BeautifulSoup(render_docstring(docstring), "html.parser")
    assert soup.p.text == "Add a*b*c to <name>. Paper: https://example.com/a_b."
    assert soup.a["href"] == "https://example.com/a_b"
    assert [term.text for term in soup.select("dt")] == ["rank", "**options"]
    assert soup.dd.text.strip() == "The rank, continued: here."
    assert soup.pre.text == "if x:\n    add(x)\n"
    assert soup.select("p")[-1].text == "A last remark."


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "def f(a, /, b: int = 2, *, c, d=4, **e) -> int: ...",
            "def f(a, /, b: int = 2, *, c, d = 4, **e) -> int",
        ),
        ("class A:\n def __init__(self, *columns, seed=0): ...", "class A(*columns, seed = 0)"),
        ("@dataclass(frozen=True)\nclass A:\n x: int\n y: str = 'a'", "class A(x: int, y: str = 'a')"),
        ("@property\ndef size(self) -> int: ...", "size: int"),
    ],
)
def test_format_signature(source, expected):
    assert format_signature(ast.parse(source).body[0]) == expected


def test_new_lessons_and_pages_join_the_sidebar():
    tracks = navigation.group_lessons(["01_a", "10_b", "42_new"])
    sidebar = navigation.group_pages(tracks, ["docs/new", "changelog"])
    assert sidebar["The core"] == ["lessons/01_a", "lessons/10_b"]
    assert sidebar["More lessons"] == ["lessons/42_new"]
    assert sidebar["Reference"] == ["changelog", "docs/new"]


def test_rebuild_removes_only_its_unedited_stale_files(tmp_path):
    write_site({"index.html": b"1", "a/stale.html": b"2", "a/edited.html": b"3"}, tmp_path)
    write_site({"index.html": b"4"}, tmp_path / "v1")
    (tmp_path / "a/edited.html").write_bytes(b"edited")
    (tmp_path / "CNAME").write_bytes(b"domain")
    write_site({"index.html": b"5", "a/new.html": b"6"}, tmp_path)
    assert read_files(tmp_path) == {
        "index.html": b"5",
        "a/new.html": b"6",
        "a/edited.html": b"edited",
        "CNAME": b"domain",
        "v1/index.html": b"4",
    }


def test_edited_page_stops_the_rebuild_until_overwrite(tmp_path):
    write_site({"a.html": b"1", "stale.html": b"2", "z.html": b"3"}, tmp_path)
    (tmp_path / "z.html").write_bytes(b"edited")
    new_files = {"a.html": b"4", "z.html": b"5"}
    with pytest.raises(TutlibError, match="z.html was edited"):
        write_site(new_files, tmp_path)
    assert read_files(tmp_path) == {"a.html": b"1", "stale.html": b"2", "z.html": b"edited"}
    write_site(new_files, tmp_path, overwrite=True)
    assert read_files(tmp_path) == new_files


@pytest.fixture
def shipped_directory(tmp_path, monkeypatch):
    """The resources of an installed package that has one lesson."""
    package_directory = tmp_path / "tutlib"
    sources = {
        "__init__.py": '"""The package."""',
        "shipped/README.md": "# Course\n\nAn introduction, and the [licence](LICENSE).",
        "shipped/CHANGELOG.md": "# Changelog",
        "shipped/data/README.md": "# Data",
        "shipped/slides/README.md": "# Slides",
        "shipped/slides/theme.css": "",
        "shipped/docs/glossary.md": "# Glossary\n\n## Probe\nAlso: linear head\nA classifier of features.",
        "shipped/docs/quizzes/01_first.toml": QUIZ,
    }
    for name, text in sources.items():
        files.write_text(package_directory / name, text)
    cells = [
        new_markdown_cell("# Lesson 1: First\n\nFit a linear head."),
        new_code_cell("print(1)", outputs=[new_output("stream", text="<1>")]),
        new_code_cell("answer = 42", metadata={"tags": ["solution"]}),
    ]
    files.write_text(
        package_directory / "shipped/notebooks/01_first.ipynb", nbformat.writes(new_notebook(cells=cells))
    )
    monkeypatch.setattr(files, "IN_CHECKOUT", False)
    monkeypatch.setattr(files, "PACKAGE_DIRECTORY", package_directory)
    monkeypatch.setattr("tutlib.course.tools.site.build.PACKAGE_DIRECTORY", package_directory)
    return package_directory / "shipped"


def test_installed_package_builds_without_an_address(shipped_directory, tmp_path):
    build_site(tmp_path / "site")
    site_files = read_files(tmp_path / "site")
    soup = BeautifulSoup(site_files["lessons/01_first.html"], "html.parser")
    assert list_links(soup.select_one(".buttons")) == [
        ("Download notebook", "../notebooks/01_first.ipynb"),
        ("Slides", "../slides/01_first.html"),
    ]
    assert soup.select_one("a.term")["href"] == "../docs/glossary.html#probe"
    assert soup.select_one(".output").text == "<1>"
    assert "answer = 42" in soup.select_one("details.solution:not([open])").text
    assert len(json.loads(site_files["notebooks/01_first.ipynb"])["cells"]) == 3
    assert b"LICENSE" not in site_files["overview.html"]

    (shipped_directory / "docs/quizzes/01_first.toml").write_text("[[question]]")
    with pytest.raises(TutlibError, match="01_first.toml: question 1"):
        build_site(tmp_path / "site")
    assert read_files(tmp_path / "site") == site_files


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("## Probe\n\nAlso: head\n\n## Rank\n\nText.", "'Probe' needs a term and a definition"),
        ("## Probe\n\nAlso: head\n\nText.\n\n## Head\n\nText.", "'Head' belongs to two entries"),
    ],
)
def test_glossary_faults_are_named(shipped_directory, tmp_path, entries, message):
    (shipped_directory / "docs/glossary.md").write_text(entries)
    with pytest.raises(TutlibError, match=message):
        build_site(tmp_path / "site")
