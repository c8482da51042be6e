"""Grading the exercises of one notebook, which may hold several versions of an answer."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tutlib.course.tools import notebooks
from tutlib.course.tools.grading.slicing import Step, slice_statements
from tutlib.course.tools.grading.statements import Statement, resolve_calls, split_cell


class Cell(NamedTuple):
    source: str
    execution_count: int | None = None


class Grade(NamedTuple):
    result: str
    message: str
    answer: str  # The cell that defines the graded version, or "" if there is none.


def list_cells(notebook: Any) -> list[Cell]:
    """Return the code cells without their outputs, which would fill the memory in a large class."""
    return [
        Cell(str(cell.source), cell.get("execution_count")) for cell in notebooks.get_code_cells(notebook)
    ]


def has_definition(source: str, name: str) -> bool:
    """Whether a cell appears to define `name`. This also works on a cell with a syntax error."""
    return re.search(rf"^\s*((def|class) +{name}\b|{name} *[:=])", source, re.MULTILINE) is not None


def _select_grade(
    statements: Sequence[Statement], name: str, lesson_sources: set[str], grade_at: Callable[[int], Grade]
) -> Grade:
    """Grade the last checked answer that is no stub. If it fails, a later, unchecked answer replaces it."""
    grade = None
    checked_position = 0
    for index in reversed(range(len(statements))):
        if name in statements[index].checked_names:
            grade = grade_at(index + 1)
            if grade.result != "unsolved":
                checked_position = index + 1
                break
    if grade is not None and grade.result == "passed":
        return grade

    scope_end = len(statements)
    cell_end = len(statements)
    for index in reversed(range(checked_position, len(statements))):
        statement = statements[index]
        if statement.is_last_in_cell:
            cell_end = index + 1
        if name not in statement.immediate.binds:
            continue
        if statement.source not in lesson_sources:
            # Without a `check`, its helpers are those at the end of its cell or those that later cells leave.
            unchecked_grade = grade_at(min(cell_end, scope_end))
            if unchecked_grade.result == "failed" and grade_at(scope_end).result == "passed":
                return grade_at(scope_end)
            if unchecked_grade.result != "unsolved":
                return unchecked_grade
        scope_end = index
    return grade or grade_at(len(statements))


class Submission:
    """A student's notebook, parsed into statements.

    Args:
        cells: The student's code cells.
        lesson: The lesson's notebook.
        exercises: The names of its exercises.
        grade_slice: Maps an exercise's name and the steps that define an answer to a result and a message.
    """

    def __init__(
        self,
        cells: list[Cell],
        lesson: Any,
        exercises: Sequence[str],
        grade_slice: Callable[[str, tuple[Step, ...]], tuple[str, str]],
    ) -> None:
        self.exercises = frozenset(exercises)
        self.syntax_errors: dict[str, Exception] = {}  # By cell source.
        self.grade_slice = grade_slice

        lesson_cells = notebooks.get_code_cells(lesson)
        self.lesson_sources = {
            statement.source
            for statement in self.split_cells(lesson_cells)
            if statement.immediate.binds & self.exercises
        }
        # These come first, in case the student submits only the exercise cells.
        setup_cells = [
            cell for cell in lesson_cells if {"parameters", "setup"} & set(notebooks.get_tags(cell))
        ]
        cell_orders = [setup_cells + cells]
        executed_cells = [cell for cell in cells if isinstance(cell.execution_count, int)]
        execution_order = sorted(executed_cells, key=lambda cell: cell.execution_count or 0)
        if execution_order != executed_cells:
            cell_orders.append(setup_cells + execution_order)
        self.statement_orders = [resolve_calls(self.split_cells(cells)) for cells in cell_orders]

    def split_cells(self, cells: Sequence[Any]) -> list[Statement]:
        statements: list[Statement] = []
        for cell in cells:
            try:
                statements.extend(split_cell(cell.source, self.exercises))
            except Exception as error:  # Mostly SyntaxError. Jupyter executes nothing of such a cell either.
                self.syntax_errors[cell.source] = error
        return statements

    def grade_statements(self, statements: Sequence[Statement], name: str) -> Grade:
        def grade_at(position: int) -> Grade:
            result, message = self.grade_slice(name, slice_statements(statements, name, position))
            bindings = [item for item in statements[:position] if name in item.immediate.binds]
            if not bindings:
                return Grade(result, message, "")
            if result == "failed" and bindings[-1].source in self.lesson_sources:
                result, message = "unsolved", "The code is still the lesson's."  # A stub with a bug to find.
            return Grade(result, message, bindings[-1].cell_source)

        return _select_grade(statements, name, self.lesson_sources, grade_at)

    def grade_exercise(self, name: str) -> Grade:
        """Grade with the cells in document order and, if that fails, in their recorded execution order."""
        grades = []
        for statements in self.statement_orders:
            grades.append(self.grade_statements(statements, name))
            if grades[-1].result == "passed":
                return grades[-1]
        for source, error in self.syntax_errors.items():
            if has_definition(source, name):
                return Grade("failed", f"Its cell raised {type(error).__name__}: {error}", source)
        return grades[0]
