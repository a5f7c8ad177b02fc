"""The arguments of a rolling fit: rows in order of key and time, and the windows over them."""

import datetime as dt
import math
import re
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from .._core.checks import is_number, read_count
from .._core.data import Data, rounding_of
from .._core.grouping import Groups, Windows
from .._core.time_units import DAY, JULIAN_YEAR, tick_of
from .._core.typing import AnyArray, Flags, Ints
from .._parallel import slices
from .._spec import Spec
from .calendars import months_of, seconds_back, zone_of
from .frames import Series, read_frame, resolve
from .keys.clock import Clock
from .keys.groups import RowContext, group_rows, split_keys
from .keys.keys import Keys
from .keys.order import order_in_time
from .keys.sorting import sort_by_time
from .keys.timeline import Timeline
from .labels import Labels
from .lengths import Duration, Span, read_length_of_time
from .months import MonthlyRows, monthly_rows

_LONGEST_SPAN = 2**64 - 1  # in ticks: longer than from any time to any other
_BLOCK_ROWS = 2**20
_HALF_A_DAY = DAY // 2  # times that typically lie further apart are not measured in minutes
_ROUNDINGS = 2  # by which a float time may miss the edge of a window that it was meant to lie on


def span(length: float) -> Span:
    """Return a ``window`` or ``halflife`` in the units of a ``time`` that holds numbers.

    A bare number counts rows. With gaps in ``time``, a span holds fewer rows than its length.

    Parameters
    ----------
    length : float
        The window of a row at time t is (t - length, t].

    Raises
    ------
    ValueError, TypeError
        Unless the length is a positive, finite number.

    See Also
    --------
    fit_rolling : One fit for each window.

    Examples
    --------
    >>> year = [2001, 2002, 2003, 2007, 2008]
    >>> flr.fit_rolling(year, [1, 2, 4, 8, 9], span(3), time=year, min_rows=1, ridge=1).n_obs
    array([1, 2, 3, 1, 2])
    """
    if not is_number(length):
        raise TypeError(f"span takes a number, got {length!r}; a length of time needs no span()")
    if not 0 < length < math.inf:
        raise ValueError(f"a span must be positive and finite, got {length}")
    return Span(Fraction(int(length)) if length == int(length) else Fraction(float(length)))


def read_windows(
    window: Any,
    time: Any,
    groups: Any,
    lag: Any,
    halflife: Any,
    frame: Any,
    data: Data,
    labels: Labels,
    spec: Spec,
) -> tuple[Windows, Timeline | None]:
    """Check the arguments of ``fit_rolling``, and sort the rows if they do not come sorted."""
    span, decay = read_length_of_time(window, "window"), read_length_of_time(halflife, "halflife")
    windows = Windows(
        Groups(np.array([0, data.n_rows], np.int64)),
        length=None if span or window is None else _read_length(window),
        lag=read_count(lag, "lag", least=0),
        halflife=None if decay or halflife is None else _read_halflife(halflife),
    )
    needs_clock = "window" if span else "halflife" if decay else None
    if needs_clock and time is None:
        raise ValueError(f"{needs_clock} is a span of time, so time= must give each row's time")

    frame = read_frame(frame)
    rows = RowContext(data.n_rows, labels.index, spec.drop, spec.threads)
    clock, absent, keys, times = None, None, None, None
    if time is not None:
        time = resolve(time, frame, "time")
        clock, rows = order_in_time(time, rows), rows.after(time, "time")
    if clock is not None:
        name = time.name if isinstance(time, Series) else None
        absent, times = clock.missing, clock.kept(name or "time")
    index = labels.index
    if groups is not None:
        given = split_keys(groups, frame)
        windows.groups, columns = group_rows(given, rows, absent)
        if index is None and isinstance(given[0], Series):
            index = given[0].index
        keys = Keys(columns)
    elif absent is not None:
        order = np.arange(data.n_rows, dtype=np.int32)[~absent]
        windows.groups = Groups(np.array([0, len(order)], np.int64), order)
    if clock is None:
        order_in_time(None, rows._replace(pandas_index=index), groups=windows.groups)
    else:
        windows.groups = sort_by_time(windows.groups, clock.ticks, spec.threads)
        windows.clock = clock.ticks
        if span:
            ruler = _ruler_for(span, "window", clock, time)
            _refuse_minutes_for_months(window, "window", ruler, windows.groups)
            _set_span(windows, span, ruler)
        if decay:
            ruler = _ruler_for(decay, "halflife", clock, time)
            _refuse_minutes_for_months(halflife, "halflife", ruler, windows.groups)
            _set_halflife(windows, decay, ruler)
    if keys is None and times is None:
        return windows, None
    return windows, Timeline.of(windows.groups, data.n_rows, keys, times)


