"""The one rule for the order of time, which windows, HAC errors and Fama-MacBeth all follow.

Times that the caller names decide the order, and are refused if they do not have a clear one.
Without them, rows follow each other as they come, unless dates contradict this: those of their
pandas index or, for errors with lags, those among the features. A *series* is the rows of one
group, or all rows where there are no groups.
"""

import datetime as dt
from contextlib import suppress
from typing import Any

import numpy as np

from ..._core.checks import quoted
from ..._core.data import Data
from ..._core.grouping import Groups
from ..._core.typing import AnyArray
from ..frames import recognise
from ..labels import Labels
from ..missing import describe_row
from .clock import Clock, read_clock
from .groups import RowContext

_LAGS_ADVICE = (
    "lags would not count steps in time; pass the dates as time=. If the rows are of several "
    "series, also use fit_groups, or cov_type='hac' and optionally clusters="
)
_KEEP_ORDER = "To keep the order of the rows, pass time=np.arange(len(y))"


def order_in_time(
    time: Any,
    rows: RowContext,
    *,
    what: str = "time",
    groups: Groups | None = None,
    for_lags: bool = False,
) -> Clock | None:
    """Return the clock that orders the rows, or None if they are in order as they come.

    ``time`` is a column or None, and ``what`` names it in messages. Without it, the dates of the
    pandas index must ascend within each of ``groups``. Errors that correlate a row with its
    neighbours pass ``for_lags``. They are the same for a series that runs backwards throughout,
    which is then accepted, but they need one row for each date.
    """
    if time is not None:
        clock = read_clock(time, what, rows)
        if clock.missing is not None:
            rows.after(time, what).refuse_missing(clock.missing, what)
        return clock
    index = rows.pandas_index
    if index is None or (
        index.dtype.kind in "mM"
        and index.is_monotonic_increasing
        and (not for_lags or index.is_unique)
    ):
        return None
    if clocks := _clocks_of_index(index):
        _check_index(index, clocks, groups or Groups(np.array([0, len(index)])), for_lags=for_lags)
    return None


def check_dated_features(data: Data, labels: Labels, groups: Groups | None) -> None:
    """Raise if X has dates, and none of those features runs one way through each series.

    This is for errors with lags that were given no times. A trend in shuffled rows would get the
    errors of independent noise. A dated index has settled the order already, and then the dates in
    X may be those of anything else.
    """
    dated = [at for at, kind in enumerate(labels.times) if kind == "M"]
    if not dated or (labels.index is not None and _clocks_of_index(labels.index)):
        return
    groups = groups or Groups(np.array([0, data.n_rows]))
    series = groups.group_of_positions()
    for at in dated:
        dates = groups.in_positions(data.X.read(columns=slice(at, at + 1))[..., 0].T)
        steps = np.diff(dates, axis=0)[series[1:] == series[:-1]]  # (pairs of rows, problems)
        if not ((steps < 0).any(axis=0) & (steps > 0).any(axis=0)).any():
            return
    name = labels.features[dated[0]] if labels.features else dated[0]
    raise ValueError(
        f"the dates of feature {quoted(name)} are out of order, so {_LAGS_ADVICE}. {_KEEP_ORDER}"
    )


def _clocks_of_index(index: Any) -> list[Clock]:
    """Return a clock for each level of a pandas index that holds dates or durations."""
    return [
        dated
        for at, labels in enumerate(getattr(index, "levels", [index]))
        if _begins_with_date(labels) and (dated := clock_of_dates(index.get_level_values(at)))
    ]


def clock_of_dates(labels: Any) -> Clock | None:
    """The clock of a pandas index that holds dates or durations, and None for any other."""
    if _begins_with_date(labels):
        with suppress(TypeError, ValueError):  # labels of mixed kinds are no dates
            return read_clock(recognise(labels, "the index"), "the index", RowContext())
    return None


def _begins_with_date(labels: Any) -> bool:
    """Whether a pandas index begins with a date, a period, a duration or ISO 8601 text."""
    if labels.dtype.kind in "iufbcmM":
        return labels.dtype.kind in "mM"
    first = next(iter(labels[:1].dropna().tolist() or labels.dropna()[:1]), None)
    first = getattr(first, "left", first)  # of an interval
    if isinstance(first, str):
        return first[:4].isdigit() and first[4:5] == "-"
    return hasattr(first, "year") or isinstance(first, dt.timedelta | np.datetime64)


def _check_index(index: Any, clocks: list[Clock], groups: Groups, *, for_lags: bool) -> None:
    """Raise if the rows of a series contradict ``clocks``, the dated levels of the index."""
    rows = groups.in_positions(np.arange(len(index)))
    series = groups.group_of_positions()
    for clock in clocks:
        if clock.missing is not None:
            dated = ~clock.missing[rows]
            rows, series = rows[dated], series[dated]
    # One flag for each pair of neighbouring rows. A later level only orders the ties of the first.
    tied = series[1:] == series[:-1]
    backward, forward = np.zeros((2, len(tied)), np.bool_)
    for clock in clocks:
        ticks = clock.ticks[rows]
        backward |= tied & (ticks[1:] < ticks[:-1])
        forward |= tied & (ticks[1:] > ticks[:-1])
        tied &= ticks[1:] == ticks[:-1]

    def refuse(pairs: AnyArray, fault: str, advice: str) -> None:
        if pairs.any():
            place = describe_row(int(rows[pairs.argmax() + 1]), index)
            raise ValueError(f"the pandas index {fault} at {place}, so {advice}. {_KEEP_ORDER}")

    if not for_lags:
        advice = (
            "windows would hold later rows; pass its dates as time=, and groups= if the rows are "
            "of several series"
        )
        refuse(backward, "goes back in time", advice)
        return
    refuse(backward & forward.any(), "goes back in time", _LAGS_ADVICE)
    refuse(tied, "repeats a date", _LAGS_ADVICE)
