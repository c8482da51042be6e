"""Start here: `python course.py lab`, `run`, `test`, or any other `tutlib` command.

Uses the standard library only. The first call creates `.venv` beside this file and installs the course.
"""

from __future__ import annotations  # An old Python must get as far as the message about its version.

import hashlib
import os
import platform
import re
import shlex
import signal
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
STAMP = VENV / "tutlib-installed"
PIP = (str(PYTHON), "-m", "pip")
TERM_CONSTRAINTS = (
    ROOT / "term-constraints.txt"
)  # If an instructor adds this file, pip installs its versions.
TORCH_INDEX = "https://download.pytorch.org/whl"
TEXTCONV_KEY = "diff.jupyternotebook.textconv"  # .gitattributes selects this driver for notebooks.
TEXTCONV_SCRIPT = "tutlib/course/tools/textconv.py"


class CudaBuild(NamedTuple):
    """The NVIDIA driver and the compute capabilities that a CUDA build of PyTorch supports."""

    min_driver_version: int
    min_capability: float
    max_capability: float


# By directory in TORCH_INDEX, in order of preference: cu126 ends with torch 2.14, and cu128 with 2.11.
CUDA_BUILDS = {
    "cu132": CudaBuild(595, 7.5, 12.9),
    "cu130": CudaBuild(580, 7.5, 12.9),
    "cu126": CudaBuild(528, 5.0, 9.0),
    "cu128": CudaBuild(570, 7.5, 12.9),
}


