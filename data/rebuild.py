"""Rebuild the shipped samples: `python data/rebuild.py FASHION_MNIST_DIRECTORY`.

Needs `pip install mlxtend scikit-image` and Fashion-MNIST's four .gz files, which Debian packages as
dataset-fashion-mnist.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
import skimage.data
from mlxtend.data import mnist_data
from PIL import Image

OUTPUT_DIRECTORY = Path(__file__).parent
PHOTO_NAMES = ("astronaut", "chelsea", "coffee", "rocket")
Split = tuple[np.ndarray, np.ndarray]  # Images and labels.


def select_per_class(split: Split, start: int, stop: int) -> Split:
    """Return rows `start` to `stop` of each class in their original order, as uint8 (N, 28, 28) and (N,)."""
    images, labels = split
    class_indices = [np.flatnonzero(labels == label)[start:stop] for label in range(10)]
    indices = np.sort(np.concatenate(class_indices))
    return images[indices].reshape(-1, 28, 28).astype(np.uint8), labels[indices].astype(np.uint8)


def read_idx_file(path: Path, header_size: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_size)


def read_fashion_mnist(directory: Path, prefix: str) -> Split:
    images = read_idx_file(directory / f"{prefix}-images-idx3-ubyte.gz", header_size=16)
    labels = read_idx_file(directory / f"{prefix}-labels-idx1-ubyte.gz", header_size=8)
    return images.reshape(-1, 784), labels


def save_sample(name: str, train: Split, test: Split) -> None:
    np.savez_compressed(
        OUTPUT_DIRECTORY / name,
        train_images=train[0],
        train_labels=train[1],
        test_images=test[0],
        test_labels=test[1],
    )


def main(fashion_directory: Path) -> None:
    fashion_train = select_per_class(read_fashion_mnist(fashion_directory, "train"), 0, 450)
    fashion_test = select_per_class(read_fashion_mnist(fashion_directory, "t10k"), 0, 150)
    save_sample("fashion_sample", fashion_train, fashion_test)

    digits = mnist_data()
    save_sample("mnist_sample", select_per_class(digits, 0, 400), select_per_class(digits, 400, 500))

    photo_directory = OUTPUT_DIRECTORY / "photos"
    photo_directory.mkdir(exist_ok=True)
    for name in PHOTO_NAMES:
        pixels = getattr(skimage.data, name)()
        Image.fromarray(pixels).save(photo_directory / f"{name}.jpg", quality=92)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
