"""`mmd` with its gradient, against the broadcast (n, n, d) form: `python benchmarks/mmd.py`."""

import functools
import timeit
from collections.abc import Callable

import torch
from torch import Tensor
from torch.profiler import profile

from tutlib.adapt import mmd

Estimator = Callable[[Tensor, Tensor], Tensor]


def compute_broadcast_mmd(x: Tensor, y: Tensor) -> Tensor:
    n = len(x)
    rows = torch.cat([x, y])
    distances = (rows[:, None] - rows[None]).square().sum(2)
    bandwidth = distances.detach().sum() / (len(rows) * (len(rows) - 1))
    kernels = [(-distances / (scale * bandwidth)).exp() for scale in (0.25, 0.5, 1, 2, 4)]
    kernel = torch.stack(kernels).mean(0)
    return kernel[:n, :n].mean() + kernel[n:, n:].mean() - 2 * kernel[:n, n:].mean()


def run_forward_and_backward(estimator: Estimator, x: Tensor, y: Tensor) -> None:
    estimator(x, y).backward()


def main() -> None:
    for row_count, width in ((64, 128), (256, 2048)):
        x = torch.randn(row_count, width, requires_grad=True)
        y = torch.randn(row_count, width) + 0.1
        for estimator in (mmd, compute_broadcast_mmd):
            run_step = functools.partial(run_forward_and_backward, estimator, x, y)
            with profile(profile_memory=True) as profiler:
                run_step()
            allocated_bytes = sum(max(0, event.self_cpu_memory_usage) for event in profiler.events() or [])
            seconds = min(timeit.repeat(run_step, number=1, repeat=3))
            print(
                f"{row_count}+{row_count} × {width} {estimator.__name__}: "
                f"{seconds:.4f} s, {allocated_bytes / 1e6:.0f} MB allocated"
            )


if __name__ == "__main__":
    main()
