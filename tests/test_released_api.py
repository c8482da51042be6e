"""Programs that follow the released docs, and students' copies of the released lessons, must keep working."""

import inspect
import pkgutil
from pathlib import Path

import pytest
import torch
from torch import nn

from tutlib.adapt import DomainAdversarial
from tutlib.course.exercises import find_checks
from tutlib.data import Batches, PairedBatches, load
from tutlib.distill import Distillation, Hints
from tutlib.freezing import discriminative_groups, freeze, freezing_summary
from tutlib.lora import LoRALinear
from tutlib.lowrank import factorize
from tutlib.models import load_matching, small_cnn
from tutlib.train import fit

FIXTURES = Path(__file__).parent / "fixtures"


def read_fixture_lines(name):
    lines = (FIXTURES / name).read_text(encoding="utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]


@pytest.mark.parametrize("line", read_fixture_lines("released_api.txt"))
def test_released_name_imports_and_takes_its_keywords(line):
    name, *keywords = line.split()
    value = pkgutil.resolve_name(name)
    assert value is not None
    if keywords:
        assert set(keywords) <= set(inspect.signature(value).parameters)


def test_released_exercises_have_checks():
    assert set(read_fixture_lines("released_exercises.txt")) <= set(find_checks())


def test_released_attributes_and_keys_exist():
    model = small_cnn()
    inputs, labels = torch.randn(4, 3, 16, 16), torch.arange(4)
    batches = Batches(inputs, labels)
    history = fit(model, batches, epochs=1, val=(inputs, labels))
    attributes = [
        (history, "steps epochs seconds steps_done"),
        (batches, "columns prepare"),
        (PairedBatches(batches, batches), "second prepare"),
        (load("mnist_sample")[1], "images labels classes name"),
        (DomainAdversarial(nn.Identity(), 2), "features label_head domain_head"),
        (Hints(Distillation(), model, inputs, {"stem": 2}), "adapters"),
        (LoRALinear(nn.Linear(2, 2), rank=1, alpha=1), "base A B"),
        (factorize(model).factorization, "ranks skipped"),
        (load_matching(model, model.state_dict()), "loaded wrong_shape missing"),
    ]
    for value, names in attributes:
        assert [name for name in names.split() if not hasattr(value, name)] == [], type(value)
    assert {"loss", "accuracy", "rate_factor", "val_loss", "val_accuracy"} <= set(history.epochs)
    assert {"name", "params", "lr"} <= set(discriminative_groups(model, 1e-3)[0])
    assert freezing_summary(freeze(model))["stem"] == {
        "parameters": 1232,
        "trainable": 0,
        "statistics": "held",
    }
