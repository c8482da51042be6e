import collections

import pytest
import torch

from tutlib.data.loaders import count_samples, move_batch

Pair = collections.namedtuple("Pair", ["inputs", "labels"])


@pytest.mark.parametrize(
    "batch",
    [
        torch.ones(5, 2),
        {"class_weights": torch.ones(3), "scale": torch.tensor(1), "image": torch.ones(5, 2)},
        {"views": {"left": torch.ones(5, 2), "right": torch.ones(5, 2)}},
        [[torch.ones(5, 2), torch.ones(5, 2)], torch.ones(5)],
        ([torch.ones(3, 8, 8)] * 5, [{"boxes": torch.ones(2, 4)}] * 5),
    ],
)
def test_count_samples_finds_the_batch_size(batch):
    assert count_samples(batch) == 5


def test_move_batch_preserves_containers_and_the_original():
    batch = collections.UserDict(pair=Pair([torch.ones(2)], {"mask": torch.ones(2)}), names=["a", "b"])
    moved = move_batch(torch.device("meta"), batch)
    assert type(moved) is collections.UserDict
    assert moved["pair"].inputs[0].is_meta
    assert moved["pair"].labels["mask"].is_meta
    assert moved["names"] == ["a", "b"]
    assert batch["pair"].labels["mask"].is_cpu


def test_move_batch_keeps_the_batch_sizes_of_a_packed_sequence_on_the_cpu():
    moved = move_batch(torch.device("meta"), torch.nn.utils.rnn.pack_sequence([torch.ones(2, 1)]))
    assert moved.data.is_meta
    assert moved.batch_sizes.is_cpu
