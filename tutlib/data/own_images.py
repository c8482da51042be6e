"""Loading a directory of one's own images as the `ImageSet`s that the lessons use."""

import collections
import os
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from tutlib._utils.errors import TutlibError
from tutlib.data.decoded_photos import DecodedPhotos, decode_photos
from tutlib.data.folders import find_photos
from tutlib.data.image_set import ImageSet
from tutlib.data.listing import Photo
from tutlib.data.splits import draw_validation_split

MAX_PIXEL_BYTES = 4_000_000_000
MAX_WARNING_COUNT = 20  # Of each kind. The others are counted.


def load_images(
    path: str | Path,
    labels: str | Path | None = None,
    size: int = 224,
    *,
    label_column: str | int | None = None,
    seed: int = 0,
) -> tuple[ImageSet, ImageSet]:
    """Load a directory of images into memory, as `finetune` reads it. A warning names the files that are left out.

    Args:
        path: The directory, with one subdirectory per class unless `labels` is given.
        labels: A table of file names and labels, such as a CSV file. See docs/labels.md.
        size: The side of the square that each whole image is resized to. The images may take up to 4 GB.
        label_column: The labels' column in that table, as its name or its number from 1. None infers it.
        seed: Determines the test split, if one is drawn.

    Returns:
        The training and test splits, with uint8 images (N, 3, size, size). The test split is the dataset's own,
        and then its validation images are training images. Otherwise it is the validation split, or else a
        stratified fifth of the images. Near duplicates are never in both splits.
    """
    if not isinstance(size, int) or size < 1:
        raise TutlibError(f"size must be an integer >= 1, got {size!r}.")
    photos = _merge_splits(find_photos(path, labels=labels, label_column=label_column))
    image_count = sum(1 for photo in photos if photo.label)
    byte_count = image_count * 3 * size**2
    if byte_count > MAX_PIXEL_BYTES:
        max_size = int((MAX_PIXEL_BYTES / (3 * image_count)) ** 0.5)
        raise TutlibError(
            f"{image_count:,} images at size={size} need {byte_count / 1e9:,.1f} GB of memory, and the limit is "
            f"{MAX_PIXEL_BYTES / 1e9:g} GB. Use size={max_size} or less, or `finetune`, which keeps them on disk."
        )

    name = os.path.basename(os.path.abspath(Path(path).expanduser()))
    # On disk until they are split, so that memory holds each image only once.
    with tempfile.TemporaryDirectory(prefix="tutlib-") as work_directory:
        decoded = decode_photos(photos, size, Path(work_directory))
        for message in _list_warnings(decoded):
            warnings.warn(message, stacklevel=2)
        train = decoded.splits["train"]
        test = decoded.splits["test"]
        if len(test) == 0:
            train, test = draw_validation_split(train, decoded.labels, decoded.groups, seed)
        classes = tuple(decoded.classes)
        train_set = ImageSet(decoded.images[train], decoded.labels[train], classes, name)
        test_set = ImageSet(decoded.images[test], decoded.labels[test], classes, name)
    return train_set, test_set


def _merge_splits(photos: Sequence[Photo]) -> list[Photo]:
    """Make the validation images training images if there is a test split, and test images otherwise."""
    classes = {photo.label for photo in photos if photo.label and photo.split == "train"}
    has_test_split = any(photo.label in classes and photo.split == "test" for photo in photos)
    split = "train" if has_test_split else "test"
    return [replace(photo, split=split) if photo.split == "validation" else photo for photo in photos]


def _list_warnings(decoded: DecodedPhotos) -> list[str]:
    """Describe the files that are in no split, and the near duplicates that have two labels."""
    skipped = list(decoded.skipped)
    used_indices = set(torch.cat(list(decoded.splits.values())).tolist())
    for index, label in enumerate(decoded.labels.tolist()):
        if label >= 0 and index not in used_indices:
            skipped.append({"path": str(decoded.paths[index]), "reason": "a near duplicate of a test image"})

    messages = []
    if skipped:
        # The rarest reasons first: an unlabeled directory must not hide one damaged file.
        reason_counts = collections.Counter(entry["reason"] for entry in skipped)
        skipped.sort(key=lambda entry: reason_counts[entry["reason"]])
        lines = [f"{entry['path']}: {entry['reason']}" for entry in skipped]
        messages.append(_format_list("Skipped files", lines))
    if decoded.label_conflicts:
        lines = [", ".join(paths) for paths in decoded.label_conflicts]
        messages.append(_format_list("Groups of near duplicates with different labels, all kept", lines))
    return messages


def _format_list(title: str, lines: list[str]) -> str:
    shown_lines = lines[:MAX_WARNING_COUNT]
    if len(lines) > MAX_WARNING_COUNT:
        shown_lines.append(f"and {len(lines) - MAX_WARNING_COUNT:,} more")
    return "\n  ".join([f"{title} ({len(lines):,}):", *shown_lines])
