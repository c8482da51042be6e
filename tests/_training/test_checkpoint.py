"""A checkpoint resumes its own run exactly, and no other run."""

import contextlib
import copy
import os
import random
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision.transforms import Compose
from training_helpers import assert_same_weights, make_loader

from tutlib import TutlibError
from tutlib._training.fingerprint import describe_rows
from tutlib.data import Batches, PairedBatches
from tutlib.data.disk import DiskRows, write_rows
from tutlib.freezing import freeze, unfreeze
from tutlib.train import classification_loss, fit

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_1"
INPUTS = torch.randn(24, 4, generator=torch.Generator().manual_seed(0))
LABELS = (INPUTS[:, 0] > 0).long()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run"


def make_model(seed=0, width=8, activation=nn.ReLU, dropout=0.3):
    torch.manual_seed(seed)
    layers = [nn.Linear(4, width), nn.BatchNorm1d(width), activation(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(width, 2))


def make_frozen_model(seed=0):
    model = make_model(seed)
    freeze(model[:2])
    return model


def make_batches(inputs=INPUTS, labels=LABELS, **options):
    return Batches(inputs, labels, **{"batch_size": 8} | options)


def train_model(path, model=None, batches=None, **options):
    model = make_model() if model is None else model
    fit(model, batches or make_batches(), checkpoint=path, **{"epochs": 4, "lr": 0.05} | options)
    return model


@contextlib.contextmanager
def interrupt_at_update(update_count):
    """Expect the block to be interrupted after `update_count` optimizer steps."""
    updates = []

    def count_update(*arguments):
        updates.append(None)
        if len(updates) == update_count:
            raise KeyboardInterrupt

    with register_optimizer_step_post_hook(count_update), pytest.raises(KeyboardInterrupt):
        yield


def assert_rejected(path, message, model=None, **options):
    model = make_model(seed=1) if model is None else model
    content = path.read_bytes()
    initial_model = copy.deepcopy(model)
    with pytest.raises(TutlibError, match=message):
        train_model(path, model, **options)
    assert path.read_bytes() == content
    assert_same_weights(model, initial_model)


def make_scaled_loss(scale):
    return lambda model, batch, progress: scale * F.cross_entropy(model(batch[0]), batch[1])


class ScaledLoss(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale
        self.offset = nn.Parameter(torch.randn(2))

    def forward(self, model, batch, progress):
        return self.scale * F.cross_entropy(model(batch[0]) + self.offset, batch[1])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"batches": make_batches(labels=1 - LABELS)}, "column 1"),
        ({"batches": make_batches(INPUTS.index_fill(0, torch.tensor([13]), 0))}, "column 0"),
        ({"batches": make_batches(batch_size=9)}, "batch_size was 8 and is now 9"),
        ({"batches": make_batches(seed=1)}, "seed was 0 and is now 1"),
        ({"batches": make_batches(augment=torch.neg)}, "augment was None and is now neg"),
        ({"model": make_model(width=6)}, r"shape was \(8, 4\)"),
        ({"model": make_model(activation=nn.Tanh)}, "ReLU.*Tanh"),
        ({"model": make_model(dropout=0.5)}, "p was 0.3 and is now 0.5"),
        ({"model": make_frozen_model()}, "requires_grad was True and is now False"),
        ({"loss": partial(classification_loss, smoothing=0.1)}, "loss.smoothing"),
        ({"lr": 0.01}, "lr of group 0 was 0.05 and is now 0.01"),
        ({"weight_decay": 0.1}, "weight_decay"),
        ({"schedule": "constant"}, "schedule was cosine and is now constant"),
        ({"epochs": 5}, "total steps was 12 and is now 15"),
        ({"val": (INPUTS, 1 - LABELS)}, "val labels"),
        ({"patience": 2}, "patience was None and is now 2"),
        ({"monitor": "val_accuracy"}, "monitor"),
    ],
)
def test_checkpoint_of_another_run_is_rejected(path, options, message):
    train_model(path, val=(INPUTS, LABELS))
    assert_rejected(path, message, **{"val": (INPUTS, LABELS)} | options)


def test_other_groups_and_process_count_are_rejected(path, monkeypatch):
    model = train_model(path)
    assert_rejected(path, "parameters of group 0", model, groups=[{"params": model[4].parameters()}])
    monkeypatch.setattr("tutlib._training.checkpoint.get_rank_and_world_size", lambda: (0, 2))
    assert_rejected(path, "number of processes was 1 and is now 2")


