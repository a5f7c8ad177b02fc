"""Keeping BLAS and LAPACK to one thread while our own threads share the work.

A threaded BLAS harms our pool in three ways. Its threads compete with ours for the cores. They go
on spinning for a tenth of a second after each call. And the last bits of a product depend on how
many of them shared it.

threadpoolctl sets the limit, whose scope depends on the library. MKL, and OpenBLAS built on OpenMP,
have a limit for each calling thread. The OpenBLAS in NumPy's and SciPy's wheels has one limit for
the whole process. Two threads that each saved and restored that limit could leave it at 1 for good.
So the threads that need a process-wide limit are tracked: the first one sets the limit, and the
last one restores it.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

# From this order on, LAPACK's threads save more in a factorisation than their spinning costs later.
_LEAST_THREADED_FACTOR = 2048

_lock = threading.Lock()
_holders: set[int] = set()  # the threads that are inside ``one_blas_thread``
_original_limits: dict[str, tuple[Any, int]] = {}  # of the process-wide libraries, by their paths


@cache
def _libraries(*, with_scipy: bool) -> list[Any]:
    """Return threadpoolctl's controllers of the BLAS libraries that are loaded.

    The search takes milliseconds, so it is cached. SciPy brings a second BLAS when it is imported,
    and ``with_scipy`` only serves to make a new search then.
    """
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _has_limit_per_thread(library: Any) -> bool:
    if library.internal_api == "openblas":
        return bool(library.threading_layer == "openmp")
    return bool(library.internal_api == "mkl")


def _set_limit(library: Any, limit: int) -> None:
    if library.internal_api != "openblas":
        library.set_num_threads(limit)
        return
    # threadpoolctl lets one thread own OpenBLAS's limit, and ignores the changes of all others.
    # Here any thread may be the first in or the last out, so none keeps that ownership.
    library.clear_controlling_thread(force=True)
    library.set_num_threads(limit)
    library.clear_controlling_thread()


def _restore_process_limits() -> None:
    while _original_limits:
        library, limit = _original_limits.popitem()[1]
        if library.num_threads == 1:  # otherwise the program has set a limit of its own meanwhile
            _set_limit(library, limit)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Run this thread's calls of BLAS and LAPACK without helper threads.

    Any number of threads may be inside at once. A nested use does nothing, so SciPy must be
    imported before the outermost one if its BLAS is to be limited too.
    """
    thread = threading.get_ident()
    if thread in _holders:
        yield
        return
    libraries = _libraries(with_scipy="scipy.linalg.lapack" in sys.modules)
    own_limits = []
    try:
        with _lock:
            _holders.add(thread)
            for library in libraries:
                if library.filepath in _original_limits or (limit := library.num_threads) == 1:
                    continue
                if _has_limit_per_thread(library):
                    own_limits.append((library, limit))
                else:
                    _original_limits[library.filepath] = library, limit
                _set_limit(library, 1)
        yield
    finally:
        with _lock:
            _holders.discard(thread)
            for library, limit in own_limits:
                _set_limit(library, limit)
            if not _holders:
                _restore_process_limits()


def blas_threads_for(order: int) -> AbstractContextManager[None]:
    """Return a context in which only a large factorisation may use LAPACK's own threads."""
    return nullcontext() if order >= _LEAST_THREADED_FACTOR else one_blas_thread()


def _after_fork() -> None:
    """Lift the limit in a forked child, where the threads that held it do not exist."""
    _lock.release()
    _holders.clear()
    _restore_process_limits()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork
    )
