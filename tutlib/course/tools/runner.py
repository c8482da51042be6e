"""Executing lessons with papermill, and collecting what they measured."""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

import papermill
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbformat.v4 import new_code_cell, new_notebook

from tutlib._utils.errors import TutlibError
from tutlib._utils.outputs import OutputFile
from tutlib.course.tools import notebooks
from tutlib.course.tools.kernel import make_manager_class

KERNEL_ARGUMENTS = ("--log-level=CRITICAL",)  # A kernel may log its own shutdown as an error.


def get_notebook_output(lesson: Path, output_directory: Path, overwrite: bool = False) -> OutputFile:
    """Return the file in `output_directory` that receives the executed `lesson`."""
    return OutputFile(output_directory / lesson.name, "run", overwrite, [lesson])


def run_lesson(
    lesson: Path,
    output_directory: Path,
    profile: str,
    seed: int,
    overwrite: bool = False,
    data_directory: Path | None = None,
    thread_count: int | None = None,
) -> dict[str, Any]:
    """Execute one notebook, and write the executed copy to `output_directory`.

    Args:
        lesson: The source notebook, which is not changed.
        output_directory: Receives a notebook with the name of `lesson`.
        profile: The value of the notebook's `PROFILE`.
        seed: The value of the notebook's `SEED`.
        overwrite: Whether to replace a notebook that is not an unedited output of `run`.
        data_directory: The value of the notebook's `DATA`. None keeps the course's data.
        thread_count: The kernel's number of compute threads. None keeps PyTorch's default, one per core.

    Returns:
        The lesson's entry for `results.json`. Its "error" describes a failed cell or a failed write.
    """
    notebook, result = _execute_lesson(lesson, profile, seed, data_directory, thread_count)
    if notebook is not None:
        output = get_notebook_output(lesson, output_directory, overwrite)
        try:
            output.write(notebooks.encode_notebook(notebook))
        except TutlibError as error:
            result["error"] = f"{result.get('error', '')}\n{error}".strip()
    return result


def _execute_lesson(
    lesson: Path, profile: str, seed: int, data_directory: Path | None, thread_count: int | None
) -> tuple[Any, dict[str, Any]]:
    """Return the executed notebook, or None if the kernel died, and the entry for `results.json`."""
    result: dict[str, Any] = {"profile": profile, "seed": seed, "datasets": [], "metrics": {}, "claims": []}
    parameters = {"PROFILE": profile, "SEED": seed}
    if data_directory is not None:
        parameters["DATA"] = str(data_directory.absolute())
        result["own_data"] = True
    with tempfile.TemporaryDirectory() as temporary_directory:
        record_path = Path(temporary_directory, "record.json")
        executed_path = Path(temporary_directory, "executed.ipynb")  # papermill does not write atomically.
        environment = {"TUTLIB_RECORD": str(record_path)}
        if thread_count is not None:
            environment["OMP_NUM_THREADS"] = str(thread_count)
        start_time = time.perf_counter()
        try:
            papermill.execute_notebook(
                lesson,
                executed_path,
                parameters,
                kernel_name="python3",
                kernel_manager_class=make_manager_class(**environment),
                progress_bar=False,
                request_save_on_cell_execute=False,
                extra_arguments=list(KERNEL_ARGUMENTS),
            )
        except papermill.PapermillExecutionError as error:
            result["error"] = f"cell {error.exec_count} raised {error.ename}: {error.evalue}"
        except DeadKernelError:
            result["error"] = "the kernel died, perhaps for lack of memory"
        result["seconds"] = round(time.perf_counter() - start_time, 1)
        if record_path.exists():
            result |= json.loads(record_path.read_text(encoding="utf-8"))
        if not executed_path.exists():
            return None, result
        notebook = notebooks.read_notebook(executed_path)
    notebook.metadata.papermill.output_path = None  # The temporary file no longer exists.
    return notebook, result


def execute_cells(sources: list[str]) -> list[list[Any]]:
    """Execute code cells in a new kernel.

    Args:
        sources: The code of each cell.

    Returns:
        The outputs of each cell.
    """
    notebook = new_notebook(cells=[new_code_cell(source) for source in sources])
    client = NotebookClient(
        notebook, kernel_manager_class=make_manager_class(), extra_arguments=list(KERNEL_ARGUMENTS)
    )
    try:
        client.execute()
    except CellExecutionError as error:
        raise TutlibError(f"A cell raised {error.ename}: {error.evalue}") from error
    return [cell.outputs for cell in notebook.cells]


def list_false_claims(result: dict[str, Any]) -> list[str]:
    """Return the text of each claim that does not hold, given a lesson's entry for `results.json`."""
    return [claim["text"] for claim in result["claims"] if not claim["holds"]]


def list_failures(result: dict[str, Any]) -> list[str]:
    """Return a message for each reason that a run failed, given its entry for `results.json`."""
    failures = []
    if not result.get("own_data"):
        failures += [f"false claim: {text}" for text in list_false_claims(result)]
    if "error" in result:
        failures.append(result["error"])
    elif not result["claims"]:
        failures.append("the lesson made no claim")
    return failures
