"""Each loss's value and gradient, against NumPy arithmetic on tiny linear models."""

import itertools
import math
from collections import namedtuple

import numpy as np
import pytest
import torch
from scipy.special import expit, log_softmax, rel_entr, softmax
from torch import nn

from tutlib import adapt, distill, ensemble
from tutlib.train import classification_loss

LABELS = np.array([0, 2, 1, 2, 0])
ONE_HOT = np.eye(3)[LABELS]


def draw_arrays(*shapes):
    generator = np.random.default_rng(0)
    return [generator.normal(size=shape) for shape in shapes]


def make_linear(weight):
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    layer.weight = nn.Parameter(torch.tensor(weight))
    return layer


def make_batch(*arrays):
    return tuple(map(torch.tensor, arrays))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.detach().numpy(), expected, rtol=1e-4, atol=1e-6)


def compute_cross_entropy(logits, probabilities):
    """The mean cross-entropy, and its gradient with respect to the logits. A row of zeros adds no loss."""
    value = -(probabilities * log_softmax(logits, 1)).sum(1).mean()
    gradient = (probabilities.sum(1, keepdims=True) * softmax(logits, 1) - probabilities) / len(logits)
    return value, gradient


def compute_numerical_gradient(function, array):
    gradient = np.zeros_like(array)
    for index in np.ndindex(array.shape):
        step = np.zeros_like(array)
        step[index] = 1e-6
        gradient[index] = (function(array + step) - function(array - step)) / 2e-6
    return gradient


@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("targets", [LABELS, LABELS.astype("uint8"), 0.7 * ONE_HOT + 0.1])
def test_classification_loss_value_and_gradient(smoothing, targets):
    inputs, weight = draw_arrays((5, 4), (3, 4))
    probabilities = ONE_HOT if targets.ndim == 1 else targets
    value, gradient = compute_cross_entropy(
        inputs @ weight.T, (1 - smoothing) * probabilities + smoothing / 3
    )
    model = make_linear(weight)
    metrics = classification_loss(model, make_batch(inputs, targets), 0, smoothing)
    metrics["loss"].backward()
    assert_close(metrics["loss"], value)
    assert_close(metrics["accuracy"], np.mean((inputs @ weight.T).argmax(1) == LABELS))
    assert_close(model.weight.grad, gradient.T @ inputs)


def test_classification_loss_weights_auxiliary_logits():
    arrays = draw_arrays((5, 3), (5, 3))
    logits = [torch.tensor(array, requires_grad=True) for array in arrays]
    outputs = namedtuple("Outputs", ["logits", "aux_logits2", "aux_logits1"])(*logits, None)
    loss = classification_loss(lambda inputs: outputs, make_batch(arrays[0], LABELS), 0)["loss"]
    loss.backward()
    main_value, main_gradient = compute_cross_entropy(arrays[0], ONE_HOT)
    auxiliary_value, auxiliary_gradient = compute_cross_entropy(arrays[1], ONE_HOT)
    assert_close(loss, main_value + 0.3 * auxiliary_value)
    assert_close(logits[0].grad, main_gradient)
    assert_close(logits[1].grad, 0.3 * auxiliary_gradient)


class AdaptationProblem:
    """Linear features and heads, 5 source rows and 4 target rows, and the hand-computed terms of each loss."""

    def __init__(self):
        arrays = draw_arrays((5, 4), (4, 4), (2, 4), (3, 2), (1, 2))
        self.source, self.target, self.feature_weight, self.label_weight, self.domain_weight = arrays
        self.batch = make_batch(self.source, LABELS, self.target)
        self.model = adapt.DomainAdversarial(make_linear(self.feature_weight), 2, 3)
        self.model.label_head = make_linear(self.label_weight)
        self.model.domain_head = make_linear(self.domain_weight)
        self.expected_loss = 0
        self.expected_gradients = {"features": 0, "label_head": 0}

    def compute_logits(self, inputs):
        return inputs @ self.feature_weight.T @ self.label_weight.T

    def add_label_term(self, inputs, probabilities):
        value, gradient = compute_cross_entropy(self.compute_logits(inputs), probabilities)
        self.expected_loss += value
        self.expected_gradients["label_head"] += gradient.T @ inputs @ self.feature_weight.T
        self.expected_gradients["features"] += (gradient @ self.label_weight).T @ inputs

    def add_domain_term(self, strength):
        inputs = np.concatenate([self.source, self.target])
        is_target = np.array([0] * 5 + [1] * 4)[:, None]
        row_weights = np.array([0.5 / 5] * 5 + [0.5 / 4] * 4)[:, None]
        probabilities = expit(inputs @ self.feature_weight.T @ self.domain_weight.T)
        likelihoods = np.where(is_target, probabilities, 1 - probabilities)
        gradient = row_weights * (probabilities - is_target)
        self.expected_loss -= (row_weights * np.log(likelihoods)).sum()
        self.expected_gradients["domain_head"] = gradient.T @ inputs @ self.feature_weight.T
        self.expected_gradients["features"] -= strength * (gradient @ self.domain_weight).T @ inputs

    def assert_matches(self, metrics):
        metrics["loss"].backward()
        assert_close(metrics["loss"], self.expected_loss)
        for name, layer in self.model.named_children():
            if name in self.expected_gradients:
                assert_close(layer.weight.grad, self.expected_gradients[name])
            else:
                assert layer.weight.grad is None


