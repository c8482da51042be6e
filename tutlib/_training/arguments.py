"""Checks of the loss, the parameter groups, the optimizer and the targets that training receives."""

import inspect
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tutlib._utils.checks import check_non_negative, describe_tensor
from tutlib._utils.errors import TutlibError

CUSTOM_LOSS_ADVICE = (
    "For regression or multi-label targets, pass a loss such as "
    "loss=lambda model, batch, progress: F.mse_loss(model(batch[0]), batch[1])."
)
PROBABILITY_TOLERANCE = 0.01  # Allows for rows that were rounded to half precision.


def check_loss(loss: Any) -> None:
    """Check that `loss` can be called as loss(model, batch, progress)."""
    function = loss.forward if isinstance(loss, nn.Module) else loss
    try:
        inspect.signature(function).bind("model", "batch", "progress")
    except TypeError as error:
        raise TutlibError(
            f"loss must take (model, batch, progress), got {loss!r}: {error}. Wrap a PyTorch criterion as "
            "lambda model, batch, progress: criterion(model(batch[0]), batch[1])."
        ) from error


def check_groups(groups: Any, model_parameters: Iterable[Tensor]) -> list[dict[str, Any]]:
    """Return a copy of the optimizer's parameter `groups`, in which each "params" is a list."""
    if isinstance(groups, Mapping) or not isinstance(groups, Iterable):
        raise TutlibError(f"groups must be a list of dictionaries, got {type(groups).__name__}.")
    checked_groups = []
    grouped_ids = set()
    for index, group in enumerate(groups):
        name = f"groups[{index}]"
        if not isinstance(group, Mapping) or not isinstance(group.get("params"), Iterable):
            raise TutlibError(
                f"{name} must be a dictionary such as {{'params': layer.parameters(), 'lr': 0.01}}."
            )
        group = dict(group)
        group["params"] = [group["params"]] if isinstance(group["params"], Tensor) else list(group["params"])
        for parameter in group["params"]:
            if not isinstance(parameter, Tensor):
                raise TutlibError(
                    f"{name}['params'] must contain parameters, got {type(parameter).__name__}."
                )
            if id(parameter) in grouped_ids:
                raise TutlibError(f"{name} repeats a parameter of {describe_tensor(parameter)}.")
            grouped_ids.add(id(parameter))
        for option in group.keys() & {"lr", "weight_decay"}:
            group[option] = check_non_negative(f"{name}[{option!r}]", group[option])
        checked_groups.append(group)
    if grouped_ids.isdisjoint(map(id, model_parameters)):
        raise TutlibError(
            "groups contains no parameter of the model. Build the groups from this model, not from a copy, "
            "and build them again if an earlier call consumed their iterators."
        )
    return checked_groups


def check_optimizer(optimizer: Any, model: nn.Module, loss: Any) -> None:
    """Check that `optimizer` was built for `model`, and updates the trainable parameters of a `loss` module."""
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TutlibError(
            f"optimizer must be an instance such as torch.optim.SGD(model.parameters(), lr=0.1), got {optimizer!r}."
        )
    optimized = set(get_optimized_parameters(optimizer))
    model_parameters = dict(model.named_parameters())
    loss_parameters = dict(loss.named_parameters("loss")) if isinstance(loss, nn.Module) else {}
    foreign = optimized - {*model_parameters.values(), *loss_parameters.values()}
    if foreign == optimized:
        raise TutlibError(
            "optimizer has no parameter of the model. Build it from this model, not from a copy."
        )
    # An optimizer may cover a part of the model. With foreign parameters too, it predates a change of the model.
    expected = model_parameters | loss_parameters if foreign else loss_parameters
    for name, parameter in expected.items():
        if parameter.requires_grad and parameter not in optimized:
            raise TutlibError(
                f"optimizer lacks the trainable parameter {name!r}, and has {len(foreign)} parameters of neither "
                "the model nor the loss. Build it after the last change to the model, or freeze that parameter."
            )


def get_optimized_parameters(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    """The parameters of all groups, in the order of the optimizer's `state_dict`."""
    return list(itertools.chain.from_iterable(group["params"] for group in optimizer.param_groups))


def check_target_shape(targets: Tensor, logits: Tensor, name: str = "targets") -> None:
    """Check the dtype and the row shape of classification `targets`. This reads no value from the device."""
    if logits.ndim < 2 or logits.shape[1] < 2:
        raise TutlibError(
            f"Cross-entropy needs logits (N, classes) with classes >= 2, got shape {tuple(logits.shape)}. "
            f"Give a binary classifier 2 outputs. {CUSTOM_LOSS_ADVICE}"
        )
    expected_shape = logits.shape[1:] if targets.is_floating_point() else logits.shape[2:]
    if targets.shape[1:] != expected_shape:
        raise TutlibError(
            f"{name} must be integer class indices (N,) or float class probabilities (N, classes) for logits "
            f"of shape {tuple(logits.shape)}, got {describe_tensor(targets)}. "
            f"Convert class indices with .flatten().long(). {CUSTOM_LOSS_ADVICE}"
        )


def are_probabilities(targets: Tensor) -> bool:
    """Whether the float `targets` (N, classes, ...) are >= 0, with rows that sum to 1."""
    deviations = (targets.float().sum(1) - 1).abs()
    return bool((targets >= 0).all() and (deviations <= PROBABILITY_TOLERANCE).all())


def has_class_targets(targets: Any, logits: Tensor | None) -> bool:
    """Whether `targets` has the dtype and the shape of class indices or class probabilities for `logits`."""
    if not isinstance(targets, Tensor) or logits is None or logits.ndim < 2 or logits.shape[1] < 2:
        return False
    if targets.is_floating_point():
        return targets.shape == logits.shape
    return targets.shape == logits.shape[:1] + logits.shape[2:]


def check_targets(targets: Tensor, logits: Tensor, name: str = "targets") -> None:
    """Check that `targets` are class indices in range, or class probabilities. This synchronizes a GPU."""
    check_target_shape(targets, logits, name)
    class_count = logits.shape[1]
    if targets.is_floating_point():
        if not are_probabilities(targets):
            row_sums = targets.float().sum(1)
            raise TutlibError(
                f"Float {name} must be class probabilities, with values >= 0 and rows that sum to 1, got "
                f"{describe_tensor(targets)}, a minimum of {targets.min():.3g} and row sums from "
                f"{row_sums.min():.3g} to {row_sums.max():.3g}. {CUSTOM_LOSS_ADVICE}"
            )
        return
    minimum, maximum = map(int, torch.aminmax(targets.long()))
    if minimum < 0 or maximum >= class_count:
        raise TutlibError(
            f"{name} must be class indices from 0 to {class_count - 1} for a model with {class_count} outputs, "
            f"got values from {minimum} to {maximum}. Number the classes from 0, leave out unlabeled rows, "
            "and give the model one output for each class."
        )


def convert_targets(targets: Tensor) -> Tensor:
    """Class indices of any integer dtype as int64, which cross-entropy requires. Probabilities are unchanged."""
    return targets if targets.is_floating_point() else targets.long()


def get_class_indices(targets: Tensor) -> Tensor:
    """The class index of each row, from class indices or class probabilities."""
    return targets.argmax(1) if targets.is_floating_point() else targets
