"""The one training loop. A method is a loss, or a modified model, that is passed to `fit`."""

import functools
import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import tqdm

from tutlib._training.arguments import (
    check_groups,
    check_loss,
    check_optimizer,
    check_target_shape,
    check_targets,
    convert_targets,
    get_class_indices,
    has_class_targets,
)
from tutlib._training.checkpoint import open_checkpoint
from tutlib._training.epoch import MixedPrecisionOptimizer, Scheduler, requires_closure, track_batches
from tutlib._training.objective import Loss, Objective
from tutlib._training.state import History, Schedule, TrainingState, get_epoch_count
from tutlib._training.validation import Validation
from tutlib._utils.checks import check_choice, check_integer, check_non_negative
from tutlib._utils.devices import get_autocast_dtype, get_device
from tutlib._utils.distributed import wrap_ddp
from tutlib._utils.errors import TutlibError
from tutlib.data.batches import Batches, BatchSource, Rows
from tutlib.data.loaders import LABEL_KEYS, count_batches, get_inputs, get_labels, is_loader
from tutlib.models.forward import (
    add_forward_hook,
    call_model,
    find_class_logits,
    get_auxiliary_logits,
    get_logits,
    get_model_loss,
)
from tutlib.progress import progress_bar

DEFAULT_LR = 1e-3
DEFAULT_WEIGHT_DECAY = 0.01
AUXILIARY_WEIGHT = 0.3  # As in GoogLeNet, https://arxiv.org/abs/1409.4842.
# A monitor with one of these words in its name is maximized, unless the name also has a minimized word.
MAXIMIZED_WORDS = {
    *("accuracy", "acc", "top1", "top5", "precision", "recall", "f1", "auc", "auroc", "ap", "map"),
    *("iou", "miou", "dice", "psnr", "ssim", "r2", "correlation", "similarity", "score"),
}
MINIMIZED_WORDS = {"loss", "error"}


def classification_loss(
    model: nn.Module, batch: Any, progress: float, smoothing: float = 0.0
) -> dict[str, Tensor]:
    """The default loss of `fit`: cross-entropy, or the `loss` in the model's output if it has one.

    The auxiliary logits of GoogLeNet and Inception add 0.3 × their cross-entropy.

    Args:
        model: Returns logits (N, classes), a tuple that starts with them, or an output with "logits" or "loss".
        batch: (inputs, labels), or a dictionary with the labels under "labels", "label", "targets", "target" or
            "y". Labels are integer class indices (N,) or float class probabilities (N, classes).
        progress: Unused.
        smoothing: The label smoothing, from 0 to 1. Above 0, cross-entropy replaces the model's own loss.

    Returns:
        The scalar "loss", and for a classifier "accuracy".
    """
    if isinstance(batch, tuple | list) and len(batch) > 2:
        raise TutlibError(f"classification_loss needs batches of (inputs, labels), got {len(batch)} columns.")
    inputs = get_inputs(batch)
    targets = get_labels(batch)
    if isinstance(inputs, Mapping) and inputs is not batch and targets is not None:
        inputs = {**inputs, "labels": targets}
    outputs = call_model(model, inputs, pass_labels=True)

    model_loss = get_model_loss(outputs)
    if model_loss is not None and not smoothing:
        logits = find_class_logits(outputs)
        if logits is not None and has_class_targets(targets, logits) and not targets.is_floating_point():
            return {"loss": model_loss, "accuracy": _compute_accuracy(logits, targets)}
        return {"loss": model_loss}

    if not isinstance(targets, Tensor):
        actual = (
            f"the keys {list(batch)}"
            if isinstance(batch, Mapping)
            else f"labels of type {type(targets).__name__}"
        )
        raise TutlibError(
            "classification_loss needs a tensor of labels, in batches of 2 columns (inputs, labels) or under one "
            f"of the keys {', '.join(LABEL_KEYS)}, got {actual}."
        )
    logits = get_logits(outputs)  # (N, classes)
    if targets.is_cpu:
        check_targets(targets, logits)
    else:
        check_target_shape(targets, logits)  # Reading the values would make each step wait for the GPU.
    targets = convert_targets(targets)
    loss = F.cross_entropy(logits, targets, label_smoothing=smoothing)
    for auxiliary_logits in get_auxiliary_logits(outputs):
        loss = loss + AUXILIARY_WEIGHT * F.cross_entropy(auxiliary_logits, targets, label_smoothing=smoothing)
    return {"loss": loss, "accuracy": _compute_accuracy(logits, targets)}


def _compute_accuracy(logits: Tensor, targets: Tensor) -> Tensor:
    is_correct = logits.argmax(1) == get_class_indices(targets)
    return is_correct.float().mean()