def test_source_only_loss_value_and_gradient():
    problem = AdaptationProblem()
    problem.add_label_term(problem.source, ONE_HOT)
    problem.assert_matches(adapt.source_only_loss(problem.model, problem.batch, 0.5))


@pytest.mark.parametrize("progress, strength", [(0, 1), (0.1, 1), (0.9, 0.4)])
def test_dann_loss_reverses_the_gradient_of_the_features_alone(progress, strength):
    problem = AdaptationProblem()
    problem.add_label_term(problem.source, ONE_HOT)
    problem.add_domain_term(strength * math.tanh(5 * progress))
    problem.assert_matches(adapt.dann_loss(problem.model, problem.batch, progress, strength))


@pytest.mark.parametrize("progress", [0.29, 0.3, 0.8])
def test_self_training_loss_adds_confident_pseudo_labels_from_start(progress):
    problem = AdaptationProblem()
    probabilities = softmax(problem.compute_logits(problem.target), 1)
    threshold = np.median(probabilities.max(1))
    mask = probabilities.max(1) > threshold
    problem.add_label_term(problem.source, ONE_HOT)
    problem.add_domain_term(0.7 * math.tanh(5 * progress))
    if progress >= 0.3:
        problem.add_label_term(1 - problem.target, np.eye(3)[probabilities.argmax(1)] * mask[:, None])
    metrics = adapt.self_training_loss(
        problem.model,
        problem.batch,
        progress,
        strength=0.7,
        confidence=threshold,
        view=lambda inputs: 1 - inputs,
    )
    problem.assert_matches(metrics)
    assert metrics["confident_fraction"] == 0.5


def compute_mmd(x, y, unbiased):
    """The MMD, and its gradients with respect to x and y at a constant bandwidth."""
    rows = np.concatenate([x, y])
    bandwidth = np.mean([((a - b) ** 2).sum() for a, b in itertools.combinations(rows, 2)])
    value = 0
    gradient = np.zeros_like(rows)
    for i, j in itertools.product(range(len(rows)), repeat=2):
        if unbiased and i == j:
            continue
        if (i < len(x)) != (j < len(x)):
            pair_weight = -1 / (len(x) * len(y))
        else:
            count = len(x) if i < len(x) else len(y)
            pair_weight = 1 / (count * (count - 1)) if unbiased else 1 / count**2
        difference = rows[i] - rows[j]
        for scale in (0.25, 0.5, 1, 2, 4):
            term = pair_weight * math.exp(-difference @ difference / (scale * bandwidth)) / 5
            value += term
            gradient[i] -= 2 * term * difference / (scale * bandwidth)
            gradient[j] += 2 * term * difference / (scale * bandwidth)
    return value, gradient[: len(x)], gradient[len(x) :]


@pytest.mark.parametrize("unbiased", [False, True])
def test_mmd_value_and_gradient(unbiased):
    arrays = draw_arrays((5, 2), (4, 2))
    value, x_gradient, y_gradient = compute_mmd(*arrays, unbiased)
    x, y = (torch.tensor(array, requires_grad=True) for array in arrays)
    actual = adapt.mmd(x, y, unbiased=unbiased)
    actual.backward()
    assert_close(actual, value)
    assert_close(x.grad, x_gradient)
    assert_close(y.grad, y_gradient)


def test_mmd_loss_value_and_gradient():
    problem = AdaptationProblem()
    features = (problem.source @ problem.feature_weight.T, problem.target @ problem.feature_weight.T)
    value, source_gradient, target_gradient = compute_mmd(*features, unbiased=False)
    factor = 3 * math.tanh(5 * 0.2)
    problem.add_label_term(problem.source, ONE_HOT)
    problem.expected_loss += factor * value
    problem.expected_gradients["features"] += factor * source_gradient.T @ problem.source
    problem.expected_gradients["features"] += factor * target_gradient.T @ problem.target
    problem.assert_matches(adapt.mmd_loss(problem.model, problem.batch, 0.2, weight=3))


