import subprocess
import sys

import pytest
import torch

from tutlib import TutlibError
from tutlib.data.catalogue import load, load_photos


@pytest.mark.parametrize("name, sizes", [("fashion_sample", (4500, 1500)), ("mnist_sample", (4000, 1000))])
def test_samples_are_balanced_uint8(name, sizes):
    for split, size in zip(load(name), sizes):
        assert split.images.shape == (size, 3, 28, 28)
        assert split.images.dtype == torch.uint8
        assert split.labels.bincount().tolist() == [size // 10] * 10


@pytest.mark.parametrize("loader, name", [(load, "bsds500"), (load_photos, "mnist")])
def test_loaders_reject_unknown_name(loader, name):
    with pytest.raises(TutlibError, match=f"name must be one of .* got '{name}'"):
        loader(name)


def test_loading_present_dataset_does_not_import_requests():
    program = (
        "import sys; from tutlib.data import load; load('mnist_sample'); print('requests' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
