"""MNIST-M: digits blended into patches of color photos (Ganin et al., https://arxiv.org/abs/1505.07818)."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from tutlib._utils.errors import TutlibError
from tutlib.data.datasets.mnist import CLASSES
from tutlib.data.image_files import read_all
from tutlib.data.image_set import ImageSet


def make_mnist_m(digits: ImageSet, photos: Sequence[Tensor], seed: int = 0) -> ImageSet:
    """Blend each digit into a random patch of a random photo, as |patch − digit| in each channel.

    As in the original dataset (https://arxiv.org/abs/1505.07818), every nonzero digit pixel counts as 255.

    Args:
        digits: The images (N, 3, H, W) and their labels.
        photos: The backgrounds, each uint8 (3, height, width) and at least as large as a digit.
        seed: Determines the photo and the patch of each digit.

    Returns:
        The blended images (N, 3, H, W), with the same labels.
    """
    height, width = digits.images.shape[2:]
    if len(photos) == 0:
        raise TutlibError("photos must contain at least 1 photo, got 0.")
    for index, photo in enumerate(photos):
        if photo.shape[1] < height or photo.shape[2] < width:
            raise TutlibError(
                f"photos[{index}] must have shape (3, >= {height}, >= {width}), got {tuple(photo.shape)}."
            )

    generator = torch.Generator().manual_seed(seed)
    photo_indices = torch.randint(len(photos), (len(digits),), generator=generator)
    patches = torch.empty(len(digits), 3, height, width, dtype=torch.uint8)
    for index, photo in enumerate(photos):
        digit_indices = (photo_indices == index).nonzero()[:, 0]
        windows = photo.unfold(1, height, 1).unfold(2, width, 1).movedim(0, 2)  # (top, left, 3, H, W)
        top = torch.randint(windows.shape[0], digit_indices.shape, generator=generator)
        left = torch.randint(windows.shape[1], digit_indices.shape, generator=generator)
        patches[digit_indices] = windows[top, left]
    blended = torch.where(digits.images > 0, 255 - patches, patches)
    return ImageSet(blended, digits.labels, digits.classes, digits.name.replace("MNIST", "MNIST-M"))


def read_mnist_m(directory: str | Path, split: str = "train") -> ImageSet:
    """Read the original MNIST-M.

    Args:
        directory: The `mnist_m/` directory, with `mnist_m_train/` and `mnist_m_train_labels.txt`.
        split: "train" or "test".

    Returns:
        The images, cropped from 32×32 to MNIST's (N, 3, 28, 28), in the order of the label file.
    """
    directory = Path(directory).expanduser()
    label_path = directory / f"mnist_m_{split}_labels.txt"
    paths, labels = _read_label_file(label_path, directory / f"mnist_m_{split}")
    images = read_all(paths)
    for path, image in zip(paths, images):
        if image.shape[1:] != (32, 32):
            raise TutlibError(f"{path} is {image.shape[2]}×{image.shape[1]}, but MNIST-M images are 32×32.")
    cropped = torch.stack(images)[:, :, 2:30, 2:30]
    return ImageSet(cropped, torch.tensor(labels), CLASSES, "MNIST-M (original)")


def _read_label_file(label_path: Path, image_directory: Path) -> tuple[list[Path], list[int]]:
    try:
        lines = label_path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise TutlibError(f"Cannot read {label_path} as UTF-8 text: {error}") from error
    paths = []
    labels = []
    for line_number, line in enumerate(lines, start=1):
        fields = line.strip().rsplit(maxsplit=1)
        if not fields:
            continue
        location = f"{label_path}, line {line_number}"
        if len(fields) != 2 or fields[1] not in CLASSES:
            raise TutlibError(f"{location}: expected a file name and a digit, got {line!r}.")
        path = image_directory / fields[0]
        if not path.is_file():
            raise TutlibError(f"{location}: the image {path} is missing.")
        paths.append(path)
        labels.append(int(fields[1]))
    if not paths:
        raise TutlibError(f"{label_path} lists no images.")
    return paths, labels
