"""Checking a student's answer to an exercise."""

import functools
import importlib
import pkgutil
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from tutlib._utils.devices import use_seed
from tutlib._utils.errors import TutlibError
from tutlib.course import checks
from tutlib.course.display import show_notice

NOTICE_KINDS = {"passed": "success", "unsolved": "pending", "failed": "failure"}


@functools.cache
def import_check_modules() -> list[ModuleType]:
    """Return the modules of the `checks` package, one per lesson."""
    names = [module.name for module in pkgutil.iter_modules(checks.__path__)]
    return [importlib.import_module(f"{checks.__name__}.{name}") for name in names]


def find_checks() -> dict[str, Callable[[Any], None]]:
    """Return the checks by exercise name. The function `check_NAME` tests the exercise `NAME`."""
    functions = {}
    for module in import_check_modules():
        for name, function in vars(module).items():
            if name.startswith("check_"):
                functions[name.removeprefix("check_")] = function
    return functions


def grade_answer(name: str, answer: Any) -> tuple[str, str]:
    """Run the check of one exercise.

    Args:
        name: The exercise's name.
        answer: The student's function or class.

    Returns:
        "passed", "unsolved" or "failed", and a message for the student.
    """
    check_functions = find_checks()
    if name not in check_functions:
        raise TutlibError(f"Unknown exercise {name!r}. Keep the name that the stub has.")
    return run_check(check_functions[name], answer)


def run_check(check_function: Callable[[Any], None], answer: Any) -> tuple[str, str]:
    """Like `grade_answer`, for any function that raises `WrongAnswerError` or asserts when `answer` is wrong."""
    try:
        with use_seed(0), torch.enable_grad():
            check_function(answer)
    except NotImplementedError:
        return "unsolved", "Replace the `raise NotImplementedError` line with your code."
    except checks.WrongAnswerError as error:
        return "failed", str(error)
    except AssertionError as error:
        return "failed", f"An assertion failed: {error}" if str(error) else "An assertion failed."
    except Exception as error:
        return "failed", f"Your code raised {type(error).__name__}: {error}"
    return "passed", ""


def _find_exercise_name(answer: Any, namespace: dict[str, Any]) -> str:
    """A lambda, a partial or a decorated function has the exercise's name only as a variable in `namespace`."""
    own_name = getattr(answer, "__name__", type(answer).__name__)
    exercise_names = find_checks().keys()
    if own_name in exercise_names:
        return own_name
    for name in exercise_names & namespace.keys():
        if namespace[name] is answer:
            return name
    return own_name


def check(answer: Any) -> None:
    """Show whether an answer solves its exercise. A wrong answer does not stop the notebook.

    Args:
        answer: A function or class that has the exercise's name, or is assigned to a variable of that name.
    """
    name = _find_exercise_name(answer, sys._getframe(1).f_globals)
    result, message = grade_answer(name, answer)
    show_notice(NOTICE_KINDS[result], f"{name}: {result}.", message)
