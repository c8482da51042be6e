"""Checking that a description rebuilds the model that it was made from."""

import json
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from tutlib._utils.errors import TutlibError
from tutlib.architecture.description import Description, build_model, format_layer
from tutlib.models.forward import get_logits

TOLERANCE = 1e-4  # Relative to the norm of the outputs. Another memory format changes only the rounding.


def check_description(
    model: nn.Module,
    description: Description,
    tensors: Mapping[str, Tensor],
    inputs: Tensor,
    expected: Tensor,
) -> None:
    """Raise `TutlibError` unless the rebuilt model has the outputs of the original.

    Args:
        model: The original, for the error message.
        description: From `describe_model`.
        tensors: From `describe_model`, on the CPU.
        inputs: A batch on the CPU.
        expected: The original's logits for `inputs`.
    """
    try:
        rebuilt = build_model(json.loads(json.dumps(description)), tensors)
        with torch.no_grad():
            actual = get_logits(rebuilt(inputs))
    except Exception as error:  # The layers' own code may raise any type.
        raise TutlibError(
            f"Cannot save the model: after loading, it would fail with {error!r}.{_describe_custom_code(model)}"
        ) from error
    if actual.shape != expected.shape or not (actual - expected).norm() <= TOLERANCE * expected.norm():
        raise TutlibError(
            f"Cannot save the model: after loading, it would have other outputs.{_describe_custom_code(model)}"
        )


def _describe_custom_code(model: nn.Module) -> str:
    """A sentence that names the layers with a hook or a replaced `forward` from outside tutlib, or ""."""
    layers = []
    for name, layer in model.named_modules():
        hooks = [*layer._forward_pre_hooks.values(), *layer._forward_hooks.values()]
        has_custom_hook = any(not getattr(hook, "__module__", "").startswith("tutlib.") for hook in hooks)
        if has_custom_hook or "forward" in vars(layer):
            layers.append(format_layer(name, layer))
    if not layers:
        return ""
    return f" A hook or a replaced forward method is not saved. Remove it from {', '.join(layers)}."
