"""Least-squares correction of a factorized model, so that the errors of its layers do not accumulate."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from tutlib._utils.devices import get_device
from tutlib.lowrank.statistics import sample_rows
from tutlib.models.hooks import use_eval_mode

# Refitting runs its inputs as one batch and stores a sample of each layer's outputs. These bound its memory.
MAX_INPUT_VALUES = 10_000_000
MAX_ROWS = 6000


def _fit_ridge_regression(layer: Any, inputs: Tensor, targets: Tensor) -> None:
    """Update `layer` so that it maps `inputs` (rows, rank) to `targets` (rows, outputs)."""
    weight = layer.weight.flatten(1)  # (outputs, rank)
    input_mean = inputs.mean(0)
    target_mean = targets.mean(0)
    inputs = inputs - input_mean
    targets = targets - target_mean
    residuals = targets - inputs @ weight.T.to(inputs)  # (rows, outputs)

    gram = (inputs.T @ inputs).cpu().double()  # (rank, rank)
    cross_products = (inputs.T @ residuals).cpu().double()  # (rank, outputs)
    # A penalty equivalent to `rank` rows keeps the weight near its initial value when rows are few.
    penalties = gram.diagonal() * len(gram) / len(inputs) + 1e-6 * gram.diagonal().mean() + 1e-12
    correction = torch.linalg.solve(gram + penalties.diag(), cross_products)  # (rank, outputs)

    weight = weight + correction.T.to(weight)
    layer.weight.copy_(weight.view_as(layer.weight))
    layer.bias.copy_(target_mean - weight.to(inputs) @ input_mean)


def refit_layers(
    model: nn.Module,
    original: nn.Module,
    original_layers: Mapping[nn.Module, nn.Module],
    batches: Sequence[Tensor],
) -> None:
    """Fit layers of `model` to the outputs of layers of `original`, in execution order.

    Each is fitted just before it runs, so its inputs include the effect of all the earlier fits.

    Paper: https://arxiv.org/abs/1505.06798

    Args:
        model: The factorized model. It is changed in place.
        original: The model before factorization.
        original_layers: For each 1×1 convolution or linear layer to fit, the layer of `original` to match.
        batches: Calibration inputs. Those with the first batch's input shape are used.
    """
    input_shape = batches[0].shape[1:]
    inputs = torch.cat([batch for batch in batches if batch.shape[1:] == input_shape])
    input_count = max(1, MAX_INPUT_VALUES // input_shape.numel())
    inputs = inputs[:input_count].to(get_device(model))
    expected_outputs: dict[nn.Module, Tensor] = {}

    def record_output(layer: nn.Module, arguments: object, output: Tensor) -> None:
        if layer not in expected_outputs:  # A layer that runs twice is fitted on its first call.
            expected_outputs[layer] = sample_rows(layer, output, MAX_ROWS)

    def refit_layer(layer: nn.Module, arguments: tuple[Tensor]) -> None:
        targets = expected_outputs.pop(original_layers[layer], None)
        if targets is not None:
            _fit_ridge_regression(layer, sample_rows(layer, arguments[0], MAX_ROWS), targets)

    with ExitStack() as hooks, use_eval_mode(original), use_eval_mode(model), torch.no_grad():
        for layer, original_layer in original_layers.items():
            hooks.enter_context(original_layer.register_forward_hook(record_output))
            hooks.enter_context(layer.register_forward_pre_hook(refit_layer))
        original(inputs)
        model(inputs)
