"""Imagenette: ten classes of ImageNet, at 160 pixels (https://github.com/fastai/imagenette)."""

from pathlib import Path

import torch
from torch import Tensor

from tutlib.data.datasets._images import extract_images, list_images
from tutlib.data.downloads import Source
from tutlib.data.image_files import read_all
from tutlib.data.remote_files import RemoteFile

# The classes in directory order, each with its index among ImageNet's 1,000.
IMAGENETTE = {
    "tench": 0,
    "English springer": 217,
    "cassette player": 482,
    "chain saw": 491,
    "church": 497,
    "French horn": 566,
    "garbage truck": 569,
    "gas pump": 571,
    "golf ball": 574,
    "parachute": 701,
}
URL = "https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-160.tgz"
CHECKSUM = "md5:e793b78cc4c9e9a4ccc0c1155377a412"
DIRECTORY = "imagenette2-160"
SPLIT_DIRECTORIES = {"train": "train", "test": "val"}
IMAGE_SIZE = 160


def read_split(data_directory: Path, split: str) -> tuple[Tensor, Tensor]:
    """Return the center-cropped uint8 images (N, 3, 160, 160) and the labels (N,) of "train" or "test"."""
    paths = []
    labels = []
    for label, class_directory in enumerate(_list_class_directories(data_directory, split)):
        for path in list_images(class_directory):
            paths.append(path)
            labels.append(label)
    images = read_all(paths, IMAGE_SIZE, center_crop=True)
    return torch.stack(images), torch.tensor(labels)


def _list_class_directories(data_directory: Path, split: str) -> list[Path]:
    return sorted((data_directory / DIRECTORY / SPLIT_DIRECTORIES[split]).glob("n0*"))


def _unpack_file(path: Path, output_directory: Path) -> None:
    extract_images(path, DIRECTORY, output_directory)


def _is_present(data_directory: Path) -> bool:
    class_counts = [len(_list_class_directories(data_directory, split)) for split in SPLIT_DIRECTORIES]
    return all(count == len(IMAGENETTE) for count in class_counts)


SOURCE = Source(
    megabytes=99,
    remote_files=(RemoteFile(URL, CHECKSUM),),
    directory=DIRECTORY,
    unpack=_unpack_file,
    is_present=_is_present,
)