@pytest.mark.parametrize(
    "make_loss",
    [
        make_scaled_loss,
        ScaledLoss,
        lambda value: make_scaled_loss(torch.tensor(value)),
        lambda value: partial(classification_loss, smoothing=value),
        lambda value: eval(f"lambda model, batch, progress: {value} * model(batch[0]).mean()"),
        lambda value: eval("lambda model, batch, progress: SCALE * model(batch[0]).mean()", {"SCALE": value}),
    ],
)
def test_loss_is_identified_by_its_code_and_settings(path, make_loss):
    expected = train_model(path, loss=make_loss(0.1))
    assert_same_weights(train_model(path, make_model(seed=1), loss=make_loss(0.1)), expected)
    assert_rejected(path, "loss", loss=make_loss(0.2))


def test_nested_transform_is_identified_by_its_settings(path):
    def make_augmented_batches(probability):
        return make_batches(augment=Compose([nn.Dropout(probability)]))

    train_model(path, batches=make_augmented_batches(0.1))
    assert_rejected(path, "p was 0.1 and is now 0.2", batches=make_augmented_batches(0.2))


@pytest.mark.usefixtures("gpu")
def test_checkpoint_resumes_on_another_device(path):
    with interrupt_at_update(8):
        train_model(path, make_frozen_model().cuda())
    epochs = []
    train_model(path, make_frozen_model(), before_epoch=epochs.append)
    assert epochs == [2, 3]


def test_loss_that_logs_and_trains_an_external_parameter_resumes(path):
    log = []

    def train_with_temperature(path):
        model = make_model()
        temperature = nn.Parameter(torch.ones(()))

        def compute_loss(model, batch, progress):
            log.append(progress)
            return F.cross_entropy(model(batch[0]) / temperature, batch[1])

        return train_model(
            path, model, loss=compute_loss, groups=[{"params": [temperature, *model.parameters()]}]
        )

    with interrupt_at_update(8):
        train_with_temperature(path)
    assert_same_weights(train_with_temperature(path), train_with_temperature(None))


def test_disk_rows_and_paired_batches_are_identified_by_content(path, tmp_path):
    def make_paired_batches(name, inputs):
        write_rows(tmp_path / name, [inputs])
        return PairedBatches(
            make_batches(), Batches(DiskRows(tmp_path / name, (4,), "float32", torch.arange(24)))
        )

    loss = make_scaled_loss(1)
    expected = train_model(path, batches=make_paired_batches("first", INPUTS), loss=loss)
    assert_same_weights(
        train_model(path, make_model(1), make_paired_batches("moved", INPUTS), loss=loss), expected
    )
    assert_rejected(path, "batches.second data", batches=make_paired_batches("first", -INPUTS), loss=loss)


def test_large_column_is_sampled():
    rows = torch.arange(1000.0).expand(10**9, 1000)  # 4 TB if it were read whole.
    assert describe_rows(rows, 2**16) != describe_rows(torch.ones(1000).expand(10**9, 1000), 2**16)


SCRIPT = """
import sys, torch
from tutlib.data import Batches
from tutlib.train import fit
def compute_loss(model, batch, progress):
    return sum(model(batch[0]).mean() for name in "ab" if name in {"a", "b", "c", "d"})
history = fit(torch.nn.Linear(1, 2), Batches(torch.ones(4, 1)), compute_loss, epochs=1, checkpoint=sys.argv[1])
"""


def test_checkpoint_resumes_in_another_process(path, monkeypatch):
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    subprocess.run([sys.executable, "-c", SCRIPT, path], check=True, env=environment, timeout=120)
    monkeypatch.setattr(sys, "argv", ["script", str(path)])
    variables = {}
    exec(SCRIPT, variables)
    assert variables["history"].steps == torch.load(path)["history"]["steps"]


@pytest.mark.parametrize("reuse_model", [False, True])
def test_resume_after_an_earlier_run_is_exact(path, reuse_model):
    expected = train_model(None, train_model(None))
    model = train_model(None)
    with interrupt_at_update(8):
        train_model(str(path), model)
    actual = train_model(str(path), model if reuse_model else make_model(seed=1))
    assert_same_weights(actual, expected)
    assert_same_weights(train_model(None, actual), train_model(None, expected))


