"""A loopback file server that injects faults."""

import hashlib
import socket
import struct
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import constants

from tutlib.data import _http

COMMIT = "c" * 40
LOGIN_PAGE = b"\n<!DOCTYPE html><html>Log in</html>"


def compute_etag(body):
    return f'"{hashlib.sha256(body).hexdigest()}"'


class FileHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = self.server.files.get(self.path[1:])
        if self.server.head_faults:
            self.send_body(self.server.head_faults.pop(0), b"")
        elif body is None:
            self.send_body(404, b"")
        elif self.path.endswith(".safetensors"):
            headers = {"X-Repo-Commit": COMMIT, "X-Linked-ETag": compute_etag(body), "Location": "/storage"}
            self.send_body(302, b"", headers)
        else:
            git_hash = hashlib.sha1(f"blob {len(body)}\0".encode() + body).hexdigest()
            self.send_body(200, b"", {"X-Repo-Commit": COMMIT, "ETag": f'"{git_hash}"'})

    def do_GET(self):
        offset = int(self.headers.get("Range", "0").removeprefix("bytes=").removesuffix("-"))
        self.server.requests.append((self.path[1:], offset))
        fault = self.server.faults.pop(0) if self.server.faults else self.server.fault
        if callable(fault):
            fault = fault()
        body = self.server.files.get(self.path[1:])
        if body is None:
            self.send_body(404, b"")
        elif isinstance(fault, int):
            self.send_body(fault, b"", self.server.error_headers)
        elif fault == "portal":
            self.send_body(200, LOGIN_PAGE)
        elif fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        else:
            self.send_file(body, offset, fault)

    def send_file(self, body, offset, fault):
        headers = {"ETag": compute_etag(body)}
        if not self.server.supports_range or self.headers.get("If-Range") not in (None, headers["ETag"]):
            offset = 0
        if offset >= len(body):
            self.send_body(416, b"")
            return
        if offset:
            headers["Content-Range"] = f"bytes {offset}-{len(body) - 1}/{len(body)}"
        body = body[offset:]
        headers["Content-Length"] = len(body)
        if fault == "corrupt":
            body = body[::-1]
        if fault in ("truncated", "timeout", "no_length"):
            body = body[: len(body) // 2]
        if fault == "no_length":
            del headers["Content-Length"]
        self.send_body(206 if offset else 200, body, headers)
        if fault == "timeout":
            with suppress(OSError):
                self.rfile.read(1)  # Blocks until the client disconnects.

    def send_body(self, status, body, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        with suppress(OSError):
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class FileServer(ThreadingHTTPServer):
    """Each GET consumes one of `faults`, or else applies `fault`. `requests` records its path and offset."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), FileHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []
        self.faults = []
        self.fault = None
        self.head_faults = []
        self.error_headers = {}
        self.supports_range = True

    def get_offsets(self):
        return [offset for _, offset in self.requests]

    def stop(self):
        self.shutdown()
        self.server_close()


@contextmanager
def run_file_server(monkeypatch):
    monkeypatch.setattr(_http, "BACKOFF_SECONDS", 0.001)
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    server = FileServer()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.stop()


@contextmanager
def run_hub_server(monkeypatch, cache_directory):
    """Yield a server that `HF_ENDPOINT` points to, with an empty Hugging Face cache."""
    with run_file_server(monkeypatch) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"{server.url}/")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache_directory))
        yield server


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())
