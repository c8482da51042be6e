"""The steps of `compress`: choose a cheaper classifier, measure it on held-out images, and save or refuse it."""

import json
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tutlib._utils.errors import TutlibError
from tutlib._utils.files import write_text
from tutlib._utils.recovery import write_or_recover
from tutlib.classifier import Classifier, load_classifier
from tutlib.data.disk import DiskRows, write_rows
from tutlib.data.duplicates import THUMBNAIL_SIZE
from tutlib.data.folders import find_photos
from tutlib.data.image_set import draw_stratified_order
from tutlib.data.names import get_label_key
from tutlib.exported import OUTPUT_NAME, open_session, run_session
from tutlib.features import extract_features
from tutlib.finetune.compression_candidates import (
    MIN_ESTIMATED_SPEEDUP,
    Candidate,
    build_candidates,
    get_feature_weights,
)
from tutlib.finetune.compression_measurement import (
    MIN_SIZE_RATIO,
    MIN_SPEEDUP,
    Measurement,
    format_comparison,
    list_failures,
    measure_speeds,
)
from tutlib.finetune.config import AUTOMATIC_BACKBONE, FinetuneConfig
from tutlib.finetune.dataset import Dataset, load_dataset
from tutlib.finetune.export import convert_to_onnx, update_references
from tutlib.finetune.head import HeadFit, cross_validate_head
from tutlib.finetune.workspace import METRICS_NAME, check_output_directory
from tutlib.metrics import balanced_accuracy
from tutlib.models.modification import set_head
from tutlib.outliers import fit_outlier_detector, limit_references
from tutlib.progress import progress_bar

# These bound the running time. Each is divided equally among the classes.
MAX_SELECTION_COUNT = 1000
MAX_FITTING_COUNT = 6000
MAX_HELD_OUT_COUNT = 3000
MIN_COUNT_PER_CLASS = 10
# Far stricter than the limit on held-out images, because a candidate that fails there gets no successor.
MAX_SELECTION_DROP = 0.005
MAX_LOSS_INCREASE = 0.03
BATCH_SIZE = 4
CALIBRATION_COUNT = 48
MIN_REFERENCE_COUNT = 50  # With fewer, an outlier detector misses many outliers.
# An image this close to one of the outlier detector's references was a training image. Of a large training set,
# only a fraction are references.
MAX_TRAINING_IMAGE_DISTANCE = 0.02
MIN_TRAINING_IMAGE_FRACTION = 0.02


@dataclass(frozen=True)
class _Images:
    """Labeled image files. Each classifier decodes them itself, as its `predict` would."""

    paths: list[Path]
    labels: Tensor  # (N,), indices into the classifier's classes
    groups: Tensor  # (N,), equal for near duplicates

    def decode(self, classifier: Classifier, path: Path) -> DiskRows:
        """Write the uint8 images to `path`, and return them."""

        def iterate_images() -> Iterator[Tensor]:
            for image in classifier.read_images(self.paths):
                if isinstance(image, TutlibError):
                    raise image
                yield image

        write_rows(path, iterate_images())
        size = classifier.input_size
        channel_count = path.stat().st_size // (len(self.paths) * size**2)
        return DiskRows(path, (channel_count, size, size), "uint8", torch.arange(len(self.paths)))


@dataclass(frozen=True)
class _Trial:
    """A candidate's leave-one-out scores on the selection images."""

    candidate: Candidate
    balanced_accuracy: float
    loss: float


