"""With ordinary PyTorch loaders, optimizers and models, `fit` ends at the weights of a hand-written loop."""

import copy
import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import Compose, RandomHorizontalFlip, ToTensor
from torchvision.utils import save_image
from training_helpers import (
    assert_same_weights,
    compute_cross_entropy,
    make_data,
    make_loader,
    make_network,
    make_text_loader,
    make_transformer,
    train_by_hand,
)

from tutlib import TutlibError
from tutlib.data import Batches
from tutlib.schedules import warmup_cosine
from tutlib.train import classification_loss, fit

make_sgd = partial(torch.optim.SGD, lr=0.05, momentum=0.9)


def assert_fit_equals_loop(
    model, loader, compute_loss=compute_cross_entropy, loss=classification_loss, make_optimizer=make_sgd
):
    """Compare two calls of `fit` with two epochs by hand, and return the last history."""
    initial_model = copy.deepcopy(model)
    expected = copy.deepcopy(model)
    generator = getattr(loader, "generator", None) or torch.default_generator
    torch.manual_seed(1)
    generator.manual_seed(2)
    train_by_hand(expected, loader, make_optimizer(expected.parameters()), 2, compute_loss)
    torch.manual_seed(1)
    generator.manual_seed(2)
    optimizer = make_optimizer(model.parameters())
    for _ in range(2):
        history = fit(model, loader, loss, epochs=1, optimizer=optimizer, schedule="constant")
    assert_same_weights(model, expected)
    assert not all(map(torch.equal, model.parameters(), initial_model.parameters()))
    return history


@pytest.mark.parametrize("worker_count", [0, 1])
def test_image_folder_with_a_last_batch_of_one(tmp_path, worker_count):
    for index in range(9):
        class_directory = tmp_path / str(index % 2)
        class_directory.mkdir(exist_ok=True)
        save_image(torch.rand(3, 6, 6), class_directory / f"{index}.png")
    dataset = ImageFolder(tmp_path, Compose([RandomHorizontalFlip(), ToTensor()]))
    loader = DataLoader(dataset, batch_size=4, shuffle=True, num_workers=worker_count)
    model = nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Dropout(), nn.Linear(32, 2))
    assert assert_fit_equals_loop(model, loader).steps["samples"] == [4, 4, 1]


def test_loader_generator_and_list_of_batches():
    loader = make_loader(*make_data(), shuffle=True, generator=torch.Generator())
    assert_fit_equals_loop(make_network(), loader)
    assert_fit_equals_loop(make_network(), list(loader))


@pytest.mark.parametrize(
    "class_name, labels, label_count",
    [
        ("BertForSequenceClassification", torch.arange(10) % 3, 3),
        ("BertForSequenceClassification", torch.linspace(0, 1, 10), 1),
        ("LlamaForCausalLM", None, 2),
    ],
)
def test_hugging_face_text_model(class_name, labels, label_count):
    model = make_transformer(class_name, num_labels=label_count)
    loader = make_text_loader(labels, shuffle=True)
    history = assert_fit_equals_loop(model, loader, lambda model, batch: model(**batch).loss)
    assert history.steps["samples"] == [4, 4, 2]
    history = fit(model, loader, steps=1, val=loader)
    assert ("val_balanced_accuracy" in history.epochs) == (label_count == 3)


def test_hugging_face_image_model_with_tuples():
    model = make_transformer("ViTForImageClassification", image_size=8, patch_size=4)
    loader = make_loader(torch.randn(12, 3, 8, 8), torch.arange(12) % 2, shuffle=True)
    assert_fit_equals_loop(
        model, loader, lambda model, batch: F.cross_entropy(model(batch[0]).logits, batch[1])
    )


@pytest.mark.parametrize("key", ["image", "pixel_values", "x", "spectrum"])
def test_plain_model_with_dictionaries(key):
    samples = [{"name": "a", "label": label, key: row} for row, label in zip(*make_data())]
    model = make_network()
    model.register_forward_hook(lambda module, inputs, logits: {"logits": logits})
    loader = DataLoader(samples, batch_size=8, shuffle=True)
    assert_fit_equals_loop(
        model, loader, lambda model, batch: F.cross_entropy(model(batch[key])["logits"], batch["label"])
    )


def test_regression():
    def compute_loss(model, batch, progress=None):
        return F.mse_loss(model(batch[0]), batch[1])

    loader = make_loader(torch.randn(20, 4), torch.randn(20, 1), shuffle=True)
    assert_fit_equals_loop(nn.Linear(4, 1), loader, compute_loss, compute_loss)


def test_sparse_optimizer():
    loader = make_loader(torch.arange(12), torch.arange(12) % 2)
    assert_fit_equals_loop(nn.Embedding(12, 2, sparse=True), loader, make_optimizer=torch.optim.SparseAdam)


