"""Describing a model as a tree of JSON objects, and rebuilding it.

Each object describes one layer, and has some of these keys:

    timm: The arguments of `load_backbone` that build the layer.
    type: The name of an allowed class, for a layer that timm does not build.
    parameters, buffers: With `type`, the names of the layer's own tensors.
    attributes: Values such as a stride.
    layers: The objects of its children, by name.

Below `timm`, the tree lists only what differs from the model that `load_backbone` builds.
"""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode

from tutlib._utils.errors import TutlibError
from tutlib.architecture.graph import LayerGraph
from tutlib.architecture.layer_types import find_layer_type, get_type_name
from tutlib.architecture.values import decode_value, encode_value
from tutlib.models.backbones import load_backbone
from tutlib.models.modification import has_nonstandard_classifier
from tutlib.models.structure import find_head

Description = dict[str, Any]

# PyTorch's bookkeeping, and metadata that no forward pass reads.
IGNORED_ATTRIBUTES = {*vars(nn.Module()), "pretrained_cfg", "default_cfg", "_model_args", "base_fingerprint"}
INITIALIZERS = {
    "uniform_",
    "normal_",
    "kaiming_uniform_",
    "trunc_normal_",
    "erfinv_",
    "mul_",
    "add_",
    "clamp_",
}


class _SkipInitialization(TorchFunctionMode):
    """Leaves parameters uninitialized. Unlike the meta device, it still computes the buffers that are not saved."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensor = args[0] if args else kwargs.get("tensor")
        if isinstance(tensor, nn.Parameter) and getattr(func, "__name__", "") in INITIALIZERS:
            return tensor
        return func(*args, **kwargs)


def get_backbone_name(model: nn.Module) -> str | None:
    """The name that timm built `model` from, or `None` for any other model."""
    config = getattr(model, "pretrained_cfg", None)
    if not isinstance(config, dict) or "architecture" not in config:
        return None
    if config.get("tag"):
        return f"{config['architecture']}.{config['tag']}"
    return config["architecture"]


def _get_timm_arguments(model: Any, input_size: int) -> dict[str, Any]:
    config = model.pretrained_cfg
    classes = getattr(model, "num_classes", None)
    head_name = find_head(model)
    if classes or hasattr(model, "linear_head"):
        head = model.get_submodule(head_name or "")  # `replace_head` does not update `num_classes`.
        classes = getattr(head, "out_features", classes or 1)
    if has_nonstandard_classifier(model) and classes == config.get("num_classes"):
        classes = None  # Keeps the original classifier, which `load_backbone` would replace.
    size = None
    if config.get("fixed_input_size"):
        embedding_size = getattr(getattr(model, "patch_embed", None), "img_size", None)
        size = embedding_size[-1] if isinstance(embedding_size, tuple) else input_size
    return {"name": get_backbone_name(model), "classes": classes, "size": size}


def _build_timm_model(arguments: Mapping[str, Any]) -> nn.Module:
    with _SkipInitialization():
        model, _ = load_backbone(arguments["name"], arguments["classes"], arguments["size"], pretrained=False)
    return model


def _get_own_tensors(layer: nn.Module) -> dict[str, Tensor]:
    tensors = layer._parameters | layer._buffers
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}


def _get_children(layer: nn.Module) -> dict[str, nn.Module]:
    """Unlike `named_children`, this lists a shared layer under each of its names."""
    return {name: child for name, child in layer._modules.items() if child is not None}


def _encode_attributes(layer: nn.Module) -> dict[str, Any]:
    """The attributes that JSON can represent. `check_description` fails if the outputs depend on another."""
    attributes = {}
    for name, value in vars(layer).items():
        if name not in IGNORED_ATTRIBUTES:
            with contextlib.suppress(TypeError):
                attributes[name] = encode_value(value)
    for name, member in (layer._parameters | layer._buffers | layer._modules).items():
        if member is None:  # Such as the bias of a layer that has none.
            attributes[name] = None
    return attributes


def _has_same_structure(layer: nn.Module, base: nn.Module | None) -> bool:
    """Whether the two have the same type, tensor shapes and names of children."""
    if base is None or type(layer) is not type(base):
        return False
    shapes = {name: tensor.shape for name, tensor in _get_own_tensors(layer).items()}
    base_shapes = {name: tensor.shape for name, tensor in _get_own_tensors(base).items()}
    return shapes == base_shapes and list(_get_children(layer)) == list(_get_children(base))


def format_layer(name: str, layer: nn.Module) -> str:
    """A layer's dotted name and its type, for an error message."""
    subject = f"layer {name!r}" if name else "the model"
    return f"{subject} ({type(layer).__name__})"


