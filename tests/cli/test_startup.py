import gc
import sys
from types import SimpleNamespace

import pytest

from tutlib.cli import startup


@pytest.mark.parametrize("is_imported, expected", [(False, [("timm", False), "freeze"]), (True, [])])
def test_collector_is_paused_only_during_the_first_import(monkeypatch, is_imported, expected):
    events = []
    monkeypatch.setitem(sys.modules, "timm", None)
    if not is_imported:
        monkeypatch.delitem(sys.modules, "timm")
    importer = SimpleNamespace(import_module=lambda name: events.append((name, gc.isenabled())))
    monkeypatch.setattr(startup, "importlib", importer)
    monkeypatch.setattr(gc, "freeze", lambda: events.append("freeze"))
    startup.import_and_freeze("timm")
    assert events == expected
    assert gc.isenabled()
