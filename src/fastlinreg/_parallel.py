"""A pool of Python threads over kernels that release the GIL.

``run`` maps a function over a list of tasks, and is all that most callers need. The pool's threads
are daemons that start on first use, and are shared by all calls in the process. They take tasks
alongside the calling thread, so a call also finishes if no thread is free or none can start.

OpenMP is avoided because it hangs after ``fork`` and clashes with the runtimes in other wheels.
Callers cut their work by the shape of the data alone, so results never depend on the number of
threads.
"""

import itertools
import math
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, Generic, TypeVar

# SciPy loads on first use and imports this, which cannot be imported once Python is exiting.
with suppress(RuntimeError):
    import concurrent.futures.thread  # noqa: F401

Task = TypeVar("Task")
Result = TypeVar("Result")


def thread_count(threads: int | None = None) -> int:
    """Return the given number, else the environment's, else the CPUs that this process may use."""
    if threads is not None:
        return threads
    ours = os.environ.get("FASTLINREG_THREADS", "").strip()
    if ours:
        if not ours.isdecimal() or int(ours) < 1:
            raise ValueError(f"FASTLINREG_THREADS must be a positive integer, got {ours!r}")
        return int(ours)
    # OpenMP allows a list, one number for each level of nesting.
    openmp = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if openmp.isdecimal() and int(openmp) > 0:
        return int(openmp)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cpus, _cpu_quota()))


@cache
def _cpu_quota() -> float:
    """Return how many CPUs' worth of time a container allows. More threads would be throttled."""
    with suppress(Exception):  # a fit must not fail because the quota cannot be read
        import proclimits

        return proclimits.get_cpu_limit() or math.inf
    return math.inf


class _AbandonedError(Exception):
    """Ends a task whose call has failed, or was interrupted, on another thread."""


class _Current(threading.local):
    """The call whose tasks this thread is running, if any."""

    call: "_TaskList[Any, Any] | None" = None


_current = _Current()


def in_task() -> bool:
    """Return True if this thread is running a task, beside other threads of the pool."""
    return _current.call is not None


def poll() -> None:
    """Let a long task be interrupted. Kernels call this every few hundredths of a second.

    On the main thread, entering Python is enough to raise a pending ``KeyboardInterrupt``.
    """
    if _current.call is not None and _current.call.error is not None:
        raise _AbandonedError


class _TaskList(Generic[Task, Result]):
    """One use of ``run``: its tasks, which any thread may take in turn, and their results."""

    def __init__(self, work: Callable[[Task], Result], tasks: Sequence[Task]) -> None:
        self.work: Callable[[Task], Result] | None = work
        self.tasks = tasks
        self.results: list[Any] = [None] * len(tasks)
        self.error: BaseException | None = None
        self.tickets = itertools.count()
        self.helpers: set[threading.Lock] = set()  # each is held while its thread works

    def drain(self) -> None:
        """Run tasks until none is left or one has failed. Keep the first error for the caller."""
        work, tasks = self.work, self.tasks
        _current.call = self
        try:
            while work and self.error is None and (ticket := next(self.tickets)) < len(tasks):
                self.results[ticket] = work(tasks[ticket])
        except BaseException as error:
            self.error = self.error or error
        finally:
            _current.call = None

    def help(self) -> None:
        """Drain the tasks on a thread of the pool, which the caller will wait for."""
        busy = threading.Lock()
        with busy:
            self.helpers.add(busy)
            self.drain()
            self.helpers.remove(busy)

    def wait(self) -> None:
        """Return once no thread of the pool is working on this call."""
        # Ctrl-C may strike anywhere, so the set decides when to stop, and a lock only wakes this
        # thread. The wait has a timeout because Ctrl-C cannot otherwise interrupt it on Windows.
        while helpers := self.helpers.copy():
            helpers.pop().acquire(timeout=0.1)


class _Pool:
    """The threads, and a queue of invitations to help with a call."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.calls: queue.SimpleQueue[_TaskList[Any, Any]] = queue.SimpleQueue()
        self.size = 0

    def invite(self, call: _TaskList[Any, Any], helpers: int) -> None:
        """Ask ``helpers`` threads to help with a call, and start any that are lacking."""
        # No thread starts at exit, or past a limit on threads. The caller then does their share.
        with suppress(RuntimeError):
            while self.size < helpers and not sys.is_finalizing():  # Python 3.11 would hang
                threading.Thread(target=self.serve, name="fastlinreg", daemon=True).start()
                self.size += 1
        for _ in range(min(helpers, self.size)):
            self.calls.put(call)

    def serve(self) -> None:
        while True:
            self.calls.get().help()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)  # a child inherits no threads


def run(work: Callable[[Task], Result], tasks: Sequence[Task], threads: int | None) -> list[Result]:
    """Return ``[work(task) for task in tasks]``, computed on several threads.

    The caller's thread works too, so a busy pool delays nobody, and a call from within a
    task stays on its thread. Keep tasks to a few milliseconds, or have them ``poll``.
    """
    helpers = 0 if len(tasks) < 2 or _current.call else min(thread_count(threads), len(tasks)) - 1
    if not helpers:
        return [work(task) for task in tasks]
    call = _TaskList(work, tasks)
    try:
        _pool.invite(call, helpers)
        call.drain()
        call.wait()
    except BaseException as error:
        call.error = error
        call.wait()
        raise
    finally:
        call.work, call.tasks = None, ()  # a queued invitation must not keep the data alive
    if call.error is not None:
        raise call.error
    return call.results


def run_apart(
    work: Callable[[Task], Result], tasks: Sequence[Task], threads: int | None
) -> list[Result]:
    """Do as ``run`` does, for tasks that fill fresh memory in order.

    The threads start far apart, because two that first touch the same huge page would both clear
    it.
    """
    gap = -(-len(tasks) // thread_count(threads)) if len(tasks) > 2 else 1
    order = sorted(range(len(tasks)), key=lambda number: number % gap)
    results = dict(zip(order, run(work, [tasks[number] for number in order], threads), strict=True))
    return [results[number] for number in range(len(tasks))]


def slices(total: int, step: int) -> list[slice]:
    """Cut range(total) into slices of at most ``step``."""
    return [slice(start, min(start + step, total)) for start in range(0, total, step)]


def no_progress(done: int) -> None:
    """Stand in for a progress bar when none is wanted."""


@contextmanager
def progress_bar(show: bool, total: int, unit: str) -> Iterator[Callable[[int], object]]:
    """Yield a function that any thread may call with the amount it has just done."""
    if not show:
        yield no_progress
        return
    from tqdm.auto import tqdm

    lock = threading.Lock()
    with tqdm(total=total, unit=unit, unit_scale=True) as bar:

        def advance(done: int) -> None:
            with lock:
                bar.update(done)

        yield advance
