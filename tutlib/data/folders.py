"""Finding a dataset's files with their classes and splits, and refusing layouts that hold no labels."""

import collections
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tutlib._utils.errors import TutlibError
from tutlib.data.label_table import read_label_table
from tutlib.data.listing import TABLE_SUFFIXES, Photo, list_image_files, normalize_name
from tutlib.data.masks import find_masks
from tutlib.data.names import (
    FILLER_WORDS,
    IMAGE_WORDS,
    get_exact_split,
    get_keyword,
    get_label_key,
    get_mentioned_split,
    get_words,
    join_names,
)

UNLABELED_WORDS = {"unlabeled", "unlabelled", "unsorted", "predict", "pred", "prediction", "predictions"}
SHARD_WORDS = {"part", "batch", "fold", "folder", "shard", "chunk"}
ADVICE = (
    "Put each class's images in a directory of its own, such as cat/ and dog/, or train/cat/ and test/cat/."
)


def find_photos(
    folder: str | Path,
    exclude: Path | None = None,
    labels: str | Path | None = None,
    label_column: str | int | None = None,
) -> list[Photo]:
    """List the files of a directory to train on, with their classes and splits.

    Args:
        folder: The dataset's directory. Without `labels`, its layout is CLASS/…, SPLIT/CLASS/… or CLASS/SPLIT/….
        exclude: A subdirectory to ignore.
        labels: A table of file names and labels, such as a CSV file. See docs/labels.md.
        label_column: The labels' column in that table, as its name or its number from 1. None infers it.

    Returns:
        Every file that may be an image. Class names that differ only in case or spacing are one class.

    Raises:
        TutlibError: If the labels are ambiguous, or fewer than two classes have training images.
    """
    return _list_photos(Path(folder).expanduser(), exclude, labels, label_column, for_training=True)


def find_labeled_images(
    folder: str | Path,
    labels: str | Path | None = None,
    label_column: str | int | None = None,
    exclude: Path | None = None,
) -> list[Photo]:
    """List the files of a directory to score a model on: one class is enough, and no training split is needed.

    The arguments and the result are those of `find_photos`.
    """
    return _list_photos(Path(folder).expanduser(), exclude, labels, label_column, for_training=False)


def _list_photos(
    directory: Path,
    exclude: Path | None,
    labels: str | Path | None,
    label_column: str | int | None,
    for_training: bool,
) -> list[Photo]:
    if not os.path.isdir(directory):
        raise TutlibError(f"{directory} is not a directory.")
    if labels is None and label_column is not None:
        raise TutlibError(f"label_column={label_column!r} requires a label table (--labels FILE).")
    paths = list(list_image_files(directory))
    if exclude is not None:
        paths = [path for path in paths if not path.absolute().is_relative_to(exclude.absolute())]
    if not paths:
        raise TutlibError(f"Cannot use {directory}: it holds no images. {ADVICE}")

    if labels is None:
        photos = _label_by_layout(directory, paths, for_training)
    else:
        photos = _label_by_table(directory, paths, Path(labels).expanduser(), label_column, for_training)
    return sorted(photos, key=lambda photo: normalize_name(photo.path.as_posix()))


def _label_by_table(
    directory: Path,
    paths: Sequence[Path],
    table_path: Path,
    label_column: str | int | None,
    for_training: bool,
) -> list[Photo]:
    paths = [path for path in paths if path.absolute() != table_path.absolute()]
    try:
        photos = _merge_spellings(read_label_table(table_path, directory, paths, label_column))
        classes = _list_classes(photos, for_training)
        if not classes:
            raise TutlibError(f"it labels no {'training ' if for_training else ''}images.")
        if for_training and len(classes) == 1:
            raise TutlibError(f"its training images have only one class, {classes[0]!r}.")
    except TutlibError as error:
        raise TutlibError(f"Cannot use {table_path}: {error}") from None
    return photos


def _label_by_layout(directory: Path, paths: Sequence[Path], for_training: bool) -> list[Photo]:
    tables = sorted(path.name for path in directory.iterdir() if path.suffix.lower() in TABLE_SUFFIXES)
    try:
        photos = _merge_spellings(_read_layout(_unwrap(directory, paths), paths, for_training))
        classes = _list_classes(photos, for_training)
        if not classes:
            raise TutlibError(f"its {'training ' if for_training else ''}images are in no class directory.")
        if for_training and len(classes) == 1:
            raise TutlibError(
                f"it has only one class, {classes[0]!r}. If the classes are its subdirectories, pass that directory."
            )
        if tables and all(get_keyword(name) in SHARD_WORDS for name in classes):
            raise TutlibError(f"{join_names(classes)} look like parts of one archive, not classes.")
    except TutlibError as error:
        table = join_names(tables) or "a table"
        hint = f"If {table} holds the labels, pass it with --labels FILE (labels= in Python)."
        raise TutlibError(f"Cannot use {directory}: {error} {hint} {ADVICE}") from None
    return photos


