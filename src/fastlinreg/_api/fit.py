"""``fit``: one problem, a stack of them, or many targets."""

from typing import Any

from .._core.terms import count_terms, terms_of
from .._inputs.data import read_data
from .._inputs.missing import refuse_missing
from .._inputs.options import read_choice, read_options
from .._result.fit import Fit
from .._result.warning import warn_about
from .._solve import normal

# The direct solver holds 4 to 14 square matrices of the shorter side, 0.8 GB each at this size.
MAX_DIRECT = 10_000


def fit(
    X: Any,
    y: Any,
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
    solver: str = "auto",
    threads: int | None = None,
    progress: bool = False,
) -> Fit:
    """Fit linear regressions by the normal equation.

    Each problem minimises ``RSS + ridge * sum(coef**2)``. A singular one gets the solution
    with the smallest coefficients, and the status ``RANK_DEFICIENT``.

    Parameters
    ----------
    X : array-like of shape (*batch, m, n), sparse matrix, frame or column names
        m rows of n features. A 1-D X is one feature. Input is never modified.
    y : array-like of shape (*batch, m, *targets), frame or column names
        Axes after the rows are targets that share the design.
    data : frame, optional
        The pandas, Polars or Arrow frame that column names refer to.
    intercept : bool
        Fit a constant term. It is never penalised.
    weights : array-like or column name, optional
        Precision weights, broadcast to ``(*batch, m)`` or shaped like y. A row of weight 0 is
        absent, whatever it holds.
    ridge : float or list of float
        The penalty. From a list, each problem takes the one of least leave-one-out error.
    scale : {None, "standard", "range", "max"}
        The units in which coefficients are penalised. Results are in the caller's units.
    degree : int
        Fit all products of the features up to this degree.
    missing : {"raise", "drop"}
        Refuse NaN, null, masked and infinite values; or leave out the rows with missing ones,
        separately for each problem and target, and give an infinity the status ``NONFINITE``.
    min_rows : int
        A problem with fewer usable rows gets the status ``TOO_FEW_ROWS``.
    cov_type : {"classical", "hc0", "hc1", "hc2", "hc3"}
        How to estimate standard errors.
    full_cov : bool
        Keep each problem's covariance matrix, which intervals for predictions need. A single
        problem keeps it anyway, unless it has over 2,000 terms, or over 64 and fewer rows.
    solver : {"auto", "normal", "descent"}
        "auto" solves directly while min(m, n) <= 10,000, and by conjugate descent beyond.
    threads : int, optional
        By default ``FASTLINREG_THREADS``, else ``OMP_NUM_THREADS``, else all usable CPUs.
        Results do not depend on it.
    progress : bool
        Show a progress bar.

    Returns
    -------
    Fit
        With ``coef`` of shape (*batch, *targets, n) and ``intercept`` of (*batch, *targets).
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
    if type(solver) is not str or solver != "auto":
        read_choice(solver, "solver", ("auto", "normal", "descent"))
    rows, labels = read_data(X, y, weights, data, options, sparse=True)
    if solver == "auto":
        is_huge = rows.n_rows > MAX_DIRECT < count_terms(rows.n_features, options.degree)
        solver = "descent" if is_huge else "normal"
    if solver == "normal":
        estimates = normal.fit(rows, options)
    else:
        from .._solve.descent import fit_by_descent

        estimates = fit_by_descent(rows, options)
    if not options.drop:
        refuse_missing(rows, labels, estimates)
    terms = terms_of(rows.n_features, options.degree)
    shape = rows.batch_shape + rows.target_shape
    result = Fit(estimates, shape, len(rows.target_shape), options, terms, labels, solver=solver)
    warn_about(result)
    return result
