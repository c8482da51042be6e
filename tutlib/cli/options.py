"""Parameter types, options and console output that several commands share."""

from pathlib import Path

import click

from tutlib._utils.files import encode_text

DIRECTORY = click.Path(file_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
EXISTING_PATH = click.Path(exists=True, path_type=Path)

seed_option = click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0)
jobs_option = click.option(
    "--jobs",
    "-j",
    "job_count",
    type=click.IntRange(1),
    default=1,
    help="Execute this many lessons at once, dividing the cores among them. Each needs up to 4 GB.",
)
overwrite_option = click.option(
    "--overwrite",
    is_flag=True,
    help="Replace output files that were edited, or that this command did not write.",
)
labels_option = click.option(
    "--labels",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A table of file names and labels, instead of class directories.",
)
label_column_option = click.option(
    "--label-column", help="The name or number of the label column, if several could be it."
)
device_option = click.option(
    "--device",
    default="auto",
    help="cpu, cuda or mps. auto is TUTLIB_DEVICE if that is set, else the first available.",
)


def print_utf8(text: str, newline: bool = True) -> None:
    """Print as UTF-8, since the console's code page may not cover the file and class names."""
    click.echo(encode_text(text), nl=newline)
