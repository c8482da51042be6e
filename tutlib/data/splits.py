"""Splits in which each group of near duplicates is on one side. A split is a tensor of image indices."""

import collections
import random

import torch
from torch import Tensor

from tutlib._utils.errors import TutlibError

SPLITS = ("train", "validation", "test")
VALIDATION_FRACTION = 0.2
# A standard error of about one point. Further images are better spent on training.
MAX_VALIDATION_COUNT = 2000
MIN_GROUP_COUNT = 10


def remove_cross_split_duplicates(splits: dict[str, Tensor], groups: Tensor) -> dict[str, Tensor]:
    """Keep each group in the last of `SPLITS` that has it, so that the user's test split stays whole."""
    validation = splits["validation"]
    validation = validation[~torch.isin(groups[validation], groups[splits["test"]])]
    held_out_groups = groups[torch.cat([validation, splits["test"]])]
    train = splits["train"]
    train = train[~torch.isin(groups[train], held_out_groups)]
    return {"train": train, "validation": validation, "test": splits["test"]}


def draw_validation_split(
    indices: Tensor, labels: Tensor, groups: Tensor, seed: int
) -> tuple[Tensor, Tensor]:
    """Split `indices` into training and validation indices, by whole groups and stratified by class."""
    labels_by_group = collections.defaultdict(set)
    for group, label in zip(groups[indices].tolist(), labels[indices].tolist()):
        labels_by_group[group].add(label)
    class_sizes = labels[indices].bincount().tolist()
    groups_by_class = collections.defaultdict(list)
    for group, group_labels in labels_by_group.items():
        rarest_label = min(group_labels, key=lambda label: (class_sizes[label], label))
        groups_by_class[rarest_label].append(group)

    splittable_class_count = sum(len(members) > 1 for members in groups_by_class.values())
    if len(labels_by_group) < MIN_GROUP_COUNT or splittable_class_count < 2:
        raise TutlibError(
            f"Too few images to validate: the {len(indices)} training images are {len(labels_by_group)} distinct "
            f"ones. At least {MIN_GROUP_COUNT} are needed, with two or more in at least two classes, "
            "and copies in two class directories count for one class only."
        )

    fraction = min(VALIDATION_FRACTION, MAX_VALIDATION_COUNT / len(labels_by_group))
    generator = random.Random(seed)
    validation_groups = []
    for members in groups_by_class.values():
        count = min(len(members) - 1, max(1, round(fraction * len(members))))
        validation_groups += generator.sample(members, count)
    is_validation = torch.isin(groups[indices], torch.tensor(validation_groups))

    # A class whose groups all count for a rarer class could otherwise lose every training image.
    is_untrained = ~torch.isin(labels[indices], labels[indices[~is_validation]])
    is_validation &= ~torch.isin(groups[indices], groups[indices[is_untrained]])
    return indices[~is_validation], indices[is_validation]
