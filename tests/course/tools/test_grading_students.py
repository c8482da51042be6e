"""Each file is assigned to the right student, or the error names the files that are ambiguous."""

from pathlib import Path

import pytest

from tutlib import TutlibError
from tutlib.course.tools import notebooks
from tutlib.course.tools.grading.files import SubmittedFile
from tutlib.course.tools.grading.lessons import Lesson
from tutlib.course.tools.grading.reports import name_feedback_pages
from tutlib.course.tools.grading.roster import match_roster, read_roster
from tutlib.course.tools.grading.students import AmbiguousStudentError, create_locations, identify_students

LESSONS = [Lesson(path.stem, None, []) for path in notebooks.find_lessons()]
ROOT = Path("class").absolute()


def locate_files(entries):
    """Each entry is a path without its suffix, and optionally "@" and a lesson number other than 1."""
    files = []
    for entry in entries:
        stem, _, number = entry.partition("@")
        lesson = LESSONS[int(number or 1) - 1]
        files.append(SubmittedFile(ROOT / f"{stem.replace('LESSON', lesson.name)}.ipynb", lesson))
    return create_locations(files, ROOT, [lesson.name for lesson in LESSONS])


LAYOUTS = {
    "directories": {
        "ann/LESSON": "ann",
        "ann/LESSON@2": "ann",
        "bob/my work": "bob",
        "eve/code/LESSON": "eve",
    },
    "directories with one file name": {"ann/work": "ann", "bob/work": "bob", "eve/work@2": "eve"},
    "one lesson each": {"ann/LESSON": "ann", "bob/LESSON@2": "bob"},
    "files": {"ann_lee": "ann_lee", "ann_li": "ann_li", "Zoë Müller": "Zoë Müller", "王伟": "王伟"},
    "leading zeros": {"007": "007", "7": "7", "01": "01", "0012_LESSON": "0012"},
    "numbered students": {"student_1": "student_1", "student_2": "student_2", "student_1 (1)@2": "student_1"},
    "student numbers equal to lesson numbers": {"team_1": "team_1", "team_2@2": "team_2"},
    "homework like a Canvas user": {"hw_1_1001_ann": "1001_ann", "hw_2_1002_bob@2": "1002_bob"},
    "files with lessons": {"ann_LESSON": "ann", "LESSON-ann@2": "ann", "Lesson 3 - Freezing - bob@3": "bob"},
    "files with lesson numbers": {"ann_01": "ann", "ann_02@2": "ann", "bob_01": "bob"},
    "files with assignments": {"ann_hw1": "ann", "ann_hw2@4": "ann", "lab 1 bob": "bob"},
    "files with own labels": {"ann_p1": "ann", "bob_p1": "bob", "ann_p2@4": "ann", "bob_p2@4": "bob"},
    "a student named like a lesson": {"lora_li": "lora_li", "lora_li_LESSON@11": "lora_li", "li@11": "li"},
    "lesson directories": {
        "lesson1/ann": "ann",
        "lesson1/bob": "bob",
        "LESSON/ann@2": "ann",
        "03/ann@3": "ann",
    },
    "lesson directories with own labels": {
        "mon/ann": "ann",
        "mon/bob": "bob",
        "tue/ann@2": "ann",
        "tue/eve@2": "eve",
    },
    "lesson and student directories": {
        "week 1/ann/work": "ann",
        "week 2/ann/work@2": "ann",
        "week 1/bob/x": "bob",
    },
    "sections": {"a/ann/LESSON": "ann", "a/bob/LESSON": "bob", "b/eve/LESSON": "eve", "b/joe/LESSON": "joe"},
    "extracted archive": {"export/ann": "ann", "export/bob": "bob"},
    "late directory": {"ann": "ann", "bob": "bob", "extension/bob": "bob", "extension/eve": "eve"},
    "resubmitted files": dict.fromkeys(
        ["ann", "ann (1)", "ann_v2", "ann-final", "Copy of ann", "ann-Copy1"], "ann"
    ),
    "versions in a directory": {"ann/first try": "ann", "ann/second try": "ann", "bob/LESSON": "bob"},
    "Unicode forms": {"Zoe\u0308/LESSON": "Zoë", "Zoë/LESSON@2": "Zoë", "Zoe/LESSON": "Zoe"},
    "one student's directory": {"LESSON": "class", "LESSON@2": "class"},
    "Moodle": {
        "Ann Lee_11_assignsubmission_file_/LESSON": "Ann Lee",
        "Bob Ng_12_assignsubmission_file/work": "Bob Ng",
        "Eve O'Neil_13_assignsubmission_file_LESSON": "Eve O'Neil",
        "second/Ann Lee_57_assignsubmission_file/LESSON@2": "Ann Lee",
    },
    "Moodle with equal names": {
        "Ann Lee_11_assignsubmission_file/LESSON": "Ann Lee (11)",
        "Ann Lee_12_assignsubmission_file/LESSON": "Ann Lee (12)",
    },
    "Canvas": {
        "leeann_4101_90001_LESSON": "4101",
        "leeann_LATE_4101_90777_LESSON-1": "4101",
        "leeann_4102_90002_work": "4102",
        "second/leeann_4102_91002_LESSON@2": "4102",
    },
    "Canvas with one student": {"leeann_4101_90001_LESSON": "4101", "leeann_4101_90002_LESSON@2": "4101"},
    "dates like Canvas's numbers": {
        "ann_2027_1015_a": "ann_2027_1015_a",
        "bob_2027_1015_a": "bob_2027_1015_a",
    },
    "a course like a Canvas user": {
        "cs_231_1001_ann": "cs_231_1001_ann",
        "cs_231_1002_bob": "cs_231_1002_bob",
    },
    "Blackboard": {"Lab 1_al12_attempt_2027-01-05-10-00-00_work": "al12"},
}


