"""PACS: seven classes as photos, paintings, cartoons and sketches (https://arxiv.org/abs/1710.03077)."""

import hashlib
from pathlib import Path

import torch
from torch import Tensor

from tutlib.data.datasets._images import extract_images, list_images
from tutlib.data.downloads import Source
from tutlib.data.image_files import read_all
from tutlib.data.remote_files import RemoteFile

CLASSES = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
# Each domain's directory and title.
DOMAINS = {
    "photo": ("photo", "PACS photos"),
    "painting": ("art_painting", "PACS paintings"),
    "cartoon": ("cartoon", "PACS cartoons"),
    "sketch": ("sketch", "PACS sketches"),
}
COMMIT = "d586a6cf3db84896fb6cc465c7bf51bdaf6d65d8"
URL = f"https://github.com/MachineLearning2020/Homework3-PACS/archive/{COMMIT}.tar.gz"
ARCHIVE_DIRECTORY = f"Homework3-PACS-{COMMIT}/PACS"
DIRECTORY = "PACS"
# The archive's bytes are not stable. This is the SHA-256 of its 9,991 images, in the order of their paths.
DIGEST = "5a0e7b0ca62dd9eb769491dd60e8741e4f9c044b3036994d4f0d4df128f2807a"
IMAGE_SIZE = 160
TEST_FRACTION = 0.4


def read_split(data_directory: Path, split: str, domain: str) -> tuple[Tensor, Tensor]:
    """Return the uint8 images (N, 3, 160, 160) and the labels (N,) of one domain's "train" or "test"."""
    domain_directory = data_directory / DIRECTORY / DOMAINS[domain][0]
    paths = []
    labels = []
    for label, class_name in enumerate(CLASSES):
        class_paths = list_images(domain_directory / class_name)
        # Sketches of one photo share the part of the name before "-", and must stay in one split.
        class_paths.sort(key=lambda path: hashlib.sha256(path.stem.partition("-")[0].encode()).digest())
        test_count = round(TEST_FRACTION * len(class_paths))
        test_subjects = {path.stem.partition("-")[0] for path in class_paths[:test_count]}
        for path in class_paths:
            if (path.stem.partition("-")[0] in test_subjects) == (split == "test"):
                paths.append(path)
                labels.append(label)
    return torch.stack(read_all(paths, IMAGE_SIZE)), torch.tensor(labels)


def _unpack_file(path: Path, output_directory: Path) -> None:
    extract_images(path, ARCHIVE_DIRECTORY, output_directory)
    digest = hashlib.sha256()
    for image_path in sorted(output_directory.glob("*/*/*"), key=Path.as_posix):
        digest.update(image_path.read_bytes())
    if digest.hexdigest() != DIGEST:
        raise ValueError(f"{path.name} does not contain the 9,991 images of PACS")


def _is_present(data_directory: Path) -> bool:
    for domain_directory, _ in DOMAINS.values():
        for class_name in CLASSES:
            if not list_images(data_directory / DIRECTORY / domain_directory / class_name):
                return False
    return True


SOURCE = Source(
    megabytes=175,
    remote_files=(RemoteFile(URL),),
    directory=DIRECTORY,
    unpack=_unpack_file,
    is_present=_is_present,
)
