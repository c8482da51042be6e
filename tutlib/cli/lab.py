"""The command that opens the course: `lab`."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import click

from tutlib._utils.files import IN_CHECKOUT, get_resource_path
from tutlib.cli.options import DIRECTORY
from tutlib.course.profiles import DOWNLOAD_VARIABLE


@click.command("lab", context_settings={"ignore_unknown_options": True})
@click.option("--dir", "directory", type=DIRECTORY, help="Work on copies of the lessons in this directory.")
@click.option(
    "--download/--no-download",
    default=True,
    envvar=DOWNLOAD_VARIABLE,
    show_envvar=True,
    help="Download missing datasets in the background. Without them, the lessons use small samples.",
)
@click.argument("jupyter_options", nargs=-1, type=click.UNPROCESSED)
def open_lab(directory: Path | None, download: bool, jupyter_options: tuple[str, ...]) -> None:
    """Open the course in JupyterLab.

    Outside a checkout, the lessons are copied to ./tutlib-lessons. An existing file is never overwritten.
    """
    from tutlib.course.tools import kernel, notebooks

    if directory is None and IN_CHECKOUT:
        directory = get_resource_path("notebooks")
        root_directory = directory.parent  # The lessons link to ../docs.
    else:
        directory = (directory or Path("tutlib-lessons")).absolute()
        root_directory = directory
        notebooks.copy_lessons(directory)
    if os.environ.get("TUTLIB_PROFILE") == "sample":
        download = False
    first_lesson = directory / notebooks.find_lessons()[0].name
    kernel_environment = {DOWNLOAD_VARIABLE: "1" if download else "0"}
    with _prefetch_datasets() if download else nullcontext():
        exit_code = kernel.serve_lab(first_lesson, root_directory, jupyter_options, kernel_environment)
    sys.exit(exit_code)


@contextmanager
def _prefetch_datasets() -> Iterator[None]:
    """Download in a child process during the block, so that JupyterLab need not wait even for `import torch`."""
    command = [sys.executable, "-P", "-u", "-m", "tutlib.course.tools.prefetch"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()  # The next download resumes from the partial file.
