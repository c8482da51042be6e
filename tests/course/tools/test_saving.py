"""`run --save`, on a small lesson in a real kernel."""

import os
from pathlib import Path

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from tutlib.course.tools import notebooks, runner, saving

LESSON = Path("notebooks/01_small.ipynb")
LIBRARY = Path("library.py")
SAVE = ("run", "--save", "--profile", "laptop")
SAVE_SOURCE = ("run", "--save", "--source-only")
# This `show_source` does not import torch, which keeps the kernels fast.
LIBRARY_SOURCE = """import inspect

def show_source(function):
    print(inspect.getsource(function), end="")

def displayed():
    return 1
"""
TRAINING_CELL = """import json, os, pathlib
pathlib.Path("trained").touch()
record = {"claims": [{"text": "true", "holds": True}]}
pathlib.Path(os.environ["TUTLIB_RECORD"]).write_text(json.dumps(record))
print("trained")"""


def replace_text(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def edit_displayed_function():
    replace_text(LIBRARY, "def displayed():\n    return 1", "\n\ndef displayed():\n    return 100")


@pytest.fixture
def small_lesson(tmp_path, monkeypatch):
    """A checkout with one lesson, whose saved hash covers only its cells."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(notebooks, "get_resource_path", lambda name: tmp_path / name)
    cells = [
        new_markdown_cell("# Small"),
        new_code_cell("from library import displayed, show_source", metadata={"tags": ["parameters"]}),
        new_code_cell(TRAINING_CELL),
        new_code_cell("show_source(displayed)"),
    ]
    notebook = new_notebook(cells=cells, metadata={"language_info": {"name": "python"}})
    saved = {"code_hash": notebooks.compute_code_hash(notebook)}
    notebook.metadata.tutlib = {"headline": "Works.", "saved": saved}
    notebooks.write_notebook(notebook, LESSON)
    LIBRARY.write_text(LIBRARY_SOURCE)
    Path("README.md").write_text("")


def test_merge_streams_keeps_last_state_of_progress_bar():
    outputs = [new_output("stream", text=text) for text in ("a\n\r1/2", "\r2/2", "\n")]
    assert [output.text for output in saving.merge_streams(outputs)] == ["a\n2/2\n"]


def test_source_only_updates_displayed_source_without_training(tutlib, small_lesson):
    assert tutlib(*SAVE).exit_code == 0
    assert "unchanged" in tutlib(*SAVE_SOURCE).output
    expected = notebooks.read_notebook(LESSON)
    assert expected.cells[3].outputs[0].text == "def displayed():\n    return 1\n"
    Path("trained").unlink()

    edit_displayed_function()
    assert "updated" in tutlib(*SAVE_SOURCE).output
    assert not Path("trained").exists()
    new_hash = saving.compute_hash_on_disk(LESSON)
    assert new_hash != expected.metadata.tutlib.saved.code_hash
    expected.metadata.tutlib.saved.code_hash = new_hash
    expected.cells[3].outputs[0].text = "def displayed():\n    return 100\n"
    assert notebooks.read_notebook(LESSON) == expected


@pytest.mark.parametrize(("command", "step_name"), [(SAVE, "run_lesson"), (SAVE_SOURCE, "execute_cells")])
def test_save_rejects_source_changed_during_run(tutlib, small_lesson, monkeypatch, command, step_name):
    run_step = getattr(runner, step_name)

    def run_step_then_edit(*arguments):
        result = run_step(*arguments)
        edit_displayed_function()
        return result

    monkeypatch.setattr(runner, step_name, run_step_then_edit)
    original_content = LESSON.read_bytes()
    result = tutlib(*command)
    assert result.exit_code == 1
    assert "displays changed during the run" in result.output
    assert LESSON.read_bytes() == original_content


@pytest.mark.parametrize(
    ("is_hash_current", "expected_message"), [(False, "changed since"), (True, "cannot run alone")]
)
def test_source_only_rejects_lesson_that_needs_full_run(
    tutlib, small_lesson, is_hash_current, expected_message
):
    notebook = notebooks.read_notebook(LESSON)
    notebook.cells[3].source += "\nprint(record)"
    if is_hash_current:
        notebook.metadata.tutlib.saved.code_hash = notebooks.compute_code_hash(notebook)
    notebooks.write_notebook(notebook, LESSON)
    result = tutlib(*SAVE_SOURCE)
    assert result.exit_code == 1
    assert expected_message in result.output
    assert "--profile laptop --save" in result.output
    assert notebooks.read_notebook(LESSON) == notebook
