"""The two ends of a forward pass: passing a batch to a model, and finding the logits in its output."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from tutlib._utils.checks import UNRELATED_ERRORS, describe_tensor
from tutlib._utils.errors import ModelInputError, TutlibError
from tutlib.data.loaders import find_input_key, find_label_key, iterate_tensors

CHANNEL_COUNTS = (1, 3, 4)
# The main output of a classifier, a torchvision segmentation model, and a Hugging Face model without a head.
OUTPUT_KEYS = ("logits", "out", "last_hidden_state")


def bind_inputs(
    model: nn.Module, inputs: Any, pass_labels: bool = False
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Match `inputs` to the parameters of `model.forward`.

    A dictionary is passed as keywords, without the keys that `forward` does not accept. If no key names the first
    parameter, that parameter gets the value for `find_input_key`, or else the whole dictionary.

    Args:
        model: Any model.
        inputs: A dictionary, or any other value, which becomes the only argument.
        pass_labels: Whether an optional `labels` parameter gets the labels, so that the model computes its loss.

    Returns:
        The positional arguments and the keyword arguments.
    """
    if not isinstance(inputs, Mapping):
        return (inputs,), {}
    forward = getattr(model, "_orig_mod", model).forward  # torch.compile hides the signature.
    parameters = list(inspect.signature(forward).parameters.values())
    named = {
        item.name: item for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)
    }
    required_names = [name for name, item in named.items() if item.default is item.empty]
    takes_any_keyword = any(item.kind is item.VAR_KEYWORD for item in parameters)

    keywords = dict(inputs)
    label_key = find_label_key(inputs)
    if label_key is not None:
        labels = keywords.pop(label_key)
        label_name = label_key if label_key in named else "labels"
        if pass_labels or label_name in required_names:
            keywords[label_name] = labels

    arguments: tuple[Any, ...] = ()
    first_name = next(iter(named), None)
    has_named_input = any(name in keywords for name in named if name not in ("labels", label_key))
    if first_name and first_name not in keywords and (first_name in required_names or not has_named_input):
        input_key = find_input_key(inputs)
        if input_key is None or first_name == "batch":
            return (inputs,), {}
        arguments = (keywords.pop(input_key),)
    if not takes_any_keyword or arguments:
        keywords = {name: value for name, value in keywords.items() if name in named}
    return arguments, keywords


def call_model(model: nn.Module, inputs: Any, pass_labels: bool = False) -> Any:
    """`model(inputs)`, or `model(**inputs)` for a dictionary. See `bind_inputs`."""
    arguments, keywords = bind_inputs(model, inputs, pass_labels)
    return model(*arguments, **keywords)


def add_forward_hook(model: nn.Module, hook: Callable[..., None]) -> RemovableHandle:
    """`model.register_forward_hook(hook)`, which a TorchScript model overrides with an error."""
    return nn.Module.register_forward_hook(model, hook)


def get_model_loss(outputs: Any) -> Tensor | None:
    """The loss that a model computed itself: the key or attribute `loss`, or the scalar that starts a tuple."""
    if isinstance(outputs, Mapping):
        return outputs.get("loss")
    if type(outputs) is tuple and outputs and isinstance(outputs[0], Tensor) and outputs[0].ndim == 0:
        return outputs[0]
    return getattr(outputs, "loss", None)


def find_logits(outputs: Any) -> Tensor | None:
    """A model's main output: the tensor itself, one of `OUTPUT_KEYS`, or the first item of a tuple."""
    if isinstance(outputs, Mapping):
        candidates = [outputs[key] for key in OUTPUT_KEYS if key in outputs]
    elif hasattr(outputs, "logits"):
        candidates = [outputs.logits]
    elif isinstance(outputs, tuple | list):
        loss = get_model_loss(outputs)
        candidates = [item for item in outputs if item is not loss]
    else:
        candidates = [outputs]
    return candidates[0] if candidates and isinstance(candidates[0], Tensor) else None


def find_class_logits(outputs: Any) -> Tensor | None:
    """Like `find_logits`, but None unless the classes are on axis 1, as `F.cross_entropy` expects."""
    logits = find_logits(outputs)
    if logits is not None and logits.ndim == 3 and get_model_loss(outputs) is not None:
        return None  # A Hugging Face model's logits per token are (N, T, classes).
    return logits


