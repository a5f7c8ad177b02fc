"""Linear regressions by the million.

``fit`` solves one problem, a stack of problems, or many targets on one design. ``fit_groups`` makes
a fit for each key, and ``fit_rolling`` one for each window. ``Accumulator`` fits data that comes in
pieces, and ``gradient_descent`` fits step by step. All of them give a ``Fit``.

The modules ``fastlinreg.sklearn``, ``.polars``, ``.xarray`` and ``.dask`` serve those libraries,
and must be imported by name.
"""

from ._api.accumulator import Accumulator
from ._api.compare import compare
from ._api.cost import cost
from ._api.descent import LEARNING_RATES, gradient_descent
from ._api.fit import fit
from ._api.groups import fit_groups
from ._api.load import load
from ._api.many_tests import adjust_pvalues
from ._api.rolling import fit_rolling
from ._api.runtime import runtime_info
from ._core.penalties import each
from ._core.status import FitWarning, Status
from ._data.windows import span
from ._result.fit import Fit

__version__ = "0.3.0"

__all__ = [
    "LEARNING_RATES",
    "Accumulator",
    "Fit",
    "FitWarning",
    "Status",
    "adjust_pvalues",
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
