"""Measuring a window or a half-life against the times of the rows.

The kernels know time only as 64-bit integers, called *ticks*, and lengths only as numbers of
ticks. A ``Ruler`` holds each row's time in ticks and says how long one tick is. It converts the
caller's length, in exact rational arithmetic, so that no rounding moves a row across the edge of
a window. ``windows.py`` calls this module once the rows are sorted by group and time.

A *monthly* series has at most one time in each month of the calendar. Its rows may be dated at
month ends, at last weekdays or on other days that drift, so counting 36 months back from a row's
day would sometimes reach a 37th row. For lengths in months, such a series therefore takes the
number of each row's month as its ticks.
"""

import datetime as dt
import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from .._core.data import rounding_of
from .._core.grouping import Groups, Windows
from .._core.time_units import DAY, JULIAN_YEAR, tick_of
from .._core.typing import AnyArray, Flags, Ints
from .._parallel import slices
from .calendars import months_of, seconds_back, zone_of
from .keys.clock import Clock
from .lengths import Duration, Span

_LONGEST_SPAN = 2**64 - 1  # in ticks: longer than from any time to any other
_BLOCK_ROWS = 2**20  # calendar arithmetic works on this many rows at once, to bound its memory
_FLOAT_BITS = 62  # float times are scaled to this many bits, so that differences fit in int64
_ROUNDINGS = 2  # by which a float time may miss the edge of a window that it was meant to lie on
_LEAST_SLACKS = 4  # a length within this many slacks of 0 cannot be told from rounding
_SHORTEST_MONTH = 27 * DAY  # February, less a margin for changes of the clocks


class Ruler(NamedTuple):
    """The time of each row, in ticks of equal length."""

    ticks: Ints
    tick: Fraction = Fraction(1)  # in seconds, or in the units of a time that holds numbers
    missing: Flags | None = None
    is_dated: bool = False  # the ticks count from 1970, so the calendar applies
    zone: dt.tzinfo | None = None  # of zone-aware times
    slack: int = 0  # the ticks by which the rounding of floats may have moved two times apart

    def seconds(self, rows: slice | AnyArray) -> Ints:
        """The times of some rows in whole seconds, rounded down, without overflow on the way."""
        ticks, (seconds, per) = self.ticks[rows], self.tick.as_integer_ratio()
        return ticks // per * seconds + ticks % per * seconds // per

    def dated_blocks(self) -> list[slice | AnyArray]:
        """The rows that have a time, in blocks."""
        parts = slices(len(self.ticks), _BLOCK_ROWS)
        if self.missing is None:
            return list(parts)
        blocks = (part.start + np.flatnonzero(~self.missing[part]) for part in parts)
        return [rows for rows in blocks if len(rows)]

    def in_ticks(self, length: Duration | Span, what: str) -> Fraction:
        """A length that needs no calendar, in ticks. Days count as 24 hours."""
        if isinstance(length, Duration):
            return (DAY * length.days + length.seconds) / self.tick
        if length.length / self.tick <= _LEAST_SLACKS * self.slack:
            raise ValueError(
                f"{what} is {length!r}, which is lost in the rounding of time's largest value, "
                f"about {float(2**_FLOAT_BITS * self.tick):.0e}; pass the times as integers, or "
                "remove fill values"
            )
        return length.length / self.tick


def ruler_for(length: Duration | Span, what: str, clock: Clock, time: Any) -> Ruler:
    """The ruler that measures this length, which is the argument ``what``.

    ``clock`` was read from the caller's column ``time``, which also knows the time zone. Raises
    TypeError if a length of time meets numbers, or a ``Span`` meets dates.
    """
    times, wants_numbers = clock.times, isinstance(length, Span)
    if wants_numbers and clock.periods is not None:
        return Ruler(clock.periods)
    if times is not None and times.dtype.kind in ("iuf" if wants_numbers else "mM"):
        if wants_numbers:
            return _ruler_of_numbers(times, clock)
        tick, zone = tick_of(times.dtype, "time"), zone_of(time) if clock.aware else None
        return Ruler(clock.ticks, tick, clock.missing, is_dated=times.dtype.kind == "M", zone=zone)
    if not len(clock.ticks) or (clock.missing is not None and clock.missing.all()):
        return Ruler(clock.ticks, missing=clock.missing, is_dated=True)  # nothing to measure
    if wants_numbers:
        raise TypeError(
            f"{what} is {length!r}, so time must hold only integers or only floats, but it holds "
            f"{clock.holds}; for dates, give {what} as text such as '90d', or as a timedelta"
        )
    raise TypeError(
        f"{what} is a span of time, so time must hold dates, instants or spans, but it holds "
        f"{clock.holds}; convert it, or give {what} in rows, or for numbers as span(length)"
    )


def _ruler_of_numbers(times: AnyArray, clock: Clock) -> Ruler:
    """Integers are their own ticks. Floats become multiples of a power of two."""
    if times.dtype.kind == "u":  # flipping the top bit keeps both the order and the differences
        return Ruler((times.astype(np.uint64) ^ np.uint64(2**63)).view(np.int64))
    if times.dtype.kind == "i":
        return Ruler(clock.ticks)
    values = times.astype(np.float64)
    if clock.missing is not None:
        values[clock.missing] = 0
    largest = float(np.abs(values).max(initial=0))
    if largest == math.inf:
        raise ValueError("time has an infinite value, from which no span can be measured")
    if largest < 2**63 and (values == np.rint(values)).all():  # integers that had missing values
        return Ruler(values.astype(np.int64))
    exponent = math.frexp(largest)[1] - _FLOAT_BITS
    slack = _ROUNDINGS * int(2 ** (_FLOAT_BITS - 1) * rounding_of(times.dtype))
    ticks = np.rint(np.ldexp(values, -exponent)).astype(np.int64)
    return Ruler(ticks, Fraction(2) ** exponent, slack=slack)


