import errno
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tutlib import TutlibError
from tutlib._utils.files import check_writable, write_atomically, write_text

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions, links and FIFOs")


def test_atomic_write_keeps_old_content_when_block_fails(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary:
        temporary.write_text("partial")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_atomic_write_keeps_permissions(tmp_path, mode):
    path = tmp_path / "table.csv"
    path.write_text("old")
    path.chmod(mode)
    with write_atomically(path) as temporary:
        assert stat.S_IMODE(temporary.stat().st_mode) == mode
        temporary.write_text("new")
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert path.read_text() == "new"


@posix_only
def test_atomic_write_keeps_group(tmp_path):
    groups = {4321} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not groups:
        pytest.skip("this user has only one group")
    group = groups.pop()
    path = tmp_path / "table.csv"
    path.write_text("old")
    os.chown(path, -1, group)
    write_text(path, "new")
    assert path.stat().st_gid == group


@posix_only
def test_atomic_write_follows_dangling_and_valid_symlink(tmp_path):
    link = tmp_path / "link.csv"
    link.symlink_to("shared/table.csv")
    for text in ("created", "replaced"):
        write_text(link, text)
        assert link.is_symlink()
        assert (tmp_path / "shared/table.csv").read_text() == text


@posix_only
@pytest.mark.parametrize("name", ["loop", "loop/table.csv"])
def test_atomic_write_rejects_symlink_loop(tmp_path, name):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(TutlibError, match="form a loop"):
        write_text(tmp_path / name, "new")


@posix_only
def test_atomic_write_accepts_longest_file_name(tmp_path):
    path = tmp_path / ("n" * 251 + ".csv")
    check_writable(path)
    write_text(path, "new")
    assert path.read_text() == "new"


@posix_only
def test_atomic_write_supports_fifo(tmp_path):
    path = tmp_path / "fifo"
    os.mkfifo(path)
    check_writable(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_text(path, "new")
        assert reader.read() == b"new"
    assert path.is_fifo()


@posix_only
def test_atomic_write_appends_to_redirected_stdout(tmp_path):
    path = tmp_path / "log.txt"
    path.write_text("old ")
    program = "from tutlib._utils.files import Path, write_text; write_text(Path('/dev/fd/1'), 'new')"
    with path.open("a") as log:
        subprocess.run([sys.executable, "-c", program], stdout=log, check=True)
    assert path.read_text() == "old new"


def test_atomic_write_rejects_read_only_file(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("old")
    path.chmod(0o444)
    with pytest.raises(TutlibError, match="read-only"):
        write_text(path, "new")
    assert path.read_text() == "old"


def test_atomic_write_syncs_before_rename(tmp_path, monkeypatch):
    path = tmp_path / "table.csv"
    calls = []
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: calls.append((os.fstat(descriptor).st_size, path.exists()))
    )
    write_text(path, "new")
    assert calls == [(3, False)]


def test_check_writable_leaves_nothing_behind(tmp_path):
    check_writable(tmp_path / "new/nested/table.csv")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "message"),
    [("file/nested/table.csv", "is a file"), (".", "is a directory"), ("new/" + "n" * 300, "Cannot write")],
    ids=["parent_is_file", "directory", "long_name"],
)
def test_check_writable_rejects_invalid_path(tmp_path, name, message):
    (tmp_path / "file").touch()
    with pytest.raises(TutlibError, match=message):
        check_writable(tmp_path / name)


@pytest.mark.parametrize(("method", "code"), [("open", errno.EACCES), ("write_bytes", errno.ENOSPC)])
def test_check_writable_reports_locked_file_and_full_disk(tmp_path, monkeypatch, method, code):
    def raise_error(*arguments):
        raise OSError(code, os.strerror(code))

    path = tmp_path / "table.csv"
    path.write_text("old")
    with monkeypatch.context() as patch, pytest.raises(TutlibError, match=os.strerror(code)):
        patch.setattr(Path, method, raise_error)
        check_writable(path)
    assert list(tmp_path.iterdir()) == [path]
