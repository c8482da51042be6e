"""The ONNX file gives the results of `predict`, and is written only then."""

import io
import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import ExifTags, Image, ImageCms
from torch import nn

from tutlib import TutlibError
from tutlib.adapt import DomainAdversarial
from tutlib.classifier import Classifier, load_classifier
from tutlib.data.transforms import Preprocess, standardize
from tutlib.ensemble import Ensemble
from tutlib.exported import open_session, run_session
from tutlib.finetune import export
from tutlib.finetune.export import convert_to_onnx, export_classifier
from tutlib.finetune.quantization import round_weights
from tutlib.lora import add_lora
from tutlib.lowrank import factorize
from tutlib.models.backbones import load_backbone
from tutlib.models.multi_backbone import MultiBackbone, PooledBackbone
from tutlib.outliers import HeadInputRecorder, fit_outlier_detector

ROOT = Path(__file__).parents[2]
CLASSES = ["crêpe", "sea, lion", "猫"]
SIZE = 32


def build_cnn(channel_count=3):
    layers = [nn.Conv2d(channel_count, 8, 8, 8), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(128, 16), nn.Dropout(), nn.Linear(16, 3)).eval()


def build_classifier(kind):
    if kind == "multi_backbone":
        branches = [PooledBackbone("test_resnet", 32, [1]), PooledBackbone("test_vit", 16, [0])]
        branches[1].backbone.blocks = branches[1].backbone.blocks[:1]
        width = sum(branch(torch.zeros(1, 3, SIZE, SIZE)).shape[1] for branch in branches)
        return Classifier(MultiBackbone(branches, nn.Linear(width, 3)), None, CLASSES, Preprocess(SIZE))
    if kind == "dann":
        model = DomainAdversarial(build_cnn()[:4], 128, 3)
        return Classifier(model, None, CLASSES, standardize, size=SIZE)
    adapted = build_cnn(1)
    add_lora(adapted, ["4"], rank=2)
    for parameter in adapted.parameters():
        nn.init.normal_(parameter, std=0.1)
    model = Ensemble([factorize(build_cnn(1), rank=2), adapted])
    return Classifier(model, None, CLASSES, Preprocess(SIZE, (0.3,), (0.2,)))


def compute_outputs(classifier, images):
    """Return the probabilities and the head's inputs."""
    with torch.no_grad():
        outputs = HeadInputRecorder(classifier.model).eval()(classifier.prepare_images(images))
    return outputs[:, :3].softmax(1), outputs[:, 3:]


def add_detector(classifier):
    _, features = compute_outputs(classifier, torch.randint(256, (9, 3, SIZE, SIZE), dtype=torch.uint8))
    classifier.outlier_detector = fit_outlier_detector(features, torch.arange(9) % 3)


def compare_with_pytorch(classifier, content, tolerance):
    images = torch.randint(256, (7, 3, SIZE, SIZE), dtype=torch.uint8)
    probabilities, features = compute_outputs(classifier, images)
    scores = classifier.outlier_detector.compute_scores(features)
    expected = {"probabilities": probabilities.numpy(), "outlier_score": scores.numpy()}
    actual = run_session(open_session(content), images.permute(0, 2, 3, 1).numpy())
    assert list(actual) == ["probabilities", "outlier_score"]
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)


def write_images(directory):
    """Write one file for each decoding step of the documented script."""
    pixels = np.random.default_rng(0).integers(256, size=(15, 21, 4), dtype=np.uint8)
    transparent = Image.fromarray(pixels).resize((210, 150))
    opaque = transparent.convert("RGB")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # Swapping the tags of the red and green primaries gives a profile that visibly changes the pixels.
    profile = profile.replace(b"rXYZ", b"tXYZ").replace(b"gXYZ", b"rXYZ").replace(b"tXYZ", b"gXYZ")
    directory.mkdir()
    opaque.save(directory / "rotated.jpg", exif=exif)
    opaque.save(directory / "rotated.tiff", exif=exif)
    opaque.save(directory / "profile.jpg", icc_profile=profile)
    opaque.convert("L").save(directory / "gray.png")
    opaque.convert("P").save(directory / "palette.gif")
    opaque.convert("CMYK").save(directory / "cmyk.jpg")
    transparent.save(directory / "transparent.png", exif=exif)
    return sorted(directory.iterdir())


@pytest.fixture
def model_directory(tmp_path):
    Classifier(build_cnn(), None, CLASSES, Preprocess(SIZE)).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("is_format_1", [False, True])
