import pytest
import torch
import torch.nn.functional as F

from tutlib import ensemble
from tutlib.freezing import count_parameters
from tutlib.models.preact import preact_resnet


def build_networks():
    return [preact_resnet(4, 1, seed=seed).eval() for seed in range(3)]


def test_votes_match_hand_arithmetic():
    probabilities = torch.tensor([[[0.6, 0.4], [0.6, 0.4], [0.0, 1.0]], [[0.9, 0.1]] * 3])
    logits = probabilities.log()
    assert ensemble.soft_vote(logits).flatten().tolist() == pytest.approx([0.4, 0.6, 0.9, 0.1])
    assert ensemble.hard_vote(logits).tolist() == [0, 0]
    assert ensemble.hard_vote(logits[:, 1:]).tolist() == [1, 0]
    assert ensemble.disagreement(logits) == pytest.approx(2 / 6)


def test_branches_share_a_trunk_and_voting_adds_no_parameters():
    networks = build_networks()
    inputs = torch.randn(5, 3, 16, 16)
    model = ensemble.branch(networks, "classifier")
    logits = model(inputs)
    torch.testing.assert_close(logits[:, 0], networks[0](inputs))

    voting = ensemble.Voting(model)
    assert count_parameters(voting) == count_parameters(networks[0]) + 2 * (64 * 10 + 10)
    torch.testing.assert_close(voting(inputs).softmax(1), logits.softmax(2).mean(1))


def test_members_loss_applies_bootstrap_weights():
    weights = ensemble.bootstrap_weights(5, 3)
    assert weights.sum(0).tolist() == [5, 5, 5]
    assert not weights[:, 0].equal(weights[:, 1])

    model = ensemble.branch(build_networks(), "classifier")
    inputs = torch.randn(5, 3, 16, 16)
    labels = torch.arange(5)
    logits = model(inputs)
    expected = 0
    for member in range(3):
        losses = F.cross_entropy(logits[:, member], labels, reduction="none")
        expected += losses @ weights[:, member] / (5 * 3)
    torch.testing.assert_close(ensemble.members_loss(model, (inputs, labels, weights), 0), expected)
