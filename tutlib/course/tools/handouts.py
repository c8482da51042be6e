"""Lessons without their solutions and outputs."""

import re
from pathlib import Path
from typing import Any

from tutlib._utils.outputs import OutputFile
from tutlib.course.tools import notebooks
from tutlib.course.tools.grading import list_exercise_names


def _list_private_exercises(notebook: Any, path: Path) -> set[str]:
    """The exercises that an instructor's variant adds to the lesson of the same name."""
    (public_path,) = notebooks.find_lessons([path.stem])
    if path == public_path:
        return set()
    public_names = list_exercise_names(notebooks.read_notebook(public_path))
    return set(list_exercise_names(notebook)) - set(public_names)


def build_handout(lesson: Path) -> Any:
    """Return the notebook at `lesson`, which may be an instructor's variant, without its solutions and outputs."""
    notebook = notebooks.read_notebook(lesson)
    private_names = _list_private_exercises(notebook, lesson)
    notebook.cells = [cell for cell in notebook.cells if "solution" not in notebooks.get_tags(cell)]
    for cell in notebooks.get_code_cells(notebook):
        cell.outputs = []
        cell.execution_count = None
        for name in private_names:  # The student's kernel has no check for these.
            cell.source = re.sub(
                rf"(?m)^check\({name}\)", "# This exercise is checked after you submit it.", cell.source
            )
    notebook.metadata.get("tutlib", {}).pop("saved", None)
    return notebook


def write_handouts(lessons: list[Path], output_directory: Path, overwrite: bool = False) -> None:
    """Write a handout for each lesson, or none if one of the files must not be replaced.

    Args:
        lessons: The source notebooks.
        output_directory: Receives a notebook with the name of each lesson.
        overwrite: Whether to replace a notebook that is not an unedited handout.
    """
    pending_writes = []
    for lesson in lessons:
        output = OutputFile(output_directory / lesson.name, "handout", overwrite, [lesson])
        content = notebooks.encode_notebook(build_handout(lesson))
        output.check(content)
        pending_writes.append((output, content))
    for output, content in pending_writes:
        output.write(content)
