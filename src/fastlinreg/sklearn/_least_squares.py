"""Estimators for least squares: ``LinearRegression`` solves exactly, and the other takes steps."""

from typing import Any, ClassVar

import numpy as np
from sklearn import linear_model
from sklearn.base import MultiOutputMixin, RegressorMixin

from .. import gradient_descent
from ._base import LinearModel, TrainingSet, fit_coefficients


class LinearRegression(LinearModel, linear_model.LinearRegression):  # type: ignore[misc]
    """Ordinary least squares.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether to fit an intercept. It is never penalised.
    copy_X : bool, default=True
        Has no effect, since X is never written to.
    tol : float, default=1e-06
        Has no effect, since the solution is exact.
    n_jobs : int, optional
        The number of threads. None or a negative number leaves it to fastlinreg.
    positive : bool, default=False
        Allow no negative coefficient.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    rank_ : int
        The rank of X, centred if there is an intercept. Absent if ``positive``.
    result_ : Fit
        The whole result, with standard errors unless ``positive`` or X is large and sparse.
    """

    _keeps_lone_target = True

    def _solve(self, sample: TrainingSet) -> None:
        result = fit_coefficients(sample.X, sample.y, **self._options(sample.weights))
        self._store_fits(result)
        if self.positive:  # scikit-learn gives none either
            self.__dict__.pop("rank_", None)
        else:
            self.rank_ = int(np.max(result.rank)) - int(self.fit_intercept)


class GradientDescentRegressor(MultiOutputMixin, RegressorMixin, LinearModel):  # type: ignore[misc]
    """Least squares by batch gradient descent.

    Parameters
    ----------
    learning_rate : float or str
        The size of a step, or "auto" to choose a safe one.
    alpha : float
        The ridge penalty, in the units that ``scale`` sets.
    fit_intercept : bool
        Whether to fit an intercept. It is never penalised.
    scale : str or None
        As for ``fastlinreg.gradient_descent``.
    max_iter : int
        As for ``fastlinreg.gradient_descent``.
    tol : float
        As for ``fastlinreg.gradient_descent``.
    method : str
        As for ``fastlinreg.gradient_descent``.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    n_iter_ : int
        The steps that the slowest target took.
    result_ : Fit
        The whole result, with ``cost_history`` and ``plot_cost``.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {}  # gradient_descent checks them
    _keeps_lone_target = True

    def __init__(
        self,
        learning_rate: float | str = "auto",
        *,
        alpha: float = 0.0,
        fit_intercept: bool = True,
        scale: str | None = "standard",
        max_iter: int = 10_000,
        tol: float = 1e-10,
        method: str = "plain",
    ) -> None:
        self.learning_rate = learning_rate
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol
        self.method = method

    def _solve(self, sample: TrainingSet) -> None:
        for name in ("learning_rate", "alpha"):
            if np.ndim(getattr(self, name)):
                raise ValueError(f"{name} must be a single value; use GridSearchCV to try several")
        result = gradient_descent(
            sample.X,
            sample.y,
            learning_rate=self.learning_rate,
            ridge=self.alpha,
            scale=self.scale,
            max_iter=self.max_iter,
            tol=self.tol,
            method=self.method,
            **self._options(sample.weights),
        )
        self._store_fits(result)
        self.n_iter_ = int(np.max(result.n_iter))
