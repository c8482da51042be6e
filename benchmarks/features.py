"""`extract_features` against a plain DataLoader loop, on CIFAR-10: `python benchmarks/features.py`."""

import functools
import statistics
import timeit

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from tutlib.costs import count_flops
from tutlib.course.tools.gpu.throughput import PillowDataset
from tutlib.data import Preprocess, load
from tutlib.features import extract_features
from tutlib.models import load_backbone

CASES = [  # backbone, pixels, images
    ("resnet18", 224, 64),
    ("resnet18", 224, 320),
    ("resnet18", 96, 1280),
    ("resnet50", 160, 256),
    ("efficientnet_b0", 224, 64),
    ("efficientnet_b0", 224, 320),
    ("efficientnet_b0", 96, 1280),
]


def extract_with_plain_loop(model: nn.Module, images: Tensor, prepare: Preprocess) -> Tensor:
    with torch.inference_mode():
        loader = DataLoader(PillowDataset(images, torch.zeros(len(images)), prepare), batch_size=32)
        return torch.cat([model(batch) for batch, _ in loader])


def measure_peak_flops() -> float:
    """Return the FLOP/s of a matrix product, as `@` or as a 1×1 convolution, which is faster on AMD CPUs."""
    rows = torch.randn(4096, 1024)
    weight = torch.randn(1024, 1024)
    feature_maps = rows.view(16, 16, 16, 1024).permute(0, 3, 1, 2)
    matmul_times = timeit.repeat(lambda: rows @ weight.T, number=1, repeat=20)
    conv_times = timeit.repeat(
        lambda: torch.conv2d(feature_maps, weight[:, :, None, None]), number=1, repeat=20
    )
    return 2 * 4096 * 1024**2 / min(matmul_times + conv_times)


def main() -> None:
    _, test = load("cifar10")
    peak_flops = measure_peak_flops()
    print(f"Matrix products: {peak_flops / 1e9:.0f} GFLOP/s")
    for name, size, count in CASES:
        model, prepare = load_backbone(name, 0, size)
        baseline_model, _ = load_backbone(name, 0, size)
        baseline_model.to(memory_format=torch.contiguous_format)
        images = test.images[:count]
        run_tutlib = functools.partial(extract_features, model, images, prepare)
        run_baseline = functools.partial(extract_with_plain_loop, baseline_model, images, prepare)
        tutlib_times = []
        baseline_times = []
        for _ in range(3):
            tutlib_times.append(timeit.timeit(run_tutlib, number=1))
            baseline_times.append(timeit.timeit(run_baseline, number=1))
        throughput = count / statistics.median(tutlib_times)
        baseline_throughput = count / statistics.median(baseline_times)
        utilization = throughput * count_flops(model, prepare(images[:1])) / peak_flops
        print(
            f"{name}, {count} images at {size} px: {throughput:.0f} against {baseline_throughput:.0f} per second, "
            f"{throughput / baseline_throughput:.1f}×, {utilization:.0%} of the matrix product's FLOP/s",
            flush=True,
        )


if __name__ == "__main__":
    main()
