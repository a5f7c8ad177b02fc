"""``fit_rolling``: one fit for each row."""

from dataclasses import replace
from typing import Any

from .._core.options import Options
from .._core.terms import terms_of
from .._inputs.data import read_data
from .._inputs.missing import refuse_missing
from .._inputs.options import read_options
from .._inputs.times import read_windows
from .._result.fit import Fit
from .._result.warning import warn_about
from .._solve import normal, rolling


def fit_rolling(
    X: Any,
    y: Any,
    window: Any,
    *,
    time: Any = None,
    groups: Any = None,
    lag: int = 0,
    halflife: Any = None,
    data: Any = None,
    intercept: bool = True,
    weights: Any = None,
    ridge: Any = 0.0,
    scale: str | None = None,
    degree: int = 1,
    missing: str = "raise",
    min_rows: int | None = None,
    cov_type: str = "classical",
    full_cov: bool = False,
    threads: int | None = None,
    progress: bool = False,
) -> Fit:
    """Fit one regression for each row, on the window that ends there.

    The time for each row does not depend on the window's length, except with robust errors or
    a list of penalties, which need every window's own residuals.

    Parameters
    ----------
    X : array-like of shape (m, n), frame or column names
    y : array-like of shape (m, *targets), frame or column names
    window : int, timedelta or None
        A number of rows, in which dropped rows keep their place; the span (t - window, t] of
        ``time``, in which rows of equal time share one window; or None, for all rows so far.
    time : array-like of shape (m,) or column name, optional
        Orders the rows, which need not come sorted.
    groups : array-like of shape (m,), a tuple of them, or column names, optional
        Windows never cross keys. Keys may be interleaved.
    lag : int
        Give each row the fit of this many steps earlier in its group, so that 1 predicts
        without looking ahead. With a span, a step is a distinct time.
    halflife : float or timedelta, optional
        A row's weight halves every so many rows, or every such span of ``time``.
    min_rows : int, optional
        By default ``window`` if that counts rows, else 1.
    data, intercept, weights, ridge, scale, degree, missing, cov_type, full_cov, threads, progress
        As for ``fit``.

    Returns
    -------
    Fit
        With ``coef`` of shape (m, *targets, n), in the order of the input's rows. With
        ``groups``, ``keys`` holds the keys that occur, and ``get(key)`` gives the rows of one.
    """
    options = read_options(
        intercept=intercept,
        ridge=ridge,
        scale=scale,
        degree=degree,
        missing=missing,
        min_rows=1 if min_rows is None else min_rows,
        cov_type=cov_type,
        full_cov=full_cov,
        threads=threads,
        progress=progress,
    )
    rows, labels = read_data(X, y, weights, data, options, stack=False)
    windows, timeline = read_windows(
        window, time, groups, lag, halflife, data, rows, labels, options
    )
    if min_rows is None and windows.length:
        options.min_rows = windows.length
    if windows.lag and not options.drop:
        # A group's last rows are in no lagged window; one fit of all rows is the quickest search.
        refuse_missing(rows, labels, normal.fit(rows, Options(threads=options.threads)))
    estimates = rolling.fit(rows, options, windows)
    if not options.drop:
        refuse_missing(rows, labels, estimates)
    result = Fit(
        estimates,
        (rows.n_rows, *rows.target_shape),
        len(rows.target_shape),
        options,
        terms_of(rows.n_features, options.degree),
        replace(labels, timeline=timeline),
        layout="rolling",
    )
    left_out = rows.n_rows - int(windows.groups.offsets[-1])
    advice = f"No min_rows gives a window to a row without a key or time; there are {left_out:,}."
    exempt = rolling.warm_up(estimates, windows, rows.n_rows)
    warn_about(result, exempt=exempt, advice=advice if left_out else "")
    return result
