"""Resizing, normalizing and augmenting whole batches, on the device of their tensor."""

import functools
import math
import numbers
from dataclasses import dataclass
from typing import SupportsFloat

import torch
import torch.nn.functional as F
from torch import Tensor

from tutlib._utils.errors import TutlibError

INTERPOLATIONS = ("bicubic", "bilinear")
STD_OFFSET = 5  # In gray levels. It keeps `standardize` from amplifying the noise of a uniform image.


def resize(images: Tensor, size: int, mode: str = "bicubic") -> Tensor:
    """Resize whole images to a square, with antialiasing if they shrink.

    Args:
        images: uint8 (N, C, H, W).
        size: The side of the output.
        mode: "bicubic" or "bilinear".

    Returns:
        uint8 (N, C, size, size).
    """
    if images.shape[2:] == (size, size):
        return images
    antialias = max(images.shape[2:]) > size
    images = images.contiguous(memory_format=torch.channels_last)
    if images.is_cpu:  # Only the CPU resizes uint8 directly, which is faster than float.
        return F.interpolate(images, size, mode=mode, antialias=antialias)
    resized = F.interpolate(images.float(), size, mode=mode, antialias=antialias)
    return resized.round().clamp(0, 255).byte()


def crop_center(images: Tensor) -> Tensor:
    """Return the central square of images (N, C, H, W)."""
    height, width = images.shape[2:]
    side = min(height, width)
    top = (height - side) // 2
    left = (width - side) // 2
    return images[:, :, top : top + side, left : left + side]


@functools.lru_cache(maxsize=64)
def _get_channel_levels(fractions: tuple[float, ...], device: torch.device) -> Tensor:
    """Return one value per channel as (1, C, 1, 1), rescaled from [0, 1] to [0, 255]."""
    with torch.inference_mode(False):
        return 255 * torch.tensor(fractions, device=device).view(1, -1, 1, 1)


@dataclass(frozen=True)
class Preprocess:
    """Turns uint8 images (N, C, H, W) into a network's input: resized, normalized, channels-last floats.

    Args:
        size: The side of the square output.
        mean: Each channel's mean, on a scale from 0 to 1. Grayscale images are repeated for each channel.
        std: Each channel's standard deviation, on the same scale.
        interpolation: "bicubic" or "bilinear".
        center_crop: Whether to keep only the central square. By default the whole image is resized.
    """

    size: int
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.25, 0.25, 0.25)
    interpolation: str = "bicubic"
    center_crop: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.size, numbers.Integral) or self.size < 1:
            raise TutlibError(f"size must be an integer >= 1, got {self.size!r}.")
        values = (*self.mean, *self.std)
        is_finite = all(isinstance(value, SupportsFloat) and math.isfinite(value) for value in values)
        if not is_finite or len(self.mean) != len(self.std) or min(self.std, default=0) <= 0:
            raise TutlibError(
                f"mean and std must hold one finite number per channel, with std > 0, got {self.mean} and {self.std}."
            )
        if self.interpolation not in INTERPOLATIONS:
            raise TutlibError(f"interpolation must be one of {INTERPOLATIONS}, got {self.interpolation!r}.")

    def __call__(self, images: Tensor) -> Tensor:
        if not isinstance(images, Tensor) or images.dtype != torch.uint8 or images.ndim != 4:
            raise TutlibError(
                f"images must be a uint8 tensor (N, C, H, W), got {type(images).__name__} with dtype "
                f"{getattr(images, 'dtype', None)} and shape {tuple(getattr(images, 'shape', ()))}."
            )
        if images.shape[1] not in (1, len(self.mean)):
            raise TutlibError(
                f"images must have shape (N, C, H, W) with C = 1 or {len(self.mean)}, got {tuple(images.shape)}. "
                "For (N, H, W, C) input use images.permute(0, 3, 1, 2), and for RGBA use images[:, :3]."
            )
        if self.center_crop:
            images = crop_center(images)
        pixels = resize(images, self.size, self.interpolation).expand(-1, len(self.mean), -1, -1)
        pixels = pixels.contiguous(memory_format=torch.channels_last).float()
        mean = _get_channel_levels(tuple(self.mean), images.device)
        std = _get_channel_levels(tuple(self.std), images.device)
        return pixels.sub_(mean).div_(std)


