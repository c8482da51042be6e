"""Training images per second: `fit` against a plain float32 `DataLoader` loop with two workers.

Every variant trains all layers with AdamW, on the same images at the same size and batch size. The warmup steps
and the loader's startup are not timed.
"""

import itertools
import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.transforms.functional import InterpolationMode, to_pil_image

from tutlib._utils.devices import get_device
from tutlib.data import Batches, Preprocess
from tutlib.models import load_backbone
from tutlib.train import fit

# Backbone, pixels, batch size.
CASES = [
    ("resnet18", 32, 64),
    ("resnet18", 224, 128),
    ("efficientnet_b0", 96, 64),
    ("dinov2_small", 112, 128),
]
WARMUP_STEPS = 5
TIMED_STEPS = 50
LR = 1e-4


class PillowDataset(Dataset):
    """Transforms one Pillow image at a time, with the same resizing and normalization as `prepare`."""

    def __init__(self, images: Tensor, labels: Tensor, prepare: Preprocess) -> None:
        self.images = images
        self.labels = labels
        self.transform = transforms.Compose(
            [
                transforms.Resize(prepare.size, InterpolationMode(prepare.interpolation)),
                transforms.ToTensor(),
                transforms.Normalize(prepare.mean, prepare.std),
            ]
        )

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.transform(to_pil_image(self.images[index])), self.labels[index]


def _time_plain_loop(model: nn.Module, dataset: PillowDataset, batch_size: int) -> float:
    device = get_device(model)
    model.to(memory_format=torch.contiguous_format).train()
    batches = iter(DataLoader(dataset, batch_size, shuffle=True, num_workers=2, pin_memory=True))
    optimizer = torch.optim.AdamW(model.parameters(), LR)
    for steps in (WARMUP_STEPS, TIMED_STEPS):
        start_time = time.perf_counter()
        for images, labels in itertools.islice(batches, steps):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(images.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
        loss.item()  # Waits for the GPU.
    return time.perf_counter() - start_time


def measure_throughput(
    variant: str, backbone: str, pixels: int, batch_size: int, device: torch.device
) -> float:
    """Return the images per second of the `variant` "plain loop", "fit" or "compiled", on random 32×32 images."""
    model, prepare = load_backbone(backbone, 10, pixels, pretrained=False, device=device)
    image_count = (WARMUP_STEPS + TIMED_STEPS) * batch_size
    images = torch.randint(256, (image_count, 3, 32, 32), dtype=torch.uint8)
    labels = torch.randint(10, (image_count,))
    if variant == "plain loop":
        seconds = _time_plain_loop(model, PillowDataset(images, labels, prepare), batch_size)
    else:
        if variant == "compiled":
            model.compile(mode="reduce-overhead")  # Fused kernels, replayed as CUDA graphs.
        batches = Batches(images, labels, batch_size=batch_size, prepare=prepare)
        fit(model, batches, steps=WARMUP_STEPS, lr=LR)
        seconds = fit(model, batches, steps=TIMED_STEPS, lr=LR).seconds
    return TIMED_STEPS * batch_size / seconds
