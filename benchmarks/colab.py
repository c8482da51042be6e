"""Run the hosted notebooks among Colab's package versions, and check that no install replaces a package.

    python benchmarks/colab.py ENVIRONMENT_DIRECTORY [LESSON ...] [--python python3.13] [--seed 2]

A missing directory is created from colab_versions.txt, and takes 6 GB. The first notebook installs this
checkout's last commit into it, as it would from GitHub. Delete the directory to test another commit.
Linux only. The lessons run on `sample`, each in a kernel that has imported what Colab's has.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ipykernel.kernelspec import make_ipkernel_cmd, write_kernel_spec
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat.v4 import new_code_cell

from tutlib.course.tools import notebooks
from tutlib.course.tools.hosted import make_hosted_notebook

ROOT = Path(__file__).resolve().parents[1]
REPOSITORY = "https://github.com/OWNER/REPO"  # git rewrites this address to ROOT.
PRELOAD_SOURCE = "import PIL.Image, google.protobuf.message, matplotlib.pyplot, numpy, pandas"
KERNEL_ENVIRONMENT = {
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": f"url.{ROOT.as_uri()}.insteadOf",
    "GIT_CONFIG_VALUE_0": f"{REPOSITORY}.git",
    "PYDEVD_DISABLE_FILE_VALIDATION": "1",
    "TUTLIB_PROFILE": "sample",
    "TUTLIB_STRICT": "1",
}


def run_pip(python: Path, *arguments: str) -> str:
    return subprocess.check_output([str(python), "-I", "-m", "pip", *arguments], text=True)


def get_versions(python: Path) -> dict[str, str]:
    packages = json.loads(run_pip(python, "list", "--format=json"))
    return {normalize_name(package["name"]): package["version"] for package in packages}


def normalize_name(name: str) -> str:
    return name.lower().replace("_", "-")


def list_plain_install(python: Path) -> list[str]:
    """Return the packages that `%pip install "./tutlib[lessons]"` would install."""
    report = json.loads(run_pip(python, "install", "--quiet", "--dry-run", "--report=-", f"{ROOT}[lessons]"))
    return [normalize_name(item["metadata"]["name"]) for item in report["install"]]


def build_notebook(lesson: Path, seed: int) -> Any:
    notebook = make_hosted_notebook(notebooks.read_notebook(lesson), REPOSITORY, None)
    for cell in notebook.cells:
        if "parameters" in notebooks.get_tags(cell):
            cell.source += f"\nSEED = {seed}"
    notebook.cells.insert(0, new_code_cell(PRELOAD_SOURCE))
    return notebook


def execute_notebook(notebook: Any, python: Path) -> None:
    """Execute `notebook` in one kernel of `python`, in an empty directory."""
    with tempfile.TemporaryDirectory() as directory:
        overrides = {"argv": make_ipkernel_cmd(executable=str(python)), "env": KERNEL_ENVIRONMENT}
        write_kernel_spec(Path(directory, "kernels", "colab"), overrides)
        client = NotebookClient(notebook, kernel_name="colab", resources={"metadata": {"path": directory}})
        with patch.dict(os.environ, JUPYTER_PATH=directory):
            client.execute()


def run_lesson(lesson: Path, python: Path, seed: int) -> bool:
    """Print the lesson's result and its warnings, and return whether it passed."""
    notebook = build_notebook(lesson, seed)
    start_time = time.perf_counter()
    try:
        execute_notebook(notebook, python)
    except CellExecutionError as error:
        print(f"{lesson.stem}: FAILED\n{error}")
        return False
    print(f"{lesson.stem}: passed in {time.perf_counter() - start_time:.0f} s")
    for cell in notebooks.get_code_cells(notebook):
        for output in cell.outputs:
            if output.get("name") == "stderr":
                print(f"  stderr: {output.text.strip()}")
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("environment_directory", type=Path)
    parser.add_argument("lessons", nargs="*")
    parser.add_argument("--python", default="python3.13")
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()

    python = options.environment_directory.absolute() / "bin/python"
    if not options.environment_directory.exists():
        subprocess.run([options.python, "-m", "venv", options.environment_directory], check=True)
        run_pip(python, "install", "--requirement", str(ROOT / "benchmarks/colab_versions.txt"))
    versions_before = get_versions(python)
    replaced_names = []
    if "tutlib" not in versions_before:
        plain_names = list_plain_install(python)
        print(f"A plain pip install would install: {', '.join(plain_names)}")
        replaced_names += [name for name in plain_names if name in versions_before]

    results = []
    for lesson in notebooks.find_lessons(options.lessons):
        results.append(run_lesson(ROOT / "notebooks" / lesson.name, python, options.seed))
    versions_after = get_versions(python)
    for name, version in versions_after.items():
        if name not in versions_before:
            print(f"Added {name} {version}")
        elif version != versions_before[name]:
            replaced_names.append(name)
    print(f"Replaced: {', '.join(replaced_names) or 'nothing'}")
    return 0 if all(results) and not replaced_names else 1


if __name__ == "__main__":
    sys.exit(main())
