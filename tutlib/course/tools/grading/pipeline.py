"""The steps of `tutlib grade`. Every input and output is validated before any student's code runs."""

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tutlib._utils.csv_files import encode_csv, prepare_csv_output
from tutlib._utils.errors import TutlibError
from tutlib._utils.outputs import OutputFile
from tutlib.course.tools.grading import reports, students
from tutlib.course.tools.grading.execution import WorkerPool
from tutlib.course.tools.grading.files import find_submissions, read_submissions
from tutlib.course.tools.grading.lessons import Lesson, add_private_checks, read_lessons, set_points
from tutlib.course.tools.grading.reports import GradedFile
from tutlib.course.tools.grading.roster import Roster, create_roster, match_roster, read_roster
from tutlib.course.tools.grading.students import Location
from tutlib.course.tools.grading.submission import Submission
from tutlib.progress import progress_bar

MAX_DEFAULT_WORKER_COUNT = 8
PARSER_LOCK = threading.Lock()  # `ast.parse` is not thread-safe in some releases of Python 3.11 and 3.12.


@dataclass(frozen=True)
class GradingOptions:
    """The options of `tutlib grade`, which docs/grading.md describes."""

    csv_path: Path | None = None
    gradebook_path: Path | None = None
    feedback_directory: Path | None = None
    roster_path: Path | None = None
    points_path: Path | None = None
    private_directory: Path | None = None
    student_rule: str | None = None
    timeout: float = 10
    worker_count: int | None = None
    overwrite: bool = False


