"""Parsing a text table that lists files: its separator, its header and its columns."""

import collections
import csv
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tutlib._utils.errors import TutlibError
from tutlib.data.file_index import FileIndex
from tutlib.data.names import IMAGE_WORDS, get_words, join_names

MAX_TABLE_BYTES = 50_000_000
MAX_SAMPLE_COUNT = 200  # The separator and the file column are chosen on about this many rows.
MAX_COLUMN_COUNT = 2000
SEPARATORS = (",", ";", "\t", "|", " ")  # The first wins a tie. A space stands for any run of whitespace.
SPREADSHEET_SUFFIXES = {".xlsx", ".xlsm", ".xls", ".ods", ".numbers"}
FILE_WORDS = IMAGE_WORDS | {"file", "files", "filename", "filenames", "fname", "filepath", "path", "photo"}
ID_WORDS = {"id", "name"}


@dataclass(frozen=True)
class Row:
    line_number: int
    cells: list[str]

    def get_cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    header: Row  # Without cells if the table has no header.
    rows: list[Row]  # The rows below the header that have a file name.
    file_column: int

    def describe_column(self, index: int) -> str:
        """Return a column's number and name, for an error message."""
        name = self.header.get_cell(index)
        return f"column {index + 1} {name!r}" if name else f"column {index + 1}"


def read_table(path: Path, files: FileIndex) -> Table:
    """Read a table in which one column names `files`. Every cell stays text, so that "NA" is a name.

    Args:
        path: A UTF-8 file whose cells are separated by one of `SEPARATORS`.
        files: The files that exist. The separator and the file column are those that match the most of them.

    Returns:
        The table, without its title rows and blank rows.
    """
    lines = io.StringIO(_read_text(path), newline=None).readlines()
    separator = _choose_separator(lines, files)
    rows = list(_parse_rows(lines, separator))
    file_column = _choose_file_column(rows, files)
    table = _split_header(rows, file_column, files)
    if separator == " ":
        return _align_words(table, files)
    for row in table.rows:
        if table.header.cells and any(row.cells[len(table.header.cells) :]):
            raise TutlibError(
                f"line {row.line_number} has {len(row.cells)} cells, but the header on line "
                f"{table.header.line_number} has {len(table.header.cells)}. "
                f"Put a value that contains {separator!r} in double quotes."
            )
    return table


def _read_text(path: Path) -> str:
    advice = 'Save it as "CSV UTF-8".'
    if path.suffix.lower() in SPREADSHEET_SUFFIXES:
        raise TutlibError(f"{path.suffix} files are not read. {advice}")
    if not os.path.isfile(path):
        raise TutlibError(f"there is no file {path.absolute()}.")
    try:
        byte_count = path.stat().st_size
        if byte_count > MAX_TABLE_BYTES:
            raise TutlibError(f"it has {byte_count:,} bytes, and the limit is {MAX_TABLE_BYTES:,}.")
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise TutlibError(f"{error.strerror}.") from error
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise TutlibError(f"line {line_number} is not UTF-8 text. {advice}") from None
    if "\0" in text:
        raise TutlibError(f"it is not UTF-8 text, since it contains null bytes. {advice}")
    if not text.strip():
        raise TutlibError("it is empty.")
    return text


