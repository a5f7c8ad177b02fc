"""Tests for options whose values are tied to particular rows or problems.

Adapters for other libraries rearrange the rows and the problems before they call ``fit``. Most
options can be passed on unchanged, but these must be rearranged in the same way, or refused.
"""

from typing import Any

from .._core.checks import is_number
from .._core.penalties import Each

# The options that can give a label or a time for each row.
KEYS = ("clusters", "time", "cv", "absorb")
# These options hold further columns of the design. No adapter rearranges them, so all refuse them.
INSTRUMENTS = ("endogenous", "instruments")


def labels_the_rows(option: str, value: Any) -> bool:
    """Whether this option holds a value for each row. ``cv`` does not if it is a count or False."""
    is_count = option == "cv" and (value is False or is_number(value))
    return option in KEYS and value is not None and not is_count


def follows_the_problems(value: Any) -> bool:
    """Whether this is ``each`` of an array, which pairs with the problems by position."""
    return isinstance(value, Each) and value.values is not None and value.values.ndim > 0
