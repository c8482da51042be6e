"""Feature extractors for digits (N, 3, 28, 28), as arguments of `DomainAdversarial`.

Example:
    model = DomainAdversarial(*fast_digit_features())
"""

import torch
from torch import nn

from tutlib.models.small import build_conv_block


def paper_digit_features() -> tuple[nn.Module, int]:
    """Build the two convolutions of the DANN paper's MNIST network.

    Paper: https://arxiv.org/abs/1505.07818

    Returns:
        The extractor, and its number of features.
    """
    extractor = nn.Sequential(
        nn.Conv2d(3, 32, kernel_size=5),  # (N, 32, 24, 24)
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 48, kernel_size=5),  # (N, 48, 8, 8)
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
    )
    return extractor.to(memory_format=torch.channels_last), 48 * 4 * 4


def fast_digit_features() -> tuple[nn.Module, int]:
    """Build four convolutions and a linear layer, all with BatchNorm.

    Returns:
        The extractor, and its number of features.
    """
    extractor = nn.Sequential(
        build_conv_block(3, 24, kernel_size=5, stride=2),  # (N, 24, 14, 14)
        build_conv_block(24, 48, stride=2),  # (N, 48, 7, 7)
        build_conv_block(48, 48),
        build_conv_block(48, 64, stride=2),  # (N, 64, 4, 4)
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(64 * 4 * 4, 128, bias=False),
        nn.BatchNorm1d(128),
        nn.ReLU(),
    )
    return extractor.to(memory_format=torch.channels_last), 128


def deep_digit_features() -> tuple[nn.Module, int]:
    """Build seven convolutions and average pooling. On a CPU it is 20 times slower than `fast_digit_features`.

    Returns:
        The extractor, and its number of features.
    """
    extractor = nn.Sequential(
        build_conv_block(3, 64),
        build_conv_block(64, 64),
        nn.MaxPool2d(2),  # (N, 64, 14, 14)
        build_conv_block(64, 128),
        build_conv_block(128, 128),
        build_conv_block(128, 128),
        nn.MaxPool2d(2),  # (N, 128, 7, 7)
        build_conv_block(128, 256),
        build_conv_block(256, 256),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )
    return extractor.to(memory_format=torch.channels_last), 256
