"""A switch that keeps problems without any usable row out of the ``FitWarning``.

Gridded data often has cells that are missing at all times, such as the land in a map of sea
temperatures. Those are no fault, so the xarray functions fit within ``expected()``, and
_result/warning.py reads ``ARE_EXPECTED``. The status of such a problem is still ``TOO_FEW_ROWS``.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# A context variable affects only its own thread, whereas a filter of ``warnings`` affects all.
ARE_EXPECTED = ContextVar("empty_series_are_expected", default=False)


@contextmanager
def expected() -> Iterator[None]:
    """Within this context, do not warn of problems that have no usable row."""
    token = ARE_EXPECTED.set(True)
    try:
        yield
    finally:
        ARE_EXPECTED.reset(token)
