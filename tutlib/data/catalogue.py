"""The registry of the course's datasets. Each one's source and reader are in `tutlib.data.datasets`."""

import csv
import functools
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from tutlib._utils.errors import TutlibError
from tutlib._utils.files import get_data_directory, get_resource_path
from tutlib.data.datasets import banking77, bsds500, cifar10, imagenette, mnist, pacs, samples
from tutlib.data.datasets.imagenette import IMAGENETTE
from tutlib.data.downloads import Source, install_dataset
from tutlib.data.image_set import ImageSet
from tutlib.data.text_set import TextSet


@dataclass(frozen=True)
class LabeledDataset:
    """A dataset's title, its class names, and the function that reads a split's images and labels."""

    title: str
    classes: tuple[str, ...]
    read_split: Callable[[Path, str], tuple[Tensor, Tensor]]
    source_name: str | None = None  # The key in `SOURCES`, if several datasets share one download.


# The datasets that are downloaded. All others ship with the project.
SOURCES = {
    "cifar10": cifar10.SOURCE,
    "mnist": mnist.SOURCE,
    "bsds500": bsds500.SOURCE,
    "imagenette": imagenette.SOURCE,
    "pacs": pacs.SOURCE,
    "banking77": banking77.SOURCE,
}
LABELED_DATASETS = {
    "cifar10": LabeledDataset("CIFAR-10", cifar10.CLASSES, cifar10.read_split),
    "mnist": LabeledDataset("MNIST", mnist.CLASSES, mnist.read_split),
    "imagenette": LabeledDataset("Imagenette", tuple(IMAGENETTE), imagenette.read_split),
    "fashion_sample": LabeledDataset(
        "Fashion-MNIST sample", samples.FASHION_CLASSES, samples.read_fashion_split
    ),
    "mnist_sample": LabeledDataset("MNIST sample", mnist.CLASSES, samples.read_mnist_split),
}
for domain, (_, title) in pacs.DOMAINS.items():
    LABELED_DATASETS[f"pacs_{domain}"] = LabeledDataset(
        title, pacs.CLASSES, functools.partial(pacs.read_split, domain=domain), source_name="pacs"
    )
PHOTO_READERS: dict[str, Callable[[Path], list[Tensor]]] = {
    "bsds500": bsds500.read_photos,
    "photos_sample": samples.read_photos,
}
TEXT_READERS: dict[str, Callable[[Path, str], TextSet]] = {"banking77": banking77.read_split}


def _get_source(name: str) -> Source | None:
    dataset = LABELED_DATASETS.get(name)
    if dataset is not None and dataset.source_name is not None:
        return SOURCES[dataset.source_name]
    return SOURCES.get(name)


def is_present(name: str) -> bool:
    """Whether the dataset `name` can be loaded without a download."""
    source = _get_source(name)
    return source is None or source.is_present(get_data_directory())


def download(name: str) -> None:
    """Download and verify the dataset `name`. If it is present, nothing is requested or written."""
    source = _get_source(name)
    if source is not None and not source.is_present(get_data_directory()):
        install_dataset(source, get_data_directory())


def load(name: str) -> tuple[ImageSet, ImageSet]:
    """Load a labeled dataset, and download it first if it is missing.

    Args:
        name: "cifar10", "mnist", "imagenette", "fashion_sample", "mnist_sample", or a domain of PACS:
            "pacs_photo", "pacs_painting", "pacs_cartoon" or "pacs_sketch".

    Returns:
        The training and test splits, with uint8 images (N, 3, H, W). Grayscale images get 3 equal channels.
    """
    if name not in LABELED_DATASETS:
        raise TutlibError(f"name must be one of {', '.join(LABELED_DATASETS)}, got {name!r}.")
    download(name)
    return _load_split(name, "train"), _load_split(name, "test")


def load_photos(name: str) -> list[Tensor]:
    """Load unlabeled photos, and download them first if they are missing.

    Args:
        name: "bsds500" or "photos_sample".

    Returns:
        The photos, each uint8 (3, H, W) at its own size.
    """
    if name not in PHOTO_READERS:
        raise TutlibError(f"name must be one of {', '.join(PHOTO_READERS)}, got {name!r}.")
    download(name)
    with _report_damage(name, title=name):
        return PHOTO_READERS[name](_get_root_directory(name))


def load_texts(name: str) -> tuple[TextSet, TextSet]:
    """Load a labeled text dataset, and download it first if it is missing.

    Args:
        name: "banking77".

    Returns:
        The training and test splits.
    """
    if name not in TEXT_READERS:
        raise TutlibError(f"name must be one of {', '.join(TEXT_READERS)}, got {name!r}.")
    download(name)
    read_split = TEXT_READERS[name]
    root_directory = _get_root_directory(name)
    with _report_damage(name, title=name):
        return read_split(root_directory, "train"), read_split(root_directory, "test")


def _get_root_directory(name: str) -> Path:
    return get_data_directory() if _get_source(name) else get_resource_path("data")


def _load_split(name: str, split: str) -> ImageSet:
    dataset = LABELED_DATASETS[name]
    with _report_damage(name, dataset.title):
        images, labels = dataset.read_split(_get_root_directory(name), split)
        return ImageSet(images.expand(-1, 3, -1, -1), labels, dataset.classes, dataset.title)


@contextmanager
def _report_damage(name: str, title: str) -> Iterator[None]:
    """Convert an error in reading the dataset `name` into a `TutlibError` that says how to restore it."""
    try:
        yield
    except (OSError, ValueError, csv.Error, zipfile.BadZipFile) as error:
        advice = "Reinstall tutlib."
        if _get_source(name):
            advice = "Remove its directory and run `tutlib data download`."
        raise TutlibError(f"{title} in {_get_root_directory(name)} is damaged: {error}. {advice}") from error
