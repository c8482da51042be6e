"""Matching submissions to the rows of a class list, such as a learning platform's export of its gradebook."""

import collections
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tutlib._utils.errors import TutlibError
from tutlib.course.tools.grading.naming import split_words
from tutlib.course.tools.grading.students import Location
from tutlib.course.tools.grading.tables import read_rows

CANVAS_COLUMNS = ["Student", "ID", "SIS User ID", "SIS Login ID", "Section"]
CANVAS_POINTS_LABEL = "Points Possible"
# The columns of a Moodle export that hold earlier grades.
MOODLE_GRADE_COLUMN = re.compile(r".*\((Real|Percentage|Letter|Feedback)\)|Last downloaded from this course")


@dataclass
class Roster:
    """The identifying columns of the gradebook."""

    columns: list[str]
    rows: list[list[str]]
    identifiers: list[str]  # For each row, the student's identifier, or "" if the student submitted nothing.

    @property
    def is_canvas(self) -> bool:
        return _is_canvas_header(self.columns)


def _is_canvas_header(columns: Sequence[str]) -> bool:
    return "ID" in columns and "Section" in columns and columns[0] in ("Student", "LastName")


def create_roster(locations: Sequence[Location]) -> Roster:
    """Return a roster of the students who submitted. For a Canvas download, it has the columns that Canvas needs."""
    identifiers = sorted(
        {location.identifier for location in locations}, key=lambda text: (text.casefold(), text)
    )
    names = {item.identifier: item.platform_name for item in locations if item.platform == "canvas"}
    if not names:
        return Roster(["student"], [[identifier] for identifier in identifiers], identifiers)
    rows = []
    for identifier in identifiers:
        user = identifier if identifier in names else ""
        rows.append([names.get(identifier, identifier), user, "", "", ""])
    return Roster(CANVAS_COLUMNS, rows, identifiers)


def read_roster(path: Path) -> Roster:
    """Read a table with a header and one row a student. The grades in a platform's export are left out."""
    header, *rows = read_rows(path).values()
    if _is_canvas_header(header):
        indices = list(range(header.index("Section") + 1))
        rows = [row for row in rows if row[header.index("ID")]]  # The other rows describe the assignments.
    else:
        indices = [index for index, name in enumerate(header) if not MOODLE_GRADE_COLUMN.fullmatch(name)]
    indices = [index for index in indices if header[index] or any(row[index] for row in rows)]
    rows = [[row[index] for index in indices] for row in rows]
    columns = [header[index] for index in indices]
    rows = [row for row in rows if row != columns]  # Two exports may have been concatenated.
    if not rows:
        raise TutlibError(f"{path} must have a header and a row for each student, got only {header}.")
    return Roster(columns, rows, [""] * len(rows))


def _get_match_key(text: str) -> str:
    """Platforms drop spaces, apostrophes and accents from the names in their file names."""
    letters = unicodedata.normalize("NFKD", "".join(split_words(text)))
    return re.sub("[\u0300-\u036f'’]", "", letters)


def _list_spellings(row: Sequence[str]) -> set[str]:
    """The ways in which a file may name the student of `row`."""
    spellings = set(row)
    for cell in row:
        spellings.add(cell.partition("@")[0])
        family_name, _, given_name = cell.partition(",")
        spellings.add(f"{given_name} {family_name}")
        given_names, _, family_name = cell.rpartition(" ")
        spellings.add(f"{family_name} {given_names}")
    for first, second in zip(row, row[1:]):
        spellings |= {f"{first} {second}", f"{second} {first}"}
    return spellings


def _list_candidates(location: Location, roster: Roster) -> list[list[str]]:
    """The texts in a file's path that may name its student, from the most reliable group to the least."""
    if location.platform == "moodle":  # The first is the identifier in Moodle's grading worksheet.
        return [[f"Participant {location.platform_number}"], [location.platform_name]]
    if location.platform == "canvas":
        return [[location.identifier if roster.is_canvas else location.platform_name]]
    if location.platform:
        return [[location.identifier]]
    names = list(filter(None, location.names)) or [location.identifier]
    numbers = [word for name in names for word in split_words(name) if re.search(r"\d{4}", word)]
    return [names, numbers]


def match_roster(roster: Roster, locations: Sequence[Location]) -> None:
    """Find each file's row, and set the identifiers of both.

    Raises:
        TutlibError: If a file matches no row or several, since its student would get no points.
    """
    exact_indices = collections.defaultdict(set)
    similar_indices = collections.defaultdict(set)
    for index, row in enumerate(roster.rows):
        for cell in row:
            exact_indices[unicodedata.normalize("NFC", cell)].add(index)
        for spelling in _list_spellings(row):
            similar_indices[_get_match_key(spelling)].add(index)

    def find_rows(text: str, location: Location) -> set[int]:
        indices = exact_indices.get(text) or similar_indices.get(_get_match_key(text), set())
        if location.platform == "canvas" and roster.is_canvas:  # Another student may have it as SIS User ID.
            return {index for index in indices if roster.rows[index][roster.columns.index("ID")] == text}
        return indices

    problems = []
    platform_identifiers: dict[tuple[int, str], str] = {}
    for location in locations:
        matches: dict[int, str] = {}
        matched_rows = set()
        for candidates in _list_candidates(location, roster):
            for text in candidates:
                indices = find_rows(text, location)
                matched_rows |= indices
                if len(indices) == 1:
                    matches.setdefault(min(indices), text)
            if matches:
                break
        if len(matches) != 1:
            count = len(matches) or len(matched_rows)
            problems.append(f"{location.file.path} matches {count} rows")
            continue
        ((index, text),) = matches.items()
        if location.platform:
            text = location.identifier or f"{location.platform_name} ({location.platform_number})"
            if platform_identifiers.setdefault((index, location.platform), text) != text:
                problems.append(f"{location.file.path} matches the row of another student with the same name")
        roster.identifiers[index] = roster.identifiers[index] or text
        location.identifier = roster.identifiers[index]

    for identifier, count in collections.Counter(filter(None, roster.identifiers)).items():
        if count > 1:
            problems.append(f"the files of {identifier!r} match {count} rows")
    if problems:
        listing = "".join(f"\n  {problem}" for problem in problems[:20])
        raise TutlibError(
            f"Each submission must match one row of --roster, but {len(problems)} do not:{listing}\n"
            "The roster's first row is its header. Add the student, rename the file after a value that only "
            "that row has, or pass --student."
        )
