import errno
import json
import os
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tutlib import TutlibError
from tutlib._utils import outputs
from tutlib._utils.outputs import MANIFEST_NAME, OutputFile
from tutlib._utils.recovery import write_or_recover


@pytest.fixture
def path(tmp_path, monkeypatch):
    """An output file's path. The current and the temporary directory are also in `tmp_path`."""
    for name in ("output", "current", "temporary"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "current")
    outputs._get_lock()  # Cached, so it must not be created in this test's temporary directory.
    monkeypatch.setattr(tempfile, "gettempdir", lambda: str(tmp_path / "temporary"))
    return tmp_path / "output/table.csv"


def get_recovered_path(error):
    return Path(re.search(r"saved as (.*)\.$", str(error.value))[1])


def fill_disk(monkeypatch, full_directories):
    write_bytes = Path.write_bytes

    def write_unless_full(path, content):
        if path.parent.name in full_directories:
            write_bytes(path, content[:1])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_unless_full)


def test_command_replaces_only_its_own_unedited_output(path):
    OutputFile(path, "grade").write(b"first")
    OutputFile(path, "grade").write(b"second")
    assert path.read_bytes() == b"second"
    with pytest.raises(TutlibError, match="--overwrite"):
        OutputFile(path, "predict").check()
    path.write_bytes(b"edited")
    with pytest.raises(TutlibError, match="--overwrite"):
        OutputFile(path, "grade").check()
    OutputFile(path, "grade", overwrite=True).write(b"third")
    OutputFile(path, "grade").write(b"fourth")
    assert path.read_bytes() == b"fourth"


def test_identical_file_is_accepted_and_not_rewritten(path):
    path.write_bytes(b"same")
    os.utime(path, (1000, 1000))
    output = OutputFile(path, "handout")
    output.check(b"same")
    output.write(b"same")
    assert path.stat().st_mtime == 1000
    output.write(b"newer")
    assert path.read_bytes() == b"newer"


@pytest.mark.parametrize("manifest", [b"", b"\xff{", b"[]", b'{"table.csv": 1}', b'{"table.csv": [{}]}'])
def test_damaged_manifest_protects_file_and_is_rebuilt(path, manifest):
    OutputFile(path, "grade").write(b"first")
    path.with_name(MANIFEST_NAME).write_bytes(manifest)
    with pytest.raises(TutlibError, match="--overwrite"):
        OutputFile(path, "grade").check()
    OutputFile(path, "grade", overwrite=True).write(b"second")
    OutputFile(path, "grade").write(b"third")
    assert path.read_bytes() == b"third"


def test_unwritable_manifest_does_not_prevent_output(path):
    path.with_name(MANIFEST_NAME).touch(0o444)
    OutputFile(path, "grade").write(b"first")
    assert path.read_bytes() == b"first"


@pytest.mark.parametrize("is_users_file", [False, True])
def test_kill_between_manifest_and_output_keeps_ownership(path, monkeypatch, is_users_file):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    OutputFile(path, "grade").write(b"first")
    if is_users_file:
        path.write_bytes(b"edited")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(outputs, "write_bytes", raise_interrupt)
        OutputFile(path, "grade", overwrite=True).write(b"second")
    if is_users_file:
        with pytest.raises(TutlibError, match="--overwrite"):
            OutputFile(path, "grade").check()
    else:
        OutputFile(path, "grade").write(b"third")
        assert path.read_bytes() == b"third"


def test_concurrent_writers_keep_every_entry(path):
    def write_outputs(index):
        OutputFile(path.with_name(f"{index}.csv"), "grade").write(b"table")
        OutputFile(path, "run").update(lambda content: (content or b"") + b"x")

    with ThreadPoolExecutor(6) as executor:
        list(executor.map(write_outputs, range(6)))
    assert path.read_bytes() == b"xxxxxx"
    assert len(json.loads(path.with_name(MANIFEST_NAME).read_bytes())) == 7


def test_input_is_rejected_even_with_overwrite(path):
    path.write_bytes(b"input")
    os.link(path, "other_name")
    with pytest.raises(TutlibError, match="is an input"):
        OutputFile(path, "predict", overwrite=True, input_paths=[Path("other_name")]).check()


@pytest.mark.parametrize(
    ("full_directories", "expected"), [(["output"], "current"), (["output", "current"], "temporary")]
)
def test_full_disk_moves_result_to_another_directory(path, monkeypatch, full_directories, expected):
    OutputFile(path, "grade").write(b"first")
    fill_disk(monkeypatch, full_directories)
    with pytest.raises(TutlibError, match=os.strerror(errno.ENOSPC)) as error:
        OutputFile(path, "grade").write(b"second")
    assert get_recovered_path(error).parent.name == expected
    assert get_recovered_path(error).read_bytes() == b"second"
    assert path.read_bytes() == b"first"
    assert sorted(os.listdir(path.parent)) == [MANIFEST_NAME, path.name]


def test_result_is_printed_when_every_disk_is_full(path, monkeypatch, capsys):
    fill_disk(monkeypatch, ["output", "current", "temporary"])
    with pytest.raises(TutlibError, match="printed to standard output"):
        OutputFile(path, "grade").write(b"a,b\n")
    assert capsys.readouterr().out == "a,b\n"


def test_write_or_recover_saves_directory_and_removes_partial_copies(path, monkeypatch):
    def write_model(directory):
        directory.mkdir(exist_ok=True)
        if directory.parent.name == "output":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        (directory / "weights").write_text("trained")

    with pytest.raises(TutlibError) as error:
        write_or_recover(path.with_name("model"), write_model)
    assert (get_recovered_path(error) / "weights").read_text() == "trained"
    assert os.listdir(path.parent) == ["model"]