def train_epoch(
    model: nn.Module,
    batches: Iterable[Any],
    compute_loss: Callable[[nn.Module, Any], Tensor],
    optimizer: MixedPrecisionOptimizer,
    scheduler: Scheduler,
) -> None:
    """One optimizer step per batch."""
    model.train()
    for batch in batches:
        optimizer.zero_grad()  # clear the last batch's gradients
        loss = compute_loss(model, batch)  # forward
        loss.backward()  # backward
        optimizer.step()  # step
        scheduler.step()  # set the next learning rate


def fit(
    model: nn.Module,
    batches: BatchSource | Iterable[Any],
    loss: Loss = classification_loss,
    *,
    epochs: int | None = None,
    steps: int | None = None,
    lr: float | None = None,
    groups: Sequence[dict[str, Any]] | None = None,
    weight_decay: float | None = None,
    optimizer: torch.optim.Optimizer | None = None,
    schedule: Schedule = "cosine",
    val: tuple[Rows, ...] | BatchSource | Iterable[Any] | None = None,
    patience: int | None = None,
    monitor: str = "val_loss",
    maximize: bool | None = None,
    before_epoch: Callable[[int], None] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    label: str = "training",
) -> History:
    """Train `model` in place, on its device, and leave it in eval mode.

    With a `DataLoader`, shuffling, dropout and augmentation use the caller's random state, as in a hand-written
    loop. With `Batches`, they depend only on its seed and on the number of epochs that the model has trained for.
    Either way, a second call continues with new batches.

    Args:
        model: The model to train.
        batches: A `DataLoader` or another iterable of tuples or dictionaries, `Batches`, or `PairedBatches`.
        loss: `loss(model, batch, progress)` returns a scalar tensor, or a dictionary of them with the key "loss".
            `progress` goes from 0 to 1. If the loss is a module, its parameters train too.
        epochs: The number of passes over `batches`. Pass either this or `steps`.
        steps: The number of optimizer steps. Required if `batches` has no length.
        lr: AdamW's peak learning rate. The default is 0.001.
        groups: AdamW's parameter groups. A group without an "lr" gets `lr`.
        weight_decay: AdamW's weight decay. The default is 0.01.
        optimizer: Replaces AdamW and the three arguments above. Its learning rates are the peaks that `schedule`
            scales, and are unchanged afterwards.
        schedule: "cosine" with warmup, "plateau", which needs `val`, or "constant".
        val: A loader, or columns such as (inputs, labels), which get the `prepare` of `batches`. After each epoch,
            `loss` scores it in eval mode at progress 1, and each metric is recorded as "val_NAME". Cross-entropy
            scores (inputs, labels) if `loss` needs other columns.
        patience: Stop after this many epochs without a better `monitor`, and restore the best epoch's weights.
        monitor: "val_NAME" for a metric of `loss`, or a classifier's "val_accuracy" or "val_balanced_accuracy".
            The lower "val_loss" breaks a tie.
        maximize: Whether a higher `monitor` is better. The default is True for names such as accuracy, f1, auc,
            iou, r2 and score, and False for all others.
        before_epoch: Called with the index of each epoch, from 0. If it changed the model, the loss or the
            transforms, or counts its calls, a restarted script first calls it again for the finished epochs.
        checkpoint: A file that is written after each epoch, and resumed from if it exists. A checkpoint of a run
            with other data, settings, architecture or frozen weights is an error, and is not overwritten.
            Resuming is exact, except for a loader with `persistent_workers=True`.
        label: The text of the progress bar.

    Returns:
        The metrics of each step and each epoch.
    """
    check_loss(loss)
    total_steps = _count_steps(batches, epochs, steps)
    check_choice("schedule", schedule, get_args(Schedule))
    if not isinstance(monitor, str) or not monitor.startswith("val_"):
        raise TutlibError(
            "monitor must be val_loss, val_accuracy, val_balanced_accuracy, or val_NAME for a metric of the loss, "
            f"got {monitor!r}."
        )
    if patience is not None:
        patience = check_integer("patience", patience, minimum=0)
    if val is None and (patience is not None or schedule == "plateau"):
        raise TutlibError("patience and schedule='plateau' need validation data: pass val=(inputs, labels).")
    validation = None
    if val is not None:
        validation = Validation(val, batches, classification_loss, _is_default_loss(loss))

    device = get_device(model)
    objective = Objective(model, loss).to(device)
    if optimizer is None:
        optimizer = _make_adamw(objective, groups, lr, weight_decay)
    else:
        for name, value in {"lr": lr, "groups": groups, "weight_decay": weight_decay}.items():
            if value is not None:
                raise TutlibError(f"{name} conflicts with optimizer. Pass it to the optimizer's constructor.")
        check_optimizer(optimizer, model, loss)
    uses_float16 = get_autocast_dtype(device) == torch.float16 and not requires_closure(optimizer)
    state = TrainingState(
        objective=objective,
        batches=batches,
        optimizer=optimizer,
        scaler=torch.amp.GradScaler(enabled=uses_float16),
        schedule=schedule,
        total_steps=total_steps,
        validation=validation,
        patience=patience,
        monitor=monitor,
        maximize=_is_maximized(monitor) if maximize is None else maximize,
        before_epoch=before_epoch,
        epoch_offset=get_epoch_count(model),
    )
    # Batches seed each epoch, which must not change the caller's random state.
    fork_rng = torch.random.fork_rng(devices=[], enabled=isinstance(batches, BatchSource))
    with fork_rng, open_checkpoint(checkpoint, state) as checkpoint_file, _check_labels_once(state):
        with progress_bar(label, total=total_steps, initial=state.history.steps_done) as bar:
            while not state.is_finished():
                _run_epoch(state, bar)
                if checkpoint_file is not None:
                    checkpoint_file.save()
        if state.best_weights:
            objective.load_state_dict(state.best_weights)
    objective.eval()
    objective.zero_grad()
    return state.history


