"""Local directories for `from_pretrained` of the transformers library. A local copy needs no network request."""

from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from tutlib._utils.errors import TutlibError
from tutlib._utils.files import get_data_directory
from tutlib.models.weights import WEIGHTS_FILENAME, download_hub_files, store_file

COMMON_FILENAMES = ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")


@dataclass(frozen=True)
class HubModel:
    """A hub repository, its download size, and the files that it needs besides the common ones."""

    repository: str
    megabytes: int
    extra_filenames: tuple[str, ...]

    @property
    def filenames(self) -> tuple[str, ...]:
        return (*COMMON_FILENAMES, *self.extra_filenames, WEIGHTS_FILENAME)


HUB_MODELS = {
    "clip": HubModel(
        "laion/CLIP-ViT-B-32-laion2B-s34B-b79K", 609, ("preprocessor_config.json", "vocab.json", "merges.txt")
    ),
    "minilm": HubModel("sentence-transformers/all-MiniLM-L6-v2", 92, ("vocab.txt",)),
    "smollm2": HubModel(
        "HuggingFaceTB/SmolLM2-135M-Instruct", 272, ("generation_config.json", "vocab.json", "merges.txt")
    ),
}


def _get_model(name: str) -> HubModel:
    if name not in HUB_MODELS:
        raise TutlibError(f"name must be one of {', '.join(HUB_MODELS)}, got {name!r}.")
    return HUB_MODELS[name]


def _get_stored_directory(model: HubModel) -> Path:
    return get_data_directory() / "weights" / model.repository.replace("/", "--")


def find_model_directory(name: str) -> Path | None:
    """The model's complete directory in the data directory, or else in Hugging Face's cache, or else `None`."""
    model = _get_model(name)
    directories = [_get_stored_directory(model)]
    cached_path = try_to_load_from_cache(model.repository, WEIGHTS_FILENAME)
    if isinstance(cached_path, str):
        directories.append(Path(cached_path).parent)
    for directory in directories:
        if all((directory / filename).is_file() for filename in model.filenames):
            return directory
    return None


def fetch_model_directory(name: str) -> Path:
    """Download a model with its tokenizer, unless there is a local copy.

    Args:
        name: "clip", "minilm" or "smollm2".

    Returns:
        The directory to pass to `from_pretrained`.
    """
    directory = find_model_directory(name)
    if directory is not None:
        return directory
    model = _get_model(name)
    manual_paths = {filename: _get_stored_directory(model) / filename for filename in model.filenames}
    return download_hub_files(model.repository, manual_paths)


def store_model_directory(name: str) -> None:
    """Copy a model into the data directory, which is then sufficient for offline use."""
    model = _get_model(name)
    source_directory = fetch_model_directory(name)
    for filename in model.filenames:
        store_file(source_directory / filename, _get_stored_directory(model) / filename)
