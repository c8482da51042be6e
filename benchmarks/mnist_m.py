"""Lesson 6's recipes, scored on the generated MNIST-M and on the original.

python benchmarks/mnist_m.py MNIST_M_DIRECTORY SEED
"""

import sys
from collections.abc import Sequence

from adaptation_recipe import make_domains, train_on_source, train_with_adaptation
from torch import nn

from tutlib.adapt import dann_loss, self_training_loss
from tutlib.data import ImageSet, load, make_mnist_m, read_mnist_m, standardize
from tutlib.data.catalogue import load_photos
from tutlib.inference import evaluate
from tutlib.train import Loss

ADAPTATION_LOSSES: dict[str, Loss] = {"DANN": dann_loss, "DANN + self-training": self_training_loss}


def print_accuracies(name: str, model: nn.Module, test_splits: Sequence[ImageSet]) -> None:
    results = []
    for test in test_splits:
        accuracy = evaluate(model, test.images, test.labels, standardize)
        results.append(f"{test.name} {accuracy}")
    print(f"{name}: {', '.join(results)}", flush=True)


def main(directory: str, seed: int) -> None:
    digits, test_digits = load("mnist")
    photos = load_photos("bsds500")
    source, target = make_domains(digits, photos, seed)
    original_test = read_mnist_m(directory, "test")
    # The original's image i is made from MNIST's image i, so both splits have the same handwriting.
    generated_test = make_mnist_m(test_digits[: len(original_test)], photos, seed + 1)
    test_splits = [generated_test, original_test]

    print_accuracies("source only", train_on_source(source, seed), test_splits)
    for name, loss in ADAPTATION_LOSSES.items():
        model = train_with_adaptation(source, target.images, loss, seed)
        print_accuracies(name, model, test_splits)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
