import csv
import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from image_helpers import write_classes
from PIL import Image
from safetensors.torch import load_file

from tutlib import TutlibError
from tutlib.classifier import load_classifier
from tutlib.finetune import finetune

FAST_OPTIONS = ["--size", "32", "--device", "cpu"]
RESULT_NAMES = {"model.safetensors", "model.json", "metrics.json", "report.html", "errors.csv"}


def train_head(data_directory, **options):
    options = {"backbone": "resnet18", "size": 32, "epochs": 0} | options
    return finetune(data_directory, data_directory.with_name("model"), **options)


def compute_recall(model_directory, class_directory):
    predictions, _ = load_classifier(model_directory).predict(class_directory)
    return np.mean([prediction.label == class_directory.name for prediction in predictions])


def test_finetune_and_predict_handle_a_cluttered_directory(tmp_path, tutlib, monkeypatch):
    data, output = tmp_path / "my photos", tmp_path / "model"
    write_classes(data / "Train", {"=1+1": 0, "cafe\u0301 & co": 1, "猫 $x$": 8, ".ipynb_checkpoints": 2}, 15)
    write_classes(data / "TEST", {"caf\u00e9 & co": 1, "猫 $x$": 8}, offset=20)
    (data / "Train/empty").mkdir()
    for name in ("broken.jpg", "._0.png", "Thumbs.db", "notes.txt"):
        (data / "Train/=1+1" / name).write_bytes(b"junk")
    shutil.copy(data / "Train/猫 $x$/0.png", data / "TEST/猫 $x$/copy.png")

    result = tutlib("finetune", data, "--out", output, "--size", 64)
    assert result.exit_code == 0
    assert "=1+1: no test images, too few distinct images to judge" in result.output
    assert {path.name for path in output.iterdir()} == RESULT_NAMES
    metrics = json.loads((output / "metrics.json").read_bytes())
    assert metrics["classes"] == ["=1+1", "caf\u00e9 & co", "猫 $x$"]
    assert metrics["counts"] == {"train": 35, "validation": 9, "test": 17, "skipped": 1}
    assert (metrics["split"], metrics["chosen"]) == ("test", "head only")
    assert metrics["accuracy"] > 0.8
    assert metrics["skipped"][0]["path"].endswith("broken.jpg")
    assert len(metrics["duplicates_across_splits"]) == 1
    assert "caf\u00e9 &amp; co" in (output / "report.html").read_text(encoding="utf-8")

    with monkeypatch.context() as offline:
        offline.setattr("tutlib.models.backbones.fetch_weights", None)
        paths = data / "TEST", data / "Train/=1+1/0.png"
        assert tutlib("predict", output, *paths, "--csv", tmp_path / "p.csv").exit_code == 0
    *rows, formula_row = csv.DictReader((tmp_path / "p.csv").read_text(encoding="utf-8-sig").splitlines())
    assert np.mean([row["label"] in row["path"] for row in rows]) == pytest.approx(metrics["accuracy"])
    assert formula_row["label"] == "'=1+1"
    assert 0 < float(formula_row["confidence"]) <= 1


def test_finetune_learns_a_rare_class_and_reports_it_per_class(tmp_path):
    data = write_classes(tmp_path / "data", {"sneaker": 7}, 200)
    write_classes(data, {"boot": 9}, 8)
    new = write_classes(tmp_path / "new", {"sneaker": 7, "boot": 9}, 100, offset=300)
    lines = []
    metrics = train_head(data, size=64, epochs=None, log=lines.append)

    assert compute_recall(tmp_path / "model", new / "boot") > 0.8
    assert compute_recall(tmp_path / "model", new / "sneaker") > 0.8
    boot, sneaker = metrics["per_class"]["boot"], metrics["per_class"]["sneaker"]
    assert (boot["count"], boot["too_few_to_judge"]) == (2, True)
    assert (sneaker["count"], sneaker["too_few_to_judge"]) == (40, False)
    assert metrics["balanced_accuracy"] == pytest.approx((boot["recall"] + sneaker["recall"]) / 2)
    assert metrics["majority_baseline"] == pytest.approx(40 / 42)
    assert metrics["balanced_interval"][0] < 0.7
    assert list(metrics["validation_balanced_accuracy"]) == ["head only"]
    for text in ("\n".join(lines), (tmp_path / "model/report.html").read_text(encoding="utf-8")):
        assert "too few distinct images to judge" in text
        assert "± 0.0" not in text


def test_finetune_sees_a_subject_at_the_end_of_a_tall_image(tmp_path):
    generator = np.random.default_rng(0)
    for name, color in {"green": (0, 200, 0), "purple": (160, 0, 200)}.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        for index in range(20):
            pixels = generator.integers(0, 256, (120, 30, 3), dtype=np.uint8)
            pixels[-30:] = color
            Image.fromarray(pixels).save(tmp_path / "data" / name / f"{index}.png")
    assert train_head(tmp_path / "data")["balanced_accuracy"] == 1
    assert compute_recall(tmp_path / "model", tmp_path / "data/green") == 1


