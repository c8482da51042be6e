import copy

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from tutlib.finetune.quantization import round_linear_layers, round_weights, store_compact_weights


def test_round_weights_matches_pytorch_fake_quantization():
    model = nn.Sequential(nn.Conv2d(16, 8, 3), nn.Linear(64, 32), nn.Linear(32, 2))
    expected_weights = []
    for layer, max_level in zip(model, (127, 63)):
        weight = layer.weight.detach()
        scales = weight.flatten(1).abs().amax(1) / max_level
        zero_points = torch.zeros(len(weight), dtype=torch.int32)
        expected_weights.append(
            torch.fake_quantize_per_channel_affine(weight, scales, zero_points, 0, -128, 127)
        )
    expected_weights.append(model[2].weight.detach().clone())  # Too small to be rounded.
    round_weights(model)
    torch.testing.assert_close([layer.weight for layer in model], expected_weights)


@pytest.mark.parametrize(
    "offset, expected_type", [(0, TensorProto.INT8), (0.5, TensorProto.FLOAT16), (0.1, TensorProto.FLOAT)]
)
def test_store_compact_weights_converts_only_without_loss(offset, expected_type):
    weight = np.tile(np.arange(64, dtype=np.float32), (32, 1))
    weight[3, 5] += offset
    node = helper.make_node("Gemm", ["inputs", "weight"], ["outputs"], transB=1)
    graph = helper.make_graph([node], "linear", [], [], [numpy_helper.from_array(weight / 8, "weight")])
    model = helper.make_model(graph)
    store_compact_weights(model)
    assert model.graph.initializer[0].data_type == expected_type


def test_compensated_rounding_stays_on_the_grid_and_changes_outputs_least():
    tokens = torch.randn(8, 50, 12) @ torch.randn(12, 64) + 0.1 * torch.randn(8, 50, 64)  # Correlated inputs.
    original = nn.Linear(64, 32)
    nearest, compensated = copy.deepcopy(original), copy.deepcopy(original)
    round_weights(nearest)
    round_linear_layers(compensated, [tokens])
    nearest_error = (nearest(tokens) - original(tokens)).norm()
    assert (compensated(tokens) - original(tokens)).norm() < 0.6 * nearest_error

    expected = compensated.weight.clone()
    round_weights(compensated)
    torch.testing.assert_close(compensated.weight, expected)
