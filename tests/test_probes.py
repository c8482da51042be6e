import pytest
import torch
from model_helpers import assert_close_in_norm, parametrize_families
from sklearn.linear_model import LogisticRegression

from tutlib import TutlibError
from tutlib.features import cache_activations, extract_features, fit_probe
from tutlib.freezing import freeze
from tutlib.models import cut, find_head, small_cnn


@parametrize_families
def test_extract_features_returns_the_input_of_the_head(family):
    model = family.build_model()
    inputs = family.generate_inputs()
    features = extract_features(model, inputs)
    assert features.shape == (2, family.feature_count)
    assert extract_features(model, inputs[:1]).shape == (1, family.feature_count)
    head = model.get_submodule(find_head(model))
    assert_close_in_norm(head(features), model(inputs))


def test_fit_probe_agrees_with_scikit_learn():
    features = torch.randn(300, 6) * torch.arange(1, 7) + 3
    labels = (features[:, :3] + 2 * torch.randn(300, 3)).argmax(1)
    standardized = (features - features.mean(0)) / features.std(0, correction=0)
    reference = LogisticRegression(C=0.1, tol=1e-8).fit(standardized, labels)
    probe = fit_probe(features, labels, penalty=10)
    actual = probe(features).softmax(1).detach().numpy()
    assert actual == pytest.approx(reference.predict_proba(standardized), abs=2e-3)


def test_cache_activations_rejects_a_trainable_module():
    stem, _ = cut(small_cnn(), "stage1")
    with pytest.raises(TutlibError, match="frozen"):
        cache_activations(stem, torch.randn(4, 3, 16, 16))


def test_cache_activations_rejects_activations_over_max_bytes():
    stem, _ = cut(freeze(small_cnn()), "stage1")
    required_bytes = 4 * (4 * 16 * 8 * 8)
    with pytest.raises(TutlibError, match="max_bytes"):
        cache_activations(stem, torch.randn(4, 3, 16, 16), max_bytes=required_bytes - 1)
