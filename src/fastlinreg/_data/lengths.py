"""Reading a length of time, as the arguments ``window`` and ``halflife`` take it.

Text such as "1y6mo", timedeltas and pandas offsets all become a ``Duration``. A ``Span`` is a
length along times that are plain numbers. Both are exact, and know nothing of the data:
``rulers.py`` measures them against the rows' times.
"""

import datetime as dt
import re
import sys
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from .._core.checks import quoted
from .._core.time_units import seconds_in

# Each unit in months, days and seconds. These are Polars' units, and pandas' where they are clear.
_UNITS: dict[str, tuple[int, int, Fraction | int]] = {
    "y": (12, 0, 0),
    "q": (3, 0, 0),
    "mo": (1, 0, 0),
    **dict.fromkeys("wW", (0, 7, 0)),
    **dict.fromkeys("dD", (0, 1, 0)),
    "h": (0, 0, 3600),
    **dict.fromkeys(["m", "min"], (0, 0, 60)),
    **{unit: (0, 0, Fraction(1, 1000**at)) for at, unit in enumerate(["s", "ms", "us", "ns"])},
}
_UNITS_OF_OFFSETS = {
    **{"years": "y", "months": "mo", "weeks": "w", "days": "d", "hours": "h", "minutes": "m"},
    **{"seconds": "s", "milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"},
}


@dataclass(frozen=True, slots=True, repr=False)
class Span:
    """A length along a ``time`` that holds numbers or pandas Periods, as ``span`` returns it."""

    length: Fraction

    def __repr__(self) -> str:
        return f"span({self.length if self.length.denominator == 1 else float(self.length)})"


class Duration(NamedTuple):
    """A length of time. Its months and days follow the calendar, and count before its seconds."""

    months: int = 0
    days: int = 0
    seconds: Fraction = Fraction(0)
    offset: Any = None  # in place of all three, a pandas offset with rules of its own, such as BDay

    @property
    def needs_calendar(self) -> bool:
        """Whether the length differs from date to date, even without daylight saving."""
        return bool(self.months) or self.offset is not None


def read_length_of_time(value: Any, what: str) -> Duration | Span | None:
    """Read the argument ``what`` as a positive length of time.

    Returns None if the value is of another type, such as a number of rows.
    """
    if isinstance(value, Span):
        return value
    pandas = sys.modules.get("pandas")
    if isinstance(value, str):
        duration = _from_text(value, what)
    elif isinstance(value, dt.timedelta | np.timedelta64):
        duration = Duration(seconds=seconds_in(value, what))
    elif pandas and isinstance(value, pandas.offsets.BaseOffset):
        duration = _from_offset(value, what, pandas.offsets)
    else:
        return None
    parts = duration[:3] if duration.offset is None else (value.n,)
    if any(part < 0 for part in parts) or not any(parts):
        raise ValueError(f"{what} must be a positive span of time, got {quoted(value)}")
    return duration


def _sum(counts: list[tuple[int, str]]) -> Duration:
    """Add up pairs of a count and one of ``_UNITS``."""
    months, days, seconds = (sum(n * _UNITS[unit][at] for n, unit in counts) for at in range(3))
    return Duration(int(months), int(days), Fraction(seconds))


def _from_text(text: str, what: str) -> Duration:
    parts = re.findall(r"([0-9]+)([A-Za-z]+)", text)
    if not parts or "".join(map("".join, parts)) != text or any(u not in _UNITS for _, u in parts):
        raise ValueError(
            f"{what}={quoted(text)} cannot be read as a span of time. Write whole numbers with the "
            "units y, q, mo, w, d, h, min, s, ms, us or ns, such as '90d', '6mo' or '1y6mo'; "
            "or pass a number of rows, or span(length) for a time that holds numbers"
        )
    return _sum([(int(count), unit) for count, unit in parts])


def _from_offset(offset: Any, what: str, offsets: Any) -> Duration:
    """Read a pandas offset. ``offsets`` is the module ``pandas.offsets``.

    Offsets that are plain sums of units become those units. The rest are left for pandas to apply.
    """
    if offset.normalize:
        raise ValueError(f"{what} takes no offset with normalize=True; normalise time itself")
    if isinstance(offset, offsets.Day):
        return Duration(days=offset.n)
    if isinstance(offset, offsets.Tick):
        return Duration(seconds=Fraction(offset.nanos, 10**9))
    given = offset.kwds or {"days": 1}
    if type(offset) is offsets.DateOffset and all(
        name in _UNITS_OF_OFFSETS and count == int(count) for name, count in given.items()
    ):
        return _sum([(offset.n * int(n), _UNITS_OF_OFFSETS[name]) for name, n in given.items()])
    return Duration(offset=offset)
