"""The arguments of a rolling fit: rows in order of key and time, and the windows over them."""

import datetime as dt
import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from .._core.checks import is_number, read_count
from .._core.data import Data, rounding_of
from .._core.grouping import Groups, Windows
from .._core.time_units import DAY, tick_of
from .._core.typing import AnyArray, Flags, Ints
from .._parallel import slices
from .._spec import Spec
from .calendars import seconds_back, zone_of
from .frames import Series, read_frame, resolve
from .keys.clock import Clock, read_clock, read_time_column, refuse_backward_index
from .keys.columns import KeyColumn
from .keys.groups import RowContext, group_rows, split_keys
from .keys.keys import Keys
from .keys.objects import contents
from .keys.sorting import sort_by_time
from .keys.timeline import Timeline
from .labels import Labels
from .lengths import Duration, Span, read_length_of_time

_LONGEST_SPAN = 2**64 - 1  # in ticks: longer than from any time to any other
_BLOCK_ROWS = 2**20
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
        column, rows = rows.read(time, "time", read_time_column)
        read = read_clock(column, spec.threads)
        absent = read.missing
        if absent is not None:
            rows.refuse_missing(absent, "time")
        name = time.name if isinstance(time, Series) else None
        times = read.kept(name or "time")
        windows.clock = read.ticks
        if span:
            _set_span(windows, span, _ruler_for(span, "window", column, read), time)
        if decay:
            _set_halflife(windows, decay, _ruler_for(decay, "halflife", column, read))
        clock = windows.clock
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
    if clock is not None:
        windows.groups = sort_by_time(windows.groups, clock, spec.threads)
    elif index is not None:
        refuse_backward_index(index, windows.groups, spec.threads)
    if keys is None and times is None:
        return windows, None
    return windows, Timeline.of(windows.groups, data.n_rows, keys, times)


class _Ruler(NamedTuple):
    """Times as ticks of equal length."""

    ticks: Ints
    tick: Fraction  # in seconds, or in the units of a time that holds numbers
    missing: Flags | None = None
    is_dated: bool = False
    is_aware: bool = False
    slack: int = 0  # ticks by which rounding may have moved two times apart


def _ruler_for(length: Duration | Span, what: str, column: KeyColumn, clock: Clock) -> _Ruler:
    times, wants_numbers = clock.times, isinstance(length, Span)
    if times is not None and times.dtype.kind in ("iuf" if wants_numbers else "mM"):
        if wants_numbers:
            return _ruler_of_numbers(times, clock)
        tick = tick_of(times.dtype, "time")
        return _Ruler(clock.ticks, tick, clock.missing, times.dtype.kind == "M", clock.aware)
    if not len(column) or (clock.missing is not None and clock.missing.all()):
        return _Ruler(clock.ticks, Fraction(1), np.ones(len(column), np.bool_), is_dated=True)
    held = contents(column.arrays[0] if column.levels is None else column.levels)
    if times is None and column.origin is None and held == "numbers":
        held = "numbers, or categories in an order of their own"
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


def _set_span(windows: Windows, span: Duration | Span, ruler: _Ruler, time: Any) -> None:
    windows.clock = ruler.ticks
    if isinstance(span, Duration) and (
        span.months or span.offset is not None or (span.days and ruler.is_aware)
    ):
        windows.span, windows.longest_gap = _calendar_spans(span, ruler, time)
        return
    # Times are whole ticks, so t - s < span exactly when t - s < ceil(span).
    ticks = _in_ticks(span, "window", ruler)
    windows.span = min(math.ceil(ticks) - ruler.slack, _LONGEST_SPAN)
    windows.longest_gap = min(math.floor(ticks) + ruler.slack, _LONGEST_SPAN)


def _calendar_spans(span: Duration, ruler: _Ruler, time: Any) -> tuple[AnyArray, AnyArray]:
    """Each row's own span in ticks, rounded up and rounded down."""
    if not ruler.is_dated:
        raise TypeError(
            "window follows the calendar, so time must hold dates or instants, but it holds spans "
            "of time; give window in days or less"
        )
    seconds, per = ruler.tick.as_integer_ratio()  # a tick is so many seconds over so many
    zone = zone_of(time) if ruler.is_aware else dt.UTC
    up, down = np.ones((2, len(ruler.ticks)), np.uint64)
    rest = span.seconds * per
    for part in slices(len(up), _BLOCK_ROWS):
        rows = part if ruler.missing is None else part.start + np.flatnonzero(~ruler.missing[part])
        if not len(ticks := ruler.ticks[rows]):
            continue
        back = seconds_back(ticks // per * seconds + ticks % per * seconds // per, span, zone)
        back = np.maximum(back, 0).view(np.uint64)
        too_long = back >= max((_LONGEST_SPAN - math.ceil(rest) - seconds) // per, 0)
        for out, more in (up, math.ceil(rest) + seconds - 1), (down, math.floor(rest)):
            exact = (back * np.uint64(per) + np.uint64(min(more, _LONGEST_SPAN))) // seconds
            out[rows] = np.where(too_long, np.uint64(_LONGEST_SPAN), exact)
    return up, down


def _set_halflife(windows: Windows, halflife: Duration | Span, ruler: _Ruler) -> None:
    if isinstance(halflife, Duration) and (halflife.months or halflife.offset is not None):
        raise ValueError(
            "halflife must have one length everywhere, which months, years and business days "
            "lack; give it in days, such as '91d'"
        )
    windows.clock = ruler.ticks
    windows.halflife = float(_in_ticks(halflife, "halflife", ruler))
    windows.halflife_in_ticks = True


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
