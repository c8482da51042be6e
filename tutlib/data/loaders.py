"""Batches as a `DataLoader` yields them: a tensor, a tuple or a dictionary, possibly nested."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sized
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils.data import Dataset

from tutlib._utils.devices import move_to_device
from tutlib._utils.errors import TutlibError

INPUT_KEYS = ("pixel_values", "input_ids", "image", "images", "img", "input", "inputs", "x", "features")
LABEL_KEYS = ("labels", "label", "targets", "target", "y")


def _is_batch(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return bool(value) and (isinstance(value[0], Tensor) or _is_batch(value[0]))
    return isinstance(value, Mapping)


def is_loader(value: Any) -> bool:
    """Whether `value` yields batches, like a `DataLoader`, a generator, or a list of tuples or dictionaries."""
    if isinstance(value, tuple | list):
        return bool(value) and all(map(_is_batch, value))
    return (
        isinstance(value, Iterable) and not hasattr(value, "__getitem__") and not isinstance(value, Dataset)
    )


def count_batches(loader: Any) -> int | None:
    """`len(loader)`, or None if it has no length."""
    if not isinstance(loader, Sized):
        return None
    try:
        return len(loader)
    except TypeError:  # A DataLoader over an IterableDataset without __len__.
        return None


def get_loader_parts(loader: Any) -> list[Any]:
    """`loader`, with its dataset and samplers: the objects that decide the order of the samples."""
    batch_sampler = getattr(loader, "batch_sampler", None)
    sampler = getattr(loader, "sampler", None)
    parts = [loader, getattr(loader, "dataset", None), batch_sampler, sampler]
    parts += [getattr(batch_sampler, "sampler", None), getattr(sampler, "sampler", None)]
    return list({id(part): part for part in parts if part is not None}.values())


def map_tensors(function: Callable[[Tensor], Tensor], batch: Any) -> Any:
    """A copy of `batch`, with the same containers, in which `function` is applied to each tensor."""
    if isinstance(batch, Tensor):
        return function(batch)
    if isinstance(batch, Mapping):
        result = copy.copy(batch) if isinstance(batch, MutableMapping) else {}
        for key, value in batch.items():
            result[key] = map_tensors(function, value)
        return result
    if isinstance(batch, PackedSequence):
        target: Any = function(batch.data)
        return batch.to(target)  # Its batch_sizes must stay on the CPU.
    if isinstance(batch, tuple | list):
        items = [map_tensors(function, item) for item in batch]
        is_named_tuple = hasattr(batch, "_fields")
        return type(batch)(*items) if is_named_tuple else type(batch)(items)
    return batch


def move_batch(device: torch.device, batch: Any) -> Any:
    """`batch`, with all its tensors on `device`."""
    return map_tensors(lambda tensor: move_to_device(device, tensor), batch)


def iterate_tensors(batch: Any) -> Iterator[Tensor]:
    """The tensors in `batch`, the least nested first. In a dictionary, the inputs and labels come first."""
    queue = [batch]
    for item in queue:
        if isinstance(item, Tensor):
            yield item
        elif isinstance(item, Mapping):
            known_keys = [key for key in INPUT_KEYS + LABEL_KEYS if key in item]
            queue += [item[key] for key in known_keys]
            queue += [value for key, value in item.items() if key not in known_keys]
        elif isinstance(item, tuple | list):
            queue += item


def count_samples(batch: Any) -> int:
    """The number of samples in `batch`."""
    if isinstance(batch, tuple | list) and batch and not isinstance(batch[0], Tensor):
        for column in batch:  # Such as the list of images and the list of dictionaries of a detector.
            if isinstance(column, tuple | list) and column and isinstance(column[0], Mapping | str):
                return len(column)
    for tensor in iterate_tensors(batch):
        if tensor.ndim:
            return len(tensor)
    raise TutlibError(
        f"A batch must contain a tensor with one row per sample, got {batch!r:.200}. "
        "Convert the samples in the dataset's transform or in the DataLoader's collate_fn."
    )


def find_label_key(batch: Mapping[str, Any]) -> str | None:
    """The first of `LABEL_KEYS` that is in `batch`."""
    return next((key for key in LABEL_KEYS if key in batch), None)


def find_input_key(batch: Mapping[str, Any]) -> str | None:
    """The first of `INPUT_KEYS` that is in `batch`, or else the key of its only tensor apart from the labels."""
    keys = [key for key in INPUT_KEYS if key in batch]
    if keys:
        return keys[0]
    keys = [key for key, value in batch.items() if isinstance(value, Tensor) and key != find_label_key(batch)]
    return keys[0] if len(keys) == 1 else None


def get_inputs(batch: Any) -> Any:
    """The first column of a tuple. A tensor or a dictionary is the input itself."""
    return batch[0] if isinstance(batch, tuple | list) else batch


def get_labels(batch: Any) -> Any:
    """The second column of a tuple, or a dictionary's value for one of `LABEL_KEYS`. None if there is neither."""
    if isinstance(batch, tuple | list):
        return batch[1] if len(batch) > 1 else None
    if isinstance(batch, Mapping):
        return next((batch[key] for key in LABEL_KEYS if key in batch), None)
    return None
