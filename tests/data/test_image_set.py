import pytest
import torch

from tutlib import TutlibError
from tutlib.data import ImageSet


@pytest.mark.parametrize("seed", range(8))
def test_splits_are_disjoint_stratified_and_seeded(seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.multinomial(torch.tensor([6.0, 3, 1]), 250, replacement=True, generator=generator)
    images = torch.arange(250, dtype=torch.uint8).view(-1, 1, 1, 1)  # Each image's value is its index.
    dataset = ImageSet(images, labels, ("a", "b", "c"), "test")
    subsets = dataset.split(100, 50, seed=seed)
    assert len(torch.cat([subset.images for subset in subsets]).unique()) == 150
    for subset in subsets:
        assert torch.equal(subset.labels, labels[subset.images.flatten().long()])
        expected_counts = labels.bincount() * len(subset) / 250
        assert (subset.labels.bincount() - expected_counts).abs().max() < 2
    assert torch.equal(dataset.sample(100, seed).images, subsets[0].images)
    assert not torch.equal(dataset.sample(100, seed + 1).images, subsets[0].images)
    with pytest.raises(TutlibError, match=r"sizes .* at most 250 .* got \(200, 51\)"):
        dataset.split(200, 51)
