import json

import pytest
from image_helpers import write_classes
from lesson_helpers import write_lesson

from tutlib.course.tools import notebooks

START = "from tutlib.course.kit import start\nlesson = start(PROFILE, SEED)\n"
LESSON_SOURCES = {
    "01_false": START + "lesson.claim('no', 1, '>', 2)",
    "02_silent": "",
    "03_raises": "1 / 0",
    "04_passes": START + "lesson.claim('yes', SEED, '==', 7); lesson.record(best=0.5)",
}


def test_run_reports_each_kind_of_failure_and_continues(tmp_path, tutlib, monkeypatch):
    for name, source in LESSON_SOURCES.items():
        write_lesson(tmp_path / f"{name}.ipynb", source)
    monkeypatch.setattr(notebooks, "get_resource_path", lambda name: tmp_path)
    original_content = (tmp_path / "04_passes.ipynb").read_bytes()

    result = tutlib("run", "--seed", 7, "--out", tmp_path / "out")
    assert result.exit_code == 1
    assert "Failed: 01_false, 02_silent, 03_raises." in result.output
    for message in ("false claim: no", "made no claim", "ZeroDivisionError"):
        assert message in result.output
    entry = json.loads((tmp_path / "out/results.json").read_bytes())["04_passes"]
    assert entry["metrics"] == {"best": 0.5}
    assert entry["claims"] == [{"text": "yes", "holds": True}]
    assert entry["peak_memory_mb"] > 50
    assert (tmp_path / "04_passes.ipynb").read_bytes() == original_content


# Each lesson finishes only if the other one runs at the same time.
CONCURRENT_SOURCE = """
import json, os, time
from pathlib import Path
Path("{name}.started").touch()
deadline = time.monotonic() + 120
while len(list(Path().glob("*.started"))) < 2:
    assert time.monotonic() < deadline
    time.sleep(0.05)
metrics = dict(number={name}, thread_count=int(os.environ["OMP_NUM_THREADS"]))
Path(os.environ["TUTLIB_RECORD"]).write_text(json.dumps(dict(metrics=metrics, claims=[dict(text="", holds=True)])))
"""


def test_run_with_jobs_executes_lessons_concurrently_and_divides_threads(tmp_path, tutlib, monkeypatch):
    for name in (1, 2):
        write_lesson(tmp_path / f"0{name}_lesson.ipynb", CONCURRENT_SOURCE.format(name=name))
    monkeypatch.setattr(notebooks, "get_resource_path", lambda name: tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "6")
    monkeypatch.chdir(tmp_path)

    result = tutlib("run", "--jobs", 5)
    assert result.exit_code == 0, result.output
    results = json.loads((tmp_path / "runs/results.json").read_bytes())
    assert results["01_lesson"]["metrics"] == {"number": 1, "thread_count": 3}
    assert results["02_lesson"]["metrics"] == {"number": 2, "thread_count": 3}
    assert "requires --jobs 1" in tutlib("run", "--jobs", 2, "--save", "--profile", "laptop").output


OWN_DATA_SOURCE = """
from tutlib.course.kit import start
lesson = start(PROFILE, SEED, needs=["cifar10"], data=DATA)
train, test = lesson.load_task("cifar10", 16)
lesson.claim("There are ten classes.", len(train.classes), "==", 10)
lesson.record(image_count=len(train) + len(test))
lesson.finish()
"""


def test_run_on_own_data_reports_false_claim_and_succeeds(tmp_path, tutlib, monkeypatch):
    for name, extra_parameter in {"01_fixed": "", "02_own": "DATA = None"}.items():
        write_lesson(tmp_path / f"{name}.ipynb", OWN_DATA_SOURCE, extra_parameter)
    monkeypatch.setattr(notebooks, "get_resource_path", lambda name: tmp_path)
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "my images", {"a": 0, "b": 1}, 10)

    result = tutlib("run", "--data", "my images")
    assert result.exit_code == 0, result.output
    assert "not found on this data: There are ten classes." in result.output
    results = json.loads((tmp_path / "runs/results.json").read_bytes())
    assert list(results) == ["02_own"]
    assert results["02_own"]["datasets"] == ["my images"]
    assert results["02_own"]["metrics"] == {"image_count": 20}
    assert "These lessons do: 02_own." in tutlib("run", 1, "--data", "my images").output


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("99", "01_domains_and_tasks"),
        ("1 --save", "--profile laptop"),
        ("2 --save --profile laptop --data .", "cannot be used with --data"),
        ("1 --source-only", "requires --save"),
    ],
)
def test_run_rejects_invalid_arguments(tutlib, arguments, expected_message):
    result = tutlib("run", *arguments.split())
    assert result.exit_code == 1
    assert expected_message in result.output
