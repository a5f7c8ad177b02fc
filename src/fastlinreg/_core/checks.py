"""Checks of single arguments."""

from numbers import Integral, Real
from typing import Any

import numpy as np


def read_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def read_choice(value: Any, name: str, choices: tuple[str | None, ...]) -> Any:
    if not (value is None or isinstance(value, str)) or value not in choices:
        *first, last = map(repr, choices)
        raise ValueError(f"{name} must be {', '.join(first)} or {last}, got {value!r}")
    return value


def is_number(value: Any) -> bool:
    """Whether this is a real scalar. Python counts booleans as such, and NumPy its spans."""
    return isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)


def read_count(value: Any, name: str, least: int = 1) -> int:
    if not (is_number(value) and isinstance(value, Integral)):
        raise TypeError(f"{name} must be an integer of at least {least}, got {value!r}")
    count = int(value)
    if count < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {count}")
    if count >= 2**62:
        raise ValueError(f"{name} must be below 2**62, got {count}")
    return count
