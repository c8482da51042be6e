"""The names that every notebook imports."""

from tutlib.course.compatibility import hide_outdated_torchao
from tutlib.course.display import show_source, table
from tutlib.course.exercises import check
from tutlib.course.lesson import start

__all__ = ["check", "show_source", "start", "table"]

hide_outdated_torchao()
