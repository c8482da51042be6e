import functools
import importlib.metadata
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import threading
import venv
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from tutlib._utils.files import get_resource_path
from tutlib.course.tools.notebooks import write_notebook

ROOT = get_resource_path("data").parent
requires_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


@pytest.fixture
def launcher(tmp_path, monkeypatch):
    """The module `course.py` in a temporary project, which is the current directory."""
    project = tmp_path / "my course"
    for name in ("course.py", ".gitattributes", "tutlib/course/tools/textconv.py"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / name, project / name)
    (project / "pyproject.toml").write_text("one")
    monkeypatch.chdir(project)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"):  # Set when a git hook runs the tests.
        monkeypatch.delenv(name, raising=False)
    spec = importlib.util.spec_from_file_location("launcher", project / "course.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.TORCH_INDEX = (tmp_path / "no index").as_uri()
    monkeypatch.delenv("TUTLIB_TORCH_BUILD", raising=False)
    return module


def run_git(*arguments):
    return subprocess.run(["git", *arguments], check=True, capture_output=True, encoding="utf-8").stdout


def test_install_repeats_only_when_necessary(launcher, monkeypatch):
    installs = []
    interruptions = [KeyboardInterrupt]

    def run_fake_process(command, **options):
        launcher.PYTHON.parent.mkdir(parents=True, exist_ok=True)
        launcher.PYTHON.touch()
        if "install" in command:
            installs.append(command[-1])
            if interruptions:
                raise interruptions.pop()
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(subprocess, "run", run_fake_process)
    monkeypatch.setattr(launcher, "install_torch", lambda: None)
    with pytest.raises(SystemExit, match="again"):
        launcher.main(["run"])
    for extras in ("course", "course", "course,dev", "course"):
        launcher.install_course(extras)
    (launcher.ROOT / "pyproject.toml").write_text("two")
    launcher.install_course("course")
    assert installs == [".[course]", ".[course]", ".[course,dev]", ".[course]"]


@requires_git
def test_install_makes_notebook_diffs_readable(launcher, monkeypatch):
    def write_lesson(source, image):
        cell = new_code_cell(source, outputs=[new_output("display_data", {"image/png": image})])
        write_notebook(new_notebook(cells=[cell]), launcher.ROOT / "notebooks/lesson.ipynb")

    run_process = subprocess.run

    def run_only_git(command, **options):
        if command[0] == "git":
            return run_process(command, **options)
        launcher.VENV.mkdir(exist_ok=True)

    monkeypatch.setattr(subprocess, "run", run_only_git)
    monkeypatch.setattr(launcher, "install_torch", lambda: None)
    run_git("init")
    write_lesson("epochs = 1", "AAAA" * 50)
    run_git("add", "notebooks")
    write_lesson("epochs = 2", "BBBB" * 60)
    launcher.install_course("course")

    diff = run_git("-C", "notebooks", "diff")
    assert "\n-epochs = 1\n-| image/png <200 characters" in diff
    assert "\n+epochs = 2\n+| image/png <240 characters" in diff
    assert "BBBB" not in diff


@requires_git
@pytest.mark.parametrize("scope", ["--local", "--global"])
def test_configure_notebook_diff_keeps_user_setting(launcher, scope):
    run_git("init")
    run_git("config", scope, launcher.TEXTCONV_KEY, "custom")
    launcher.configure_notebook_diff()
    assert run_git("config", "--get-all", launcher.TEXTCONV_KEY) == "custom\n"


@requires_git
def test_configure_notebook_diff_ignores_enclosing_repository(launcher, tmp_path):
    run_git("init", tmp_path)
    launcher.configure_notebook_diff()
    assert "textconv" not in run_git("config", "--list")


def test_configure_notebook_diff_is_silent_without_git(launcher, monkeypatch, tmp_path, capfd):
    (launcher.ROOT / ".git").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path))
    launcher.configure_notebook_diff()
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def mock_machine(launcher, monkeypatch):
    """Return a function that sets the platform, and the output of nvidia-smi or sysctl."""

    def set_machine(system, machine="x86_64", output="", python_platform="linux-x86_64"):
        monkeypatch.setattr(platform, "system", lambda: system)
        monkeypatch.setattr(platform, "machine", lambda: machine)
        monkeypatch.setattr(sysconfig, "get_platform", lambda: python_platform)
        monkeypatch.setattr(launcher, "read_output", lambda command: output)

    return set_machine


@pytest.mark.parametrize(
    ("machine", "expected_message"),
    [
        (("Darwin", "x86_64"), "Intel Macs"),
        (("Darwin", "x86_64", "0\n"), "Intel Macs"),
        (("Darwin", "x86_64", "1\n"), "Rosetta.*arm64 Python"),
        (("Windows", "ARM64", "", "win-arm64"), "Windows on ARM"),
    ],
)
def test_unsupported_platform_exits_before_creating_anything(
    launcher, mock_machine, machine, expected_message
):
    mock_machine(*machine)
    with pytest.raises(SystemExit, match=f"{expected_message}.*\n.*Colab"):
        launcher.main(["lab"])
    assert not launcher.VENV.exists()


