"""The output directory of a run, and the work directory in it from which an interrupted run resumes."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tutlib._utils.distributed import all_gather_object, get_rank_and_world_size, run_on_main_process
from tutlib._utils.errors import TutlibError
from tutlib._utils.files import check_writable, write_bytes, write_text
from tutlib._utils.outputs import parse_json_object
from tutlib._utils.recovery import write_or_recover
from tutlib.classifier import DESCRIPTION_NAME, WEIGHTS_NAME, Classifier
from tutlib.data.folders import Photo
from tutlib.finetune.config import FinetuneConfig
from tutlib.finetune.summary import format_json

REPORT_NAME = "report.html"
METRICS_NAME = "metrics.json"
ERRORS_NAME = "errors.csv"
RESULT_NAMES = (WEIGHTS_NAME, DESCRIPTION_NAME, REPORT_NAME, ERRORS_NAME, METRICS_NAME)
WORK_DIRECTORY_NAME = ".tutlib-work"
LOCK_NAME = ".tutlib-lock"
SETTINGS_NAME = "settings.json"


def check_output_directory(config: FinetuneConfig) -> None:
    """Raise `TutlibError` unless every result file may and can be written."""
    for name in RESULT_NAMES:
        path = config.output_directory / name
        # Unlike a table or a deck, a model may have taken hours, so even an unedited one is kept.
        if os.path.lexists(path) and not config.overwrite:
            raise TutlibError(
                f"{config.output_directory} already holds {name}. Choose another directory, or pass --overwrite."
            )
        check_writable(path)


@contextmanager
def open_work_directory(config: FinetuneConfig, photos: Sequence[Photo]) -> Iterator[Path]:
    """Lock the output directory, and yield the work directory. It is removed when the block finishes."""
    work_directory = config.output_directory / WORK_DIRECTORY_NAME
    with ExitStack() as locks:
        run_on_main_process(_acquire_lock, config.output_directory, locks)
        run_on_main_process(_prepare_work_directory, work_directory, config, photos)
        yield work_directory
        all_gather_object(None)  # Waits until every process has finished reading.
        run_on_main_process(_remove_work_directory, work_directory)


def write_results(
    config: FinetuneConfig, classifier: Classifier, report: str, errors_csv: bytes, metrics: dict[str, Any]
) -> None:
    """Write the result files. If the output directory refuses them, the error names the directory that has them."""

    def write_files(directory: Path) -> None:
        if directory == config.output_directory:
            check_output_directory(config)  # Files may have appeared or been locked during the run.
        classifier.save(directory)
        write_text(directory / REPORT_NAME, report)
        write_bytes(directory / ERRORS_NAME, errors_csv)
        write_text(directory / METRICS_NAME, format_json(metrics))

    write_or_recover(config.output_directory, write_files)


def _acquire_lock(output_directory: Path, locks: ExitStack) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(output_directory / LOCK_NAME, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise TutlibError(f"Another run is writing to {output_directory}.") from None
    locks.callback(_release_lock, lock)


def _release_lock(lock: Any) -> None:
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()


def _prepare_work_directory(work_directory: Path, config: FinetuneConfig, photos: Sequence[Photo]) -> None:
    """Keep the work of a run with the same settings. Discard another run's checkpoints only on request."""
    settings = {
        "images": _fingerprint_files(photos),
        "backbone": config.backbone,
        "size": config.size,
        "epochs": config.epochs,
        "seed": config.seed,
        "processes": get_rank_and_world_size()[1],
    }
    settings_path = work_directory / SETTINGS_NAME
    old_settings = parse_json_object(settings_path.read_bytes()) if settings_path.exists() else None
    if old_settings == settings:
        return
    if any(work_directory.glob("*.pt")) and not config.overwrite:
        raise TutlibError(
            f"{config.output_directory} holds the checkpoints of an unfinished run with "
            f"{_describe_differences(old_settings, settings)}. Repeat that run's command to resume it, choose "
            "another directory, or pass --overwrite to discard it."
        )
    _remove_work_directory(work_directory)
    write_text(settings_path, json.dumps(settings, default=int))


def _describe_differences(old_settings: dict[str, Any] | None, settings: dict[str, Any]) -> str:
    if old_settings is None:
        return "unknown settings"
    differences = []
    for name, value in settings.items():
        if old_settings.get(name) == value:
            continue
        if name == "images":
            differences.append("other image files")
        else:
            differences.append(f"{name}={old_settings.get(name)!r} (now {value!r})")
    return ", ".join(differences)


def _fingerprint_files(photos: Sequence[Photo]) -> str:
    digest = hashlib.sha256()
    for photo in photos:
        version = None
        with suppress(OSError):  # An unreadable file is reported when it is decoded.
            status = photo.path.stat()
            version = (status.st_size, status.st_mtime_ns)
        if photo.label:
            digest.update(ascii((os.path.realpath(photo.path), photo.label, photo.split, version)).encode())
    return digest.hexdigest()


def _remove_work_directory(work_directory: Path) -> None:
    # The checkpoints go first, so that what an interruption leaves is neither resumed nor protected.
    for path in [*work_directory.glob("*.pt"), work_directory / SETTINGS_NAME]:
        path.unlink(missing_ok=True)
    if work_directory.exists():
        shutil.rmtree(work_directory)
