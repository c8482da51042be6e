import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from tutlib.finetune import phases
from tutlib.finetune.evaluation import compute_scores, count_effective_images
from tutlib.models import small_cnn


def build_candidate(error_counts, class_sizes, name="head only"):
    """A candidate for two classes, with the given number of validation errors in each."""
    labels = torch.arange(2).repeat_interleave(torch.tensor(class_sizes))
    is_error = torch.cat([torch.arange(size) < errors for errors, size in zip(error_counts, class_sizes)])
    logits = torch.eye(2)[torch.where(is_error, 1 - labels, labels)]
    return phases.Candidate(name, logits, compute_scores(logits, labels, torch.arange(len(labels))))


@pytest.mark.parametrize(
    "epochs, class_sizes, error_counts, expected_phase_count, expected_selection",
    [
        (None, (100, 100), [(8, 7)], 0, 0),  # 15 errors cannot show a gain.
        (None, (100, 100), [(8, 8), (6, 7)], 1, 1),  # 16 can, and a gain of 3 is within the noise of 4.
        (None, (100, 100), [(18, 18), (14, 15), (20, 20)], 2, 1),  # A gain of 7 exceeds the noise of 6.
        (None, (100, 100), [(18, 18), (18, 18)], 1, 0),  # A tie keeps the simpler model.
        (None, (100, 100), [(20, 20), (5, 5)], 1, 1),  # The remaining 10 errors are too few.
        (None, (100, 100), [(45, 45), (30, 30), (20, 20), (10, 10)], 3, 3),
        (None, (200, 2), [(30, 0)], 0, 0),  # One error in the small class would outweigh any gain.
        (2, (200, 20), [(20, 2), (0, 10), (30, 0), (0, 20)], 3, 2),  # Plain accuracy would select 1.
        (0, (100, 100), [(45, 45)], 0, 0),
    ],
)
def test_stopping_rule(
    tmp_path, monkeypatch, epochs, class_sizes, error_counts, expected_phase_count, expected_selection
):
    model = small_cnn(2, widths=(4, 4, 4, 4))
    nn.init.zeros_(model.head.bias)
    calls = []

    def run_phase(model, first_stage, dataset, prepare, epochs, seed, checkpoint):
        calls.append((first_stage, epochs))
        nn.init.constant_(model.head.bias, len(calls))
        return build_candidate(error_counts[len(calls)], class_sizes, first_stage)

    monkeypatch.setattr(phases, "_run_phase", run_phase)
    head_only = build_candidate(error_counts[0], class_sizes)
    config = SimpleNamespace(epochs=epochs, seed=0)
    candidates = phases.run_tuning_phases(model, head_only, None, None, config, tmp_path, print)
    assert calls == [(stage, epochs or 4) for stage in ("stage3", "stage2", "stem")][:expected_phase_count]
    assert phases.select_candidate(candidates) is candidates[expected_selection]
    assert model.head.bias[0] == expected_selection


def test_logit_adjusted_loss_matches_hand_arithmetic():
    logits = torch.tensor([[0.0, math.log(3)]], requires_grad=True)
    log_prior = torch.tensor([0.9, 0.1]).log()  # The adjusted probabilities are 0.75 and 0.25.
    terms = phases.logit_adjusted_loss(nn.Identity(), (logits, torch.tensor([1])), 0, log_prior)
    terms["loss"].backward()
    assert terms["loss"].item() == pytest.approx(math.log(4))
    assert logits.grad.tolist() == [pytest.approx([0.75, -0.75])]
    assert terms["accuracy"] == 1


def test_group_counts_once_in_the_interval():
    single = build_candidate((2, 4), (10, 10))
    labels = torch.arange(2).repeat_interleave(10)
    repeated = compute_scores(single.logits.repeat(5, 1), labels.repeat(5), torch.arange(20).repeat(5))
    assert repeated.accuracy.interval() == single.scores.accuracy.interval()
    assert repeated.balanced_interval == single.scores.balanced_interval
    assert count_effective_images(torch.tensor([0, 0, 0, 0, 1, 2])) == 2  # 6² / (16 + 1 + 1)


@pytest.mark.parametrize("class_sizes, recalls", [((40, 3), (0.95, 0.6)), ((30, 30), (0.9, 0.8))])
def test_balanced_interval_covers_the_true_value(class_sizes, recalls):
    covered_count = 0
    for _ in range(400):
        error_counts = [int((torch.rand(size) > recall).sum()) for size, recall in zip(class_sizes, recalls)]
        low, high = build_candidate(error_counts, class_sizes).scores.balanced_interval
        covered_count += low <= sum(recalls) / 2 <= high
    assert covered_count > 0.9 * 400
