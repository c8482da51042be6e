"""The size, speed and accuracy of two exported models, and the limits that a compressed one must meet."""

import time
from dataclasses import dataclass

import numpy as np
import onnxruntime

from tutlib.exported import open_session, run_session

MIN_SIZE_RATIO = 3.0
MIN_SPEEDUP = 2.0
MAX_ACCURACY_DROP = 0.02
TIMING_BATCH_SIZE = 4
TIMING_ROUND_COUNT = 7
MIN_TIMING_SECONDS = 0.15  # Ten ticks of the CPU clock of Windows.


@dataclass(frozen=True)
class Measurement:
    """The figures of one ONNX file."""

    megabytes: float
    images_per_second: float  # On one CPU thread.
    balanced_accuracy: float


def measure_speeds(contents: list[bytes]) -> list[float]:
    """Return the images per second of each ONNX file, on one thread.

    Other programs have little effect: this counts CPU time, alternates between the files, and keeps the
    fastest round of each.
    """
    sessions = [open_session(content, thread_count=1) for content in contents]
    speeds = [0.0] * len(sessions)
    for _ in range(TIMING_ROUND_COUNT):
        for index, session in enumerate(sessions):
            speeds[index] = max(speeds[index], _time_session(session))
    return speeds


def _time_session(session: onnxruntime.InferenceSession) -> float:
    image_shape = session.get_inputs()[0].shape[1:]
    images = np.full((TIMING_BATCH_SIZE, *image_shape), 128, dtype=np.uint8)
    image_count = 0
    seconds = 0.0
    start_time = time.thread_time()
    while seconds < MIN_TIMING_SECONDS:
        run_session(session, images)
        image_count += len(images)
        seconds = time.thread_time() - start_time
    return image_count / seconds


def list_failures(original: Measurement, compressed: Measurement) -> list[str]:
    """Return a description of each limit that `compressed` misses."""
    size_ratio = original.megabytes / compressed.megabytes
    speedup = compressed.images_per_second / original.images_per_second
    accuracy_drop = round(original.balanced_accuracy - compressed.balanced_accuracy, 9)
    failures = []
    if size_ratio < MIN_SIZE_RATIO:
        failures.append(f"it is {size_ratio:.2f} times smaller, and the minimum is {MIN_SIZE_RATIO:g}")
    if speedup < MIN_SPEEDUP:
        failures.append(f"it is {speedup:.2f} times as fast, and the minimum is {MIN_SPEEDUP:g}")
    if accuracy_drop > MAX_ACCURACY_DROP:
        failures.append(
            f"it loses {100 * accuracy_drop:.1f} points of balanced accuracy, and the maximum is "
            f"{100 * MAX_ACCURACY_DROP:g}"
        )
    return failures


def format_comparison(original: Measurement, compressed: Measurement) -> list[str]:
    """Return the lines of a table of both measurements."""
    lines = [f"{'':10}  {'ONNX file':>10}  {'images/s':>9}  {'balanced accuracy':>17}"]
    for name, measurement in (("original", original), ("compressed", compressed)):
        lines.append(
            f"{name:10}  {measurement.megabytes:7.2f} MB  {measurement.images_per_second:9.1f}  "
            f"{measurement.balanced_accuracy:17.1%}"
        )
    return lines
