"""The frozen backbones that a run may use, and the model that it assembles from them."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tutlib.models.modification import set_head
from tutlib.models.multi_backbone import MultiBackbone, PooledBackbone

CNN = "efficientnet_b0"
CNN_FEATURE_MAPS = (1, 2, 3, 4)  # Their statistics describe textures and strokes.
TRANSFORMER = "dinov2_small"
TRANSFORMER_FEATURE_MAPS = (11,)
TRANSFORMER_PATCH_SIZE = 14
TRANSFORMER_SCALE = 0.75  # 168 pixels for 224, at about half of the cost.
# The weights in the head's fit of a backbone's usual features, and of its pooled feature maps.
BLOCK_WEIGHTS = {CNN: (0.45, 0.3), TRANSFORMER: (1.0, 0.5)}


@dataclass
class FeatureSet:
    """A frozen backbone with its features of every image."""

    name: str
    backbone: nn.Module
    features: Tensor  # (N, D)

    def get_feature_weights(self) -> Tensor:
        """Return each feature's weight (D,), so that a block counts the same whatever its width."""
        width = self.features.shape[1]
        if not isinstance(self.backbone, PooledBackbone):
            return torch.ones(width)
        main_weight, pooled_weight = BLOCK_WEIGHTS[self.name]
        main_width = self.get_main_features().shape[1]
        weights = torch.full((width,), pooled_weight / (width - main_width))
        weights[:main_width] = main_weight / main_width
        return weights

    def get_main_features(self) -> Tensor:
        """Return the features that the plain backbone's head receives."""
        if not isinstance(self.backbone, PooledBackbone):
            return self.features
        timm_model: Any = self.backbone.backbone
        return self.features[:, : timm_model.num_features]


def load_cnn(size: int) -> PooledBackbone:
    """Return the fast backbone, which every automatic run tries first."""
    return PooledBackbone(CNN, size, CNN_FEATURE_MAPS, pretrained=True).eval()


def load_transformer(size: int) -> PooledBackbone:
    """Return the slower and usually more accurate backbone, for images decoded at `size`."""
    patch_count = math.ceil(TRANSFORMER_SCALE * size / TRANSFORMER_PATCH_SIZE)
    input_size = TRANSFORMER_PATCH_SIZE * patch_count
    return PooledBackbone(TRANSFORMER, input_size, TRANSFORMER_FEATURE_MAPS, pretrained=True).eval()


def assemble_model(feature_sets: list[FeatureSet], head: nn.Linear, device: torch.device) -> nn.Module:
    """Return the model that applies `head` to the concatenated features of `feature_sets`."""
    backbones = [feature_set.backbone for feature_set in feature_sets]
    if isinstance(backbones[0], PooledBackbone):
        return MultiBackbone(backbones, head).to(device).eval()
    set_head(backbones[0], head)
    return backbones[0]
