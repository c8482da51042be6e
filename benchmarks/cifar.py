"""Accuracy and training time on CIFAR-10, against fastai and a plain loop, on one backbone at one size.

    python benchmarks/cifar.py BACKBONE PIXELS LABELS [--seed N] [--plain LR…] [--fastai LR…]

Needs `pip install fastai`. Scoring, on 2,000 test images, is not timed.
"""

import argparse
import functools
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

from tutlib.course.tools.gpu.throughput import PillowDataset
from tutlib.data import Batches, ImageSet, Preprocess, load
from tutlib.features import cache_activations, extract_features, fit_probe
from tutlib.freezing import freeze, unfreeze
from tutlib.inference import evaluate
from tutlib.models import cut, load_backbone, set_head
from tutlib.models.weights import get_timm_name
from tutlib.train import classification_loss, fit

CUT_STAGES = {"efficientnet_b0": "blocks.4", "resnet18": "layer3"}
Recipe = Callable[[str, nn.Module, Preprocess, ImageSet], nn.Module]


def train_head(backbone: str, model: nn.Module, prepare: Preprocess, train: ImageSet) -> nn.Module:
    features = extract_features(model, train.images, prepare)
    set_head(model, fit_probe(features, train.labels))
    return model


def train_as_lesson_4(backbone: str, model: nn.Module, prepare: Preprocess, train: ImageSet) -> nn.Module:
    """Cache the frozen layers' activations, fit the head, then fine-tune the other layers for 1 epoch."""
    frozen_layers, trainable_layers = cut(freeze(model), CUT_STAGES[backbone])
    activations = cache_activations(frozen_layers, train.images, prepare)
    features = extract_features(trainable_layers, activations[:3000])
    set_head(trainable_layers, fit_probe(features, train.labels[:3000], penalty=100))
    smoothed_loss = functools.partial(classification_loss, smoothing=0.1)
    unfreeze(trainable_layers, statistics=False)
    fit(trainable_layers, Batches(activations, train.labels), smoothed_loss, epochs=1, lr=5e-4)
    return nn.Sequential(frozen_layers, trainable_layers)


def train_with_plain_loop(
    lr: float, backbone: str, model: nn.Module, prepare: Preprocess, train: ImageSet
) -> nn.Module:
    """Train every layer for 2 epochs with AdamW and a one-cycle schedule."""
    model.to(memory_format=torch.contiguous_format).train()
    loader = DataLoader(PillowDataset(train.images, train.labels, prepare), 32, shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, total_steps=2 * len(loader))
    for _ in range(2):
        for images, labels in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()
    return model


def train_with_fastai(
    lr: float, backbone: str, model: nn.Module, prepare: Preprocess, train: ImageSet
) -> nn.Module:
    """Call `fine_tune(1)`: 1 epoch for the head, then 1 for every layer."""
    from fastai.vision.all import CrossEntropyLossFlat, DataLoaders, vision_learner

    train_dataset = PillowDataset(train.images, train.labels, prepare)
    validation_dataset = PillowDataset(train.images[:2], train.labels[:2], prepare)
    loaders = DataLoaders.from_dsets(train_dataset, validation_dataset, bs=32, num_workers=0)
    learner = vision_learner(
        loaders, get_timm_name(backbone), n_out=10, normalize=False, loss_func=CrossEntropyLossFlat()
    )
    with learner.no_bar(), learner.no_logging():
        learner.fine_tune(1, lr)
    return learner.model


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("backbone", choices=CUT_STAGES)
    parser.add_argument("pixels", type=int)
    parser.add_argument("labels", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plain", type=float, nargs="*", default=[3e-4, 1e-3, 3e-3])
    parser.add_argument("--fastai", type=float, nargs="*", default=[2e-2, 6e-2, 2e-1])
    options = parser.parse_args()
    if options.fastai:
        import fastai.vision.all as _  # noqa: F401  Imports are not timed.

    train, test = load("cifar10")
    train = train.sample(options.labels, options.seed)
    test = test.sample(2000, 0)
    recipes: dict[str, Recipe] = {"tutlib, head only": train_head, "tutlib, lesson 4": train_as_lesson_4}
    for lr in options.plain:
        recipes[f"plain loop, lr {lr}"] = functools.partial(train_with_plain_loop, lr)
    for lr in options.fastai:
        recipes[f"fastai, lr {lr}"] = functools.partial(train_with_fastai, lr)
    for name, recipe in recipes.items():
        torch.manual_seed(options.seed)
        model, prepare = load_backbone(options.backbone, 10, options.pixels, seed=options.seed)
        start_time = time.perf_counter()
        model = recipe(options.backbone, model, prepare, train)
        seconds = time.perf_counter() - start_time
        accuracy = evaluate(model, test.images, test.labels, prepare)
        print(f"{name:<24} {accuracy} {seconds:6.1f} s", flush=True)


if __name__ == "__main__":
    main()
