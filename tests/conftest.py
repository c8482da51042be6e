from contextlib import nullcontext

import pytest
import torch
from click.testing import CliRunner
from playwright.sync_api import sync_playwright

from tutlib.cli import main
from tutlib.course.tools import printing
from tutlib.course.tools.gpu.simulation import simulate_gpu


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    """Give every test an empty data directory, the CPU and a fixed seed."""
    monkeypatch.setenv("TUTLIB_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("TUTLIB_DEVICE", "cpu")
    for name in ("TUTLIB_DOWNLOAD", "TUTLIB_PROFILE", "TUTLIB_STRICT", "TUTLIB_RECORD"):
        monkeypatch.delenv(name, raising=False)
    torch.manual_seed(0)


@pytest.fixture
def tutlib():
    """Call the command line in this process. An exception that would be a traceback fails the test."""

    def run_command(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    return run_command


@pytest.fixture
def gpu():
    """Provide the device "cuda": the machine's GPU, or a simulated one."""
    with nullcontext() if torch.cuda.is_available() else simulate_gpu(torch.bfloat16):
        yield


@pytest.fixture(scope="module")
def browser():
    path = printing.find_browser()
    if path is None:
        pytest.skip("no Chromium, Chrome or Edge on PATH, so pages are not tested in a browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=printing.OFFLINE_FLAGS)
