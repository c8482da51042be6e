"""Reading each file's class and split from a table of file names and labels."""

import collections
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tutlib._utils.errors import TutlibError
from tutlib.data.file_index import FileIndex
from tutlib.data.label_columns import read_labels_and_splits
from tutlib.data.listing import Photo
from tutlib.data.names import get_exact_split, get_label_key, get_mentioned_split, join_names
from tutlib.data.tables import Row, Table, read_table


def read_label_table(
    table_path: Path, directory: Path, paths: Sequence[Path], label_column: str | int | None = None
) -> list[Photo]:
    """Label the files of a directory from a table.

    Args:
        table_path: The table. docs/labels.md lists the forms that it may have.
        directory: The dataset's directory.
        paths: The files under `directory`.
        label_column: The labels' column, as its name or its number from 1. None infers it.

    Returns:
        One `Photo` for each of `paths`, and a skipped one for each row whose file is missing.

    Raises:
        TutlibError: If the table is ambiguous or contradicts itself, or if most of its files are missing.
    """
    files = FileIndex(directory, paths)
    table = read_table(table_path, files)
    matches = _match_rows(table, files)
    found_rows = [row for row in table.rows if matches[row.line_number]]
    missing_rows = [row for row in table.rows if not matches[row.line_number]]
    # A row with neither a file nor a second cell, such as a comment, labels nothing.
    missing_rows = [row for row in missing_rows if len(row.cells) - row.cells.count("") > 1]
    if len(missing_rows) > len(found_rows):
        names = join_names(repr(row.get_cell(table.file_column)) for row in missing_rows)
        raise TutlibError(
            f"{len(missing_rows):,} of its {len(table.rows):,} files are not in {directory}: {names}. "
            "Pass the directory that holds them, or delete their rows."
        )
    if not found_rows:
        raise TutlibError(f"none of its rows labels a file in {directory}.")
    labels, splits = read_labels_and_splits(replace(table, rows=found_rows), label_column)
    directory_splits = _find_split_directories(directory, paths)

    entries = collections.defaultdict(list)
    unlabeled_rows = {}
    for row, label, split in zip(found_rows, labels, splits):
        candidates = matches[row.line_number]
        if not label:
            unlabeled_rows.update(dict.fromkeys(candidates, row))
            continue
        # train/ and test/ may both have a 1.jpg. Then the row's split, or a name such as train.csv, decides.
        expected_split = split or get_mentioned_split(table_path.stem)
        if len(candidates) > 1 and expected_split:
            in_split = [path for path in candidates if directory_splits[path.parent] == expected_split]
            candidates = in_split or candidates
        if len(candidates) > 1:
            names = join_names(path.relative_to(directory).as_posix() for path in candidates)
            raise TutlibError(
                f"{row.get_cell(table.file_column)!r} on line {row.line_number} matches {len(candidates)} files: "
                f"{names}. Write the file's whole path, or pass the subdirectory that the table describes."
            )
        path = candidates[0]
        # A class directory such as "test tube" names no split.
        is_class_directory = get_label_key(path.parent.name) == get_label_key(label)
        if not split and not (is_class_directory and path.parent.parent == directory):
            split = directory_splits[path.parent]
        entries[path].append((row, Photo(path, label, split or "train")))

    photos = []
    for path in paths:
        if path in entries:
            _check_consistency(entries[path])
            photos.append(entries[path][0][1])
            continue
        reason = f"not listed in {table_path.name}"
        if path in unlabeled_rows:
            reason = f"no label on line {unlabeled_rows[path].line_number} of {table_path.name}"
        photos.append(Photo(path, None, directory_splits[path.parent] or "train", reason))
    for row in missing_rows:
        reason = f"no such file, listed on line {row.line_number} of {table_path.name}"
        photos.append(Photo(directory / row.get_cell(table.file_column), None, "train", reason))
    return photos


def _match_rows(table: Table, files: FileIndex) -> dict[int, list[Path]]:
    """Map each row's line number to the files that it may mean.

    A file belongs only to the rows that match its path best. In a directory named train, 1.jpg is therefore
    "train/1.jpg" and not "test/1.jpg".
    """
    unmatched_counts: dict[int, dict[Path, int]] = {}
    lowest_counts: dict[Path, int] = {}
    for row in table.rows:
        name = row.get_cell(table.file_column)
        counts = {path: files.count_unmatched_parts(name, path) for path in files.find_files(name)}
        unmatched_counts[row.line_number] = counts
        for path, count in counts.items():
            lowest_counts[path] = min(count, lowest_counts.get(path, count))
    matches = {}
    for line_number, counts in unmatched_counts.items():
        matches[line_number] = [path for path, count in counts.items() if count == lowest_counts[path]]
    return matches


def _find_split_directories(directory: Path, paths: Sequence[Path]) -> dict[Path, str]:
    """Map each file's parent to the split that its path names, or to ""."""
    names_by_parent = {path.parent: path.parts[len(directory.parts) : -1] for path in paths}
    # "seg_test" is a split beside "seg_train", but "blood_test" alone is none.
    all_names = {name for names in names_by_parent.values() for name in names}
    has_training_directory = "train" in map(get_mentioned_split, all_names)
    get_split = get_mentioned_split if has_training_directory else get_exact_split
    splits = {}
    for parent, names in names_by_parent.items():
        splits[parent] = next(filter(None, map(get_split, names)), "")
    return splits


def _check_consistency(entries: Sequence[tuple[Row, Photo]]) -> None:
    """Refuse a file whose rows disagree."""
    first_row, first = entries[0]
    for row, other in entries[1:]:
        lines = f"on lines {first_row.line_number} and {row.line_number}. Delete one of them."
        if get_label_key(str(first.label)) != get_label_key(str(other.label)):
            raise TutlibError(f"{first.path} has two labels, {first.label!r} and {other.label!r}, {lines}")
        if first.split != other.split:
            raise TutlibError(f"{first.path} is in two splits, {first.split} and {other.split}, {lines}")
