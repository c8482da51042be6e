"""The images of a run, which always have a validation split."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tutlib.data.decoded_photos import DecodedPhotos, decode_photos
from tutlib.data.listing import Photo
from tutlib.data.splits import draw_validation_split


@dataclass(frozen=True)
class Dataset(DecodedPhotos):
    has_drawn_validation: bool  # Whether the validation split was drawn from the training images.


def load_dataset(photos: Sequence[Photo], size: int, seed: int, work_directory: Path) -> Dataset:
    """Decode `photos` at `size` into `work_directory`, and draw a validation split with `seed` if they have none."""
    decoded = decode_photos(photos, size, work_directory)
    splits = decoded.splits
    has_drawn_validation = len(splits["validation"]) == 0
    if has_drawn_validation:
        splits["train"], splits["validation"] = draw_validation_split(
            splits["train"], decoded.labels, decoded.groups, seed
        )
    return Dataset(**vars(decoded), has_drawn_validation=has_drawn_validation)
