"""``gradient_descent``."""

import math
from decimal import ROUND_DOWN, Context
from typing import Any

from .._core.status import Status
from .._core.terms import terms_of
from .._inputs.data import read_data
from .._inputs.descent import read_settings
from .._inputs.missing import refuse_missing
from .._inputs.options import read_options
from .._result.fit import Fit
from .._result.warning import warn_about
from .._solve.descent import descend, runs_on_rows

LEARNING_RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
"""The usual ladder of rates to try, each about three times the last."""


def gradient_descent(
    X: Any,
    y: Any,
    *,
    learning_rate: Any = "auto",
    scale: str | None = "standard",
    max_iter: int = 10_000,
    tol: float = 1e-10,
    cost_tol: float | None = None,
    method: str = "plain",
    init: Any = None,
    history: bool | None = None,
    data: Any = None,
    intercept: bool = True,
    weights: Any = None,
    ridge: float = 0.0,
    degree: int = 1,
    missing: str = "raise",
    min_rows: int = 1,
    full_cov: bool = False,
    threads: int | None = None,
    progress: bool = False,
) -> Fit:
    """Fit one problem, a stack of them or many targets, by batch gradient descent.

    The plain method repeats ``theta -= learning_rate / m * Z.T @ (Z @ theta - y)``, where Z is
    the scaled design with its column of ones. Each problem stops on its own, and the results
    are in the units of X and y.

    Parameters
    ----------
    X : array-like, frame or sparse matrix, shape (*batch, m, n) or (m,)
        m rows of n features.
    y : array-like, shape (*batch, m, *targets)
        Further axes are targets that share the design.
    learning_rate : "auto", float or list of floats
        "auto" is the inverse of each problem's largest curvature: half the rate at which it
        would diverge. A list runs every rate and adds a leading axis to each result; see
        ``LEARNING_RATES`` and ``Fit.best``.
    scale : {"standard", "range", "max", None}
        The units of the steps and of the penalty: (x - mean) / sd, (x - mean) / (max - min),
        x / max|x|, or x as given. Without an intercept nothing is subtracted.
    max_iter : int
        The most steps that a problem takes.
    tol : float
        Stop when no coordinate of the gradient is larger, in standardised units and relative
        to the spread of y, and the cost is the least that there is. 0 runs exactly
        ``max_iter`` steps, and warns only of problems that have no result.
    cost_tol : float, optional
        Also stop, as converged, when a step lowers J by no more than this. A small rate
        passes this test far from the solution.
    method : {"plain", "conjugate"}
        Conjugate descent needs no rate, and far fewer steps.
    init : array-like, broadcast to (*batch, *targets, parameters), optional
        Where to start, in the units and order of ``Fit.params``. The default is 0.
    history : bool, optional
        Keep ``Fit.cost_history``. By default it is kept for a single problem, up to 10^8 steps.
    ridge : float
        Add ``ridge * |coef|^2``, in the units of ``scale``, to the RSS. The history and
        ``cost_tol`` then count the penalty in J; ``Fit.cost`` does not.
    data, intercept, weights, degree, missing, min_rows, full_cov, threads, progress
        As for ``fit``.

    Returns
    -------
    Fit
        Of shape (*rates, *batch, *targets), with ``n_iter``, ``learning_rate`` and
        ``cost_history``. A problem that ran out of steps is ``NOT_CONVERGED`` and keeps its
        last parameters; one whose cost rose is ``DIVERGED``. A singular problem ends at the
        solution that is smallest in scaled units, as ``RANK_DEFICIENT``.

    Examples
    --------
    >>> fit = gradient_descent([1, 2, 3, 4], [3, 5, 7, 9], learning_rate=LEARNING_RATES[3:])
    >>> fit.best().params.round(6)
    array([1., 2.])
    """
    options = read_options(
        intercept=intercept,
        ridge=ridge,
        scale=scale,
        degree=degree,
        missing=missing,
        min_rows=min_rows,
        full_cov=full_cov,
        threads=threads,
        progress=progress,
    )
    if isinstance(options.ridge, tuple):
        raise ValueError(
            f"ridge must be one number in a descent, got {len(options.ridge)}; "
            "fit(X, y, ridge=[...]).ridge chooses among several"
        )
    rows, labels = read_data(X, y, weights, data, options, sparse=True)
    settings = read_settings(
        rows, labels, options, learning_rate, max_iter, tol, cost_tol, method, init, history
    )
    shape = (*rows.batch_shape, *rows.target_shape)
    if not runs_on_rows(rows, options, settings.max_iter * settings.n_rates):
        options.full_cov |= not shape
    elif options.full_cov:
        raise ValueError(
            "full_cov=True needs a factored matrix, which a descent on data this wide never "
            "forms; leave it out, or use fit"
        )
    estimates, safe_rate = descend(rows, options, settings)
    if not options.drop:
        refuse_missing(rows, labels, estimates)
    fit = Fit(
        estimates,
        (settings.n_rates,) * settings.is_sweep + shape,
        len(rows.target_shape),
        options,
        terms_of(rows.n_features, options.degree),
        labels,
        solver="descent",
        n_rate_axes=int(settings.is_sweep),
    )
    exempt = None
    if not settings.tol and settings.cost_tol is None:  # the caller asked for steps, not an end
        status = estimates.status
        exempt = (status == Status.NOT_CONVERGED) | (status == Status.RANK_DEFICIENT)
    warn_about(fit, exempt=exempt, advice=_advice(safe_rate, options.scale))
    return fit


def _advice(safe_rate: float, scale: str | None) -> str:
    if safe_rate == math.inf:
        return ""
    if not safe_rate > 0:
        return "The columns are too large for any rate: use scale='standard'."
    rate = float(Context(prec=2, rounding=ROUND_DOWN).create_decimal_from_float(safe_rate))
    advice = f"learning_rate={rate:g} would not diverge, nor would learning_rate='auto'."
    return advice + " With scale='standard', far fewer steps may do." * (scale is None)
