"""Tensors with metadata, in one safetensors file: no pickle, and a format version."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from tutlib._utils.errors import TutlibError
from tutlib._utils.files import write_bytes

FORMAT_VERSION = 1  # Of every safetensors file that tutlib writes, whatever its kind.
METADATA_KEY = "tutlib"


def save_tensors(path: str | Path, kind: str, tensors: Mapping[str, Tensor], **metadata: Any) -> None:
    """Write tensors to a safetensors file, atomically.

    Args:
        path: The file to create or replace.
        kind: What the file contains, such as "adapter". `load_tensors` requires the same string.
        tensors: The tensors by name, on any device.
        **metadata: Values that JSON can represent.
    """
    header = json.dumps({"kind": kind, "format_version": FORMAT_VERSION, **metadata})
    # Copies, because safetensors rejects tensors that share memory or are channels-last.
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_bytes(Path(path), save(copies, {METADATA_KEY: header}))


def load_tensors(path: str | Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Read a file from `save_tensors`.

    Args:
        path: The file.
        kind: The kind that it must have been saved with.

    Returns:
        The tensors by name, on the CPU, and the metadata.

    Raises:
        TutlibError: If the file is unreadable, or has another kind or format version.
    """
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            metadata = json.loads(header.get(METADATA_KEY, "{}"))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, ValueError) as error:
        raise TutlibError(f"Cannot read {path}: {error}") from error
    actual_kind = metadata.get("kind") if isinstance(metadata, dict) else None
    if actual_kind != kind:
        raise TutlibError(f"{path} is not a tutlib {kind}: its kind is {actual_kind!r}.")
    version = metadata.get("format_version")
    if version != FORMAT_VERSION:
        raise TutlibError(
            f"{path} has format version {version!r}, but this tutlib reads {FORMAT_VERSION}. Upgrade tutlib."
        )
    return tensors, metadata
