"""The arguments of a rolling fit: rows in order of key and time, and the windows over them."""

import datetime as dt
import math
import re
from fractions import Fraction
from typing import Any

import numpy as np

from .._core.data import Data
from .._core.layouts import Groups, Windows
from .._core.options import Options
from .._core.typing import AnyArray, Flags, Ints
from .frames import Series, read_frame, resolve
from .groups import Key, Rows, group_rows, split_keys
from .key_columns import KeyColumn
from .keys import Keys
from .labels import Labels
from .objects import contents
from .options import is_number, read_count
from .sorting import sort_by_time
from .timeline import Timeline

_SECONDS = {
    **{"W": Fraction(604800), "D": Fraction(86400), "h": Fraction(3600), "m": Fraction(60)},
    **{f"{prefix}s": Fraction(1, 1000**at) for at, prefix in enumerate(["", *"munpfa"])},
}
_LONGEST_SPAN = 2**64 - 1  # in ticks: longer than from any time to any other
_ISO_TIME = re.compile(r"\d{4}(-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?Z?)?)?)?")


def read_windows(
    window: Any,
    time: Any,
    groups: Any,
    lag: Any,
    halflife: Any,
    frame: Any,
    data: Data,
    labels: Labels,
    options: Options,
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
    rows = Rows(data.n_rows, labels.index, options.drop, options.threads)
    clock, absent, keys, times = None, None, None, None
    if time is not None:
        time = resolve(time, frame, "time")
        column, rows = rows.read(time, "time")
        clock, tick, absent = _read_clock(column, needs_clock, options.threads)
        windows.clock = clock
        if absent is not None:
            rows.refuse_missing(absent, "time")
        _check_text(column)
        name = time.name if isinstance(time, Series) else None
        times = _times_to_show(column, clock, name or "time")
        if span:
            # Times are whole ticks, so t - s < span exactly when t - s < ceil(span).
            windows.span = min(math.ceil(span / tick), _LONGEST_SPAN)
            windows.longest_gap = min(math.floor(span / tick), _LONGEST_SPAN)
        if decay:
            windows.halflife = float(decay / tick)
            windows.halflife_in_ticks = True
    if groups is not None:
        windows.groups, columns = group_rows(split_keys(groups, frame), rows, absent)
        keys = Keys(columns)
    elif absent is not None:
        order = np.arange(data.n_rows, dtype=np.int32)[~absent]
        windows.groups = Groups(np.array([0, len(order)], np.int64), order)
    if clock is not None:
        windows.groups = sort_by_time(windows.groups, clock, options.threads)
    if keys is None and times is None:
        return windows, None
    return windows, Timeline.of(windows.groups, data.n_rows, keys, times)


def _check_text(column: KeyColumn) -> None:
    """Text sorts by its letters, which would put "1/10" before "1/2" and let windows see ahead."""
    values = column.arrays[0] if column.levels is None else column.levels
    if not len(values) or contents(values) not in ("text", "bytes"):
        return
    if column.levels is None:
        nulls = column.nulls()
        values = np.unique(values if nulls is None else values[~nulls])
    for item in values:
        text = item.decode("latin-1") if isinstance(item, bytes) else str(item)
        if not _ISO_TIME.fullmatch(text):
            raise TypeError(
                f"time holds text such as {text!r}, whose alphabetical order need not be that of "
                "time; convert it to dates or numbers, or write it as '2024-01-31 09:30'"
            )


def _times_to_show(column: KeyColumn, clock: Ints, name: str) -> Key:
    """A copy of the times; of their order, where they are neither numbers nor instants."""
    if column.levels is None and column.arrays[0].dtype.kind in "iufM":
        return Key(name, np.concatenate(column.arrays), column.aware)
    if column.levels is not None and len(column.levels) and column.levels.dtype.kind in "iufM":
        return Key(name, column.levels[_joined(column)], column.aware)
    return Key(f"order of {name}", clock.copy())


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
        seconds = int(span.astype(np.int64)) * _tick(span.dtype, what)
    else:
        return None
    if seconds <= 0:
        raise ValueError(f"{what} must be a positive span of time, got {span!r}")
    return seconds


def _tick(dtype: np.dtype[Any], what: str) -> Fraction:
    unit, count = np.datetime_data(dtype)
    if unit not in _SECONDS:
        raise ValueError(f"{what} must be in a unit of fixed length, such as days; got {dtype}")
    return count * _SECONDS[unit]


def _read_clock(
    column: KeyColumn, needs_clock: str | None, threads: int | None
) -> tuple[Ints, Fraction, Flags | None]:
    """Return integers in the order of the times, the seconds in each, and the missing rows."""
    values, missing = _joined(column), column.nulls()
    if column.levels is not None:
        missing = values < 0
        if needs_clock and len(column.levels):
            values = column.levels[values]
    kind, tick = values.dtype.kind, Fraction(1)
    if kind in "fmM":
        missing = np.isnan(values) if missing is None else missing | np.isnan(values)
    if missing is not None and not missing.any():
        missing = None
    if needs_clock and len(values) and (missing is None or not missing.all()):
        if kind not in "mM":
            raise TypeError(
                f"{needs_clock} is a span of time, so time must hold dates, instants or spans, "
                f"but it holds {contents(values)}; convert it, or give {needs_clock} in rows"
            )
        if kind == "M" and np.datetime_data(values.dtype)[0] in ("Y", "M"):
            values = values.astype("M8[D]")
        tick = _tick(values.dtype, "time")

    if kind in "mM":
        values = values.astype(values.dtype.newbyteorder("="), copy=False).view(np.int64)
    elif kind == "f" and values.itemsize <= 8:
        # A float's bits ascend with it, once those of negative ones are turned round.
        values = np.add(values, 0.0, dtype=np.float64).view(np.int64)
        np.bitwise_xor(values, 2**63 - 1, out=values, where=values < 0)
    elif not np.can_cast(values.dtype, np.int64):
        values = column.encode(threads)[0]
    return np.require(values, np.int64, ["C", "A"]), tick, missing


def _joined(column: KeyColumn) -> AnyArray:
    arrays = column.arrays
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
