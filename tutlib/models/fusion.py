"""Fusing BatchNorm into convolutions, which makes inference faster."""

import collections
from typing import Any

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tutlib._utils.errors import TutlibError
from tutlib.models.tracing import get_module_calls, trace_model


def _find_fusable_pairs(model: nn.Module) -> list[tuple[str, str]]:
    """The names of each convolution and BatchNorm such that only the BatchNorm reads the convolution's output."""
    from timm.layers import BatchNormAct2d

    norms = [layer for layer in model.modules() if type(layer) in (nn.BatchNorm2d, BatchNormAct2d)]
    if not norms:
        return []
    try:
        calls = get_module_calls(trace_model(model, norms))
    except TutlibError:
        return []  # Without the graph, no pair is known to be safe.
    names = {node: str(node.target).removeprefix("0.") for node in calls}
    call_counts = collections.Counter(names.values())

    pairs = []
    for node in calls:
        source = next(iter(node.all_input_nodes), None)
        if source not in names or len(source.users) > 1:
            continue
        conv_name = names[source]
        norm_name = names[node]
        if call_counts[conv_name] > 1 or call_counts[norm_name] > 1:
            continue
        conv = model.get_submodule(conv_name)
        norm = model.get_submodule(norm_name)
        if type(conv) is nn.Conv2d and norm in norms and norm.track_running_stats:
            pairs.append((conv_name, norm_name))
    return pairs


def fuse_conv_bn(model: nn.Module) -> nn.Module:
    """Fuse each BatchNorm into the convolution before it: W' = s · W and b' = s · (b − μ) + β, where s = γ / σ.

    Args:
        model: Any model. It is changed in place, and is then suitable for inference only.

    Returns:
        `model`, in eval mode and in the channels-last memory format.
    """
    model.eval()
    for conv_name, norm_name in _find_fusable_pairs(model):
        conv: Any = model.get_submodule(conv_name)
        norm: Any = model.get_submodule(norm_name)
        model.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm))
        activation = getattr(norm, "act", nn.Identity())  # timm's BatchNormAct2d includes one.
        model.set_submodule(norm_name, activation)
    model.eval()  # New modules start in training mode.
    return model.to(memory_format=torch.channels_last)
