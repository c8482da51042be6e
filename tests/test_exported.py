"""`predict` gives the same table for an exported file as for its model directory, without torch."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from PIL import ExifTags, Image
from torch import nn

from tutlib.classifier import Classifier
from tutlib.data import ImageSet, Preprocess
from tutlib.finetune.export import export_classifier

CLASSES = ["crêpe", "=sea, lion", "猫"]
SIZE = 16
PREDICT_WITHOUT_TORCH = """
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
from tutlib.cli import main
main(["predict", *sys.argv[1:]], standalone_mode=False)
unexpected = {"torch", "timm", "onnx", "scipy"} & set(sys.modules)
assert not unexpected, unexpected
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""


def draw_pixels(generator, channel):
    pixels = generator.integers(100, size=(SIZE, SIZE, 3), dtype=np.uint8)
    pixels[:, :, channel] += 150
    return pixels


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Provide model/, model.onnx and images/, which has inliers, outliers and unreadable files."""
    directory = tmp_path_factory.mktemp("exported")
    generator = np.random.default_rng(0)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(32, 3)).eval()
    labels = torch.arange(30) % 3
    pixels = np.stack([draw_pixels(generator, label) for label in labels])
    held_out = ImageSet(torch.from_numpy(pixels).permute(0, 3, 1, 2), labels, tuple(CLASSES), "colors")
    prepare = Preprocess(SIZE, center_crop=True)
    classifier = Classifier(model, None, CLASSES, prepare, {"integer": (0.0, 1000.0)})
    classifier.outlier_detector = classifier.calibrate(held_out).outlier_detector
    classifier.save(directory / "model")
    export_classifier(directory / "model", directory / "model.onnx")

    image_directory = directory / "images"
    image_directory.mkdir()
    for index in range(6):
        Image.fromarray(draw_pixels(generator, index % 3)).save(image_directory / f"inlier{index}.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.linear_gradient("L").resize((90, 50)).save(image_directory / "rotated.jpg", exif=exif)
    Image.fromarray(np.full((9, 9), 300, np.uint16)).save(image_directory / "wide.png")
    (image_directory / "empty.jpg").touch()
    return directory


def read_table(result):
    assert result.exit_code == 0, result.output
    return list(csv.DictReader(io.StringIO(result.stdout)))


def set_metadata(content, **changes):
    """Return the file without its checksum. A value of None removes its key."""
    model = onnx.load_from_string(content)
    values = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    values |= {"sha256": None, **changes}
    kept_values = {key: value for key, value in values.items() if value is not None}
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in kept_values.items()})
    return model.SerializeToString()


def change_one_weight(content):
    weight = max(onnx.load_from_string(content).graph.initializer, key=lambda each: len(each.raw_data))
    index = content.index(weight.raw_data)
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


def test_exported_file_gives_the_table_of_its_directory(directory, tutlib):
    expected_result = tutlib("predict", directory / "model", directory / "images")
    actual_result = tutlib("predict", directory / "model.onnx", directory / "images")
    assert actual_result.stderr == expected_result.stderr
    assert "empty.jpg: not an image" in actual_result.stderr
    expected_rows = read_table(expected_result)
    assert {row["outlier"] for row in expected_rows} == {"True", "False"}
    for actual, expected in zip(read_table(actual_result), expected_rows, strict=True):
        assert float(actual.pop("confidence")) == pytest.approx(float(expected.pop("confidence")), abs=1.1e-4)
        assert actual == expected


def test_predict_with_exported_file_does_not_import_torch(directory, tmp_path):
    arguments = [directory / "model.onnx", directory / "images", "--csv", tmp_path / "table.csv"]
    result = subprocess.run([sys.executable, "-c", PREDICT_WITHOUT_TORCH, *arguments], capture_output=True)
    assert result.returncode == 0, result.stderr
    assert len((tmp_path / "table.csv").read_bytes().splitlines()) == 9


def test_file_without_detector_and_checksum_has_empty_outlier_column(directory, tmp_path, tutlib):
    content = set_metadata((directory / "model.onnx").read_bytes(), outlier_threshold=None)
    model = onnx.load_from_string(content)
    del model.graph.output[1]
    onnx.save(model, tmp_path / "old.onnx")
    actual_rows = read_table(tutlib("predict", tmp_path / "old.onnx", directory / "images"))
    expected_rows = read_table(tutlib("predict", directory / "model.onnx", directory / "images"))
    assert actual_rows == [row | {"outlier": ""} for row in expected_rows]


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda content: b"", "is damaged, or is not an ONNX file"),
        (lambda content: b"<html>", "is damaged, or is not an ONNX file"),
        (lambda content: content[: len(content) // 2], "is damaged, or is not an ONNX file"),
        (change_one_weight, "does not match its sha256"),
        (lambda content: content.replace(b"center_crop", b"whole_image"), "does not match its sha256"),
        (lambda content: set_metadata(content, classes=None), "is not from `tutlib export`"),
        (lambda content: set_metadata(content, classes=["a", "b"]), "rows of shape [2], got [3]"),
        (lambda content: set_metadata(content, classes="abc"), "classes must be a list"),
        (lambda content: set_metadata(content, size=8), "rows of shape [8, 8, 3], got [16, 16, 3]"),
        (lambda content: set_metadata(content, resize_mode="pad"), "resize_mode must be one of"),
        (lambda content: set_metadata(content, intensity_ranges={"float": [1, 1]}), "low < high"),
    ],
)
def test_predict_rejects_foreign_or_damaged_file(directory, tmp_path, tutlib, capfd, change, message):
    path = tmp_path / "changed.onnx"
    path.write_bytes(change((directory / "model.onnx").read_bytes()))
    result = tutlib("predict", path, directory / "images")
    assert result.exit_code == 1
    assert str(path) in result.stderr
    assert message in result.stderr
    assert result.stdout == ""
    assert capfd.readouterr() == ("", "")


def test_predict_names_missing_file(directory, tutlib):
    result = tutlib("predict", "absent.onnx", directory / "images")
    assert "Cannot read absent.onnx: No such file" in result.stderr


def test_predict_rejects_gpu_for_exported_file(directory, tutlib):
    result = tutlib("predict", directory / "model.onnx", directory / "images", "--device", "cuda")
    assert "device must be auto or cpu" in result.stderr


def test_csv_never_replaces_the_exported_file(directory, tmp_path, tutlib):
    path = tmp_path / "model_without_suffix"
    path.write_bytes((directory / "model.onnx").read_bytes())
    result = tutlib("predict", path, directory / "images", "--csv", path, "--overwrite")
    assert "is an input" in result.stderr
