"""The `check-gpu` command."""

import os
from pathlib import Path

import click

from tutlib._utils.errors import TutlibError
from tutlib.cli.options import DIRECTORY, jobs_option, overwrite_option, seed_option
from tutlib.cli.students import run_lessons
from tutlib.course.profiles import PROFILES


@click.command("check-gpu")
@click.argument("lessons", nargs=-1)
@click.option("--profile", type=click.Choice(PROFILES), help="By default laptop, or sample with --simulate.")
@click.option(
    "--simulate",
    "simulated_dtype",
    type=click.Choice(["bfloat16", "float16"]),
    help="Use the CPU, with the rules and the rounding of a CUDA GPU that computes in this dtype.",
)
@seed_option
@click.option(
    "--out",
    "output_directory",
    type=DIRECTORY,
    default="runs/gpu",
    help="Directory for gpu.json, the executed notebooks and results.json.",
)
@jobs_option
@overwrite_option
@click.pass_context
def check_gpu(
    context: click.Context,
    lessons: tuple[str, ...],
    profile: str | None,
    simulated_dtype: str | None,
    seed: int,
    output_directory: Path,
    job_count: int,
    overwrite: bool,
) -> None:
    """Check and time training, the commands and LESSONS (all by default) on the GPU."""
    from unittest.mock import patch

    from tutlib._utils.outputs import OutputFile
    from tutlib.course.tools import notebooks
    from tutlib.course.tools.gpu import report

    notebooks.find_lessons(lessons)  # Rejects an unknown lesson before the work starts.
    output = OutputFile(output_directory / "gpu.json", "check-gpu", overwrite)
    output.check()
    failed_names = report.write_report(output, simulated_dtype, click.echo)
    with patch.dict(os.environ, report.get_kernel_environment(simulated_dtype)):
        context.invoke(
            run_lessons,
            lessons=lessons,
            profile=profile or ("sample" if simulated_dtype else "laptop"),
            seed=seed,
            output_directory=output_directory,
            job_count=job_count,
            overwrite=overwrite,
        )
    if failed_names:
        raise TutlibError(f"Failed: {'; '.join(failed_names)}.")