def _run_epoch(state: TrainingState, bar: tqdm) -> None:
    """Train for one epoch or for the remaining steps, validate, and record the result."""
    start_time = time.perf_counter()
    first_step = state.history.steps_done
    state.start_epoch(state.history.epochs_done)
    if not any(parameter.requires_grad for parameter in state.objective.parameters()):
        raise TutlibError("Every parameter is frozen, so there is nothing to train.")

    with Scheduler(state) as scheduler:
        optimizer = MixedPrecisionOptimizer(state, scheduler)
        batches = track_batches(state, optimizer, bar)
        train_epoch(wrap_ddp(state.objective), batches, optimizer.compute_loss, optimizer, scheduler)

    scores = state.validation.compute_scores(state.objective) if state.validation else {}
    state.record_epoch(first_step, scores)
    state.history.seconds += time.perf_counter() - start_time


def _count_steps(batches: Any, epochs: int | None, steps: int | None) -> int:
    is_tensor_list = isinstance(batches, list) and all(isinstance(batch, Tensor) for batch in batches)
    if not (isinstance(batches, BatchSource) or is_loader(batches) or is_tensor_list):
        raise TutlibError(
            f"batches must be a DataLoader, a list of batches or Batches(inputs, labels), got "
            f"{type(batches).__name__}. Pass a Dataset as DataLoader(dataset, batch_size=64, shuffle=True)."
        )
    if (epochs is None) == (steps is None):
        raise TutlibError(f"Pass exactly one of epochs and steps, got epochs={epochs} and steps={steps}.")
    if steps is not None:
        return check_integer("steps", steps, minimum=1)
    batch_count = count_batches(batches)
    if batch_count is None:
        raise TutlibError(
            f"The schedule needs the number of steps, but this {type(batches).__name__} has no length. "
            f"Pass steps= instead of epochs={epochs}."
        )
    if batch_count == 0:
        raise TutlibError(
            "batches has length 0. With drop_last=True, a DataLoader needs at least one full batch."
        )
    return check_integer("epochs", epochs, minimum=1) * batch_count


def _make_adamw(
    objective: Objective,
    groups: Sequence[dict[str, Any]] | None,
    lr: float | None,
    weight_decay: float | None,
) -> torch.optim.Optimizer:
    """Frozen parameters are included: they cost nothing, and train as soon as they are unfrozen."""
    lr = check_non_negative("lr", DEFAULT_LR if lr is None else lr)
    weight_decay = check_non_negative(
        "weight_decay", DEFAULT_WEIGHT_DECAY if weight_decay is None else weight_decay
    )
    if next(objective.parameters(), None) is None:
        raise TutlibError("The model has no parameters, so there is nothing to train.")
    if groups is None:
        groups = [{"params": list(objective.model.parameters())}]
    else:
        groups = check_groups(groups, objective.parameters())
    if isinstance(objective.loss, nn.Module):
        grouped = set(itertools.chain.from_iterable(group["params"] for group in groups))
        groups.append({"params": [item for item in objective.loss.parameters() if item not in grouped]})
    return torch.optim.AdamW(groups, lr, weight_decay=weight_decay, fused=get_device(objective).type != "mps")


def _is_maximized(monitor: str) -> bool:
    words = set(monitor.lower().split("_"))
    return not words.isdisjoint(MAXIMIZED_WORDS) and words.isdisjoint(MINIMIZED_WORDS)


def _is_default_loss(loss: Loss) -> bool:
    function = loss.func if isinstance(loss, functools.partial) else loss
    return function is classification_loss


@contextmanager
def _check_labels_once(state: TrainingState) -> Iterator[None]:
    """Check all labels of `Batches` for the default loss, in the first forward pass, which shows the class count."""
    batches = state.batches
    if not (
        _is_default_loss(state.objective.loss) and isinstance(batches, Batches) and len(batches.columns) == 2
    ):
        yield
        return

    def check_labels(module: nn.Module, arguments: Any, outputs: Any) -> None:
        hook.remove()
        if get_model_loss(outputs) is None:
            check_targets(batches.columns[1][:], get_logits(outputs))

    with add_forward_hook(state.objective.model, check_labels) as hook:
        yield