def test_documented_script_matches_predict(
    is_format_1, model_directory, tmp_path, tutlib, monkeypatch, capfd
):
    if is_format_1:
        model_directory = shutil.copytree(ROOT / "tests/fixtures/format_1/classifier", tmp_path / "old")
    onnx_path = tmp_path / "out" / "model.onnx"
    result = tutlib("export", model_directory, "--out", onnx_path)
    assert result.output == f"Wrote {onnx_path}.\n"
    assert capfd.readouterr() == ("", "")
    assert [path.name for path in onnx_path.parent.glob("[!.]*")] == ["model.onnx"]
    assert b"site-packages" not in onnx_path.read_bytes()

    paths = write_images(tmp_path / "images")
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/deploying.md").read_text("utf-8"), re.DOTALL)
    script_path = tmp_path / "classify.py"
    script_path.write_text(source)
    output = io.StringIO()
    monkeypatch.setattr(sys, "argv", ["classify.py", str(onnx_path), *map(str, paths)])
    monkeypatch.setattr(sys, "stdout", output)
    read_pixels = runpy.run_path(str(script_path))["read_pixels"]

    classifier = load_classifier(model_directory)
    for path, expected in zip(paths, classifier.read_images(paths), strict=True):
        assert np.array_equal(read_pixels(path), expected.permute(1, 2, 0)), path.name
    predictions, _ = classifier.predict(paths)
    for line, prediction in zip(output.getvalue().splitlines(), predictions, strict=True):
        _, label, confidence = line.split("\t")
        assert label == prediction.label
        assert float(confidence) == pytest.approx(prediction.confidence, abs=1e-4)


@pytest.mark.parametrize("kind", ["multi_backbone", "dann", "grayscale_ensemble_of_lora_and_factorized"])
def test_export_matches_pytorch(kind):
    classifier = build_classifier(kind)
    classifier.intensity_ranges = {"integer": (0.0, 4095.0)}
    add_detector(classifier)
    content = convert_to_onnx(classifier)
    compare_with_pytorch(classifier, content, 1e-4)
    metadata = open_session(content).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["intensity_ranges"]) == {"integer": [0, 4095]}


def test_export_stores_and_multiplies_rounded_transformer_as_integers():
    model, prepare = load_backbone("test_vit", 3, SIZE, pretrained=False)
    model.blocks = model.blocks[:2]
    round_weights(model)
    nn.init.normal_(model.head.weight, std=0.1)
    classifier = Classifier(model, None, CLASSES, prepare)
    add_detector(classifier)
    content = convert_to_onnx(classifier)
    compare_with_pytorch(classifier, content, 0.01)
    graph = onnx.load_from_string(content).graph
    assert [node.op_type for node in graph.node].count("MatMulInteger") == 8
    assert len(content) < 4 * sum(parameter.numel() for parameter in model.parameters()) / 2.5

    session = open_session(content)
    images = torch.randint(256, (3, SIZE, SIZE, 3), dtype=torch.uint8).numpy()
    alone = run_session(session, images[:1])["probabilities"]
    torch.testing.assert_close(alone, run_session(session, images)["probabilities"][:1])


def test_export_refuses_file_that_differs_from_pytorch(model_directory, tmp_path, monkeypatch):
    def corrupt_weights(model):
        initializer = max(model.graph.initializer, key=lambda initializer: len(initializer.raw_data))
        initializer.raw_data = bytes(len(initializer.raw_data))

    monkeypatch.setattr(export, "store_compact_weights", corrupt_weights)
    with pytest.raises(TutlibError, match="differ from those of PyTorch by 0"):
        export_classifier(model_directory, tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


def test_export_refuses_outlier_scores_that_differ_from_pytorch(monkeypatch):
    classifier = Classifier(build_cnn(), None, CLASSES, Preprocess(SIZE))
    add_detector(classifier)
    monkeypatch.setattr("tutlib.finetune.exported_detector.NEIGHBOR_COUNT", 9)
    with pytest.raises(TutlibError, match="'outlier_score' differ from those of PyTorch"):
        convert_to_onnx(classifier)


def test_export_replaces_foreign_file_only_with_overwrite(model_directory, tmp_path, tutlib, monkeypatch):
    monkeypatch.setattr(export, "convert_to_onnx", lambda classifier: b"new")
    path = tmp_path / "model.onnx"
    path.write_bytes(b"mine")
    assert tutlib("export", model_directory, "--out", path).exit_code == 1
    assert path.read_bytes() == b"mine"
    assert tutlib("export", model_directory, "--out", path, "--overwrite").exit_code == 0
    assert path.read_bytes() == b"new"
    result = tutlib("export", model_directory, "--out", model_directory / "model.json", "--overwrite")
    assert "is an input" in result.output
