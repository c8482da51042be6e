"""Outlier flags and calibration of `predict` on new images, after `finetune` with its defaults.

python benchmarks/outliers.py ANIMAL_DIRECTORY... OTHER_DIRECTORY

Each ANIMAL_DIRECTORY holds one class. OTHER_DIRECTORY holds images of none of them, such as food.
"""

import argparse
import random
import shutil
import tempfile
from pathlib import Path

import torch

from tutlib.classifier import Classifier, Prediction, load_classifier
from tutlib.data.listing import list_image_files
from tutlib.finetune import finetune
from tutlib.metrics import Accuracy, calibration_error


def shuffle_files(directory: Path, seed: int) -> list[Path]:
    paths = list(list_image_files(directory))
    random.Random(seed).shuffle(paths)
    return paths


def train_classifier(paths_by_class: dict[str, list[Path]], seed: int) -> Classifier:
    with tempfile.TemporaryDirectory() as directory:
        for name, paths in paths_by_class.items():
            class_directory = Path(directory, "data", name)
            class_directory.mkdir(parents=True)
            for index, path in enumerate(paths):
                shutil.copy(path, class_directory / f"{index}{path.suffix}")
        finetune(Path(directory, "data"), Path(directory, "model"), seed=seed, log=lambda line: None)
        return load_classifier(Path(directory, "model"))


def compute_outlier_rate(predictions: list[Prediction]) -> Accuracy:
    outliers = [prediction for prediction in predictions if prediction.outlier]
    return Accuracy(len(outliers) / len(predictions), len(predictions))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("animal_directories", type=Path, nargs="+")
    parser.add_argument("other_directory", type=Path)
    parser.add_argument("--train-count", type=int, default=50, help="Training images per class.")
    parser.add_argument("--test-count", type=int, default=100, help="The most new images per directory.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    train_paths = {}
    test_paths = {}
    for directory in arguments.animal_directories:
        paths = shuffle_files(directory, arguments.seed)
        train_paths[directory.name] = paths[: arguments.train_count]
        test_paths[directory.name] = paths[arguments.train_count :][: arguments.test_count]
    classifier = train_classifier(train_paths, arguments.seed)

    animal_predictions = []
    correct_flags = []
    for name, paths in test_paths.items():
        predictions, _ = classifier.predict(paths)
        animal_predictions += predictions
        correct_flags += [prediction.label == name for prediction in predictions]
    other_paths = shuffle_files(arguments.other_directory, arguments.seed)[: arguments.test_count]
    other_predictions, _ = classifier.predict(other_paths)

    confidences = torch.tensor([prediction.confidence for prediction in animal_predictions])
    is_correct = torch.tensor(correct_flags)
    # The only column is the predicted class, so the label is 0 for a correct prediction and 1 for an error.
    error = calibration_error(confidences[:, None], (~is_correct).long())
    print(f"outliers among {len(animal_predictions)} new animals: {compute_outlier_rate(animal_predictions)}")
    print(f"outliers among {len(other_predictions)} other images: {compute_outlier_rate(other_predictions)}")
    print(f"accuracy {is_correct.float().mean():.1%}, mean confidence {confidences.mean():.1%}")
    print(f"expected calibration error {error:.3f}")


if __name__ == "__main__":
    main()