def _list_classes(photos: Sequence[Photo], for_training: bool) -> list[str]:
    if for_training:
        photos = [photo for photo in photos if photo.split == "train"]
    return sorted({photo.label for photo in photos if photo.label})


def _group_by_subdirectory(directory: Path, paths: Sequence[Path]) -> dict[str, list[Path]]:
    """Map each subdirectory's name to the files under it. Files directly in `directory` are left out."""
    groups = collections.defaultdict(list)
    for path in paths:
        parts = path.parts[len(directory.parts) :]
        if len(parts) > 1:
            groups[parts[0]].append(path)
    return dict(groups)


def _is_nested(directory: Path, paths: Sequence[Path]) -> bool:
    """Whether most of the files are in subdirectories of `directory`."""
    nested_count = sum(map(len, _group_by_subdirectory(directory, paths).values()))
    return 2 * nested_count > len(paths)


def _unwrap(directory: Path, paths: Sequence[Path]) -> Path:
    """Descend through a directory that only repeats its parent's name, as an extracted archive does."""
    groups = _group_by_subdirectory(directory, paths)
    name = directory.absolute().name
    if list(groups) == [name] and len(groups[name]) == len(paths):
        return directory / name
    return directory


def _read_layout(root: Path, paths: Sequence[Path], for_training: bool) -> list[Photo]:
    groups = _group_by_subdirectory(root, paths)
    nested = [name for name, files in groups.items() if _is_nested(root / name, files)]
    splits = {name: split for name in groups if (split := get_mentioned_split(name))}
    training = [name for name in nested if splits.get(name) == "train"]
    others = [name for name in groups if name not in splits]
    # "train" may be a class of vehicles. It is a split if its files are in subdirectories.
    is_split_layout = any(map(get_exact_split, training)) or (bool(training) and len(splits) == len(groups))
    if training and len(set(splits.values())) > 1:
        is_split_layout = True
    if not for_training and not training and any(map(get_exact_split, nested)):
        # Held-out splits alone, perhaps beside unlabeled images.
        others = [name for name in others if get_keyword(name) not in UNLABELED_WORDS]
        is_split_layout = not others
    if not is_split_layout:
        return _read_classes(root, paths, None)
    if len(splits) == 1 and (len(others) > 1 or set(others) & set(nested)):
        raise TutlibError(
            f"{training[0]}/ could be a split or a class, since it lies beside {join_names(others)}. "
            "If they are classes, move them all into a new train/ directory. If not, move the others out."
        )

    photos = _skip_loose_files(root, paths)
    for name, files in groups.items():
        if name in splits:
            photos += _read_classes(_unwrap(root / name, files), files, splits[name])
        else:
            photos += [
                Photo(path, None, "train", f"{name}/ is not a train, val or test directory") for path in files
            ]
    return photos


def _skip_loose_files(directory: Path, paths: Sequence[Path], split: str = "train") -> list[Photo]:
    return [
        Photo(path, None, split, "not in a class directory") for path in paths if path.parent == directory
    ]


def _read_classes(directory: Path, paths: Sequence[Path], split: str | None) -> list[Photo]:
    """Read the class directories in `directory`. With `split=None`, no parent directory has named the split."""
    groups = _group_by_subdirectory(directory, paths)
    photos = _skip_loose_files(directory, paths, split or "train")
    if split is None:
        for name in _find_held_out_directories(groups):
            files = groups.pop(name)
            held_out_split = get_exact_split(name)
            if held_out_split:
                photos += _read_classes(_unwrap(directory / name, files), files, held_out_split)
            else:
                photos += [Photo(path, None, "test", f"{name}/ holds unlabeled images") for path in files]
        _check_class_contents(directory, groups)
    if split in (None, "train"):
        _check_class_names(list(groups))

    for name, files in groups.items():
        if len(_group_by_subdirectory(directory / name, files).keys() & (groups.keys() - {name})) > 1:
            reason = f"{name}/ holds the other class directories again"
            photos += [Photo(path, None, split or "train", reason) for path in files]
            continue
        masks = find_masks(files, directory / name)
        for path in files:
            file_split = split or _get_split_within_class(path.parts[len(directory.parts) + 1 : -1])
            if path in masks:
                photos.append(Photo(path, None, file_split, "a segmentation mask"))
            else:
                photos.append(Photo(path, normalize_name(name), file_split))
    return photos


