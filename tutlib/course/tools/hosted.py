"""Copies of the lessons for Colab and Kaggle, which open one notebook without the rest of the project."""

import copy
import re
from typing import Any
from urllib.parse import quote, urljoin

from nbformat import from_dict
from nbformat.v4 import new_code_cell

from tutlib._utils.errors import TutlibError
from tutlib.course.profiles import DOWNLOAD_VARIABLE

SETUP_TAG = "hosted-setup"
SETUP_SOURCE = """\
# On Colab or Kaggle, this cell installs the course. On Kaggle, switch on Settings > Internet first.
import importlib.metadata
import os
import subprocess
import sys
import tempfile
from pathlib import Path

REQUIREMENT = "{requirement}"

if not list(importlib.metadata.distributions(name="tutlib")):
    print("Installing the course, which takes about a minute.")
    pip = [sys.executable, "-m", "pip"]
    with tempfile.TemporaryDirectory() as directory:
        # Pin every installed package: replacing one that is already imported would need a restart.
        constraints = Path(directory, "constraints.txt")
        constraints.write_bytes(subprocess.check_output([*pip, "list", "--format=freeze"]))
        command = [*pip, "install", "--quiet", "--constraint", constraints, REQUIREMENT]
        process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode != 0:
        raise RuntimeError(
            f"pip failed:\\n{{process.stdout}}{{process.stderr}}\\nCheck the internet connection. "
            f'After a version conflict, run %pip install "{{REQUIREMENT}}" and restart the session.'
        )
    importlib.invalidate_caches()
os.environ["{download_variable}"] = "1"  # PROFILE = "auto" downloads the real datasets.\
"""
# Both platforms offer a T4. Current PyTorch builds do not support Kaggle's other GPU, the P100.
RUNTIME_METADATA = {
    "accelerator": "GPU",
    "colab": {"gpuType": "T4"},
    "kaggle": {"accelerator": "nvidiaTeslaT4", "isGpuEnabled": True, "isInternetEnabled": True},
}
REPOSITORY_PATTERN = re.compile(r"https://github\.com/[\w.-]+/[\w.-]+")
REVISION_PATTERN = re.compile(r"\w[\w./+-]*")
# Requiring a suffix excludes code and formulas, such as `layers[0](x)`.
RELATIVE_LINK_PATTERN = re.compile(r"(?<=\]\()[\w./-]+\.(?:ipynb|md)(?=[#)])")


def make_hosted_notebook(
    notebook: Any, repository: str, revision: str | None, lessons_url: str | None = None
) -> Any:
    """Make a copy of a lesson that runs on Colab and Kaggle without an edit or a restart.

    Args:
        notebook: The lesson, which is not changed.
        repository: The project's address, https://github.com/OWNER/REPO.
        revision: The branch, tag or commit to install and link to. None is the default branch.
        lessons_url: The directory that links to other lessons point into. None is the repository's `notebooks`.

    Returns:
        The lesson with a first cell that installs the course, absolute links, and a request for a GPU.
    """
    repository = repository.removesuffix("/").removesuffix(".git")
    if not REPOSITORY_PATTERN.fullmatch(repository):
        raise TutlibError(f"repository must have the form https://github.com/OWNER/REPO, got {repository!r}.")
    requirement = f"tutlib[lessons] @ git+{repository}.git"
    if revision is not None:
        if not REVISION_PATTERN.fullmatch(revision):
            raise TutlibError(f"revision must be a branch, a tag or a commit, got {revision!r}.")
        requirement += f"@{revision}"
    source_url = f"{repository}/blob/{quote(revision or 'HEAD')}/notebooks/"

    def resolve_link(match: re.Match[str]) -> str:
        if lessons_url is not None and match[0].endswith(".ipynb"):
            return f"{lessons_url.removesuffix('/')}/{match[0]}"
        return urljoin(source_url, match[0])

    hosted_notebook = copy.deepcopy(notebook)
    for cell in hosted_notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = RELATIVE_LINK_PATTERN.sub(resolve_link, cell.source)
    source = SETUP_SOURCE.format(requirement=requirement, download_variable=DOWNLOAD_VARIABLE)
    hosted_notebook.cells.insert(0, new_code_cell(source, id=SETUP_TAG, metadata={"tags": [SETUP_TAG]}))
    hosted_notebook.metadata.update(from_dict(RUNTIME_METADATA))
    return hosted_notebook
