import pytest
import torch
from model_helpers import assert_close_in_norm, parametrize_families
from torch import nn

from tutlib import TutlibError
from tutlib.models import adapt_stem, load_matching, reestimate_batchnorm, small_cnn


@parametrize_families
def test_adapt_stem_preserves_the_outputs(family):
    model = family.build_model()
    inputs = family.generate_inputs()
    extra_channel = inputs[:, :1]

    grayscale_model = family.build_model()
    adapt_stem(grayscale_model, 1)
    assert_close_in_norm(grayscale_model(extra_channel), model(extra_channel.expand_as(inputs)))

    four_channel_model = family.build_model()
    adapt_stem(four_channel_model, 4)
    assert_close_in_norm(four_channel_model(torch.cat([inputs, extra_channel], 1)), model(inputs))


@pytest.mark.parametrize(
    ("model", "channels", "message"),
    [
        (nn.Conv2d(3, 4, 1), 2, "channels must be 1 or >= 3, got 2"),
        (nn.Conv2d(5, 4, 1), 1, "3 input channels, got 5"),
        (nn.Linear(3, 4), 1, "must contain a Conv2d"),
    ],
)
def test_adapt_stem_names_the_invalid_argument(model, channels, message):
    with pytest.raises(TutlibError, match=message):
        adapt_stem(model, channels)


def test_reestimate_batchnorm_weights_batches_by_size():
    norm = nn.BatchNorm1d(3)
    inputs = torch.randn(12, 3) + 5
    reestimate_batchnorm(norm, inputs.split(10))
    torch.testing.assert_close(norm.running_mean, inputs.mean(0))
    assert norm.momentum == 0.1


def test_load_matching_reports_the_skipped_tensors():
    model = small_cnn(3, seed=1)
    weights = small_cnn(10).state_dict()
    del weights["stem.1.bias"]
    report = load_matching(model, weights | {"extra": torch.zeros(1)})
    assert report.wrong_shape == ["head.weight", "head.bias"]
    assert report.missing == ["stem.1.bias"]
    assert report.unexpected == ["extra"]
    assert model.stem[0].weight.equal(weights["stem.0.weight"])


def test_load_matching_rejects_weights_without_a_match():
    model = small_cnn()
    with pytest.raises(TutlibError, match="No tensor in weights matches"):
        load_matching(model, model.state_dict(prefix="module."))
