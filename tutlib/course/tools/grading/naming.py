"""Reading a student's name or number from the name of one file or directory."""

import re
import unicodedata
from collections.abc import Iterable

MOODLE_NAME = re.compile(r"(?P<name>.+)_(?P<number>\d+)_assignsubmission_")
CANVAS_NAME = re.compile(r"(?P<name>\D.*?)_(LATE_|late_)?(?P<user>[1-9]\d*)_[1-9]\d{2,}_(?P<file_name>.+)")
BLACKBOARD_NAME = re.compile(r".+_(?P<user>[^_]+)_attempt_\d{4}(-\d\d){5}")
SEPARATORS = " _-.,"
SEPARATOR = r"[ _.-]*"
# Words that name an assignment or a version of a file. They may carry a small number, as in "lab 3".
GENERIC_WORDS = (
    "assignment|exercise|homework|hw|lab|lesson|notebook|submission|solution|answer|untitled|week|"
    "attempt|copy of|copy|corrected|draft|final|fixed|late|resubmission|resubmit|resubmitted|revised|updated|version"
)
DATE_PATTERN = r"20\d\d-\d\d-\d\d([ _t]\d\d([-:.]?\d\d){1,2})?"
GENERIC_PATTERN = rf"({GENERIC_WORDS})s?({SEPARATOR}\d\d?)?|v\d\d?|\(\d\d?\)|{DATE_PATTERN}"
NOT_AFTER_STUDENT_WORD = "(?<!student.)(?<!user.)(?<!group.)(?<!team.)"  # The 2 in "team_2" is no lesson.
MIN_TOPIC_LENGTH = 5  # The topic "lora" is also a given name.


def split_words(text: str) -> list[str]:
    """Return the words of `text`, in lower case and in one Unicode form."""
    return re.findall(r"[^\s_.,()-]+", unicodedata.normalize("NFKC", text).casefold())


def get_name_key(text: str) -> str:
    """Return a key that is the same for "Ann Lee", "ann_lee" and "ANN-LEE"."""
    return " ".join(split_words(text))


def remove_suffix(file_name: str) -> str:
    """Return `file_name` without ".ipynb"."""
    return re.sub(r"(\.ipynb)+(\.json|\.txt)?$", "", file_name, flags=re.IGNORECASE)


def remove_words(text: str, pattern: str) -> str:
    """Remove the matches of `pattern` that are whole words, and the separators that they leave."""
    remainder = re.sub(rf"[ _.-]*(?<![^\W_])({pattern})(?![^\W_])", "", text, flags=re.IGNORECASE)
    if remainder == text:
        return text
    return re.sub(r"\(\W*\)", "", remainder).strip(SEPARATORS)


def build_lesson_pattern(lesson_names: Iterable[str]) -> str:
    """Return a pattern for names such as "03_freezing", "Freezing" and "lesson 3 - freezing"."""
    patterns = []
    for name in lesson_names:
        number, _, topic = name.partition("_")
        prefix = rf"(({GENERIC_WORDS}){SEPARATOR})?0?{int(number)}{SEPARATOR}"
        quantifier = "?" if len(topic) >= MIN_TOPIC_LENGTH else ""
        patterns.append(rf"({prefix}){quantifier}{topic.replace('_', SEPARATOR)}")
    return "|".join(patterns)


def remove_generic_words(text: str, lesson_pattern: str) -> str:
    """Return what is left of a file or directory name without lessons and versions: "ann" for "ann_lab3 (1)"."""
    text = re.sub(r"\s*\(\d\d?\)$", "", text)
    # A platform or a browser appends "-1" to a name that it has seen before.
    text = remove_words(text, rf"({lesson_pattern})([ _-]\d$)?")
    return remove_words(text, GENERIC_PATTERN)