def test_other_frozen_weights_and_statistics_are_rejected(path):
    model = train_model(path, make_frozen_model())
    assert_rejected(path, "frozen model.0.weight", make_frozen_model(seed=1))
    other_statistics = make_frozen_model()
    other_statistics[1].running_mean += 1
    assert_rejected(path, "frozen model.1.running_mean", other_statistics)
    assert_rejected(path, "requires_grad was False and is now True", unfreeze(model))


def make_list_callback(model, batches):
    layer_indices = [2, 0, 1, 2]
    return lambda epoch: unfreeze(model[layer_indices.pop()], statistics=epoch == 1)


def make_counter_callback(model, batches):
    call_count = 0

    def unfreeze_late(epoch):
        nonlocal call_count
        call_count += 1
        if call_count == 4:
            unfreeze(model)

    return unfreeze_late


def make_settings_callback(model, batches):
    def change_settings(epoch):
        model[3].p /= 2
        if epoch == 1:
            batches.augment = torch.neg

    return change_settings


@pytest.mark.parametrize("reuse_model", [False, True])
@pytest.mark.parametrize("make_callback", [make_list_callback, make_counter_callback, make_settings_callback])
def test_resume_restores_the_effects_of_before_epoch(path, make_callback, reuse_model):
    def run_cell(path, model):
        batches = make_batches()
        return train_model(path, model, batches, before_epoch=make_callback(model, batches))

    expected = run_cell(None, make_frozen_model())
    model = make_frozen_model()
    with interrupt_at_update(8):
        run_cell(path, model)
    assert_same_weights(run_cell(path, model if reuse_model else make_frozen_model()), expected)


def test_resume_restores_freezing_without_the_callback(path):
    def train_with_callback(path):
        model = make_frozen_model()
        return train_model(path, model, before_epoch=lambda epoch: epoch == 1 and unfreeze(model))

    with interrupt_at_update(8):
        train_with_callback(path)
    assert_same_weights(train_model(path, make_frozen_model()), train_with_callback(None))


def test_logging_callback_is_not_replayed(path):
    epochs = []
    with interrupt_at_update(8):
        train_model(path, before_epoch=lambda epoch: epochs.append(epoch))
    train_model(path, before_epoch=lambda epoch: epochs.append(epoch))
    assert epochs == [0, 1, 2, 2, 3]


def test_damaged_and_foreign_files_are_rejected(path):
    weight_bytes = train_model(path)[0].weight.detach().numpy().tobytes()
    content = path.read_bytes()
    saved = torch.load(path)
    assert saved["format_version"] == 2
    for damaged in (b"", b"notes", content[:-100], content.replace(weight_bytes, weight_bytes[::-1])):
        path.write_bytes(damaged)
        assert_rejected(path, "damaged")
    for foreign in (make_model().state_dict(), make_model(), torch.ones(3), {"optimizer": {}}):
        torch.save(foreign, path)
        assert_rejected(path, "not written by fit")
    torch.save(saved | {"format_version": 3}, path)
    assert_rejected(path, "format_version 3")


@pytest.mark.parametrize("name, message", [("", "is a directory"), ("notes.txt/run.pt", "is a file")])
def test_unwritable_path_is_rejected_before_training(tmp_path, name, message):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(TutlibError, match=message):
        train_model(tmp_path / name, before_epoch=lambda epoch: pytest.fail("Training started."))


@pytest.fixture
def format_1_options(path):
    shutil.copy(FIXTURES / "checkpoint.pt", path)
    tensors = load_file(FIXTURES / "expected.safetensors")
    data = tensors["inputs"], tensors["labels"]
    model = nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 3))
    return {
        "model": model,
        "batches": make_batches(*data),
        "val": data,
        "patience": 3,
        "epochs": 4,
        "lr": 0.05,
    }


def test_format_1_checkpoint_of_another_run_is_rejected(path, format_1_options):
    inputs, labels = format_1_options["val"]
    changes = {
        "lr was": {"lr": 0.01},
        "weight_decay was": {"weight_decay": 0},
        "shape was": {"model": nn.Linear(12, 3)},
        "total steps": {"epochs": 6},
        "batch size": {"batches": make_batches(inputs, labels, batch_size=5)},
        "patience": {"patience": None},
        "val_loss was": {"val": (inputs, (labels + 1) % 3)},
        "training loss was": {"batches": make_batches(inputs, (labels + 1) % 3)},
        "now frozen": {"model": freeze(copy.deepcopy(format_1_options["model"]))},
    }
    for message, options in changes.items():
        assert_rejected(path, message, **format_1_options | options)


