"""Units of time: those of NumPy's times, and the option ``time_unit``.

Every length here is an exact ``Fraction`` of seconds. A ``time_unit`` is kept as text, such as
"year" or "10 days", so that a file can hold it. A year is the Julian one of 365.25 days, and a
month is a twelfth of that.
"""

import datetime as dt
import re
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from .checks import quoted
from .ticks import Rate

DAY = 86400  # seconds
JULIAN_YEAR = Fraction(1461, 4)  # in days
_TICKS = {  # the seconds in each of NumPy's units that has a fixed length
    **{"W": Fraction(7 * DAY), "D": Fraction(DAY), "h": Fraction(3600), "m": Fraction(60)},
    **{f"{prefix}s": Fraction(1, 1000**at) for at, prefix in enumerate(["", *"munpfa"])},
}
_TICKS_BY_NAME = {
    **{"nanosecond": "ns", "microsecond": "us", "millisecond": "ms", "second": "s"},
    **{"minute": "m", "hour": "h", "day": "D", "week": "W"},
}
_YEARS: dict[str, Fraction | int] = {
    "month": Fraction(1, 12),
    "year": 1,
    "decade": 10,
    "century": 100,
}
# An optional count, whole or a fraction, and then a unit's name in the singular or plural.
_UNIT = re.compile(r"(?:([1-9][0-9]{0,29}(?:/[1-9][0-9]{0,29})?) )?([a-z]+?)s?")


def tick_of(dtype: np.dtype[Any], what: str) -> Fraction:
    """The seconds in one tick of NumPy's dates or durations, such as 1/1000 for "M8[ms]"."""
    unit, count = np.datetime_data(dtype)
    if unit not in _TICKS:
        raise ValueError(f"{what} must be in a unit of fixed length, such as days; got {dtype}")
    return count * _TICKS[unit]


def seconds_in(span: dt.timedelta | np.timedelta64, what: str) -> Fraction:
    """The exact length of a timedelta of Python, pandas or NumPy."""
    if isinstance(span, np.timedelta64):
        return int(span.astype(np.int64)) * tick_of(span.dtype, what)
    nanoseconds = 1000 * span.microseconds + getattr(span, "nanoseconds", 0)  # pandas has them
    return DAY * span.days + span.seconds + Fraction(nanoseconds, 10**9)


def read_time_unit(value: Any, name: str) -> str | None:
    """Check the option ``name``, and return the unit as text. None stays None."""
    if value is None:
        return None
    if isinstance(value, dt.timedelta | np.timedelta64):
        if (seconds := seconds_in(value, name)) <= 0:
            raise ValueError(f"{name} must be a positive span of time, got {quoted(value)}")
        return _as_text(seconds)
    if not isinstance(value, str) or _seconds_of(value) is None:
        names = ", ".join(map(repr, [*_TICKS_BY_NAME, *_YEARS]))
        error = ValueError if isinstance(value, str) else TypeError
        raise error(
            f"{name} must be {names}, a multiple such as '10 days', or a timedelta; "
            f"got {quoted(value)}"
        )
    return str(value)


def _as_text(seconds: Fraction) -> str:
    """Write a length as a multiple of the longest unit that divides it, such as "36 hours"."""
    for name, tick in reversed(_TICKS_BY_NAME.items()):
        if (count := seconds / _TICKS[tick]).denominator == 1:
            return name if count == 1 else f"{count} {name}s"
    return f"{seconds} seconds"


def _seconds_of(unit: str, year: Fraction = JULIAN_YEAR) -> Fraction | None:
    """The length of a unit, given the days in a year. None if the text is no unit."""
    if not (match := _UNIT.fullmatch(unit)):
        return None
    count, name = Fraction(match[1] or 1), match[2]
    if name in _YEARS:
        return count * _YEARS[name] * year * DAY
    return count * _TICKS[_TICKS_BY_NAME[name]] if name in _TICKS_BY_NAME else None


def in_calendar(unit: str, year: Fraction) -> str:
    """Rewrite a unit in days or less, for a calendar whose year has so many days."""
    seconds = _seconds_of(unit, year)
    assert seconds is not None
    return _as_text(seconds)


@lru_cache(maxsize=64)
def rate_of(tick: Fraction, unit: str) -> Rate:
    """The rate that converts ticks of so many seconds to this unit."""
    seconds = _seconds_of(unit)
    assert seconds is not None
    return Rate(*map(float, (tick / seconds).as_integer_ratio()))
