"""Checkpoints of format 1. They contain no description of their run, so it is checked against what they record."""

import copy
import itertools
import math
import statistics
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tutlib._training.arguments import get_optimized_parameters
from tutlib._training.objective import Objective
from tutlib._training.state import History, TrainingState
from tutlib._training.validation import Validation
from tutlib._utils.devices import get_device
from tutlib._utils.distributed import get_rank_and_world_size
from tutlib.data.batches import Batches, BatchSource

SCORE_TOLERANCE = 0.02  # Allows for another device or precision.
MAX_RECOMPUTED_BATCHES = 8


def _copy_objective(state: TrainingState, weights: dict[str, Tensor]) -> Objective:
    objective = copy.deepcopy(state.objective)
    objective.load_state_dict(weights)
    return objective


def _compute_val_scores(validation: Validation, objective: Objective) -> dict[str, float]:
    """Format 1 recorded the cross-entropy, whatever the loss."""
    validation = copy.copy(validation)
    validation.uses_cross_entropy = True
    return validation.compute_local_scores(objective)


def _find_updated_ids(saved: dict[str, Any], state: TrainingState) -> set[int]:
    """The ids of the parameters for which the saved optimizer has moments."""
    parameters = get_optimized_parameters(state.optimizer)
    return {id(parameters[index]) for index in saved["optimizer"]["state"]}


def _compare_settings(saved: dict[str, Any], state: TrainingState) -> list[str]:
    history = History(**saved["history"])
    comparisons: dict[str, tuple[Any, Any]] = {}
    weights = state.objective.state_dict()
    for name in saved["objective"] | weights:
        comparisons[f"{name} shape"] = (
            getattr(saved["objective"].get(name), "shape", "absent"),
            getattr(weights.get(name), "shape", "absent"),
        )
    old_groups = saved["optimizer"]["param_groups"]
    new_groups = state.optimizer.param_groups
    for old_key, key in {"peak_lr": "lr", "weight_decay": "weight_decay"}.items():
        comparisons[key] = [group[old_key] for group in old_groups], [group[key] for group in new_groups]
    comparisons["the size of the groups"] = (
        [len(group["params"]) for group in old_groups],
        [len(group["params"]) for group in new_groups],
    )
    step_count = min(state.total_steps, history.epochs_done * len(state.batches))
    comparisons[f"the step count after {history.epochs_done} epochs"] = history.steps_done, step_count
    if isinstance(state.batches, Batches) and get_rank_and_world_size()[1] == 1:
        sizes = [max(2, size) for size in state.batches.batch_sizes[:step_count]]
        old_sizes = [max(2, int(size)) for size in history.steps["samples"][: len(sizes)]]
        comparisons["the first and last batch size"] = (old_sizes[0], old_sizes[-1]), (sizes[0], sizes[-1])
    comparisons["the use of val"] = "val_loss" in history.epochs, state.validation is not None
    comparisons["the use of patience"] = history.best_epoch is not None, state.patience is not None
    if history.best_epoch is not None and state.monitor in history.epochs:
        best_epoch = replace(state, history=history).find_best_epoch()
        comparisons["the best epoch by monitor"] = history.best_epoch, best_epoch

    # The last step's factor depends on the schedule, the total steps and the validation losses before it.
    earlier_epochs = History(epochs={"val_loss": history.epochs.get("val_loss", [])[:-1]})
    factor = replace(state, history=earlier_epochs).get_lr_factor(history.steps_done - 1)
    old_factor = history.steps["rate_factor"][-1]
    comparisons["the factor from schedule and total steps"] = round(old_factor, 9), round(factor, 9)
    return [f"{name} was {old} and is now {new}" for name, (old, new) in comparisons.items() if old != new]


def _compare_frozen_weights(saved: dict[str, Any], state: TrainingState) -> list[str]:
    updated_ids = _find_updated_ids(saved, state)
    differences = []
    for name, parameter in state.objective.named_parameters():
        if parameter.requires_grad:
            continue
        if id(parameter) not in updated_ids:
            if not torch.equal(parameter.cpu(), saved["objective"][name]):
                differences.append(f"frozen {name} has other values")
        elif state.before_epoch is None:
            differences.append(f"{name} was trained and is now frozen")
    return differences


