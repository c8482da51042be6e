"""Time the main functions and commands at a typical size and at ten times that: `python benchmarks/calls.py`.

Commands are timed as whole processes. `benchmarks/commands.py` has those for one's own images.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil
import torch

from tutlib.data import load, make_mnist_m
from tutlib.data.catalogue import load_photos
from tutlib.features import fit_probe
from tutlib.models import load_backbone

# A user's Python caches bytecode, and only tutlib's own processes have its OpenMP settings.
UNSET_VARIABLES = ("PYTHONDONTWRITEBYTECODE", "OMP_WAIT_POLICY", "GOMP_SPINCOUNT")


def time_function(name: str, function: Callable[[], object]) -> None:
    seconds = min(timeit.repeat(function, number=1, repeat=2))
    print(f"{name:<48} {seconds:7.2f} s", flush=True)


def time_python_process(name: str, *arguments: object) -> None:
    command = [sys.executable, *map(str, arguments)]
    environment = {key: value for key, value in os.environ.items() if key not in UNSET_VARIABLES}
    peak_bytes = 0
    start_time = time.perf_counter()
    process = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.02)
    seconds = time.perf_counter() - start_time
    print(f"{name:<48} {seconds:7.2f} s {peak_bytes / 2**20:6.0f} MB", flush=True)
    if process.returncode:
        sys.exit(f"Exit code {process.returncode}: {' '.join(command)}")


def time_command(name: str, *arguments: object) -> None:
    time_python_process(name, "-m", "tutlib", *arguments)


def time_library_functions() -> None:
    for name in ("fashion_sample", "mnist", "cifar10", "imagenette"):
        time_function(f"load {name}", partial(load, name))
    time_function("load_backbone resnet50", partial(load_backbone, "resnet50"))
    digits, _ = load("mnist")
    photos = load_photos("bsds500")
    for count in (6000, 60000):
        time_function(f"make_mnist_m, {count} digits", partial(make_mnist_m, digits[:count], photos))
        pixels = digits.images[:count, 0].flatten(1).to(torch.float32)
        time_function(f"fit_probe, {count} rows", partial(fit_probe, pixels, digits.labels[:count]))


def time_course_commands(work_directory: Path) -> None:
    slide_directory = work_directory / "decks"
    submission_directory = work_directory / "class"
    grades_path = work_directory / "grades.csv"
    time_command("--help", "--help")
    time_command("data", "data")
    time_python_process("import a lesson's kit", "-c", "import tutlib.course.kit, tutlib.plot")
    time_command("slides, 1 lesson", "slides", 4, "--out", slide_directory)
    time_command("slides, all lessons", "slides", "--out", slide_directory)
    time_command("handout, all lessons", "handout", "--out", submission_directory / "0")
    time_command("grade, 1 student", "grade", submission_directory, "--csv", grades_path)
    for student_index in range(1, 10):
        shutil.copytree(submission_directory / "0", submission_directory / str(student_index))
    time_command("grade, 10 students", "grade", submission_directory, "--csv", grades_path)


def main() -> None:
    time_library_functions()
    with tempfile.TemporaryDirectory() as directory:
        time_course_commands(Path(directory))


if __name__ == "__main__":
    main()
