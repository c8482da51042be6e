"""Detecting images that are unlike all the training images, from the features that the head reads.

An image's score is its mean cosine distance to the nearest training images.

Paper: https://arxiv.org/abs/2204.06507
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tutlib._utils.errors import TutlibError
from tutlib.adapt import DomainAdversarial
from tutlib.ensemble import Ensemble
from tutlib.lora import LoRALinear
from tutlib.lowrank.layers import Factorized
from tutlib.models.forward import get_logits
from tutlib.models.structure import find_head

FALSE_POSITIVE_RATE = 0.05
NEIGHBOR_COUNT = 3
MAX_REFERENCE_COUNT = 1000
MAX_THRESHOLD_SAMPLES = 2000
SCALE_WINDOW = 65  # In features.


@dataclass(eq=False)
class OutlierDetector:
    """The result of `fit_outlier_detector`.

    Args:
        scale: The divisor of each feature, (D,).
        references: The directions of the scaled features of some training images, int8 (R, D).
        threshold: A scalar. An image with a higher score is an outlier.
    """

    scale: Tensor
    references: Tensor
    threshold: Tensor

    def compute_distances(self, features: Tensor) -> Tensor:
        """The cosine distances (N, R) between the head's inputs (N, D) and the references."""
        if features.shape[1:] != self.scale.shape:
            raise TutlibError(
                f"outlier_detector was fitted to {len(self.scale)} features, but the head reads "
                f"{features.shape[1]}. Fit it to this model, or set it to None."
            )
        directions = F.normalize(features.float().cpu() / self.scale)
        return 1 - directions @ F.normalize(self.references.float()).T

    def compute_scores(self, features: Tensor) -> Tensor:
        """The scores (N,) of the head's inputs (N, D). They are higher for less familiar images."""
        return _average_nearest(self.compute_distances(features))

    def find_outliers(self, features: Tensor) -> Tensor:
        """The mask (N,) of the outliers among the head's inputs (N, D)."""
        return self.compute_scores(features) > self.threshold


def fit_outlier_detector(
    features: Tensor, labels: Tensor, groups: Tensor | None = None
) -> OutlierDetector | None:
    """Fit a detector that marks about 5% of the new images from the distribution of `features`.

    Args:
        features: The head's inputs, (N, D).
        labels: Class indices, (N,).
        groups: (N,), equal for near duplicates. By default all images are distinct.

    Returns:
        The detector, or `None` if there are at most `NEIGHBOR_COUNT` groups.
    """
    labels = labels.cpu()
    groups = torch.arange(len(labels)) if groups is None else groups.cpu()
    if features.ndim != 2 or not features.shape[:1] == labels.shape == groups.shape:
        raise TutlibError(
            f"features, labels and groups must have the shapes (N, D), (N,) and (N,), got "
            f"{tuple(features.shape)}, {tuple(labels.shape)} and {tuple(groups.shape)}."
        )
    indices = _draw_one_per_group(groups)
    if len(indices) <= NEIGHBOR_COUNT:
        return None

    reference_indices = _select_balanced(indices, labels, MAX_REFERENCE_COUNT)
    references = features[reference_indices].float().cpu()  # (R, D)
    scale = _compute_scale(references)
    references = F.normalize(references / scale, p=math.inf)
    detector = OutlierDetector(scale, (127 * references).round().to(torch.int8), torch.zeros(()))

    # Without its own group among the references, a training image scores like a new one.
    sample_indices = indices[:MAX_THRESHOLD_SAMPLES]
    distances = detector.compute_distances(features[sample_indices])  # (samples, R)
    distances[sample_indices[:, None] == reference_indices] = math.inf
    detector.threshold = _compute_threshold(distances)
    return detector


def limit_references(detector: OutlierDetector, reference_count: int) -> OutlierDetector:
    """Return a smaller detector with the first `reference_count` references, which cover the classes equally."""
    limited = replace(detector, references=detector.references[:reference_count].clone())
    distances = limited.compute_distances(detector.references * detector.scale)  # (R, reference_count)
    distances.diagonal().fill_(math.inf)
    limited.threshold = _compute_threshold(distances)
    return limited


