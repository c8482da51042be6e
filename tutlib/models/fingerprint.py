"""Short descriptions of a model's weights and architecture, to check that a stored file belongs to it."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

SKETCH_SIZE = 8
FLOAT32_TOLERANCE = 1e-6
# Attributes that change a layer's function but not the shapes of its weights.
HYPERPARAMETERS = (
    *("kernel_size", "stride", "padding", "padding_mode", "dilation", "ceil_mode", "eps", "num_groups"),
    *("num_heads", "norm_first", "batch_first", "negative_slope", "approximate", "global_pool", "pool_type"),
)


def _estimate_rounding_error(values: Tensor) -> float:
    """A bound on the norm of the error, had `values` been rounded to any dtype that represents them exactly."""
    norm = values.norm().item()
    error = FLOAT32_TOLERANCE * norm
    for dtype in (torch.bfloat16, torch.float16):
        rounded = values.to(dtype).float()
        if rounded.equal(values):
            limits = torch.finfo(dtype)
            subnormal_norm = limits.smallest_normal * math.sqrt(len(values))
            error = max(error, limits.eps * (norm + subnormal_norm))
    return error


def _sketch_tensor(tensor: Tensor) -> dict[str, Any]:
    """A few sums of the values with pseudo-random signs. Their distance estimates that between two tensors."""
    values = tensor.detach().cpu().float().flatten().nan_to_num(0, 0, 0)
    rows = F.pad(values, (0, -len(values) % SKETCH_SIZE)).view(-1, SKETCH_SIZE)
    # A hash, because a random generator's sequence may change between versions. One byte has 8 signs.
    random_bytes = np.frombuffer(hashlib.shake_128().digest(len(rows)), np.uint8)
    signs = 2 * np.unpackbits(random_bytes).astype(np.int8) - 1
    signed_rows = rows * torch.from_numpy(signs).view_as(rows)
    sums = signed_rows.sum(0, dtype=torch.float64)  # (SKETCH_SIZE,)
    return {
        "shape": list(tensor.shape),
        "sums": [float(f"{value:.8g}") for value in sums.tolist()],
        "tolerance": float(f"{_estimate_rounding_error(values):.3g}"),
    }


def fingerprint_weights(state: Mapping[str, Any]) -> dict[str, Any]:
    """A JSON-serializable sketch of each tensor in a state dict. Unlike a hash, it tolerates rounding."""
    fingerprint = {}
    for name, value in state.items():
        if isinstance(value, Tensor) and not value.is_meta and not name.endswith("num_batches_tracked"):
            fingerprint[name] = _sketch_tensor(value)
    return fingerprint


def find_weight_mismatch(actual: Mapping[str, Any], expected: Mapping[str, Any]) -> str | None:
    """The first difference beyond rounding between two results of `fingerprint_weights`, or `None`."""
    for name in [*expected, *actual]:
        if name not in actual:
            return f"{name!r} is missing"
        if name not in expected:
            return f"{name!r} is unexpected"
        if actual[name]["shape"] != expected[name]["shape"]:
            return f"{name!r} has shape {actual[name]['shape']}, expected {expected[name]['shape']}"
        distance = math.dist(actual[name]["sums"], expected[name]["sums"])
        if not distance <= max(actual[name]["tolerance"], expected[name]["tolerance"]):
            return f"{name!r} has different values"
    return None


def describe_architecture(model: nn.Module) -> dict[str, dict[str, str]]:
    """For each layer, what a state dict does not record: its `HYPERPARAMETERS` and, for a leaf, its type."""
    architecture = {}
    for name, layer in model.named_modules():
        type_name = type(layer).__name__
        if type_name.startswith(("Identity", "Drop", "StochasticDepth")):
            continue  # No effect in eval mode.
        description = {}
        if not list(layer.children()):
            description["type"] = type_name
        for attribute in HYPERPARAMETERS:
            value = getattr(layer, attribute, None)
            if isinstance(value, int | float | str | tuple):
                description[attribute] = str(value)
        if description:
            architecture[name] = description
    return architecture


def find_architecture_mismatch(actual: Mapping[str, Any], expected: Mapping[str, Any]) -> str | None:
    """The first difference between two results of `describe_architecture`, or `None`."""
    for name in [*expected, *actual]:
        actual_layer = actual.get(name, {})
        expected_layer = expected.get(name, {})
        # Another version of a library may have more attributes, so compare the common ones.
        common_attributes = sorted(actual_layer.keys() & expected_layer.keys())
        for attribute in ["type", *common_attributes]:
            actual_value = actual_layer.get(attribute)
            expected_value = expected_layer.get(attribute)
            if actual_value != expected_value:
                return f"layer {name!r} has {attribute}={actual_value}, expected {expected_value}"
    return None
