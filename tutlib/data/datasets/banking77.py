"""Banking77: a bank's customer questions in 77 classes (https://arxiv.org/abs/2003.04807), under CC BY 4.0."""

import csv
import json
import shutil
from pathlib import Path

import torch

from tutlib.data.downloads import Source
from tutlib.data.remote_files import RemoteFile
from tutlib.data.text_set import TextSet

TITLE = "Banking77"
COMMIT = "57ec275d8078af65b7731c2a98be812d844a6d6b"
BASE_URL = f"https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/{COMMIT}/banking_data"
DIRECTORY = "banking77"
CHECKSUMS = {
    "categories.json": "sha256:53261da888122daf2d120d925458631d9619e15d82e56052e7a42e535ce32b63",
    "train.csv": "sha256:b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b",
    "test.csv": "sha256:d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d",
}


def read_split(data_directory: Path, split: str) -> TextSet:
    """Return the questions of "train" or "test", without leading or trailing whitespace."""
    directory = data_directory / DIRECTORY
    classes = tuple(json.loads((directory / "categories.json").read_bytes()))
    # A quoted question can contain line breaks, which only the csv module may interpret.
    with (directory / f"{split}.csv").open(encoding="utf-8", newline="") as file:
        _header, *rows = csv.reader(file, strict=True)
    texts = []
    labels = []
    for text, category in rows:
        texts.append(text.strip())
        labels.append(classes.index(category))
    return TextSet(texts, torch.tensor(labels, dtype=torch.int64), classes, TITLE)


def _copy_file(path: Path, output_directory: Path) -> None:
    shutil.copyfile(path, output_directory / path.name)


def _is_present(data_directory: Path) -> bool:
    return all((data_directory / DIRECTORY / filename).is_file() for filename in CHECKSUMS)


SOURCE = Source(
    megabytes=1,
    remote_files=tuple(RemoteFile(f"{BASE_URL}/{name}", checksum) for name, checksum in CHECKSUMS.items()),
    directory=DIRECTORY,
    unpack=_copy_file,
    is_present=_is_present,
)
