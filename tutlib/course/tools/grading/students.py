"""Deciding from the files' paths which student submitted each. docs/grading.md lists the layouts."""

import collections
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tutlib._utils.errors import TutlibError
from tutlib.course.tools.grading import naming
from tutlib.course.tools.grading.files import SubmittedFile
from tutlib.course.tools.grading.naming import get_name_key

NAMED_RULES = {"directory": r"^([^/]+)/", "file": r"([^/]+?)(?:\.\w+)?$"}
MAX_VERSION_COUNT = 3  # A directory with more names for one lesson may hold several students.
ADVICE = "Rename the files, or pass --roster, --student directory, --student file or --student REGEX."


class AmbiguousStudentError(TutlibError):
    """Raised if the paths can be assigned to students in more than one way."""


@dataclass
class Location:
    """What one file's path says about its student."""

    file: SubmittedFile
    parts: list[str]  # The directories below the root and the file's stem.
    names: list[str] = field(default_factory=list)  # The parts, without lessons and versions. Some are empty.
    identifier: str = ""
    platform: str = ""  # "canvas", "moodle" or "blackboard", if a platform named the file.
    platform_name: str = ""
    platform_number: str = ""
    download_directory: Path | None = None

    @property
    def lesson_name(self) -> str:
        return self.file.lesson.name if self.file.lesson else ""


def _group_by(pairs: Iterable[tuple[object, Location]]) -> list[list[Location]]:
    groups = collections.defaultdict(list)
    for key, location in pairs:
        groups[key].append(location)
    return list(groups.values())


def _format_paths(locations: Sequence[Location]) -> str:
    return " and ".join(str(location.file.path) for location in locations[:2])


def find_root(paths: Sequence[Path]) -> Path:
    """Return the deepest directory that holds all of the command's `paths`."""
    directories = [os.path.abspath(path if path.is_dir() else path.parent) for path in paths]
    return Path(os.path.commonpath(directories))


def _read_platform_names(locations: Sequence[Location], lesson_pattern: str) -> None:
    """Fill in the fields of the files that have a name from a platform's bulk download."""
    canvas_matches = []
    for location in locations:
        path = Path(os.path.abspath(location.file.path))
        for entry in [*reversed(path.parents), path]:
            name = naming.remove_suffix(unicodedata.normalize("NFC", entry.name))
            if match := naming.MOODLE_NAME.match(name):
                location.platform = "moodle"
                location.platform_name, location.platform_number = match["name"], match["number"]
            elif match := naming.BLACKBOARD_NAME.match(name):
                location.platform = "blackboard"
                location.identifier = match["user"]
            elif name in location.parts and (match := naming.CANVAS_NAME.match(name)):
                canvas_matches.append((location, match))
            else:
                continue
            location.download_directory = entry.parent
            break

    if _is_canvas_download([match for _, match in canvas_matches], lesson_pattern):
        for location, match in canvas_matches:
            location.platform = "canvas"
            location.platform_name = match["name"]
            location.identifier = location.platform_number = match["user"]


def _is_canvas_download(matches: Sequence[re.Match[str]], lesson_pattern: str) -> bool:
    """False for names such as "hw_2_20270001_ann", in which students would share a user number."""
    users = {match["user"] for match in matches}
    named_users = {(match["user"], match["name"]) for match in matches}
    file_names = {naming.remove_generic_words(match["file_name"], lesson_pattern) for match in matches}
    has_generic_name = any(not naming.remove_generic_words(name, lesson_pattern) for _, name in named_users)
    if has_generic_name or (len(users) == 1 and len(file_names) > 1):
        return False
    return len(named_users) < 1.5 * len(users)  # A few students change their name during a term.


def _remove_lesson_numbers(locations: Sequence[Location]) -> None:
    """In "ann_01" the number is the lesson's only if every name has the number of its own lesson."""
    for group in _group_by((len(location.parts), location) for location in locations):
        for index in range(len(group[0].parts)):
            named = [location for location in group if location.names[index]]
            names = []
            for location in named:
                number, _, topic = location.lesson_name.partition("_")
                pattern = rf"{naming.NOT_AFTER_STUDENT_WORD}l?0?{int(number)}|{topic}"
                names.append(naming.remove_words(location.names[index], pattern))
            if all(name != location.names[index] for location, name in zip(named, names)):
                for location, name in zip(named, names):
                    location.names[index] = name


