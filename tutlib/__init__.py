"""The small library beneath a course on transfer learning. Importing it does not import torch."""

import os

from tutlib._utils.errors import TutlibError
from tutlib._utils.threads import set_wait_policy

__all__ = ["TutlibError"]

# PyTorch and ONNX Runtime read these settings when they are imported.
set_wait_policy()
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # By default it sends usage data over the network.
