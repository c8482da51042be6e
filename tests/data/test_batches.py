import pytest
import torch

from tutlib.data import Batches, PairedBatches


@pytest.mark.parametrize("row_count, expected_sizes", [(10, [4, 4, 2]), (9, [4, 5]), (3, [3]), (8, [4, 4])])
def test_epoch_contains_each_row_once(row_count, expected_sizes):
    batches = Batches(torch.arange(row_count), torch.arange(row_count), batch_size=4)
    epoch = list(batches.epoch())
    assert [len(inputs) for inputs, _ in epoch] == expected_sizes
    assert len(batches) == len(expected_sizes)
    assert all(torch.equal(inputs, targets) for inputs, targets in epoch)
    rows = torch.cat([inputs for inputs, _ in epoch])
    assert sorted(rows.tolist()) == list(range(row_count))


def test_ranks_partition_each_batch():
    batches = Batches(torch.arange(22), batch_size=8)
    rank_epochs = [batches.epoch(3, "cpu", rank, 2) for rank in (0, 1)]
    for (batch,), (first_shard,), (second_shard,) in zip(batches.epoch(3), *rank_epochs):
        assert sorted(batch.tolist()) == sorted(first_shard.tolist() + second_shard.tolist())


def test_paired_batches_cycle_shorter_dataset():
    batches = PairedBatches(Batches(torch.arange(50), batch_size=8), Batches(torch.arange(5)))
    assert len(list(batches.epoch())) == 7


def test_paired_batches_shuffle_datasets_independently():
    batches = PairedBatches(Batches(torch.arange(50)), Batches(torch.arange(50)))
    first, second = next(batches.epoch())
    assert not torch.equal(first, second)
