"""CIFAR-10 accuracy against training time on a GPU: `python benchmarks/gpu_cifar.py [--pixels N] [--epochs N]`.

It fine-tunes DINOv2-S as in lesson 4: the head first, then all layers. Timing starts with the model on the
GPU and the images in main memory, and ends after the last step. Seed 0 includes CUDA's warmup.
"""

import argparse
import functools
import time

from tutlib._utils.devices import select_device
from tutlib.data import Batches, ImageSet, flip_and_shift, load
from tutlib.features import extract_features, fit_probe
from tutlib.freezing import discriminative_groups
from tutlib.inference import evaluate
from tutlib.models import load_backbone, set_head
from tutlib.train import classification_loss, fit


def train_and_evaluate(
    train: ImageSet, test: ImageSet, pixels: int, epochs: int, batch_size: int, seed: int
) -> str:
    model, prepare = load_backbone("dinov2_small", 10, pixels, device=select_device())
    start_time = time.perf_counter()
    probe_set = train.sample(3000, seed)
    features = extract_features(model, probe_set.images, prepare)
    set_head(model, fit_probe(features, probe_set.labels))
    batches = Batches(
        train.images, train.labels, batch_size=batch_size, prepare=prepare, augment=flip_and_shift, seed=seed
    )
    smoothed_loss = functools.partial(classification_loss, smoothing=0.1)
    fit(model, batches, smoothed_loss, epochs=epochs, groups=discriminative_groups(model, 5e-5, 0.9))
    seconds = time.perf_counter() - start_time
    return f"{evaluate(model, test.images, test.labels, prepare)} in {seconds:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--pixels", type=int, default=84)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    train, test = load("cifar10")
    for seed in range(options.seeds):
        result = train_and_evaluate(train, test, options.pixels, options.epochs, options.batch_size, seed)
        print(f"seed {seed}: {result}", flush=True)


if __name__ == "__main__":
    main()
