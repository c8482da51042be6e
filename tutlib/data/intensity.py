"""Mapping images of more than 8 bits to 8 bits, with one intensity range for a whole dataset."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

IntensityRange = tuple[float, float]  # The values that become black and white.

INTEGER_WHITE_LEVELS = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
FLOAT_WHITE_LEVELS = (1, *INTEGER_WHITE_LEVELS)
MIN_SPAN = 0.25  # Values that span less of their bit depth are stretched.
OUTLIER_FRACTION = 0.001  # Hot and dead pixels must not set the range.
NO_DATA_MAGNITUDE = 1e30  # Float images mark missing pixels with NaN, infinity or about -3.4e38.
MAX_SAMPLE_COUNT = 2**20
STRIP_HEIGHT = 256


def get_value_type(values: np.ndarray) -> str:
    """Return "float" or "integer". Each has its own range, since the two rarely share a unit."""
    return "float" if values.dtype.kind == "f" else "integer"


def measure_range(values: np.ndarray) -> IntensityRange:
    """Return the lowest and highest value of one image, without its outliers and missing pixels."""
    step = values.size // MAX_SAMPLE_COUNT + 1
    sample = values.ravel()[::step].astype(np.float64)
    sample = sample[np.abs(sample) < NO_DATA_MAGNITUDE]
    if sample.size == 0:
        return 0.0, 0.0
    low, high = np.quantile(sample, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION], method="nearest")
    if low == high:  # In a sparse image the outliers are the signal.
        low, high = sample.min(), sample.max()
    return float(low), float(high)


def choose_range(measured_ranges: Sequence[IntensityRange], value_type: str) -> IntensityRange:
    """Choose one range for images of one value type.

    Args:
        measured_ranges: The result of `measure_range` for each image.
        value_type: The result of `get_value_type`.

    Returns:
        The range of the smallest usual bit depth that holds the values, such as (0, 4095). If the values fit
        none, or span less than `MIN_SPAN` of it, their own range.
    """
    lows, highs = zip(*measured_ranges)
    # The most extreme hundredth of the images may be damaged, and must not darken the others.
    low = float(np.quantile(lows, 0.01, method="nearest"))
    high = float(np.quantile(highs, 0.99, method="nearest"))
    white_levels = FLOAT_WHITE_LEVELS if value_type == "float" else INTEGER_WHITE_LEVELS
    white = next((level for level in white_levels if high <= level), None)
    if white is not None and low >= 0 and (low == high or high - low >= MIN_SPAN * white):
        return 0.0, float(white)
    if low == high:
        return low - 1, high + 1
    return low, high


def parse_intensity_ranges(values: dict[str, Any]) -> dict[str, IntensityRange]:
    """Return the ranges that a saved model stores as JSON, or raise `ValueError` for an invalid one."""
    ranges = {}
    for value_type, (low, high) in values.items():
        if not -math.inf < low < high < math.inf:
            raise ValueError(f"intensity_ranges must be finite with low < high, got {low} and {high}.")
        ranges[value_type] = (float(low), float(high))
    return ranges


def scale_to_uint8(values: np.ndarray, intensity_range: IntensityRange) -> np.ndarray:
    """Map `intensity_range` linearly to 0 to 255. Values outside it are clipped, and NaN becomes 0."""
    low, high = intensity_range
    pixels = np.empty(values.shape, np.uint8)
    for top in range(0, len(values), STRIP_HEIGHT):  # A float64 copy of the whole image could be gigabytes.
        strip = values[top : top + STRIP_HEIGHT].astype(np.float64)
        strip = (strip - low) * (255 / (high - low))
        pixels[top : top + STRIP_HEIGHT] = np.nan_to_num(strip).clip(0, 255).round()
    return pixels
