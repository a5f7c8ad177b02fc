"""``Fit.robust_weights``: how much each row counts under a robust loss.

With a residual u in units of the scale, and a tuning constant c, a row's weight is psi(u) / u:

- Huber's is min(1, c / |u|), so a far row pulls with a constant force.
- The bisquare's is (1 - (u / c)**2)**2 up to c, and 0 beyond, so a far row has no effect.

A scale of 0 belongs to a line through over half of the rows. A row on that line has the weight 1,
and any other row 0.
"""

from typing import Any

import numpy as np

from .._core.typing import Floats
from . import observed
from .figures import Figures
from .points import Points


def robust_weights(fit: Figures, points: Points, y: Any, weights: Any, data: Any) -> Floats:
    """Carry out ``Fit.robust_weights``, whose docstring describes the arguments."""
    estimates, spec = fit._estimates, fit._spec
    if spec.tuning is None or estimates.robust_scale is None or estimates.exact_limit is None:
        raise ValueError("robust_weights is for a fit with loss='huber' or loss='bisquare'")
    if weights is None and estimates.log_weights is not None:
        raise ValueError("this fit has weights, which scale its residuals; pass them as weights=")
    if weights is not None and estimates.log_weights is None:
        raise ValueError("this fit has no weights, so its scale does not allow for any; omit them")
    precision = observed.read_new_weights(fit, points, "observation", weights, data)
    sizes = np.abs(observed.residuals(fit, points, y, data))
    scale = _for_each_row(fit, points, estimates.robust_scale)
    exact_limit = _for_each_row(fit, points, estimates.exact_limit)
    with np.errstate(all="ignore"):
        sizes *= np.sqrt(np.where(precision > 0, precision, np.nan))
        ratio = np.where(sizes <= exact_limit, 0, sizes / scale / spec.tuning)
        if spec.loss == "huber":
            return np.asarray(1 / np.maximum(ratio, 1))
        return np.asarray(np.maximum(1 - ratio**2, 0) ** 2)


def _for_each_row(fit: Figures, points: Points, figure: Floats) -> Floats:
    """Arrange a figure of each problem and target so that it broadcasts against the residuals."""
    axes = fit._axes
    if axes.layout == "stack":
        return figure.reshape(*axes.batch, 1, *axes.targets)
    # An unknown group is -1, which picks a last row of NaN.
    table = np.concatenate([figure.reshape(fit.shape), np.full((1, *axes.targets), np.nan)])
    return table[:-1] if points.owners is None else table[points.owners]
