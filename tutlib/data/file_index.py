"""Finding the file that a name in a label table refers to."""

import collections
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tutlib.data.listing import normalize_name

# A spreadsheet saves the id 007 as 7, and pandas may save it as 7.0.
NUMERIC_NAME = re.compile(r"0*(\d+)(?:\.0+)?(\.[a-z]\w*)?")


def _split_path(name: str) -> tuple[str, ...]:
    """Return the components of a POSIX or Windows path, in lowercase and Unicode NFC."""
    parts = re.split(r"[/\\]", normalize_name(name).casefold())
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _strip_zeros(name: str) -> str:
    match = NUMERIC_NAME.fullmatch(name)
    if match is None:
        return name
    return match[1] + (match[2] or "")


class FileIndex:
    """The files of a directory, indexed by every trailing part of their paths, with and without the extension.

    Args:
        directory: The dataset's directory.
        paths: The files under it.
    """

    def __init__(self, directory: Path, paths: Sequence[Path]) -> None:
        self.directory = directory
        self.paths = paths
        self._extensions = {path.suffix.lower() for path in paths} - {""}
        self._parts: dict[Path, tuple[str, ...]] = {}  # From the name of `directory` down.
        self._directory_names: set[str] = set()
        self._paths_by_key: dict[tuple[str, ...], list[Path]] = collections.defaultdict(list)
        root_name = os.path.basename(os.path.abspath(directory))
        for path in paths:
            parts = _split_path("/".join([root_name, *path.parts[len(directory.parts) :]]))
            self._parts[path] = parts
            self._directory_names.update(parts[1:-1])
            name = _strip_zeros(parts[-1])
            stem = _strip_zeros(os.path.splitext(parts[-1])[0])
            for start in range(len(parts)):
                for last_part in {name, stem}:
                    self._paths_by_key[(*parts[start:-1], last_part)].append(path)

    def has_extension(self, name: str) -> bool:
        """Whether `name` ends in the extension of one of the files."""
        return os.path.splitext(name)[1].lower() in self._extensions

    def has_match(self, name: str) -> bool:
        """Whether a file in any directory has the last component of `name`."""
        parts = _split_path(name)
        return bool(parts) and (_strip_zeros(parts[-1]),) in self._paths_by_key

    def find_files(self, name: str) -> list[Path]:
        """Return the files whose paths share the most trailing components with `name`."""
        if not self.has_match(name):
            return []
        parts = _split_path(name)
        key = (*parts[:-1], _strip_zeros(parts[-1]))
        start = 0
        while key[start:] not in self._paths_by_key:
            start += 1
        paths = self._paths_by_key[key[start:]]
        # The leading components may be those of another computer. But train/1.jpg is never test/1.jpg.
        if start > 0 and parts[start - 1] in self._directory_names:
            paths = [path for path in paths if parts[start - 1] in self._parts[path]]
        if len(paths) > 1:
            paths = self._select_closest(paths, name, len(parts) - start)
        return paths

    def count_unmatched_parts(self, name: str, path: Path) -> int:
        """Return how many leading components of `name` are not directories of `path`."""
        directories = _split_path(name)[:-1]
        unmatched_count = len(directories)
        for listed, actual in zip(reversed(directories), reversed(self._parts[path][:-1])):
            if listed != actual:
                break
            unmatched_count -= 1
        return unmatched_count

    def _select_closest(self, paths: list[Path], name: str, part_count: int) -> list[Path]:
        """Prefer the file whose whole relative path was matched, and then, within a directory, equal spelling."""
        paths = [path for path in paths if len(self._parts[path]) == 1 + part_count] or paths
        if len({path.parent for path in paths}) > 1:
            return paths
        file_name = re.split(r"[/\\]", name)[-1]
        return [path for path in paths if file_name in (path.name, path.stem)] or paths
