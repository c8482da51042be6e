import json

import pytest
import torch
from lesson_helpers import write_lesson

from tutlib.course.tools import notebooks
from tutlib.course.tools.gpu import checks

START = """
import torch
from tutlib.course.kit import start
lesson = start(PROFILE, SEED)
values = torch.ones(2, device=lesson.device)
"""
LESSON_SOURCES = {
    "01_correct": START + "lesson.claim('On the GPU.', int(values.is_cuda), '==', 1)",
    "02_mixes_devices": START + "values + torch.ones(2)",
}


@pytest.fixture(autouse=True)
def write_lessons(tmp_path, monkeypatch):
    for name, source in LESSON_SOURCES.items():
        write_lesson(tmp_path / f"{name}.ipynb", source)
    monkeypatch.setattr(notebooks, "get_resource_path", lambda name: tmp_path)


def test_simulated_check_passes_the_library_and_finds_mixed_devices_in_a_lesson(tmp_path, tutlib):
    result = tutlib("check-gpu", "--simulate", "float16", "--out", tmp_path / "out")
    report = json.loads((tmp_path / "out/gpu.json").read_bytes())
    assert report["dtype"] == "torch.float16"
    assert [check.get("error") for check in report["checks"].values()] == [None, None]
    assert "got cuda:0 and cpu" in result.output
    assert "Failed: 02_mixes_devices." in result.output
    assert result.exit_code == 1


def test_wrong_gradient_fails_the_training_check(gpu, monkeypatch):
    compute_gradient = checks._compute_gradient

    def compute_wrong_gradient(model, *batch):
        gradient = compute_gradient(model, *batch)
        return gradient.abs() if next(model.parameters()).is_cuda else gradient

    monkeypatch.setattr(checks, "_compute_gradient", compute_wrong_gradient)
    name, result = next(checks.run_checks(torch.device("cuda"), measures_throughput=False))
    assert name == "training"
    assert "gradient_similarity must be >= 0.98" in result["error"]


def test_check_without_a_gpu_suggests_the_simulation(tmp_path, tutlib):
    result = tutlib("check-gpu", "--out", tmp_path / "out")
    assert result.exit_code == 1
    assert "--simulate float16" in result.output
    assert not (tmp_path / "out/gpu.json").exists()


@pytest.mark.filterwarnings(
    "ignore::UserWarning"
)  # The loader pins memory, and may have more workers than cores.
def test_throughput_comparison_times_both_loops(monkeypatch):
    monkeypatch.setattr("tutlib.course.tools.gpu.throughput.WARMUP_STEPS", 1)
    monkeypatch.setattr("tutlib.course.tools.gpu.throughput.TIMED_STEPS", 1)
    figures = checks.compare_throughput("resnet18", 32, 2, torch.device("cpu"))
    assert list(figures) == ["images_per_second", "speedup_over_plain_loop"]
    assert all(0 < value < float("inf") for value in figures.values())
