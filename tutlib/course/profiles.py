"""Selecting the profile that a lesson runs in."""

import os
from collections.abc import Sequence

from tutlib._utils.errors import TutlibError

PROFILES = ("sample", "laptop", "full")
DOWNLOAD_VARIABLE = "TUTLIB_DOWNLOAD"  # "1" in the kernels of `tutlib lab`, and on Colab and Kaggle.


def resolve_profile(requested: str, dataset_names: Sequence[str]) -> str:
    """Resolve a profile's name.

    Args:
        requested: One of `PROFILES`, or "auto": `TUTLIB_PROFILE` if it is set, else "laptop" if the datasets
            are present, else "sample". With `TUTLIB_DOWNLOAD=1`, "auto" first tries to download them.
        dataset_names: The datasets that the lesson needs in the "laptop" profile.

    Returns:
        One of `PROFILES`.
    """
    from tutlib.data.catalogue import is_present

    if requested == "auto":
        requested = os.environ.get("TUTLIB_PROFILE") or "auto"
    if requested == "auto":
        missing_names = [name for name in dataset_names if not is_present(name)]
        if missing_names and os.environ.get(DOWNLOAD_VARIABLE) == "1":
            _download_datasets(missing_names)
        return "laptop" if all(map(is_present, missing_names)) else "sample"
    if requested not in PROFILES:
        raise TutlibError(f"Unknown profile {requested!r}. Choose from: auto, {', '.join(PROFILES)}.")
    return requested


def _download_datasets(names: Sequence[str]) -> None:
    """Download the datasets, or wait for the process that is downloading them. A failure is only displayed."""
    from tutlib.course.display import show_notice
    from tutlib.data.catalogue import download

    show_notice(
        "info",
        f"Downloading {', '.join(names)}. This happens once, and can take a few minutes.",
        'To start at once on small samples, interrupt the kernel and set PROFILE = "sample".',
    )
    try:
        for name in names:
            download(name)
    except TutlibError as error:
        show_notice("pending", "The download failed, so this run uses the sample profile.", str(error))
