"""Downloading and unpacking, so that a dataset's directory is either complete or absent."""

import shutil
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tutlib._utils.errors import TutlibError
from tutlib.data.remote_files import (
    DownloadError,
    RemoteFile,
    describe_manual_download,
    fetch_file,
    lock_work_directory,
)


@dataclass(frozen=True)
class Source:
    """Where a dataset is downloaded from, and how it is installed.

    Args:
        megabytes: The size of the download.
        remote_files: The files to download.
        directory: The dataset's directory, relative to the data directory.
        unpack: Unpacks one downloaded file into an empty directory, and raises if its content is wrong.
        is_present: Whether the given data directory contains the dataset.
    """

    megabytes: int
    remote_files: tuple[RemoteFile, ...]
    directory: str
    unpack: Callable[[Path, Path], None]
    is_present: Callable[[Path], bool]


def install_dataset(source: Source, data_directory: Path) -> None:
    """Download, verify and unpack a dataset. Concurrent calls download it once.

    After a failure or an interruption, the next call continues with the bytes that were received.

    Args:
        source: The dataset.
        data_directory: The directory of all datasets. Files already in its `downloads/` are used and kept.

    Raises:
        TutlibError: If a step fails. The message explains how to download the files manually.
    """
    download_directory = data_directory / "downloads"
    target = data_directory / source.directory
    try:
        with lock_work_directory(download_directory, target.name) as work_directory:
            if source.is_present(data_directory):  # Another process finished while this one was blocked.
                return
            staging_directory = work_directory / "dataset"
            _create_empty_directory(staging_directory)
            for remote_file in source.remote_files:
                manual_path = download_directory / remote_file.name
                for path in _fetch_and_unpack(source, remote_file, work_directory, manual_path):
                    path.rename(staging_directory / path.name)
            _move_directory(staging_directory, target)
    except DownloadError as error:
        lines = [
            f"Could not get {target}: {error}",
            "Run `tutlib data download` to continue, or use the `sample` profile. Or first download manually:",
        ]
        for remote_file in source.remote_files:
            lines.append(describe_manual_download(remote_file, download_directory / remote_file.name))
        raise TutlibError("\n".join(lines)) from error
    except OSError as error:
        raise TutlibError(
            f"Could not get {target}: {error}. Set TUTLIB_DATA to a writable directory with free space."
        ) from error


def _fetch_and_unpack(
    source: Source, remote_file: RemoteFile, work_directory: Path, manual_path: Path
) -> list[Path]:
    """Return the top-level entries that `remote_file` unpacks to."""
    output_directory = work_directory / "unpacked"

    def unpack_file(path: Path) -> None:
        _create_empty_directory(output_directory)
        source.unpack(path, output_directory)

    fetch_file(remote_file, work_directory, verify=unpack_file, manual_path=manual_path)
    return list(output_directory.iterdir())


def _create_empty_directory(directory: Path) -> None:
    if directory.exists():  # An interrupted run or a damaged file left it.
        shutil.rmtree(directory)
    directory.mkdir(parents=True)


def _move_directory(directory: Path, target: Path) -> None:
    """Rename `directory` to `target`. An existing `target` is kept under another name."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        target.rename(target.with_name(f"{target.name}.incomplete-{uuid.uuid4().hex[:6]}"))
    directory.rename(target)
