import copy
import json

import pytest
import timm
import torch
import torchvision
from torch import nn

from tutlib import TutlibError
from tutlib.adapt import DomainAdversarial
from tutlib.architecture.description import build_model, describe_model
from tutlib.ensemble import Ensemble, Voting, branch
from tutlib.freezing import freeze
from tutlib.lora import add_lora, merge_lora
from tutlib.lowrank import factorize
from tutlib.models import adapt_stem, cut, load_backbone, replace_head
from tutlib.models.digits import fast_digit_features
from tutlib.models.fusion import fuse_conv_bn
from tutlib.models.multi_backbone import MultiBackbone, PooledBackbone
from tutlib.models.preact import preact_resnet
from tutlib.models.small import small_cnn

SIZE = 32


def build_backbone(name="test_resnet"):
    return load_backbone(name, 3, SIZE, pretrained=False)[0]


def build_mlp_head_model():
    model = freeze(build_backbone())
    replace_head(model, 3, hidden=8)
    return model


def build_adapted_stem_model():
    model = build_backbone()
    adapt_stem(model, 1)
    return nn.Sequential(nn.Conv2d(3, 1, 1), model)


def build_lora_model():
    model = build_backbone("test_vit")
    add_lora(model, ["qkv", "head"], rank=2, alpha=7)
    return model


def build_attention_lora_model():
    encoder = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    model = nn.Sequential(
        nn.AdaptiveAvgPool2d((1, 8)), nn.Flatten(2), encoder, nn.Flatten(), nn.Linear(24, 3)
    )
    add_lora(model, ["in_proj", "out_proj"])
    return model


def build_branches():
    return branch([preact_resnet(2, 1, 3, noise=0.1, seed=seed) for seed in range(2)], "group3")


def build_cut_model(model, stage):
    lower_layers, upper_layers = cut(model, stage)
    replace_head(upper_layers, 3, hidden=4)
    return nn.Sequential(lower_layers, upper_layers)


def build_cut_transformer():
    return build_cut_model(timm.create_model("test_vit", img_size=SIZE, dynamic_img_size=False), "blocks.2")


def build_multi_backbone():
    branches = [PooledBackbone("test_resnet", 32, [1]), PooledBackbone("test_vit", 16, [1])]
    width = sum(branch.eval()(torch.zeros(1, 3, SIZE, SIZE)).shape[1] for branch in branches)
    return MultiBackbone(branches, nn.Linear(width, 3))


def build_modified_stride_model():
    model = build_backbone()
    model.conv1[0].stride = (1, 1)
    return model


BUILDERS = {
    "timm": build_backbone,
    "timm with options": lambda: timm.create_model("test_vit", img_size=SIZE, depth=2, global_pool="avg"),
    "convolutional classifier": lambda: build_backbone("repvit_m0_9"),
    "modified stride": build_modified_stride_model,
    "MLP head": build_mlp_head_model,
    "adapted stem": build_adapted_stem_model,
    "fused": lambda: fuse_conv_bn(build_backbone("test_efficientnet")),
    "torchvision": lambda: torchvision.models.mobilenet_v3_small(num_classes=3, width_mult=0.25),
    "small CNN": lambda: small_cnn(3),
    "factorized": lambda: factorize(build_backbone(), keep=0.5),
    "LoRA": build_lora_model,
    "merged LoRA": lambda: merge_lora(build_lora_model()),
    "LoRA in attention": build_attention_lora_model,
    "DANN": lambda: DomainAdversarial(*fast_digit_features(), classes=3, hidden=8),
    "voting": lambda: Voting(Ensemble([small_cnn(3), build_backbone()])),
    "stacked": lambda: nn.Sequential(freeze(build_branches()), nn.Flatten(), nn.Linear(6, 3)),
    "cut CNN": lambda: build_cut_model(build_backbone(), "layer3"),
    "cut transformer": build_cut_transformer,
    "several backbones": build_multi_backbone,
}


def rebuild_model(model):
    description, tensors = describe_model(model, SIZE)
    return build_model(json.loads(json.dumps(description)), copy.deepcopy(tensors))


@pytest.mark.parametrize("kind", BUILDERS)
def test_rebuilt_model_has_the_same_outputs(kind):
    torch.manual_seed(0)
    model = BUILDERS[kind]()
    inputs = torch.randn(4, 3, SIZE, SIZE)
    with torch.no_grad():
        for parameter in model.parameters():  # Zero initialization would hide residual branches and adapters.
            parameter.add_(0.05 * torch.randn_like(parameter))
        model.train()(inputs)  # Updates the running statistics.
        expected = model.eval()(inputs)
        actual = rebuild_model(model)(inputs)
    assert not expected[0].equal(expected[1])
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_timm_model_is_described_by_name_alone():
    description, _ = describe_model(freeze(build_backbone()), SIZE)
    assert description == {"timm": {"name": "test_resnet.r160_in1k", "classes": 3, "size": None}}


def test_loaded_graph_can_be_described_again():
    model = build_cut_model(build_backbone(), "layer3").eval()
    inputs = torch.randn(2, 3, SIZE, SIZE)
    torch.testing.assert_close(rebuild_model(rebuild_model(model))(inputs), model(inputs))


@pytest.mark.parametrize(
    "description, message",
    [
        ({"type": "collections.OrderedDict"}, "unknown layer type"),
        ({"type": "nn.Parameter"}, "unknown layer type"),
        ({"type": "torch.fx.GraphModule"}, "unknown layer type"),
        ({"type": "nn.ReLU", "attributes": {"forward": {"function": "builtins.print"}}}, "unknown value"),
        ({"type": "nn.ReLU", "attributes": {"_forward_hooks": None}}, "must not set"),
        ({"layers": {}}, "no type"),
        ({"timm": {"name": "local-dir:models", "classes": 2, "size": None}}, "Unknown backbone"),
    ],
)
def test_build_model_rejects_what_is_not_allowed(description, message):
    with pytest.raises(ValueError, match=message):
        build_model(description, {})


def test_subclass_with_the_name_of_an_allowed_type_is_rejected():
    class Linear(nn.Linear):
        pass

    with pytest.raises(TutlibError, match=r"layer '1.0' \(Linear\)"):
        describe_model(nn.Sequential(nn.Flatten(), nn.Sequential(Linear(2, 2))), SIZE)
