import errno
import hashlib
import random
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from download_helpers import list_files, run_file_server

from tutlib.data import _http
from tutlib.data.remote_files import DownloadError, RemoteFile, fetch_file, lock_work_directory

BODY = random.Random(0).randbytes(1024)
CHECKSUM = f"sha256:{hashlib.sha256(BODY).hexdigest()}"


@pytest.fixture
def server(monkeypatch):
    with run_file_server(monkeypatch) as server:
        server.files["file"] = BODY
        yield server


@pytest.fixture
def fetch_content(server, tmp_path):
    def fetch_from_server(**options):
        with lock_work_directory(tmp_path, "file") as work_directory:
            remote_file = RemoteFile(f"{server.url}/file", CHECKSUM)
            return fetch_file(remote_file, work_directory, **options).read_bytes()

    return fetch_from_server


@pytest.fixture
def delays(monkeypatch):
    delays = []
    monkeypatch.setattr(_http, "BACKOFF_SECONDS", 1)
    monkeypatch.setattr(_http, "time", SimpleNamespace(sleep=delays.append))
    return delays


@pytest.mark.parametrize(
    "faults, expected_offsets",
    [
        ([503, 429, 500, 408, "reset"], [0] * 6),
        (["truncated", 502, "truncated"], [0, 512, 512, 768]),
        (["truncated"] * 8, [0, 512, 768, 896, 960, 992, 1008, 1016, 1020]),
        (["truncated", "no_length"], [0, 512, 768]),
        (["truncated", 416], [0, 512, 0]),
        (["truncated", "corrupt"], [0, 512, 0]),
        (["no_length"], [0, 0]),
        (["timeout"], [0, 512]),
    ],
)
def test_transient_faults_are_retried(server, fetch_content, faults, expected_offsets, tmp_path, monkeypatch):
    if "timeout" in faults:
        monkeypatch.setattr(_http, "READ_TIMEOUT_SECONDS", 1)
    server.faults = list(faults)
    assert fetch_content() == BODY
    assert server.get_offsets() == expected_offsets
    assert list(tmp_path.iterdir()) == []


def test_server_without_range_support_restarts_and_cannot_loop(server, fetch_content):
    server.supports_range = False
    server.fault = "truncated"
    with pytest.raises(DownloadError, match="512"):
        fetch_content()
    server.fault = None
    assert fetch_content() == BODY
    assert server.get_offsets() == [0] + [512] * 6


def test_file_that_changes_between_requests_is_not_concatenated(server, tmp_path):
    server.faults = ["truncated", lambda: server.files.update(file=BODY[::-1])]
    assert fetch_file(RemoteFile(f"{server.url}/file"), tmp_path).read_bytes() == BODY[::-1]


@pytest.mark.parametrize("old_body", [BODY[::-1], BODY * 2, BODY * 3], ids=["shorter", "equal", "longer"])
def test_wrong_partial_file_is_discarded(server, fetch_content, old_body):
    server.files["file"] = old_body
    server.faults = ["truncated", 404]
    with pytest.raises(DownloadError, match="404"):
        fetch_content()
    server.files["file"] = BODY
    assert fetch_content() == BODY


def test_login_page_does_not_replace_partial_file(server, fetch_content):
    server.faults = ["truncated", "portal"]
    with pytest.raises(DownloadError, match="HTML page"):
        fetch_content()
    assert fetch_content() == BODY
    assert server.get_offsets() == [0, 512, 512]


@pytest.mark.parametrize(
    "status, retry_after, expected_delays",
    [
        (503, "invalid", [1, 2, 4, 8, 16]),
        (429, "5", [5, 5, 5, 8, 16]),
        (429, "86400", [60] * 5),
        (404, "5", []),
        (403, "5", []),
    ],
)
def test_backoff_depends_on_response(server, fetch_content, delays, status, retry_after, expected_delays):
    server.fault = status
    server.error_headers = {"Retry-After": retry_after}
    with pytest.raises(DownloadError, match=f"{server.url}/file: HTTP {status}"):
        fetch_content()
    assert delays == expected_delays


def test_unreachable_host_is_retried_once(server, fetch_content, delays):
    server.stop()
    with pytest.raises(DownloadError, match="ConnectionRefusedError"):
        fetch_content()
    assert delays == [1]


def test_host_that_becomes_unreachable_gets_every_attempt(server, fetch_content, delays):
    server.faults = [lambda: server.shutdown() or server.socket.close() or "truncated"]
    with pytest.raises(DownloadError, match="ConnectionRefusedError"):
        fetch_content()
    assert delays == [1, 2, 4, 8, 16]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_interrupted_verification_keeps_the_download(server, fetch_content, error):
    def raise_error(path):
        raise error

    with pytest.raises(type(error)):
        fetch_content(verify=raise_error)
    assert fetch_content() == BODY
    assert len(server.requests) == 1


FETCH_PROGRAM = """
import pathlib, sys
from tutlib.data.remote_files import RemoteFile, fetch_file, lock_work_directory
with lock_work_directory(pathlib.Path(sys.argv[1]), "file") as work_directory:
    fetch_file(RemoteFile(sys.argv[2]), work_directory)
"""


def test_download_of_killed_process_is_resumed(server, fetch_content, tmp_path):
    server.faults = ["timeout"]
    with subprocess.Popen([sys.executable, "-c", FETCH_PROGRAM, tmp_path, f"{server.url}/file"]) as process:
        while process.poll() is None and not any(path.stat().st_size for path in tmp_path.rglob("*.part")):
            time.sleep(0.01)
        process.kill()
    assert fetch_content() == BODY
    assert server.get_offsets() == [0, 512]
    assert list_files(tmp_path) == []