def _compare_scores(saved: dict[str, Any], state: TrainingState) -> list[str]:
    """Score the saved weights on this run's data, and compare with the recorded scores."""
    history = History(**saved["history"])
    objective = _copy_objective(state, saved["objective"])
    differences = []
    if state.validation is not None:
        recorded = history.epochs["val_loss"][-1]
        actual = _compute_val_scores(state.validation, objective)["val_loss"]
        if not math.isclose(recorded, actual, rel_tol=SCORE_TOLERANCE, abs_tol=1e-3):
            differences.append(f"val_loss was {recorded:.4g} and is {actual:.4g} on this val")

    last_epoch = history.epochs_done - 1
    recorded_losses = history.steps["loss"][last_epoch * len(state.batches) :]
    batches = state.batches.epoch(last_epoch, get_device(objective), *get_rank_and_world_size())
    progress = (history.steps_done - 1) / state.total_steps
    batch_count = min(MAX_RECOMPUTED_BATCHES, len(recorded_losses))
    objective.train()
    with torch.no_grad():
        results = [objective(batch, progress) for batch in itertools.islice(batches, batch_count)]
    recorded_names = sorted(history.steps.keys() - {"rate_factor", "samples"})
    if sorted(results[0]) != recorded_names:
        differences.append(f"loss reported {recorded_names} and now reports {sorted(results[0])}")
    # The weights changed during the recorded epoch, so only a clearly higher loss shows other data.
    actual = statistics.fmean(float(metrics["loss"]) for metrics in results)
    recorded = max(recorded_losses)
    if actual > recorded + 0.5 * abs(recorded) + SCORE_TOLERANCE:
        differences.append(
            f"the training loss was at most {recorded:.4g} and is {actual:.4g} on these batches"
        )
    return differences


def find_v1_differences(saved: dict[str, Any], state: TrainingState) -> list[str]:
    """How the run of a format-1 checkpoint differs from `state`. The model is not changed."""
    if not isinstance(state.batches, BatchSource):
        return [f"batches was Batches and is now {type(state.batches).__name__}"]
    if not isinstance(state.optimizer, torch.optim.AdamW):
        return [f"optimizer was AdamW and is now {type(state.optimizer).__name__}"]
    differences = _compare_settings(saved, state)
    if state.monitor not in ("val_loss", "val_accuracy", "val_balanced_accuracy"):
        differences.append(f"monitor is now {state.monitor}, which was not recorded")
    if differences:
        return differences
    return _compare_frozen_weights(saved, state) + _compare_scores(saved, state)


def upgrade_v1(saved: dict[str, Any], state: TrainingState) -> dict[str, Any]:
    """Add what resuming needs to a format-1 checkpoint."""
    history = History(**saved["history"])
    if state.validation is not None:
        # The balanced accuracy was not recorded. It can be computed for the epochs whose weights were kept.
        scores = [math.nan] * history.epochs_done
        for epoch, weights in {-1: saved["objective"], history.best_epoch: saved["best"]}.items():
            if epoch is not None:
                objective = _copy_objective(state, weights)
                scores[epoch] = _compute_val_scores(state.validation, objective)["val_balanced_accuracy"]
        saved["history"]["epochs"]["val_balanced_accuracy"] = scores
    # Which parameters train was not recorded, so before_epoch has to unfreeze them again.
    updated_ids = _find_updated_ids(saved, state)
    frozen_ids = {id(parameter) for parameter in state.objective.parameters() if not parameter.requires_grad}
    for group in saved["optimizer"]["param_groups"]:
        group["lr"] = group.pop("peak_lr")
    return saved | {
        "epoch_offset": 0,
        "replay_callback": not updated_ids.isdisjoint(frozen_ids),
        "random_states": [],
        "val_uses_cross_entropy": True,  # The later epochs must be comparable with the recorded ones.
    }
