"""``fit_rolling``: one regression for each row, on the window of rows that ends there.

The function reads the options, the data and the windows, lays the windows out as problems
(``_layouts/windows.py``), and hands them to ``run``. Its warning leaves out the first windows of
each group, which are expected to have too few rows.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from .._core.status import Status
from .._core.terms import count_terms
from .._data.dependence import read_dependence
from .._data.folds import read_folds
from .._data.model import read_model
from .._data.windows import read_windows
from .._layouts.rows import RowLayout
from .._layouts.windows import WindowLayout
from .._result.fit import Fit
from .._result.selection import select_problems
from .._result.warning import warn_about
from .._spec import Spec, read_spec
from .run import run

_REQUIRED: Any = ...  # the default of window, for which None means an expanding window


def fit_rolling(
    X: Any,
    y: Any = None,
    window: Any = _REQUIRED,
    *,
    time: Any = None,
    groups: Any = None,
    lag: int = 0,
    halflife: Any = None,
    data: Any = None,
    intercept: bool = True,
    weights: Any = None,
    loss: str = "squared",
    tuning: float | None = None,
    ridge: Any = 0.0,
    lasso: Any = 0.0,
    bounds: Any = None,
    total: float | None = None,
    cv: Any = None,
    path: bool = False,
    scale: str | None = None,
    degree: int = 1,
    time_unit: Any = None,
    missing: str = "raise",
    min_rows: int | None = None,
    cov_type: str = "classical",
    clusters: Any = None,
    lags: int | None = None,
    small_sample: str = "min",
    full_cov: bool = False,
    singular: str = "smallest",
    solver: str = "auto",
    threads: int | None = None,
    progress: bool = False,
) -> Fit:
    """Fit one regression for each row, on the window that ends there.

    The time for each row does not depend on the window's length, except with robust errors or
    several penalties, which need every window's own rows.

    Parameters
    ----------
    X : array-like of shape (m, n), frame, column names or formula
        As for ``fit``, without a stack.
    y : array-like of shape (m, *targets), frame or column names
        As for ``fit``.
    window : int, str, timedelta, pandas offset, span(length) or None
        A number of rows, in which dropped rows keep their place; the span (t - window, t] of
        ``time``, where text such as "90d" or "6mo" follows the calendar; or None, for all rows
        so far. In the last two, rows of one time share a window. Monthly rows count whole months.
    time : array-like of shape (m,) or column name, optional
        Orders the rows, which need not come sorted. It is also the time of "hac" and "ar1".
    groups : array-like of shape (m,), a tuple of them, or column names, optional
        Windows never cross keys. Keys may be interleaved.
    lag : int
        Give each row the fit of this many steps earlier in its group, so that 1 predicts
        without looking ahead. Given ``time``, a step is a distinct time. With a span, a row
        gets no fit if the lagged window ended more than one window length earlier.
    halflife : float, str, timedelta or span(length), optional
        A row's weight halves every so many rows, or every such span of ``time``. Standard
        errors take an old row as less relevant, not as noisier.
    data : frame, optional
        As for ``fit``.
    intercept : bool
        As for ``fit``.
    weights : array-like or column name, optional
        As for ``fit``.
    loss : {"squared", "huber", "bisquare"}
        As for ``fit``. A robust loss fits each window from its own rows, and takes no half-life.
    tuning : float, optional
        As for ``fit``.
    ridge : float, list of float, or each(values)
        As for ``fit``.
    lasso : float, list of float, "auto", or each(values)
        As for ``fit``.
    bounds : (lower, upper), optional
        As for ``fit``.
    total : float, optional
        As for ``fit``.
    cv : int, array-like, column name or False, optional
        As for ``fit``. Each window has its own folds; under a half-life, only contiguous ones.
    path : bool
        As for ``fit``.
    scale : {None, "standard", "range", "max"}
        As for ``fit``.
    degree : int
        As for ``fit``.
    time_unit : str or timedelta, optional
        As for ``fit``.
    missing : {"raise", "drop"}
        As for ``fit``.
    min_rows : int, optional
        By default ``window`` if that counts rows; else one more than the parameters, or 1 with
        a penalty.
    cov_type : {"classical", "hc0", "hc1", "hc2", "hc3", "cluster", "hac", "ar1"}
        As for ``fit``. A half-life rules out "cluster", "hac" and "ar1".
    clusters : array-like, a tuple of two, or column names, optional
        As for ``fit``.
    lags : int, optional
        As for ``fit``.
    small_sample : {"min", "each", "none"}
        As for ``fit``.
    full_cov : bool
        As for ``fit``.
    singular : {"smallest", "nan"}
        As for ``fit``.
    solver : {"auto", "normal", "lapack", "descent"}
        As for ``fit``. A half-life needs "auto" or "normal".
    threads : int, optional
        As for ``fit``.
    progress : bool
        As for ``fit``.

    Returns
    -------
    Fit
        With ``coef`` of shape (m, *targets, n), in the order of the input's rows. With
        ``groups``, ``keys`` holds the keys that occur, and ``get(key)`` gives the rows of one.

    Raises
    ------
    ValueError, TypeError, MemoryError
        As for ``fit``, and for a window, half-life or lag that does not suit ``time``.

    Warns
    -----
    FitWarning
        Once, if any window's status is not ``OK``, unless it is only still filling.

    See Also
    --------
    fit_groups : One fit for each key.
    Fit.last : The last window of each group, which predicts new rows.
    Fit.predict : With ``lag=1``, predictions out of sample.

    Examples
    --------
    >>> fit_rolling([1, 2, 3, 4], [1, 2, 4, 8], 2).coef[:, 0]
    array([nan,  1.,  2.,  4.])
    """
    spec = read_spec(locals() | {"min_rows": 1 if min_rows is None else min_rows})
    keyed = any(key is not None for key in (groups, time, clusters))
    spec, rows, labels, _ = read_model(
        X, y, weights, data, spec, groups=groups, stack=False, keyed=keyed
    )
    if window is _REQUIRED:
        raise TypeError("fit_rolling needs window: a number of rows, a span of time, or None")
    windows, timeline = read_windows(window, time, groups, lag, halflife, data, rows, labels, spec)
    if min_rows is None:
        # With no more rows than parameters, only a penalty keeps a fit from chasing the noise.
        n_params = count_terms(rows.n_features, spec.degree) + spec.intercept
        min_rows = windows.length or (1 if min(spec.ridges) or spec.lasso else n_params + 1)
    spec = replace(spec, min_rows=int(min_rows), halflife=bool(windows.halflife))
    if windows.lag and not spec.drop:
        # Missing values must be refused in a group's last rows too, which no lagged window reads.
        # One fit of all rows is the quickest way to find them.
        run(Spec(threads=spec.threads), RowLayout(rows), labels)
    # The windows are fitted with classical errors first, which _cov/ar1.py then corrects.
    fitted = spec.changed(cov_type="classical") if spec.cov_type == "ar1" else spec
    layout = WindowLayout(rows, windows, fitted)
    layout.folds = read_folds(cv, data, rows, labels, spec, windows.length)
    periods = time if spec.follows_time else None
    dependence = read_dependence(clusters, periods, data, rows, labels, spec, windows.groups)
    result = run(spec, layout, labels, timeline=timeline, dependence=dependence)
    if (sources := layout.rows_to_copy()) is not None:
        copied = select_problems(result, sources)
        result = Fit(copied._estimates, result._axes, result._spec, result._terms, result._labels)
    warm_up = layout.warm_up(result._estimates.of_candidate(-1 % spec.n_kept, spec))
    if spec.path and warm_up is not None:
        warm_up = np.tile(warm_up, spec.n_kept)  # the same in every candidate
    left_out = rows.n_rows - int(windows.groups.offsets[-1])
    warn_about(result, exempt=warm_up, advice=_advice(result, left_out))
    return result


def _advice(result: Fit, left_out: int) -> str:
    """What the warning should add about causes that only windows have."""
    lines, estimates = [], result._estimates
    if left_out:
        lines.append(
            f"No min_rows gives a window to a row without a key or time; there are {left_out:,}."
        )
    if estimates.effective_rows is not None and estimates.status.any():
        n_params = estimates.params.shape[1]
        singular = np.flatnonzero(estimates.status == Status.RANK_DEFICIENT)
        too_light = estimates.effective_rows[singular] < n_params
        if (too_light & (estimates.n_obs[singular] > n_params)).any():
            lines.append(
                "The halflife is so short beside the steps between rows that older rows weigh "
                "nothing, which makes columns look constant. Lengthen it, and check its unit."
            )
    return "\n".join(lines)