def test_lbfgs_gets_a_closure():
    batch = make_data()
    model = make_network()
    expected = copy.deepcopy(model)
    optimizer = torch.optim.LBFGS(expected.parameters(), lr=0.1, max_iter=3)

    def evaluate_loss():
        optimizer.zero_grad()
        loss = compute_cross_entropy(expected, batch)
        loss.backward()
        return loss

    torch.manual_seed(1)
    expected_losses = [optimizer.step(evaluate_loss).item() for _ in range(2)]
    torch.manual_seed(1)
    optimizer = torch.optim.LBFGS(model.parameters(), lr=0.1, max_iter=3)
    history = fit(model, [batch], epochs=2, optimizer=optimizer, schedule="constant")
    assert_same_weights(model, expected)
    assert history.steps["loss"] == expected_losses


def test_schedule_scales_and_restores_the_optimizer_groups():
    model = nn.Linear(4, 2)
    optimizer = torch.optim.SGD([{"params": model.weight}, {"params": model.bias, "lr": 0.01}], lr=0.1)
    expected_groups = optimizer.state_dict()["param_groups"]
    learning_rates = []
    optimizer.register_step_pre_hook(
        lambda *arguments: learning_rates.append(optimizer.param_groups[1]["lr"])
    )
    fit(model, make_loader(*make_data()), epochs=2, optimizer=optimizer)
    assert learning_rates == [0.01 * warmup_cosine(step, 10) for step in range(10)]
    assert optimizer.state_dict()["param_groups"] == expected_groups
    with pytest.raises(ZeroDivisionError):
        fit(model, [make_data()], lambda model, batch, progress: 1 / 0, steps=50, optimizer=optimizer)
    assert optimizer.state_dict()["param_groups"] == expected_groups


def test_fit_rejects_conflicting_or_foreign_optimizer():
    model = make_network()
    stale_optimizer = make_sgd(model.parameters())
    model[3] = nn.Linear(8, 2)
    for options, message in [
        ({"lr": 0.001}, "lr conflicts"),
        ({"weight_decay": 0}, "weight_decay conflicts"),
        ({"groups": []}, "groups conflicts"),
        ({"optimizer": torch.optim.SGD}, "must be an instance"),
        ({"optimizer": make_sgd(make_network().parameters())}, "no parameter of the model"),
        ({"optimizer": stale_optimizer}, "3.weight"),
    ]:
        with pytest.raises(TutlibError, match=message):
            fit(model, [make_data()], steps=1, **{"optimizer": make_sgd(model.parameters())} | options)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(*make_data(12))


def test_loader_without_a_length_needs_steps():
    loader = DataLoader(Stream(), batch_size=8)
    history = fit(make_network(), loader, steps=5, val=loader)
    assert history.steps["samples"] == [8, 4, 8, 4, 8]
    assert len(history.epochs["val_accuracy"]) == 3
    assert fit(make_network(), itertools.cycle(loader), steps=5).steps_done == 5
    with pytest.raises(TutlibError, match="Pass steps="):
        fit(make_network(), loader, epochs=1)
    with pytest.raises(TutlibError, match="nothing after 2 of 5 steps"):
        fit(make_network(), iter(loader), steps=5)


@pytest.mark.parametrize("batches", [TensorDataset(*make_data()), Stream(), make_data(), torch.ones(3, 4)])
def test_fit_rejects_unbatched_data(batches):
    with pytest.raises(TutlibError, match="must be a DataLoader"):
        fit(make_network(), batches, steps=1)


def test_distributed_sampler_gets_each_epoch():
    sampler = DistributedSampler(range(40), num_replicas=2, rank=0)
    loader = make_loader(*make_data(), batch_size=20, sampler=sampler)
    epochs = []
    model = make_network()
    model.register_forward_hook(lambda *arguments: epochs.append(sampler.epoch))
    for _ in range(2):
        fit(model, loader, epochs=2)
    assert epochs == [0, 1, 2, 3]


def test_language_model_reports_no_accuracy_if_length_equals_vocabulary_size():
    tokens = torch.randint(20, (2, 20))
    batches = [{"input_ids": tokens, "labels": tokens}]
    history = fit(make_transformer("LlamaForCausalLM"), batches, steps=1, val=batches)
    assert set(history.epochs) == {"loss", "rate_factor", "val_loss"}


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this release of torch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript_model():
    data = make_data()
    expected = nn.Linear(4, 2)
    actual = torch.jit.script(copy.deepcopy(expected))
    for model in (actual, expected):
        fit(model, Batches(*data), epochs=2, val=data)
    torch.testing.assert_close(actual.weight, expected.weight)
