"""A layer's attributes as JSON values."""

import numbers
import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

_FUNCTION_NAMES = {
    operator: "add sub mul truediv floordiv mod neg matmul eq getitem",
    torch: "add cat flatten mean relu sigmoid stack tanh _assert",
    F: "adaptive_avg_pool2d avg_pool2d dropout gelu interpolate max_pool2d pad relu silu",
}
# The only functions that a saved model can refer to, by names such as "torch.flatten".
FUNCTIONS: dict[str, Callable] = {}
for _module, _names in _FUNCTION_NAMES.items():
    for _name in _names.split():
        FUNCTIONS[f"{_module.__name__}.{_name}"] = getattr(_module, _name)


def encode_value(value: Any) -> Any:
    """Return `value` in a form that JSON can represent, or raise `TypeError`.

    `None`, booleans, numbers and strings stay as they are, and a tuple becomes an array. A list, a dictionary,
    a slice or one of `FUNCTIONS` becomes an object whose only key names its type.
    """
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, tuple):
        return [encode_value(item) for item in value]
    if isinstance(value, list):
        return {"list": encode_value(tuple(value))}
    if isinstance(value, dict):
        return {"dict": encode_value(tuple(value.items()))}
    if isinstance(value, slice):
        return {"slice": encode_value((value.start, value.stop, value.step))}
    for name, function in FUNCTIONS.items():
        if value is function:
            return {"function": name}
    raise TypeError(f"{getattr(value, '__name__', type(value).__name__)} is not supported")


def decode_value(value: Any) -> Any:
    """Undo `encode_value`."""
    match value:
        case list():
            return tuple(decode_value(item) for item in value)
        case {"list": items}:
            return list(decode_value(items))
        case {"dict": items}:
            return dict(decode_value(items))
        case {"slice": items}:
            return slice(*decode_value(items))
        case {"function": name} if name in FUNCTIONS:
            return FUNCTIONS[name]
        case dict():
            raise ValueError(f"architecture contains the unknown value {value}.")
    return value
