"""Data-parallel training under `torchrun`. Every function also works in a single process."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from tutlib._utils.devices import select_device
from tutlib._utils.errors import TutlibError

T = TypeVar("T")

TIMEOUT = timedelta(hours=12)  # The other ranks block while rank 0 decodes the whole dataset.


def get_rank_and_world_size() -> tuple[int, int]:
    """Return this process's rank and the process count, which are 0 and 1 without a process group."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return 0, 1


@contextmanager
def join_process_group(device: torch.device) -> Iterator[torch.device]:
    """Join the processes that `torchrun` started, and yield this process's device."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield device
        return
    if device.type == "cuda":
        process_count = int(os.environ["LOCAL_WORLD_SIZE"])
        gpu_count = torch.cuda.device_count()
        if process_count > gpu_count:
            raise TutlibError(
                f"--nproc-per-node must be at most the GPU count, {gpu_count}, got {process_count}. "
                "Start fewer processes, or pass --device cpu."
            )
        backend = "nccl"
        device = select_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    else:
        backend = "gloo"
        device = torch.device("cpu")  # MPS does not support distributed training.
    dist.init_process_group(backend, timeout=TIMEOUT)
    try:
        yield device
    finally:
        dist.destroy_process_group()


def run_on_main_process(function: Callable[..., T], *arguments: Any) -> T:
    """Call `function(*arguments)` on rank 0 only. Every rank returns its result, or raises its `TutlibError`."""
    rank, world_size = get_rank_and_world_size()
    if world_size == 1:
        return function(*arguments)
    results: list[Any] = [None]
    if rank == 0:
        try:
            results = [function(*arguments)]
        except TutlibError as error:
            results = [error]
    dist.broadcast_object_list(results)
    if isinstance(results[0], TutlibError):
        raise results[0]
    return results[0]


def all_gather_object(value: T) -> list[T]:
    """Return every process's `value`, in rank order."""
    _, world_size = get_rank_and_world_size()
    values = [value] * world_size
    if world_size > 1:
        dist.all_gather_object(values, value)
    return values


def wrap_ddp(module: nn.Module) -> nn.Module:
    """Wrap `module` so that its gradients are averaged over the processes, if there are several."""
    _, world_size = get_rank_and_world_size()
    if world_size == 1:
        return module
    return nn.parallel.DistributedDataParallel(module)