class _Ruler(NamedTuple):
    """Times as ticks of equal length."""

    ticks: Ints
    tick: Fraction  # in seconds, or in the units of a time that holds numbers
    missing: Flags | None = None
    is_dated: bool = False
    zone: dt.tzinfo | None = None  # of zone-aware times
    slack: int = 0  # ticks by which rounding may have moved two times apart

    def seconds(self, rows: slice | AnyArray) -> Ints:
        """The times of some rows in whole seconds, rounded down, without overflow on the way."""
        ticks, (seconds, per) = self.ticks[rows], self.tick.as_integer_ratio()
        return ticks // per * seconds + ticks % per * seconds // per

    def dated_blocks(self) -> list[slice | AnyArray]:
        """The rows that have a time, in blocks that keep temporary arrays small."""
        parts = slices(len(self.ticks), _BLOCK_ROWS)
        if self.missing is None:
            return list(parts)
        blocks = (part.start + np.flatnonzero(~self.missing[part]) for part in parts)
        return [rows for rows in blocks if len(rows)]

    def monthly_rows(self, groups: Groups) -> MonthlyRows:
        months = np.zeros(len(self.ticks), np.int64)
        for rows in self.dated_blocks():
            months[rows] = months_of(self.seconds(rows), self.zone or dt.UTC)
        return monthly_rows(groups, self.ticks, months)


def _ruler_for(length: Duration | Span, what: str, clock: Clock, time: Any) -> _Ruler:
    times, wants_numbers, held = clock.times, isinstance(length, Span), clock.holds
    if wants_numbers and clock.periods is not None:
        return _Ruler(clock.periods, Fraction(1))
    if times is not None and times.dtype.kind in ("iuf" if wants_numbers else "mM"):
        if wants_numbers:
            return _ruler_of_numbers(times, clock)
        tick, zone = tick_of(times.dtype, "time"), zone_of(time) if clock.aware else None
        return _Ruler(clock.ticks, tick, clock.missing, times.dtype.kind == "M", zone)
    n_rows = len(clock.ticks)
    if not n_rows or (clock.missing is not None and clock.missing.all()):
        return _Ruler(clock.ticks, Fraction(1), np.ones(n_rows, np.bool_), is_dated=True)
    if wants_numbers:
        raise TypeError(
            f"{what} is {length!r}, so time must hold only integers or only floats, but it holds "
            f"{held}; for dates, give {what} as text such as '90d', or as a timedelta"
        )
    raise TypeError(
        f"{what} is a span of time, so time must hold dates, instants or spans, but it holds "
        f"{held}; convert it, or give {what} in rows, or for numbers as span(length)"
    )


def _ruler_of_numbers(times: AnyArray, clock: Clock) -> _Ruler:
    if times.dtype.kind == "u":
        return _Ruler((times.astype(np.uint64) ^ np.uint64(2**63)).view(np.int64), Fraction(1))
    if times.dtype.kind == "i":
        return _Ruler(clock.ticks, Fraction(1))
    values = times.astype(np.float64)
    if clock.missing is not None:
        values[clock.missing] = 0
    largest = float(np.abs(values).max(initial=0))
    if largest == math.inf:
        raise ValueError("time has an infinite value, from which no span can be measured")
    exponent = math.frexp(largest)[1] - 62  # so the ticks fill 64 bits
    is_whole = largest < 2**63 and (values == np.rint(values)).all()  # as integers with gaps come
    if is_whole:
        return _Ruler(values.astype(np.int64), Fraction(1))
    slack = _ROUNDINGS * int(2**61 * rounding_of(times.dtype))
    ticks = np.rint(np.ldexp(values, -exponent)).astype(np.int64)
    return _Ruler(ticks, Fraction(2) ** exponent, slack=slack)


def _in_ticks(length: Duration | Span, what: str, ruler: _Ruler) -> Fraction:
    """The part of a length that is the same everywhere, with days of 24 hours."""
    if isinstance(length, Duration):
        return (DAY * length.days + length.seconds) / ruler.tick
    if length.length / ruler.tick <= 4 * ruler.slack:
        raise ValueError(
            f"{what} is {length!r}, which is lost in the rounding of time's largest value, about "
            f"{float(2**62 * ruler.tick):.0e}; pass the times as integers, or remove fill values"
        )
    return length.length / ruler.tick