def standardize(images: Tensor) -> Tensor:
    """Give each channel of each image mean 0 and a standard deviation near 1.

    Args:
        images: (N, C, H, W), with values from 0 to 255.

    Returns:
        Channels-last floats (N, C, H, W): (pixels − mean) / (std + 5).
    """
    pixels = images.contiguous().float()
    centered = pixels - pixels.mean((2, 3), keepdim=True)
    std = centered.square().mean((2, 3), keepdim=True).sqrt()  # (N, C, 1, 1)
    standardized = centered / (std + STD_OFFSET)
    return standardized.contiguous(memory_format=torch.channels_last)


def _draw_shifted_indices(image_count: int, length: int, device: torch.device) -> Tensor:
    """Return the indices (image_count, length) along one axis, with a random offset per image."""
    max_offset = length // 8
    offsets = torch.randint(-max_offset, max_offset + 1, (image_count, 1), device=device)
    indices = torch.arange(length, device=device) + offsets
    return indices.clamp(0, length - 1)


def shift(images: Tensor) -> Tensor:
    """Translate each image by its own random offset of up to an eighth of its side, repeating the edge.

    Args:
        images: (N, C, H, W).

    Returns:
        Images of the same shape and dtype.
    """
    image_count, _, height, width = images.shape
    image_indices = torch.arange(image_count, device=images.device)[:, None, None]  # (N, 1, 1)
    rows = _draw_shifted_indices(image_count, height, images.device)[:, :, None]  # (N, H, 1)
    columns = _draw_shifted_indices(image_count, width, images.device)[:, None, :]  # (N, 1, W)
    shifted = images[image_indices, :, rows, columns]  # (N, H, W, C)
    return shifted.permute(0, 3, 1, 2)


def flip_and_shift(images: Tensor) -> Tensor:
    """Flip each image horizontally with probability 0.5, then `shift` it.

    Args:
        images: (N, C, H, W).

    Returns:
        Images of the same shape and dtype.
    """
    flip_mask = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
    flipped = torch.where(flip_mask, images.flip(3), images)
    return shift(flipped)


def warp(images: Tensor, magnitude: float = 0.15) -> Tensor:
    """Apply a small random affine transform to each image: rotation, shear, zoom and translation.

    Args:
        images: (N, C, H, W).
        magnitude: The largest difference between an entry of the affine matrix and of the identity.

    Returns:
        Floats (N, C, H, W).
    """
    noise = 2 * torch.rand(len(images), 2, 3, device=images.device) - 1
    matrices = torch.eye(2, 3, device=images.device) + magnitude * noise  # (N, 2, 3)
    grid = F.affine_grid(matrices, list(images.shape), align_corners=False)
    return F.grid_sample(images.float(), grid, padding_mode="reflection", align_corners=False)


def distort(images: Tensor) -> Tensor:
    """Augment strongly: overlay another image of the batch, mix the color channels at random, then `warp`.

    Args:
        images: (N, C, H, W).

    Returns:
        Floats (N, C, H, W) with no fixed range, to be passed to `standardize`.
    """
    image_count, channel_count = images.shape[:2]
    images = images.float()
    overlays = images.roll(1, 0).flip(2)
    opacities = 0.5 * torch.rand(image_count, 1, 1, 1, device=images.device)
    blended = images + opacities * overlays
    color_matrices = torch.randn(image_count, channel_count, channel_count, device=images.device)
    recolored = color_matrices @ blended.flatten(2)  # (N, C, H * W)
    return warp(recolored.view(images.shape))
