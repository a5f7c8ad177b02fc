"""Whether a problem without any usable row is worth a warning. In a map with land, it is not."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Unlike the filters of ``warnings``, this belongs to one thread.
ARE_EXPECTED = ContextVar("empty_series_are_expected", default=False)


@contextmanager
def expected() -> Iterator[None]:
    token = ARE_EXPECTED.set(True)
    try:
        yield
    finally:
        ARE_EXPECTED.reset(token)
