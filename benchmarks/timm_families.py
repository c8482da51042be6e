"""Check what `finetune` needs of a backbone on the smallest pretrained member of each timm family.

    python benchmarks/timm_families.py [FAMILY_OR_MODEL ...]

Weights are random, so nothing is downloaded. Each line ends in "works", "refused" (a `TutlibError` before any
image is needed), "skipped" (too large) or "FAILED".
"""

import collections
import copy
import sys

import timm
import torch
from torch import Tensor, nn

from tutlib import TutlibError
from tutlib.data.transforms import Preprocess
from tutlib.features import extract_features
from tutlib.freezing import count_parameters, discriminative_groups, freeze, unfreeze
from tutlib.models import cut, load_backbone, set_head, stages
from tutlib.models.backbones import check_backbone
from tutlib.models.fusion import fuse_conv_bn
from tutlib.models.weights import get_timm_name

MAX_PARAMETERS = 200_000_000
SMALL_SIZE = 64
CLASS_COUNT = 5
TOLERANCE = 2e-3


def find_smallest_member(family: str) -> tuple[int, str]:
    """Return the parameter count and name of the family's smallest architecture that has pretrained weights."""
    names: dict[str, str] = {}
    for name in timm.list_models(module=family, pretrained=True):
        names.setdefault(name.partition(".")[0], name)
    with torch.device("meta"):
        return min((count_parameters(timm.create_model(name)), name) for name in names.values())


def load_checked_backbone(name: str) -> tuple[nn.Module, Preprocess]:
    """Load the backbone at `SMALL_SIZE` if it accepts that size, and otherwise at its default size."""
    try:
        model, prepare = load_backbone(name, 2, SMALL_SIZE, pretrained=False)
        check_backbone(model, prepare)
    except TutlibError:
        model, prepare = load_backbone(name, 2, pretrained=False)
        check_backbone(model, prepare)
    return model, prepare


def assert_close(actual: Tensor, expected: Tensor, step: str) -> None:
    assert actual.shape == expected.shape, step
    assert (actual - expected).norm() <= TOLERANCE * expected.norm(), step


def check_contract(name: str, model: nn.Module, prepare: Preprocess) -> str:
    """Raise an exception if a step of `finetune` fails or changes the function. Returns a summary."""
    images = torch.randint(256, (2, 3, prepare.size, prepare.size), dtype=torch.uint8)
    inputs = prepare(images)
    features = extract_features(model, images, prepare)
    head = nn.Linear(features.shape[1], CLASS_COUNT)
    nn.init.zeros_(head.bias)  # A bias would hide errors in the small features of a random network.
    set_head(model, head)
    model_stages = stages(model)
    grouped = []
    for group in discriminative_groups(model, 1e-3):
        grouped.extend(group["params"])
    assert sorted(map(id, grouped)) == sorted(map(id, model.parameters())), "discriminative_groups"

    cut_count = 0
    body_names = list(model_stages)[1:-1]
    cut_names = body_names[len(body_names) // 2 :][:1] + body_names[-1:]
    with torch.no_grad():
        expected = model(inputs)
        assert_close(head(features), expected, "extract_features")
        assert_close(fuse_conv_bn(copy.deepcopy(model))(inputs), expected, "fuse_conv_bn")
        reloaded, _ = load_backbone(get_timm_name(name), CLASS_COUNT, prepare.size, pretrained=False, seed=1)
        reloaded.load_state_dict(model.state_dict())
        assert_close(reloaded(inputs), expected, "load_state_dict")
        for stage in cut_names:
            try:
                frozen_layers, trainable_layers = cut(model, stage)
            except TutlibError:
                continue
            activations = fuse_conv_bn(copy.deepcopy(frozen_layers))(inputs)
            assert isinstance(activations, Tensor), f"cut at {stage}"
            assert_close(trainable_layers(activations), expected, f"cut at {stage}")
            cut_count += 1

    unfreeze(freeze(model), statistics=False)
    logits = model.train()(inputs)
    assert logits.shape == (2, CLASS_COUNT), "train mode"
    logits.sum().backward()
    return f"size {prepare.size}, {len(model_stages)} stages, {cut_count} of {len(cut_names)} cuts"


def check_model(name: str) -> tuple[str, str]:
    """Return the outcome for one model, and its details."""
    try:
        model, prepare = load_checked_backbone(name)
    except TutlibError as error:
        return "refused", str(error)
    try:
        return "works", check_contract(name, model, prepare)
    except Exception as error:
        return "FAILED", repr(error)


def main() -> None:
    counts: collections.Counter[str] = collections.Counter()
    for argument in sys.argv[1:] or timm.list_modules():
        parameter_count = 0
        name = argument
        if argument in timm.list_modules():
            parameter_count, name = find_smallest_member(argument)
        outcome = "skipped"
        details = f"{parameter_count:,} parameters"
        if parameter_count <= MAX_PARAMETERS:
            outcome, details = check_model(name)
        counts[outcome] += 1
        print(f"{argument}: {name} ({details}) {outcome}", flush=True)
    print(dict(counts))
    sys.exit(1 if counts["FAILED"] else 0)


if __name__ == "__main__":
    main()
