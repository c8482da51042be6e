"""Commands for one's own images: `finetune` and `predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tutlib._utils.errors import TutlibError
from tutlib.cli.options import (
    DIRECTORY,
    EXISTING_DIRECTORY,
    EXISTING_PATH,
    FILE,
    device_option,
    label_column_option,
    labels_option,
    overwrite_option,
    print_utf8,
    seed_option,
)
from tutlib.cli.startup import import_and_freeze

if TYPE_CHECKING:
    from tutlib.classifier import Classifier
    from tutlib.exported import ExportedClassifier


@click.command("finetune")
@click.argument("image_directory", metavar="FOLDER", type=EXISTING_DIRECTORY)
@click.option(
    "--out",
    "output_directory",
    type=DIRECTORY,
    required=True,
    help="Directory for the model, metrics.json and report.html.",
)
@labels_option
@label_column_option
@click.option(
    "--backbone",
    default="auto",
    help="A short name (see `tutlib data`) or a timm name. auto uses EfficientNet-B0, DINOv2-S or both.",
)
@click.option(
    "--size", type=click.IntRange(16, 2048), help="Input size in pixels; by default the backbone's own."
)
@click.option(
    "--epochs",
    type=click.IntRange(0),
    help="Epochs per fine-tuning phase; 0 fits only the head. By default, validation decides.",
)
@seed_option
@device_option
@click.option("--overwrite", is_flag=True, help="Replace a result that is already in --out.")
def train_classifier(image_directory: Path, output_directory: Path, **options: Any) -> None:
    """Train a classifier on FOLDER, which has one subdirectory of images per class.

    The class directories may also be under train, val and test. To resume a stopped run, repeat the command.
    """
    import_and_freeze("timm")
    from tutlib.finetune import finetune

    finetune(image_directory, output_directory, log=print_utf8, **options)


@click.command("predict")
@click.argument("model_path", metavar="MODEL", type=click.Path(path_type=Path))
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=EXISTING_PATH)
@click.option("--csv", "csv_path", type=FILE, help="Write the table to this file instead of printing it.")
@device_option
@overwrite_option
def predict_labels(
    model_path: Path, paths: tuple[Path, ...], csv_path: Path | None, device: str, overwrite: bool
) -> None:
    """Classify image files, and directories of them, with MODEL.

    MODEL is a model directory, or the file from `tutlib export`, which starts sooner and runs on the CPU.
    The column `outlier` is True for an image that is unlike all the training images.
    """
    from tutlib._utils.csv_files import encode_csv, format_csv, prepare_csv_output

    output = None
    if csv_path:
        input_paths = [*paths, model_path, *model_path.glob("model.*")]
        output = prepare_csv_output(csv_path, "predict", overwrite, input_paths)
    predictions, read_errors = _load_model(model_path, device).predict(paths)
    for message in read_errors:
        click.echo(f"Skipped {message}", err=True)
    if not predictions:
        raise TutlibError("Found no readable image.")

    rows: list[tuple[Any, ...]] = [("path", "label", "confidence", "outlier")]
    for prediction in predictions:
        path, label, confidence = prediction
        rows.append((path, label, round(confidence, 4), prediction.outlier))
    if output:
        output.write(encode_csv(rows))
    else:
        print_utf8(format_csv(rows), newline=False)


def _load_model(path: Path, device: str) -> "Classifier | ExportedClassifier":
    """Load a model directory with torch, or an exported file without importing torch."""
    path = path.expanduser()
    is_exported = path.is_file() or (path.suffix == ".onnx" and not path.exists())
    if not is_exported:
        import_and_freeze("timm")
        from tutlib.classifier import load_classifier

        return load_classifier(path, device)
    if device not in ("auto", "cpu"):
        raise TutlibError(f"device must be auto or cpu for the exported file {path}, got {device!r}.")
    import_and_freeze("tutlib.exported")
    from tutlib.exported import load_exported_classifier

    return load_exported_classifier(path)
