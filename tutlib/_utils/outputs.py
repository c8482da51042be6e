"""The overwrite rule: a command replaces only its own unedited output, unless `--overwrite` is given.

Each output directory has a hidden manifest that maps a file name to fingerprints, "command:SHA-256". A missing
or damaged manifest can only make a command refuse a file, never replace one.
"""

import functools
import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from tutlib._utils.errors import TutlibError
from tutlib._utils.files import check_writable, is_stream, write_bytes, write_text
from tutlib._utils.recovery import format_write_failure, save_recovery_copy

MANIFEST_NAME = ".tutlib-outputs.json"


def compute_sha256(content: bytes) -> str:
    """Return the SHA-256 digest of `content`, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def parse_json_object(content: bytes) -> dict[str, Any] | None:
    """Return the JSON object in `content`, or None if it is damaged or of another type."""
    try:
        value = json.loads(content)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


@functools.cache
def _get_lock() -> BaseFileLock:
    """Return the user's reentrant lock, which keeps concurrent commands from losing each other's entries."""
    user_id = os.getuid() if hasattr(os, "getuid") else 0  # On Windows the temporary directory is per user.
    return FileLock(Path(tempfile.gettempdir(), f"tutlib-outputs-{user_id}.lock"))


def _read_manifest(directory: Path) -> dict[str, list[str]]:
    try:
        manifest = parse_json_object((directory / MANIFEST_NAME).read_bytes()) or {}
    except OSError:
        return {}
    return {name: entry for name, entry in manifest.items() if isinstance(entry, list)}


def get_fingerprints(path: Path) -> list[str]:
    """Return the manifest's entry for `path`, which is empty if no command has recorded the file."""
    target = Path(os.path.realpath(path))
    return _read_manifest(target.parent).get(target.name, [])


def _set_fingerprints(path: Path, fingerprints: list[str]) -> None:
    target = Path(os.path.realpath(path))
    manifest = _read_manifest(target.parent)
    manifest[target.name] = fingerprints
    # The manifest may be another user's. The output is still written, but its next update needs --overwrite.
    with suppress(OSError, TutlibError):
        write_text(target.with_name(MANIFEST_NAME), json.dumps(manifest, indent=1) + "\n")


@dataclass(frozen=True)
class OutputFile:
    """A file that a command writes. Call `check` before the work starts, and `write` or `update` after it.

    Args:
        path: The destination.
        command: The name of the command. Another command's output is protected like a user's file.
        overwrite: Whether to replace a file that the command did not write, or that was edited since.
        input_paths: The command's inputs, which are never replaced.
        is_generated: Recognizes the command's output by its content, for files that the manifest does not
            cover, such as those under version control.
    """

    path: Path
    command: str
    overwrite: bool = False
    input_paths: Sequence[Path] = ()
    is_generated: Callable[[bytes], bool] | None = None

    def read(self) -> bytes | None:
        """Return the current content, or None if there is no regular file."""
        if is_stream(self.path) or not os.path.isfile(self.path):
            return None
        return self.path.read_bytes()

    def check(self, content: bytes | None = None) -> None:
        """Raise `TutlibError` unless the file may and can be written.

        Args:
            content: The new content, if it is known. A file that already has it needs no write.
        """
        self._check_not_input()
        if content is not None and content == self.read():
            return
        check_writable(self.path)
        self._check_replaceable(self.read())

    def write(self, content: bytes) -> None:
        """Write `content`. See `update`."""
        self.update(lambda _: content)

    def update(self, build_content: Callable[[bytes | None], bytes]) -> None:
        """Apply the overwrite rule again, since the file may have been edited after `check`, and write it.

        Args:
            build_content: Maps the current content, or None, to the new content.

        Raises:
            TutlibError: If the file was not written. The content is then saved under another name, or
                printed, and the message says where it is.
        """
        content = None
        try:
            if is_stream(self.path):  # Without the lock, because a FIFO blocks until it has a reader.
                content = build_content(None)
                write_bytes(self.path, content)
                return
            with _get_lock():
                old_content = self.read()
                content = build_content(old_content)
                self._replace(old_content, content)
        except BrokenPipeError:
            raise
        except (OSError, TutlibError) as error:
            if content is None:
                content = build_content(None)
            raise TutlibError(self._recover(content, error)) from error

    def _compute_fingerprint(self, content: bytes) -> str:
        return f"{self.command}:{compute_sha256(content)}"

    def _is_unedited(self, content: bytes) -> bool:
        if self._compute_fingerprint(content) in get_fingerprints(self.path):
            return True
        return self.is_generated is not None and self.is_generated(content)

    def _check_not_input(self) -> None:
        if not os.path.isfile(self.path):
            return
        for input_path in self.input_paths:
            if os.path.exists(input_path) and self.path.samefile(input_path):
                raise TutlibError(
                    f"{self.path} is an input of `tutlib {self.command}`, so it cannot be the output, even "
                    "with --overwrite. Choose another output path. If the option was followed by a wildcard, "
                    "the shell expanded it and the first match became the output."
                )

    def _check_replaceable(self, old_content: bytes | None) -> None:
        if old_content is None or self.overwrite or self._is_unedited(old_content):
            return
        raise TutlibError(
            f"{self.path} was edited, or is not recorded as an output of `tutlib {self.command}`. "
            "Choose another output path, or pass --overwrite to replace it."
        )

    def _replace(self, old_content: bytes | None, content: bytes) -> None:
        self._check_not_input()
        fingerprint = self._compute_fingerprint(content)
        if content == old_content:
            if fingerprint not in get_fingerprints(self.path):
                _set_fingerprints(self.path, [fingerprint])
            return

        self._check_replaceable(old_content)
        fingerprints = [fingerprint]
        if old_content is not None and self._is_unedited(old_content):
            fingerprints.append(self._compute_fingerprint(old_content))
        # The manifest goes first and lists both versions, so a kill between the two writes does no harm.
        _set_fingerprints(self.path, fingerprints)
        write_bytes(self.path, content)

    def _recover(self, content: bytes, error: Exception) -> str:
        """Save or print `content`, and return the error message."""
        copy_path = save_recovery_copy(self.path, lambda path: write_bytes(path, content))
        message = format_write_failure(self.path, error, copy_path)
        if copy_path is None and self.path.suffix not in (".pdf", ".html"):  # A deck is rebuilt in seconds.
            sys.stdout.flush()
            sys.stdout.buffer.write(content)
            sys.stdout.buffer.flush()
            message += " It was printed to standard output instead."
        return message
