"""`run --jobs`: dividing the cores among lessons that execute at once."""

import os
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from typing import TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")


def count_cores() -> int:
    """The number of threads that the user allows with `OMP_NUM_THREADS`, or else of usable physical cores."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return int(setting) if setting.isdecimal() else joblib.cpu_count(only_physical_cores=True)


def map_jobs(
    function: Callable[[Item, int | None], Result], items: Sequence[Item], job_count: int
) -> Iterator[Result]:
    """Yield `function(item, thread_count)` for each item in order, with up to `job_count` calls at once.

    Args:
        function: Waits for another process, which should use `thread_count` threads. None means all cores.
        items: The first argument of each call.
        job_count: The greatest number of concurrent calls.
    """
    job_count = min(job_count, len(items))
    if job_count <= 1:
        yield from (function(item, None) for item in items)
        return
    thread_count = max(1, count_cores() // job_count)
    with ThreadPool(job_count) as pool:  # Its threads are daemons, so Ctrl-C does not wait for the lessons.
        yield from pool.imap(lambda item: function(item, thread_count), items)
