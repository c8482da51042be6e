"""The throughput table of `tutlib check-gpu`, with repeats and `torch.compile`.

python benchmarks/gpu_rate.py [--repeats N]
"""

import argparse
import statistics

import torch

from tutlib._utils.devices import select_device
from tutlib.course.tools.gpu.throughput import CASES, measure_throughput


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    device = select_device()
    print(torch.cuda.get_device_name() if device.type == "cuda" else device, "with torch", torch.__version__)
    for case in CASES:
        for variant in ("plain loop", "fit", "compiled"):
            throughputs = [measure_throughput(variant, *case, device) for _ in range(options.repeats)]
            median = statistics.median(throughputs)
            value_range = f"{min(throughputs):.0f} to {max(throughputs):.0f}"
            print(f"{case} {variant:<10} {median:6.0f} per second ({value_range})", flush=True)


if __name__ == "__main__":
    main()
