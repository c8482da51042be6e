"""Keeping a finished result whose destination cannot be written."""

import shutil
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tutlib._utils.errors import TutlibError
from tutlib._utils.files import is_stream


def save_recovery_copy(path: Path, write: Callable[[Path], object]) -> Path | None:
    """Save a result under a new name: beside `path`, else in the current or the temporary directory.

    Args:
        path: The file or directory that could not be written.
        write: Writes the result to the path that it is given, which does not exist yet. It reports a
            failure with `OSError` or `TutlibError`.

    Returns:
        The absolute path of the copy, or None if no directory accepted it.
    """
    name = f"{path.stem[:48]}-recovered-{uuid.uuid4().hex[:8]}{path.suffix[:8]}"
    directories = [path.parent, Path()]
    if is_stream(path):
        directories = [Path()]
    with suppress(OSError):  # gettempdir raises if every candidate directory is full.
        directories.append(Path(tempfile.gettempdir()))

    for directory in directories:
        copy_path = directory / name
        try:
            write(copy_path)
            return copy_path.absolute()
        except (OSError, TutlibError):
            shutil.rmtree(copy_path, ignore_errors=True)
            with suppress(OSError):
                copy_path.unlink()
    return None


def write_or_recover(path: Path, write: Callable[[Path], object]) -> None:
    """Call `write(path)`, and save a recovery copy if that fails.

    Args:
        path: The destination, a file or a directory.
        write: Writes the result to the path that it is given. See `save_recovery_copy`.

    Raises:
        TutlibError: If `path` was not written. The message gives the cause and the path of the copy.
    """
    try:
        write(path)
    except (OSError, TutlibError) as error:
        copy_path = save_recovery_copy(path, write)
        raise TutlibError(format_write_failure(path, error, copy_path)) from error


def format_write_failure(path: Path, error: Exception, copy_path: Path | None) -> str:
    """Return a message with the reason that `path` was not written, and the path of the recovery copy."""
    cause = str(error)
    if isinstance(error, OSError):
        cause = f"Cannot write {path}: {error.strerror or error}."
    if copy_path is None:
        return f"{cause} No other directory accepted the result."
    return f"{cause} The result was saved as {copy_path}."
