"""Pretrained backbones, small networks, and functions that inspect or modify a model."""

from typing import TYPE_CHECKING

from tutlib._utils.lazy import make_lazy_getattr
from tutlib.models.hooks import tapped
from tutlib.models.modification import adapt_stem, load_matching, reestimate_batchnorm, replace_head, set_head
from tutlib.models.small import small_cnn
from tutlib.models.structure import find_head, stages
from tutlib.models.tracing import cut

if TYPE_CHECKING:
    from tutlib.models.backbones import load_backbone

# The training loop imports this package, and must not load the download code.
__getattr__ = make_lazy_getattr(__name__, {"load_backbone": "backbones"})

__all__ = [
    "adapt_stem",
    "cut",
    "find_head",
    "load_backbone",
    "load_matching",
    "reestimate_batchnorm",
    "replace_head",
    "set_head",
    "small_cnn",
    "stages",
    "tapped",
]