def compress_classifier(
    model_directory: str | Path,
    data_directory: str | Path,
    out: str | Path,
    *,
    labels: str | Path | None = None,
    label_column: str | None = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    log: Callable[[str], None] = print,
) -> dict[str, Any]:
    """Write a classifier whose ONNX file has a third of the size and twice the speed, within 2 points.

    Args:
        model_directory: The saved classifier. It is not changed.
        data_directory: Labeled images of all its classes, in a layout that `finetune` accepts.
        out: The directory for the compressed classifier and metrics.json.
        labels: A table of file names and labels, instead of class directories.
        label_column: The name or number of the table's label column, if several could be it.
        seed: The seed of the held-out split and of the subsets of a large dataset.
        device: "auto", "cpu", "cuda" or "mps". The ONNX files are always measured on the CPU.
        overwrite: Whether to replace a result in `out`.
        log: Receives each line of progress.

    Returns:
        The content of metrics.json.

    Raises:
        TutlibError: If the result misses a limit. The message has the figures, and nothing is written.
    """
    model_directory = Path(model_directory).expanduser()
    data_directory = Path(data_directory).expanduser()
    output_directory = Path(out).expanduser()
    config = FinetuneConfig(
        data_directory, output_directory, AUTOMATIC_BACKBONE, None, None, seed, device, overwrite
    )
    if os.path.realpath(output_directory) == os.path.realpath(model_directory):
        raise TutlibError(f"The output directory must differ from the model directory, {model_directory}.")
    check_output_directory(config)
    original = load_classifier(model_directory, device)
    photos = find_photos(data_directory, config.get_excluded_directory(), labels, label_column)
    with tempfile.TemporaryDirectory() as work_directory:
        dataset = load_dataset(photos, THUMBNAIL_SIZE, seed, Path(work_directory))
        if dataset.skipped:
            example = dataset.skipped[0]
            log(f"Skipped {len(dataset.skipped)} file(s), such as {example['path']}: {example['reason']}")
        compressed, metrics = _compress(original, dataset, seed, Path(work_directory, "decoded.bin"), log)

    def write_files(directory: Path) -> None:
        if directory == output_directory:
            check_output_directory(config)  # Files may have appeared during the run.
        compressed.save(directory)
        write_text(directory / METRICS_NAME, json.dumps(metrics, indent=1, ensure_ascii=False))

    write_or_recover(output_directory, write_files)
    log(f"Wrote the compressed model and {METRICS_NAME} to {output_directory}.")
    return metrics


def _compress(
    original: Classifier, dataset: Dataset, seed: int, scratch_path: Path, log: Callable[[str], None]
) -> tuple[Classifier, dict[str, Any]]:
    """Return the compressed classifier and its metrics, or raise `TutlibError` if it misses a limit."""
    labels = _map_labels(dataset, original.classes)
    split = "test" if len(dataset.splits["test"]) else "validation"
    training_indices = dataset.splits["train"]
    if split == "test":
        training_indices = torch.cat([training_indices, dataset.splits["validation"]])
    selection = _sample_images(dataset, labels, training_indices, MAX_SELECTION_COUNT, seed)
    fitting = _sample_images(dataset, labels, training_indices, MAX_FITTING_COUNT, seed)
    held_out = _sample_images(dataset, labels, dataset.splits[split], MAX_HELD_OUT_COUNT, seed)

    # 1. Rank the candidates, without the held-out images.
    calibration_indices = draw_stratified_order(selection.labels, seed)[:CALIBRATION_COUNT]
    candidates = build_candidates(original, selection.decode(original, scratch_path)[calibration_indices])
    if not candidates:
        raise TutlibError(
            f"No model was written: no candidate is {MIN_ESTIMATED_SPEEDUP} times cheaper to compute. This model "
            f"is smaller than the student, and its input cannot shrink enough from {original.input_size} pixels."
        )
    # The original's own predictions are no reference, since it was probably trained on these images.
    reference, _ = _cross_validate(original, selection, scratch_path)
    trials = _rank_candidates(candidates, reference, selection, scratch_path, log)

    # 2. Take the first one whose file is small and fast enough.
    original_content = convert_to_onnx(original)
    for trial in trials:
        compressed = trial.candidate.classifier
        if len(fitting.paths) > len(selection.paths):
            _refit_classifier(compressed, fitting, scratch_path)
        content = _convert_within_size(compressed, len(original_content) / MIN_SIZE_RATIO)
        original_speed, speed = measure_speeds([original_content, content])
        speedup = speed / original_speed
        size_ratio = len(original_content) / len(content)
        if speedup >= MIN_SPEEDUP and size_ratio >= MIN_SIZE_RATIO:
            break
        log(f"Rejected {trial.candidate.name}: {size_ratio:.2f} times smaller, {speedup:.2f} times as fast")

    # 3. Score that one alone. Trying another after a failure would let the held-out images choose.
    note = f"Scored on {len(held_out.paths)} {split} images, which neither trained nor selected the new head."
    original_images = held_out.decode(original, scratch_path)
    held_out_features = None
    if split == "validation" and dataset.has_drawn_validation:
        held_out_features = extract_features(original.model, original_images, original.prepare)
    if held_out_features is not None and _was_trained_on(original, held_out_features):
        note += " The original was trained on them, so it was scored with its head fitted again without them."
        if len(fitting.paths) > len(selection.paths):
            reference, _ = _cross_validate(original, fitting, scratch_path)
        original_accuracy = balanced_accuracy(reference.head(held_out_features), held_out.labels)
    else:
        original_accuracy = _score_file(original_content, original_images, held_out.labels)
    accuracy = _score_file(content, held_out.decode(compressed, scratch_path), held_out.labels)
    before = Measurement(len(original_content) / 1e6, original_speed, original_accuracy)
    after = Measurement(len(content) / 1e6, speed, accuracy)
    summary = [f"Selected {trial.candidate.name}.", *format_comparison(before, after), note]
    failures = list_failures(before, after)
    if failures:
        raise TutlibError("\n".join([f"No model was written: {'; '.join(failures)}.", *summary]))
    for line in summary:
        log(line)
    return compressed, {
        "method": trial.candidate.name,
        "original": asdict(before),
        "compressed": asdict(after),
        "size_ratio": size_ratio,
        "speedup": speedup,
        "estimated_speedup": trial.candidate.estimated_speedup,
        "balanced_accuracy_drop": original_accuracy - accuracy,
        "split": split,
        "held_out_count": len(held_out.paths),
        "selection_count": len(selection.paths),
        "training_count": len(fitting.paths),
        "note": note,
        "candidates": [_describe_trial(trial) for trial in trials],
        "skipped": dataset.skipped,
        "seed": seed,
    }


