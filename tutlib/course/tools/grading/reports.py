"""Scores, and the three outputs: the table of results, the gradebook and the feedback pages."""

import collections
import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

import jinja2

from tutlib._utils.files import encode_text
from tutlib._utils.outputs import compute_sha256
from tutlib.course.tools import notebooks
from tutlib.course.tools.grading.files import SubmittedFile
from tutlib.course.tools.grading.lessons import Lesson
from tutlib.course.tools.grading.roster import CANVAS_POINTS_LABEL, Roster
from tutlib.course.tools.grading.submission import Grade

COLUMNS = (
    "submission",
    "lesson",
    "exercise",
    "result",
    "message",
    "points",
    "max_points",
    "student",
    "counted",
)
MAX_NAME_BYTES = 100
WINDOWS_DEVICE_NAME = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)


@dataclass
class GradedFile:
    file: SubmittedFile
    student: str
    grades: dict[str, Grade]  # By exercise name. Empty for an unreadable file.
    is_counted: bool = True

    def get_points(self, name: str) -> Decimal:
        if self.file.lesson is not None and self.grades[name].result == "passed":
            return self.file.lesson.points[name]
        return Decimal(0)

    @property
    def points(self) -> Decimal:
        return sum(map(self.get_points, self.grades), Decimal(0))


def format_points(points: Decimal) -> str:
    """Return "2" for 2.00 and "2.5" for 2.50."""
    return f"{points.normalize():f}"


def select_counted_files(graded_files: Sequence[GradedFile]) -> list[str]:
    """Count only the best of a student's files for each lesson. Return a warning for each such choice.

    Downloading and extracting change a file's date, so it cannot tell which version is the latest.
    """
    versions = collections.defaultdict(list)
    for graded in graded_files:
        if graded.file.lesson is not None:
            versions[graded.student, graded.file.lesson.name].append(graded)
    warnings = []
    for (student, lesson_name), group in versions.items():
        best = max(group, key=lambda graded: (graded.points, not graded.file.error))
        for graded in group:
            graded.is_counted = graded is best
        if len(group) > 1:
            others = ", ".join(str(graded.file.path) for graded in group if graded is not best)
            warnings.append(
                f"{student!r} has {len(group)} submissions of {lesson_name}. Only the one with the most points "
                f"counts: {best.file.path}, and not {others}."
            )
    return warnings


def list_lessons(graded_files: Iterable[GradedFile]) -> list[Lesson]:
    """Return the lessons that anyone submitted, in the course's order."""
    lessons = {graded.file.lesson for graded in graded_files if graded.file.lesson is not None}
    return sorted(lessons, key=lambda lesson: lesson.name)


def build_results(graded_files: Iterable[GradedFile]) -> list[Sequence[str]]:
    """Return `COLUMNS`, and a row for each exercise of each file or one row for an unreadable file."""
    rows: list[Sequence[str]] = [COLUMNS]
    for graded in graded_files:
        lesson = graded.file.lesson
        entries = []
        if lesson is None or graded.file.error:
            max_points = lesson.max_points if lesson else Decimal(0)
            entries.append(("", "unreadable", graded.file.error, Decimal(0), max_points))
        else:
            for name, grade in graded.grades.items():
                entries.append(
                    (name, grade.result, grade.message, graded.get_points(name), lesson.points[name])
                )
        for name, result, message, points, max_points in entries:
            row = [str(graded.file.path), lesson.name if lesson else "", name, result, message]
            if graded.is_counted:
                row += [format_points(points), format_points(max_points), graded.student, "yes"]
            else:
                row += ["0", "0", graded.student, "no"]  # So that a sum over a student's rows is right.
            rows.append(row)
    return rows


def build_gradebook(graded_files: Sequence[GradedFile], roster: Roster) -> list[Sequence[str]]:
    """Return a header and a row for each student, with the roster's columns and the points of each lesson."""
    lessons = list_lessons(graded_files)
    points = {
        (graded.student, graded.file.lesson): graded.points for graded in graded_files if graded.is_counted
    }
    max_points = [lesson.max_points for lesson in lessons]
    score_columns = [lesson.name for lesson in lessons]
    if not roster.is_canvas:  # Canvas would make an assignment of each further column.
        score_columns += ["total", "max_total"]
    # An earlier gradebook can be the roster.
    indices = [index for index, column in enumerate(roster.columns) if column not in score_columns]

    rows: list[Sequence[str]] = [[roster.columns[index] for index in indices] + score_columns]
    if roster.is_canvas:
        rows.append([CANVAS_POINTS_LABEL, *[""] * (len(indices) - 1), *map(format_points, max_points)])
    for identifier, cells in zip(roster.identifiers, roster.rows):
        scores = [points.get((identifier, lesson), Decimal(0)) for lesson in lessons]
        if not roster.is_canvas:
            scores += [sum(scores, Decimal(0)), sum(max_points, Decimal(0))]
        rows.append([*(cells[index] for index in indices), *map(format_points, scores)])
    return rows


def name_feedback_pages(students: Iterable[str]) -> dict[str, str]:
    """Return a file name for each student that is valid, and distinct, on every file system."""
    stems = {}
    for student in students:
        stem = re.sub(r"[\x00-\x1f\x7f\ud800-\udfff<>:\"/\\|?*%#\s]+", "_", student)
        stems[student] = stem.encode()[:MAX_NAME_BYTES].decode(errors="ignore").strip("._-")
    counts = collections.Counter(stem.casefold() for stem in stems.values())
    names = {}
    for student, stem in stems.items():
        if not stem or counts[stem.casefold()] > 1 or WINDOWS_DEVICE_NAME.fullmatch(stem.partition(".")[0]):
            stem = f"{compute_sha256(encode_text(student))[:8]}-{stem}"
        names[student] = f"{stem}.html"
    return names


@functools.cache
def _load_template() -> jinja2.Template:
    loader = jinja2.PackageLoader("tutlib.course.tools.grading", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["points"] = format_points
    environment.filters["title"] = notebooks.get_title
    return environment.get_template("feedback.html.j2")


def render_feedback(title: str, graded_files: Sequence[GradedFile], lessons: Sequence[Lesson]) -> bytes:
    """Return the self-contained page of one student.

    Args:
        title: The student's name.
        graded_files: That student's files.
        lessons: The lessons that are graded, including those that the student did not submit.
    """
    counted = {graded.file.lesson: graded for graded in graded_files if graded.is_counted}
    page = _load_template().render(
        title=title,
        lessons=lessons,
        counted=counted,
        graded_files=graded_files,
        points=sum((graded.points for graded in counted.values()), Decimal(0)),
        max_points=sum((lesson.max_points for lesson in lessons), Decimal(0)),
    )
    return encode_text(page)
