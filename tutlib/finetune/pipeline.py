"""The steps of `finetune`, in order."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tutlib._utils.devices import select_device
from tutlib._utils.distributed import join_process_group, run_on_main_process
from tutlib.data.folders import find_photos
from tutlib.finetune.config import AUTOMATIC_BACKBONE, FinetuneConfig
from tutlib.finetune.dataset import load_dataset
from tutlib.finetune.report import render_report
from tutlib.finetune.scored_images import ScoredImages, encode_errors_csv
from tutlib.finetune.summary import build_training_metrics, format_dataset, format_metrics
from tutlib.finetune.training import train_classifier
from tutlib.finetune.workspace import check_output_directory, open_work_directory, write_results
from tutlib.models.backbones import check_backbone, load_backbone


def finetune(
    folder: str | Path,
    out: str | Path,
    *,
    labels: str | Path | None = None,
    label_column: str | int | None = None,
    backbone: str = AUTOMATIC_BACKBONE,
    size: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    log: Callable[[str], None] = print,
) -> dict[str, Any]:
    """Train a classifier on a directory of images, and write the model, its metrics and a report.

    Args:
        folder: The data directory, with one directory per class. See `tutlib.data.folders.find_photos`.
        out: The output directory. Repeating an interrupted call resumes from the work that it left there.
        labels: A table of file names and labels, which replaces the class directories.
        label_column: The name or the number of the table's label column, if several could be it.
        backbone: A short name or a timm name. "auto" uses EfficientNet-B0, DINOv2-S or both.
        size: The input size in pixels. The default is the backbone's own, and 224 for "auto".
        epochs: The epochs of each tuning phase. 0 fits only the head, and None tunes only while the
            validation split shows a gain.
        seed: The seed of the validation split and of training.
        device: "auto", "cpu", "cuda" or "mps".
        overwrite: Whether to replace a result, or discard another run's checkpoints, in `out`.
        log: Receives each line of progress.

    Returns:
        The content of metrics.json.
    """
    data_directory = Path(folder).expanduser()
    output_directory = Path(out).expanduser()
    label_path = None if labels is None else Path(labels).expanduser()
    config = FinetuneConfig(
        data_directory,
        output_directory,
        backbone,
        size,
        epochs,
        seed,
        device,
        overwrite,
        label_path,
        label_column,
    )
    return run_pipeline(config, log)


def run_pipeline(config: FinetuneConfig, log: Callable[[str], None]) -> dict[str, Any]:
    """Check the inputs, train, and write the results. Under `torchrun`, every process calls this."""

    def log_lines(*lines: str) -> None:
        for line in lines:
            run_on_main_process(log, line)

    photos = find_photos(
        config.data_directory, config.get_excluded_directory(), config.labels, config.label_column
    )
    with join_process_group(select_device(config.device)) as device:
        run_on_main_process(check_output_directory, config)
        model, prepare = load_backbone(config.tuned_backbone, 2, config.size, device=device, seed=config.seed)
        check_backbone(model, prepare)
        with open_work_directory(config, photos) as work_directory:
            dataset = run_on_main_process(load_dataset, photos, prepare.size, config.seed, work_directory)
            log_lines(*format_dataset(dataset))
            result = train_classifier(model, prepare, dataset, config, work_directory, log_lines)
            scored = ScoredImages.from_logits(dataset, dataset.splits[result.split], result.logits)
            metrics = build_training_metrics(config, dataset, result, scored)
            report = run_on_main_process(
                render_report,
                config.data_directory,
                metrics,
                scored,
                result.classifier,
                result.candidates,
                result.learning_curve,
            )
            errors_csv = encode_errors_csv(scored.list_errors())
            run_on_main_process(write_results, config, result.classifier, report, errors_csv, metrics)
        log_lines(*format_metrics(metrics))
    return metrics
