"""The process that executes students' code. It reads pickled jobs, and replies with one JSON event a line.

With `fork`, each job runs in a child process. Without it, jobs run in this process, which restores its state
after each and exits if it cannot.
"""

import __future__

import contextlib
import gc
import importlib
import json
import linecache
import os
import pickle
import random
import runpy
import signal
import sys
import tempfile
import textwrap
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock, patch

import numpy as np
import psutil
import torch
from IPython.display import display
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tutlib._utils.files import PACKAGE_DIRECTORY
from tutlib.course import checks, exercises
from tutlib.course.tools.grading.execution import Job, kill_descendants
from tutlib.course.tools.grading.interpreter_state import InterpreterState
from tutlib.course.tools.grading.slicing import Step

MAX_MESSAGE_LENGTH = 1000
Send = Callable[..., None]


class _TrainingInterrupted(BaseException):
    """Raised by an optimizer step outside the check. A student's `except Exception` does not catch it."""


def _interrupt_training(*arguments: object) -> None:
    raise _TrainingInterrupted


@contextlib.contextmanager
def _import_from(directory: Path) -> Iterator[None]:
    """Make the modules in `directory` importable during a block, and unload them after it."""
    known_names = set(sys.modules)
    with patch.object(sys, "path", [str(directory), *sys.path]):
        yield
    for name in sys.modules.keys() - known_names:
        if Path(getattr(sys.modules[name], "__file__", None) or "").is_relative_to(directory):
            del sys.modules[name]


def _create_namespace() -> dict[str, Any]:
    """Return a global namespace that resembles that of a new kernel."""
    random.seed(0)
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
    module = sys.modules["__main__"] = ModuleType("__main__")
    namespace = vars(module)
    namespace.update(display=display, get_ipython=MagicMock, input=lambda prompt="": "")
    return namespace


def _execute_source(source: str, filename: str, namespace: dict[str, Any]) -> None:
    # `inspect.getsource` and `torch.jit.script` read the source from this cache.
    linecache.cache[filename] = (len(source), None, f"{source}\n".splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec", flags=__future__.annotations.compiler_flag), namespace)


def _execute_steps(steps: Sequence[Step], namespace: dict[str, Any], send: Send) -> str:
    """Send each step's index and execute it. Return a message about the steps that did not complete."""
    skipped_steps = []
    errors = []
    with register_optimizer_step_pre_hook(_interrupt_training):
        for index, step in enumerate(steps):
            if step.is_expensive:
                skipped_steps.append(step)
                continue
            send("step", index)
            try:
                _execute_source(step.source, f"<statement {index}>", namespace)
            except _TrainingInterrupted:
                skipped_steps.append(step)
            except BaseException as error:
                if step.is_required:
                    errors.append(f"A statement that it needs raised {type(error).__name__}: {error}")
    if skipped_steps:
        step = max(skipped_steps, key=lambda step: step.is_required)
        relation = "depends" if step.is_required else "may depend"
        return (
            f"The answer {relation} on a trained model or a dataset. Grading does not train or load them, "
            f"and skipped `{textwrap.shorten(step.source, 100)}`."
        )
    return errors[0] if errors else ""


def _grade_job(job: Job, send: Send) -> tuple[str, str]:
    name = job.exercise.name
    private_checks = []
    for path in job.exercise.private_check_paths:
        try:
            with _import_from(path.parent):
                private_checks.append(runpy.run_path(str(path))[f"check_{name}"])
        except Exception as error:
            return "failed", f"Loading {path.name} raised {type(error).__name__}: {error}"

    namespace = _create_namespace()
    with contextlib.ExitStack() as stack:
        # Undoes any change that the notebook makes to the checker.
        for module in [exercises, checks, *exercises.import_check_modules()]:
            stack.enter_context(patch.dict(vars(module)))
        problem = _execute_steps(job.steps, namespace, send)
    send("step", len(job.steps))
    if name not in namespace:
        return "failed", problem or f"The notebook does not define {name}."

    result, message = "passed", ""
    if job.exercise.has_public_check:
        result, message = exercises.grade_answer(name, namespace[name])
    for private_check in private_checks:
        if result == "passed":
            result, message = exercises.run_check(private_check, namespace[name])
            if result == "failed":
                message = f"Instructor's check: {message}"
    if result == "failed":
        message = f"{message} {problem}".strip()
    return result, message


def _remove_paths(message: str, job: Job) -> str:
    """Students read the message, so it must not name the directories of this machine."""
    directories = [job.work_directory, Path.cwd(), Path.home(), PACKAGE_DIRECTORY.parent]
    directories += [Path(sys.prefix), Path(sys.base_prefix), Path(tempfile.gettempdir())]
    directories += [path.parent for path in job.exercise.private_check_paths]
    names = [str(directory) for directory in directories if directory != directory.parent]
    for name in sorted(names, key=len, reverse=True):
        message = message.replace(name, "…").replace(repr(name)[1:-1], "…")
    return message


def _run_job(job: Job, send: Send) -> None:
    send("start", os.getpid())
    with contextlib.chdir(job.work_directory), _import_from(job.work_directory):
        result, message = _grade_job(job, send)
    send("result", result, _remove_paths(message, job)[:MAX_MESSAGE_LENGTH])


def _start_watchdog(parent: psutil.Process) -> None:
    """End this process when `parent` ends, so that a killed command leaves no infinite loop behind."""

    def wait_for_parent() -> None:
        while parent.is_running():
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()


def _run_in_child(job: Job, send: Send, parent: psutil.Process) -> None:
    pid = os.fork()
    if pid == 0:
        try:
            os.setpgid(0, 0)
            _start_watchdog(parent)
            _run_job(job, send)
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)  # The processes that the answer started.


def _import_modules(names: Sequence[str]) -> None:
    """Import libraries before a job starts, so that they load once and do not count against its timeout."""
    for name in names:
        with contextlib.suppress(Exception, SystemExit):  # The job's own import statement reports the error.
            importlib.import_module(name)


def _run_in_this_process(job: Job, send: Send) -> None:
    with (
        warnings.catch_warnings(),
        patch.dict(os.environ),
        open(os.devnull, "w", encoding="utf-8") as output,
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
    ):
        _run_job(job, send)
    kill_descendants(psutil.Process())


def serve_jobs(parent_pid: int, use_fork: bool) -> None:
    """Run the jobs on standard input until it closes."""
    parent = psutil.Process(parent_pid)
    jobs = os.fdopen(os.dup(0), "rb")
    events = os.fdopen(os.dup(1), "w", buffering=1)
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null_descriptor, descriptor)

    def send(*event: Any) -> None:
        events.write(json.dumps(event) + "\n")

    exercises.find_checks()
    exercises.run_check(lambda answer: None, None)  # The first call reads source files.
    _import_modules(["torch._dynamo"])  # Creating an optimizer imports it, which takes seconds.
    if not use_fork:
        _start_watchdog(parent)
    state = None
    while jobs.peek():
        job = pickle.load(jobs)
        _import_modules(job.module_names)
        gc.freeze()  # A collection would otherwise scan every library's objects, and copy them after a fork.
        if use_fork:
            _run_in_child(job, send, parent)
        else:
            if state is None or len(state.modules) != len(sys.modules):
                state = InterpreterState()
            _run_in_this_process(job, send)
            if not state.restore():
                os._exit(0)
        send("end")
