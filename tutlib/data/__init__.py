"""Images as uint8 tensors: datasets, batches, transforms and image files. Also labeled texts."""

from typing import TYPE_CHECKING

from tutlib._utils.lazy import make_lazy_getattr

if TYPE_CHECKING:
    from tutlib.data.batches import Batches, PairedBatches
    from tutlib.data.catalogue import load, load_texts
    from tutlib.data.datasets.mnist_m import make_mnist_m, read_mnist_m
    from tutlib.data.image_files import read_image
    from tutlib.data.image_set import ImageSet
    from tutlib.data.own_images import load_images
    from tutlib.data.text_set import TextSet
    from tutlib.data.transforms import Preprocess, flip_and_shift, standardize

# The training loop imports this package, and must not load the download code and the image decoders.
# `predict` imports it for an exported file, and must not load torch.
__getattr__ = make_lazy_getattr(
    __name__,
    {
        "Batches": "batches",
        "PairedBatches": "batches",
        "ImageSet": "image_set",
        "TextSet": "text_set",
        "Preprocess": "transforms",
        "flip_and_shift": "transforms",
        "standardize": "transforms",
        "load": "catalogue",
        "load_texts": "catalogue",
        "load_images": "own_images",
        "read_image": "image_files",
        "make_mnist_m": "datasets.mnist_m",
        "read_mnist_m": "datasets.mnist_m",
    },
)

__all__ = [
    "Batches",
    "ImageSet",
    "PairedBatches",
    "Preprocess",
    "TextSet",
    "flip_and_shift",
    "load",
    "load_images",
    "load_texts",
    "make_mnist_m",
    "read_image",
    "read_mnist_m",
    "standardize",
]
