"""Listing the files under a directory that may be images."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tutlib._utils.files import is_hidden

# Files that accompany images. Any other file is tried as an image, and reported if it is none.
TABLE_SUFFIXES = {".txt", ".csv", ".tsv", ".xlsx", ".json"}
SIDECAR_SUFFIXES = TABLE_SUFFIXES | {".md", ".xml", ".html", ".xmp", ".aae", ".ini", ".db", ".safetensors"}


@dataclass(frozen=True)
class Photo:
    """A file, with its class and its split ("train", "validation" or "test")."""

    path: Path  # For a skipped row of a label table, the file may not exist.
    label: str | None  # None for a file that is skipped.
    split: str = "train"
    skip_reason: str = ""


def normalize_name(name: str) -> str:
    """Return `name` in Unicode NFC: macOS stores an accent apart from its letter, and other systems do not."""
    return unicodedata.normalize("NFC", name).encode(errors="backslashreplace").decode()


def list_image_files(path: Path, ancestors: tuple[str, ...] = ()) -> Iterator[Path]:
    """Yield `path` itself if it is a file, or each possible image at any depth under it, in sorted order.

    Args:
        path: A file or a directory. A directory that cannot be entered is yielded, to be reported as unreadable.
        ancestors: The real paths of the directories above `path`, to which a symbolic link may lead back.
    """
    if not os.path.isdir(path) or not os.access(path, os.R_OK | os.X_OK):
        yield path
        return
    real_path = os.path.realpath(path)
    if real_path in ancestors:
        return
    for child in sorted(path.iterdir(), key=lambda child: normalize_name(child.name)):
        if is_hidden(child):
            continue
        if os.path.isdir(child) or child.suffix.lower() not in SIDECAR_SUFFIXES:
            yield from list_image_files(child, (*ancestors, real_path))
