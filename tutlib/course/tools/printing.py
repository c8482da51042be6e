"""Decks as PDF, printed by a Chromium-family browser."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tutlib._utils.errors import TutlibError
from tutlib._utils.files import get_resource_path
from tutlib.course.tools import notebooks

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome", "msedge")
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]


def find_browser() -> str | None:
    """Return the path of `TUTLIB_BROWSER`, else of the first of `BROWSERS` on `PATH`, else None."""
    for name in (os.environ.get("TUTLIB_BROWSER", ""), *BROWSERS):
        path = shutil.which(name)
        if path:
            return path
    return None


def compute_source_hash(lesson: Path) -> str:
    """Return a hash of the lesson's cells and the theme, which tells when a PDF is stale."""
    theme = (get_resource_path("slides") / "theme.css").read_text(encoding="utf-8")
    cells = notebooks.read_notebook(lesson).cells
    return notebooks.compute_short_hash(json.dumps([cells, theme], sort_keys=True))


def require_browser() -> str:
    """Return the browser's path, or raise `TutlibError` if there is none."""
    browser = find_browser()
    if browser is None:
        raise TutlibError("PDFs need Chromium, Chrome or Edge. Put one on PATH, or set TUTLIB_BROWSER to it.")
    return browser


def print_pdf(page: bytes, name: str) -> bytes:
    """Print an HTML page.

    Args:
        page: The HTML, as UTF-8.
        name: The deck's name, for error messages.

    Returns:
        The content of the PDF.
    """
    browser = require_browser()
    flags = ["--headless", "--disable-gpu", "--no-pdf-header-footer", *OFFLINE_FLAGS]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium will not start as root otherwise.
    with tempfile.TemporaryDirectory() as directory:
        page_path = Path(directory, "deck.html")
        pdf_path = Path(directory, "deck.pdf")
        page_path.write_bytes(page)
        flags += [f"--user-data-dir={directory}", f"--print-to-pdf={pdf_path}"]
        process = subprocess.run(
            [browser, *flags, page_path.as_uri()], capture_output=True, text=True, timeout=300
        )
        if not pdf_path.exists():
            raise TutlibError(f"{browser} did not print {name}: {process.stderr[-500:]}")
        return pdf_path.read_bytes()
