"""Running a model over a dataset in eval mode."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import RandomSampler

from tutlib._utils.checks import INPUT_ERRORS, describe_tensor
from tutlib._utils.devices import enable_autocast, get_device
from tutlib._utils.errors import ModelInputError, TutlibError
from tutlib.data.batches import Rows, Transform, apply_transform, convert_rows
from tutlib.data.loaders import (
    LABEL_KEYS,
    count_batches,
    count_samples,
    find_input_key,
    get_inputs,
    get_labels,
    is_loader,
    move_batch,
)
from tutlib.metrics import Accuracy, accuracy, get_predicted_classes
from tutlib.models.forward import call_model, get_logits, raise_forward_error
from tutlib.models.hooks import use_eval_mode
from tutlib.progress import progress_bar

Inputs = Rows | Iterable[Any]  # One row per sample, or a loader of batches.

# Input values per batch. A CPU is fastest while a batch's activations fit its caches.
CPU_BATCH_VALUES = 800_000
GPU_BATCH_VALUES = 20_000_000
MAX_BATCH_SIZE = 1024  # Small images can have large activations.
NO_INPUTS_MESSAGE = "There are no inputs to run the model on."


def choose_batch_size(rows: Rows, device: torch.device, prepare: Transform | None) -> int:
    """The batch size at which inference on `rows` is fast on `device`."""
    value_count = apply_transform(rows[:1].to(device), prepare).numel()
    if not value_count:
        raise ModelInputError(f"inputs must not be empty, got rows of {describe_tensor(rows[:1])}.")
    batch_values = CPU_BATCH_VALUES if device.type == "cpu" else GPU_BATCH_VALUES
    return min(MAX_BATCH_SIZE, math.ceil(batch_values / value_count))


def _prepare_inputs(inputs: Any, prepare: Transform | None) -> Any:
    if prepare is None or not isinstance(inputs, Mapping):
        return apply_transform(inputs, prepare)
    key = find_input_key(inputs)
    if key is None:
        raise TutlibError(f"prepare needs one input tensor per batch, got the keys {list(inputs)}.")
    return {**inputs, key: apply_transform(inputs[key], prepare)}


def load_batches(
    inputs: Any, device: torch.device, prepare: Transform | None, label: str
) -> Iterator[tuple[Any, Any]]:
    """Yield the prepared inputs of each batch on `device`, and its labels or None. Shows a progress bar."""
    if is_loader(inputs):
        batches = inputs
        batch_count = count_batches(inputs)
    else:
        rows = convert_rows(inputs, "inputs")
        if not len(rows):
            raise TutlibError(NO_INPUTS_MESSAGE)
        batch_size = choose_batch_size(rows, device, prepare)
        batches = (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))
        batch_count = math.ceil(len(rows) / batch_size)
    is_empty = True
    with progress_bar(label, total=batch_count) as bar:
        for batch in batches:
            is_empty = False
            with torch.no_grad():
                batch_inputs = _prepare_inputs(move_batch(device, get_inputs(batch)), prepare)
            yield batch_inputs, get_labels(batch)
            bar.update()
    if is_empty:
        raise TutlibError(NO_INPUTS_MESSAGE)


def run_model(model: nn.Module, inputs: Any, device: torch.device) -> Tensor:
    """The main output of `model` for one batch, without gradients, as float32 on the CPU."""
    try:
        with torch.no_grad(), enable_autocast(device):
            outputs = get_logits(call_model(model, inputs))
    except INPUT_ERRORS as error:
        raise_forward_error(error, model, inputs)
    sample_count = count_samples([inputs])
    if outputs.shape[:1] != (sample_count,):
        raise ModelInputError(
            f"The model must return one row per input, got shape {tuple(outputs.shape)} for {sample_count} "
            "inputs. The first dimension of the inputs must be the batch."
        )
    return outputs.float().cpu()


def infer_batches(
    model: nn.Module, inputs: Inputs, prepare: Transform | None = None, label: str = "predicting"
) -> Iterator[Tensor]:
    """Like `infer`, but yields the outputs of one batch at a time."""
    device = get_device(model)
    with use_eval_mode(model):
        for batch_inputs, _ in load_batches(inputs, device, prepare, label):
            yield run_model(model, batch_inputs, device)


def concatenate_outputs(batches: Iterable[Tensor], inputs: Any) -> Tensor:
    """Concatenate the `batches` of outputs that a model produced for `inputs`."""
    if is_loader(inputs):
        batches = list(batches)
        row_shapes = sorted({tuple(batch.shape[1:]) for batch in batches})
        if len(row_shapes) > 1:
            raise TutlibError(
                f"The outputs must have one shape per sample, got {row_shapes[0]} and {row_shapes[1]}. "
                "Pad or resize all batches to one size, or iterate over infer_batches."
            )
        return torch.cat(batches)
    outputs = torch.empty(0)
    start = 0
    for batch in batches:
        if start == 0:  # Filling one tensor takes half the memory of torch.cat.
            outputs = torch.empty(len(inputs), *batch.shape[1:])
        outputs[start : start + len(batch)] = batch
        start += len(batch)
    return outputs


def infer(
    model: nn.Module, inputs: Inputs, prepare: Transform | None = None, label: str = "predicting"
) -> Tensor:
    """Run `model` over all of `inputs`, in eval mode and without gradients.

    Args:
        model: Returns a tensor, a tuple whose first item is used, or an output with "logits".
        inputs: A tensor or an array (N, ...), or a `DataLoader` of tensors, tuples or dictionaries.
        prepare: A transform that is applied to each batch.
        label: The text of the progress bar.

    Returns:
        The outputs (N, ...), as float32 on the CPU. A loader's outputs are in the order of its batches, which is
        the order of its dataset only with shuffle=False.
    """
    return concatenate_outputs(infer_batches(model, inputs, prepare, label), inputs)


def _convert_labels(labels: Any) -> Tensor:
    labels = convert_rows(labels, "labels")[:].cpu()
    if labels.is_floating_point() and not labels.equal(labels.round()):
        raise TutlibError(
            f"labels must be class indices, got fractional values of {describe_tensor(labels)}."
        )
    return labels


def evaluate(
    model: nn.Module, inputs: Inputs, labels: Tensor | None = None, prepare: Transform | None = None
) -> Accuracy:
    """Measure the accuracy of a classifier.

    Args:
        model: Returns logits (N, classes).
        inputs: A tensor or an array (N, ...), or a `DataLoader`.
        labels: Class indices (N,). Omit them if the batches of a loader have labels.
        prepare: A transform that is applied to each batch.

    Returns:
        The accuracy, with its sample count.
    """
    if labels is not None:
        labels = _convert_labels(labels)
        if isinstance(getattr(inputs, "sampler", None), RandomSampler):
            raise TutlibError(
                "labels cannot be matched to a DataLoader with shuffle=True. Put them in its batches."
            )
    device = get_device(model)
    predictions = []
    loader_labels = []
    with use_eval_mode(model):
        for batch_inputs, batch_labels in load_batches(inputs, device, prepare, "scoring"):
            if batch_labels is not None:
                loader_labels.append(_convert_labels(batch_labels))
            elif labels is None:
                raise TutlibError(
                    "evaluate needs labels: pass labels=, or a DataLoader of (inputs, labels) or of "
                    f"dictionaries with one of the keys {', '.join(LABEL_KEYS)}."
                )
            predictions.append(get_predicted_classes(run_model(model, batch_inputs, device)))
    if loader_labels:
        if labels is not None and labels.tolist() != torch.cat(loader_labels).tolist():
            raise TutlibError(
                "labels differ from the labels in the loader's batches. Omit the labels argument."
            )
        labels = torch.cat(loader_labels)
    assert labels is not None
    return accuracy(torch.cat(predictions), labels)
