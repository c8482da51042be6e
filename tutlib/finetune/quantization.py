"""Rounding weights to integer multiples of one scale per output channel, and ONNX graphs that exploit it.

A rounded model is still an ordinary float32 model, so saving, loading and `predict` need no special case.
Paper: https://arxiv.org/abs/1806.08342
"""

from collections.abc import Iterable
from contextlib import ExitStack

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

CONVOLUTION_MAX_LEVEL = 127
# Without VNNI, an x86 CPU adds two uint8 × int8 products in 16 bits, which overflows for larger levels.
LINEAR_MAX_LEVEL = 63
ACTIVATION_MAX_LEVEL = 127
ACTIVATION_ZERO_POINT = 128
MIN_WEIGHT_COUNT = 1024  # Smaller layers gain little, and are the most sensitive.
HESSIAN_DAMPING = 0.01
LEVEL_TOLERANCE = 1e-3  # For the float32 error of fusing BatchNorm, which rescales each channel.


def _compute_scales(weight: Tensor, channel_axis: int, max_level: int) -> Tensor:
    """Return the scale that maps each output channel's largest magnitude to `max_level`."""
    other_axes = [axis for axis in range(weight.ndim) if axis != channel_axis]
    scales = weight.abs().amax(other_axes, keepdim=True) / max_level
    return scales.clamp_min(torch.finfo(weight.dtype).tiny)


