"""``fit_groups``: one fit for each key."""

from typing import Any

from .._core.terms import terms_of
from .._inputs.data import read_data
from .._inputs.keys import read_groups
from .._inputs.missing import refuse_missing
from .._inputs.options import read_options
from .._result.fit import Fit
from .._result.warning import warn_about
from .._solve import normal


def fit_groups(
    X: Any,
    y: Any,
    groups: Any,
    *,
    data: Any = None,
    intercept: bool = True,
    weights: Any = None,
    ridge: Any = 0.0,
    scale: str | None = None,
    degree: int = 1,
    missing: str = "raise",
    min_rows: int = 1,
    cov_type: str = "classical",
    full_cov: bool = False,
    threads: int | None = None,
    progress: bool = False,
) -> Fit:
    """Fit one regression for each key. Rows may come in any order.

    Parameters
    ----------
    X : array-like of shape (m, n), frame or column names
    y : array-like of shape (m, *targets), frame or column names
    groups : array-like of shape (m,), a tuple of them, or column names
        Keys of any sortable type. A missing key follows ``missing``.
    data, intercept, weights, ridge, scale, degree, missing, min_rows, cov_type, full_cov
        As for ``fit``.
    threads, progress
        As for ``fit``.

    Returns
    -------
    Fit
        With ``coef`` of shape (groups, *targets, n). ``keys`` holds the keys that occur,
        sorted, and ``get(key)`` gives the fit of one.
    """
    options = read_options(
        intercept=intercept,
        ridge=ridge,
        scale=scale,
        degree=degree,
        missing=missing,
        min_rows=min_rows,
        cov_type=cov_type,
        full_cov=full_cov,
        threads=threads,
        progress=progress,
    )
    rows, labels = read_data(X, y, weights, data, options, stack=False)
    layout, keys = read_groups(groups, data, rows, labels, options)
    estimates = normal.fit(rows, options, layout)
    if not options.drop:
        refuse_missing(rows, labels, estimates)
    result = Fit(
        estimates,
        (len(keys), *rows.target_shape),
        len(rows.target_shape),
        options,
        terms_of(rows.n_features, options.degree),
        labels,
        layout="groups",
        keys=keys,
    )
    warn_about(result)
    return result
