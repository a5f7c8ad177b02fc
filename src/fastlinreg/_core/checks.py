"""Checks of single arguments, and the quoting of a caller's values in messages.

Each ``read_`` function takes a value and the name of its argument. It returns the value as a plain
Python object, or raises an error that names the argument.
"""

import reprlib
from numbers import Integral, Real
from typing import Any

import numpy as np

# The most characters that one value takes in a message, and the most items shown of a collection.
_MAX_CHARACTERS, _MAX_ITEMS = 200, 12
# The sum of two counts below this limit still fits in an int64.
_COUNT_LIMIT = 2**62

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
    """Accept only True and False. Text such as "no" would otherwise count as true."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {quoted(value)}")
    return bool(value)


def read_choice(value: Any, name: str, choices: tuple[str | None, ...]) -> Any:
    """Accept only one of ``choices``. The error lists them."""
    if not (value is None or isinstance(value, str)) or value not in choices:
        *first, last = map(repr, choices)
        raise ValueError(f"{name} must be {', '.join(first)} or {last}, got {quoted(value)}")
    return value


def is_number(value: Any) -> bool:
    """Return whether this is a real scalar. Booleans and NumPy's durations do not count."""
    return isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)


def read_count(value: Any, name: str, least: int = 1) -> int:
    """Accept only an integer of at least ``least``, and small enough for the kernels."""
    if not (is_number(value) and isinstance(value, Integral)):
        raise TypeError(f"{name} must be an integer of at least {least}, got {quoted(value)}")
    count = int(value)
    if count < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {quoted(count)}")
    if count >= _COUNT_LIMIT:
        raise ValueError(f"{name} must be below 2**62, got {quoted(count)}")
    return count
