"""Time `tutlib grade`, with all three outputs, on generated classes. The figures are in docs/grading.md.

python benchmarks/grading.py --students 200 2 4
python benchmarks/grading.py --students 10 --warm
"""

import argparse
import collections
import contextlib
import copy
import csv
import random
import re
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tutlib.course.tools import notebooks
from tutlib.course.tools.grading import list_exercise_names
from tutlib.course.tools.grading.execution import WorkerPool
from tutlib.course.tools.grading.files import find_submissions, read_submissions
from tutlib.course.tools.grading.lessons import read_lessons
from tutlib.course.tools.grading.pipeline import grade_files
from tutlib.course.tools.grading.students import Location

ANSWERS_DIRECTORY = Path(__file__).parents[1] / "tests/course/answers"
RESULT_WEIGHTS = {"passed": 65, "failed": 25, "unsolved": 10}
STUDENTS_PER_LOOP = 50  # One student in this many has an infinite loop.
COMMAND = "from tutlib.cli import main; main()"
DISABLE_FORK = "from tutlib.course.tools.grading import execution; execution.USE_FORK = False; "


def insert_statement(source: str, statement: str) -> str:
    """Make `statement` the first of the first function in `source`."""
    return re.sub(r"(?ms)^( *)(def .*?:)$", rf"\1\2\n\1    {statement}", source, count=1)


def write_class(lesson_path: Path, student_count: int, directory: Path) -> list[str]:
    """Write full notebooks in the layout of a Moodle download, and return the expected results in order."""
    generator = random.Random(0)
    lesson = notebooks.read_notebook(lesson_path)
    wrong_edits = runpy.run_path(str(ANSWERS_DIRECTORY / f"{lesson_path.stem[3:]}.py"))["WRONG_EDITS"]
    indices = [index for index, cell in enumerate(lesson.cells) if "exercise" in notebooks.get_tags(cell)]
    expected_results = []
    for student in range(student_count):
        notebook = copy.deepcopy(lesson)
        for name, index in zip(list_exercise_names(lesson), indices):
            (result,) = generator.choices(list(RESULT_WEIGHTS), list(RESULT_WEIGHTS.values()))
            source = re.findall(r"```python\n(.*)```", lesson.cells[index + 1].source, re.DOTALL)[0]
            if student % STUDENTS_PER_LOOP == STUDENTS_PER_LOOP // 2 and index == indices[-1]:
                result = "timeout"
                source = insert_statement(source, "while True: pass")
            elif result == "failed":
                old_text, new_text, _ = generator.choice(wrong_edits[name])
                source = source.replace(old_text, new_text)
            if result != "unsolved":
                # No two answers are equal, so that none is graded from the cache.
                source = insert_statement(source, f"student_number = {student}")
                notebook.cells[index].source = f"{source}\n\ncheck({name})"
            expected_results.append(result)
        path = directory / f"Student {student:04}_{7000 + student}_assignsubmission_file" / lesson_path.name
        path.parent.mkdir(parents=True)
        path.write_bytes(notebooks.encode_notebook(notebook))
    return expected_results


def time_lesson(lesson_path: Path, student_count: int, use_fork: bool) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        expected_results = write_class(lesson_path, student_count, directory / "submissions")
        command = [
            sys.executable,
            "-c",
            COMMAND if use_fork else DISABLE_FORK + COMMAND,
            "grade",
            "submissions",
        ]
        command += ["--csv", "results.csv", "--gradebook", "gradebook.csv", "--feedback", "feedback"]
        start_time = time.perf_counter()
        subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start_time
        with open(directory / "results.csv", encoding="utf-8-sig", newline="") as file:
            results = [row["result"] for row in csv.DictReader(file)]
    mismatch_count = sum(
        actual != expected for actual, expected in zip(results, expected_results, strict=True)
    )
    counts = dict(collections.Counter(results))
    print(
        f"{lesson_path.stem}: {student_count} students, {seconds:.1f} s, {mismatch_count} unexpected, {counts}"
    )


def time_warm_lessons(lesson_paths: list[Path], student_count: int) -> None:
    """Time the grading alone, on two workers that have started, to rank the lessons with a small class."""
    lessons = read_lessons()
    with contextlib.closing(WorkerPool(2)) as pool:
        for path in [lesson_paths[0], *lesson_paths]:  # The first round waits for the workers.
            with tempfile.TemporaryDirectory() as name:
                expected_results = write_class(path, student_count, Path(name))
                files = read_submissions(find_submissions([Path(name)])[0], lessons)
            pool.results.clear()
            start_time = time.perf_counter()
            graded_files = grade_files([Location(file, []) for file in files], pool, timeout=10)
            seconds = time.perf_counter() - start_time
            results = [grade.result for graded in graded_files for grade in graded.grades.values()]
            print(f"{path.stem}: {seconds:.2f} s, as expected: {results == expected_results}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lessons", nargs="*")
    parser.add_argument("--students", type=int, default=200)
    parser.add_argument("--no-fork", action="store_true", help="Grade as on macOS and Windows.")
    parser.add_argument("--warm", action="store_true", help="Leave out the startup and the outputs.")
    arguments = parser.parse_args()
    lesson_paths = notebooks.find_lessons(arguments.lessons)
    if arguments.warm:
        time_warm_lessons(lesson_paths, arguments.students)
        return
    for path in lesson_paths:
        time_lesson(path, arguments.students, not arguments.no_fork)


if __name__ == "__main__":
    main()