def compute_distillation(logits, labels, teacher_logits, temperature, alpha):
    """The distillation loss, and its gradient with respect to the logits."""
    student = softmax(logits / temperature, 1)
    teacher = softmax(teacher_logits / temperature, 1)
    value = alpha * temperature**2 * rel_entr(teacher, student).sum() / len(logits)
    gradient = alpha * temperature * (student - teacher) / len(logits)
    mask = labels >= 0
    hard_value, hard_gradient = compute_cross_entropy(logits[mask], np.eye(3)[labels[mask]])
    gradient[mask] += (1 - alpha) * hard_gradient
    return value + (1 - alpha) * hard_value, gradient


@pytest.mark.parametrize("temperature, alpha", [(1, 1), (4, 0.9), (2, 0)])
def test_distillation_value_and_gradient(temperature, alpha):
    inputs, weight, teacher_logits = draw_arrays((5, 4), (3, 4), (5, 3))
    labels = np.array([0, -1, 1, 2, -1], dtype="int32")
    value, gradient = compute_distillation(inputs @ weight.T, labels, teacher_logits, temperature, alpha)
    student = make_linear(weight)
    batch = make_batch(inputs, labels, teacher_logits)
    batch[2].requires_grad_()
    loss = distill.Distillation(temperature, alpha)(student, batch, 0)["loss"]
    loss.backward()
    assert_close(loss, value)
    assert_close(student.weight.grad, gradient.T @ inputs)
    assert batch[2].grad is None


def compute_attention(maps):
    energy = (maps**2).mean(1).reshape(len(maps), -1)
    return energy / np.linalg.norm(energy, axis=1, keepdims=True)


@pytest.mark.parametrize("use_hints", [True, False])
def test_feature_matching_value_and_gradient(use_hints):
    arrays = draw_arrays((5, 2, 2, 2), (3, 2, 1, 1), (4, 3, 1, 1), (5, 3), (5, 4, 4, 4))
    images, weight, adapter_weight, teacher_logits, teacher_maps = arrays
    pooled_teacher_maps = teacher_maps.reshape(5, 4, 2, 2, 2, 2).mean((3, 5))

    def compute_expected(weight=weight, adapter_weight=adapter_weight):
        maps = np.einsum("oi,nihw->nohw", weight[:, :, 0, 0], images)
        if use_hints:
            difference = (
                np.einsum("oi,nihw->nohw", adapter_weight[:, :, 0, 0], maps) + 0.5 - pooled_teacher_maps
            )
        else:
            difference = compute_attention(maps) - compute_attention(pooled_teacher_maps)
        base_value, _ = compute_distillation(maps.mean((2, 3)), LABELS, teacher_logits, 2, 0.6)
        return base_value + 7 * (difference**2).mean()

    student = nn.Sequential(nn.Conv2d(2, 3, 1, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    student[0].weight = nn.Parameter(torch.tensor(weight))
    batch = make_batch(images, LABELS, teacher_logits, teacher_maps)
    base = distill.Distillation(2, 0.6)
    if use_hints:
        loss = distill.Hints(base, student, batch[0], {"0": 4}, weight=7).double()
        loss.adapters[0].weight = nn.Parameter(torch.tensor(adapter_weight))
        nn.init.constant_(loss.adapters[0].bias, 0.5)
    else:
        loss = distill.AttentionTransfer(base, ["0"], weight=7)
    actual = loss(student, batch, 0)["loss"]
    actual.backward()
    assert_close(actual, compute_expected())
    assert_close(student[0].weight.grad, compute_numerical_gradient(compute_expected, weight))
    if use_hints:
        expected = compute_numerical_gradient(lambda array: compute_expected(weight, array), adapter_weight)
        assert_close(loss.adapters[0].weight.grad, expected)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_members_loss_value_and_gradient(is_weighted):
    inputs, trunk_weight, member_weights = draw_arrays((5, 4), (2, 4), (2, 3, 2))
    row_weights = np.array([[0.0, 1], [2, 0], [1, 1], [0, 3], [2, 0]]) if is_weighted else np.ones((5, 2))
    model = ensemble.Ensemble([make_linear(weight) for weight in member_weights], make_linear(trunk_weight))
    batch = make_batch(inputs, LABELS, row_weights) if is_weighted else make_batch(inputs, LABELS)
    loss = ensemble.members_loss(model, batch, 0)
    loss.backward()
    features = inputs @ trunk_weight.T
    expected_loss = 0
    trunk_gradient = 0
    for index, weight in enumerate(member_weights):
        value, gradient = compute_cross_entropy(features @ weight.T, ONE_HOT * row_weights[:, [index]] / 2)
        expected_loss += value
        trunk_gradient += (gradient @ weight).T @ inputs
        assert_close(model.members[index].weight.grad, gradient.T @ features)
    assert_close(loss, expected_loss)
    assert_close(model.trunk.weight.grad, trunk_gradient)
