"""Fetching one verified file from any of its URLs, for datasets and weights alike."""

import errno
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from tutlib.progress import progress_bar

HUB_URL = "https://huggingface.co/"
# The first download may have resumed a partial file that is corrupt, or that is from an older version.
MAX_DOWNLOADS_PER_URL = 2
FILE_SYSTEM_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)


class DownloadError(OSError):
    """Raised when a URL does not provide the expected file."""


@dataclass(frozen=True)
class RemoteFile:
    """A file to download.

    Args:
        url: The first URL to try. In a URL of the Hugging Face hub, `HF_ENDPOINT` replaces the host.
        checksum: Such as "sha256:HEX". The algorithm is one of hashlib's, or "git" for a Git blob's hash.
        mirror_urls: The URLs to try next.
    """

    url: str
    checksum: str | None = None
    mirror_urls: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[1]

    @property
    def urls(self) -> tuple[str, ...]:
        return (self.url, *self.mirror_urls)


def resolve_url(url: str) -> str:
    """Return `url`, with the hub's host replaced by `HF_ENDPOINT` if that is set."""
    endpoint = os.environ.get("HF_ENDPOINT")
    if endpoint and url.startswith(HUB_URL):
        return f"{endpoint.rstrip('/')}/{url.removeprefix(HUB_URL)}"
    return url


def describe_manual_download(remote_file: RemoteFile, path: Path) -> str:
    """Return the lines of an error message that say to save `remote_file` as `path`."""
    urls = "\n    or ".join(resolve_url(url) for url in remote_file.urls)
    return f"  save {urls}\n    as {path}"


@contextmanager
def lock_work_directory(parent_directory: Path, name: str) -> Iterator[Path]:
    """Yield the directory for the intermediate files of `name`, to one thread or process at a time.

    If the block raises, the files stay for the next call. Otherwise they are removed, and so is the lock file.
    The block must therefore begin by checking whether an earlier holder of the lock has completed the work.
    """
    work_directory = parent_directory / f".{name}.partial"
    lock_path = parent_directory / f".{name}.lock"
    parent_directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_path)
    with progress_bar(f"Waiting for another download of {name}") as bar:
        while not lock.is_locked:
            with suppress(Timeout):
                lock.acquire(timeout=0.5)
            bar.update()
    try:
        yield work_directory
        shutil.rmtree(work_directory, ignore_errors=True)
    finally:
        lock.release()
    with suppress(OSError):  # On Windows, another process may have it open.
        lock_path.unlink()


def fetch_file(
    remote_file: RemoteFile,
    work_directory: Path,
    verify: Callable[[Path], None] | None = None,
    manual_path: Path | None = None,
) -> Path:
    """Return a verified copy of a file, and download what an earlier call has not.

    Args:
        remote_file: The file.
        work_directory: A directory from `lock_work_directory`, which receives the download.
        verify: Raises if the content of the given file is wrong. It is called after the checksum matched.
        manual_path: Where the user may have saved the file. It is tried first, and never changed.

    Raises:
        DownloadError: If every source fails. The message has a line for each.
    """
    failures = []
    if manual_path is not None and manual_path.is_file():
        try:
            _verify_file(manual_path, remote_file.checksum, verify)
            return manual_path
        except DownloadError as error:
            failures.append(f"  {manual_path}: {error}")
    for index, url in enumerate(remote_file.urls):
        path = work_directory / f"source-{index}" / remote_file.name
        try:
            _download_and_verify(url, path, remote_file.checksum, verify)
            return path
        except DownloadError as error:
            failures.append(f"  {resolve_url(url)}: {error}")
    raise DownloadError("\n".join([f"no source provided {remote_file.name}", *failures]))


def _download_and_verify(
    url: str, path: Path, checksum: str | None, verify: Callable[[Path], None] | None
) -> None:
    from tutlib.data._http import download_url  # Slow to import, and needed only here.

    path.parent.mkdir(parents=True, exist_ok=True)
    for attempt in range(1, MAX_DOWNLOADS_PER_URL + 1):
        if not path.exists():
            download_url(url, path)
        try:
            _verify_file(path, checksum, verify)
            return
        except DownloadError:
            path.unlink()
            if attempt == MAX_DOWNLOADS_PER_URL:
                raise


def _verify_file(path: Path, checksum: str | None, verify: Callable[[Path], None] | None) -> None:
    try:
        if checksum is not None:
            _verify_checksum(path, checksum)
        if verify is not None:
            verify(path)
    except Exception as error:  # Archive readers raise many exception types on a damaged file.
        if isinstance(error, MemoryError) or getattr(error, "errno", None) in FILE_SYSTEM_ERRNOS:
            raise  # The file may be intact, so it must not be discarded.
        raise DownloadError(f"the file is damaged ({error})") from error


def _verify_checksum(path: Path, checksum: str) -> None:
    algorithm, expected = checksum.split(":")
    is_git_blob = algorithm == "git"
    digest = hashlib.new("sha1" if is_git_blob else algorithm, usedforsecurity=False)
    if is_git_blob:
        digest.update(b"blob %d\0" % path.stat().st_size)
    with path.open("rb") as file:
        actual = hashlib.file_digest(file, lambda: digest).hexdigest()
    if actual != expected:
        raise ValueError(f"expected the {algorithm} hash {expected}, got {actual}")
