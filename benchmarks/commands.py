"""Time the commands for one's own images as whole processes. The figures are in docs/measurements.md.

python benchmarks/commands.py WORK_DIRECTORY --count 600 finetune predict evaluate export onnx compress
python benchmarks/commands.py WORK_DIRECTORY --size 4000 3000 predict timm

The photos are enlarged from three classes of Imagenette, and half of them are the test split. WORK_DIRECTORY
keeps the photos and each backbone's model, so a run with `finetune` comes first. The step `onnx` predicts with
the file from `export`, and `timm` runs benchmarks/timm_predict.py.
"""

import argparse
from pathlib import Path

import numpy as np
from calls import time_command, time_python_process
from PIL import Image

from tutlib.data import load
from tutlib.models.backbones import get_pretrained_config
from tutlib.models.weights import fetch_weights, get_timm_name

STEPS = ("finetune", "predict", "evaluate", "export", "compress", "timm", "onnx")
CLASS_COUNT = 3
NOISE_LEVEL = 8  # Without a sensor's noise, an enlarged photo would decode much faster than a real one.


def write_photos(directory: Path, count: int, size: tuple[int, int]) -> None:
    width, height = size
    noise = np.random.default_rng(0).integers(-NOISE_LEVEL, NOISE_LEVEL + 1, (height, width, 1), np.int16)
    for split, photos in zip(("train", "test"), load("imagenette")):
        photos = photos.only(range(CLASS_COUNT)).sample(count // 2)
        for index, (image, label) in enumerate(zip(photos.images, photos.labels)):
            enlarged = Image.fromarray(image.permute(1, 2, 0).numpy()).resize(size)
            pixels = (np.asarray(enlarged) + noise).clip(0, 255).astype(np.uint8)
            class_directory = directory / split / photos.classes[label]
            class_directory.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(class_directory / f"{index}.jpg", quality=90)


def time_timm_loop(backbone: str, photo_directory: Path, worker_counts: list[int]) -> None:
    if backbone == "auto":
        backbone = "efficientnet_b0"  # The default model's backbone on these photos.
    weights_path = fetch_weights(get_pretrained_config(backbone).hf_hub_id)
    script_path = Path(__file__).with_name("timm_predict.py")
    arguments = [script_path, get_timm_name(backbone), weights_path, photo_directory]
    for worker_count in worker_counts:
        time_python_process(f"timm loop, {worker_count} workers", *arguments, worker_count)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("steps", nargs="+", choices=STEPS)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--size", type=int, nargs=2, default=(512, 384))
    parser.add_argument("--backbone", default="auto")
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 2], help="of the timm loop")
    options = parser.parse_args()

    width, height = options.size
    photos = options.work_directory / f"{options.count}-photos-{width}x{height}"
    model = options.work_directory / options.backbone
    print(f"{photos.name}, backbone {options.backbone}", flush=True)
    if not photos.exists():
        write_photos(photos, options.count, (width, height))

    if "finetune" in options.steps:
        time_command(
            "finetune", "finetune", photos, "--backbone", options.backbone, "--out", model, "--overwrite"
        )
    if "predict" in options.steps:
        time_command("predict", "predict", model, photos)
    if "timm" in options.steps:
        time_timm_loop(options.backbone, photos, options.workers)
    if "evaluate" in options.steps:
        time_command("evaluate", "evaluate", model, photos, "--out", f"{model}-scores", "--overwrite")
    if "export" in options.steps:
        time_command("export", "export", model, "--out", f"{model}.onnx", "--overwrite")
    if "onnx" in options.steps:
        time_command("predict, exported file", "predict", f"{model}.onnx", photos)
        time_command(
            "predict, exported file, 1 photo", "predict", f"{model}.onnx", min(photos.rglob("*.jpg"))
        )
    if "compress" in options.steps:
        time_command("compress", "compress", model, photos, "--out", f"{model}-small", "--overwrite")


if __name__ == "__main__":
    main()
