"""A pre-activation bottleneck ResNet for 32×32 images."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from tutlib._utils.devices import use_seed
from tutlib._utils.errors import TutlibError

EXPANSION = 4  # A block's output channels, as a multiple of its inner width.


class Bottleneck(nn.Module):
    """Reduce to `width` channels, convolve, and expand. BatchNorm and ReLU precede each convolution."""

    def __init__(self, in_channels: int, width: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(in_channels), nn.ReLU(inplace=True))
        self.residual = nn.Sequential(
            nn.Conv2d(in_channels, width, kernel_size=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, kernel_size=3, stride=stride, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, out_channels, kernel_size=1, bias=False),
        )
        self.project = None
        if in_channels != out_channels or stride > 1:  # The shortcut must match the residual's shape.
            self.project = nn.Conv2d(in_channels, out_channels, kernel_size=1, stride=stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activate(x)  # (N, in_channels, H, W)
        residual = self.residual(activated)  # (N, out_channels, H / stride, W / stride)
        shortcut = x if self.project is None else self.project(activated)
        return residual + shortcut


class GaussianNoise(nn.Module):
    """Adds noise in training mode, and is the identity in eval mode.

    Args:
        std: The standard deviation of the noise.
    """

    def __init__(self, std: float) -> None:
        super().__init__()
        self.std = std

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.std == 0:
            return x
        return x + self.std * torch.randn_like(x)


def _build_group(in_channels: int, width: int, block_count: int, stride: int) -> nn.Sequential:
    """Only the first block changes the resolution and the channel count."""
    out_channels = EXPANSION * width
    group = nn.Sequential(Bottleneck(in_channels, width, out_channels, stride))
    for _ in range(block_count - 1):
        group.append(Bottleneck(out_channels, width, out_channels, stride=1))
    return group


def preact_resnet(
    width: int = 40,
    blocks: int = 3,
    classes: int = 10,
    noise: float = 0.0,
    stem_stride: int = 1,
    *,
    device: torch.device | str = "cpu",
    seed: int = 0,
) -> nn.Module:
    """Build a pre-activation ResNet for images (N, 3, H, W). The defaults give about 1.9 million parameters.

    Paper: https://arxiv.org/abs/1603.05027

    Args:
        width: The stem's channel count, and the inner width of the first group. It doubles in each later group.
        blocks: The number of blocks per group.
        classes: The number of outputs.
        noise: The standard deviation of the noise that is added to the pooled features in training.
        stem_stride: The stride of the first convolution.
        device: The device of the returned model.
        seed: The seed of the initial weights.

    Returns:
        An `nn.Sequential` of `stem`, `group1` to `group3`, `pool` and `classifier`.
    """
    if blocks < 1:
        raise TutlibError(f"blocks must be >= 1, got {blocks}.")
    feature_count = EXPANSION * 4 * width
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    with use_seed(seed):
        kernel_size = 2 * stem_stride + 1
        layers["stem"] = nn.Conv2d(3, width, kernel_size, stem_stride, padding=kernel_size // 2, bias=False)
        layers["group1"] = _build_group(width, width, blocks, stride=1)
        layers["group2"] = _build_group(EXPANSION * width, 2 * width, blocks, stride=2)
        layers["group3"] = _build_group(EXPANSION * 2 * width, 4 * width, blocks, stride=2)
        layers["pool"] = nn.Sequential(
            nn.BatchNorm2d(feature_count),
            nn.ReLU(inplace=True),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            GaussianNoise(noise),
        )
        layers["classifier"] = nn.Linear(feature_count, classes)
    model = nn.Sequential(layers).to(device)
    return model.to(memory_format=torch.channels_last)
