"""The library and the commands on a GPU, compared with the CPU. Each check raises `TutlibError` if it fails."""

import copy
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.transforms.functional import to_pil_image

from tutlib._utils.devices import enable_autocast, get_device
from tutlib._utils.errors import TutlibError
from tutlib.classifier import load_classifier
from tutlib.course.tools.gpu.throughput import CASES, measure_throughput
from tutlib.data import Batches, Preprocess, load
from tutlib.finetune import finetune
from tutlib.finetune.evaluate_pipeline import evaluate_classifier
from tutlib.finetune.export import export_classifier
from tutlib.inference import evaluate
from tutlib.models import small_cnn
from tutlib.train import classification_loss, fit

MIN_GRADIENT_SIMILARITY = 0.98
MIN_ACCURACY = 0.8
MIN_AGREEMENT = 0.95  # Half precision changes the prediction for an image near a decision boundary.
FASHION_CLASSES = {"shirt": 0, "trousers": 1, "bag": 8}
IMAGES_PER_CLASS = 30

Figures = dict[str, float]


def _check_minimum(name: str, value: float, minimum: float) -> Figures:
    if not value >= minimum:  # Also true for NaN.
        raise TutlibError(f"{name} must be >= {minimum}, got {value:.3f}.")
    return {name: float(value)}


def _compute_gradient(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    device = get_device(model)
    with enable_autocast(device):
        loss = classification_loss(model.train(), (inputs.to(device), labels.to(device)), 0)["loss"]
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    return torch.cat([gradient.flatten() for gradient in gradients]).cpu()


def check_training(device: torch.device) -> Figures:
    """A small CNN with BatchNorm has the CPU's gradient, and learns the sample digits."""
    train, test = load("mnist_sample")
    prepare = Preprocess(28)
    model = small_cnn(device=device)
    batch = prepare(train.images[:64]), train.labels[:64]
    expected = _compute_gradient(copy.deepcopy(model).cpu(), *batch)
    similarity = torch.cosine_similarity(_compute_gradient(model, *batch), expected, dim=0).item()
    figures = _check_minimum("gradient_similarity", similarity, MIN_GRADIENT_SIMILARITY)
    fit(model, Batches(train.images, train.labels, prepare=prepare), steps=150, lr=0.01)
    return figures | _check_minimum(
        "accuracy", evaluate(model, test.images, test.labels, prepare), MIN_ACCURACY
    )


def _write_images(directory: Path) -> None:
    clothes, _ = load("fashion_sample")
    for name, label in FASHION_CLASSES.items():
        (directory / name).mkdir(parents=True)
        for index, image in enumerate(clothes.images[clothes.labels == label][:IMAGES_PER_CLASS]):
            to_pil_image(image).save(directory / name / f"{index}.png")


def check_commands(device: torch.device) -> Figures:
    """A model from `finetune` scores well, predicts the same on the CPU, and can be exported."""
    with tempfile.TemporaryDirectory() as directory:
        image_directory = Path(directory, "images")
        model_directory = Path(directory, "model")
        _write_images(image_directory)
        options: dict[str, Any] = {"device": str(device), "log": lambda _: None}
        finetune(image_directory, model_directory, size=64, epochs=1, **options)
        metrics = evaluate_classifier(model_directory, image_directory, Path(directory, "scores"), **options)
        actual, _ = load_classifier(model_directory, str(device)).predict(image_directory)
        expected, _ = load_classifier(model_directory, "cpu").predict(image_directory)
        export_classifier(model_directory, Path(directory, "model.onnx"))
    agreement = sum(first.label == second.label for first, second in zip(actual, expected)) / len(expected)
    figures = _check_minimum("accuracy", metrics["accuracy"], MIN_ACCURACY)
    return figures | _check_minimum("agreement_with_cpu", agreement, MIN_AGREEMENT)


def compare_throughput(backbone: str, pixels: int, batch_size: int, device: torch.device) -> Figures:
    """Training images per second with `fit`, and its ratio to a plain loop's."""
    plain_rate = measure_throughput("plain loop", backbone, pixels, batch_size, device)
    rate = measure_throughput("fit", backbone, pixels, batch_size, device)
    return {"images_per_second": rate, "speedup_over_plain_loop": rate / plain_rate}


def run_checks(device: torch.device, measures_throughput: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name of each check, and its figures with "seconds", and with "error" if it failed."""
    checks: dict[str, Callable[[torch.device], Figures]] = {
        "training": check_training,
        "finetune, evaluate, predict, export": check_commands,
    }
    if measures_throughput:
        for backbone, pixels, batch_size in CASES:
            checks[f"{backbone} at {pixels} px"] = partial(compare_throughput, backbone, pixels, batch_size)
    for name, check in checks.items():
        torch.manual_seed(0)
        start_time = time.perf_counter()
        result: dict[str, Any]
        try:
            result = check(device)
        except Exception as error:  # A device can fail in any way, and the other checks still run.
            result = {"error": f"{type(error).__name__}: {error}"}
        yield name, result | {"seconds": time.perf_counter() - start_time}
