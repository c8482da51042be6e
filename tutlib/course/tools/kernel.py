"""Jupyter on this interpreter, whatever kernels the user has installed."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from ipykernel.kernelspec import get_kernel_dict, write_kernel_spec
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager


def make_manager_class(**environment: str) -> type[AsyncKernelManager]:
    """Return a kernel manager for nbclient that starts this interpreter, with the variables in `environment`."""
    specification = KernelSpec(**get_kernel_dict(), env=environment)
    return type("CurrentKernelManager", (AsyncKernelManager,), {"kernel_spec": specification})


@contextmanager
def use_current_interpreter(**environment: str) -> Iterator[None]:
    """Inside the block, the kernel "python3" is this interpreter, with the variables in `environment`."""
    with tempfile.TemporaryDirectory() as directory:
        write_kernel_spec(Path(directory, "kernels", "python3"), {"env": environment})
        search_path = [directory]
        if os.environ.get("JUPYTER_PATH"):
            search_path.append(os.environ["JUPYTER_PATH"])
        with patch.dict(os.environ, JUPYTER_PATH=os.pathsep.join(search_path)):
            yield


def serve_lab(
    notebook: Path, root_directory: Path, options: tuple[str, ...], kernel_environment: dict[str, str]
) -> int:
    """Run JupyterLab on loopback, with Jupyter's token authentication.

    Args:
        notebook: The notebook to open.
        root_directory: Contains `notebook`. JupyterLab follows no link that leaves it.
        options: Further command-line options for JupyterLab.
        kernel_environment: Environment variables for the kernels, which the terminals do not get.

    Returns:
        The server's exit code.
    """
    command = [sys.executable, "-m", "jupyterlab", "--ServerApp.ip=127.0.0.1", *options]
    command.append(f"--ServerApp.root_dir={root_directory}")
    command.append(f"--LabApp.default_url=/lab/tree/{notebook.relative_to(root_directory).as_posix()}")
    with use_current_interpreter(**kernel_environment), subprocess.Popen(command) as server:
        signal.signal(signal.SIGINT, lambda *_: None)  # Jupyter gets Ctrl-C too, and asks before it stops.
        signal.signal(signal.SIGTERM, lambda *_: server.terminate())
        return server.wait()
