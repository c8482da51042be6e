import hashlib
import sys

import pytest
from nbformat.v4 import new_code_cell, new_notebook

from tutlib import TutlibError
from tutlib.course.tools.displayed_source import compute_saved_hash, find_source_cells

LIBRARY = "class Block:\n    def forward(self):\n        return 1\n\n\ndef other():\n    return 2\n"


def make_notebook(*sources):
    return new_notebook(cells=[new_code_cell(source) for source in sources])


@pytest.fixture
def compute_hash(tmp_path_factory, monkeypatch):
    """Hash a notebook against a new module `library` with the given source."""

    def compute_hash_with_library(notebook, library_source):
        directory = tmp_path_factory.mktemp("library")
        (directory / "library.py").write_bytes(library_source.encode())
        monkeypatch.syspath_prepend(directory)
        try:
            return compute_saved_hash(notebook)
        finally:
            del sys.modules["library"]

    return compute_hash_with_library


@pytest.mark.parametrize(
    "sources",
    [
        ["from library import Block, other", "%time 1 / 0", "show_source(Block)"],
        ["from library import Block as Renamed\nshow_source(Renamed.forward)"],
        ["import library", "if True:\n    kit.show_source(library.Block)"],
        ["from library import other as item", "from library import Block as item", "show_source(item)"],
        ["from library import Block as item", "show_source(item)", "from library import other as item"],
        ["from library import Block\nfrom tutlib.course.kit import show_source as show", "show(Block)"],
    ],
)
def test_hash_covers_only_displayed_source(compute_hash, sources):
    notebook = make_notebook(*sources)
    expected = compute_hash(notebook, LIBRARY)
    assert compute_hash(notebook, LIBRARY.replace("return 1", "return 3")) != expected
    assert compute_hash(notebook, "import os\n" + LIBRARY.replace("return 2", "return 3")) == expected
    assert compute_hash(notebook, LIBRARY.replace("\n", "\r\n")) == expected


def test_hash_without_displayed_library_source_covers_only_cells():
    sources = ["from missing import own  # show_source(own)", "def own(): pass\nshow_source(own)"]
    expected = hashlib.sha256("\0".join(sources).encode()).hexdigest()[:16]
    assert compute_saved_hash(make_notebook(*sources)) == expected


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("show_source(type(model))", r"got `type\(model\)`"),
        ("from json import dumps\ndumps = wrap(dumps)\nshow_source(dumps)", "got `dumps`"),
        ("from json import removed\nshow_source(removed)", "Cannot read the source of removed"),
        ("show_source(", "Code cell 1 has a syntax error"),
    ],
)
def test_hash_rejects_unresolvable_source(source, expected_message):
    with pytest.raises(TutlibError, match=expected_message):
        compute_saved_hash(make_notebook(source))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import os\nshow_source(dumps)\nshow_source(os)", True),
        ("show_source(dumps)\nprint(accuracy)", False),
        ("if accuracy:\n    show_source(dumps)", False),
        ("show_source(dumps, own)", False),
    ],
)
def test_cell_is_standalone_only_if_it_needs_nothing_but_imports(source, expected):
    (cell,) = find_source_cells(make_notebook("from json import dumps\ndef own(): pass", source))
    assert cell.is_standalone == expected
