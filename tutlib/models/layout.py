"""Finding the batch and channel axes of a layer's output, which its shape alone does not tell."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tutlib._utils.errors import TutlibError
from tutlib.models.hooks import tapped

# The channel axis of each PyTorch function that defines one.
CHANNEL_AXES = {
    **dict.fromkeys(["conv1d", "conv2d", "conv3d", "batch_norm", "group_norm", "instance_norm"], 1),
    **dict.fromkeys(["conv_transpose1d", "conv_transpose2d", "conv_transpose3d"], 1),
    **dict.fromkeys(["linear", "layer_norm", "rms_norm", "embedding", "multi_head_attention_forward"], -1),
    **dict.fromkeys(["lstm", "gru", "rnn_tanh", "rnn_relu"], -1),
}


class Layout(NamedTuple):
    """The indices of two axes of a layer's output."""

    batch_axis: int
    channel_axis: int


class _ChannelMarker(TorchFunctionMode):
    """Replaces the output of each function in `CHANNEL_AXES` by ones, with NaN in its first channel.

    NaN propagates through activations, pooling, residual sums and permutations, so it marks the channel axis.
    """

    def __init__(self) -> None:
        super().__init__()
        self.axes_by_shape: dict[torch.Size, set[int]] = {}

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name not in CHANNEL_AXES:
            return result
        if name == "layer_norm" and len(args[1]) > 1:
            return result.copy_(args[0])  # It has no single channel axis, so the marker passes through.
        axis = CHANNEL_AXES[name]
        output = result[0] if isinstance(result, tuple) else result
        for tensor in (*args[:1], output):
            if tensor.is_floating_point():
                self.axes_by_shape.setdefault(tensor.shape, set()).add(axis % tensor.ndim)
        output.fill_(1)
        output.select(axis, 0).fill_(torch.nan)
        return result


def _find_batch_axis(name: str, shape_for_2: torch.Size, shape_for_3: torch.Size) -> int:
    changed_axes = [axis for axis, sizes in enumerate(zip(shape_for_2, shape_for_3)) if sizes[0] != sizes[1]]
    if len(changed_axes) != 1 or shape_for_2[changed_axes[0]] != 2:
        raise TutlibError(
            f"The output of layer {name!r} has no batch axis: its shape is {tuple(shape_for_2)} for 2 inputs "
            f"and {tuple(shape_for_3)} for 3. Name the block that contains it."
        )
    return changed_axes[0]


def _find_channel_axis(name: str, marked: Tensor, batch_axis: int, known_axes: set[int]) -> int:
    axes = [axis for axis in range(marked.ndim) if axis != batch_axis]
    if len(axes) == 1:
        return axes[0]
    mask = marked.isnan()
    varying_axes = [axis for axis in axes if not mask.all(axis).equal(mask.any(axis))]
    if len(varying_axes) == 1:
        return varying_axes[0]
    # NaN has propagated along several axes. A tensor of the same shape decides, unless sizes coincide.
    sizes = [marked.shape[axis] for axis in axes]
    candidates = [axis for axis in axes if axis in known_axes]
    if len(candidates) == 1 and sizes.count(marked.shape[candidates[0]]) == 1:
        return candidates[0]
    raise TutlibError(
        f"Cannot determine the channel axis of layer {name!r}, whose output for 2 inputs has shape "
        f"{tuple(marked.shape)}. Name another layer, or read this one with `tapped` and pool it yourself."
    )


def find_layouts(model: nn.Module, names: Sequence[str], inputs: Tensor) -> dict[str, Layout]:
    """The batch and channel axes of the output of each named layer, from two small forward passes.

    Args:
        model: A model in eval mode.
        names: Layers that its forward pass calls.
        inputs: A batch for the model, of which the first row is used.

    Returns:
        The layout of each layer's output, by name.
    """
    with torch.no_grad():
        with tapped(model, names) as outputs:
            model(inputs[[0, 0, 0]])
        with tapped(model, names) as marked_outputs, _ChannelMarker() as marker:
            model(inputs[[0, 0]])
    layouts = {}
    for name, marked in marked_outputs.items():
        batch_axis = _find_batch_axis(name, marked.shape, outputs[name].shape)
        known_axes = marker.axes_by_shape.get(marked.shape, set())
        layouts[name] = Layout(batch_axis, _find_channel_axis(name, marked, batch_axis, known_axes))
    return layouts
