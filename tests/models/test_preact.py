import pytest
import torch

from tutlib import TutlibError
from tutlib.freezing import count_parameters
from tutlib.models.preact import preact_resnet


def test_preact_resnet_has_the_documented_parameter_count():
    assert count_parameters(preact_resnet()) == pytest.approx(1.9e6, rel=0.02)


def test_preact_resnet_adds_noise_only_in_training_mode():
    model = preact_resnet(4, 1, noise=0.5)
    inputs = torch.randn(2, 3, 16, 16)
    assert not model(inputs).equal(model(inputs))
    model.eval()
    assert model(inputs).equal(model(inputs))


def test_preact_resnet_rejects_zero_blocks():
    with pytest.raises(TutlibError, match="blocks must be >= 1, got 0"):
        preact_resnet(blocks=0)
