"""Commands for instructors: `slides`, `handout` and `grade`."""

from pathlib import Path
from typing import Any

import click

from tutlib._utils.files import is_stream
from tutlib.cli.options import DIRECTORY, EXISTING_DIRECTORY, EXISTING_PATH, FILE, overwrite_option

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("slides")
@click.argument("lessons", nargs=-1)
@click.option("--out", "output_directory", type=DIRECTORY, default="slides", help="Directory for the decks.")
@click.option("--pdf", is_flag=True, help="Also print each deck, with Chromium, Chrome or Edge.")
@overwrite_option
def build_slides(lessons: tuple[str, ...], output_directory: Path, pdf: bool, overwrite: bool) -> None:
    """Build an offline reveal.js deck for each of LESSONS (all by default) from its saved outputs."""
    from tutlib.course.tools import decks, notebooks

    paths = notebooks.find_lessons(lessons)
    for deck_path in decks.write_decks(paths, output_directory, pdf, overwrite):
        click.echo(deck_path)


private_option = click.option(
    "--checks",
    "private_directory",
    type=EXISTING_DIRECTORY,
    help="A directory of private checks, and of your own variants of the lessons.",
)


@click.command("handout")
@click.argument("lessons", nargs=-1)
@click.option(
    "--out", "output_directory", type=DIRECTORY, default="handouts", help="Directory for the notebooks."
)
@private_option
@overwrite_option
def build_handouts(
    lessons: tuple[str, ...], output_directory: Path, private_directory: Path | None, overwrite: bool
) -> None:
    """Write LESSONS (all by default) without their solutions and outputs."""
    from tutlib.course.tools import handouts, notebooks

    paths = notebooks.find_lessons(lessons)
    if private_directory is not None:
        from tutlib.course.tools.grading.lessons import find_variants

        variant_paths = find_variants(private_directory)
        paths = [variant_paths.get(path.stem, path) for path in paths]
    handouts.write_handouts(paths, output_directory, overwrite)
    click.echo(f"The handouts are in {output_directory}.")


@click.command("grade")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=EXISTING_PATH)
@click.option("--csv", "csv_path", type=FILE, help="Write one row for each exercise of each submission.")
@click.option(
    "--gradebook", "gradebook_path", type=FILE, help="Write one row a student, for Moodle or Canvas."
)
@click.option("--feedback", "feedback_directory", type=DIRECTORY, help="Write one page a student.")
@click.option("--roster", "roster_path", type=EXISTING_FILE, help="A class list, such as a gradebook export.")
@click.option(
    "--points",
    "points_path",
    type=EXISTING_FILE,
    help="A CSV of exercise,points. Other exercises have 1 point.",
)
@private_option
@click.option(
    "--student",
    "student_rule",
    metavar="directory|file|REGEX",
    help="The part of a path that identifies the student. By default it is inferred.",
)
@click.option("--timeout", type=click.FloatRange(0, min_open=True), default=10, help="Seconds per exercise.")
@click.option(
    "--workers", "worker_count", type=click.IntRange(1), help="Processes. By default one a core, up to 8."
)
@overwrite_option
def grade_submissions(paths: tuple[Path, ...], **options: Any) -> None:
    """Check the exercises of submitted notebooks, given as files or directories.

    This executes the students' code, with your permissions and no sandbox. Use a spare account or a container.
    """
    from tutlib.course.tools.grading.pipeline import GradingOptions, run_grading

    settings = GradingOptions(**options)
    graded_files = run_grading(paths, settings, lambda message: click.echo(f"Warning: {message}", err=True))

    results = [grade.result for graded in graded_files for grade in graded.grades.values()]
    student_count = len({graded.student for graded in graded_files})
    summary = (
        f"{len(graded_files)} submissions: {results.count('passed')} of {len(results)} exercises passed."
    )
    summary += f" Students: {student_count}."
    unreadable_count = sum(bool(graded.file.error) for graded in graded_files)
    if unreadable_count:
        summary += f" Unreadable files: {unreadable_count}."
    outputs = list(filter(None, [settings.csv_path, settings.gradebook_path, settings.feedback_directory]))
    # A table on standard output stays valid CSV.
    click.echo(f"{summary} See {', '.join(map(str, outputs))}.", err=any(map(is_stream, outputs)))
