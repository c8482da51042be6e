import pytest

from tutlib import TutlibError
from tutlib.course.profiles import resolve_profile


def test_auto_selects_laptop_only_if_all_datasets_are_present(monkeypatch):
    assert resolve_profile("auto", ["cifar10"]) == "sample"
    monkeypatch.setattr("tutlib.data.catalogue.is_present", lambda name: name == "mnist")
    assert resolve_profile("auto", ["mnist"]) == "laptop"
    assert resolve_profile("auto", ["mnist", "bsds500"]) == "sample"


def test_environment_variable_overrides_only_auto(monkeypatch):
    monkeypatch.setenv("TUTLIB_PROFILE", "full")
    assert resolve_profile("auto", []) == "full"
    assert resolve_profile("sample", []) == "sample"


def test_resolve_profile_rejects_unknown_name():
    with pytest.raises(TutlibError, match="Unknown profile"):
        resolve_profile("Laptop", [])


@pytest.fixture
def downloaded_names(monkeypatch):
    """The datasets that a mock downloads. It fails for "pacs", and "mnist" is present already."""
    names = []

    def download_dataset(name):
        if name == "pacs":
            raise TutlibError("no route to host")
        names.append(name)

    monkeypatch.setattr("tutlib.data.catalogue.download", download_dataset)
    monkeypatch.setattr("tutlib.data.catalogue.is_present", lambda name: name in ["mnist", *names])
    monkeypatch.setenv("TUTLIB_DOWNLOAD", "1")
    return names


def test_auto_downloads_missing_datasets_once_if_enabled(downloaded_names, capsys):
    assert resolve_profile("auto", ["mnist", "bsds500"]) == "laptop"
    assert "Downloading bsds500." in capsys.readouterr().out
    assert resolve_profile("auto", ["mnist", "bsds500"]) == "laptop"
    assert capsys.readouterr().out == ""
    assert downloaded_names == ["bsds500"]


def test_auto_falls_back_to_sample_if_download_fails(downloaded_names, capsys):
    assert resolve_profile("auto", ["pacs", "cifar10"]) == "sample"
    assert "uses the sample profile. no route to host" in capsys.readouterr().out


def test_sample_profile_and_opt_out_download_nothing(downloaded_names, monkeypatch):
    assert resolve_profile("sample", ["cifar10"]) == "sample"
    monkeypatch.setenv("TUTLIB_PROFILE", "sample")
    assert resolve_profile("auto", ["cifar10"]) == "sample"
    monkeypatch.delenv("TUTLIB_PROFILE")
    monkeypatch.setenv("TUTLIB_DOWNLOAD", "0")
    assert resolve_profile("auto", ["cifar10"]) == "sample"
    assert downloaded_names == []