def test_format_1_checkpoint_resumes_with_balanced_accuracy(path, format_1_options):
    history = fit(checkpoint=path, monitor="val_balanced_accuracy", **format_1_options)
    scores = history.epochs["val_balanced_accuracy"]
    assert len(scores) == 4
    assert scores[history.best_epoch] == max(scores[1:])
    assert torch.load(path)["format_version"] == 2


def test_format_1_checkpoint_resumes_with_an_equal_optimizer(path, format_1_options):
    parameters = list(format_1_options["model"].parameters())
    format_1_options["lr"] = None
    assert_rejected(
        path, "was AdamW and is now SGD", optimizer=torch.optim.SGD(parameters, 0.05), **format_1_options
    )
    optimizer = torch.optim.AdamW(parameters, 0.05)
    assert fit(checkpoint=path, optimizer=optimizer, **format_1_options).epochs_done == 4
    assert optimizer.param_groups[0]["lr"] == 0.05
    assert "peak_lr" not in optimizer.param_groups[0]


class NoisyDataset(TensorDataset):
    def __getitem__(self, index):
        inputs, label = super().__getitem__(index)
        return inputs + torch.rand(4) + random.random() + np.random.rand(), label


@pytest.mark.parametrize("has_generator", [False, True])
@pytest.mark.parametrize(
    "make_optimizer", [partial(torch.optim.SGD, momentum=0.9), partial(torch.optim.LBFGS, max_iter=2)]
)
def test_resume_with_a_shuffled_loader_is_exact(path, has_generator, make_optimizer):
    def run_script(path, seed):
        model = make_model(seed)
        random.seed(seed)
        np.random.seed(seed)
        generator = torch.Generator().manual_seed(seed) if has_generator else None
        loader = DataLoader(NoisyDataset(INPUTS, LABELS), batch_size=8, shuffle=True, generator=generator)
        optimizer = make_optimizer(model.parameters(), lr=0.05)
        return train_model(path, model, loader, lr=None, optimizer=optimizer, val=make_loader(INPUTS, LABELS))

    with interrupt_at_update(8):
        run_script(path, seed=0)
    assert_same_weights(run_script(path, seed=1), run_script(None, seed=0))


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"batches": make_loader(INPUTS, 1 - LABELS)}, "batches.dataset"),
        ({"batches": make_loader(INPUTS, LABELS, batch_size=9)}, "batch_size was 8 and is now 9"),
        (
            {"batches": make_loader(INPUTS, LABELS, shuffle=True)},
            "SequentialSampler and is now RandomSampler",
        ),
        ({"batches": DataLoader(Subset(TensorDataset(INPUTS, LABELS), range(1, 24)), 8)}, "23 samples"),
        ({"batches": iter([(INPUTS, LABELS)]), "epochs": None, "steps": 1}, "read again"),
        ({"val": make_loader(-INPUTS, LABELS)}, "val.dataset"),
        ({"optimizer": torch.optim.Adam}, "optimizer was SGD and is now Adam"),
        ({"optimizer": partial(torch.optim.SGD, momentum=0.9)}, "momentum of group 0 was 0 and is now 0.9"),
    ],
)
def test_checkpoint_of_another_loader_or_optimizer_is_rejected(path, changes, message):
    def make_options(optimizer=torch.optim.SGD, **options):
        model = make_model()
        loader = make_loader(INPUTS, LABELS)
        defaults = {"model": model, "batches": loader, "val": loader, "lr": None}
        return defaults | options | {"optimizer": optimizer(model.parameters(), lr=0.05)}

    train_model(path, **make_options())
    assert_rejected(path, message, **make_options(**changes))


def test_resume_restores_a_group_that_before_epoch_added(path):
    def run_script(path):
        model = make_model()
        optimizer = torch.optim.SGD(model[4].parameters(), lr=0.1, momentum=0.9)

        def add_group(epoch):
            if epoch == 1:
                optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.01})
            model.zero_grad()

        return train_model(path, model, lr=None, optimizer=optimizer, before_epoch=add_group)

    with interrupt_at_update(8):
        run_script(path)
    assert_same_weights(run_script(path), run_script(None))
