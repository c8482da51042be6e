import contextlib
import copy
import csv
import itertools
import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from torch import nn

from tutlib import TutlibError
from tutlib.adapt import DomainAdversarial
from tutlib.classifier import Classifier, Prediction, load_classifier, save_classifier
from tutlib.cli.images import predict_labels
from tutlib.data import ImageSet, Preprocess, standardize
from tutlib.ensemble import Ensemble
from tutlib.models import adapt_stem, load_backbone, replace_head
from tutlib.models.digits import fast_digit_features
from tutlib.models.small import small_cnn
from tutlib.outliers import fit_outlier_detector

FIXTURES = Path(__file__).parent / "fixtures/format_1"


def build_classifier(seed):
    model, prepare = load_backbone("test_efficientnet", 2, 32, pretrained=False, seed=seed)
    return Classifier(model, "test_efficientnet", [f"a{seed}", f"b{seed}"], prepare)


@pytest.mark.parametrize("kill_indices", list(itertools.product(range(3), repeat=2)))
def test_killed_saves_leave_a_loadable_model(tmp_path, monkeypatch, kill_indices):
    classifiers = [build_classifier(seed) for seed in range(3)]
    classifiers[0].save(tmp_path)
    replace = Path.replace
    for classifier, kill_index in zip(classifiers[1:], kill_indices):
        call_indices = itertools.count()

        def replace_or_kill(source, target, kill_index=kill_index, call_indices=call_indices):
            if next(call_indices) == kill_index:
                raise KeyboardInterrupt
            return replace(source, target)

        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(Path, "replace", replace_or_kill)
            classifier.save(tmp_path)
        loaded = load_classifier(tmp_path)
        expected = next(each for each in classifiers if each.classes == loaded.classes)
        assert loaded.model.classifier.weight.equal(expected.model.classifier.weight)


@pytest.mark.parametrize(
    "key, value, message",
    [
        ("size", 0, "size"),
        ("size", 32.5, "size"),
        ("size", "32", "size"),
        ("size", 10**6, "size"),
        ("mean", [0.5, 0.5], "mean"),
        ("mean", [float("nan")] * 3, "finite"),
        ("mean", ["0.5"] * 3, "number"),
        ("std", [0.2, 0, 0.2], "std > 0"),
        ("std", [1e-44] * 3, "not finite"),
        ("interpolation", "cubic", "interpolation"),
        ("classes", "ab", "classes"),
        ("classes", ["a", "b", "c"], "size mismatch"),
        ("intensity_ranges", {"integer": [5, 5]}, "low < high"),
        ("format_version", 3, "Upgrade"),
    ],
)
def test_invalid_description_is_rejected(tmp_path, key, value, message):
    build_classifier(0).save(tmp_path)
    description = json.loads((tmp_path / "model.json").read_bytes())
    section = description if key in description else description["preprocessing"]
    section[key] = value
    (tmp_path / "model.json").write_text(json.dumps(description))
    with pytest.raises(TutlibError, match=message):
        load_classifier(tmp_path).predict(FIXTURES / "images")


def test_weights_of_another_model_are_rejected(tmp_path):
    for seed in range(2):
        build_classifier(seed).save(tmp_path / str(seed))
    shutil.copy(tmp_path / "1/model.safetensors", tmp_path / "0")
    with pytest.raises(TutlibError, match="damaged, or belongs to another"):
        load_classifier(tmp_path / "0")


def draw_color_images(count, seed=0):
    """Noisy red and green images, of which a fifth have the other color's label."""
    generator = torch.Generator().manual_seed(seed)
    colors = torch.arange(count) % 2
    images = torch.randint(100, (count, 3, 8, 8), generator=generator, dtype=torch.uint8)
    images[torch.arange(count), colors] += 150
    labels = colors.clone()
    labels[: count // 5] = 1 - colors[: count // 5]
    return ImageSet(images, labels, ("red", "green"), "colors")


def build_color_model():
    head = nn.Linear(3, 2)
    head.load_state_dict({"weight": 5 * torch.eye(2, 3), "bias": torch.zeros(2)})
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)


def write_images(directory, images):
    directory.mkdir(exist_ok=True)
    paths = [directory / f"{index}.png" for index in range(len(images))]
    for path, image in zip(paths, images):
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(path)
    return paths


def build_dann():
    return DomainAdversarial(*fast_digit_features(), classes=2), standardize, 28


def build_ensemble():
    return Ensemble([small_cnn(2, seed=seed) for seed in range(2)]), Preprocess(28), None


def build_grayscale_model():
    model = small_cnn(2)
    adapt_stem(model, 1)
    return model, Preprocess(28, (0.5,), (0.1,)), None


@pytest.mark.parametrize("build", [build_dann, build_ensemble, build_grayscale_model])
def test_saved_model_predicts_like_the_original(tmp_path, build):
    torch.manual_seed(0)
    model, prepare, size = build()
    save_classifier(model, ("a", "b"), prepare, tmp_path / "model", size=size)
    assert model.training
    gray_images = torch.randint(256, (3, 1, 28, 28), dtype=torch.uint8)
    images = gray_images.expand(-1, 3, -1, -1)
    paths = write_images(tmp_path, images)
    predictions, _ = load_classifier(tmp_path / "model", "cpu").predict(paths)

    logits = model.eval()(prepare(gray_images if build is build_grayscale_model else images))
    probabilities = logits.softmax(2).mean(1) if build is build_ensemble else logits.softmax(1)
    for prediction, expected in zip(predictions, probabilities, strict=True):
        _, label, confidence = prediction
        assert label == "ab"[expected.argmax()]
        assert confidence == pytest.approx(expected.max().item(), abs=1e-5)
        assert prediction.outlier is None


