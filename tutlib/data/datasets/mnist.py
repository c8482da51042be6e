"""MNIST, in the directory layout that torchvision uses."""

import gzip
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tutlib.data.downloads import Source
from tutlib.data.remote_files import RemoteFile

CLASSES = tuple("0123456789")
BASE_URL = "https://ossci-datasets.s3.amazonaws.com/mnist"
DIRECTORY = "MNIST/raw"
FILE_PREFIXES = {"train": "train", "test": "t10k"}
CHECKSUMS = {
    "train-images-idx3-ubyte": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}


def read_split(data_directory: Path, split: str) -> tuple[Tensor, Tensor]:
    """Return the uint8 images (N, 1, 28, 28) and the labels (N,) of the "train" or "test" split."""
    prefix = data_directory / DIRECTORY / FILE_PREFIXES[split]
    images = np.fromfile(f"{prefix}-images-idx3-ubyte", np.uint8, offset=16).reshape(-1, 1, 28, 28)
    labels = np.fromfile(f"{prefix}-labels-idx1-ubyte", np.uint8, offset=8)
    return torch.from_numpy(images), torch.from_numpy(labels).long()


def _unpack_file(path: Path, output_directory: Path) -> None:
    content = gzip.decompress(path.read_bytes())
    (output_directory / path.stem).write_bytes(content)


def _is_present(data_directory: Path) -> bool:
    return all((data_directory / DIRECTORY / name).is_file() for name in CHECKSUMS)


SOURCE = Source(
    megabytes=12,
    remote_files=tuple(RemoteFile(f"{BASE_URL}/{name}.gz", checksum) for name, checksum in CHECKSUMS.items()),
    directory=DIRECTORY,
    unpack=_unpack_file,
    is_present=_is_present,
)
