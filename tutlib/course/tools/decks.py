"""The files of `tutlib slides`: HTML decks, PDFs, and `sources.json`, which records each PDF's origin."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tutlib._utils.files import encode_text
from tutlib._utils.outputs import OutputFile, compute_sha256, parse_json_object
from tutlib.course.tools import printing
from tutlib.course.tools.slides import render_deck, render_print_page

SOURCE_KEYS = {"page_sha256", "pdf_sha256", "source_hash"}


def _is_source_entry(entry: Any) -> bool:
    return isinstance(entry, dict) and entry.keys() == SOURCE_KEYS


def _parse_sources(content: bytes | None) -> dict[str, Any]:
    """Return the entries in `content`, or none if it is not a `sources.json` of this command."""
    sources = parse_json_object(content or b"") or {}
    return sources if all(map(_is_source_entry, sources.values())) else {}


@dataclass
class PdfJob:
    """One lesson's PDF. `pdf_sha256` is None until the PDF on disk is known to show `page`."""

    name: str
    page: bytes
    source_hash: str
    output: OutputFile
    pdf_sha256: str | None = None


def _plan_pdf(lesson: Path, sources_output: OutputFile) -> PdfJob:
    """Find out whether the lesson's PDF must be printed, and if so check that it can be."""
    entry = _parse_sources(sources_output.read()).get(lesson.stem, {})

    def is_generated(content: bytes) -> bool:
        return compute_sha256(content) == entry.get("pdf_sha256")  # A clone has PDFs but no manifest.

    path = sources_output.path.with_name(f"{lesson.stem}.pdf")
    output = OutputFile(path, "slides", sources_output.overwrite, [lesson], is_generated)
    page = encode_text(render_print_page(lesson))
    job = PdfJob(lesson.stem, page, printing.compute_source_hash(lesson), output)
    is_page_unchanged = compute_sha256(job.page) == entry.get("page_sha256")
    if is_page_unchanged and is_generated(output.read() or b""):
        job.pdf_sha256 = entry["pdf_sha256"]
    else:
        output.check()
        printing.require_browser()
    return job


def _build_sources(content: bytes | None, job: PdfJob) -> bytes:
    sources = _parse_sources(content)
    sources[job.name] = {
        "page_sha256": compute_sha256(job.page),
        "pdf_sha256": job.pdf_sha256,
        "source_hash": job.source_hash,
    }
    return encode_text(json.dumps(sources, indent=1, sort_keys=True) + "\n")


def _write_pdf(job: PdfJob, sources_output: OutputFile) -> None:
    if job.pdf_sha256 is None:
        pdf = printing.print_pdf(job.page, job.name)
        job.output.write(pdf)
        job.pdf_sha256 = compute_sha256(pdf)
    sources_output.update(lambda content: _build_sources(content, job))


def write_decks(
    lessons: list[Path], output_directory: Path, pdf: bool = False, overwrite: bool = False
) -> list[Path]:
    """Write each lesson's deck, or none if one of the files must not be replaced.

    A deck that has not changed is neither printed nor written again.

    Args:
        lessons: The source notebooks.
        output_directory: Receives the decks.
        pdf: Whether to write a PDF beside each HTML file, and `sources.json`.
        overwrite: Whether to replace a file that is not an unedited output of `slides`.

    Returns:
        The paths of the HTML files.
    """
    pending_writes = []
    for lesson in lessons:
        output = OutputFile(output_directory / f"{lesson.stem}.html", "slides", overwrite, [lesson])
        content = encode_text(render_deck(lesson))
        output.check(content)
        pending_writes.append((output, content))

    # sources.json is under version control, so it is recognized by its format.
    sources_output = OutputFile(
        output_directory / "sources.json",
        "slides",
        overwrite,
        is_generated=lambda content: bool(_parse_sources(content)),
    )
    pdf_jobs = []
    if pdf:
        sources_output.check()
        pdf_jobs = [_plan_pdf(lesson, sources_output) for lesson in lessons]

    for output, content in pending_writes:
        output.write(content)
    for job in pdf_jobs:
        _write_pdf(job, sources_output)
    return [output.path for output, _ in pending_writes]
