"""Undoing what an answer changes in a process that must grade the next answer too, since it cannot fork."""

import gc
import operator
import sys
import threading
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
import psutil
import torch
from torch.nn.modules import module as module_hooks
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

MAX_RETAINED_BYTES = 2**29
IMMUTABLE_TYPE_FLAG = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


def _read_settings() -> list[Any]:
    """The global settings that are not attributes of a module or a class."""
    hooks = [value for name, value in vars(module_hooks).items() if name.startswith("_global_")]
    return [
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.get_num_threads(),
        torch.get_float32_matmul_precision(),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_anomaly_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.are_deterministic_algorithms_enabled(),
        repr([hooks, _global_optimizer_pre_hooks, _global_optimizer_post_hooks]),
        repr(torch.tensor([1 / 3, 1e-40])),  # Depends on the print options and on `set_flush_denormal`.
        np.geterr(),
        np.get_printoptions(),
        sys.getrecursionlimit(),
        sys.gettrace(),
        sys.getprofile(),
        list(sys.meta_path),
        threading.active_count(),
    ]


def _find_public_owners() -> list[Any]:
    """The imported modules that have a public name, and the classes in them that can be modified."""
    owners: dict[int, Any] = {}
    for name, module in list(sys.modules.items()):
        if not isinstance(module, ModuleType) or "._" in f".{name}":
            continue
        owners[id(module)] = module
        for value in vars(module).values():
            if issubclass(type(value), type) and not value.__flags__ & IMMUTABLE_TYPE_FLAG:
                owners[id(value)] = value
    return list(owners.values())


def _restore_attributes(owner: Any, saved: Mapping[str, Any]) -> None:
    base: Any = type if isinstance(owner, type) else ModuleType  # Bypasses an overridden `__setattr__`.
    for name, value in list(vars(owner).items()):
        is_submodule = isinstance(value, ModuleType) and value.__name__ == f"{owner.__name__}.{name}"
        if name not in saved and not is_submodule:
            base.__delattr__(owner, name)
    for name, value in saved.items():
        if name not in vars(owner) or vars(owner)[name] is not value:
            base.__setattr__(owner, name, value)


class InterpreterState:
    """A snapshot of the imported modules, their classes and the global settings."""

    def __init__(self) -> None:
        self.settings = _read_settings()
        self.modules = dict(sys.modules)
        self.attributes = [(owner, vars(owner), dict(vars(owner))) for owner in _find_public_owners()]
        self.memory_bytes = psutil.Process().memory_info().rss

    def restore(self) -> bool:
        """Restore the modules and classes. Return False if a change remains, so that the process must end."""
        sys.modules.update(self.modules)
        for owner, current, saved in self.attributes:
            if len(current) != len(saved) or not all(map(operator.is_, current.values(), saved.values())):
                _restore_attributes(owner, saved)
        gc.collect()
        retained_bytes = psutil.Process().memory_info().rss - self.memory_bytes
        return retained_bytes < MAX_RETAINED_BYTES and _read_settings() == self.settings