def _get_split_within_class(subdirectories: Sequence[str]) -> str:
    if not subdirectories:
        return "train"
    return get_exact_split(subdirectories[0]) or "train"


def _find_held_out_directories(groups: dict[str, list[Path]]) -> list[str]:
    """Return the names beside the class directories that mean a held-out split or unlabeled images."""
    keywords = {name: get_keyword(name) for name in groups}
    held_out = []
    for name, keyword in keywords.items():
        is_class = keyword == "valid" and "invalid" in keywords.values()
        if not is_class and (keyword in UNLABELED_WORDS or get_exact_split(name) in ("validation", "test")):
            held_out.append(name)
    if held_out and len(groups) - len(held_out) < 2:
        raise TutlibError(
            f"{join_names(groups)} look like splits, but there are no class directories to train on. "
            "If they are classes, move them all into a new train/ directory."
        )
    return held_out


def _check_class_names(names: Sequence[str]) -> None:
    """Refuse directory names that are evidently something other than classes."""
    for name in names:
        words = set(get_words(name))
        is_container = words & IMAGE_WORDS and (words & SHARD_WORDS or words <= FILLER_WORDS)
        is_plausible_class = name.lower() == "image" and len(names) > 2  # As beside text/ and table/.
        if is_container and not is_plausible_class:
            raise TutlibError(f"{name}/ is not a class name (found {join_names(names)}).")
    splits = {get_mentioned_split(name) for name in names}
    if None not in splits and len(splits) > 1:
        raise TutlibError(f"{join_names(names)} each name a split, so they are not classes.")


def _check_class_contents(directory: Path, groups: dict[str, list[Path]]) -> None:
    """Refuse a layout whose classes are evidently one level further down."""
    inner_names = []
    for name, files in groups.items():
        children = _group_by_subdirectory(directory / name, files)
        inner_names.append({child for child in children if not get_exact_split(child)})
        for child, child_files in children.items():
            is_training_split = get_exact_split(child) == "train"
            if is_training_split and len(_group_by_subdirectory(directory / name / child, child_files)) > 1:
                raise TutlibError(
                    f"{name}/{child}/ has subdirectories, so {name}/ looks like a dataset and not a class. "
                    f"Pass {directory / name} itself."
                )
    if len(groups) < 2:
        return
    common_names = [name for name in set.intersection(*inner_names) if not IMAGE_WORDS & set(get_words(name))]
    has_more_inner_names = len(common_names) > len(groups) and not _are_numbered(common_names)
    if len(common_names) > 1 and (_are_numbered(groups) or has_more_inner_names):
        raise TutlibError(
            f"{join_names(groups)} each hold {join_names(sorted(common_names))}, which look like the classes. "
            "Pass one of the outer directories or, if they are the classes, move them all into a new train/ directory."
        )


def _are_numbered(names: Iterable[str]) -> bool:
    """Whether `names` differ only in their numbers, as fold1 and fold2 do."""
    return len({re.sub(r"\d+", "0", name) for name in names}) == 1


def _merge_spellings(photos: Sequence[Photo]) -> list[Photo]:
    """Give "Golden retriever" and "golden_retriever " the spelling that most training images have."""

    training_counts = collections.Counter(photo.label for photo in photos if photo.split == "train")
    all_counts = collections.Counter(photo.label for photo in photos)
    spellings: dict[str, str] = {}
    for label, _ in training_counts.most_common():
        if label:
            spellings.setdefault(get_label_key(label), label.strip() or label)
    for key, label in list(spellings.items()):
        # test/a/ belongs to train/A/, unless there is a train/a/.
        spellings.setdefault(key.swapcase(), label)
    for label, _ in all_counts.most_common():  # The classes without training images.
        if label:
            spellings.setdefault(get_label_key(label), label.strip() or label)

    merged = []
    for photo in photos:
        if photo.label:
            photo = replace(photo, label=spellings[get_label_key(photo.label)])
        merged.append(photo)
    return merged
