"""What is graded: the lessons' exercises, and the instructor's points, private checks and lesson variants."""

import ast
import difflib
import functools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from tutlib._utils.errors import TutlibError
from tutlib._utils.files import is_hidden
from tutlib.course.tools import notebooks
from tutlib.course.tools.grading import list_exercise_names
from tutlib.course.tools.grading.execution import Exercise
from tutlib.course.tools.grading.names import find_effects, list_imported_modules
from tutlib.course.tools.grading.slicing import slice_statements
from tutlib.course.tools.grading.statements import Statement, resolve_calls, split_cell
from tutlib.course.tools.grading.tables import read_rows

DEFAULT_POINTS = Decimal(1)


@dataclass(eq=False)
class Lesson:
    """A lesson, or the instructor's variant of it."""

    name: str
    notebook: Any
    public_names: list[str]  # The exercises that have a public check.
    variant_path: Path | None = None
    points: dict[str, Decimal] = field(default_factory=dict)  # By exercise name, in the lesson's order.
    check_paths: dict[str, list[Path]] = field(default_factory=dict)  # By exercise name.

    @property
    def max_points(self) -> Decimal:
        return sum(self.points.values(), Decimal(0))

    @functools.cached_property
    def exercises(self) -> dict[str, Exercise]:
        """The exercises by name, each with the statements that define its solution."""
        statements = resolve_calls(_split_solved_cells(self.notebook))
        exercises = {}
        for index, statement in enumerate(statements):  # The check after the solution comes last.
            for name in statement.checked_names:
                paths = tuple(self.check_paths.get(name, []))
                module_names = [module for path in paths for module in _list_libraries(path)]
                steps = slice_statements(statements, name, index + 1)
                exercises[name] = Exercise(name, name in self.public_names, paths, tuple(module_names), steps)
        return exercises


def _split_solved_cells(notebook: Any) -> list[Statement]:
    """Return the statements of a lesson in which each exercise is followed by its solution."""
    names = frozenset(list_exercise_names(notebook))
    statements: list[Statement] = []
    for cell, next_cell in zip(notebook.cells, [*notebook.cells[1:], None]):
        if cell.cell_type != "code":
            continue
        statements.extend(split_cell(cell.source, names))
        if "exercise" not in notebooks.get_tags(cell):
            continue
        check_lines = re.findall(r"^check\(\w+\)", cell.source, re.MULTILINE)
        blocks = []
        if next_cell is not None and "solution" in notebooks.get_tags(next_cell):
            blocks = re.findall(r"```python\n(.*?)```", next_cell.source, re.DOTALL)
        if not check_lines or not blocks:
            raise TutlibError(
                f"the exercise that starts with {cell.source[:60]!r} must end in `check(NAME)`, and the next "
                "cell must have the tag 'solution' and a ```python block."
            )
        statements.extend(split_cell("\n".join([*blocks, *check_lines]), names))
    return statements


def _list_files(directory: Path | None, pattern: str) -> list[Path]:
    if directory is None:
        return []
    paths = []
    for path in sorted(directory.resolve().rglob(pattern)):
        is_in_hidden_directory = is_hidden(path.parent) and path.parent != directory.resolve()
        if not is_hidden(path) and not is_in_hidden_directory:
            paths.append(path)
    return paths


def _parse_file(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), str(path))
    except (SyntaxError, ValueError) as error:
        raise TutlibError(f"{path} is not valid Python: {error}") from error


def _list_libraries(path: Path) -> list[str]:
    names = list_imported_modules(_parse_file(path))
    return [name for name in names if not path.with_name(f"{name.partition('.')[0]}.py").exists()]


def _find_lesson(name: str, lessons: Collection[Lesson], location: str) -> Lesson:
    """Return the lesson that has the exercise `name`, which the instructor wrote at `location`."""
    for lesson in lessons:
        if name in lesson.points:
            return lesson
    all_names = [known_name for lesson in lessons for known_name in lesson.points]
    suggestions = difflib.get_close_matches(name, all_names, n=1)
    hint = f" Did you mean {suggestions[0]!r}?" if suggestions else ""
    raise TutlibError(f"{location}: there is no exercise {name!r}.{hint}")


