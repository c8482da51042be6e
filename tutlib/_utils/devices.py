"""Device selection, transfers, mixed precision and random state."""

import functools
import itertools
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.torch_version import TorchVersion

from tutlib._utils.errors import TutlibError

MIN_MPS_TORCH_VERSION = "2.14"  # https://github.com/pytorch/pytorch/issues/175189


def select_device(name: str = "auto") -> torch.device:
    """Select the device to compute on.

    Args:
        name: "cpu", "mps", "cuda" or "cuda:N". "auto" means the environment variable `TUTLIB_DEVICE`, or
            without it the first of CUDA, MPS and the CPU that is available and that this torch supports.

    Returns:
        The device.

    Raises:
        TutlibError: If the requested device is absent, or would give wrong results or none.
    """
    parameter = "device"
    if name == "auto":
        parameter = "TUTLIB_DEVICE"
        name = os.environ.get(parameter) or "auto"
    if name == "cpu":  # Return before CUDA is initialized.
        return torch.device("cpu")

    problems = _find_accelerator_problems()
    choices = [choice for choice, problem in problems.items() if problem is None]
    choices.append("cpu")
    if name == "auto":
        name = choices[0]
        if name == "cpu" and problems:
            _report_cpu_fallback(next(iter(problems.values())))
    if problems.get(name) is not None:
        raise TutlibError(
            f"{parameter} must be auto or a supported device ({', '.join(choices)}), got {name!r}. "
            f"{problems[name]}"
        )
    if name not in choices:
        raise TutlibError(
            f"{parameter} must be auto or an available device ({', '.join(choices)}), got {name!r}."
        )
    return torch.device(name)


def _find_accelerator_problems() -> dict[str, str | None]:
    """Map each available accelerator, in order of preference, to why it cannot be used, or to None."""
    problems: dict[str, str | None] = {}
    if torch.cuda.is_available():
        current_index = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
        gpu_problems = {
            f"cuda:{index}": _find_cuda_problem(index) for index in range(torch.cuda.device_count())
        }
        problems["cuda"] = gpu_problems.get(f"cuda:{current_index}")
        problems.update(gpu_problems)
    if torch.backends.mps.is_available():
        problems["mps"] = _find_mps_problem()
    return problems


def _find_mps_problem() -> str | None:
    if TorchVersion(torch.__version__) >= MIN_MPS_TORCH_VERSION:
        return None
    return (
        f"torch {torch.__version__} computes wrong BatchNorm gradients on Apple's GPU (mps). "
        f"To use that GPU, upgrade to torch {MIN_MPS_TORCH_VERSION} or newer."
    )


def _find_cuda_problem(index: int) -> str | None:
    architectures = torch.cuda.get_arch_list()
    if torch.version.hip or not architectures:  # ROCm has other architectures, and rules of its own.
        return None
    with warnings.catch_warnings(action="ignore"):  # torch would warn about the same GPU, at length.
        major, minor = torch.cuda.get_device_capability(index)
    if any(_is_compatible(architecture, major, minor) for architecture in architectures):
        return None
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)} (sm_{major}{minor}), "
        f"only for {', '.join(architectures)}. On Kaggle, choose Settings > Accelerator > GPU T4 x2. "
        "Elsewhere, install a PyTorch build for this GPU: see docs/install.md."
    )


def _is_compatible(architecture: str, major: int, minor: int) -> bool:
    """Whether code for `architecture`, such as "sm_86", runs on compute capability `major`.`minor`."""
    kind, _, version = architecture.partition("_")
    code_major, code_minor = divmod(int(version.rstrip("af")), 10)
    if version.endswith("a"):  # Specific to one architecture.
        return (major, minor) == (code_major, code_minor)
    if kind == "compute" and not version.endswith("f"):  # PTX, which the driver compiles for any newer GPU.
        return (major, minor) >= (code_major, code_minor)
    return major == code_major and minor >= code_minor


@functools.cache  # Each problem is reported once per process.
def _report_cpu_fallback(problem: str) -> None:
    print(f"Using the CPU. {problem}", file=sys.stderr)


def get_device(model: nn.Module) -> torch.device:
    """Return the device of the first parameter or buffer of `model`, or the default device if it has none."""
    tensors = itertools.chain(model.parameters(), model.buffers())
    return next(tensors, torch.empty(0)).device


def move_to_device(device: torch.device | str, tensor: Tensor) -> Tensor:
    """Return `tensor` on `device`. A copy to CUDA goes through pinned memory, so that it does not block."""
    if tensor.is_cpu and torch.device(device).type == "cuda":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def get_autocast_dtype(device: torch.device) -> torch.dtype | None:
    """Return bfloat16 for a CUDA GPU that supports it, float16 for an older one, and None for other devices."""
    if device.type != "cuda":
        return None
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def enable_autocast(device: torch.device) -> torch.autocast:
    """Return a context with mixed precision on CUDA, and with autocast disabled on other devices."""
    dtype = get_autocast_dtype(device)
    if dtype is None:
        return torch.autocast("cpu", enabled=False)
    return torch.autocast("cuda", dtype=dtype)


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed every device for a block. The CPU's random state is restored afterward."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield
