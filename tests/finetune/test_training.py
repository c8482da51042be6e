import pytest
import torch
from image_helpers import write_classes

from tutlib.classifier import load_classifier
from tutlib.finetune import finetune, phases, probing, training


@pytest.mark.parametrize(
    "error, image_count, expected",
    [(0.07, 180, False), (0.07, 320, True), (0.13, 40, True), (0.1, 40, False), (0.02, 20_000, False)],
)
def test_second_backbone_needs_enough_errors(error, image_count, expected):
    assert probing.needs_second_backbone(error, image_count) is expected


def test_easy_task_uses_one_backbone(tmp_path, monkeypatch):
    monkeypatch.setattr(probing, "load_transformer", None)
    data = write_classes(tmp_path / "data", {"trouser": 1, "sneaker": 7}, 20)
    assert finetune(data, tmp_path / "model", size=64)["backbone"] == "efficientnet_b0"


def test_hard_task_compares_backbones_and_the_saved_model_gives_the_reported_score(tmp_path):
    classes = {"pullover": 2, "coat": 4, "shirt": 6}
    write_classes(tmp_path / "data/train", classes, 25)
    write_classes(tmp_path / "data/test", classes, 15, offset=100)
    lines = []
    metrics = finetune(tmp_path / "data", tmp_path / "model", size=64, log=lines.append)
    compared = [line.partition(":")[0] for line in lines if "leave-one-out" in line]
    assert compared == ["efficientnet_b0", "dinov2_small", "efficientnet_b0 + dinov2_small"]
    assert metrics["backbone"] in compared
    predictions, _ = load_classifier(tmp_path / "model").predict(tmp_path / "data/test")
    correct_count = sum(label in path.removeprefix(str(tmp_path)) for path, label, _ in predictions)
    assert correct_count / 45 == pytest.approx(metrics["accuracy"])


def test_reported_images_choose_nothing_and_then_join_the_final_fit(tmp_path, monkeypatch):
    datasets = {}
    fitted_indices = []

    def select_probe(model, prepare, dataset, *arguments):
        datasets["original"] = dataset
        return probing.select_probe(model, prepare, dataset, *arguments)

    def run_phase(model, first_stage, dataset, *arguments):
        datasets["tuning"] = dataset
        logits = torch.zeros(len(dataset.splits["validation"]), 2)
        return phases.build_candidate(first_stage, logits, dataset)

    def fit_probe_on(feature_sets, dataset, indices):
        fitted_indices.append(indices)
        return probing.fit_probe_on(feature_sets, dataset, indices)

    monkeypatch.setattr(training, "select_probe", select_probe)
    monkeypatch.setattr(training, "fit_probe_on", fit_probe_on)
    monkeypatch.setattr(phases, "_run_phase", run_phase)
    data = write_classes(tmp_path / "data", {"a": 0, "b": 1}, 25)
    metrics = finetune(data, tmp_path / "model", backbone="resnet18", size=32, epochs=1)

    reported = datasets["original"].splits["validation"]
    for name in ("train", "validation"):
        assert not torch.isin(datasets["tuning"].splits[name], reported).any()
    assert (metrics["split"], metrics["selection_count"], metrics["independent_score"]) == (
        "validation",
        8,
        True,
    )
    assert sorted(fitted_indices[-1].tolist()) == list(range(50))
