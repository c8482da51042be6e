"""From image files to predictions. A saved model and an exported one share this code, which needs no torch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tutlib._utils.errors import TutlibError
from tutlib.data.decoding import map_files
from tutlib.data.listing import list_image_files

# Maps uint8 RGB images (N, H, W, 3) to probabilities (N, classes), and to an outlier mask (N,) or None.
BatchClassifier = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | None]]


class _PredictionFields(NamedTuple):
    path: str
    label: str
    confidence: float


class Prediction(_PredictionFields):
    """The result for one file. It unpacks as `path, label, confidence`.

    Its attribute `outlier` tells whether the image is unlike all the training images, and is `None` if the
    classifier has no outlier detector.
    """

    outlier: bool | None = None

    def __new__(cls, path: str, label: str, confidence: float, outlier: bool | None = None) -> "Prediction":
        self = super().__new__(cls, path, label, confidence)
        self.outlier = outlier
        return self


def check_classes(classes: Any) -> None:
    """Raise `TutlibError` unless `classes` is a list of distinct strings."""
    if not isinstance(classes, list | tuple) or not all(isinstance(name, str) for name in classes):
        raise TutlibError(f"classes must be a list of strings, got {classes!r}.")
    if len(set(classes)) != len(classes):
        raise TutlibError(f"classes must be distinct, got {classes!r}.")


def predict_files(
    paths: str | Path | Iterable[str | Path],
    classes: Sequence[str],
    decode: Callable[[Path], np.ndarray],
    classify: BatchClassifier,
    batch_size: int,
) -> tuple[list[Prediction], list[str]]:
    """Classify image files in batches. Threads decode the next batch while `classify` runs.

    Args:
        paths: Image files, and directories of them.
        classes: The class names, in the order of the probabilities.
        decode: Maps a file to uint8 RGB (H, W, 3), or raises `TutlibError`.
        classify: See `BatchClassifier`.
        batch_size: The largest number of images that `classify` receives.

    Returns:
        A prediction for each readable file, and a message for each unreadable one.
    """
    if isinstance(paths, str | Path):
        paths = [paths]
    files = [file for path in paths for file in list_image_files(Path(path).expanduser())]
    problems = []

    def iterate_batches() -> Iterator[tuple[list[Path], np.ndarray]]:
        results = map_files(decode, files, prefetch_count=batch_size)
        if len(files) > batch_size:  # The answer for one image should not wait for tqdm's import.
            from tutlib.progress import progress_bar

            results = iter(progress_bar("predicting", results, total=len(files)))
        batch_files = []
        images = []
        for result, file in zip(results, files):
            if isinstance(result, TutlibError):
                problems.append(str(result))
                continue
            batch_files.append(file)
            images.append(result)
            if len(images) == batch_size:
                yield batch_files, np.stack(images)
                batch_files = []
                images = []
        if images:
            yield batch_files, np.stack(images)

    predictions = []
    for batch_files, images in iterate_batches():
        probabilities, outlier_mask = classify(images)
        for index, file in enumerate(batch_files):
            label = probabilities[index].argmax()
            confidence = float(probabilities[index, label])
            is_outlier = None if outlier_mask is None else bool(outlier_mask[index])
            predictions.append(Prediction(str(file), classes[label], confidence, is_outlier))
    return predictions, problems
