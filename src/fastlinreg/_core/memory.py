"""Refusing requests that this machine cannot hold."""

import os
import sys
from decimal import Decimal
from functools import cache


@cache
def physical_memory() -> int:
    if sys.platform == "win32":
        return 2**40  # Windows does not overcommit, so NumPy itself refuses at once
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def require_memory(n_bytes: int, what: str, remedy: str = "") -> None:
    """Raise ``ValueError``, with the size, if ``what`` would not fit in memory."""
    if n_bytes > physical_memory():
        # Decimal, because the size of a polynomial expansion can pass the range of a float.
        raise ValueError(
            f"{what} would take {Decimal(n_bytes) / 10**9:.3g} GB, more than the "
            f"{physical_memory() / 1e9:.3g} GB of this machine" + (f"; {remedy}" if remedy else "")
        )
