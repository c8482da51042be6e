"""Saving and loading factorized models."""

import copy
from pathlib import Path
from typing import Any

from torch import nn

from tutlib._utils.errors import TutlibError
from tutlib._utils.serialization import load_tensors, save_tensors
from tutlib.lowrank.layers import Factorized, replace_layer
from tutlib.models.fingerprint import describe_architecture, find_architecture_mismatch

FILE_KIND = "factorised model"  # Stored in every file, so its spelling cannot change.


def save_factorized(model: nn.Module, path: str | Path) -> None:
    """Save the weights, the ranks and a description of the architecture.

    Args:
        model: A model from `factorize`.
        path: The safetensors file to write.
    """
    ranks = {name: layer.rank for name, layer in model.named_modules() if isinstance(layer, Factorized)}
    architecture = describe_architecture(model)
    save_tensors(path, FILE_KIND, model.state_dict(), ranks=ranks, architecture=architecture)


def load_factorized(original: nn.Module, path: str | Path) -> nn.Module:
    """Rebuild a saved factorized model.

    Args:
        original: The architecture that was factorized, with any weights. It is not changed. One with other
            shapes, strides, activations or head counts raises `TutlibError`.
        path: A file from `save_factorized`.

    Returns:
        The saved model, in eval mode.
    """
    tensors, description = load_tensors(path, FILE_KIND)
    model = copy.deepcopy(original)
    try:
        for name, rank in description["ranks"].items():
            layer: Any = model.get_submodule(name)
            model = replace_layer(model, name, Factorized(layer, rank))
        model.load_state_dict(tensors)
        architecture = describe_architecture(model)
        mismatch = find_architecture_mismatch(architecture, description.get("architecture", architecture))
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise TutlibError(f"{path} is damaged, or was saved from another architecture: {error}") from error
    if mismatch:
        raise TutlibError(f"{path} was saved from another architecture: {mismatch}.")
    return model.eval()
