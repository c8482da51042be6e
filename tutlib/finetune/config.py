"""The settings of one `finetune` run."""

import numbers
import os
from dataclasses import dataclass
from pathlib import Path

from tutlib._utils.errors import TutlibError
from tutlib.classifier import MAX_SIZE
from tutlib.finetune.backbones import CNN

AUTOMATIC_BACKBONE = "auto"


@dataclass(frozen=True)
class FinetuneConfig:
    """The validated arguments of `finetune`, which documents them."""

    data_directory: Path
    output_directory: Path
    backbone: str
    size: int | None
    epochs: int | None
    seed: int
    device: str
    overwrite: bool
    labels: Path | None = None
    label_column: str | int | None = None

    def __post_init__(self) -> None:
        if self.epochs is not None and not (isinstance(self.epochs, numbers.Integral) and self.epochs >= 0):
            raise TutlibError(f"epochs must be None or an integer >= 0, got {self.epochs!r}.")
        if self.size is not None and not (isinstance(self.size, numbers.Integral) and self.size <= MAX_SIZE):
            raise TutlibError(f"size must be None or an integer <= {MAX_SIZE}, got {self.size!r}.")
        if os.path.realpath(self.data_directory) == os.path.realpath(self.output_directory):
            raise TutlibError(
                f"The output directory must differ from the data directory, {self.data_directory}."
            )

    @property
    def tuned_backbone(self) -> str:
        """The backbone that the tuning phases train, and whose preprocessing the run uses."""
        return CNN if self.backbone == AUTOMATIC_BACKBONE else self.backbone

    def get_excluded_directory(self) -> Path | None:
        """Return the output directory if it is inside the data directory, where it must not become a class."""
        data_directory = Path(os.path.realpath(self.data_directory))
        output_directory = Path(os.path.realpath(self.output_directory))
        if not output_directory.is_relative_to(data_directory):
            return None
        return self.data_directory / output_directory.relative_to(data_directory)
