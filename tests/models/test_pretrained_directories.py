import pytest

from tutlib import TutlibError
from tutlib._utils.files import get_data_directory
from tutlib.models import pretrained_directories
from tutlib.models.pretrained_directories import fetch_model_directory


def disconnect_hub(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(pretrained_directories, "try_to_load_from_cache", lambda *arguments: None)


def test_downloaded_model_loads_from_the_data_directory_alone(tutlib, monkeypatch):
    from transformers import AutoModel, AutoTokenizer

    assert tutlib("data", "download", "minilm").exit_code == 0
    disconnect_hub(monkeypatch)
    directory = fetch_model_directory("minilm")
    assert directory.is_relative_to(get_data_directory())
    tokens = AutoTokenizer.from_pretrained(directory)("my card", return_tensors="pt")
    assert AutoModel.from_pretrained(directory)(**tokens).last_hidden_state.shape == (1, 4, 384)

    (directory / "tokenizer.json").unlink()
    assert pretrained_directories.find_model_directory("minilm") is None


def test_missing_model_names_the_download_command(monkeypatch):
    disconnect_hub(monkeypatch)
    with pytest.raises(TutlibError, match="(?s)SmolLM2.*tutlib data download"):
        fetch_model_directory("smollm2")
    with pytest.raises(TutlibError, match="clip, minilm, smollm2"):
        fetch_model_directory("bert")
