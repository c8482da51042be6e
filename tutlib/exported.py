"""Predicting with the ONNX file from `tutlib export`. This module must not import torch, which takes seconds."""

import hashlib
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

from tutlib._utils.errors import TutlibError
from tutlib.data.decoding import decode_image
from tutlib.data.intensity import IntensityRange, parse_intensity_ranges
from tutlib.prediction import Prediction, check_classes, predict_files

INPUT_NAME = "images"
OUTPUT_NAME = "probabilities"
OUTLIER_SCORE_NAME = "outlier_score"
CHECKSUM_KEY = "sha256"  # The metadata entry with the digest of all the bytes that precede that digest.
RESIZE_MODES = ("whole_image", "center_crop")
BATCH_PIXELS = 4 * 224**2
FATAL_SEVERITY = 4


@dataclass
class ExportedClassifier:
    """The result of `load_exported_classifier`. Its fields after `session` are the file's metadata."""

    session: onnxruntime.InferenceSession
    classes: list[str]
    size: int
    resize_mode: str
    intensity_ranges: dict[str, IntensityRange]
    apply_color_profile: bool
    outlier_threshold: float | None  # None if the file has no outlier detector.

    def predict(self, paths: str | Path | Iterable[str | Path]) -> tuple[list[Prediction], list[str]]:
        """Classify image files, and all the images under directories, as `Classifier.predict` does.

        Returns:
            A prediction for each readable file, and a message for each unreadable one.
        """
        batch_size = math.ceil(BATCH_PIXELS / self.size**2)
        return predict_files(paths, self.classes, self._decode_image, self._classify_images, batch_size)

    def _decode_image(self, path: Path) -> np.ndarray:
        return decode_image(
            path,
            self.size,
            center_crop=self.resize_mode == "center_crop",
            intensity_ranges=self.intensity_ranges,
            apply_color_profile=self.apply_color_profile,
        )

    def _classify_images(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        try:
            outputs = run_session(self.session, images)
        except Exception as error:  # ONNX Runtime's exceptions have no common base class.
            raise TutlibError(f"ONNX Runtime cannot run the model: {error}") from error
        probabilities = outputs[OUTPUT_NAME]
        if not np.isfinite(probabilities).all():
            raise TutlibError("The model's probabilities are not finite. Export it again.")
        if self.outlier_threshold is None:
            return probabilities, None
        return probabilities, outputs[OUTLIER_SCORE_NAME] > self.outlier_threshold


def load_exported_classifier(path: str | Path) -> ExportedClassifier:
    """Load the file from `tutlib export` into ONNX Runtime, on the CPU.

    Args:
        path: The ONNX file.

    Returns:
        A classifier whose `predict` gives the results of the model that was exported.

    Raises:
        TutlibError: If the file is unreadable, damaged, or not from `tutlib export`.
    """
    path = Path(path).expanduser()
    try:
        content = path.read_bytes()
    except OSError as error:
        raise TutlibError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        session = open_session(content)
    except Exception as error:  # ONNX Runtime's exceptions have no common base class.
        raise TutlibError(
            f"{path} is damaged, or is not an ONNX file. The model must be a directory from `tutlib finetune`, "
            f"or a file from `tutlib export`. Cause: {error}"
        ) from error
    try:
        metadata = session.get_modelmeta().custom_metadata_map
        if CHECKSUM_KEY in metadata:  # An older file has none.
            _check_checksum(content, json.loads(metadata[CHECKSUM_KEY]))
        classifier = ExportedClassifier(
            session,
            json.loads(metadata["classes"]),
            json.loads(metadata["size"]),
            json.loads(metadata["resize_mode"]),
            parse_intensity_ranges(json.loads(metadata["intensity_ranges"])),
            json.loads(metadata["apply_color_profile"]),
            json.loads(metadata.get("outlier_threshold", "null")),
        )
        _check_metadata(classifier)
    except KeyError as error:
        raise TutlibError(
            f"{path} is not from `tutlib export`: its metadata lacks the key {error}."
        ) from error
    except (TutlibError, ValueError, TypeError, AttributeError) as error:
        raise TutlibError(f"{path} is not a usable file from `tutlib export`: {error}") from error
    return classifier


def open_session(content: bytes, thread_count: int = 0) -> onnxruntime.InferenceSession:
    """Load an ONNX file's content on the CPU. A `thread_count` of 0 uses every core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = FATAL_SEVERITY  # Each error is also raised.
    # Idle threads must not slow PyTorch, or the threads that decode images.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        content, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )


def run_session(session: onnxruntime.InferenceSession, images: np.ndarray) -> dict[str, np.ndarray]:
    """Return the outputs by name, for uint8 `images` (N, size, size, 3)."""
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, {INPUT_NAME: images})))


def _check_checksum(content: bytes, expected_digest: str) -> None:
    digest_offset = content.rfind(expected_digest.encode())
    if hashlib.sha256(memoryview(content)[:digest_offset]).hexdigest() != expected_digest:
        raise ValueError(f"it was damaged or edited, and does not match its {CHECKSUM_KEY}. Export it again.")


def _check_metadata(classifier: ExportedClassifier) -> None:
    """Raise unless the metadata is valid, and agrees with the graph's input and output."""
    check_classes(classifier.classes)
    if classifier.resize_mode not in RESIZE_MODES:
        raise ValueError(f"resize_mode must be one of {RESIZE_MODES}, got {classifier.resize_mode!r}.")
    values = [*classifier.session.get_inputs(), *classifier.session.get_outputs()]
    row_shapes = {value.name: value.shape[1:] for value in values}
    expected_shapes = {
        INPUT_NAME: [classifier.size, classifier.size, 3],
        OUTPUT_NAME: [len(classifier.classes)],
    }
    if classifier.outlier_threshold is not None:
        expected_shapes[OUTLIER_SCORE_NAME] = []
    for name, expected_shape in expected_shapes.items():
        if row_shapes.get(name) != expected_shape:
            raise ValueError(
                f"{name!r} must have rows of shape {expected_shape}, got {row_shapes.get(name)}."
            )
