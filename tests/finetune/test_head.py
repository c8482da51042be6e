import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge

from tutlib.finetune.head import _WeightedRidge, cross_validate_head
from tutlib.metrics import compute_class_recalls


def sample_features(counts, width=300):
    """Gaussian classes, each shifted along 30 axes of its own."""
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    means = 0.8 * F.one_hot(labels, width // 30).repeat_interleave(30, dim=1)
    return means + torch.randn(len(labels), width), labels


@pytest.mark.parametrize("row_count, width", [(12, 30), (30, 5)])
def test_ridge_and_its_leave_one_out_scores_match_scikit_learn(row_count, width):
    inputs, targets = torch.randn(row_count, width), torch.randn(row_count, 3)
    weights = torch.rand(row_count) + 0.1
    ridge = _WeightedRidge(inputs, targets, weights)

    def fit_reference(mask):
        return Ridge(alpha=2.0).fit(inputs[mask].numpy(), targets[mask].numpy(), weights[mask].numpy())

    weight, intercept = ridge.solve(2.0)
    expected = fit_reference(weights > 0)
    assert weight.numpy() == pytest.approx(expected.coef_, abs=1e-4)
    assert intercept.numpy() == pytest.approx(expected.intercept_, abs=1e-4)
    for index, actual in enumerate(ridge.predict_leave_one_out(2.0)):
        reference = fit_reference(torch.arange(row_count) != index)
        assert actual.numpy() == pytest.approx(reference.predict(inputs.numpy())[index], abs=1e-3)


@pytest.mark.parametrize("counts", [(200, 8), (8, 200), (150, 40, 8), (30, 30)])
def test_every_class_has_a_high_recall_on_new_samples(counts):
    features, labels = sample_features(counts)
    head = cross_validate_head(features, labels, torch.arange(len(labels)), len(counts)).head
    new_features, new_labels = sample_features([500] * len(counts))
    assert min(compute_class_recalls(head(new_features), new_labels).values()) > 0.85


def test_copies_do_not_change_the_head():
    features, labels = sample_features((40, 6))
    groups = torch.arange(46)
    repeated = torch.cat([groups, groups[-3:].repeat(5)])
    expected = cross_validate_head(features, labels, groups, 2).head
    actual = cross_validate_head(features[repeated], labels[repeated], groups[repeated], 2).head
    torch.testing.assert_close(actual(features), expected(features), atol=0.02, rtol=0.02)


@pytest.mark.parametrize("counts", [(1, 1), (20, 1), (20, 20, 1), (2, 2)])
def test_classes_of_one_or_two_images_fit_their_training_images(counts):
    features, labels = sample_features(counts)
    head = cross_validate_head(features, labels, torch.arange(len(labels)), len(counts)).head
    assert head(features).argmax(1).equal(labels)