def get_logits(outputs: Any) -> Tensor:
    """Like `find_logits`, but raises `TutlibError` if there are none."""
    logits = find_logits(outputs)
    if logits is None:
        actual = f"the keys {list(outputs)}" if isinstance(outputs, Mapping) else type(outputs).__name__
        raise TutlibError(
            f"The model must return a tensor, a tuple that starts with one, or an output with 'logits', got {actual}."
        )
    return logits


def get_auxiliary_logits(outputs: Any) -> list[Tensor]:
    """The `aux_logits*` fields of a named tuple. The items of a plain tuple may be anything, so none counts."""
    names = [name for name in getattr(outputs, "_fields", ()) if name.startswith("aux_logits")]
    return [getattr(outputs, name) for name in names if getattr(outputs, name) is not None]


def _suggest_image_fix(inputs: Tensor, channel_count: int) -> str | None:
    if inputs.ndim == 3:
        return (
            "Images must be (N, C, H, W): add the missing dimension with inputs[:, None] for grayscale images, "
            "or with inputs[None] for a single image."
        )
    if inputs.ndim != 4:
        return "Images must be (N, C, H, W)."
    if inputs.shape[1] == channel_count:
        return None
    if inputs.shape[3] in (channel_count, *CHANNEL_COUNTS) and inputs.shape[1] not in CHANNEL_COUNTS:
        return "The images look like (N, H, W, C): convert them with inputs.permute(0, 3, 1, 2)."
    if (inputs.shape[1], channel_count) == (4, 3):
        return "The model takes 3 channels: drop the alpha channel with inputs[:, :3]."
    if inputs.shape[1] == 1:
        return (
            f"Repeat the grayscale channel with inputs.expand(-1, {channel_count}, -1, -1), or pass prepare=."
        )
    return f"The model's first convolution has in_channels={channel_count}, got {inputs.shape[1]} channels."


def _suggest_fixes(model: nn.Module, inputs: Tensor, error: Exception) -> list[str]:
    fixes = []
    layers = (layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear | nn.Embedding))
    first_layer = next(layers, None)
    if isinstance(first_layer, nn.Conv2d | nn.Linear) and inputs.dtype != first_layer.weight.dtype:
        dtype = first_layer.weight.dtype
        fixes.append(
            f"Convert the inputs to {dtype}; for uint8 images, pass the model's transform as prepare=."
        )
    if isinstance(first_layer, nn.Conv2d):
        image_fix = _suggest_image_fix(inputs, first_layer.in_channels)
        if image_fix:
            fixes.append(image_fix)
        elif not fixes:
            fixes.append(
                "The images may be too small for the model, or not of the size that it requires: "
                "resize them, for example with prepare=Preprocess(224)."
            )
    if isinstance(first_layer, nn.Linear) and inputs.shape[-1] != first_layer.in_features:
        fixes.append(f"The model's first linear layer has in_features={first_layer.in_features}.")
    if "more than 1 value per channel" in str(error):
        fixes.append("BatchNorm needs batch_size >= 2 in training.")
    return fixes


def _find_model_input(error: Exception, model: nn.Module) -> Tensor | None:
    """The tensor with which `model`, or a layer of it, was called when it raised `error`."""
    layer_ids = {id(layer) for layer in model.modules()}
    for frame, _ in traceback.walk_tb(error.__traceback__):
        variables = frame.f_locals  # The outermost match is nn.Module.__call__(self, *args).
        if id(variables.get("self")) in layer_ids:
            return next((item for item in variables.get("args", ()) if isinstance(item, Tensor)), None)
    return None


def raise_forward_error(error: Exception, model: nn.Module, batch: Any) -> NoReturn:
    """Raise a `ModelInputError` if `model` rejected a tensor of `batch`. Otherwise raise `error` itself."""
    inputs = _find_model_input(error, model)
    is_from_batch = any(inputs is tensor for tensor in iterate_tensors(batch))
    if inputs is None or not is_from_batch or isinstance(error, UNRELATED_ERRORS):
        raise error
    sentences = [f"The model cannot process inputs of {describe_tensor(inputs)}."]
    sentences += _suggest_fixes(model, inputs, error)
    sentences.append(f"It raised {type(error).__name__}: {error}")
    raise ModelInputError(" ".join(sentences)) from error
