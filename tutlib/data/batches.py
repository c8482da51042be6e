"""Batches that depend only on (seed, epoch, rank), and are transformed on the device."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from tutlib._utils.checks import INPUT_ERRORS, UNRELATED_ERRORS, check_integer, describe_tensor
from tutlib._utils.devices import move_to_device
from tutlib._utils.errors import ModelInputError, TutlibError

Transform = Callable[[Tensor], Tensor]
Batch = tuple[Tensor, ...]
RESIDENT_BYTES = 2 * 2**30  # A smaller tensor moves to the device once, and a larger one per batch.


class Rows(Protocol):
    """A tensor, or any object that returns a tensor for a slice or for a tensor of indices."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: Any, /) -> Tensor: ...


@runtime_checkable
class BatchSource(Protocol):
    """What `Batches` and `PairedBatches` have in common."""

    seed: int
    prepare: Transform | None

    def __len__(self) -> int: ...
    def epoch(self, number: int, device: torch.device, rank: int, world_size: int) -> Iterator[Batch]: ...


def derive_seed(*numbers: int) -> int:
    """A seed that is statistically independent of the seed for any other `numbers`."""
    entropy = [number % 2**64 for number in numbers]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])


def apply_transform(inputs: Tensor, prepare: Transform | None) -> Tensor:
    """`prepare(inputs)`, or `inputs` if `prepare` is None. An error names the shape and dtype of `inputs`."""
    if prepare is None:
        return inputs
    try:
        return prepare(inputs)
    except UNRELATED_ERRORS:
        raise
    except INPUT_ERRORS as error:
        name = getattr(prepare, "__name__", type(prepare).__name__)
        raise ModelInputError(
            f"The transform {name} cannot process inputs of {describe_tensor(inputs)}. It receives whole "
            f"batches, and images are (N, C, H, W). It raised {type(error).__name__}: {error}"
        ) from error


def convert_rows(rows: Any, name: str) -> Rows:
    """Convert an array or a list of numbers to a tensor, with float64 as float32. Other `Rows` are unchanged."""
    message = f"{name} must be a tensor or a numeric array with one row per sample, got {type(rows).__name__}"
    if isinstance(rows, np.ndarray):
        message += f" of shape {rows.shape} and dtype {rows.dtype}"
    if isinstance(rows, Dataset):
        message += ". Pass a Dataset as DataLoader(dataset, batch_size=64)"
    try:
        if isinstance(rows, np.ndarray | list | tuple | range):
            rows = torch.from_numpy(np.require(rows, requirements=["C", "W"]))
            if rows.dtype == torch.float64:
                rows = rows.to(torch.get_default_dtype())
        first_row = rows[:1]
    except (TypeError, ValueError, LookupError, NotImplementedError) as error:
        raise TutlibError(f"{message}.") from error
    if not isinstance(first_row, Tensor):
        raise TutlibError(f"{message}.")
    return rows


def shard_indices(indices: Tensor, rank: int, world_size: int) -> Tensor:
    """The indices of a batch for process `rank`. They repeat as needed for equal shards of at least 2 rows."""
    shard_size = max(2, math.ceil(len(indices) / world_size))
    positions = torch.arange(shard_size, device=indices.device) * world_size + rank
    return indices[positions % len(indices)]


def _move_if_small(column: Rows, device: torch.device | str) -> Rows:
    if isinstance(column, Tensor) and column.nbytes < RESIDENT_BYTES:
        return column.to(device)
    return column


class Batches:
    """Shuffled batches of in-memory or memory-mapped data, transformed per batch on the device.

    BatchNorm cannot train on one sample, so a last batch of one is merged into the batch before it.

    Args:
        columns: Tensors or arrays with N rows each, such as images (N, C, H, W) and labels (N,).
        batch_size: The number of rows per batch.
        prepare: The preprocessing of the first column. `fit` also applies it to the validation inputs.
        augment: A random transform of the first column, applied before `prepare`.
        seed: Determines the order of the rows, and in `fit` also dropout and augmentation.
    """

    def __init__(
        self,
        *columns: Rows,
        batch_size: int = 64,
        prepare: Transform | None = None,
        augment: Transform | None = None,
        seed: int = 0,
    ) -> None:
        self.columns = tuple(convert_rows(column, f"Column {index}") for index, column in enumerate(columns))
        lengths = [len(column) for column in self.columns]
        if len(set(lengths)) != 1 or not lengths[0]:
            raise TutlibError(f"columns must all have one length >= 1, got {lengths} rows.")
        batch_size = check_integer("batch_size", batch_size, minimum=1)
        self.prepare = prepare
        self.augment = augment
        self.seed = seed
        full_batch_count, remainder = divmod(lengths[0], batch_size)
        self.batch_sizes = [batch_size] * full_batch_count
        if remainder == 1 and full_batch_count:
            self.batch_sizes[-1] += 1
        elif remainder:
            self.batch_sizes.append(remainder)

    def __len__(self) -> int:
        return len(self.batch_sizes)

    def epoch(
        self, number: int = 0, device: torch.device | str = "cpu", rank: int = 0, world_size: int = 1
    ) -> Iterator[Batch]:
        """Iterate over one epoch.

        Args:
            number: The index of the epoch, which selects the order of the rows.
            device: The device of the batches.
            rank: The index of this process. It gets one shard of each batch.
            world_size: The number of processes. The number of batches does not depend on it.

        Returns:
            For each batch, a tuple with one tensor per column.
        """
        self.columns = tuple(_move_if_small(column, device) for column in self.columns)
        generator = torch.Generator().manual_seed(derive_seed(self.seed, number))
        order = torch.randperm(sum(self.batch_sizes), generator=generator)
        column_devices = [getattr(column, "device", "cpu") for column in self.columns]
        column_orders = [order.to(column_device).split(self.batch_sizes) for column_device in column_devices]
        for column_indices in zip(*column_orders):
            tensors = []
            for column, indices in zip(self.columns, column_indices):
                if world_size > 1 or len(order) == 1:
                    indices = shard_indices(indices, rank, world_size)
                tensors.append(move_to_device(device, column[indices]))
            inputs = apply_transform(tensors[0], self.augment)
            inputs = apply_transform(inputs, self.prepare)
            yield inputs, *tensors[1:]


class PairedBatches:
    """Batches with the columns of `first`, followed by the columns of `second`.

    Args:
        first: Determines the length of an epoch, such as a labeled source domain.
        second: Restarts whenever it is exhausted, such as an unlabeled target domain.
    """

    def __init__(self, first: Batches, second: Batches) -> None:
        self.first = first
        self.second = second
        self.seed = first.seed
        self.prepare = first.prepare

    def __len__(self) -> int:
        return len(self.first)

    def epoch(
        self, number: int = 0, device: torch.device | str = "cpu", rank: int = 0, world_size: int = 1
    ) -> Iterator[Batch]:
        """Iterate over one epoch of `first`. The arguments are those of `Batches.epoch`."""
        # Negative epoch numbers give `second` other shuffles than `first`, even with an equal seed and length.
        pass_count = math.ceil(len(self.first) / len(self.second))
        second_numbers = itertools.count(-1 - number * pass_count, -1)
        second_epochs = (self.second.epoch(index, device, rank, world_size) for index in second_numbers)
        second_batches = itertools.chain.from_iterable(second_epochs)
        first_batches = self.first.epoch(number, device, rank, world_size)
        for first_batch, second_batch in zip(first_batches, second_batches):
            yield *first_batch, *second_batch
