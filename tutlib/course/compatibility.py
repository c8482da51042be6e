"""Workarounds for the packages that Colab preinstalls."""

import importlib.metadata
import sys

from torch.torch_version import TorchVersion

MIN_TORCHAO_VERSION = "0.16"


def hide_outdated_torchao() -> None:
    """Make an old torchao look absent in this process, since `get_peft_model` raises if it finds one.

    Colab preinstalls such a version. No lesson uses torchao, and the installed package is not changed.
    """
    try:
        version = importlib.metadata.version("torchao")
    except importlib.metadata.PackageNotFoundError:
        return
    if TorchVersion(version) < MIN_TORCHAO_VERSION:
        sys.modules["torchao"] = None  # type: ignore[assignment]
