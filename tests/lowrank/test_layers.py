import numpy as np
import pytest
import torch
from torch import nn

from tutlib.costs import count_flops
from tutlib.lowrank import factorize, factorize_layer
from tutlib.lowrank.statistics import compute_output_statistics


@pytest.mark.parametrize("is_calibrated", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stride": 2, "padding": (1, 2)},
        {"dilation": 2, "padding": "same", "bias": False},
        {"padding": 1, "padding_mode": "reflect"},
    ],
)
def test_full_rank_reproduces_a_convolution(options, is_calibrated):
    layer = nn.Conv2d(4, 6, 3, **options)
    inputs = torch.randn(2, 4, 9, 9)
    statistics = compute_output_statistics(layer, [inputs + 1])[""] if is_calibrated else None
    factorized = factorize_layer(layer, 6, statistics)
    torch.testing.assert_close(factorized(inputs), layer(inputs), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("in_features", "out_features"), [(30, 12), (12, 30)])
def test_factorization_agrees_with_the_truncated_svd_of_numpy(in_features, out_features):
    layer = nn.Linear(in_features, out_features)
    U, S, Vh = np.linalg.svd(layer.weight.detach().numpy(), full_matrices=False)
    factorized = factorize(layer, rank=3)
    assert factorized.weight.detach().numpy() == pytest.approx(U[:, :3] * S[:3] @ Vh[:3], abs=1e-5)
    assert count_flops(factorized, torch.zeros(1, in_features)) == 2 * 3 * (30 + 12)
