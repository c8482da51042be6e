"""The state of every random number generator on which a `DataLoader`, its transforms and dropout depend."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from tutlib.data.loaders import get_loader_parts


def _get_generators(loaders: list[Any]) -> list[torch.Generator]:
    generators = [torch.default_generator]
    for loader in loaders:
        for part in get_loader_parts(loader):
            if isinstance(getattr(part, "generator", None), torch.Generator):
                generators.append(part.generator)
    return generators


def get_random_state(loaders: list[Any], device: torch.device) -> dict[str, Any]:
    """The global states and those of the generators of `loaders`, in types that `torch.load` accepts."""
    name, key, *numpy_rest = np.random.get_state()
    state = {
        "torch": [generator.get_state() for generator in _get_generators(loaders)],
        "python": random.getstate(),
        "numpy": (name, np.asarray(key).tolist(), *numpy_rest),
    }
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_random_state(state: dict[str, Any], loaders: list[Any], device: torch.device) -> None:
    for generator, generator_state in zip(_get_generators(loaders), state["torch"]):
        generator.set_state(generator_state)
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    if device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)


@contextmanager
def preserve_random_state(loaders: list[Any], device: torch.device) -> Iterator[None]:
    """Undo the random draws of the block, so that a check does not change the run."""
    state = get_random_state(loaders, device)
    try:
        yield
    finally:
        set_random_state(state, loaders, device)