def find_variants(private_directory: Path | None) -> dict[str, Path]:
    """Return the instructor's edited copies of lessons, by lesson name."""
    lesson_names = [path.stem for path in notebooks.find_lessons()]
    variants: dict[str, Path] = {}
    for path in _list_files(private_directory, "*.ipynb"):
        if path.stem not in lesson_names:
            raise TutlibError(
                f"{path} must have the name of the lesson that it replaces: {', '.join(lesson_names)}."
            )
        if path.stem in variants:
            raise TutlibError(f"{variants[path.stem]} and {path} replace the same lesson. Keep one of them.")
        try:
            notebook = notebooks.read_notebook(path)
            _split_solved_cells(notebook)
        except Exception as error:  # nbformat raises all kinds of errors on a damaged file.
            raise TutlibError(f"{path} is not a valid lesson: {error}") from error
        variants[path.stem] = path
    return variants


def read_lessons(private_directory: Path | None = None) -> dict[str, Lesson]:
    """Return the lessons by name. A variant in `private_directory` replaces its lesson."""
    variants = find_variants(private_directory)
    lessons = {}
    for path in notebooks.find_lessons():
        notebook = notebooks.read_notebook(path)
        public_names = list_exercise_names(notebook)
        if path.stem in variants:
            notebook = notebooks.read_notebook(variants[path.stem])
        points = dict.fromkeys(list_exercise_names(notebook), DEFAULT_POINTS)
        lessons[path.stem] = Lesson(path.stem, notebook, public_names, variants.get(path.stem), points)
    return lessons


def add_private_checks(lessons: Mapping[str, Lesson], directory: Path) -> None:
    """Record which files in `directory` define `check_NAME` for each exercise. Nothing is executed."""
    for path in _list_files(directory, "*.py"):
        for node in _parse_file(path).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                continue
            for function_name in find_effects(node)[0].binds:
                if not function_name.startswith("check_"):
                    continue
                name = function_name.removeprefix("check_")
                location = f"{path}, line {node.lineno}"
                paths = _find_lesson(name, lessons.values(), location).check_paths.setdefault(name, [])
                if path in paths:
                    raise TutlibError(
                        f"{location}: {function_name} is defined twice, so one would never run."
                    )
                paths.append(path)

    if not any(lesson.check_paths or lesson.variant_path for lesson in lessons.values()):
        raise TutlibError(f"No .py file in {directory} defines a function named check_EXERCISE.")
    for lesson in lessons.values():
        for name in lesson.points:
            if name not in lesson.public_names and name not in lesson.check_paths:
                raise TutlibError(
                    f"{lesson.variant_path} adds the exercise {name!r}, but no .py file in {directory} "
                    f"defines check_{name}."
                )


def set_points(lessons: Mapping[str, Lesson], path: Path) -> None:
    """Set the points of the exercises that the table at `path` lists in its columns `exercise` and `points`."""
    rows = read_rows(path)
    header_line = min(rows)
    header = [cell.lower() for cell in rows.pop(header_line)]
    if header.count("exercise") != 1 or header.count("points") != 1:
        raise TutlibError(f"{path} must have the columns 'exercise' and 'points', got {header}.")

    if not rows:
        raise TutlibError(f"{path} has a header, but lists no exercise.")

    lines_by_name: dict[str, int] = {}
    for line, row in rows.items():
        location = f"{path}, line {line}"
        name = row[header.index("exercise")]
        value = row[header.index("points")]
        lesson = _find_lesson(name, lessons.values(), location)
        if name in lines_by_name:
            raise TutlibError(f"{location}: {name!r} is also on line {lines_by_name[name]}.")
        if any(cell and not column for column, cell in zip(header, row)):
            raise TutlibError(f"{location} has more cells than the header: {row}. Write decimals as in 0.5.")
        if not re.fullmatch(r"\d+|\d*[.,]\d\d?", value):
            raise TutlibError(
                f"{location}: points must be a number >= 0 with at most 2 decimals, got {value!r}."
            )
        lines_by_name[name] = line
        lesson.points[name] = Decimal(value.replace(",", "."))
