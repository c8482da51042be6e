"""The whole website, built once, and read from disk and in a browser."""

import functools
import html
import importlib
import inspect
import json
import re
import subprocess
import sys
import threading
import tomllib
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect

from tutlib._utils.files import PACKAGE_DIRECTORY, get_resource_path
from tutlib.course.tools import notebooks

pytestmark = pytest.mark.xdist_group("site")

LESSON_NAMES = [lesson.stem for lesson in notebooks.find_lessons()]
BUILD_SCRIPT = """
import sys
from tutlib.cli import main
main(sys.argv[1:], standalone_mode=False)
assert "torch" not in sys.modules
"""
RAW_TEX = re.compile(r"\$[^$\s][^$]*\$|\\[a-zA-Z]{2,}|[_^]\{")


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server") / "my course"
    arguments = [
        "site",
        "--out",
        directory,
        "--repository",
        "git@github.com:ada/course.git",
        "--revision",
        "v1",
    ]
    process = subprocess.run([sys.executable, "-c", BUILD_SCRIPT, *arguments], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    return directory


@pytest.fixture(scope="module")
def site_url(site_directory):
    """The site is served from a sub-path, as on GitHub Pages."""
    handler = functools.partial(QuietHandler, directory=site_directory.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/my%20course/"
        server.shutdown()


@pytest.fixture
def page(browser, site_url, site_directory):
    """A page that fails the test on a console error, or on a request outside the site, which it blocks."""
    problems = []
    site_prefixes = (site_url, site_directory.as_uri())

    def block_request(route):
        problems.append(route.request.url)
        route.abort()

    def record_error(message):
        if message.type == "error":
            problems.append(message.text)

    page = browser.new_page()
    page.route(lambda url: not url.startswith(site_prefixes), block_request)
    page.on("console", record_error)
    page.on("pageerror", lambda error: problems.append(error.message))
    yield page
    page.close()
    assert problems == []


def parse_page(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


def test_no_link_or_anchor_is_dead(site_directory):
    markups = {path: path.read_text(encoding="utf-8") for path in site_directory.rglob("*.html")}
    anchors = {path: set(re.findall(r' id="([^"]*)"', markup)) for path, markup in markups.items()}
    dead_links = []
    for path, markup in markups.items():
        for address in set(re.findall(r'<\w+[^<>]*? (?:href|src|action)="(?!data:)([^"]*)"', markup)):
            url = urlsplit(address)
            if url.scheme:
                continue
            target = (path.parent / unquote(url.path or path.name)).resolve()
            is_anchor_missing = url.fragment and unquote(url.fragment) not in anchors.get(target, ())
            if not target.is_file() or not target.is_relative_to(site_directory) or is_anchor_missing:
                dead_links.append((path.name, address))
    assert len(markups) > 60
    assert dead_links == []


def test_no_file_contains_a_machine_path(site_directory):
    directories = [site_directory.parent, PACKAGE_DIRECTORY, sys.prefix]
    for path in site_directory.rglob("*"):
        content = path.read_bytes() if path.is_file() else b""
        assert not any(f"{directory}/".encode() in content for directory in directories), path


def test_buttons_open_the_published_notebook(site_directory):
    soup = parse_page(site_directory / "lessons/11_lora.html")
    notebook_path = "ada/course/blob/gh-pages/notebooks/11_lora.ipynb"
    assert [link["href"] for link in soup.select(".buttons a")][:2] == [
        f"https://colab.research.google.com/github/{notebook_path}",
        f"https://www.kaggle.com/kernels/welcome?src=https://github.com/{notebook_path}",
    ]
    notebook = json.loads((site_directory / "notebooks/11_lora.ipynb").read_bytes())
    assert re.search(r"github\.com/ada/course\S*v1", "".join(notebook["cells"][0]["source"]))
    assert (site_directory / ".nojekyll").is_file()


@pytest.mark.parametrize(
    ("module_name", "name"),
    [("tutlib.train", "fit"), ("tutlib.data", "Batches"), ("tutlib.models", "load_backbone")],
)
def test_reference_matches_the_imported_signature(site_directory, module_name, name):
    section = parse_page(site_directory / f"api/{module_name}.html").find(id=f"{module_name}.{name}")
    signature = section.select_one(".signature").text
    parameters = inspect.signature(getattr(importlib.import_module(module_name), name)).parameters
    assert re.findall(r"(?:\(|^    |, )\**(\w+):", signature, re.MULTILINE) == list(parameters)
    assert section.select_one("dt").text.lstrip("*") in parameters


def test_no_page_or_deck_shows_raw_tex(site_directory):
    for path in site_directory.rglob("*.html"):
        markup = path.read_text(encoding="utf-8")
        markup = re.sub(r"<(script|style|pre|code)\b.*?</\1>", "", markup, flags=re.DOTALL)
        text = html.unescape(re.sub(r"<[^>]*>", "", markup))
        assert RAW_TEX.findall(text) == [], path.name


@pytest.mark.parametrize(
    "name",
    [
        "index",
        "overview",
        "docs/notation",
        "api/tutlib.train",
        "lessons/05_gradient_reversal",
        "lessons/11_lora",
    ],
)
def test_page_fits_a_phone(page, site_url, name):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(f"{site_url}{name}.html")
    expect(page.locator("details[open]")).to_have_count(0)
    page.evaluate("document.querySelectorAll('details').forEach((details) => (details.open = true))")
    for selector in ("html", ".content"):
        assert page.locator(selector).evaluate("(element) => element.scrollWidth") <= 375
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")


def test_every_lesson_has_its_solutions_terms_and_quiz(site_directory):
    for lesson in notebooks.find_lessons():
        markup = (site_directory / f"lessons/{lesson.stem}.html").read_text(encoding="utf-8")
        cells = json.loads(lesson.read_bytes())["cells"]
        solution_cells = [cell for cell in cells if "solution" in cell["metadata"].get("tags", [])]
        quiz = tomllib.loads(
            get_resource_path(f"docs/quizzes/{lesson.stem}.toml").read_text(encoding="utf-8")
        )
        assert markup.count('<details class="solution">') == len(solution_cells)
        assert markup.count("<fieldset") == len(quiz["question"])
        assert markup.count('class="term"') >= 5


def test_solution_opens_on_click(page, site_url):
    page.goto(site_url + "lessons/07_distillation.html")
    solution = page.locator("details.solution").first
    expect(solution.locator("pre")).to_be_hidden()
    solution.locator("summary").click()
    expect(solution.locator("pre")).to_be_visible()


@pytest.mark.parametrize("is_served", [True, False])
def test_search_finds_a_section_of_a_lesson(page, site_url, site_directory, is_served):
    root_url = site_url if is_served else f"{site_directory.as_uri()}/"
    page.goto(root_url + "docs/install.html")
    page.fill("input.sidebar-search", "Doorbell cameras")
    page.keyboard.press("Enter")
    result = page.locator("#search-results li").first
    expect(result).to_contain_text("doorbell camera")
    result.locator("a").click()
    expect(page).to_have_url(root_url + "lessons/07_distillation.html#lesson-7-distillation")


def test_search_updates_while_typing(page, site_url):
    page.goto(site_url + "search.html")
    page.fill(".search-form input", "add_lora")
    expect(page.locator("#search-results a").first).to_have_attribute(
        "href", re.compile("tutlib.lora.add_lora")
    )
    page.fill(".search-form input", "temperature")
    assert RAW_TEX.findall(page.inner_text("#search-results")) == []
    page.fill(".search-form input", "qqqq (")
    expect(page.locator("#search-results")).to_contain_text("Nothing matches")


def test_quiz_explains_each_choice_by_keyboard_without_javascript(browser, site_url):
    quiz = tomllib.loads(get_resource_path("docs/quizzes/07_distillation.toml").read_text(encoding="utf-8"))
    page = browser.new_page(java_script_enabled=False)
    page.goto(site_url + "lessons/07_distillation.html")
    question = page.locator(".quiz fieldset").first
    explanation = question.locator(".explanation:visible")
    expect(explanation).to_have_count(0)
    question.locator("input").first.focus()
    page.keyboard.press("Space")
    for option in quiz["question"][0]["option"]:
        expect(explanation).to_contain_text("Correct." if option["correct"] else "Not quite.")
        page.keyboard.press("ArrowDown")
    page.close()


def test_every_slider_changes_its_figure(page, site_url, site_directory):
    slider_count = 0
    for name in LESSON_NAMES:
        if b'class="slider-figure"' not in (site_directory / f"lessons/{name}.html").read_bytes():
            continue
        page.goto(f"{site_url}lessons/{name}.html")
        for figure in page.locator(".slider-figure").all():
            image = figure.locator("img:visible").first
            figure.locator("input").press("Home")
            first_source = image.get_attribute("src")
            first_text = figure.inner_text()
            figure.locator("input").press("End")
            assert image.get_attribute("src") != first_source
            assert figure.inner_text() != first_text
            slider_count += 1
    assert slider_count >= 3


def test_dark_mode_follows_the_system_and_the_toggle(page, site_url):
    def get_brightness(selector, css_property):
        color = page.locator(selector).first.evaluate(
            f"(element) => getComputedStyle(element).{css_property}"
        )
        return sum(map(int, re.findall(r"\d+", color)[:3])) / 3

    page.emulate_media(color_scheme="dark")
    page.goto(site_url + "lessons/07_distillation.html")
    for selector in ("body", ".notice", ".highlight", ".option"):
        assert get_brightness(selector, "backgroundColor") < 60
    for selector in (".notice b", ".output td", "math", ".option label", "a.term", "article p a:not(.term)"):
        assert get_brightness(selector, "color") > 150
    page.locator(".theme-toggle:visible").click()
    assert get_brightness("body", "backgroundColor") > 240
    assert get_brightness("article p a:not(.term)", "color") < 120


def test_lesson_links_to_a_working_deck(page, site_url):
    page.goto(site_url + "lessons/10_your_own_photos.html")
    page.locator(".buttons").get_by_text("Slides").click()
    expect(page.locator("section.present")).to_contain_text("Your own photos")
