"""Recall on new images after `finetune` with its defaults, on one common and one rare class.

python benchmarks/imbalance.py COMMON_DIRECTORY COMMON_COUNT RARE_DIRECTORY RARE_COUNT
"""

import argparse
import random
import shutil
import statistics
import tempfile
from pathlib import Path

from tutlib.classifier import load_classifier
from tutlib.finetune import finetune


def measure_recalls(counts: dict[Path, int], seed: int) -> list[float]:
    """Train on a random draw of each directory's images, and score on the remaining ones."""
    generator = random.Random(seed)
    with tempfile.TemporaryDirectory() as directory:
        new_paths = {}
        for source, count in counts.items():
            paths = sorted(source.iterdir())
            generator.shuffle(paths)
            class_directory = Path(directory, "data", source.name)
            class_directory.mkdir(parents=True)
            for path in paths[:count]:
                shutil.copy(path, class_directory)
            new_paths[source.name] = paths[count:]
        finetune(Path(directory, "data"), Path(directory, "model"), seed=seed, log=lambda line: None)
        classifier = load_classifier(Path(directory, "model"))
    recalls = []
    for name, paths in new_paths.items():
        predictions, _ = classifier.predict(paths)
        recalls.append(statistics.fmean(prediction.label == name for prediction in predictions))
    return recalls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for role in ("common", "rare"):
        parser.add_argument(f"{role}_directory", type=Path)
        parser.add_argument(f"{role}_count", type=int)
    arguments = parser.parse_args()
    counts = {
        arguments.common_directory: arguments.common_count,
        arguments.rare_directory: arguments.rare_count,
    }
    for seed in range(3):
        common_recall, rare_recall = measure_recalls(counts, seed)
        print(f"seed {seed}: recall {common_recall:.2f} (common), {rare_recall:.2f} (rare)", flush=True)


if __name__ == "__main__":
    main()
