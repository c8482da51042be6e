"""The `PYTHONSTARTUP` file that gives a kernel a simulated GPU, with the dtype in `TUTLIB_SIMULATED_DTYPE`."""

import os

import torch

from tutlib.course.tools.gpu.simulation import simulate_gpu

_simulation = simulate_gpu(getattr(torch, os.environ["TUTLIB_SIMULATED_DTYPE"]))
_simulation.__enter__()
del os, torch, simulate_gpu  # This file runs in the notebook's namespace.
