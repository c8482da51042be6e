"""Decoding image files to what a viewer shows: upright, in sRGB, with transparency on white.

This module must not import torch: `predict` uses it with an exported file.
"""

import collections
import functools
import importlib
import io
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps
from PIL.TiffImagePlugin import (
    BITSPERSAMPLE,
    EXTRASAMPLES,
    PHOTOMETRIC_INTERPRETATION,
    PLANAR_CONFIGURATION,
    SAMPLEFORMAT,
)
from pillow_heif import register_heif_opener

from tutlib._utils.errors import TutlibError
from tutlib.data.intensity import (
    IntensityRange,
    choose_range,
    get_value_type,
    measure_range,
    scale_to_uint8,
)

T = TypeVar("T")

MAX_PIXELS = 250_000_000
MAX_CONCURRENT_PIXELS = 64_000_000  # Over all threads. A larger image is decoded alone.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "HEIF", "AVIF", "PPM")
PLUGIN_NAMES = ("Jpeg", "Png", "WebP", "Tiff", "Gif", "Bmp", "Avif", "Ppm")
THREAD_COUNT = min(8, os.cpu_count() or 1)
EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
WIDE_COLOR_RAW_MODE = re.compile(r"(RGB[AX]?;16)([BLN])")


class _PixelBudget:
    """Blocks a thread until the images that the other threads are decoding leave room for its own."""

    def __init__(self) -> None:
        self.reserved = 0
        self.condition = threading.Condition()

    @contextmanager
    def reserve(self, pixel_count: int) -> Iterator[None]:
        pixel_count = min(pixel_count, MAX_CONCURRENT_PIXELS)
        with self.condition:
            self.condition.wait_for(lambda: self.reserved + pixel_count <= MAX_CONCURRENT_PIXELS)
            self.reserved += pixel_count
        try:
            yield
        finally:
            with self.condition:
                self.reserved -= pixel_count
                self.condition.notify_all()


_PIXEL_BUDGET = _PixelBudget()


def decode_image(
    path: str | Path,
    size: int | None = None,
    *,
    center_crop: bool = False,
    intensity_ranges: Mapping[str, IntensityRange] | None = None,
    apply_color_profile: bool = True,
) -> np.ndarray:
    """Decode an image file to uint8 RGB (H, W, 3). `tutlib.data.read_image` documents the arguments."""
    with open_image(path, size) as source:
        image = _decode_to_8_bits(source, intensity_ranges or {})
        profile = source.info.get("icc_profile")
        transpose = _get_exif_transpose(source)
        if size and center_crop:
            image = ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)
        elif size:
            image = image.resize((size, size), Image.Resampling.BICUBIC)
        if transpose is not None:
            image = image.transpose(transpose)
        if apply_color_profile and isinstance(profile, bytes):
            transform = _build_color_transform(profile, image.mode)
            if transform is not None:
                image = transform.apply(image)
        return np.array(image.convert("RGB"))


