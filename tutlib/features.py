"""A frozen network as a feature extractor, and linear probes on its features."""

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tutlib._utils.checks import INPUT_ERRORS
from tutlib._utils.devices import get_device
from tutlib._utils.errors import TutlibError
from tutlib.data.batches import Transform, convert_rows
from tutlib.data.loaders import count_samples, is_loader, map_tensors
from tutlib.inference import Inputs, concatenate_outputs, infer, infer_batches, load_batches, run_model
from tutlib.models.forward import bind_inputs, get_logits, raise_forward_error
from tutlib.models.fusion import fuse_conv_bn
from tutlib.models.hooks import LayerOutputs, check_layers_called, tapped, use_eval_mode
from tutlib.models.layout import Layout, find_layouts
from tutlib.models.modification import has_nonstandard_classifier, set_head
from tutlib.models.structure import find_head, is_output_layer

MAX_CACHE_BYTES = 2 * 2**30


class CacheSizeError(TutlibError):
    """Raised if activations would take more than `max_bytes`."""


class _DictionaryInputs:
    """A dictionary batch as one argument, whose rows can be indexed like those of a tensor."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    def __len__(self) -> int:
        return count_samples(self.values)

    def __getitem__(self, index: Any) -> "_DictionaryInputs":
        def select_rows(tensor: Tensor) -> Tensor:
            return tensor[index] if tensor.shape[:1] == (len(self),) else tensor

        return _DictionaryInputs(map_tensors(select_rows, self.values))


def _wrap_inputs(inputs: Any) -> Any:
    return _DictionaryInputs(inputs) if isinstance(inputs, Mapping) else inputs


@contextmanager
def _use_tensor_interface(model: nn.Module, returns_logits: bool) -> Iterator[None]:
    """In the block, `model` takes `_DictionaryInputs`, and if `returns_logits` it returns only its main output."""

    def unpack_inputs(module: nn.Module, arguments: Any, keywords: Any) -> Any:
        if arguments and isinstance(arguments[0], _DictionaryInputs):
            return bind_inputs(module, arguments[0].values)
        return None

    with ExitStack() as hooks:
        hooks.enter_context(model.register_forward_pre_hook(unpack_inputs, with_kwargs=True, prepend=True))
        if returns_logits:
            hooks.enter_context(model.register_forward_hook(lambda module, _, outputs: get_logits(outputs)))
        yield


def _average_positions(activations: Tensor, layout: Layout, attention_mask: Tensor | None) -> Tensor:
    """(N, C): the mean over every axis but the batch and channel axes, without padding tokens."""
    activations = activations.movedim(tuple(layout), (0, 1))  # (N, C, ...)
    if activations.ndim == 2:
        return activations
    if attention_mask is not None and attention_mask.shape[1:] == activations.shape[2:]:
        weights = attention_mask.flatten(1)[:, None].float()  # (N, 1, T)
        return (activations.flatten(2) * weights).sum(2) / weights.sum(2).clamp_min(1)
    return activations.mean(tuple(range(2, activations.ndim)))


class _PooledOutputs(LayerOutputs):
    """The outputs of the named layers, averaged over their positions."""

    def __init__(self, model: nn.Module, names: Sequence[str], example: Any) -> None:
        super().__init__(model, names, self._pool_output)
        self.attention_mask: Tensor | None = None
        with tapped(model, names) as outputs:
            model(example)
        check_layers_called(names, outputs)
        if all(output.ndim == 2 and len(output) == len(example) for output in outputs.values()):
            self.layouts = dict.fromkeys(names, Layout(batch_axis=0, channel_axis=1))
        else:
            self.layouts = find_layouts(model, names, example)

    def _pool_output(self, name: str, output: Tensor) -> Tensor:
        return _average_positions(output, self.layouts[name], self.attention_mask)

    def forward(self, batch: Any) -> Tensor:
        if isinstance(batch, Mapping):
            self.attention_mask = batch.get("attention_mask")
        return super().forward(_wrap_inputs(batch))


def _expose_features(model: nn.Module, example: Any) -> str:
    """Change `model` so that a layer outputs the head's input, and return its name. "" is the model itself."""
    head = find_head(model)
    if head is None:
        return ""
    with tapped(model, ["", head]) as outputs:
        model(example)
    if head in outputs and outputs[head].ndim == 2 and outputs[head].shape == outputs[""].shape:
        # Read before the head, because a softmax may follow it.
        set_head(model, nn.Sequential(nn.Identity(), model.get_submodule(head)))
        return f"{head}.0"
    if is_output_layer(model, head, example):
        set_head(model, nn.Identity())
    return ""


def _compute_features(
    model: nn.Module, images: Inputs, layers: Sequence[str] | None, prepare: Transform | None
) -> dict[str, Tensor]:
    """The pooled outputs of `layers`, from one pass over `images`. None changes `model` to read the head's input."""
    device = get_device(model)
    batches = (inputs for inputs, _ in load_batches(images, device, prepare, "features"))
    first_batch = next(batches)
    example = _wrap_inputs(first_batch)[:2]
    returns_logits = layers is None or "" in layers
    with use_eval_mode(model), _use_tensor_interface(model, returns_logits), torch.no_grad():
        try:
            layers = layers or [_expose_features(model, example)]
            extractor = _PooledOutputs(model, layers, example)
        except INPUT_ERRORS as error:
            raise_forward_error(error, model, example)
        outputs = (run_model(extractor, inputs, device) for inputs in itertools.chain([first_batch], batches))
        return extractor.split_by_layer(concatenate_outputs(outputs, images))