def read_output(command: list[str]) -> str:
    """Return what `command` prints, or "" if the program is missing, fails or hangs."""
    try:
        process = subprocess.run(command, capture_output=True, errors="replace", timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return process.stdout


def find_platform_problem() -> str | None:
    """Return why PyTorch cannot be installed for this interpreter, or None if it can."""
    system = platform.system()
    machine = platform.machine().lower()
    retry_advice = f"Then delete {VENV} if it exists, and run this command with that Python."
    if system == "Darwin" and machine == "x86_64":
        if read_output(["/usr/sbin/sysctl", "-n", "sysctl.proc_translated"]).strip() != "1":
            return "PyTorch has no current wheels for Intel Macs."
        return (
            "This Mac has Apple silicon, but this Python runs as x86_64 under Rosetta, for which PyTorch has "
            f"no current wheels. Install an arm64 Python, for example from python.org. {retry_advice}"
        )
    # An x64 Python under emulation may report an ARM machine too, but it can install x64 wheels.
    if system == "Windows" and machine == "arm64" and sysconfig.get_platform() != "win-amd64":
        return "PyTorch and other requirements of the course have no wheels on PyPI for Windows on ARM."
    if sys.maxsize < 2**32:
        return f"PyTorch has no wheels for a 32-bit Python. Install a 64-bit Python. {retry_advice}"
    return None


def detect_gpu() -> tuple[int, float] | None:
    """Return the NVIDIA driver's major version and the highest compute capability, or None without a GPU."""
    output = read_output(["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"])
    rows = re.findall(r"^(\d+)[\d.]*, *(\d+\.\d+)", output, re.MULTILINE)
    return max(
        ((int(driver_version), float(capability)) for driver_version, capability in rows), default=None
    )


def select_torch_builds() -> list[str]:
    """Return the directories of TORCH_INDEX to try, in order. An empty list selects pip's default build.

    The default build has CUDA 13 on Linux, is CPU-only on Windows, and is the only one on macOS.
    """
    requested_build = os.environ.get("TUTLIB_TORCH_BUILD")
    if requested_build:
        return [] if requested_build == "default" else [requested_build]
    if platform.system() not in ("Linux", "Windows"):
        return []
    cpu_builds = ["cpu"] if platform.system() == "Linux" else []
    gpu = detect_gpu()
    if gpu is None:
        return cpu_builds

    driver_version, capability = gpu
    cuda_builds = []
    for name, build in CUDA_BUILDS.items():
        supports_gpu = build.min_capability <= capability <= build.max_capability
        if supports_gpu and driver_version >= build.min_driver_version:
            cuda_builds.append(name)
    if not cuda_builds:
        print(
            f"No known PyTorch build supports NVIDIA driver {driver_version} with compute capability "
            f"{capability}, so the course will use the CPU. After a driver update, delete {VENV}.",
            file=sys.stderr,
        )
    if platform.system() == "Linux" and "cu130" in cuda_builds:
        return []
    return cuda_builds + cpu_builds


def has_configured_index() -> bool:
    """Whether a configuration file or a PIP_* variable tells pip which package indexes to use."""
    environment = {**os.environ, "PIP_QUIET": "0"}  # A quiet pip would list nothing.
    command = [*PIP, "config", "list"]
    process = subprocess.run(command, env=environment, stdout=subprocess.PIPE, errors="replace", check=True)
    option_pattern = r"^\S+\.(?:index-url|pypi-url|extra-index-url|no-index)='(.*)'$"
    values = re.findall(option_pattern, process.stdout, re.MULTILINE)
    return any(value.lower() not in ("", "0", "false", "no", "off") for value in values)


def list_torch_requirements() -> list[str]:
    """Return the lines about torch and torchvision in the project's requirements and the term's constraints."""
    import tomllib  # New in Python 3.11.

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    lines = list(project["dependencies"])
    if TERM_CONSTRAINTS.exists():
        content = TERM_CONSTRAINTS.read_bytes()
        is_utf16 = content.startswith(b"\xff\xfe")  # What `pip freeze > FILE` writes in Windows PowerShell.
        lines += content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace").splitlines()
    requirements = [line.partition("#")[0].strip() for line in lines]
    return [line for line in requirements if re.match(r"(torch|torchvision)(?![\w.-])", line, re.IGNORECASE)]


def install_packages(*arguments: str) -> None:
    """Run `pip install` in `.venv`. Its output goes to stderr, since stdout belongs to the user's command."""
    subprocess.run([*PIP, "install", *arguments], cwd=ROOT, stdout=sys.stderr, check=True)


def install_torch() -> None:
    """Install the PyTorch build for this machine, unless it is the default. pip keeps a satisfactory torch."""
    if has_configured_index():
        print("pip has a configured package index, so PyTorch comes from there too.", file=sys.stderr)
        return
    builds = select_torch_builds()
    if not builds:
        return
    install_packages("pip>=24")  # An older pip rejects the metadata of some wheels in TORCH_INDEX.
    for build in builds:
        index_url = f"{TORCH_INDEX}/{build}"
        with suppress(subprocess.CalledProcessError):
            # Only torch's own constraints apply here: this index has few versions of the other packages.
            install_packages("--retries", "2", "--index-url", index_url, *list_torch_requirements())
            return
        print(f"Could not install PyTorch from {index_url}; see above.", file=sys.stderr)
    print(
        "Falling back to pip's default build, which takes over 5 GB on Linux and uses no GPU on Windows. "
        f"To try again later, delete {VENV}.",
        file=sys.stderr,
    )


def configure_notebook_diff() -> None:
    """Make `git diff` show notebooks as text in this checkout, unless the user has a setting already."""
    if not (ROOT / ".git").exists():
        return
    command = shlex.join([Path(sys.executable).as_posix(), "-I", TEXTCONV_SCRIPT])
    with suppress(OSError):  # git is not installed.
        query = subprocess.run(["git", "config", "--get", TEXTCONV_KEY], cwd=ROOT, capture_output=True)
        if query.returncode == 1:  # The key is not set in any scope.
            subprocess.run(["git", "config", "--local", TEXTCONV_KEY, command], cwd=ROOT, capture_output=True)


def install_course(extras: str) -> None:
    """Bring `.venv` up to date. The stamp is written last, so an interrupted install is repeated."""
    install_inputs = (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)
    constraint_options = []
    if TERM_CONSTRAINTS.exists():
        install_inputs += TERM_CONSTRAINTS.read_bytes()
        constraint_options = ["--constraint", TERM_CONSTRAINTS.name]
    project_hash = hashlib.sha256(install_inputs).hexdigest()
    expected_stamp = f"{project_hash} {extras}"
    if PYTHON.exists() and STAMP.exists() and STAMP.read_text().startswith(expected_stamp):
        return
    problem = find_platform_problem()
    if problem is not None:
        sys.exit(f"{problem}\nThe lessons also run in a browser, on Google Colab: see docs/install.md.")
    print(f"Installing the course into {VENV}. The first time takes a few minutes.", file=sys.stderr)
    STAMP.unlink(missing_ok=True)
    if not PYTHON.exists():  # The environment is new, or its interpreter was removed.
        subprocess.run([sys.executable, "-m", "venv", "--clear", str(VENV)], check=True)
    elif subprocess.run([*PIP, "--version"], capture_output=True).returncode:
        subprocess.run([str(PYTHON), "-m", "ensurepip"], stdout=sys.stderr, check=True)
    install_torch()
    install_packages(*constraint_options, "--editable", f".[{extras}]")
    configure_notebook_diff()
    STAMP.write_text(expected_stamp)


def run_tests(pytest_arguments: list[str]) -> int:
    """Run the unit tests, then every notebook on `sample`, or the tests that `pytest_arguments` selects."""
    environment = {**os.environ, "TUTLIB_PROFILE": "sample", "TUTLIB_STRICT": "1"}
    selection = pytest_arguments
    if not selection:
        environment["OMP_NUM_THREADS"] = "1"  # One worker per core. Each needs up to 3 GB.
        selection = ["--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile", "tests", "notebooks"]
    command = [str(PYTHON), "-m", "pytest", "--nbval-lax", "--nbval-current-env", *selection]
    return subprocess.call(command, cwd=ROOT, env=environment)


def main(arguments: list[str]) -> int:
    """Install the course if necessary, run the command in `arguments`, and return its exit code."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"The course needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    is_test_command = arguments[:1] == ["test"]
    try:
        install_course("course,dev" if is_test_command else "course")
    except (subprocess.CalledProcessError, KeyboardInterrupt):
        sys.exit("The install did not finish; see above. Run the same command again to resume it.")
    signal.signal(signal.SIGINT, lambda *_: None)  # The child process handles Ctrl-C.
    if is_test_command:
        return run_tests(arguments[1:])
    return subprocess.call([str(PYTHON), "-P", "-m", "tutlib", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
