"""Validation uses the caller's loss, in eval mode, weighted by sample count."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from training_helpers import (
    assert_same_weights,
    compute_cross_entropy,
    make_data,
    make_loader,
    make_network,
    train_by_hand,
)

from tutlib import TutlibError
from tutlib.data import Batches, PairedBatches
from tutlib.distill import Distillation
from tutlib.train import fit


def compute_regression_metrics(model, batch, progress):
    errors = model(batch[0]) - batch[1]
    return {"loss": errors.square().mean(), "mae": errors.abs().mean(), "score": -errors.abs().mean()}


def compute_accuracy(logits, labels):
    return (logits.argmax(1) == labels).sum().item() / len(labels)


@pytest.mark.parametrize("make_val", [lambda *columns: columns, make_loader, Batches])
@pytest.mark.parametrize(
    "options",
    [{}, {"monitor": "val_mae"}, {"monitor": "val_score"}, {"monitor": "val_score", "maximize": True}],
)
def test_regression_stops_early(make_val, options):
    inputs = torch.randn(21, 4)
    targets = 5 * inputs[:, :2]
    model = make_network()
    batches = make_loader(inputs, targets)
    val = make_val(inputs, -targets)
    history = fit(
        model, batches, compute_regression_metrics, epochs=30, lr=0.05, val=val, patience=2, **options
    )
    assert history.epochs_done == history.best_epoch + 3 < 30
    assert history.epochs["val_loss"][history.best_epoch] == pytest.approx(
        F.mse_loss(model(inputs), -targets).item()
    )
    assert min(history.epochs["val_mae"]) == pytest.approx(F.l1_loss(model(inputs), -targets).item())
    assert "val_accuracy" not in history.epochs


def test_unknown_monitor_is_rejected_before_the_first_update():
    model = make_network()
    initial_model = copy.deepcopy(model)
    with pytest.raises(TutlibError, match="val_balanced_accuracy, got 'val_mae'"):
        fit(model, Batches(*make_data()), epochs=1, val=make_data(), monitor="val_mae")
    assert_same_weights(model, initial_model)


@pytest.mark.parametrize("scale", [None, 0.01])
def test_accuracy_comes_from_the_forward_pass_of_the_loss(scale):
    def preprocess_inputs(inputs):
        return inputs if scale is None else scale * inputs

    def compute_loss(model, batch, progress):
        return F.cross_entropy(model(preprocess_inputs(batch[0])), batch[1])

    inputs, labels = make_data()
    model = make_network()
    modes = []
    model.register_forward_hook(lambda module, *arguments: modes.append(module.training))
    options = {"epochs": 2, "val": make_loader(inputs, labels), "before_epoch": lambda epoch: modes.clear()}
    history = fit(model, [(inputs, labels)], compute_loss, **options)
    assert modes == [True] + [False] * 5
    assert history.epochs["val_accuracy"][-1] == compute_accuracy(model(preprocess_inputs(inputs)), labels)


def compute_mixup_loss(model, batch, progress):
    order = torch.randperm(len(batch[0]))
    logits = model((batch[0] + batch[0][order]) / 2)
    return F.cross_entropy(logits, batch[1]) + F.cross_entropy(logits, batch[1][order])


def compute_gradient_penalty(model, batch, progress):
    inputs = batch[0].clone().requires_grad_()
    loss = F.cross_entropy(model(inputs), batch[1])
    return loss + torch.autograd.grad(loss, inputs, create_graph=True)[0].square().sum()


@pytest.mark.parametrize("loss", [compute_mixup_loss, compute_gradient_penalty])
def test_accuracy_is_measured_on_the_unmodified_inputs(loss):
    inputs, labels = make_data()
    model = make_network()
    history = fit(model, Batches(inputs, labels), loss, epochs=5, lr=0.1, val=(inputs, labels))
    assert history.epochs["val_accuracy"][-1] == compute_accuracy(model(inputs), labels)


def test_loss_that_needs_other_columns_is_validated_by_cross_entropy():
    inputs, labels = make_data()
    teacher_logits = torch.randn(40, 2)
    model = make_network()
    for batches, loss in [
        (Batches(inputs, labels, teacher_logits), Distillation()),
        (Batches(inputs, teacher_logits), compute_regression_metrics),
    ]:
        history = fit(model, batches, loss, epochs=1, val=(inputs, labels))
        assert history.epochs["val_loss"] == pytest.approx([F.cross_entropy(model(inputs), labels).item()])
        assert history.epochs["val_accuracy"] == [compute_accuracy(model(inputs), labels)]


def test_val_may_have_all_columns_with_their_transforms():
    def compute_loss(model, batch, progress):
        return {
            "loss": compute_cross_entropy(model, batch),
            "source": batch[0].mean(),
            "target": batch[2].mean(),
        }

    inputs, labels = make_data()
    batches = PairedBatches(Batches(inputs, labels, prepare=torch.neg), Batches(inputs, prepare=torch.abs))
    history = fit(make_network(), batches, compute_loss, epochs=1, val=(inputs, labels, inputs))
    assert history.epochs["val_source"] == pytest.approx([-inputs.mean().item()])
    assert history.epochs["val_target"] == pytest.approx([inputs.abs().mean().item()])


def test_loss_with_an_optional_column_scores_a_pair():
    inputs, labels = make_data()
    model = make_network()
    batches = Batches(inputs, labels, torch.ones(40))
    history = fit(
        model,
        batches,
        lambda *arguments: 3 * compute_cross_entropy(*arguments),
        epochs=1,
        val=(inputs, labels),
    )
    assert history.epochs["val_loss"] == pytest.approx([3 * F.cross_entropy(model(inputs), labels).item()])


@pytest.mark.parametrize("extra_columns", [(), (torch.ones(40),)])
def test_error_of_the_loss_in_eval_mode_propagates(extra_columns):
    def compute_loss(model, batch, progress):
        if not model.training:
            raise IndexError("a bug in the loss")
        return compute_cross_entropy(model, batch)

    data = make_data()
    with pytest.raises(IndexError, match="a bug in the loss"):
        fit(make_network(), Batches(*data, *extra_columns), compute_loss, epochs=1, val=data)


def test_val_loader_draws_random_numbers_as_in_a_hand_written_loop():
    loader = make_loader(*make_data(), shuffle=True)
    model = make_network()
    expected = copy.deepcopy(model)
    optimizer = torch.optim.SGD(expected.parameters(), lr=0.1)
    torch.manual_seed(1)
    for _ in range(2):
        train_by_hand(expected, loader, optimizer, epochs=1)
        list(loader)
    torch.manual_seed(1)
    fit(
        model,
        loader,
        epochs=2,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
        schedule="constant",
        val=loader,
    )
    assert_same_weights(model, expected)


def test_val_generator_is_rejected():
    with pytest.raises(TutlibError, match="once per epoch"):
        fit(nn.Linear(4, 2), [make_data()], epochs=2, val=iter([make_data()]))
