"""Finding the submitted notebooks, and reading each one's code and lesson."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tutlib._utils.errors import TutlibError
from tutlib._utils.files import is_hidden
from tutlib.course.tools import notebooks
from tutlib.course.tools.grading.lessons import Lesson
from tutlib.course.tools.grading.submission import Cell, has_definition, list_cells

ARCHIVE_SUFFIXES = (".zip", ".7z", ".rar", ".tar", ".gz", ".tgz")


@dataclass
class SubmittedFile:
    path: Path
    lesson: Lesson | None = None
    cells: list[Cell] = field(default_factory=list)
    error: str = ""  # Why the file is unreadable.


def _walk_files(directory: Path) -> Iterator[Path]:
    for path in sorted(directory.iterdir()):
        if is_hidden(path):
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in (
            directory.resolve(),
            *directory.resolve().parents,
        ):  # A link may form a loop.
            yield from _walk_files(path)


def _is_notebook(path: Path) -> bool:
    # Some browsers and mail programs append a suffix.
    return path.name.lower().endswith((".ipynb", ".ipynb.json", ".ipynb.txt"))


def find_submissions(paths: Sequence[Path]) -> tuple[list[Path], list[str]]:
    """List the notebooks to grade.

    Args:
        paths: Notebooks, and directories to search recursively. The search skips hidden entries.

    Returns:
        Each notebook's path, once, and a warning for each archive and each directory without a notebook.
    """
    submissions: dict[str, Path] = {}
    warnings = []
    for given_path in paths:
        for path in _walk_files(given_path) if given_path.is_dir() else [given_path]:
            if path.suffix.lower() in ARCHIVE_SUFFIXES:
                warnings.append(
                    f"{path} is an archive, which is not opened. Extract it to grade its notebooks."
                )
            elif path == given_path or _is_notebook(path):
                submissions.setdefault(os.path.abspath(path), path)
    if not submissions:
        raise TutlibError(
            " ".join([f"Found no notebook to grade in {', '.join(map(str, paths))}.", *warnings])
        )
    parents = {parent for path in submissions.values() for parent in path.parents}
    for directory in filter(Path.is_dir, paths):
        for entry in sorted(directory.iterdir()):
            if entry.is_dir() and not is_hidden(entry) and entry not in parents:
                warnings.append(f"{entry} holds no notebook.")
    return list(submissions.values()), warnings


def _identify_lesson(notebook: Any, lessons: Mapping[str, Lesson]) -> Lesson | None:
    name = notebook.metadata.get("tutlib", {}).get("lesson")
    if name in lessons:
        return lessons[name]
    # Some editors drop metadata, so choose the lesson with the most exercises defined.
    source = "\n".join(cell.source for cell in notebooks.get_code_cells(notebook))
    counts = {}
    for lesson in lessons.values():
        counts[lesson] = sum(has_definition(source, name) for name in lesson.points)
    lesson = max(counts, key=counts.__getitem__)
    return lesson if counts[lesson] > 0 else None


def _read_file(path: Path, lessons: Mapping[str, Lesson]) -> SubmittedFile:
    try:
        notebook = notebooks.read_notebook(path)
        lesson = _identify_lesson(notebook, lessons)
        if lesson is None:
            return SubmittedFile(path, error="This is not one of the course's notebooks.")
        return SubmittedFile(path, lesson, list_cells(notebook))
    except OSError as error:  # Its text would include the path.
        return SubmittedFile(path, error=f"{type(error).__name__}: {error.strerror}")
    except Exception as error:  # nbformat raises all kinds of errors on a damaged file.
        return SubmittedFile(path, error=f"{type(error).__name__}: {error}"[:300])


def read_submissions(paths: Sequence[Path], lessons: Mapping[str, Lesson]) -> list[SubmittedFile]:
    """Read notebooks. An unreadable one belongs to the lesson in its name, or else to the others' only lesson."""
    files = [_read_file(path, lessons) for path in paths]
    submitted_lessons = {file.lesson for file in files if file.lesson is not None}
    for file in files:
        if file.error:
            name = re.sub(r"[ -]", "_", file.path.name.lower())
            candidates = {lesson for lesson in lessons.values() if lesson.name in name} or submitted_lessons
            if len(candidates) == 1:
                (file.lesson,) = candidates
    return files
