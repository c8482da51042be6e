import copy
import inspect
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from training_helpers import assert_same_weights, make_data, make_network

from tutlib import TutlibError
from tutlib.data import Batches
from tutlib.schedules import warmup_cosine
from tutlib.train import fit, train_epoch


def test_fit_equals_a_plain_loop():
    batches = Batches(*make_data(), batch_size=16)
    actual = nn.Linear(4, 2)
    expected = copy.deepcopy(actual)
    fit(actual, batches, epochs=2, lr=0.1, schedule="constant")
    optimizer = torch.optim.AdamW(expected.parameters(), lr=0.1)
    for inputs, labels in [*batches.epoch(0), *batches.epoch(1)]:
        optimizer.zero_grad()
        F.cross_entropy(expected(inputs), labels).backward()
        optimizer.step()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())


def test_fit_calls_the_short_train_epoch_once_per_epoch(monkeypatch):
    assert len(inspect.getsourcelines(train_epoch)[0]) <= 15
    spy = mock.Mock(wraps=train_epoch)
    monkeypatch.setattr("tutlib.train.train_epoch", spy)
    fit(make_network(), Batches(*make_data()), epochs=3)
    assert spy.call_count == 3


def test_fit_depends_only_on_the_seed_of_batches():
    data = make_data()
    initial_model = make_network()
    models = [copy.deepcopy(initial_model) for _ in range(3)]
    for model, seed in zip(models, (1, 1, 2)):
        torch.rand(seed + 5)
        assert fit(model, Batches(*data, batch_size=8, seed=seed), steps=7).steps_done == 7
    assert_same_weights(models[0], models[1])
    assert not models[0][0].weight.equal(models[2][0].weight)


@pytest.mark.parametrize("row_count", [1, 2, 9, 17])
def test_fit_accepts_tiny_datasets_and_a_last_batch_of_one(row_count):
    model = make_network()
    initial_weight = model[3].weight.clone()
    fit(model, Batches(*make_data(row_count), batch_size=8), epochs=2, weight_decay=0)
    assert not model[3].weight.equal(initial_weight)


def test_epoch_means_are_weighted_by_sample():
    inputs, labels = make_data(10)
    model = nn.Linear(4, 2)
    history = fit(model, Batches(inputs, labels, batch_size=8), epochs=1, lr=0)
    assert history.epochs["loss"] == pytest.approx([F.cross_entropy(model(inputs), labels).item()])


def test_fit_rejects_nan_loss():
    inputs, labels = make_data()
    with pytest.raises(TutlibError, match="nan at step 1"):
        fit(make_network(), Batches(inputs * torch.nan, labels), epochs=3)


def test_early_stopping_restores_the_best_epoch():
    inputs, labels = make_data()
    model = make_network()
    history = fit(
        model,
        Batches(inputs, labels),
        epochs=50,
        lr=0.1,
        schedule="constant",
        val=(inputs, 1 - labels),
        patience=2,
    )
    assert history.epochs_done == history.best_epoch + 3 < 50
    assert F.cross_entropy(model(inputs), 1 - labels).item() == pytest.approx(min(history.epochs["val_loss"]))


def test_schedule_scales_each_group():
    model = nn.ParameterList([torch.zeros(1), torch.zeros(1)])
    groups = [{"params": [model[0]], "lr": 1e-6}, {"params": [model[1]]}]
    fit(
        model,
        Batches(*make_data()),
        lambda model, batch, progress: (model[0] + model[1]).sum(),
        steps=20,
        lr=0.1,
        groups=groups,
        weight_decay=0,
    )
    # Under a constant gradient, each step of Adam moves a weight by the learning rate.
    factor_sum = sum(warmup_cosine(step, 20) for step in range(20))
    assert [model[0].item(), model[1].item()] == pytest.approx(
        [-1e-6 * factor_sum, -0.1 * factor_sum], rel=1e-3
    )


@pytest.mark.parametrize("failing_epoch", [1, 3])
def test_checkpoint_resumes_exactly(tmp_path, failing_epoch):
    data = make_data()
    initial_model = make_network()
    options = {"epochs": 5, "val": data, "patience": 5, "schedule": "plateau"}
    expected = copy.deepcopy(initial_model)
    resumed = copy.deepcopy(initial_model)
    fit(expected, Batches(*data, batch_size=8), **options)
    with pytest.raises(ZeroDivisionError):
        fit(
            initial_model,
            Batches(*data, batch_size=8),
            checkpoint=tmp_path / "run.pt",
            before_epoch=lambda epoch: 1 / (epoch - failing_epoch),
            **options,
        )
    fit(resumed, Batches(*data, batch_size=8), checkpoint=tmp_path / "run.pt", **options)
    assert_same_weights(expected, resumed)


def record_draws(model, step_count=2):
    """The row indices and a random number for each step of one call of `fit`."""
    draws = []

    def record_batch(model, batch, progress):
        draws.append((batch[0].flatten().tolist(), torch.rand(1).item()))
        return model(batch[0]).mean()

    fit(model, Batches(torch.arange(32.0)[:, None], batch_size=8), record_batch, steps=step_count)
    return draws


@pytest.mark.parametrize("wrap", [lambda model: model, nn.Sequential])
def test_repeated_fit_continues_with_the_next_epoch(wrap):
    expected = record_draws(nn.Linear(1, 2), step_count=12)
    model = nn.Linear(1, 2)
    assert [record_draws(wrap(model)) for _ in range(3)] == [expected[0:2], expected[4:6], expected[8:10]]
    assert len({tuple(indices) for indices, _ in expected}) == 12
    assert len({number for _, number in expected}) == 12
    assert list(model.state_dict()) == ["weight", "bias"]


def test_copies_and_new_heads_draw_the_same_batches():
    model = nn.Linear(1, 2)
    first_draws = record_draws(model)
    assert record_draws(copy.deepcopy(model)) == record_draws(model) != first_draws
    model.requires_grad_(False)
    for _ in range(2):
        assert record_draws(nn.Sequential(model, nn.Linear(2, 2))) == first_draws


@pytest.mark.parametrize(
    "monitor, expected_epoch", [("val_loss", 0), ("val_accuracy", 1), ("val_balanced_accuracy", 3)]
)
def test_monitor_selects_the_best_epoch(monitor, expected_epoch):
    labels = torch.tensor([0, 0, 0, 0, 0, 2])
    # The logit of class 2 for each row at each epoch. Class 0 has logit 0, and class 1 never occurs.
    margins = [[-9, -9, -9, 0.1, 0.1, -0.1], [-9] * 6, [-1, -1, -1, 9, 9, 1], [-1, -1, -1, 5, 5, 1]]
    model = nn.Linear(6, 3, bias=False)

    def set_weights(epoch):
        model.weight.data.copy_(torch.tensor([[0] * 6, [-99] * 6, margins[epoch]]))

    data = torch.eye(6), labels
    options = {"val": data, "patience": 4, "monitor": monitor, "before_epoch": set_weights}
    history = fit(model, Batches(*data), epochs=4, lr=0, **options)
    assert history.epochs["val_balanced_accuracy"] == pytest.approx([0.3, 0.5, 0.8, 0.8])
    assert history.best_epoch == expected_epoch
    assert model.weight[2].tolist() == pytest.approx(margins[expected_epoch])
