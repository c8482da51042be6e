import csv
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from tutlib import TutlibError
from tutlib.classifier import load_classifier, save_classifier
from tutlib.data.image_set import ImageSet
from tutlib.data.transforms import Preprocess
from tutlib.finetune import evaluate_classifier
from tutlib.metrics import Accuracy

CLASSES = ["Sea lion", "caf\u00e9", "=A"]
RED, GREEN, BLUE = range(3)


def draw_pixels(generator, channel):
    pixels = generator.integers(0, 100, (32, 32, 3), dtype=np.uint8)
    pixels[..., channel] += 100
    return pixels


def write_images(directory, channels):
    """Write 0.png, 1.png, … as noise in which the given channel is the brightest."""
    directory.mkdir(parents=True)
    generator = np.random.default_rng(torch.randint(2**31, ()).item())
    for index, channel in enumerate(channels):
        Image.fromarray(draw_pixels(generator, channel)).save(directory / f"{index}.png")


def save_color_model(directory, classes=CLASSES, **options):
    """Save a model whose class index is the brightest channel."""
    convolution = nn.Conv2d(3, 3, 1, bias=False)
    convolution.weight.data = torch.eye(3).view(3, 3, 1, 1)
    head = nn.Linear(3, 3)
    head.load_state_dict({"weight": 2 * torch.eye(3), "bias": torch.zeros(3)})
    model = nn.Sequential(convolution, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    save_classifier(model, classes, Preprocess(32), directory, **options)
    return directory


@pytest.fixture
def model(tmp_path):
    return save_color_model(tmp_path / "model")


def test_evaluate_matches_labels_by_name_and_agrees_with_predict(tmp_path, model, tutlib):
    data = tmp_path / "new"
    write_images(data / "sea_lion", [RED] * 5 + [BLUE])
    write_images(data / "CAFE\u0301", [GREEN, GREEN, RED, RED])
    write_images(data / "ant", [RED] * 3)
    (data / "sea_lion/broken.jpg").write_bytes(b"junk")

    result = tutlib("evaluate", model, data, "--out", tmp_path / "out")
    assert result.exit_code == 0
    assert "every image is scored" in result.output
    assert "broken.jpg" in result.output
    assert "leave out 3 images of classes that the model does not have: ant." in result.output
    metrics = json.loads((tmp_path / "out/metrics.json").read_bytes())
    assert (metrics["split"], metrics["counts"]) == ("all", {"all": 10, "skipped": 4})
    assert metrics["unknown_classes"] == {"ant": 3}
    assert metrics["accuracy"] == 0.7
    assert metrics["balanced_accuracy"] == pytest.approx((5 / 6 + 2 / 4) / 2)
    assert [row["recall"] for row in metrics["per_class"].values()] == [5 / 6, 2 / 4, None]
    assert metrics["outlier_fraction"] is None

    predictions, _ = load_classifier(model).predict([data / "sea_lion", data / "CAFE\u0301"])
    confidences = {prediction.path: prediction.confidence for prediction in predictions}
    assert min(confidences.values()) > 0.9  # They share one bin.
    assert metrics["calibration_error"] == pytest.approx(np.mean(list(confidences.values())) - 0.7, abs=1e-5)
    header, *rows = csv.reader((tmp_path / "out/errors.csv").read_text(encoding="utf-8-sig").splitlines())
    assert header == ["path", "label", "prediction", "confidence"]
    assert sorted(row[:3] for row in rows) == [
        [str(data / "CAFE\u0301/2.png"), "caf\u00e9", "Sea lion"],
        [str(data / "CAFE\u0301/3.png"), "caf\u00e9", "Sea lion"],
        [str(data / "sea_lion/5.png"), "Sea lion", "'=A"],
    ]
    expected_confidences = sorted((confidences[row[0]] for row in rows), reverse=True)
    assert [float(row[3]) for row in rows] == pytest.approx(expected_confidences, abs=1e-4)
    assert metrics["error_count"] == 3
    assert [entry["path"] for entry in metrics["likely_wrong_labels"]] == [row[0] for row in rows]


@pytest.mark.parametrize(
    "directories, split, count",
    [
        (["train", "val", "test"], "test", 3),
        (["train", "val"], "validation", 2),
        (["test"], "test", 3),
        (["train"], "all", 1),
    ],
)
def test_evaluate_scores_the_most_held_out_split(tmp_path, model, directories, split, count):
    sizes = {"train": 1, "val": 2, "test": 3}
    for name in directories:
        write_images(tmp_path / "new" / name / "Sea lion", [RED] * sizes[name])
    metrics = evaluate_classifier(model, tmp_path / "new", tmp_path / "out")
    assert (metrics["split"], metrics["counts"][split]) == (split, count)
    assert metrics["other_split_count"] == sum(sizes[name] for name in directories) - count


@pytest.mark.parametrize("classes, accuracy", [(["x", "A", "y"], 1), (["a", "A", "y"], 0)])
def test_single_letters_differ_only_if_the_model_has_both(tmp_path, classes, accuracy):
    write_images(tmp_path / "new/a", [GREEN] * 2)
    model = save_color_model(tmp_path / "model", classes)
    assert evaluate_classifier(model, tmp_path / "new", tmp_path / "out")["accuracy"] == accuracy


def test_evaluate_reads_a_label_table_and_never_replaces_it(tmp_path, model, tutlib):
    write_images(tmp_path / "new", [RED, GREEN, GREEN, GREEN])
    table = tmp_path / "errors.csv"
    table.write_text("file,label\n0,sea lion\n1,Café\n2,Café\n3,sea lion\n", encoding="utf-8")
    arguments = ["evaluate", model, tmp_path / "new", "--labels", table, "--overwrite", "--out"]
    assert "Accuracy 75.0%" in tutlib(*arguments, tmp_path / "out").output
    assert "is an input" in tutlib(*arguments, tmp_path).output


def test_evaluate_names_both_class_lists_if_none_matches(tmp_path, model):
    write_images(tmp_path / "new/ant", [RED])
    write_images(tmp_path / "new/bee", [RED])
    with pytest.raises(TutlibError, match=r"\(ant, bee\).*\(Sea lion, café, =A\)"):
        evaluate_classifier(model, tmp_path / "new", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_evaluate_rejects_a_directory_without_readable_images(tmp_path, model):
    write_images(tmp_path / "new/café", [])
    (tmp_path / "new/café/broken.png").write_bytes(b"junk")
    with pytest.raises(TutlibError, match="None of the 1 images.*broken.png"):
        evaluate_classifier(model, tmp_path / "new", tmp_path / "out")


def test_copies_count_once_in_the_intervals(tmp_path, model):
    write_images(tmp_path / "new/café", [GREEN] * 6)
    for index in range(6):
        shutil.copy(tmp_path / f"new/café/{index}.png", tmp_path / f"new/café/copy{index}.png")
    metrics = evaluate_classifier(model, tmp_path / "new", tmp_path / "out")
    assert (metrics["counts"]["all"], metrics["effective_count"]) == (12, 6)
    assert metrics["interval"] == pytest.approx(Accuracy(1, 6).interval())


def test_outlier_fraction_is_that_of_predict(tmp_path):
    generator = np.random.default_rng(0)
    labels = torch.arange(90) % 3
    images = torch.from_numpy(np.stack([draw_pixels(generator, label) for label in labels.tolist()]))
    held_out = ImageSet(images.permute(0, 3, 1, 2), labels, CLASSES, "colors")
    model = save_color_model(tmp_path / "model", held_out=held_out)
    write_images(tmp_path / "new/café", [GREEN] * 7)
    Image.new("RGB", (32, 32), "white").save(tmp_path / "new/café/white.png")
    predictions, _ = load_classifier(model).predict(tmp_path / "new")
    expected = np.mean([prediction.outlier for prediction in predictions])
    assert 0 < expected < 1
    assert evaluate_classifier(model, tmp_path / "new", tmp_path / "out")["outlier_fraction"] == expected


def test_evaluate_replaces_only_its_own_unedited_files(tmp_path, model):
    write_images(tmp_path / "new/café", [GREEN])
    (model / "report.html").write_text("from finetune")
    with pytest.raises(TutlibError, match="report.html.*--overwrite"):
        evaluate_classifier(model, tmp_path / "new", model)
    assert (model / "report.html").read_text() == "from finetune"
    assert not (model / "metrics.json").exists()

    evaluate_classifier(model, tmp_path / "new", model, overwrite=True)
    write_images(tmp_path / "new/Sea lion", [GREEN])
    evaluate_classifier(model, tmp_path / "new", model)
    assert json.loads((model / "metrics.json").read_bytes())["accuracy"] == 0.5


def test_file_that_appears_during_the_run_is_kept_and_no_result_is_lost(tmp_path, model):
    write_images(tmp_path / "new/café", [GREEN])
    out = tmp_path / "out"
    out.mkdir()
    with pytest.raises(TutlibError, match="saved as .*metrics-recovered"):
        evaluate_classifier(
            model, tmp_path / "new", out, log=lambda _: (out / "metrics.json").write_text("1")
        )
    assert (out / "metrics.json").read_text() == "1"
    assert (out / "report.html").exists()
    assert (out / "errors.csv").exists()
