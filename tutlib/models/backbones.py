"""Pretrained networks by name, each with its own preprocessing."""

from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from tutlib._utils.devices import get_device, use_seed
from tutlib._utils.errors import TutlibError
from tutlib.data.transforms import Preprocess
from tutlib.models.hooks import use_eval_mode
from tutlib.models.modification import append_linear_head, has_nonstandard_classifier
from tutlib.models.running_statistics import get_norm_layers
from tutlib.models.structure import find_head, is_output_layer
from tutlib.models.weights import BACKBONES, fetch_weights, get_timm_name

VECTOR_WIDTH = 16  # The float32 values in an AVX-512 register.
MIN_SIZE = 16
MAX_DEFAULT_SIZE = 384
STANDARD_SIZE = 224


def get_pretrained_config(name: str) -> Any:
    """timm's metadata for a short name or a timm name."""
    import timm  # Takes seconds, so only code that needs a backbone pays for it.

    try:
        config = timm.models.get_pretrained_cfg(get_timm_name(name))
    except (RuntimeError, ValueError):
        config = None
    if config is None:
        raise TutlibError(
            f"Unknown backbone {name!r}. Use {', '.join(BACKBONES)}, or a name from timm.list_pretrained(), "
            "with or without the prefix 'timm/' or 'hf-hub:timm/'."
        )
    return config


def get_preprocessing(name: str, size: int | None = None) -> Preprocess:
    """Look up the preprocessing that a backbone was trained with.

    Args:
        name: A short name or a timm name.
        size: The side of the input in pixels. The default is the pretraining size, or 224 if that exceeds 384.

    Returns:
        A transform from uint8 images to the model's inputs.
    """
    config = get_pretrained_config(name)
    if size is None:
        size = config.input_size[-1]
        if size > MAX_DEFAULT_SIZE:
            size = STANDARD_SIZE  # DINOv2 lists 518, but is used at 224.
    elif size < MIN_SIZE:
        raise TutlibError(f"size must be at least {MIN_SIZE} pixels, got {size}.")
    interpolation = "bilinear" if config.interpolation == "bilinear" else "bicubic"
    return Preprocess(size, tuple(config.mean), tuple(config.std), interpolation)


def load_backbone(
    name: str,
    classes: int | None = None,
    size: int | None = None,
    *,
    pretrained: bool = True,
    device: torch.device | str = "cpu",
    seed: int = 0,
) -> tuple[nn.Module, Preprocess]:
    """Load a timm model and its preprocessing.

    Args:
        name: A short name, or a timm name with or without the prefix "timm/" or "hf-hub:timm/".
        classes: The output count of a new head, which is always one `nn.Linear`. Where timm has several
            classifiers or a convolution, it is `model.linear_head`. `None` keeps the original classifier.
        size: The side of the input in pixels. The default is the size that the weights were trained at.
        pretrained: Whether to load the pretrained weights.
        device: The device of the returned model.
        seed: The seed of every randomly initialized parameter.

    Returns:
        The model in eval mode, and a transform from uint8 images to its inputs (N, 3, size, size).

    Example:
        model, prepare = load_backbone("resnet18", classes=10, size=64)
        logits = model(prepare(images))
    """
    import timm

    config = get_pretrained_config(name)
    prepare = get_preprocessing(name, size)
    options: dict[str, Any] = {"img_size": prepare.size} if config.fixed_input_size else {}
    if pretrained:
        if not config.hf_hub_id:
            raise TutlibError(f"timm has no pretrained weights for {name!r}.")
        weights_path = fetch_weights(config.hf_hub_id)
        options["pretrained_cfg_overlay"] = {"file": str(weights_path), "custom_load": False}
    try:
        with use_seed(seed):
            model = timm.create_model(get_timm_name(name), pretrained, num_classes=classes, **options)
            if classes and (has_nonstandard_classifier(model) or not find_head(model)):
                append_linear_head(model, classes)
    except SafetensorError as error:
        raise TutlibError(
            f"{weights_path} is damaged ({error}). Delete it and run `tutlib data download`."
        ) from error
    except Exception as error:  # Each family validates its arguments with its own exception types.
        raise TutlibError(
            f"timm cannot build {name} with classes={classes} and size={prepare.size} "
            f"(its pretrained size is {config.input_size[-1]}): {error!r}"
        ) from error
    patch_size = get_patch_size(model)
    if prepare.size % patch_size:
        raise TutlibError(
            f"size must be a multiple of the {patch_size}-pixel patches of {name}, got {prepare.size}."
        )
    model.to(device)
    model.to(memory_format=torch.channels_last)
    _use_channels_first_in_narrow_convolutions(model)
    return model.eval(), prepare


