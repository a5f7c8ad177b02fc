"""Large arrays: refusing those that this process cannot hold, and placing the others well.

Code that is about to allocate in proportion to its input first calls ``require_memory``. Linux
hands out more memory than it has, and would otherwise kill the process partway through a fit.
"""

import math
import os
import sys
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import Any

import numpy as np

from .typing import AnyArray, Floats

_CACHE_LINE_BYTES, _HUGE_PAGE_BYTES = 64, 2**21
_LEAST_ALIGNED_BYTES = 1024  # aligning a smaller array takes longer than it can save
# Python and NumPy alone take this much, so a smaller request need not look up any limit.
_SURELY_FITS_BYTES = 2**25
# glibc's largest threshold for mmap is 32 MiB, and a block must be below it to raise it.
_LARGEST_KEPT_BYTES = 2**24


class NotEnoughMemoryError(MemoryError, ValueError):
    """The refusal of work that would not fit in memory, raised before anything is allocated.

    Callers may catch it as either of its bases. It is a lack of memory, and it is also the answer
    to an argument that is too large.
    """


def ask_proclimits(question: str) -> Any:
    """Call the function of proclimits that has this name. Return None if that fails.

    proclimits reads a container's quotas from files that differ from one system to the next.
    A fit must not fail because they cannot be read.
    """
    with suppress(Exception):
        import proclimits

        return getattr(proclimits, question)()
    return None


@cache
def _physical_limit() -> float:
    """Return the bytes of a container's quota, or else those of the machine."""
    if budget := ask_proclimits("get_memory_budget"):
        return float(budget.limit)
    if sys.platform == "win32":
        return 2**40  # Windows does not overcommit, so NumPy itself refuses at once
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _free_address_space() -> float:
    """Return the bytes that ``RLIMIT_AS`` (``ulimit -v``) still allows, or infinity.

    The limit counts all that the process has mapped, and a process may change it at any time.
    So nothing here is cached.
    """
    if sys.platform == "win32":
        return math.inf
    import resource

    limit, mapped = resource.getrlimit(resource.RLIMIT_AS)[0], 0
    if limit == resource.RLIM_INFINITY:
        return math.inf
    with suppress(OSError), open("/proc/self/statm") as pages:  # only Linux has this file
        mapped = int(pages.read().split()[0]) * resource.getpagesize()
    return max(limit - mapped, 0)


def require_memory(n_bytes: int, what: str, remedy: str = "") -> None:
    """Raise ``NotEnoughMemoryError``, with the size, if ``what`` would not fit in memory."""
    if n_bytes <= _SURELY_FITS_BYTES:
        return
    if n_bytes > (limit := min(_physical_limit(), _free_address_space())):
        # Decimal, because the size of a polynomial expansion can pass the range of a float.
        raise NotEnoughMemoryError(
            f"{what} would take {Decimal(n_bytes) / 10**9:.3g} GB, more than the "
            f"{limit / 1e9:.3g} GB that this process may use" + (f"; {remedy}" if remedy else "")
        )


def zeros_on_lines(shape: tuple[int, ...]) -> Floats:
    """Return zeros that start on a cache line, so that no SIMD vector straddles two lines."""
    if (n_bytes := 8 * math.prod(shape)) < _LEAST_ALIGNED_BYTES:
        return np.zeros(shape)
    room = np.zeros(n_bytes + _CACHE_LINE_BYTES, np.uint8)
    return room[-room.ctypes.data % _CACHE_LINE_BYTES :][:n_bytes].view(np.float64).reshape(shape)


def empty_on_huge_pages(shape: tuple[int, ...], dtype: type = np.float64) -> AnyArray:
    """Return an uninitialised array that lies wholly on huge pages.

    The unaligned ends of an ordinary large array take up to a thousand faults of small pages.
    So this array is cut from a larger one, whose own ends are never touched.
    """
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(n_bytes + 2 * _HUGE_PAGE_BYTES, np.uint8)
    aligned: AnyArray = room[-room.ctypes.data % _HUGE_PAGE_BYTES :][:n_bytes].view(dtype)
    return aligned.reshape(shape)


def keep_freed_memory(n_bytes: int) -> None:
    """Make glibc keep about this much freed memory, instead of returning it to the system.

    glibc keeps up to twice the largest block that it has seen freed. So this allocates such a
    block and frees it untouched. Otherwise each step's arrays would be faulted in afresh.
    """
    np.empty(min(n_bytes, _LARGEST_KEPT_BYTES), np.uint8)
