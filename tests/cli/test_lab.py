import socket
import subprocess
import sys
import threading

import pytest

from tutlib import TutlibError
from tutlib.course.tools import kernel
from tutlib.course.tools.prefetch import prefetch_datasets


@pytest.mark.parametrize(
    ("options", "variables", "expected_value"),
    [
        ([], {}, "1"),
        (["--no-download"], {}, "0"),
        ([], {"TUTLIB_DOWNLOAD": "0"}, "0"),
        ([], {"TUTLIB_PROFILE": "sample"}, "0"),
    ],
)
def test_lab_downloads_while_it_serves(tutlib, monkeypatch, options, variables, expected_value):
    processes = []
    start_process = subprocess.Popen

    def start_endless_download(command, **process_options):
        processes.append(start_process([sys.executable, "-c", "import time; time.sleep(60)"]))
        return processes[-1]

    def serve_mock_lab(notebook, root_directory, jupyter_options, kernel_environment):
        assert kernel_environment == {"TUTLIB_DOWNLOAD": expected_value}
        assert [process.poll() for process in processes] == ([None] if expected_value == "1" else [])
        return 3

    monkeypatch.setattr(subprocess, "Popen", start_endless_download)
    monkeypatch.setattr(kernel, "serve_lab", serve_mock_lab)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert tutlib("lab", *options).exit_code == 3
    assert all(process.returncode not in (None, 0) for process in processes)


def test_prefetch_starts_with_lesson_1_and_survives_a_failure(monkeypatch, capsys):
    requested_names = []

    def download_dataset(name):
        requested_names.append(name)
        raise TutlibError("no route to host")

    monkeypatch.setattr("tutlib.data.catalogue.download", download_dataset)
    monkeypatch.setattr("tutlib.data.catalogue.is_present", lambda name: name == "mnist")
    prefetch_datasets()
    assert requested_names == ["cifar10", "pacs", "bsds500", "imagenette", "banking77"]
    assert "uses the sample profile" in capsys.readouterr().out


def test_manual_link_opens_inside_jupyterlab(browser, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        port = server_socket.getsockname()[1]
    options = ["--no-browser", "--allow-root", f"--port={port}", "--IdentityProvider.token=test"]
    options += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    options.append("--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate")
    options.append(f"--LabApp.workspaces_dir={tmp_path}")
    command = [sys.executable, "-m", "tutlib", "lab", "--no-download", *options]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("is running at" in line for line in server.stderr)
            threading.Thread(target=server.stderr.read, daemon=True).start()
            page = browser.new_page()
            page.goto(f"http://127.0.0.1:{port}/?token=test")
            page.get_by_role("heading", name="Lesson 1").first.wait_for(timeout=90_000)
            page.locator('a[href*="running.md"]').first.click()
            page.get_by_role("heading", name="Running the course").wait_for()
            page.close()
        finally:
            server.terminate()
