"""A user's image files: decoded once to disk, labeled, and grouped by near duplicates."""

import collections
import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tutlib._utils.errors import TutlibError
from tutlib._utils.files import write_text
from tutlib.data.decoding import measure_intensity_ranges
from tutlib.data.disk import DiskRows, write_rows
from tutlib.data.duplicates import group_near_duplicates
from tutlib.data.image_files import read_each
from tutlib.data.intensity import IntensityRange
from tutlib.data.listing import Photo
from tutlib.data.splits import SPLITS, remove_cross_split_duplicates
from tutlib.progress import progress_bar


@dataclass(frozen=True)
class DecodedPhotos:
    """The readable images of a dataset. Each group of near duplicates is in one split."""

    images: DiskRows  # uint8 (N, 3, size, size)
    paths: list[Path]
    labels: Tensor  # (N,), with -1 for an image whose class has no training images
    groups: Tensor  # (N,), equal for near duplicates
    classes: list[str]
    splits: dict[str, Tensor]  # The image indices of "train", "validation" and "test".
    intensity_ranges: dict[str, IntensityRange]
    skipped: list[dict[str, str]]  # The "path" and the "reason" of each file that is in no split.
    cross_split_duplicates: list[list[str]]  # Groups that were in more than one of the user's splits.
    label_conflicts: list[list[str]]  # Groups that have more than one label.


def decode_photos(photos: Sequence[Photo], size: int, work_directory: Path) -> DecodedPhotos:
    """Decode image files with one intensity scale, and keep the splits that they came with.

    Args:
        photos: The result of `find_photos`.
        size: The side of the square that each whole image is resized to.
        work_directory: Receives the pixels. Those that an interrupted run left there are used again.

    Returns:
        The images (N, 3, size, size), with their labels and splits, and what was wrong with the files.
    """
    skipped = [describe_skip(photo, photo.skip_reason) for photo in photos if not photo.label]
    labeled = [photo for photo in photos if photo.label]
    index = _decode_images(labeled, size, work_directory)
    readable = []
    for photo, error in zip(labeled, index["errors"]):
        if error is None:
            readable.append(photo)
        else:
            skipped.append(describe_skip(photo, error))
    images = DiskRows(work_directory / "images.bin", (3, size, size), "uint8", torch.arange(len(readable)))

    classes = _list_classes(readable, skipped)
    class_indices: dict[str | None, int] = {name: label for label, name in enumerate(classes)}
    labels = torch.tensor([class_indices.get(photo.label, -1) for photo in readable])
    indices_by_split: dict[str, list[int]] = {name: [] for name in SPLITS}
    for image_index, photo in enumerate(readable):
        if photo.label in class_indices:
            indices_by_split[photo.split].append(image_index)
        else:
            skipped.append(describe_skip(photo, f"the class {photo.label!r} has no training images"))
    user_splits = {
        name: torch.tensor(indices, dtype=torch.long) for name, indices in indices_by_split.items()
    }

    class_sizes = collections.Counter(photo.label for photo in readable)
    groups = group_near_duplicates(images, torch.tensor([class_sizes[photo.label] for photo in readable]))
    splits = remove_cross_split_duplicates(user_splits, groups)
    _check_training_classes(labels[splits["train"]], classes)

    return DecodedPhotos(
        images=images,
        paths=[photo.path for photo in readable],
        labels=labels,
        groups=groups,
        classes=classes,
        splits=splits,
        intensity_ranges={name: (low, high) for name, (low, high) in index["intensity_ranges"].items()},
        skipped=skipped,
        cross_split_duplicates=list_mixed_groups(readable, groups, "split"),
        label_conflicts=list_mixed_groups(readable, groups, "label"),
    )


def describe_skip(photo: Photo, reason: str) -> dict[str, str]:
    return {"path": str(photo.path), "reason": reason}


def _decode_images(photos: Sequence[Photo], size: int, work_directory: Path) -> dict[str, Any]:
    """Write the readable images to images.bin. Return the intensity ranges, and each file's error or None."""
    index_path = work_directory / "images.json"
    if index_path.exists():
        return json.loads(index_path.read_bytes())
    required_bytes = len(photos) * 3 * size**2
    free_bytes = shutil.disk_usage(work_directory).free
    if required_bytes > free_bytes:
        raise TutlibError(
            f"The decoded images need {required_bytes / 1e6:,.0f} MB in {work_directory}, but only "
            f"{free_bytes / 1e6:,.0f} MB are free. Free some space, or choose another disk or a smaller size."
        )
    intensity_ranges = measure_intensity_ranges([photo.path for photo in photos if photo.split == "train"])
    errors: list[str | None] = []

    def iterate_images() -> Iterator[Tensor]:
        results = read_each([photo.path for photo in photos], size, intensity_ranges=intensity_ranges)
        for photo, result in zip(photos, progress_bar("reading", results, total=len(photos))):
            if isinstance(result, TutlibError):
                errors.append(str(result).removeprefix(f"{photo.path}: "))
            else:
                errors.append(None)
                yield result

    write_rows(work_directory / "images.bin", iterate_images())
    index = {"intensity_ranges": intensity_ranges, "errors": errors}
    write_text(index_path, json.dumps(index))
    return index


def _list_classes(photos: Sequence[Photo], skipped: Sequence[dict[str, str]]) -> list[str]:
    classes = sorted({str(photo.label) for photo in photos if photo.split == "train"})
    if len(classes) >= 2:
        return classes
    message = f"At least two classes need readable training images, got {classes}."
    if skipped:
        message += f" Skipped {len(skipped)}, such as {skipped[0]['path']}: {skipped[0]['reason']}."
    raise TutlibError(message)


def _check_training_classes(training_labels: Tensor, classes: Sequence[str]) -> None:
    for name, count in zip(classes, training_labels.bincount(minlength=len(classes))):
        if count == 0:
            raise TutlibError(
                f"Every training image of {name!r} is also in the validation or test split. Remove the copies."
            )


def list_mixed_groups(photos: Sequence[Photo], groups: Tensor, attribute: str) -> list[list[str]]:
    """Return the paths of each group of near duplicates whose members differ in `attribute`."""
    members = collections.defaultdict(list)
    for photo, group in zip(photos, groups.tolist()):
        members[group].append(photo)
    mixed_groups = []
    for group_photos in members.values():
        if len({getattr(photo, attribute) for photo in group_photos}) > 1:
            mixed_groups.append([str(photo.path) for photo in group_photos])
    return mixed_groups
