"""Observing a model without changing it: finding a layer, capturing its outputs, and temporary eval mode."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from tutlib._utils.errors import TutlibError


def find_layer(model: nn.Module, name: str) -> nn.Module:
    """Like `model.get_submodule(name)`, but an unknown `name` raises an error that lists the valid names."""
    layers = dict(model.named_modules(remove_duplicate=False))
    if name not in layers:
        depth = max(2, name.count(".") + 1)
        choices = [choice for choice in layers if choice and choice.count(".") < depth]
        raise TutlibError(f"The model has no layer {name!r}. Choose from: {', '.join(choices)}.")
    return layers[name]


@contextmanager
def use_eval_mode(model: nn.Module) -> Iterator[None]:
    """Put `model` in eval mode inside the block, and restore each submodule's own mode after it."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


@contextmanager
def tapped(model: nn.Module, names: Sequence[str]) -> Iterator[dict[str, Tensor]]:
    """Capture layer outputs with forward hooks, which are removed at the end of the block.

    Args:
        model: Any model.
        names: Dotted names, as in `model.named_modules()`.

    Yields:
        The latest output of each layer, by name. Of a tuple, such as an attention layer's (output, weights),
        the first element.

    Example:
        with tapped(model, ["layer3"]) as outputs:
            model(images)
        features = outputs["layer3"]
    """
    outputs: dict[str, Tensor] = {}

    def store_output(name: str, layer: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, tuple) or (isinstance(output, list) and len(output) == 1):
            output = output[0]
        if not isinstance(output, Tensor):
            raise TutlibError(
                f"Layer {name!r} returns a {type(output).__name__}, not a tensor. Name a layer inside it."
            )
        outputs[name] = output.clone()  # The next layer may work in place.

    with ExitStack() as hooks:
        for name in names:
            layer = find_layer(model, name)
            hooks.enter_context(layer.register_forward_hook(functools.partial(store_output, name)))
        yield outputs


def check_layers_called(names: Sequence[str], outputs: dict[str, Tensor]) -> None:
    """Raise unless `outputs`, from `tapped`, has an entry for each of `names`."""
    for name in names:
        if name not in outputs:
            raise TutlibError(f"The forward pass never calls layer {name!r}. Name its parent or a child.")


class LayerOutputs(nn.Module):
    """Runs `model`, and returns the outputs of the named layers instead of its own.

    The outputs are concatenated along dimension 1, so that `infer` can collect them in one pass.
    `split_by_layer` separates them again.

    Args:
        model: Any model.
        names: Dotted names, as in `model.named_modules()`.
        transform: Called as `transform(name, output)` on each output. The results must have equal sizes in
            every dimension but 1, such as pooled features (N, C).

    Example:
        extractor = LayerOutputs(model, ["layer3", "layer4"], lambda name, output: output.mean((2, 3)))
        features = extractor.split_by_layer(infer(extractor, images))
    """

    def __init__(
        self,
        model: nn.Module,
        names: Sequence[str],
        transform: Callable[[str, Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.model = model
        self.names = list(names)
        self.transform = transform
        self.channel_counts: list[int] = []

    def forward(self, inputs: Tensor) -> Tensor:
        with tapped(self.model, self.names) as captured:
            self.model(inputs)
        check_layers_called(self.names, captured)
        outputs = [captured[name] for name in self.names]
        if self.transform is not None:
            outputs = [self.transform(name, output) for name, output in zip(self.names, outputs)]
        if len(outputs) == 1:
            return outputs[0]
        self.channel_counts = [output.shape[1] for output in outputs]
        return torch.cat(outputs, dim=1)

    def split_by_layer(self, outputs: Tensor) -> dict[str, Tensor]:
        """Undo the concatenation of `forward`: the part of `outputs` that each layer produced, by name."""
        if len(self.names) == 1:
            return {self.names[0]: outputs}
        return dict(zip(self.names, outputs.split(self.channel_counts, dim=1)))
