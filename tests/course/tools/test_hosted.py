import copy
import importlib.metadata
import os
import re
import subprocess
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tutlib import TutlibError
from tutlib.course.tools import notebooks
from tutlib.course.tools.hosted import make_hosted_notebook

REPOSITORY = "https://github.com/owner/course"


def test_every_hosted_lesson_is_valid_and_has_no_relative_link():
    for path in notebooks.find_lessons():
        lesson = notebooks.read_notebook(path)
        original = copy.deepcopy(lesson)
        hosted = make_hosted_notebook(lesson, REPOSITORY, "v1")
        assert lesson == original
        nbformat.validate(hosted)
        assert hosted.metadata.accelerator == "GPU"
        assert notebooks.get_code_cells(hosted)[1:] == notebooks.get_code_cells(lesson)
        text = "\n".join(cell.source for cell in hosted.cells if cell.cell_type == "markdown")
        prose = re.sub(r"```.*?```|`.*?`", "", text, flags=re.DOTALL)
        assert re.findall(r"\]\((?!https?://|#)[\w./-]+\.\w+", prose) == [], path.name


@pytest.mark.parametrize(
    ("lessons_url", "expected_url"),
    [
        (None, f"{REPOSITORY}/blob/HEAD/notebooks"),
        ("https://example.org/hosted/", "https://example.org/hosted"),
    ],
)
def test_links_become_absolute(lessons_url, expected_url):
    unchanged = "[c](https://example.org/c.md) [d](#top) `layers[0](x)`"
    cell = new_markdown_cell(f"[a](02_a.ipynb) [b](../docs/b.md#export) {unchanged}")
    hosted = make_hosted_notebook(new_notebook(cells=[cell]), REPOSITORY + ".git", None, lessons_url)
    expected = f"[a]({expected_url}/02_a.ipynb) [b]({REPOSITORY}/blob/HEAD/docs/b.md#export) {unchanged}"
    assert hosted.cells[1].source == expected


@pytest.mark.parametrize(
    ("repository", "revision", "expected_message"),
    [
        ("owner/course", None, "^repository"),
        (REPOSITORY + "/tree/main", None, "^repository"),
        (REPOSITORY, 'v"1', "^revision"),
        (REPOSITORY, "", "^revision"),
    ],
)
def test_make_hosted_notebook_rejects_invalid_address(repository, revision, expected_message):
    with pytest.raises(TutlibError, match=expected_message):
        make_hosted_notebook(new_notebook(), repository, revision)


@pytest.fixture
def run_setup_cell(monkeypatch):
    """Return a function that executes the first cell with a mock of pip, and returns pip's installs."""
    monkeypatch.setenv("TUTLIB_DOWNLOAD", "0")

    def execute_cell(is_installed, exit_code=0):
        installs = []

        def run_mock_pip(command, **options):
            if "list" in command:
                return subprocess.CompletedProcess(command, 0, b"pillow==11.3.0\n")
            constraints = Path(command[command.index("--constraint") + 1]).read_text()
            installs.append((command[-1], constraints))
            return subprocess.CompletedProcess(command, exit_code, "", "no route to host")

        monkeypatch.setattr(subprocess, "run", run_mock_pip)
        monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [name] if is_installed else [])
        hosted = make_hosted_notebook(new_notebook(cells=[new_code_cell("")]), REPOSITORY, "term/2027")
        exec(hosted.cells[0].source, {})
        return installs

    return execute_cell


def test_setup_cell_pins_installed_packages(run_setup_cell):
    expected_requirement = f"tutlib[lessons] @ git+{REPOSITORY}.git@term/2027"
    assert run_setup_cell(is_installed=False) == [(expected_requirement, "pillow==11.3.0\n")]


def test_setup_cell_only_enables_downloads_if_installed(run_setup_cell):
    assert run_setup_cell(is_installed=True) == []
    assert os.environ["TUTLIB_DOWNLOAD"] == "1"


def test_setup_cell_reports_pip_failure(run_setup_cell):
    with pytest.raises(RuntimeError, match="no route to host"):
        run_setup_cell(is_installed=False, exit_code=1)
