import math

import pytest
import torch
from sklearn import metrics as reference

from tutlib import TutlibError, metrics
from tutlib.metrics import fit_temperature

PROBABILITIES = torch.tensor([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65]])


def test_metrics_match_scikit_learn():
    logits = torch.randn(200, 4)
    labels = torch.randint(4, (200,))
    predicted = logits.argmax(1)
    assert metrics.accuracy(logits, labels) == reference.accuracy_score(labels, predicted)
    assert metrics.balanced_accuracy(logits, labels) == pytest.approx(
        reference.balanced_accuracy_score(labels, predicted)
    )
    assert (
        metrics.confusion_matrix(logits, labels, 4).tolist()
        == reference.confusion_matrix(labels, predicted).tolist()
    )
    expected_loss = reference.log_loss(labels, logits.double().softmax(1))
    assert metrics.negative_log_likelihood(logits.softmax(1), labels) == pytest.approx(expected_loss)


def test_accuracy_uncertainty_matches_hand_arithmetic():
    assert metrics.Accuracy(1, 15).interval() == pytest.approx((15 / (15 + 1.96**2), 1))
    assert metrics.Accuracy(0.9, 100).error == pytest.approx(0.03)


def test_calibration_error_matches_hand_arithmetic():
    actual = metrics.calibration_error(PROBABILITIES, torch.tensor([0, 1, 1]))
    assert actual == pytest.approx((2 * 0.45 + 0.35) / 3)


def test_worst_mistakes_sorts_misclassified_samples_by_loss():
    assert metrics.worst_mistakes(PROBABILITIES.log(), torch.tensor([0, 1, 0]), 5).tolist() == [1, 2]


def test_fit_temperature_gives_each_class_equal_weight():
    # Class 0 has a recall of 0.9 and class 1 of 0.7, so the confidence must be 0.8: sigmoid(6 / T).
    labels = torch.tensor([0] * 9000 + [1] * 1000)
    predictions = torch.tensor([0] * 8100 + [1] * 900 + [1] * 700 + [0] * 300)
    logits = 6 * torch.eye(2)[predictions]
    assert fit_temperature(logits, labels) == pytest.approx(6 / math.log(4), rel=1e-3)


def test_fit_temperature_keeps_half_an_error_when_all_are_correct():
    labels = torch.arange(9) % 2
    logits = torch.eye(2)[labels]
    confidence = (logits / fit_temperature(logits, labels)).softmax(1).max()
    assert confidence.item() == pytest.approx(9.5 / 10, abs=1e-4)


@pytest.mark.parametrize(
    "logits, labels, message",
    [
        ([[1.0, 0.0]], [0, 1], "shapes"),
        ([[1.0, 0.0]], [2], "labels must be in"),
        ([[math.nan, 0]], [0], "finite"),
    ],
)
def test_fit_temperature_rejects_invalid_input(logits, labels, message):
    with pytest.raises(TutlibError, match=message):
        fit_temperature(torch.tensor(logits), torch.tensor(labels))
