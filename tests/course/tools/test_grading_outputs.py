"""`tutlib grade` with points, a roster, private checks, a gradebook and feedback pages."""

import contextlib
import csv
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell

from tutlib._utils.files import get_resource_path
from tutlib.course.tools import notebooks
from tutlib.course.tools.grading import execution, pipeline
from tutlib.course.tools.handouts import build_handout

LESSON_PATH = notebooks.find_lessons(["1"])[0]
LESSON = LESSON_PATH.stem
CORRECT = "def importance_weights(p):\n    return p / (1 - p)  # <b>mine</b>"
CLAMPED = "def importance_weights(p):\n    return p / (1 - p).clamp(min=0.01)"  # Passes the public check.
ACCURACY = "def expected_accuracy(recalls, counts):\n    return recalls @ counts / counts.sum()"


@pytest.fixture(scope="module")
def pool():
    with contextlib.closing(execution.WorkerPool(1)) as worker_pool:
        yield worker_pool


@pytest.fixture(autouse=True)
def share_pool(tmp_path, monkeypatch, pool):
    """Every command uses one worker and two lessons, since starting one and reading all take seconds."""
    shared_pool = SimpleNamespace(workers=pool.workers, grade_slice=pool.grade_slice, close=lambda: None)
    monkeypatch.setattr(pipeline, "WorkerPool", lambda worker_count: shared_pool)
    find_lessons = notebooks.find_lessons
    monkeypatch.setattr(notebooks, "find_lessons", lambda names=(): find_lessons(names or ["1", "2"]))
    monkeypatch.chdir(tmp_path)


def write_submission(path, *sources, lesson_path=LESSON_PATH):
    notebook = build_handout(lesson_path)
    notebook.cells += [new_code_cell(source) for source in sources]
    notebooks.write_notebook(notebook, Path("in", path))


