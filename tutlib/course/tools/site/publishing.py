"""Writing a built site into its directory, under the overwrite rule."""

from collections.abc import Sequence
from pathlib import Path

from tutlib._utils.outputs import OutputFile, compute_sha256, get_fingerprints

COMMAND = "site"


def _is_unedited_output(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    fingerprints = get_fingerprints(path)
    return bool(fingerprints) and f"{COMMAND}:{compute_sha256(path.read_bytes())}" in fingerprints


def _remove_stale_files(current_paths: list[Path]) -> None:
    """Search only the site's own directories, because another one may hold a second site."""
    # A file is identified by its inode, because a file system may ignore the case of a renamed page.
    current_inodes = {path.stat().st_ino for path in current_paths}
    for directory in {path.parent for path in current_paths}:
        for path in list(directory.iterdir()):
            if path.is_file() and path.stat().st_ino not in current_inodes and _is_unedited_output(path):
                path.unlink()


def write_site(
    files: dict[str, bytes], output_directory: Path, overwrite: bool = False, input_paths: Sequence[Path] = ()
) -> None:
    """Write every file, or none if one must not be replaced. Then remove an earlier build's unedited files.

    Args:
        files: The content by path in the site.
        output_directory: The site's root.
        overwrite: Whether to replace a file that is not an unedited output of `site`.
        input_paths: Files that are never replaced.
    """
    pending_writes = []
    for site_path, content in files.items():
        output = OutputFile(output_directory / site_path, COMMAND, overwrite, input_paths)
        output.check(content)
        pending_writes.append((output, content))
    for output, content in pending_writes:
        output.write(content)
    _remove_stale_files([output.path for output, _ in pending_writes])
