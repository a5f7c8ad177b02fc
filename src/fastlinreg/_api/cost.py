"""The public function ``cost``. It checks its arguments for _solvers/descent/costs.py."""

import math
from typing import Any

import numpy as np

from .._core.memory import require_memory
from .._data.descent import read_params
from .._data.missing import refuse_missing
from .._data.model import read_model
from .._layouts.rows import RowLayout
from .._plan import passes_are_cheaper
from .._spec import read_spec


def cost(
    X: Any,
    y: Any = None,
    params: Any = None,
    *,
    data: Any = None,
    intercept: bool = True,
    weights: Any = None,
    degree: int = 1,
    time_unit: Any = None,
    missing: str = "raise",
    threads: int | None = None,
) -> Any:
    """The cost J = RSS / 2m at any parameters.

    The rows are summarised once, so a whole grid of parameters costs little more than one.

    Parameters
    ----------
    X : array-like, frame or sparse matrix, shape (*batch, m, n) or (m,)
        Or a formula, as for ``fit``.
    y : array-like, shape (*batch, m, *targets)
    params : array-like, shape (..., parameters)
        In the order of ``Fit.params``. The leading axes broadcast against (*batch, *targets).
        A pandas series or a frame that names every term is matched by name.
    data : frame, optional
        As for ``fit``.
    intercept : bool
        As for ``fit``.
    weights : array-like, optional
        As for ``fit``. The RSS is weighted, and m counts the rows that are used.
    degree : int
        As for ``fit``.
    time_unit : str, optional
        As for ``fit``.
    missing : {"raise", "drop"}
        As for ``fit``.
    threads : int, optional
        As for ``fit``.

    Returns
    -------
    float or ndarray
        Of the broadcast shape. NaN for NaN parameters, and for a problem without usable rows.

    Raises
    ------
    ValueError, TypeError, MemoryError
        As for ``fit``, and for ``params`` of the wrong shape.

    See Also
    --------
    gradient_descent : Minimises J.

    Examples
    --------
    >>> cost([1, 2, 3], [1, 2, 3], [[0, 1], [1, 1]])
    array([0. , 0.5])
    """
    from .._solvers.descent.costs import costs_at  # it loads SciPy, which is slow

    spec = read_spec(locals() | {"solver": "descent"})
    spec, rows, labels, _ = read_model(X, y, weights, data, spec, sparse=True)
    if params is None:
        raise TypeError("cost needs params, at which to measure it")
    params = read_params(params, "params", rows.n_features, labels, spec)
    problems = (*rows.batch_shape, *rows.target_shape)
    try:
        shape = problems if params.ndim == 1 else np.broadcast_shapes(params.shape[:-1], problems)
    except ValueError:
        raise ValueError(
            f"params has shape {params.shape}, whose leading axes must broadcast against the "
            f"problems and targets, {problems}"
        ) from None
    require_memory(8 * math.prod(shape), "the costs")
    # On the rows, each set of parameters would take one pass for each problem.
    layout, passes = RowLayout(rows), math.prod(shape) // max(math.prod(problems), 1)
    from_rows = passes_are_cheaper(spec, layout, passes)
    costs, all_finite = costs_at(spec, layout, params, shape, from_rows=from_rows)
    if not (all_finite or spec.drop):
        refuse_missing(rows, labels)
    return costs[()]
