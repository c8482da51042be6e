"""A network's head and stages, found from its structure and never from the names of its layers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tutlib.models.hooks import find_layer

WRAPPER_FRACTION = 0.8  # A child with more than this fraction of the weight layers contains the stages.


class MLPHead(nn.Sequential):
    """A head of several layers. It has its own class so that `find_head` can tell where it starts."""


class Stage(nn.Module):
    """A view of consecutive layers of a network, to freeze or to optimize together. It shares their parameters.

    Args:
        layers: The modules that belong entirely to the stage.
        extra_parameters: Its parameters outside those modules, such as a ViT's class token.
    """

    def __init__(self, layers: Sequence[nn.Module], extra_parameters: Sequence[nn.Parameter] = ()) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.extra_parameters = nn.ParameterList(extra_parameters)


def find_head(model: nn.Module) -> str | None:
    """Find the classifier: a linear layer or `MLPHead` after which no layer has parameters.

    Args:
        model: Any model.

    Returns:
        The head's dotted name, such as "fc", or `None` if the model has no such layer.
    """
    names = [name for name, layer in model.named_modules() if list(layer.parameters(recurse=False))]
    if not names:
        return None
    last_layer = model.get_submodule(names[-1])
    if not isinstance(last_layer, nn.Linear):
        return None
    for name, layer in model.named_modules():
        if isinstance(layer, MLPHead) and last_layer in layer:
            return name
    return names[-1]


def is_output_layer(model: nn.Module, name: str, inputs: Tensor) -> bool:
    """Whether the output, in eval mode, is this layer applied to what the model returns without it.

    That is true of a classifier, also for one that precedes the pooling. It is not true of the last linear
    layer of a headless transformer.

    Args:
        model: A model in eval mode.
        name: The layer's dotted name.
        inputs: A batch for the model.
    """
    layer = model.get_submodule(name)
    with torch.no_grad():
        expected = model(inputs)
        try:
            with layer.register_forward_hook(lambda module, arguments, output: arguments[0]):
                features = model(inputs)
            actual = layer(features)
        except (RuntimeError, TypeError):  # The rest of the model depends on the layer's output shape.
            return False
    if actual.shape != expected.shape:
        return False
    return bool((actual - expected).norm() <= 0.01 * expected.norm())


def _count_weight_layers(module: nn.Module) -> int:
    return len([layer for layer in module.modules() if isinstance(layer, nn.Conv2d | nn.Linear)])


def _find_stage_starts(module: nn.Module, head: str | None, prefix: str = "") -> list[str]:
    """Descend while one child has nearly all the weight layers. Then each child with several starts a stage."""
    children = {prefix + name: child for name, child in module.named_children()}
    counts = {name: _count_weight_layers(child) for name, child in children.items() if name != head}
    wrapper_threshold = max(1, WRAPPER_FRACTION * sum(counts.values()))
    for name, count in counts.items():
        if count > wrapper_threshold:
            return _find_stage_starts(children[name], head, f"{name}.")

    body_names = [name for name in counts if not f"{head}.".startswith(f"{name}.")]
    block_names = [name for name in body_names if counts[name] > 1]
    if block_names:
        return block_names
    # A plain sequence of layers: the first is the stem, and each of the others is a stage.
    layer_names = [name for name in body_names if counts[name] == 1]
    return layer_names[1:]


def _build_stage(
    layers: Sequence[nn.Module], extra_parameters: Sequence[nn.Parameter], assigned: set[nn.Parameter]
) -> Stage:
    """A stage without the parameters in `assigned`, which belong to earlier stages."""
    own_layers = []
    own_parameters = list(extra_parameters)

    def add_layer(layer: nn.Module) -> None:
        if assigned.isdisjoint(layer.parameters()):
            own_layers.append(layer)
            return
        for parameter in layer.parameters(recurse=False):
            if parameter not in assigned:
                own_parameters.append(parameter)
        for child in layer.children():
            add_layer(child)

    for layer in layers:
        add_layer(layer)
    return Stage(own_layers, own_parameters)


def stages(model: nn.Module, starts: Sequence[str] | None = None) -> dict[str, Stage]:
    """Partition a model's parameters into stages. A shared parameter belongs to the first stage that uses it.

    Args:
        model: Any model.
        starts: Dotted names of the layers at which stages begin. By default they are detected.

    Returns:
        From input to output: "stem", each stage by the name of its first layer, and "head".

    Example:
        list(stages(resnet))  # ["stem", "layer1", "layer2", "layer3", "layer4", "head"]
    """
    head = find_head(model)
    if starts is None:
        starts = _find_stage_starts(model, head)
    stage_names = {name: name for name in starts}  # By the name of the stage's first layer.
    for name in stage_names:
        find_layer(model, name)  # Raises for an unknown name.
    if head:
        stage_names[head] = "head"

    layers_by_stage: dict[str, list[nn.Module]] = {"stem": []}
    stem_parameters: list[nn.Parameter] = []  # Such as a ViT's class token and position embedding.

    def assign_children(module: nn.Module, prefix: str) -> None:
        stem_parameters.extend(module.parameters(recurse=False))
        for child_name, child in module.named_children():
            name = prefix + child_name
            if name in stage_names:
                layers_by_stage.setdefault(stage_names[name], [])
            if any(start.startswith(f"{name}.") for start in stage_names):
                assign_children(child, f"{name}.")
            else:
                current_stage = list(layers_by_stage)[-1]
                layers_by_stage[current_stage].append(child)

    assign_children(model, "")
    assigned: set[nn.Parameter] = set()
    model_stages = {}
    for name, layers in layers_by_stage.items():
        extra_parameters = stem_parameters if name == "stem" else []
        model_stages[name] = _build_stage(layers, extra_parameters, assigned)
        assigned.update(model_stages[name].parameters())
    return model_stages
