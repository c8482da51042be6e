"""The allow-list of layer types. A saved model can contain no others, so loading it runs no code from the file."""

import importlib
import sys

from torch import nn

from tutlib.adapt import DomainAdversarial
from tutlib.architecture.graph import LayerGraph
from tutlib.ensemble import Ensemble, Voting
from tutlib.lora import LoRALinear
from tutlib.lowrank.layers import Factorized
from tutlib.models.attention import UnpackedAttention
from tutlib.models.multi_backbone import MultiBackbone, PooledBackbone
from tutlib.models.preact import Bottleneck, GaussianNoise
from tutlib.models.structure import MLPHead
from tutlib.models.temperature import TemperatureScaled

# To make a class savable, add it here. Its `__init__` is not called on loading, so `forward` may read only
# submodules, parameters, buffers and the attributes that `encode_value` supports. Saved files contain the
# names of the class and of its attributes, so these must not change.
LAYER_TYPES: list[type[nn.Module]] = [
    Bottleneck,
    DomainAdversarial,
    Ensemble,
    Factorized,
    GaussianNoise,
    LayerGraph,
    LoRALinear,
    MLPHead,
    MultiBackbone,
    PooledBackbone,
    TemperatureScaled,
    UnpackedAttention,
    Voting,
]
# Every `nn.Module` that these packages define is allowed too.
LIBRARY_PACKAGES = ("torch.nn.modules", "timm.layers", "timm.models", "torchvision.models", "torchvision.ops")


def get_type_name(layer_type: type) -> str | None:
    """The name of a layer type in a saved model, or `None` if the type is not allowed."""
    if layer_type in LAYER_TYPES:
        return layer_type.__name__
    if getattr(nn, layer_type.__name__, None) is layer_type:
        name = f"nn.{layer_type.__name__}"
    else:
        name = f"{layer_type.__module__}.{layer_type.__name__}"
    return name if find_layer_type(name) is layer_type else None


def find_layer_type(name: str) -> type[nn.Module] | None:
    """The allowed layer type that `get_type_name` calls `name`, or `None`."""
    module_name, _, class_name = name.rpartition(".")
    if not module_name:
        return next((layer_type for layer_type in LAYER_TYPES if layer_type.__name__ == name), None)
    if module_name == "nn":
        module_name = "torch.nn.modules"
    for package in LIBRARY_PACKAGES:
        prefix = f"{package}."
        if f"{module_name}.".startswith(prefix):
            importlib.import_module(package)  # A name from the file is never imported.
            layer_type = getattr(sys.modules.get(module_name), class_name, None)
            is_layer = isinstance(layer_type, type) and issubclass(layer_type, nn.Module)
            if is_layer and layer_type.__module__.startswith(prefix):
                return layer_type
    return None
