import copy
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from tutlib import costs
from tutlib.models import small_cnn


def test_count_flops_counts_two_per_multiply_add_of_one_input():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(4 * 6 * 6, 5))
    multiply_add_count = (4 * 6 * 6) * (3 * 3 * 3) + (4 * 6 * 6) * 5
    assert costs.count_flops(model, torch.randn(7, 3, 8, 8)) == 2 * multiply_add_count


def test_file_megabytes_follows_the_dtype():
    model = nn.Linear(1000, 500, bias=False)
    assert costs.file_megabytes(model) == pytest.approx(2, abs=0.01)
    assert costs.file_megabytes(model.half()) == pytest.approx(1, abs=0.01)


def test_latency_ms_is_the_minimum_per_input(monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(costs, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))

    def advance_clock(layer, inputs, output):
        clock.seconds += 0.008 + 0.001 * len(output)

    model = nn.Conv2d(3, 2, 1)
    model.register_forward_hook(advance_clock)
    assert costs.latency_ms(model, torch.randn(8, 3, 4, 4), batch_sizes=(2, 8, 4)) == pytest.approx(16 / 8)


@pytest.mark.parametrize("measure", [costs.count_flops, costs.latency_ms])
def test_measuring_does_not_change_the_model(measure):
    model = small_cnn().train()
    initial_state = copy.deepcopy(model.state_dict())
    measure(model, torch.randn(16, 3, 8, 8))
    torch.testing.assert_close(model.state_dict(), initial_state, atol=0, rtol=0)
    assert all(layer.training for layer in model.modules())
