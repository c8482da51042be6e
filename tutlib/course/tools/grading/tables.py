"""Reading the instructor's CSV files."""

import csv
import io
from pathlib import Path

from tutlib._utils.errors import TutlibError

SEPARATORS = ",;\t"


def read_rows(path: Path) -> dict[int, list[str]]:
    """Read a UTF-8 table. Every cell stays text, so that "007" keeps its zeros.

    Args:
        path: A file whose cells are separated by commas, semicolons or tabs.

    Returns:
        The rows by line number, padded to one length, without blank rows and title rows.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
        tables = [_parse_rows(text, separator) for separator in SEPARATORS]
    except (UnicodeDecodeError, csv.Error) as error:
        raise TutlibError(f'{path} is not a UTF-8 table ({error}). Save it as "CSV UTF-8".') from error
    if "\0" in text:
        raise TutlibError(f'{path} is not a UTF-8 table, since it has null bytes. Save it as "CSV UTF-8".')
    # The separator is the one that splits the most rows. A comma also occurs in "Doe, Jane" and "0,5".
    rows = max(reversed(tables), key=lambda rows: sum(len(row) > 1 for row in rows.values()))
    if not rows:
        raise TutlibError(f"{path} is empty.")

    header_line = next((line for line, row in rows.items() if len(row) - row.count("") > 1), 0)
    if sum(line < header_line for line in rows) > len(rows) / 2:  # A table with one column has no title.
        header_line = 0
    width = max(map(len, rows.values()))
    return {line: row + [""] * (width - len(row)) for line, row in rows.items() if line >= header_line}


def _parse_rows(text: str, separator: str) -> dict[int, list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = {}
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            rows[reader.line_num] = cells
    return rows
