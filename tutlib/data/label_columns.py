"""Choosing the columns of a table that hold the labels and the splits."""

import collections
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tutlib._utils.errors import TutlibError
from tutlib.data.listing import normalize_name
from tutlib.data.names import get_exact_split, get_label_key, get_mentioned_split, get_words, join_names
from tutlib.data.tables import Row, Table

LABEL_WORDS = {"label", "labels", "class", "classes", "classname", "category", "target"}
LABEL_QUALIFIERS = {"name", "id", "index", "idx", "image", "true"}
BOOLEANS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}
WHOLE_NUMBER = re.compile(r"(-?\d+)(\.0+|,00?)")
MIN_INDEX_LENGTH = 20  # A shorter column without repeats may be one example of each class.
CHOICE_ADVICE = "Choose one by its name or number with --label-column (label_column= in Python)."


@dataclass(frozen=True)
class Column:
    name: str
    description: str
    values: list[str]  # One for each row.


def read_labels_and_splits(table: Table, label_column: str | int | None) -> tuple[list[str], list[str]]:
    """Return the label and the split of each row of `table`, with "" where it has none.

    Args:
        table: Its rows are those whose files exist.
        label_column: The labels' column, as its name or its number from 1. None infers it.
    """
    column_count = max(len(row.cells) for row in [table.header, *table.rows])
    columns = {}
    for index in range(column_count):
        values = [_normalize_value(row.get_cell(index)) for row in table.rows]
        if index != table.file_column:
            columns[index] = Column(table.header.get_cell(index), table.describe_column(index), values)

    labels = None
    if label_column is not None:
        labels = columns.pop(_find_column(columns, str(label_column))).values
    split_columns = [column for column in columns.values() if _is_split_column(column)]
    if labels is None:
        labels = _infer_labels([column for column in columns.values() if column not in split_columns], table)
    for row, label in zip(table.rows, labels):
        if "\n" in label:
            raise TutlibError(f"the label on line {row.line_number} spans several lines. Check its quotes.")
    return labels, _read_splits(split_columns, table.rows, labels)


def _normalize_value(cell: str) -> str:
    """Return `cell` in Unicode NFC, and a whole number without decimals: pandas saves 1 as 1.0 beside a blank."""
    match = WHOLE_NUMBER.fullmatch(cell)
    return match[1] if match else normalize_name(cell)


def _find_column(columns: dict[int, Column], name: str) -> int:
    key = normalize_name(name).strip().casefold()
    indices = [index for index, column in columns.items() if normalize_name(column.name).casefold() == key]
    indices = indices or [index for index in columns if str(index + 1) == key]
    if len(indices) != 1:
        choices = ", ".join(column.description for column in columns.values())
        raise TutlibError(f"label_column must be the name or number of one of {choices}, got {name!r}.")
    return indices[0]


def _has_label_name(column: Column) -> bool:
    words = set(get_words(column.name))
    return bool(words & LABEL_WORDS) and words <= LABEL_WORDS | LABEL_QUALIFIERS


def _is_boolean(column: Column) -> bool:
    return all(value.lower() in BOOLEANS for value in column.values)


def _infer_labels(columns: Sequence[Column], table: Table) -> list[str]:
    named_columns = [column for column in columns if _has_label_name(column)]
    one_hot_columns = [column for column in columns if column.name and _is_boolean(column)]
    if named_columns and not all(column in one_hot_columns for column in named_columns):
        columns = named_columns
    elif _is_one_hot(one_hot_columns) and len(named_columns) != 1:  # Such as class_0, class_1, ….
        others = [column for column in columns if column not in one_hot_columns]
        columns = [_merge_one_hot(one_hot_columns, table.rows), *others]
    else:
        columns = named_columns or columns
    columns = [column for column in columns if any(column.values)]
    if not columns:
        raise TutlibError(f"it has file names in {table.describe_column(table.file_column)}, but no labels.")

    # An index differs for every file, and a constant tells no classes apart.
    file_count = len({row.get_cell(table.file_column) for row in table.rows})
    columns = [column for column in columns if 1 < len(set(column.values)) < file_count] or columns
    if all(len(set(column.values)) >= max(file_count, MIN_INDEX_LENGTH) for column in columns):
        raise TutlibError(
            f"no column looks like labels: {_describe_values(columns[0])} differs for every file. {CHOICE_ADVICE}"
        )
    distinct_rows = set(zip(*(column.values for column in columns)))
    is_equivalent = all(len(set(column.values)) == len(distinct_rows) for column in columns)
    named_classes = [column for column in columns if not "".join(column.values).isdigit()]
    if len(columns) == 1:
        return columns[0].values
    if is_equivalent and len(named_classes) == 1:  # The same classes, by number and by name.
        return named_classes[0].values
    choices = "; ".join(_describe_values(column) for column in columns[:10])
    raise TutlibError(f"{len(columns)} columns could hold the labels: {choices}. {CHOICE_ADVICE}")


