import importlib.util
import sys
from unittest.mock import patch

import pytest

from tutlib.course.compatibility import hide_outdated_torchao


@pytest.mark.parametrize(
    ("version", "is_importable"), [("0.9.0", False), ("0.10.0", False), ("0.16.0", True)]
)
def test_only_outdated_torchao_is_hidden(tmp_path, monkeypatch, version, is_importable):
    (tmp_path / "torchao.py").touch()
    metadata_directory = tmp_path / f"torchao-{version}.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text(f"Name: torchao\nVersion: {version}\n")
    monkeypatch.syspath_prepend(tmp_path)
    with patch.dict(sys.modules):
        sys.modules.pop("torchao", None)
        hide_outdated_torchao()
        assert (importlib.util.find_spec("torchao") is not None) == is_importable
