"""Large arrays: refusing those that this process cannot hold, and placing the others well."""

import math
import os
import sys
from decimal import Decimal
from functools import cache

import numpy as np

from .typing import AnyArray, Floats

_CACHE_LINE, _HUGE_PAGE = 64, 2**21
_SURELY_FITS = 2**25  # Python and NumPy take as much, so a small fit need not ask for the limit


@cache
def memory_limit() -> int:
    """The bytes of a container's quota, or else of the machine."""
    import proclimits

    if budget := proclimits.get_memory_budget():
        return budget.limit
    if sys.platform == "win32":
        return 2**40  # Windows does not overcommit, so NumPy itself refuses at once
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def require_memory(n_bytes: int, what: str, remedy: str = "") -> None:
    """Raise ``ValueError``, with the size, if ``what`` would not fit in memory."""
    if n_bytes > _SURELY_FITS and n_bytes > memory_limit():
        # Decimal, because the size of a polynomial expansion can pass the range of a float.
        raise ValueError(
            f"{what} would take {Decimal(n_bytes) / 10**9:.3g} GB, more than the "
            f"{memory_limit() / 1e9:.3g} GB that this process may use"
            + (f"; {remedy}" if remedy else "")
        )


def zeros_on_lines(shape: tuple[int, ...]) -> Floats:
    """As ``np.zeros``, from the start of a cache line, so that no vector straddles two."""
    n_bytes = 8 * math.prod(shape)
    room = np.zeros(n_bytes + _CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % _CACHE_LINE :][:n_bytes].view(np.float64).reshape(shape)


def empty_on_huge_pages(shape: tuple[int, ...], dtype: type = np.float64) -> AnyArray:
    """As ``np.empty``. The ends of a large array would take up to a thousand faults of small pages,
    so it is cut from a larger one, whose own ends are never touched."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(n_bytes + 2 * _HUGE_PAGE, np.uint8)
    return room[-room.ctypes.data % _HUGE_PAGE :][:n_bytes].view(dtype).reshape(shape)


def keep_freed_memory(n_bytes: int) -> None:
    """glibc keeps freed memory up to twice the largest block that it has seen, of at most 32 MB.

    Without this one, which is never touched, each step's arrays would be faulted in afresh.
    """
    np.empty(min(n_bytes, 2**24), np.uint8)
