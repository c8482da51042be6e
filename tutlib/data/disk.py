"""Rows that stay on disk, so that memory use does not grow with the row count."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tutlib._utils.files import write_atomically


def write_rows(path: Path, batches: Iterable[Tensor]) -> None:
    """Write the raw values of CPU tensors to `path`, one after another and atomically."""
    with write_atomically(path) as temporary, temporary.open("wb") as file:
        for batch in batches:
            file.write(batch.contiguous().numpy().data)


@dataclass(frozen=True)
class DiskRows:
    """A view of a file from `write_rows`. Indexing it reads a tensor (B, *row_shape).

    Args:
        path: The file.
        row_shape: The shape of one row.
        dtype: The NumPy name of the values' type, such as "uint8".
        row_indices: The rows of the file that the view contains, (N,).
    """

    path: Path
    row_shape: tuple[int, ...]
    dtype: str
    row_indices: Tensor

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, index: slice | Tensor) -> Tensor:
        # Mapped again for each read: the pages of a persistent mapping would count as resident memory.
        all_rows = np.memmap(self.path, self.dtype, "r").reshape(-1, *self.row_shape)
        rows = all_rows[self.row_indices[index].numpy()]
        return torch.from_numpy(np.asarray(rows))

    def subset(self, index: slice | Tensor) -> "DiskRows":
        """Return a view of the rows at `index`, without reading them."""
        return replace(self, row_indices=self.row_indices[index])
