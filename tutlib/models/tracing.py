"""A model's forward pass as a `torch.fx` graph, and cutting that graph in two."""

import inspect
import typing
from collections.abc import Sequence

from torch import fx, nn

from tutlib._utils.errors import TutlibError
from tutlib.models.structure import stages


def trace_model(model: nn.Module, leaves: Sequence[nn.Module]) -> fx.GraphModule:
    """Record the forward pass of `model` as a graph.

    Args:
        model: A model that takes one tensor.
        leaves: Submodules that each become a single node, so that their hooks still run.

    Returns:
        A module that shares the model's layers. Their names have the prefix "0.".
    """

    class Tracer(fx.Tracer):
        def is_leaf_module(self, module: nn.Module, name: str) -> bool:
            return module in leaves or super().is_leaf_module(module, name)

    root = nn.Sequential(model)  # So that optional arguments of `forward` keep their defaults.
    try:
        return fx.GraphModule(root, Tracer().trace(root))
    except Exception as error:  # Tracing runs the model's own code, which may raise anything.
        raise TutlibError(f"torch.fx cannot trace this {type(model).__name__}: {error}") from error


def get_module_calls(traced: fx.GraphModule) -> list[fx.Node]:
    """The nodes of `traced` that call a submodule, in execution order."""
    return [node for node in traced.graph.nodes if node.op == "call_module"]


def _takes_several_tensors(layer: nn.Module) -> bool:
    """Whether the layer's input is annotated as a list or a tuple. A traced graph does not record types."""
    parameters = list(inspect.signature(layer.forward).parameters.values())
    return typing.get_origin(parameters[0].annotation) in (list, tuple)


def _find_dependencies(traced: fx.GraphModule, start: fx.Node, end: fx.Node) -> list[fx.Node]:
    """The nodes that compute `end` when the value of `start` is given, in execution order."""
    required = {end}
    for node in reversed(traced.graph.nodes):
        if node in required and node is not start:
            required.update(node.all_input_nodes)
    return [node for node in traced.graph.nodes if node in required and node is not start]


def _extract_subgraph(traced: fx.GraphModule, start: fx.Node, end: fx.Node) -> nn.Module:
    """A module that maps the value of `start` to the value of `end`."""
    graph = fx.Graph()
    copies = {start: graph.placeholder("x")}
    for node in _find_dependencies(traced, start, end):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(copies[end])
    return fx.GraphModule(traced, graph)


def cut(model: nn.Module, stage: str, starts: Sequence[str] | None = None) -> tuple[nn.Module, nn.Module]:
    """Split a model in two at the input of a stage.

    Args:
        model: A model that `torch.fx` can trace.
        stage: A key of `stages(model, starts)`, other than "stem".
        starts: The layers at which stages begin, as in `stages`.

    Returns:
        The layers before `stage`, and the remaining layers. Both share the model's parameters.

    Example:
        lower_layers, upper_layers = cut(resnet, "layer4")
        logits = upper_layers(lower_layers(images))  # The same as resnet(images).
    """
    model_stages = stages(model, starts)
    choices = [name for name in model_stages if name != "stem"]
    if stage not in choices:
        raise TutlibError(f"Cannot cut at stage={stage!r}. Choose from: {', '.join(choices)}.")
    leaves: list[nn.Module] = []
    for model_stage in model_stages.values():
        leaves.extend(model_stage.layers)
    traced = trace_model(model, leaves)

    stage_modules = set(model_stages[stage].modules())
    calls = [
        node for node in get_module_calls(traced) if traced.get_submodule(str(node.target)) in stage_modules
    ]
    if not calls or not calls[0].all_input_nodes:
        raise TutlibError(f"Cannot cut at stage={stage!r}: the forward pass does not call it on a tensor.")
    if _takes_several_tensors(traced.get_submodule(str(calls[0].target))):
        raise TutlibError(f"Cannot cut at stage={stage!r}: its input is a tuple or a list, not one tensor.")

    nodes = list(traced.graph.nodes)
    model_input = nodes[0]
    stage_input = calls[0].all_input_nodes[0]
    model_output = nodes[-1].args[0]
    if model_input in _find_dependencies(traced, stage_input, model_output):
        raise TutlibError(f"Cannot cut at stage={stage!r}: a skip connection bypasses its input.")
    lower_layers = _extract_subgraph(traced, model_input, stage_input)
    upper_layers = _extract_subgraph(traced, stage_input, model_output)
    return lower_layers, upper_layers
