"""Scoring a model on validation data with the training loss."""

import copy
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DistributedSampler

from tutlib._training.arguments import are_probabilities, check_targets, get_class_indices, has_class_targets
from tutlib._training.objective import Loss, Objective, compute_metrics
from tutlib._utils.checks import INPUT_ERRORS
from tutlib._utils.devices import enable_autocast, get_device
from tutlib._utils.distributed import all_gather_object, run_on_main_process
from tutlib._utils.errors import TutlibError
from tutlib.data.batches import BatchSource, PairedBatches, Transform, apply_transform, convert_rows
from tutlib.data.loaders import (
    count_batches,
    count_samples,
    get_inputs,
    get_labels,
    get_loader_parts,
    is_loader,
    move_batch,
)
from tutlib.inference import choose_batch_size, run_model
from tutlib.metrics import accuracy, balanced_accuracy
from tutlib.models.forward import add_forward_hook, call_model, find_class_logits
from tutlib.models.hooks import use_eval_mode
from tutlib.progress import progress_bar

PROGRESS = 1.0  # A loss that depends on progress is scored in its final form, so that epochs are comparable.
CALL_ERRORS = (*INPUT_ERRORS, TypeError, TutlibError)


@dataclass
class BatchScores:
    """The metrics of one batch, and for a classifier its predicted and true class indices."""

    sample_count: int
    metrics: dict[str, Tensor]
    predictions: Tensor | None = None
    labels: Tensor | None = None


@dataclass
class ModelCall:
    """One forward pass that a loss made."""

    has_batch_inputs: bool
    logits: Tensor | None


def _get_column_transforms(batches: Any) -> dict[int, Transform | None]:
    """The `prepare` of the training batches, by column index."""
    transforms = {0: batches.prepare} if isinstance(batches, BatchSource) else {}
    if isinstance(batches, PairedBatches):
        transforms[len(batches.first.columns)] = batches.second.prepare
    return transforms


def _compute_accuracies(results: list[BatchScores]) -> dict[str, float]:
    """The accuracy and the balanced accuracy, or nothing if `results` has no class labels."""
    batch_labels = [result.labels for result in results if result.labels is not None]
    if not batch_labels:
        return {}
    batch_predictions = [result.predictions for result in results if result.predictions is not None]
    labels = torch.cat([tensor.cpu() for tensor in batch_labels])
    predictions = torch.cat([tensor.cpu() for tensor in batch_predictions])
    is_labeled = labels >= 0  # Losses ignore negative labels.
    if not is_labeled.any():
        return {}
    return {
        "accuracy": float(accuracy(predictions[is_labeled], labels[is_labeled])),
        "balanced_accuracy": balanced_accuracy(predictions[is_labeled], labels[is_labeled]),
    }


