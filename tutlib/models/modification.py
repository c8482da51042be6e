"""Changing a pretrained network in place: its head, its stem, its weights and its running statistics."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from tutlib._utils.devices import get_device
from tutlib._utils.errors import TutlibError
from tutlib.models.hooks import use_eval_mode
from tutlib.models.structure import MLPHead, find_head


def _require_head(model: nn.Module) -> str:
    name = find_head(model)
    if not name:
        raise TutlibError("model does not end in a linear layer. Pass classes= to load_backbone to add one.")
    return name


def set_head(model: nn.Module, head: nn.Module) -> None:
    """Replace the model's classifier by `head`.

    Args:
        model: A model that ends in a linear layer. It is changed in place.
        head: Maps features (N, D) to the new outputs. It takes on the model's device and mode.
    """
    name = _require_head(model)
    head.to(get_device(model))
    head.train(model.training)
    model.set_submodule(name, head)


def build_mlp_head(width: int, hidden: int, classes: int, dropout: float) -> MLPHead:
    """A head with one hidden layer and dropout: (N, width) to (N, hidden) to (N, classes)."""
    return MLPHead(nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, classes))


def get_mlp_dropout(head: nn.Module) -> float | None:
    """The dropout probability of a head from `build_mlp_head`, and `None` for any other head."""
    match list(head.children()):
        case [nn.Linear(), nn.ReLU(), nn.Dropout(p=dropout), nn.Linear()]:
            return dropout
    return None


def replace_head(
    model: nn.Module, classes: int, hidden: int | None = None, dropout: float = 0.2
) -> nn.Module:
    """Replace the model's classifier by a randomly initialized one.

    Args:
        model: A model that ends in a linear layer. It is changed in place.
        classes: The number of outputs.
        hidden: The width of a hidden layer. By default the head is linear.
        dropout: The dropout probability after the hidden layer.

    Returns:
        The new head.
    """
    old_head = model.get_submodule(_require_head(model))
    linear_layers = [layer for layer in old_head.modules() if isinstance(layer, nn.Linear)]
    width = linear_layers[0].in_features
    head: nn.Module = nn.Linear(width, classes)
    if hidden:
        head = build_mlp_head(width, hidden, classes, dropout)
    set_head(model, head)
    return head


def has_nonstandard_classifier(model: nn.Module) -> bool:
    """Whether this is a timm model with several classifiers, or with a convolution as its classifier."""
    names = getattr(model, "pretrained_cfg", {}).get("classifier") or ()
    if isinstance(names, str):
        names = (names,)
    layers = [layer for name, layer in model.named_modules() if name in names and list(layer.parameters())]
    return len(layers) > 1 or any(isinstance(layer, nn.Conv2d) for layer in layers)


def _apply_linear_head(model: nn.Module, inputs: object, features: Tensor) -> Tensor:
    return model.get_submodule("linear_head")(features)


def append_linear_head(model: Any, classes: int) -> None:
    """Replace a timm model's classifiers by one linear layer, `linear_head`, on its pooled features.

    A forward hook calls the layer. Unlike a wrapper module, it keeps the names of all the other layers.
    """
    model.reset_classifier(0)
    model.linear_head = nn.Linear(model.head_hidden_size, classes)
    model.register_forward_hook(_apply_linear_head)


def adapt_stem(model: nn.Module, channels: int) -> None:
    """Change the number of input channels of the first convolution, and keep its pretrained filters.

    Args:
        model: A model for RGB images. It is changed in place.
        channels: 1, or at least 3. A single channel gets the sum of the RGB filters. Extra channels get
            filters of zeros, so they have no effect before training.
    """
    if channels != 1 and channels < 3:
        raise TutlibError(f"channels must be 1 or >= 3, got {channels}.")
    convolutions = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    if not convolutions:
        raise TutlibError(f"model must contain a Conv2d, got a {type(model).__name__} without one.")
    stem = convolutions[0]
    filters = stem.weight.detach()  # (out_channels, 3, height, width)
    out_channels, in_channels, height, width = filters.shape
    if in_channels != 3:
        raise TutlibError(f"The model's first convolution must have 3 input channels, got {in_channels}.")
    if channels == 1:
        filters = filters.sum(1, keepdim=True)
    else:
        extra_filters = filters.new_zeros(out_channels, channels - 3, height, width)
        filters = torch.cat([filters, extra_filters], dim=1)
    stem.weight = nn.Parameter(filters, stem.weight.requires_grad)
    stem.in_channels = channels


@dataclass
class LoadReport:
    """The names of the tensors that `load_matching` loaded, and of those that it skipped."""

    loaded: list[str]
    wrong_shape: list[str]
    missing: list[str]  # In the model, not in the weights.
    unexpected: list[str]  # In the weights, not in the model.


def load_matching(model: nn.Module, weights: Mapping[str, Tensor]) -> LoadReport:
    """Load each tensor whose name and shape match. If none does, raise `TutlibError`.

    Args:
        model: It is changed in place.
        weights: A state dict, such as that of the same architecture with another class count.

    Returns:
        The names of the loaded and the skipped tensors.
    """
    state = model.state_dict()
    common_names = [name for name in state if name in weights]
    loaded = [name for name in common_names if state[name].shape == weights[name].shape]
    if not loaded:
        raise TutlibError(
            f"No tensor in weights matches the model by name and shape. The model's first names are "
            f"{list(state)[:2]}, and those in weights are {list(weights)[:2]}."
        )
    model.load_state_dict({name: weights[name] for name in loaded}, strict=False)
    return LoadReport(
        loaded,
        wrong_shape=[name for name in common_names if state[name].shape != weights[name].shape],
        missing=[name for name in state if name not in weights],
        unexpected=[name for name in weights if name not in state],
    )


def reestimate_batchnorm(model: nn.Module, batches: Iterable[Tensor]) -> None:
    """Replace BatchNorm's running statistics by their average over `batches`. On a target domain, this is AdaBN.

    Paper: https://arxiv.org/abs/1603.04779

    Args:
        model: It is changed in place. Frozen layers keep their statistics.
        batches: Batches of the model's inputs, without labels.
    """
    norms = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
    original_momenta = [norm.momentum for norm in norms]
    row_count = 0
    # Dropout stays off, as it will be when the statistics are used.
    with use_eval_mode(model), torch.no_grad():
        try:
            for batch in batches:
                row_count += len(batch)
                for norm in norms:
                    norm.training = True
                    norm.momentum = len(batch) / row_count  # A cumulative average, weighted by batch size.
                model(batch.to(get_device(model)))
        finally:
            for norm, momentum in zip(norms, original_momenta):
                norm.momentum = momentum
    if not row_count:
        raise TutlibError("batches must contain at least one input, got none.")
