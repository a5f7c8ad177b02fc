"""When a point counts as the minimiser, whatever its gradient says.

A nearly perfect fit can be close to the minimiser in units of y's spread, and yet have many times
its RSS. So errors are judged against the RSS itself. Both limits keep a margin to the promised
1e-6 and 1e-8, and loosen in step with ``tol``.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._core.descent import DEFAULT_TOL

RELATIVE = 4e-7  # of the RSS and of the objective
COEF_ERROR = 1e-4  # how far a perfect fit's standardised coefficients may be from the minimiser
_PERFECT = 2.5e-9  # of y's spread: the root mean square of residuals that count as none


class Errors(NamedTuple):
    """How far the mean squared residual, and that plus the penalty, are from the minimiser's."""

    rss: Any
    objective: Any

    def are_small(self, square: Any, penalty: Any, relative: float = RELATIVE) -> Any:
        return (self.rss <= relative * square) & (self.objective <= relative * (square + penalty))


def looseness(tol: float) -> float:
    return max(tol / DEFAULT_TOL, 1.0)


def is_perfect(square: Any, y_variance: Any, tol: float = DEFAULT_TOL) -> Any:
    """Whether residuals count as none. A constant y is judged in the units that it was given."""
    return np.sqrt(square / np.where(y_variance > 0, y_variance, 1.0)) <= _PERFECT * looseness(tol)
