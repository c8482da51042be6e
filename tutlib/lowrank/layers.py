"""One layer as the product of two low-rank factors."""

from typing import Any

import torch
from torch import Tensor, nn

from tutlib.lowrank.statistics import Layer, OutputStatistics


class Factorized(nn.Sequential):
    """A replacement for `layer`: the same operation to `rank` channels, then a 1×1 convolution or a linear layer.

    Args:
        layer: Gives the shapes, device, dtype and mode. Its weights are not copied.
        rank: The number of channels between the two factors.
    """

    def __init__(self, layer: Layer, rank: int) -> None:
        tensor_options: dict[str, Any] = {"device": layer.weight.device, "dtype": layer.weight.dtype}
        if isinstance(layer, nn.Linear):
            super().__init__(
                nn.Linear(layer.in_features, rank, bias=False, **tensor_options),
                nn.Linear(rank, layer.out_features, **tensor_options),
            )
        else:
            names = ("kernel_size", "stride", "padding", "dilation", "padding_mode")
            conv_options = {name: getattr(layer, name) for name in names}
            super().__init__(
                nn.Conv2d(layer.in_channels, rank, bias=False, **conv_options, **tensor_options),
                nn.Conv2d(rank, layer.out_channels, kernel_size=1, **tensor_options),
            )
        self.rank = rank
        self.train(layer.training)
        self.requires_grad_(layer.weight.requires_grad)

    @property
    def weight(self) -> Tensor:
        """The product of the factors, for a parent that reads its layer's weight instead of calling the layer."""
        first = self.get_parameter("0.weight")  # (rank, inputs, ...)
        second = self.get_parameter("1.weight")  # (outputs, rank, ...)
        product = second.flatten(1) @ first.flatten(1)
        return product.view(len(second), *first.shape[1:])

    @property
    def bias(self) -> Tensor:
        return self.get_parameter("1.bias")


def factorize_layer(layer: Layer, rank: int, statistics: OutputStatistics | None = None) -> Factorized:
    """Approximate y = W x + b by projecting y on `rank` directions U: y ≈ μ + U Uᵀ (y − μ).

    Without `statistics`, U is W's leading left singular vectors and μ = b, which is the truncated SVD.
    With them, U is the principal components of the outputs, and μ is their mean.

    Paper: https://arxiv.org/abs/1505.06798

    Args:
        layer: A linear layer, or a convolution without groups. It is not changed.
        rank: The number of directions.
        statistics: The layer's entry in `compute_output_statistics`.

    Returns:
        Two layers, with the weights Uᵀ W and U.
    """
    weight = layer.weight.detach().flatten(1).cpu().double()  # (outputs, inputs)
    bias = weight.new_zeros(len(weight))  # (outputs,)
    if layer.bias is not None:
        bias = layer.bias.detach().cpu().double()

    # The eigenvectors of W Wᵀ are W's left singular vectors, and are faster to compute than a full SVD.
    covariance = weight @ weight.T  # (outputs, outputs), for inputs of unit covariance
    mean = bias
    channel_scales = torch.ones_like(bias)
    if statistics is not None and statistics.row_count:
        mean = statistics.mean
        measured_covariance = statistics.covariance
        # A small multiple of W Wᵀ orders the directions in which the calibration data has no variance.
        shrinkage = 1e-3 * measured_covariance.trace() / covariance.trace().clamp_min(1e-30) + 1e-12
        covariance = measured_covariance + covariance * shrinkage
        if statistics.norm_scales is not None and statistics.norm_scales.any():
            min_scale = 1e-3 * statistics.norm_scales.mean().item()
            channel_scales = statistics.norm_scales.cpu().double().clamp_min(min_scale)

    # Minimize the error after the next BatchNorm, which scales each channel.
    scaled_covariance = covariance * channel_scales.outer(channel_scales)
    eigenvectors = torch.linalg.eigh(scaled_covariance).eigenvectors  # By ascending eigenvalue.
    directions = eigenvectors.flip(1)[:, :rank]  # (outputs, rank)
    down_projection = directions.T * channel_scales  # (rank, outputs)
    up_projection = directions / channel_scales[:, None]  # (outputs, rank)

    state = {
        "0.weight": down_projection @ weight,
        "1.weight": up_projection,
        "1.bias": mean + up_projection @ (down_projection @ (bias - mean)),
    }
    factorized = Factorized(layer, rank=directions.shape[1])
    for name, parameter in factorized.named_parameters():
        state[name] = state[name].reshape(parameter.shape)
    factorized.load_state_dict(state)
    return factorized


def replace_layer(model: nn.Module, name: str, factorized: Factorized) -> nn.Module:
    """Set the submodule `name`, and return the model. The name "" replaces the model itself."""
    if not name:
        return factorized
    model.set_submodule(name, factorized)
    return model
