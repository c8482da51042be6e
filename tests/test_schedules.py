import pytest
import torch
from torch import nn

from tutlib.schedules import reduce_on_plateau, warmup_cosine


def test_warmup_cosine_matches_hand_arithmetic():
    assert [warmup_cosine(step, 20) for step in (0, 1, 2, 11, 20)] == pytest.approx([0.5, 1, 1, 0.5, 0])


@pytest.mark.parametrize("seed", range(5))
def test_reduce_on_plateau_matches_torch(seed):
    losses = torch.rand(15, generator=torch.Generator().manual_seed(seed)).tolist()
    optimizer = torch.optim.SGD(nn.Linear(1, 1).parameters(), lr=1)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.3, patience=1, threshold=0)
    for loss in losses:
        scheduler.step(loss)
    assert reduce_on_plateau(losses) == pytest.approx(optimizer.param_groups[0]["lr"])
