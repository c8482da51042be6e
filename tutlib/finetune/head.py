"""The linear head on frozen features, fitted so that a rare class is recognized as often as a common one.

Class weights alone cannot do that. With more features than images the training set is separable under any
weights, and new images of a rare class fall short of the boundary. So the biases are fitted on leave-one-out
scores, which behave like those of new images. Ridge regression gives these scores in closed form.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
UNCALIBRATED_SCALE = 4.0
MIN_LOGIT_STD = (
    0.25  # With a few images the leave-one-out scores may show no signal, but the head must still decide.
)


@dataclass
class _Calibration:
    scale: float
    bias: Tensor  # (classes,)
    loss: float


@dataclass
class HeadFit:
    """A fitted head, with what it predicts for each training image when that image's group is left out."""

    head: nn.Linear
    leave_one_out_logits: Tensor  # (N, classes)
    leave_one_out_loss: float  # The class-balanced cross-entropy.


class _WeightedRidge:
    """Ridge regression with an unpenalized intercept, solved for any penalty from one decomposition."""

    def __init__(self, inputs: Tensor, targets: Tensor, weights: Tensor) -> None:
        self.weights = weights
        self.input_mean = weights @ inputs / weights.sum()
        self.target_mean = weights @ targets / weights.sum()
        self.targets = targets
        self.root_weights = weights.sqrt()[:, None]
        weighted_inputs = (inputs - self.input_mean).mul_(self.root_weights)
        if len(inputs) <= inputs.shape[1]:
            self.directions = torch.linalg.svd(weighted_inputs, full_matrices=False).Vh.T  # (D, N)
        else:  # For many rows this takes far less memory than the SVD.
            self.directions = torch.linalg.eigh(weighted_inputs.T @ weighted_inputs).eigenvectors  # (D, D)
        self.components = weighted_inputs @ self.directions  # Orthogonal columns.
        self.eigenvalues = self.components.norm(dim=0).square()
        self.correlations = self.components.T @ ((targets - self.target_mean) * self.root_weights)

    def solve(self, penalty: float) -> tuple[Tensor, Tensor]:
        """Return the weight (classes, D) and the intercept (classes,)."""
        coefficients = self.correlations / (self.eigenvalues[:, None] + penalty)
        weight = (self.directions @ coefficients).T
        return weight, self.target_mean - weight @ self.input_mean

    def predict_leave_one_out(self, penalty: float) -> Tensor:
        """Return each row's scores (N, classes) under the model that is fitted without that row."""
        gains = 1 / (self.eigenvalues + penalty)
        fitted = self.components @ (gains[:, None] * self.correlations) / self.root_weights + self.target_mean
        leverage = self.components.square() @ gains + self.weights / self.weights.sum()
        return self.targets - (self.targets - fitted) / (1 - leverage[:, None]).clamp_min(1e-6)


def cross_validate_head(
    features: Tensor, labels: Tensor, groups: Tensor, class_count: int, feature_weights: Tensor | None = None
) -> HeadFit:
    """Fit a linear classifier whose probabilities assume that all classes are equally common.

    Args:
        features: (N, D).
        labels: (N,), with every class present.
        groups: (N,), equal for near duplicates. A group counts as one image, and is left out as a whole.
        class_count: The number of outputs.
        feature_weights: (D,), the relative variance that each feature is scaled to. The default is equal.
    """
    keys, rows, counts = torch.stack([groups, labels], 1).unique(
        dim=0, return_inverse=True, return_counts=True
    )
    labels = keys[:, 1]
    inputs = torch.zeros(len(keys), features.shape[1]).index_add_(0, rows, features.float())
    inputs /= counts[:, None]  # One row per group.

    mean = inputs.mean(0)
    std = inputs.std(0, correction=0)
    std = std.clamp_min(0.01 * std.mean().item() + 1e-8)  # A nearly constant feature must not be amplified.
    if feature_weights is None:
        feature_weights = torch.ones(features.shape[1])
    feature_scales = (feature_weights / feature_weights.sum()).sqrt() / std  # The total variance becomes 1.
    inputs.sub_(mean).mul_(feature_scales)

    class_sizes = labels.bincount(minlength=class_count)
    weights = len(labels) / (class_count * class_sizes[labels])
    ridge = _WeightedRidge(inputs, F.one_hot(labels, class_count).float(), weights)
    del inputs
    calibrations = {}
    for penalty in PENALTIES:
        calibrations[penalty] = _calibrate(ridge.predict_leave_one_out(penalty), labels, class_sizes)
    penalty = min(calibrations, key=lambda penalty: calibrations[penalty].loss)
    calibration = calibrations[penalty]

    weight, intercept = ridge.solve(penalty)
    weight = calibration.scale * weight * feature_scales
    bias = calibration.scale * intercept + calibration.bias - weight @ mean
    head = nn.utils.skip_init(nn.Linear, features.shape[1], class_count)
    head.load_state_dict({"weight": weight, "bias": bias})
    logits = calibration.scale * ridge.predict_leave_one_out(penalty) + calibration.bias
    return HeadFit(head, logits[rows], calibration.loss)


def _calibrate(scores: Tensor, labels: Tensor, class_sizes: Tensor) -> _Calibration:
    """Fit one scale and a bias per class to leave-one-out `scores`, by the class-balanced cross-entropy."""
    is_scored = class_sizes > 1  # Leaving out the only image of a class leaves nothing to score it with.
    if is_scored.sum() < 2:
        return _Calibration(UNCALIBRATED_SCALE, torch.zeros(len(class_sizes)), 0.0)
    is_row_scored = is_scored[labels]
    scores = scores[is_row_scored][:, is_scored]
    is_target = F.one_hot(labels[is_row_scored], len(class_sizes))[:, is_scored].bool()
    row_class_sizes = class_sizes[labels[is_row_scored]]
    weights = 1 / (row_class_sizes * scores.shape[1])

    # Platt's smoothed targets keep the scale finite when the scores separate the classes. All classes
    # get the same smoothing, since more of it for a rare class would move the boundary toward that class.
    smoothing = 1 / (len(scores) + 2)
    targets = torch.where(is_target, 1 - smoothing, smoothing / (scores.shape[1] - 1))
    score_mean = scores.mean()
    score_std = scores.std().clamp_min(1e-8)
    scores = (scores - score_mean) / score_std
    log_scale = torch.zeros((), requires_grad=True)
    scored_bias = torch.zeros(scores.shape[1], requires_grad=True)
    solver = torch.optim.LBFGS([log_scale, scored_bias], max_iter=50, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        solver.zero_grad()
        logits = (MIN_LOGIT_STD + log_scale.exp()) * scores + scored_bias
        loss = weights @ F.cross_entropy(logits, targets, reduction="none")
        loss.backward()
        return loss.detach()

    with torch.enable_grad():
        solver.step(compute_loss)
        loss = compute_loss().item()
    scored_sizes = class_sizes[is_scored]
    smallest_class_bias = scored_bias[scored_sizes == scored_sizes.min()].mean().item()
    bias = torch.full((len(class_sizes),), smallest_class_bias)
    bias[is_scored] = scored_bias.detach()
    scale = (MIN_LOGIT_STD + log_scale.exp()) / score_std
    return _Calibration(scale.item(), bias, loss)
