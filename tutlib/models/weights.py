"""Pretrained weight files. A local copy is used without any network request."""

import re
import shutil
from pathlib import Path

from huggingface_hub import constants, try_to_load_from_cache

from tutlib._utils.errors import TutlibError
from tutlib._utils.files import get_data_directory, write_text
from tutlib.data.remote_files import (
    HUB_URL,
    DownloadError,
    RemoteFile,
    describe_manual_download,
    fetch_file,
    lock_work_directory,
    resolve_url,
)

# Short name: timm's name, and the download size in megabytes.
BACKBONES = {
    "resnet18": ("resnet18.tv_in1k", 47),
    "resnet50": ("resnet50.tv_in1k", 102),
    "efficientnet_b0": ("efficientnet_b0.ra_in1k", 21),
    "densenet121": ("densenet121.ra_in1k", 32),
    "vit_b_16": ("vit_base_patch16_224.augreg2_in21k_ft_in1k", 346),
    "dinov2_small": ("vit_small_patch14_dinov2.lvd142m", 88),
}
WEIGHTS_FILENAME = "model.safetensors"


def get_timm_name(name: str) -> str:
    """The name in timm's registry of a short name, or of a hub repository such as "hf-hub:timm/resnet18.a1_in1k"."""
    if name in BACKBONES:
        timm_name, _ = BACKBONES[name]
        return timm_name
    return re.sub(r"^(hf[-_]hub:)?timm/", "", name)


def get_weights_path(repository: str) -> Path:
    """The path of a hub repository's weights in the data directory, whether or not the file exists."""
    stem = repository.removeprefix("timm/").replace("/", "--")
    return get_data_directory() / "weights" / f"{stem}.safetensors"


def find_weights(repository: str) -> Path | None:
    """A hub repository's weights in the data directory, or else in Hugging Face's cache, or else `None`."""
    path = get_weights_path(repository)
    if path.is_file():
        return path
    cached_path = try_to_load_from_cache(repository, WEIGHTS_FILENAME)
    return Path(cached_path) if isinstance(cached_path, str) else None


def fetch_weights(repository: str) -> Path:
    """Download a hub repository's weights, unless there is a local copy.

    Args:
        repository: Such as "timm/resnet18.tv_in1k".

    Returns:
        The path of the safetensors file.
    """
    path = find_weights(repository)
    if path is not None:
        return path
    directory = download_hub_files(repository, {WEIGHTS_FILENAME: get_weights_path(repository)})
    return directory / WEIGHTS_FILENAME


def download_hub_files(repository: str, manual_paths: dict[str, Path]) -> Path:
    """Download files into Hugging Face's cache, where timm and transformers find them too.

    Args:
        repository: Such as "timm/resnet18.tv_in1k".
        manual_paths: For each file name, the path at which an error message says to save the file.

    Returns:
        The directory that contains the files.
    """
    try:
        for filename in manual_paths:
            path = _download_hub_file(repository, filename)
    except OSError as error:
        lines = [
            f"The weights of {repository} are not on this machine, and the download failed: {error}",
            "Run `tutlib data download` to continue. Or download manually:",
        ]
        for filename, manual_path in manual_paths.items():
            if not manual_path.is_file():
                remote_file = RemoteFile(_get_hub_url(repository, filename))
                lines.append(describe_manual_download(remote_file, manual_path))
        raise TutlibError("\n".join(lines)) from error
    return path.parent


def _get_hub_url(repository: str, filename: str) -> str:
    return f"{HUB_URL}{repository}/resolve/main/{filename}"


def _download_hub_file(repository: str, filename: str) -> Path:
    """Unlike `hf_hub_download`, this verifies the file's hash and resumes an interrupted call."""
    url = _get_hub_url(repository, filename)
    commit, checksum = _fetch_metadata(url)
    # The layout is documented at https://huggingface.co/docs/huggingface_hub/guides/manage-cache.
    cache_directory = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    path = cache_directory / "snapshots" / commit / filename
    with lock_work_directory(cache_directory, filename) as work_directory:
        if not path.is_file():
            downloaded_path = fetch_file(RemoteFile(url, checksum), work_directory / commit)
            path.parent.mkdir(parents=True, exist_ok=True)
            downloaded_path.replace(path)
    write_text(cache_directory / "refs" / "main", commit)
    return path


def _fetch_metadata(url: str) -> tuple[str, str | None]:
    """Return a hub file's commit and checksum. The hub's ETag is a large file's SHA-256, or else Git's hash."""
    from tutlib.data._http import fetch_hub_headers  # Slow to import, and needed only here.

    try:
        headers = fetch_hub_headers(url)
    except DownloadError as error:
        raise DownloadError(f"{resolve_url(url)}: {error}") from error
    etag = headers.get("X-Linked-ETag") or headers.get("ETag", "")
    digest = etag.removeprefix("W/").strip('"')
    checksum = None
    if re.fullmatch("[0-9a-f]{64}", digest):
        checksum = f"sha256:{digest}"
    elif re.fullmatch("[0-9a-f]{40}", digest):
        checksum = f"git:{digest}"
    return headers["X-Repo-Commit"], checksum


def store_weights(repository: str) -> None:
    """Copy a hub repository's weights into the data directory, which is then sufficient for offline use."""
    store_file(fetch_weights(repository), get_weights_path(repository))


def store_file(source_path: Path, path: Path) -> None:
    """Copy `source_path` to `path`, unless `path` exists. The next call removes an interrupted copy."""
    if path.is_file():
        return
    with lock_work_directory(path.parent, path.name) as work_directory:
        if not path.is_file():
            work_directory.mkdir(exist_ok=True)
            temporary_path = work_directory / path.name
            shutil.copyfile(source_path, temporary_path)
            temporary_path.replace(path)