def _compute_threshold(distances: Tensor) -> Tensor:
    """The threshold for the `distances` (samples, R) of training images, which are infinite to themselves."""
    scores = _average_nearest(distances).sort().values
    # A new score exceeds the k-th lowest of n scores with probability 1 - k / (n + 1).
    rank = round((1 - FALSE_POSITIVE_RATE) * (len(scores) + 1))
    return scores[min(rank, len(scores)) - 1].clone()


def _average_nearest(distances: Tensor) -> Tensor:
    return distances.topk(NEIGHBOR_COUNT, largest=False).values.mean(1)


def _draw_one_per_group(groups: Tensor) -> Tensor:
    """The index of one row of each group, in a random but fixed order."""
    order = torch.randperm(len(groups), generator=torch.Generator().manual_seed(0))
    index_by_group = dict(zip(groups[order].tolist(), order.tolist()))
    return torch.tensor(list(index_by_group.values()), dtype=torch.long)


def _select_balanced(indices: Tensor, labels: Tensor, count: int) -> Tensor:
    """At most `count` of `indices`, taken from each class in turn, so that a rare class keeps all its rows."""
    ranks = torch.empty_like(indices)
    for label in labels.unique():
        mask = labels[indices] == label
        ranks[mask] = torch.arange(int(mask.sum()))
    return indices[ranks.argsort(stable=True)[:count]]


def _compute_scale(features: Tensor) -> Tensor:
    """The root mean square (D,) of each feature and its neighbors.

    This gives equal weight to concatenated blocks of different scales. A scale for each feature alone would
    amplify those that a few training images happen not to activate.
    """
    mean_squares = features.square().mean(0, keepdim=True)  # (1, D)
    smoothed = F.avg_pool1d(mean_squares, SCALE_WINDOW, 1, SCALE_WINDOW // 2, count_include_pad=False)
    return smoothed[0].sqrt().clamp_min(1e-12)


def find_head_layers(model: nn.Module) -> list[nn.Module]:
    """The layers whose inputs a detector reads: the head, or the head of each member of an ensemble."""
    for module in model.modules():
        if isinstance(module, Ensemble):
            return [head for member in module.members for head in find_head_layers(member)]
        if isinstance(module, DomainAdversarial):
            return [module.label_head]
    name = find_head(model)
    if name is None:  # The head may be a convolution, or have its weight in a buffer.
        weight_names = [name for name, tensor in model.state_dict().items() if tensor.ndim > 1]
        name = weight_names[-1].rpartition(".")[0] if weight_names else ""
    parent = model.get_submodule(name.rpartition(".")[0])
    if isinstance(parent, Factorized | LoRALinear):
        return [parent]
    return [model.get_submodule(name)]


@contextmanager
def record_head_inputs(model: nn.Module) -> Iterator[list[Tensor]]:
    """Yield a list that receives the input (N, D) of each of `find_head_layers`, averaged over any positions."""
    features: list[Tensor] = []

    def record_input(head: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        head_input = arguments[0].float()
        if any(isinstance(layer, nn.Conv2d) for layer in head.modules()):
            head_input = head_input.movedim(1, -1)
        # Unlike len(), shape[0] leaves the batch size variable in an exported file.
        positions = head_input.reshape(head_input.shape[0], -1, head_input.shape[-1])  # (N, positions, D)
        features.append(positions.mean(1))

    with ExitStack() as hooks:
        for head in find_head_layers(model):
            hooks.enter_context(head.register_forward_pre_hook(record_input))
        yield features


class HeadInputRecorder(nn.Module):
    """Runs the classifier `model`, and returns its logits followed by its head's inputs: (N, classes + D)."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> Tensor:
        with record_head_inputs(self.model) as features:
            logits = get_logits(self.model(inputs))
        return torch.cat([logits.float(), *features], dim=1)