def test_32_bit_python_is_unsupported(launcher, mock_machine, monkeypatch):
    mock_machine("Windows", "AMD64", "", "win32")
    monkeypatch.setattr(sys, "maxsize", 2**31 - 1)
    assert "64-bit Python" in launcher.find_platform_problem()


@pytest.mark.parametrize(
    "machine", [("Darwin", "arm64"), ("Linux", "aarch64"), ("Windows", "ARM64", "", "win-amd64")]
)
def test_supported_platform_has_no_problem(launcher, mock_machine, machine):
    mock_machine(*machine)
    assert launcher.find_platform_problem() is None


@pytest.mark.parametrize(
    ("system", "nvidia_smi_output", "expected_builds"),
    [
        ("Darwin", "", []),
        ("Windows", "", []),
        ("Windows", "595.79, 8.6\n", ["cu132", "cu130", "cu126", "cu128"]),
        ("Windows", "581.42, 12.0\n", ["cu130", "cu128"]),
        ("Windows", "572.16, 12.0\n", ["cu128"]),
        ("Windows", "560.94, 8.9\n", ["cu126"]),
        ("Windows", "581.42, 6.1\n", ["cu126"]),
        ("Windows", "512.15, 8.6\n", []),
        ("Linux", "", ["cpu"]),
        ("Linux", "No devices were found\n", ["cpu"]),
        ("Linux", "580.95.05, 7.5\n", []),
        ("Linux", "580.95.05, 6.0\n580.95.05, 8.0\n", []),
        ("Linux", "580.95.05, 6.0\n", ["cu126", "cpu"]),
        ("Linux", "550.54.15, 8.0\n", ["cu126", "cpu"]),
        ("Linux", "550.54.15, 3.7\n", ["cpu"]),
    ],
)
def test_select_torch_builds(launcher, mock_machine, system, nvidia_smi_output, expected_builds):
    mock_machine(system, output=nvidia_smi_output)
    assert launcher.select_torch_builds() == expected_builds


@pytest.mark.parametrize(("value", "expected_builds"), [("default", []), ("cu126", ["cu126"])])
def test_variable_overrides_torch_build(launcher, mock_machine, monkeypatch, value, expected_builds):
    mock_machine("Linux")
    monkeypatch.setenv("TUTLIB_TORCH_BUILD", value)
    assert launcher.select_torch_builds() == expected_builds


def test_read_output_is_empty_if_program_is_missing_or_fails(launcher):
    assert launcher.read_output([str(launcher.ROOT / "missing")]) == ""
    assert launcher.read_output([sys.executable, "-c", "print(1); exit(9)"]) == ""
    assert launcher.read_output([sys.executable, "-c", "print(1)"]) == "1\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_list_torch_requirements_selects_only_torch_and_torchvision(launcher, encoding):
    (launcher.ROOT / "pyproject.toml").write_text('[project]\ndependencies = ["torch>=2.6", "torchviz"]')
    constraints = "Torch==2.14.1  # tested\n    # via torchvision\ntorch-fidelity==1\ntorchvision==0.29.1\n"
    launcher.TERM_CONSTRAINTS.write_text(constraints, encoding=encoding)
    assert launcher.list_torch_requirements() == ["torch>=2.6", "Torch==2.14.1", "torchvision==0.29.1"]


# The tests below run the real pip against loopback indexes of empty wheels.
PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[project]
dependencies = ["torch>=2.6", "torchvision>=0.21"]
"""
BACKEND = """
import shutil
from pathlib import Path

def build_editable(directory, *arguments, **options):
    return Path(shutil.copy("tutlib-1-py3-none-any.whl", directory)).name