def _make_input_contiguous(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].contiguous()


def _use_channels_first_in_narrow_convolutions(model: nn.Module) -> None:
    """Avoid a crash of PyTorch 2.14 on the CPU, in the stems of FastViT, MobileOne and RepVGG.

    The channels-last backward pass of a strided 1×1 convolution with few input channels corrupts memory.
    """
    for layer in model.modules():
        if not isinstance(layer, nn.Conv2d):
            continue
        if layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.in_channels < VECTOR_WIDTH:
            layer.weight.data = layer.weight.data.clone(memory_format=torch.contiguous_format)
            layer.register_forward_pre_hook(_make_input_contiguous)


def get_patch_size(model: nn.Module) -> int:
    """The side of the model's non-overlapping patches, or 1 if it has none."""
    embedding = getattr(model, "patch_embed", None)
    patch_size = getattr(embedding, "patch_size", 1)
    if not isinstance(patch_size, int):
        patch_size = patch_size[-1]
    projection = getattr(embedding, "proj", None)
    if isinstance(projection, nn.Conv2d) and projection.stride != projection.kernel_size:
        return 1
    return patch_size


def check_backbone(model: nn.Module, prepare: Preprocess) -> None:
    """Run two synthetic images, and raise `TutlibError` unless a linear head can be fitted and fine-tuned.

    The model's weights, statistics and modes and the CPU's random state do not change.

    Args:
        model: A model from `load_backbone`, with `classes` given.
        prepare: Its preprocessing.
    """
    config = getattr(model, "pretrained_cfg", {})
    name = config.get("architecture", type(model).__name__)
    channel_count, _, pretrained_size = config.get("input_size", (3, prepare.size, prepare.size))
    if channel_count != 3:
        raise TutlibError(f"{name} takes {channel_count} input channels, but images are decoded to 3.")
    head = find_head(model)
    if head is None:
        raise TutlibError(f"{name} does not end in a linear head. Choose another backbone.")

    with use_eval_mode(model), use_seed(0), torch.no_grad():
        images = torch.randint(256, (2, 3, prepare.size, prepare.size), dtype=torch.uint8)
        inputs = prepare(images.to(get_device(model)))
        model.train()
        for norm in get_norm_layers(model).values():
            norm.eval()  # As in fine-tuning, the running statistics are frozen.
        try:
            logits = model(inputs)
        except Exception as error:  # The model's own code may raise any type.
            raise TutlibError(
                f"{name} cannot run at size={prepare.size}, which may be too small or not divisible by "
                f"its stride or window size. Its pretrained size is {pretrained_size}. Cause: {error!r}"
            ) from error
        if not isinstance(logits, Tensor) or logits.ndim != 2:
            raise TutlibError(f"{name} does not return one (N, classes) tensor in train mode.")
        if not logits.isfinite().all():
            raise TutlibError(f"{name} returns non-finite logits at size={prepare.size}.")
        if not is_output_layer(model.eval(), head, inputs[:1]):
            raise TutlibError(f"The output of {name} is not the output of its last linear layer, {head!r}.")
