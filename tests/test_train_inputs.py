"""Unusual arguments, targets, inputs and outputs either work or raise a TutlibError that names them."""

import copy
import math
import re
from functools import partial

import numpy as np
import pytest
import torch
import torchvision
from torch import nn

from tutlib import TutlibError
from tutlib.data import Batches, standardize
from tutlib.features import extract_features
from tutlib.inference import evaluate, infer
from tutlib.train import classification_loss, fit

INPUTS = torch.randn(12, 4, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(12) % 3


@pytest.mark.parametrize(
    "options, message",
    [
        ({"monitor": "acuracy"}, "monitor.*val_balanced_accuracy.*'acuracy'"),
        ({"schedule": "linear"}, "schedule.*'linear'"),
        ({"lr": -1}, "lr.*-1"),
        ({"lr": math.nan}, "lr.*nan"),
        ({"lr": "1e-3"}, "lr.*'1e-3'"),
        ({"weight_decay": math.inf}, "weight_decay.*inf"),
        ({"epochs": 1.5}, "epochs.*1.5"),
        ({"epochs": 0}, "epochs.*0"),
        ({"epochs": None}, "exactly one"),
        ({"steps": 3}, "exactly one"),
        ({"patience": 1}, "pass val"),
        ({"patience": -1, "val": (INPUTS, LABELS)}, "patience.*-1"),
        ({"val": INPUTS}, "val must be a pair"),
        ({"val": (INPUTS, LABELS[:5])}, "12 and 5"),
        ({"val": (INPUTS, LABELS + 1)}, "val labels.*1 to 3"),
        ({"val": (INPUTS[:, :3], LABELS)}, "in_features=4"),
        ({"groups": {"params": []}}, "list of dictionaries"),
        ({"groups": [{"lr": 0.1}]}, r"groups\[0\]"),
        ({"groups": [{"params": [], "lr": -1}]}, r"groups\[0\]\['lr'\]"),
        ({"groups": [{"params": [INPUTS]}, {"params": INPUTS}]}, "repeats"),
        ({"groups": [{"params": nn.Linear(4, 3).parameters()}]}, "no parameter of the model"),
        ({"loss": nn.CrossEntropyLoss()}, "Wrap a PyTorch criterion"),
        ({"checkpoint": True}, "checkpoint must be a file path"),
        ({"loss": lambda model, batch, progress: model(batch[0])}, "scalar tensor"),
    ],
)
def test_fit_rejects_invalid_argument_before_training(options, message):
    model = nn.Linear(4, 3)
    initial_weight = model.weight.clone()
    with pytest.raises(TutlibError, match=message):
        fit(model, Batches(INPUTS, LABELS), **{"epochs": 1} | options)
    assert model.weight.equal(initial_weight)


@pytest.mark.parametrize("loss", [classification_loss, partial(classification_loss, smoothing=0.1)])
@pytest.mark.parametrize(
    "output_count, targets, message",
    [
        (1, INPUTS[:, :1], "regression"),
        (1, INPUTS[:, 0], "regression"),
        (1, torch.zeros(12).long(), "2 outputs"),
        (3, INPUTS[:, :3], "regression"),
        (3, LABELS.float(), r"\.long\(\)"),
        (3, LABELS[:, None], r"shape \(12, 1\)"),
        (3, (INPUTS[:, :3] > 0).float(), "multi-label"),
        (3, (INPUTS[:, :3] > 0).long(), "multi-label"),
        (3, torch.tensor([[2.0, -1, 0]]).expand(12, 3), "minimum of -1"),
        (3, torch.tensor([0] * 11 + [3]), "from 0 to 2.*from 0 to 3"),
        (3, torch.tensor([0] * 11 + [-1]), "from -1 to 0"),
    ],
)
def test_default_loss_rejects_invalid_targets_before_training(loss, output_count, targets, message):
    model = nn.Linear(4, output_count)
    initial_weight = model.weight.clone()
    with pytest.raises(TutlibError, match=message):
        fit(model, Batches(INPUTS, targets, batch_size=2), loss, steps=1)
    assert model.weight.equal(initial_weight)


@pytest.mark.parametrize(
    "inputs, targets",
    [
        (INPUTS, LABELS.int()),
        (INPUTS, LABELS.byte()),
        (INPUTS, torch.eye(3)[LABELS]),
        (INPUTS, LABELS.tolist()),
        (INPUTS.double().numpy(), LABELS.int().numpy()),
        (INPUTS.flip(0).numpy()[::-1], LABELS.numpy()),
    ],
)
def test_other_dtypes_and_arrays_train_like_tensors(inputs, targets):
    expected_model = nn.Linear(4, 3)
    model = copy.deepcopy(expected_model)
    expected = fit(expected_model, Batches(INPUTS, LABELS), epochs=2, lr=0.1, val=(INPUTS, LABELS))
    actual = fit(model, Batches(inputs, targets), epochs=np.int64(2), lr=0.1, val=(inputs, targets))
    torch.testing.assert_close(actual.epochs, expected.epochs, atol=1e-5, rtol=0)
    torch.testing.assert_close(infer(model, inputs), infer(expected_model, INPUTS))
    assert evaluate(model, inputs, LABELS.numpy()) == expected.epochs["val_accuracy"][-1]


@pytest.mark.parametrize("inputs", [["cat.jpg"], np.array([None]), 3, {"x": INPUTS}, torch.tensor(1.0)])
def test_inputs_that_are_not_rows_are_rejected(inputs):
    with pytest.raises(TutlibError, match="inputs must be a tensor"):
        infer(nn.Linear(4, 3), inputs)


@pytest.mark.parametrize(
    "run",
    [infer, extract_features, lambda model, inputs: fit(model, Batches(inputs, LABELS[:2]), steps=1)],
)
@pytest.mark.parametrize(
    "inputs, advice",
    [
        (torch.ones(2, 3, 4, 4), "too small"),
        (torch.ones(2, 8, 8, 3), "permute"),
        (torch.ones(2, 4, 8, 8), "alpha"),
        (torch.ones(2, 1, 8, 8), "grayscale"),
        (torch.ones(2, 8, 8), "grayscale"),
        (torch.ones(2, 3, 8, 8).byte(), "prepare="),
        (torch.ones(2, 3, 8, 8).double(), "torch.float32"),
    ],
)
def test_rejected_images_are_named_with_a_fix(run, inputs, advice):
    layers = [nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)]
    with pytest.raises(TutlibError, match=advice) as caught:
        run(nn.Sequential(*layers), inputs)
    assert isinstance(caught.value, RuntimeError)
    row_shape = ", ".join(map(str, inputs.shape[1:]))  # The batch size is the caller's choice.
    assert re.search(rf"shape \(\d+, {row_shape}\) and dtype {inputs.dtype}", str(caught.value))


