"""Dividing a model's logits by a temperature, which changes its confidences but not its predictions."""

import copy

import torch
from torch import Tensor, nn

from tutlib.models.forward import get_logits
from tutlib.models.structure import find_head


class TemperatureScaled(nn.Module):
    """Returns the logits of `model`, (N, classes), divided by `temperature`."""

    def __init__(self, model: nn.Module, temperature: float) -> None:
        super().__init__()
        self.model = model
        self.temperature = temperature

    def forward(self, inputs: Tensor) -> Tensor:
        return get_logits(self.model(inputs)) / self.temperature


def apply_temperature(model: nn.Module, temperature: float, inputs: Tensor) -> nn.Module:
    """Return a copy of `model`, in eval mode, whose logits are divided by `temperature`.

    If a linear layer gives the logits, its weights are divided, so that the architecture stays the same.

    Args:
        model: A classifier. It is not changed.
        temperature: From `fit_temperature`.
        inputs: A batch for the model.
    """
    model = copy.deepcopy(model).eval()
    name = find_head(model)
    if name is None or not isinstance(model.get_submodule(name), nn.Linear):
        return TemperatureScaled(model, temperature).eval()
    scaled = copy.deepcopy(model)
    with torch.no_grad():
        for parameter in scaled.get_submodule(name).parameters():
            parameter.div_(temperature)
        expected = get_logits(model(inputs))
        actual = temperature * get_logits(scaled(inputs))
    if (actual - expected).norm() <= 1e-3 * abs(temperature - 1) * expected.norm():
        return scaled
    return TemperatureScaled(model, temperature).eval()