@pytest.mark.parametrize("expected", LAYOUTS.values(), ids=LAYOUTS)
def test_students_are_identified_by_default(expected):
    locations = locate_files(expected)
    identify_students(locations, ROOT)
    assert [location.identifier for location in locations] == list(expected.values())


MOODLE = "_assignsubmission_file/LESSON"


@pytest.mark.parametrize(
    "entries, message",
    [
        (["a/ann", "a/bob", "b/ann", "b/eve"], "may be two students"),
        (["a/ann", "a/bob", "b/eve"], "may be two students"),
        (["export/ann", "export/bob@2"], "may be two students"),
        (["ann", "LESSON"], "names no student"),
        (["LESSON", "LESSON (1)"], "name no student"),
        (["Li/LESSON", "li/LESSON"], "only in case"),
        ([f"Li_1{MOODLE}", f"Li_2{MOODLE}", f"Li_8{MOODLE}@2"], "2 students are named 'Li'"),
    ],
)
def test_ambiguous_layout_is_rejected(entries, message):
    with pytest.raises(AmbiguousStudentError, match=message):
        identify_students(locate_files(entries), ROOT)


@pytest.mark.parametrize(
    "entries, message",
    [
        (["Ann Lee", "ann_lee@2"], "'Ann Lee' and 'ann_lee' count as one student"),
        (["ann", "ann_2"], "'ann' and 'ann_2' count as two students"),
        ([f"Li_1{MOODLE}", f"Li_8{MOODLE}@2"], "equal names count as one student"),
    ],
)
def test_uncertain_decision_is_reported(entries, message):
    (warning,) = identify_students(locate_files(entries), ROOT)
    assert message in warning


@pytest.mark.parametrize(
    "rule, expected", [("directory", ["a", "b"]), ("file", ["x.007", "y.7"]), (r"\.(\d+)", ["007", "7"])]
)
def test_rule_overrides_the_default(rule, expected):
    locations = locate_files(["a/x.007", "b/y.7"])
    identify_students(locations, ROOT, rule)
    assert [location.identifier for location in locations] == expected


@pytest.mark.parametrize(
    "rule, message", [("(", "not a valid"), ("name", "one group"), ("directory", "no student")]
)
def test_invalid_rule_is_rejected(rule, message):
    with pytest.raises(TutlibError, match=message):
        identify_students(locate_files(["ann"]), ROOT, rule)


MOODLE_EXPORT = """First name;Last name;ID number;Email address;Quiz: One (Real);Last downloaded from this course
Zoë;Müller;007;zm@example.org;-;1799
Ann;Lee;0081;al1@example.org;5;1799
Ann;Lee;0082;al2@example.org;5;1799
"""
CANVAS_EXPORT = """Student,ID,SIS User ID,SIS Login ID,Section,Quiz (77),Current Score
,,,,,Manual Posting,
    Points Possible,,,,,10,(read only)
"Müller, Zoë",4101,4102,zm,A,9,90
"Lee, Ann",4102,0081,al1,A,,
"""


def match_rows(tmp_path, text, entries):
    (tmp_path / "roster.csv").write_text(text, encoding="utf-8")
    roster = read_roster(tmp_path / "roster.csv")
    locations = locate_files(entries)
    identify_students(locations, ROOT)
    match_roster(roster, locations)
    return [roster.identifiers.index(location.identifier) for location in locations], roster.columns


def test_roster_matches_names_numbers_and_addresses(tmp_path):
    entries = [f"Zoë Müller_5{MOODLE}", "muller_zoe@2", "007@3", "al2", "ann_0081"]
    columns = ["First name", "Last name", "ID number", "Email address"]
    assert match_rows(tmp_path, MOODLE_EXPORT, entries) == ([0, 0, 0, 2, 1], columns)


def test_canvas_roster_matches_its_id_column(tmp_path):
    entries = ["lee_4102_90001_work", "muller_4101_90002_work", "Ann Lee@2"]
    columns = ["Student", "ID", "SIS User ID", "SIS Login ID", "Section"]
    assert match_rows(tmp_path, CANVAS_EXPORT, entries) == ([1, 0, 1], columns)


@pytest.mark.parametrize(
    "entries, message",
    [
        (["Ann Lee"], "matches 2 rows"),
        (["7"], "matches 0 rows"),
        ([f"Zoë Müller_5{MOODLE}", f"Zoë Müller_6{MOODLE}"], "another student with the same name"),
    ],
)
def test_roster_rejects_file_without_exactly_one_row(tmp_path, entries, message):
    with pytest.raises(TutlibError, match=message):
        match_rows(tmp_path, MOODLE_EXPORT, entries)


def test_page_names_are_safe_and_distinct():
    students = [
        "Li",
        "li",
        "a/b",
        "a\\b",
        "../x",
        "CON",
        "..",
        "王" * 200,
        "王" * 201,
        "Zoë",
        "007",
        "\udcff",
    ]
    names = name_feedback_pages(students)
    assert len({name.casefold() for name in names.values()}) == len(students)
    assert (names["Zoë"], names["007"], names["../x"]) == ("Zoë.html", "007.html", "x.html")
    for name in names.values():
        assert len(name.encode()) < 128
        assert not name.startswith((".", "CON"))
        assert not set(name) & set("/\\")
