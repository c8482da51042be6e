"""CIFAR-10, from the Hugging Face hub or from torchvision's files, in the same order from either."""

import hashlib
import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from tutlib._utils.errors import TutlibError
from tutlib.data.downloads import Source
from tutlib.data.remote_files import HUB_URL, RemoteFile

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
SPLITS = ("train", "test")
BASE_URL = f"{HUB_URL}datasets/uoft-cs/cifar10/resolve/main/plain_text"
DIRECTORY = "cifar10"
TORCHVISION_DIRECTORY = "cifar-10-batches-py"
TORCHVISION_FILES = ("batches.meta", "test_batch", *(f"data_batch_{number}" for number in range(1, 6)))
# The SHA-256 of each split's pixels and labels, in canonical order.
DIGESTS = {
    "train": "dc2344154d05eeec6bedf01bd429fa73a290871540a4fcddcae9b2cd3f23bcc5",
    "test": "c362d8db419e877eaad2bbe7f2b9a78d2eefd4e7198946c413501afb41823e1d",
}
HASH_MULTIPLIER = 0x9E3779B97F4A7C15


def read_split(data_directory: Path, split: str) -> tuple[Tensor, Tensor]:
    """Return the uint8 images (N, 3, 32, 32) and the labels (N,) of the "train" or "test" split."""
    path = data_directory / DIRECTORY / f"{split}.npz"
    if path.exists():
        with np.load(path) as arrays:
            images = arrays["images"]
            labels = arrays["labels"]
    else:
        images, labels = _read_torchvision_split(data_directory, split)
    return torch.from_numpy(images), torch.from_numpy(labels)


def sort_canonically(images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort images (N, 3, 32, 32) and labels (N,) by a hash of the pixels, whatever the source's order."""
    words = np.ascontiguousarray(images).reshape(len(images), -1).view("<u8")  # (N, 384)
    multipliers = np.cumprod(np.full(words.shape[1], HASH_MULTIPLIER, dtype=np.uint64))
    hashes = words @ multipliers
    order = np.lexsort((labels, hashes))
    return np.ascontiguousarray(images[order]), labels[order].astype("<i8")


def compute_digest(images: np.ndarray, labels: np.ndarray) -> str:
    """Return the SHA-256 of the result of `sort_canonically`, in hexadecimal."""
    digest = hashlib.sha256(images.data)
    digest.update(labels.data)
    return digest.hexdigest()


def _read_torchvision_split(data_directory: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    from torchvision.datasets import CIFAR10  # It verifies the files before it unpickles them.

    try:
        dataset = CIFAR10(data_directory, train=split == "train")
    except RuntimeError as error:
        raise TutlibError(f"{TORCHVISION_DIRECTORY} does not match its checksums") from error
    return sort_canonically(dataset.data.transpose(0, 3, 1, 2), np.array(dataset.targets))


def _unpack_file(path: Path, output_directory: Path) -> None:
    import pyarrow.parquet  # Slow to import, and needed only here.

    split = path.name.partition("-")[0]
    table = pyarrow.parquet.read_table(path)
    files = [io.BytesIO(row["bytes"]) for row in table["img"].to_pylist()]
    pixels = np.stack([np.asarray(Image.open(file)) for file in files])  # (N, 32, 32, 3)
    images, labels = sort_canonically(pixels.transpose(0, 3, 1, 2), table["label"].to_numpy())
    if compute_digest(images, labels) != DIGESTS[split]:
        raise ValueError(f"{path.name} does not contain CIFAR-10's {split} images")
    np.savez(output_directory / f"{split}.npz", images=images, labels=labels)


def _is_present(data_directory: Path) -> bool:
    if all((data_directory / DIRECTORY / f"{split}.npz").is_file() for split in SPLITS):
        return True
    return all((data_directory / TORCHVISION_DIRECTORY / name).is_file() for name in TORCHVISION_FILES)


SOURCE = Source(
    megabytes=144,
    remote_files=tuple(RemoteFile(f"{BASE_URL}/{split}-00000-of-00001.parquet") for split in SPLITS),
    directory=DIRECTORY,
    unpack=_unpack_file,
    is_present=_is_present,
)
