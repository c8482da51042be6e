import base64
import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from image_helpers import write_classes
from PIL import Image
from torch import nn

from tutlib.classifier import Classifier
from tutlib.data.transforms import Preprocess
from tutlib.finetune import evaluate_classifier, finetune
from tutlib.finetune.report import _render_saliency_maps
from tutlib.finetune.scored_images import Misclassification

# Markup that is also a valid directory name on Windows.
TROUSERS = "trousers &amp; 'jeans' 猫"
SNEAKERS = "sneakers_" + "x" * 60
WRONG_LABELS = {
    f"train/{TROUSERS}/planted.png",
    f"train/{SNEAKERS}/planted.png",
    f"val/{SNEAKERS}/planted.png",
    f"test/{TROUSERS}/planted.png",
}
INSPECT_PAGE = """() => ({
    overflow: document.documentElement.scrollWidth - innerWidth,
    scrolledTables: [...document.querySelectorAll('table:not(.matrix)')]
        .filter(table => table.offsetWidth > table.parentElement.clientWidth).length,
    smallestImage: Math.min(...[...document.images].map(image => image.naturalWidth && image.clientWidth)),
})"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A directory with data/, in which four labels are wrong, and the model/ that was trained on it."""
    directory = tmp_path_factory.mktemp("report")
    data = directory / "data"
    for split, count, offset in (("train", 40, 0), ("val", 10, 50), ("test", 12, 70)):
        write_classes(data / split, {TROUSERS: 1, SNEAKERS: 7}, count, offset)
    write_classes(data / "train", {"bag": 8}, 1)  # Leave-one-out cannot predict its only image.
    for index, name in enumerate(sorted(WRONG_LABELS), start=2):
        other_class = SNEAKERS if TROUSERS in name else TROUSERS
        (data / Path(name).parts[0] / other_class / f"{index}.png").rename(data / name)
    finetune(data, directory / "model", backbone="resnet18", size=64, epochs=0, device="cpu")
    return directory


def open_on_phone(browser, path):
    """Return the page, after checking that it is self-contained and fits a 360-pixel screen."""
    requests = []
    page = browser.new_page(viewport={"width": 360, "height": 740}, offline=True)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    layout = page.evaluate(INSPECT_PAGE)
    assert layout["overflow"] <= 0
    assert layout["scrolledTables"] == 0
    assert layout["smallestImage"] >= 128
    return page


def test_finetune_finds_planted_wrong_labels_in_every_split(directory):
    metrics = json.loads((directory / "model/metrics.json").read_bytes())
    entries = metrics["likely_wrong_labels"]
    assert {
        Path(entry["path"]).relative_to(directory / "data").as_posix() for entry in entries
    } == WRONG_LABELS
    assert all({entry["label"], entry["prediction"]} == {TROUSERS, SNEAKERS} for entry in entries)
    rows = list(csv.DictReader((directory / "model/errors.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [row["path"] for row in rows] == [str(directory / "data/test" / TROUSERS / "planted.png")]
    assert metrics["error_count"] == 1


def test_training_report_in_a_browser(directory, browser):
    page = open_on_phone(browser, directory / "model/report.html")
    headings = page.locator("h2").all_inner_texts()
    assert {"Errors: 1 of 24 test images", "Likely wrong labels: 4", "Training"} <= set(headings)
    assert "92.3%" in page.locator("#classes tr", has_text=TROUSERS).inner_text()  # 12 of 13
    assert page.locator("#wrong-labels img").count() == 4
    image, saliency_map = [element.bounding_box() for element in page.locator("#errors img").all()]
    assert saliency_map["y"] == image["y"]
    assert saliency_map["x"] > image["x"]


def test_evaluation_report_in_a_browser(directory, browser, tmp_path):
    write_classes(tmp_path / "new", {TROUSERS: 7, SNEAKERS: 7}, 1)
    write_classes(tmp_path / "new", {TROUSERS: 7}, 15, offset=100)
    write_classes(tmp_path / "new", {"unlisted": 0}, 1)
    markup = "<img src=missing.png>"
    rows = [(path, path.parent.name.replace("unlisted", markup)) for path in tmp_path.glob("new/*/*.png")]
    with (tmp_path / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *rows])
    evaluate_classifier(
        directory / "model", tmp_path / "new", tmp_path / "out", labels=tmp_path / "labels.csv"
    )

    page = open_on_phone(browser, tmp_path / "out/report.html")
    headings = page.locator("h2").all_inner_texts()
    assert "Errors: 15 of 16 images" in headings
    assert "Training" not in headings
    assert markup in page.locator(".warning").inner_text()
    assert page.locator("#errors img").count() == 2 * 12
    assert len((tmp_path / "out/errors.csv").read_bytes().splitlines()) == 1 + 15


def test_evaluate_repeats_the_test_scores_of_finetune(directory, tmp_path):
    expected = json.loads((directory / "model/metrics.json").read_bytes())
    actual = evaluate_classifier(directory / "model", directory / "data", tmp_path)
    for key in ("accuracy", "interval", "balanced_accuracy", "balanced_interval", "calibration_error"):
        assert actual[key] == pytest.approx(expected[key], abs=1e-3)


def test_overlay_marks_the_evidence_for_the_prediction_and_omits_unreadable_files():
    model = nn.Sequential(nn.Conv2d(1, 2, 1, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model[0].weight.data = torch.tensor([-1.0, 1.0]).view(2, 1, 1, 1)
    classifier = Classifier(model, None, ["dark", "bright"], Preprocess(56, (0.5,), (0.25,)))
    image = torch.full((1, 56, 56), 100, dtype=torch.uint8)
    image[:, 8:20, 36:48] = 160
    errors = [Misclassification(path=path, label="dark", prediction="bright", confidence=1) for path in "ab"]

    thumbnails = _render_saliency_maps(classifier, errors, {"a": image})
    assert list(thumbnails) == ["a"]
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(thumbnails["a"]))), dtype=int)
    redness = pixels[..., 0] - pixels[..., 2]
    assert redness[4 * 14, 4 * 42] > 150
    assert redness[4 * 42, 4 * 14] < 10