"""


def write_wheel(directory, name, version, requirements=()):
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", "Provides-Extra: course"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requirements]
    directory.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(directory / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(metadata))
        wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{name}-{version}.dist-info/RECORD", "")


class IndexHandler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        if self.server.is_torch_index_down and self.path.startswith("/whl/"):
            self.connection.close()
        else:
            super().do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def index_server(tmp_path):
    """Serves the default index at /simple, and PyTorch's at /whl. The default one has the newest torch."""
    root = tmp_path / "indexes"
    for directory, suffix in {"simple": "", "whl/cpu": "+cpu", "whl/cu126": "+cu126"}.items():
        releases = [("2.13.0", "0.28.0"), ("2.14.1", "0.29.1")]
        write_wheel(root / directory / "numpy", "numpy", "2.0")
        if directory == "simple":
            releases.append(("2.16.0", "0.31.0"))
            write_wheel(root / directory / "numpy", "numpy", "2.4")
        for torch_version, torchvision_version in releases:
            write_wheel(root / directory / "torch", "torch", torch_version + suffix)
            requirements = [f"torch=={torch_version}", "numpy"]
            write_wheel(
                root / directory / "torchvision", "torchvision", torchvision_version + suffix, requirements
            )
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(IndexHandler, directory=root)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.paths = []
        server.is_torch_index_down = False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def pip_directory(tmp_path_factory):
    """A copy of this interpreter's pip that claims to be recent, which is much faster than ensurepip."""
    specification = importlib.util.find_spec("pip")
    if specification is None:
        pytest.skip("pip is not installed")
    directory = tmp_path_factory.mktemp("pip")
    shutil.copytree(Path(specification.origin).parent, directory / "pip")
    (directory / "pip-99.dist-info").mkdir()
    (directory / "pip-99.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: pip\nVersion: 99\n")
    return directory


@pytest.fixture
def install(launcher, index_server, pip_directory, monkeypatch):
    """Return a function that runs the launcher's install, and returns the installed versions."""
    (launcher.ROOT / "pyproject.toml").write_text(PYPROJECT)
    (launcher.ROOT / "backend.py").write_text(BACKEND)
    write_wheel(launcher.ROOT, "tutlib", "1", ["torch>=2.6", "torchvision>=0.21"])
    venv.create(launcher.VENV, symlinks=os.name != "nt")
    site_packages = sysconfig.get_path("purelib", "venv", vars={"base": str(launcher.VENV)})
    Path(site_packages, "pip.pth").write_text(str(pip_directory))
    for name in list(os.environ):
        if name.startswith("PIP_") or name.upper().endswith("_PROXY") or name == "PYTHONPATH":
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    launcher.TORCH_INDEX = f"{index_server.url}/whl"

    # Only installs get this option, so it replaces pip's default index without being a configuration.
    default_index = ["--index-url", f"{index_server.url}/simple"]
    launcher.install_packages = functools.partial(launcher.install_packages, *default_index)

    def install_and_list_versions(torch_only=False):
        if torch_only:
            launcher.install_torch()
        else:
            launcher.install_course("course")
        return {item.name: item.version for item in importlib.metadata.distributions(path=[site_packages])}

    return install_and_list_versions


def test_linux_without_gpu_installs_cpu_build_and_follows_term_constraints(launcher, mock_machine, install):
    mock_machine("Linux")
    assert install() == {"tutlib": "1", "torch": "2.14.1+cpu", "torchvision": "0.29.1+cpu", "numpy": "2.0"}
    launcher.TERM_CONSTRAINTS.write_text("torch==2.13.0\nnumpy==2.4\n")
    assert install() == {"tutlib": "1", "torch": "2.13.0+cpu", "torchvision": "0.28.0+cpu", "numpy": "2.4"}


def test_windows_with_gpu_installs_first_cuda_build_that_exists(mock_machine, install, index_server):
    mock_machine("Windows", "AMD64", "581.42, 8.6\n")
    assert install(torch_only=True)["torch"] == "2.14.1+cu126"
    assert index_server.paths[0] == "/whl/cu130/torch/"


def test_existing_torch_is_kept(launcher, mock_machine, install, index_server):
    mock_machine("Linux")
    launcher.install_packages("torchvision==0.28.0")
    index_server.paths.clear()
    assert install(torch_only=True)["torch"] == "2.13.0"
    assert index_server.paths == []


def test_unreachable_torch_index_falls_back_to_default_build(mock_machine, install, index_server, capfd):
    mock_machine("Linux")
    index_server.is_torch_index_down = True
    assert install()["torch"] == "2.16.0"
    messages = capfd.readouterr().err
    assert f"Could not install PyTorch from {index_server.url}/whl/cpu" in messages
    assert "Falling back" in messages


def test_configured_index_is_used_alone(mock_machine, install, index_server, monkeypatch):
    mock_machine("Linux")
    monkeypatch.setenv("PIP_INDEX_URL", f"{index_server.url}/simple")
    assert install()["torch"] == "2.16.0"
    assert all(path.startswith("/simple/") for path in index_server.paths)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [("PIP_NO_INDEX", "1", True), ("PIP_NO_INDEX", "false", False), ("PIP_FIND_LINKS", "wheels", False)],
)
def test_has_configured_index_reads_variables(launcher, install, monkeypatch, name, value, expected):
    monkeypatch.setenv(name, value)
    assert launcher.has_configured_index() == expected


def test_has_configured_index_reads_file_of_quiet_pip(launcher, install, monkeypatch, tmp_path):
    path = tmp_path / "pip.conf"
    path.write_text("[global]\nquiet = 1\n[install]\nextra-index-url =\n  file:///a\n  file:///b\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(path))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path))
    assert launcher.has_configured_index()