@contextmanager
def open_image(path: str | Path, size: int | None = None) -> Iterator[Image.Image]:
    """Open a file within the pixel limits, and turn every decoder error of the block into a `TutlibError`.

    With `size`, a JPEG is decoded no larger than is needed for that side.
    """
    formats = _configure_pillow()
    try:
        if os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path):
            raise Image.UnidentifiedImageError  # Opening a FIFO would block.
        with Image.open(path, formats=formats) as image:
            pixel_count = image.width * image.height
            if pixel_count > MAX_PIXELS:
                raise Image.DecompressionBombError
            if size:
                image.draft("RGB", (size, size))
            if not image.info.get("progressive"):  # A progressive JPEG is buffered at full size.
                pixel_count = image.width * image.height
            with _PIXEL_BUDGET.reserve(pixel_count):
                yield image
                image.close()  # Frees the pixels before another thread takes their budget.
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise TutlibError(f"{path}: larger than the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except Image.UnidentifiedImageError:
        raise TutlibError(f"{path}: not an image in a known format") from None
    except Exception as error:  # Decoders raise many exception types on a damaged file.
        raise TutlibError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


@functools.cache
def _configure_pillow() -> list[str]:
    """Prepare Pillow on the first read, not on import, and return the formats that it can open."""
    register_heif_opener()
    for plugin_name in PLUGIN_NAMES:  # Image.init() would import forty more.
        with suppress(ImportError):  # AVIF is new in Pillow 11.2.
            importlib.import_module(f"PIL.{plugin_name}ImagePlugin")
    if Image.MAX_IMAGE_PIXELS is not None:  # Its default warns from 89 megapixels, below what phones take.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    return [name for name in FORMATS if name in Image.OPEN]


def _decode_to_8_bits(image: Image.Image, intensity_ranges: Mapping[str, IntensityRange]) -> Image.Image:
    """Return the pixels in mode L, RGB or CMYK, with transparency on white."""
    values = _decode_wide_values(image)
    if values is not None:
        value_type = get_value_type(values)
        intensity_range = intensity_ranges.get(value_type) or choose_range(
            [measure_range(values)], value_type
        )
        pixels = scale_to_uint8(values, intensity_range)
        if "transparency" in image.info:
            is_transparent = np.atleast_3d(values == image.info["transparency"]).all(axis=2)
            pixels[is_transparent] = 255
        if image.mode == "RGBA":
            pixels = np.dstack([pixels, np.asarray(image.getchannel("A"))])
        image = Image.fromarray(pixels)
    if image.has_transparency_data:
        foreground = image if image.mode == "RGBA" else image.convert("RGBA")
        background = Image.new("RGB", image.size, "white")
        background.paste(foreground, mask=foreground)
        return background
    image.load()
    if image.mode in ("L", "RGB", "CMYK"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def _decode_wide_values(image: Any) -> np.ndarray | None:
    """Return the values (H, W) or (H, W, 3) of an image of more than 8 bits, and None for any other."""
    tiff_tags = getattr(image, "tag_v2", {})
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image)
        if tiff_tags.get(BITSPERSAMPLE) == (32,) and tiff_tags.get(SAMPLEFORMAT, (1,)) == (1,):
            values = values.view(np.uint32)  # Pillow reads unsigned 32-bit values as signed.
        if tiff_tags.get(PHOTOMETRIC_INTERPRETATION) == 0 and values.dtype.kind == "u":
            values = ~values  # Zero is white, which Pillow applies only up to 8 bits.
        return values
    is_unsupported = tiff_tags.get(PLANAR_CONFIGURATION) == 2 or tiff_tags.get(EXTRASAMPLES) == (1,)
    if is_unsupported and max(tiff_tags.get(BITSPERSAMPLE, (8,))) > 8:
        raise ValueError("16-bit color in separate planes or with premultiplied alpha is not supported")
    tiles = list(getattr(image, "tile", ()))
    if not tiles or not WIDE_COLOR_RAW_MODE.search(str(tiles[0].args)):
        return None
    # Pillow keeps only the high byte of 16-bit color. Decoding in the other byte order gives the low byte.
    with closing(Image.open(image.filename, formats=[image.format])) as swapped:
        swapped.tile = [tile._replace(args=_swap_byte_order(tile.args)) for tile in tiles]
        swapped.load()
        value_bytes = np.empty((swapped.height, swapped.width, 3, 2), np.uint8)
        for channel in range(3):  # One channel at a time, to limit the size of the copies.
            value_bytes[:, :, channel, 0] = np.asarray(swapped.getchannel(channel))
    for channel in range(3):
        value_bytes[:, :, channel, 1] = np.asarray(image.getchannel(channel))
    return value_bytes.view("<u2")[:, :, :, 0]


def _swap_byte_order(decoder_args: Any) -> Any:
    if isinstance(decoder_args, tuple):
        return _swap_byte_order(decoder_args[0]), *decoder_args[1:]
    # N is the native order, which is little-endian on every platform that PyTorch has wheels for.
    return decoder_args[:-1] + ("L" if decoder_args.endswith("B") else "B")


def _get_exif_transpose(image: Image.Image) -> Image.Transpose | None:
    """Read only the orientation: `ImageOps.exif_transpose` rewrites all tags, and fails on a mistyped one."""
    try:
        return EXIF_TRANSPOSES.get(int(image.getexif().get(ExifTags.Base.Orientation, 1)))
    except Exception:  # The EXIF parser raises many exception types. Viewers ignore damaged metadata too.
        return None


@functools.lru_cache(maxsize=16)
def _build_color_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the conversion to sRGB, or None if `profile` is damaged or describes another color space."""
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None


def map_files(
    function: Callable[[Path], T], paths: Sequence[Path], prefetch_count: int = 0
) -> Iterator[T | TutlibError]:
    """Yield `function(path)`, or the `TutlibError` that it raised, in order.

    Threads work a few files ahead of the caller, and `prefetch_count` more.
    """

    def call_function(path: Path) -> T | TutlibError:
        try:
            return function(path)
        except TutlibError as error:
            return TutlibError(str(error))  # Without the traceback, which would keep the pixels in memory.

    _configure_pillow()
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        pending: collections.deque[Future[T | TutlibError]] = collections.deque()
        for path in paths:
            pending.append(pool.submit(call_function, path))
            if len(pending) > 2 * THREAD_COUNT + prefetch_count:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()


def measure_intensity_ranges(paths: Sequence[Path]) -> dict[str, IntensityRange]:
    """Return one range for the integer images of more than 8 bits among `paths`, and one for the float images.

    Of an 8-bit image only the header is read. Unreadable files are ignored.
    """

    def measure_file(path: Path) -> tuple[str, IntensityRange] | None:
        with open_image(path, size=1) as image:
            values = _decode_wide_values(image)
            if values is None:
                return None
            return get_value_type(values), measure_range(values)

    measured_ranges = collections.defaultdict(list)
    for result in map_files(measure_file, paths):
        if isinstance(result, tuple):
            value_type, measured_range = result
            measured_ranges[value_type].append(measured_range)
    return {value_type: choose_range(ranges, value_type) for value_type, ranges in measured_ranges.items()}
