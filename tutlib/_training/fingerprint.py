"""Descriptions of data, models and losses that are equal across processes, devices and directories.

A description maps a readable name, such as "loss.temperature", to a short string.
"""

import functools
import hashlib
import inspect
import itertools
import os
import random
from collections.abc import Iterator, Mapping
from numbers import Number
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

from tutlib.data.batches import Batches, BatchSource, PairedBatches, Rows
from tutlib.data.loaders import count_batches
from tutlib.models.running_statistics import get_norm_layers, has_frozen_statistics

Description = dict[str, str]
MAX_COLUMN_BYTES = 32 * 2**20  # A larger column is sampled at evenly spaced rows.
MAX_TENSOR_BYTES = 2**16  # The same for each weight tensor.
MAX_DEPTH = 5
MAX_ITEMS = 1000
MAX_SAMPLES = 16  # Of a dataset, whose samples may have to be decoded.
PIPELINE_ATTRIBUTES = (
    "prepare",
    "augment",
    "batch_size",
    "drop_last",
    "dataset",
    "sampler",
    "batch_sampler",
    "collate_fn",
)
IMPLEMENTATION_OPTIONS = {
    "fused",
    "foreach",
    "capturable",
    "differentiable",
}  # They may depend on the device.


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]


def describe_rows(rows: Rows, max_bytes: int) -> str:
    """The shape, the dtype and a hash of at most `max_bytes` of `rows`."""
    first_row = rows[:1]
    sample_count = min(len(rows), max(2, max_bytes // max(1, first_row.nbytes)))
    indices = torch.arange(sample_count) * (len(rows) - 1) // max(1, sample_count - 1)
    sample = rows[indices].detach().cpu().contiguous()
    digest = hashlib.sha256(sample.flatten().view(torch.uint8).numpy().data).hexdigest()[:12]
    return f"{(len(rows), *first_row.shape[1:])} {first_row.dtype} with hash {digest}"


def _describe_values(tensor: Tensor) -> str:
    if nn.parameter.is_lazy(tensor) or tensor.layout != torch.strided or not tensor.numel():
        return "a tensor"
    return describe_rows(tensor.detach().flatten(), MAX_TENSOR_BYTES)


def _is_library_code(function: FunctionType) -> bool:
    """Library functions are identified by name, so that an upgrade does not invalidate a checkpoint."""
    package = str(function.__module__).partition(".")[0]
    return package == "tutlib" or "-packages" in function.__code__.co_filename


def _format_value(value: Any, depth: int = 0) -> str:
    """Like `repr`, without memory addresses, paths or hash-dependent order."""
    if isinstance(value, os.PathLike) or (isinstance(value, str) and ("/" in value or "\\" in value)):
        return "a path"
    if isinstance(value, str):
        return repr(value)
    if value is None or isinstance(value, Number | torch.dtype):
        return str(value)
    if isinstance(value, Tensor):
        return _describe_values(value)
    if isinstance(value, np.ndarray):
        return _format_value(value.ravel()[:MAX_ITEMS].tolist(), depth)
    if isinstance(value, CodeType):
        return hash_text(_format_value((value.co_code.hex(), value.co_names, value.co_consts)))
    if isinstance(value, FunctionType) and not _is_library_code(value):
        return f"{value.__name__} with code hash {_format_value(value.__code__)}"
    if isinstance(value, tuple | list | set | frozenset | Mapping) and depth < MAX_DEPTH:
        items = list(value.items() if isinstance(value, Mapping) else value)
        texts = [_format_value(item, depth + 1) for item in items[:MAX_ITEMS]]
        if isinstance(value, set | frozenset):
            texts.sort()
        text = f"[{', '.join(texts)}]"
        return text if len(text) < 80 else f"{len(items)} items with hash {hash_text(text)}"
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return str(getattr(value, "__name__", None))
    return type(value).__name__


def _get_public_attributes(value: Any) -> dict[str, Any]:
    attributes = getattr(value, "__dict__", {})
    excluded = ("training", "mode_before_forward")
    return {name: item for name, item in attributes.items() if name[:1] != "_" and name not in excluded}


def _find_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _find_names(constant)


def _get_function_variables(function: FunctionType) -> dict[str, Any]:
    """The defaults, closure variables and global variables that `function` reads."""
    variables = {}
    if not _is_library_code(function):
        names = _find_names(function.__code__)
        variables = {name: function.__globals__[name] for name in names if name in function.__globals__}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.default is not parameter.empty:
                variables[name] = parameter.default
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # The variable is not assigned yet.
            continue
    return variables


def _get_members(value: Any) -> dict[str, Any]:
    """The named values on which the behavior of `value` depends."""
    if isinstance(value, functools.partial):
        return {"function": value.func, "args": value.args, **value.keywords}
    if isinstance(value, FunctionType):
        return _get_function_variables(value)
    if isinstance(value, tuple | list | dict):  # Such as the transforms of a Compose.
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {str(key): item for key, item in itertools.islice(items, MAX_ITEMS) if callable(item)}
    if inspect.ismethod(value):
        return {"function": value.__func__, "self": value.__self__}
    if inspect.isclass(value) or inspect.ismodule(value) or isinstance(value, Tensor | os.PathLike):
        return {}
    members = _get_public_attributes(value)
    if isinstance(value, nn.Module):
        members |= dict(value.named_children())
        members |= dict(value.named_parameters(recurse=False))
        members |= dict(value.named_buffers(recurse=False))
        members["forward"] = inspect.getattr_static(value, "forward")
    elif callable(value):
        members["__call__"] = inspect.getattr_static(value, "__call__", None)
    return members


def describe_object(
    name: str, value: Any, skipped: frozenset[int] = frozenset(), depth: int = 0
) -> Description:
    """Describe a loss or a transform, with its code and settings. Objects with an id in `skipped` are left out."""
    if id(value) in skipped:
        return {}
    description = {name: _format_value(value)}
    if depth < MAX_DEPTH:
        for member_name, member in _get_members(value).items():
            description |= describe_object(f"{name}.{member_name}", member, skipped | {id(value)}, depth + 1)
    return description


def _hash_samples(dataset: Any, sample_count: int) -> str:
    """A hash of evenly spaced items of `dataset`. It seeds the global generators, for random transforms."""
    torch.default_generator.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    indices = np.linspace(0, len(dataset) - 1, min(len(dataset), sample_count)).round()
    return hash_text(str([_format_value(dataset[int(index)]) for index in indices]))


def describe_data(name: str, source: Any) -> Description:
    """Describe the content of a batch source or a loader. This changes the global random state."""
    if source is None:
        return {}
    if isinstance(source, PairedBatches):
        return describe_data(f"{name}.first", source.first) | describe_data(f"{name}.second", source.second)
    description = {f"{name} length": str(count_batches(source))}
    if isinstance(source, BatchSource):
        description[f"{name} seed"] = str(source.seed)
    if isinstance(source, Batches):
        description[f"{name} batch_size"] = str(source.batch_sizes[0])
        for index, column in enumerate(source.columns):
            description[f"{name} data in column {index}"] = describe_rows(column, MAX_COLUMN_BYTES)
    elif isinstance(source, tuple | list):
        description[f"{name} data"] = _hash_samples(source, MAX_ITEMS)
    elif isinstance(source, DataLoader) and not isinstance(source.dataset, IterableDataset):
        dataset: Any = source.dataset
        digest = _hash_samples(dataset, MAX_SAMPLES)
        if digest != _hash_samples(dataset, MAX_SAMPLES):
            digest = "random"  # The dataset has a generator of its own.
        description[f"{name} dataset"] = f"{len(dataset)} samples with hash {digest}"
    return description


def describe_pipeline(name: str, source: Any) -> Description:
    """Describe the transforms of a batch source, or the settings of a loader and of its dataset and samplers."""
    if source is None or isinstance(source, tuple | list):
        return {}
    if isinstance(source, PairedBatches):
        description = describe_pipeline(f"{name}.first", source.first)
        return description | describe_pipeline(f"{name}.second", source.second)
    if not isinstance(source, BatchSource | DataLoader):
        return describe_object(name, source)
    description = {}
    for attribute in PIPELINE_ATTRIBUTES:
        if hasattr(source, attribute):
            described = frozenset(
                [id(getattr(source, "dataset", source))] if attribute.endswith("sampler") else []
            )
            description |= describe_object(f"{name}.{attribute}", getattr(source, attribute), described)
    # `fit` calls set_epoch itself.
    return {key: value for key, value in description.items() if not key.endswith(".epoch")}


def describe_optimizer(optimizer: torch.optim.Optimizer, root: nn.Module) -> Description:
    """Describe the type of `optimizer`, its settings, and the parameters of `root` in each group."""
    description = {"optimizer": type(optimizer).__name__}
    names = {id(parameter): name for name, parameter in root.named_parameters()}
    for index, group in enumerate(optimizer.param_groups):
        for option in sorted(optimizer.defaults.keys() - IMPLEMENTATION_OPTIONS):
            description[f"{option} of group {index}"] = _format_value(group.get(option))
        members = [names.get(id(parameter)) or tuple(parameter.shape) for parameter in group["params"]]
        description[f"parameters of group {index}"] = (
            f"{len(members)} tensors with hash {hash_text(str(members))}"
        )
    return description


def get_settings(module: nn.Module) -> dict[str, Any]:
    """The scalar attributes of `module` itself, such as a dropout layer's `p`."""
    attributes = _get_public_attributes(module)
    return {name: value for name, value in attributes.items() if type(value) in (bool, int, float, str)}


def describe_structure(root: nn.Module) -> Description:
    """Describe the layers, their settings and shapes, and which parameters and statistics are frozen."""
    description = {}
    for name, parameter in root.named_parameters():
        shape = "lazy" if nn.parameter.is_lazy(parameter) else tuple(parameter.shape)
        description[f"{name} shape"] = f"{shape} {parameter.dtype}"
        description[f"{name} requires_grad"] = str(parameter.requires_grad)
    for name, norm in get_norm_layers(root).items():
        description[f"{name} statistics"] = "frozen" if has_frozen_statistics(norm) else "not frozen"
    for name, module in root.named_modules():
        if module is root:
            continue
        forward = inspect.getattr_static(module, "forward")
        description[f"{name} architecture"] = f"{type(module).__name__}.{_format_value(forward)}"
        for setting, value in _get_public_attributes(module).items():
            if isinstance(value, Number | str | tuple):
                description[f"{name}.{setting}"] = _format_value(value)
    return description


def describe_weights(root: nn.Module, names: list[str]) -> Description:
    """Describe the values of the parameters and buffers of `root` that are listed in `names`."""
    tensors = dict(root.named_parameters()) | dict(root.named_buffers())
    return {f"frozen {name}": _describe_values(tensors[name]) for name in names if name in tensors}


def find_frozen_tensors(root: nn.Module) -> list[str]:
    """The names of the frozen parameters and the frozen running statistics."""
    names = [name for name, parameter in root.named_parameters() if not parameter.requires_grad]
    for name, norm in get_norm_layers(root).items():
        if has_frozen_statistics(norm):
            names += [f"{name}.running_mean", f"{name}.running_var"]
    return names
