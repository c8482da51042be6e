"""Recognizing the segmentation masks that some datasets store beside their images."""

import re
from collections.abc import Sequence
from pathlib import Path

from tutlib._utils.errors import TutlibError
from tutlib.data.decoding import open_image

MASK_WORD = r"(masks?|seg|segmentations?|gt|ground[ _-]?truths?|labels?|annotations?|trimaps?)"
MASK_DIRECTORY = re.compile(MASK_WORD, re.IGNORECASE)
MASK_AFFIX = re.compile(rf"^{MASK_WORD}[ _.-]+|[ _.-]*{MASK_WORD}([ _.-]?\d+)?$", re.IGNORECASE)
IMAGE_AFFIX = re.compile(r"^(image|img)[ _.-]+|[ _.-]*(image|img)$", re.IGNORECASE)
LAST_WORD = re.compile(r"[ _.-][^ _.-]*$")
MAX_MASK_COLORS = 8
LOSSLESS_SUFFIXES = {".png", ".gif", ".bmp", ".tif", ".tiff", ".pgm", ".pbm"}


def find_masks(paths: Sequence[Path], class_directory: Path) -> set[Path]:
    """Return the files of one class directory that are masks.

    A mask has its image's name, and either a word such as "mask" in its own name or directory, or only a few
    colors where the image has many. A directory such as masks/ beside the classes may hold nothing else.
    """
    if MASK_AFFIX.search(class_directory.name) and all(map(_has_few_colors, paths)):
        return set(paths)
    masks = set()
    images_by_stem: dict[str, list[Path]] = {}
    for path in paths:
        directories = path.parts[len(class_directory.parts) : -1]
        if MASK_AFFIX.search(path.stem) or any(map(MASK_DIRECTORY.fullmatch, directories)):
            masks.add(path)
        else:
            images_by_stem.setdefault(IMAGE_AFFIX.sub("", path.stem), []).append(path)
    masks = {path for path in masks if IMAGE_AFFIX.sub("", MASK_AFFIX.sub("", path.stem)) in images_by_stem}

    for path in paths:
        if path in masks or path.suffix.lower() not in LOSSLESS_SUFFIXES:
            continue
        namesakes = images_by_stem.get(path.stem, []) + images_by_stem.get(LAST_WORD.sub("", path.stem), [])
        namesakes = [other for other in namesakes if other != path]
        if namesakes and _has_few_colors(path) and not _has_few_colors(namesakes[0]):
            masks.add(path)
    return masks


def _has_few_colors(path: Path) -> bool:
    try:
        with open_image(path) as image:
            return image.getcolors(MAX_MASK_COLORS) is not None
    except TutlibError:
        return False  # The file is reported when it is decoded.
