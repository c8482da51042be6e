"""Learning rate schedules. Each returns a factor, by which `fit` scales every group's peak learning rate."""

import math
from collections.abc import Sequence


def warmup_cosine(step: int, steps: int, warmup: float = 0.1) -> float:
    """Linear warmup, then cosine decay (https://arxiv.org/abs/1608.03983).

    Args:
        step: The index of the step, from 0.
        steps: The total number of steps.
        warmup: The fraction of `steps` over which the factor rises to 1.

    Returns:
        The factor, from 0 to 1.
    """
    warmup_steps = max(1, round(warmup * steps))
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    decay_steps = max(1, steps - warmup_steps)
    return 0.5 * (1 + math.cos(math.pi * (step - warmup_steps) / decay_steps))


def reduce_on_plateau(val_losses: Sequence[float], patience: int = 1, factor: float = 0.3) -> float:
    """Reduce the learning rate when the validation loss stops improving, like PyTorch's `ReduceLROnPlateau`.

    Args:
        val_losses: The validation loss of each epoch so far.
        patience: The number of consecutive epochs without a new minimum that cause no reduction.
        factor: The multiplier of each reduction.

    Returns:
        The product of the reductions.
    """
    scale = 1.0
    best_loss = math.inf
    bad_epoch_count = 0
    for loss in val_losses:
        if loss < best_loss:
            best_loss = loss
            bad_epoch_count = 0
        else:
            bad_epoch_count += 1
        if bad_epoch_count > patience:
            scale *= factor
            bad_epoch_count = 0
    return scale
