"""A faster start and exit for the commands that run a model."""

import gc
import importlib
import sys


def import_and_freeze(module_name: str) -> None:
    """Import a large module, and exempt all that it creates from garbage collection.

    timm and torch create hundreds of thousands of objects, which live until the process ends. The collector
    would otherwise scan them repeatedly during the import, and again on exit.
    """
    if module_name in sys.modules:  # The command was called inside another program, which owns the collector.
        return
    gc.disable()
    try:
        importlib.import_module(module_name)
        gc.freeze()
    finally:
        gc.enable()