class Doubling(nn.Module):
    def forward(self, inputs):
        return 2 * inputs


def build_hooked_model():
    model = build_color_model()
    model[1].register_forward_hook(lambda layer, inputs, output: 2 * output)
    return model


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"model": build_color_model().append(Doubling())}, r"layer '3' \(Doubling\)"),
        ({"model": build_hooked_model()}, r"other outputs.*layer '1' \(Flatten\)"),
        ({"model": nn.Linear(5, 2)}, "cannot run"),
        ({"classes": ["a", "b", "c"]}, r"3 names.*got \(1, 2\)"),
        ({"classes": "ab"}, "list of strings"),
        ({"classes": ["a", "a"]}, "distinct"),
        ({"prepare": torch.Tensor.float}, "Cannot save prepare"),
        ({"prepare": standardize}, "size must be"),
        ({"prepare": Preprocess(8, (0.5,) * 4, (0.5,) * 4)}, "1 or 3 channels"),
        ({"size": 9}, "prepare.size=8"),
        ({"held_out": draw_color_images(10)}, "held_out must have the classes"),
    ],
)
def test_unloadable_model_is_refused_before_writing(tmp_path, changes, message):
    arguments = {"model": build_color_model(), "classes": ["a", "b"], "prepare": Preprocess(8)} | changes
    with pytest.raises(TutlibError, match=message):
        save_classifier(directory=tmp_path / "model", **arguments)
    assert list(tmp_path.iterdir()) == []


def test_detector_of_another_head_is_refused(tmp_path):
    classifier = build_classifier(0)
    classifier.outlier_detector = fit_outlier_detector(torch.rand(9, 5), torch.arange(9))
    with pytest.raises(TutlibError, match="fitted to 5 features"):
        classifier.save(tmp_path)


def test_save_classifier_replaces_a_model_only_with_overwrite(tmp_path):
    arguments = (Preprocess(8), tmp_path)
    save_classifier(build_color_model(), ["a", "b"], *arguments)
    with pytest.raises(TutlibError, match="overwrite=True"):
        save_classifier(build_color_model(), ["c", "d"], *arguments)
    assert load_classifier(tmp_path).classes == ["a", "b"]
    save_classifier(build_color_model(), ["c", "d"], *arguments, overwrite=True)
    assert load_classifier(tmp_path).classes == ["c", "d"]


@pytest.mark.parametrize("is_ensemble", [False, True])
def test_held_out_images_calibrate_confidences_and_mark_outliers(tmp_path, is_ensemble):
    model = build_color_model()
    if is_ensemble:
        model = Ensemble([model, build_color_model()])
    original_state = copy.deepcopy(model.state_dict())
    save_classifier(
        model, ["red", "green"], Preprocess(8), tmp_path / "model", held_out=draw_color_images(200)
    )
    torch.testing.assert_close(model.state_dict(), original_state)
    assert sorted(path.name for path in (tmp_path / "model").iterdir()) == ["model.json", "model.safetensors"]

    images = draw_color_images(40, seed=1).images
    images[0] = images[0].flip(0)  # Blue.
    write_images(tmp_path / "new", images)
    result = CliRunner().invoke(predict_labels, [str(tmp_path / "model"), str(tmp_path / "new")])
    blue_row, *rows = csv.DictReader(result.stdout.splitlines())
    assert list(blue_row) == ["path", "label", "confidence", "outlier"]
    assert blue_row["outlier"] == "True"
    assert [row["outlier"] for row in rows].count("False") >= 33
    assert [float(row["confidence"]) for row in rows] == pytest.approx([0.8] * 39, abs=0.03)


def test_outlier_column_is_empty_without_a_detector():
    result = CliRunner().invoke(predict_labels, [str(FIXTURES / "classifier"), str(FIXTURES / "images")])
    assert {row["outlier"] for row in csv.DictReader(result.stdout.splitlines())} == {""}


def test_copied_prediction_keeps_its_outlier_flag():
    assert copy.deepcopy(Prediction("a.png", "cat", 0.5, True)).outlier is True


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_documented_code_loads_a_plain_model_without_tutlib(tmp_path, monkeypatch, backbone):
    manual = (Path(__file__).parents[1] / "docs/saved-models.md").read_text(encoding="utf-8")
    code = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[-1]
    assert "tutlib" not in code
    monkeypatch.chdir(tmp_path)
    model, prepare = load_backbone(backbone, 5, 32, pretrained=False)
    replace_head(model, 2)
    save_classifier(model, ["red", "green"], prepare, "model", held_out=draw_color_images(20))
    (path,) = write_images(tmp_path, torch.randint(256, (1, 3, 32, 32), dtype=torch.uint8))
    path.rename("photo.png")

    variables = {}
    exec(code, variables)
    (prediction,), _ = load_classifier("model", "cpu").predict("photo.png")
    assert variables["probabilities"].max().item() == pytest.approx(prediction.confidence, abs=1e-5)
