"""A simulated CUDA device: its tensors are in main memory, but follow a GPU's rules and rounding.

It finds mixed devices, `.numpy()` on a GPU tensor, and tolerances that half precision exceeds. It does not model
speed, memory, streams or the GPU's own random number generator, and `torch.compile` does nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor
from torch.overrides import TorchFunctionMode

from tutlib.course.tools.gpu.precision import MATRIX_PRODUCTS, call_with_gpu_precision

DEVICE = torch.device("cuda", 0)
PROPERTIES = {"device": DEVICE, "is_cuda": True, "is_cpu": False}
# These accept tensors on two devices, and their result is on the device of the first.
CROSS_DEVICE_OPERATIONS = {
    *("copy_", "expand_as", "reshape_as", "view_as", "new_tensor", "__set__", "__deepcopy__"),
    "_has_compatible_shallow_copy_type",
}
# Other operations accept a CPU scalar beside a GPU tensor.
SCALAR_REJECTING_OPERATIONS = {"cat", "stack", "equal"}


def _get_storage(tensor: Tensor) -> Any:
    while is_functorch_wrapped_tensor(tensor):
        tensor = get_unwrapped(tensor)
    return tensor.untyped_storage()


def _is_simulated(tensor: Tensor) -> bool:
    """The mark is on the storage, so that views and parameters share it."""
    return hasattr(_get_storage(tensor), "is_simulated")


def _mark_simulated(values: Any) -> Any:
    for tensor in _list_tensors(values):
        _get_storage(tensor).is_simulated = True
    return values


def _list_tensors(values: Any) -> list[Tensor]:
    if isinstance(values, Tensor):
        return [values]
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in _list_tensors(value)]
    return []


def _check_same_device(name: str, tensors: list[Tensor]) -> None:
    for tensor in tensors:
        if not _is_simulated(tensor) and (tensor.ndim or name in SCALAR_REJECTING_OPERATIONS):
            raise RuntimeError(f"Expected all tensors on one device, but {name} got {DEVICE} and cpu.")


def _check_indexing(name: str, tensor: Tensor, index: Any, value: Any = None) -> None:
    """A GPU tensor accepts CPU indices, and a slice accepts a value from any device."""
    indices = [item for item in _list_tensors(index) if item.ndim]
    if not _is_simulated(tensor) and any(map(_is_simulated, indices)):
        raise RuntimeError(f"{name} got indices on {DEVICE} for a tensor on cpu.")
    if indices and isinstance(value, Tensor) and value.ndim and _is_simulated(value) != _is_simulated(tensor):
        raise RuntimeError(f"Expected all tensors on one device, but {name} got {DEVICE} and cpu.")


def _check_cuda_support(name: str, tensors: list[Tensor], kwargs: dict[str, Any]) -> None:
    if name in ("numpy", "__array__"):
        raise TypeError(f"Cannot convert a tensor on {DEVICE} to NumPy. Call .cpu() first.")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{name} on {DEVICE} got a CPU generator.")
    requires_floats = name in MATRIX_PRODUCTS or (name == "interpolate" and "nearest" not in kwargs["mode"])
    if requires_floats and not tensors[0].is_floating_point():
        raise RuntimeError(f"{name} is not implemented for {tensors[0].dtype} on {DEVICE}.")


def _move_tensor(tensor: Tensor, is_to_gpu: bool) -> Tensor:
    """Return `tensor` if it is on the requested device, and else a copy on that device."""
    if _is_simulated(tensor) == is_to_gpu:
        return tensor
    return _mark_simulated(tensor.clone()) if is_to_gpu else tensor.clone()


def _convert_tensor(tensor: Tensor, *args: Any, copy: bool = False, **kwargs: Any) -> Tensor:
    """`Tensor.to`."""
    device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
    is_to_gpu = _is_simulated(tensor) if device is None else device.type == "cuda"
    if args and isinstance(args[0], Tensor):
        is_to_gpu = _is_simulated(args[0])
    memory_format = memory_format or torch.preserve_format
    converted = tensor.to(None if is_to_gpu else device, dtype, copy=copy, memory_format=memory_format)
    return _move_tensor(converted, is_to_gpu)


TRANSFERS: dict[Callable[..., Any], Callable[..., Any]] = {
    Tensor.to: _convert_tensor,
    Tensor.type_as: _convert_tensor,
    Tensor.cpu: lambda tensor: _move_tensor(tensor, False),
    Tensor.cuda: lambda tensor, *_, **__: _move_tensor(tensor, True),
    Tensor.pin_memory: Tensor.clone,
}


class SimulatedDeviceMode(TorchFunctionMode):
    """Intercepts every torch call. Inside the handler the mode is off, so each tensor is a CPU tensor."""

    def __init__(self, has_tf32: bool) -> None:
        super().__init__()
        self.has_tf32 = has_tf32

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = function.__name__
        if function in TRANSFERS:
            return TRANSFERS[function](*args, **kwargs)
        if kwargs.get("pin_memory"):
            kwargs = kwargs | {"pin_memory": False}
        tensors = _list_tensors([args, *kwargs.values()])
        if kwargs.get("device") is not None and name != "_parse_to":
            return self._create_tensor(function, args, kwargs, tensors)
        is_from_list = name in ("tensor", "as_tensor") and not isinstance(args[0], Tensor)
        if is_from_list or not any(map(_is_simulated, tensors)):
            return function(*args, **kwargs)

        if name == "__get__" and function.__self__.__name__ in PROPERTIES:
            return PROPERTIES[function.__self__.__name__]
        if name == "register_hook":  # The backward pass runs without this mode.
            return function(args[0], lambda gradient: args[1](_mark_simulated(gradient)))
        if name in ("__getitem__", "__setitem__"):
            _check_indexing(name, *args)
        elif name not in CROSS_DEVICE_OPERATIONS:
            _check_same_device(name, tensors)
            _check_cuda_support(name, tensors, kwargs)
            return _mark_simulated(call_with_gpu_precision(function, args, kwargs, self.has_tf32))
        result = function(*args, **kwargs)
        return _mark_simulated(result) if _is_simulated(tensors[0]) else result

    def _create_tensor(self, function: Any, args: Any, kwargs: dict[str, Any], tensors: list[Tensor]) -> Any:
        """Call a `function` that has a `device` argument."""
        is_to_gpu = torch.device(kwargs["device"]).type == "cuda"
        if is_to_gpu:
            _check_cuda_support(function.__name__, tensors, kwargs)
            kwargs = kwargs | {"device": "cpu"}
        result = function(*args, **kwargs)
        return _move_tensor(result, is_to_gpu) if isinstance(result, Tensor) else result


@contextmanager
def simulate_gpu(dtype: torch.dtype) -> Iterator[None]:
    """Inside the block, this thread has one CUDA device.

    Args:
        dtype: torch.bfloat16 simulates an Ampere GPU, with TF32 convolutions. torch.float16 simulates a T4.
    """
    has_bfloat16 = dtype == torch.bfloat16
    return_values = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "_exchange_device": 0,  # This pair implements `with torch.cuda.device(...)`.
        "_maybe_exchange_device": 0,
        "get_arch_list": ["sm_75", "sm_80"],
        "get_device_capability": (8, 0) if has_bfloat16 else (7, 5),
        "get_device_name": f"simulated GPU with {dtype}",
        "is_bf16_supported": has_bfloat16,
        "is_current_stream_capturing": False,
        "max_memory_reserved": 0,
        "get_rng_state": torch.zeros(1, dtype=torch.uint8),
        "set_rng_state": None,
        "synchronize": None,
    }
    with ExitStack() as stack:
        for name, value in return_values.items():
            stack.enter_context(patch.object(torch.cuda, name, lambda *_, value=value, **__: value))
        stack.enter_context(patch.object(torch.accelerator, "is_available", lambda: False))
        stack.enter_context(patch.object(torch.accelerator, "current_accelerator", lambda *_, **__: None))
        stack.enter_context(patch.object(torch, "compile", lambda model, **_: model))
        stack.enter_context(SimulatedDeviceMode(has_tf32=has_bfloat16))
        yield