def layer_features(
    model: nn.Module, images: Inputs, layers: Sequence[str], prepare: Transform | None = None
) -> dict[str, Tensor]:
    """The output of each named layer, averaged over its positions or tokens, from one pass.

    The axes may be in any order, such as (N, C, H, W), (N, H, W, C), (N, C, L), (N, T, C) or (T, N, C).
    A layer whose batch or channel axis cannot be determined raises `TutlibError`.
    Tokens for which a batch's "attention_mask" is 0 are excluded.

    Args:
        model: Any model. It is not changed.
        images: N inputs, as a tensor, an array or a `DataLoader`.
        layers: Dotted names, as in `model.named_modules()`.
        prepare: Applied to each batch of `images`.

    Returns:
        For each name, features of shape (N, C), in the order in which `images` yields them.
    """
    if isinstance(layers, str) or not layers:
        raise TutlibError(f"layers must be a non-empty list of layer names, got {layers!r}.")
    return _compute_features(model, images, layers, prepare)


def extract_features(model: nn.Module, images: Inputs, prepare: Transform | None = None) -> Tensor:
    """What the model's head receives, or its output if it has no head, pooled as in `layer_features`.

    Args:
        model: Any model. It is not changed.
        images: N inputs, as a tensor, an array or a `DataLoader`.
        prepare: Applied to each batch of `images`.

    Returns:
        Features of shape (N, D), in the order in which `images` yields them.
    """
    backbone: Any = copy.deepcopy(model)
    if has_nonstandard_classifier(backbone):
        backbone.reset_classifier(0)
    (features,) = _compute_features(fuse_conv_bn(backbone), images, None, prepare).values()
    return features


def compute_activation_batches(
    frozen_layers: nn.Module, images: Inputs, prepare: Transform | None, max_bytes: int
) -> Iterator[Tensor]:
    """Check that the outputs of `frozen_layers` can be cached, and return an iterator that computes them.

    The arguments are those of `cache_activations`. `CacheSizeError` is raised by this call, or for a loader,
    whose size is unknown, during the iteration.
    """
    for name, parameter in frozen_layers.named_parameters():
        if parameter.requires_grad:
            raise TutlibError(
                f"cache_activations requires a frozen module, but {name!r} has requires_grad=True. "
                "Call freeze(module) first."
            )

    def check_size(byte_count: int) -> None:
        if byte_count > max_bytes:
            raise CacheSizeError(
                f"The activations take at least {byte_count:,} bytes, above the cap of max_bytes={max_bytes:,}. "
                "Cut at a later stage, use fewer or smaller images, or increase max_bytes."
            )

    def generate_batches() -> Iterator[Tensor]:
        fused_layers = fuse_conv_bn(copy.deepcopy(frozen_layers))
        byte_count = 0
        for activations in infer_batches(fused_layers, images, prepare, "caching"):
            byte_count += activations.nbytes
            check_size(byte_count)
            yield activations

    if not is_loader(images):
        rows = convert_rows(images, "images")
        check_size(len(rows) * infer(frozen_layers, rows[:1], prepare).nbytes)
    return generate_batches()


def cache_activations(
    frozen_layers: nn.Module,
    images: Inputs,
    prepare: Transform | None = None,
    max_bytes: int = MAX_CACHE_BYTES,
) -> Tensor:
    """Compute the outputs of frozen layers once, to train the later layers on them without augmentation.

    Args:
        frozen_layers: A module without trainable parameters, such as the first part from `cut`.
        images: N inputs, as a tensor, an array or a `DataLoader`.
        prepare: Applied to each batch of `images`.
        max_bytes: The maximum size of the result.

    Returns:
        The activations (N, ...), as float32 on the CPU.
    """
    return concatenate_outputs(compute_activation_batches(frozen_layers, images, prepare, max_bytes), images)


def fit_probe(
    features: Tensor, labels: Tensor, classes: int | None = None, penalty: float = 30.0
) -> nn.Linear:
    """Fit a linear probe (https://arxiv.org/abs/1610.01644): logistic regression on standardized features.

    It minimizes the summed cross-entropy plus `penalty` / 2 × |W|². The problem is convex and small, so L-BFGS
    solves it without a learning rate.

    Args:
        features: (N, D).
        labels: Class indices, (N,).
        classes: The number of outputs. The default is the largest label + 1.
        penalty: The weight of the L2 penalty, which is 1 / C in scikit-learn.

    Returns:
        A linear layer from raw features (N, D) to logits (N, classes), with the standardization folded in.
    """
    if features.ndim != 2 or len(features) != len(labels):
        raise TutlibError(
            f"fit_probe needs features (N, D) and N labels, got {tuple(features.shape)} and {len(labels)} labels."
        )
    if not features.isfinite().all():
        raise TutlibError(
            f"features must be finite, got {int((~features.isfinite()).sum())} NaN or infinite values."
        )
    features = features.detach().float()
    labels = labels.to(features.device)
    mean = features.mean(0)
    std = features.std(0, correction=0)
    std = std.clamp_min(0.01 * std.mean().item() + 1e-8)  # Do not amplify a nearly constant feature.
    inputs = (features - mean) / std
    class_count = classes or int(labels.max()) + 1
    probe = nn.utils.skip_init(nn.Linear, features.shape[1], class_count, device=features.device)
    for parameter in probe.parameters():
        nn.init.zeros_(parameter)
    optimizer = torch.optim.LBFGS(
        probe.parameters(), max_iter=100, history_size=10, line_search_fn="strong_wolfe"
    )

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        cross_entropy = F.cross_entropy(probe(inputs), labels)
        regularization = penalty / (2 * len(labels)) * probe.weight.square().sum()
        loss = cross_entropy + regularization
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    probe.zero_grad()
    with torch.no_grad():
        probe.weight /= std
        probe.bias -= probe.weight @ mean
    return probe
