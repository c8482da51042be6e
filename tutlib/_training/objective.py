"""A model and its loss as one module."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from tutlib._utils.checks import INPUT_ERRORS
from tutlib._utils.errors import TutlibError
from tutlib.models.forward import raise_forward_error

# (model, batch, progress from 0 to 1) -> the loss, or named scalars of which one is "loss".
Loss = Callable[[Any, Any, float], Tensor | dict[str, Tensor]]


def compute_metrics(loss: Loss, model: nn.Module, batch: Any, progress: float) -> dict[str, Tensor]:
    """Call `loss`, and return its result as a dictionary of scalars with the key "loss"."""
    try:
        result = loss(model, batch, progress)
    except INPUT_ERRORS as error:
        raise_forward_error(error, model, batch)
    metrics = dict(result) if isinstance(result, Mapping) else {"loss": result}
    is_scalar = [isinstance(value, Tensor) and value.numel() == 1 for value in metrics.values()]
    if "loss" not in metrics or not all(is_scalar):
        raise TutlibError(
            f"loss must return a scalar tensor, or a dictionary of them with the key 'loss', got {result!r:.200}."
        )
    return metrics


class Objective(nn.Module):
    """Holds both, so that the parameters of a loss module are trained, synchronized and saved too."""

    def __init__(self, model: nn.Module, loss: Loss) -> None:
        super().__init__()
        self.model = model
        self.loss = loss

    def forward(self, batch: Any, progress: float) -> dict[str, Tensor]:
        return compute_metrics(self.loss, self.model, batch, progress)
