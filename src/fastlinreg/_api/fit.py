"""``fit``: one problem, a stack of problems, or many targets on one design.

The function checks the options into a ``Spec``, views the data as a ``RowLayout``, has ``run``
solve that layout, and warns of any problem that did not end OK. Its decorator, from small.py, skips
those steps when a small call is repeated.
"""

from typing import Any

from .._core.status import Status
from .._data.dependence import read_dependence
from .._data.folds import read_folds
from .._data.model import read_model
from .._layouts.rows import RowLayout
from .._result.fit import Fit
from .._result.warning import warn_about, warn_of_few_rows
from .._spec import read_spec
from .run import run
from .small import quick_when_small


@quick_when_small
def fit(
    X: Any,
    y: Any = None,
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
    """Fit linear regressions by the normal equation.

    Each problem minimises ``(RSS + ridge * sum(coef**2)) / (2 * W) + lasso * sum(abs(coef))``,
    where W is the sum of its weights. One with many solutions gets that with the smallest
    coefficients, and the status ``RANK_DEFICIENT``.

    Parameters
    ----------
    X : array-like of shape (*batch, m, n), sparse matrix, frame or column names
        m rows of n features. A 1-D X is one feature. Input is never modified.
        Or a formula such as ``"y ~ x + C(region) | firm"``, with ``data`` and without y.
        A formula without a left side, such as ``"~ x"``, takes y.
    y : array-like of shape (*batch, m, *targets), frame or column names
        Axes after the rows are targets that share the design.
    data : frame, optional
        The pandas, Polars or Arrow frame that column names refer to.
    absorb : array-like of shape (m,), a tuple of them, or column names, optional
        Keys whose levels each get a fixed effect, in place of the intercept. Rows that are alone
        in a level are dropped. See ``Fit.effects``.
    endogenous : array-like, frame or column names, optional
        Further features, given as X is, that may be correlated with the noise. They are fitted by
        two-stage least squares, and come last in ``params``. X may then be None. A formula spells
        them ``"y ~ x | firm | d ~ z"``. See ``Fit.first_stage``.
    instruments : array-like, frame or column names, optional
        At least one column for each endogenous one, which moves it but has no other effect on y.
    intercept : bool
        Fit a constant term. It is never penalised.
    weights : array-like or column name, optional
        Precision weights, broadcast to ``(*batch, m)`` or shaped like y. A row of weight 0 is
        absent, whatever it holds.
    loss : {"squared", "huber", "bisquare"}
        "huber" limits the pull of an outlier in y, and "bisquare" ignores a far one. ``Fit.sigma``
        is then the robust scale, and ``Fit.robust_weights`` finds the outliers.
    tuning : float, optional
        The residual, in scales, at which "huber" starts to discount a row and "bisquare" drops it.
        By default 1.345 and 4.685.
    ridge : float, list of float, or each(values)
        The penalty on squared coefficients: the ``alpha`` of scikit-learn's ``Ridge``. From a
        list, each problem takes the value that ``cv`` finds best.
    lasso : float, list of float, "auto", or each(values)
        The penalty on absolute coefficients: the ``alpha`` of scikit-learn's ``Lasso``. From a
        list, each problem takes the best value; with a list of ridges too, the best pair. For each
        problem, "auto" lists 100 values, from the least that zeroes every coefficient down to
        1e-3 of it.
    bounds : (lower, upper), optional
        Limits on ``coef``. Each is None, a number, one for each term, or a dict by name.
    total : float, optional
        What the coefficients must sum to.
    cv : int, array-like, column name or False, optional
        How candidates are judged: by so many contiguous folds of the usable rows, or by a fold's
        label for each row. By default 5 folds with ``lasso`` or a constraint, and otherwise
        leave-one-out. False, for a path, judges none.
    path : bool
        Keep every candidate's fit, on a first axis. ``Fit.best`` then chooses.
    scale : {None, "standard", "range", "max"}
        The units in which coefficients are penalised. Results are in the caller's units.
    degree : int
        Fit all products of the features up to this degree.
    time_unit : str or timedelta, optional
        Dates and durations in X are counted in this unit, such as "day" or "year", from 1970.
    missing : {"raise", "drop"}
        Refuse NaN, null, masked and infinite values; or leave out the rows with missing ones,
        separately for each problem and target, and give an infinity the status ``NONFINITE``.
    min_rows : int
        A problem with fewer usable rows gets the status ``TOO_FEW_ROWS``.
    cov_type : {"classical", "hc0", "hc1", "hc2", "hc3", "cluster", "hac", "ar1"}
        How to estimate standard errors. "hac" is Newey-West, in the order of the rows. "ar1"
        allows for noise that persists from row to row, and is the choice for a trend.
    clusters : array-like, a tuple of two, or column names, optional
        The keys of "cluster", broadcast to ``(*batch, m)``. With "hac" and ``time``, one key
        within which to apply Newey-West.
    time : array-like or column name, optional
        Orders the rows for "hac" and "ar1". "hac" first sums the rows of one time, which is
        Driscoll-Kraay.
    lags : int, optional
        For "hac". By default ``floor(4 * (T / 100) ** (2 / 9))``, for T times in use.
    small_sample : {"min", "each", "none"}
        The factor of "cluster" and "hac": by the smaller number of clusters, by each two-way
        term's own, or none.
    full_cov : bool
        Keep each problem's covariance matrix, which joint tests and intervals for predictions
        need. A single problem keeps it anyway, unless it has over 2,000 terms, or over 64 and
        fewer rows. Targets that share their rows share a classical one.
    singular : {"smallest", "nan"}
        What to give for the parameters and predictions that the data do not determine: those
        of the smallest solution, or NaN.
    solver : {"auto", "normal", "lapack", "descent"}
        "normal" solves the normal equation by the quickest route, and "lapack" through
        ``scipy.linalg`` whatever the size. "descent" uses conjugate gradients, and gives no
        standard errors. "auto" is "normal" while min(m, n) <= 10,000, and "descent" beyond.
    threads : int, optional
        By default ``FASTLINREG_THREADS``, else ``OMP_NUM_THREADS``, else all usable CPUs.
        Results do not depend on it.
    progress : bool
        Show a progress bar.

    Returns
    -------
    Fit
        With ``coef`` of shape (*batch, *targets, n) and ``intercept`` of (*batch, *targets).

    Raises
    ------
    ValueError
        For a missing or infinite value under ``missing="raise"``, shapes that do not match, or
        options that the solver does not support together.
    TypeError
        For data that are not real numbers, or an option of the wrong type.
    MemoryError
        Before any work, if the fit cannot be held in memory. This error is a ``ValueError`` too.

    Warns
    -----
    FitWarning
        Once, if any problem's status is not ``OK``, or its penalty is at the edge of a list.

    See Also
    --------
    fit_groups : One fit for each key.
    fit_rolling : One fit for each window.
    Accumulator : A fit of data that comes in pieces.
    gradient_descent : The same model, step by step.

    Examples
    --------
    >>> fit([1, 2, 3, 4], [3, 5, 7, 9]).params
    array([1., 2.])
    """
    spec = read_spec(locals())
    keyed = clusters is not None or time is not None
    spec, rows, labels, absorbed = read_model(
        X,
        y,
        weights,
        data,
        spec,
        absorb=absorb,
        sparse=True,
        keyed=keyed,
        endogenous=endogenous,
        instruments=instruments,
    )
    dependence = read_dependence(clusters, time, data, rows, labels, spec, absorbed=absorbed)
    layout = RowLayout(rows)
    if spec.folds:
        layout.folds = read_folds(cv, data, rows, labels, spec)
    has_warned = not (layout.is_lone or labels.first_stage) and warn_of_few_rows(spec, rows)
    result = run(spec, layout, labels, dependence=dependence, absorbed=absorbed)
    warn_about(result, exempt=result.status == Status.RANK_DEFICIENT if has_warned else None)
    return result
