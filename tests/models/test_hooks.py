import pytest
import torch
from model_helpers import UnusedLayerModel, count_forward_hooks
from torch import nn

from tutlib import TutlibError
from tutlib.models.hooks import LayerOutputs, use_eval_mode


def test_layer_outputs_are_captured_before_an_in_place_activation():
    model = nn.Sequential(nn.Identity(), nn.ReLU(inplace=True))
    assert LayerOutputs(model, ["0"])(torch.tensor([[-1.0, 2.0]])).tolist() == [[-1, 2]]


def test_layer_outputs_are_transformed_and_split_by_name():
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 4))
    inputs = torch.randn(5, 2)
    factors = {"1": 10, "0": 2}
    extractor = LayerOutputs(model, ["1", "0"], lambda name, output: factors[name] * output)
    outputs = extractor.split_by_layer(extractor(inputs))
    torch.testing.assert_close(outputs, {"1": 10 * model(inputs), "0": 2 * model[0](inputs)})
    assert count_forward_hooks(model) == 0


def test_layer_outputs_rejects_a_layer_that_is_never_called():
    with pytest.raises(TutlibError, match="never calls layer 'unused'"):
        LayerOutputs(UnusedLayerModel(), ["used", "unused"])(torch.randn(1, 2))


def test_use_eval_mode_restores_the_mode_of_each_layer():
    model = nn.Sequential(nn.Dropout(), nn.Dropout().eval())
    with use_eval_mode(model):
        assert [layer.training for layer in model] == [False, False]
    assert [layer.training for layer in model] == [True, False]
