"""Features are averaged over positions, whatever the order of a layer's axes and the form of the batches."""

import pytest
import torch
import torchvision
from timm.models import ConvNeXt, SwinTransformer
from torch import nn
from torchvision.ops import Permute
from training_helpers import make_data, make_loader, make_network, make_text_loader, make_transformer

from tutlib import TutlibError
from tutlib.features import cache_activations, extract_features, layer_features
from tutlib.models import tapped


def assert_pooled_over(model, inputs, axes_by_layer):
    with torch.no_grad(), tapped(model.eval(), list(axes_by_layer)) as outputs:
        model(inputs)
    features = layer_features(model, inputs, list(axes_by_layer))
    for name, axes in axes_by_layer.items():
        torch.testing.assert_close(features[name], outputs[name].mean(axes), msg=name)


def build_swin():
    """At 32 pixels, its first stage has H = W = C = 8."""
    return SwinTransformer(32, embed_dim=8, depths=(1, 1), num_heads=(1, 2), window_size=4, num_classes=3)


def test_timm_swin_is_pooled_over_space():
    layers = ["patch_embed", "layers.0", "layers.1", "layers.1.downsample", "norm"]
    axes = dict.fromkeys(layers, (1, 2)) | {"patch_embed.proj": (2, 3), "layers.0.blocks.0.mlp": 1}
    assert_pooled_over(build_swin(), torch.randn(8, 3, 32, 32), axes)


def test_torchvision_swin_is_pooled_over_space():
    model = torchvision.models.SwinTransformer([4, 4], 8, [2, 1], [1, 2], [4, 4])
    layers = ["features.0", "features.1", "features.1.1.attn", "features.2", "norm"]
    assert_pooled_over(model, torch.randn(8, 3, 32, 32), dict.fromkeys(layers, (1, 2)) | {"permute": (2, 3)})


def test_layers_inside_a_convnext_block_are_pooled_over_space():
    model = ConvNeXt(depths=(1, 1, 1, 1), dims=(8, 8, 8, 8))
    block = "stages.0.blocks.0"
    axes = dict.fromkeys(["stem", block, f"{block}.conv_dw"], (2, 3))
    axes |= dict.fromkeys([f"{block}.norm", f"{block}.mlp.act", f"{block}.mlp"], (1, 2))
    assert_pooled_over(model, torch.randn(8, 3, 32, 32), axes)


def test_sequences_are_pooled_over_time_when_all_sizes_coincide():
    model = nn.Sequential(
        nn.Conv1d(4, 4, 1),  # (N, C, L)
        nn.ReLU(),
        Permute([0, 2, 1]),  # (N, T, C)
        Permute([1, 0, 2]),  # (T, N, C)
        nn.TransformerEncoderLayer(4, 2, 8),
        nn.LSTM(4, 4),
    )
    axes = {"1": 2, "2": 1, "3": 0, "4.self_attn": 0, "4": 0, "5": 0}
    assert_pooled_over(model, torch.randn(4, 4, 4), axes)


def test_extract_features_pools_the_output_of_a_headless_model():
    swin = build_swin().eval()
    model = nn.Sequential(swin.patch_embed, swin.layers[0])  # Its last linear layer is not a head.
    images = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(extract_features(model, images), model(images).mean((1, 2)))


def test_extract_features_skips_a_softmax_after_the_head():
    model = nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 3), nn.Softmax(1))
    inputs = torch.randn(5, 4)
    torch.testing.assert_close(extract_features(model, inputs), model[0](inputs))


def test_layer_features_rejects_an_undetermined_channel_axis():
    model = nn.Sequential(nn.Linear(4, 4), nn.Softmax(2))
    assert_pooled_over(model, torch.randn(2, 5, 4), {"1": 1})
    with pytest.raises(TutlibError, match="channel axis of layer '1'"):
        layer_features(model, torch.randn(2, 4, 4), ["1"])


@pytest.mark.parametrize(
    ("layer", "message"), [("layers.0.blocks.0.attn", "no batch axis"), ("head", "never calls")]
)
def test_layer_features_rejects_a_layer_without_one_row_per_image(layer, message):
    model = build_swin()
    model.forward = model.forward_features
    with pytest.raises(TutlibError, match=message):
        layer_features(model, torch.randn(2, 3, 32, 32), [layer])


def test_features_from_a_loader_equal_those_from_a_tensor():
    inputs, labels = make_data(17)
    model = make_network().eval().requires_grad_(False)
    loader = make_loader(inputs, labels)
    dictionaries = ({"label": batch[1], "x": batch[0]} for batch in loader)
    torch.testing.assert_close(extract_features(model, loader), model[:3](inputs))
    torch.testing.assert_close(extract_features(model, dictionaries), model[:3](inputs))
    torch.testing.assert_close(layer_features(model, loader, ["0"])["0"], model[0](inputs))
    torch.testing.assert_close(cache_activations(model, loader, max_bytes=17 * 8), model(inputs))
    with pytest.raises(TutlibError, match="max_bytes=135"):
        cache_activations(model, loader, max_bytes=17 * 8 - 1)


@pytest.mark.parametrize(
    "class_name, head",
    [("BertForSequenceClassification", "classifier"), ("LlamaForSequenceClassification", "score")],
)
def test_features_of_a_text_classifier_are_the_inputs_of_its_head(class_name, head):
    model = make_transformer(class_name, num_labels=3).eval()
    loader = make_text_loader(torch.arange(10) % 3)
    expected_logits = torch.cat([model(**batch).logits for batch in loader])
    torch.testing.assert_close(model.get_submodule(head)(extract_features(model, loader)), expected_logits)


def test_features_of_tokens_exclude_padding():
    model = make_transformer("BertModel").eval()
    loader = make_text_loader()
    expected = []
    for batch in loader:
        for input_ids in batch["input_ids"]:
            expected.append(model(input_ids[input_ids != 0][None]).last_hidden_state.mean(1))
    torch.testing.assert_close(extract_features(model, loader), torch.cat(expected))
    layer = "encoder.layer.0.output"
    torch.testing.assert_close(layer_features(model, loader, [layer])[layer], torch.cat(expected))


def test_features_of_a_hugging_face_image_model():
    model = make_transformer(
        "ResNetForImageClassification", embedding_size=8, hidden_sizes=[8], depths=[1]
    ).eval()
    images = torch.randn(5, 3, 16, 16)
    expected = model.resnet(images).pooler_output.flatten(1)
    for inputs in (images, make_loader(images), [{"pixel_values": images}], [{"image": images}]):
        torch.testing.assert_close(extract_features(model, inputs), expected)
