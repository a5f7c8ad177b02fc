"""Reading the arguments of ``fit_rolling`` that define its windows.

``read_windows`` checks them, sorts the rows by key and time, and returns a ``Windows`` record, from
which ``_layouts/windows.py`` finds the rows of each window. Lengths of time are parsed in
``lengths.py`` and measured against the rows' times in ``rulers.py``.
"""

import math
import re
from fractions import Fraction
from typing import Any

import numpy as np

from .._core.checks import is_number, quoted, read_count
from .._core.data import Data
from .._core.grouping import Groups, Windows
from .._core.time_units import DAY
from .._spec import Spec
from .frames import Series, read_frame, resolve
from .keys.groups import RowContext, group_rows, split_keys
from .keys.keys import Keys
from .keys.order import order_in_time
from .keys.sorting import sort_by_time
from .keys.timeline import Timeline
from .labels import Labels
from .lengths import Span, read_length_of_time
from .rulers import Ruler, ruler_for, set_halflife, set_span

_HALF_A_DAY = DAY // 2  # nobody measures in minutes where times typically lie this far apart
_BARE_M = re.compile(r"m(?![a-z])")  # the unit "m", and not the start of "mo", "min" or "ms"


def span(length: float) -> Span:
    """Return a ``window`` or ``halflife`` in the units of a ``time`` of numbers or Periods.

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
        raise TypeError(
            f"span takes a number, got {quoted(length)}; a length of time needs no span()"
        )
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
    """Return the windows, and the keys and times that the fit keeps, if there are any.

    The first five arguments are those of ``fit_rolling``, and ``frame`` is its ``data=``. Rows
    without a key or a time are in no group, and so get no window.
    """
    span, decay = read_length_of_time(window, "window"), read_length_of_time(halflife, "halflife")
    windows = Windows(
        Groups(np.array([0, data.n_rows], np.int64)),
        length=None if span or window is None else _read_length(window),
        lag=read_count(lag, "lag", least=0),
        halflife=None if decay or halflife is None else _read_halflife(halflife),
    )
    if (span or decay) and time is None:
        what = "window" if span else "halflife"
        raise ValueError(f"{what} is a span of time, so time= must give each row's time")

    frame = read_frame(frame)
    rows = RowContext(data.n_rows, labels.index, spec.drop, spec.threads)
    clock, absent, keys, times = None, None, None, None
    time = resolve(time, frame, "time")
    if time is not None and (clock := order_in_time(time, rows)):
        name = time.name if isinstance(time, Series) else None
        absent, times, rows = clock.missing, clock.kept(name or "time"), rows.after(time, "time")
    if groups is not None:
        given = split_keys(groups, frame)
        windows.groups, columns = group_rows(given, rows, absent)
        keys, rows = Keys(columns), rows.after(given[0], "groups")
    elif absent is not None:
        order = np.arange(data.n_rows, dtype=np.int32)[~absent]
        windows.groups = Groups(np.array([0, len(order)], np.int64), order)
    if clock is None:
        order_in_time(None, rows, groups=windows.groups)
    else:
        windows.groups = sort_by_time(windows.groups, clock.ticks, spec.threads)
        windows.clock = clock.ticks
        if span:
            ruler = ruler_for(span, "window", clock, time)
            _refuse_minutes_for_months(window, "window", ruler, windows.groups)
            set_span(windows, span, ruler)
        if decay:
            ruler = ruler_for(decay, "halflife", clock, time)
            _refuse_minutes_for_months(halflife, "halflife", ruler, windows.groups)
            set_halflife(windows, decay, ruler)
    if keys is None and times is None:
        return windows, None
    owners = windows.groups.in_rows(windows.groups.group_of_positions(), data.n_rows, otherwise=-1)
    return windows, Timeline(owners, keys, times)


def _refuse_minutes_for_months(given: Any, what: str, ruler: Ruler, groups: Groups) -> None:
    """Raise if text such as "6m", which is minutes, meets times that lie days or months apart."""
    if not (isinstance(given, str) and _BARE_M.search(given)):
        return
    series, steps = groups.group_of_positions(), np.diff(groups.in_positions(ruler.ticks))
    steps = steps[(steps > 0) & (series[1:] == series[:-1])]
    if len(steps) and np.median(steps) * ruler.tick >= _HALF_A_DAY:
        months, minutes = (quoted(_BARE_M.sub(unit, given)) for unit in ("mo", "min"))
        raise ValueError(
            f"in {what}={quoted(given)}, 'm' means minutes, but the times lie days apart; "
            f"write {months} for months, or {minutes} if minutes are meant"
        )


def _read_length(window: Any) -> int:
    try:
        return read_count(window, "window")
    except TypeError:
        raise TypeError(
            "window must be a whole number of rows, a span of time such as '90d' or a "
            f"timedelta, span(length), or None for an expanding window; got {quoted(window)}"
        ) from None


def _read_halflife(halflife: Any) -> float:
    if not is_number(halflife):
        raise TypeError(
            f"halflife must be a number of rows or a span of time, got {quoted(halflife)}"
        )
    if not 0 < halflife < math.inf:
        raise ValueError(f"halflife must be positive and finite, got {halflife}")
    return float(halflife)
