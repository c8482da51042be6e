"""Files that a released version wrote must load whole and give the outputs that it gave."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from tutlib.classifier import load_classifier
from tutlib.data import Batches
from tutlib.lora import load_adapter
from tutlib.lowrank import load_factorized
from tutlib.train import fit

FIXTURES = Path(__file__).parent / "fixtures" / "format_1"
EXPECTED = load_file(FIXTURES / "expected.safetensors")


@pytest.fixture
def base_model():
    model = nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 3))
    model.load_state_dict(load_file(FIXTURES / "base.safetensors"))
    return model


@pytest.mark.parametrize("save_again", [False, True])
def test_version_1_classifier_keeps_its_crop_and_intensity_scale(tmp_path, save_again):
    classifier = load_classifier(FIXTURES / "classifier")
    if save_again:
        classifier.save(tmp_path)
        classifier = load_classifier(tmp_path)
    predictions, problems = classifier.predict(FIXTURES / "images")
    expected = json.loads((FIXTURES / "classifier_predictions.json").read_bytes())
    assert problems == []
    assert len(predictions) == len(expected)
    for path, label, confidence in predictions:
        expected_label, expected_confidence = expected[Path(path).name]
        assert label == expected_label
        assert confidence == pytest.approx(expected_confidence, abs=1e-3)


def test_version_1_adapter_gives_its_outputs(base_model):
    load_adapter(base_model, FIXTURES / "adapter.safetensors")
    torch.testing.assert_close(base_model(EXPECTED["inputs"]), EXPECTED["adapter"])


def test_version_1_factorized_model_gives_its_outputs(base_model):
    model = load_factorized(base_model, FIXTURES / "factorized.safetensors")
    torch.testing.assert_close(model(EXPECTED["inputs"]), EXPECTED["factorized"])


def test_version_1_checkpoint_resumes_to_the_uninterrupted_result(base_model, tmp_path):
    checkpoint = Path(shutil.copy(FIXTURES / "checkpoint.pt", tmp_path))
    inputs, labels = EXPECTED["inputs"], EXPECTED["labels"]
    batches = Batches(inputs, labels, batch_size=8)
    options = {"epochs": 4, "lr": 0.05, "val": (inputs, labels), "patience": 3}
    epochs_run = []
    history = fit(base_model, batches, before_epoch=epochs_run.append, checkpoint=checkpoint, **options)
    assert epochs_run == [2, 3]
    assert history.epochs_done == 4
    torch.testing.assert_close(base_model(inputs), EXPECTED["checkpoint"], atol=1e-4, rtol=1e-4)
