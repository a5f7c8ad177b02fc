"""The options that follow the rows or the problems, which an adapter cannot just pass on."""

from typing import Any

from .._core.checks import is_number
from .._core.penalties import Each

KEYS = ("clusters", "time", "cv", "absorb")


def labels_the_rows(option: str, value: Any) -> bool:
    is_count = option == "cv" and (value is False or is_number(value))
    return option in KEYS and value is not None and not is_count


def follows_the_problems(value: Any) -> bool:
    """Whether this is ``each`` of an array, which pairs with the problems by position."""
    return isinstance(value, Each) and value.values is not None and value.values.ndim > 0
