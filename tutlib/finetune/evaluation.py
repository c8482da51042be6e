"""Scoring a split by class, with intervals in which a group of near duplicates counts once."""

import math
import statistics
from dataclasses import dataclass

from torch import Tensor

from tutlib.metrics import Accuracy, accuracy

MIN_CLASS_COUNT = 10  # With fewer distinct images, even a perfect recall has a lower bound under 72%.


@dataclass(frozen=True)
class Scores:
    """A model's scores on one split. The `count` of each `Accuracy` is the effective number of images."""

    accuracy: Accuracy
    recalls: dict[int, Accuracy]  # By class index, for the classes in the split.

    @property
    def balanced_accuracy(self) -> float:
        return statistics.fmean(self.recalls.values())

    @property
    def balanced_interval(self) -> tuple[float, float]:
        """The 95% interval of the balanced accuracy, from the recalls' Wilson intervals added in quadrature."""
        below = math.hypot(*(recall - recall.interval()[0] for recall in self.recalls.values()))
        above = math.hypot(*(recall.interval()[1] - recall for recall in self.recalls.values()))
        class_count = len(self.recalls)
        return self.balanced_accuracy - below / class_count, self.balanced_accuracy + above / class_count

    @property
    def noise(self) -> float:
        """The standard error of the balanced error, with each class's error count as a Poisson variable.

        It is at least the effect of one error in the smallest class, which may have had none by chance.
        """
        variance = sum((1 - recall) / recall.count for recall in self.recalls.values())
        smallest_count = min(recall.count for recall in self.recalls.values())
        return max(math.sqrt(variance), 1 / smallest_count) / len(self.recalls)

    def __str__(self) -> str:
        low, high = self.balanced_interval
        return f"{self.balanced_accuracy:.1%} (95% interval {low:.0%} to {high:.0%})"


def compute_scores(logits: Tensor, labels: Tensor, groups: Tensor) -> Scores:
    """Score `logits` (N, classes) against `labels` (N,). `groups` (N,) is equal for near duplicates."""
    recalls = {}
    for label in labels.unique().tolist():
        mask = labels == label
        recalls[label] = Accuracy(accuracy(logits[mask], labels[mask]), count_effective_images(groups[mask]))
    return Scores(Accuracy(accuracy(logits, labels), count_effective_images(groups)), recalls)


def count_effective_images(groups: Tensor) -> int:
    """Return Kish's effective sample size: the number of groups if their sizes are equal, and otherwise less."""
    _, sizes = groups.unique(return_counts=True)
    return round(len(groups) ** 2 / sizes.square().sum().item())
