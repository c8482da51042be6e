"""Running slices of notebooks in worker processes, with a timeout and a memory limit."""

import collections
import contextlib
import json
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil

from tutlib._utils.errors import TutlibError
from tutlib.course.tools.grading.slicing import Step

# Windows has no fork. On macOS, the system libraries that torch loads are unsafe in a forked child.
USE_FORK = sys.platform == "linux"
STARTUP_TIMEOUT_SECONDS = 300
POLL_SECONDS = 0.2
MIN_BUSY_FRACTION = 0.05  # A process that gets less of a core is waiting, and not merely slowed by others.
MAX_MEMORY_GB = 2
WORKER_ENVIRONMENT = {
    "MPLBACKEND": "agg",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONIOENCODING": "utf-8",
    "PYTHONOPTIMIZE": "",  # A private check may use `assert`.
}


@dataclass(frozen=True)
class Exercise:
    """What a worker needs to know of an exercise."""

    name: str
    has_public_check: bool
    private_check_paths: tuple[Path, ...]
    check_module_names: tuple[str, ...]  # The libraries that the private checks import.
    solution_steps: tuple[Step, ...]


@dataclass(frozen=True)
class Job:
    exercise: Exercise
    steps: tuple[Step, ...]
    work_directory: Path

    @property
    def module_names(self) -> list[str]:
        """The installed modules that the job imports."""
        names = list(self.exercise.check_module_names)
        for step in self.steps:
            names.extend(step.module_names)
        return names


def kill_descendants(process: psutil.Process) -> None:
    """Kill the processes that `process` started, directly or not."""
    with contextlib.suppress(psutil.Error):
        for child in process.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()


def _kill_process_tree(process: psutil.Process) -> None:
    kill_descendants(process)
    with contextlib.suppress(psutil.Error):
        process.kill()


def _read_events(stream: IO[bytes], events: queue.SimpleQueue) -> None:
    with stream, contextlib.suppress(ValueError):
        for line in stream:
            events.put(json.loads(line))
    events.put(["exit"])


class _Limiter:
    """Counts a process's CPU time plus the time in which it waits. Other load on the machine adds to neither."""

    def __init__(self, pid: int, timeout: float) -> None:
        self.process = psutil.Process(pid)
        self.timeout = timeout
        self.initial_bytes = self.process.memory_info().rss
        self.cpu_seconds = sum(self.process.cpu_times()[:2])
        self.wall_seconds = time.monotonic()
        # An optional step may be scratch code, so it has a timeout of its own. None is the key of the rest.
        self.used_seconds: dict[int | None, float] = collections.defaultdict(float)

    def measure_interval(self) -> float:
        """Return the seconds that the process has used since the previous call."""
        cpu_interval = sum(self.process.cpu_times()[:2]) - self.cpu_seconds
        wall_interval = time.monotonic() - self.wall_seconds
        self.cpu_seconds += cpu_interval
        self.wall_seconds += wall_interval
        if cpu_interval < MIN_BUSY_FRACTION * wall_interval:
            return min(wall_interval, 2 * POLL_SECONDS)  # A longer interval means that the machine slept.
        return cpu_interval

    def find_violation(self, optional_index: int | None) -> tuple[str, str] | None:
        """Return a result and its message if the process has exceeded a limit."""
        with contextlib.suppress(psutil.Error):
            self.used_seconds[optional_index] += self.measure_interval()
            if self.process.memory_info().rss - self.initial_bytes > MAX_MEMORY_GB * 2**30:
                return "crashed", f"It used more than {MAX_MEMORY_GB:g} GB of memory."
        if self.used_seconds[optional_index] >= self.timeout:
            return "timeout", f"No result after {self.timeout:g} seconds."
        return None


