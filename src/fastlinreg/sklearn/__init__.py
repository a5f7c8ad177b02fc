"""Estimators that replace those of ``sklearn.linear_model``. They need the extra ``sklearn``.

Each is a subclass of its namesake, with the same parameters, and only ``fit`` and ``predict``
differ. Parameters that choose or tune scikit-learn's solvers are checked, and have no effect.
"""

try:
    from sklearn.utils.validation import validate_data  # noqa: F401
except ImportError as error:
    raise ImportError(
        "fastlinreg.sklearn needs scikit-learn 1.7 or later: pip install -U scikit-learn"
    ) from error

from ._base import _Solution  # noqa: F401  (older pickles look for it here)
from ._lasso import ElasticNet, ElasticNetCV, Lasso, LassoCV
from ._least_squares import GradientDescentRegressor, LinearRegression
from ._ridge import Ridge, RidgeCV

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GradientDescentRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "Ridge",
    "RidgeCV",
]
