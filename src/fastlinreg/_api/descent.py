"""The public function ``gradient_descent``. It checks its arguments for _solvers/descent/."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._core.status import Status
from .._data.descent import read_init, read_steps
from .._data.keys.keys import read_groups
from .._data.model import read_model
from .._layouts.rows import RowLayout
from .._result.fit import Fit
from .._result.warning import warn_about
from .._spec import read_spec
from .run import run

LEARNING_RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
"""The usual rates to try, each about three times the last."""


def gradient_descent(
    X: Any,
    y: Any = None,
    *,
    learning_rate: Any = "auto",
    scale: str | None = "standard",
    max_iter: int = 10_000,
    tol: float = 1e-10,
    cost_tol: float | None = None,
    method: str = "plain",
    init: Any = None,
    history: bool | str | None = None,
    groups: Any = None,
    data: Any = None,
    intercept: bool = True,
    weights: Any = None,
    ridge: float = 0.0,
    degree: int = 1,
    time_unit: Any = None,
    missing: str = "raise",
    min_rows: int = 1,
    full_cov: bool = False,
    singular: str = "smallest",
    threads: int | None = None,
    progress: bool = False,
) -> Fit:
    """Fit one problem, a stack of them, groups or many targets, by batch gradient descent.

    The plain method repeats ``theta -= learning_rate / m * Z.T @ (Z @ theta - y)``, where Z is
    the scaled design with its column of ones. Each problem stops on its own, and the results
    are in the units of X and y.

    Parameters
    ----------
    X : array-like, frame or sparse matrix, shape (*batch, m, n) or (m,)
        m rows of n features. Or a formula, as for ``fit``.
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
        to the spread of y, and the cost has reached its minimum. 0 runs exactly
        ``max_iter`` steps unless the run diverges, and warns only of problems that have no result.
    cost_tol : float, optional
        Also stop, as converged, when a step lowers J by no more than this. A small rate
        passes this test far from the solution.
    method : {"plain", "conjugate"}
        Conjugate descent needs no rate, and far fewer steps.
    init : array-like, broadcast to (*batch, *targets, parameters), optional
        Where to start, in the units and order of ``Fit.params``. The default is 0.
    history : bool or "params", optional
        Keep ``Fit.cost_history``. By default it is kept for a single problem, up to 10^8 steps.
        "params" keeps ``Fit.params_history`` too, which makes each step far slower.
    ridge : float
        Add ``ridge * |coef|^2``, in the units of ``scale``, to the RSS. The history and
        ``cost_tol`` then count the penalty in J; ``Fit.cost`` does not.
    groups : array-like of shape (m,), a tuple of them, or column names, optional
        Fit one regression for each key, as ``fit_groups`` does. The batch is then the groups.
    data : frame, optional
        As for ``fit``.
    intercept : bool
        As for ``fit``.
    weights : array-like, optional
        As for ``fit``.
    degree : int
        As for ``fit``.
    time_unit : str, optional
        As for ``fit``.
    missing : {"raise", "drop"}
        As for ``fit``.
    min_rows : int
        As for ``fit``.
    full_cov : bool
        As for ``fit``.
    singular : {"smallest", "nan"}
        As for ``fit``.
    threads : int, optional
        As for ``fit``.
    progress : bool
        As for ``fit``.

    Returns
    -------
    Fit
        Of shape (*rates, *batch, *targets), with ``n_iter``, ``learning_rate`` and
        ``cost_history``. ``scaled_params`` is theta, and ``feature_offset`` and ``feature_scale``
        define Z. A problem that ran out of steps is ``NOT_CONVERGED`` and keeps its
        last parameters; one whose cost rose is ``DIVERGED``. A singular problem ends at the
        solution that is smallest in scaled units, as ``RANK_DEFICIENT``.

    Raises
    ------
    ValueError, TypeError, MemoryError
        As for ``fit``.

    Warns
    -----
    FitWarning
        Once, if any run is not ``OK``. After a divergence it names a rate that is safe.

    See Also
    --------
    cost : J at any parameters.
    fit : The same model, solved directly.

    Examples
    --------
    >>> fit = gradient_descent([1, 2, 3, 4], [3, 5, 7, 9], learning_rate=LEARNING_RATES[3:])
    >>> fit.best().params.round(6)
    array([1., 2.])
    """
    spec = read_spec(locals())
    ungrouped = groups is None
    spec, rows, labels, _ = read_model(
        X, y, weights, data, spec, groups=groups, stack=ungrouped, sparse=ungrouped
    )
    grouping, keys = (None, None) if ungrouped else read_groups(groups, data, rows, labels, spec)
    layout = RowLayout(rows, grouping)
    shape = layout.batch_shape + layout.target_shape
    start = None if init is None else read_init(init, shape, rows.n_features, labels, spec)
    steps = read_steps(
        learning_rate=learning_rate,
        max_iter=max_iter,
        tol=tol,
        cost_tol=cost_tol,
        method=method,
        init=start,
        history=history,
        is_single=not shape,
    )
    fit = run(replace(spec, solver="descent", steps=steps), layout, labels, keys)
    out = fit._estimates
    if spec.singular == "nan" and out.scaled_params is not None:
        out.scaled_params[np.isnan(out.params)] = np.nan
    exempt, status = None, out.status
    if not steps.tol and steps.cost_tol is None:  # the caller asked for steps, not for convergence
        exempt = (status == Status.NOT_CONVERGED) | (status == Status.RANK_DEFICIENT)
    warn_about(fit, exempt=exempt, steps=steps)
    return fit
