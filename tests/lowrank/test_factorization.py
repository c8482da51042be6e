import pytest
import torch
from torch import nn

from tutlib import TutlibError
from tutlib.freezing import count_parameters
from tutlib.lowrank import factorize
from tutlib.models import load_backbone, small_cnn


def compute_relative_error(compressed, original, inputs):
    expected = original(inputs)
    return (compressed(inputs) - expected).norm() / expected.norm()


def test_calibration_finds_the_subspace_of_the_inputs():
    layer = nn.Linear(40, 40)
    inputs = torch.randn(200, 3) @ torch.randn(3, 40) + 2
    calibrated = factorize(layer, rank=3, calibration=iter([inputs]))
    uncalibrated = factorize(layer, rank=3)
    assert compute_relative_error(calibrated, layer, inputs) < 0.01
    assert compute_relative_error(uncalibrated, layer, inputs) > 0.5


def test_refit_lowers_the_error_of_a_deep_model_on_test_inputs():
    model = nn.Sequential()
    for _ in range(5):
        model.extend([nn.Linear(32, 32), nn.ReLU()])
    for layer in model[::2]:
        nn.init.kaiming_normal_(layer.weight)
    inputs = torch.randn(4000, 4) @ torch.randn(4, 32)
    calibration_inputs, test_inputs = inputs.chunk(2)
    errors = {}
    for refit in (True, False):
        compressed = factorize(model, 0.4, calibration_inputs.split(500), refit=refit)
        errors[refit] = compute_relative_error(compressed, model, test_inputs)
    assert errors[True] < 0.95 * errors[False]


@pytest.mark.parametrize(
    "name, size",
    [("resnet18", 32), ("resnet50", 32), ("efficientnet_b0", 32), ("densenet121", 32), ("dinov2_small", 28)],
)
def test_factorize_keeps_the_requested_fraction_of_a_backbone(name, size):
    model, _ = load_backbone(name, 10, size, pretrained=False)
    inputs = torch.randn(2, 3, size, size)
    original_outputs = model(inputs)
    compressed = factorize(model, 0.5, [inputs])
    assert 0.47 < count_parameters(compressed) / count_parameters(model) <= 0.5
    assert compressed(inputs).isfinite().all()
    assert model(inputs).equal(original_outputs)


def test_factorize_reports_unsupported_layers_and_the_model_still_runs():
    shared = nn.Linear(32, 32)
    layers = {
        "grouped": nn.Conv2d(32, 32, 3, groups=2),
        "shared": shared,
        "alias": shared,
        "tiny": nn.Linear(2, 2),
        "block": nn.TransformerEncoderLayer(32, 2, 64, batch_first=True),
    }
    compressed = factorize(nn.ModuleDict(layers).eval(), rank=4)
    report = compressed.factorization
    assert set(report.ranks) == {"block.linear1", "block.linear2"}
    assert set(report.skipped) == {"grouped", "shared", "tiny", "block.self_attn", "block.self_attn.out_proj"}

    tokens = torch.randn(2, 5, 32)
    expected = compressed["block"](tokens)
    with torch.no_grad():  # This selects PyTorch's fused kernel, which reads the weights directly.
        torch.testing.assert_close(compressed["block"](tokens), expected, atol=1e-4, rtol=0)


def test_factorize_skips_every_layer_of_a_named_block():
    compressed = factorize(small_cnn(), rank=2, skip=["stage1", "head"])
    assert set(compressed.factorization.ranks) == {"stem.0", "stage2.0.0", "stage2.1.0"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": 0}, "keep must be in .* got 0"),
        ({"keep": 0.001}, "keep=0.001 is too small"),
        ({"keep": 50}, "keep must be in .* got 50"),
        ({"rank": 0}, "rank must be >= 1, got 0"),
        ({"calibration": []}, "calibration is empty"),
        ({"skip": ["unknown"]}, "no layer 'unknown'"),
    ],
)
def test_factorize_names_the_invalid_argument(options, message):
    with pytest.raises(TutlibError, match=message):
        factorize(small_cnn(), **options)
