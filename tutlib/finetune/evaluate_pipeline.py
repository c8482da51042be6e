"""The steps of `evaluate`: score a saved classifier on new labeled images."""

import collections
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tutlib._utils.errors import TutlibError
from tutlib._utils.files import encode_text
from tutlib._utils.outputs import OutputFile
from tutlib.classifier import Classifier, load_classifier
from tutlib.data.decoded_photos import describe_skip, list_mixed_groups
from tutlib.data.disk import DiskRows, write_rows
from tutlib.data.duplicates import THUMBNAIL_SIZE, group_near_duplicates
from tutlib.data.folders import find_labeled_images
from tutlib.data.listing import Photo, normalize_name
from tutlib.data.names import get_label_key
from tutlib.data.transforms import resize
from tutlib.finetune.report import render_report
from tutlib.finetune.scored_images import ScoredImages, encode_errors_csv, select_likely_wrong_labels
from tutlib.finetune.summary import (
    ALL_IMAGES,
    build_score_metrics,
    format_classes,
    format_json,
    format_metrics,
    format_skipped,
)
from tutlib.finetune.workspace import ERRORS_NAME, METRICS_NAME, REPORT_NAME
from tutlib.progress import progress_bar


def evaluate_classifier(
    model_directory: str | Path,
    data_directory: str | Path,
    out: str | Path,
    *,
    labels: str | Path | None = None,
    label_column: str | int | None = None,
    device: str = "auto",
    overwrite: bool = False,
    log: Callable[[str], None] = print,
) -> dict[str, Any]:
    """Score a saved classifier on labeled images, and write metrics.json, report.html and errors.csv.

    Args:
        model_directory: The directory with model.json and model.safetensors.
        data_directory: The images, in a layout that `finetune` reads. Its test split is scored, else its
            validation split, else every image.
        out: The output directory.
        labels: A table of file names and labels, which replaces the class directories.
        label_column: The name or the number of the table's label column, if several could be it.
        device: "auto", "cpu", "cuda" or "mps".
        overwrite: Whether to replace files in `out` that were edited, or that this function did not write.
        log: Receives each line of output.

    Returns:
        The content of metrics.json.
    """
    data_directory = Path(data_directory).expanduser()
    input_paths = [] if labels is None else [Path(labels).expanduser()]
    outputs = {}
    for name in (METRICS_NAME, REPORT_NAME, ERRORS_NAME):
        outputs[name] = OutputFile(Path(out).expanduser() / name, "evaluate", overwrite, input_paths)
        outputs[name].check()
    classifier = load_classifier(model_directory, device)

    # 1. Choose the images.
    photos = find_labeled_images(data_directory, labels, label_column)
    skipped = [describe_skip(photo, photo.skip_reason) for photo in photos if not photo.label]
    labeled = [photo for photo in photos if photo.label]
    split, selected = _select_split(labeled)
    other_split_count = len(labeled) - len(selected)
    known, unknown = _match_classes(selected, classifier.classes)
    unknown_classes = collections.Counter(str(photo.label) for photo in unknown)
    if not known:
        raise TutlibError(
            f"No class of {data_directory} ({format_classes(sorted(unknown_classes))}) is one of the model's "
            f"({format_classes(classifier.classes)}). Labels are matched by name."
        )
    skipped += [describe_skip(photo, f"the model has no class {photo.label!r}") for photo in unknown]
    if split == ALL_IMAGES:
        log("There is no test or validation split, so every image is scored.")
    else:
        log(f"Scoring the {split} split. Images in other splits, which are not scored: {other_split_count}.")

    # 2. Score them.
    readable, groups, unreadable = _group_readable_images(known, classifier)
    skipped += unreadable
    scored, outlier_fraction = _predict_images(readable, groups, classifier)
    errors = scored.list_errors()
    metrics = build_score_metrics(scored, split) | {
        "outlier_fraction": outlier_fraction,
        "counts": {split: len(readable), "skipped": len(skipped)},
        "other_split_count": other_split_count,
        "unknown_classes": dict(unknown_classes),
        "skipped": skipped,
        "near_duplicate_count": len(groups) - len(groups.unique()),
        "label_conflicts": list_mixed_groups(readable, groups, "label"),
        "likely_wrong_labels": select_likely_wrong_labels(errors),
    }

    # 3. Write the results.
    for line in _format_results(metrics):
        log(line)
    contents = {
        METRICS_NAME: encode_text(format_json(metrics)),
        REPORT_NAME: encode_text(render_report(data_directory, metrics, scored, classifier)),
        ERRORS_NAME: encode_errors_csv(errors),
    }
    _write_outputs(outputs, contents)
    return metrics


