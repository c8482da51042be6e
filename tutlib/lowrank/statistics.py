"""The mean and covariance of each layer's outputs on calibration data."""

import collections
import functools
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tutlib._utils.devices import get_device
from tutlib._utils.errors import TutlibError
from tutlib.models.hooks import use_eval_mode

Layer = nn.Conv2d | nn.Linear
ROWS_PER_INPUT = 256  # Adjacent positions of a feature map are highly correlated, so a sample is enough.


def sample_rows(layer: nn.Module, activations: Tensor, max_row_count: int) -> Tensor:
    """The channel vectors at up to `max_row_count` positions, (rows, C). Equal shapes give equal positions."""
    if isinstance(layer, nn.Conv2d):
        activations = activations.movedim(1, -1)  # (N, H, W, C)
    rows = activations.reshape(-1, activations.shape[-1])
    generator = torch.Generator().manual_seed(0)
    indices = torch.randperm(len(rows), generator=generator)[:max_row_count]
    return rows[indices].to(torch.promote_types(rows.dtype, torch.float32))


@dataclass
class OutputStatistics:
    """Running sums over one layer's outputs, in float64."""

    row_count: int = 0
    row_sum: Any = 0  # (C,)
    outer_product_sum: Any = 0  # (C, C)
    norm_scales: Tensor | None = None  # (C,): the factor by which the next BatchNorm multiplies each channel.

    def add_rows(self, rows: Tensor) -> None:
        """Accumulate outputs of shape (rows, C)."""
        self.row_count += len(rows)
        self.row_sum = self.row_sum + rows.sum(0).cpu().double()
        self.outer_product_sum = self.outer_product_sum + (rows.T @ rows).cpu().double()

    @property
    def mean(self) -> Tensor:
        return self.row_sum / self.row_count

    @property
    def covariance(self) -> Tensor:
        return self.outer_product_sum / self.row_count - self.mean.outer(self.mean)


def _check_calibration_batch(batch: object) -> None:
    if not isinstance(batch, Tensor):
        raise TutlibError(
            f"Each batch of calibration must be one tensor of inputs, got {type(batch).__name__}."
        )
    if not batch.isfinite().all():
        raise TutlibError("Each batch of calibration must be finite, got NaN or infinity.")


def compute_output_statistics(model: nn.Module, calibration: Iterable[Tensor]) -> dict[str, OutputStatistics]:
    """Run `model` once over `calibration`, in eval mode, and accumulate statistics of its layers' outputs.

    Args:
        model: Any model. It is not changed.
        calibration: Batches of the model's inputs, without labels.

    Returns:
        The statistics of each convolution and linear layer that was called, by name.
    """
    statistics: dict[str, OutputStatistics] = collections.defaultdict(OutputStatistics)
    # The latest layer and its output, to recognize a BatchNorm that directly follows it.
    latest_name = ""
    latest_output = None

    def record_output(name: str, layer: nn.Module, inputs: object, output: Tensor) -> None:
        nonlocal latest_name, latest_output
        statistics[name].add_rows(sample_rows(layer, output, ROWS_PER_INPUT * len(output)))
        latest_name = name
        latest_output = output

    def record_norm_scales(norm: Any, inputs: tuple[Tensor]) -> None:
        if inputs[0] is not latest_output or norm.running_var is None:
            return
        scales = (norm.running_var + norm.eps).rsqrt()
        if norm.affine:
            scales = scales * norm.weight.abs()
        statistics[latest_name].norm_scales = scales

    with ExitStack() as hooks, use_eval_mode(model), torch.no_grad():
        for name, module in model.named_modules():
            if isinstance(module, Layer):
                hooks.enter_context(module.register_forward_hook(functools.partial(record_output, name)))
            elif isinstance(module, nn.BatchNorm2d):
                hooks.enter_context(module.register_forward_pre_hook(record_norm_scales))
        for batch in calibration:
            _check_calibration_batch(batch)
            model(batch.to(get_device(model)))
    if not statistics:
        raise TutlibError("calibration is empty, or the model calls no Conv2d or Linear layer on it.")
    return dict(statistics)