def write_file(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def read_example(language):
    """The first code block in `language` of the manual."""
    manual = (get_resource_path("docs") / "grading.md").read_text(encoding="utf-8")
    return re.search(rf"```{language}\n(.*?)```", manual, re.DOTALL)[1]


def test_gradebook_counts_the_best_submission_once(tutlib):
    write_submission("007/work.ipynb", CORRECT, ACCURACY)
    write_submission("007/work (1).ipynb", ACCURACY)
    write_submission("=Zoë/work.ipynb", ACCURACY)
    write_submission("=Zoë/other.ipynb", lesson_path=notebooks.find_lessons(["2"])[0])
    write_file(f"in/bob/{LESSON}.ipynb", "{")
    write_file("points.csv", read_example("csv"))
    result = tutlib("grade", "in", "--csv", "a.csv", "--gradebook", "b.csv", "--points", "points.csv")
    assert "'007' has 2 submissions" in result.output
    assert read_csv("b.csv") == [
        ["student", LESSON, "02_feature_extraction", "total", "max_total"],
        ["007", "3.5", "0", "3.5", "10.5"],
        ["'=Zoë", "1", "0", "1", "10.5"],
        ["bob", "0", "0", "0", "10.5"],
    ]
    header, *rows = read_csv("a.csv")
    assert header[5:] == ["points", "max_points", "student", "counted"]
    assert sum(float(row[5]) for row in rows if row[7] == "007") == 3.5
    assert sum(float(row[6]) for row in rows if row[7] == "007") == 5.5
    assert rows[-1][3] == "unreadable"
    assert rows[-1][5:] == ["0", "5.5", "bob", "yes"]


def test_canvas_download_gives_canvas_columns_with_or_without_roster(tutlib):
    write_submission("leeann_4101_90001_work.ipynb", CORRECT)
    header = ["Student", "ID", "SIS User ID", "SIS Login ID", "Section"]
    first_rows = [[*header, LESSON], ["Points Possible", "", "", "", "", "5"]]
    tutlib("grade", "in", "--gradebook", "b.csv")
    assert read_csv("b.csv") == [*first_rows, ["leeann", "4101", "", "", "", "1"]]

    write_file(
        "roster.csv", ",".join(header) + ',Quiz (7)\n"Ng, Bob",4102,02,bn,A,3\n"Lee, Ann",4101,01,al,A,4'
    )
    tutlib("grade", "in", "--gradebook", "b.csv", "--roster", "roster.csv")
    rows = [["Ng, Bob", "4102", "02", "bn", "A", "0"], ["Lee, Ann", "4101", "01", "al", "A", "1"]]
    assert read_csv("b.csv") == first_rows + rows


def test_ambiguous_layout_stops_only_the_outputs_that_need_students(tutlib):
    for path in ("a/ann", "a/bob", "b/ann"):
        write_submission(f"{path}.ipynb")
    assert "may be two students" in tutlib("grade", "in", "--csv", "a.csv").output
    assert {row[7] for row in read_csv("a.csv")[1:]} == {"a/ann", "a/bob", "b/ann"}
    assert tutlib("grade", "in", "--gradebook", "b.csv").exit_code == 1
    assert tutlib("grade", "in", "--gradebook", "b.csv", "--student", "directory").exit_code == 0
    assert [row[0] for row in read_csv("b.csv")] == ["student", "a", "b"]


def test_private_checks_add_to_public_ones_and_pages_keep_secrets(tutlib, tmp_path, browser):
    write_file("private/lesson_1.py", read_example("python"))
    write_submission("ann.ipynb", CORRECT)
    write_submission("bob.ipynb", CLAMPED)
    write_submission("eve.ipynb", "def importance_weights(p):\n    raise ValueError('<script>x</script>')")
    assert (
        tutlib("grade", "in", "--csv", "a.csv", "--checks", "private", "--feedback", "pages").exit_code == 0
    )
    rows = [row for row in read_csv("a.csv") if row[2] == "importance_weights"]
    assert [row[3] for row in rows] == ["passed", "failed", "failed"]

    page = browser.new_page()
    texts = {}
    for student in ("ann", "bob", "eve"):
        page.goto((tmp_path / f"pages/{student}.html").as_uri())
        texts[student] = page.inner_text("body")
        assert page.locator("script, pre b, [src]").count() == 0
    assert CORRECT in texts["ann"]
    assert "1 / 5 points" in texts["ann"]
    assert "Instructor's check: Do not clamp" in texts["bob"]
    assert "<script>x</script>" in texts["eve"]
    source = Path("pages/bob.html").read_text(encoding="utf-8")
    for secret in ("ann", "mine", "assert_close", "lesson_1.py", "discordant_count", str(tmp_path)):
        assert secret not in source


@pytest.mark.parametrize(
    "path, text, message",
    [
        ("private/a.py", "def check_importance_weights(:", "a.py, line 1"),
        ("private/a.py", "def check_importance_weight(answer): pass", "Did you mean 'importance_weights'"),
        ("private/a.py", "def test_importance_weights(answer): pass", "defines a function named check_"),
        ("private/a.py", "def check_update_prior(answer): pass\n" * 2, "defined twice"),
        (
            "private/a.py",
            "def check_update_prior(answer): assert False, 'never'",
            "An assertion failed: never",
        ),
        ("private/a.py", "import missing\ndef check_update_prior(answer): pass", "No module named 'missing'"),
        ("private/exam.ipynb", "{}", "must have the name of the lesson"),
        (f"private/{LESSON}.ipynb", "{", "is not a valid lesson"),
        ("points.csv", "exercise,points\nupdate_priors,2", "line 2: there is no exercise"),
        ("points.csv", "exercise,points\nupdate_prior,-1", "got '-1'"),
        ("points.csv", "exercise,points\nupdate_prior,1,5", "more cells than the header"),
        ("points.csv", "exercise,points\nupdate_prior,1\nupdate_prior,2", "also on line 2"),
        ("points.csv", "update_prior,1", "must have the columns"),
        ("points.csv", "exercise,points", "lists no exercise"),
        ("roster.csv", "name\nbob", "matches 0 rows"),
        ("pages/ann.html", "my comments", "--overwrite"),
        ("b.csv", "my grades", "--overwrite"),
    ],
)
def test_instructors_error_is_reported_before_grading(tutlib, monkeypatch, path, text, message):
    monkeypatch.setattr(pipeline, "grade_files", lambda *_: pytest.fail("grading started"))
    write_submission("ann.ipynb")
    write_file(path, text)
    name = Path(path).parts[0]
    option = {"private": "--checks", "points.csv": "--points", "roster.csv": "--roster"}.get(name)
    arguments = [option, name] if option else []
    result = tutlib("grade", "in", "--gradebook", "b.csv", "--feedback", "pages", *arguments)
    assert result.exit_code == 1
    assert message in result.output


def test_output_must_not_be_an_input_or_another_output(tutlib):
    write_submission("ann.ipynb")
    write_file("a.csv", "name\nann")
    assert "is an input" in tutlib("grade", "in", "--roster", "a.csv", "--csv", "a.csv", "--overwrite").output
    assert "must differ" in tutlib("grade", "in", "--csv", "b.csv", "--gradebook", "b.csv").output
    assert "at least one" in tutlib("grade", "in").output


def test_archive_and_directory_without_notebook_are_reported(tutlib):
    write_submission("ann.IPYNB")
    write_file("in/bob.zip", "")
    write_file("in/eve/work.pdf", "")
    output = tutlib("grade", "in", "--csv", "a.csv").output
    assert "bob.zip is an archive" in output
    assert "eve holds no notebook" in output


def test_variant_adds_a_private_exercise(tutlib):
    variant = notebooks.read_notebook(LESSON_PATH)
    variant.cells += [
        new_code_cell(
            "def double(x):\n    raise NotImplementedError\ncheck(double)", metadata={"tags": ["exercise"]}
        ),
        new_markdown_cell(
            "```python\ndef double(x):\n    return x + x\n```", metadata={"tags": ["solution"]}
        ),
    ]
    notebooks.write_notebook(variant, Path("private", LESSON_PATH.name))
    assert tutlib("handout", 1, "--checks", "private", "--out", "in/ann").exit_code == 0
    handout = Path("in/ann", LESSON_PATH.name).read_text(encoding="utf-8")
    assert "def double" in handout
    assert "x + x" not in handout
    assert "check(double)" not in handout

    command = ["grade", "in", "--gradebook", "b.csv", "--checks", "private"]
    assert "defines check_double" in tutlib(*command).output
    write_file("private/values.py", "EXPECTED = 6")
    write_file(
        "private/a.py", "import values\ndef check_double(answer):\n    assert answer(3) == values.EXPECTED"
    )
    write_submission(f"bob/{LESSON}.ipynb", "def double(x):\n    return 2 * x")
    write_submission(f"eve/{LESSON}.ipynb", "def double(x):\n    return x * x")
    assert tutlib(*command).exit_code == 0
    assert read_csv("b.csv")[1:] == [["ann", "0", "0", "6"], ["bob", "1", "1", "6"], ["eve", "0", "0", "6"]]


def test_command_process_does_not_import_torch():
    code = "import sys, tutlib.cli, tutlib.course.tools.grading.pipeline; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
