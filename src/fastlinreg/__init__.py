"""Linear regressions by the million."""

from ._api.load import load
from ._core.status import FitWarning, Status
from ._result.fit import Fit

__all__ = [
    "Fit",
    "FitWarning",
    "Status",
    "load",
]
