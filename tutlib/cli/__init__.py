"""The `tutlib` command group. Each command imports what it needs when it runs, so that `--help` is fast."""

from typing import Any

import click

from tutlib._utils.errors import TutlibError
from tutlib.cli import deployment, evaluation, gpu, images, instructors, lab, site, students


class ErrorHandlingGroup(click.Group):
    """Reports an invalid input or environment as a message with exit code 1, instead of a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click exits quietly on this one.
            raise
        except (TutlibError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            hint = 'In the course\'s directory, run: pip install ".[course]"'
            raise click.ClickException(f"This command needs the package {error.name}. {hint}") from error


@click.group(
    cls=ErrorHandlingGroup,
    commands=[
        lab.open_lab,
        students.run_lessons,
        students.show_data,
        gpu.check_gpu,
        instructors.build_slides,
        site.build_website,
        instructors.build_handouts,
        instructors.grade_submissions,
        images.train_classifier,
        images.predict_labels,
        evaluation.evaluate_model,
        deployment.compress_model,
        deployment.export_model,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="tutlib")
def main() -> None:
    """A course on transfer learning in PyTorch, and its tools."""
