"""The rounding of a CUDA GPU, reproduced with the CPU's float32 kernels.

The operation lists follow https://docs.pytorch.org/docs/stable/amp.html#cuda-op-specific-behavior.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

CONVOLUTIONS = {"conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"}
MATRIX_PRODUCTS = {
    *("addmm", "addmv", "baddbmm", "bmm", "einsum", "linear", "matmul", "mm", "mv"),
    *("__matmul__", "__rmatmul__", "multi_head_attention_forward", "scaled_dot_product_attention"),
}
HALF_OPERATIONS = CONVOLUTIONS | MATRIX_PRODUCTS
FLOAT32_OPERATIONS = {
    *("binary_cross_entropy_with_logits", "cross_entropy", "huber_loss", "kl_div", "l1_loss", "mse_loss"),
    *("nll_loss", "smooth_l1_loss", "cdist", "cosine_similarity", "dist", "pdist", "norm", "normalize"),
    *("group_norm", "layer_norm", "log_softmax", "logsumexp", "softmax", "softplus", "interpolate"),
    *("cumprod", "cumsum", "prod", "sum", "exp", "expm1", "log", "log10", "log1p", "log2", "pow"),
    *("reciprocal", "rsqrt", "square", "__pow__", "__rpow__", "__rtruediv__"),
}
CAST_DTYPES = (torch.float16, torch.bfloat16, torch.float32)  # Autocast leaves float64 and integers alone.


def _cast_tensors(values: Any, *dtypes: torch.dtype) -> Any:
    """Cast every eligible tensor in `values` to each of `dtypes` in turn."""

    def cast_tensor(tensor: Tensor) -> Tensor:
        if tensor.dtype in CAST_DTYPES:
            for dtype in dtypes:
                tensor = tensor.to(dtype)
        return tensor

    return tree_map_only(Tensor, cast_tensor, values)


def _round_to_tf32(tensor: Tensor) -> Tensor:
    if tensor.dtype != torch.float32:
        return tensor
    mantissa, exponent = torch.frexp(tensor.detach())
    rounded = torch.ldexp(mantissa.half().float(), exponent)  # TF32 has the 10-bit mantissa of float16.
    return tensor + (rounded - tensor.detach())


def call_with_gpu_precision(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], has_tf32: bool
) -> Any:
    """Call a torch `function` on CPU tensors, with the dtypes and rounding that it would have on CUDA.

    Args:
        function: The operation.
        args: Its positional arguments.
        kwargs: Its keyword arguments.
        has_tf32: Whether float32 convolutions round their inputs, as cuDNN does by default since Ampere.
    """
    name = function.__name__
    if torch.is_autocast_enabled("cuda"):
        if name == "binary_cross_entropy":
            raise RuntimeError("binary_cross_entropy is unsafe to autocast.")
        if name in HALF_OPERATIONS:  # Tensor cores take half precision, and accumulate in float32.
            dtype = torch.get_autocast_dtype("cuda")
            args, kwargs = _cast_tensors((args, kwargs), dtype, torch.float32)
            return _cast_tensors(function(*args, **kwargs), dtype)
        if name in FLOAT32_OPERATIONS:
            args, kwargs = _cast_tensors((args, kwargs), torch.float32)
    elif name in CONVOLUTIONS and has_tf32 and torch.backends.cudnn.allow_tf32:
        args = (_round_to_tf32(args[0]), _round_to_tf32(args[1]), *args[2:])
    return function(*args, **kwargs)
