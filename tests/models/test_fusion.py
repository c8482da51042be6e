import copy

import torch
from model_helpers import assert_close_in_norm
from torch import nn

from tutlib.models import reestimate_batchnorm, small_cnn
from tutlib.models.fusion import fuse_conv_bn


def test_fuse_conv_bn_removes_batchnorm_and_preserves_the_outputs():
    model = small_cnn()
    inputs = torch.randn(4, 3, 16, 16)
    reestimate_batchnorm(model, [3 * inputs + 1])
    fused = fuse_conv_bn(copy.deepcopy(model))
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in fused.modules())
    assert_close_in_norm(fused(inputs), model.eval()(inputs))


class SkipConnection(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 1)
        self.norm = nn.BatchNorm2d(3)

    def forward(self, inputs):
        features = self.conv(inputs)
        return self.norm(features) + features


def test_fuse_conv_bn_skips_a_convolution_whose_output_is_used_twice():
    model = SkipConnection()
    inputs = torch.randn(4, 3, 5, 5)
    reestimate_batchnorm(model, [3 * inputs + 1])
    fused = fuse_conv_bn(copy.deepcopy(model))
    assert_close_in_norm(fused(inputs), model.eval()(inputs))
