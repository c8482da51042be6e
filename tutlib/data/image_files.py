"""Image files as tensors."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tutlib._utils.errors import TutlibError
from tutlib.data.decoding import decode_image, map_files
from tutlib.data.intensity import IntensityRange


def read_image(
    path: str | Path,
    size: int | None = None,
    *,
    center_crop: bool = False,
    intensity_ranges: Mapping[str, IntensityRange] | None = None,
    apply_color_profile: bool = True,
) -> Tensor:
    """Decode an image file to what a viewer shows: upright, in sRGB, with transparency on white.

    Args:
        path: The file. An animation gives its first frame.
        size: The side of a square that the whole image is resized to. `None` keeps the image's size.
        center_crop: Whether to resize only the central square.
        intensity_ranges: For an image of more than 8 bits, the result of `measure_intensity_ranges` on its
            dataset. Without it, the range is chosen from this image alone.
        apply_color_profile: Whether to convert an embedded ICC profile to sRGB.

    Returns:
        uint8 RGB (3, H, W).
    """
    pixels = decode_image(
        path,
        size,
        center_crop=center_crop,
        intensity_ranges=intensity_ranges,
        apply_color_profile=apply_color_profile,
    )
    return torch.from_numpy(pixels).permute(2, 0, 1)


def read_each(
    paths: Sequence[Path], size: int | None = None, **options: Any
) -> Iterator[Tensor | TutlibError]:
    """Yield each file's image or error, in order. `size` and `options` are those of `read_image`."""
    return map_files(functools.partial(read_image, size=size, **options), paths)


def read_all(paths: Sequence[Path], size: int | None = None, **options: Any) -> list[Tensor]:
    """Return every file's image, and raise the first error. `size` and `options` are those of `read_image`."""
    images = []
    for image in read_each(paths, size, **options):
        if isinstance(image, TutlibError):
            raise image
        images.append(image)
    return images
