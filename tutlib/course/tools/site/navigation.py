"""Which files become pages, and how the sidebar groups them."""

from pathlib import Path

from tutlib._utils.files import get_resource_path

# Each track lists lesson numbers. The order is that of a term in docs/teaching.md.
TRACKS = {
    "The core": [1, 2, 3, 4, 10],
    "A new domain, with no labels": [5, 6],
    "Accuracy against cost": [7, 8, 9],
    "Adapters and foundation models": [11, 12, 13],
    "Merging and pretraining": [14, 15],
}
DEFAULT_TRACK = "More lessons"
MANUAL_GROUPS = {
    "Start here": [
        "overview",
        "docs/install",
        "docs/running",
        "docs/choosing",
        "docs/glossary",
        "docs/notation",
    ],
    "Your own images": [
        "docs/own-photos",
        "docs/labels",
        "docs/evaluating",
        "docs/saved-models",
        "docs/deploying",
    ],
    "For instructors": [
        "docs/teaching",
        "docs/grading",
        "docs/capstone",
        "docs/slides",
        "docs/website",
        "docs/versions",
    ],
    "Reference": ["docs/api", "api/index", "docs/measurements", "docs/shipped-data", "changelog"],
}
OTHER_PAGE_NAMES = {
    "README.md": "overview",
    "CHANGELOG.md": "changelog",
    "data/README.md": "docs/shipped-data",
    "slides/README.md": "docs/slides",
}


def get_lesson_number(lesson_name: str) -> int:
    """Return 7 for "07_distillation"."""
    return int(lesson_name.partition("_")[0])


def find_page_names(lessons: list[Path]) -> dict[str, str]:
    """Map the path of each source file, from the repository's root, to the name of its page."""
    page_names = dict(OTHER_PAGE_NAMES)
    for path in sorted(get_resource_path("docs").glob("[!.]*.md")):
        page_names[f"docs/{path.name}"] = f"docs/{path.stem}"
    for lesson in lessons:
        page_names[f"notebooks/{lesson.name}"] = f"lessons/{lesson.stem}"
    return page_names


def group_lessons(lesson_names: list[str]) -> dict[str, list[str]]:
    """Return the names of the lessons in each track. A lesson that `TRACKS` lacks is in `DEFAULT_TRACK`."""
    remaining_names = list(lesson_names)
    tracks = {}
    for title, numbers in TRACKS.items():
        tracks[title] = [name for name in remaining_names if get_lesson_number(name) in numbers]
        remaining_names = [name for name in remaining_names if name not in tracks[title]]
    tracks[DEFAULT_TRACK] = remaining_names
    return {title: names for title, names in tracks.items() if names}


def group_pages(tracks: dict[str, list[str]], manual_names: list[str]) -> dict[str, list[str]]:
    """Return the page names under each caption. A page that `MANUAL_GROUPS` lacks joins the last group."""
    remaining_names = list(manual_names)
    manual_groups = []
    for caption, group_names in MANUAL_GROUPS.items():
        manual_groups.append((caption, [name for name in group_names if name in remaining_names]))
        remaining_names = [name for name in remaining_names if name not in group_names]
    manual_groups[-1][1].extend(remaining_names)

    sidebar = dict(manual_groups[:1])
    for title, lesson_names in tracks.items():
        sidebar[title] = [f"lessons/{name}" for name in lesson_names]
    sidebar.update(manual_groups[1:])
    return sidebar