def _find_assignment_words(locations: Sequence[Location]) -> set[str]:
    """Return the words that name a lesson in this class, such as those in "ann_part1" and "monday/ann".

    All the students' paths for that lesson have them, no other path does, and without them a name recurs.
    """
    paths_by_lesson = collections.defaultdict(set)
    for location in locations:
        paths_by_lesson[location.lesson_name].add(frozenset(naming.split_words(" ".join(location.names))))
    assignment_words: set[str] = set()
    for lesson_name, paths in paths_by_lesson.items():
        other_paths = [
            path for name in paths_by_lesson.keys() - {lesson_name} for path in paths_by_lesson[name]
        ]
        if len(paths) > 1:
            assignment_words |= frozenset.intersection(*paths).difference(*other_paths)
    lesson_counts: collections.Counter[frozenset[str]] = collections.Counter()
    for paths in paths_by_lesson.values():
        lesson_counts.update({path - assignment_words for path in paths})
    has_recurring_name = any(name and count > 1 for name, count in lesson_counts.items())
    return assignment_words if has_recurring_name else set()


def create_locations(
    files: Sequence[SubmittedFile], root: Path, lesson_names: Iterable[str]
) -> list[Location]:
    """Split each file's path below `root` into the names that may be its student's."""
    lesson_pattern = naming.build_lesson_pattern(lesson_names)
    locations = []
    for file in files:
        relative_path = Path(os.path.abspath(file.path)).relative_to(root)
        parts = [unicodedata.normalize("NFC", part) for part in relative_path.parts]
        parts[-1] = naming.remove_suffix(parts[-1])
        names = [naming.remove_generic_words(part, lesson_pattern) for part in parts]
        locations.append(Location(file, parts, names))
    _read_platform_names(locations, lesson_pattern)
    others = [location for location in locations if not location.platform]
    for word in _find_assignment_words([location for location in others if not location.file.error]):
        for location in others:
            location.names = [naming.remove_words(name, re.escape(word)) for name in location.names]
    _remove_lesson_numbers([location for location in others if location.lesson_name])
    return locations


def _apply_rule(locations: Sequence[Location], root: Path, rule: str) -> None:
    try:
        pattern = re.compile(NAMED_RULES.get(rule, rule))
    except re.error as error:
        raise TutlibError(f"--student is not a valid regular expression, got {rule!r}: {error}.") from error
    if pattern.groups != 1:
        raise TutlibError(
            f"--student must be directory, file or a regular expression with one group, got {rule!r}."
        )
    for location in locations:
        relative_path = Path(os.path.abspath(location.file.path)).relative_to(root).as_posix()
        match = pattern.search(unicodedata.normalize("NFC", relative_path))
        if match is None or not match[1]:
            raise TutlibError(
                f"--student {rule} finds no student in the path {relative_path!r}, below {root}."
            )
        location.identifier = match[1]
        location.names = [match[1]]
        location.platform = ""


def _identify_moodle_students(locations: Sequence[Location], warnings: list[str]) -> None:
    """Moodle numbers the participants anew in each assignment, so only the name links two downloads."""
    has_merged_numbers = False
    for group in _group_by((location.platform_name, location) for location in locations):
        numbers = {location.platform_number for location in group}
        downloads = _group_by(((item.download_directory, item.lesson_name), item) for item in group)
        student_count = max(len({item.platform_number for item in download}) for download in downloads)
        name = group[0].platform_name
        if student_count not in (1, len(numbers)):
            raise AmbiguousStudentError(
                f"{student_count} students are named {name!r}, and Moodle gives them other numbers in each "
                f"assignment ({', '.join(sorted(numbers))}). Grade one download at a time, or edit the names."
            )
        has_merged_numbers = has_merged_numbers or student_count < len(numbers)
        for location in group:
            location.identifier = name if student_count == 1 else f"{name} ({location.platform_number})"
    if has_merged_numbers:
        warnings.append("Moodle's numbers differ between assignments, so equal names count as one student.")


def _get_name(location: Location, depth: int) -> str:
    """The name at index `depth` among those that are not empty, or "" if there are fewer."""
    names = list(filter(None, location.names))
    return names[depth] if depth < len(names) else ""


def _find_duplicates(directory: Sequence[Location], depth: int) -> list[Location]:
    """Return the largest set of files that are the same lesson and all have different names at `depth`."""
    named = [location for location in directory if _get_name(location, depth) and not location.file.error]
    duplicates: list[Location] = []
    for group in _group_by((location.lesson_name, location) for location in named):
        by_name = {get_name_key(_get_name(location, depth)): location for location in group}
        duplicates = max(duplicates, list(by_name.values()), key=len)
    return duplicates


