"""The limits within which a descent counts as having reached the minimiser.

A small gradient is not enough. A nearly perfect fit can be close to the minimiser in units of y's
spread, and still have many times the least RSS. So the error of the RSS is judged relative to the
RSS itself. The manual promises an RSS within 1e-6 of the least, or else residuals under 1e-8 of y's
spread. The limits here keep a margin to those promises, and loosen in proportion to ``tol``.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._core.descent import DEFAULT_TOL

RSS_ERROR = 4e-7  # the relative error allowed in the RSS, and in the penalised objective
COEF_ERROR = 1e-4  # how far a perfect fit's standardised coefficients may be from the minimiser
_PERFECT = 2.5e-9  # residuals count as none if their root mean square is this share of y's spread


class Errors(NamedTuple):
    """How far a point's figures are from the minimiser's. Each is a float or an array of them."""

    rss: Any  # the error of the mean squared residual
    objective: Any  # the error of the mean squared residual plus the penalty

    def are_small(self, mean_square: Any, penalty: Any, relative: float = RSS_ERROR) -> Any:
        is_rss_right = self.rss <= relative * mean_square
        return is_rss_right & (self.objective <= relative * (mean_square + penalty))


def looseness(tol: float) -> float:
    """Return the factor by which the caller's ``tol`` widens the limits."""
    return max(tol / DEFAULT_TOL, 1.0)


def is_perfect(mean_square: Any, y_variance: Any, tol: float = DEFAULT_TOL) -> Any:
    """Tell whether the residuals count as none. A constant y is given a variance of 1."""
    relative = np.sqrt(mean_square / np.where(y_variance > 0, y_variance, 1.0))
    return relative <= _PERFECT * looseness(tol)
