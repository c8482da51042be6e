"""The parts from `cut` as data. A `torch.fx.GraphModule` executes generated source, so a file must not define one."""

import operator
from typing import Any

from torch import Tensor, fx, nn

from tutlib.architecture.values import encode_value

TENSOR_METHODS = (
    *("contiguous", "dim", "expand", "flatten", "mean", "permute", "reshape", "size", "squeeze"),
    *("transpose", "unsqueeze", "view"),
)
TENSOR_ATTRIBUTES = ("shape", "ndim")


class LayerGraph(nn.Module):
    """Interprets the nodes of a traced forward pass.

    Args:
        traced: A graph with one input. Its layers and tensors are shared, not copied.

    Raises:
        TypeError: If a node has an argument or calls a function that `encode_value` does not support.
    """

    def __init__(self, traced: fx.GraphModule) -> None:
        super().__init__()
        self._modules.update(traced._modules)
        self._parameters.update(traced._parameters)
        self._buffers.update(traced._buffers)
        self.nodes = []
        for node in traced.graph.nodes:
            operation = "get_tensor_attribute" if node.target is getattr else node.op
            target = None if node.target is getattr else node.target
            arguments = fx.node.map_arg((node.args, node.kwargs), lambda source: {"node": source.name})
            self.nodes.append((node.name, operation, target, *arguments))
        encode_value(self.nodes)

    def forward(self, inputs: Tensor) -> Any:
        values: dict[str, Any] = {}
        for name, operation, target, args, kwargs in self.nodes:
            args = _resolve_nodes(args, values)
            kwargs = _resolve_nodes(kwargs, values)
            if operation == "output":
                return args[0]
            if operation == "placeholder":
                values[name] = inputs
            else:
                values[name] = self._run_node(operation, target, args, kwargs)
        raise ValueError("The graph has no output node.")

    def _run_node(self, operation: str, target: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        if operation == "call_module":
            return self.get_submodule(target)(*args, **kwargs)
        if operation == "call_function":
            return target(*args, **kwargs)
        if operation == "call_method" and target in TENSOR_METHODS:
            return operator.methodcaller(target, *args[1:], **kwargs)(args[0])
        if operation == "get_tensor_attribute" and args[1] in TENSOR_ATTRIBUTES:
            return getattr(args[0], args[1])
        if operation == "get_attr":
            layer_name, _, tensor_name = target.rpartition(".")
            layer = self.get_submodule(layer_name)
            return (layer._parameters | layer._buffers)[tensor_name]
        raise ValueError(f"The graph operation {operation} with target {target!r} is not supported.")


def _resolve_nodes(argument: Any, values: dict[str, Any]) -> Any:
    """Replace each {"node": name} in `argument` by the value of that node."""
    match argument:
        case {"node": name}:
            return values[name]
        case dict():
            return {key: _resolve_nodes(item, values) for key, item in argument.items()}
        case list():
            return [_resolve_nodes(item, values) for item in argument]
        case tuple():
            return tuple(_resolve_nodes(item, values) for item in argument)
        case slice():
            return slice(*_resolve_nodes((argument.start, argument.stop, argument.step), values))
    return argument