class Validation:
    """The `val` argument of `fit`: columns with one row per sample, a loader, or a `BatchSource`."""

    def __init__(self, val: Any, batches: Any, cross_entropy: Loss, is_default_loss: bool) -> None:
        self.loader = None
        self.columns = []
        if isinstance(val, Iterator):
            raise TutlibError(
                f"val is read once per epoch, so it cannot be a {type(val).__name__}. Pass list(val)."
            )
        if isinstance(val, BatchSource) or is_loader(val):
            self.loader = val
        elif isinstance(val, tuple | list) and val:
            self.columns = [convert_rows(column, f"val[{index}]") for index, column in enumerate(val)]
            lengths = [len(column) for column in self.columns]
            if len(set(lengths)) != 1 or not lengths[0]:
                raise TutlibError(
                    f"val needs N >= 1 rows in each column, got {' and '.join(map(str, lengths))}."
                )
        else:
            raise TutlibError(
                f"val must be a pair (inputs, labels) or a DataLoader, got {type(val).__name__}."
            )
        self.transforms = _get_column_transforms(batches)
        self.cross_entropy = cross_entropy
        self.is_default_loss = is_default_loss
        # `configure` sets these.
        self.score_names: list[str] = []
        self.batch_size: int | None = None
        self.uses_cross_entropy = False
        self.needs_gradients = False
        self.is_classifier = True
        self.is_loss_deterministic = True

    def _load_batches(self, loader: Any, device: torch.device) -> Iterator[Any]:
        if isinstance(loader, BatchSource):
            yield from loader.epoch(0, device, 0, 1)
        elif loader is not None:
            yield from (move_batch(device, batch) for batch in loader)
        else:
            batch_size = self.batch_size or choose_batch_size(self.columns[0], device, self.transforms.get(0))
            for start in range(0, len(self.columns[0]), batch_size):
                tensors = []
                for index, column in enumerate(self.columns):
                    rows = column[start : start + batch_size].to(device)
                    tensors.append(apply_transform(rows, self.transforms.get(index)))
                yield tuple(tensors)

    def _call_loss(self, objective: Objective, batch: Any) -> tuple[dict[str, Tensor], list[ModelCall]]:
        """The metrics for `batch`, and the forward passes that the loss made for them."""
        calls = []

        def record_call(module: nn.Module, arguments: tuple[Any, ...], outputs: Any) -> None:
            has_batch_inputs = bool(arguments) and arguments[0] is get_inputs(batch)
            calls.append(ModelCall(has_batch_inputs, find_class_logits(outputs)))

        loss = self.cross_entropy if self.uses_cross_entropy else objective.loss
        with add_forward_hook(objective.model, record_call), torch.set_grad_enabled(self.needs_gradients):
            metrics = compute_metrics(loss, objective.model, batch, PROGRESS)
        return {name: value.detach() for name, value in metrics.items()}, calls

    def _find_logits(self, model: nn.Module, batch: Any, calls: list[ModelCall]) -> Tensor | None:
        """The logits for the inputs of `batch`. The model runs again only if the loss did not compute them."""
        for call in calls:
            if call.has_batch_inputs:
                return call.logits
        if len(calls) == 1 and self.is_loss_deterministic:
            return calls[0].logits
        return find_class_logits(call_model(model, get_inputs(batch)))

    def _score_batch(self, objective: Objective, batch: Any) -> BatchScores:
        metrics, calls = self._call_loss(objective, batch)
        scores = BatchScores(count_samples(batch), metrics)
        if self.is_classifier:
            logits = self._find_logits(objective.model, batch, calls)
            if logits is not None and has_class_targets(get_labels(batch), logits):
                scores.predictions = logits.argmax(1).flatten()
                scores.labels = get_class_indices(get_labels(batch)).flatten()
        return scores

    def _select_loss(self, objective: Objective, batch: Any, train_batch: Any) -> None:
        """Use cross-entropy for a `batch` of (inputs, labels) if the loss needs other columns."""
        try:
            self._call_loss(objective, train_batch)
        except RuntimeError:  # Such as a gradient penalty. Any other error recurs in the next call.
            self.needs_gradients = True
            self._call_loss(objective, train_batch)
        if (
            isinstance(batch, Mapping | Tensor)
            or isinstance(train_batch, Mapping | Tensor)
            or len(batch) != 2
        ):
            return
        labels = get_labels(batch)
        train_targets = get_labels(train_batch)
        if not isinstance(labels, Tensor) or labels.is_floating_point():
            return
        if isinstance(train_targets, Tensor) and train_targets.ndim > 1 and labels.ndim == 1:
            self.uses_cross_entropy = True  # The loss reads images or teacher logits from this column.
        elif len(train_batch) != 2:
            try:
                self._call_loss(objective, batch)
            except CALL_ERRORS:  # The loss has just accepted a training batch, so the columns are the cause.
                self.uses_cross_entropy = True

    def _detect_classifier(self, objective: Objective, batch: Any) -> None:
        labels = get_labels(batch)
        _, calls = self._call_loss(objective, batch)
        self.is_classifier = isinstance(labels, Tensor)
        if self.is_classifier and labels.is_floating_point():
            self.is_classifier = labels.ndim > 1 and are_probabilities(labels)
        if not self.is_classifier:
            return
        if len(calls) == 1 and not calls[0].has_batch_inputs and not self.is_default_loss:
            # Logits for inputs that the loss preprocessed count. Those for random ones, as in mixup, do not.
            first_logits = calls[0].logits
            second_logits = self._call_loss(objective, batch)[1][0].logits
            if first_logits is not None and second_logits is not None:
                self.is_loss_deterministic = torch.allclose(first_logits, second_logits)
        try:
            self.is_classifier = has_class_targets(labels, self._find_logits(objective.model, batch, calls))
        except CALL_ERRORS:  # The loss calls the model in a way of its own.
            self.is_classifier = False

    def configure(self, objective: Objective, train_batch: Any) -> None:
        """Decide how to score, from the first validation batch. So an error in `val` does not cost an epoch."""
        device = get_device(objective)
        if not self.is_default_loss:
            self.batch_size = count_samples(train_batch)  # A contrastive loss, for example, depends on it.
        loader = copy.copy(self.loader)  # The original's persistent workers start later, as in a plain loop.
        batch = next(self._load_batches(loader, device), None)
        if batch is None:
            raise TutlibError("val yields no batches.")
        with use_eval_mode(objective), torch.no_grad(), enable_autocast(device):
            if not self.is_default_loss and not self.uses_cross_entropy:
                self._select_loss(objective, batch, train_batch)
            if len(self.columns) == 2 and (self.is_default_loss or self.uses_cross_entropy):
                self._check_labels(objective.model, batch)
            self._detect_classifier(objective, batch)
            self.score_names = list(self._summarize([self._score_batch(objective, batch)]))

    def _check_labels(self, model: nn.Module, batch: Any) -> None:
        """Check all the labels, since on a GPU cross-entropy reports one out of range by crashing."""
        logits = run_model(model, batch[0][:2], get_device(model))
        check_targets(self.columns[1][:], logits, "val labels")

    def _score_batches(self, objective: Objective) -> list[BatchScores]:
        device = get_device(objective)
        results = []
        bar = progress_bar("validating", total=count_batches(self.loader))
        with bar, use_eval_mode(objective), torch.no_grad():
            for batch in self._load_batches(self.loader, device):
                with enable_autocast(device):
                    results.append(self._score_batch(objective, batch))
                bar.update()
        return results

    def _summarize(self, results: list[BatchScores]) -> dict[str, float]:
        totals: dict[str, float] = {}
        sample_counts: dict[str, int] = {}
        for result in results:
            for name, value in result.metrics.items():
                totals[name] = totals.get(name, 0.0) + float(value) * result.sample_count
                sample_counts[name] = sample_counts.get(name, 0) + result.sample_count
        scores = {name: total / sample_counts[name] for name, total in totals.items()}

        for name, score in _compute_accuracies(results).items():
            # The loss's own metric has priority, unless it is the same one with rounding errors.
            if name not in scores or abs(scores[name] - score) < 1e-6:
                scores[name] = score
        return {f"val_{name}": score for name, score in scores.items()}

    def compute_scores(self, objective: Objective) -> dict[str, float]:
        """Each metric's mean over the samples, and a classifier's accuracies. Every process must call it."""
        if any(isinstance(part, DistributedSampler) for part in get_loader_parts(self.loader)):
            shards = all_gather_object(self._score_batches(objective))
            return self._summarize(list(itertools.chain.from_iterable(shards)))
        return run_on_main_process(self.compute_local_scores, objective)

    def compute_local_scores(self, objective: Objective) -> dict[str, float]:
        """Like `compute_scores`, in this process alone."""
        return self._summarize(self._score_batches(objective))
