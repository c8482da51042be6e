"""Small networks that train from scratch in seconds."""

import itertools
from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import nn

from tutlib._utils.devices import use_seed


def build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    """Convolution, BatchNorm and ReLU: (N, in_channels, H, W) to (N, out_channels, H / stride, W / stride)."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def small_cnn(
    classes: int = 10,
    widths: Sequence[int] = (16, 32, 64),
    *,
    device: torch.device | str = "cpu",
    seed: int = 0,
) -> nn.Module:
    """Build a small convolutional classifier for images (N, 3, H, W) of any size.

    Args:
        classes: The number of outputs.
        widths: The channel counts of the stem and of each stage. Each of them halves the resolution.
        device: The device of the returned model.
        seed: The seed of the initial weights.

    Returns:
        An `nn.Sequential` of `stem`, `stage1`, `stage2`, …, `pool` and `head`.
    """
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    with use_seed(seed):
        layers["stem"] = build_conv_block(3, widths[0], kernel_size=5, stride=2)
        for number, (in_channels, out_channels) in enumerate(itertools.pairwise(widths), start=1):
            layers[f"stage{number}"] = nn.Sequential(
                build_conv_block(in_channels, out_channels, stride=2),
                build_conv_block(out_channels, out_channels),
            )
        layers["pool"] = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        layers["head"] = nn.Linear(widths[-1], classes)
    model = nn.Sequential(layers).to(device)
    return model.to(memory_format=torch.channels_last)  # Convolutions are fastest in this format.
