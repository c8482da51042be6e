"""The command that scores a saved model on new labeled images: `evaluate`."""

from typing import Any

import click

from tutlib.cli.options import (
    DIRECTORY,
    EXISTING_DIRECTORY,
    device_option,
    label_column_option,
    labels_option,
    overwrite_option,
    print_utf8,
)
from tutlib.cli.startup import import_and_freeze


@click.command("evaluate")
@click.argument("model_directory", metavar="MODEL", type=DIRECTORY)
@click.argument("data_directory", metavar="DIR", type=EXISTING_DIRECTORY)
@click.option(
    "--out", type=DIRECTORY, required=True, help="Directory for metrics.json, report.html and errors.csv."
)
@labels_option
@label_column_option
@device_option
@overwrite_option
def evaluate_model(**options: Any) -> None:
    """Score MODEL on the labeled images in DIR.

    The test split of DIR is scored, else its validation split, else every image.
    """
    import_and_freeze("timm")
    from tutlib.finetune import evaluate_classifier

    evaluate_classifier(log=print_utf8, **options)