def _map_labels(dataset: Dataset, classes: list[str]) -> Tensor:
    """Return the labels (N,) of `dataset` as indices into `classes`."""
    model_keys = [get_label_key(name) for name in classes]
    dataset_keys = [get_label_key(name) for name in dataset.classes]
    if sorted(model_keys) != sorted(dataset_keys):
        missing = [name for name, key in zip(classes, model_keys) if key not in dataset_keys]
        unknown = [name for name, key in zip(dataset.classes, dataset_keys) if key not in model_keys]
        raise TutlibError(
            "The training images must have exactly the classes of the model. "
            f"Without images: {missing}. Not in the model: {unknown}."
        )
    class_indices = torch.tensor([model_keys.index(key) for key in dataset_keys])
    return class_indices[dataset.labels]


def _sample_images(dataset: Dataset, labels: Tensor, indices: Tensor, max_count: int, seed: int) -> _Images:
    """Return the images at `indices`, or about `max_count` of them. A rare class keeps all its images."""
    if len(indices) > max_count:
        count_per_class = max(MIN_COUNT_PER_CLASS, max_count // len(dataset.classes))
        indices = indices[torch.randperm(len(indices), generator=torch.Generator().manual_seed(seed))]
        class_indices = [indices[labels[indices] == label] for label in range(len(dataset.classes))]
        indices = torch.cat([members[:count_per_class] for members in class_indices])
    paths = [dataset.paths[index] for index in indices.tolist()]
    return _Images(paths, labels[indices], dataset.groups[indices])


def _rank_candidates(
    candidates: list[Candidate],
    reference: HeadFit,
    images: _Images,
    scratch_path: Path,
    log: Callable[[str], None],
) -> list[_Trial]:
    """Try candidates, the fastest first, until one matches the original's `reference`. Return them by preference."""
    reference_accuracy = balanced_accuracy(reference.leave_one_out_logits, images.labels)
    log(f"Balanced accuracy by leave-one-out cross-validation on {len(images.paths)} images:")
    log(f"  {reference_accuracy:6.1%}  the original")
    trials: list[_Trial] = []
    for candidate in candidates:
        fit = _refit_classifier(candidate.classifier, images, scratch_path)
        accuracy = balanced_accuracy(fit.leave_one_out_logits, images.labels)
        log(f"  {accuracy:6.1%}  {candidate.name}, about {candidate.estimated_speedup:.1f} times as fast")
        trial = _Trial(candidate, accuracy, fit.leave_one_out_loss)
        is_as_accurate = accuracy >= reference_accuracy - MAX_SELECTION_DROP
        if is_as_accurate and trial.loss <= reference.leave_one_out_loss + MAX_LOSS_INCREASE:
            return [trial, *trials]
        trials.append(trial)
        trials.sort(key=lambda trial: trial.loss)  # The loss is less noisy than the accuracy.
    return trials


def _cross_validate(classifier: Classifier, images: _Images, scratch_path: Path) -> tuple[HeadFit, Tensor]:
    """Return a new head for `classifier` with its leave-one-out scores, and the head's inputs (N, D)."""
    features = extract_features(classifier.model, images.decode(classifier, scratch_path), classifier.prepare)
    feature_weights = get_feature_weights(classifier)
    fit = cross_validate_head(
        features, images.labels, images.groups, len(classifier.classes), feature_weights
    )
    return fit, features


def _refit_classifier(classifier: Classifier, images: _Images, scratch_path: Path) -> HeadFit:
    """Replace the head and the outlier detector of `classifier` by ones that are fitted to `images`."""
    fit, features = _cross_validate(classifier, images, scratch_path)
    # Rounded to float16, which halves its part of the file. Its columns differ too much in scale for int8.
    set_head(classifier.model, fit.head.half().float())
    classifier.outlier_detector = fit_outlier_detector(features, images.labels, images.groups)
    return fit


def _convert_within_size(classifier: Classifier, max_bytes: float) -> bytes:
    """Return the ONNX file. The classifier's detector loses references if the file then fits `max_bytes`."""
    content = convert_to_onnx(classifier)
    detector = classifier.outlier_detector
    if detector is None or len(content) <= max_bytes:
        return content
    reference_count, reference_bytes = detector.references.shape
    reference_count -= math.ceil((len(content) - max_bytes) / reference_bytes)
    reference_count -= 1  # A margin, since the threshold's digits change.
    if reference_count < max(MIN_REFERENCE_COUNT, len(classifier.classes)):
        return content
    classifier.outlier_detector = limit_references(detector, reference_count)
    return update_references(content, classifier)


def _score_file(content: bytes, images: DiskRows, labels: Tensor) -> float:
    """Return the balanced accuracy of an ONNX file."""
    session = open_session(content)
    batches = torch.arange(len(images)).split(BATCH_SIZE)
    probabilities = []
    for indices in progress_bar("scoring", batches, total=len(batches)):
        pixels = images[indices].expand(-1, 3, -1, -1).permute(0, 2, 3, 1)  # (B, size, size, 3)
        outputs = run_session(session, pixels.contiguous().numpy())
        probabilities.append(torch.from_numpy(outputs[OUTPUT_NAME]))
    return balanced_accuracy(torch.cat(probabilities), labels)


def _was_trained_on(classifier: Classifier, features: Tensor) -> bool:
    """Whether the images with these `features` (N, D) are among the classifier's training images."""
    if classifier.outlier_detector is None:
        return False
    distances = classifier.outlier_detector.compute_distances(features).amin(1)
    is_training_image = distances < MAX_TRAINING_IMAGE_DISTANCE
    return is_training_image.float().mean().item() >= MIN_TRAINING_IMAGE_FRACTION


def _describe_trial(trial: _Trial) -> dict[str, Any]:
    return {
        "method": trial.candidate.name,
        "estimated_speedup": trial.candidate.estimated_speedup,
        "leave_one_out_balanced_accuracy": trial.balanced_accuracy,
        "leave_one_out_loss": trial.loss,
    }