def _parse_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Yield the rows that are not blank, with their cells stripped."""
    if separator == " ":
        lines = (" ".join(line.split()) + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line_number = 1
    try:
        for cells in reader:
            row = Row(line_number, [cell.strip() for cell in cells[:MAX_COLUMN_COUNT]])
            if any(row.cells):
                yield row
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise TutlibError(f"line {line_number} cannot be parsed: {error}. Check its quotes.") from None


def _get_sample_step(count: int) -> int:
    return max(1, count // MAX_SAMPLE_COUNT)


def _collect_matches(rows: Iterable[Row], files: FileIndex) -> dict[int, set[str]]:
    """Map each column to its distinct cells that name a file."""
    matches = collections.defaultdict(set)
    for row in rows:
        for index, cell in enumerate(row.cells):
            if files.has_match(cell):
                matches[index].add(cell)
    return matches


def _choose_separator(lines: Sequence[str], files: FileIndex) -> str:
    lines = [line for line in lines if line.strip()]
    sample = lines[:: _get_sample_step(len(lines))]
    match_counts = {}
    for separator in SEPARATORS:
        # Each line is parsed alone, since the sample may hold only one end of a quoted cell.
        rows = itertools.chain.from_iterable(_parse_rows([line[:10_000]], separator) for line in sample)
        matches = _collect_matches((row for row in rows if len(row.cells) > 1), files)
        match_counts[separator] = max(map(len, matches.values()), default=0)
    separator = max(SEPARATORS, key=match_counts.__getitem__)
    if match_counts[separator] == 0:
        examples = join_names(repr(line.strip()[:60]) for line in lines[:3])
        names = join_names(path.relative_to(files.directory).as_posix() for path in files.paths[:3])
        raise TutlibError(
            f"no line holds both the name of a file in {files.directory} and a label. "
            f"Its first lines are {examples}, and the first files are {names}."
        )
    return separator


def _is_file_header(cell: str) -> bool:
    """Whether `cell` is a column name such as "image_id", and not a file name such as "image_7"."""
    words = set(get_words(cell))
    return bool(words) and words <= FILE_WORDS | ID_WORDS and not any(map(str.isdigit, cell))


def _choose_file_column(rows: Sequence[Row], files: FileIndex) -> int:
    """Return the column that names the files. Row numbers and numeric labels may match files such as 1.jpg too."""
    matches = _collect_matches(rows[:: _get_sample_step(len(rows))], files) or _collect_matches(rows, files)
    if not matches:
        raise TutlibError(f"no column names the files in {files.directory}. Check its quotes.")
    columns = [index for index, cells in matches.items() if any(map(files.has_extension, cells))]
    columns = sorted(columns or matches)
    best_count = max(len(matches[index]) for index in columns)
    columns = [index for index in columns if 2 * len(matches[index]) > best_count]
    if len(columns) == 1:
        return columns[0]

    table = _split_header(rows, columns[0], files)
    names = {index: table.header.get_cell(index) for index in columns}
    named_columns = [index for index in columns if _is_file_header(names[index])]
    file_columns = [index for index in named_columns if FILE_WORDS & set(get_words(names[index]))]
    columns = file_columns or named_columns or columns
    # A column that repeats a value holds labels, if another one never does.
    columns = [index for index in columns if _is_unique(table.rows, index)] or columns
    for row, index in itertools.product(table.rows, columns[1:]):
        first_paths = set(files.find_files(row.get_cell(columns[0])))
        other_paths = set(files.find_files(row.get_cell(index)))
        if first_paths != other_paths:
            raise TutlibError(
                f"{table.describe_column(columns[0])} and {table.describe_column(index)} both name files, and "
                f"differ on line {row.line_number}. Give only the images' column the header 'file'."
            )
    return columns[0]


def _is_unique(rows: Sequence[Row], index: int) -> bool:
    return len({row.get_cell(index) for row in rows}) == len(rows)


def _split_header(rows: Sequence[Row], file_column: int, files: FileIndex) -> Table:
    """Find the first row of data, whose file may be missing, and the header above it."""
    start = len(rows)
    for row_index, row in enumerate(rows):
        name = row.get_cell(file_column)
        if len(row.cells) > 1 and files.has_match(name) and not _is_file_header(name):
            start = row_index
            break
    values = {(index, cell) for row in rows[start:] for index, cell in enumerate(row.cells) if cell}
    while start > 0:
        row = rows[start - 1]
        name = row.get_cell(file_column)
        is_data = files.has_extension(name) or not values.isdisjoint(enumerate(row.cells))
        if not is_data or _is_file_header(name) or not name:
            break
        start -= 1

    # A title has one cell, and a row of units or dashes may follow the header.
    candidates = [row for row in rows[:start] if any(row.cells[1:])]
    named_candidates = [row for row in candidates if _is_file_header(row.get_cell(file_column))]
    header = Row(0, [])
    if candidates:
        header = (named_candidates or candidates)[-1]
    # Concatenated tables repeat the header.
    data_rows = [row for row in rows[start:] if row.get_cell(file_column) and row.cells != header.cells]
    if header.cells and file_column > 0 and all(any(row.cells[len(header.cells) :]) for row in data_rows):
        header = Row(header.line_number, ["", *header.cells])  # R writes no name above its row numbers.
    return Table(header, data_rows, file_column)


def _align_words(table: Table, files: FileIndex) -> Table:
    """Give each row of a whitespace-separated table the same cell count: "1.jpg sea lion" has one label."""
    rows = [row for row in table.rows if files.has_match(row.get_cell(table.file_column))]
    rows = [row for row in rows if len(row.cells) > 1]
    width = min((len(row.cells) for row in rows), default=2)
    header = table.header
    if table.file_column == 0 and 2 in (width, len(header.cells)):
        rows = [Row(row.line_number, [row.cells[0], " ".join(row.cells[1:])]) for row in table.rows]
        return Table(header, rows, 0)
    for row in rows:
        if len(row.cells) != width:
            raise TutlibError(
                f"line {row.line_number} has {len(row.cells)} whitespace-separated cells, and another line has "
                f"{width}. Put a value that contains a space in double quotes."
            )
    if len(header.cells) != width:
        header = Row(0, [])  # It was a title.
    return Table(header, table.rows, table.file_column)
