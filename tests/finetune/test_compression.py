"""`compress` writes a usable smaller model, or refuses. Speeds are supplied, so that no test is timed."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from tutlib import TutlibError
from tutlib.classifier import Classifier, load_classifier
from tutlib.data.image_files import read_all
from tutlib.data.transforms import Preprocess
from tutlib.exported import load_exported_classifier
from tutlib.features import extract_features, fit_probe
from tutlib.finetune import compression, compression_candidates
from tutlib.finetune.compression import compress_classifier
from tutlib.finetune.compression_candidates import build_candidates
from tutlib.finetune.compression_measurement import Measurement, list_failures
from tutlib.finetune.export import convert_to_onnx
from tutlib.models.backbones import load_backbone
from tutlib.models.multi_backbone import MultiBackbone, PooledBackbone
from tutlib.outliers import fit_outlier_detector

CLASSES = ["red", "blue"]  # Not sorted, unlike the classes of a directory.
SIZE = 56


def list_candidates(classifier):
    return build_candidates(classifier, classifier.draw_image())


def write_colors(directory, names, count, seed):
    """Write noisy red images for the first name, and blue ones for the second."""
    generator = np.random.default_rng(seed)
    paths = []
    for name, channel in zip(names, (0, 2)):
        (directory / name).mkdir(parents=True)
        for index in range(count):
            pixels = generator.integers(100, size=(12, 12, 3), dtype=np.uint8)
            pixels[:, :, channel] += 150
            paths.append(directory / name / f"{index}.png")
            Image.fromarray(pixels).save(paths[-1])
    return paths


@pytest.fixture
def model_directory(tmp_path):
    layers = [nn.Conv2d(3, 64, 4, 4), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU()]
    backbone = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    images = torch.stack(read_all(write_colors(tmp_path / "source", CLASSES, 5, seed=0)))
    features = extract_features(backbone, images, Preprocess(SIZE))
    head = fit_probe(features, torch.tensor([0] * 5 + [1] * 5))
    Classifier(backbone.append(head), None, CLASSES, Preprocess(SIZE)).save(tmp_path / "model")
    return tmp_path / "model"


def test_compress_writes_smaller_model_that_predicts(model_directory, tmp_path, tutlib, monkeypatch):
    monkeypatch.setattr(compression, "measure_speeds", lambda contents: [10.0, 50.0])
    monkeypatch.setattr(compression, "MAX_SELECTION_COUNT", 20)
    paths = write_colors(tmp_path / "images", CLASSES, 20, seed=1)
    result = tutlib("compress", model_directory, tmp_path / "images", "--out", tmp_path / "small")
    assert result.exit_code == 0, result.output
    assert "8 validation images" in result.output

    metrics = json.loads((tmp_path / "small/metrics.json").read_text())
    assert (metrics["selection_count"], metrics["training_count"], metrics["held_out_count"]) == (20, 32, 8)
    assert metrics["size_ratio"] > 3
    assert metrics["speedup"] == 5
    assert metrics["compressed"]["balanced_accuracy"] == 1
    classifier = load_classifier(tmp_path / "small")
    assert classifier.input_size == 24
    assert classifier.outlier_detector is not None
    predictions, _ = classifier.predict(paths)
    assert [prediction.label for prediction in predictions] == [path.parent.name for path in paths]

    for directory, message in [("small", "already holds"), ("model", "must differ from the model directory")]:
        result = tutlib("compress", model_directory, tmp_path / "images", "--out", tmp_path / directory)
        assert message in result.output


def test_detector_loses_references_until_the_file_fits(model_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "measure_speeds", lambda contents: [10.0, 50.0])
    # 320 references of 64 bytes do not fit beside the weights.
    paths = write_colors(tmp_path / "images", CLASSES, 200, seed=1)
    metrics = compress_classifier(model_directory, tmp_path / "images", tmp_path / "small")
    assert 3 <= metrics["size_ratio"] < 3.02
    classifier = load_classifier(tmp_path / "small")
    assert 50 <= len(classifier.outlier_detector.references) < 320

    content = convert_to_onnx(classifier)
    assert len(content) == round(1e6 * metrics["compressed"]["megabytes"])
    (tmp_path / "small.onnx").write_bytes(content)
    actual, _ = load_exported_classifier(tmp_path / "small.onnx").predict(paths[::10])
    expected, _ = classifier.predict(paths[::10])
    assert [(each.label, each.outlier) for each in actual] == [
        (each.label, each.outlier) for each in expected
    ]


def test_compress_refuses_result_that_fails_on_test_split(model_directory, tmp_path, tutlib, monkeypatch):
    monkeypatch.setattr(compression, "measure_speeds", lambda contents: [10.0, 50.0])
    # With the training labels swapped, cross-validation is perfect, and only the test split shows the loss.
    write_colors(tmp_path / "images/train", CLASSES[::-1], 10, seed=1)
    write_colors(tmp_path / "images/test", CLASSES, 4, seed=2)
    result = tutlib("compress", model_directory, tmp_path / "images", "--out", tmp_path / "small")
    assert result.exit_code == 1
    assert "it loses 100.0 points" in result.output
    assert "8 test images" in result.output
    assert not (tmp_path / "small").exists()


def test_original_is_not_credited_for_images_that_it_memorized(tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "measure_speeds", lambda contents: [10.0, 50.0])
    monkeypatch.setattr(compression, "list_failures", lambda original, compressed: [])
    generator = np.random.default_rng(0)
    paths = []
    for index in range(60):  # Noise under arbitrary labels, which can only be memorized.
        paths.append(tmp_path / "images" / CLASSES[index % 2] / f"{index}.png")
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(paths[-1])
    labels = torch.arange(60) % 2
    backbone = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.AdaptiveAvgPool2d(7), nn.Flatten())
    features = extract_features(backbone, torch.stack(read_all(paths, SIZE)), Preprocess(SIZE))
    head = fit_probe(features, labels, penalty=0.1)
    assert head(features).argmax(1).equal(labels)
    classifier = Classifier(backbone.append(head), None, CLASSES, Preprocess(SIZE))
    classifier.outlier_detector = fit_outlier_detector(features, labels)
    classifier.save(tmp_path / "model")
    monkeypatch.setattr(compression, "convert_to_onnx", lambda classifier: b"file")
    monkeypatch.setattr(compression, "_score_file", lambda *arguments: 1.0)

    metrics = compress_classifier(tmp_path / "model", tmp_path / "images", tmp_path / "small")
    assert "fitted again without them" in metrics["note"]
    assert metrics["original"]["balanced_accuracy"] < 0.9


def test_compress_names_mismatched_classes(model_directory, tmp_path):
    write_colors(tmp_path / "images", ["Red", "green"], 10, seed=1)
    with pytest.raises(TutlibError, match=r"Without images: \['blue'\]. Not in the model: \['green'\]"):
        compress_classifier(model_directory, tmp_path / "images", tmp_path / "small")


@pytest.mark.parametrize(
    "compressed, expected",
    [
        (Measurement(3.0, 20.0, 0.88), []),
        (Measurement(3.6, 20.0, 0.95), ["it is 2.50 times smaller, and the minimum is 3"]),
        (Measurement(1.0, 19.0, 0.90), ["it is 1.90 times as fast, and the minimum is 2"]),
        (Measurement(1.0, 90.0, 0.879), ["it loses 2.1 points of balanced accuracy, and the maximum is 2"]),
    ],
)
def test_list_failures_applies_each_limit(compressed, expected):
    assert list_failures(Measurement(9.0, 10.0, 0.9), compressed) == expected


@pytest.mark.parametrize("is_pooled", [False, True])
def test_transformer_candidates_survive_saving(is_pooled, tmp_path):
    model, prepare = load_backbone("test_vit", 2, 112, pretrained=False)
    if is_pooled:
        model = MultiBackbone([PooledBackbone("test_vit", 112, [0])], nn.Linear(3 * 64, 2)).eval()
    candidates = list_candidates(Classifier(model, None, CLASSES, prepare))
    assert [candidate.classifier.input_size for candidate in candidates[:2]] == [48, 64]
    classifier = candidates[0].classifier
    classifier.save(tmp_path / "small")
    inputs = torch.randn(1, 3, 48, 48)
    torch.testing.assert_close(load_classifier(tmp_path / "small").model(inputs), classifier.model(inputs))


def test_candidates_include_each_branch_alone(monkeypatch):
    monkeypatch.setattr(compression_candidates, "SIZE_FRACTIONS", (1 / 2,))
    monkeypatch.setattr(compression_candidates, "MIN_PARAMETERS_FOR_TRUNCATED_STUDENT", 10**9)
    branches = [PooledBackbone("test_resnet", 64, [1]), PooledBackbone("test_vit", 64, [0])]
    width = sum(branch(torch.zeros(1, 3, 64, 64)).shape[1] for branch in branches)
    model = MultiBackbone(branches, nn.Linear(width, 2)).eval()
    candidates = list_candidates(Classifier(model, None, CLASSES, Preprocess(64)))
    expected = {"test_resnet alone at 32 px", "test_vit alone at 32 px", "the original backbone at 32 px"}
    assert {candidate.name for candidate in candidates} == expected
    assert [branch.size for branch in branches] == [64, 64]


def test_small_model_with_fixed_input_size_is_refused(tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * SIZE**2, 2))
    Classifier(model, None, CLASSES, Preprocess(SIZE)).save(tmp_path / "model")
    write_colors(tmp_path / "images", CLASSES, 10, seed=1)
    with pytest.raises(TutlibError, match="cannot shrink enough from 56 pixels"):
        compress_classifier(tmp_path / "model", tmp_path / "images", tmp_path / "small")


def test_truncated_student_survives_saving(tmp_path, monkeypatch):
    monkeypatch.setattr(compression_candidates, "STUDENT_SIZE_FRACTIONS", (4 / 7,))
    model = nn.Sequential(nn.Conv2d(3, 256, 9, padding=4), nn.Flatten(), nn.Linear(256 * SIZE**2, 2))
    (candidate,) = list_candidates(Classifier(model, None, CLASSES, Preprocess(SIZE)))
    assert candidate.name == "truncated efficientnet_b0 at 32 px"
    student = candidate.classifier.model
    assert sum(parameter.numel() for parameter in student.parameters()) < 900_000
    assert compression_candidates.get_feature_weights(candidate.classifier).shape == (
        student.head.in_features,
    )
    candidate.classifier.save(tmp_path / "small")
    inputs = torch.randn(1, 3, 32, 32)
    torch.testing.assert_close(load_classifier(tmp_path / "small").model(inputs), student(inputs))


def test_cropped_student_survives_saving(tmp_path, monkeypatch):
    monkeypatch.setattr(compression_candidates, "STUDENT_SIZE_FRACTIONS", ())
    monkeypatch.setattr(compression_candidates, "CROPPED_STUDENT_SIZE_FRACTIONS", (1,))
    model = nn.Sequential(nn.Conv2d(3, 600, 9, padding=4), nn.Flatten(), nn.Linear(600 * SIZE**2, 2))
    (candidate,) = list_candidates(Classifier(model, None, CLASSES, Preprocess(SIZE)))
    assert candidate.name == "efficientnet_b0 on the center at 56 px"
    candidate.classifier.save(tmp_path / "small")
    inputs = torch.randn(1, 3, SIZE, SIZE)
    expected = candidate.classifier.model(inputs)
    inputs[:, :, :8] = 0  # The border.
    torch.testing.assert_close(load_classifier(tmp_path / "small").model(inputs), expected)
