"""The arguments of a rolling fit: rows in order of key and time, and the windows over them."""

import datetime as dt
import math
from fractions import Fraction
from typing import Any

import numpy as np

from .._core.checks import is_number, read_count
from .._core.data import Data
from .._core.grouping import Groups, Windows
from .._spec import Spec
from .frames import Series, read_frame, resolve
from .keys.clock import Clock, read_clock, read_time_column, refuse_backward_index, tick_of
from .keys.columns import KeyColumn
from .keys.groups import RowContext, group_rows, split_keys
from .keys.keys import Keys
from .keys.objects import contents
from .keys.sorting import sort_by_time
from .keys.timeline import Timeline
from .labels import Labels

_LONGEST_SPAN = 2**64 - 1  # in ticks: longer than from any time to any other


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
    span, decay = _seconds(window, "window"), _seconds(halflife, "halflife")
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
        clock, absent = read.ticks, read.missing
        tick = _tick_for(needs_clock, column, read) if needs_clock else Fraction(1)
        windows.clock = clock
        if absent is not None:
            rows.refuse_missing(absent, "time")
        name = time.name if isinstance(time, Series) else None
        times = read.kept(name or "time")
        if span:
            # Times are whole ticks, so t - s < span exactly when t - s < ceil(span).
            windows.span = min(math.ceil(span / tick), _LONGEST_SPAN)
            windows.longest_gap = min(math.floor(span / tick), _LONGEST_SPAN)
        if decay:
            windows.halflife = float(decay / tick)
            windows.halflife_in_ticks = True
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


def _tick_for(what: str, column: KeyColumn, clock: Clock) -> Fraction:
    """The seconds in each of the clock's ticks, for an argument that is a span of time."""
    if clock.times is not None and clock.times.dtype.kind in "mM":
        return tick_of(clock.times.dtype, "time")
    if not len(column) or (clock.missing is not None and clock.missing.all()):
        return Fraction(1)
    held = contents(column.arrays[0] if column.levels is None else column.levels)
    if clock.times is None and column.origin is None and held == "numbers":
        held = "numbers, or categories in an order of their own"
    raise TypeError(
        f"{what} is a span of time, so time must hold dates, instants or spans, "
        f"but it holds {held}; convert it, or give {what} in rows"
    )


def _read_length(window: Any) -> int:
    try:
        return read_count(window, "window")
    except TypeError:
        raise TypeError(
            "window must be a whole number of rows, a span of time such as timedelta(days=30), "
            f"or None for an expanding window; got {window!r}"
        ) from None


def _read_halflife(halflife: Any) -> float:
    if not is_number(halflife):
        raise TypeError(f"halflife must be a number of rows or a timedelta, got {halflife!r}")
    if not 0 < halflife < math.inf:
        raise ValueError(f"halflife must be positive and finite, got {halflife}")
    return float(halflife)


def _seconds(span: Any, what: str) -> Fraction | None:
    """The exact length of a span of time; None if it is something else."""
    if isinstance(span, dt.timedelta):
        nanoseconds = 1000 * span.microseconds + getattr(span, "nanoseconds", 0)  # pandas has them
        seconds = 86400 * span.days + span.seconds + Fraction(nanoseconds, 10**9)
    elif isinstance(span, np.timedelta64):
        seconds = int(span.astype(np.int64)) * tick_of(span.dtype, what)
    else:
        return None
    if seconds <= 0:
        raise ValueError(f"{what} must be a positive span of time, got {span!r}")
    return seconds
