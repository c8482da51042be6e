"""Reading and validating the quizzes in `docs/quizzes`."""

import logging
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tutlib._utils.errors import TutlibError
from tutlib._utils.files import get_resource_path
from tutlib.course.tools.site.prose import read_source

LOGGER = logging.getLogger(__name__)
QUIZ_DIRECTORY = "docs/quizzes"
TYPE_DESCRIPTIONS = {str: "a non-empty string", bool: "true or false", list: "a non-empty array of tables"}


@dataclass(frozen=True)
class Option:
    """One answer to a question. `text` and `explanation` are Markdown."""

    text: str
    correct: bool
    explanation: str


@dataclass(frozen=True)
class Question:
    """A question in Markdown, with exactly one correct option."""

    text: str
    options: list[Option]


def _check_table(table: Any, key_types: dict[str, type], location: str) -> None:
    if not isinstance(table, dict):
        raise TutlibError(f"{location} must be a table, got {table!r}.")
    if table.keys() != key_types.keys():
        raise TutlibError(f"{location} must have the keys {sorted(key_types)}, got {sorted(table)}.")
    for key, expected_type in key_types.items():
        value = table[key]
        is_empty = value == [] or not str(value).strip()
        if is_empty or not isinstance(value, expected_type):
            raise TutlibError(f"{location}: {key} must be {TYPE_DESCRIPTIONS[expected_type]}, got {value!r}.")


def _parse_question(table: Any, location: str) -> Question:
    _check_table(table, {"text": str, "option": list}, location)
    options = []
    for number, option_table in enumerate(table["option"], start=1):
        key_types = {"text": str, "correct": bool, "explanation": str}
        _check_table(option_table, key_types, f"{location}, option {number}")
        options.append(Option(**option_table))
    if len(options) < 2:
        raise TutlibError(f"{location} must have >= 2 options, got {len(options)}.")
    correct_count = [option.correct for option in options].count(True)
    if correct_count != 1:
        raise TutlibError(f"{location} must have exactly 1 option with correct = true, got {correct_count}.")
    return Question(table["text"], options)


def parse_quiz(source: str, source_path: str) -> list[Question]:
    """Parse a quiz in TOML. An error names `source_path`, the question and the option."""
    try:
        document = tomllib.loads(source)
    except tomllib.TOMLDecodeError as error:
        hint = "A string that contains TeX needs single quotes."
        raise TutlibError(f"{source_path} is not valid TOML: {error}. {hint}") from error
    _check_table(document, {"question": list}, source_path)
    questions = []
    for number, table in enumerate(document["question"], start=1):
        questions.append(_parse_question(table, f"{source_path}: question {number}"))
    return questions


def read_quizzes(lessons: list[Path]) -> dict[str, list[Question]]:
    """Return the questions of each lesson that has a quiz, by the lesson's name."""
    lesson_names = [lesson.stem for lesson in lessons]
    quizzes = {}
    for path in sorted(get_resource_path(QUIZ_DIRECTORY).glob("[!.]*.toml")):
        source_path = f"{QUIZ_DIRECTORY}/{path.name}"
        if path.stem not in lesson_names:
            LOGGER.warning(f"{source_path} is not shown, because notebooks/{path.stem}.ipynb does not exist.")
            continue
        quizzes[path.stem] = parse_quiz(read_source(source_path), source_path)
    return quizzes
