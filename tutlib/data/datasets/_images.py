"""Extracting and listing the files of the datasets that consist of image files."""

import tarfile
from pathlib import Path

from tutlib._utils.files import is_hidden

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")


def list_images(directory: Path) -> list[Path]:
    """Return the JPEG and PNG files directly in `directory`, sorted by name. A missing directory has none."""
    paths = sorted(directory.glob("*"), key=lambda path: path.name)
    return [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES and not is_hidden(path)]


def extract_images(archive_path: Path, prefix: str, output_directory: Path) -> None:
    """Extract the JPEG and PNG files under `prefix`, at any depth of a .tgz archive, into `output_directory`."""
    output_directory = output_directory.resolve()
    with tarfile.open(archive_path, "r|gz") as archive:
        for member in archive:
            if not member.isfile() or f"{prefix}/" not in member.name:
                continue
            relative_name = member.name.partition(f"{prefix}/")[2]
            path = (output_directory / relative_name).resolve()
            if path.suffix.lower() not in IMAGE_SUFFIXES or not path.is_relative_to(output_directory):
                continue
            file = archive.extractfile(member)
            assert file is not None  # The member is a regular file.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.read())
