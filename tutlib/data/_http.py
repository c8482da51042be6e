"""HTTP requests that retry and resume.

huggingface_hub and pooch discard a partial file when a call ends, and urllib3 does not retry a response body.
"""

import os
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import requests
import urllib3

from tutlib.data.remote_files import HUB_URL, DownloadError, resolve_url
from tutlib.progress import progress_bar

CONNECT_TIMEOUT_SECONDS = 5
READ_TIMEOUT_SECONDS = 30.0
BACKOFF_SECONDS = 0.5  # Doubles after each consecutive failure.
MAX_RETRY_AFTER_SECONDS = 60
MAX_ATTEMPTS = 6
MAX_CONNECT_ATTEMPTS = 2  # Without a network, the error should appear at once.
CHUNK_BYTES = 2**18
NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError)

Result = TypeVar("Result")


class IncompleteResponseError(requests.RequestException):
    """Raised when a response does not complete the file, but another request may."""


def fetch_hub_headers(url: str) -> Mapping[str, str]:
    """Return the response headers in which the hub states the commit and the hash of the file at `url`."""

    def request_headers() -> Mapping[str, str]:
        final_response = _send_request("HEAD", url, {})
        # For a large file they are in a redirect, whose target does not repeat them.
        for response in (*final_response.history, final_response):
            if response.ok and re.fullmatch(r"\w+", response.headers.get("X-Repo-Commit", "")):
                return response.headers
        final_response.raise_for_status()
        raise DownloadError("the response has no X-Repo-Commit header, so it is not from a model hub")

    return _call_with_retries(request_headers, get_progress=lambda: 0)


def download_url(url: str, path: Path) -> None:
    """Download `url` as `path`. An unfinished download stays in `path`.part, and the next call resumes it."""
    transfer = _Transfer(url, path.with_name(f"{path.name}.part"))
    _call_with_retries(transfer.request_remainder, get_progress=transfer.get_size)
    transfer.partial_path.replace(path)


class _Transfer:
    """The state that the requests for one file share."""

    def __init__(self, url: str, partial_path: Path) -> None:
        self.url = url
        self.partial_path = partial_path
        self.etag = ""

    def get_size(self) -> int:
        return self.partial_path.stat().st_size if self.partial_path.exists() else 0

    def request_remainder(self) -> None:
        """Send one request for the missing bytes, and append its body to the partial file."""
        size = self.get_size()
        headers = {}
        if size > 0:
            headers["Range"] = f"bytes={size}-"
            if self.etag.startswith('"'):  # If-Range accepts only a strong ETag.
                headers["If-Range"] = self.etag
        with _send_request("GET", self.url, headers) as response:
            if response.status_code != 416:
                response.raise_for_status()
            start, total = _parse_content_range(response)
            if start is None or start > size:
                self.partial_path.unlink(missing_ok=True)
                raise IncompleteResponseError(f"the server cannot resume at byte {size}")
            self.etag = response.headers.get("ETag", "")
            self._write_body(response, start, total)
        if total is not None and self.get_size() != total:
            raise IncompleteResponseError(f"received {self.get_size()} of {total} bytes")

    def _write_body(self, response: requests.Response, start: int, total: int | None) -> None:
        # Unlike read, read1 returns the bytes that arrived before a connection was lost.
        chunk = response.raw.read1(CHUNK_BYTES)
        if start == 0 and chunk.lstrip().lower().startswith((b"<!doctype html", b"<html")):
            raise DownloadError("the response is an HTML page, such as a network's login page")
        bar = progress_bar(self.partial_path.stem, total=total, initial=start, unit="B", unit_scale=True)
        with bar, self.partial_path.open("ab") as file:
            file.truncate(start)
            while chunk:
                file.write(chunk)
                file.flush()  # A killed process keeps these bytes.
                bar.update(len(chunk))
                chunk = response.raw.read1(CHUNK_BYTES)


def _parse_content_range(response: requests.Response) -> tuple[int | None, int | None]:
    """Return the offset of the response's body in the file, and the file's size. `None` means unknown."""
    if response.status_code not in (206, 416):
        return 0, response.raw.length_remaining
    match = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", ""))
    if match is None or response.status_code == 416:
        return None, None
    total = None if match[2] == "*" else int(match[2])
    return int(match[1]), total


def _send_request(method: str, url: str, headers: dict[str, str]) -> requests.Response:
    headers = headers | {"Accept-Encoding": "identity"}  # Offsets must refer to the file's own bytes.
    read_timeout = READ_TIMEOUT_SECONDS
    if url.startswith(HUB_URL):
        from huggingface_hub.utils import build_hf_headers

        if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "TRUE", "YES"):
            raise DownloadError("HF_HUB_OFFLINE is set")
        headers |= build_hf_headers()  # requests removes the token from a redirect to another host.
        read_timeout = float(os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT") or read_timeout)
    return requests.request(
        method,
        resolve_url(url),
        headers=headers,
        stream=True,
        timeout=(CONNECT_TIMEOUT_SECONDS, read_timeout),
        verify=os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE") or True,
    )


def _call_with_retries(operation: Callable[[], Result], get_progress: Callable[[], int]) -> Result:
    """Call `operation` until it succeeds. A new maximum of `get_progress()` resets the count of failures."""
    initial_progress = get_progress()
    max_progress = initial_progress
    failure_count = 0
    while True:
        try:
            return operation()
        except NETWORK_ERRORS as error:
            if get_progress() > max_progress:
                max_progress = get_progress()
                failure_count = 0
            failure_count += 1
            if failure_count >= _get_attempt_limit(error, has_progress=max_progress > initial_progress):
                raise DownloadError(_describe_error(error)) from error
            backoff_seconds = BACKOFF_SECONDS * 2 ** (failure_count - 1)
            time.sleep(max(backoff_seconds, _get_retry_after(error)))


def _get_attempt_limit(error: Exception, has_progress: bool) -> int:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        is_transient = status >= 500 or status in (408, 429)
        return MAX_ATTEMPTS if is_transient else 1
    if isinstance(error, ValueError | requests.TooManyRedirects):  # ValueError means an invalid URL.
        return 1
    if _is_connect_error(error) and not has_progress:
        return MAX_CONNECT_ATTEMPTS
    return MAX_ATTEMPTS


def _is_connect_error(error: Exception) -> bool:
    """Whether name resolution, the TCP connection, the proxy or the TLS handshake failed."""
    return isinstance(error.__context__, urllib3.exceptions.MaxRetryError)


def _get_retry_after(error: Exception) -> float:
    if not isinstance(error, requests.HTTPError) or error.response is None:
        return 0
    try:
        seconds = urllib3.Retry().parse_retry_after(error.response.headers.get("Retry-After", "0"))
    except urllib3.exceptions.InvalidHeader:
        return 0
    return min(seconds, MAX_RETRY_AFTER_SECONDS)


def _describe_error(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code} {error.response.reason}"
    # The outer exceptions repeat the innermost one, with object addresses.
    cause: BaseException = error
    while isinstance(cause.__context__, OSError | urllib3.exceptions.HTTPError):
        cause = cause.__context__
    return f"{type(cause).__name__}: {cause}"