@torch.no_grad()
def round_weights(model: nn.Module) -> None:
    """Round the weights of the convolutions of `model` to 8 bits, and of its linear layers to 7, in place."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.weight.numel() >= MIN_WEIGHT_COUNT:
            max_level = LINEAR_MAX_LEVEL if isinstance(layer, nn.Linear) else CONVOLUTION_MAX_LEVEL
            scales = _compute_scales(layer.weight, 0, max_level)
            layer.weight.copy_((layer.weight / scales).round() * scales)


@torch.no_grad()
def round_linear_layers(model: nn.Module, batches: Iterable[Tensor]) -> None:
    """Round the linear layers that read tokens to 7 bits in place, so that their outputs on `batches` change least.

    Each input column is rounded in turn, and the later columns compensate for its error. Rounding to the nearest
    level instead changes a vision transformer's features several times as much.
    Paper: https://arxiv.org/abs/2210.17323
    """
    hessians: dict[nn.Module, Tensor] = {}

    def accumulate_hessian(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        if arguments[0].ndim > 2:
            rows = arguments[0].flatten(0, -2)  # (tokens, in_features)
            hessians[layer] = hessians.get(layer, 0) + rows.T @ rows

    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    layers = [layer for layer in layers if layer.weight.numel() >= MIN_WEIGHT_COUNT]
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(accumulate_hessian))
        for batch in batches:
            model(batch)
            if not hessians:
                return
    for layer in layers:
        if layer in hessians:
            layer.weight.copy_(_round_with_compensation(layer.weight.cpu(), hessians[layer].cpu()))


def _round_with_compensation(weight: Tensor, hessian: Tensor) -> Tensor:
    """Return `weight` (outputs, inputs) on the grid of `round_weights`. `hessian` is XᵀX of its inputs."""
    scales = _compute_scales(weight, 0, LINEAR_MAX_LEVEL)
    order = hessian.diagonal().argsort(descending=True)  # The largest inputs get the most compensation.
    hessian = hessian[order][:, order].double()
    damping = HESSIAN_DAMPING * hessian.diagonal().mean() + 1e-12
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(hessian + damping * torch.eye(len(hessian))))
    factor = torch.linalg.cholesky(inverse, upper=True).float()

    original_levels = (weight / scales).T[order]  # (inputs, outputs)
    # Each output's largest weight stays as it is, because the scale is later derived from it.
    is_fixed = original_levels.abs() > LINEAR_MAX_LEVEL - LEVEL_TOLERANCE
    levels = original_levels.clone()
    errors = torch.zeros_like(levels)
    for index in range(len(levels)):
        target = levels[index] - factor[:index, index] @ errors[:index]
        rounded = target.clamp(-LINEAR_MAX_LEVEL, LINEAR_MAX_LEVEL)
        levels[index] = torch.where(is_fixed[index], original_levels[index], rounded).round()
        errors[index] = (target - levels[index]) / factor[index, index]
    return levels[order.argsort()].T * scales


def store_compact_weights(model: onnx.ModelProto) -> None:
    """Store each weight as int8, or else as float16, if that does not change it. See `round_weights`.

    The graph converts them back to float32, which ONNX Runtime does once, when it loads the file.
    """
    graph = model.graph
    initializers = {initializer.name: initializer for initializer in graph.initializer}
    conversions = []
    for node in graph.node:
        if node.op_type not in ("Conv", "Gemm", "MatMul") or node.input[1] not in initializers:
            continue
        name = node.input[1]
        initializer = initializers.pop(name)
        weight = torch.tensor(numpy_helper.to_array(initializer))
        max_level = CONVOLUTION_MAX_LEVEL if node.op_type == "Conv" else LINEAR_MAX_LEVEL
        channel_axis = 1 if node.op_type == "MatMul" else 0
        if weight.numel() < MIN_WEIGHT_COUNT or weight.ndim < 2:
            continue
        scales = _compute_scales(weight, channel_axis, max_level)
        levels = weight / scales
        if not torch.allclose(levels, levels.round(), rtol=0, atol=LEVEL_TOLERANCE):
            if weight.half().float().equal(weight):
                initializer.CopyFrom(numpy_helper.from_array(weight.half().numpy(), f"{name}.half"))
                conversions.append(
                    helper.make_node("Cast", [f"{name}.half"], [name], to=onnx.TensorProto.FLOAT)
                )
            continue
        if node.op_type == "MatMul":
            scales = scales.squeeze(0)
        initializer.CopyFrom(numpy_helper.from_array(levels.round().char().numpy(), f"{name}.levels"))
        graph.initializer.append(numpy_helper.from_array(scales.numpy(), f"{name}.scales"))
        conversions += [
            helper.make_node("Cast", [f"{name}.levels"], [f"{name}.float"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}.float", f"{name}.scales"], [name]),
        ]
    _set_nodes(graph, [*conversions, *graph.node])


def use_integer_products(model: onnx.ModelProto) -> bool:
    """Compute in int8 the matrix products whose weights `store_compact_weights` converted.

    These are the linear layers of a transformer. Convolutions stay float32, since rounding their inputs costs
    EfficientNet-B0 many points of accuracy.

    Returns:
        Whether there was such a product.
    """
    graph = model.graph
    names = {initializer.name for initializer in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "MatMul" and f"{node.input[1]}.levels" in names:
            nodes += _build_integer_product(node.input[0], node.input[1], node.output[0])
        else:
            nodes.append(node)
    if len(nodes) == len(graph.node):
        return False
    constants: dict[str, np.ndarray] = {
        "int8.last_axis": np.array([-1], np.int64),
        "int8.max_level": np.array(ACTIVATION_MAX_LEVEL, np.float32),
        "int8.zero_point": np.array(ACTIVATION_ZERO_POINT, np.uint8),
        "int8.one": np.array(1, np.float32),
        "int8.epsilon": np.array(1e-12, np.float32),
    }
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    used_names = {name for node in nodes for name in node.input}
    unused_weights = {name.removesuffix(".levels") for name in names} - used_names
    unused_names = unused_weights | {f"{name}.float" for name in unused_weights}
    _set_nodes(graph, [node for node in nodes if node.output[0] not in unused_names])
    return True


def _build_integer_product(inputs: str, weight: str, output: str) -> list[onnx.NodeProto]:
    """Each token gets its own scale, so that an image's result does not depend on the rest of its batch."""
    nodes: list[onnx.NodeProto] = []

    def add_node(operator: str, *arguments: str, **attributes: int) -> str:
        result = f"{output}.{len(nodes)}"
        nodes.append(helper.make_node(operator, arguments, [result], **attributes))  # type: ignore[arg-type]
        return result

    magnitudes = add_node("ReduceMax", add_node("Abs", inputs), "int8.last_axis")  # (N, T, 1)
    scales = add_node("Div", add_node("Add", magnitudes, "int8.epsilon"), "int8.max_level")
    levels = add_node("QuantizeLinear", add_node("Div", inputs, scales), "int8.one", "int8.zero_point")
    product = add_node("MatMulInteger", levels, f"{weight}.levels", "int8.zero_point")
    product = add_node("Cast", product, to=onnx.TensorProto.FLOAT)
    product = add_node("Mul", product, f"{weight}.scales")
    return [*nodes, helper.make_node("Mul", [product, scales], [output])]


def _set_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    graph.ClearField("node")
    graph.node.extend(nodes)
