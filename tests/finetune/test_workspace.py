import errno
import re
import shutil
from types import SimpleNamespace

import pytest
from image_helpers import write_classes

from tutlib import TutlibError
from tutlib.classifier import load_classifier
from tutlib.finetune import finetune, pipeline, workspace


@pytest.fixture
def train_head(tmp_path):
    data = write_classes(tmp_path / "data", {"a": 0, "b": 1})
    return lambda **options: finetune(
        data, tmp_path / "model", backbone="resnet18", size=32, epochs=0, **options
    )


@pytest.fixture
def interrupt_run(train_head, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    def interrupt(step, **options):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(f"tutlib.finetune.training.{step}", raise_interrupt)
            train_head(**options)

    return interrupt


def test_stale_work_directory_does_not_bypass_overwrite(tmp_path, train_head, interrupt_run):
    interrupt_run("should_tune")
    (tmp_path / "model/report.html").write_text("my notes")
    with pytest.raises(TutlibError, match="already holds report.html.*--overwrite"):
        train_head()
    assert (tmp_path / "model/report.html").read_text() == "my notes"


def test_changed_option_keeps_the_checkpoints(tmp_path, train_head, interrupt_run, monkeypatch):
    interrupt_run("should_tune")
    with pytest.raises(TutlibError, match=r"unfinished run with seed=0 \(now 1\)"):
        train_head(seed=1)
    monkeypatch.setattr("tutlib.finetune.probing.extract_features", None)  # The resumed run must not need it.
    assert train_head()["seed"] == 0
    assert not (tmp_path / "model/.tutlib-work").exists()


def test_changed_images_need_overwrite_only_once_there_are_checkpoints(tmp_path, train_head, interrupt_run):
    interrupt_run("select_probe")
    (tmp_path / "data/a/0.png").unlink()
    interrupt_run("should_tune")
    (tmp_path / "data/a/1.png").unlink()
    with pytest.raises(TutlibError, match="other image files"):
        train_head()
    counts = train_head(overwrite=True)["counts"]
    assert counts["train"] + counts["validation"] == 14


def test_unwritable_target_is_found_before_decoding(tmp_path, train_head, monkeypatch):
    (tmp_path / "model/metrics.json").mkdir(parents=True)
    monkeypatch.setattr(pipeline, "load_dataset", None)
    with pytest.raises(TutlibError, match="Cannot write .*metrics.json"):
        train_head(overwrite=True)


def test_full_disk_is_found_before_decoding(train_head, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10_000))
    with pytest.raises(TutlibError, match="MB are free"):
        train_head()


def test_late_write_failure_keeps_the_result(tmp_path, train_head, monkeypatch):
    write_text = workspace.write_text

    def fail_on_report(path, text):
        if path == tmp_path / "model/report.html":
            raise OSError(errno.ENOSPC, "No space left on device")
        write_text(path, text)

    monkeypatch.setattr(workspace, "write_text", fail_on_report)
    with pytest.raises(TutlibError, match="No space") as error:
        train_head()
    recovered = tmp_path / re.search(r"model-recovered-\w+", str(error.value))[0]
    assert load_classifier(recovered).classes == ["a", "b"]
    assert (recovered / "report.html").exists()
