"""Running the checks on a real or a simulated GPU, and recording them in `gpu.json`."""

import json
import platform
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from tutlib._utils.devices import get_autocast_dtype, select_device
from tutlib._utils.errors import TutlibError
from tutlib._utils.files import encode_text
from tutlib._utils.outputs import OutputFile
from tutlib.course.tools.gpu.checks import run_checks
from tutlib.course.tools.gpu.simulation import simulate_gpu


def get_kernel_environment(simulated_dtype: str | None) -> dict[str, str]:
    """Return the variables that give a lesson's kernel the simulated GPU, or none for a real one."""
    if simulated_dtype is None:
        return {}
    return {
        "PYTHONSTARTUP": str(Path(__file__).with_name("kernel_startup.py")),
        "TUTLIB_SIMULATED_DTYPE": simulated_dtype,
        "TUTLIB_DEVICE": "cuda",
    }


def _describe_device(device: torch.device) -> dict[str, Any]:
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else str(device),
        "dtype": str(get_autocast_dtype(device) or torch.float32),
        "torch": torch.__version__,
        "platform": platform.platform(),
    }


def write_report(output: OutputFile, simulated_dtype: str | None, log: Callable[[str], None]) -> list[str]:
    """Run the checks, and write their figures.

    Args:
        output: Receives the report as JSON.
        simulated_dtype: "bfloat16" or "float16" simulates a GPU. None uses the real one.
        log: Receives a line for each check.

    Returns:
        The names of the checks that failed.
    """
    with simulate_gpu(getattr(torch, simulated_dtype)) if simulated_dtype else nullcontext():
        device = select_device("cuda" if simulated_dtype else "auto")
        if device.type == "cpu":
            raise TutlibError(
                "The selected device is the CPU: there is no supported GPU, or TUTLIB_DEVICE is cpu. "
                "To check the GPU code without one, pass --simulate float16."
            )
        report = _describe_device(device)
        log(", ".join(report.values()))
        results = {}
        for name, result in run_checks(device, measures_throughput=simulated_dtype is None):
            results[name] = result
            if "error" in result:
                log(f"{name} ... FAILED\n  {result['error']}")
            else:
                log(f"{name} ... " + ", ".join(f"{key} {value:.2f}" for key, value in result.items()))
    output.write(encode_text(json.dumps(report | {"checks": results}, indent=1) + "\n"))
    return [name for name, result in results.items() if "error" in result]
