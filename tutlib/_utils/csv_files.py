"""Writing CSV that is safe to open in a spreadsheet."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from tutlib._utils.errors import TutlibError
from tutlib._utils.files import encode_text
from tutlib._utils.outputs import OutputFile

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
MODEL_SUFFIXES = (".safetensors", ".pt", ".pt2", ".pth", ".ckpt", ".onnx", ".bin", ".pkl", ".npy", ".npz")
# Formats that Pillow does not register without a plugin.
EXTRA_IMAGE_SUFFIXES = (".heic", ".heif", ".avif", ".jxl", ".svg", ".dcm", ".dng", ".cr2", ".nef", ".arw")


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """Return `rows` as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in rows:
        writer.writerow([_escape_formula(cell) for cell in row])
    return text.getvalue()


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES):
        return f"'{cell}"
    return cell


def encode_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """Return the content of a CSV file that holds `rows`."""
    text = format_csv(rows)
    if not text.isascii():
        text = "\ufeff" + text  # Excel reads UTF-8 only after a byte order mark.
    return encode_text(text)


def _get_protected_type(path: Path) -> str | None:
    suffix = path.suffix.lower()
    if suffix == ".ipynb":
        return "a notebook"
    if suffix in MODEL_SUFFIXES:
        return "a model or array file"
    if suffix in EXTRA_IMAGE_SUFFIXES or suffix in Image.registered_extensions():
        return "an image"
    return None


def prepare_csv_output(path: Path, command: str, overwrite: bool, input_paths: Sequence[Path]) -> OutputFile:
    """Check the value of a `--csv` option, before the command starts its work.

    Args:
        path: The option's value.
        command: The name of the command.
        overwrite: Whether to replace a file that is not an unedited output of `command`.
        input_paths: The files that the command reads.

    Returns:
        The file, ready for `write(encode_csv(rows))`.
    """
    for candidate in (path, Path(os.path.realpath(path))):
        file_type = _get_protected_type(candidate)
        if file_type:
            raise TutlibError(
                f"--csv must name the table to write, got {candidate}, whose suffix is that of {file_type}. "
                f"The shell expands `--csv *{candidate.suffix}` to a list of files, of which the first would "
                f"be overwritten. Write `--csv table.csv *{candidate.suffix}` instead."
            )
    output = OutputFile(path, command, overwrite, input_paths)
    output.check()
    return output
