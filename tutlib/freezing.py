"""Freezing parts of a network, and giving each stage its own learning rate.

A stage is an entry of `tutlib.models.stages`: the stem, a group of blocks, or the head.
"""

from collections.abc import Sequence
from typing import Any

from torch import nn

from tutlib._utils.errors import TutlibError
from tutlib.models.running_statistics import get_norm_layers, has_frozen_statistics, set_statistics_frozen
from tutlib.models.structure import stages


def freeze(module: nn.Module) -> nn.Module:
    """Freeze the weights and the running statistics. A later `train()` does not undo it.

    Args:
        module: A model or a part of one. It is changed in place.

    Returns:
        `module`.
    """
    for parameter in module.parameters():
        parameter.requires_grad_(False)
        parameter.grad = None  # An optimizer would keep applying a stale gradient.
    for norm in get_norm_layers(module).values():
        # Adds a forward pre-hook that puts the layer in eval mode for each call.
        set_statistics_frozen(norm, True)
    return module


def unfreeze(module: nn.Module, statistics: bool = True) -> nn.Module:
    """Undo `freeze`.

    Args:
        module: A model or a part of one. It is changed in place.
        statistics: Whether to unfreeze the running statistics as well as the weights.

    Returns:
        `module`.
    """
    module.requires_grad_(True)
    if statistics:
        for norm in get_norm_layers(module).values():
            set_statistics_frozen(norm, False)
    return module


def freeze_first(model: nn.Module, count: int, starts: Sequence[str] | None = None) -> None:
    """Freeze the first `count` stages, and unfreeze the others.

    Args:
        model: It is changed in place.
        count: The number of frozen stages, including the stem.
        starts: The layers at which stages begin, as in `stages`.

    Example:
        freeze_first(resnet, 5)  # The stem and layer1 to layer4, so only the head trains.
    """
    model_stages = stages(model, starts)
    if not 0 <= count <= len(model_stages):
        raise TutlibError(f"count must be between 0 and the model's {len(model_stages)} stages, got {count}.")
    for index, stage in enumerate(model_stages.values()):
        if index < count:
            freeze(stage)
        else:
            unfreeze(stage)


def thaw_next(model: nn.Module, statistics: bool = True, starts: Sequence[str] | None = None) -> str | None:
    """Gradual unfreezing: unfreeze the frozen stage that is nearest to the output.

    Paper: https://arxiv.org/abs/1801.06146

    Args:
        model: It is changed in place.
        statistics: Whether to unfreeze the running statistics as well as the weights.
        starts: The layers at which stages begin, as in `stages`.

    Returns:
        The name of that stage, or `None` if no stage is frozen.
    """
    for name, stage in reversed(stages(model, starts).items()):
        if not all(parameter.requires_grad for parameter in stage.parameters()):
            unfreeze(stage, statistics)
            return name
    return None


def count_parameters(module: nn.Module, trainable: bool = False) -> int:
    """Count the scalar parameters.

    Args:
        module: A model or a part of one.
        trainable: Whether to count only the parameters with `requires_grad=True`.

    Returns:
        The count, in which a shared parameter appears once.
    """
    parameters = list(module.parameters())
    if trainable:
        parameters = [parameter for parameter in parameters if parameter.requires_grad]
    return sum(parameter.numel() for parameter in parameters)


def _describe_statistics(module: nn.Module) -> str:
    frozen_flags = [has_frozen_statistics(norm) for norm in get_norm_layers(module).values()]
    if not frozen_flags:
        return "none"
    if all(frozen_flags):
        return "held"
    if any(frozen_flags):
        return "mixed"
    return "live"


def freezing_summary(model: nn.Module, starts: Sequence[str] | None = None) -> dict[str, dict[str, Any]]:
    """Report what is frozen in each stage.

    Args:
        model: Any model.
        starts: The layers at which stages begin, as in `stages`.

    Returns:
        For each stage, the counts "parameters" and "trainable", and the state of its running "statistics":
        "held" (frozen), "live" (updated in training), "mixed" or "none".
    """
    summary = {}
    for name, stage in stages(model, starts).items():
        summary[name] = {
            "parameters": count_parameters(stage),
            "trainable": count_parameters(stage, trainable=True),
            "statistics": _describe_statistics(stage),
        }
    return summary


def discriminative_groups(
    model: nn.Module, lr: float, decay: float = 0.5, starts: Sequence[str] | None = None
) -> list[dict[str, Any]]:
    """Discriminative learning rates: a stage that is k stages before the last one gets lr · decayᵏ.

    Paper: https://arxiv.org/abs/1801.06146

    Args:
        model: Any model.
        lr: The learning rate of the last stage.
        decay: The ratio of a stage's learning rate to the next stage's.
        starts: The layers at which stages begin, as in `stages`.

    Returns:
        One parameter group per stage, from input to output, with the keys "name", "params" and "lr".

    Example:
        optimizer = torch.optim.AdamW(discriminative_groups(model, lr=1e-3))
    """
    model_stages = stages(model, starts)
    groups = []
    for index, (name, stage) in enumerate(model_stages.items()):
        distance_to_output = len(model_stages) - 1 - index
        stage_lr = lr * decay**distance_to_output
        groups.append({"name": name, "params": list(stage.parameters()), "lr": stage_lr})
    return groups
