"""One small instance of each architecture family, for the tests of functions that take any model."""

import copy
import functools
from dataclasses import dataclass

import pytest
import torch
import torchvision
from torch import nn

from tutlib.models import load_backbone, reestimate_batchnorm

CLASS_COUNT = 7


@dataclass(frozen=True)
class Family:
    name: str
    image_size: int
    feature_count: int
    stage_count: int  # Between the stem and the head.

    def build_model(self):
        return copy.deepcopy(build_cached_model(self))

    def generate_inputs(self, count=2):
        return torch.randn(count, 3, self.image_size, self.image_size)


FAMILIES = [
    Family("resnet18", 32, 512, 4),
    Family("resnet50", 32, 2048, 4),
    Family("efficientnet_b0", 32, 1280, 7),
    Family("densenet121", 32, 1024, 4),
    Family("dinov2_small", 28, 384, 12),
    Family("mobilenetv3_small_100", 32, 1024, 5),
    Family("torchvision resnet18", 32, 512, 4),
    Family("torchvision efficientnet_b0", 32, 1280, 7),
    Family("torchvision densenet121", 32, 1024, 4),
    Family("torchvision vit", 32, 48, 8),
]
parametrize_families = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)


@functools.cache
def build_cached_model(family):
    # Forking makes a test's random draws independent of whether the model is already cached.
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        if family.name == "torchvision vit":
            model = torchvision.models.VisionTransformer(32, 16, 8, 2, 48, 96, num_classes=CLASS_COUNT)
            nn.init.normal_(model.heads.head.weight)
        elif family.name.startswith("torchvision "):
            architecture = family.name.removeprefix("torchvision ")
            model = torchvision.models.get_model(architecture, num_classes=CLASS_COUNT)
        else:
            model, _ = load_backbone(family.name, CLASS_COUNT, family.image_size, pretrained=False)
        reestimate_batchnorm(model, [family.generate_inputs(16)])
    return model.eval()


def assert_close_in_norm(actual, expected):
    error = (actual - expected).norm()
    assert error <= 2e-3 * expected.norm(), f"The error has norm {error}, and expected has {expected.norm()}."


def count_forward_hooks(model):
    return sum(len(layer._forward_hooks) for layer in model.modules())


class UnusedLayerModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.used = nn.Linear(2, 3)
        self.unused = nn.Linear(2, 3)

    def forward(self, inputs):
        return self.used(inputs)
