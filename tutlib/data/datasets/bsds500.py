"""The training photos of BSDS500, which are the backgrounds of MNIST-M."""

import hashlib
from pathlib import Path

from torch import Tensor

from tutlib.data.datasets._images import extract_images, list_images
from tutlib.data.downloads import Source
from tutlib.data.image_files import read_all
from tutlib.data.remote_files import RemoteFile

URL = "https://www2.eecs.berkeley.edu/Research/Projects/CS/vision/grouping/BSR/BSR_bsds500.tgz"
MIRROR_COMMIT = "a04b7c6c3a9f0ace74bf205c72a43d32e1c72722"
MIRROR_URL = f"https://github.com/BIDS/BSDS500/archive/{MIRROR_COMMIT}.tar.gz"
ARCHIVE_DIRECTORY = "BSDS500/data/images/train"  # The two archives differ in its parent directory.
DIRECTORY = f"BSR/{ARCHIVE_DIRECTORY}"
PHOTO_COUNT = 200
# The archives have no published checksum. This is the SHA-256 of their training photos, in name order.
DIGEST = "b626d29a9653bf7a573863ad2470032b8d6e01a04a88d1c1e4b599055eb60e71"


def read_photos(data_directory: Path) -> list[Tensor]:
    """Return the photos in name order, each uint8 (3, H, W)."""
    return read_all(list_images(data_directory / DIRECTORY))


def _unpack_file(path: Path, output_directory: Path) -> None:
    extract_images(path, ARCHIVE_DIRECTORY, output_directory)
    content = b"".join(photo_path.read_bytes() for photo_path in list_images(output_directory))
    if hashlib.sha256(content).hexdigest() != DIGEST:
        raise ValueError(f"{path.name} does not contain BSDS500's {PHOTO_COUNT} training photos")


def _is_present(data_directory: Path) -> bool:
    return len(list_images(data_directory / DIRECTORY)) == PHOTO_COUNT


SOURCE = Source(
    megabytes=71,
    remote_files=(RemoteFile(URL, mirror_urls=(MIRROR_URL,)),),
    directory=DIRECTORY,
    unpack=_unpack_file,
    is_present=_is_present,
)
