"""The process in which `tutlib lab` downloads the datasets while JupyterLab runs."""

import signal

from tutlib._utils.errors import TutlibError

FIRST_LESSON_DATASETS = ("pacs", "cifar10")


def prefetch_datasets() -> None:
    """Download the missing datasets, those of lesson 1 first. A failure is printed, and not raised."""
    from tutlib.course.tools import assets

    missing = [asset for asset in assets.list_assets() if asset.kind == "dataset" and not asset.is_present]
    if not missing:
        return
    missing.sort(key=lambda asset: asset.name not in FIRST_LESSON_DATASETS)
    names = [asset.name for asset in missing]
    megabytes = sum(asset.megabytes for asset in missing)
    print(f"Downloading {', '.join(names)} ({megabytes} MB) in the background. --no-download turns this off.")
    try:
        assets.download_assets(names, print)
    except TutlibError:  # Its message is long enough to scroll JupyterLab's address out of the terminal.
        print(
            "A download failed; `tutlib data download` shows why. A lesson tries again, "
            "and uses the sample profile if its data is still missing."
        )


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, Jupyter asks before it stops, and may continue.
    prefetch_datasets()
