"""Write four small, hard tasks for `own_photos.py`, each with up to 400 training and 200 test images.

    python benchmarks/hard_tasks.py PACS_DIRECTORY ELPV_DATA_DIRECTORY OUTPUT_DIRECTORY

ELPV_DATA_DIRECTORY is `elpv_dataset/data` of the package elpv-dataset (Buerhop-Lutz et al., CC BY-NC-SA 4.0).
"""

import random
import sys
from pathlib import Path

from PIL import Image
from torchvision.transforms.functional import to_pil_image

from tutlib.data import load

TRAIN_COUNT = 400
TEST_COUNT = 200
Sample = tuple[Image.Image, str]


def read_classes(*directories: Path) -> list[Sample]:
    paths = sorted(path for directory in directories for path in directory.glob("*/*"))
    return [(Image.open(path).convert("RGB"), path.parent.name) for path in paths]


def read_solar_cells(directory: Path) -> list[Sample]:
    """Return the cells that are certainly sound or certainly defective."""
    samples = []
    for line in (directory / "labels.csv").read_text(encoding="utf-8").splitlines():
        name, defect_probability, _ = line.split()
        label = {0.0: "sound", 1.0: "defective"}.get(float(defect_probability))
        if label:
            samples.append((Image.open(directory / name).convert("L"), label))
    return samples


def read_cifar_animals() -> list[Sample]:
    animals = load("cifar10")[0].only([2, 3, 4, 5, 7]).sample(TRAIN_COUNT + TEST_COUNT)
    return [
        (to_pil_image(image), animals.classes[label]) for image, label in zip(animals.images, animals.labels)
    ]


def write_task(samples: list[Sample], directory: Path) -> None:
    random.Random(1).shuffle(samples)
    for index, (image, label) in enumerate(samples[: TEST_COUNT + TRAIN_COUNT]):
        class_directory = directory / ("test" if index < TEST_COUNT else "train") / label
        class_directory.mkdir(parents=True, exist_ok=True)
        image.save(class_directory / f"{index}.png")


def main(pacs_directory: Path, elpv_directory: Path, output_directory: Path) -> None:
    tasks = {
        "sketches": read_classes(pacs_directory / "sketch"),
        "artwork": read_classes(pacs_directory / "cartoon", pacs_directory / "art_painting"),
        "solar_cells": read_solar_cells(elpv_directory),
        "cifar_animals": read_cifar_animals(),
    }
    for name, samples in tasks.items():
        write_task(samples, output_directory / name)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
