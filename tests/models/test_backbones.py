"""One test for each way in which timm's families differ. benchmarks/timm_families.py checks every family."""

import copy

import pytest
import timm
import torch
from safetensors.torch import save_file
from timm.layers import AttentionPool2d
from torch import nn

from tutlib import TutlibError
from tutlib.data.transforms import Preprocess
from tutlib.features import extract_features
from tutlib.models import load_backbone, set_head, small_cnn
from tutlib.models.backbones import check_backbone, get_preprocessing
from tutlib.models.weights import get_timm_name


def generate_images(size):
    return torch.randint(256, (2, 3, size, size), dtype=torch.uint8)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("efficientformerv2_s0", id="two heads"),
        pytest.param("dla46x_c", id="convolution as head"),
        pytest.param("xcit_nano_12_p16_224", id="integer patch_size"),
        pytest.param("pvt_v2_b0", id="overlapping patches"),
    ],
)
def test_backbone_takes_a_linear_head_and_reloads(name):
    model, prepare = load_backbone(name, 2, 64, pretrained=False)
    check_backbone(model, prepare)
    images = generate_images(64)
    features = extract_features(model, images, prepare)
    head = nn.Linear(features.shape[1], 5)
    nn.init.zeros_(head.bias)
    set_head(model, head)
    reloaded, _ = load_backbone(name, 5, 64, pretrained=False, seed=1)
    reloaded.load_state_dict(model.state_dict())
    expected = head(features)
    assert (reloaded(prepare(images)) - expected).norm() < 1e-3 * expected.norm()
    assert model.train()(prepare(images)).shape == (2, 5)


@pytest.mark.parametrize("name", ["efficientformerv2_s0", "dla46x_c"])
def test_pretrained_weights_load_under_a_nonstandard_classifier(name, tmp_path, monkeypatch):
    original = timm.create_model(name).eval()
    save_file(original.state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setattr("tutlib.models.backbones.fetch_weights", lambda _: tmp_path / "model.safetensors")
    unchanged, prepare = load_backbone(name, seed=1)
    inputs = prepare(generate_images(32))
    torch.testing.assert_close(unchanged.state_dict(), original.state_dict(), atol=0, rtol=0)
    expected = original.forward_head(original.forward_features(inputs), pre_logits=True)
    for model in (unchanged, load_backbone(name, 3, seed=1)[0]):
        assert (extract_features(model, inputs) - expected).norm() < 1e-3 * expected.norm()


def test_head_may_precede_the_pooling():
    model = nn.Sequential(AttentionPool2d(3, 16, out_features=2, embed_dim=8, num_heads=2)).eval()
    prepare = Preprocess(16)
    check_backbone(model, prepare)
    images = generate_images(16)
    features = extract_features(model, images, prepare)
    torch.testing.assert_close(model[0].proj(features), model(prepare(images)))


def test_strided_pointwise_stem_has_the_right_gradient():
    model, prepare = load_backbone("mobileone_s1", 2, 64, pretrained=False)
    convolution = model.stem.conv_scale.conv
    inputs = prepare(generate_images(64))
    convolution(inputs).sum().backward()
    expected = inputs[:, :, ::2, ::2].sum((0, 2, 3))
    torch.testing.assert_close(convolution.weight.grad[0].flatten(), expected, atol=0.01, rtol=1e-4)


@pytest.mark.parametrize("prefix", ["", "timm/", "hf-hub:timm/", "hf_hub:timm/"])
def test_hub_prefix_names_the_registered_model(prefix):
    name = f"{prefix}test_resnet.r160_in1k"
    assert get_timm_name(name) == "test_resnet.r160_in1k"
    assert load_backbone(name, pretrained=False)[1].size == 160


@pytest.mark.parametrize(
    "name", ["resnet19", "hf-hub:owner/resnet18", "owner/resnet18", "timm/", "resnet18.no_such_tag"]
)
def test_load_backbone_rejects_an_unregistered_name(name):
    with pytest.raises(TutlibError, match="Unknown backbone"):
        load_backbone(name, pretrained=False)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([nn.Conv2d(3, 4, 20), nn.Flatten(), nn.Linear(4, 2)], "size=16"),
        ([nn.Conv2d(3, 2, 16), nn.Flatten()], "linear head"),
        ([nn.Linear(16, 2)], "N, classes"),
        ([nn.Flatten(), nn.Linear(768, 2), nn.Softmax(1)], "not the output"),
    ],
)
def test_check_backbone_names_the_cause(layers, message):
    with pytest.raises(TutlibError, match=message):
        check_backbone(nn.Sequential(*layers), Preprocess(16))


def test_check_backbone_changes_no_state():
    model = small_cnn().eval()
    initial_state = copy.deepcopy(model.state_dict())
    random_state = torch.get_rng_state()
    check_backbone(model, Preprocess(16))
    torch.testing.assert_close(model.state_dict(), initial_state, atol=0, rtol=0)
    assert torch.get_rng_state().equal(random_state)
    assert not any(layer.training for layer in model.modules())


def test_get_preprocessing_uses_the_pretraining_configuration():
    assert get_preprocessing("vit_b_16").mean == (0.5, 0.5, 0.5)
    prepare = get_preprocessing("dinov2_small")
    assert prepare.size == 224
    assert prepare.mean == (0.485, 0.456, 0.406)


def test_load_backbone_rejects_a_size_that_is_not_a_multiple_of_the_patch_size():
    with pytest.raises(TutlibError, match="14-pixel"):
        load_backbone("dinov2_small", size=32, pretrained=False)
