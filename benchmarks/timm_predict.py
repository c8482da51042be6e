"""The usual prediction script, which `benchmarks/commands.py` compares `tutlib predict` with.

python benchmarks/timm_predict.py TIMM_NAME WEIGHTS_FILE IMAGE_DIRECTORY WORKER_COUNT
"""

import sys

import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

BATCH_SIZE = 32


def main(name: str, weights_path: str, image_directory: str, worker_count: str) -> None:
    model = timm.create_model(name, checkpoint_path=weights_path).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    dataset = ImageFolder(image_directory, transform)
    with torch.inference_mode():
        for images, _ in DataLoader(dataset, BATCH_SIZE, num_workers=int(worker_count)):
            confidences, labels = model(images).softmax(1).max(1)
            for label, confidence in zip(labels.tolist(), confidences.tolist()):
                print(label, confidence)


if __name__ == "__main__":
    main(*sys.argv[1:])
