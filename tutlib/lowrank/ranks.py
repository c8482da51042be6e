"""Choosing each layer's rank for a parameter budget."""

from collections.abc import Mapping

from tutlib._utils.errors import TutlibError
from tutlib.lowrank.statistics import Layer

BISECTION_STEPS = 20
CHANNEL_ALIGNMENT = 8  # Vector instructions process this many channels at once.
MIN_ALIGNED_RANK = 24  # Alignment would change a smaller rank too much.


def compute_break_even_rank(layer: Layer) -> float:
    """The rank at which two factors have as many weights as `layer`."""
    output_count, input_count = layer.weight.flatten(1).shape
    return output_count * input_count / (output_count + input_count)


def count_removed_parameters(layer: Layer, rank: int) -> int:
    """How many fewer parameters `layer` has when factorized at `rank`. Negative if it has more."""
    output_count, input_count = layer.weight.flatten(1).shape
    removed_count = output_count * input_count - rank * (output_count + input_count)
    if layer.bias is None:
        removed_count -= output_count  # The second factor always has a bias.
    return removed_count


def _compute_rank(layer: Layer, fraction: float) -> int:
    rank = fraction * compute_break_even_rank(layer)
    if rank >= MIN_ALIGNED_RANK:
        return CHANNEL_ALIGNMENT * round(rank / CHANNEL_ALIGNMENT)
    return max(1, round(rank))


def _count_total_removed(layers: Mapping[str, Layer], fraction: float) -> int:
    total = 0
    for layer in layers.values():
        removed_count = count_removed_parameters(layer, _compute_rank(layer, fraction))
        total += max(0, removed_count)  # A layer that would grow is not factorized.
    return total


def choose_ranks(layers: Mapping[str, Layer], keep: float, parameter_count: int) -> dict[str, int]:
    """Give every layer the same fraction of its break-even rank: the largest that meets the budget.

    Args:
        layers: The layers to factorize, by name.
        keep: The fraction of the model's parameters that may remain.
        parameter_count: The parameters of the whole model.

    Returns:
        The rank of each layer, by name.
    """
    required_count = (1 - keep) * parameter_count
    max_count = _count_total_removed(layers, fraction=0)
    if 0 < max_count < required_count:
        raise TutlibError(
            f"keep={keep} is too small: it requires removing {required_count:,.0f} parameters, "
            f"and rank 1 removes {max_count:,}."
        )
    low = 0.0
    high = 1.0
    for _ in range(BISECTION_STEPS):
        fraction = (low + high) / 2
        if _count_total_removed(layers, fraction) >= required_count:
            low = fraction
        else:
            high = fraction
    return {name: _compute_rank(layer, low) for name, layer in layers.items()}
