"""Linear regressions by the million."""

from ._api.accumulator import Accumulator
from ._api.compare import compare
from ._api.cost import cost
from ._api.descent import LEARNING_RATES, gradient_descent
from ._api.fit import fit
from ._api.groups import fit_groups
from ._api.load import load
from ._api.rolling import fit_rolling
from ._api.runtime import runtime_info
from ._core.penalties import each
from ._core.status import FitWarning, Status
from ._data.windows import span
from ._result.fit import Fit

__version__ = "0.2.0"

__all__ = [
    "LEARNING_RATES",
    "Accumulator",
    "Fit",
    "FitWarning",
    "Status",
    "compare",
    "cost",
    "each",
    "fit",
    "fit_groups",
    "fit_rolling",
    "gradient_descent",
    "load",
    "runtime_info",
    "span",
]
