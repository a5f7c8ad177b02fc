"""Counting back by months and days on the wall clock of a time zone, as Polars' windows do.

``rulers.py`` uses this for windows such as "6mo". All times here are int64 seconds since 1970. An
*instant* counts them in UTC, and a *wall time* is an instant plus its zone's *offset* from UTC. To
count back, an instant is turned into a wall time, moved on the calendar, and turned back.

Zones and calendars are slow to ask, so they are asked once for each distinct day.
"""

import datetime as dt
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.time_units import DAY
from .._core.typing import AnyArray, Ints
from .frames import Series
from .lengths import Duration

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
# Instants just inside the years 1 to 9999, which are all that Python's datetime can hold.
_FIRST, _LAST = -719_160 * DAY, 2_932_894 * DAY
# A table of all days in a range replaces a sort if it has at most this many days for each time.
_TABLE_DAYS_PER_TIME = 4
_MOST_DAYS = 10**12  # longer than any data, and far from overflow


def zone_of(times: Any) -> dt.tzinfo:
    """The time zone of a column of zone-aware times, from any library.

    Text with offsets, and objects of several zones, follow UTC.
    """
    native = times.native if isinstance(times, Series) else times
    # Unwrap pandas' categories, pandas' Arrow types and Arrow's dictionaries, in that order.
    dtype = getattr(native, "dtype", None) or getattr(native, "type", None)
    dtype = getattr(getattr(dtype, "categories", None), "dtype", dtype)
    dtype = getattr(dtype, "pyarrow_dtype", dtype)
    dtype = getattr(dtype, "value_type", dtype)
    zone = getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)
    if zone is None:
        zones = {item.tzinfo for item in native if getattr(item, "tzinfo", None)}
        zone = zones.pop() if len(zones) == 1 else dt.UTC
    if isinstance(zone, str) and re.fullmatch(r"[+-]\d\d:?\d\d", zone):
        zone = dt.time.fromisoformat(f"00:00{zone}").tzinfo
    elif isinstance(zone, str):
        from zoneinfo import ZoneInfo

        zone = dt.UTC if zone == "UTC" else ZoneInfo(zone)
    assert isinstance(zone, dt.tzinfo)
    return zone


def seconds_back(times: Ints, duration: Duration, zone: dt.tzinfo) -> Ints:
    """For each instant, the seconds that the months, days or offset of a duration reach back.

    The duration's own ``seconds`` are not included.
    """
    if zone.utcoffset(None) is not None:  # the zone has one fixed offset
        wall = times + _offset_at(0, zone)
        return wall - _wall_clock_back(wall, duration)
    own = _offsets(times, zone)
    wall = _wall_clock_back(times + own, duration)
    before, after = _offsets(wall - DAY, zone), _offsets(wall + DAY, zone)
    if len(near := np.flatnonzero(before != after)):
        before[near] = _offset_near_a_change(wall[near], before[near], after[near], own[near], zone)
    return times - (wall - before)


def months_of(times: Ints, zone: dt.tzinfo) -> Ints:
    """The month on the wall clock, counted from January 1970, of these seconds since 1970."""
    is_fixed = zone.utcoffset(None) is not None
    wall = times + (_offset_at(0, zone) if is_fixed else _offsets(times, zone))
    return _each_once(lambda days: days.astype("M8[D]").astype("M8[M]").view(np.int64), wall // DAY)


def _offset_near_a_change(
    wall: Ints, before: Ints, after: Ints, own: Ints, zone: dt.tzinfo
) -> Ints:
    """The offset of wall times that lie within a day of a change from ``before`` to ``after``.

    A change of the clocks repeats some wall times, or skips them. Such a time takes ``own``, which
    is the offset at the instant from which the duration is counted back.
    """
    first, second = _offsets(wall - before, zone), _offsets(wall - after, zone)
    is_clear = (first == before) != (second == after)
    return np.where(np.where(is_clear, second == after, second == own), after, before)


def _wall_clock_back(wall: Ints, duration: Duration) -> Ints:
    """Move wall times back by the months and days of a duration, or by its pandas offset."""
    if duration.offset is not None:
        return _by_pandas(wall, duration.offset)
    days = min(duration.days, _MOST_DAYS)
    if not duration.months:
        return wall - DAY * days
    months = min(duration.months, _MOST_DAYS // 31)
    in_months: Ints = _each_once(lambda day: _days_in(months, day), wall // DAY)
    return wall - DAY * (days + in_months)


def _days_in(months: int, until: Ints) -> Ints:
    """Return how many days the last ``months`` months hold, before each of the days ``until``.

    A day that the earlier month lacks becomes its last: a month before 31 March is the end of
    February.
    """
    month = until.astype("M8[D]").astype("M8[M]")
    own_start, earlier_start, next_start = (
        (month - np.timedelta64(back, "M")).astype("M8[D]").astype(np.int64)
        for back in (0, months, months - 1)
    )
    start: Ints = np.minimum(earlier_start + (until - own_start), next_start - 1)
    return until - start


def _by_pandas(wall: Ints, offset: Any) -> Ints:
    """Subtract from wall times a pandas offset with rules of its own, such as business days."""
    import warnings

    import pandas

    distinct, places = np.unique(wall, return_inverse=True)
    with warnings.catch_warnings(action="ignore", category=pandas.errors.PerformanceWarning):
        earlier = pandas.DatetimeIndex(distinct.astype("M8[s]")) - offset
    seconds: Ints = earlier.to_numpy("M8[s]").astype(np.int64)
    if (seconds > distinct).any():
        raise ValueError(f"window must be a positive span of time, but {offset!r} leads forward")
    return seconds[places]


def _each_once(function: Callable[[Ints], AnyArray], days: Ints) -> AnyArray:
    """Apply a function of days to each distinct day once, and repeat its results for all days.

    The function's results run along their last axis. A table finds the distinct days where they lie
    close together, and a sort otherwise.
    """
    first = int(days.min())
    if int(days.max()) - first > _TABLE_DAYS_PER_TIME * len(days):
        distinct, places = np.unique(days, return_inverse=True)
    else:
        occurs = np.bincount(days := days - first) > 0
        distinct, places = first + np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[days]
    return function(distinct).take(places, axis=-1)


def _offsets(times: Ints, zone: dt.tzinfo) -> Ints:
    """The seconds by which the wall clock is ahead of UTC at each of these instants."""

    def of_days(days: Ints) -> AnyArray:
        return np.array([_change_on(day, zone) for day in days.tolist()], np.int32).T

    days, seconds = np.divmod(times, DAY)
    change, before, after = _each_once(of_days, days)
    return np.asarray(np.where(seconds < change, before, after), np.int64)


def _change_on(day: int, zone: dt.tzinfo) -> tuple[int, int, int]:
    """Find by bisection the second of a UTC day at which the zone's offset changes.

    Returns that second, and the offsets before it and from it on. On most days those are equal.
    """
    start, low, high = day * DAY, 0, DAY
    before, after = _offset_at(start, zone), _offset_at(start + DAY, zone)
    while before != after and high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if _offset_at(start + middle, zone) == before else (low, middle)
    return high, before, after


def _offset_at(time: int, zone: dt.tzinfo) -> int:
    """The zone's offset at one instant, which is clipped to the years that ``datetime`` has."""
    instant = _EPOCH + dt.timedelta(0, min(max(time, _FIRST), _LAST))
    offset = instant.astimezone(zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0