class Worker:
    """A worker process, which is replaced whenever it ends."""

    def __init__(self, use_fork: bool) -> None:
        self.use_fork = use_fork
        self.is_closed = False
        self.start_process()

    def start_process(self) -> None:
        code = f"from {__package__}.worker import serve_jobs; serve_jobs({os.getpid()}, {self.use_fork})"
        environment = {**os.environ, **WORKER_ENVIRONMENT, "PYTHONPATH": os.pathsep.join(sys.path)}
        self.process = psutil.Popen(
            [sys.executable, "-P", "-c", code],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,  # Ctrl+C reaches only the command, which then stops its workers.
        )
        self.job_count = 0
        self.events: queue.SimpleQueue = queue.SimpleQueue()
        threading.Thread(target=_read_events, args=(self.process.stdout, self.events), daemon=True).start()

    def stop_process(self) -> None:
        _kill_process_tree(self.process)
        self.process.wait()
        with contextlib.suppress(OSError):
            self.process.stdin.close()

    def restart_process(self) -> None:
        self.stop_process()
        if not self.is_closed:
            self.start_process()

    def receive_event(self, timeout: float) -> list[Any]:
        try:
            return self.events.get(timeout=timeout)
        except queue.Empty:
            return ["silence"]

    def start_job(self, job: Job) -> int | None:
        """Return the ID of the process that runs `job`, or None if the worker ended first."""
        if self.is_closed:  # Ends the threads that are still grading after Ctrl+C.
            raise TutlibError("Grading was interrupted.")
        with contextlib.suppress(OSError, ValueError):
            pickle.dump(job, self.process.stdin)
            self.process.stdin.flush()
        self.job_count += 1
        match self.receive_event(STARTUP_TIMEOUT_SECONDS):
            case ["start", pid]:
                return pid
        self.restart_process()
        return None

    def monitor_job(self, pid: int, steps: Sequence[Step], timeout: float) -> tuple[str, str, int | None]:
        """Return the result, its message, and the index of the optional step that prevented one, if any."""
        limiter = None
        with contextlib.suppress(psutil.Error):  # A short job has already ended.
            limiter = _Limiter(pid, timeout)
        optional_index = None
        outcome = None
        while (event := self.receive_event(POLL_SECONDS)) not in (["end"], ["exit"]):
            match event:
                case ["step", index]:
                    is_optional = index < len(steps) and not steps[index].is_required
                    optional_index = index if is_optional else None
                case ["result", result, message]:
                    outcome = outcome or (result, message, None)
                case _ if self.process.poll() is not None:  # A process that it left keeps the pipe open.
                    self.events.put(["exit"])
                case _ if limiter is not None and (violation := limiter.find_violation(optional_index)):
                    outcome = outcome or (*violation, optional_index)
                    _kill_process_tree(limiter.process)
        if event == ["exit"]:
            self.restart_process()
        return outcome or ("crashed", "The process ended without a result.", optional_index)

    def run_job(
        self, exercise: Exercise, steps: tuple[Step, ...], timeout: float
    ) -> tuple[str, str, int | None]:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            job = Job(exercise, steps, Path(directory).resolve())
            pid = self.start_job(job) or self.start_job(job)
            if pid is not None:
                return self.monitor_job(pid, steps, timeout)
        if steps == exercise.solution_steps:
            raise TutlibError(
                f"A grading process could not start. Check that {sys.executable} imports torch."
            )
        self.run_job(exercise, exercise.solution_steps, timeout)  # Raises if no job can start.
        return "crashed", "The process ended while it imported the answer's modules.", None

    def grade_slice(self, exercise: Exercise, steps: tuple[Step, ...], timeout: float) -> tuple[str, str]:
        """Execute `steps`, check the answer that they define, and return the result and its message."""
        is_reused = not self.use_fork and self.job_count > 0
        result, message, optional_index = self.run_job(exercise, steps, timeout)
        # If the solution fails too, an earlier answer has left a change that the worker does not detect.
        is_suspect = is_reused and result == "failed"
        if is_suspect and self.run_job(exercise, exercise.solution_steps, timeout)[0] != "passed":
            self.restart_process()
            result, message, optional_index = self.run_job(exercise, steps, timeout)
        if optional_index is not None:
            other_steps = steps[:optional_index] + steps[optional_index + 1 :]
            if self.grade_slice(exercise, other_steps, timeout)[0] == "passed":
                return "passed", ""
        return result, message


class WorkerPool:
    """Workers that several threads share. Use it in `contextlib.closing`.

    Args:
        worker_count: The number of processes, which start at once and import torch in the background.
    """

    def __init__(self, worker_count: int) -> None:
        self.workers = [Worker(USE_FORK) for _ in range(worker_count)]
        self.idle_workers: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self.workers:
            self.idle_workers.put(worker)
        self.results: dict[Any, tuple[str, str]] = {}

    def grade_slice(self, exercise: Exercise, steps: tuple[Step, ...], timeout: float) -> tuple[str, str]:
        """Like `Worker.grade_slice`. Identical code, such as an unchanged stub, runs once."""
        key = (exercise, steps, timeout)
        if key not in self.results:
            worker = self.idle_workers.get()
            try:
                self.results[key] = worker.grade_slice(exercise, steps, timeout)
            finally:
                self.idle_workers.put(worker)
        return self.results[key]

    def close(self) -> None:
        for worker in self.workers:
            worker.is_closed = True
            worker.stop_process()
