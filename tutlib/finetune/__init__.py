"""From a directory of images to a saved classifier, its metrics and a report."""

from typing import TYPE_CHECKING

from tutlib._utils.lazy import make_lazy_getattr

if TYPE_CHECKING:
    from tutlib.finetune.evaluate_pipeline import evaluate_classifier
    from tutlib.finetune.pipeline import finetune

# `export` imports this package, and needs neither pipeline.
__getattr__ = make_lazy_getattr(
    __name__, {"evaluate_classifier": "evaluate_pipeline", "finetune": "pipeline"}
)

__all__ = ["evaluate_classifier", "finetune"]