def _select_split(photos: list[Photo]) -> tuple[str, list[Photo]]:
    """Return the name and the images of the split to score."""
    for split in ("test", "validation"):
        members = [photo for photo in photos if photo.split == split]
        if members:
            return split, members
    return ALL_IMAGES, photos


def _match_classes(photos: Sequence[Photo], classes: Sequence[str]) -> tuple[list[Photo], list[Photo]]:
    """Return the photos whose label is one of `classes`, in the spelling of `classes`, and the others."""
    class_by_key = {get_label_key(normalize_name(name)): name for name in classes}
    known = []
    unknown = []
    for photo in photos:
        key = get_label_key(str(photo.label))
        # As in the reader, the single letter "a" is the class "A" unless there is a class "a".
        name = class_by_key.get(key) or class_by_key.get(key.swapcase())
        if photo.label in classes:
            known.append(photo)
        elif name is None:
            unknown.append(photo)
        else:
            known.append(replace(photo, label=name))
    return known, unknown


def _group_readable_images(
    photos: Sequence[Photo], classifier: Classifier
) -> tuple[list[Photo], Tensor, list[dict[str, str]]]:
    """Return the readable photos, their groups of near duplicates (N,), and the path and reason of the others."""
    readable = []
    unreadable = []

    def iterate_thumbnails() -> Iterator[Tensor]:
        results = classifier.read_images([photo.path for photo in photos])
        for photo, result in zip(photos, progress_bar("reading", results, total=len(photos))):
            if isinstance(result, TutlibError):
                unreadable.append(describe_skip(photo, str(result).removeprefix(f"{photo.path}: ")))
            else:
                readable.append(photo)
                yield resize(result[None], THUMBNAIL_SIZE).expand(1, 3, -1, -1)

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "thumbnails.bin")
        write_rows(path, iterate_thumbnails())
        if not readable:
            raise TutlibError(
                f"None of the {len(photos)} images of the model's classes is readable, such as "
                f"{unreadable[0]['path']}: {unreadable[0]['reason']}"
            )
        thumbnails = DiskRows(path, (3, THUMBNAIL_SIZE, THUMBNAIL_SIZE), "uint8", torch.arange(len(readable)))
        class_sizes = collections.Counter(photo.label for photo in readable)
        groups = group_near_duplicates(
            thumbnails, torch.tensor([class_sizes[each.label] for each in readable])
        )
    return readable, groups, unreadable


def _predict_images(
    photos: Sequence[Photo], groups: Tensor, classifier: Classifier
) -> tuple[ScoredImages, float | None]:
    """Return the results of `classifier.predict`, and the fraction of outliers if it has a detector."""
    paths = [photo.path for photo in photos]
    predictions, read_errors = classifier.predict(paths)
    if read_errors:
        raise TutlibError(f"A file became unreadable during the evaluation: {read_errors[0]}")
    class_indices: dict[str | None, int] = {name: index for index, name in enumerate(classifier.classes)}
    scored = ScoredImages(
        classes=classifier.classes,
        paths=paths,
        labels=torch.tensor([class_indices[photo.label] for photo in photos]),
        predictions=torch.tensor([class_indices[prediction.label] for prediction in predictions]),
        confidences=torch.tensor([prediction.confidence for prediction in predictions]),
        groups=groups,
    )
    if classifier.outlier_detector is None:
        return scored, None
    outliers = [prediction for prediction in predictions if prediction.outlier]
    return scored, len(outliers) / len(predictions)


def _format_results(metrics: dict[str, Any]) -> list[str]:
    lines = format_skipped(metrics["skipped"])
    if metrics["near_duplicate_count"]:
        lines.append(
            f"Near duplicates of another image: {metrics['near_duplicate_count']}. "
            "Each group counts once in the intervals."
        )
    lines += format_metrics(metrics)
    lines.append(f"Calibration error: {metrics['calibration_error']:.1%}.")
    if metrics["outlier_fraction"] is not None:
        lines.append(
            f"Outliers, which are unlike all the training images: {metrics['outlier_fraction']:.1%}."
        )
    unknown_classes = metrics["unknown_classes"]
    if unknown_classes:
        lines.append(
            f"The scores leave out {sum(unknown_classes.values())} images of classes that the model does not "
            f"have: {format_classes(list(unknown_classes))}."
        )
    return lines


def _write_outputs(outputs: dict[str, OutputFile], contents: dict[str, bytes]) -> None:
    """Write every file, even if one fails. Each failure's message names a recovery copy."""
    failures = []
    for name, output in outputs.items():
        try:
            output.write(contents[name])
        except TutlibError as error:
            failures.append(str(error))
    if failures:
        raise TutlibError("\n".join(failures))
