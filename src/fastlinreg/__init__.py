"""Linear regressions by the million."""

from ._core.status import FitWarning, Status
from ._result.fit import Fit

__all__ = [
    "Fit",
    "FitWarning",
    "Status",
]
