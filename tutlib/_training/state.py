"""The arguments of a call of `fit`, and what changes while it trains."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn

from tutlib._training.objective import Objective
from tutlib._training.validation import Validation
from tutlib._utils.distributed import get_rank_and_world_size
from tutlib.data.batches import BatchSource, derive_seed
from tutlib.schedules import reduce_on_plateau, warmup_cosine

Schedule = Literal["cosine", "plateau", "constant"]
EPOCH_COUNT_ATTRIBUTE = "_tutlib_epoch_count"


@dataclass
class History:
    """The metrics of a call of `fit`.

    Attributes:
        steps: For each metric of the loss, its value per step. "rate_factor" is the factor on the learning rates,
            and "samples" the batch size.
        epochs: For each metric, its mean over each epoch's samples. Validation metrics start with "val_".
        seconds: The duration of the training.
        best_epoch: With `patience`, the index of the epoch whose weights the model has.
    """

    steps: dict[str, list[float]] = field(default_factory=dict)
    epochs: dict[str, list[float]] = field(default_factory=dict)
    seconds: float = 0.0
    best_epoch: int | None = None

    @property
    def steps_done(self) -> int:
        return len(self.steps.get("loss", []))

    @property
    def epochs_done(self) -> int:
        return len(self.epochs.get("loss", []))


@dataclass
class TrainingState:
    """The arguments and the progress of one run."""

    objective: Objective
    batches: Any  # A BatchSource or a loader.
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler  # Scales float16 gradients; otherwise it does nothing.
    schedule: Schedule
    total_steps: int
    validation: Validation | None
    patience: int | None
    monitor: str
    maximize: bool
    before_epoch: Callable[[int], None] | None
    epoch_offset: int  # The number of epochs that the model drew in earlier runs.
    history: History = field(default_factory=History)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def loaders(self) -> list[Any]:
        """The training batches and the validation loader, either of which may have a random generator."""
        return [self.batches, self.validation and self.validation.loader]

    def get_lr_factor(self, step: int) -> float:
        if self.schedule == "plateau":
            return reduce_on_plateau(self.history.epochs.get("val_loss", []))
        if self.schedule == "cosine":
            return warmup_cosine(step, self.total_steps)
        return 1.0

    def start_epoch(self, epoch: int) -> None:
        """Seed dropout and augmentation if the batches have a seed, and call `before_epoch`."""
        if isinstance(self.batches, BatchSource):
            rank, _ = get_rank_and_world_size()
            torch.manual_seed(derive_seed(self.batches.seed, self.epoch_offset + epoch, rank))
        if self.before_epoch is not None:
            self.before_epoch(epoch)

    def find_best_epoch(self) -> int:
        """The first epoch with the best `monitor`. The validation loss breaks a tie."""

        def get_sort_key(epoch: int) -> tuple[float, float]:
            score = self.history.epochs[self.monitor][epoch]
            loss = self.history.epochs["val_loss"][epoch]
            if math.isnan(score) or math.isnan(loss):
                return math.inf, math.inf
            return -score if self.maximize else score, loss

        return min(range(self.history.epochs_done), key=get_sort_key)

    def record_epoch(self, first_step: int, scores: dict[str, float]) -> None:
        """Append each metric's mean over the samples since `first_step`, and the validation `scores`."""
        history = self.history
        sample_counts = history.steps["samples"][first_step:]
        for name, values in history.steps.items():
            if name != "samples":
                total = sum(value * count for value, count in zip(values[first_step:], sample_counts))
                history.epochs.setdefault(name, []).append(total / sum(sample_counts))
        for name, score in scores.items():
            history.epochs.setdefault(name, []).append(score)
        if self.patience is not None:
            history.best_epoch = self.find_best_epoch()
            if history.best_epoch == history.epochs_done - 1:
                self.best_weights = copy.deepcopy(self.objective.state_dict())

    def is_finished(self) -> bool:
        """Whether all steps are done, or `monitor` has not improved for `patience` epochs."""
        history = self.history
        if history.steps_done >= self.total_steps:
            return True
        if self.patience is None or history.best_epoch is None:
            return False
        return history.epochs_done - 1 - history.best_epoch >= max(1, self.patience)


def _get_counting_modules(model: nn.Module) -> list[nn.Module]:
    """The model and its trainable layers. A count on the layers survives a new wrapper around them."""
    modules = [model]
    for module in model.modules():
        if any(parameter.requires_grad for parameter in module.parameters(recurse=False)):
            modules.append(module)
    return modules


def get_epoch_count(model: nn.Module) -> int:
    """How many epochs `model` has drawn. deepcopy copies the count, and `state_dict` does not contain it."""
    return max(vars(module).get(EPOCH_COUNT_ATTRIBUTE, 0) for module in _get_counting_modules(model))


def set_epoch_count(model: nn.Module, epoch_count: int) -> None:
    for module in _get_counting_modules(model):
        vars(module)[EPOCH_COUNT_ATTRIBUTE] = epoch_count
