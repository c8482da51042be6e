"""The cost of a model: floating-point operations, file size and latency."""

import copy
import io
import time

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from tutlib._utils.devices import get_device
from tutlib.models.fusion import fuse_conv_bn
from tutlib.models.hooks import use_eval_mode


def count_flops(model: nn.Module, inputs: Tensor) -> int:
    """Count the floating-point operations of a forward pass.

    Args:
        model: Any model. It is not changed.
        inputs: A batch (N, ...), of which the first row is used.

    Returns:
        The operations per input. A multiply-add counts as two.
    """
    first_input = inputs[:1].to(get_device(model))
    with use_eval_mode(model), FlopCounterMode(display=False) as counter:
        model(first_input)
    return counter.get_total_flops()


def file_megabytes(model: nn.Module) -> float:
    """Measure the size of the saved state dict, without writing to disk.

    Args:
        model: Any model.

    Returns:
        The size in units of 10⁶ bytes.
    """
    buffer = io.BytesIO()
    torch.save(model.state_dict(), buffer)
    return buffer.tell() / 1e6


def _measure_ms_per_input(model: nn.Module, batch: Tensor) -> float:
    start_time = time.perf_counter()
    model(batch).cpu()  # Copying the result waits for a GPU to finish.
    seconds = time.perf_counter() - start_time
    return 1000 * seconds / len(batch)


def latency_ms(
    model: nn.Module, inputs: Tensor, batch_sizes: tuple[int, ...] = (4, 16), repeats: int = 3
) -> float:
    """Measure the inference time of a copy of `model` in which BatchNorm is fused into the convolutions.

    Args:
        model: Any model. It is not changed.
        inputs: Images (N, C, H, W), with N >= max(batch_sizes).
        batch_sizes: The batch sizes to try, each in both memory formats.
        repeats: The number of forward passes per batch size and memory format.

    Returns:
        Milliseconds per input, in the fastest pass.
    """
    device = get_device(model)
    fused_model = fuse_conv_bn(copy.deepcopy(model))
    latencies = []
    with torch.no_grad():
        for memory_format in (torch.channels_last, torch.contiguous_format):
            fused_model.to(memory_format=memory_format)
            for batch_size in batch_sizes:
                batch = inputs[:batch_size].to(device, memory_format=memory_format)
                for _ in range(repeats):
                    latencies.append(_measure_ms_per_input(fused_model, batch))
    return min(latencies)