def describe_model(model: nn.Module, input_size: int) -> tuple[Description, dict[str, Tensor]]:
    """Describe a model, or raise `TutlibError` for a layer whose type is not allowed.

    Args:
        model: It is not changed.
        input_size: The side of its inputs in pixels.

    Returns:
        The arguments of `build_model`: the description, and the state dict with any further buffers.
    """
    tensors = dict(model.state_dict())

    def describe_layer(layer: nn.Module, prefix: str, base: nn.Module | None) -> Description:
        description: Description = {}
        if base is None and get_backbone_name(layer):
            description["timm"] = _get_timm_arguments(layer, input_size)
            with contextlib.suppress(TutlibError):  # It is then described layer by layer.
                base = _build_timm_model(description["timm"])
        if not _has_same_structure(layer, base):
            base = None
            if isinstance(layer, fx.GraphModule):
                layer = _convert_graph(layer, prefix)
            description = _describe_type(layer, prefix)
            for name, tensor in _get_own_tensors(layer).items():
                tensors[prefix + name] = tensor.detach()

        attributes = _encode_attributes(layer)
        if base is not None:
            defaults = _encode_attributes(base)
            defaults.pop("num_classes", None)  # `timm` has the current count.
            attributes = {name: attributes[name] for name in defaults if name in attributes}
            attributes = {name: value for name, value in attributes.items() if value != defaults[name]}
        children = {}
        for name, child in _get_children(layer).items():
            base_child = None if base is None else base.get_submodule(name)
            child_description = describe_layer(child, f"{prefix}{name}.", base_child)
            if child_description:
                children[name] = child_description
        description |= {"attributes": attributes, "layers": children}
        return {key: value for key, value in description.items() if value}

    return describe_layer(model, "", None), tensors


def _convert_graph(layer: fx.GraphModule, prefix: str) -> LayerGraph:
    try:
        return LayerGraph(layer)
    except TypeError as error:
        raise TutlibError(f"Cannot save {format_layer(prefix[:-1], layer)}: {error}.") from error


def _describe_type(layer: nn.Module, prefix: str) -> Description:
    type_name = get_type_name(type(layer))
    if type_name is None:
        raise TutlibError(
            f"Cannot save {format_layer(prefix[:-1], layer)}: loading it would need the code of its class. "
            "Use the layers of torch.nn, timm, torchvision and tutlib."
        )
    names = list(_get_own_tensors(layer))
    return {
        "type": type_name,
        "parameters": [name for name in names if name in layer._parameters],
        "buffers": [name for name in names if name in layer._buffers],
    }


def build_model(description: Description, tensors: Mapping[str, Tensor]) -> nn.Module:
    """Undo `describe_model`.

    Args:
        description: The architecture.
        tensors: The weights, on the CPU. The model may share their memory.

    Returns:
        The model, in eval mode.
    """
    model = _build_layer(description, tensors, "", None)
    model.load_state_dict(tensors)
    return model.eval()


def _build_layer(
    description: Description, tensors: Mapping[str, Tensor], prefix: str, base: nn.Module | None
) -> nn.Module:
    if "timm" in description:
        layer = _build_timm_model(description["timm"])
    elif "type" in description:
        layer = _create_layer(description, tensors, prefix)
    elif base is not None:
        layer = base
    else:
        raise ValueError(f"architecture gives no type for layer {prefix[:-1]!r}.")
    for name, value in description.get("attributes", {}).items():
        if name in IGNORED_ATTRIBUTES:
            raise ValueError(f"architecture must not set the attribute {name!r}.")
        vars(layer)[name] = decode_value(value)
    for name, child in description.get("layers", {}).items():
        layer._modules[name] = _build_layer(child, tensors, f"{prefix}{name}.", layer._modules.get(name))
    return layer


def _create_layer(description: Description, tensors: Mapping[str, Tensor], prefix: str) -> nn.Module:
    """An instance of an allowed type with its own tensors, but without attributes and children."""
    layer_type = find_layer_type(description["type"])
    if layer_type is None:
        raise ValueError(f"architecture contains the unknown layer type {description['type']!r}.")
    layer = layer_type.__new__(layer_type)
    nn.Module.__init__(layer)
    for name in description.get("parameters", []):
        tensor = tensors[prefix + name]
        layer._parameters[name] = nn.Parameter(tensor, requires_grad=tensor.is_floating_point())
    for name in description.get("buffers", []):
        layer._buffers[name] = tensors[prefix + name]
    return layer