def _count_workers(options: GradingOptions, submission_count: int) -> int:
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A worker takes seconds to start, in which another grades about ten submissions.
    default_count = min(core_count, MAX_DEFAULT_WORKER_COUNT, 1 + submission_count // 10)
    return options.worker_count or default_count


def _prepare_tables(options: GradingOptions, input_paths: Sequence[Path]) -> dict[Path, OutputFile]:
    paths = [path for path in (options.csv_path, options.gradebook_path) if path is not None]
    all_paths = [*paths, options.feedback_directory] if options.feedback_directory else paths
    if not all_paths:
        raise TutlibError("Pass at least one of --csv, --gradebook and --feedback.")
    if len({os.path.realpath(path).casefold() for path in all_paths}) < len(all_paths):
        raise TutlibError(
            f"--csv, --gradebook and --feedback must differ, got {', '.join(map(str, all_paths))}."
        )
    return {path: prepare_csv_output(path, "grade", options.overwrite, input_paths) for path in paths}


def _prepare_pages(options: GradingOptions, locations: Sequence[Location]) -> dict[str, OutputFile]:
    pages = {}
    if options.feedback_directory is not None:
        for student, name in reports.name_feedback_pages(item.identifier for item in locations).items():
            pages[student] = OutputFile(options.feedback_directory / name, "grade", options.overwrite)
            pages[student].check()
    return pages


def _identify_students(
    locations: Sequence[Location], root: Path, options: GradingOptions, warn: Callable[[str], None]
) -> Roster:
    warnings = []
    try:
        warnings = students.identify_students(locations, root, options.student_rule)
    except students.AmbiguousStudentError as error:
        if options.roster_path is None:
            if options.gradebook_path or options.feedback_directory:
                raise
            warnings = [f"{error} Until then, the column `student` holds each file's path."]
            for location in locations:
                location.identifier = "/".join(location.parts)
    if options.roster_path is not None:
        roster = read_roster(options.roster_path)
        match_roster(roster, locations)
        return roster
    for warning in warnings:
        warn(warning)
    return create_roster(locations)


def _verify_solutions(lessons: Mapping[str, Lesson], pool: WorkerPool, timeout: float) -> None:
    """Raise `TutlibError` if the instructor's own files would make a correct answer fail."""
    problems = []
    for lesson in lessons.values():
        if not lesson.check_paths and lesson.variant_path is None:
            continue
        for name, exercise in lesson.exercises.items():
            if exercise.private_check_paths or lesson.variant_path is not None:
                result, message = pool.grade_slice(exercise, exercise.solution_steps, timeout)
                if result != "passed":
                    paths = ", ".join(map(str, exercise.private_check_paths or [lesson.variant_path]))
                    problems.append(f"\n  {name} ({paths}): {result}. {message}")
    if problems:
        raise TutlibError(f"Nothing was graded, because these solutions do not pass:{''.join(problems)}")


def _grade_file(location: Location, pool: WorkerPool, timeout: float) -> GradedFile:
    graded = GradedFile(location.file, location.identifier, {})
    lesson = location.file.lesson
    if lesson is None or location.file.error:
        return graded
    with PARSER_LOCK:
        exercises = lesson.exercises
        submission = Submission(
            location.file.cells,
            lesson.notebook,
            list(lesson.points),
            lambda name, steps: pool.grade_slice(exercises[name], steps, timeout),
        )
    for name in lesson.points:
        graded.grades[name] = submission.grade_exercise(name)
    return graded


def grade_files(locations: Sequence[Location], pool: WorkerPool, timeout: float) -> list[GradedFile]:
    """Grade each file, in order. This executes the submitted code, with no sandbox."""
    # One thread more than workers, so that the next notebook is analyzed while they are busy.
    executor = ThreadPoolExecutor(len(pool.workers) + 1)
    try:
        results = executor.map(functools.partial(_grade_file, pool=pool, timeout=timeout), locations)
        return list(progress_bar("grading", results, total=len(locations)))
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


def _write_outputs(contents: Sequence[tuple[OutputFile, bytes]]) -> None:
    """Write every file that can be written, and then report those that could not."""
    errors = []
    for output, content in contents:
        try:
            output.write(content)
        except TutlibError as error:
            errors.append(str(error))
    if errors:
        raise TutlibError("\n".join(errors))


def run_grading(
    paths: Sequence[Path], options: GradingOptions, warn: Callable[[str], None]
) -> list[GradedFile]:
    """Grade notebooks and write the outputs that `options` names.

    Args:
        paths: Notebooks, and directories to search recursively.
        options: The instructor's files, the outputs and the limits.
        warn: Receives each message about a decision that the instructor should confirm.

    Returns:
        The grades of each notebook.
    """
    submission_paths, warnings = find_submissions(paths)
    for warning in warnings:
        warn(warning)
    input_paths = [*submission_paths, *filter(None, [options.roster_path, options.points_path])]
    if options.private_directory is not None:
        input_paths += options.private_directory.rglob("*.py")
    tables = _prepare_tables(options, input_paths)

    with contextlib.closing(WorkerPool(_count_workers(options, len(submission_paths)))) as pool:
        lessons = read_lessons(options.private_directory)
        if options.private_directory is not None:
            add_private_checks(lessons, options.private_directory)
        if options.points_path is not None:
            set_points(lessons, options.points_path)
        root = students.find_root(paths)
        locations = students.create_locations(read_submissions(submission_paths, lessons), root, lessons)
        roster = _identify_students(locations, root, options, warn)
        pages = _prepare_pages(options, locations)
        _verify_solutions(lessons, pool, options.timeout)
        graded_files = grade_files(locations, pool, options.timeout)

    for warning in reports.select_counted_files(graded_files):
        warn(warning)
    contents = []
    if options.csv_path is not None:
        contents.append((tables[options.csv_path], encode_csv(reports.build_results(graded_files))))
    if options.gradebook_path is not None:
        contents.append(
            (tables[options.gradebook_path], encode_csv(reports.build_gradebook(graded_files, roster)))
        )
    files_by_student = collections.defaultdict(list)
    for graded in graded_files:
        files_by_student[graded.student].append(graded)
    titles = {
        item.identifier: f"{item.platform_name} ({item.identifier})"
        for item in locations
        if item.platform == "canvas"
    }
    graded_lessons = reports.list_lessons(graded_files)
    for student, page in pages.items():
        title = titles.get(student, student)
        contents.append((page, reports.render_feedback(title, files_by_student[student], graded_lessons)))
    _write_outputs(contents)
    return graded_files
