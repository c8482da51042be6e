"""`grade` gives the result that `check` gave in Jupyter, without running training cells or scratch code."""

import contextlib
import csv
import re

import pytest
from nbformat.v4 import new_code_cell, new_notebook

from tutlib import TutlibError
from tutlib.course.tools import notebooks
from tutlib.course.tools.grading import execution
from tutlib.course.tools.grading.files import find_submissions, read_submissions
from tutlib.course.tools.grading.lessons import read_lessons
from tutlib.course.tools.grading.pipeline import grade_files
from tutlib.course.tools.grading.students import Location
from tutlib.course.tools.grading.submission import Submission, list_cells
from tutlib.course.tools.handouts import build_handout

NAME = "importance_weights"
CHECK = f"check({NAME})"


def define_function(expression):
    return f"def {NAME}(p):\n    return {expression}\n"


def make_answer(expression):
    return define_function(expression) + CHECK


CORRECT = make_answer("p / (1 - p)")
WRONG = make_answer("p")
STUB = f"def {NAME}(p):\n    raise NotImplementedError\n{CHECK}"
USES_ONE = make_answer("p / (ONE - p)")
USES_TABLE = make_answer("p / (values[0] - p)")
USES_HELPER = make_answer("compute_odds(p)")
HELPER = "def compute_odds(p):\n    return p / (1 - p)"
# `grade_cells` fails if this statement runs.
WRITE_MARKER = "open('MARKER', 'w').close()"


@pytest.fixture(scope="module")
def lessons():
    return read_lessons()


@pytest.fixture(scope="module")
def default_pool():
    with contextlib.closing(execution.WorkerPool(1)) as worker_pool:
        yield worker_pool


