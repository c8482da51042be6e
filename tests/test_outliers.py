import pytest
import torch
from torch import nn

from tutlib import TutlibError
from tutlib.adapt import DomainAdversarial
from tutlib.ensemble import Ensemble, Voting
from tutlib.lora import add_lora
from tutlib.lowrank import factorize
from tutlib.outliers import HeadInputRecorder, fit_outlier_detector, limit_references

CENTERS = torch.randn(3, 200, generator=torch.Generator().manual_seed(0))
pytestmark = pytest.mark.usefixtures("seed_torch")


@pytest.fixture
def seed_torch():
    torch.manual_seed(1)


def draw_features(labels):
    return CENTERS[labels] + 0.5 * torch.randn(len(labels), 200)


def compute_outlier_rate(detector, features):
    return detector.find_outliers(features).float().mean().item()


@pytest.mark.parametrize("copy_count", [1, 5])
def test_detector_marks_5_percent_of_new_images_and_an_unknown_class(copy_count):
    labels = torch.arange(400) % 2
    groups = torch.arange(400).repeat(copy_count)
    features = draw_features(labels)[groups] + 0.01 * torch.randn(len(groups), 200)
    detector = fit_outlier_detector(features, labels[groups], groups)
    assert 0.025 < compute_outlier_rate(detector, draw_features(torch.arange(2000) % 2)) < 0.08
    assert compute_outlier_rate(detector, draw_features(torch.full((100,), 2))) == 1


def test_detector_with_fewer_references_still_marks_5_percent():
    labels = torch.arange(900) // 450  # Sorted, so that the first images are all of one class.
    detector = limit_references(fit_outlier_detector(draw_features(labels), labels), 50)
    assert detector.references.shape == (50, 200)
    assert 0.025 < compute_outlier_rate(detector, draw_features(torch.arange(2000) % 2)) < 0.08
    assert compute_outlier_rate(detector, draw_features(torch.full((100,), 2))) == 1


def test_large_uninformative_block_does_not_hide_outliers():
    def draw_blocks(labels):
        return torch.cat([draw_features(labels), 100 * torch.randn(len(labels), 200)], dim=1)

    labels = torch.arange(200) % 2
    detector = fit_outlier_detector(draw_blocks(labels), labels)
    assert compute_outlier_rate(detector, draw_blocks(torch.full((100,), 2))) > 0.9


def test_detector_is_bounded_and_keeps_a_rare_class():
    labels = torch.zeros(20_000, dtype=torch.long)
    labels[:10] = 1
    detector = fit_outlier_detector(draw_features(labels), labels)
    assert detector.references.nbytes == 1000 * 200
    rare_scores = detector.compute_scores(draw_features(torch.ones(100, dtype=torch.long)))
    assert rare_scores.max() < 0.5  # Another class is at a cosine distance near 1.


def test_three_groups_give_no_detector():
    labels = torch.arange(30) % 3
    assert fit_outlier_detector(draw_features(labels), labels, groups=labels) is None


def test_fit_rejects_labels_of_another_length():
    with pytest.raises(TutlibError, match=r"got \(5, 2\), \(4,\)"):
        fit_outlier_detector(torch.ones(5, 2), torch.zeros(4))


def test_recorder_returns_the_input_of_the_head():
    inputs = torch.randn(2, 16)
    plain = nn.Sequential(nn.ReLU(), nn.Linear(16, 16))
    adapted = nn.Sequential(nn.ReLU(), nn.Linear(16, 16))
    add_lora(adapted, ["1"])
    dann = DomainAdversarial(nn.ReLU(), 16, hidden=4)
    for model in (plain, adapted, factorize(plain, rank=2), dann):
        expected = torch.cat([model(inputs), inputs.relu()], dim=1)
        assert HeadInputRecorder(model)(inputs).equal(expected)
    voting = Voting(Ensemble([plain, nn.Linear(16, 16)]))
    expected = torch.cat([voting(inputs), inputs.relu(), inputs], dim=1)
    assert HeadInputRecorder(voting)(inputs).equal(expected)


def test_recorder_pools_the_input_of_a_convolutional_head():
    model = nn.Sequential(nn.Conv2d(3, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    inputs = torch.randn(2, 3, 4, 5)
    torch.testing.assert_close(HeadInputRecorder(model)(inputs)[:, 2:], inputs.mean((2, 3)))