def _refuse_minutes_for_months(given: Any, what: str, ruler: _Ruler, groups: Groups) -> None:
    """Raise if text such as "6m", which is minutes, meets times that lie days or months apart."""
    if not (isinstance(given, str) and re.search(r"\dm(?![a-z])", given)):
        return
    series = groups.group_of_positions()
    steps = np.diff(ruler.ticks if groups.order is None else ruler.ticks[groups.order])
    steps = steps[(steps > 0) & (series[1:] == series[:-1])]
    if len(steps) and np.median(steps) * ruler.tick >= _HALF_A_DAY:
        months, minutes = (re.sub(r"m(?![a-z])", unit, given) for unit in ("mo", "min"))
        raise ValueError(
            f"in {what}={given!r}, 'm' means minutes, but the times lie days apart; "
            f"write {months!r} for months, or {minutes!r} if minutes are meant"
        )


def _set_span(windows: Windows, span: Duration | Span, ruler: _Ruler) -> None:
    windows.clock = ruler.ticks
    if isinstance(span, Duration) and (
        span.months or span.offset is not None or (span.days and ruler.zone)
    ):
        spans, gaps = _calendar_spans(span, ruler)
        if span.is_whole_months and len((monthly := ruler.monthly_rows(windows.groups)).rows):
            spans[monthly.rows] = monthly.spans(ruler.ticks, span.months) + 1
            gaps[monthly.rows] = monthly.spans(ruler.ticks, span.months + 1)
        windows.span, windows.longest_gap = spans, gaps
        return
    # Times are whole ticks, so t - s < span exactly when t - s < ceil(span).
    ticks = _in_ticks(span, "window", ruler)
    windows.span = min(math.ceil(ticks) - ruler.slack, _LONGEST_SPAN)
    windows.longest_gap = min(math.floor(ticks) + ruler.slack, _LONGEST_SPAN)


def _calendar_spans(span: Duration, ruler: _Ruler) -> tuple[AnyArray, AnyArray]:
    """Each row's own span in ticks, rounded up and rounded down."""
    if not ruler.is_dated:
        raise TypeError(
            "window follows the calendar, so time must hold dates or instants, but it holds spans "
            "of time; give window in days or less"
        )
    seconds, per = ruler.tick.as_integer_ratio()  # a tick is so many seconds over so many
    up, down = np.ones((2, len(ruler.ticks)), np.uint64)
    rest = span.seconds * per
    for rows in ruler.dated_blocks():
        back = seconds_back(ruler.seconds(rows), span, ruler.zone or dt.UTC)
        back = np.maximum(back, 0).view(np.uint64)
        too_long = back >= max((_LONGEST_SPAN - math.ceil(rest) - seconds) // per, 0)
        for out, more in (up, math.ceil(rest) + seconds - 1), (down, math.floor(rest)):
            exact = (back * np.uint64(per) + np.uint64(min(more, _LONGEST_SPAN))) // seconds
            out[rows] = np.where(too_long, np.uint64(_LONGEST_SPAN), exact)
    return up, down


def _set_halflife(windows: Windows, halflife: Duration | Span, ruler: _Ruler) -> None:
    if isinstance(halflife, Span) or not (halflife.months or halflife.offset is not None):
        windows.decay_clock = ruler.ticks
        windows.halflife = float(_in_ticks(halflife, "halflife", ruler))
        return
    if halflife.is_whole_months and ruler.is_dated:
        monthly = ruler.monthly_rows(windows.groups)
        if len(monthly.rows) == windows.groups.offsets[-1]:
            windows.decay_clock = np.zeros(len(ruler.ticks), np.int64)
            windows.decay_clock[monthly.rows] = monthly.months
            windows.halflife = float(halflife.months)
            return
    days = round((halflife.months or 3) * JULIAN_YEAR / 12) + halflife.days
    raise ValueError(
        "halflife must have one length everywhere, which business days lack, and so do months and "
        f"years unless the rows are monthly; give it in days, such as '{days}d'"
    )


def _read_length(window: Any) -> int:
    try:
        return read_count(window, "window")
    except TypeError:
        raise TypeError(
            "window must be a whole number of rows, a span of time such as '90d' or a "
            f"timedelta, span(length), or None for an expanding window; got {window!r}"
        ) from None


def _read_halflife(halflife: Any) -> float:
    if not is_number(halflife):
        raise TypeError(f"halflife must be a number of rows or a span of time, got {halflife!r}")
    if not 0 < halflife < math.inf:
        raise ValueError(f"halflife must be positive and finite, got {halflife}")
    return float(halflife)
