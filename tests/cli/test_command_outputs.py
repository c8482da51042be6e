"""The overwrite rule, through each command. Kernels, browsers and models are replaced by fakes."""

import errno
import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import papermill
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from tutlib._utils.outputs import MANIFEST_NAME
from tutlib.classifier import Prediction
from tutlib.course.tools import notebooks, printing
from tutlib.course.tools.grading import pipeline, reports
from tutlib.course.tools.grading.files import SubmittedFile

LESSON = Path("notebooks/01_first.ipynb")
RESULTS = Path("runs/results.json")


def append_note(path):
    notebook = notebooks.read_notebook(path)
    notebook.cells.append(new_markdown_cell("my note"))
    notebooks.write_notebook(notebook, path)


@pytest.fixture(autouse=True)
def fake_course(tmp_path, monkeypatch):
    """A checkout with two lessons. `jobs` lists the work done, and `during_job` is called during each job."""
    state = SimpleNamespace(jobs=[], during_job=lambda: None)

    def start_job(name):
        state.jobs.append(name)
        state.during_job()

    def execute_notebook(input_path, output_path, parameters, **options):
        notebook = notebooks.read_notebook(input_path)
        output_path.write_text("incomplete")
        start_job(input_path.stem)
        notebook.metadata.papermill = {"output_path": str(output_path)}
        notebook.cells[1].outputs = [new_output("stream", text=f"job {len(state.jobs)}")]
        notebooks.write_notebook(notebook, output_path)
        record = {"claims": [{"text": "true", "holds": True}]}
        output_path.with_name("record.json").write_text(json.dumps(record))

    def print_pdf(page, name):
        start_job(name)
        return f"PDF {len(state.jobs)}".encode()

    def grade_files(locations, pool, timeout):
        start_job("grade")
        file = SubmittedFile(Path("a.ipynb"), error=f"job {len(state.jobs)}")
        return [reports.GradedFile(file, "student", {})]

    def predict(paths):
        start_job("predict")
        return [Prediction("a.jpg", f"job {len(state.jobs)}", 0.5)], []

    monkeypatch.chdir(tmp_path)
    for name in ("01_first", "02_second"):
        cells = [new_markdown_cell(f"# {name}"), new_code_cell("print(1)")]
        notebook = new_notebook(cells=cells, metadata={"tutlib": {"headline": "Works."}})
        notebooks.write_notebook(notebook, Path(f"notebooks/{name}.ipynb"))
    Path("README.md").write_text("<!-- results -->\n<!-- /results -->\n")
    Path("a.jpg").write_text("image")
    monkeypatch.setattr(notebooks, "get_resource_path", lambda name: tmp_path / name)
    monkeypatch.setattr(papermill, "execute_notebook", execute_notebook)
    monkeypatch.setattr(printing, "find_browser", lambda: "browser")
    monkeypatch.setattr(printing, "print_pdf", print_pdf)
    monkeypatch.setattr(pipeline, "grade_files", grade_files)
    monkeypatch.setattr("tutlib.classifier.load_classifier", lambda *_: SimpleNamespace(predict=predict))
    return state


GRADE = "grade notebooks --csv table.csv"
PREDICT = "predict model a.jpg --csv table.csv"
SLOW_COMMANDS = [
    ("run", "runs/02_second.ipynb"),
    ("run", "runs/results.json"),
    ("slides --pdf", "slides/02_second.pdf"),
    ("slides --pdf", "slides/sources.json"),
    (GRADE, "table.csv"),
    (PREDICT, "table.csv"),
]
COMMANDS = [*SLOW_COMMANDS, ("slides", "slides/02_second.html"), ("handout", "handouts/02_second.ipynb")]


@pytest.mark.parametrize(("command", "target"), COMMANDS)
def test_command_repeats_but_rejects_edited_file_before_any_work(tutlib, fake_course, command, target):
    assert tutlib(*command.split()).exit_code == 0
    append_note(Path("notebooks/02_second.ipynb"))
    assert tutlib(*command.split()).exit_code == 0

    fake_course.jobs.clear()
    append_note(LESSON)
    Path(target).write_text('{"my": "work"}')
    result = tutlib(*command.split())
    assert result.exit_code == 1
    assert "--overwrite" in result.output
    assert fake_course.jobs == []
    assert Path(target).read_text() == '{"my": "work"}'

    assert tutlib(*command.split(), "--overwrite").exit_code == 0
    assert '"my"' not in Path(target).read_text(encoding="utf-8")


@pytest.mark.parametrize(("command", "target"), SLOW_COMMANDS)
def test_edit_during_work_keeps_both_versions(tutlib, fake_course, command, target):
    target = Path(target)
    target.parent.mkdir(exist_ok=True)
    fake_course.during_job = lambda: target.write_text("my work")
    result = tutlib(*command.split())
    assert result.exit_code == 1
    assert target.read_text() == "my work"
    copy_path = next(target.parent.glob(f"{target.stem}-recovered-*{target.suffix}"))
    assert copy_path.name in result.output
    assert copy_path.read_text() not in ("", "my work")


