import subprocess
import sys

import pytest
import torch
from torch import nn

from tutlib import TutlibError
from tutlib.lowrank import factorize, load_factorized, save_factorized
from tutlib.models import small_cnn

LOAD_SCRIPT = """
import sys
import torch
from tutlib.lowrank import load_factorized
from tutlib.models import small_cnn
model = load_factorized(small_cnn(), sys.argv[1])
print(model(torch.ones(1, 3, 16, 16)).sum().item())
"""


def test_load_factorized_restores_the_model_in_a_new_process(tmp_path):
    path = tmp_path / "model.safetensors"
    compressed = factorize(small_cnn(seed=5)).eval()
    save_factorized(compressed, path)
    stdout = subprocess.check_output([sys.executable, "-c", LOAD_SCRIPT, path])
    expected = compressed(torch.ones(1, 3, 16, 16)).sum().item()
    assert float(stdout) == pytest.approx(expected, abs=1e-5)


def test_load_factorized_rejects_other_shapes(tmp_path):
    save_factorized(factorize(small_cnn()), tmp_path / "model")
    with pytest.raises(TutlibError, match="another architecture"):
        load_factorized(small_cnn(widths=(8, 8)), tmp_path / "model")


@pytest.mark.parametrize(
    ("index", "layer", "message"),
    [(0, nn.Conv2d(8, 8, 3, stride=2), "stride"), (1, nn.GELU(), "GELU"), (1, nn.Identity(), "ReLU")],
)
def test_load_factorized_rejects_another_architecture_with_equal_shapes(index, layer, message, tmp_path):
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3))
    save_factorized(factorize(model, rank=2), tmp_path / "model")
    model[index] = layer
    with pytest.raises(TutlibError, match=message):
        load_factorized(model, tmp_path / "model")