def set_span(windows: Windows, span: Duration | Span, ruler: Ruler) -> None:
    """Fill in the ``clock``, ``span`` and ``longest_gap`` of windows that cover this length."""
    windows.clock = ruler.ticks
    if isinstance(span, Span) or not (span.needs_calendar or (span.days and ruler.zone)):
        # Times are whole ticks, so t - s < span exactly when t - s < ceil(span).
        ticks = ruler.in_ticks(span, "window")
        windows.span = min(math.ceil(ticks) - ruler.slack, _LONGEST_SPAN)
        windows.longest_gap = min(math.floor(ticks) + ruler.slack, _LONGEST_SPAN)
        return
    if not ruler.is_dated:
        raise TypeError(
            "window follows the calendar, so time must hold dates or instants, but it holds spans "
            "of time; give window in days or less"
        )
    months, by_day = _whole_months(span, ruler, windows.groups)
    n_months = min(span.months, _LONGEST_SPAN)
    if not by_day.any():
        windows.clock, windows.span, windows.longest_gap = months, n_months, n_months
        return
    windows.span, windows.longest_gap = spans = _calendar_spans(span, ruler)
    if not by_day.all():  # times are only compared within a group, so each may have its own ticks
        windows.clock = np.where(by_day, ruler.ticks, months)
        spans[:, ~by_day] = n_months


def set_halflife(windows: Windows, halflife: Duration | Span, ruler: Ruler) -> None:
    """Fill in the ``decay_clock`` and ``halflife`` of windows whose weights fade with time."""
    if isinstance(halflife, Span) or not halflife.needs_calendar:
        windows.decay_clock = ruler.ticks
        windows.halflife = float(ruler.in_ticks(halflife, "halflife"))
        return
    months, by_day = _whole_months(halflife, ruler, windows.groups)
    if by_day.any():
        days = round(halflife.months * JULIAN_YEAR / 12) + halflife.days
        raise ValueError(
            "halflife must have one length everywhere, which business days lack, and so do months "
            f"and years unless the rows are monthly; give it in days, such as '{days or 30}d'"
        )
    windows.decay_clock, windows.halflife = months, float(halflife.months)


def _whole_months(length: Duration, ruler: Ruler, groups: Groups) -> tuple[Ints, Flags]:
    """Return each row's month, and flags for the rows whose day matters for this length.

    The day matters unless the length is whole months and the row's series is monthly. The month
    of a flagged row is unspecified.
    """
    months = np.zeros(len(ruler.ticks), np.int64)
    if length.days or length.seconds or not (length.months and ruler.is_dated):
        return months, np.ones(len(months), np.bool_)
    if not len(ticks := groups.in_positions(ruler.ticks)):
        return months, np.zeros(len(months), np.bool_)
    # Three times within less than a month cannot lie in three months. Seeing this in the first rows
    # of every series spares daily data the work below.
    first, second, third = (ticks.take(groups.offsets[:-1] + at, mode="clip") for at in range(3))
    is_dense = (first < second) & (second < third) & (np.diff(groups.offsets) >= 3)
    is_dense &= third.view(np.uint64) - first.view(np.uint64) < int(_SHORTEST_MONTH / ruler.tick)
    if is_dense.all():
        return months, np.ones(len(months), np.bool_)
    for rows in ruler.dated_blocks():
        months[rows] = months_of(ruler.seconds(rows), ruler.zone or dt.UTC)
    in_order, series = groups.in_positions(months), groups.group_of_positions()
    shares_month = (in_order[1:] <= in_order[:-1]) & (ticks[1:] != ticks[:-1])
    is_dense[series[1:][shares_month & (series[1:] == series[:-1])]] = True
    by_day = np.repeat(is_dense, np.diff(groups.offsets))
    return months, groups.in_rows(by_day, len(months), otherwise=False)


def _calendar_spans(span: Duration, ruler: Ruler) -> AnyArray:
    """Each row's own length in ticks, as uint64 of shape (2, rows): rounded up, and down."""
    seconds, per = ruler.tick.as_integer_ratio()  # a tick is ``seconds / per`` seconds long
    spans = np.ones((2, len(ruler.ticks)), np.uint64)
    fixed_part = span.seconds * per
    addends = math.ceil(fixed_part) + seconds - 1, math.floor(fixed_part)
    for rows in ruler.dated_blocks():
        back = seconds_back(ruler.seconds(rows), span, ruler.zone or dt.UTC)
        back = np.maximum(back, 0).view(np.uint64)
        overflows = back >= max((_LONGEST_SPAN - math.ceil(fixed_part) - seconds) // per, 0)
        for out, addend in zip(spans, addends, strict=True):
            exact = (back * np.uint64(per) + np.uint64(min(addend, _LONGEST_SPAN))) // seconds
            out[rows] = np.where(overflows, np.uint64(_LONGEST_SPAN), exact)
    return spans
