"""Factorizing a whole model: selecting its layers, replacing them, and reporting the result."""

import collections
import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from torch import Tensor, nn

from tutlib._utils.errors import TutlibError
from tutlib.freezing import count_parameters
from tutlib.lowrank.layers import Factorized, factorize_layer, replace_layer
from tutlib.lowrank.ranks import choose_ranks, count_removed_parameters
from tutlib.lowrank.refitting import refit_layers
from tutlib.lowrank.statistics import Layer, compute_output_statistics
from tutlib.models.hooks import find_layer

WEIGHT_LAYER_TYPES = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.MultiheadAttention)


@dataclass
class FactorizationReport:
    """What `factorize` did to each layer, by name."""

    ranks: dict[str, int] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # The reason why each of these is unchanged.


def _find_skip_reason(
    layer: nn.Module, parent: nn.Module, shared_parameters: set[nn.Parameter]
) -> str | None:
    if isinstance(layer, nn.MultiheadAttention):
        return "attention reads its weights directly"
    if type(layer) not in (nn.Conv2d, nn.Linear):
        return f"{type(layer).__name__} is not a plain Conv2d or Linear"
    if getattr(layer, "groups", 1) > 1:
        return "grouped convolution"
    if not shared_parameters.isdisjoint(layer.parameters()):
        return "shared weights"
    if isinstance(parent, Factorized):
        return "already factorized"
    return None


def _select_layers(model: nn.Module, skip: Sequence[str], report: FactorizationReport) -> dict[str, Layer]:
    """The layers that can be factorized, by name. The others are added to `report.skipped`."""
    parameters = [parameter for _, parameter in model.named_parameters(remove_duplicate=False)]
    shared_parameters = {
        parameter for parameter, count in collections.Counter(parameters).items() if count > 1
    }
    skipped_prefixes = tuple(f"{name}." for name in skip)
    layers = {}
    for name, layer in model.named_modules():
        if not isinstance(layer, WEIGHT_LAYER_TYPES):
            continue
        parent = model.get_submodule(name.rpartition(".")[0])
        reason = _find_skip_reason(layer, parent, shared_parameters)
        if reason:
            report.skipped[name] = reason
        elif isinstance(layer, Layer) and not f"{name}.".startswith(skipped_prefixes):
            layers[name] = layer
    for name in skip:
        find_layer(model, name)  # Raises for an unknown name.
        report.skipped[name] = "asked to skip"
    return layers


def factorize(
    model: nn.Module,
    keep: float = 0.5,
    calibration: Iterable[Tensor] | None = None,
    *,
    rank: int | None = None,
    skip: Sequence[str] = (),
    refit: bool = True,
) -> nn.Module:
    """Compress a model by replacing each convolution and linear layer with two low-rank factors.

    Papers: https://arxiv.org/abs/1404.0736 (SVD), https://arxiv.org/abs/1505.06798 (calibration and refitting)

    Args:
        model: Any model. It is not changed.
        keep: The approximate fraction of the parameters that remains.
        calibration: Batches of inputs, without labels. With them, each layer keeps the principal components
            of its outputs. Without them, it keeps its weight's truncated SVD, which loses far more accuracy.
        rank: A fixed rank for every layer, instead of `keep`.
        skip: Dotted names of layers or blocks to leave unchanged.
        refit: Whether, given `calibration`, to fit each second factor to correct the errors of earlier layers.

    Returns:
        The compressed copy. Its attribute `factorization` is a `FactorizationReport`.

    Example:
        compressed = factorize(model, keep=0.5, calibration=inputs.split(64))
        print(compressed.factorization.ranks)
    """
    if not 0 < keep <= 1:
        raise TutlibError(f"keep must be in (0, 1], got {keep}.")
    if rank is not None and rank < 1:
        raise TutlibError(f"rank must be >= 1, got {rank}.")
    compressed = copy.deepcopy(model)
    report = FactorizationReport()
    layers = _select_layers(compressed, skip, report)

    batches = []
    statistics = {}
    if calibration is not None:
        batches = list(calibration)
        statistics = compute_output_statistics(compressed, batches)

    parameter_count = count_parameters(compressed)
    ranks = choose_ranks(layers, keep, parameter_count) if rank is None else dict.fromkeys(layers, rank)
    keeps_all_parameters = rank is None and keep == 1

    original_layers = {}
    for name, layer in layers.items():
        if batches and name not in statistics:
            report.skipped[name] = "never called on the calibration data"
        elif keeps_all_parameters or count_removed_parameters(layer, ranks[name]) <= 0:
            report.skipped[name] = "would not shrink"
        else:
            factorized = factorize_layer(layer, ranks[name], statistics.get(name))
            compressed = replace_layer(compressed, name, factorized)
            report.ranks[name] = ranks[name]
            second_factor = factorized[1]
            original_layers[second_factor] = model.get_submodule(name)

    if batches and refit:
        refit_layers(compressed, model, original_layers, batches)
    vars(compressed)["factorization"] = report
    return compressed