@pytest.mark.parametrize("dtype, level", [("uint16", 900), ("int32", 90_000), ("float32", 3e-4)])
def test_finetune_stores_one_intensity_scale_for_the_dataset(tmp_path, dtype, level):
    """The classes differ only in brightness, which a scale per image would remove."""
    generator = np.random.default_rng(0)
    for name, factor in {"dim": 1, "bright": 4}.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        for index in range(15):
            values = level * factor * generator.random((32, 32))
            Image.fromarray(values.astype(dtype)).save(tmp_path / "data" / name / f"{index}.tif")
    assert train_head(tmp_path / "data")["balanced_accuracy"] == 1
    assert compute_recall(tmp_path / "model", tmp_path / "data/dim") == 1
    assert compute_recall(tmp_path / "model", tmp_path / "data/bright") == 1


def test_finetune_refuses_a_backbone_before_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr("tutlib.finetune.pipeline.load_dataset", None)
    with pytest.raises(TutlibError, match="size=16"):
        train_head(write_classes(tmp_path / "data", {"a": 0, "b": 1}), backbone="densenet121", size=16)


def test_finetune_skips_a_looping_symlink(tmp_path):
    data = write_classes(tmp_path / "data", {"a": 0, "b": 1})
    (data / "a/loop.png").symlink_to("loop.png")
    (data / "b/parent").symlink_to(data)
    metrics = train_head(data)
    assert [entry["path"] for entry in metrics["skipped"]] == [str(data / "a/loop.png")]
    assert metrics["counts"]["train"] + metrics["counts"]["validation"] == 16


def test_test_labels_do_not_affect_the_model(tmp_path):
    for name, test_classes in (("correct", {"a": 0, "b": 6}), ("swapped", {"a": 6, "b": 0})):
        write_classes(tmp_path / name / "train", {"a": 0, "b": 6})
        write_classes(tmp_path / name / "test", test_classes, offset=20)
        finetune(tmp_path / name, tmp_path / f"{name}-model", size=32, epochs=1)
    actual = load_file(tmp_path / "swapped-model/model.safetensors")
    torch.testing.assert_close(actual, load_file(tmp_path / "correct-model/model.safetensors"))


@pytest.fixture(scope="module")
def clothes(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("data") / "data", {"a": 0, "b": 1, "c": 7, "d": 8}, 40)


# With a head that predicts one class, the saved weights are certain to be tuned ones.
CLI_WITH_CONSTANT_HEAD = """
import tutlib.cli
from tutlib.finetune import head, probing
probing.cross_validate_head = lambda features, *arguments: head.cross_validate_head(0 * features, *arguments)
probing.needs_second_backbone = lambda *arguments: False
tutlib.cli.main()
"""


def test_killed_run_resumes_to_the_same_result(tmp_path, clothes):
    def build_command(name):
        arguments = ["finetune", clothes, "--out", tmp_path / name, "--epochs", "3", *FAST_OPTIONS]
        return [sys.executable, "-c", CLI_WITH_CONSTANT_HEAD, *arguments]

    subprocess.run(build_command("uninterrupted"), check=True)
    for checkpoint in ("phase0.pt", "phase1.pt"):
        with subprocess.Popen(build_command("killed")) as process:
            while not (tmp_path / "killed/.tutlib-work" / checkpoint).exists():
                assert process.poll() is None
                time.sleep(0.01)
            process.kill()
    assert not (tmp_path / "killed/metrics.json").exists()
    subprocess.run(build_command("killed"), check=True)
    assert json.loads((tmp_path / "uninterrupted/metrics.json").read_bytes())["chosen"] != "head only"
    for name in RESULT_NAMES:
        assert (tmp_path / "killed" / name).read_bytes() == (tmp_path / "uninterrupted" / name).read_bytes()


COMPARE_WITH_ONE_PROCESS = """
import copy, torch
from tutlib.data import Batches
from tutlib._utils.distributed import join_process_group
from tutlib.train import fit
torch.manual_seed(0)
expected = torch.nn.Linear(4, 2)
actual = copy.deepcopy(expected)
batches = Batches(torch.randn(32, 4), torch.randint(2, (32,)), batch_size=8)
fit(expected, batches, epochs=2, lr=0.1)
with join_process_group(torch.device("cpu")):
    fit(actual, batches, epochs=2, lr=0.1)
torch.testing.assert_close(actual.state_dict(), expected.state_dict())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="gloo on loopback is set up for Linux only")
def test_two_processes_train_one_model(tmp_path, clothes, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    arguments = [
        "-m",
        "tutlib",
        "finetune",
        clothes,
        "--out",
        tmp_path / "two",
        "--epochs",
        "1",
        *FAST_OPTIONS,
    ]
    assert subprocess.check_output(torchrun + arguments, text=True, timeout=300).count("Kept") == 1
    actual = json.loads((tmp_path / "two/metrics.json").read_bytes())
    expected = finetune(clothes, tmp_path / "one", size=32, epochs=1)
    assert actual["counts"] == expected["counts"]
    assert len(actual["validation_accuracy"]) == 4
    assert actual["validation_accuracy"] == pytest.approx(expected["validation_accuracy"], abs=0.1)
    assert len(load_classifier(tmp_path / "two").predict(clothes / "a")[0]) == 40

    script = tmp_path / "compare.py"
    script.write_text(COMPARE_WITH_ONE_PROCESS)
    subprocess.run([*torchrun, script], check=True, timeout=300)
