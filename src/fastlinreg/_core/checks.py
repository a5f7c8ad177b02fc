"""Checks of single arguments, and the quoting of a caller's values in messages."""

import reprlib
from numbers import Integral, Real
from typing import Any

import numpy as np

# The most characters that one value takes in a message, and the most items shown of a collection.
_MAX_CHARACTERS, _MAX_ITEMS = 200, 12

_repr = reprlib.Repr()
_repr.maxstring = _repr.maxother = _MAX_CHARACTERS
_repr.maxlist = _repr.maxtuple = _repr.maxset = _repr.maxdict = _MAX_ITEMS


def shortened(text: object) -> str:
    """Return ``str(text)`` for a message, with the middle of a long text replaced by dots."""
    text, half = str(text), _MAX_CHARACTERS // 2
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:half]}...{text[-half:]}"


def quoted(value: Any) -> str:
    """Return ``repr(value)`` for a message: short and quick, however large the value is."""
    return shortened(_repr.repr(value))


def read_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {quoted(value)}")
    return bool(value)


def read_choice(value: Any, name: str, choices: tuple[str | None, ...]) -> Any:
    if not (value is None or isinstance(value, str)) or value not in choices:
        *first, last = map(repr, choices)
        raise ValueError(f"{name} must be {', '.join(first)} or {last}, got {quoted(value)}")
    return value


def is_number(value: Any) -> bool:
    """Whether this is a real scalar. Python counts booleans as such, and NumPy its spans."""
    return isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)


def read_count(value: Any, name: str, least: int = 1) -> int:
    if not (is_number(value) and isinstance(value, Integral)):
        raise TypeError(f"{name} must be an integer of at least {least}, got {quoted(value)}")
    count = int(value)
    if count < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {quoted(count)}")
    if count >= 2**62:
        raise ValueError(f"{name} must be below 2**62, got {quoted(count)}")
    return count
