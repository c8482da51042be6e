"""Labeled images with the predictions of a model that was not trained on them, and the errors among them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from torch import Tensor

from tutlib._utils.csv_files import encode_csv
from tutlib.finetune.dataset import Dataset

# From this calibrated confidence on, the prediction is at least three times as probable as the label.
WRONG_LABEL_CONFIDENCE = 0.75


class Misclassification(TypedDict):
    path: str
    label: str
    prediction: str
    confidence: float


@dataclass(frozen=True)
class ScoredImages:
    classes: list[str]
    paths: list[Path]
    labels: Tensor  # Class indices, (N,)
    predictions: Tensor  # Class indices, (N,)
    confidences: Tensor  # The probability of each prediction, (N,)
    groups: Tensor  # (N,), equal for near duplicates

    @classmethod
    def from_logits(cls, dataset: Dataset, indices: Tensor, logits: Tensor) -> "ScoredImages":
        """Pair the images of `dataset` at `indices` (N,) with their `logits` (N, classes)."""
        confidences, predictions = logits.softmax(1).max(1)
        paths = [dataset.paths[index] for index in indices.tolist()]
        labels = dataset.labels[indices]
        return cls(dataset.classes, paths, labels, predictions, confidences, dataset.groups[indices])

    def list_errors(self) -> list[Misclassification]:
        """Return every misclassified image, the most confident prediction first."""
        order = self.confidences.argsort(descending=True, stable=True)
        is_error = self.predictions[order] != self.labels[order]
        errors = []
        for index in order[is_error].tolist():
            error = Misclassification(
                path=str(self.paths[index]),
                label=self.classes[self.labels[index]],
                prediction=self.classes[self.predictions[index]],
                confidence=round(self.confidences[index].item(), 4),
            )
            errors.append(error)
        return errors


def select_likely_wrong_labels(errors: Iterable[Misclassification]) -> list[Misclassification]:
    """Return the `errors` whose prediction is confident enough to doubt the label, the most confident first."""
    confident_errors = [error for error in errors if error["confidence"] >= WRONG_LABEL_CONFIDENCE]
    return sorted(confident_errors, key=lambda error: error["confidence"], reverse=True)


def encode_errors_csv(errors: Iterable[Misclassification]) -> bytes:
    """Return the content of errors.csv."""
    rows: list[tuple[object, ...]] = [("path", "label", "prediction", "confidence")]
    for error in errors:
        rows.append((error["path"], error["label"], error["prediction"], error["confidence"]))
    return encode_csv(rows)
