"""Training time to the DANN paper's 76.66% on MNIST-M, against a two-convolution network in a DataLoader loop.

    python benchmarks/dann.py [BASELINE_TIMEOUT_SECONDS]

Both are scored on 3,000 test images, which is not timed. The baseline stops at the first evaluation that
reaches the paper's accuracy.
"""

import itertools
import sys
import time

import torch
import torch.nn.functional as F
from adaptation_recipe import make_domains, make_test_split, train_with_adaptation
from torch import Tensor, nn
from torch.utils.data import DataLoader

from tutlib.adapt import DomainAdversarial, dann_loss, ramp, reverse_gradient
from tutlib.course.tools.gpu.throughput import PillowDataset
from tutlib.data import ImageSet, Preprocess, load, standardize
from tutlib.data.catalogue import load_photos
from tutlib.inference import evaluate

PAPER_ACCURACY = 0.7666
TEST_IMAGE_COUNT = 3000
STEP_COUNTS = (150, 300, 600, 1200, 2400)
EVALUATION_INTERVAL = 100  # The baseline's steps between evaluations.
SOURCE_PREPROCESS = Preprocess(28, (0.1307,) * 3, (0.3081,) * 3)
TARGET_PREPROCESS = Preprocess(28, (0.5,) * 3, (0.5,) * 3)


def time_tutlib(source: ImageSet, target: ImageSet, test: ImageSet, seed: int) -> str:
    """Train for each of `STEP_COUNTS`, with a complete schedule, until a run reaches `PAPER_ACCURACY`."""
    for steps in STEP_COUNTS:
        start_time = time.perf_counter()
        model = train_with_adaptation(source, target.images, dann_loss, seed, steps)
        seconds = time.perf_counter() - start_time
        accuracy = evaluate(model, test.images, test.labels, standardize)
        if accuracy >= PAPER_ACCURACY:
            break
    return f"{accuracy} after {steps} steps, {seconds:.1f} s"


def build_dense_block(in_features: int) -> list[nn.Module]:
    return [nn.Linear(in_features, 100), nn.BatchNorm1d(100), nn.ReLU()]


def build_baseline_model() -> DomainAdversarial:
    first_block = [nn.Conv2d(3, 64, 5), nn.BatchNorm2d(64), nn.MaxPool2d(2), nn.ReLU()]
    second_block = [nn.Conv2d(64, 50, 5), nn.BatchNorm2d(50), nn.Dropout2d(), nn.MaxPool2d(2), nn.ReLU()]
    model = DomainAdversarial(nn.Sequential(*first_block, *second_block, nn.Flatten()), 800)
    model.label_head = nn.Sequential(
        *build_dense_block(800), nn.Dropout(), *build_dense_block(100), nn.Linear(100, 10)
    )
    model.domain_head = nn.Sequential(*build_dense_block(800), nn.Linear(100, 1))
    return model


def build_loader(dataset: ImageSet, prepare: Preprocess) -> DataLoader:
    return DataLoader(
        PillowDataset(dataset.images, dataset.labels, prepare), 64, shuffle=True, drop_last=True
    )


def compute_baseline_loss(
    model: DomainAdversarial, source_images: Tensor, labels: Tensor, target_images: Tensor, strength: float
) -> Tensor:
    source_features = model.features(source_images)
    target_features = model.features(target_images)
    source_domain_logits = model.domain_head(reverse_gradient(source_features, strength))
    target_domain_logits = model.domain_head(reverse_gradient(target_features, strength))
    label_loss = F.cross_entropy(model.label_head(source_features), labels)
    return label_loss + F.softplus(source_domain_logits).mean() + F.softplus(-target_domain_logits).mean()


def time_baseline(source: ImageSet, target: ImageSet, test: ImageSet, seed: int, timeout: float) -> str:
    """Train with Adam at a learning rate of 0.001. The reversal strength ramps up over `timeout` seconds."""
    torch.manual_seed(seed)
    model = build_baseline_model()
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    source_loader = build_loader(source, SOURCE_PREPROCESS)
    target_loader = build_loader(target, TARGET_PREPROCESS)
    epochs = (zip(source_loader, target_loader) for _ in itertools.count())
    batches = itertools.chain.from_iterable(epochs)

    seconds = 0.0
    best_accuracy = 0.0
    while seconds < timeout and best_accuracy < PAPER_ACCURACY:
        start_time = time.perf_counter()
        strength = ramp(seconds / timeout)
        for (source_images, labels), (target_images, _) in itertools.islice(batches, EVALUATION_INTERVAL):
            loss = compute_baseline_loss(model, source_images, labels, target_images, strength)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        seconds += time.perf_counter() - start_time
        accuracy = evaluate(model, test.images, test.labels, TARGET_PREPROCESS)
        best_accuracy = max(best_accuracy, accuracy)
    return f"{best_accuracy} at best, {seconds:.0f} s"


def main(timeout: float) -> None:
    digits, test_digits = load("mnist")
    photos = load_photos("bsds500")
    for seed in range(3):
        source, target = make_domains(digits, photos, seed)
        test = make_test_split(test_digits, photos, seed)[:TEST_IMAGE_COUNT]
        print(f"tutlib, seed {seed}: {time_tutlib(source, target, test, seed)}", flush=True)
        print(f"baseline, seed {seed}: {time_baseline(source, target, test, seed, timeout)}", flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 150)
