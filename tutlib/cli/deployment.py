"""Commands that prepare a saved model for deployment: `compress` and `export`."""

from pathlib import Path
from typing import Any

import click

from tutlib.cli.options import (
    DIRECTORY,
    EXISTING_DIRECTORY,
    FILE,
    device_option,
    label_column_option,
    labels_option,
    overwrite_option,
    print_utf8,
    seed_option,
)
from tutlib.cli.startup import import_and_freeze


@click.command("compress")
@click.argument("model_directory", metavar="MODEL", type=DIRECTORY)
@click.argument("data_directory", metavar="DIR", type=EXISTING_DIRECTORY)
@click.option("--out", type=DIRECTORY, required=True, help="Directory for the new model and metrics.json.")
@labels_option
@label_column_option
@seed_option
@device_option
@click.option("--overwrite", is_flag=True, help="Replace a result that is already in --out.")
def compress_model(**options: Any) -> None:
    """Make MODEL smaller and faster, using the labeled images in DIR.

    The result is written only if its ONNX file has a third of the size and twice the speed, and loses at most
    2 points of balanced accuracy on held-out images.
    """
    import_and_freeze("timm")
    from tutlib.finetune.compression import compress_classifier

    compress_classifier(log=print_utf8, **options)


@click.command("export")
@click.argument("model_directory", metavar="MODEL", type=DIRECTORY)
@click.option("--out", "output_path", type=FILE, required=True, help="The ONNX file to write.")
@overwrite_option
def export_model(model_directory: Path, output_path: Path, overwrite: bool) -> None:
    """Write MODEL as one ONNX file with its normalization and class names, checked against PyTorch."""
    import_and_freeze("timm")
    from tutlib.finetune.export import export_classifier

    export_classifier(model_directory, output_path, overwrite=overwrite)
    click.echo(f"Wrote {click.format_filename(output_path)}.", err=True)
