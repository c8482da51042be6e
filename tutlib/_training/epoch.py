"""What `train_epoch` receives: the batches, the loss, the optimizer and the scheduler of one epoch.

They keep devices, mixed precision and the history out of that loop.
"""

import inspect
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from tutlib._training.random_state import preserve_random_state
from tutlib._training.state import TrainingState, set_epoch_count
from tutlib._utils.checks import check_choice
from tutlib._utils.devices import enable_autocast, get_device
from tutlib._utils.distributed import get_rank_and_world_size
from tutlib._utils.errors import TutlibError
from tutlib.data.batches import BatchSource
from tutlib.data.loaders import count_batches, count_samples, get_loader_parts, move_batch

SYNC_INTERVAL = 16  # Reading a number from a GPU waits for it, so the metrics of 16 steps are read at once.
SCALE_REDUCTION = 16  # A large factor leaves room for the gradients of later batches.


def requires_closure(optimizer: torch.optim.Optimizer) -> bool:
    """Whether `optimizer` evaluates the loss itself, several times per step, like L-BFGS."""
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


class Scheduler:
    """Scales each group's learning rate. Between epochs, the groups have their peak learning rates."""

    def __init__(self, state: TrainingState) -> None:
        self.state = state
        self.step_index = state.history.steps_done
        groups = state.optimizer.param_groups
        self.peak_lrs = [(group, group["lr"]) for group in groups if group.get("lr") is not None]

    def __enter__(self) -> "Scheduler":
        self._set_learning_rates()
        return self

    def __exit__(self, *exception: object) -> None:
        for group, peak_lr in self.peak_lrs:
            group["lr"] = peak_lr

    def _set_learning_rates(self) -> None:
        self.factor = self.state.get_lr_factor(self.step_index)
        for group, peak_lr in self.peak_lrs:
            group["lr"] = peak_lr * self.factor

    def step(self) -> None:
        self.step_index += 1
        self._set_learning_rates()


class MixedPrecisionOptimizer:
    """The run's optimizer with the forward pass that belongs to it, under autocast and gradient scaling."""

    def __init__(self, state: TrainingState, scheduler: Scheduler) -> None:
        self.state = state
        self.scheduler = scheduler
        self.device = get_device(state.objective)
        self.requires_closure = requires_closure(state.optimizer)
        self.metrics: dict[str, Tensor] = {}  # Of the latest step, before its update.

    def compute_loss(self, model: nn.Module, batch: Any) -> Tensor:
        """The scaled loss. `model` is the `Objective`, or its wrapper for several processes."""
        progress = self.scheduler.step_index / self.state.total_steps
        self.arguments = model, batch, progress
        if self.requires_closure:  # A line search needs full precision.
            metrics = model(batch, progress)
        else:
            with enable_autocast(self.device):
                metrics = model(batch, progress)
        self.metrics = {name: value.detach() for name, value in metrics.items()}
        return self.state.scaler.scale(metrics["loss"])

    def zero_grad(self) -> None:
        self.state.optimizer.zero_grad()

    def step(self) -> None:
        if self.requires_closure:
            self._step_with_closure()
        else:
            if self.state.scaler.is_enabled() and self.scheduler.step_index == 0:
                self._reduce_initial_scale()
            self.state.scaler.step(self.state.optimizer)
            self.state.scaler.update()

    def _has_finite_gradients(self) -> bool:
        for group in self.state.optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None and not parameter.grad.sum().isfinite():
                    return False
        return True

    def _reduce_initial_scale(self) -> None:
        """Repeat the first batch until float16 does not overflow. The scaler would skip a short run's steps."""
        scaler = self.state.scaler
        model, batch, _ = self.arguments
        while scaler.get_scale() > 1 and not self._has_finite_gradients():
            scaler.update(new_scale=scaler.get_scale() / SCALE_REDUCTION)
            self.zero_grad()
            self.compute_loss(model, batch).backward()

    def _step_with_closure(self) -> None:
        model, batch, progress = self.arguments
        known_losses = [self.metrics["loss"]]  # The loop has made the first evaluation, with its gradients.

        def evaluate_loss() -> Any:
            if known_losses:
                return known_losses.pop()
            self.zero_grad()
            loss = model(batch, progress)["loss"]
            loss.backward()
            return loss

        self.state.optimizer.step(evaluate_loss)


def _load_batches(state: TrainingState, epoch_number: int) -> Iterable[Any]:
    """The batches of one epoch or of the remaining steps, on the model's device."""
    device = get_device(state.objective)
    batches: Iterable[Any]
    if isinstance(state.batches, BatchSource):
        batches = state.batches.epoch(epoch_number, device, *get_rank_and_world_size())
    else:
        for part in get_loader_parts(state.batches):
            if hasattr(part, "set_epoch"):  # Such as a DistributedSampler.
                part.set_epoch(epoch_number)
        batches = (move_batch(device, batch) for batch in state.batches)
    remaining_steps = state.total_steps - state.history.steps_done
    if remaining_steps == count_batches(state.batches):
        # One item more lets the sampler run to its end, where it draws random numbers as in a `for` loop.
        return (batch for batch, _ in zip(batches, range(remaining_steps)))
    return itertools.islice(batches, remaining_steps)


def _configure_validation(state: TrainingState, train_batch: Any) -> None:
    if state.validation is not None and not state.validation.score_names:
        with preserve_random_state(state.loaders, get_device(state.objective)):
            state.validation.configure(state.objective, train_batch)
        check_choice("monitor", state.monitor, state.validation.score_names)


def _record_steps(state: TrainingState, pending_metrics: list[dict[str, Any]], bar: tqdm) -> None:
    """Move `pending_metrics` into the history."""
    history = state.history
    for metrics in pending_metrics:
        loss = float(metrics["loss"])
        if not math.isfinite(loss):
            raise TutlibError(
                f"The loss became {loss} at step {history.steps_done + 1}. "
                "Lower the learning rate, and check that the inputs are finite and normalized."
            )
        for name, value in metrics.items():
            history.steps.setdefault(name, []).append(float(value))
        bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
        bar.update()
    pending_metrics.clear()


def track_batches(state: TrainingState, optimizer: MixedPrecisionOptimizer, bar: tqdm) -> Iterator[Any]:
    """Yield the batches of the next epoch, and record the step that the caller makes with each."""
    epoch_number = state.epoch_offset + state.history.epochs_done
    pending_metrics = []
    index = -1
    for index, batch in enumerate(_load_batches(state, epoch_number)):
        bookkeeping = {"rate_factor": optimizer.scheduler.factor, "samples": count_samples(batch)}
        _configure_validation(state, batch)
        yield batch
        if index == 0:  # A call that fails before its first update leaves the count unchanged.
            set_epoch_count(state.objective.model, epoch_number + 1)
        pending_metrics.append(optimizer.metrics | bookkeeping)
        if len(pending_metrics) == SYNC_INTERVAL:
            _record_steps(state, pending_metrics, bar)
    _record_steps(state, pending_metrics, bar)
    if index < 0:
        raise TutlibError(
            f"batches yielded nothing after {state.history.steps_done} of {state.total_steps} steps. "
            "A generator can be read only once, and drop_last=True needs at least one full batch."
        )
