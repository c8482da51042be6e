"""ResNet-50 on Imagenette at half its FLOPs, with no retraining: `python benchmarks/compression.py [PHOTOS]`.

Needs `pip install torch-pruning`. Every method gets the same calibration photos, drawn with three seeds.
"""

import copy
import sys
import time

import torch_pruning
from torch import Tensor, nn

from tutlib.costs import count_flops
from tutlib.data import load
from tutlib.data.catalogue import IMAGENETTE
from tutlib.inference import infer
from tutlib.lowrank import factorize
from tutlib.metrics import accuracy
from tutlib.models import load_backbone, reestimate_batchnorm


def prune_channels(model: nn.Module, batches: list[Tensor], ratio: float, inner_only: bool) -> nn.Module:
    """Remove channels by L2 norm, then re-estimate BatchNorm. `inner_only` excludes the residual stream."""
    model = copy.deepcopy(model)
    ignored_suffixes = ("fc", "conv3", "downsample.0") if inner_only else ("fc",)
    ignored_layers = [layer for name, layer in model.named_modules() if name.endswith(ignored_suffixes)]
    pruner = torch_pruning.pruner.BasePruner(
        model,
        batches[0][:1],
        torch_pruning.importance.GroupMagnitudeImportance(p=2),
        pruning_ratio=ratio,
        ignored_layers=ignored_layers,
    )
    pruner.step()
    reestimate_batchnorm(model, batches)
    return model


def compare_methods(photo_count: int, seed: int) -> None:
    model, prepare = load_backbone("resnet50", size=160)
    train, test = load("imagenette")
    calibration_images = train.sample(photo_count, seed).images
    batches = [prepare(images) for images in calibration_images.split(32)]
    methods = {
        "uncompressed": lambda: model,
        "tutlib": lambda: factorize(model, 0.5, batches),
        "torch-pruning, all channels": lambda: prune_channels(model, batches, 0.29, inner_only=False),
        "torch-pruning, inside the blocks": lambda: prune_channels(model, batches, 0.37, inner_only=True),
    }
    test = test.sample(500, 0)
    for name, method in methods.items():
        start_time = time.perf_counter()
        compressed = method()
        seconds = time.perf_counter() - start_time
        logits = infer(compressed, test.images, prepare)  # (N, 1000)
        score = accuracy(logits[:, list(IMAGENETTE.values())], test.labels)
        flop_ratio = count_flops(compressed, batches[0]) / count_flops(model, batches[0])
        print(f"seed {seed}, {name:<34} {score}, {flop_ratio:.0%} of the FLOPs, {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    for seed in range(3):
        compare_methods(int(sys.argv[1]) if sys.argv[1:] else 160, seed)