@pytest.mark.parametrize(("command", "target"), COMMANDS)
def test_read_only_target_is_rejected_before_any_work(tutlib, fake_course, command, target):
    Path(target).parent.mkdir(exist_ok=True)
    Path(target).touch(0o444)
    result = tutlib(*command.split(), "--overwrite")
    assert result.exit_code == 1
    assert "read-only" in result.output
    assert fake_course.jobs == []


@pytest.mark.parametrize("command", [GRADE, PREDICT])
def test_table_survives_lock_at_end_of_work(tutlib, monkeypatch, command):
    replace = Path.replace

    def replace_unless_locked(source, target):
        if target.name == "table.csv":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    result = tutlib(*command.split())
    (copy_path,) = Path().glob("table-recovered-*.csv")
    assert result.exit_code == 1
    assert copy_path.name in result.output
    assert "job 1" in copy_path.read_text()


@pytest.mark.parametrize("command", ["grade notebooks", "predict model a.jpg"])
@pytest.mark.parametrize("name", ["first.ipynb", "first.JPG", "first.heic", "first.safetensors"])
def test_csv_rejects_expanded_wildcard_even_with_overwrite(tutlib, command, name):
    Path(name).write_text("my work")
    result = tutlib(*command.split(), "--overwrite", "--csv", name)
    assert result.exit_code == 1
    assert "The shell expands" in result.output
    assert Path(name).read_text() == "my work"


@pytest.mark.parametrize(
    "command",
    ["run --out notebooks", "handout --out notebooks", "predict model a.jpg --csv model/model.json"],
)
def test_input_is_rejected_even_with_overwrite(tutlib, command):
    Path("model").mkdir()
    Path("model/model.json").write_text("{}")
    result = tutlib(*command.split(), "--overwrite")
    assert result.exit_code == 1
    assert "is an input" in result.output


def test_run_rejects_unedited_handout(tutlib):
    tutlib("handout", "--out", "runs")
    assert "--overwrite" in tutlib("run").output


def test_interrupted_run_keeps_previous_result(tutlib, fake_course):
    def interrupt():
        raise KeyboardInterrupt

    tutlib("run", 1)
    fake_course.during_job = interrupt
    assert tutlib("run", 1).exit_code == 1
    assert notebooks.read_notebook(Path("runs", LESSON.name)).cells[1].outputs[0].text == "job 1"
    fake_course.during_job = lambda: None
    assert tutlib("run", 1).exit_code == 0


def test_run_rejects_edited_value_in_results(tutlib):
    tutlib("run", 1)
    RESULTS.write_bytes(RESULTS.read_bytes().replace(b'"seed": 0', b'"seed": 1'))
    assert "--overwrite" in tutlib("run", 1).output


def test_run_extends_results_without_manifest(tutlib):
    tutlib("run", 2)
    RESULTS.with_name(MANIFEST_NAME).unlink()
    assert tutlib("run", 1).exit_code == 0
    assert list(json.loads(RESULTS.read_bytes())) == ["01_first", "02_second"]


def test_save_keeps_prose_edited_during_run(tutlib, fake_course):
    fake_course.during_job = lambda: append_note(LESSON)
    assert tutlib("run", 1, "--profile", "laptop", "--save").exit_code == 0
    cells = notebooks.read_notebook(LESSON).cells
    assert cells[1].outputs[0].text == "job 1"
    assert cells[2].source == "my note"
    assert "Works." in Path("README.md").read_text()


def test_save_rejects_damaged_results_before_any_work(tutlib, fake_course):
    Path("docs").mkdir()
    Path("docs/results.json").write_text("<<<<<<< HEAD")
    assert tutlib("run", 1, "--profile", "laptop", "--save").exit_code == 1
    assert fake_course.jobs == []


def test_unchanged_deck_is_not_printed_or_written_again(tutlib, fake_course):
    tutlib("slides", "--pdf")
    paths = list(Path("slides").iterdir())
    assert Path("slides/01_first.pdf") in paths
    for path in paths:
        os.utime(path, (1000, 1000))
    assert tutlib("slides", "--pdf").exit_code == 0
    assert tutlib("slides", "--pdf", "--overwrite").exit_code == 0
    assert fake_course.jobs == ["01_first", "02_second"]
    assert {path.stat().st_mtime for path in paths} == {1000}


def test_fresh_clone_refreshes_only_stale_pdf(tutlib, fake_course):
    tutlib("slides", "--pdf")
    shutil.copytree("slides", "clone", ignore=shutil.ignore_patterns("*.html", MANIFEST_NAME))
    append_note(LESSON)
    assert tutlib("slides", "--pdf", "--out", "clone").exit_code == 0
    assert Path("clone/01_first.pdf").read_text() == "PDF 3"
    assert Path("clone/02_second.pdf").read_text() == "PDF 2"
