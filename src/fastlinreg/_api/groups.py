"""``fit_groups``: one fit for each key."""

from typing import Any

from .._data.dependence import read_dependence
from .._data.folds import read_folds
from .._data.keys.keys import read_groups
from .._data.model import read_model
from .._layouts.rows import RowLayout
from .._result.fit import Fit
from .._result.warning import warn_about
from .._spec import read_spec
from .run import run


def fit_groups(
    X: Any,
    y: Any = None,
    groups: Any = None,
    *,
    data: Any = None,
    absorb: Any = None,
    intercept: bool = True,
    weights: Any = None,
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
    min_rows: int = 1,
    cov_type: str = "classical",
    clusters: Any = None,
    time: Any = None,
    lags: int | None = None,
    small_sample: str = "min",
    full_cov: bool = False,
    singular: str = "smallest",
    solver: str = "auto",
    threads: int | None = None,
    progress: bool = False,
) -> Fit:
    """Fit one regression for each key. Rows may come in any order.

    Parameters
    ----------
    X : array-like of shape (m, n), frame, column names or formula
    y : array-like of shape (m, *targets), frame or column names
    groups : array-like of shape (m,), a tuple of them, or column names
        Keys of any sortable type. A missing key follows ``missing``.
    absorb : array-like of shape (m,), a tuple of them, or column names, optional
        As for ``fit``. Each group has its own effects.
    data, intercept, weights, ridge, scale, degree, missing, min_rows, cov_type, full_cov
        As for ``fit``.
    lasso, bounds, total, cv, path, time_unit
        As for ``fit``. Each group has its own folds.
    clusters, time, lags, small_sample, singular, solver, threads, progress
        As for ``fit``.

    Returns
    -------
    Fit
        With ``coef`` of shape (groups, *targets, n). ``keys`` holds the keys that occur,
        sorted, and ``get(key)`` gives the fit of one.

    Raises
    ------
    ValueError, TypeError, MemoryError
        As for ``fit``, and for keys that cannot be compared.

    Warns
    -----
    FitWarning
        Once, if any problem's status is not ``OK``.

    See Also
    --------
    fit : Problems of equal size, as a stack.
    Fit.to_frame : A row for each key.

    Examples
    --------
    >>> fit = fit_groups([1, 1, 2, 2], [3, 1, 5, 0], ["a", "b", "a", "b"])
    >>> fit.get("a").params
    array([1., 2.])
    """
    spec = read_spec(locals())
    spec, rows, labels, absorbed = read_model(
        X, y, weights, data, spec, absorb, stack=False, keyed=True
    )
    grouping, keys = read_groups(groups, data, rows, labels, spec)
    dependence = read_dependence(clusters, time, data, rows, labels, spec, groups=grouping)
    layout = RowLayout(rows, grouping)
    layout.folds = read_folds(cv, data, rows, labels, spec)
    result = run(spec, layout, labels, keys, dependence=dependence, absorbed=absorbed)
    warn_about(result)
    return result
