import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from download_helpers import COMMIT, list_files, run_hub_server
from huggingface_hub import hf_hub_download, scan_cache_dir

from tutlib import TutlibError
from tutlib._utils.files import get_data_directory
from tutlib.models import pretrained_directories, weights

REPOSITORY = "timm/resnet18.tv_in1k"
URL_PATH = f"{REPOSITORY}/resolve/main/model.safetensors"
BODY = random.Random(0).randbytes(1024)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with run_hub_server(monkeypatch, tmp_path / "cache") as server:
        server.files[URL_PATH] = BODY
        yield server


def test_weights_resume_across_calls_into_the_hub_cache(hub, tmp_path):
    hub.head_faults = [503, 429]
    hub.faults = ["truncated"] + [503] * 5
    with pytest.raises(TutlibError, match=f"(?s)HTTP 503.*save {hub.url}/{URL_PATH}"):
        weights.fetch_weights(REPOSITORY)
    assert weights.find_weights(REPOSITORY) is None
    path = weights.fetch_weights(REPOSITORY)
    assert path.read_bytes() == BODY
    assert hub.get_offsets() == [0] + [512] * 6
    cache_directory = tmp_path / "cache"
    assert hf_hub_download(REPOSITORY, "model.safetensors", local_files_only=True) == str(path)
    assert scan_cache_dir(cache_directory).warnings == []
    assert list_files(path.parents[2]) == ["refs/main", f"snapshots/{COMMIT}/model.safetensors"]


@pytest.mark.parametrize("fault, message", [("corrupt", "sha256"), ("portal", "HTML page")])
def test_wrong_weights_are_never_cached(hub, fault, message):
    hub.fault = fault
    with pytest.raises(TutlibError, match=message):
        weights.fetch_weights(REPOSITORY)
    hub.fault = None
    assert weights.fetch_weights(REPOSITORY).read_bytes() == BODY


def test_endpoint_without_hub_headers_is_rejected(hub):
    hub.head_faults = [200]
    with pytest.raises(TutlibError, match="not from a model hub"):
        weights.fetch_weights(REPOSITORY)


def test_offline_mode_sends_no_request(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    hub.head_faults = [503]
    with pytest.raises(TutlibError, match="HF_HUB_OFFLINE"):
        weights.fetch_weights(REPOSITORY)
    assert (hub.head_faults, hub.requests) == ([503], [])


def test_concurrent_stores_download_once(hub):
    with ThreadPoolExecutor(3) as executor:
        list(executor.map(weights.store_weights, [REPOSITORY] * 3))
    assert len(hub.requests) == 1
    assert list_files(get_data_directory()) == ["weights/resnet18.tv_in1k.safetensors"]
    assert weights.get_weights_path(REPOSITORY).read_bytes() == BODY


def test_failing_asset_does_not_stop_the_others(hub, tutlib):
    result = tutlib("data", "download", "densenet121", "cifar10", "resnet18")
    assert result.exit_code == 1
    assert result.output.count("HTTP 404") == 2
    assert "resnet18: ready" in result.output


def test_model_directory_keeps_finished_files_and_names_all_for_manual_download(hub):
    model = pretrained_directories.HUB_MODELS["minilm"]
    for filename in model.filenames:
        hub.files[f"{model.repository}/resolve/main/{filename}"] = filename.encode()
    hub.faults = [None, "corrupt", None, 404]
    with pytest.raises(TutlibError) as error:
        pretrained_directories.fetch_model_directory("minilm")
    assert str(error.value).count("  save ") == len(model.filenames)
    hub.requests.clear()
    directory = pretrained_directories.fetch_model_directory("minilm")
    assert len(hub.requests) == len(model.filenames) - 2
    assert [(directory / name).read_text() for name in model.filenames] == list(model.filenames)