def _describe_values(column: Column) -> str:
    values = [value[:20] for value in dict.fromkeys(column.values) if value]
    return f"{column.description} ({join_names(values)})"


def _list_marked_names(columns: Sequence[Column], row_index: int) -> list[str]:
    return [column.name for column in columns if BOOLEANS[column.values[row_index].lower()]]


def _is_one_hot(columns: Sequence[Column]) -> bool:
    """Whether most rows mark exactly one of the boolean `columns`."""
    if len(columns) < 2:
        return False
    row_count = len(columns[0].values)
    mark_counts = [len(_list_marked_names(columns, index)) for index in range(row_count)]
    return 2 * mark_counts.count(1) > row_count


def _merge_one_hot(columns: Sequence[Column], rows: Sequence[Row]) -> Column:
    description = f"the one-hot columns {join_names(column.name for column in columns)}"
    labels = []
    for index, row in enumerate(rows):
        names = _list_marked_names(columns, index)
        if len(names) != 1 and any(column.values[index] for column in columns):
            raise TutlibError(
                f"line {row.line_number} marks {len(names)} of {description}, but an image needs exactly one "
                f"label. If each column is a task of its own: {CHOICE_ADVICE}"
            )
        labels.append(_normalize_value(names[0]) if names else "")
    return Column("", description, labels)


def _get_flagged_split(column: Column) -> str | None:
    """Return the split that a boolean column such as is_valid marks."""
    if "is" in get_words(column.name) and _is_boolean(column):
        return get_mentioned_split(column.name)
    return None


def _is_split_column(column: Column) -> bool:
    if _has_label_name(column):
        return False
    if _get_flagged_split(column) or get_label_key(column.name) == "split":
        return True
    split_counts: collections.Counter[str | None] = collections.Counter()
    for value, count in collections.Counter(filter(None, column.values)).items():
        split_counts[get_mentioned_split(value)] += count
    other_count = split_counts.pop(None, 0)
    if "train" not in split_counts:  # A note such as "test shot" is no split.
        return any(column.values) and all(map(get_exact_split, filter(None, column.values)))
    if other_count == 0:
        return True
    # "train" may be a class of vehicles. Beside "test" it is a split, and any other value is an error.
    return len(split_counts) > 1 and split_counts.total() > other_count


def _read_split(column: Column, row: Row, value: str) -> str:
    flagged_split = _get_flagged_split(Column(column.name, column.description, [value]))
    if flagged_split and BOOLEANS[value.lower()]:
        return flagged_split
    if flagged_split == "train" and value:
        return "test"
    if flagged_split or not value:
        return ""
    split = get_mentioned_split(value)
    if split is None:
        raise TutlibError(
            f"{column.description} must be train, val or test, got {value!r} on line {row.line_number}."
        )
    return split


def _read_splits(columns: Sequence[Column], rows: Sequence[Row], labels: Sequence[str]) -> list[str]:
    splits = []
    for index, row in enumerate(rows):
        row_splits = set()
        if labels[index]:
            row_splits = {_read_split(column, row, column.values[index]) for column in columns} - {""}
        if len(row_splits) > 1:
            descriptions = join_names(column.description for column in columns)
            raise TutlibError(f"{descriptions} give different splits on line {row.line_number}. Delete one.")
        splits.append(row_splits.pop() if row_splits else "")
    return splits