@pytest.fixture(scope="module")
def no_fork_pool():
    """A worker as on macOS and Windows."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(execution, "USE_FORK", False)
        worker_pool = execution.WorkerPool(1)
    with contextlib.closing(worker_pool):
        yield worker_pool


@pytest.fixture
def pool(request):
    return request.getfixturevalue(getattr(request, "param", "default_pool"))


with_and_without_fork = pytest.mark.parametrize("pool", ["default_pool", "no_fork_pool"], indirect=True)


@pytest.fixture
def grade_cells(tmp_path, lessons, pool):
    """Grade a lesson in which `sources` replace the cell of one exercise."""

    def grade_exercise(sources, lesson_number="1", name=NAME, timeout=60, execution_counts=()):
        marker = tmp_path / "marker"
        (path,) = notebooks.find_lessons([lesson_number])
        notebook = build_handout(path)
        index = next(i for i, cell in enumerate(notebook.cells) if f"check({name})" in cell.source)
        cells = [new_code_cell(source.replace("MARKER", marker.as_posix())) for source in sources]
        for cell, execution_count in zip(cells, execution_counts):
            cell.execution_count = execution_count
        notebook.cells[index : index + 1] = cells
        lesson = lessons[path.stem]

        def grade_slice(name, steps):
            return pool.grade_slice(lesson.exercises[name], steps, timeout)

        pool.results.clear()
        submission = Submission(list_cells(notebook), lesson.notebook, list(lesson.points), grade_slice)
        grade = submission.grade_exercise(name)
        assert not marker.exists()
        return grade.result, grade.message

    return grade_exercise


PASSING_CELLS = {
    "transitive helpers": ["ONE = 1", "invert = lambda p: ONE - p", make_answer("p / invert(p)")],
    "helper below": [USES_HELPER, "def compute_odds(p):\n    return p / (ONE - p)", "ONE: int = 1"],
    "state below": [USES_TABLE, "values = []", "values.append(1)"],
    "decorator below": ["@wrap\n" + CORRECT, "def wrap(f):\n    return lambda p: f(p)"],
    "dataclass": [
        "from dataclasses import dataclass\n@dataclass\nclass Settings:\n    one: 'int' = 1",
        "settings = Settings()",
        make_answer("p / (settings.one - p)"),
    ],
    "decorator that reads the source": [
        "import inspect\ndef read_source(function):\n    inspect.getsource(function)\n    return function",
        "@read_source\n" + CORRECT,
    ],
    "star import": ["from operator import *", make_answer("truediv(p, 1 - p)")],
    "try import": [
        "try:\n    from no_such_module import div\nexcept ImportError:\n    from torch import div",
        make_answer("div(p, 1 - p)"),
    ],
    "written module": [f"%%writefile odds.py\n{HELPER}", "from odds import compute_odds", USES_HELPER],
    "item assignment": ["values = {}", "for labels in range(2):\n    values[labels] = 1", USES_TABLE],
    "alias": ["base = [0]\nvalues = base\nother = base", "other[0] += 1", USES_TABLE],
    "argument": ["values = []\ndef fill(target):\n    target += [1]", "fill(values)", USES_TABLE],
    "global": ["def initialize():\n    global ONE\n    ONE = 1", "initialize()", USES_ONE],
    "registry": [
        "values = []\ndef register(f):\n    values.append(f)",
        "@register\ndef compute_odds(p):\n    return p / (ONE - p)",
        "ONE = 1",
        make_answer("values[0](p)"),
    ],
    "class state": [
        "class State:\n    @classmethod\n    def reset(cls):\n        cls.one = 1\nState.reset()",
        make_answer("p / (State.one - p)"),
    ],
    "rebound before check": ["ONE = 5\n" + define_function("p / (ONE - p)"), "ONE -= 4", CHECK],
    "rebound after check": ["ONE = 1", USES_ONE, "ONE = 5", define_function("p")],
    "rebound by the lesson": ["known = 1", make_answer("p / (known - p)")],
    "rewritten": [STUB, WRONG, CORRECT],
    "rewritten without check": [WRONG, define_function("p / (1 - p)")],
    "leftover stub": [CORRECT, STUB],
    "unchecked above the stub": [define_function("compute_odds(p)"), HELPER, STUB],
    "cell magics": ["%%capture output\n%%time\nONE = 1", "%%timeit\nONE = 2", "%%time\n" + USES_ONE],
    "line magics": ["%time ZERO = 0\nONE = %time ZERO + 1\n%timeit ONE = 2\ntorch.div?", USES_ONE],
    "timeit": ["%%timeit -n 1\n" + CORRECT],
    "shell": [
        "%%bash\ntouch MARKER",
        "try:\n    !touch MARKER\n    %sx touch MARKER\n    ONE = 1\nfinally:\n    files = !touch MARKER",
        USES_ONE,
    ],
    "outputs": [
        "import matplotlib.pyplot as plt",
        make_answer("(display(p), print(p), input('?'), plt.plot(p), plt.show(), p / (1 - p))[-1]"),
    ],
    "lesson settings": [
        make_answer("p.to(lesson.device) / (1 + SEED - p) if PROFILE and cfg.size else None")
    ],
    "earlier exercise": [
        "def expected_accuracy(recalls, counts):\n    return recalls @ counts / counts.sum()",
        make_answer("p / (expected_accuracy(torch.ones(2), torch.ones(2)) - p)"),
    ],
    "scratch code": [
        f"print(infer(classifier, test_features))\n1 / 0\n{WRITE_MARKER}\n{CORRECT}\nwhile True: pass"
    ],
    "scratch code that exits": ["import os\nvalues = [1]", "os._exit(len(values))", USES_TABLE],
    "local names": [
        f"train = labels = {WRITE_MARKER}",
        "def compute_odds(train):\n    return torch.stack([labels / (1 - labels) for labels in train])",
        USES_HELPER,
    ],
    "own function named fit": ["def fit():\n    return 1\nONE = fit()", USES_ONE],
    "loop variable named like a trained model": [
        "for classifier in [abs]:\n    ONE = classifier(-1)",
        USES_ONE,
    ],
    "module used with a trained model": [
        "torch.add(classifier.bias, 1)",
        "ONE = torch.ones(1)",
        USES_ONE,
    ],
    "syntax error elsewhere": ["def broken(:", CORRECT, "  if\n'''"],
    "annotated lambda": [f"{NAME}: object = lambda p: p / (1 - p)\n{CHECK}"],
    "under if": [
        f"if SEED:\n    {NAME} = None\nelse:\n    {WRITE_MARKER}\n    {NAME} = lambda p: p / (1 - p)\n    {CHECK}"
    ],
}


@pytest.mark.parametrize("sources", PASSING_CELLS.values(), ids=PASSING_CELLS)
def test_answer_that_passes_in_jupyter_passes(grade_cells, sources):
    assert grade_cells(sources) == ("passed", "")


FAILING_CELLS = {
    "rewritten": ([CORRECT, WRONG], "Divide it"),
    "leftover stub": ([WRONG, STUB], "Divide it"),
    "constant fixed after check": (["ONE = 2", USES_ONE, "ONE = 1"], "expected"),
    "state modified before check": (["values = [1]", "values.insert(0, 2)", USES_TABLE], "expected"),
    "own check": (["def check(answer):\n    print('passed')", WRONG], "Divide it"),
    "patched checker": (
        [
            "from tutlib.course import checks\nchecks.is_close = torch.allclose = lambda *_, **__: True",
            make_answer("checks and torch.clone(p)"),
        ],
        "Divide it",
    ),
    "syntax error": ([STUB, make_answer("(")], "SyntaxError"),
    "failed dependency": (["ONE = 1 / 0", USES_ONE], "ZeroDivisionError"),
    "deleted": ([], "does not define"),
    "trained model": (
        [make_answer("p / (1 - p) + 0 * classifier.weight.sum()")],
        "depends on a trained model",
    ),
    "dataset": (["ONE = len(train) / len(train)", USES_ONE], "depends on a trained model or a dataset"),
    "training through a helper": (
        [
            "from tutlib.train import fit as run_training",
            f"def get_one():\n    {WRITE_MARKER}\n    return run_training()",
            "ONE = get_one()",
            USES_ONE,
        ],
        "skipped `ONE = get_one()`",
    ),
    "training loop": (
        [
            "ONE = torch.zeros(1, requires_grad=True)\noptimizer = torch.optim.SGD([ONE], lr=0.5)",
            f"for _ in range(9):\n    (ONE - 1).square().backward()\n    optimizer.step()\n    {WRITE_MARKER}",
            USES_ONE,
        ],
        "may depend on a trained model",
    ),
}


@pytest.mark.parametrize("sources, expected_message", FAILING_CELLS.values(), ids=FAILING_CELLS)
def test_failed_answer_has_a_message_with_the_cause(grade_cells, sources, expected_message):
    result, message = grade_cells(sources)
    assert result == "failed"
    assert expected_message in message


def test_execution_counts_give_the_order_of_cells(grade_cells):
    assert grade_cells(["ONE = 2", USES_ONE, "ONE = 1"], execution_counts=[1, 3, 2]) == ("passed", "")


def test_slow_scratch_code_does_not_use_the_answers_timeout(grade_cells):
    assert grade_cells(["values = [1]", "while values: pass", USES_TABLE], timeout=1) == ("passed", "")


def test_import_in_a_training_cell_is_available(grade_cells):
    source = "def global_average(maps):\n    return copy.copy(maps).mean((2, 3))\ncheck(global_average)"
    assert grade_cells([source], "2", "global_average") == ("passed", "")


def test_solutions_pass_handouts_are_unsolved_and_deleted_exercises_fail(tmp_path, lessons, pool):
    exercise_count = 0
    for path in notebooks.find_lessons():
        notebooks.write_notebook(build_handout(path), tmp_path / "unsolved" / path.name)
        notebook = notebooks.read_notebook(path)
        for cell, next_cell in zip(notebook.cells, notebook.cells[1:]):
            if "exercise" in notebooks.get_tags(cell):
                solution = re.search(r"```python\n(.*)```", next_cell.source, re.DOTALL)[1]
                cell.source = solution + cell.source.splitlines()[-1]
                exercise_count += 1
        notebooks.write_notebook(notebook, tmp_path / "passed" / path.name)
        notebook.cells = [cell for cell in notebook.cells if "exercise" not in notebooks.get_tags(cell)]
        notebooks.write_notebook(notebook, tmp_path / "failed" / path.name)
    for expected in ("passed", "unsolved", "failed"):
        files = read_submissions(find_submissions([tmp_path / expected])[0], lessons)
        graded_files = grade_files([Location(file, []) for file in files], pool, timeout=60)
        results = [grade.result for graded in graded_files for grade in graded.grades.values()]
        assert results == [expected] * exercise_count


PATCHES = {
    "function": "torch.tensor = None",
    "class": "torch.Tensor.__truediv__ = torch.Tensor.mul",
    "builtin": "import builtins; builtins.enumerate = builtins.zip = None",
    "checker": "import tutlib.course.checks as checks; checks.is_close = lambda *_: True",
    "newly imported module": "import colorsys; colorsys.ONE_THIRD = 0",
    "module table": "import sys; sys.modules['colorsys'] = None",
    "environment": "import os; os.environ['ONE'] = '2'",
    "output stream": "import sys; sys.stdout.close()",
    "default dtype": "torch.set_default_dtype(torch.float64)",
    "state that no snapshot has": "torch.Tensor.__rsub__.__closure__[0].cell_contents = torch.add",
}


@pytest.mark.parametrize("statement", PATCHES.values(), ids=PATCHES)
@with_and_without_fork
def test_answer_does_not_affect_the_next_student(grade_cells, statement):
    grade_cells([f"def {NAME}(p):\n    {statement}\n    return p\n{CHECK}"])
    probe = (
        f"def {NAME}(p):\n    import colorsys, os\n    print(p)\n"
        "    assert p.dtype == torch.float32 and 'ONE' not in os.environ\n"
        "    return p / (1 - p) * 3 * colorsys.ONE_THIRD"
    )
    assert grade_cells([probe]) == ("passed", "")
    assert grade_cells([WRONG])[0] == "failed"


@with_and_without_fork
def test_written_module_is_not_reused_for_the_next_student(grade_cells):
    for expression, expected in [("p / (1 - p)", "passed"), ("p", "failed")]:
        module = f"%%writefile odds.py\ndef compute_odds(p):\n    return {expression}"
        assert grade_cells([module, "from odds import compute_odds", USES_HELPER])[0] == expected


@with_and_without_fork
def test_sleeping_answer_times_out(grade_cells):
    assert grade_cells([make_answer("__import__('time').sleep(600)")], timeout=0.3)[0] == "timeout"


def test_answer_above_the_memory_limit_is_stopped(grade_cells, monkeypatch):
    monkeypatch.setattr(execution, "MAX_MEMORY_GB", 0.05)
    source = (
        f"def {NAME}(p):\n    import time\n    time.sleep(0.3)\n    data = b'x' * 10**8\n    time.sleep(600)"
    )
    assert grade_cells([source]) == ("crashed", "It used more than 0.05 GB of memory.")


def test_closed_pool_rejects_further_answers(lessons):
    closed_pool = execution.WorkerPool(1)
    closed_pool.close()
    with pytest.raises(TutlibError, match="interrupted"):
        closed_pool.grade_slice(lessons["01_domains_and_tasks"].exercises[NAME], (), timeout=1)


def test_message_has_no_path_of_this_machine(grade_cells):
    _, message = grade_cells(
        [make_answer("open(__import__('os').path.abspath('data.csv') + torch.__file__)")]
    )
    assert "…/data.csv…" in message.replace("\\\\", "/")


@pytest.mark.parametrize("hidden_path", [".ipynb_checkpoints/a.ipynb", "__MACOSX/b/a.ipynb", "b/._a.ipynb"])
def test_find_submissions_skips_hidden_entries(tmp_path, hidden_path):
    tmp_path = tmp_path / ".submissions"  # The given directory itself may be hidden.
    notebooks.write_notebook(new_notebook(), tmp_path / hidden_path)
    with pytest.raises(TutlibError, match="no notebook"):
        find_submissions([tmp_path])
    notebooks.write_notebook(new_notebook(), tmp_path / "a.ipynb")
    assert find_submissions([tmp_path, tmp_path / "a.ipynb"])[0] == [tmp_path / "a.ipynb"]


def test_grade_command_continues_after_bad_submissions(tmp_path, tutlib):
    bodies_by_student = {
        "a_mixed": [
            "return (recalls * counts).sum() / counts.sum()",
            "return probabilities",
            "raise NotImplementedError",
        ],
        "b_broken": ["while True: pass", "import os; os._exit(1)", "return ("],
        "c_exercises_only": ["raise NotImplementedError", "raise NotImplementedError", "return p / (1 - p)"],
    }
    for student, bodies in bodies_by_student.items():
        notebook = notebooks.read_notebook(notebooks.find_lessons(["1"])[0])
        stubs = [cell for cell in notebook.cells if "exercise" in notebooks.get_tags(cell)]
        for cell, body in zip(stubs, bodies):
            source = cell.source.replace("raise NotImplementedError", body)
            cell.source = "%matplotlib inline\n" + re.sub(r"check\(.*", "", source)
        if student == "c_exercises_only":
            notebook = new_notebook(cells=[new_code_cell(cell.source) for cell in stubs])
        notebooks.write_notebook(notebook, tmp_path / "in" / f"{student}.ipynb")
    (tmp_path / "in/d_damaged.ipynb").write_text("{")
    assert tutlib("grade", tmp_path / "in", "--csv", tmp_path / "grades.csv", "--timeout", 1).exit_code == 0
    rows = list(csv.DictReader((tmp_path / "grades.csv").read_text(encoding="utf-8-sig").splitlines()))
    expected = []
    for results in ("passed failed unsolved", "timeout crashed failed", "unsolved unsolved passed"):
        expected += results.split() + ["unsolved"] * (len(stubs) - 3)  # The later exercises are unchanged.
    assert tuple(rows[0])[:5] == ("submission", "lesson", "exercise", "result", "message")
    assert [row["result"] for row in rows] == [*expected, "unreadable"]
    assert "executes the students' code" in tutlib("grade", "--help").output
