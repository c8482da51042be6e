"""Tools for authors and instructors: the runner, slides, handouts and grading."""
