"""``fit_groups``: one fit for each key.

The steps are those of fit.py. In addition, the keys are read into a *grouping*, which lists the
rows of each distinct key, and the layout makes one problem of each group.
"""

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
    endogenous: Any = None,
    instruments: Any = None,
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
        m rows of n features, or a formula with ``data`` and without y.
    y : array-like of shape (m, *targets), frame or column names
        Axes after the rows are targets that share the design.
    groups : array-like of shape (m,), a tuple of them, or column names
        Keys of any sortable type. A missing key follows ``missing``.
    data : frame, optional
        The frame that column names refer to.
    absorb : array-like of shape (m,), a tuple of them, or column names, optional
        As for ``fit``. Each group has its own effects.
    endogenous : array-like, frame or column names, optional
        Features to fit by two-stage least squares, as for ``fit``.
    instruments : array-like, frame or column names, optional
        Their instruments, as for ``fit``. Each group has its own first stage.
    intercept : bool
        Fit a constant term.
    weights : array-like or column name, optional
        Precision weights of the rows, as for ``fit``.
    loss : {"squared", "huber", "bisquare"}
        Least squares, or a loss that resists outliers, as for ``fit``.
    tuning : float, optional
        The constant of a robust loss, as for ``fit``.
    ridge : float, list of float, or each(values)
        The penalty on squared coefficients, as for ``fit``.
    lasso : float, list of float, "auto", or each(values)
        The penalty on absolute coefficients, as for ``fit``.
    bounds : (lower, upper), optional
        Limits on ``coef``, as for ``fit``.
    total : float, optional
        What the coefficients must sum to.
    cv : int, array-like, column name or False, optional
        How candidate penalties are judged, as for ``fit``. Each group has its own folds.
    path : bool
        Keep the fit of every candidate penalty, on a first axis.
    scale : {None, "standard", "range", "max"}
        The units in which coefficients are penalised.
    degree : int
        Fit all products of the features up to this degree.
    time_unit : str or timedelta, optional
        The unit in which dates and durations in X are counted, as for ``fit``.
    missing : {"raise", "drop"}
        Refuse missing values or leave out their rows, as for ``fit``.
    min_rows : int
        A problem with fewer usable rows gets the status ``TOO_FEW_ROWS``.
    cov_type : {"classical", "hc0", "hc1", "hc2", "hc3", "cluster", "hac", "ar1"}
        How to estimate standard errors, as for ``fit``.
    clusters : array-like, a tuple of two, or column names, optional
        The keys of clustered errors, as for ``fit``.
    time : array-like or column name, optional
        Orders the rows for "hac" and "ar1", as for ``fit``.
    lags : int, optional
        The lags of "hac", as for ``fit``.
    small_sample : {"min", "each", "none"}
        The small-sample factor of "cluster" and "hac", as for ``fit``.
    full_cov : bool
        Keep each problem's covariance matrix, as for ``fit``.
    singular : {"smallest", "nan"}
        What to give where the data do not determine a value, as for ``fit``.
    solver : {"auto", "normal", "lapack", "descent"}
        How to solve, as for ``fit``.
    threads : int, optional
        The number of threads, as for ``fit``.
    progress : bool
        Show a progress bar.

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
        X,
        y,
        weights,
        data,
        spec,
        absorb=absorb,
        groups=groups,
        stack=False,
        endogenous=endogenous,
        instruments=instruments,
    )
    grouping, keys = read_groups(groups, data, rows, labels, spec)
    dependence = read_dependence(clusters, time, data, rows, labels, spec, groups=grouping)
    layout = RowLayout(rows, grouping)
    layout.folds = read_folds(cv, data, rows, labels, spec)
    result = run(spec, layout, labels, keys, dependence=dependence, absorbed=absorbed)
    warn_about(result)
    return result