@pytest.mark.usefixtures("gpu")
def test_label_out_of_range_is_rejected_on_a_gpu():
    with pytest.raises(TutlibError, match="from 1 to 3"):
        fit(nn.Linear(4, 3).cuda(), Batches(INPUTS, LABELS + 1), steps=1)


def test_evaluate_rejects_regression_targets():
    with pytest.raises(TutlibError, match="class indices"):
        evaluate(nn.Linear(4, 3), INPUTS, INPUTS[:, 0])


def test_input_that_a_transform_rejects_is_named():
    with pytest.raises(TutlibError, match=re.escape("standardize cannot process inputs of shape (1, 4)")):
        infer(nn.Linear(4, 3), INPUTS, standardize)


@pytest.mark.parametrize(
    "loss",
    [
        lambda model, batch, progress: model(batch[0]) @ batch[0],
        lambda model, batch, progress: model(batch[0].T),
    ],
)
def test_error_in_a_custom_loss_keeps_its_traceback(loss):
    with pytest.raises(RuntimeError, match="cannot be multiplied") as caught:
        fit(nn.Linear(4, 3), Batches(INPUTS, LABELS), loss, steps=1)
    assert type(caught.value) is RuntimeError
    assert "<lambda>" in [entry.name for entry in caught.traceback]


def test_googlenet_trains_its_auxiliary_heads():
    model = torchvision.models.GoogLeNet(num_classes=3, init_weights=False)
    heads = [model.fc, model.aux1.fc2, model.aux2.fc2]
    initial_biases = [head.bias.clone() for head in heads]
    fit(model, Batches(torch.randn(2, 3, 32, 32), LABELS[:2]), steps=1, weight_decay=0)
    assert not any(head.bias.equal(bias) for head, bias in zip(heads, initial_biases))


def test_plain_tuple_output_uses_its_first_item():
    expected = nn.Linear(4, 3)
    model = copy.deepcopy(expected)
    model.register_forward_hook(lambda module, inputs, logits: (logits, -logits))
    for candidate in (model, expected):
        fit(candidate, Batches(INPUTS, LABELS), epochs=2, val=(INPUTS, LABELS))
    assert infer(model, INPUTS).equal(infer(expected, INPUTS))
