"""Checks of numeric and string arguments, and what error messages about tensors share."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from tutlib._utils.errors import TutlibError

# What PyTorch and timm raise for a tensor of the wrong shape or dtype.
INPUT_ERRORS = (RuntimeError, ValueError, AssertionError, IndexError)
UNRELATED_ERRORS = (TutlibError, torch.OutOfMemoryError, RecursionError)


def describe_tensor(tensor: Tensor) -> str:
    return f"shape {tuple(tensor.shape)} and dtype {tensor.dtype}"


def check_integer(name: str, value: Any, minimum: int) -> int:
    """Return `value` as an int, if it is an integer >= `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise TutlibError(f"{name} must be an integer >= {minimum}, got {value!r}.")
    return int(value)


def check_non_negative(name: str, value: Any) -> float:
    """Return `value` as a float, if it is a finite number >= 0."""
    if isinstance(value, Tensor) and value.numel() == 1:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise TutlibError(f"{name} must be a finite number >= 0, got {value!r}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if value not in choices:
        raise TutlibError(f"{name} must be one of {', '.join(choices)}, got {value!r}.")