def _identify_by_names(locations: Sequence[Location], depth: int = 0) -> None:
    """The outermost name is the student's, unless its directory holds one lesson under several names."""
    for location in locations:
        location.identifier = _get_name(location, depth)
        if not location.identifier:
            raise AmbiguousStudentError(f"The path {location.file.path} names no student. {ADVICE}")
    nested = [location for location in locations if _get_name(location, depth + 1) or not location.names[-1]]
    directories = _group_by((get_name_key(location.identifier), location) for location in nested)
    all_duplicates = [_find_duplicates(directory, depth + 1) for directory in directories]
    conflicts = [duplicates for duplicates in all_duplicates if len(duplicates) > 1]
    inner_names = [get_name_key(_get_name(location, depth + 1)) for location in nested]
    has_inner_names = all(inner_names)

    # An archive leaves one directory around everything.
    is_wrapper = len(directories) == 1 and len(nested) == len(locations) and len(set(inner_names)) > 1
    if not conflicts and not (is_wrapper and has_inner_names):
        return
    # A few students keep an earlier version. A file that has only the lesson's name is in a student's directory.
    conflict_fraction = len(conflicts) / len(directories)
    is_minority = conflict_fraction < 0.5 if has_inner_names else conflict_fraction <= 0.5
    if conflicts and is_minority and max(map(len, conflicts)) <= MAX_VERSION_COUNT:
        return
    # The directories are sections if all hold several students, and no student is in two.
    same_files = _group_by(
        ((name, location.lesson_name), location) for name, location in zip(inner_names, nested)
    )
    has_repeated_name = any(len({location.identifier for location in group}) > 1 for group in same_files)
    if has_inner_names and conflict_fraction == 1 and not has_repeated_name:
        _identify_by_names(nested, depth + 1)
        return
    examples = max(conflicts, key=len, default=nested)
    raise AmbiguousStudentError(
        f"{_format_paths(examples)} may be two students' notebooks, or both by a student named "
        f"{examples[0].identifier!r}. {ADVICE}"
    )


def _identify_single_student(locations: Sequence[Location], root: Path) -> None:
    """No path names a student, so the directory that was given does."""
    readable = [location for location in locations if not location.file.error]
    for group in _group_by((location.lesson_name, location) for location in readable):
        if len(group) > 1:
            raise AmbiguousStudentError(
                f"{_format_paths(group)} are the same lesson, and their paths name no student. {ADVICE}"
            )
    for location in locations:
        location.identifier = unicodedata.normalize("NFC", root.name) or str(root)


def _unify_spellings(locations: Sequence[Location], warnings: list[str]) -> None:
    """Give "Ann Lee" and "ann_lee" one identifier, and report the names that may be one student's."""
    groups = _group_by((get_name_key(location.identifier), location) for location in locations)
    for group in groups:
        spellings = list(dict.fromkeys(location.identifier for location in group))
        if len(spellings) == 1:
            continue
        for same_lesson in _group_by((location.lesson_name, location) for location in group):
            by_spelling = {item.identifier: item for item in same_lesson if item.identifier in item.parts}
            if len(by_spelling) > 1:
                raise AmbiguousStudentError(
                    f"{_format_paths(list(by_spelling.values()))} are the same lesson, under names that differ "
                    f"only in case or separators. They may be one student's or two. {ADVICE}"
                )
        warnings.append(f"{' and '.join(map(repr, spellings))} count as one student.")
        for location in group:
            location.identifier = spellings[0]

    identifiers = {get_name_key(group[0].identifier): group[0].identifier for group in groups}
    for key, identifier in identifiers.items():
        words = key.split()
        for count in range(1, len(words)):
            for part in {" ".join(words[:count]), " ".join(words[count:])} & identifiers.keys():
                warnings.append(
                    f"{identifiers[part]!r} and {identifier!r} count as two students. If they are one, rename a file."
                )


def identify_students(locations: Sequence[Location], root: Path, rule: str | None = None) -> list[str]:
    """Set the `identifier` of each location.

    Args:
        locations: The result of `create_locations`.
        root: The directory below which the paths are read.
        rule: A key of `NAMED_RULES`, or a regular expression whose group is the identifier. None infers it.

    Returns:
        A warning for each decision that the instructor should confirm.

    Raises:
        AmbiguousStudentError: If there is no `rule` and the paths allow several assignments.
    """
    warnings: list[str] = []
    if rule is not None:
        _apply_rule(locations, root, rule)
        return warnings
    _identify_moodle_students([location for location in locations if location.platform == "moodle"], warnings)
    others = [location for location in locations if not location.platform]
    if len(others) == len(locations) and not any(any(location.names) for location in others):
        _identify_single_student(others, root)
    else:
        _identify_by_names(others)
    # A file that arrived by mail belongs to the platform's student of the same name.
    canvas_users = _group_by((item.platform_name, item) for item in locations if item.platform == "canvas")
    canvas_names = {group[0].platform_name: group[0].identifier for group in canvas_users}
    for location in others:
        user = canvas_names.get("".join(naming.split_words(location.identifier)))
        if user is not None:
            warnings.append(
                f"{location.file.path} may be by the Canvas user {user}. If so, name it {user}.ipynb."
            )
    moodle_and_others = [location for location in locations if location.platform in ("", "moodle")]
    _unify_spellings(moodle_and_others, warnings)
    return warnings
