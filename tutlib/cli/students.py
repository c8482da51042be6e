"""Commands for students: `run` and `data`."""

from pathlib import Path
from typing import Any

import click

from tutlib._utils.errors import TutlibError
from tutlib._utils.files import IN_CHECKOUT, get_data_directory
from tutlib.cli.options import DIRECTORY, jobs_option, overwrite_option, seed_option
from tutlib.course.profiles import PROFILES


@click.command("run")
@click.argument("lessons", nargs=-1)
@click.option("--profile", type=click.Choice(["auto", *PROFILES]), default="auto")
@seed_option
@click.option(
    "--data",
    "data_directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Run on your own images, with one subdirectory per class. A false finding is then not an error.",
)
@click.option(
    "--out",
    "output_directory",
    type=DIRECTORY,
    default="runs",
    help="Directory for the executed notebooks and results.json.",
)
@jobs_option
@click.option("--save", is_flag=True, help="Also update the lessons' saved outputs. Needs --profile laptop.")
@click.option(
    "--source-only",
    is_flag=True,
    help="With --save: execute and update only the cells that display library source. Needs no profile.",
)
@overwrite_option
def run_lessons(
    lessons: tuple[str, ...],
    profile: str,
    seed: int,
    data_directory: Path | None,
    output_directory: Path,
    job_count: int,
    save: bool,
    source_only: bool,
    overwrite: bool,
) -> None:
    """Execute LESSONS (4, 04 or a name; all by default) and check their claims."""
    from tutlib.course.tools import notebooks

    if source_only and not save:
        raise TutlibError("--source-only requires --save.")
    if save and not IN_CHECKOUT:
        raise TutlibError(
            "--save requires a checkout of the repository, but tutlib is installed from a wheel."
        )
    if save and not source_only and profile != "laptop":
        raise TutlibError(f"--save requires --profile laptop, got {profile!r}.")
    if save and job_count > 1:
        raise TutlibError(f"--save stores each lesson's time, so it requires --jobs 1, got {job_count}.")
    if save and data_directory is not None:
        raise TutlibError("--save stores the results on the course's data, so it cannot be used with --data.")

    paths = notebooks.find_lessons(lessons)
    if data_directory is not None:
        paths = _select_own_data_lessons(paths, is_explicit=bool(lessons))
    if source_only:
        failed_names = _update_displayed_source(paths)
    else:
        failed_names = _execute_lessons(
            paths, output_directory, profile, seed, save, overwrite, data_directory, job_count
        )
    if failed_names:
        raise TutlibError(f"Failed: {', '.join(failed_names)}.")


def _select_own_data_lessons(paths: list[Path], is_explicit: bool) -> list[Path]:
    """Return those of `paths` that accept `--data`. If the user named another, raise `TutlibError`."""
    from tutlib.course.tools import notebooks

    supported_paths = []
    for path in notebooks.find_lessons():
        if notebooks.accepts_own_data(notebooks.read_notebook(path)):
            supported_paths.append(path)
    for path in paths:
        if is_explicit and path not in supported_paths:
            choices = ", ".join(path.stem for path in supported_paths)
            raise TutlibError(f"{path.stem} does not accept --data. These lessons do: {choices}.")
    return [path for path in paths if path in supported_paths]


def _print_failures(messages: list[str]) -> None:
    click.echo("\n  ".join(["FAILED", *messages]))


def _update_displayed_source(paths: list[Path]) -> list[str]:
    """Update each lesson's `show_source` outputs, and return the names of the lessons that failed."""
    from tutlib.course.tools import saving

    failed_names = []
    for path in paths:
        click.echo(f"{path.stem} ... ", nl=False)
        try:
            is_updated = saving.save_displayed_source(path)
        except (TutlibError, OSError) as error:
            failed_names.append(path.stem)
            _print_failures([str(error)])
        else:
            click.echo("updated" if is_updated else "unchanged")
    return failed_names


def _execute_lessons(
    paths: list[Path],
    output_directory: Path,
    profile: str,
    seed: int,
    save: bool,
    overwrite: bool,
    data_directory: Path | None,
    job_count: int,
) -> list[str]:
    """Check every output file, execute each lesson, and return the names of the lessons that failed."""
    from tutlib.course.tools import jobs, results, runner, saving

    for path in paths:
        runner.get_notebook_output(path, output_directory, overwrite).check()
        if save:
            saving.check_save_targets(path, overwrite)
    results_output = results.get_results_output(output_directory, overwrite)
    results_output.check()

    def execute_lesson(path: Path, thread_count: int | None) -> tuple[dict[str, Any], list[str]]:
        result = {}
        failures = []
        try:
            initial_hash = saving.compute_hash_on_disk(path) if save else ""
            result = runner.run_lesson(
                path, output_directory, profile, seed, overwrite, data_directory, thread_count
            )
            failures = runner.list_failures(result)
            results.update_results(results_output, path.stem, result)
            if save and not failures:
                saving.save_outputs(path, output_directory / path.name, result, initial_hash, overwrite)
        except (TutlibError, OSError) as error:  # The remaining lessons still run.
            failures.append(str(error))
        return result, failures

    failed_names = []
    outcomes = jobs.map_jobs(execute_lesson, paths, job_count)
    for path in paths:
        click.echo(f"{path.stem} ... ", nl=False)
        result, failures = next(outcomes)
        if failures:
            failed_names.append(path.stem)
            _print_failures(failures)
        else:
            false_claims = runner.list_false_claims(result)
            claim_count = len(result["claims"]) - len(false_claims)
            click.echo(f"{claim_count} claims hold ({result['profile']}, {result['seconds']:.0f} s)")
            for text in false_claims:
                click.echo(f"  not found on this data: {text}")
    click.echo(f"The executed notebooks and results.json are in {output_directory}.")
    return failed_names


@click.group("data", invoke_without_command=True)
@click.pass_context
def show_data(context: click.Context) -> None:
    """Show which datasets and weights are present."""
    if context.invoked_subcommand is not None:
        return
    from tutlib.course.tools import assets

    click.echo(f"Data directory: {get_data_directory()} (set TUTLIB_DATA to change it)")
    for asset in assets.list_assets():
        status = "present" if asset.is_present else f"missing, about {asset.megabytes} MB"
        click.echo(f"  {asset.name:<16} {asset.kind:<9} {status}")
    click.echo("The samples ship with the course. `tutlib data download` fetches the rest.")


@show_data.command("download")
@click.argument("names", nargs=-1)
def download_data(names: tuple[str, ...]) -> None:
    """Download and verify NAMES; by default, all but vit_b_16, which only `full` uses."""
    from tutlib.course.tools import assets

    assets.download_assets(names, click.echo)
